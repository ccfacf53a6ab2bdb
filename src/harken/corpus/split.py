"""Splitting a corpus into train, dev and test manifests: what `harken data split` does."""

import filecmp
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harken.corpus.assignment import SPLITS, UNUSED, Item, assign, find_missing_dialects, find_shared_keys
from harken.corpus.convert import Progress, complete, write_manifest
from harken.corpus.copies import group_shared_audio
from harken.corpus.overlap import find_set_fields, get_speaker_key
from harken.corpus.problems import summarize_problems
from harken.corpus.utterance import Utterance
from harken.errors import InputError, OutputError, RowError
from harken.options import CorpusOptions, SplitOptions
from harken.output_policy import guard_outputs
from harken.text.display import format_count
from harken.text.normalize import normalize

_MIN_DURATION_SECONDS = 0.001
_MAX_LISTED_DIALECTS = 5


@dataclass
class Split:
    sets: dict[str, dict[str, float]]
    """For train, dev, test and unused: `utterances`, `hours` and `speakers`."""
    shared_speakers: int
    shared_sentences: int
    """How many are in more than one of the three sets."""
    problems: list[RowError] = field(default_factory=list)
    shared_audio: int = 0
    """The number of recordings or spans that are in more than one set."""
    duplicate_rows: int = 0
    """The number of rows that share audio with an earlier row, in whichever set."""
    missing_dialects: dict[str, list[str]] = field(default_factory=dict)
    """For a dialect, the sets that have no row of it."""
    warnings: list[str] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"problems": [problem.as_dict() for problem in self.problems]}

    def describe_missing_dialects(self) -> list[str]:
        """Return a line for each of the first `missing_dialects`, and one with the number of the others."""
        lines = [
            f"the dialect {dialect} is missing from {' and '.join(set_names)}"
            for dialect, set_names in self.missing_dialects.items()
        ]
        if len(lines) > _MAX_LISTED_DIALECTS + 1:
            lines[_MAX_LISTED_DIALECTS:] = [f"{len(lines) - _MAX_LISTED_DIALECTS} more dialects are missing from a set"]
        return lines


def split_corpus(
    corpus: str | os.PathLike[str], output: str | os.PathLike[str], *, progress: Progress | None = None, **options: Any
) -> Split:
    """Write a manifest for each set into `output`. `options` are the fields of `SplitOptions` and `CorpusOptions`.

    Raise InputError, and write no manifest, if the sets would share speakers or audio or lack a dialect, unless
    `allow_overlap`; or if `output` has a different split, unless `overwrite`.
    """
    split_options = SplitOptions.take(options)
    paths = {name: Path(output, f"{name}.jsonl") for name in (*SPLITS, UNUSED)}
    problems: list[RowError] = []
    utterances = []
    audio_directory = Path(output, "audio")
    corpus_options = CorpusOptions(**options)
    for utterance in complete(
        Path(corpus), corpus_options, list(paths.values()), audio_directory, problems, overwrite=split_options.overwrite
    ):
        _rename_set_fields(utterance)
        utterances.append(utterance)
        if progress:
            progress(len(utterances), 0)
    set_names = ["train", *(name for name in ("dev", "test") if getattr(split_options, name))]
    if len(utterances) < len(SPLITS):
        message = f"{corpus}: has {format_count(len(utterances), 'usable row')}, too few to split"
        raise InputError(*summarize_problems(problems), message)
    items, warnings = _create_items(utterances)
    names = assign(items, split_options)
    members = {name: [row for row, chosen in zip(utterances, names, strict=True) if chosen == name] for name in paths}
    audio_groups = [item.audio for item in items]
    split = Split(
        sets={name: _summarize_set(rows) for name, rows in members.items()},
        shared_speakers=_count_shared_keys(map(get_speaker_key, utterances), names),
        shared_sentences=_count_shared_keys((item.sentence for item in items), names),
        problems=problems,
        shared_audio=_count_shared_keys(audio_groups, names),
        duplicate_rows=sum(count - 1 for group, count in Counter(audio_groups).items() if group is not None),
        missing_dialects=find_missing_dialects(items, names, set_names),
        warnings=warnings,
    )
    if not split_options.allow_overlap:
        _check_overlap(split, corpus, len(set_names), _list_dialects_with_shared_audio(items, names))
    _write_manifests(members, paths, overwrite=split_options.overwrite)
    return split


def _rename_set_fields(utterance: Utterance) -> None:
    """Rename a field such as `split: test`, which would contradict the row's new set, to `original_split`."""
    fields = utterance.row.fields
    for name in find_set_fields(utterance):
        fields[f"original_{name}"] = fields.pop(name)


