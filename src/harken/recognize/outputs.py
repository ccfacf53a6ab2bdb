"""Writers of a batch's transcripts: to a stream, a directory or one file. Files follow `harken.output_policy`."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol, TextIO

from harken.corpus.manifest import as_line
from harken.errors import OutputError
from harken.files import encode
from harken.output_policy import JOURNAL_NAME, Journal, JournalEntry, OutputGuard, hash_bytes, lock_output
from harken.recognize.journal_upgrade import upgrade_directory_journal, upgrade_part_journal
from harken.recognize.resume import OutputEntry
from harken.recognize.transcript import Transcript


class OutputWriter(Protocol):
    def find_finished(self, entry: OutputEntry) -> JournalEntry | None:
        """Return the journal entry of an earlier run's valid result for `entry`, if there is one.

        It is called for each input before any is transcribed, and raises OutputError if writing would lose something.
        """

    def write_result(self, entry: OutputEntry, transcript: Transcript, text: str) -> None:
        """Write `text`, which is `transcript` in the output format."""

    def write_failure(self, entry: OutputEntry, message: str, placeholder: str) -> None:
        """Handle an input that failed. Earlier text is kept; else `placeholder` keeps rows and lines paired."""


class StreamWriter:
    """Writes to standard output, a pipe or a device. It keeps no journal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def find_finished(self, entry: OutputEntry) -> JournalEntry | None:
        return None

    def write_result(self, entry: OutputEntry, transcript: Transcript, text: str) -> None:
        self._write_text(text)

    def write_failure(self, entry: OutputEntry, message: str, placeholder: str) -> None:
        self._write_text(placeholder)

    def _write_text(self, text: str) -> None:
        self._stream.write(encode(text).decode())
        self._stream.flush()


class DirectoryWriter:
    """Writes one file for each input. Beyond the policy, it keeps the transcript of another recording."""

    def __init__(self, directory: Path, extension: str, guard: OutputGuard, overwrite: bool) -> None:
        self._directory = directory
        self._extension = extension
        self._guard = guard
        self._overwrite = overwrite

    def get_path(self, entry: OutputEntry) -> Path:
        return self._directory / f"{entry.name}.{self._extension}"

    def find_finished(self, entry: OutputEntry) -> JournalEntry | None:
        entry.start_tracking()
        path = self.get_path(entry)
        # The guard reads the journal now, so a file that another command writes later is not taken for ours.
        history = self._guard.get_entries(path)
        if self._overwrite or not path.is_file():
            self._guard.check_replaceable(path)
            return None
        is_empty = path.stat().st_size == 0
        stored = self._guard.find_entry(path)
        if stored is None:
            if history and not is_empty and entry.is_up_to_date(history[-1]):
                return history[-1]  # The user has corrected this very result.
            self._guard.check_replaceable(path)
            return None
        if entry.is_up_to_date(stored):
            return stored
        if not is_empty and not entry.is_same_recording(stored, path.resolve().parent):
            raise OutputError(f"{path}: is the output for another recording or command; --overwrite replaces it")
        return None

    def write_result(self, entry: OutputEntry, transcript: Transcript, text: str) -> None:
        path = self.get_path(entry)
        with self._guard.open_file(path, **entry.describe_result(transcript, path.resolve().parent)) as file:
            file.write(encode(text))

    def write_failure(self, entry: OutputEntry, message: str, placeholder: str) -> None:
        pass


@contextmanager
def open_directory_writer(directory: Path, extension: str, *, overwrite: bool) -> Iterator[DirectoryWriter]:
    with lock_output(directory, is_directory=True):
        guard = OutputGuard(overwrite=overwrite)
        upgrade_directory_journal(directory, guard)
        yield DirectoryWriter(directory, extension, guard, overwrite)


class _Part(NamedTuple):
    """One input's bytes in a shared file. `details` is empty for a placeholder."""

    data: bytes
    details: JournalEntry


