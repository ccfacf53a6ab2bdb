"""What every family has in common."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harken.audio import Samples
from harken.models.heads import Head
from harken.models.packing import Packing, sent
from harken.models.transformer import AttentionHead
from harken.text.tokenizer import Tokenizer

type Weights = Iterator[tuple[str, Tensor]]


class Model(nn.Module):
    """A front end, an encoder and a head. One encoder frame stands for `stride` samples."""

    def __init__(self, front_end: Callable[[Tensor], Tensor], encoder: nn.Module, head: Head, stride: int) -> None:
        super().__init__()
        self.front_end, self.encoder, self.head, self.stride = front_end, encoder, head, stride
        self.decoder: AttentionHead | None = None
        """Trained beside a frame head."""

    def encode(self, clips: Sequence[Samples]) -> tuple[Tensor, Packing]:
        """Clips at 16 kHz to packed (frames, width) encoder output."""
        features = list(map(self.features, clips))
        encoded: tuple[Tensor, Packing] = self.encoder(torch.cat(features), Packing(tuple(map(len, features))))
        return encoded

    def features(self, clip: Samples) -> Tensor:
        """As the encoder takes them."""
        like = next(self.parameters())
        return self.front_end(sent(clip, like.device) if like.is_cuda else torch.from_numpy(clip)).to(like)


@dataclass(frozen=True)
class Conventions:
    """The tokens by which an attention head is told what to write."""

    start: int
    end: int
    previous: int
    no_timestamps: int
    no_speech: int
    tasks: dict[str, int]
    languages: dict[str, int]
    """Empty if it knows only English."""
    language: str | None
    """The one that it was tuned for."""
    never: list[int]
    never_first: list[int]
    task: str = "transcribe"
    """The task that it was tuned for."""

    def prefix(self, language: str | None, task: str, prompt: Sequence[int] = ()) -> list[int]:
        steering = [self.languages[language], self.tasks[task]] if self.languages and language else []
        return [*([self.previous, *prompt] if prompt else []), self.start, *steering, self.no_timestamps]


@dataclass(frozen=True)
class Checkpoint:
    """A model on disk, as a family's reader sees it."""

    build: Callable[[], Model]
    weights: Callable[[], Weights]
    """Reads tensors one at a time. It raises ValueError unless they are exactly those of the model from `build`."""
    files: list[Path]
    """Those that the weights depend on."""
    tokenizer: Tokenizer
    conventions: Conventions | None = None
    variant: str = ""
    """Tells apart the models that can be made from the same files."""
    rearrange: Callable[[Mapping[str, Callable[[], Tensor]]], Weights] | None = None
    """In the Hugging Face layout: from the stored tensors to `weights`."""
    blank_candidates: tuple[int, ...] = ()
    """If the files do not determine the CTC blank: the token ids of which the loader takes the likeliest on silence."""
    load_search_defaults: Callable[[], dict[str, Any]] = dict
    """Returns the fields of `SearchOptions` that a language model published with the weights sets. It may download."""
    outer_directories: tuple[Path, ...] = ()
    """Of the adapter or dialect model that contains it, most specific first. Their search settings take precedence."""
