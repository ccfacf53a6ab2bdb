"""Find the time of each word of a text in its recording. The format jsonl is a training manifest of short cuts."""

import argparse
from typing import Any

from harken.cli.arguments import add_options
from harken.cli.terminal import progress_bar
from harken.options import AlignOptions, ModelOptions, SearchOptions, TranscribeOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", metavar="AUDIO", help="an audio or video file of any length")
    parser.add_argument("text", metavar="TEXT_FILE", help="typed text, captions or a TextGrid; its times are replaced")
    add_options(parser, AlignOptions, TranscribeOptions, ModelOptions)
    add_options(parser.add_argument_group("searching"), SearchOptions)


def main(**options: Any) -> int:
    from harken.alignment.api import align_files

    with progress_bar("Aligning") as progress:
        result = align_files(progress=lambda done: progress(done, 1), **options)
    print("" if options["output"] else result, end="")
    return 0
