"""Time the words of edited lines by comparing them with the recognized words.

Unlike forced alignment, this can rely on each line's position: a replacement takes the time of the words that it
replaces, even if it shares no character with them.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
from rapidfuzz.distance import Indel

from harken.recognize.transcript import Word, in_order
from harken.text.folding import fold
from harken.text.segment import printed_words

_SECONDS_PER_CHARACTER = 0.07  # A typical speaking rate, for words that the model missed.
_MIN_COMMON_CHARACTERS = 3  # A shorter common substring of two different words is usually chance.
_MAX_COMPARED_CELLS = 10**8  # The product of two lengths above which a comparison needs too much memory.


@dataclass
class _Token:
    """A recognized or typed word. `key` ignores case and punctuation."""

    word: Word
    line_index: int
    key: str
    is_timed: bool = False

    def set_times(self, start: float, end: float) -> None:
        self.word = replace(self.word, start=start, end=end)
        self.is_timed = True

    @property
    def length(self) -> int:
        return len(self.key)


type _Gap = tuple[list[_Token], list[_Token]]
"""Consecutive recognized tokens and typed tokens that have no match."""


def retime_lines(recognized_lines: Sequence[Sequence[Word]], texts: Sequence[str], duration: float) -> list[list[Word]]:
    """Return the words of each of `texts`, which are the edited `recognized_lines`, in order and within `duration`."""
    typed_lines = []
    gaps: list[_Gap] = [([], [])]
    for line_index, (words, text) in enumerate(zip(recognized_lines, texts, strict=True)):
        typed_words = (Word(text[start:end], 0, 0, 1, spaced) for start, end, spaced in printed_words(text))
        typed = [_make_token(word, line_index) for word in typed_words]
        typed_lines.append(typed)
        recognized = [_make_token(word, line_index) for word in words]
        first_gap, *other_gaps = _time_matches(recognized, typed, _find_matches(recognized, typed))
        gaps[-1][0].extend(first_gap[0])  # A gap continues across a line break, since text can be moved across one.
        gaps[-1][1].extend(first_gap[1])
        gaps.extend(other_gaps)
    for gap in gaps:
        for recognized, typed in _time_moved_words(*gap):
            _time_replacements(recognized, typed)
    _time_insertions(typed_lines, recognized_lines, duration)
    ordered_words = iter(in_order([token.word for line in typed_lines for token in line], duration))
    return [[next(ordered_words) for _ in line] for line in typed_lines]


def _make_token(word: Word, line_index: int) -> _Token:
    key = fold(unicodedata.normalize("NFC", word.word)).replace(" ", "")
    return _Token(word, line_index, key or word.word or " ")


def _find_common_blocks(source: Sequence[str], target: Sequence[str]) -> list[tuple[int, int, int]]:
    """Return (source index, target index, size) for each run of a longest common subsequence."""
    if len(source) * len(target) > _MAX_COMPARED_CELLS:
        return []
    return [(block.a, block.b, block.size) for block in Indel.editops(source, target).as_matching_blocks()]


def _find_matches(recognized: list[_Token], typed: list[_Token]) -> list[tuple[int, int]]:
    blocks = _find_common_blocks([token.key for token in recognized], [token.key for token in typed])
    return [(source + offset, target + offset) for source, target, size in blocks for offset in range(size)]


def _time_matches(recognized: list[_Token], typed: list[_Token], matches: list[tuple[int, int]]) -> list[_Gap]:
    """Copy the times of the matched tokens. Return the gaps before, between and after them, empty ones included."""
    for source, target in matches:
        typed[target].set_times(recognized[source].word.start, recognized[source].word.end)
    bounds = pairwise([(-1, -1), *matches, (len(recognized), len(typed))])
    return [(recognized[before[0] + 1 : after[0]], typed[before[1] + 1 : after[1]]) for before, after in bounds]


def _time_moved_words(recognized: list[_Token], typed: list[_Token]) -> list[_Gap]:
    """Match a gap across line breaks, unless so few of its words match that they may do so by chance."""
    matches = _find_matches(recognized, typed) if recognized and typed else []
    if 2 * len(matches) < len(typed):
        return [(recognized, typed)]
    return _time_matches(recognized, typed, matches)


def _time_replacements(recognized: list[_Token], typed: list[_Token]) -> None:
    gaps_by_line = defaultdict[int, _Gap](lambda: ([], []))
    for token in recognized:
        gaps_by_line[token.line_index][0].append(token)
    for token in typed:
        gaps_by_line[token.line_index][1].append(token)
    for replaced, replacements in gaps_by_line.values():
        if replaced and replacements:
            _interpolate_times(replaced, replacements)


def _interpolate_times(replaced: list[_Token], replacements: list[_Token]) -> None:
    """Spread `replacements` over the speech of `replaced` by character, anchored at the substrings that they share."""
    source_text = "".join(token.key for token in replaced)
    target_text = "".join(token.key for token in replacements)
    anchors: dict[int, int] = {}  # From an offset in target_text to one in source_text.
    for source, target, size in _find_common_blocks(source_text, target_text):
        if size >= _MIN_COMMON_CHARACTERS:
            anchors |= {target: source, target + size: source + size}
    anchors |= {0: 0, len(target_text): len(source_text)}
    target_offsets, source_offsets = zip(*sorted(anchors.items()), strict=True)
    boundaries = np.interp(_get_offsets(replacements), target_offsets, source_offsets)
    word_offsets = np.array(_get_offsets(replaced))

    def get_time(offset: float, word_index: int) -> float:
        token = replaced[word_index]
        fraction = (offset - word_offsets[word_index]) / token.length
        return float(token.word.start + fraction * (token.word.end - token.word.start))

    # At a boundary between two recognized words, a start belongs to the later and an end to the earlier.
    start_indices = np.minimum(word_offsets.searchsorted(boundaries[:-1], "right") - 1, len(replaced) - 1)
    end_indices = np.maximum(word_offsets.searchsorted(boundaries[1:], "left") - 1, start_indices)
    for index, token in enumerate(replacements):
        start = get_time(boundaries[index], start_indices[index])
        token.set_times(start, get_time(boundaries[index + 1], end_indices[index]))


def _get_offsets(tokens: list[_Token]) -> list[int]:
    return list(accumulate((token.length for token in tokens), initial=0))


def _time_insertions(
    typed_lines: list[list[_Token]], recognized_lines: Sequence[Sequence[Word]], duration: float
) -> None:
    """Place the words that replace nothing in the pause beside the rest of their line."""
    limits = [duration]  # For each line, the start of the first timed word after it.
    for line in reversed(typed_lines[1:]):
        limits.append(next((token.word.start for token in line if token.is_timed), limits[-1]))
    previous_end = 0.0
    for line, recognized_words, limit in zip(typed_lines, recognized_lines, reversed(limits), strict=False):
        if line and recognized_words and not any(token.is_timed for token in line):
            previous_end = max(previous_end, min(recognized_words[0].start, limit))
        for first, last in _find_untimed_runs(line):
            pause_start = line[first - 1].word.end if first else previous_end
            pause_end = line[last].word.start if last < len(line) else limit
            _fill_pause(line, first, last, pause_start, max(pause_start, pause_end))
        if line:
            previous_end = line[-1].word.end


def _find_untimed_runs(line: list[_Token]) -> Iterator[tuple[int, int]]:
    timed_indices = [index for index, token in enumerate(line) if token.is_timed]
    for before, after in pairwise([-1, *timed_indices, len(line)]):
        if after - before > 1:
            yield before + 1, after


def _fill_pause(line: list[_Token], first: int, last: int, start: float, end: float) -> None:
    """Time `line[first:last]` within the pause from `start` to `end`, or share a neighbor's time if it is too short."""
    expected_seconds = _SECONDS_PER_CHARACTER * sum(token.length for token in line[first:last])
    has_previous = first > 0
    has_next = last < len(line)
    if end - start < expected_seconds / 2:
        if has_previous:
            first -= 1
            start = line[first].word.start
        elif has_next:
            end = line[last].word.end
            last += 1
    elif not has_next:
        end = min(end, start + expected_seconds)
    elif not has_previous:
        start = max(start, end - expected_seconds)
    offsets = _get_offsets(line[first:last])
    times = [start + (end - start) * offset / offsets[-1] for offset in offsets]
    for token, (token_start, token_end) in zip(line[first:last], pairwise(times), strict=True):
        token.set_times(token_start, token_end)
