"""Telling what kind of corpus a file or a directory is, and reading its rows."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from harken.corpus import lhotse, manifest, sheets
from harken.corpus.columns import find_column, simplified
from harken.corpus.folder import is_mls, read_librispeech, read_mls, read_side_by_side, walk
from harken.corpus.gigaspeech import is_gigaspeech, read_gigaspeech
from harken.corpus.headers import OPENSLR_FILE_NAME
from harken.corpus.kaldi import is_kaldi, read_kaldi
from harken.corpus.locate import Locator, is_toolkit_manifest, list_corpus_roots
from harken.corpus.parquet import assign_embedded_ids
from harken.corpus.rows import Command, Row, Rows, is_audio, warn_once
from harken.corpus.subsets import find_split_word, name_subsets, remove_shard_number
from harken.errors import InputError, UsageError
from harken.files import extension
from harken.options import CorpusOptions

LISTS = (*manifest.SUFFIXES, *sheets.SUFFIXES)
_TEXT_LIST_NAME = re.compile(r"(transcript(ion)?s?|metadata|labels|line_index)\.txt", re.I)
_SPONTANEOUS_SPEECH_NAME = re.compile(r"ss-corpus-.+\.tsv")
_UNTRANSCRIBED_SUBSET = "untranscribed"
_PROBED_ROW_COUNT = 30


class AmbiguousFolder(InputError):
    """Several files could each be the folder's list of recordings."""


@dataclass(frozen=True)
class _Source:
    """A part of a corpus directory that is read as a unit."""

    kind: Literal["manifest", "noise manifest", "librispeech", "recordings"]
    path: Path
    """The manifest, or else the directory of `file_names`."""
    subset: str | None
    """The value of its rows' field `subset`."""
    names: frozenset[str]
    """The values of `--subset`, in lower case, that select all its rows."""
    file_names: Sequence[str] = ()


def read_rows(path: Path, options: CorpusOptions) -> Rows:
    """Yield the rows of any corpus. Raise InputError if it cannot be read at all."""
    if path.is_dir():
        yield from assign_embedded_ids(_DirectoryReader(path, options).read_rows())
        return
    rows = assign_embedded_ids(read_file(path, options))
    if not options.subset:
        yield from rows
        return
    subset_names = set[str]()
    yield from _filter_subset(rows, _get_requested_subset(options), subset_names)
    _check_subset_exists(path, options, subset_names)


def is_indexed(names: Sequence[str]) -> bool:
    """Whether a folder with these files is a toolkit's corpus, whose index alone says what belongs to it."""
    return is_kaldi(names) or bool(_indexes(names))


def _indexes(names: Sequence[str]) -> list[str]:
    common_voice = [name for name in names if name == "validated.tsv"]
    gigaspeech = [name for name in names if name.lower() == "gigaspeech.json"]
    return lhotse.manifests_among(names) or gigaspeech or common_voice


def read_file(path: Path, options: CorpusOptions) -> Rows:
    """Return the rows of one manifest or sheet, of every subset."""
    is_kaldi_text = path.name == "text" and (path.parent / "utt2spk").exists() and not options.chosen_columns
    if (path.name in ("wav.scp", "segments") or is_kaldi_text) and path.exists():
        return read_kaldi(path.parent, options.encoding)
    if is_audio(path.name):
        raise UsageError(f"{path}: is a recording; a corpus is a manifest, a sheet or a folder")
    if is_mls(path, options):
        return read_mls(path, options)
    if extension(path) not in manifest.SUFFIXES:
        rows = sheets.read_sheet(path, options)
    elif is_gigaspeech(path):
        return read_gigaspeech(path, options.encoding)
    else:
        rows = manifest.read_manifest(path, options)
    first = next(rows, None)
    if isinstance(first, Row) and extension(path) in manifest.SUFFIXES and lhotse.is_lhotse(first.fields):
        return lhotse.read_lhotse(path, options)
    for _, name in options.chosen_columns:
        if isinstance(first, Row) and not find_column(first.fields, name):
            raise UsageError(f"{path}: has no column {name!r}, only {', '.join(first.fields)}")
    rows = chain([first] if first else [], rows)
    return _separate_untranscribed(path, rows, options) if _SPONTANEOUS_SPEECH_NAME.fullmatch(path.name) else rows


