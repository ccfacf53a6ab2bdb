"""Carrying times over from the words that were heard to those that were typed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np

from harken.alignment.pairing import partners
from harken.alignment.typesetting import TextLine, split_words
from harken.recognize.transcript import Word, spelled
from harken.text.folding import fold

_PACE = 0.07  # Seconds for a letter that was not heard.
# Of a run of unmatched words:
_MAX_MISSED_LETTERS = 3  # So short a word within a line is more likely missed by the model than unspoken.
_MIN_PASSAGE_LETTERS = 30  # A longer run is unspoken if it does not fit into its gap.
_MIN_WORD_SECONDS = 0.02
_LONGEST_CUT, _PAUSE, _MARGIN = 15.0, 1.5, 0.25


class Cut(NamedTuple):
    """An utterance. `score` is the share of letters in which its text and what was heard there agree."""

    start: float
    end: float
    text: str
    score: float
    speaker: str | None = None


class Timing:
    """`words` are the text's. A word's probability is the share of its letters that were heard as typed."""

    def __init__(self, lines: Sequence[TextLine], heard: Sequence[Word], duration: float) -> None:
        text_words = split_words(lines)
        self._duration = duration
        self.words = [Word(word.text, 0, 0, 0, word.has_leading_space) for word in text_words]
        self.line_indexes = [word.line_index for word in text_words]
        self._speakers = [lines[index].speaker for index in self.line_indexes]
        self._breaks = [1.5] * (len(text_words) + 1)
        """How clearly the text breaks before each word: 1 for a new line, plus 0.5 for punctuation."""
        for index, (previous, word) in enumerate(pairwise(text_words), 1):
            self._breaks[index] = (previous.line_index != word.line_index) + 0.5 * (not fold(previous.text[-1]))
        typed, said = ([fold(word.word).replace(" ", "") for word in words] for words in (self.words, heard))
        self._sizes, self._times = list(map(len, typed)), _letter_times(heard, said)
        self.unspoken = [False] * len(typed)
        self._time("".join(typed), "".join(said))

    def _time(self, typed: str, said: str) -> None:
        paired, starts, ends = partners(typed, said).tolist(), self._times[:, 0].tolist(), self._times[:, 1].tolist()
        for number, (first, last) in enumerate(pairwise(accumulate(self._sizes, initial=0))):
            if agreeing := sum(paired[i] >= 0 and typed[i] == said[paired[i]] for i in range(first, last)):
                own, reach = [j for j in paired[first:last] if j >= 0], 0.2 + 0.15 * (last - first)
                # A stray letter or two may have been paired with the far side of a pause.
                own = [j for j in own if abs(starts[j] - starts[own[len(own) // 2]]) < reach]
                word, share = self.words[number], agreeing / (last - first)
                self.words[number] = Word(word.word, starts[own[0]], ends[own[-1]], share, word.spaced)
        timed = [word.probability > 0 for word in self.words]
        for is_timed, numbers in groupby(range(len(timed)), timed.__getitem__):
            if not is_timed:
                self._fill(list(numbers))
        self.words = [
            Word(w.word, round(w.start, 3), round(w.end, 3), round(w.probability, 4), w.spaced) for w in self.words
        ]

    def _fill(self, indexes: list[int]) -> None:
        """Time a run of unmatched words next to the rest of their sentence. Unspoken ones get no duration."""
        first, last = indexes[0], indexes[-1] + 1
        start = self.words[first - 1].end if first else 0
        end = self.words[last].start if last < len(self.words) else self._duration
        letter_count = sum(self._sizes[first:last])
        if self._is_unspoken(first, last, start, end):
            self.unspoken[first:last] = [True] * len(indexes)
            pace = 0.0
            # Whole lines go to the end of the gap, where no subtitle is shown for them.
            split = max(range(first, last + 1), key=lambda index: min(1, self._breaks[index]))
        else:
            start, end = self._widen_gap(first, last, start, end)
            pace = min(_PACE, (end - start) / max(1, letter_count))
            split = max(range(first, last + 1), key=lambda index: (self._breaks[index], index))
        for index in indexes:
            if index == split:
                start = end - pace * sum(self._sizes[index:last])
            self.words[index] = replace(self.words[index], start=start, end=start + pace * self._sizes[index])
            start = self.words[index].end

    def _is_unspoken(self, first: int, last: int, start: float, end: float) -> bool:
        """Return whether the recording lacks the unmatched words `first` to `last`, whose gap is `start` to `end`."""
        letter_count = sum(self._sizes[first:last])
        if letter_count > _MIN_PASSAGE_LETTERS and end - start < letter_count * _PACE / 2:
            return True
        recognized_count = np.diff(self._times[:, 2].searchsorted([start, end]))[0]
        is_whole_line = min(self._breaks[first], self._breaks[last]) >= 1
        return bool(recognized_count < letter_count / 10) and (letter_count > _MAX_MISSED_LETTERS or is_whole_line)

    def _widen_gap(self, first: int, last: int, start: float, end: float) -> tuple[float, float]:
        """Return a gap with room for the words `first` to `last`. An adjacent word gives up at most a third."""
        shortfall = _MIN_WORD_SECONDS * (last - first) - (end - start)
        if shortfall > 0 and first:
            previous = self.words[first - 1]
            start -= min(shortfall, (previous.end - previous.start) / 3)
            self.words[first - 1] = replace(previous, end=start)
        elif shortfall > 0 and last < len(self.words):
            following = self.words[last]
            end += min(shortfall, (following.end - following.start) / 3)
            self.words[last] = replace(following, start=end)
        return start, end

    def cuts(self) -> Iterator[Cut]:
        """Yield utterances of one speaker and at most 15 s, split where both the speech and the text break."""
        runs = groupby(range(len(self.words)), lambda index: (self.unspoken[index], self._speakers[index]))
        for (unspoken, _), numbers in runs:
            own = list(numbers)
            todo = [] if unspoken else [(own[0], own[-1] + 1)]
            while todo:
                first, last = todo.pop()
                pauses = {at: self.words[at].start - self.words[at - 1].end for at in range(first + 1, last)}
                is_long = self.words[last - 1].end - self.words[first].start > _LONGEST_CUT - 2 * _MARGIN
                if pauses and (is_long or max(pauses.values()) > _PAUSE):
                    merits = {
                        at: pause + 0.4 * min(1, self._breaks[at]) - 0.3 * abs((at - first) / (last - first) - 0.5)
                        for at, pause in pauses.items()
                    }
                    at = max(merits, key=merits.__getitem__)
                    todo += [(at, last), (first, at)]
                else:
                    yield self._cut(first, last)

    def _cut(self, first: int, last: int) -> Cut:
        words, middles = self.words[first:last], self._times[:, 2]
        low, high = middles.searchsorted([words[0].start, words[-1].end])
        before = self._times[low - 1, 1] if low else -np.inf
        after = self._times[high, 0] if high < len(middles) else np.inf
        start = max(0, words[0].start - np.clip((words[0].start - before) / 2, 0, _MARGIN))
        end = min(self._duration, words[-1].end + np.clip((after - words[-1].end) / 2, 0, _MARGIN))
        agreeing = sum(word.probability * size for word, size in zip(words, self._sizes[first:last], strict=True))
        score = agreeing / max(1, sum(self._sizes[first:last]), high - low)
        times = round(float(start), 3), round(float(end), 3)
        return Cut(*times, spelled(words), round(float(score), 3), self._speakers[first])


def _letter_times(words: Sequence[Word], spellings: list[str]) -> np.ndarray:
    """(letters, 3): each one's start, end and middle, if a word's letters take equally long."""
    edges = [
        np.linspace(word.start, word.end, len(letters) + 1) for word, letters in zip(words, spellings, strict=True)
    ]
    starts, ends = (np.concatenate([[], *(own[part] for own in edges)]) for part in (slice(-1), slice(1, None)))
    return np.stack([starts, ends, (starts + ends) / 2]).T
