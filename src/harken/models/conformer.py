"""Conformer (Gulati et al., 2020), and FastConformer (Rekesh et al., 2023), the encoder of NVIDIA's Parakeet."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from harken.models.attention import RelativeAttention
from harken.models.layers import Dense, Downsample, GatedDepthwise
from harken.models.packing import Packing


@dataclass(frozen=True)
class ConformerConfig:
    bands: int
    width: int
    layers: int
    heads: int
    feed_forward: int
    taps: int
    subsampling: int
    subsampling_channels: int
    linear_bias: bool = True
    convolution_bias: bool = True
    scale_input: bool = False
    context: int = 0
    chunk: int = 0
    """With one, the convolutions are causal too, so that the encoder can stream."""
    global_token: bool = False


class Subsampling(nn.Module):
    """Two ordinary convolutions, each of which halves (frames, bands)."""

    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        channels = config.subsampling_channels
        self.first, self.second = nn.Conv2d(1, channels, 3, 2), nn.Conv2d(channels, channels, 3, 2)
        self.output = Dense(channels * ((config.bands - 3) // 4), config.width, before="relu")

    def forward(self, features: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        x, shorter = self.first(packing.pad(features)[..., None].movedim(3, 1)).relu(), packing.quartered()
        x = self.second(x.contiguous(memory_format=torch.channels_last))
        return self.output(shorter.unpad(x.movedim(1, 3)).flatten(1)), shorter


class SeparableSubsampling(nn.Module):
    """Depthwise-separable stages that shorten (frames, bands) by a power of two."""

    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        channels, stages = config.subsampling_channels, range(config.subsampling.bit_length() - 2)
        self.downsamples = nn.ModuleList(Downsample(channels, stem=stage == 0) for stage in stages)
        self.pointwises = nn.ModuleList(Dense(channels, channels) for _ in stages)
        bands, gain = -(-config.bands // config.subsampling), config.width**0.5 if config.scale_input else 1
        self.output = Dense(bands * channels, config.width, before="relu", gain=gain)

    def forward(self, features: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        x = features[:, :, None]
        for downsample, pointwise in zip(self.downsamples, self.pointwises, strict=True):
            x, packing = downsample(x, packing)
            x = pointwise(x)
        return self.output(x.flatten(1)), packing


class FeedForward(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.up = Dense(config.width, config.feed_forward, config.linear_bias, before="norm")
        self.down = Dense(config.feed_forward, config.width, config.linear_bias, before="silu", gain=0.5)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down(self.up(x), residual=x)
        return result


class Block(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        width, self.taps = config.width, config.taps
        self.feed_forward1 = FeedForward(config)
        self.qkv = Dense(width, 3 * width, config.linear_bias, before="norm")
        self.attention = RelativeAttention(width, config.heads, config.context, config.chunk, config.global_token)
        self.attention_out = Dense(width, width, config.linear_bias)
        self.convolution_in = Dense(width, 2 * width, config.convolution_bias, before="norm")
        self.convolution = GatedDepthwise(width, config.taps, config.convolution_bias, causal=bool(config.chunk))
        self.convolution_out = Dense(width, width, config.convolution_bias, before="silu")
        self.feed_forward2 = FeedForward(config)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        result: Tensor = self.norm(self.feed_forward2(self.mix(self.feed_forward1(x), packing)))
        return result

    def mix(self, x: Tensor, packing: Packing, first: Tensor | None = None) -> Tensor:
        """The part in which frames see each other. `first` is what attention gives the first, if that is known."""
        attended = self.attention(self.qkv(x), packing)
        if first is not None:
            attended[0] = first
        x = self.attention_out(attended, residual=x)
        result: Tensor = self.convolution_out(self.convolution(self.convolution_in(x), packing), residual=x)
        return result


class Conformer(nn.Module):
    def __init__(self, subsampling: nn.Module, blocks: list[nn.Module]) -> None:
        super().__init__()
        self.subsampling, self.blocks = subsampling, nn.ModuleList(blocks)

    def forward(self, features: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        """Packed (frames, bands) to packed (frames / subsampling, width)."""
        if features.is_cpu and not self.training:  # The first stages are wide: a batch's do not fit the cache.
            clips = [self.subsampling(clip, packing.like([clip]))[0] for clip in packing.split(features)]
            x, packing = torch.cat(clips), packing.like(clips)
        else:
            x, packing = self.subsampling(features, packing)
        for block in self.blocks:
            x = block(x, packing)
        return x, packing


def conformer(config: ConformerConfig) -> Conformer:
    return Conformer(Subsampling(config), [Block(config) for _ in range(config.layers)])


def fast_conformer(config: ConformerConfig) -> Conformer:
    return Conformer(SeparableSubsampling(config), [Block(config) for _ in range(config.layers)])
