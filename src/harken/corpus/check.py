"""What a corpus holds, and everything that is wrong with it."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from harken.corpus.convert import Progress
from harken.corpus.overlap import SHARED_AUDIO, OverlapDetector, get_set_name
from harken.corpus.reading import read_corpus
from harken.corpus.utterance import Utterance
from harken.corpus.validation import DUPLICATE_AUDIO, ValidatedRow, validate_rows
from harken.errors import RowError
from harken.options import CheckOptions

_MAX_EXAMPLE_COUNT = 50


@dataclass
class Findings:
    """The figures count every row whose audio can be read."""

    rows: int = 0
    problems: list[RowError] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)
    characters: Counter[str] = field(default_factory=Counter)
    groups: dict[str, dict[str, list[float]]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    """For `speaker`, `dialect` and `language`, the durations under each value."""
    columns: dict[str, str] = field(default_factory=dict)
    examples: dict[RowError, Utterance] = field(default_factory=dict)
    """The utterances behind the first problems, to listen to."""

    @property
    def hours(self) -> float:
        return sum(self.durations) / 3600

    def as_dict(self) -> dict[str, Any]:
        seconds = self.durations or [0.0]
        groups = {
            f"{role}s": {
                name: {"utterances": len(d), "hours": sum(d) / 3600} for name, d in sorted(self.groups[role].items())
            }
            for role in ("speaker", "dialect", "language")
        }
        return {
            **{"rows": self.rows, "utterances": len(self.durations), "hours": self.hours, "columns": self.columns},
            "durations": {"min": min(seconds), "median": round(median(seconds), 6), "max": max(seconds)},
            **groups,
            "characters": dict(self.characters.most_common()),
            "problems": [problem.as_dict() for problem in self.problems],
        }


def check_corpus(corpus: str | os.PathLike[str], *, progress: Progress | None = None, **options: Any) -> Findings:
    """Read every row and decode its audio. `options` are the fields of `CheckOptions` and `CorpusOptions`."""
    quick = CheckOptions.take(options).quick
    findings = Findings()
    overlap_detector = OverlapDetector()
    problems_by_index: dict[int, list[RowError]] = {}
    for row in validate_rows(read_corpus(corpus, **options), quick=quick):
        findings.rows += 1
        problems = _add_overlap_problems(row, overlap_detector)
        if problems:
            problems_by_index[row.index] = problems
        if row.utterance:
            _add_statistics(findings, row.utterance)
            if len(findings.examples) < _MAX_EXAMPLE_COUNT:
                findings.examples.update(dict.fromkeys(problems, row.utterance))
        if progress:
            progress(findings.rows, 0)
    findings.problems = [problem for index in sorted(problems_by_index) for problem in problems_by_index[index]]
    return findings


def _add_overlap_problems(row: ValidatedRow, detector: OverlapDetector) -> list[RowError]:
    """Return the problems of `row` and its overlap with other sets. A copy in another set is reported once."""
    set_name = get_set_name(row.utterance) if row.utterance else None
    if set_name is None:
        return row.problems
    overlap_problems = detector.check_row(row, set_name)
    if any(problem.kind == SHARED_AUDIO for problem in overlap_problems):
        return [problem for problem in row.problems if problem.kind != DUPLICATE_AUDIO] + overlap_problems
    return row.problems + overlap_problems


def _add_statistics(findings: Findings, utterance: Utterance) -> None:
    duration = utterance.duration or 0.0
    findings.durations.append(duration)
    findings.characters.update(utterance.text or "")
    findings.columns.update(utterance.row.columns)
    for role in ("speaker", "dialect", "language"):
        if name := getattr(utterance, role):
            findings.groups[role][name].append(duration)
