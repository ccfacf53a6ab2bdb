"""Summaries of a corpus's row problems for a terminal or a log."""

from collections import defaultdict
from collections.abc import Iterable

from harken.errors import RowError

MAX_LISTED_PROBLEMS = 10
"""A kind with more problems than this is summarised in one line."""
_EXAMPLE_COUNT = 2
_ADVICE_BY_KIND = {
    "missing audio": "If the audio is in another directory, pass that as --audio-dir",
    "command": "If you trust the corpus, pass --allow-commands",
    "duplicate id": "If another column has the ids, pass it as --id-column",
    "empty text": "If another column has the transcripts, pass it as --text-column",
    "placeholder text": "If another column has the transcripts, pass it as --text-column",
    "garbled text": "Save the original file again as UTF-8",
    "bad time": "Times are in seconds, unless the column's name ends in _ms",
    "wrong duration": "A row that is only part of a file needs an offset",
    "text too long": "Check that each row's audio and times belong to its text",
    "name pattern": "Check --name-pattern against these paths",
    "shared audio": "`harken data split` writes sets without overlap",
    "shared speaker": "`harken data split` writes sets without overlap",
}


def summarize_problems(problems: Iterable[RowError]) -> list[str]:
    """Return a line for each of `problems`, or one line with a count, examples and advice for a frequent kind.

    The lines keep the order of `problems`. They may contain control characters from the corpus.
    """
    problems = list(problems)
    problems_by_kind = defaultdict[str, list[RowError]](list)
    for problem in problems:
        problems_by_kind[problem.kind].append(problem)
    lines = []
    for problem in problems:
        same_kind = problems_by_kind[problem.kind]
        if len(same_kind) <= MAX_LISTED_PROBLEMS:
            lines.append(str(problem))
        elif problem is same_kind[0]:
            lines.append(_summarize_kind(same_kind))
    return lines


def _summarize_kind(problems: list[RowError]) -> str:
    kind = problems[0].kind
    examples = "; ".join(map(str, problems[:_EXAMPLE_COUNT]))
    unit = "speakers" if kind == "shared speaker" else "rows"
    summary = f"{kind} ({len(problems):,} {unit}), such as {examples}"
    return f"{summary}. {_ADVICE_BY_KIND[kind]}" if kind in _ADVICE_BY_KIND else summary
