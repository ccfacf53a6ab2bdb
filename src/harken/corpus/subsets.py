"""Subsets and shards, as the names of a corpus's files show them."""

import re
from collections.abc import Sequence

_SPLIT_WORD = re.compile(r"(?<![a-z])(train(ing)?|dev|val(id(ation)?)?|test|eval)(?![a-z])", re.I)
# Hugging Face's train-00000-of-00002.parquet, which may have a hash after the shard count.
_COUNTED_SHARD = re.compile(r"(?P<split>.*?)[-_.]?\d+-of-(?P<count>\d+)(?:-[0-9a-f]+)?(?P<extension>(?:\.\w+)+)")
# 0000.parquet, train_3.parquet or part-00000-UUID.snappy.parquet
_NUMBERED_SHARD = re.compile(
    r"(?:(?P<split>.*?)[-_.])??\d+(?:-[0-9a-f]{8}[-\w]+)?(?:\.[a-z]+)?(?P<extension>\.parquet)"
)


def find_split_word(name: str) -> str | None:
    """Return the word in `name` that names a split, such as `train`, in lower case."""
    match = _SPLIT_WORD.search(name)
    return match[0].lower() if match else None


def remove_shard_number(file_name: str) -> str:
    """Return the name that all the shards of one table have in common: `train.parquet` for `train-00000.parquet`."""
    match = _COUNTED_SHARD.fullmatch(file_name) or _NUMBERED_SHARD.fullmatch(file_name)
    return f"{match['split'] or ''}{match['extension']}" if match else file_name


def name_subsets(file_names: Sequence[str]) -> dict[str, str | None] | None:
    """Return the subset, if any, that each of a directory's lists of recordings holds.

    Return None if they are not the shards of one list or of one list for each split, and so may be alternatives.
    """
    subsets_by_table: dict[tuple[str, str | None], str | None] = {}
    subsets = {}
    for file_name in file_names:
        table_name = remove_shard_number(file_name)
        if shard := _COUNTED_SHARD.fullmatch(file_name):
            subset = shard["split"] or None  # On Hugging Face, a split may have any name.
        else:
            match = _SPLIT_WORD.search(table_name.partition(".")[0])
            subset = match[0] if match else None
        subsets[file_name] = subsets_by_table[table_name, shard["count"] if shard else None] = subset
    distinct_subsets = {subset.casefold() for subset in subsets_by_table.values() if subset}
    return subsets if len(subsets_by_table) <= max(1, len(distinct_subsets)) else None
