"""Whole-process time of the default model's modified beam search against greedy search."""

import argparse

from common import HARKEN, errors, race, text, utterances

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus")
parser.add_argument("--repeats", type=int, default=3)
arguments = parser.parse_args()

greedy = [*HARKEN, "transcribe", arguments.corpus, "-f", "jsonl"]
runs = race({"greedy": greedy, "beam 4": [*greedy, "--search=modified-beam", "--beam-size=4"]}, arguments.repeats)
for name, run in runs.items():
    wer = 100 * errors(map(text, utterances(arguments.corpus)), run.texts).wer
    print(f"{name:8}{run.seconds:7.2f} s ({run.seconds / runs['greedy'].seconds:.2f}x), WER {wer:.2f}")
