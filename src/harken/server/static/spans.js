// Which characters of a line belong to which recognized word, for playback and highlighting.
// A span is { from, to } in UTF-16 offsets, { start, end } in seconds, and a state. The times in downloads are not
// taken from spans: the server computes them from the text.

const DOUBTFUL_PROBABILITY = 0.6;

/** Return the text and the spans of a line of recognized `words`. */
export function layOutWords(words) {
  let text = "";
  const spans = [];
  for (const { word, start, end, spaced, probability } of words) {
    if (spaced && text) text += " ";
    const state = probability < DOUBTFUL_PROBABILITY ? "doubtful" : "recognized";
    spans.push({ from: text.length, to: text.length + word.length, start, end, state });
    text += word;
  }
  return { text, spans };
}

/** Return the range of `oldText` that one edit replaced. The `caret` after the edit resolves repeated characters. */
function findEditedRange(oldText, newText, caret) {
  const commonLength = Math.min(oldText.length, newText.length);
  const maxSuffix = Math.min(commonLength, newText.length - caret);
  let suffix = 0;
  while (suffix < maxSuffix && oldText.at(-1 - suffix) === newText.at(-1 - suffix)) suffix++;
  let prefix = 0;
  while (prefix < commonLength - suffix && oldText[prefix] === newText[prefix]) prefix++;
  return { from: prefix, to: oldText.length - suffix };
}

/** Return the spans that `edit` overlaps or joins, or else the one that the inserted text extends. */
function findEditedSpans(spans, edit) {
  const overlapping = spans.filter((span) => span.from < edit.to && span.to > edit.from);
  if (overlapping.length) return overlapping;
  const adjacent = spans.filter((span) => span.from <= edit.to && span.to >= edit.from);
  if (edit.to > edit.from && adjacent.length) return adjacent;
  const corrected = adjacent.find((span) => span.state === "corrected");
  return [corrected ?? adjacent[0] ?? spans.findLast((span) => span.from <= edit.from) ?? spans[0]];
}

/** Return `spans` after one edit, in which the affected ones become a single corrected span. */
export function updateSpans(spans, oldText, newText, caret) {
  const edit = findEditedRange(oldText, newText, caret);
  const edited = findEditedSpans(spans, edit);
  const [first, last] = [edited[0], edited.at(-1)];
  const shift = newText.length - oldText.length;
  const merged = {
    from: Math.min(first.from, edit.from),
    to: Math.max(last.to, edit.to) + shift,
    start: first.start,
    end: last.end,
    state: "corrected",
  };
  const following = spans.slice(spans.indexOf(last) + 1).map((span) => ({
    ...span,
    from: Math.max(merged.to, span.from + shift),
    to: Math.max(merged.to, span.to + shift),
  }));
  return [...spans.slice(0, spans.indexOf(first)), merged, ...following];
}

/** Return each word of `text` as a span, with `core`: its range without surrounding punctuation. */
export function listWords(text, spans) {
  return spans.flatMap((span) =>
    [...text.slice(span.from, span.to).matchAll(/\S+/g)].map(({ 0: word, index }) => {
      const from = span.from + index;
      const core = /[^\p{P}](?:.*[^\p{P}])?/u.exec(word) ?? { 0: word, index: 0 };
      const coreFrom = from + core.index;
      return { ...span, from, to: from + word.length, core: { from: coreFrom, to: coreFrom + core[0].length } };
    }),
  );
}
