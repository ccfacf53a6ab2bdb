"""What every reader yields: rows as their file has them, before any audio is looked for."""

import logging
import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from harken.corpus.columns import Columns, find_column
from harken.corpus.times import TimeUnit, parse_seconds, parse_time_column
from harken.errors import RowError

AUDIO_SUFFIXES = frozenset(
    "." + suffix
    for suffix in """
    3g2 3gp 3gpp aac ac3 aif aifc aiff amr ape asf au avi awb caf dss dts eac3 flac flv gsm m2ts m4a m4b m4v mka mkv mov
    mp2 mp3 mp4 mpeg mpg mpga mts mxf oga ogg ogv opus qta ra rf64 rm sph spx ts tta vob voc w64 wav wave weba webm wma
    wmv wv""".split()
)
_MILLISECOND_ROLES = {"offset": "offset_ms", "end": "end_ms", "duration": "duration_ms"}
_MAX_SECONDS = 1e9
_UNTIL_END = -1
"""Kaldi's end time for a segment that lasts until the end of the audio."""


class Command(str):
    """In place of an audio path: an operation that produces the audio file, which `Utterance.run` performs.

    It is a shell command that writes to its standard output, unless it is of the subclass `EmbeddedAudio`.
    """


class Row(NamedTuple):
    file: Path
    line: int
    fields: dict[str, Any]
    columns: Columns = {}  # noqa: RUF012
    """A role that is not here is found under its own name."""

    def get(self, role: str) -> Any:
        return self.fields.get(self.columns.get(role, role))

    def value(self, name: str) -> Any:
        """Like `get`, for a role or a column as a user typed it."""
        value = self.get(name)
        if value is None and name not in self.columns and (column := find_column(self.fields, name)):
            return self.fields[column]
        return value

    def label(self, name: str) -> str | None:
        """A value as text; None if it is blank."""
        value = self.value(name)
        return None if value is None else str(value).strip() or None

    @property
    def audio(self) -> str:
        """The path as written, or a Command."""
        value = self.get("audio_filepath")
        value = value.get("path") if isinstance(value, dict) else value
        return value if isinstance(value, Command) else "" if value is None else str(value).strip()

    def get_written_audio(self) -> str:
        """Return `audio`. A sheet without that column names its files by id, or is named after its one recording."""
        if (audio := self.audio) or not self.columns or "audio_filepath" in self.columns:
            return audio
        if "id" not in self.columns and self.get_time_column("offset"):
            return self.file.stem
        return self.label("id") or ""

    def get_time_column(self, role: str) -> str | None:
        """Return the name of the field that holds the time `role`, in any unit, or None if the row has none."""
        columns = self.columns
        if role in columns:
            return columns[role]
        if (name := columns.get(_MILLISECOND_ROLES[role])) is not None:
            return name
        return role if role in self.fields and role not in columns.values() else None

    def has_length_column(self) -> bool:
        """Return whether the row has a field for an end time or a duration."""
        return bool(self.get_time_column("end") or self.get_time_column("duration"))

    def has_blank_time(self, role: str) -> bool:
        """Return whether the row has a field for the time `role`, but no value in it."""
        name = self.get_time_column(role)
        return name is not None and _is_blank(self.fields.get(name))

    def seconds(self, role: str) -> float | None:
        """Return `offset`, `end` or `duration` in seconds, or None if it is blank. Raise RowError if it is no time."""
        name = self.get_time_column(role)
        if name is None:
            return None
        value = self.fields.get(name)
        if name == role and type(value) is float and 0 <= value < _MAX_SECONDS:  # A NeMo manifest needs no parsing.
            return value
        if _is_blank(value):
            return None
        column = parse_time_column(name)
        try:
            seconds = parse_seconds(value, column.unit if column else TimeUnit.SECONDS)
        except ValueError, OverflowError:
            seconds = _MAX_SECONDS
        if 0 <= seconds < _MAX_SECONDS:
            return seconds
        if role != "offset" and (seconds == _UNTIL_END or str(value).strip() == str(_UNTIL_END)):
            return None
        raise self.error("bad time", f"the {name} {value!r:.40} is not a time in seconds")

    def error(self, kind: str, cause: str) -> RowError:
        return RowError(str(self.file), self.line, kind, cause)


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def place(file: Path, line: int, seen_from: Row) -> str:
    """Where an earlier row is, for a message about a later one."""
    return f"on line {line}" if line and file == seen_from.file else f"in {file}" + f":{line}" * bool(line)


type Rows = Iterator[Row | RowError]


def warn_once(path: Path, message: str) -> None:
    """Log `message` about the corpus file `path` once, though one command may read that file several times."""
    _log_warning(f"{path}: {message}", os.path.abspath(path), path.stat().st_mtime_ns)


@lru_cache(1024)
def _log_warning(message: str, *_file_version: object) -> None:
    logging.getLogger("harken").warning("%s", message)


def without_extension(path: str) -> str:
    stem, dot, suffix = path.rpartition(".")
    return stem if stem and (dot + suffix).lower() in AUDIO_SUFFIXES else path


def is_audio(name: str) -> bool:
    return without_extension(name) != name
