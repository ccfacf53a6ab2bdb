"""Whole-process time of `harken score` against jiwer, and of reading ever longer manifests."""

import argparse
import json
import random
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from common import HARKEN, race, run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path, help="plain sentences, one a line; errors are put in at random")
arguments = parser.parse_args()

JIWER = """
import jiwer, json, sys
found = jiwer.process_words(*(open(path, encoding="utf-8").read().splitlines() for path in sys.argv[1:]))
print(json.dumps({"errors": found.substitutions + found.deletions + found.insertions}))
"""
sentences = [line.split() for line in arguments.text.read_text("utf-8").splitlines() if len(line.split()) > 2]
vocabulary, rng = [word for sentence in sentences for word in sentence], random.Random(0)


def garbled(words):
    """About one word in ten is replaced, dropped or followed by another."""
    for word in words:
        chance = rng.random()
        yield from [word] if chance > 0.1 else [word, rng.choice(vocabulary)][int(chance * 30) :][: 1 + (chance < 0.03)]


def compare(title, references, folder):
    paths = folder / "ref.txt", folder / "hyp.txt"
    for path, lines in zip(paths, (references, map(garbled, references)), strict=True):
        path.write_text("".join((" ".join(words) or "a") + "\n" for words in lines), "utf-8")
    score = [*HARKEN, "score", *paths, "--json"]
    commands = {"harken": score, "harken, not normalised": [*score, "--normalize", "none"]}
    runs = race(commands | {"jiwer": [sys.executable, "-c", JIWER, *paths]}, 3)
    print(title)
    for name, result in runs.items():
        figures = f"{result.peak_megabytes:.0f} MB, {json.loads(result.output)['errors']} errors"
        print(f"  {name:23}{result.seconds:6.2f} s, {runs['jiwer'].seconds / result.seconds:.2f}x jiwer, {figures}")


with tempfile.TemporaryDirectory() as scratch:
    compare("100,000 utterances", list(islice(cycle(sentences), 100_000)), Path(scratch))
    compare("Two documents of 100,000 words", [list(islice(cycle(vocabulary), 100_000))], Path(scratch))
    Path(scratch, "a.wav").touch()
    for count in (100_000, 1_000_000):
        with Path(scratch, "rows.jsonl").open("w") as file:
            for number, words in enumerate(islice(cycle(sentences), count)):
                row = {"id": number, "audio_filepath": "a.wav", "duration": 5, "text": " ".join(words)}
                print(json.dumps(row), file=file)
        result = run(*HARKEN, "data", "convert", file.name, "-o", Path(scratch, "out.jsonl"))
        print(f"Converting {count:,} rows: {result.seconds:.1f} s, {result.peak_megabytes:.0f} MB")
