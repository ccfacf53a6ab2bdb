"""From what a person names (files, folders, corpora, `-`) to recordings, each with a name of its own."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harken.corpus.folder import find_audio
from harken.corpus.layouts import LISTS, AmbiguousFolder, is_indexed
from harken.corpus.reading import Reader, rows_with_audio, segment_name
from harken.corpus.rows import Command, Row
from harken.corpus.utterance import Utterance
from harken.errors import InputError, RowError, UsageError
from harken.files import extension
from harken.options import CorpusOptions

STDIN = "-"


@dataclass(frozen=True)
class Input:
    utterance: Utterance
    name: str
    """A relative path without an extension, which mirrors the inputs' layout and differs from all others."""
    error: RowError | None = None
    """A row that cannot be understood keeps its place among the others."""


class PlainFile(Utterance):
    """A recording that is not a row of a corpus."""

    __slots__ = ()


type _Found = list[Utterance | Input | InputError]


def gather(paths: Sequence[Path], options: CorpusOptions, as_rows: bool) -> tuple[list[Input], list[InputError]]:
    """If `as_rows`, a folder's own transcripts and sheets are read; otherwise it is just its recordings, whole."""
    if list(paths).count(Path(STDIN)) > 1:
        raise UsageError("standard input can be read only once")
    if Path(STDIN) in paths and sys.stdin.isatty():
        raise UsageError("standard input is the terminal; pipe a recording in, or name its file")
    rows = [row for path in paths for row in _expand(path, options, as_rows)]
    utterances = [row for row in rows if isinstance(row, Utterance)]
    folders = [path for path in paths if os.path.isdir(path)]
    named = map(Input, utterances, _names(utterances, folders), strict=True)
    inputs = [next(named) if isinstance(row, Utterance) else row for row in rows if not isinstance(row, InputError)]
    return inputs, [row for row in rows if isinstance(row, InputError)]


def _expand(path: Path, options: CorpusOptions, as_rows: bool) -> _Found:
    try:
        if str(path) == STDIN or not os.path.isdir(path):
            listed = extension(path) in (*LISTS, ".txt", ".scp") or path.name == "segments"
            return _rows(path, options) if listed else [_plain(path)]
        if is_indexed(os.listdir(path)) or options.subset:
            return _rows(path, options)
        files = list(find_audio(path))
        try:
            found = _rows(path, options) if as_rows or not files else []
        except AmbiguousFolder:
            if not files:
                raise
            found = []
        # A recording that a sheet forgets is still one that was asked for.
        known = {os.path.realpath(row.audio) for row in found if isinstance(row, Utterance)}
        return found + [_plain(file) for file in files if not known or os.path.realpath(file) not in known]
    except InputError as error:
        return [error]
    except OSError as error:
        return [InputError(f"{error.filename or path}: {error.strerror}")]


def _rows(path: Path, options: CorpusOptions) -> _Found:
    reader, found = Reader(options, need_audio=False, need_unique_ids=False), list[Utterance | Input | InputError]()
    for row in rows_with_audio(path, options):
        if isinstance(utterance := reader.read(row) if isinstance(row, Row) else row, RowError):
            row = row if isinstance(row, Row) else Row(Path(row.file), row.line, {})
            found.append(Input(Utterance(row, "", ""), f"\0{path}:{len(found)}", utterance))
            continue
        found.append(utterance)
        if not utterance.row.line and not isinstance(utterance.audio, Command):
            utterance.row.fields["audio_filepath"] = utterance.audio  # No file wrote it, so give the whole path.
    return found


def _plain(path: Path) -> Utterance:
    return PlainFile(Row(path, 0, {"audio_filepath": str(path)}), path.stem, str(path))


def _names(utterances: list[Utterance], folders: list[Path]) -> Iterator[str]:
    paths = [os.path.abspath(utterance.audio) for utterance in utterances]
    # A mistyped path must not move everything else's output.
    parents = {os.path.dirname(path) for path in paths if os.path.exists(path)} | set(map(os.path.abspath, folders))
    root = os.path.commonpath(parents) if len({Path(parent).drive for parent in parents}) == 1 else ""
    names = []
    for utterance, path in zip(utterances, paths, strict=True):
        inside = root and path.startswith(os.path.join(root, ""))
        stem, suffix = os.path.splitext(path[len(root) :].lstrip(os.sep) if inside else os.path.basename(path))
        if utterance.audio == STDIN:
            stem = "stdin"
        elif isinstance(utterance.audio, Command):
            stem, suffix = utterance.id.replace("/", "_").replace("\\", "_"), ""
        elif utterance.offset is not None:
            stem, suffix = segment_name(stem, utterance.offset), ""
        names.append((stem, suffix))
    # Many file systems ignore case.
    stems, seen = Counter(stem.casefold() for stem, _ in names), set()
    for stem, suffix in names:
        name = base = stem + suffix if stems[stem.casefold()] > 1 else stem
        while name.casefold() in seen:
            stems[base] += 1
            name = f"{base}_{stems[base]}"
        seen.add(name.casefold())
        yield name
