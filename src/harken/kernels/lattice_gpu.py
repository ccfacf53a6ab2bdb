"""`lattice.sum_paths` in Triton, so that a GPU's losses stay on it. One program walks each clip's anti-diagonals."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from harken.kernels import lattice

IMPOSSIBLE = tl.constexpr(lattice.IMPOSSIBLE)


@triton.jit
def _node(t, u, starts, frames, width):  # type: ignore[no-untyped-def]
    """Its number within the clip, and whether it exists."""
    inside = (t >= 0) & (t < frames)
    place = u - tl.load(starts + t, inside, 0)
    return t * width + place, inside & (place >= 0) & (place < width)


@triton.jit  # type: ignore[untyped-decorator]
def _onward(arcs, rest, move, kind, t, u, starts, frames, labels, width, KINDS: tl.constexpr):  # type: ignore[no-untyped-def]
    """The log probability of all ways to finish that begin with this kind of arc."""
    node, exists = _node(t, u, starts, frames, width)
    t, u = t + tl.load(move), u + tl.load(move + 1)
    target, arrives = _node(t, u, starts, frames, width)
    ends = (t == frames) & (u == labels) & (tl.load(move + 2) != 0)
    after = tl.where(ends, 0.0, tl.load(rest + target, exists & arrives, IMPOSSIBLE))
    return tl.load(arcs + node * KINDS + kind, exists, IMPOSSIBLE) + after


@triton.jit  # type: ignore[untyped-decorator]
def _sum_paths(arcs, moves, starts, stride, clips, rest, occupancy, KINDS: tl.constexpr, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    clip, u = clips + 4 * tl.program_id(0), tl.arange(0, BLOCK)
    first, frames, labels, width = tl.load(clip), tl.load(clip + 1), tl.load(clip + 2), tl.load(clip + 3)
    arcs, occupancy, rest = arcs + first * KINDS, occupancy + first * KINDS, rest + first
    starts += stride * tl.program_id(0)
    diagonal = frames + labels - 1
    while diagonal >= 0:
        t, total = diagonal - u, tl.full([BLOCK], IMPOSSIBLE, tl.float64)
        for kind in tl.static_range(KINDS):
            way = _onward(arcs, rest, moves + 3 * kind, kind, t, u, starts, frames, labels, width, KINDS)
            total = tl.maximum(total, way) + tl.log(1 + tl.exp(-tl.abs(total - way)))
        node, exists = _node(t, u, starts, frames, width)
        tl.store(rest + node, total, exists)
        tl.debug_barrier()
        diagonal -= 1
    while diagonal < frames + labels - 1:
        diagonal += 1
        t = diagonal - u
        node, exists = _node(t, u, starts, frames, width)
        own, reached = tl.load(rest + node, exists, IMPOSSIBLE), (node == 0).to(tl.float64)
        for kind in tl.static_range(KINDS):
            move = moves + 3 * kind
            source, leaves = _node(t - tl.load(move), u - tl.load(move + 1), starts, frames, width)
            reached += tl.load(occupancy + source * KINDS + kind, exists & leaves, 0.0)
        for kind in tl.static_range(KINDS):
            way = _onward(arcs, rest, moves + 3 * kind, kind, t, u, starts, frames, labels, width, KINDS)
            tl.store(occupancy + node * KINDS + kind, reached * tl.exp(way - own), exists & (own > IMPOSSIBLE / 2))
        tl.debug_barrier()


def sum_paths(arcs: Tensor, moves: Any, starts: Tensor, clips: Tensor, positions: int) -> tuple[Tensor, Tensor]:
    """For all clips. `clips` (B, 4) has each one's first node, frames, labels and width."""
    scores = arcs.detach().double().clamp(min=lattice.IMPOSSIBLE).contiguous()
    rest, occupancy, block = scores.new_empty(len(scores)), torch.zeros_like(scores), triton.next_power_of_2(positions)
    steps, starts = torch.tensor(moves).to(arcs.device, non_blocking=True), starts.contiguous()
    _sum_paths[(len(clips),)](
        scores, steps, starts, starts.stride(0), clips, rest, occupancy, len(moves), max(32, block)
    )
    totals = rest[clips[:, 0]]
    return totals.masked_fill(totals < lattice.IMPOSSIBLE / 2, -torch.inf).to(arcs), occupancy.to(arcs)
