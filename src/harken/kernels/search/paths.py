"""Best paths and sums over paths, in lattices and in graphs that read a frame on each arc."""

from typing import NamedTuple

import numpy as np

from harken.kernels.jit import kernel
from harken.kernels.lattice import IMPOSSIBLE as IMPOSSIBLE, log_add
from harken.kernels.maths import Array

ARC = np.dtype(
    [*((name, "i4") for name in "source target frame token label".split()), ("acoustic", "f8"), ("guided", "f8")]
)
"""A lattice's. The `token` is the model's, NONE or REPEAT; the `label` is what is written, NONE or FINAL."""
NONE, REPEAT, FINAL = -1, -2, -3


class Graph(NamedTuple):
    """Paths start in state 0, and each arc reads its target's token from one frame. Weights are logarithms."""

    tokens: Array
    sources: Array
    targets: Array
    weights: Array
    finals: Array


@kernel
def path_scores(sources: Array, targets: Array, weights: Array, nodes: int, summed: bool) -> tuple[Array, Array]:
    """From the first arc's source to each node: the best path's score or that of all, and the best one's last arc."""
    scores, last = np.full(nodes, IMPOSSIBLE), np.zeros(nodes, np.int64)
    scores[sources[0]] = 0
    for arc in range(len(sources)):
        score, target = scores[sources[arc]] + weights[arc], targets[arc]
        if summed:
            scores[target] = log_add(scores[target], score)
        elif score > scores[target]:
            scores[target], last[target] = score, arc
    return scores, last


@kernel
def best_tokens(graph: Graph, scores: Array) -> Array:
    """The token of each frame on the best path, for (frames, tokens) log scores."""
    tokens, sources, targets, weights, finals = graph
    before, back = np.full(len(tokens), IMPOSSIBLE), np.zeros((len(scores), len(tokens)), np.int32)
    before[0] = 0
    for t in range(len(scores)):
        after = np.full(len(tokens), IMPOSSIBLE)
        for arc in range(len(sources)):
            score = before[sources[arc]] + weights[arc]
            if score > after[targets[arc]]:
                after[targets[arc]], back[t, targets[arc]] = score, sources[arc]
        for state in range(len(tokens)):
            before[state] = after[state] + scores[t, tokens[state]]
    path, state = np.empty(len(scores), np.int64), int(np.argmax(before + finals))
    for t in range(len(scores) - 1, -1, -1):
        path[t], state = tokens[state], back[t, state]
    return path


@kernel
def sum_graph(graph: Graph, scores: Array, gains: Array, occupancy: Array, slopes: Array) -> tuple[float, float]:
    """The log of the summed score of all paths, and their mean gain. All four arrays are (frames, tokens).

    The derivatives of these two by the log `scores` are added to `occupancy` and to `slopes`.
    """
    tokens, sources, targets, _, finals = graph
    # Probabilities, rescaled at each frame, are many times faster than logarithms.
    weights, frames, total = np.exp(graph.weights), len(scores), 0.0
    read, ahead = np.empty((frames, len(tokens))), np.zeros((frames + 1, len(tokens), 2))  # Mass, and mass times gain.
    ahead[0, 0, 0] = 1
    for t in range(frames):
        before, after, top, mass = ahead[t], ahead[t + 1], scores[t].max(), 1e-300
        chances = np.exp(scores[t] - top)
        for arc in range(len(sources)):
            after[targets[arc], 0] += before[sources[arc], 0] * weights[arc]
            after[targets[arc], 1] += before[sources[arc], 1] * weights[arc]
        for state in range(len(tokens)):
            mass += after[state, 0] * chances[tokens[state]]
        for state in range(len(tokens)):
            read[t, state] = chances[tokens[state]] / mass
            after[state, 1] = (after[state, 1] + after[state, 0] * gains[t, tokens[state]]) * read[t, state]
            after[state, 0] *= read[t, state]
        total += top + np.log(mass)
    behind = np.zeros((len(tokens), 2))
    behind[:, 0] = np.exp(np.maximum(finals, -800))
    mass = (ahead[frames, :, 0] * behind[:, 0]).sum()
    if mass < 1e-250:
        return IMPOSSIBLE, 0.0
    behind /= mass
    mean = (ahead[frames, :, 1] * behind[:, 0]).sum()
    for t in range(frames - 1, -1, -1):
        own, earlier = ahead[t + 1], np.zeros((len(tokens), 2))
        for state in range(len(tokens)):
            share, token = own[state, 0] * behind[state, 0], tokens[state]
            occupancy[t, token] += share
            slopes[t, token] += own[state, 1] * behind[state, 0] + own[state, 0] * behind[state, 1] - share * mean
            factor = read[t, state] if own[state, 0] > 1e-280 else 0  # What no path reaches could overflow.
            behind[state, 1] = (behind[state, 1] + behind[state, 0] * gains[t, token]) * factor
            behind[state, 0] *= factor
        for arc in range(len(sources)):
            earlier[sources[arc], 0] += behind[targets[arc], 0] * weights[arc]
            earlier[sources[arc], 1] += behind[targets[arc], 1] * weights[arc]
        behind = earlier
    return total + np.log(mass), mean
