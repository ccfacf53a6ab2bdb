"""Reports for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from harken.corpus.problems import MAX_LISTED_PROBLEMS, summarize_problems
from harken.text.display import format_count, printable, visible, width

if TYPE_CHECKING:
    from harken.corpus.check import Findings
    from harken.corpus.split import Split

_RARE = 3


def table(rows: Sequence[Sequence[object]], left: int = 1) -> Iterator[str]:
    """The first `left` columns are text, and the rest numbers."""
    cells = [[printable(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        pads = [" " * (most - width(cell)) for cell, most in zip(row, widths, strict=True)]
        padded = (cell + pad if i < left else pad + cell for i, (cell, pad) in enumerate(zip(row, pads, strict=True)))
        yield "  ".join(padded).rstrip()


def findings_lines(findings: Findings) -> Iterator[str]:
    figures = findings.as_dict()
    summary = [["Rows", f"{findings.rows:,} ({figures['utterances']:,} with readable audio)"]]
    summary += [["Hours", f"{findings.hours:.2f}"]]
    summary += [
        ["Seconds", "shortest {min:.2f}, median {median:.2f}, longest {max:.2f}".format(**figures["durations"])]
    ]
    summary += [["Speakers", f"{len(figures['speakers']) or 'not given'}"]]
    if renamed := [f"{role} from {name!r}" for role, name in findings.columns.items() if role != name]:
        summary += [["Columns", ", ".join(renamed)]]
    common = sorted(character for character, count in findings.characters.items() if count > _RARE)
    rare = sorted(findings.characters.keys() - set(common))
    summary += [["Characters", f"{len(findings.characters)}: {_some(common)}"]]
    summary += [[f"Seen {_RARE} times or fewer", _some(rare)]] * bool(rare)
    yield from table(summary, left=2)
    for title, group in (("Dialect", figures["dialects"]), ("Language", figures["languages"])):
        if rows := [[name, entry["utterances"], f"{entry['hours']:.2f}"] for name, entry in group.items()]:
            yield from ("", *table([[title, "Utterances", "Hours"], *rows]))
    yield from ("", *map(printable, summarize_problems(findings.problems)))
    kinds = Counter(problem.kind for problem in findings.problems)
    if max(kinds.values(), default=0) > MAX_LISTED_PROBLEMS:
        yield "--json and --report list every row."
    yield "Problems: " + (", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common()) or "none")


def _some(characters: list[str]) -> str:
    return " ".join(map(visible, characters[:150])) + " …" * (len(characters) > 150)


def split_lines(split: Split) -> Iterator[str]:
    rows = [
        [name, s["utterances"], f"{s['hours']:.2f}", s["speakers"]] for name, s in split.sets.items() if s["utterances"]
    ]
    yield from table([["Set", "Utterances", "Hours", "Speakers"], *rows])
    has_speakers = any(statistics["speakers"] for statistics in split.sets.values())
    overlap = [format_count(split.shared_speakers, "speaker")] if has_speakers else []
    overlap += [format_count(split.shared_audio, "recording"), format_count(split.shared_sentences, "sentence")]
    yield f"\nOverlap between sets: {', '.join(overlap)}."
    if split.duplicate_rows:
        yield f"Rows whose audio is a copy of an earlier row's, or overlaps it: {split.duplicate_rows:,}."
    yield from (printable(f"Allowed: {line}.") for line in split.describe_missing_dialects())
    if not has_speakers:
        yield "No row names a speaker, so the sets may share voices; --speaker-column or --name-pattern can name them."
    if split.sets["unused"]["utterances"]:
        yield "unused.jsonl has the rows whose sentence or audio is in another set; --share-sentences keeps them in."
