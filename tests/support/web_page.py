"""The server's page as a user operates it, in a browser from `support.browsers`."""

import base64
import json

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.common.by import By

from support.serving import wait_until

DESKTOP = {"width": 1000, "height": 700}
PHONE = {"width": 375, "height": 620}

_LOCATE_TEXT = """
const walker = document.createTreeWalker(document.getElementById("text"), NodeFilter.SHOW_TEXT);
while (walker.nextNode()) {
  const node = walker.currentNode, index = node.data.indexOf(arguments[0]);
  if (index < 0) continue;
  node.parentElement.scrollIntoView({ block: "nearest" });
  const range = new Range();
  range.setStart(node, index);
  range.setEnd(node, index + arguments[0].length);
  const { left, width, top, height } = range.getClientRects()[0];
  return [Math.round(left + width * arguments[1]), Math.round(top + height / 2)];
}
"""
_DROP_FILE = """
const dataTransfer = new DataTransfer();
dataTransfer.items.add(new File([Uint8Array.fromBase64(arguments[1])], arguments[0]));
document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
"""
_LIST_HIGHLIGHTS = """
return [...CSS.highlights.get(arguments[0])].map((bounds) => {
  const range = new Range();
  range.setStart(bounds.startContainer, bounds.startOffset);
  range.setEnd(bounds.endContainer, bounds.endOffset);
  return range.toString();
});
"""
_RECORD_PLAYBACK = """
window.playedRanges = [];
const player = document.getElementById("player");
player.addEventListener("pause", () => {
  const { played } = player;
  window.playedRanges = Array.from({ length: played.length }, (_, index) => [played.start(index), played.end(index)]);
});
"""


class WebPage:
    def __init__(self, driver, download_directory):
        self.driver = driver
        self._download_directory = download_directory
        self.script_errors = []
        driver.script.add_javascript_error_handler(lambda error: self.script_errors.append(error.text))

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def set_viewport(self, viewport):
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)

    def open(self, url):
        self.driver.get(url)
        wait_until(lambda: self.get_text("model") or self.get_text("error"))
        self.driver.execute_script(_RECORD_PLAYBACK)

    def get_element(self, element_id):
        return self.driver.find_element(By.ID, element_id)

    def get_text(self, element_id):
        return self.evaluate("document.getElementById(arguments[0]).textContent", element_id)

    def wait_for_text(self, element_id, text):
        wait_until(lambda: text in self.get_text(element_id))

    def get_lines(self):
        return self.evaluate("[...document.querySelectorAll('.line')].map((line) => line.textContent)")

    def get_selection(self):
        return self.evaluate("getSelection().toString()")

    def get_highlights(self, state):
        return sorted(self.driver.execute_script(_LIST_HIGHLIGHTS, state))

    def get_request_urls(self):
        return self.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")

    def count_requests(self, path):
        return sum(url.endswith(path) for url in self.get_request_urls())

    def is_in_viewport(self, selector):
        """Return whether the last element that matches `selector` is displayed, and lies inside the viewport."""
        box = self.evaluate("[...document.querySelectorAll(arguments[0])].at(-1).getBoundingClientRect()", selector)
        return box["height"] > 0 and box["top"] >= 0 and box["bottom"] <= self.evaluate("innerHeight")

    def choose_file(self, path):
        self.get_element("file").send_keys(str(path))

    def transcribe(self, path):
        self.choose_file(path)
        wait_until(lambda: self.get_text("status").startswith("Done") and path.name in self.get_text("status"))

    def drop_file(self, name, content):
        self.driver.execute_script(_DROP_FILE, name, base64.b64encode(content).decode())

    def click_button(self, label):
        path = f"//button[normalize-space()='{label}']"
        wait_until(lambda: [b for b in self.driver.find_elements(By.XPATH, path) if b.is_displayed()])[0].click()

    def click_text(self, text, pointer_type="mouse", fraction=0.5):
        """Click the first occurrence of `text` in the transcript, at `fraction` of its width."""
        actions = ActionBuilder(self.driver, mouse=PointerInput(pointer_type, pointer_type), duration=0)
        actions.pointer_action.move_to_location(*self.driver.execute_script(_LOCATE_TEXT, text, fraction))
        actions.pointer_action.pointer_down().pointer_up()
        actions.perform()
        self.driver.execute("clearActionState")  # Or the next click may count as a double click.

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def press_with(self, modifier, *keys):
        ActionChains(self.driver).key_down(modifier).send_keys(*keys).key_up(modifier).perform()

    def replace_word(self, word, text):
        self.click_text(word)
        self.press(text or Keys.BACKSPACE)

    def wait_for_playback(self):
        """Return the (start, end) in seconds of the last part of the audio that was played, once it has paused."""
        return wait_until(lambda: self.evaluate("window.playedRanges"))[-1]

    def download(self, label):
        """Click the button `label`, and return the path of the downloaded file."""
        for path in self._download_directory.iterdir():
            path.unlink()
        if self.get_element("download-menu").is_displayed():
            self.click_button("Download")
        self.click_button(label)
        return wait_until(self._find_download)

    def download_text(self, label="Text"):
        return self.download(label).read_text("utf-8")

    def download_manifest(self):
        return [json.loads(line) for line in self.download_text("Training manifest").splitlines()]

    def _find_download(self):
        paths = list(self._download_directory.iterdir())
        if len(paths) == 1 and paths[0].suffix in (".txt", ".srt", ".vtt", ".jsonl", ".wav"):
            return paths[0] if paths[0].stat().st_size else None
        return None
