"""The one recursion behind every transducer loss: a sum over the paths through a lattice."""

import math

import numpy as np

from harken.kernels.jit import helper, kernel
from harken.kernels.maths import Array

IMPOSSIBLE = -1e30  # Infinities are not safe in fast arithmetic.


@helper
def log_add(a: float, b: float) -> float:
    return max(a, b) if abs(a - b) > 40 else max(a, b) + math.log1p(math.exp(-abs(a - b)))


@helper
def _target(t: int, u: int, move: Array, starts: Array, width: int, labels: int) -> int:
    """The node that a move leads to; one more than the last if it ends a path, and one more again if it is lost."""
    t, u, end = t + move[0], u + move[1], len(starts) * width
    if t >= len(starts):
        return end if t == len(starts) and u == labels and move[2] else end + 1
    return int(t * width + u - starts[t]) if 0 <= u - starts[t] < width else end + 1


@kernel
def sum_paths(arcs: Array, moves: Array, starts: Array, labels: int, occupancy: Array) -> float:
    """The log of the summed probability of one clip's paths. Each arc's share of that goes into `occupancy`.

    Frame t has nodes for the label positions from starts[t] on. arcs (nodes, kinds) are log probabilities;
    moves (kinds, 3) give each kind's step in frames, its step in labels, and whether a path may end with it.
    """
    width = len(arcs) // len(starts)
    rest = np.full(len(arcs) + 2, IMPOSSIBLE)
    rest[len(arcs)] = 0
    for t in range(len(starts) - 1, -1, -1):
        for node in range((t + 1) * width - 1, t * width - 1, -1):
            for kind in range(len(moves)):
                target = _target(t, starts[t] + node - t * width, moves[kind], starts, width, labels)
                rest[node] = log_add(rest[node], arcs[node, kind] + rest[target])
    reached = np.zeros(len(rest))
    reached[0] = rest[0] > IMPOSSIBLE / 2
    for t in range(len(starts)):
        for node in range(t * width, (t + 1) * width):
            for kind in range(len(moves) if reached[node] > 1e-30 else 0):
                target = _target(t, starts[t] + node - t * width, moves[kind], starts, width, labels)
                share = reached[node] * math.exp(arcs[node, kind] + rest[target] - rest[node])
                occupancy[node, kind] = share
                reached[target] += share
    return float(rest[0])