def _separate_untranscribed(path: Path, rows: Rows, options: CorpusOptions) -> Rows:
    """Skip the clips of Common Voice Spontaneous Speech that await transcription, unless they are requested.

    Their empty text does not mean that nothing is said.
    """
    is_requested = _get_requested_subset(options) == _UNTRANSCRIBED_SUBSET
    skipped_count = 0
    for row in rows:
        if not isinstance(row, Row) or row.label("text"):
            yield row
        elif is_requested:
            row.fields["subset"] = _UNTRANSCRIBED_SUBSET
            yield row
        else:
            skipped_count += 1
    if skipped_count and not options.subset:
        advice = f"--subset {_UNTRANSCRIBED_SUBSET} reads them"
        warn_once(path, f"rows without a transcription were skipped: {skipped_count:,}; {advice}")


def _get_requested_subset(options: CorpusOptions) -> str:
    return (options.subset or "").strip("{}/").casefold()


def _filter_subset(rows: Rows, requested: str, subset_names: set[str]) -> Rows:
    """Yield the errors, and the rows whose own field names the `requested` subset. Add every name to `subset_names`."""
    for row in rows:
        if isinstance(row, Row):
            row_subsets = (row.label("subset") or row.label("split") or "").casefold().split(",")
            subset_names.update(row_subsets)
            if requested not in row_subsets:
                continue
        yield row


def _check_subset_exists(path: Path, options: CorpusOptions, subset_names: set[str]) -> None:
    if _get_requested_subset(options) not in subset_names:
        listed_names = ", ".join(sorted(subset_names - {""})) or "none"
        raise UsageError(f"{path}: has no subset {options.subset}; it has {listed_names}")


