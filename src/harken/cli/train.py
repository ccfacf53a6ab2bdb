"""Train a model. The same command again resumes the run, and a larger --max-minutes trains on."""

import argparse
import time
from typing import Any

from harken.cli.arguments import add_options
from harken.cli.terminal import status_bar
from harken.options import CorpusOptions, TrainOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipe",
        metavar="RECIPE",
        help="a TOML file, or pruned-transducer, stateless-transducer, lstm-transducer, conformer-ctc, tdnn-lstm, "
        "fastconformer-ctc, fastconformer-tdt, finetune, mmi, smbr, dialect-id, dialect-experts or punctuation",
    )
    parser.add_argument("--train", required=True, action="append", metavar="CORPUS", help="may be repeated")
    parser.add_argument("--dev", required=True, metavar="CORPUS", help="held-out speech, on which the model is chosen")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the model's folder")
    add_options(parser, TrainOptions)
    add_options(parser.add_argument_group("reading a corpus"), CorpusOptions)


def main(**options: Any) -> int:
    started = time.monotonic()
    from harken.training.api import train

    with status_bar() as progress:
        result = train(progress=progress, started=started, **options)
    if result is None:  # A worker process of torchrun.
        return 0
    for line in result.lines(options["init"]):
        print(line)
    return 0 if result.improved else 1
