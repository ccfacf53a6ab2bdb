"""The prepared corpora of a run. They contain transcripts and local paths, so they are not in the model's directory."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from harken.file_digests import get_cache_directory, get_file_digests
from harken.output_policy import lock_output
from harken.training.integrity import digest, read_checked_json, report_damage, write_checked_json

_MANIFEST_NAME = "manifest.json"
_MANIFEST_KEYS = ("run_directory", "files", "summary")
_MAX_ORPHAN_AGE_SECONDS = 30 * 24 * 3600
_PRIVATE_MODE = 0o700


class DataCache:
    """A directory whose content can always be rebuilt from the corpora."""

    def __init__(self, path: Path, run_directory: Path) -> None:
        self.path = path
        self._run_directory = run_directory

    def load_or_build(self, build: Callable[[], Any]) -> Any:
        """Call `build`, unless its files are present and sound. Return the summary that it returned, as JSON types."""
        manifest_path = self.path / _MANIFEST_NAME
        with lock_output(self.path):
            manifest = read_checked_json(manifest_path, _MANIFEST_KEYS)
            if manifest is not None:
                damaged_paths = find_changed_files(self.path, manifest["files"])
            else:
                damaged_paths = [manifest_path] if manifest_path.exists() else []
            for path in damaged_paths:
                report_damage(path, "preparing the corpora again")
            if manifest is not None and not damaged_paths:
                return manifest["summary"]
            self.remove()
            self.path.mkdir(_PRIVATE_MODE)
            try:
                summary = build()
            except BaseException:
                self.remove()
                raise
            files = hash_files(self.path, [path for path in self.path.rglob("*") if path.is_file()])
            run_directory = str(self._run_directory)
            write_checked_json(manifest_path, {"run_directory": run_directory, "files": files, "summary": summary})
            return summary

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


@contextmanager
def open_data_cache(run_directory: Path, key: str) -> Iterator[DataCache]:
    """Yield the cache of the run in `run_directory` for the data that `key` identifies.

    It is removed when the block completes, and kept after an interruption, so that the run resumes quickly.
    """
    run_directory = run_directory.resolve()
    root = get_cache_directory().absolute() / "training"
    with suppress(OSError):
        root.mkdir(_PRIVATE_MODE, parents=True, exist_ok=True)
    if not os.access(root, os.W_OK):
        with tempfile.TemporaryDirectory(prefix="harken-") as name:
            yield DataCache(Path(name, "data"), run_directory)
        return
    _remove_orphans(root)
    cache = DataCache(root / digest([str(run_directory), key]), run_directory)
    yield cache
    cache.remove()


def hash_files(directory: Path, paths: list[Path]) -> dict[str, str | None]:
    """Return the digest of each of `paths`, by its name relative to `directory`."""
    names = [path.relative_to(directory).as_posix() for path in paths]
    return dict(zip(names, get_file_digests(paths), strict=True))


def find_changed_files(directory: Path, expected_digests: dict[str, str | None]) -> list[Path]:
    """Return the files that are missing or have changed since `hash_files` returned `expected_digests`."""
    actual_digests = hash_files(directory, [directory / name for name in expected_digests])
    return [directory / name for name, expected in expected_digests.items() if actual_digests[name] != expected]


def _remove_orphans(root: Path) -> None:
    """Remove the old caches of runs that were deleted, moved, or finished on other data."""
    for path in root.iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime < _MAX_ORPHAN_AGE_SECONDS:
                continue
            manifest = read_checked_json(path / _MANIFEST_NAME, _MANIFEST_KEYS)
            is_resumable = manifest and Path(manifest["run_directory"], "training", "checkpoint-previous.pt").exists()
            if not is_resumable:
                shutil.rmtree(path)
