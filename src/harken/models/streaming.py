"""Cache-aware streaming (Noroozi et al., 2024): audio is encoded as it comes, just as it would be whole."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harken.audio import Samples
from harken.models.adapters import shallow
from harken.models.attention import RelativeAttention
from harken.models.model import Model
from harken.models.packing import Packing

_BEFORE = 2  # Frames that are subsampled again, because the first of a piece lacks its past.
_AHEAD = 160  # Samples by which a window of the front end outlasts its frame.


def chunk_frames(model: Model) -> int:
    """Those that attention takes together; 0 unless the model was trained to stream."""
    return next((module.chunk for module in model.modules() if isinstance(module, RelativeAttention)), 0)


class _Remembering(nn.Module):
    """Runs an operator on its last `keep` inputs and the new ones."""

    def __init__(self, operator: nn.Module, keep: int) -> None:
        super().__init__()
        self.operator, self.keep, self.past = operator, keep, list[Tensor]()

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        rows = torch.cat([*self.past, x])
        self.past = [rows[max(0, len(rows) - self.keep) :]]
        result: Tensor = self.operator(rows, Packing((len(rows),)))
        return result[-len(x) :]


class StreamingEncoder:
    def __init__(self, model: Model) -> None:
        self._model, self._chunk = model, chunk_frames(model)
        self._encoder: Any = shallow(model.encoder)
        blocks: Any = self._encoder.blocks
        for block in blocks:
            context = next(module.context for module in block.modules() if isinstance(module, RelativeAttention))
            block.attention = _Remembering(block.attention, context)
            block.convolution = _Remembering(block.convolution, block.taps - 1)
        self._samples, self._known = np.zeros(0, np.float32), 0  # So many of the samples' frames have been given.

    def push(self, samples: Samples, last: bool = False) -> list[Tensor]:
        """The (frames, width) that are now certain. Chunk by chunk, so that not even rounding depends on arrival."""
        self._samples, stride, found = np.concatenate([self._samples, samples]), self._model.stride, []
        while len(self._samples) >= (end := (self._known + self._chunk) * stride + _AHEAD):
            found.append(self._encode(self._samples[:end], self._chunk))
            known = min(_BEFORE, self._known + self._chunk)
            self._samples, self._known = self._samples[(self._known + self._chunk - known) * stride :], known
        if last and len(self._samples):
            found.append(self._encode(self._samples, 2 * self._chunk))
        return [x for x in found if len(x)]

    def _encode(self, samples: Samples, count: int) -> Tensor:
        features = self._model.features(samples)
        x: Tensor = self._encoder.subsampling(features, Packing((len(features),)))[0][self._known :][:count]
        for block in self._encoder.blocks if len(x) else ():
            x = block(x, Packing((len(x),)))
        return x
