"""How much an error rate could differ on another sample of utterances. Results are seeded.

Utterances with the same counts are interchangeable, so each kind is drawn once, with its multiplicity.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_RESAMPLES = 2000
_PERMUTATIONS = 10_000
SIGNIFICANCE_LEVEL = 0.05
_RATE_DECIMALS = 9


class PermutationResult(NamedTuple):
    p_value: float
    interval: tuple[float, float] | None
    """The differences, in points, that the test does not reject; None if there are too few utterances to bound them."""


def interval(errors: Iterable[int], lengths: Iterable[int]) -> tuple[float, float] | None:
    """The 95% bootstrap interval of the rate, in per cent (Bisani and Ney, 2004). None for a single utterance."""
    kinds = sorted(Counter(zip(errors, lengths, strict=True)).items())
    values, counts = np.array([kind for kind, _ in kinds]), np.array([count for _, count in kinds])
    if counts.sum() < 2:
        return None
    rng = np.random.default_rng(0)
    draws = (rng.multinomial(counts.sum(), counts / counts.sum(), _RESAMPLES // 20) @ values for _ in range(20))
    totals = np.concatenate(list(draws))
    rates = np.sort(100 * totals[:, 0] / np.maximum(1, totals[:, 1]))
    return float(rates[_RESAMPLES // 40]), float(rates[-1 - _RESAMPLES // 40])


def run_permutation_test(differences: Iterable[float], lengths: Iterable[int]) -> PermutationResult:
    """Test two systems' per-utterance error `differences` by swapping their outputs at random.

    The interval inverts the same test, so it excludes 0 exactly when the p-value is below `SIGNIFICANCE_LEVEL`.
    """
    rng = np.random.default_rng(0)
    swapped = np.zeros((2, _PERMUTATIONS))
    kept = np.zeros((2, _PERMUTATIONS))
    for values, count in sorted(Counter(zip(differences, lengths, strict=True)).items()):
        swap_counts = rng.binomial(count, 0.5, _PERMUTATIONS)
        swapped += np.outer(values, swap_counts)
        kept += np.outer(values, count - swap_counts)
    # A permutation is at least as extreme as the data for every true difference between its two parts' own rates.
    with np.errstate(divide="ignore", invalid="ignore"):
        rates = np.round([100 * swapped[0] / swapped[1], 100 * kept[0] / kept[1]], _RATE_DECIMALS)
    is_unbounded = np.isnan(rates).any(axis=0)
    lower_bounds = np.sort(np.where(is_unbounded, -np.inf, rates.min(axis=0)))
    upper_bounds = np.sort(np.where(is_unbounded, np.inf, rates.max(axis=0)))
    extreme_count = _PERMUTATIONS - np.count_nonzero(lower_bounds > 0) - np.count_nonzero(upper_bounds < 0)
    rank = int(SIGNIFICANCE_LEVEL * (1 + _PERMUTATIONS)) - 1
    bounds = float(lower_bounds[rank]), float(upper_bounds[-1 - rank])
    p_value = (1 + int(extreme_count)) / (1 + _PERMUTATIONS)
    return PermutationResult(p_value, bounds if np.isfinite(bounds).all() else None)
