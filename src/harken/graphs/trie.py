"""One tree of prefixes for n-grams, spellings, pronunciations and hotwords."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise

import numpy as np


@dataclass(frozen=True)
class Trie:
    """Node 0 is the root. Nodes are ordered by depth, then by parent, then by symbol."""

    parents: np.ndarray
    symbols: np.ndarray
    depths: list[int]
    """The first node of each depth from 1 on, then the number of nodes."""
    ends: np.ndarray
    """The node of each sequence that it was made from."""

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> Trie:
        lengths = np.fromiter(map(len, sequences), np.int64)
        return cls.of_slices(np.fromiter(chain(*sequences), np.int64), lengths.cumsum() - lengths, lengths)

    @classmethod
    def of_slices(cls, symbols: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Trie:
        ends, live, keys, depths = np.zeros(len(starts), np.int64), np.arange(len(starts)), [np.zeros(1, np.int64)], [1]
        for depth in range(lengths.max(initial=0)):
            live = live[lengths[live] > depth]
            found, places = np.unique(ends[live] << 32 | symbols[starts[live] + depth], return_inverse=True)
            ends[live] = depths[-1] + places
            keys.append(found)
            depths.append(depths[-1] + len(found))
        joined = np.concatenate(keys)
        return cls((joined >> 32).astype(np.int32), joined.astype(np.int32), depths, ends)

    def __len__(self) -> int:
        return len(self.parents)

    def levels(self) -> list[slice]:
        """The nodes of each depth from 1 on."""
        return [slice(*edges) for edges in pairwise(self.depths)]

    @cached_property
    def suffixes(self) -> np.ndarray:
        """For each node, that of the longest ending of its sequence, short of the whole: where to back off to."""
        suffixes, keys = np.zeros(len(self), np.int32), self.parents[1:].astype(np.int64) << 32 | self.symbols[1:]
        for level in self.levels()[1:]:
            nodes, tried = np.arange(level.start, level.stop), suffixes[self.parents[level]]
            while len(nodes):
                wanted = tried.astype(np.int64) << 32 | self.symbols[nodes]
                places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
                found = keys[places] == wanted
                suffixes[nodes[found]] = places[found] + 1
                nodes, tried = nodes[~found & (tried > 0)], suffixes[tried[~found & (tried > 0)]]
        return suffixes

    def table(self, values: np.ndarray) -> np.ndarray:
        """For kernels: each node's symbol, its first child and its value, and a last row that is no one's child."""
        table = np.zeros((len(self) + 2, 3), np.int32)
        table[:, 1] = 1 + np.searchsorted(self.parents[1:], np.arange(len(table)))
        table[: len(self), 0], table[: len(values), 2] = self.symbols, values
        return table

    def from_root(self, values: np.ndarray) -> np.ndarray:
        """For each node, the sum of the values on the way to it."""
        totals = values.copy()
        for level in self.levels():
            totals[level] += totals[self.parents[level]]
        return totals

    def from_leaves(self, combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        """For each node, its value combined with all those below it."""
        totals = values.copy()
        for level in reversed(self.levels()):
            combine.at(totals, self.parents[level], totals[level].copy())
        return totals

    def texts(self, names: Sequence[str]) -> Iterator[list[str]]:
        """For each depth, its nodes' sequences as names, each after a space."""
        above, first = [""], 0
        for level in self.levels():
            pairs = zip((self.parents[level] - first).tolist(), self.symbols[level].tolist(), strict=True)
            above, first = [f"{above[parent]} {names[symbol]}" for parent, symbol in pairs], level.start
            yield above
