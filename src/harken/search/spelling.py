"""Spelling correction: words that an n-gram lacks give way to known ones nearby, where that reads much better."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import extract

from harken.graphs.ngram import MARKS, START, UNKNOWN, Ngram
from harken.kernels.search.guide import predict_one
from harken.search import sources
from harken.text.marks import core
from harken.text.normalize import normalize

TNC = "tnc"
_EDIT, _UNKNOWN_LETTER = 9.0, 2.0  # Natural logarithms.
_BEAM, _RIVALS, _LONGEST_RUN = 4, 20, 3


class Correction(NamedTuple):
    """The words from `first` to before `last` become `text`."""

    first: int
    last: int
    text: str


class _Reading(NamedTuple):
    score: float
    node: int
    corrections: tuple[Correction, ...]


def speller(source: str) -> Speller:
    """From an ARPA file, or from the Thai National Corpus's word counts."""
    return _speller(None if source.lower() == TNC else sources.stamp(source))


@lru_cache(2)
def _speller(file: sources.Stamp | None) -> Speller:
    return Speller(sources.ngram(file) if file else _thai_national_corpus())


@cache
def _thai_national_corpus() -> Ngram:
    from pythainlp.corpus import thai_words, tnc

    # The corpus's rarest words are mostly its own mistakes, and the segmenter's dictionary has the true ones.
    counts = dict.fromkeys(sorted(thai_words()), 1) | {word: n for word, n in sorted(tnc.word_freqs()) if n >= 10}
    ngram, total = Ngram.uniform(counts), sum(counts.values())
    ngram.weights[1:, 0] = np.log([*[1] * len(MARKS), *counts.values()]) - math.log(total)
    return ngram


class Speller:
    def __init__(self, ngram: Ngram) -> None:
        self._ngram, self._words = ngram, [normalize(word) for word in ngram.words[len(MARKS) :]]
        self._ids = {word: at for at, word in reversed(list(enumerate(self._words, len(MARKS))))}
        self._near = lru_cache(2**14)(self._find_near)

    def corrections(self, words: Sequence[str], spaced: Sequence[bool]) -> tuple[Correction, ...]:
        """For one sentence. In a script without spaces, a wrong word falls into pieces, so neighbours may be joined."""
        plain = [normalize(word) for word in words]
        readings: list[list[_Reading]] = [[_Reading(0, START + 1, ())], *([] for _ in words)]
        for first in range(len(words)):
            best = sorted(readings[first], reverse=True)[:_BEAM]
            for last, word, cost, text in self._choices(words, plain, spaced, first):
                for score, node, made in best:
                    gain, after = predict_one(self._ngram.table, self._ngram.weights, node, word)
                    made = (*made, Correction(first, last, text)) if text else made
                    readings[last].append(_Reading(score + gain - cost, after, made))
        return max(readings[-1]).corrections

    def _choices(
        self, words: Sequence[str], plain: Sequence[str], spaced: Sequence[bool], first: int
    ) -> Iterator[tuple[int, int, float, str]]:
        """Where each ends, its word, its cost, and its text if that is new."""
        known = self._ids.get(plain[first], UNKNOWN)
        yield first + 1, known, _UNKNOWN_LETTER * len(plain[first]) * (known == UNKNOWN), ""
        for last in range(first + 1, min(len(words), first + _LONGEST_RUN) + 1):
            if last > first + 1 and spaced[last - 1]:
                return
            typed, (start, end) = "".join(plain[first:last]), core(run := "".join(words[first:last]))
            if (
                len(typed) > 2
                and not any(map(str.isdigit, typed))
                and not all(w in self._ids for w in plain[first:last])
            ):
                for word, edits in self._near(typed):
                    cased = word.upper() if run.isupper() else word.capitalize() if run[start].isupper() else word
                    yield last, self._ids[word], _EDIT * edits, run[:start] + cased + run[end:]

    def _find_near(self, typed: str) -> list[tuple[str, int]]:
        most = 1 + (len(typed) > 7)
        found = extract(typed, self._words, scorer=Levenshtein.distance, score_cutoff=most, limit=_RIVALS)
        return [(word, int(edits)) for word, edits, _ in found if " " not in word]
