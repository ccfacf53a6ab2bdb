"""Sequence-discriminative losses for frame heads: a transcript against all others in a denominator graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harken.graphs.ctc import Denominator, spelling
from harken.kernels.search.paths import IMPOSSIBLE, Graph, best_tokens, sum_graph

type ClipLoss = Callable[[np.ndarray, list[int]], tuple[float, np.ndarray]]
"""From one clip's scores and target, the loss and its gradient."""


def mmi_loss(
    scores: Tensor,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    denominator: Denominator,
    boost: float = 0.0,
) -> Tensor:
    """Minus the log of the target's share of all paths, for (B, T, V) log scores that are already scaled.

    Each frame on which a rival differs from the target's best alignment adds `boost` to the rival's score.
    """

    def loss(clip: np.ndarray, target: list[int]) -> tuple[float, np.ndarray]:
        own = spelling(target, denominator.blank)
        boosted = clip + boost * _errors(own, clip) if boost else clip
        (ours, _, wanted, _), (theirs, _, found, _) = _sum(own, clip), _sum(denominator.graph, boosted)
        if min(ours, theirs) == IMPOSSIBLE:
            return np.inf, np.zeros_like(clip)
        return theirs - ours - denominator.score(target), found - wanted

    return _by_clip(loss, scores, targets, frame_lengths, target_lengths)


def smbr_loss(
    scores: Tensor, targets: Tensor, frame_lengths: Tensor, target_lengths: Tensor, denominator: Denominator
) -> Tensor:
    """The expected number of frames whose token is not that of the target's best alignment."""

    def loss(clip: np.ndarray, target: list[int]) -> tuple[float, np.ndarray]:
        _, errors, _, slopes = _sum(denominator.graph, clip, _errors(spelling(target, denominator.blank), clip))
        return errors, slopes

    return _by_clip(loss, scores, targets, frame_lengths, target_lengths)


def _errors(reference: Graph, scores: np.ndarray) -> np.ndarray:
    return np.array(np.arange(scores.shape[1]) != best_tokens(reference, scores)[:, None], float)


def _sum(graph: Graph, scores: np.ndarray, gains: np.ndarray | None = None) -> tuple[float, float, Any, Any]:
    occupancy, slopes, nothing = np.zeros((3, *scores.shape))
    return *sum_graph(graph, scores, nothing if gains is None else gains, occupancy, slopes), occupancy, slopes


def _by_clip(loss: ClipLoss, scores: Tensor, targets: Tensor, frame_lengths: Tensor, target_lengths: Tensor) -> Tensor:
    clips, losses, gradient = scores.double().numpy(force=True), [], np.zeros(scores.shape)
    for i, (frames, labels) in enumerate(zip(frame_lengths.tolist(), target_lengths.tolist(), strict=True)):
        value, gradient[i, :frames] = loss(np.ascontiguousarray(clips[i, :frames]), targets[i, :labels].tolist())
        losses.append(value)
    # This is zero, but has the gradient that the sums gave.
    slope = ((scores - scores.detach()) * torch.from_numpy(gradient).to(scores)).sum((1, 2))
    return scores.new_tensor(losses) + slope
