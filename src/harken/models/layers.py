"""The operators that, with `attention`, every network is made of. `int8` has a fused counterpart for each."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harken.kernels.floats import dropout, linear
from harken.models.packing import Packing


def double_swish(x: Tensor) -> Tensor:
    return x * (x - 1).sigmoid()


type Activation = Literal["relu", "silu", "gelu", "tanh", "double_swish"]
_ACTIVATIONS = {"relu": F.relu, "silu": F.silu, "gelu": F.gelu, "tanh": F.tanh, "double_swish": double_swish}


class Dense(nn.Linear):
    """residual + gain * linear(before(x)): a product with the cheap steps that fuse into it."""

    dropout = 0.0
    """In training, on what is added to a residual."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        bias: bool = True,
        before: Literal["norm"] | Activation | None = None,
        gain: float = 1.0,
    ) -> None:
        super().__init__(inputs, outputs, bias)
        self.norm = nn.LayerNorm(inputs) if before == "norm" else None
        self.activation = None if before == "norm" else before
        self.gain = gain
        self.adapter: nn.Module | None = None
        """In fine-tuning, what is added to the product."""

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.norm:
            x = self.norm(x)
        elif self.activation:
            x = _ACTIVATIONS[self.activation](x)  # type: ignore[operator]
        x = linear(x, self.weight, self.bias) + self.adapter(x) if self.adapter else linear(x, self.weight, self.bias)
        if residual is not None:
            return residual.add(dropout(x, self.dropout) if self.training else x, alpha=self.gain)
        return x if self.gain == 1 else x * self.gain


def patches(x: Tensor, taps: int, stride: int) -> Tensor:
    """(frames, channels) as overlapping rows of `taps` frames, over which a Dense layer is a convolution."""
    if torch.compiler.is_exporting():  # ONNX would list the place of every value.
        return torch.cat([x[tap : tap + 1 - taps or None : stride] for tap in range(taps)], 1)
    return x.flatten().unfold(0, taps * x.shape[1], stride * x.shape[1])


class GatedDepthwise(nn.Module):
    """GLU, depthwise convolution along each clip, batch norm: (frames, 2 * width) to (frames, width)."""

    def __init__(self, width: int, taps: int, bias: bool, norm: bool = True, causal: bool = False) -> None:
        super().__init__()
        self.ahead = 0 if causal else taps // 2
        self.depthwise = nn.Conv1d(width, width, taps, padding=taps // 2, groups=width, bias=bias)
        self.norm = nn.BatchNorm1d(width) if norm else nn.Identity()

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        # As an image of one row with its channels last, for which PyTorch has a far faster kernel.
        image, layer = packing.pad(F.glu(x))[:, None].movedim(3, 1), self.depthwise
        x = F.conv2d(
            image, layer.weight[:, :, None], layer.bias, 1, (0, layer.kernel_size[0] - 1 - self.ahead), 1, layer.groups
        )
        x = x.movedim(1, 3)[:, 0, : image.shape[3]]
        normalized: Tensor = self.norm(packing.unpad(x))
        return normalized


class GroupedConvolution(nn.Conv1d):
    """Along one clip's (frames, width), whose length it keeps."""

    bias: Tensor

    def __init__(self, width: int, taps: int, groups: int) -> None:
        super().__init__(width, width, taps, padding=taps // 2, groups=groups)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.T).T[: x.shape[0]]


class Downsample(nn.Module):
    """ReLU, then a 3x3 stride-2 depthwise convolution over each clip's (frames, bands, channels).

    With a stem, an ordinary 3x3 stride-2 convolution from one channel comes first.
    """

    def __init__(self, channels: int, stem: bool = False) -> None:
        super().__init__()
        self.stem = nn.Conv2d(1, channels, 3, 2, 1) if stem else None
        self.depthwise = nn.Conv2d(channels, channels, 3, 2, 1, groups=channels)

    def forward(self, x: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        if self.stem:
            x, packing = _convolve(self.stem, x, packing)
        return _convolve(self.depthwise, x.relu(), packing)


def _convolve(convolution: nn.Conv2d, x: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
    x, halved = convolution(packing.pad(x).movedim(3, 1)), packing.halved()
    return halved.unpad(x.movedim(1, 3)), halved
