"""Which letter of one long text is which of another, in time and memory that grow only with their lengths."""

from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise

import numpy as np

from harken.kernels.search.letters import pair_letters

_ANCHOR = 12  # Letters in a row that rarely agree by chance.
_EDGE = 2000  # Of a longer stretch between anchors, only so many letters at each end can belong to the other text.


def partners(a: str, b: str) -> np.ndarray:
    """For each letter of a, the place of its partner in b or -1. A partner need not be the same letter."""
    ours, theirs = (np.frombuffer(text.encode("utf-32-le"), np.int32) for text in (a, b))
    found = np.full(len(a), -1)
    for (i, j), (next_i, next_j) in pairwise([(-1, -1), *_anchors(a, b), (len(a), len(b))]):
        while min(next_i - i, next_j - j) > 2 * _EDGE:  # A poor model leaves few anchors, so walk on from the last.
            width = int(2 * _EDGE * np.clip((next_j - j) / (next_i - i), 0.7, 1.4))
            half = pair_letters(ours[i + 1 :][: 2 * _EDGE], theirs[j + 1 : next_j][:width])[:_EDGE]
            found[i + 1 :][:_EDGE] = np.where(half >= 0, j + 1 + half, -1)
            i, j = i + _EDGE, j + 1 + int(half.max())
        if next_i - i > 1 and next_j - j > 1:
            rows, columns = _edges(i + 1, next_i), _edges(j + 1, next_j)
            paired = pair_letters(ours[rows], theirs[columns])
            found[rows[paired >= 0]] = columns[paired[paired >= 0]]
        found[next_i : next_i + 1] = next_j
    return found


def _edges(start: int, end: int) -> np.ndarray:
    middle = min(end, start + _EDGE)
    return np.append(np.arange(start, middle), np.arange(max(middle, end - _EDGE), end))


def _anchors(a: str, b: str) -> list[tuple[int, int]]:
    """The middles of the most runs that come in the same order in both, of those that come equally often in both."""
    places = defaultdict[str, tuple[list[int], list[int]]](lambda: ([], []))
    for side, text in enumerate((a, b)):
        for at in range(len(text) - _ANCHOR + 1):
            if sum(map(ord, text[at : at + 2])) % 2:  # Half of them are enough, if it is the same half on both sides.
                places[text[at : at + _ANCHOR]][side].append(at + _ANCHOR // 2)
    pairs = sorted(pair for own in places.values() if len(own[0]) == len(own[1]) for pair in zip(*own, strict=True))
    ends, earlier = list[int](), []  # The longest increasing subsequence, by patience sorting.
    for number, (_, j) in enumerate(pairs):
        length = bisect_left(ends, j, key=lambda end: pairs[end][1])
        earlier.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [number]
    chain, number = [], ends[-1] if ends else -1
    while number >= 0:
        chain.append(pairs[number])
        number = earlier[number]
    return chain[::-1]
