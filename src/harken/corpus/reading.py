"""From any corpus to utterances."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from harken.corpus import sheets
from harken.corpus.layouts import read_rows
from harken.corpus.locate import Locator
from harken.corpus.resolver import AudioResolver
from harken.corpus.rows import Command, Row, place, without_extension
from harken.corpus.utterance import Utterance
from harken.errors import InputError, RowError, UsageError
from harken.files import extension, read_lines
from harken.options import CorpusOptions

_TICK_RATES = (1000, 8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)


def read_corpus(path: str | os.PathLike[str], **options: Any) -> Iterator[Utterance | RowError]:
    """Each utterance in order, or what is wrong with its row. `options` are the fields of `CorpusOptions`."""
    settings = CorpusOptions(**options)
    reader = Reader(settings)
    for row in rows_with_audio(Path(path), settings):
        yield reader.read(row) if isinstance(row, Row) else row


def rows_with_audio(path: Path, options: CorpusOptions) -> Iterable[Row | RowError]:
    """A corpus's rows. One complaint is enough if it is empty, or has no column for audio."""
    row = None
    for number, row in enumerate(read_rows(path, options)):
        if isinstance(row, Row) and row.columns and "audio_filepath" not in row.columns and "id" not in row.columns:
            written_path = row.get_written_audio()
            if not number and not (written_path and Locator(options.audio_dir).find(written_path, row.file)):
                raise InputError(f"{row.file}: name the audio's column with --audio-column: {', '.join(row.fields)}")
            if written_path:
                row.fields["audio_filepath"] = written_path
        yield row
    if row is None:
        raise InputError(f"{path}: holds no recordings")


class Reader:
    """Makes utterances of one corpus's rows, and remembers their ids."""

    def __init__(self, options: CorpusOptions, need_audio: bool = True, need_unique_ids: bool = True) -> None:
        self._options, self._need_audio, self._need_unique_ids = options, need_audio, need_unique_ids
        self._resolver = AudioResolver(options)
        self._pattern = NamePattern(options.name_pattern)
        self._places: dict[str, tuple[Path, int]] = {}

    def read(self, row: Row) -> Utterance | RowError:
        try:
            return self._utterance(row)
        except RowError as error:
            return error.with_traceback(None)

    def _utterance(self, row: Row) -> Utterance:
        offset, duration = self._get_span(row)
        channel = row.fields.get("channel_selector")
        channel_index = int(channel) if channel is not None and str(channel).isdecimal() else None
        if channel_index is None and channel not in (None, "", "average"):
            raise row.error("broken line", f"channel_selector must be one channel's number, not {channel!r:.40}")
        given = _label(row, "id")
        if given:
            self._claim(given, row)
        audio = self._resolver.resolve_audio(row, must_exist=self._need_audio)
        row = self._pattern.apply(row, given or "" if isinstance(audio, Command) else audio)
        labels = _label(row, "speaker"), _label(row, "dialect"), _label(row, "language")
        name = given or self._derived_id(row, audio, offset)
        return Utterance(row, name, audio, self._text(row), offset, duration, channel_index, *labels)

    def _get_span(self, row: Row) -> tuple[float | None, float | None]:
        """Return the offset and the duration of `row` in seconds. The offset is None for a whole recording."""
        offset = row.seconds("offset")
        duration = row.seconds("duration")
        end = row.seconds("end")
        if offset is None and row.has_blank_time("offset"):
            if end is not None and duration is not None and duration <= end:
                return round(end - duration, 6), duration
            if end is not None or self._resolver.is_segmented(row):
                raise row.error("bad time", "the start time is empty; write 0 for the start of the audio")
        if offset is not None and duration is None and row.has_blank_time("end"):
            raise row.error("bad time", "the end time is empty; write -1 for the end of the audio")
        if offset is not None and not row.has_length_column() and extension(row.file) in sheets.SUFFIXES:
            end = self._resolver.find_next_start(row, offset)
        if end is not None:
            offset = offset or 0.0
            ticks_per_second = _infer_tick_rate(end - offset, duration)
            duration = round((end - offset) / ticks_per_second, 6)
            offset /= ticks_per_second
        if offset is not None and duration is not None and duration <= 0:
            raise row.error("bad time", "the segment does not end after it starts")
        return offset, duration

    def _claim(self, name: str, row: Row) -> None:
        if name in self._places and self._need_unique_ids:
            raise row.error("duplicate id", f"the id {name} is also {place(*self._places[name], row)}")
        self._places[name] = row.file, row.line

    def _derived_id(self, row: Row, audio: str, offset: float | None) -> str:
        """The audio file's name; if that is taken, with its folder, and then with a number."""
        folder, file = os.path.split(audio)
        name = stem = segment_name(without_extension(file), offset)
        if name in self._places:
            name = f"{os.path.basename(folder)}-{stem}".lstrip("-")
        if name in self._places:
            name = f"{stem}-{len(self._places) + 1}"
        self._places[name] = row.file, row.line
        return name

    def _text(self, row: Row) -> str | None:
        text = row.get("text")
        if text is None and (file := row.fields.get("text_filepath")):
            try:
                return " ".join(read_lines(row.file.parent / str(file), self._options.encoding)).strip()
            except InputError as error:
                raise row.error("broken file", str(error)) from error
        if isinstance(text, list | dict):
            raise row.error("broken line", "the text is not a string")
        return None if text is None else str(text)


def _infer_tick_rate(span: float, duration_seconds: float | None) -> int:
    """Return how many units of `span` make a second. SpeechBrain gives start and stop in samples, beside a duration."""
    if not duration_seconds:
        return 1
    return next((rate for rate in _TICK_RATES if math.isclose(span / rate, duration_seconds, rel_tol=0.02)), 1)


def segment_name(stem: str, offset: float | None) -> str:
    return stem if offset is None else f"{stem}_{round(offset * 1000):08}"


def _label(row: Row, role: str) -> str | None:
    value = row.fields.get(row.columns.get(role, role))  # Row.get, inlined: this runs four times a row.
    return None if value is None else str(value).strip() or None


class NamePattern:
    """Takes fields from the end of an audio path: `{dialect}/{speaker}_*` or a regular expression with named groups."""

    def __init__(self, pattern: str | None) -> None:
        self._source = pattern
        if pattern and "(?P<" not in pattern:
            parts = re.split(r"(\{\w+\}|\*)", without_extension(pattern.replace("\\", "/")))
            parts[::2] = map(re.escape, parts[::2])
            parts[1::2] = ("[^/]*" if part == "*" else f"(?P<{part[1:-1]}>[^/]+?)" for part in parts[1::2])
            pattern = rf"(?:^|/){''.join(parts)}(?:\.[^./]+)?$"
        try:
            self._pattern = re.compile(pattern, re.I) if pattern else None
        except re.error as error:
            raise UsageError(f"--name-pattern {self._source}: {error}") from error
        if self._pattern and not self._pattern.groupindex:
            raise UsageError(f"--name-pattern {self._source}: names no field; write one as {{dialect}}")

    def apply(self, row: Row, path: str) -> Row:
        if not self._pattern:
            return row
        if not (match := self._pattern.search(path.replace("\\", "/"))):
            raise row.error("name pattern", f"{path} does not fit the pattern {self._source}")
        columns = {**row.columns, **{name: name for name in self._pattern.groupindex}}
        return row._replace(fields=row.fields | match.groupdict(), columns=columns)
