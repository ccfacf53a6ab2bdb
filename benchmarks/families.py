"""Whole-process time of Whisper on one long file, and of wav2vec2 on its clips, each against its peers."""

import argparse
import sys
import tempfile
from pathlib import Path

from common import HARKEN, errors, first, join, race, text, utterances, write_manifest

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="English utterances with text")
parser.add_argument("--model", default="openai/whisper-small", help="a Whisper or wav2vec2 model's Hugging Face id")
parser.add_argument("--beam-size", default=1)
parser.add_argument("--minutes", type=float, default=6)
parser.add_argument("--repeats", type=int, default=3)
arguments = parser.parse_args()
is_whisper, beam = "whisper" in arguments.model, ["--beam-size", arguments.beam_size]


def commands(paths):
    manifest, script = write_manifest(paths, paths[0].with_suffix(".jsonl")), Path(__file__).with_name("peers.py")
    peers = ["faster-whisper"] if is_whisper else ["transformers", "onnxruntime"]
    ours = [*HARKEN, "transcribe", manifest, "-f", "jsonl", "-m", arguments.model, "-l", "en", "--device", "cpu", *beam]
    return {"harken": ours} | {peer: [sys.executable, script, peer, arguments.model, manifest, *beam] for peer in peers}


with tempfile.TemporaryDirectory() as scratch:
    rows = list(first(utterances(arguments.corpus), 60 * arguments.minutes))
    groups = [rows] if is_whisper else [[row] for row in rows]
    paths = [Path(scratch, f"{number}.flac") for number in range(len(groups))]
    seconds = sum(map(join, groups, paths, strict=True))
    join(rows[:1], short := Path(scratch, "short.flac"))
    race(commands([short]), 1)  # Fills every cache.
    runs = race(commands(paths), arguments.repeats)
for name, run in runs.items():
    wer = 100 * errors([" ".join(map(text, group)) for group in groups], run.texts).wer
    figures = f"{seconds / run.seconds:.1f}x real time, {run.peak_megabytes:.0f} MB, WER {wer:.2f}"
    print(f"{name:15}{run.seconds:7.2f} s, {run.seconds / runs['harken'].seconds:.2f} times harken's, {figures}")
