"""Interpolated, modified Kneser-Ney estimation (Chen and Goodman, 1998), as KenLM does it."""

import os
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harken.errors import InputError, UsageError
from harken.files import Place, write_lines
from harken.graphs.ngram import END, MARKS, START, UNKNOWN, arpa_lines
from harken.graphs.trie import Trie
from harken.languages import language_code
from harken.options import CorpusOptions, NgramOptions
from harken.output_policy import guard_outputs
from harken.scoring.texts import read_texts
from harken.text.normalize import normalize
from harken.text.segment import choose_segmenter, words

_MOST_WORDS = 200_000_000


@dataclass(frozen=True)
class Estimated:
    sentences: int
    words: int
    ngrams: list[int]
    """How many there are of each order."""


def estimate_lm(texts: Place | Sequence[Place], output: Place, **options: Any) -> Estimated:
    """What `harken lm` does. `options` are the fields of `NgramOptions` and `CorpusOptions`."""
    settings, reading = NgramOptions.take(options), CorpusOptions(**options)
    paths = [Path(path) for path in ([texts] if isinstance(texts, str | os.PathLike) else texts)]
    rows = (row for path in paths for row in read_texts(path, reading, settings.layout))
    plain = (normalize(text, language_code(settings.language or language)) for text, language in rows)
    sentences = (words(text, choose_segmenter(text)) for text in plain)
    with guard_outputs([Path(output)], overwrite=settings.overwrite, inputs=paths) as guard:
        try:
            return write_estimate(sentences, settings.order, Path(output), guard.write_lines)
        except UsageError:
            raise
        except ValueError as error:
            raise InputError(f"{', '.join(map(str, paths))}: {error}") from error


def write_estimate(
    sentences: Iterable[Sequence[str]],
    order: int,
    path: Path,
    write: Callable[[Path, Iterable[str]], None] = write_lines,
) -> Estimated:
    """Estimate a model of `order` from `sentences`, and pass its ARPA lines to `write`."""
    ids, stream = {mark: word for word, mark in enumerate(MARKS)}, array("i")
    for sentence in filter(None, sentences):
        stream.extend([START, *[ids.setdefault(word, len(ids)) for word in sentence], END])
        if len(stream) > _MOST_WORDS:
            raise ValueError(f"has over {_MOST_WORDS:,} words; KenLM's lmplz can estimate so large a model")
    if not stream:
        raise ValueError("holds no words")
    count, (trie, counts) = stream.count(START), count_ngrams(np.array(stream), order)
    write(path, arpa_lines(list(ids), trie, _smoothed(trie, counts, order)))
    return Estimated(count, len(stream) - 2 * count, np.diff(trie.depths).tolist())


def count_ngrams(stream: np.ndarray, order: int) -> tuple[Trie, np.ndarray]:
    """Every n-gram within the sentences, which end with END, and how often it comes. UNKNOWN is there, never seen."""
    ends, starts = np.flatnonzero(stream == END) + 1, np.arange(len(stream) + 1)
    lengths = np.append(np.minimum(order, ends.repeat(np.diff(ends, prepend=0)) - starts[:-1]), 1)
    trie = Trie.of_slices(np.append(stream, UNKNOWN), starts, lengths)
    return trie, trie.from_leaves(np.add, np.bincount(trie.ends[:-1], minlength=len(trie)))


def _smoothed(trie: Trie, counts: np.ndarray, order: int) -> np.ndarray:
    """(nodes, 2): each n-gram's probability, and its back-off weight."""
    # Below the highest order, what counts is how many different words came before.
    opening = trie.from_root((np.arange(len(trie)) == START + 1).astype(int)) > 0
    highest = np.arange(len(trie)) >= trie.depths[min(order, len(trie.depths)) - 1]
    counts = np.where(opening | highest, counts, np.bincount(trie.suffixes, minlength=len(trie)))
    counts[START + 1] = 0
    probabilities, backoffs = np.zeros(len(trie)), np.ones(len(trie))
    probabilities[0] = 1 / (trie.depths[1] - 2)
    for level in trie.levels():
        own, parents = counts[level], trie.parents[level]
        discounts = _discounts(own)[own.clip(max=3)]
        totals = np.bincount(parents, own)[parents]
        backoffs[parents] = np.bincount(parents, discounts)[parents] / totals
        probabilities[level] = (own - discounts) / totals + backoffs[parents] * probabilities[trie.suffixes[level]]
    probabilities[START + 1] = 0
    return np.stack([probabilities, backoffs], 1)


def _discounts(counts: np.ndarray) -> np.ndarray:
    """For counts of 0, 1, 2 and more. A text that is too small or too regular to tell gets fixed ones."""
    seen, sizes = np.bincount(counts.clip(max=5), minlength=5)[1:5], np.arange(1, 4)
    if seen[:3].all():
        discounts = sizes - (sizes + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:3]
        if (discounts > 0).all():
            return np.append(0, discounts)
    return np.array([0, 0.5, 1, 1.5])
