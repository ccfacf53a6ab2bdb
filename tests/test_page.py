"""The server's page in headless Chromium and Firefox. HARKEN_SCREENSHOTS names a directory for screenshots."""

import io
import os
import shutil
import wave
from pathlib import Path

import pytest
import webvtt
from selenium.webdriver import Keys

import harken
from support.browsers import BROWSER_NAMES, start_browser
from support.media import SAMPLE, silence, write
from support.serving import StubModel, build_words, serve_stub, serving, transcode_sample, wait_until
from support.web_page import DESKTOP, PHONE, WebPage

pytestmark = pytest.mark.slow

LINES = ["We were a few minutes late.", "She taunted the boxes on the plat form"]
"""Word n of these lasts from 1 + n / 2 to 1.4 + n / 2 seconds."""
THAI = "วันนี้|อากาศ|ดี|มาก เรา|ไป|เดิน|เล่น|ที่|~สวน|สาธารณะ|ใกล้|บ้าน|กัน"


@pytest.fixture(scope="module", params=BROWSER_NAMES)
def browser(request, tmp_path_factory):
    download_directory = tmp_path_factory.mktemp("downloads")
    with start_browser(request.param, download_directory) as driver:
        yield WebPage(driver, download_directory)


@pytest.fixture
def model():
    return StubModel(" ".join(LINES))


@pytest.fixture
def server(model):
    with serve_stub(model) as service:
        yield service


@pytest.fixture
def page(browser, server, request):
    browser.set_viewport(DESKTOP)
    browser.open(server.url)
    yield browser
    if directory := os.environ.get("HARKEN_SCREENSHOTS"):
        browser.driver.save_screenshot(Path(directory, f"{request.node.name}.png"))
    resource_urls = browser.get_request_urls()
    browser.driver.get("about:blank")
    script_errors, browser.script_errors = browser.script_errors, []
    assert script_errors == []
    assert [url for url in resource_urls if not url.removeprefix("blob:").startswith("http://127.0.0.1")] == []


@pytest.fixture
def transcribed_page(page):
    page.transcribe(SAMPLE)
    return page


def count_stored_records(page, store_name):
    script = """
    const [storeName, done] = arguments;
    indexedDB.open("harken").onsuccess = ({ target: { result: database } }) => {
      database.transaction(storeName).objectStore(storeName).count().onsuccess = ({ target }) => done(target.result);
    };"""
    return page.driver.execute_async_script(script, store_name)


# Editing


def test_keyboard_without_doubtful_words_reaches_any_word(transcribed_page):
    page = transcribed_page
    page.evaluate("document.querySelector('[data-format=jsonl]').focus()")
    page.press(Keys.TAB, Keys.TAB, Keys.RIGHT * len("She "))
    page.press_with(Keys.CONTROL, Keys.ENTER)
    assert page.wait_for_playback()[0] == pytest.approx(4.35, abs=0.1)
    page.press(Keys.DELETE * 2, "co", Keys.UP, Keys.BACKSPACE, "!")
    page.press_with(Keys.CONTROL, "s")
    assert page.evaluate("document.activeElement.textContent") == "Text"
    assert page.download_text() == "We were a few minutes late!\nShe counted the boxes on the plat form\n"


def test_tab_with_doubtful_words_selects_each_in_turn(page, model):
    model.passages = [build_words("We were a ~few ~minutes late. She ~taunted them.")]
    page.transcribe(SAMPLE)
    assert page.get_highlights("doubtful") == ["few", "minutes", "taunted"]
    page.click_text("We")
    for expected in ("few", "minutes", "taunted"):
        page.press(Keys.TAB)
        assert page.get_selection() == expected
    page.press("counted")
    assert page.get_highlights("doubtful") == ["few", "minutes"]
    assert page.get_highlights("corrected") == ["counted"]


@pytest.mark.parametrize("fraction", [0.15, 0.5, 0.85])
def test_typing_where_a_word_was_deleted_keeps_both_spaces(transcribed_page, fraction):
    page = transcribed_page
    page.replace_word("few", "")
    page.click_text("boxes")
    page.click_text("  ", fraction=fraction)
    page.press("couple")
    assert page.download_text().splitlines()[0] == "We were a couple minutes late."


def test_manifest_after_merging_last_two_words_covers_both(transcribed_page):
    page = transcribed_page
    page.click_text("form")
    page.press(Keys.LEFT, Keys.BACKSPACE)
    row = page.download_manifest()[1]
    assert row["text"] == "She taunted the boxes on the platform"
    assert row["offset"] + row["duration"] == pytest.approx(7.9 + 0.2)


