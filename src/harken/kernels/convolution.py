"""Depthwise convolutions, channels last, fused with what comes before them."""

import numpy as np

from harken.kernels.jit import helper, kernel
from harken.kernels.maths import Array, f32, sigmoid


@kernel
def gated_depthwise(x: Array, offsets: Array, ahead: int, weights: Array, bias: Array, out: Array) -> None:
    """A GLU over x (frames, 2 * width), then weights (taps, width) along each clip, `ahead` of them after a frame."""
    taps, width = weights.shape
    behind = taps - 1 - ahead
    recent = np.empty((taps, width), f32)
    for clip in range(len(offsets) - 1):
        start, end = offsets[clip], offsets[clip + 1]
        for newest in range(start, end + ahead):
            if newest < end:
                row, values, gates = recent[newest % taps], x[newest, :width], x[newest, width:]
                for i in range(width):
                    row[i] = values[i] * sigmoid(gates[i])
            frame = newest - ahead
            if frame < start:
                continue
            target = out[frame]
            for i in range(width):
                target[i] = bias[i]
            for source in range(max(start, frame - behind), min(end, newest + 1)):
                row, tap = recent[source % taps], weights[source - frame + behind]
                for i in range(width):
                    target[i] += row[i] * tap[i]


@helper
def _stem_row(padded: Array, weights: Array, out: Array) -> None:
    """One frame of a 3x3 stride-2 convolution from one channel, and a ReLU."""
    for band in range(len(out)):
        patch, target = padded[:, 2 * band :], out[band]
        for channel in range(len(target)):
            total = weights[9, channel]
            for tap in range(9):
                total += patch[tap // 3, tap % 3] * weights[tap, channel]
            target[channel] = max(total, f32(0))


@kernel
def downsample(x: Array, stem: Array, weights: Array, out: Array) -> None:
    """One clip x (frames, bands, channels) through a ReLU and a 3x3 stride-2 depthwise convolution.

    With a `stem`, x has one channel and goes through that 3x3 stride-2 convolution first; its
    large output is never stored whole. Weights are (10, channels): nine taps, then the bias.
    """
    frames, bands, channels = len(x), x.shape[1], out.shape[2]
    padded = np.zeros((frames + 2, bands + 2), f32)
    if len(stem):
        padded[1:-1, 1:-1] = x[:, :, 0]
        frames, bands = (frames + 1) // 2, (bands + 1) // 2
    recent = np.zeros((3, bands + 2, channels), f32)
    for frame in range(len(out)):
        for source in range(2 * frame, 2 * frame + 2):
            rows = recent[source % 3, 1:-1]
            if source >= frames:
                rows[:] = 0
            elif len(stem):
                _stem_row(padded[2 * source :], stem, rows)
            else:
                values, targets = x[source].ravel(), rows.ravel()
                for i in range(len(values)):
                    targets[i] = max(values[i], f32(0))
        window = recent[(2 * frame + 2) % 3], recent[2 * frame % 3], recent[(2 * frame + 1) % 3]
        for band in range(out.shape[1]):
            target = out[frame, band]
            for channel in range(channels):
                total = weights[9, channel]
                for tap in range(9):
                    total += window[tap // 3][2 * band + tap % 3, channel] * weights[tap, channel]
                target[channel] = total
