"""The int8 matrix product."""

import numpy as np

from harken.kernels.jit import kernel, lookup
from harken.kernels.maths import Array, f32
from harken.kernels.tiles import PANEL, ROWS, int8_tile


@lookup
def _address(array: Array, row: int = 0, column: int = 0) -> int:
    return int(np.int64(array.ctypes.data) + row * array.strides[0] + column * array.itemsize)


@lookup
def _copy(source: Array, top: int, left: int, target: Array, row: int, column: int, height: int, width: int) -> None:
    for r in range(height):
        given, taken = source[top + r, left:], target[row + r, column:]
        for i in range(width):
            taken[i] = given[i]


@kernel
def multiply(
    rows: Array,
    row_scales: Array,
    weights: Array,
    scales: Array,
    bias: Array,
    residual: Array,
    out: Array,
    first: int,
    last: int,
) -> None:
    """out = residual + rows @ weights + bias, for the panels of columns from `first` to before `last`.

    `rows` comes from `quantize` and `weights` from `pack`. `scales` and `bias` are padded to whole panels, and
    `residual` may be empty.
    """
    count, outputs = out.shape
    blocks, steps, (panel_size, block_size) = weights.shape[1], weights.shape[2] - 1, weights.strides[:2]
    edge, zeros = np.zeros((ROWS, PANEL), f32), np.zeros(PANEL, f32)
    for panel in range(first, last):
        left, source = panel * PANEL, _address(weights, panel)
        for top in range(0, count, ROWS):
            height, width = min(ROWS, count - top), min(PANEL, outputs - left)
            extra, target = (_address(residual, top, left), 4 * outputs), (_address(out, top, left), 4 * outputs)
            is_partial = height * width < ROWS * PANEL
            if is_partial:
                _copy(residual, top, left, edge, 0, 0, height if len(residual) else 0, width)
                extra = target = _address(edge), 4 * PANEL
            # The first four tiles bring in the next panel, which is otherwise a wait for memory.
            ahead = source + panel_size + min(top // ROWS, 3) * block_size // 4
            int8_tile(
                (_address(rows, top), rows.strides[0]),
                (source, blocks, steps, ahead),
                (_address(row_scales, top), _address(scales, left), _address(bias, left)),
                extra if len(residual) else (_address(zeros), 0),
                target,
            )
            if is_partial:
                _copy(edge, 0, 0, out, top, left, height, width)
