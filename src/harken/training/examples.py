"""Corpus rows that are ready for training, and their index."""

import json
import os
import unicodedata
from array import array
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harken.audio.recording import Recording
from harken.errors import RowError


class Example(NamedTuple):
    audio: str
    offset: float | None
    seconds: float
    channel: int | None
    label: str
    """What the model is to write."""
    text: str
    """What it is scored against."""
    language: str | None
    file: str
    line: int

    def recording(self) -> Recording:
        length = None if self.offset is None else self.seconds
        return Recording(self.audio, offset=self.offset or 0, length=length, channel=self.channel)

    def error(self, kind: str, cause: str) -> RowError:
        return RowError(self.file, self.line, kind, f"{os.path.basename(self.audio)} {cause}")


class SkippedRow(NamedTuple):
    """The fields of a RowError, and the name of the row's audio file if it is known."""

    file: str
    line: int
    kind: str
    cause: str
    audio_name: str

    @classmethod
    def from_error(cls, error: RowError, audio: str = "") -> SkippedRow:
        return cls(str(error.file), error.line, error.kind, error.cause, os.path.basename(audio))

    def to_error(self) -> RowError:
        return RowError(self.file, self.line, self.kind, self.cause)

    def format_public_line(self) -> str:
        """Return a description without the directory and the cause, which may quote a transcript or a path."""
        location = os.path.basename(self.file) + (f":{self.line}" if self.line else "")
        return f"{location}: {self.kind}" + (f" ({self.audio_name})" if self.audio_name else "")


@dataclass
class Examples:
    """A file with one Example on each line."""

    path: Path
    index: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """(examples, 2): the byte offset and the milliseconds of each example that `select` accepted."""

    def __iter__(self) -> Iterator[Example]:
        with self.path.open("rb") as file:
            yield from (Example(*json.loads(line)) for line in file)

    def at(self, byte_offset: int) -> Example:
        with self.path.open("rb") as file:
            file.seek(byte_offset)
            return Example(*json.loads(file.readline()))

    def select(self, validate: Callable[[Example], RowError | None]) -> list[SkippedRow]:
        """Index the examples for which `validate` returns no error, and return the others."""
        index = array("q")
        skipped_rows = []
        byte_offset = 0
        with self.path.open("rb") as file:
            for line in file:
                example = Example(*json.loads(line))
                if error := validate(example):
                    skipped_rows.append(SkippedRow.from_error(error, example.audio))
                else:
                    index.extend([byte_offset, round(1000 * example.seconds)])
                byte_offset += len(line)
        self.index = np.array(index, np.int64).reshape(-1, 2)
        return skipped_rows


def find_unknown_marks(label: str, alphabet: Container[str]) -> list[str]:
    """Return each punctuation mark, symbol and modifier letter in `label` that is not in a model's `alphabet`."""
    unknown = (character for character in label if character != " " and character not in alphabet)
    return [mark for mark in unknown if unicodedata.category(mark).startswith(("P", "S", "Lm"))]


def remove_marks(label: str, marks: list[str]) -> str:
    """Return `label` with a word boundary in place of each of `marks`."""
    return " ".join(label.translate(dict.fromkeys(map(ord, marks), " ")).split()) if marks else label


def ctc_frames(tokens: list[int]) -> int:
    """Equal neighbours need a blank between them."""
    return len(tokens) + int(np.count_nonzero(np.diff(tokens) == 0))


def too_long(example: Example, longest: float) -> RowError | None:
    cause = f"lasts {example.seconds:.1f} s, and the limit is {longest:g}"
    return example.error("too long", cause) if example.seconds > longest else None


def too_many(example: Example, tokens: list[int], needed: int, room: int, unit: str) -> RowError | None:
    cause = f"has {len(tokens)} labels, but only {max(room, 0)} {unit}"
    return example.error("too many labels", cause) if needed > room else None
