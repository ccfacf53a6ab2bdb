"""Resolving a row's audio, such that a missing file is never replaced by another recording of the same name."""

import os
import posixpath
import re
from bisect import bisect_right, insort
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harken.corpus.embedded import EmbeddedAudio, read_archive_entry
from harken.corpus.layouts import read_file
from harken.corpus.locate import AudioMatch, Locator, is_absolute
from harken.corpus.rows import Command, Row
from harken.errors import InputError, RowError, UsageError
from harken.options import CorpusOptions

_ARCHIVE_ENTRY = re.compile(r"(?P<path>.+\.ark):(?P<byte_offset>\d+)")


@dataclass
class _ManifestIndex:
    """What all the rows of one manifest say about their audio."""

    matches_by_written_path: dict[str, list[AudioMatch]] = field(default_factory=dict)
    conflicting_paths: dict[str, str] = field(default_factory=dict)
    """For each file that different paths lead to, the second of them."""
    has_absolute_path_with_directory: bool = False
    """Whether an absolute path exists as it is written, or was matched by more than its file name."""
    segmented_paths: set[str] = field(default_factory=set)
    starts_by_channel: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    """The sorted start times of the rows without an end column, by written path and channel."""


class AudioResolver:
    """Resolves the audio of one corpus's rows.

    A file that is matched only by the end of a path is accepted if no other path of the corpus leads to it. To know
    that at the first such row, the row's manifest is read once more.
    """

    def __init__(self, options: CorpusOptions) -> None:
        self._options = options
        self._locator = Locator(options.audio_dir)
        self._indexes: dict[Path, _ManifestIndex] = {}
        self._first_written_paths: dict[str, str] = {}  # By the absolute path of the file that they lead to.

    def resolve_audio(self, row: Row, *, must_exist: bool) -> str:
        """Return the path or the `Command` of the audio of `row`. Raise RowError if it cannot be used."""
        written_path = row.get_written_audio()
        if not written_path:
            raise row.error("missing audio", f"{row.label('id') or 'the row'} has no audio file")
        if isinstance(written_path, EmbeddedAudio):
            return written_path
        if isinstance(written_path, Command) or written_path.endswith("|"):
            if not self._options.allow_commands:
                cause = f"the audio is a shell command, run only with --allow-commands: {written_path:.80}"
                raise row.error("command", cause)
            return Command(written_path.removesuffix("|"))
        if reference := EmbeddedAudio.parse(written_path):
            return reference.with_container_path(self._resolve_file(row, reference.container_path, must_exist=True))
        if ".ark:" in written_path and (entry := _ARCHIVE_ENTRY.fullmatch(written_path)):
            archive_path = self._resolve_file(row, entry["path"], must_exist=True)
            byte_offset = int(entry["byte_offset"])
            try:
                return EmbeddedAudio.create(
                    archive_path, None, byte_offset, read_archive_entry(archive_path, byte_offset)
                )
            except InputError as error:
                raise row.error("unreadable audio", str(error)) from error
        return self._resolve_file(row, written_path, must_exist=must_exist)

    def is_segmented(self, row: Row) -> bool:
        """Return whether another row of the same manifest gives a start time in the audio of `row`."""
        return _normalize_path(row.get_written_audio()) in self._get_index(row.file).segmented_paths

    def find_next_start(self, row: Row, start_seconds: float) -> float | None:
        """Return the first start time after `start_seconds` in the same manifest, audio and channel as `row`."""
        starts = self._get_index(row.file).starts_by_channel.get(_get_channel_key(row), [])
        index = bisect_right(starts, start_seconds)
        return starts[index] if index < len(starts) else None

    def _resolve_file(self, row: Row, written_path: str, *, must_exist: bool) -> str:
        index = self._indexes.get(row.file)
        matches = index.matches_by_written_path.get(written_path) if index else None
        if matches is None:
            matches = self._locator.find(written_path, row.file)
        if len(matches) > 1:
            cause = f"{written_path} could be {matches[0].path} or {matches[1].path}; --audio-dir can say which"
            raise row.error("missing audio", cause)
        if matches and not matches[0].is_exact:
            self._check_match(row, written_path, matches[0])
        if matches:
            return matches[0].path
        if must_exist:
            directory = self._locator.suggest_directory(written_path, row.file)
            advice = f"; if paths start from {directory}, pass that as --audio-dir" if directory else ""
            raise make_missing_audio_error(row, written_path, advice)
        return os.path.join(self._options.audio_dir or os.path.dirname(row.file), written_path)

    def _check_match(self, row: Row, written_path: str, match: AudioMatch) -> None:
        """Raise RowError if the inexact `match` for `written_path` may be another row's recording."""
        index = self._get_index(row.file)
        file = os.path.abspath(match.path)
        # The first path is that of an earlier manifest, if one has matched the file.
        for other_path in (self._first_written_paths.get(file), index.conflicting_paths.get(file)):
            if other_path is not None and not _is_same_path(other_path, written_path):
                reason = f"; {match.path} is not used for it, because {other_path} also matches that file"
                raise make_missing_audio_error(row, written_path, reason)
        if match.is_name_only and index.has_absolute_path_with_directory:
            reason = f"; {match.path} is not used for it, because other rows' files are still in their directories"
            raise make_missing_audio_error(row, written_path, reason)

    def _get_index(self, manifest_path: Path) -> _ManifestIndex:
        if manifest_path not in self._indexes:
            index = self._indexes[manifest_path] = _ManifestIndex()
            with suppress(InputError, UsageError):  # The first reading reports it. Some files cannot be read alone.
                if manifest_path.is_file():  # A pipe can be read only once.
                    for row in read_file(manifest_path, self._options):
                        self._add_row(index, row)
        return self._indexes[manifest_path]

    def _add_row(self, index: _ManifestIndex, row: Row | RowError) -> None:
        if isinstance(row, RowError):
            return
        written_path = row.get_written_audio()
        if not written_path or isinstance(written_path, Command):
            return
        if entry := _ARCHIVE_ENTRY.fullmatch(written_path):
            written_path = entry["path"]
        if row.get_time_column("offset") and not row.has_blank_time("offset"):
            index.segmented_paths.add(_normalize_path(written_path))
            if not row.has_length_column():
                with suppress(RowError):  # The first reading reports it.
                    insort(index.starts_by_channel.setdefault(_get_channel_key(row), []), row.seconds("offset") or 0)
        if written_path in index.matches_by_written_path:
            return
        matches = index.matches_by_written_path[written_path] = self._locator.find(written_path, row.file)
        if len(matches) != 1:
            return
        file = os.path.abspath(matches[0].path)
        if not _is_same_path(self._first_written_paths.setdefault(file, written_path), written_path):
            index.conflicting_paths.setdefault(file, written_path)
        if is_absolute(written_path) and not matches[0].is_name_only:
            index.has_absolute_path_with_directory = True


def make_missing_audio_error(row: Row, written_path: str, advice: str = "") -> RowError:
    return row.error("missing audio", f"the audio file {written_path} is missing{advice}")


def _get_channel_key(row: Row) -> tuple[str, str]:
    return _normalize_path(row.get_written_audio()), str(row.fields.get("channel_selector"))


def _is_same_path(first: str, second: str) -> bool:
    return first == second or _normalize_path(first) == _normalize_path(second)


def _normalize_path(written_path: str) -> str:
    return posixpath.normpath(written_path.replace("\\", "/"))