class SingleFileWriter:
    """Writes all `entries` to one file, when it is closed.

    For several inputs, a second journal beside the file lists the parts. It holds their text until the file is
    written, and then only their byte spans.
    """

    def __init__(self, path: Path, entries: Sequence[OutputEntry], *, is_jsonl: bool, overwrite: bool) -> None:
        self._path = path
        self._is_jsonl = is_jsonl
        self._overwrite = overwrite
        target = path.resolve()
        self._directory = target.parent
        self._guard = OutputGuard(overwrite=overwrite)
        self._journal = Journal(path.with_name(f".{path.name}{JOURNAL_NAME}"))
        self._has_journal = os.path.exists(self._journal.path)
        if self._has_journal:
            upgrade_part_journal(self._journal, path, self._guard)
        self._guard.check_replaceable(path)

        self._parts = {entry: _Part(b"", {}) for entry in entries}
        self._locations = {entry: entry.get_location(self._directory) for entry in entries}
        self._location_counts = Counter(self._locations.values())
        self._has_result = False
        self._existing_content = path.read_bytes() if path.exists() else b""
        stored_parts = list(self._read_stored_parts())
        self._stored_by_key = {part.details.get("key"): part for part in stored_parts}
        self._stored_by_location = {part.details.get("location"): part for part in stored_parts}

    def check_covers_existing_file(self) -> None:
        """Raise OutputError if the file holds the transcript of a recording that is not one of the inputs."""
        stored_locations = self._stored_by_location.keys()
        is_covered = bool(stored_locations) and stored_locations <= self._location_counts.keys() - {None}
        if self._existing_content and not is_covered:
            raise OutputError(f"{self._path}: another run has just written other transcripts to it; give another path")

    def find_finished(self, entry: OutputEntry) -> JournalEntry | None:
        entry.start_tracking()
        part = self._stored_by_key.get(entry.key)
        if self._overwrite or part is None or not entry.is_up_to_date(part.details):
            return None
        self._parts[entry] = _Part(part.data, part.details | {"location": self._locations[entry]})
        self._has_result = True
        return part.details

    def write_result(self, entry: OutputEntry, transcript: Transcript, text: str) -> None:
        part = _Part(encode(text), entry.describe_result(transcript, self._directory))
        self._parts[entry] = part
        self._has_result = True
        if len(self._parts) > 1 and part.details["audio"]:
            self._journal.append_entry(part.details | {"digest": hash_bytes(part.data), "text": text})
            self._has_journal = True

    def write_failure(self, entry: OutputEntry, message: str, placeholder: str) -> None:
        part = self._find_earlier_part(entry)
        if part is None:
            self._parts[entry] = _Part(encode(placeholder), {})
        elif part.details.get("key") == entry.key and entry.audio_fingerprint is None:
            self._parts[entry] = part  # Only the audio is gone, so this text may be all that is left of it.
        else:
            data = _add_error_field(part.data, message) if self._is_jsonl else part.data
            self._parts[entry] = _Part(data, {"location": self._locations[entry]})

    def close(self, *, is_complete: bool) -> None:
        """Write the file, unless that would replace it with only failures or with a smaller part of the batch."""
        content = b"".join(part.data for part in self._parts.values())
        if not self._has_result and (self._existing_content or not content):
            return
        if not is_complete and len(content) < len(self._existing_content):
            return
        details = next(iter(self._parts.values())).details if len(self._parts) == 1 else {}
        if self._path.is_file() and self._path.read_bytes() == content:
            self._guard.record_content(self._path, hash_bytes(content), **details)
        else:
            with self._guard.open_file(self._path, **details) as file:
                file.write(content)
        if len(self._parts) > 1 or self._has_journal:
            self._journal.replace_entries(list(self._describe_spans()) if len(self._parts) > 1 else [])

    def _read_stored_parts(self) -> Iterator[_Part]:
        whole_file_entry = self._guard.find_entry(self._path)
        if whole_file_entry is not None and "location" in whole_file_entry:
            yield _Part(self._existing_content, _get_details(whole_file_entry))
        if not self._has_journal:
            return
        for stored in self._journal.read_entries():
            with suppress(KeyError, TypeError):  # A damaged entry only means that its input is transcribed again.
                data = encode(stored["text"]) if "text" in stored else self._existing_content[slice(*stored["span"])]
                if hash_bytes(data) == stored["digest"]:
                    yield _Part(data, _get_details(stored))

    def _find_earlier_part(self, entry: OutputEntry) -> _Part | None:
        location = self._locations[entry]
        if location is None:
            return None
        part = self._stored_by_key.get(entry.key)
        if part is not None and part.details.get("location") == location:
            return part
        is_unambiguous = self._location_counts[location] == 1  # The channels of a file share a location.
        return self._stored_by_location.get(location) if is_unambiguous else None

    def _describe_spans(self) -> Iterator[JournalEntry]:
        start = 0
        for part in self._parts.values():
            end = start + len(part.data)
            if part.details:
                yield part.details | {"digest": hash_bytes(part.data), "span": [start, end]}
            start = end


@contextmanager
def open_single_file_writer(
    path: Path, entries: Sequence[OutputEntry], *, is_jsonl: bool, overwrite: bool
) -> Iterator[SingleFileWriter]:
    with lock_output(path) as has_waited:
        writer = SingleFileWriter(path, entries, is_jsonl=is_jsonl, overwrite=overwrite)
        if has_waited and not overwrite:  # Otherwise both runs would succeed, and the first one's work would be gone.
            writer.check_covers_existing_file()
        try:
            yield writer
        except BaseException:
            with suppress(OutputError):  # The journal keeps the finished parts.
                writer.close(is_complete=False)
            raise
        writer.close(is_complete=True)


def _get_details(stored: JournalEntry) -> JournalEntry:
    return {name: value for name, value in stored.items() if name not in ("file", "digest", "span", "text")}


def _add_error_field(data: bytes, message: str) -> bytes:
    """Mark an earlier run's JSONL row, so that its text is not taken for this run's."""
    try:
        return encode(as_line(json.loads(data) | {"error": f"{message} (pred_text is from an earlier run)"}) + "\n")
    except ValueError, TypeError:
        return data
