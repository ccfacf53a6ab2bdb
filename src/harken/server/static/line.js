// The editor of one line. Its element holds plain text, and words are marked with CSS highlights, so the browser's
// own caret movement, undo and input methods work undisturbed.

import { createElement } from "./dom.js";
import { playRange } from "./player.js";
import { layOutWords, listWords, updateSpans } from "./spans.js";

const MAX_CLICK_DISTANCE_PX = 6; // A pointer that moves further is selecting text.
const highlights = { doubtful: new Highlight(), corrected: new Highlight() };
for (const [state, highlight] of Object.entries(highlights)) CSS.highlights.set(state, highlight);
const editorsByRow = new WeakMap();

export function formatTime(totalSeconds) {
  const [hours, minutes, seconds] = [totalSeconds / 3600, (totalSeconds / 60) % 60, totalSeconds % 60].map(Math.floor);
  const pad = (number) => String(number).padStart(2, "0");
  return hours ? `${hours}:${pad(minutes)}:${pad(seconds)}` : `${minutes}:${pad(seconds)}`;
}

/** Return the stored form of a line: its recognized `words`, and its current text and spans. */
export const createLine = (words) => ({ words, ...layOutWords(words) });

export class LineEditor {
  #onEdit;
  #highlightRanges = [];
  #checkpoint; // What Escape restores.
  #pointerDown;
  #selectedWord;

  constructor(line, onEdit) {
    this.line = line;
    this.#onEdit = onEdit;
    const time = formatTime(line.words[0].start);
    const properties = { className: "line", contentEditable: "plaintext-only", dir: "auto", spellcheck: false };
    const accessibility = { role: "textbox", ariaLabel: `Line at ${time}`, enterKeyHint: "next", autocapitalize: "off" };
    this.element = createElement("p", { ...properties, ...accessibility }, line.text);
    const playButton = createElement("button", { tabIndex: -1, title: "Play this line (Shift+Enter)" }, time);
    playButton.onclick = () => this.#playLine();
    this.row = createElement("div", { className: "segment" }, playButton, this.element);
    editorsByRow.set(this.row, this);
    for (const type of ["focus", "pointerdown", "click", "keydown", "beforeinput", "input"]) {
      this.element.addEventListener(type, this);
    }
  }

  get isEditedOrFocused() {
    return document.activeElement === this.element || this.line.spans.some((span) => span.state === "corrected");
  }

  /** Call this once `row` is in the document. */
  updateHighlights() {
    this.#clearHighlights();
    for (const span of this.line.spans) {
      if (!(span.state in highlights) || span.from === span.to) continue;
      const range = new StaticRange(this.#getBoundaries(span));
      highlights[span.state].add(range);
      this.#highlightRanges.push([span.state, range]);
    }
  }

  remove() {
    this.#clearHighlights();
    this.row.remove();
  }

  handleEvent(event) {
    if (event.type === "focus") this.#saveCheckpoint();
    else if (event.type === "pointerdown") this.#handlePointerDown(event);
    else if (event.type === "click") this.#handleClick(event);
    else if (event.type === "beforeinput") this.#handleBeforeInput(event);
    else if (event.type === "input") this.#handleInput();
    else if (!event.isComposing && this.#handleKey(event)) event.preventDefault();
  }

  #handlePointerDown({ clientX, clientY }) {
    this.#pointerDown = { clientX, clientY, selectedWord: this.#isWordSelected() ? this.#selectedWord : null };
  }

  /** Select and play the clicked word. A click on the selected word places the caret instead. */
  #handleClick(event) {
    const { clientX = event.clientX, clientY = event.clientY, selectedWord } = this.#pointerDown ?? {};
    const isDrag = Math.hypot(event.clientX - clientX, event.clientY - clientY) > MAX_CLICK_DISTANCE_PX;
    if ((isDrag && event.pointerType !== "touch") || event.shiftKey || event.detail > 1) return;
    const word = this.#listWords().find((candidate) => this.#containsPoint(candidate, event));
    if (!word) this.#snapCaretToDeletedWord();
    else if (word.from === selectedWord?.from) playRange(word);
    else this.#selectWord(word);
  }

