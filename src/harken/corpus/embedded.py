"""Audio that is stored inside another file: in a cell of a Parquet file, or in an entry of a Kaldi archive."""

import io
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, BinaryIO, Self

from harken.corpus.rows import Command
from harken.errors import InputError, needs_extra
from harken.output_policy import hash_bytes

_REFERENCE = re.compile(r"(?P<path>.+)#(?:(?P<column>[^#]+):)?(?P<index>\d+)@(?P<digest>[0-9a-f]{16})", re.S)
_DIGEST_LENGTH = 16
_READ_BUFFER_BYTES = 1 << 20
_MAX_SKIPPED_BYTES = 64 << 20
"""How much audio a cursor keeps of the rows that it skipped, which other threads are about to request."""
_ARCHIVE_AUDIO_MARKER = b"AUDIO"


class EmbeddedAudio(Command):
    """A reference to embedded audio: `PATH#COLUMN:ROW_INDEX@DIGEST`, or `PATH#BYTE_OFFSET@DIGEST` in an archive.

    Like any `Command`, it is opened with `Utterance.run` and not as a file, but it starts no process. It contains the
    digest of the audio, so it changes exactly when the audio does.
    """

    original_name = ""
    """The name of the file that was embedded, if the container records it."""

    @classmethod
    def create(cls, path: str, column: str | None, index: int, data: bytes) -> Self:
        """Return the reference to the audio file `data`, which is at `index` of `column` in `path`."""
        location = str(index) if column is None else f"{column}:{index}"
        return cls(f"{path}#{location}@{hash_bytes(data)[:_DIGEST_LENGTH]}")

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Return `text` as a reference, or None if it does not have that form."""
        return cls(text) if "#" in text and _REFERENCE.fullmatch(text) else None

    @property
    def container_path(self) -> str:
        return self._get_parts()["path"]

    @property
    def digest(self) -> str:
        return self._get_parts()["digest"]

    def with_container_path(self, path: str) -> Self:
        return type(self)(path + self.removeprefix(self.container_path))

    def open_file(self) -> BinaryIO:
        """Return the audio file. Raise InputError if the container no longer has that audio at that position."""
        parts = self._get_parts()
        path = parts["path"]
        if parts["column"] is None:
            data: bytes | None = read_archive_entry(path, int(parts["index"]))
        else:
            with wrap_parquet_errors(path):
                status = os.stat(path)
                version = (status.st_size, status.st_mtime_ns)
                data = _get_cursor(os.path.abspath(path), parts["column"], version).read_audio(int(parts["index"]))
        if data is None or not hash_bytes(data).startswith(self.digest):
            raise InputError(f"{path}: has changed, and no longer contains the audio {self}")
        return io.BytesIO(data)

    def _get_parts(self) -> re.Match[str]:
        match = _REFERENCE.fullmatch(self)
        assert match is not None
        return match


def read_archive_entry(path: str, byte_offset: int) -> bytes:
    """Return the audio file at `byte_offset` of a Kaldi archive, as Kaldi's wav-copy and kaldiio write it."""
    try:
        with open(path, "rb") as file:
            file_size = os.fstat(file.fileno()).st_size
            file.seek(min(byte_offset, file_size))
            header = file.read(8)
            if header.startswith(b"RIFF"):
                file.seek(byte_offset)
                return file.read(min(8 + int.from_bytes(header[4:], "little"), file_size))
            if header.startswith(_ARCHIVE_AUDIO_MARKER) and len(header) == 8:
                file.seek(byte_offset + len(_ARCHIVE_AUDIO_MARKER))
                length_size = file.read(1)[0]
                return file.read(min(int.from_bytes(file.read(length_size), "little"), file_size))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    raise InputError(f"{path}: has no audio file at byte {byte_offset}; features and arrays cannot be read")


@contextmanager
def wrap_parquet_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Convert a missing pyarrow, or a failure to read `path`, into an error for the user."""
    with needs_extra("parquet", "reading Parquet"):
        import pyarrow
    try:
        yield
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: cannot be read as Parquet: {error}") from error


def open_parquet(path: str | os.PathLike[str]) -> Any:
    """Return a `ParquetFile` that reads a page at a time, and not a whole row group."""
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(path, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)


def get_audio_bytes(cell: Any) -> bytes | None:
    """Return the audio file in a Parquet `cell`, which is either binary or a struct with `bytes`."""
    data = cell.get("bytes") if isinstance(cell, dict) else cell
    return data if isinstance(data, bytes) and data else None


class _ParquetCursor:
    """Reads one audio column in bounded memory. Reading rows in roughly ascending order takes linear time."""

    def __init__(self, path: str, column: str) -> None:
        self._file = open_parquet(path)
        self._column = column
        self._lock = threading.Lock()
        self._batches: Iterator[Any] = iter(())
        self._remaining_indices = range(0)  # The rows that `_batches` has yet to yield.
        self._recent_audio: dict[int, bytes] = {}
        self._recent_byte_count = 0

    def read_audio(self, row_index: int) -> bytes | None:
        """Return the audio file of the row `row_index`, or None if there is no such row or it has no audio."""
        with self._lock:
            if row_index not in self._recent_audio and row_index not in self._remaining_indices:
                self._seek_row_group(row_index)
            while row_index in self._remaining_indices and row_index not in self._recent_audio:
                self._read_next_row()
            return self._recent_audio.get(row_index) or None

    def _seek_row_group(self, row_index: int) -> None:
        first_index = 0
        for group_index in range(self._file.num_row_groups):
            indices = range(first_index, first_index + self._file.metadata.row_group(group_index).num_rows)
            if row_index in indices:
                self._batches = self._file.iter_batches(1, [group_index], [self._column], use_threads=False)
                self._remaining_indices = indices
                return
            first_index = indices.stop

    def _read_next_row(self) -> None:
        indices = self._remaining_indices
        self._remaining_indices = range(0)  # If reading fails, the next request starts the row group again.
        (row,) = next(self._batches).to_pylist()
        self._remaining_indices = indices[1:]
        self._recent_byte_count -= len(self._recent_audio.pop(indices[0], b""))
        while self._recent_byte_count > _MAX_SKIPPED_BYTES:
            self._recent_byte_count -= len(self._recent_audio.pop(next(iter(self._recent_audio))))
        data = get_audio_bytes(row.get(self._column)) or b""
        self._recent_audio[indices[0]] = data
        self._recent_byte_count += len(data)


@lru_cache(2)  # Threads are at most at the end of one shard and the start of the next.
def _get_cursor(path: str, column: str, _version: tuple[int, int]) -> _ParquetCursor:
    return _ParquetCursor(path, column)