def _create_items(utterances: Sequence[Utterance]) -> tuple[list[Item], list[str]]:
    """Return an item for each of `utterances`, and any warnings."""
    sentences = [
        "".join(normalize(utterance.text or "", utterance.language).replace("-", "").split()) or index
        for index, utterance in enumerate(utterances)
    ]
    audio_groups: Sequence[int | None] = group_shared_audio(utterances, sentences)
    warnings = []
    if _has_placeholder_audio(utterances, sentences):
        audio_groups = [None] * len(utterances)
        path = os.path.realpath(utterances[0].audio)
        warnings.append(f"every row names all of {path}, whatever its text, so the sets cannot have separate audio")
    unknown_count = sum(get_speaker_key(utterance) is None for utterance in utterances)
    if 0 < unknown_count < len(utterances):
        warnings.append(f"the speaker of {format_count(unknown_count, 'row')} is unknown, so the sets may share voices")
    dialects_by_key: dict[str, str] = {}
    items = []
    for utterance, sentence, audio_group in zip(utterances, sentences, audio_groups, strict=True):
        # Parts of one recording most likely share a voice, and certainly a room.
        speaker = get_speaker_key(utterance) or (utterance.audio,)
        dialect = utterance.dialect and dialects_by_key.setdefault(utterance.dialect.casefold(), utterance.dialect)
        seconds = max(utterance.duration or 0, _MIN_DURATION_SECONDS)
        items.append(Item(seconds, speaker, sentence, dialect, audio_group))
    return items, warnings


def _has_placeholder_audio(utterances: Sequence[Utterance], sentences: Sequence[Hashable]) -> bool:
    """Return whether one whole file stands in for the audio of all rows, although their `sentences` differ."""
    path = os.path.realpath(utterances[0].audio)
    is_one_file = all(row.offset is None and os.path.realpath(row.audio) == path for row in utterances)
    return is_one_file and len(set(sentences)) > 1


def _summarize_set(utterances: Sequence[Utterance]) -> dict[str, float]:
    return {
        "utterances": len(utterances),
        "hours": sum(utterance.duration or 0 for utterance in utterances) / 3600,
        "speakers": len(set(map(get_speaker_key, utterances)) - {None}),
    }


def _count_shared_keys(keys: Iterable[Hashable], names: Sequence[str]) -> int:
    return len(find_shared_keys(keys, names) - {None})


def _list_dialects_with_shared_audio(items: Sequence[Item], names: Sequence[str]) -> list[str]:
    shared_groups = find_shared_keys((item.audio for item in items), names) - {None}
    return sorted({item.dialect for item in items if item.dialect and item.audio in shared_groups})


def _check_overlap(split: Split, corpus: str | os.PathLike[str], set_count: int, copied_dialects: list[str]) -> None:
    causes = []
    if split.shared_speakers:
        causes.append(f"the sets would share {format_count(split.shared_speakers, 'speaker')}")
    if split.shared_audio:
        recordings = format_count(split.shared_audio, "recording")
        if copied_dialects:
            recordings += f" (dialect {', '.join(copied_dialects[:_MAX_LISTED_DIALECTS])})"
        causes.append(f"the sets would share copies of {recordings}; `harken data check` lists duplicate audio")
    causes += split.describe_missing_dialects()
    if not causes:
        return
    requirement = f"{set_count} sets without overlap require {set_count} speakers with audio of their own"
    if split.missing_dialects:
        requirement += " in each dialect"
    messages = [*causes, f"{requirement}. Nothing was written; --allow-overlap accepts this split"]
    raise InputError(*summarize_problems(split.problems), *(f"{corpus}: {message}" for message in messages))


def _write_manifests(members: dict[str, list[Utterance]], paths: dict[str, Path], *, overwrite: bool) -> None:
    """Write all manifests or none. Without `overwrite`, an existing manifest must already have its new content."""
    # The comparison below is stricter than the guard's policy, which would replace harken's own earlier split.
    with guard_outputs(list(paths.values()), overwrite=True) as guard, ExitStack() as stack:
        for name, path in paths.items():
            is_existing = path.is_file() and path.stat().st_size > 0
            if name == UNUSED and not members[name]:
                is_changed = is_existing
            else:
                temporary_path = stack.enter_context(guard.stage_file(path))
                write_manifest(members[name], temporary_path)
                is_changed = is_existing and not filecmp.cmp(path, temporary_path, shallow=False)
            if is_changed and not overwrite:
                raise OutputError(
                    f"{path}: exists, and differs from the new split, which could move training rows into dev or test; "
                    "--overwrite replaces the split"
                )
        if not members[UNUSED]:
            guard.remove_file(paths[UNUSED])