def test_space_typed_after_thai_word_is_in_downloads(page, model):
    model.passages = [build_words(THAI)]
    model.language = "th"
    page.transcribe(SAMPLE)
    page.click_text("อากาศ")
    assert page.get_selection() == "อากาศ"
    page.press(" ")
    expected = "วันนี้อากาศ ดีมาก เราไปเดินเล่นที่สวนสาธารณะใกล้บ้านกัน"
    assert page.get_lines() == [expected]
    assert page.download_text() == f"{expected}\n"
    assert page.download_manifest()[0]["text"] == expected
    assert "วันนี้อากาศ ดีมาก" in page.download_text("SRT")


@pytest.mark.parametrize("pointer_type", ["mouse", "touch"])
def test_typing_after_click_replaces_word(transcribed_page, pointer_type):
    page = transcribed_page
    if pointer_type == "touch":
        page.set_viewport(PHONE)
    page.click_text("taunted", pointer_type)
    wait_until(lambda: page.get_selection() == "taunted")
    page.press("counted")
    assert page.download_text().splitlines()[1] == "She counted the boxes on the plat form"


def test_second_click_on_word_places_caret(transcribed_page):
    page = transcribed_page
    page.click_text("boxes")
    page.click_text("es on", fraction=0.02)
    page.press("-")
    assert page.get_lines()[1] == "She taunted the box-es on the plat form"


def test_escape_cancels_only_current_edit_and_can_be_undone(transcribed_page):
    page = transcribed_page
    page.replace_word("few", "couple")
    page.replace_word("late", "early")
    assert page.get_lines()[0] == "We were a couple minutes early."
    page.press(Keys.ESCAPE)
    assert page.get_lines()[0] == "We were a couple minutes late."
    assert page.get_highlights("corrected") == ["couple"]
    page.press_with(Keys.CONTROL, "z")
    assert page.download_text().splitlines()[0] == "We were a couple minutes early."


def test_line_after_deleting_all_text_can_be_retyped(transcribed_page):
    page = transcribed_page
    page.click_text("few")
    page.press_with(Keys.CONTROL, "a")
    page.press(Keys.BACKSPACE, "Sorry about that", Keys.ENTER, "So ")
    rows = page.download_manifest()
    assert [row["text"] for row in rows] == ["Sorry about that", f"So {LINES[1]}"]
    assert rows[0]["offset"] == 0.8


def test_pasted_line_breaks_become_spaces(transcribed_page):
    page = transcribed_page
    page.evaluate(
        "addEventListener('copy', (event) => (event.clipboardData.setData('text/plain', arguments[0]),"
        " event.clipboardData.setData('text/html', '<b>bold</b>'), event.preventDefault()))",
        "good\r\nmany",
    )
    page.click_text("few")
    page.press_with(Keys.CONTROL, "c", "v")
    assert page.get_lines()[0] == "We were a good many minutes late."


def test_input_method_composition_replaces_word(transcribed_page):
    page = transcribed_page
    if page.driver.name != "chrome":
        pytest.skip("only Chromium's driver can simulate an input method")
    page.click_text("few")
    for text in ("に", "にほ", "にほん"):
        composition = {"text": text, "selectionStart": len(text), "selectionEnd": len(text)}
        page.driver.execute_cdp_cmd("Input.imeSetComposition", composition)
    page.driver.execute_cdp_cmd("Input.insertText", {"text": "日本"})
    assert page.get_highlights("corrected") == ["日本"]
    assert page.download_text().splitlines()[0] == "We were a 日本 minutes late."


def test_markup_in_correction_stays_text(transcribed_page, tmp_path):
    page = transcribed_page
    page.replace_word("few", "<b>mended")
    assert page.evaluate("document.querySelector('#text b')") is None
    assert "&lt;b&gt;mended" in webvtt.from_string(page.download_text("VTT"))[0].raw_text
    manifest = shutil.copy(page.download("Training manifest"), tmp_path)
    shutil.copy(SAMPLE, tmp_path)
    assert [row.text for row in harken.read_corpus(manifest)] == ["We were a <b>mended minutes late.", LINES[1]]


# Playback


def test_click_after_edit_earlier_in_line_plays_clicked_word(transcribed_page):
    page = transcribed_page
    page.evaluate("document.querySelector('.line').focus()")
    page.press("Well, as it happens, ")
    page.click_text("minutes")
    start, end = page.wait_for_playback()
    assert start == pytest.approx(3.0 - 0.15, abs=0.1)
    assert 3.4 <= end < 5
    assert page.count_requests("/v1/playback") == 0


