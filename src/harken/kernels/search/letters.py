"""Pairing two strings of letters, either of which may have passages that the other lacks."""

import numpy as np

from harken.kernels.jit import kernel
from harken.kernels.maths import Array

_SAME, _OTHER, _SINGLE, _LEAP = 4, -3, -4, -24  # Unrelated texts lose by these, so they are leapt over.


@kernel
def pair_letters(a: Array, b: Array) -> Array:
    """For each letter of a, its partner in b or -1, on the best path from both starts to both ends."""
    scores = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    peaks = np.zeros_like(scores)  # The best score above and to the left, from which a leap may come.
    for i in range(len(a) + 1):
        for j in range(0 if i else 1, len(b) + 1):
            peak = max(peaks[max(i - 1, 0), j], peaks[i, max(j - 1, 0)])
            score = peak + _LEAP
            if i:
                score = max(score, scores[i - 1, j] + _SINGLE)
            if j:
                score = max(score, scores[i, j - 1] + _SINGLE)
            if i and j:
                score = max(score, scores[i - 1, j - 1] + (_SAME if a[i - 1] == b[j - 1] else _OTHER))
            scores[i, j], peaks[i, j] = score, max(peak, score)
    partners, i, j = np.full(len(a), -1), len(a), len(b)
    while i and j:
        if scores[i, j] == scores[i - 1, j - 1] + (_SAME if a[i - 1] == b[j - 1] else _OTHER):
            i, j = i - 1, j - 1
            partners[i] = j
        elif scores[i, j] == scores[i - 1, j] + _SINGLE:
            i -= 1
        elif scores[i, j] == scores[i, j - 1] + _SINGLE:
            j -= 1
        else:
            peak = scores[i, j] - _LEAP
            while scores[i, j] != peak:
                i, j = (i - 1, j) if i and peaks[i - 1, j] == peak else (i, j - 1)
    return partners
