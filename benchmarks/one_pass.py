"""One pass against chunks, on utterances that are joined into one recording: time, memory and WER."""

import argparse
import json
import tempfile
from pathlib import Path

from common import HARKEN, errors, first, join, run, text, utterances

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus")
parser.add_argument("--minutes", type=float, nargs="+", default=[15, 60])
parser.add_argument("--modes", nargs="+", default=["chunks", "one-pass"], choices=["chunks", "one-pass", "global"])
arguments = parser.parse_args()
FLAGS = {"chunks": [], "one-pass": ["--one-pass"], "global": ["--one-pass", "--global-token"]}
for minutes in arguments.minutes:
    rows = list(first(utterances(arguments.corpus), 60 * minutes))
    with tempfile.TemporaryDirectory() as folder:
        seconds = join(rows, path := Path(folder, "long.flac"))
        for mode in arguments.modes:
            result = run(*HARKEN, "transcribe", path, "-f", "json", *FLAGS[mode])
            heard = json.loads(result.output)
            rate = 100 * errors([" ".join(map(text, rows))], [heard["text"]]).wer
            figures = f"{result.seconds:.1f} s, {result.peak_megabytes:.0f} MB, WER {rate:.2f}"
            print(f"{seconds / 60:.0f} min, {mode}: {figures}, longest pass {heard['longest_pass']:.0f} s", flush=True)
