"""Whole-process time of `harken transcribe` and of its peer, on one short clip, on many, and on one long file."""

import argparse
import sys
import tempfile
from pathlib import Path

import soundfile
from common import HARKEN, errors, first, join, race, text, utterances, write_manifest
from platformdirs import user_cache_path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="English utterances of up to about 30 s")
parser.add_argument("--minutes", type=float, default=30)
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument(
    "--peer", type=Path, default=user_cache_path("harken-benchmarks") / "onnx", help="its model's folder"
)
arguments = parser.parse_args()


def compare(title, paths, seconds, references=()):
    manifest = write_manifest(paths, paths[0].with_suffix(".jsonl"))
    commands = {
        "harken": [*HARKEN, "transcribe", manifest, "-f", "jsonl", "--device", "cpu"],
        "onnx-asr": [sys.executable, Path(__file__).with_name("onnx_peer.py"), arguments.peer, manifest],
    }
    if seconds < 10:
        peers = Path(__file__).with_name("peers.py")
        commands["transformers"] = [sys.executable, peers, "transformers", "nvidia/parakeet-tdt-0.6b-v3", manifest]
        commands["harken --help"] = [*HARKEN, "--help"]
        race(commands, 1)  # Fills every cache.
    runs = race(commands, arguments.repeats)
    print(f"{title}: harken is {runs['onnx-asr'].seconds / runs['harken'].seconds:.2f} times as fast")
    for name, run in runs.items():
        wer = f", WER {100 * errors(references, run.texts).wer:.2f}" if any(references) else ""
        print(
            f"  {name:14}{run.seconds:7.2f} s, {seconds / run.seconds:.1f}x real time, {run.peak_megabytes:.0f} MB{wer}"
        )


with tempfile.TemporaryDirectory() as scratch:
    rows, short = list(first(utterances(arguments.corpus), 60 * arguments.minutes)), Path(scratch, "short.flac")
    clips = [Path(scratch, f"{number}.flac") for number in range(len(rows))]
    total = sum(join([row], clip) for row, clip in zip(rows, clips, strict=True))
    join(first(rows, 5), short)
    soundfile.write(short, soundfile.read(short, 5 * 16000)[0], 16000)
    compare("One 5 s clip", [short], 5)
    compare(f"{len(rows)} clips, {total / 60:.0f} minutes", clips, total, list(map(text, rows)))
    join(rows, long := Path(scratch, "long.flac"))
    compare("The same as one file", [long], total, [" ".join(map(text, rows))])
