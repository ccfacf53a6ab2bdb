"""A score as text for a terminal."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from harken.reports.text import table
from harken.scoring.alignment import Step, excerpt
from harken.text.display import printable, visible, width

if TYPE_CHECKING:
    from harken.scoring.metrics import Score, Tally

_MOST_STEPS = 300


def aligned(alignment: Sequence[Step], columns: int, anchored: bool = False) -> Iterator[str]:
    """Reference over hypothesis over marks, wrapped.

    Terminals disagree on the width of Bengali conjuncts, so `anchored` moves the cursor to each column.
    """
    lines, used = ["REF", "HYP", "   "], 4
    for step in alignment:
        cells = [unit and visible(unit) for unit in step]
        size = max(1, *(width(cell or "") for cell in cells))
        if used + size > columns and used > 4:
            yield from (line.rstrip() for line in lines)
            lines, used = ["REF", "HYP", "   "], 4
        for i, cell in enumerate([*(cell or "*" * size for cell in cells), step.kind[0].upper().strip("C")]):
            anchor = f"\x1b[{used + 1}G" if anchored and not cell.isascii() else ""
            lines[i] += f" {anchor}{cell}{' ' * (size - width(cell))}" + (anchor and f"\x1b[{used + size + 1}G")
        used += size + 1
    yield from (line.rstrip() for line in lines)


def span(interval: tuple[float, float] | None) -> str:
    return f"{interval[0]:.2f} to {interval[1]:.2f}" if interval else ""


def method(score: Score) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in score.versions.items())
    return f"Paired by {score.paired_by}; normaliser {score.normalizer}; segmenter {score.segmenter} ({versions})"


def score_lines(score: Score, show: int, columns: int = 100, anchored: bool = False) -> Iterator[str]:
    def row(name: str, tally: Tally) -> list[object]:
        counts = tally.utterances, tally.reference_length, tally.substitutions, tally.deletions, tally.insertions
        rate = [f"{tally.error_rate:.2f}", span(tally.interval)] if tally.reference_length else ["n/a", ""]
        return [name, *counts, *rate, f"{tally.sentence_error_rate:.2f}"]

    yield f"{score.title} {score.error_rate:.2f}%: {score.format_errors(score.errors, score.reference_length)}"
    yield method(score)
    rows = [["", "Utterances", score.units.capitalize(), "Sub", "Del", "Ins", "Error %", "95% interval", "Sentence %"]]
    groups = [
        row(f"{field} {value or '(none)'}", t) for field, group in score.groups.items() for value, t in group.items()
    ]
    second = [row("Second system", score.comparison.other)] if score.comparison else []
    yield from ("", *table([*rows, row("All", score), *groups, *second]))
    if c := score.comparison:
        interval = f"95% interval {span(c.interval)}, " if c.interval else ""
        yield from (
            "",
            f"{c.verdict}: second minus first is {c.difference:+.2f} points ({interval}p = {c.p_value:.2g})",
        )
    if confusions := [[*map(visible, step), count] for step, count in score.confusions(10)]:
        yield from ("", *table([["Reference", "Hypothesis", "Times"], *confusions], left=2))
    for index in score.worst(show):
        steps, cut = excerpt(score.alignment(index), _MOST_STEPS)
        errors = score.format_errors(score.each_errors[index], score.lengths[index])
        yield f"\n{printable(score.pairs[index].id)}: {errors}"
        yield from aligned(steps, columns, anchored)
        yield from ["(an excerpt)"] * cut
