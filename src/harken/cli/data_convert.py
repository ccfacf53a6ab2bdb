"""Write a corpus as a JSONL manifest, a Kaldi data directory or Lhotse manifests."""

import argparse
from typing import Any

from harken.cli.arguments import add_corpus, add_options
from harken.cli.terminal import progress_bar, say
from harken.options import ConvertOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_corpus(parser)
    parser.add_argument("-o", "--output", required=True, metavar="PATH", help="a .jsonl file or, with --to, a folder")
    add_options(parser, ConvertOptions)


def main(corpus: str, output: str, **options: Any) -> int:
    from harken.corpus.convert import convert_corpus
    from harken.corpus.problems import summarize_problems

    with progress_bar("Converting") as progress:
        result = convert_corpus(corpus, output, progress=progress, **options)
    for line in summarize_problems(result.problems):
        say(line)
    noun = "utterance" if result.written == 1 else "utterances"
    say(f"wrote {result.written:,} {noun} to {output}" if result.written else "no row could be written")
    return 1 if result.problems else 0
