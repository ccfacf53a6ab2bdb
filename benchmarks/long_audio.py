"""Time, peak memory and lost words when a corpus is joined into single files of growing length."""

import argparse
import tempfile
from pathlib import Path

from common import HARKEN, errors, first, join, run, text, utterances

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="English utterances with text")
parser.add_argument("--minutes", type=float, nargs="+", default=[6, 60, 180], help="0 is the whole corpus, once")
arguments, options = parser.parse_known_args()

corpus = utterances(arguments.corpus)
run(*HARKEN, "transcribe", corpus[0].audio, *options)  # Fills every cache.
for minutes in arguments.minutes:
    rows = list(first(corpus, 60 * minutes)) if minutes else corpus
    with tempfile.TemporaryDirectory() as scratch:
        seconds = join(rows, path := Path(scratch, "long.flac"))
        result = run(*HARKEN, "transcribe", path, "-f", "jsonl", *options)
    scored = errors([" ".join(map(text, rows))], result.texts)
    lost = max((p.ref_end_idx - p.ref_start_idx for p in scored.alignments[0] if p.type == "delete"), default=0)
    print(
        f"{seconds / 60:.0f} minutes: {result.seconds:.1f} s, {seconds / result.seconds:.1f}x real time, "
        f"{result.peak_megabytes:.0f} MB, WER {100 * scored.wer:.2f}, at most {lost} words lost in a row"
    )
