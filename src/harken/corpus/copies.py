"""Grouping of the rows that share audio, without decoding a whole corpus."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harken.corpus.overlap import AudioIndex
from harken.corpus.utterance import Utterance
from harken.corpus.validation import validate_audio
from harken.output_policy import hash_bytes, hash_file

_SAMPLE_BYTE_COUNT = 4096
_DURATION_DECIMALS = 2


class DisjointSets:
    """Union-find over the integers below `size`. The root of a set is its smallest member."""

    def __init__(self, size: int) -> None:
        self._parents = list(range(size))

    def find_root(self, index: int) -> int:
        parents = self._parents
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    def merge(self, first: int, second: int) -> None:
        root, child = sorted((self.find_root(first), self.find_root(second)))
        self._parents[child] = root

    def merge_equal_keys(self, keys: Iterable[Hashable]) -> None:
        """Merge the indexes whose entries in `keys` are equal, except for None."""
        first_indexes: dict[Hashable, int] = {}
        for index, key in enumerate(keys):
            if key is not None:
                self.merge(first_indexes.setdefault(key, index), index)


def group_shared_audio(utterances: Sequence[Utterance], sentences: Sequence[Hashable]) -> list[int]:
    """Return for each of `utterances` the index of the first one that shares its audio, which may be its own.

    Rows share audio if they have mostly the same span of files with equal bytes. Rows of equal duration that have the
    same entry in `sentences`, or different file formats, are also compared by their decoded samples.
    """
    real_paths = {audio: os.path.realpath(audio) for audio in {utterance.audio for utterance in utterances}}
    originals = _find_original_files(sorted(set(real_paths.values())))
    files = [originals.get(real_paths[utterance.audio], real_paths[utterance.audio]) for utterance in utterances]
    digests = _decode_possible_copies(utterances, files, sentences)
    groups = DisjointSets(len(utterances))
    audio_index = AudioIndex[int]()
    for index, utterance in enumerate(utterances):
        for other_index in audio_index.add_row(files[index], utterance, digests.get(index), index):
            groups.merge(index, other_index)
    return [groups.find_root(index) for index in range(len(utterances))]


def _find_collisions[T](values: Iterable[T], get_key: Callable[[T], Hashable]) -> list[list[T]]:
    """Return the groups of several `values` with an equal key. A value whose key raises OSError is in none."""
    values_by_key = defaultdict[Hashable, list[T]](list)
    for value in values:
        with suppress(OSError):
            values_by_key[get_key(value)].append(value)
    return [group for group in values_by_key.values() if len(group) > 1]


def _find_original_files(paths: list[str]) -> dict[str, str]:
    """Map each of `paths` that has a byte-identical copy to the first path with that content."""
    groups = [paths]
    key_functions: list[Callable[[str], Hashable]] = [os.path.getsize, _hash_middle, lambda path: hash_file(Path(path))]
    for get_key in key_functions:
        groups = [subgroup for group in groups for subgroup in _find_collisions(group, get_key)]
    return {path: group[0] for group in groups for path in group}


def _hash_middle(path: str) -> str:
    with open(path, "rb") as file:
        file.seek(os.path.getsize(path) // 2)
        return hash_bytes(file.read(_SAMPLE_BYTE_COUNT))


def _decode_possible_copies(
    utterances: Sequence[Utterance], files: list[str], sentences: Sequence[Hashable]
) -> dict[int, bytes | None]:
    """Return the digest of the samples of each row that may be a copy of another in a different file."""

    def get_duration(index: int) -> float:
        return round(utterances[index].duration or 0, _DURATION_DECIMALS)

    candidate_indexes: set[int] = set()
    for group in _find_collisions(range(len(utterances)), get_duration):
        has_several_formats = len({os.path.splitext(files[index])[1].lower() for index in group}) > 1
        for candidates in [group] if has_several_formats else _find_collisions(group, sentences.__getitem__):
            if len({files[index] for index in candidates}) > 1:
                candidate_indexes.update(candidates)
    indexes = sorted(candidate_indexes)
    rows = validate_audio(replace(utterances[index]) for index in indexes)  # Validation modifies the duration.
    return {index: row.audio_digest for index, row in zip(indexes, rows, strict=True)}
