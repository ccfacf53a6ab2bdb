"""A corpus of four phrases of the sample, and helpers for runs on it."""

import json
import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from safetensors.torch import load_file

from harken.training.loop import Trainer
from support.media import write

CLIPS = [
    (0, 1.3, "The morning train"),
    (1.3, 2, "left the station"),
    (2, 3.5, "a few minutes late"),
    (3.6, 5.6, "nobody on board"),
]
NO_AUGMENTATION = "speeds=1", "band_masks=0", "time_masks=0", "stretch=0", "band_warp=0", "colour=0", "dropout=0"
# The released runs in tests/released were made with these settings.
_SMALLEST_SETTINGS = "width=16", "encoder.layers=1", "bands=16", "steps=12", "validations=3", "average=2"


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_corpus(speech, texts=None):
    """Write `CLIPS`, with other `texts` if given, and their manifest a.jsonl. Return its rows."""
    texts = texts or [text for _, _, text in CLIPS]
    rows = [{"audio_filepath": f"{index}.wav", "text": text} for index, text in enumerate(texts)]
    for row, (start, end, _) in zip(rows, CLIPS, strict=True):
        write(row["audio_filepath"], speech[int(16000 * start) : int(16000 * end)])
    write_jsonl("a.jsonl", rows)
    return rows


def build_command(*settings, output="out", train="a.jsonl", dev="a.jsonl"):
    """Return the arguments of a run of the smallest network."""
    changes = [f"--set={setting}" for setting in (*_SMALLEST_SETTINGS, *settings)]
    corpora = [f"--train={train}", f"--dev={dev}"]
    return ["train", "tdnn-lstm", "--size=tiny", "--device=cpu", "--threads=1", *corpora, "-o", output, *changes]


def read_result(directory="out"):
    return json.loads(Path(directory, "training/result.json").read_text())


def read_last_weights(directory="out"):
    return load_file(f"{directory}/training/step-{read_result(directory)['steps']}.safetensors")


def read_files(directory):
    """Return the content of every file below `directory`, hidden ones included, by relative path."""
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def find_leaks(directory, texts):
    """Return the files below `directory` that contain one of `texts` or the working directory's path."""
    files = read_files(directory)
    assert files
    forms = [form for text in (*texts, os.getcwd()) for form in (text, text.lower(), json.dumps(text)[1:-1])]
    return sorted(name for name, content in files.items() if any(form.encode() in content for form in forms))


@contextmanager
def interrupt_at_step(step):
    """Raise KeyboardInterrupt in place of the update that follows `step`."""
    original_step = Trainer.step

    def step_or_interrupt(trainer, group):
        if trainer.state.step == step:
            raise KeyboardInterrupt
        original_step(trainer, group)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "step", step_or_interrupt)
        yield


def select_last_snapshot(monkeypatch):
    """Make the last snapshot the best, for a random network that a few steps do not improve."""
    monkeypatch.setattr("harken.training.state.State.best", property(lambda state: state.history[-1]))
