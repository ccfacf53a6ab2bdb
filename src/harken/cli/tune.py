"""Find the best weights for a language model, hotwords or rescoring on a dev set."""

import argparse
from typing import Any

from harken.cli.arguments import add_options, add_report_options
from harken.cli.terminal import print_json, progress_bar, say
from harken.options import CorpusOptions, ModelOptions, SearchOptions, TranscribeOptions, overwrite_option

_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dev", metavar="CORPUS", help="held-out speech with its texts; never the test set")
    parser.add_argument("--save", action="store_true", help="store the winner and its files in the model's folder")
    parser.add_argument("-o", "--output", metavar="DIR", help="store them in a copy of the model instead")
    parser.add_argument("--overwrite", action="store_true", help=overwrite_option().metadata["help"])
    parser.add_argument("--unit", choices=["word", "char", "syllable"], default="word", help="what to count")
    add_report_options(parser, page=False)
    add_options(parser, ModelOptions, TranscribeOptions)
    add_options(parser.add_argument_group("searching"), SearchOptions)
    add_options(parser.add_argument_group("reading a corpus"), CorpusOptions)


def main(json: bool, **options: Any) -> int:
    from harken.recognize.tuning import tune

    with progress_bar("Tuning") as progress:
        result = tune(progress=progress, **options)
    if json:
        print_json({"trials": [weights | {"error_rate": rate} for weights, rate in result.trials]})
    for rank, (weights, rate) in enumerate(() if json else result.trials):
        if rank < _SHOWN or "search" in weights:
            print(f"{rate:6.2f}%", *(f"--{name.replace('_', '-')}={value}" for name, value in weights.items()))
    if result.folder:
        say(f"stored the first in {result.folder}")
    return 0
