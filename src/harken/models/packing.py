"""Clips laid end to end, so that no arithmetic is spent on padding."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor


@dataclass(frozen=True)
class Packing:
    """Where each clip lies in a (frames, ...) tensor."""

    lengths: tuple[int, ...]
    _made: dict[Hashable, Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """Each clip's first frame, then the total."""
        return np.cumsum((0, *self.lengths), dtype=np.int64)

    def split(self, x: Tensor) -> tuple[Tensor, ...]:
        return x.split_with_sizes(self.lengths)

    def pad(self, x: Tensor) -> Tensor:
        """(frames, ...) as (clips, longest, ...), padded with zeros."""
        shape = len(self.lengths), max(self.lengths)
        if len(x) < shape[0] * shape[1]:
            x = x.new_zeros(shape[0] * shape[1], *x.shape[1:]).index_copy(0, self._rows(shape[1], x.device), x)
        return x.reshape(*shape, *x.shape[1:])

    def unpad(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 1)
        return rows if len(rows) == self.offsets[-1] else rows.index_select(0, self._rows(x.shape[1], x.device))

    def present(self, device: torch.device) -> Tensor:
        """(clips, 1, 1, longest): which keys are not padding."""
        return self._once(("present", device), lambda: sent(self._mask(max(self.lengths))[:, None, None], device))

    def like(self, clips: Iterable[Tensor]) -> Packing:
        return Packing(tuple(map(len, clips)))

    def quartered(self) -> Packing:
        """After two unpadded convolutions of three taps and stride 2."""
        return Packing(tuple((length - 3) // 4 for length in self.lengths))

    def halved(self) -> Packing:
        """After a convolution of stride 2."""
        return Packing(tuple((length + 1) // 2 for length in self.lengths))

    def _mask(self, longest: int) -> NDArray[np.bool_]:
        return np.arange(longest) < np.array(self.lengths)[:, None]

    def _rows(self, longest: int, device: torch.device) -> Tensor:
        """Where each frame lies among the padded ones."""
        return self._once((longest, device), lambda: sent(np.flatnonzero(self._mask(longest)), device))

    def _once(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        """Every layer asks for the same."""
        if key not in self._made:
            with torch.inference_mode(False):
                self._made[key] = make()
        return self._made[key]


def sent(values: ArrayLike, device: torch.device) -> Tensor:
    """As a tensor there. Unlike `torch.tensor`, it does not wait for a GPU to finish what it has been given."""
    return torch.as_tensor(values).to(device, non_blocking=device.type == "cuda")
