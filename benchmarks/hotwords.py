"""Rare words that are missed, and WER, with each utterance's own hotwords and with one long list for all."""

import argparse
import json
import random
from pathlib import Path

from common import errors, text, utterances

import harken
from harken.scoring.alignment import steps

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus")
parser.add_argument("lists", type=Path, help="Le et al.'s TSV: id, text, its rare words, its biasing words")
parser.add_argument("-m", "--model", default="auto")
arguments = parser.parse_args()

cells = [line.split("\t") for line in arguments.lists.read_text().splitlines()]
rare, own = ({row[0]: json.loads(row[column]) for row in cells} for column in (2, 3))
rows, model = utterances(arguments.corpus), harken.load(arguments.model)
wanted = sorted({word for row in rows for word in rare[row.id]})
others = sorted({word for words in own.values() for word in words} - set(wanted))
shared = wanted + random.Random(0).sample(others, 1000 - len(wanted))

for title, lists in {"none": {}, "own lists": own, "1,000 words": dict.fromkeys(own, shared)}.items():
    options = (harken.options.TranscribeOptions(hotwords=lists.get(row.id)) for row in rows)
    texts = [result.text for result in model.run(zip((row.recording() for row in rows), options, strict=True))]
    found = [
        step.kind == "correct"
        for row, heard in zip(rows, texts, strict=True)
        for step in steps(harken.normalize(text(row)).split(), harken.normalize(heard).split())
        if step.reference in rare[row.id]
    ]
    print(f"{title:12} missed {found.count(False)} of {len(found)}, WER {100 * errors(map(text, rows), texts).wer:.2f}")