@pytest.mark.parametrize(
    ("name", "codecs"),
    [("a.wma", ["wmav2"]), ("a.aiff", ["pcm_s16be"]), ("a.m4a", ["alac"]), ("a.mkv", ["ac3", "libvpx-vp9"])],
    ids=["wma", "aiff", "alac", "video with ac3"],
)
def test_click_in_format_that_browsers_lack_plays_word(page, tmp_path, name, codecs):
    page.transcribe(transcode_sample(tmp_path / name, *codecs))
    wait_until(lambda: page.count_requests("/v1/playback") == 1)
    page.click_text("minutes")
    start, end = page.wait_for_playback()
    assert start == pytest.approx(3.0 - 0.15, abs=0.1)
    assert end >= 3.4
    assert page.get_text("error") == ""


# Keeping corrections


def test_drop_of_non_audio_file_keeps_transcript(transcribed_page):
    page = transcribed_page
    page.replace_word("taunted", "counted")
    page.drop_file("<i>.txt", b"no audio")
    page.wait_for_text("error", "<i>.txt: is not audio")
    assert page.download("SRT").name == "sample.srt"
    assert "counted" in page.download_text()


def test_drop_of_other_recording_keeps_corrections_restorable(transcribed_page, tmp_path):
    page = transcribed_page
    page.replace_word("taunted", "counted")
    page.drop_file("other.wav", write(tmp_path / "other.wav", silence(9), rate=8000).read_bytes())
    page.wait_for_text("status", "Done: other.wav")
    assert page.get_lines() == LINES
    page.click_button("Restore")
    assert "counted" in page.download_text()


def test_corrections_after_leaving_page_are_restored_with_audio(transcribed_page, server):
    page = transcribed_page
    page.replace_word("taunted", "counted")
    wait_until(lambda: count_stored_records(page, "audio") == 1)
    page.driver.get("about:blank")
    page.open(server.url)
    page.click_button("Restore")
    page.click_text("counted")
    assert page.wait_for_playback()[0] == pytest.approx(4.5 - 0.15, abs=0.1)
    assert "counted" in page.download_text("SRT")


def test_correction_typed_just_before_reload_is_restored(transcribed_page):
    page = transcribed_page
    page.click_text("taunted")
    page.evaluate("document.execCommand('insertText', false, 'counted'), location.reload()")
    page.click_button("Restore")
    assert page.get_lines()[1] == "She counted the boxes on the plat form"


def test_correction_without_browser_storage_shows_error_and_downloads(transcribed_page):
    page = transcribed_page
    page.evaluate("IDBObjectStore.prototype.put = () => { throw new DOMException('', 'QuotaExceededError') }")
    page.replace_word("taunted", "counted")
    page.wait_for_text("error", "cannot store your corrections")
    assert "counted" in page.download_text("SRT")


def test_download_removes_stored_copy(transcribed_page):
    page = transcribed_page
    page.replace_word("taunted", "counted")
    wait_until(lambda: count_stored_records(page, "audio") == 1)
    page.download("SRT")
    wait_until(lambda: count_stored_records(page, "audio") == 0)
    assert count_stored_records(page, "drafts") == 0


def test_download_without_server_shows_error_in_viewport(page, model, server):
    model.passages = [build_words("One more line. " * 60)]
    page.transcribe(SAMPLE)
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    server.kill()
    page.click_button("SRT")
    page.wait_for_text("error", "sample.srt was not saved")
    assert page.evaluate("scrollY") > 1000
    assert page.is_in_viewport("#error")


@pytest.mark.parametrize("is_text_revised", [False, True])
def test_edit_while_text_arrives_survives_final_result(page, model, is_text_revised):
    model.passages = [build_words(" ".join(LINES)), build_words("at noon. Then we left.", start=8)]
    if is_text_revised:
        model.final_words = build_words(f"We are a few minutes late. {LINES[1]} at noon. Then we left.")
    model.resume.clear()
    page.choose_file(SAMPLE)
    wait_until(lambda: page.get_lines() == LINES)
    page.replace_word("taunted", "coun")
    model.resume.set()
    page.wait_for_text("status", "Done")
    page.press("ted")
    first_line = "We are a few minutes late." if is_text_revised else LINES[0]
    expected = [first_line, "She counted the boxes on the plat form", "at noon.", "Then we left."]
    assert page.download_text().splitlines() == expected


