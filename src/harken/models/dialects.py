"""A folder of dialects: a shared model, a classifier on its encoder, and any experts."""

import json
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from harken.audio import Samples
from harken.files import replacing, write_lines
from harken.models.model import Model
from harken.models.packing import Packing

KIND, FORMAT_VERSION = "harken_dialects", 1
SHARED = "shared"
_TAPS = 4


def dialect_name(typed: str | None) -> str | None:
    """The same however it was typed."""
    return " ".join((typed or "").casefold().split()) or None


def describe(model: Model, clips: Sequence[Samples]) -> Tensor:
    """(clips, features): the mean and deviation over time of four of the encoder's blocks, from early to last.

    A recogniser learns to ignore accents, so they are clearest before its last block.
    """
    model, encoder = copy(model), copy(model.encoder)
    blocks: Any = encoder.blocks
    taps = {(len(blocks) * (tap + 1) - 1) // _TAPS: list[Tensor]() for tap in range(_TAPS)}
    tapped = nn.ModuleList(_Tap(block, taps[at]) if at in taps else block for at, block in enumerate(blocks))
    encoder._modules, model._modules = encoder._modules | {"blocks": tapped}, model._modules | {"encoder": encoder}
    model.encode(clips)
    spoken = (
        [x[: -(-len(clip) // model.stride)].float() for x in own]
        for clip, *own in zip(clips, *taps.values(), strict=True)
    )
    return torch.stack(
        [torch.cat([m for x in own for m in torch.std_mean(x, 0, correction=0)]) for own in spoken]
    ).cpu()


class _Tap(nn.Module):
    def __init__(self, block: nn.Module, clips: list[Tensor]) -> None:
        super().__init__()
        self.block, self.clips = block, clips

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        result: Tensor = self.block(x, packing)
        self.clips += packing.split(result)
        return result


@dataclass(frozen=True)
class Dialects:
    names: list[str]
    weight: Tensor
    bias: Tensor
    confidence: float
    """The least probability at which the classifier is believed."""
    experts: dict[str, str]
    """The folders of those that are used."""

    def probabilities(self, described: Tensor) -> Tensor:
        return torch.addmm(self.bias, described, self.weight.T).softmax(1)

    def write(self, folder: Path) -> None:
        with replacing(folder / "classifier.safetensors") as file:
            file.write(save({"weight": self.weight.contiguous(), "bias": self.bias}))
        settings = {"dialects": self.names, "confidence": self.confidence, "experts": self.experts}
        config = {"model_type": KIND, "format_version": FORMAT_VERSION, **settings}
        write_lines(folder / "config.json", [json.dumps(config, ensure_ascii=False, indent=2)])

    @classmethod
    def read(cls, folder: Path, config: dict[str, Any]) -> Dialects:
        tensors = load_file(folder / "classifier.safetensors")
        return cls(config["dialects"], tensors["weight"], tensors["bias"], config["confidence"], config["experts"])