class _DirectoryReader:
    """Reads every manifest and recording below `root`, such that no recording is read both ways."""

    def __init__(self, root: Path, options: CorpusOptions) -> None:
        self._root = root
        self._options = options
        self._requested_subset = _get_requested_subset(options)

    def read_rows(self) -> Rows:
        if self._requested_subset:
            yield from self._read_subset()
            return
        for source in self._find_sources():
            if source.kind == "noise manifest":
                warn_once(source.path, "was skipped, because it has no supervisions")
            else:
                yield from self._read_source(source)

    def _read_subset(self) -> Rows:
        requested = self._requested_subset
        sources = list(self._find_sources())
        subset_names = {source.subset.casefold() for source in sources if source.subset}
        if not any(requested in source.names for source in sources):
            # `train` stands for train-clean-100, unless there is also a train-clean-360.
            candidates = [name for name in subset_names if find_split_word(name) == requested]
            requested = candidates[0] if len(candidates) == 1 else requested
        has_named_source = any(requested in source.names for source in sources)
        for source in sources:
            if requested in source.names:
                yield from self._read_source(source)
            elif source.subset is None or not has_named_source:
                yield from _filter_subset(self._read_source(source), requested, subset_names)
        if not has_named_source:
            _check_subset_exists(self._root, self._options, subset_names)

    def _read_source(self, source: _Source) -> Rows:
        if source.kind == "librispeech":
            chapters = (source.path / name for name in source.file_names if name.endswith(".trans.txt"))
            rows: Rows = chain.from_iterable(
                read_librispeech(path, source.file_names, self._options.encoding) for path in chapters
            )
        elif source.kind == "recordings":
            rows = read_side_by_side(source.path, source.file_names, self._options)
        else:
            rows = read_file(source.path, self._options)
        if source.kind in ("librispeech", "recordings"):
            rows = self._skip_listed_recordings(source.path, rows)
        for row in rows:
            if source.subset and isinstance(row, Row):
                row.fields.setdefault("subset", source.subset)
            yield row

    def _skip_listed_recordings(self, directory: Path, rows: Rows) -> Rows:
        """Yield the `rows` of a `directory` without a manifest, except those that a manifest elsewhere accounts for.

        A toolkit's `data` directory accounts for the audio beside it. Any other manifest does so only for audio without
        a transcript, because it may be older than that transcript.
        """
        if not self._manifest_paths:
            yield from rows
            return
        is_toolkit_audio = any(map(Path(os.path.abspath(directory)).is_relative_to, self._toolkit_roots))
        for row in rows:
            if isinstance(row, Row):
                is_untranscribed = is_audio(row.file.name)
                if is_toolkit_audio and is_untranscribed:
                    continue
                if is_toolkit_audio or is_untranscribed:
                    audio_path = os.path.realpath(directory / row.audio)
                    if audio_path in self._listed_audio_paths:
                        continue
            yield row

    @cached_property
    def _manifest_paths(self) -> list[Path]:
        return [source.path for source in self._find_sources() if source.kind.endswith("manifest")]

    @cached_property
    def _toolkit_roots(self) -> set[str]:
        """The directories that have Kaldi or Lhotse files in their `data` directory."""
        roots = set()
        for path in filter(is_toolkit_manifest, self._manifest_paths):
            root = os.path.abspath([str(path.parent), *list_corpus_roots(path)][-1])
            if Path(os.path.abspath(path)).relative_to(root).parts[0] in ("data", "dump"):
                roots.add(root)
        return {root for root in roots if Path(root).is_relative_to(os.path.abspath(self._root))}

    @cached_property
    def _listed_audio_paths(self) -> set[str]:
        locator = Locator(self._options.audio_dir)
        audio_paths = set[str]()
        for path in self._manifest_paths:
            with suppress(InputError):  # It is reported when the manifest's own turn comes.
                for row in (row for row in read_file(path, self._options) if isinstance(row, Row)):
                    audio = row.get_written_audio()
                    written_paths = filter(is_audio, audio.split()) if isinstance(audio, Command) else [audio]
                    for written_path in filter(None, written_paths):
                        audio_paths.update(os.path.realpath(match.path) for match in locator.find(written_path, path))
        return audio_paths

    def _find_sources(self) -> Iterator[_Source]:
        for directory, child_names, file_names in walk(self._root):
            parts = directory.relative_to(self._root).parts
            subset = next((part for part in parts if find_split_word(part)), None)
            names = frozenset(name.casefold() for name in (*parts, "/".join(parts)))
            manifests = self._find_manifests(directory, file_names)
            if manifests:
                child_names.clear()  # The manifests describe everything below them.
            elif any(name.endswith(".trans.txt") for name in file_names):
                yield _Source("librispeech", directory, subset, names, file_names)
            elif any(map(is_audio, file_names)):
                yield _Source("recordings", directory, subset, names, file_names)
            noise_names = self._find_noise_manifests(directory, list(manifests))
            for file_name, own_subset in manifests.items():
                own_names = [remove_shard_number(file_name).partition(".")[0], own_subset or ""]
                own_names.append("/".join((*parts, own_subset or "")))
                kind: Literal["manifest", "noise manifest"] = (
                    "noise manifest" if file_name in noise_names else "manifest"
                )
                yield _Source(
                    kind, directory / file_name, own_subset or subset, names | {n.casefold() for n in own_names}
                )

    def _find_manifests(self, directory: Path, file_names: list[str]) -> dict[str, str | None]:
        """Return the name of each file that lists the recordings of `directory`, with the subset that it names."""
        if is_kaldi(file_names):
            return {next(name for name in ("wav.scp", "text") if name in file_names): None}
        if "validated.tsv" in file_names and f"{self._options.subset}.tsv" in file_names:
            return {f"{self._options.subset}.tsv": self._options.subset}
        if lhotse_names := lhotse.manifests_among(file_names):
            return {name: lhotse.get_subset_name(name) or None for name in lhotse_names}
        if index_names := _indexes(file_names) or list(filter(_SPONTANEOUS_SPEECH_NAME.fullmatch, file_names)):
            return dict.fromkeys(index_names)
        names = _find_recording_lists(directory, file_names, self._options)
        subsets = name_subsets(names)
        if subsets is not None:
            return subsets
        selected = [n for n in names if remove_shard_number(n).partition(".")[0].casefold() == self._requested_subset]
        if not selected or name_subsets(selected) is None:
            raise AmbiguousFolder(f"{directory}: holds several lists of recordings; name one of {', '.join(names)}")
        return dict.fromkeys(selected, self._options.subset)

    def _find_noise_manifests(self, directory: Path, file_names: list[str]) -> list[str]:
        """Return the Lhotse manifests without supervisions, if others among `file_names` have some."""
        lhotse_names = lhotse.manifests_among(file_names)
        if len(lhotse_names) < 2:
            return []
        noise_names = [name for name in lhotse_names if not lhotse.has_transcripts(directory / name, self._options)]
        return noise_names if len(noise_names) < len(lhotse_names) else []


