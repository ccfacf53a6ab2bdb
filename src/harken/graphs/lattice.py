"""Lattices: every path that a search kept, and the ways to choose among them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from heapq import nlargest
from typing import Any

import numpy as np

from harken.kernels.search.paths import ARC, FINAL, NONE, path_scores

type Step = Callable[[Any, int, float], tuple[Hashable, float] | None]
"""From a state and an arc's label and guided score, the next state and the new score; None if there is no way."""


class Lattice:
    """`ARC`s in the order of their frames. Each path has one for each frame, and then a FINAL one to the last node."""

    def __init__(self, arcs: np.ndarray) -> None:
        self.arcs, self._weights = arcs, arcs["acoustic"] + arcs["guided"]
        self._nodes = arcs["target"][-1] + 1

    def _ahead(self) -> tuple[np.ndarray, np.ndarray]:
        return path_scores(self.arcs["source"].copy(), self.arcs["target"].copy(), self._weights, self._nodes, False)

    def _behind(self, weights: np.ndarray, summed: bool) -> np.ndarray:
        sources, targets = self.arcs["target"][::-1].copy(), self.arcs["source"][::-1].copy()
        return path_scores(sources, targets, weights[::-1].copy(), self._nodes, summed)[0]

    def pruned(self, margin: float) -> Lattice:
        """Only the arcs of paths that are within `margin` of the best."""
        ahead, behind = self._ahead()[0], self._behind(self._weights, False)
        arcs = self.arcs[ahead[self.arcs["source"]] + self._weights + behind[self.arcs["target"]] >= ahead[-1] - margin]
        nodes = np.union1d(arcs["source"], arcs["target"])
        arcs["source"], arcs["target"] = nodes.searchsorted(arcs["source"]), nodes.searchsorted(arcs["target"])
        return Lattice(arcs)

    def paths(self) -> Iterator[np.ndarray]:
        """The best one through each final arc, best first."""
        (ahead, last), sources = self._ahead(), self.arcs["source"]
        finals = np.flatnonzero(self.arcs["label"] == FINAL)
        for final in finals[np.argsort(-ahead[sources[finals]] - self._weights[finals], kind="stable")]:
            path = [final]
            while sources[path[-1]]:
                path.append(last[sources[path[-1]]])
            yield self.arcs[path[::-1]]

    def sample(self, count: int, scale: float) -> set[tuple[int, ...]]:
        """The labels of the best path and of `count` drawn by their scores times `scale`, always with the same seed."""
        order = np.argsort(self.arcs["source"], kind="stable")
        weights = scale * self._weights
        arcs, behind = self.arcs[order], self._behind(weights, True)
        # Each node's arcs share out a length of 1.
        shares = np.exp(weights[order] + behind[arcs["target"]] - behind[arcs["source"]]).cumsum()
        firsts, nodes = np.searchsorted(arcs["source"], np.arange(self._nodes)), np.zeros(count, int)
        best, drawn = next(self.paths()), []
        for chances in np.random.default_rng(0).random((len(best), count)):
            chosen = np.searchsorted(shares, nodes + chances).clip(firsts[nodes], firsts[nodes + 1] - 1)
            nodes = arcs["target"][chosen]
            drawn.append(arcs["label"][chosen])
        return {tuple(labels[labels >= 0].tolist()) for labels in (best["label"], *np.stack(drawn, 1))}

    def through(self, sequences: set[tuple[int, ...]]) -> Lattice:
        """Only the paths with these labels. Each sequence gets final arcs of its own."""
        allowed = {(*labels, FINAL)[:count] for labels in sequences for count in range(len(labels) + 2)}

        def step(labels: tuple[int, ...], label: int, guided: float) -> tuple[Hashable, float] | None:
            longer = labels if label == NONE else (*labels, label)
            return (longer, guided) if longer in allowed else None

        return self.composed((), step, len(allowed))

    def composed(self, start: Hashable, step: Step, most: int) -> Lattice:
        """The paths as they go through an automaton too. Each node is split into its `most` best states."""
        reached = defaultdict[int, dict[Hashable, list[Any]]](dict)  # For each state: its new node, and its score.
        reached[0][start] = [0, 0.0]
        arcs, count = [], 1
        for source, target, frame, token, label, acoustic, guided in self.arcs.tolist():
            if len(states := reached[source]) > most:
                states = reached[source] = dict(nlargest(most, states.items(), key=lambda item: item[1][1]))
            for state, (node, score) in states.items():
                if moved := step(state, label, guided):
                    entry = reached[target].setdefault(None if label == FINAL else moved[0], [count, -np.inf])
                    count, entry[1] = count + (entry[0] == count), max(entry[1], score + acoustic + moved[1])
                    arcs.append((node, entry[0], frame, token, label, acoustic, moved[1]))
        return Lattice(np.array(arcs, ARC))
