"""Detection of audio and speakers that occur in more than one set of a corpus, such as train and dev."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from harken.corpus.rows import place
from harken.corpus.utterance import Utterance
from harken.corpus.validation import ValidatedRow
from harken.errors import RowError

SHARED_AUDIO = "shared audio"
SHARED_SPEAKER = "shared speaker"
_SET_FIELD_NAMES = frozenset({"split", "set", "partition", "subset"})
_SET_LABEL = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing)?)|(?P<dev>dev(?:el(?:opment)?)?|val(?:id(?:ation)?)?)"
    r"|(?P<test>test(?:ing)?|eval(?:uation)?))(?![a-z])",
    re.IGNORECASE,
)
_UNKNOWN_SPEAKERS = frozenset({"unknown", "<unk>", "unk", "n/a", "none", "null", "?", "-"})
_BUCKET_SECONDS = 30
_MIN_OVERLAP_FRACTION = 0.5  # Of the shorter span. Consecutive segments often share some padding.


def get_speaker_key(utterance: Utterance) -> str | None:
    """Return the speaker of `utterance` without differences of case, spacing or Unicode form, or None."""
    key = " ".join(unicodedata.normalize("NFC", utterance.speaker or "").casefold().split())
    if key.endswith(".0") and key[:-2].isdecimal():  # pandas writes an integer column that has blanks as floats.
        key = key[:-2]
    return None if not key or key in _UNKNOWN_SPEAKERS else key


def get_set_name(utterance: Utterance) -> str | None:
    """Return train, dev or test if the row's file, directory or column assigns it to that set."""
    return next(iter(find_set_fields(utterance).values()), None)


def find_set_fields(utterance: Utterance) -> dict[str, str]:
    """Map each field of the row with a value such as `train-clean-100` or `Validation` to train, dev or test."""
    set_names = {}
    for field_name, label in utterance.row.fields.items():
        if isinstance(label, str) and str(field_name).strip().lower() in _SET_FIELD_NAMES:
            match = _SET_LABEL.search(label)
            if match and match.lastgroup:
                set_names[field_name] = match.lastgroup
    return set_names


class _Span[T](NamedTuple):
    start_seconds: float
    end_seconds: float
    channel: int | None
    value: T


class AudioIndex[T]:
    """Finds the rows that have the same samples as a row, or mostly the same span of the same file."""

    def __init__(self) -> None:
        self._values_by_digest = defaultdict[bytes, dict[Hashable, T]](dict)
        self._spans_by_bucket = defaultdict[tuple[Hashable, int], dict[Hashable, _Span[T]]](dict)

    def add_row(
        self, file_key: str, utterance: Utterance, audio_digest: bytes | None, value: T, group: Hashable = None
    ) -> list[T]:
        """Store `value` for a row, and return the values of the earlier rows that share its audio.

        `file_key` identifies the audio file of `utterance`.
        Of the rows in one `group` that have identical audio, only the first is stored.
        """
        matches: list[T] = []
        if audio_digest is not None:
            values = self._values_by_digest[audio_digest]
            matches += values.values()
            values.setdefault(group, value)
        start_seconds = utterance.offset or 0.0
        span = _Span(start_seconds, start_seconds + (utterance.duration or 0.0), utterance.channel, value)
        for bucket in _list_buckets(file_key, span):
            spans = self._spans_by_bucket[bucket]
            matches += [other.value for other in spans.values() if _is_overlapping(span, other)]
            spans.setdefault((span.start_seconds, span.end_seconds, span.channel, group), span)
        return matches


def _list_buckets[T](file_key: str, span: _Span[T]) -> Iterator[tuple[Hashable, int]]:
    for index in range(int(span.start_seconds // _BUCKET_SECONDS), int(span.end_seconds // _BUCKET_SECONDS) + 1):
        yield file_key, index


def _is_overlapping[T](first: _Span[T], second: _Span[T]) -> bool:
    if None not in (first.channel, second.channel) and first.channel != second.channel:
        return False
    overlap_seconds = min(first.end_seconds, second.end_seconds) - max(first.start_seconds, second.start_seconds)
    shorter_seconds = min(span.end_seconds - span.start_seconds for span in (first, second))
    return overlap_seconds >= _MIN_OVERLAP_FRACTION * shorter_seconds


class _Location(NamedTuple):
    set_name: str
    file: Path
    line: int


class OverlapDetector:
    """Compares each row with the earlier rows of other sets."""

    def __init__(self) -> None:
        self._audio_index = AudioIndex[_Location]()
        self._locations_by_speaker = defaultdict[str, dict[str, _Location]](dict)

    def check_row(self, row: ValidatedRow, set_name: str) -> list[RowError]:
        """Record `row` as a member of `set_name`, and return its overlap with the other sets recorded so far.

        There is a SHARED_AUDIO problem for each such row, and a SHARED_SPEAKER problem for the first row of each such
        speaker in `set_name`.
        """
        utterance = row.utterance
        if utterance is None:
            return []
        location = _Location(set_name, utterance.row.file, utterance.row.line)
        problems = []
        path = os.path.realpath(utterance.audio)
        matches = self._audio_index.add_row(path, utterance, row.audio_digest, location, group=set_name)
        if other := next((match for match in matches if match.set_name != set_name), None):
            cause = f"the audio of {utterance.id} {_describe_overlap(utterance, set_name, other)}"
            problems.append(utterance.row.error(SHARED_AUDIO, cause))
        if speaker_key := get_speaker_key(utterance):
            locations = self._locations_by_speaker[speaker_key]
            if locations and set_name not in locations:
                other = next(iter(locations.values()))
                cause = f"the speaker {utterance.speaker:.40} {_describe_overlap(utterance, set_name, other)}"
                problems.append(utterance.row.error(SHARED_SPEAKER, cause))
            locations.setdefault(set_name, location)
        return problems


def _describe_overlap(utterance: Utterance, set_name: str, other: _Location) -> str:
    return f"in {set_name} is also in {other.set_name}, {place(other.file, other.line, utterance.row)}"
