"""What fine-tuning does to a network from outside: freezing, LoRA, layer drop, masking and recomputing."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from harken.kernels.floats import linear
from harken.models.layers import Dense
from harken.models.model import Model
from harken.models.packing import Packing
from harken.models.transformer import AttentionHead
from harken.training.recipe import Finetune

_MASK_FRAMES = 10
_CACHE_BYTES = 10**9


class Lora(nn.Module):
    """A change of low rank to a frozen layer's weight (Hu et al., 2021)."""

    def __init__(self, layer: Dense, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(rank, layer.in_features) * layer.in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        return linear(linear(x, self.down), self.up)


def adapt(model: Model, settings: Finetune) -> None:
    """What lies below the encoder's blocks is always frozen, as are batch statistics and Whisper's token tables.

    An adapter leaves out the head and the attention's distances, which all adapters of a model then share.
    """
    encoder: Any = model.encoder
    model.requires_grad_(False).eval()
    blocks = list(encoder.blocks[round(settings.frozen_layers * len(encoder.blocks)) :])
    for block in blocks:
        block.forward = _varied(block.forward, settings)
    is_whisper = isinstance(model.head, AttentionHead)
    for part in [*blocks, *(model.head.blocks if is_whisper else [])]:  # type: ignore[misc]
        part.train().requires_grad_(not settings.lora_rank)
        for name, module in list(part.named_modules()):
            if isinstance(module, nn.BatchNorm1d):
                module.eval()
            elif isinstance(module, Dense) and settings.lora_rank and not (settings.adapter and "position" in name):
                module.adapter = Lora(module, settings.lora_rank)
    if not (is_whisper or settings.adapter):
        model.head.requires_grad_(True)
    if hasattr(encoder, "extractor"):
        encoder.extractor.forward = _remembered(encoder.extractor.forward)
        encoder.project.register_forward_hook(lambda _, __, frames: _masked(frames, settings.mask_share))


def _remembered(forward: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """On the CPU, wav2vec2's frozen convolutions would take a fifth of each step, epoch after epoch."""
    known, room = dict[bytes, Tensor](), _CACHE_BYTES

    def remembered(samples: Tensor) -> Tensor:
        nonlocal room
        if not samples.is_cpu:
            return forward(samples)
        if (frames := known.get(key := sha256(samples.numpy().data).digest())) is None:
            frames = forward(samples)
            if room > 0:
                known[key], room = frames, room - frames.nbytes
        return frames

    return remembered


def _varied(forward: Callable[[Tensor, Packing], Tensor], settings: Finetune) -> Callable[[Tensor, Packing], Tensor]:
    def varied(x: Tensor, packing: Packing) -> Tensor:
        if torch.rand(()) < settings.layer_drop:
            return x
        return checkpoint(forward, x, packing, use_reentrant=False) if settings.checkpointing else forward(x, packing)

    return varied


def _masked(frames: Tensor, share: float) -> Tensor:
    """wav2vec2's SpecAugment, on one clip's (frames, width)."""
    starts = (torch.rand(1, len(frames) + _MASK_FRAMES - 1) < share / _MASK_FRAMES).float()
    return frames * (1 - nn.functional.max_pool1d(starts, _MASK_FRAMES, 1)).T.to(frames)