def _find_recording_lists(directory: Path, file_names: Sequence[str], options: CorpusOptions) -> list[str]:
    """Return the names of the sheets and manifests in `directory` that list recordings."""
    candidates = [name for name in file_names if extension(Path(name)) in LISTS]
    text_candidates = list(filter(_TEXT_LIST_NAME.fullmatch, file_names))
    if not candidates and not text_candidates:
        return []
    # A file named after a recording is about that recording alone.
    stems = {simplified(name.rpartition(".")[0]) for name in file_names if is_audio(name)}
    candidates = [name for name in candidates if simplified(name.partition(".")[0]) not in stems]
    if metadata_names := [name for name in candidates if name.lower().startswith("metadata.")]:
        return metadata_names[:1]
    is_list_by_name: dict[str, bool] = {}  # One shard decides for all.
    for name in candidates:
        if not is_list_by_name.get(remove_shard_number(name)):
            is_list_by_name[remove_shard_number(name)] = _lists_recordings(directory / name, options)
    names = [name for name in candidates if is_list_by_name[remove_shard_number(name)]]
    text_candidates = [name for name in text_candidates if simplified(name.partition(".")[0]) not in stems]
    return names or [name for name in text_candidates if _lists_recordings(directory / name, options)]


def _lists_recordings(path: Path, options: CorpusOptions) -> bool:
    locator = Locator(options.audio_dir)
    try:
        rows = (row for row in read_file(path, options) if isinstance(row, Row))
        for row in islice(rows, _PROBED_ROW_COUNT):
            if "pred_text" in row.columns:
                return False
            if row.audio or path.name == OPENSLR_FILE_NAME:  # A partial download may lack the first rows' audio.
                return True
            if "text" in row.columns and locator.find(str(row.get("id")), path):  # The ids name the files.
                return True
    except sheets.MissingHeaderError as error:
        if extension(path) not in sheets.WORKBOOKS and _names_recording(path, locator, options):
            warn_once(path, f"was skipped, because it {str(error).removeprefix(f'{path}: ')}")
    except (InputError, UsageError) as error:
        is_shard = remove_shard_number(path.name) != path.name and isinstance(error, InputError)
        if is_shard or isinstance(error.__cause__, UnicodeError):  # It may well be the list.
            raise
    return False


def _names_recording(path: Path, locator: Locator, options: CorpusOptions) -> bool:
    return any(locator.find(cell, path) for cell in sheets.list_first_cells(path, options) if cell)
