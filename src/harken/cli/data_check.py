"""Say what a corpus holds, and list every bad row."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harken.cli.arguments import add_corpus, add_options, add_report_options
from harken.cli.terminal import print_json, progress_bar
from harken.options import CheckOptions
from harken.options.base import overwrite_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_corpus(parser)
    add_options(parser, CheckOptions)
    add_report_options(parser)
    parser.add_argument("--overwrite", action="store_true", help=overwrite_option().metadata["help"])


def main(corpus: str, json: bool, report: Path | None, overwrite: bool, **options: Any) -> int:
    from harken.corpus.check import check_corpus
    from harken.reports.text import findings_lines

    with ExitStack() as stack:
        if report:
            from harken.reports.pages import reserve_report

            save_report = stack.enter_context(reserve_report(report, overwrite=overwrite, inputs=[corpus]))
        with progress_bar("Checking") as progress:
            findings = check_corpus(corpus, progress=progress, **options)
        if json:
            print_json(findings.as_dict())
        else:
            print(*findings_lines(findings), sep="\n")
        if report:
            save_report(findings)
    return 1 if findings.problems else 0
