// Saving a draft's text and recording as files.

import { fetchRenderedFile } from "./api.js";
import { createElement } from "./dom.js";
import { getAudioDuration } from "./player.js";

const URL_LIFETIME_MS = 60_000;

function saveFile(content, name) {
  // With a text type, some browsers append ".txt" to the name.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), URL_LIFETIME_MS);
}

export function downloadAudio(draft) {
  const file = draft.getAudioFile();
  if (!file) throw new Error("This browser did not keep the recording.");
  saveFile(file, draft.data.name);
  draft.update({ hasUnsavedAudio: false });
}

/** Save the text as `format`. Without the server, only "txt" can be saved, and the draft stays stored. */
export async function downloadTranscript(draft, format) {
  const { name, lines } = draft.data;
  const fileName = `${name.replace(/\.\w+$/, "")}.${format}`;
  const getTexts = () => draft.data.lines.map((line) => line.text);
  const texts = getTexts();
  const segments = lines.map((line) => line.words.map(({ word, start, end, spaced }) => ({ word, start, end, spaced })));
  const duration = Math.max(draft.data.duration ?? getAudioDuration() ?? 0, lines.at(-1)?.words.at(-1).end ?? 0);
  try {
    saveFile(await fetchRenderedFile({ format, name, duration, segments, texts }), fileName);
  } catch (error) {
    if (format !== "txt") {
      throw new Error(`${fileName} was not saved. ${error.message} Text can be downloaded without the server.`);
    }
    const textLines = texts.map((text) => text.trim().replace(/\s+/g, " ")).filter(Boolean);
    saveFile(textLines.map((text) => `${text}\n`).join(""), fileName);
    return;
  }
  const wasEditedMeanwhile = getTexts().join("\n") !== texts.join("\n");
  if (!wasEditedMeanwhile) draft.update({ hasUnsavedText: false });
}
