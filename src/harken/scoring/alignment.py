"""The cheapest way to turn a reference into a hypothesis."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

Units = Sequence[str]
_LONG = 2000


class Step(NamedTuple):
    """One column of an alignment. A deletion has no hypothesis, and an insertion no reference."""

    reference: str | None
    hypothesis: str | None

    @property
    def kind(self) -> str:
        if self.reference is None or self.hypothesis is None:
            return "insertion" if self.reference is None else "deletion"
        return "correct" if self.reference == self.hypothesis else "substitution"


def edits(reference: Units, hypothesis: Units) -> list[tuple[str, int, int]]:
    """Each `replace`, `delete` or `insert`, with its position in the reference and in the hypothesis."""
    # A hint makes it search a widening band, so that long documents take time in proportion to their errors.
    hint = len(reference) // 16 if len(reference) > _LONG else None
    return Levenshtein.editops(reference, hypothesis, score_hint=hint).as_list()  # type: ignore[return-value]


def steps(reference: Units, hypothesis: Units) -> Iterator[Step]:
    done = 0
    for kind, i, j in edits(reference, hypothesis):
        yield from (Step(unit, unit) for unit in reference[done:i])
        yield Step(None if kind == "insert" else reference[i], None if kind == "delete" else hypothesis[j])
        done = i + (kind != "insert")
    yield from (Step(unit, unit) for unit in reference[done:])


def excerpt(alignment: Sequence[Step], most: int) -> tuple[Sequence[Step], bool]:
    """At most `most` steps, from just before the first error, and whether any were left out."""
    first = next((i for i, step in enumerate(alignment) if step.kind != "correct"), 0)
    start = max(0, min(first - 5, len(alignment) - most))
    return alignment[start : start + most], len(alignment) > most
