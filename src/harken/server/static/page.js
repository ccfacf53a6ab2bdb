// The page's controls, and which draft is shown.

import { fetchModelName, streamTranscription } from "./api.js";
import { createElement, getElement, reportErrors, showStatus } from "./dom.js";
import { downloadAudio, downloadTranscript } from "./downloads.js";
import { Draft } from "./draft.js";
import { formatTime } from "./line.js";
import { transcribeMicrophone } from "./live.js";
import { groupWords, TranscriptView } from "./transcript.js";

let view;
let otherDrafts = []; // Those with unsaved work that are not shown.
let pendingUpload; // The AbortController of an upload that has produced no text yet.
let isRecording = false;

// Drafts

/** Show `draft` and return its view. The previous draft moves to the list if it has unsaved work. */
function showDraft(draft, cancel) {
  view?.close();
  otherDrafts = otherDrafts.filter((other) => other !== draft);
  if (view?.draft.hasUnsavedWork) otherDrafts.unshift(view.draft);
  view = new TranscriptView(draft, cancel);
  showOtherDrafts();
  return view;
}

function showOtherDrafts() {
  getElement("drafts").hidden = !otherDrafts.length;
  getElement("draft-list").replaceChildren(...otherDrafts.map(createDraftItem));
}

function createDraftItem(draft) {
  const { name, modifiedAt } = draft.data;
  const restore = reportErrors(() => {
    checkNotRecording();
    pendingUpload?.abort();
    showDraft(draft);
    showStatus(draft.getAudioFile() ? `Restored: ${name}` : `Restored without its audio: ${name}`);
  });
  const discard = async () => {
    if (!confirm(`Discard your work on ${name}?`)) return;
    await draft.discard();
    otherDrafts = otherDrafts.filter((other) => other !== draft);
    showOtherDrafts();
  };
  const time = new Date(modifiedAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return createElement(
    "li",
    {},
    createElement("span", {}, `${name}, ${time}`),
    createElement("button", { onclick: restore }, "Restore"),
    createElement("button", { onclick: discard }, "Discard"),
  );
}

function flushDrafts() {
  for (const draft of [view?.draft, ...otherDrafts]) draft?.flush();
}

addEventListener("pagehide", flushDrafts);
document.addEventListener("visibilitychange", flushDrafts); // Phones close a background tab without another event.
addEventListener("beforeunload", (event) => {
  flushDrafts();
  if (view?.draft.hasUnsavedWork || otherDrafts.some((draft) => draft.isOnlyInMemory)) event.preventDefault();
});

// Transcription

function checkNotRecording() {
  if (isRecording) throw new Error("Stop the recording first.");
}

function showCompletion({ name, lines, warnings }) {
  const outcome = lines.length ? "Done" : "No speech was found";
  const warningCount = warnings.length ? `, with ${warnings.length} warning${warnings.length > 1 ? "s" : ""}` : "";
  showStatus(`${outcome}${warningCount}: ${name}`);
}

/** The current transcript stays until the server has produced text for the new file. */
const transcribeFiles = reportErrors(async (files) => {
  checkNotRecording();
  if (files.length > 1) throw new Error(`Drop one file at a time, not ${files.length}.`);
  const [file] = files;
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Error(`${file.name}: cannot be read; it may be a directory.`);
  });
  pendingUpload?.abort();
  const controller = (pendingUpload = new AbortController());
  let fileView;
  showStatus(`Transcribing ${file.name}…`);
  try {
    for await (const event of streamTranscription(file, getElement("language").value, controller.signal)) {
      if (!fileView) {
        pendingUpload = null;
        fileView = showDraft(new Draft({ name: file.name }, [file]), () => controller.abort());
      }
      if (event.type === "transcript.text.delta") {
        fileView.appendLines(groupWords(event));
        showStatus(`Transcribing, at ${formatTime(event.words.at(-1).end)}: ${file.name}`);
      } else {
        fileView.replaceLines(groupWords(event));
        fileView.addMetadata(event);
        fileView.finish({ isComplete: true, duration: event.duration });
        showCompletion(fileView.draft.data);
      }
    }
  } catch (error) {
    if (controller.signal.aborted) return;
    fileView?.finish({ isComplete: false });
    showStatus("");
    throw error;
  }
});

getElement("choose").onclick = () => getElement("file").click();
getElement("file").onchange = ({ target }) => {
  if (target.files.length) transcribeFiles([...target.files]);
  target.value = "";
};
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return; // Text is being dragged.
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop" && event.dataTransfer.files.length) transcribeFiles([...event.dataTransfer.files]);
  });
}

getElement("speak").onclick = reportErrors(async () => {
  isRecording = getElement("speak").disabled = true;
  try {
    await fetchModelName(); // A browser gives no reason when a WebSocket is refused for its key.
    pendingUpload?.abort();
    const liveView = await transcribeMicrophone(getElement("language").value, showDraft);
    showCompletion(liveView.draft.data);
  } catch (error) {
    showStatus("");
    throw error;
  } finally {
    isRecording = getElement("speak").disabled = false;
    getElement("tools").hidden = !view;
  }
});

// Downloads

for (const button of getElement("downloads").children) {
  button.onclick = reportErrors(() => {
    getElement("downloads").togglePopover(false);
    if (!view) return null;
    return button.dataset.format ? downloadTranscript(view.draft, button.dataset.format) : downloadAudio(view.draft);
  });
}
addEventListener("keydown", (event) => {
  if (!view || event.code !== "KeyS" || !(event.ctrlKey || event.metaKey) || event.altKey || event.shiftKey) return;
  event.preventDefault();
  if (getElement("download-menu").checkVisibility()) getElement("downloads").togglePopover(true);
  getElement("downloads").firstElementChild.focus();
});

// Start

const showModelName = reportErrors(async () => {
  getElement("model").textContent = await fetchModelName();
});
getElement("key").onchange = showModelName;
showModelName();
otherDrafts.push(...(await Draft.loadAll().catch(() => []))); // Storage may be disabled.
showOtherDrafts();