def test_text_after_losing_server_midway_can_be_edited_and_saved(page, model, server):
    model.resume.clear()
    page.choose_file(SAMPLE)
    wait_until(lambda: page.get_lines() == LINES)
    server.kill()
    page.wait_for_text("error", "connection to the server was lost")
    assert "may be incomplete" in page.get_text("warnings")
    page.replace_word("taunted", "counted")
    assert page.download_text() == f"{LINES[0]}\nShe counted the boxes on the plat form\n"
    with serve_stub(model, port=int(server.url.rpartition(":")[2])):
        assert "counted" in page.download_text("SRT")


# Results


def test_result_shows_warnings_and_models(page, model):
    model.warnings = ("<b>audio is missing at 3.0 s",)
    page.transcribe(SAMPLE)
    assert page.get_text("warnings") == "Warning: <b>audio is missing at 3.0 s"
    assert "1 warning" in page.get_text("status")
    assert "stub-model" in page.get_text("models")


def test_api_key_is_requested_and_used(page, model):
    model.add_update("Hello there.")
    with serve_stub(model, api_key="secret") as service:
        page.open(service.url)
        page.get_element("key").send_keys("secret", Keys.TAB)
        page.transcribe(SAMPLE)
        page.click_button("Speak")
        wait_until(lambda: page.get_lines() == ["Hello there."])
        page.click_button("Stop")
        page.wait_for_text("status", "Done: speech-")


def test_thai_on_phone_fits_viewport(page, model):
    model.passages = [build_words(THAI), build_words("|".join([THAI.replace(" ", "|")] * 2), start=10)]
    model.language = "th"
    page.set_viewport(PHONE)
    page.transcribe(SAMPLE)
    assert len(page.get_lines()) >= 2
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


# Live speech


def test_live_speech_on_phone_keeps_new_text_in_view(page, model):
    for index in range(15):
        model.add_update(f"This is sentence number {index} of a long dictation.", start=index / 10)
    model.add_update("and it goes on", final=False)
    page.set_viewport(PHONE)
    page.click_button("Speak")
    page.wait_for_text("partial", "and it goes on")
    assert page.evaluate("scrollY") > 0
    assert page.is_in_viewport("#partial")
    assert page.is_in_viewport("#stop")
    assert page.get_element("bar").rect["height"] < PHONE["height"] / 6


def test_live_speech_after_stop_downloads_audio_that_was_sent(page, model):
    model.add_update("Hello there.", warnings=("the input is clipped",))
    page.click_button("Speak")
    wait_until(lambda: model.live_byte_count > 50_000)
    page.click_button("Stop")
    page.wait_for_text("status", "Done")
    assert page.get_lines() == ["Hello there."]
    assert page.get_text("warnings") == "Warning: the input is clipped"
    with wave.open(io.BytesIO(page.download("Audio").read_bytes())) as recording:
        assert len(recording.readframes(10**9)) == model.live_byte_count


def test_live_speech_after_losing_server_keeps_partial_text_and_audio(page, model, server):
    model.add_update("Hello there.")
    model.add_update("and then", start=1, final=False)
    page.click_button("Speak")
    page.wait_for_text("partial", "and then")
    server.kill()
    page.wait_for_text("error", "connection to the server was lost")
    assert page.download_text() == "Hello there.\nand then\n"
    assert page.download("Audio").stat().st_size > 1000


def test_refused_live_stream_keeps_transcript(transcribed_page, server):
    page = transcribed_page
    server.streams.count = 0
    page.click_button("Speak")
    page.wait_for_text("error", "the server is full")
    assert page.get_lines() == LINES


# Published models


def test_page_with_default_model_shows_its_words(page, parakeet):
    expected = parakeet.transcribe(SAMPLE)
    with serving(parakeet) as service:
        page.open(service.url)
        page.transcribe(SAMPLE)
        assert len(expected.words) > 20
        assert page.get_lines() == [segment.text for segment in expected.segments]
        assert page.download_text("SRT") == harken.render(expected, "srt")


@pytest.mark.parametrize("language", ["th", "bn"])
def test_page_with_other_script_shows_whole_text(page, corpus, whisper, published, language):
    model = harken.load(published("whisper-turbo")) if language == "bn" else whisper
    path = next(row["path"] for row in corpus("languages/test.jsonl") if row["language"] == language)
    with serving(model) as service:
        page.open(service.url)
        page.get_element("language").send_keys(language)
        page.transcribe(path)
        lines = page.get_lines()
        assert not "".join(lines).isascii()
        assert [row["text"] for row in page.download_manifest()] == lines
