"""Estimate a modified Kneser-Ney language model, for transcribe --lm."""

import argparse
from typing import Any

from harken.cli.arguments import add_options
from harken.options import CorpusOptions, NgramOptions
from harken.text.display import format_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("texts", nargs="+", metavar="TEXT_OR_CORPUS", help="files of one sentence a line, or corpora")
    parser.add_argument("-o", "--output", required=True, metavar="FILE.arpa", help="compressed if it ends in .gz")
    add_options(parser, NgramOptions)
    add_options(parser.add_argument_group("reading a corpus"), CorpusOptions)


def main(output: str, **options: Any) -> int:
    from harken.graphs.kneser_ney import estimate_lm

    result = estimate_lm(output=output, **options)
    ngrams = ", ".join(format_count(count, f"{order}-gram") for order, count in enumerate(result.ngrams, 1))
    print(
        f"{output}: {ngrams}, from {format_count(result.words, 'word')} in {format_count(result.sentences, 'sentence')}"
    )
    return 0
