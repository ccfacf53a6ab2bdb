"""Finding the audio that a row names, though the corpus may have moved, or come from Windows."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from harken.corpus.folder import walk
from harken.corpus.rows import is_audio, warn_once, without_extension

_MAX_INDEXED_DIRECTORIES = 20_000  # A manifest may be at the top of a whole disk.
_MAX_TOOLKIT_DEPTH = 4  # ESPnet's dump/raw/org/train.
_AUDIO_DIRECTORY_NAMES = ("clips", "audio", "audios", "wav", "wavs", "flac", "recordings")
_TOOLKIT_DIRECTORY_NAMES = ("data", "dump", "manifests")
_METADATA_DIRECTORY = re.compile(
    r"data|etc|meta|[ct]sv|jsonl?|(metadata|manifest|list|filelist|split|label|annotation|transcript(ion)?|sheet)s?"
    r"|train(ing)?|dev|val(id(ation)?)?|test|eval",
    re.I,
)
_TOOLKIT_FILE = re.compile(r"wav\.scp|segments|text|.*(cuts|supervisions|recordings).*\.jsonl?(\.gz)?")


class AudioMatch(NamedTuple):
    path: str
    is_exact: bool
    """Whether the path as written leads to the file. Otherwise the file was matched by the end of that path."""
    is_name_only: bool = False
    """Whether the path is absolute, and none of its directories matched."""


def is_toolkit_manifest(manifest_path: Path) -> bool:
    """Return whether `manifest_path` has the name of a Kaldi or Lhotse file."""
    return bool(_TOOLKIT_FILE.fullmatch(manifest_path.name))


def list_corpus_roots(manifest_path: Path) -> list[str]:
    """Return the ancestors of a manifest's directory that its layout shows to be part of the corpus, nearest first.

    These are the parents of directories such as `manifests/` or `data/train/`. Any other ancestor may contain
    another corpus with the same file names.
    """
    directory = os.path.dirname(manifest_path)
    names = Path(os.path.abspath(directory)).parts[:0:-1][:_MAX_TOOLKIT_DEPTH]
    depth = next((i for i, name in enumerate(names) if not _METADATA_DIRECTORY.fullmatch(name)), len(names))
    if is_toolkit_manifest(manifest_path):
        toolkit_depth = next((i + 1 for i, name in enumerate(names) if name in _TOOLKIT_DIRECTORY_NAMES), 1)
        depth = max(depth, toolkit_depth)
    return [_get_ancestor(directory, level) for level in range(1, depth + 1)]


def is_absolute(written_path: str) -> bool:
    """Return whether `written_path` is absolute on any operating system."""
    return written_path[:1] in ("/", "\\") or written_path[1:3] in (":/", ":\\")


class Locator:
    """Resolves the audio paths of a manifest from its directory, or from `audio_directory` if that is given."""

    def __init__(self, audio_directory: str | None = None) -> None:
        self._audio_directory = audio_directory
        self._roots: dict[Path, list[str]] = {}
        self._indexes: dict[str, dict[str, list[str]]] = {}
        self._moved_directories: dict[tuple[Path, str], list[str]] = {}

    def find(self, written_path: str, manifest_path: Path) -> list[AudioMatch]:
        """Return the files that `written_path` may mean: one, unless it is missing or ambiguous."""
        base_directory = self._audio_directory or _get_directory(manifest_path)
        if os.path.isfile(candidate := os.path.join(base_directory, written_path)):
            return [AudioMatch(candidate, is_exact=True)]
        path = written_path.replace("\\", "/")
        if is_absolute(path):
            return self._find_moved(path, manifest_path, base_directory)
        directories = [base_directory, os.path.join(base_directory, "clips")]
        if "/" in path and not self._audio_directory:  # A bare file name could be any corpus's.
            directories += [*self._get_roots(manifest_path), *_list_named_ancestors(path, base_directory), ""]
        for directory in directories:
            if os.path.isfile(candidate := os.path.join(directory, path)):
                return [AudioMatch(candidate, is_exact=True)]
            if "/" in path and os.path.isdir(os.path.dirname(candidate)):
                break  # The nearest such directory is the corpus's own, so a file in a farther one is not.
        return self._search_by_suffix(path, base_directory) or self._find_in_parent(path, manifest_path)

    def suggest_directory(self, written_path: str, manifest_path: Path) -> str | None:
        """Return an ancestor of the manifest's directory from which the relative `written_path` leads to a file."""
        path = written_path.replace("\\", "/")
        if is_absolute(path) or self._audio_directory:
            return None
        levels = range(1, _MAX_TOOLKIT_DEPTH + 1)
        ancestors = (_get_ancestor(os.path.dirname(manifest_path), level) for level in levels)
        return next((ancestor for ancestor in ancestors if os.path.isfile(os.path.join(ancestor, path))), None)

    def _get_roots(self, manifest_path: Path) -> list[str]:
        if manifest_path not in self._roots:
            self._roots[manifest_path] = [] if self._audio_directory else list_corpus_roots(manifest_path)
        return self._roots[manifest_path]

    def _find_in_parent(self, path: str, manifest_path: Path) -> list[AudioMatch]:
        """Return the file at the relative `path` from the parent of a manifest's directory that has no audio at all."""
        directory = os.path.dirname(manifest_path)
        if self._audio_directory or "/" not in path or self._indexes[directory]:
            return []
        parent = _get_ancestor(directory, 1)
        if not os.path.isfile(candidate := os.path.join(parent, path)):
            return []
        audio_directory = os.path.join(parent, path.partition("/")[0], "")
        warn_once(manifest_path, f"has no audio beside it, so {audio_directory} is used; --audio-dir names another")
        return [AudioMatch(candidate, is_exact=True)]

    def _find_moved(self, path: str, manifest_path: Path, base_directory: str) -> list[AudioMatch]:
        """Return the files for an absolute `path` that does not exist. The longest matching suffix wins."""
        written_directory, name = posixpath.split(path)
        matches = self._search_by_suffix(path, base_directory)
        if matches and not matches[0].is_name_only:
            return matches
        key = (manifest_path, written_directory)
        if key not in self._moved_directories:
            self._moved_directories[key] = self._list_moved_directories(
                written_directory, manifest_path, base_directory
            )
        for directory in self._moved_directories[key]:
            if os.path.isfile(candidate := os.path.join(directory, name)):
                if os.path.basename(directory) == posixpath.basename(written_directory):
                    return [AudioMatch(candidate, is_exact=False)]
                return matches or [AudioMatch(candidate, is_exact=False, is_name_only=True)]
        return matches

    def _list_moved_directories(self, written_directory: str, manifest_path: Path, base_directory: str) -> list[str]:
        """Return the existing directories that `written_directory` of another machine may have become, best first."""
        roots = [base_directory, *self._get_roots(manifest_path)]
        parts = [part for part in written_directory.split("/")[1:] if part not in ("", ".", "..")]
        candidates = [os.path.join(root, *parts[index:]) for index in range(len(parts)) for root in roots]
        candidates.append(base_directory)
        audio_directories = [os.path.join(root, name) for root in roots for name in _AUDIO_DIRECTORY_NAMES]
        audio_directories = list(filter(os.path.isdir, audio_directories))
        for index in range(len(parts) + 1):
            candidates += [os.path.join(directory, *parts[index:]) for directory in audio_directories]
        return [candidate for candidate in candidates if os.path.isdir(candidate or ".")]

    def _search_by_suffix(self, path: str, base_directory: str) -> list[AudioMatch]:
        """Return the files below `base_directory` whose path ends with `path`, or that an absolute `path` ends with."""
        if base_directory not in self._indexes:
            self._indexes[base_directory] = _build_index(base_directory)
        is_foreign = is_absolute(path)
        requested = _folded("/" + path.removeprefix("./"))
        suffixes = _list_suffixes(requested)
        keys = [suffixes[0], *(f".{suffix}" for suffix in suffixes if is_foreign)]
        ranks = {}
        for file in (file for key in keys for file in self._indexes[base_directory].get(key, ())):
            name = _folded(file if is_audio(path) else without_extension(file))
            if name.endswith(requested) or (is_foreign and requested.endswith(name)):
                ranks[file[1:]] = len(name) if is_foreign else name == requested
        best_rank = max(ranks.values(), default=0)
        return [
            AudioMatch(
                os.path.join(base_directory, file),
                is_exact=False,
                is_name_only=is_foreign and "/" not in file,
            )
            for file, rank in ranks.items()
            if rank == best_rank
        ]


