"""Split a corpus into train.jsonl, dev.jsonl and test.jsonl, which share no speakers, audio or sentences."""

import argparse
from typing import Any

from harken.cli.arguments import add_corpus, add_options, add_report_options
from harken.cli.terminal import print_json, progress_bar, say
from harken.options import SplitOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_corpus(parser)
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the directory for the manifests")
    add_options(parser, SplitOptions)
    add_report_options(parser, page=False)


def main(corpus: str, output: str, json: bool, **options: Any) -> int:
    from harken.corpus.problems import summarize_problems
    from harken.corpus.split import split_corpus
    from harken.reports.text import split_lines

    with progress_bar("Reading") as progress:
        split = split_corpus(corpus, output, progress=progress, **options)
    for message in (*summarize_problems(split.problems), *split.warnings):
        say(message)
    if json:
        print_json(split.as_dict())
    else:
        print(*split_lines(split), sep="\n")
    return 1 if split.problems else 0
