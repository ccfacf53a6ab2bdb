// The view of a draft: its lines, warnings and models.

import { createElement, getElement } from "./dom.js";
import { createLine, LineEditor } from "./line.js";
import { setAudio } from "./player.js";

const INCOMPLETE_WARNING = "the transcription was interrupted, so the text may be incomplete";

/** Return the words of a server event, grouped by its segments. */
export function groupWords({ words, segments }) {
  let first = 0;
  return segments.map(({ end }) => {
    let last = first;
    while (last < words.length && words[last].end <= end) last++;
    const group = words.slice(first, last);
    first = last;
    return group;
  });
}

export class TranscriptView {
  #editors = [];

  /** `cancel` stops the transcription that is still adding to `draft`, if there is one. */
  constructor(draft, cancel = null) {
    this.draft = draft;
    this.cancel = cancel;
    getElement("result").hidden = false;
    getElement("tools").hidden = false;
    getElement("download-audio").hidden = !draft.data.sampleRate;
    this.showPartial("");
    this.#appendEditors(draft.data.lines);
    this.#showMetadata();
    setAudio(cancel && draft.data.sampleRate ? null : draft.getAudioFile()); // The microphone would record playback.
  }

  close() {
    this.cancel?.();
    for (const editor of this.#editors) editor.remove();
  }

  /** Add a line for each group of words. */
  appendLines(wordGroups) {
    const lines = wordGroups.filter((words) => words.length).map(createLine);
    this.draft.data.lines.push(...lines);
    this.#appendEditors(lines);
    this.draft.update();
  }

  /** Replace the streamed lines with the final `wordGroups`, except those that are edited or have the focus. */
  replaceLines(wordGroups) {
    const findOwner = this.#createOwnerLookup(wordGroups.flat());
    for (const editor of this.#editors) if (!editor.isEditedOrFocused) editor.remove();
    const keptEditors = this.#editors.filter((editor) => editor.row.isConnected);
    const keptSet = new Set(keptEditors);
    const newEditors = [];
    for (const group of wordGroups) {
      const runs = [[]];
      for (const word of group) {
        if (keptSet.has(findOwner(word, keptEditors))) runs.push([]);
        else runs.at(-1).push(word);
      }
      newEditors.push(...runs.filter((run) => run.length).map((run) => this.#createEditor(createLine(run))));
    }
    this.#editors = [...keptEditors, ...newEditors].sort((a, b) => a.line.words[0].start - b.line.words[0].start);
    // Kept rows are never moved, since that would drop the caret and any composition in progress.
    let nextRow = null;
    for (const editor of this.#editors.toReversed()) {
      if (!editor.row.isConnected) getElement("text").insertBefore(editor.row, nextRow);
      editor.updateHighlights();
      nextRow = editor.row;
    }
    this.draft.update({ lines: this.#editors.map((editor) => editor.line) });
  }

  showPartial(text) {
    getElement("partial").textContent = text;
  }

  addMetadata({ warnings = [], models = [], languages }) {
    const { data } = this.draft;
    this.draft.update({
      warnings: [...new Set([...data.warnings, ...warnings])],
      models: [...new Set([...data.models, ...models])],
      language: languages?.[0]?.code ?? data.language,
    });
    this.#showMetadata();
  }

  /** Record that no more text will arrive. */
  finish(fields) {
    this.cancel = null;
    this.draft.update(fields);
    this.showPartial("");
    this.#showMetadata();
    if (this.draft.data.sampleRate) setAudio(this.draft.getAudioFile());
  }

  /** Return a function that finds the streamed line of a final word: by index if the text is unchanged, else by time. */
  #createOwnerLookup(finalWords) {
    const streamed = this.#editors.flatMap((editor) => editor.line.words.map(({ word }) => ({ word, editor })));
    if (streamed.length === finalWords.length && streamed.every(({ word }, index) => word === finalWords[index].word)) {
      const owners = new Map(finalWords.map((word, index) => [word, streamed[index].editor]));
      return (word) => owners.get(word);
    }
    return ({ start, end }, editors) =>
      editors.find(({ line }) => line.words[0].start <= (start + end) / 2 && (start + end) / 2 <= line.words.at(-1).end);
  }

  #createEditor(line) {
    return new LineEditor(line, () => this.draft.update({ hasUnsavedText: true }));
  }

  #appendEditors(lines) {
    for (const line of lines) {
      const editor = this.#createEditor(line);
      this.#editors.push(editor);
      getElement("text").append(editor.row);
      editor.updateHighlights();
    }
  }

  #showMetadata() {
    const { warnings, models, language, isComplete } = this.draft.data;
    const messages = isComplete || this.cancel ? warnings : [...warnings, INCOMPLETE_WARNING];
    getElement("warnings").replaceChildren(...messages.map((message) => createElement("li", {}, `Warning: ${message}`)));
    getElement("models").textContent = models.length ? `Transcribed by ${models.join(", ")}.` : "";
    getElement("text").lang = language ?? "";
  }
}
