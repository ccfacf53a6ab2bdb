"""Lattices of frames by label positions, and the differentiable sum over their paths."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harken.kernels.lattice import IMPOSSIBLE, sum_paths

_WORTH_THREADS = 50_000  # Nodes.


@dataclass(frozen=True)
class Topology:
    """Which steps a path may take. The default is RNN-T.

    If `modified`, a token also takes up a frame. With `durations` it is TDT: the logits end with one for each,
    and `sigma` is taken off each step's log probability.
    """

    blank: int = 0
    modified: bool = False
    durations: tuple[int, ...] = ()
    sigma: float = 0.0

    @property
    def moves(self) -> list[tuple[int, int, bool]]:
        """For each kind of arc: its frames, its labels, and whether a path may end with it. Blanks come first."""
        if self.durations:
            return [*((d, 0, True) for d in self.durations if d), *((d, 1, False) for d in self.durations)]
        return [(1, 0, True), (int(self.modified), 1, self.modified)]

    def arcs(self, logits: Tensor, labels: Tensor) -> Tensor:
        """From each node's (nodes, V) logits and next label, (nodes, kinds) log probabilities."""
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        tokens = logits[:, : -len(self.durations)] if self.durations else logits
        chosen = tokens.log_softmax(1).gather(1, torch.stack([torch.full_like(labels, self.blank), labels], 1))
        if not self.durations:
            return chosen
        steps = logits[:, -len(self.durations) :].log_softmax(1) - self.sigma
        moving = [i for i, duration in enumerate(self.durations) if duration]
        return torch.cat([chosen[:, :1] + steps[:, moving], chosen[:, 1:] + steps], 1)


class Lattice:
    """Each clip has `widths` nodes a frame, from the label position `starts` (B, T) on; by default, all of them.

    `clip`, `frame`, `position` and `label` have an entry for each node.
    """

    def __init__(
        self,
        targets: Tensor,
        frame_lengths: Tensor,
        target_lengths: Tensor,
        topology: Topology,
        starts: Tensor | None = None,
        widths: Tensor | None = None,
    ) -> None:
        device, self.topology = targets.device, topology
        frames, labels = frame_lengths.to(device).long(), target_lengths.to(device).long()
        if not (frames.shape == labels.shape == targets.shape[:1] and frames.min() > 0):
            raise ValueError("each clip needs a target, two lengths and at least one frame")
        if labels.min() < 0 or labels.max() > targets.shape[1]:
            raise ValueError(f"target lengths must be from 0 to {targets.shape[1]}")
        widths = labels + 1 if widths is None else widths
        starts = frames.new_zeros(len(frames), int(frames.max())) if starts is None else starts
        sizes = frames * widths
        self.clip = torch.repeat_interleave(sizes)
        within = torch.arange(len(self.clip), device=device) - (sizes.cumsum(0) - sizes)[self.clip]
        self.frame = within // widths[self.clip]
        self.position = starts[self.clip, self.frame] + within % widths[self.clip]
        self.labels = next_labels(targets, labels, topology.blank)
        self.label = self.labels[self.clip, self.position]
        self._starts, self._clips = starts, torch.stack([sizes.cumsum(0) - sizes, frames, labels, widths], 1)

    def loss(self, arcs: Tensor) -> tuple[Tensor, Tensor]:
        """(B,) negative log likelihoods, infinite where no path fits; and each arc's occupancy."""
        result: tuple[Tensor, Tensor] = _PathSum.apply(arcs, self)
        return result

    def on_gpu(self, arcs: Tensor) -> tuple[Tensor, Tensor]:
        from harken.kernels import lattice_gpu

        return lattice_gpu.sum_paths(arcs, self.topology.moves, self._starts, self._clips, self.labels.shape[1])

    def sum_paths(self, arcs: Tensor) -> tuple[Tensor, Tensor]:
        if arcs.is_cuda and _has_triton():
            return self.on_gpu(arcs)
        scores = np.maximum(arcs.numpy(force=True), IMPOSSIBLE, dtype=np.float64, order="C")
        occupancy, moves = np.zeros_like(scores), np.array(self.topology.moves)

        def total(clip: list[int], starts: np.ndarray) -> float:
            first, frames, labels, width = clip
            own = slice(first, first + frames * width)
            found = sum_paths(scores[own], moves, starts[:frames], labels, occupancy[own])
            return np.nan if np.isnan(scores[own]).any() else found if found > IMPOSSIBLE / 2 else -np.inf

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            each: Any = pool.map if len(scores) > _WORTH_THREADS else map
            totals = list(each(total, self._clips.tolist(), self._starts.numpy(force=True)))
        return arcs.new_tensor(totals), torch.from_numpy(occupancy).to(arcs)


@cache
def _has_triton() -> bool:
    """It builds its launcher with the machine's C compiler."""
    return bool(find_spec("triton") and (shutil.which("gcc") or shutil.which("clang")))


def next_labels(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """(B, U + 1): the targets, with blanks in place of their padding and after them."""
    padded = torch.nn.functional.pad(targets.long(), (0, 1))
    return padded.where(torch.arange(padded.shape[1], device=padded.device) < lengths[:, None], blank)


class _PathSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arcs: Tensor, lattice: Lattice) -> tuple[Tensor, Tensor]:
        totals, occupancy = lattice.sum_paths(arcs)
        ctx.save_for_backward(occupancy, lattice.clip)
        ctx.mark_non_differentiable(occupancy)
        return -totals, occupancy

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, None]:
        occupancy, clip = ctx.saved_tensors
        return -gradient[clip, None] * occupancy, None
