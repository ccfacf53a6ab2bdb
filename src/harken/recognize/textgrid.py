"""A transcript as a Praat TextGrid, with a tier of segments and a tier of words for each channel or speaker."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from harken.recognize.transcript import Segment, Transcript, Word, spelled

# Praat has no empty intervals, so each run of words without a duration shares at most this much time.
_PLACEHOLDER_SECONDS = 0.01
_MIN_DURATION_SECONDS = 0.001
_TIME_DECIMALS = 9


class _Interval(NamedTuple):
    start: float
    end: float
    label: str


def render_textgrid(transcript: Transcript, speakers: Sequence[str | None] | None = None) -> str:
    """Return the text of a TextGrid file. `speakers` has one entry for each segment of `transcript`.

    Every word is in a word tier. A word without a duration is in no segment, since segments are read as training rows.
    """
    from praatio.utilities.textgrid_io import getTextgridAsStr

    segments_by_prefix: dict[str, list[Segment]] = {}
    labelled = zip(transcript.segments, speakers or [None] * len(transcript.segments), strict=True)
    for segment, speaker in sorted(labelled, key=lambda item: item[0].channel or 0):
        owner = speaker if segment.channel is None else f"channel {segment.channel}"
        segments_by_prefix.setdefault(f"{owner} - " if owner else "", []).append(segment)

    duration = max(transcript.duration, _MIN_DURATION_SECONDS, *(segment.end for segment in transcript.segments))
    tiers: list[dict[str, Any]] = []
    for prefix, segments in (segments_by_prefix or {"": []}).items():
        words = [word for segment in segments for word in segment.words]
        intervals_by_kind = {
            "segments": list(_build_segment_intervals(segments)),
            "words": _build_word_intervals(words, duration),
        }
        for kind, intervals in intervals_by_kind.items():
            tiers.append(
                {"class": "IntervalTier", "name": prefix + kind, "xmin": 0, "xmax": duration, "entries": intervals}
            )
    grid = {"xmin": 0, "xmax": duration, "tiers": tiers}
    return str(getTextgridAsStr(grid, "long_textgrid", includeBlankSpaces=True, minimumIntervalLength=0))


def _has_duration(word: Word) -> bool:
    return word.end > word.start


def _build_segment_intervals(segments: Sequence[Segment]) -> Iterator[_Interval]:
    for segment in segments:
        for has_duration, run in groupby(segment.words, _has_duration):
            if has_duration:
                words = list(run)
                yield _Interval(words[0].start, words[-1].end, spelled(words))


def _build_word_intervals(words: Sequence[Word], duration: float) -> list[_Interval]:
    """Return an interval for each of `words`. Those without a duration take time from a gap or an adjacent word."""
    intervals: list[_Interval] = []
    pending: list[Word] = []
    for word in words:
        if not _has_duration(word):
            pending.append(word)
            continue
        start = word.start
        if pending:
            start = max(start, _append_placeholders(intervals, pending, (word.start + word.end) / 2))
            pending = []
        intervals.append(_Interval(start, word.end, word.word))
    if pending:
        _append_placeholders(intervals, pending, duration)
    return intervals


def _append_placeholders(intervals: list[_Interval], words: Sequence[Word], latest_end: float) -> float:
    """Append short intervals for `words` to `intervals`, and return their end, which is at most `latest_end`."""
    if intervals:
        earliest_start = (intervals[-1].start + intervals[-1].end) / 2
    else:  # Not 0: a time such as 1e-05 would be written with an exponent, which some readers reject.
        earliest_start = min(_MIN_DURATION_SECONDS, latest_end / 2)
    end = min(max(words[0].start, earliest_start + _PLACEHOLDER_SECONDS), latest_end)
    start = max(earliest_start, end - _PLACEHOLDER_SECONDS)
    if intervals and intervals[-1].end == words[0].start and end + _PLACEHOLDER_SECONDS < latest_end:
        start = intervals[-1].end
        end = start + _PLACEHOLDER_SECONDS
    step = (end - start) / len(words)
    boundaries = [round(start + index * step, _TIME_DECIMALS) for index in range(len(words) + 1)]
    if intervals:
        intervals[-1] = intervals[-1]._replace(end=min(intervals[-1].end, boundaries[0]))
    intervals += map(_Interval, boundaries[:-1], boundaries[1:], (word.word for word in words), strict=True)
    return boundaries[-1]
