"""List, or drop, the training rows on which a model makes too many errors. Never filter a dev or test set."""

import argparse
from typing import Any

from harken.cli.arguments import add_corpus, add_options
from harken.cli.terminal import progress_bar, say
from harken.options import FilterOptions, ModelOptions, SearchOptions, TranscribeOptions
from harken.text.display import format_count, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="OUT.jsonl", help="write the other rows here")
    add_options(parser, FilterOptions, ModelOptions, TranscribeOptions)
    add_options(parser.add_argument_group("searching"), SearchOptions)
    add_corpus(parser)


def main(**options: Any) -> int:
    from harken.corpus.problems import summarize_problems
    from harken.recognize.filtering import filter_corpus

    with progress_bar("Filtering") as progress:
        result = filter_corpus(progress=progress, **options)
    for utterance, rate, heard in sorted(result.dropped, key=lambda dropped: -dropped.error_rate):
        lines = f"{utterance.id}: {rate:.0f}%", f"  text:  {utterance.text}", f"  heard: {heard}"
        print(*map(printable, lines), sep="\n")
    for message in summarize_problems([*result.warnings, *result.problems]):
        say(message)
    say(f"over {options['max_wer']:g}%: {format_count(len(result.dropped), 'row')}; others: {len(result.kept):,}")
    if options["output"] and not result.kept:
        say(f"{options['output']}: was not written, because no row was kept")
        return 1
    return 1 if result.problems else 0
