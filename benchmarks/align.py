"""The share of words that `harken align` puts inside their own utterance, also with a paragraph removed."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from common import HARKEN, first, join, run, text, utterances

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="consecutive utterances, with durations")
parser.add_argument("--minutes", type=float, default=20)
parser.add_argument("-m", "--model", default="auto")
arguments = parser.parse_args()

rows = list(first(utterances(arguments.corpus), 60 * arguments.minutes))
with tempfile.TemporaryDirectory() as scratch:
    audio, typed = Path(scratch, "all.flac"), Path(scratch, "all.txt")
    edges = np.cumsum([0, *(join([row], audio) for row in rows)])
    join(rows, audio)
    everything, paragraph = range(len(rows)), range(len(rows) // 2, len(rows) // 2 + 5)
    for title, kept in {
        "whole": everything,
        "less five utterances": [i for i in everything if i not in paragraph],
    }.items():
        typed.write_text("\n".join(text(rows[i]) for i in kept))
        result = run(*HARKEN, "align", audio, typed, "-m", arguments.model)
        times = [[word["start"], word["end"]] for s in json.loads(result.output)["segments"] for word in s["words"]]
        owners = np.array([i for i in kept for _ in text(rows[i]).split()])
        astray = owners[np.searchsorted(edges, np.mean(times, 1)) - 1 != owners]
        print(f"{title}: {len(astray)} of {len(owners)} words astray, in utterances {sorted(set(astray.tolist()))}")
        print(f"  {result.seconds:.1f} s, {result.peak_megabytes:.0f} MB")
