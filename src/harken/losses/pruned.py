"""Pruned RNN-T (Kuang et al., 2022): a cheap additive joiner finds the band in which the real one has to run."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harken.losses.lattice import Lattice, Topology
from harken.losses.transducer import through_joiner


def pruned_loss(
    am: Tensor,
    lm: Tensor,
    encoded: Tensor,
    predicted: Tensor,
    joiner: nn.Module,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    topology: Topology | None = None,
    prune_range: int = 5,
    lm_scale: float = 0.25,
    am_scale: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The simple loss of am (B, T, V) + lm (B, U + 1, V), and `joiner_loss` over `prune_range` positions a frame.

    The scales mix in what `lm` and `am` predict alone. The range widens for a clip whose labels would not fit.
    """
    topology, device = topology or Topology(), am.device
    if topology.durations or prune_range < 2:
        raise ValueError("pruning needs a range of at least 2, and no durations")
    targets, frames, labels = (x.to(device).long() for x in (targets, frame_lengths, target_lengths))
    whole = Lattice(targets, frames, labels, topology)
    with torch.autocast(device.type, enabled=False):
        arcs = _simple_arcs(am, lm, whole.labels[:, : lm.shape[1]], labels, topology.blank, lm_scale, am_scale)
    simple, occupancy = whole.loss(arcs[whole.clip, whole.frame, whole.position])
    widths = (-(-labels // frames) + 1).clamp(min=prune_range).minimum(labels + 1)
    padded = arcs.new_zeros(arcs.shape).index_put_((whole.clip, whole.frame, whole.position), occupancy)
    starts = _starts(padded, frames, labels, widths, torch.ones_like(widths) if topology.modified else widths - 1)
    return simple, through_joiner(
        Lattice(targets, frames, labels, topology, starts, widths), encoded, predicted, joiner
    )


def _simple_arcs(
    am: Tensor, lm: Tensor, labels: Tensor, lengths: Tensor, blank: int, lm_scale: float, am_scale: float
) -> Tensor:
    """(B, T, U + 1, 2): the log probabilities of the blank and of the next label."""
    am, lm = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (am, lm))
    am, lm = (x - x.detach().amax(2, keepdim=True) for x in (am, lm))
    tokens = torch.stack([torch.full_like(labels, blank), labels], 2)

    def by_frame(scores: Tensor) -> Tensor:
        return scores.gather(2, tokens.flatten(1)[:, None].expand(-1, scores.shape[1], -1)).view(*am.shape[:2], -1, 2)

    def by_position(scores: Tensor) -> Tensor:
        return scores.gather(2, tokens)[:, None]

    totals = (am.exp() @ lm.exp().mT).clamp(min=torch.finfo(am.dtype).tiny).log()
    arcs = (1 - lm_scale - am_scale) * (by_frame(am) + by_position(lm) - totals[..., None])
    if lm_scale:
        arcs = arcs + lm_scale * by_position(lm.log_softmax(2))
    if am_scale:
        unigram = lm.softmax(2)[torch.arange(lm.shape[1], device=lm.device) <= lengths[:, None]].mean(0)
        arcs = arcs + am_scale * by_frame((am + (unigram + 1e-20).log()).log_softmax(2))
    return arcs


def _starts(occupancy: Tensor, frames: Tensor, labels: Tensor, widths: Tensor, steepest: Tensor) -> Tensor:
    """(B, T): for each frame, the window that most paths pass through, moved so that the windows connect."""
    times, positions = (torch.arange(size, device=frames.device) for size in occupancy.shape[1:3])
    last = (labels + 1 - widths)[:, None]
    blanks = F.pad(occupancy[..., 0].cumsum(2), (1, 0))
    ends = (positions + widths[:, None]).clamp(max=len(positions))[:, None].expand(-1, len(times), -1)
    merit = blanks.gather(2, ends) - blanks[..., :-1] - F.pad(occupancy[..., 1], (1, -1))
    starts = merit.masked_fill((positions > last)[:, None], -torch.inf).argmax(2)
    starts, ramp = starts.where(times < frames[:, None] - 1, last), steepest[:, None] * times
    starts = starts.flip(1).cummin(1).values.flip(1)
    return ((starts - ramp).flip(1).cummax(1).values.flip(1) + ramp).minimum(ramp)
