"""Each head's loss on a batch. `warmth` is how far the run has got, with 1 at the end of the model's warm-up."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harken.losses import Denominator, Topology, joiner_loss, mmi_loss, pruned_loss, smbr_loss
from harken.models import native
from harken.models.heads import FrameHead, TransducerHead
from harken.models.layers import Dense
from harken.models.packing import Packing
from harken.models.transformer import AttentionHead
from harken.training.batches import Batch
from harken.training.recipe import Objective

_AUDIBLE = 0.75  # Below the loudest of Whisper's features: 30 dB.
_BAND, _BAND_SHARE = 15, 0.04  # In frames, and of the speech: how far from its place a token may look.


class CtcLoss(nn.Module):
    def __init__(self, head: FrameHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, encoded: Tensor, packing: Packing, batch: Batch, warmth: float) -> Tensor:
        scores = packing.pad(self.head.output(encoded).float().log_softmax(1)).transpose(0, 1)
        targets = F.pad(batch.targets, (0, 1))  # PyTorch refuses a batch without any label.
        return F.ctc_loss(scores, targets, packing.lengths, batch.lengths.tolist(), self.head.blank, "sum")  # type: ignore[arg-type]


class WhisperLoss(nn.Module):
    """Targets are whole sequences, from the start token to the end token."""

    def __init__(self, head: AttentionHead, objective: Objective) -> None:
        super().__init__()
        self.head, self.objective = head, objective

    def forward(self, encoded: Tensor, packing: Packing, batch: Batch, warmth: float) -> Tensor:
        rows = Packing(tuple((batch.lengths - 1).clamp(min=1).tolist()))
        loss, seen = _next_tokens(self.head, encoded, packing, F.pad(batch.targets, (0, 2)), rows, self.objective)
        if not self.objective.diagonal_weight or warmth >= 1:
            return loss
        windows = zip(rows.split(seen), batch.packing.split(batch.features), strict=True)
        return loss + self.objective.diagonal_weight * (1 - warmth) * sum(off_diagonal(*each) for each in windows)


def off_diagonal(seen: Tensor, features: Tensor) -> Tensor:
    """Grows as (tokens, frames) attention strays from an even pace through one window's speech (Tachibana, 2018).

    Left to itself, a decoder that does not know a script learns its spelling, and for thousands of steps no more.
    """
    levels = features.unflatten(0, (seen.shape[1], -1)).amax((1, 2))
    spoken = (levels > levels.max() - _AUDIBLE).cumsum(0)
    places = torch.linspace(0, 1, len(seen), device=seen.device) * spoken[-1]
    frames = torch.arange(seen.shape[1], device=seen.device) - torch.searchsorted(spoken, places.clamp(min=1))[:, None]
    band = (-0.5 * (frames / (_BAND + _BAND_SHARE * spoken[-1])).square()).exp()
    inside: Tensor = (seen * band).sum(1) / seen.sum(1)
    return -(inside + 1e-3).log().sum()


class SequenceLoss(nn.Module):
    def __init__(self, head: FrameHead, denominator: Denominator, objective: Objective) -> None:
        super().__init__()
        self.head, self.denominator, self.objective = head, denominator, objective

    def forward(self, encoded: Tensor, packing: Packing, batch: Batch, warmth: float) -> Tensor:
        scores = self.objective.acoustic_scale * packing.pad(self.head.output(encoded).float().log_softmax(1))
        arguments = scores, batch.targets, torch.tensor(packing.lengths), batch.lengths, self.denominator
        losses = (
            smbr_loss(*arguments) if self.objective.criterion == "smbr" else mmi_loss(*arguments, self.objective.boost)
        )
        return losses.nan_to_num(torch.nan, 0).sum()  # A text that is nothing like its audio teaches nothing.


class TransducerLoss(nn.Module):
    def __init__(self, head: TransducerHead, width: int, objective: Objective) -> None:
        super().__init__()
        self.head, self.objective = head, objective
        if objective.prune_range:
            self.am, self.lm = Dense(width, head.vocabulary), Dense(head.predictor.width, head.vocabulary)

    def forward(self, encoded: Tensor, packing: Packing, batch: Batch, warmth: float) -> Tensor:
        head, objective, toss = self.head, self.objective, float(torch.rand(()))
        topology = Topology(head.blank, toss < objective.modified_probability, head.durations, objective.sigma)
        predicted = head.predictor.sequence(F.pad(batch.targets, (1, 0), value=head.blank))
        joiner: nn.Module = head.joiner
        if head.durations and toss < objective.plain_probability:
            joiner, topology = _WithoutDurations(head), Topology(head.blank)
        labels = batch.targets, torch.tensor(packing.lengths), batch.lengths
        arguments = packing.pad(head.project(encoded)), predicted, joiner, *labels, topology
        if not objective.prune_range:
            return joiner_loss(*arguments).sum()
        scales = objective.prune_range, objective.lm_scale, objective.am_scale
        simple, pruned = pruned_loss(packing.pad(self.am(encoded)), self.lm(predicted), *arguments, *scales)
        # The pruned loss means little until the simple one has found the alignment.
        return objective.simple_weight * simple.sum() + (0 if warmth < 1 else 0.1 if warmth < 2 else 1) * pruned.sum()


class _WithoutDurations(nn.Module):
    def __init__(self, head: TransducerHead) -> None:
        super().__init__()
        self.joiner, self.vocabulary = head.joiner, head.vocabulary

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.joiner(x)
        return logits[:, : self.vocabulary]


def attention_loss(
    decoder: AttentionHead, encoded: Tensor, packing: Packing, batch: Batch, objective: Objective
) -> Tensor:
    """Of a decoder beside a frame head. The blank starts and ends its sequences."""
    sequences, rows = F.pad(batch.targets, (1, 1), value=native.BLANK), Packing(tuple((batch.lengths + 1).tolist()))
    return _next_tokens(decoder, encoded, packing, sequences, rows, objective)[0]


def _next_tokens(
    head: AttentionHead, encoded: Tensor, packing: Packing, sequences: Tensor, rows: Packing, objective: Objective
) -> tuple[Tensor, Tensor]:
    """The loss on what follows each sequence's first `rows` tokens, and where the head looked."""
    inputs, outputs = (rows.unpad(sequences[:, shift : shift + max(rows.lengths)]) for shift in (0, 1))
    logits, seen = head(inputs, rows, head.remember(encoded, packing))
    return F.cross_entropy(logits.float(), outputs, reduction="sum", label_smoothing=objective.label_smoothing), seen