@lru_cache(16)
def _get_directory(manifest_path: Path) -> str:
    return os.path.dirname(manifest_path)


def _get_ancestor(directory: str, level: int) -> str:
    return os.path.normpath(os.path.join(directory, *[os.pardir] * level))


def _list_named_ancestors(path: str, directory: str) -> list[str]:
    """Return the ancestors of `directory` from which the relative `path` leads back into it, or into its parent."""
    directory_parts = Path(os.path.abspath(directory)).parts
    path_parts = tuple(posixpath.normpath(path).split("/"))
    return [
        _get_ancestor(directory, level)
        for level in range(1, min(len(directory_parts), _MAX_TOOLKIT_DEPTH + 1))
        if path_parts[: max(1, level - 1)] == directory_parts[-level:][: max(1, level - 1)]
    ]


def _build_index(base_directory: str) -> dict[str, list[str]]:
    """Map each suffix of each audio path below `base_directory` to those paths. A leading dot marks a whole path."""
    index = defaultdict(list)
    for parent, _, file_names in islice(walk(Path(base_directory), strict=False), _MAX_INDEXED_DIRECTORIES):
        relative_directory = "".join(f"/{part}" for part in parent.relative_to(base_directory).parts)
        for name in filter(is_audio, file_names):
            file = f"{relative_directory}/{name}"
            suffixes = _list_suffixes(_folded(file))
            for key in (f".{suffixes[0]}", *suffixes):
                index[key].append(file)
    return index


def _list_suffixes(path: str) -> list[str]:
    """Return `/a/b` and `/b` for `/a/b.wav`. A name alone is a poor key, as each speaker's directory may repeat it."""
    stem = without_extension(path)
    return [stem[i:] for i, character in enumerate(stem) if character == "/"]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()  # macOS decomposes file names.
