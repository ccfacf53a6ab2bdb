"""The overwrite policy and the lock that every command applies to its outputs.

An existing file is replaced only if it is empty, if the journal in its directory shows that it is harken's own
unedited output, or if the user passed `overwrite`. An input of the command is never replaced.
"""

import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from harken.errors import OutputError
from harken.files import (
    blaming,
    is_stream,
    refuse_to_overwrite,
    replacing,
    stage_file,
    write_encoded_lines,
)

JOURNAL_NAME = ".harken-journal"
_LOCK_NAME = ".harken-lock"
_DIGEST_LENGTH = 24

type JournalEntry = dict[str, Any]


def hash_bytes(data: bytes) -> str:
    """Return the digest by which a journal identifies `data`."""
    return hashlib.sha256(data).hexdigest()[:_DIGEST_LENGTH]


def hash_file(path: Path) -> str:
    """Return `hash_bytes` of the content of `path`, in constant memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


class Journal:
    """A file of JSON lines. It is only appended to, so a killed process can truncate at most the last entry."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read_entries(self) -> list[JournalEntry]:
        entries = []
        with suppress(FileNotFoundError):
            for line in self.path.read_bytes().splitlines():
                with suppress(ValueError):
                    entries.append(json.loads(line))
        return [entry for entry in entries if isinstance(entry, dict)]

    def append_entry(self, entry: JournalEntry) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with blaming(self.path.parent, self.path), self.path.open("a") as file:
            file.write(f"\n{json.dumps(entry)}")

    def replace_entries(self, entries: Sequence[JournalEntry]) -> None:
        """Atomically replace the journal with `entries`, or remove it if there are none."""
        if not entries:
            self.path.unlink(missing_ok=True)
            return
        with blaming(self.path.parent, self.path), replacing(self.path) as file:
            file.writelines(f"\n{json.dumps(entry)}".encode() for entry in entries)


@contextmanager
def lock_output(path: Path, *, is_directory: bool = False, wait: bool = True) -> Iterator[bool]:
    """Hold the exclusive lock of an output file or directory, and yield whether another run held it first.

    If another run holds it, wait for that run, or raise OutputError unless `wait`.
    """
    import filelock

    target = path.resolve()
    if is_directory:
        lock_path = target / _LOCK_NAME
    else:
        lock_path = target.with_name(f"{_LOCK_NAME}-{hash_bytes(os.fsencode(target.name))}")
    lock = filelock.FileLock(lock_path)
    has_waited = False
    with blaming(path, lock_path):
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout as error:
            if not wait:
                raise OutputError(f"{path}: another run is writing here") from error
            logging.getLogger("harken").warning("%s: another run is writing here; waiting for it to finish", path)
            lock.acquire()
            has_waited = True
    try:
        yield has_waited
    finally:
        with suppress(OSError):  # A waiting run notices that its lock file was unlinked, and opens a new one.
            lock_path.unlink()
        lock.release()


class OutputGuard:
    """Writes and removes output files according to the policy. The caller holds their lock."""

    def __init__(self, *, overwrite: bool) -> None:
        self._overwrite = overwrite
        self._entries_by_directory: dict[Path, dict[str, list[JournalEntry]]] = {}

    def get_entries(self, path: Path) -> list[JournalEntry]:
        """Return the journal entry of each content that harken has written to `path`, oldest first."""
        target = path.resolve()
        if target.parent not in self._entries_by_directory:
            entries_by_name: dict[str, list[JournalEntry]] = {}
            for entry in Journal(target.parent / JOURNAL_NAME).read_entries():
                entries_by_name.setdefault(entry.get("file", ""), []).append(entry)
            self._entries_by_directory[target.parent] = entries_by_name
        return self._entries_by_directory[target.parent].setdefault(target.name, [])

    def find_entry(self, path: Path) -> JournalEntry | None:
        """Return the journal entry of the current content of `path`, or None if harken did not write that content."""
        entries = self.get_entries(path)
        if not entries or not path.is_file():
            return None
        digest = hash_file(path)
        return next((entry for entry in reversed(entries) if entry.get("digest") == digest), None)

    def check_replaceable(self, path: Path) -> None:
        """Raise OutputError if replacing or removing `path` would violate the policy."""
        if path.is_dir():
            raise OutputError(f"{path}: is a directory, but a file is required")
        if self._overwrite or not path.is_file() or path.stat().st_size == 0:
            return
        if self.find_entry(path) is None:
            raise OutputError(f"{path}: was edited or made elsewhere; --overwrite replaces it")

    def record_content(self, path: Path, digest: str, **details: Any) -> None:
        """Record that harken wrote content with `digest` to `path`. `details` must hold no local path or text."""
        target = path.resolve()
        entry = {"file": target.name, **details, "digest": digest}
        if self.get_entries(path)[-1:] != [entry]:
            Journal(target.parent / JOURNAL_NAME).append_entry(entry)
            self.get_entries(path).append(entry)

    @contextmanager
    def stage_file(self, path: Path, **details: Any) -> Iterator[Path]:
        """Yield a temporary path that replaces `path` when the block ends. `details` go into the journal entry."""
        with stage_file(path) as temporary_path:
            yield temporary_path
            self.check_replaceable(path)  # The user may have edited it while the command ran.
            # Before the rename, so that a kill cannot leave output that the journal does not list.
            self.record_content(path, hash_file(temporary_path), **details)

    @contextmanager
    def open_file(self, path: Path, **details: Any) -> Iterator[BinaryIO]:
        """Like `stage_file`, but yield an open binary file. A device or a pipe is written to directly."""
        if is_stream(path):
            with replacing(path) as stream:
                yield stream
            return
        with self.stage_file(path, **details) as temporary_path, temporary_path.open("wb") as file:
            yield file

    def write_lines(self, path: Path, lines: Iterable[str]) -> None:
        """Replace `path` with `lines` in UTF-8, compressed if its extension says so."""
        with self.open_file(path) as file:
            write_encoded_lines(file, lines, path.suffix)

    def remove_file(self, path: Path) -> None:
        """Remove an obsolete output, if it exists."""
        self.check_replaceable(path)
        path.unlink(missing_ok=True)


