"""icefall's reworked Conformer: no layer norms, and gradients that keep each channel in use."""

from typing import Any

import torch
from torch import Tensor, nn

from harken.models.attention import RelativeAttention
from harken.models.conformer import Conformer, ConformerConfig
from harken.models.layers import Dense, GatedDepthwise, double_swish
from harken.models.packing import Packing


class _Balance(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, balancer: Balancer) -> Tensor:
        others = [axis for axis in range(x.ndim) if axis != 1]
        positive, size = x > 0, x.abs().mean(others, keepdim=True)
        share = positive.to(x.dtype).mean(others, keepdim=True)
        low, high = balancer.low, balancer.high
        sign = (low - share).relu() / low - ((share - high).relu() / (1 - high) if high < 1 else 0)
        ctx.save_for_backward(positive, sign, (size < 0.2).to(x.dtype) - (size > balancer.largest).to(x.dtype))
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        positive, sign, growth = ctx.saved_tensors
        return gradient.addcmul(gradient.abs(), torch.where(positive, sign + growth, sign - growth), value=-0.04), None


class Balancer(nn.Module):
    """Changes only gradients, so that each channel (axis 1) is positive from `low` to `high` of the time.

    It also keeps their mean size from 0.2 to `largest`. It acts on a quarter of calls, and four times as hard.
    """

    def __init__(self, low: float = 0.05, high: float = 0.95, largest: float = 100) -> None:
        super().__init__()
        self.low, self.high, self.largest = low, high, largest

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = _Balance.apply(x, self) if self.training and torch.rand(()) < 0.25 else x
        return result


class BasicNorm(nn.Module):
    """Balances, and divides by the root mean square and a learned constant."""

    def __init__(self, largest: float) -> None:
        super().__init__()
        self.balancer = Balancer(0.45, 0.55, largest)
        self.log_epsilon = nn.Parameter(torch.tensor(-1.386))

    def forward(self, x: Tensor) -> Tensor:
        x = self.balancer(x)
        return torch.mul(x, (x.square().mean(1, keepdim=True) + self.log_epsilon.exp()).rsqrt())


class Subsampling(nn.Module):
    """Three convolutions, of which two halve (frames, bands)."""

    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        wide = config.subsampling_channels
        shapes = (1, wide // 16, 3, 1, 1), (wide // 16, wide // 4, 3, 2), (wide // 4, wide, 3, 2)
        self.convolutions = nn.ModuleList(nn.Conv2d(*shape) for shape in shapes)
        self.balancer = Balancer()
        self.output = Dense(wide * ((config.bands - 3) // 4), config.width)
        self.norm = BasicNorm(100)

    def forward(self, features: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        x, shorter = packing.pad(features)[:, None], packing.quartered()
        for convolution in self.convolutions:
            x = double_swish(self.balancer(convolution(x.contiguous(memory_format=torch.channels_last))))
        return self.norm(self.output(shorter.unpad(x.movedim(1, 3)).flatten(1))), shorter


class FeedForward(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.up, self.balancer = Dense(config.width, config.feed_forward), Balancer()
        self.down = Dense(config.feed_forward, config.width, before="double_swish")

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down(self.balancer(self.up(x)), residual=x)
        return result


class Block(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        width = config.width
        self.feed_forward1, self.feed_forward2 = FeedForward(config), FeedForward(config)
        self.qkv, self.attention = Dense(width, 3 * width), RelativeAttention(width, config.heads, config.context)
        self.attention_out = Dense(width, width)
        self.convolution_in = Dense(width, 2 * width)
        self.convolution = GatedDepthwise(width, config.taps, bias=True, norm=False)
        self.convolution_out = Dense(width, width, before="double_swish")
        self.gate_balancer, self.balancer = Balancer(high=1, largest=10), Balancer(high=1)
        self.norm = BasicNorm(6)
        self.warmth = 1.0
        """Early in training most of the input bypasses the block; the trainer raises this from 0 to 1."""

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        y = self.feed_forward1(x)
        y = self.attention_out(self.attention(self.qkv(y), packing), residual=y)
        gated = self.convolution(self.gate_balancer(self.convolution_in(y)), packing)
        y = self.norm(self.feed_forward2(self.convolution_out(self.balancer(gated), residual=y)))
        share = 1.0 if not self.training else 0.1 if torch.rand(()) < 0.075 else min(1.0, 0.1 + self.warmth)
        result: Tensor = y if share == 1 else x + share * (y - x)
        return result


def reworked_conformer(config: ConformerConfig) -> Conformer:
    return Conformer(Subsampling(config), [Block(config) for _ in range(config.layers)])
