"""Dynamic time warping."""

import numpy as np

from harken.kernels.jit import kernel
from harken.kernels.maths import Array


@kernel
def warp(gains: Array) -> Array:
    """Give each column of gains (rows, columns) to one row, in order, for the greatest sum. Returns each row's first.

    A row may get none, and then starts where the next does.
    """
    rows, columns = gains.shape
    best, owners = np.zeros(rows, np.float32), np.empty((columns, rows), np.int32)
    for column in range(columns):
        top, owner = np.float32(-1e30), 0
        for row in range(rows):
            if best[row] > top:
                top, owner = best[row], row
            best[row], owners[column, row] = top + gains[row, column], owner
    starts, row = np.full(rows, columns), int(best.argmax())
    for column in range(columns - 1, -1, -1):
        starts[: row + 1] = column
        row = owners[column, row]
    return starts
