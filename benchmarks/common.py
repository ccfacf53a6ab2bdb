"""Timing whole processes, and making inputs from any corpus."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import cycle

import jiwer
import soundfile
from whisper_normalizer.english import EnglishTextNormalizer

import harken

HARKEN = [sys.executable, "-m", "harken"]


@dataclass
class Run:
    seconds: float
    peak_megabytes: float
    output: str

    @property
    def texts(self):
        return [json.loads(line)["pred_text"] for line in self.output.splitlines()]


def run(*command):
    # A child starts with its parent's peak memory, so a small process in between does the measuring.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[2:], check=True); "
        "open(sys.argv[1], 'w').write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))"
    )
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-Sc", measure, peak.name, *map(str, command)], text=True)
        return Run(time.perf_counter() - start, int(peak.read()) / (1e6 if sys.platform == "darwin" else 976.6), output)


def race(commands, repeats):
    """Each named command's median run. They take turns, so that a drifting machine treats them alike."""
    rounds = [{name: run(*command) for name, command in commands.items()} for _ in range(repeats)]
    return {name: sorted((each[name] for each in rounds), key=lambda r: r.seconds)[repeats // 2] for name in commands}


def utterances(corpus):
    rows = list(harken.read_corpus(corpus))
    if errors := [str(row) for row in rows if isinstance(row, harken.RowError)]:
        sys.exit("\n".join(errors))
    return rows


def join(rows, path):
    """Write the utterances end to end as 16 kHz FLAC, and return its seconds."""
    with soundfile.SoundFile(path, "w", 16000, 1) as file:
        for row in rows:
            for block in row.recording().blocks():
                file.write(block.clip(-1, 1))
        return file.frames / 16000


def first(rows, seconds):
    """As many utterances as last `seconds`, starting over if there are too few."""
    for row in cycle(rows):
        yield row
        seconds -= row.duration or sum(map(len, row.recording().blocks())) / 16000
        if seconds <= 0:
            return


def write_manifest(paths, manifest):
    manifest.write_text("".join(json.dumps({"audio_filepath": os.fspath(path)}) + "\n" for path in paths))
    return manifest


def errors(references, hypotheses):
    """jiwer's alignment, after Whisper's English normaliser."""
    normalize = EnglishTextNormalizer()
    return jiwer.process_words(list(map(normalize, references)), list(map(normalize, hypotheses)))


def text(row):
    return row.text or ""
