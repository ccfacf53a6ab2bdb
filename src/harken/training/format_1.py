"""Resuming a run of format 1, which stored its corpora in `training/` and identified them by their rows alone."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from harken.corpus.reading import rows_with_audio
from harken.corpus.rows import Row
from harken.errors import UsageError
from harken.options import CorpusOptions
from harken.training.checkpoints import is_sound_tensor_file
from harken.training.examples import Example
from harken.training.integrity import digest

_EXAMPLES_NAME = re.compile(r"(train-\d+|dev|noise)\.jsonl")
_OTHER_CORPUS_FILE_NAME = re.compile(r"(train(-\d+)?|noise)\.npy|dev\.json|\d+-(train|dev)\.jsonl|\.lock")
_DURATION_TOLERANCE_SECONDS = 0.25  # Format 1 read durations from headers; they are now decoded.
_BUDGET_FACTOR = 1.25
_BUDGET_MARGIN_MINUTES = 0.5


def is_format_1(signature: dict[str, Any] | None) -> bool:
    return signature is not None and signature["format_version"] == 1


def hash_rows(corpus: str, options: CorpusOptions) -> str:
    """Return the fingerprint that format 1 stored for `corpus`."""
    return digest(row.fields if isinstance(row, Row) else row.cause for row in rows_with_audio(Path(corpus), options))


def estimate_max_minutes(elapsed_minutes: float) -> float:
    """Return an upper bound of the `max_minutes` of a run that the clock ended. Format 1 did not store it."""
    return _BUDGET_FACTOR * elapsed_minutes + _BUDGET_MARGIN_MINUTES


def check_durations(work_directory: Path, data_directory: Path) -> None:
    """Raise UsageError if the audio of a row in `data_directory` has another duration than the run recorded."""
    for path in _list_files(work_directory, _EXAMPLES_NAME):
        stored_seconds = {_get_row_key(example): example.seconds for example in _read_examples(path)}
        for example in _read_examples(data_directory / path.name):
            expected_seconds = stored_seconds.get(_get_row_key(example), example.seconds)
            if abs(example.seconds - expected_seconds) > _DURATION_TOLERANCE_SECONDS:
                raise UsageError(
                    f"{work_directory.parent}: holds a run with other audio ({example.audio} lasted "
                    f"{expected_seconds:.2f} s); give a new directory, or --overwrite to replace that run"
                )


def find_unreadable_files(paths: Iterable[Path]) -> list[Path]:
    """Return the JSON and safetensors files among `paths` that cannot be parsed. Format 1 has no checksums for them."""
    unreadable_paths = []
    for path in paths:
        try:
            if path.suffix == ".json":
                json.loads(path.read_bytes())
            elif path.suffix == ".safetensors" and not is_sound_tensor_file(path):
                unreadable_paths.append(path)
        except ValueError:
            unreadable_paths.append(path)
    return unreadable_paths


def remove_corpus_files(work_directory: Path) -> None:
    """Remove the transcripts, paths and audio that format 1 stored in `work_directory`."""
    paths = [*_list_files(work_directory, _EXAMPLES_NAME), *_list_files(work_directory, _OTHER_CORPUS_FILE_NAME)]
    if paths:
        shutil.rmtree(work_directory / "audio", ignore_errors=True)
    for path in paths:
        path.unlink()


def _list_files(directory: Path, name_pattern: re.Pattern[str]) -> list[Path]:
    return [path for path in directory.glob("*") if name_pattern.fullmatch(path.name)]


def _get_row_key(example: Example) -> tuple[object, ...]:
    return os.path.basename(example.audio), example.line, example.offset, example.channel, example.text


def _read_examples(path: Path) -> Iterator[Example]:
    """Yield the examples on the undamaged lines of `path`."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError, TypeError):
                yield Example(*json.loads(line))
