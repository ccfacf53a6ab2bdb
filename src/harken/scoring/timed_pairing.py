"""Pairing STM and CTM files as sclite does: by recording, by channel, and then by time."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from harken.corpus.rows import Row, without_extension
from harken.corpus.transcripts.nist import Record, parse_channel
from harken.errors import InputError
from harken.files import extension
from harken.scoring.metrics import Pair

type _RecordsByChannel = dict[tuple[str, str], list[Record]]


def pair_records(
    reference_path: Path, references: Sequence[Record], hypothesis_path: Path, hypotheses: Sequence[Record]
) -> tuple[list[Pair], list[str]]:
    """Return the pairs of two STM or CTM files, and the names of the hypothesis channels that have no reference."""
    reference_channels = _group_by_channel(references)
    hypothesis_channels = _match_channels(_group_by_channel(hypotheses), reference_channels, hypothesis_path)
    pairs: list[Pair] = []
    for key, records in reference_channels.items():
        words = hypothesis_channels.pop(key, None)
        # Another STM file's segments cannot be divided, so they are assigned only if they have the same times.
        spans = {(record.start, record.end) for record in records}
        is_assignable = extension(hypothesis_path) == ".ctm" or all((w.start, w.end) in spans for w in words or ())
        if extension(reference_path) == ".stm" and is_assignable:
            pairs += _pair_segments(reference_path, records, words)
        else:
            hypothesis = None if words is None else _join_texts(words)
            row = _build_row(reference_path, records[0])
            pairs.append(Pair(_format_channel(records[0]), _join_texts(records), hypothesis, None, row))
    return pairs, [_format_channel(words[0]) for words in hypothesis_channels.values()]


def _group_by_channel(records: Sequence[Record]) -> _RecordsByChannel:
    groups: _RecordsByChannel = defaultdict(list)
    for record in records:
        channel = str(parse_channel(record.channel) or record.channel.casefold())
        groups[without_extension(record.recording).casefold(), channel].append(record)
    return dict(sorted(groups.items()))


def _match_channels(hypotheses: _RecordsByChannel, references: _RecordsByChannel, path: Path) -> _RecordsByChannel:
    """Return `hypotheses` under the keys of `references`. A recording's only channel may have any name."""
    reference_names = defaultdict[str, list[str]](list)
    hypothesis_names = defaultdict[str, list[str]](list)
    for names, groups in ((reference_names, references), (hypothesis_names, hypotheses)):
        for recording, channel in groups:
            names[recording].append(channel)
    if references and hypotheses and not reference_names.keys() & hypothesis_names.keys():
        raise InputError(
            f"{path}: shares no recording with the references: it has {next(iter(hypothesis_names))!r}, "
            f"and they have {next(iter(reference_names))!r}"
        )
    matched = {}
    mixed_recordings = []
    for (recording, channel), records in hypotheses.items():
        if len(hypothesis_names[recording]) == len(reference_names[recording]) == 1:
            channel = reference_names[recording][0]
        elif len(hypothesis_names[recording]) == 1 < len(reference_names[recording]):
            mixed_recordings.append(recording)
        matched[recording, channel] = records
    if mixed_recordings:
        message = "%s: has one channel of %s, but the references have several; transcribe with --split-channels"
        logging.getLogger(__name__).warning(message, path, mixed_recordings[0])
    return matched


def _pair_segments(path: Path, segments: Sequence[Record], words: Sequence[Record] | None) -> Iterator[Pair]:
    """Give each of `segments` the remaining `words` whose midpoint is before its end; the last takes all others."""
    remaining = list(reversed(words or ()))
    for index, segment in enumerate(segments):
        assigned = []
        is_last = index == len(segments) - 1
        while remaining and (is_last or (remaining[-1].start + remaining[-1].end) / 2 < segment.end):
            assigned.append(remaining.pop())
        if not segment.is_ignored:
            hypothesis = None if words is None else _join_texts(assigned)
            name = f"{_format_channel(segment)}-{segment.start:.2f}"
            yield Pair(name, segment.text, hypothesis, None, _build_row(path, segment))


def _join_texts(records: Sequence[Record]) -> str:
    return " ".join(record.text for record in records if not record.is_ignored)


def _format_channel(record: Record) -> str:
    return f"{record.recording}-{record.channel}"


def _build_row(path: Path, record: Record) -> Row:
    fields = {"recording": record.recording, "channel": record.channel, "speaker": record.speaker}
    return Row(path, record.line, fields | {"labels": record.labels})
