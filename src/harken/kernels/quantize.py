"""Floats to eight bits: weights scaled by output channel, activations by row.

A row's result depends on no other row, so a clip's text cannot depend on its batch.

AVX2 multiplies bytes in pairs into 16-bit lanes, and summing in those lanes is far faster than
widening at each step. The scales rule out overflow. Of each BLOCK inputs a lane sums half, and by
the Cauchy-Schwarz inequality that sum is at most the product of the two halves' norms.
"""

import numpy as np

from harken.kernels.jit import helper, kernel
from harken.kernels.maths import Array, f32, gelu, round_up, sigmoid
from harken.kernels.tiles import NARROW_SUMS, PANEL, ROWS

BLOCK = 64
ACTIVATIONS = (None, "relu", "silu", "gelu", "tanh", "double_swish")
_NORM_LIMIT = 2**7.5 - 0.5 * (BLOCK / 2) ** 0.5 - 0.1  # Its square fits 15 bits after the worst rounding.


@helper
def _largest_norm(row: Array) -> f32:
    """The largest norm among the halves of blocks that share a 16-bit lane."""
    largest = f32(0)
    for start in range(0, len(row), BLOCK):
        block, both, first = row[start : start + BLOCK], f32(0), f32(0)
        for i in range(BLOCK):
            square = block[i] * block[i]
            both += square
            first += f32(0) if i & 2 else square
        largest = max(largest, first, both - first)
    return f32(np.sqrt(largest))


@helper
def _scale(row: Array) -> f32:
    # The bits of floats order as their magnitudes do, and an integer maximum vectorises.
    bits, largest = row.view(np.int32), np.int32(0)
    for i in range(len(bits)):
        largest = max(largest, np.int32(bits[i] & 0x7FFFFFFF))
    scale = max(np.int32(largest).view(f32) / f32(127), f32(1e-30))
    return max(scale, _largest_norm(row) / f32(_NORM_LIMIT)) if NARROW_SUMS else scale


@kernel
def _quantize_weights(weights: Array, out: Array, scales: Array) -> None:
    for channel in range(len(weights)):
        row = weights[channel]
        scale = _scale(row)
        if NARROW_SUMS:  # A pair times 255 must fit 16 bits, too.
            for i in range(0, len(row), 2):
                scale = max(scale, abs(row[i] + row[i + 1]) / f32(127))
        for i in range(len(row)):
            out[channel, i] = np.rint(row[i] / scale)
        scales[channel] = scale


def pack(weights: Array) -> tuple[Array, Array]:
    """(outputs, inputs) floats as int8 (panels, blocks, 1 + steps, PANEL, 4) and a scale for each column.

    Activations are stored plus 128. Each block's first step holds the sums that take that off again.
    """
    outputs, inputs = weights.shape
    padded = np.pad(weights, ((0, -outputs % PANEL), (0, -inputs % BLOCK))).astype(f32, copy=False)
    whole, scales = np.empty(padded.shape, np.int8), np.empty(len(padded), f32)
    _quantize_weights(padded, whole, scales)
    steps = (BLOCK if NARROW_SUMS else padded.shape[1]) // 4
    fours = whole.view(np.int32).reshape(len(padded) // PANEL, PANEL, -1, steps).transpose(0, 2, 3, 1)
    blocks = np.ascontiguousarray(fours)[..., None].view(np.int8)
    lanes, kind = (2, np.int16) if NARROW_SUMS else (1, np.int32)
    sums = blocks.sum(2, np.int32).reshape(*blocks.shape[:2], 1, PANEL, lanes, -1).sum(5)
    return np.concatenate([(-128 * sums).astype(kind).view(np.int8), blocks], axis=2), scales


@helper
def _layer_norm(row: Array, norm: Array, out: Array) -> None:
    mean, variance = f32(0), f32(0)
    for i in range(len(row)):
        mean += row[i]
    mean /= f32(len(row))
    for i in range(len(row)):
        variance += (row[i] - mean) * (row[i] - mean)
    factor = f32(1) / np.sqrt(variance / f32(len(row)) + f32(1e-5))
    for i in range(len(row)):
        out[i] = (row[i] - mean) * factor * norm[0, i] + norm[1, i]


@kernel
def quantize(x: Array, width: int, hop: int, norm: Array, activation: int) -> tuple[Array, Array]:
    """Rows as bytes and scales, after a layer norm or an activation, in one pass over memory.

    A row of `width` starts at every `hop` values of the flat x. `norm` is a layer norm's (2, width) gains
    and biases, or (1, width) factors that apply after the activation, or empty; `activation` indexes ACTIVATIONS.
    """
    count = (len(x) - width) // hop + 1
    row = np.zeros(round_up(width, BLOCK), f32)
    # Whole tiles, and an odd number of cache lines a row so that rows do not evict each other.
    out = np.empty((round_up(count, ROWS), len(row) | 64), np.uint8)
    scales = np.zeros(len(out), f32)
    for r in range(count):
        source, target = x[r * hop : r * hop + width], out[r]
        if len(norm) == 2:
            _layer_norm(source, norm, row)
        elif activation == 1:
            for i in range(width):
                row[i] = max(source[i], f32(0))
        elif activation == 2:
            for i in range(width):
                row[i] = source[i] * sigmoid(source[i])
        elif activation == 3:
            for i in range(width):
                row[i] = gelu(source[i])
        elif activation == 4:
            for i in range(width):
                row[i] = f32(2) * sigmoid(f32(2) * source[i]) - f32(1)
        elif activation == 5:
            for i in range(width):
                row[i] = source[i] * sigmoid(source[i] - f32(1))
        else:
            for i in range(width):
                row[i] = source[i]
        if len(norm) == 1:
            for i in range(width):
                row[i] *= norm[0, i]
        scales[r] = _scale(row)
        inverse = f32(1) / scales[r]
        for i in range(len(row)):
            target[i] = np.int32(row[i] * inverse + f32(128.5))
    return out, scales