  /** Put the caret between the two spaces that a deleted word left, where it is hard to aim. */
  #snapCaretToDeletedWord() {
    const caret = this.#getSelection().to;
    const deleted = this.line.spans.find((span) => span.from === span.to && Math.abs(span.from - caret) <= 1);
    if (!deleted) return;
    this.#setSelection(deleted);
    playRange(deleted);
  }

  /** Return true if the key was handled. */
  #handleKey({ key, shiftKey, ctrlKey, metaKey, altKey }) {
    const { from, to } = this.#getSelection();
    const previous = editorsByRow.get(this.row.previousElementSibling);
    const next = editorsByRow.get(this.row.nextElementSibling);
    if (key === "Enter" && (ctrlKey || metaKey)) this.#playSelection(from, to);
    else if (key === "Enter" && shiftKey) this.#playLine();
    else if (shiftKey || ctrlKey || metaKey || altKey) return false;
    else if (key === "Escape") this.#restoreCheckpoint();
    else if (key === "Tab") return this.#selectDoubtfulWord(to) || Boolean(next?.#enterByTab());
    else if (key === "ArrowDown" && next && this.#isCaretInEdgeRow("bottom")) next.#focusAt(0);
    else if (key === "ArrowUp" && previous && this.#isCaretInEdgeRow("top")) previous.#focusAt(Infinity);
    else if (key === this.#getArrowKeys().forward && next && from === this.line.text.length) next.#focusAt(0);
    else if (key === this.#getArrowKeys().backward && previous && to === 0) previous.#focusAt(Infinity);
    else return false;
    return true;
  }

  #handleBeforeInput(event) {
    if (event.isComposing) return;
    const data = event.data ?? event.dataTransfer?.getData("text/plain") ?? "";
    if (event.inputType === "insertParagraph" || event.inputType === "insertLineBreak") {
      event.preventDefault(); // Touch keyboards report Enter only here.
      editorsByRow.get(this.row.nextElementSibling)?.#focusAt(0);
    } else if (/[\r\n]/.test(data)) {
      event.preventDefault();
      this.#replaceSelection(data.replace(/\s*[\r\n]\s*/g, " "));
    } else if (event.inputType === "insertText" && /^\s$/.test(data) && this.#isWordSelected()) {
      event.preventDefault(); // A space goes after the clicked word, and does not replace it.
      this.#setSelection({ from: this.#selectedWord.to, to: this.#selectedWord.to });
      this.#replaceSelection(data);
    }
  }

  #handleInput() {
    const { line } = this;
    const text = this.element.textContent;
    if (text !== line.text) {
      const original = layOutWords(line.words);
      line.spans = text === original.text ? original.spans : updateSpans(line.spans, line.text, text, this.#getSelection().to);
      line.text = text;
      this.#onEdit();
    }
    this.updateHighlights();
  }

  #saveCheckpoint() {
    this.#checkpoint = { text: this.line.text, spans: this.line.spans };
  }

  #restoreCheckpoint() {
    const { text, spans } = this.#checkpoint;
    const caret = this.#getSelection().to + text.length - this.line.text.length;
    if (text !== this.line.text) {
      getSelection().selectAllChildren(this.element);
      this.#replaceSelection(text);
      this.line.spans = spans;
      this.updateHighlights();
    }
    this.#focusAt(Math.max(0, caret));
  }

  /** execCommand is deprecated, but no other API adds an edit to the browser's undo history. */
  #replaceSelection(text) {
    document.execCommand(text ? "insertText" : "delete", false, text);
    this.#handleInput();
  }

  #listWords() {
    return listWords(this.line.text, this.line.spans);
  }

  #selectWord(word) {
    this.#saveCheckpoint();
    this.#selectedWord = word;
    this.#setSelection(word.core);
    playRange(word);
  }

  #isWordSelected() {
    const { from, to } = this.#getSelection();
    return from === this.#selectedWord?.core.from && to === this.#selectedWord.core.to;
  }

  /** Select the first doubtful word from `offset` on, and return whether there is one. */
  #selectDoubtfulWord(offset) {
    const word = this.#listWords().find(({ state, from }) => state === "doubtful" && from >= offset);
    if (word) this.#selectWord(word);
    return Boolean(word);
  }

  #enterByTab() {
    this.#focusAt(0);
    this.#selectDoubtfulWord(0);
    return true;
  }

  #focusAt(offset) {
    const caret = Math.min(offset, this.line.text.length);
    this.element.focus();
    this.#setSelection({ from: caret, to: caret });
    this.element.scrollIntoView({ block: "nearest" });
  }

  #playLine() {
    playRange({ start: this.line.words[0].start, end: this.line.words.at(-1).end });
  }

  #playSelection(from, to) {
    const { spans } = this.line;
    const first = spans.findLast((span) => span.from <= from) ?? spans[0];
    const last = from === to ? first : (spans.findLast((span) => span.from < to) ?? first);
    playRange({ start: first.start, end: last.end });
  }

  #getArrowKeys() {
    const isRightToLeft = this.element.matches(":dir(rtl)");
    return isRightToLeft ? { forward: "ArrowLeft", backward: "ArrowRight" } : { forward: "ArrowRight", backward: "ArrowLeft" };
  }

  /** Return whether the caret is in the wrapped row at `edge`, which is "top" or "bottom". */
  #isCaretInEdgeRow(edge) {
    const caretRectangle = [...this.#createRange(this.#getSelection()).getClientRects()].at(-1);
    if (!caretRectangle) return true;
    return Math.abs(this.element.getBoundingClientRect()[edge] - caretRectangle[edge]) < this.#getLineHeight();
  }

  #getLineHeight() {
    return parseFloat(getComputedStyle(this.element).lineHeight);
  }

  #containsPoint(span, { clientX, clientY }) {
    return [...this.#createRange(span).getClientRects()].some(
      ({ left, right, top, bottom }) =>
        clientX >= left && clientX <= right && Math.abs(clientY - (top + bottom) / 2) <= this.#getLineHeight() / 2,
    );
  }

  #clearHighlights() {
    for (const [state, range] of this.#highlightRanges.splice(0)) highlights[state].delete(range);
  }

  // Editing may split the text into several nodes, so offsets in the text are converted to and from DOM positions.

  #getSelection() {
    const selection = getSelection();
    const range = selection.rangeCount ? selection.getRangeAt(0) : null;
    if (!range || !this.element.contains(range.commonAncestorContainer)) return { from: 0, to: 0 };
    const before = new Range();
    before.setStart(this.element, 0);
    before.setEnd(range.startContainer, range.startOffset);
    const from = before.toString().length;
    return { from, to: from + range.toString().length };
  }

  #setSelection({ from, to }) {
    getSelection().setBaseAndExtent(...this.#getPosition(from), ...this.#getPosition(to));
  }

  #getPosition(offset) {
    const walker = document.createTreeWalker(this.element, NodeFilter.SHOW_TEXT);
    let remaining = offset;
    while (walker.nextNode()) {
      if (remaining <= walker.currentNode.length) return [walker.currentNode, remaining];
      remaining -= walker.currentNode.length;
    }
    return [this.element, 0];
  }

  #getBoundaries({ from, to }) {
    const [startContainer, startOffset] = this.#getPosition(from);
    const [endContainer, endOffset] = this.#getPosition(to);
    return { startContainer, startOffset, endContainer, endOffset };
  }

  #createRange({ from, to }) {
    const range = new Range();
    range.setStart(...this.#getPosition(from));
    range.setEnd(...this.#getPosition(to));
    return range;
  }
}
