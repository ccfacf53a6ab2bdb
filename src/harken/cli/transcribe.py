"""Turn recordings of any length into timed text."""

import argparse
from typing import Any

from harken.cli.arguments import add_options, expand_wildcards
from harken.cli.terminal import progress_bar, say
from harken.errors import UsageError
from harken.options import CorpusOptions, ModelOptions, OutputOptions, SearchOptions, TranscribeOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="audio or video files, folders, corpora, or - for standard input"
    )
    add_options(parser, OutputOptions, TranscribeOptions, ModelOptions)
    parser.add_argument("--live", action="store_true", help="standard input is raw 16-bit mono audio, still arriving")
    parser.add_argument("--sample-rate", type=int, metavar="HZ", help="of live audio (default: 16000)")
    add_options(parser.add_argument_group("searching"), SearchOptions)
    add_options(parser.add_argument_group("reading a corpus"), CorpusOptions)


def main(inputs: list[str], live: bool, sample_rate: int | None, **options: Any) -> int:
    if live:
        from harken.cli.live import transcribe_live

        return transcribe_live(inputs, sample_rate, options)
    if sample_rate is not None:
        raise UsageError("--sample-rate is for the raw audio of --live; a file states its own sample rate")
    from harken.kernels.memory import reuse_memory
    from harken.recognize.batch import transcribe_files

    reuse_memory()
    with progress_bar("Transcribing", printing=options["output"] in (None, "-")) as progress:
        summary = transcribe_files(expand_wildcards(inputs), report=say, progress=progress, **options)
    if summary.skipped:
        say(f"skipped {summary.skipped} finished earlier; --overwrite does them again")
    return 1 if summary.errors else 0
