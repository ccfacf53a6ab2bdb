"""Compare a system's output with references."""

import argparse
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harken.cli.arguments import add_options, add_report_options
from harken.cli.terminal import print_json, say
from harken.options import CorpusOptions, ScoreFileOptions, ScoreOptions
from harken.options.base import overwrite_option

if TYPE_CHECKING:
    from harken.scoring.metrics import Score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", metavar="REF", help="a corpus or a text file; alone, it also holds the hypotheses")
    parser.add_argument("hypothesis", metavar="HYP", nargs="?", help="the system's output")
    add_options(parser, ScoreOptions, ScoreFileOptions)
    parser.add_argument("--show", type=int, default=3, metavar="N", help="align the N worst utterances (default: 3)")
    add_report_options(parser)
    parser.add_argument("--overwrite", action="store_true", help=overwrite_option().metadata["help"])
    add_options(parser.add_argument_group("reading a corpus"), CorpusOptions)


def main(
    reference: str, hypothesis: str | None, show: int, json: bool, report: Path | None, overwrite: bool, **options: Any
) -> int:
    from harken.scoring.api import score_files

    if report is None:
        _print_score(score_files(reference, hypothesis, **options), show, json)
        return 0

    from harken.reports.pages import reserve_report

    inputs = filter(None, [reference, hypothesis, options["compare"]])
    with reserve_report(report, overwrite=overwrite, inputs=inputs) as save_report:
        score = score_files(reference, hypothesis, **options)
        _print_score(score, show, json)
        save_report(score, **vars(CorpusOptions.take(options)))
    return 0


def _print_score(score: Score, show: int, json: bool) -> None:
    from harken.reports.score_text import score_lines

    for ids, meaning in (
        (score.missing, "references with no hypothesis, counted as deletions"),
        (score.unmatched, "hypotheses with no reference, not scored"),
        (score.comparison.other.missing if score.comparison else [], "missing from the second system"),
    ):
        if ids:
            say(f"{meaning}: {len(ids)} ({', '.join(ids[:10])}{', …' * (len(ids) > 10)})")
    if json:
        print_json(score.as_dict())
    else:
        print(*score_lines(score, show, shutil.get_terminal_size((120, 0)).columns, sys.stdout.isatty()), sep="\n")
