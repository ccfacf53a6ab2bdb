"""Content digests of files, cached by stat signature so that an unchanged file is read only once."""

import hashlib
import os
import sqlite3
import stat
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from harken.output_policy import hash_bytes, hash_file

# A file that changed this recently could change again without a change to its timestamps, so it is not cached.
_TIMESTAMP_RESOLUTION_NS = 2_000_000_000
_MIN_CACHED_BYTES = 32 * 1024
_MAX_PENDING_ROWS = 1000
_MEMORY_CACHE_SIZE = 1024
_LOCK_TIMEOUT_SECONDS = 1.0
_SAMPLE_BLOCK_BYTES = 4096
_SAMPLE_BLOCK_COUNT = 8

type StrPath = str | os.PathLike[str]


class StatSignature(NamedTuple):
    """The metadata that changes whenever a file's content does."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int

    @property
    def is_stable(self) -> bool:
        return time.time_ns() - self.ctime_ns > _TIMESTAMP_RESOLUTION_NS


def get_stat_signature(path: StrPath) -> StatSignature | None:
    """Return the signature of `path`, or None unless it is a regular file."""
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return StatSignature(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def get_cache_directory() -> Path:
    return Path(os.environ.get("HARKEN_CACHE") or user_cache_path("harken"))


def get_file_digest(path: StrPath) -> str | None:
    """Return the digest of the content of `path`, or None unless it is a readable regular file."""
    signature = get_stat_signature(path)
    if signature is None or not signature.is_stable:
        return get_file_digests([path])[0]
    return _get_stable_file_digest(os.path.abspath(path), signature)


@lru_cache(_MEMORY_CACHE_SIZE)  # A long recording is asked about once for each of its segments.
def _get_stable_file_digest(path: str, signature: StatSignature) -> str | None:
    return get_file_digests([path])[0]


def get_file_digests(paths: Iterable[StrPath], *, is_sampled: bool = False) -> list[str | None]:
    """Return `get_file_digest` of each of `paths`. If `is_sampled`, only the size and a few blocks are hashed."""
    with closing(_DigestCache()) as cache:
        return [_get_digest(Path(path), cache, is_sampled) for path in paths]


def _get_digest(path: Path, cache: _DigestCache, is_sampled: bool) -> str | None:
    signature = get_stat_signature(path)
    if signature is None:
        return None
    is_large = signature.size >= _MIN_CACHED_BYTES
    is_cacheable = is_large and signature.is_stable
    key = hash_bytes(os.fsencode(f"{is_sampled}:{path.absolute()}"))
    signature_text = ":".join(map(str, signature))
    if is_cacheable and (digest := cache.find_digest(key, signature_text)):
        return digest
    try:
        digest = _hash_sample_blocks(path, signature.size) if is_sampled and is_large else hash_file(path)
    except OSError:
        return None
    if is_cacheable:
        cache.add_digest(key, signature_text, digest)
    return digest


def _hash_sample_blocks(path: Path, size: int) -> str:
    hasher = hashlib.sha256(str(size).encode())
    with path.open("rb", buffering=0) as file:
        for index in range(_SAMPLE_BLOCK_COUNT):
            file.seek((size - _SAMPLE_BLOCK_BYTES) * index // (_SAMPLE_BLOCK_COUNT - 1))
            hasher.update(file.read(_SAMPLE_BLOCK_BYTES))
    return hash_bytes(hasher.digest())


class _DigestCache:
    """The cache only saves time, so a read-only, locked or corrupt database counts as empty."""

    def __init__(self) -> None:
        self._connection: sqlite3.Connection | None = None
        self._pending_rows: list[tuple[str, str, str]] = []
        path = get_cache_directory() / "digests.sqlite"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)
            self._connection.execute("PRAGMA synchronous = OFF")
            self._connection.execute("CREATE TABLE IF NOT EXISTS digests (key PRIMARY KEY, signature, digest)")
        except OSError, sqlite3.OperationalError:
            self.close()
        except sqlite3.DatabaseError:
            self.close()
            with suppress(OSError):
                path.unlink()

    def find_digest(self, key: str, signature: str) -> str | None:
        if self._connection is not None:
            with suppress(sqlite3.Error):
                query = "SELECT digest FROM digests WHERE key = ? AND signature = ?"
                if row := self._connection.execute(query, (key, signature)).fetchone():
                    return str(row[0])
        return None

    def add_digest(self, key: str, signature: str, digest: str) -> None:
        self._pending_rows.append((key, signature, digest))
        if len(self._pending_rows) >= _MAX_PENDING_ROWS:
            self._write_pending_rows()

    def close(self) -> None:
        self._write_pending_rows()
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _write_pending_rows(self) -> None:
        if self._connection is not None and self._pending_rows:
            with suppress(sqlite3.Error), self._connection:
                self._connection.executemany("REPLACE INTO digests VALUES (?, ?, ?)", self._pending_rows)
        self._pending_rows.clear()