@contextmanager
def guard_outputs(
    paths: Sequence[Path], *, overwrite: bool, inputs: Iterable[str | Path] = ()
) -> Iterator[OutputGuard]:
    """Lock the files `paths`, and check them before any work is done. None may be one of `inputs`."""
    refuse_to_overwrite(paths, inputs)
    with ExitStack() as stack:
        # In sorted order, so that two runs cannot deadlock.
        for _, path in sorted({path.resolve(): path for path in paths if not is_stream(path)}.items()):
            stack.enter_context(lock_output(path))
        guard = OutputGuard(overwrite=overwrite)
        for path in paths:
            guard.check_replaceable(path)
        yield guard


@contextmanager
def stage_directory(path: Path, *, overwrite: bool, inputs: Iterable[str | Path] = ()) -> Iterator[Path]:
    """Yield an empty directory whose files are moved into the directory `path` when the block ends.

    Use it for an output that is only valid as a whole, such as a model. Without `overwrite`, `path` may contain only
    the unedited files of an earlier call. Those are removed if they are not replaced; no other file is ever removed.
    """
    refuse_to_overwrite([path], inputs)
    if path.exists() and not path.is_dir():
        raise OutputError(f"{path}: is a file, but a directory is required")
    with lock_output(path, is_directory=True):
        guard = OutputGuard(overwrite=overwrite)
        for existing_path in _list_visible_files(path):
            guard.check_replaceable(existing_path)
            if not overwrite and existing_path.stat().st_size and not _was_staged(existing_path, path, guard):
                raise OutputError(f"{existing_path}: is another command's output; --overwrite writes beside it")
        with tempfile.TemporaryDirectory(prefix=".harken-", suffix=".part", dir=path) as name:
            staging_directory = Path(name)
            try:
                yield staging_directory
                _move_files(staging_directory, path, guard)
            except OSError as error:
                if error.errno:  # Name the user's directory, not the temporary one.
                    error.filename = str(error.filename or name).replace(name, str(path))
                raise


def _move_files(staging_directory: Path, output_directory: Path, guard: OutputGuard) -> None:
    sources = {
        output_directory / source.relative_to(staging_directory): source
        for source in _list_visible_files(staging_directory)
    }
    for target in sources:
        guard.check_replaceable(target)
    for existing_path in _list_visible_files(output_directory):
        if existing_path not in sources and _was_staged(existing_path, output_directory, guard):
            existing_path.unlink()
    for target, source in sources.items():
        with guard.stage_file(target, depth=len(target.relative_to(output_directory).parts)) as temporary_path:
            shutil.move(source, temporary_path)


def _was_staged(path: Path, output_directory: Path, guard: OutputGuard) -> bool:
    """Return whether `path` is the unedited result of `stage_directory` on `output_directory` itself."""
    entry = guard.find_entry(path)
    return entry is not None and entry.get("depth") == len(path.relative_to(output_directory).parts)


def _list_visible_files(directory: Path) -> list[Path]:
    paths = []
    for parent, directory_names, file_names in directory.walk():
        directory_names[:] = [name for name in directory_names if not name.startswith(".")]
        paths += [parent / name for name in file_names if not name.startswith(".")]
    return sorted(paths)
