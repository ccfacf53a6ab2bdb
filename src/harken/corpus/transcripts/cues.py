"""The cues of WebVTT, SRT and SBV files, and the repeats that scrolling or highlighted captions add."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from harken.corpus.transcripts.annotations import TIME_CODE, parse_time_code
from harken.errors import InputError

TIMING_LINE = re.compile(rf"\s*({TIME_CODE})\s*[-–—]+ ?>\s*({TIME_CODE})(?:\s+\w+:\S+)*\s*")
_SBV_TIMING_LINE = re.compile(r"(\d+:\d\d:\d\d\.\d+),(\d+:\d\d:\d\d\.\d+)\s*")
_BROKEN_TIMING_LINE = re.compile(r"\s*(?:-?\d+:\S*\s*-->|\S*\s*-->\s*\d+:\d)")
_METADATA_BLOCK = re.compile(r"(?:NOTE|STYLE|REGION|WEBVTT)(?:\s|$)")

_RUBY_TEXT = re.compile(r"<(rt|rp)\b[^<>]*>.*?(?:</\1>|(?=</ruby>)|$)", re.IGNORECASE)
_INLINE_TIME = re.compile(rf"<{TIME_CODE}>")
_TAG = re.compile(r"</?(?:[biuscv]|font|lang|ruby|rb|span|em|strong|p)(?:[.\s][^<>]*)?>", re.IGNORECASE)
_ASS_OVERRIDE = re.compile(r"\{(?:\\|[yYcCfFsSpP]:)[^{}]*\}")
_LINE_BREAK = re.compile(r"<br ?/?>|\\[Nn]", re.IGNORECASE)
_HIGHLIGHT = re.compile(r"<(?:u|b|font)\b", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w+;")
# Direction marks, and the word joiner with which harken's SRT output keeps text from being read as markup.
_INVISIBLE = re.compile("[\u200e\u200f\u202a-\u202e\u2060]")

_MAX_TRANSITION_SECONDS = 0.05  # YouTube shows a finished line alone for 10 ms before it scrolls.
_MAX_CONTIGUOUS_GAP_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Cue:
    start: float
    end: float
    lines: list[str]
    """Not blank, and with their markup."""
    starts_blank: bool = False
    """Whether a blank line stood above `lines`, as above the first line of a scrolling caption."""


def remove_markup(line: str) -> str:
    """Return the text that a player shows for `line`, without ruby annotations."""
    for pattern in (_RUBY_TEXT, _INLINE_TIME, _TAG, _ASS_OVERRIDE):
        line = pattern.sub("", line)
    line = _ENTITY.sub(lambda match: html.unescape(match[0]), line.replace("\\h", " "))
    return " ".join(_INVISIBLE.sub("", line).split())


def split_line_breaks(text: str) -> list[str]:
    """Return the lines of `text` that are not blank, split at `<br>` and `\\N`."""
    return [line.strip() for line in _LINE_BREAK.split(text) if line.strip()]


def parse_cues(lines: Sequence[str], name: str) -> list[Cue]:
    """Return the cues in the `lines` of a WebVTT, SRT or SBV file. `name` is used in error messages."""
    timings: list[tuple[int, re.Match[str]]] = []
    for index, line in enumerate(lines):
        if match := TIMING_LINE.fullmatch(line) or _SBV_TIMING_LINE.fullmatch(line):
            timings.append((index, match))
        elif _BROKEN_TIMING_LINE.match(line):
            raise InputError(f"{name}:{index + 1}: expected times such as 00:01:02.500 --> 00:01:04.000, got {line!r}")
    is_webvtt = next((line.lstrip() for line in lines if line.strip()), "").startswith("WEBVTT")
    if not timings:
        if not is_webvtt and any(line.strip() for line in lines):
            raise InputError(f"{name}: holds no subtitles with times")
        return []

    is_numbered = next((line.strip() for line in reversed(lines[: timings[0][0]]) if line.strip()), "").isdecimal()
    stops = [index for index, _ in timings[1:]]
    cues = []
    for (index, match), stop in zip(timings, [*stops, len(lines)], strict=True):
        body = [line.strip() for line in lines[index + 1 : stop]]
        if stop < len(lines):
            _remove_next_identifier(body, is_numbered=is_numbered)
        if is_webvtt:
            body = _remove_metadata_blocks(body)
        text_lines = [part for line in body for part in split_line_breaks(line)]
        starts_blank = bool(body) and not body[0]
        cues.append(Cue(parse_time_code(match[1]), parse_time_code(match[2]), text_lines, starts_blank))
    return cues


def _remove_next_identifier(body: list[str], *, is_numbered: bool) -> None:
    """Remove the number or identifier of the next cue from the end of `body`, the lines between two timing lines."""
    filled = [index for index, line in enumerate(body) if line]
    if not filled:
        return
    last = filled[-1]
    touches_timing_line = last == len(body) - 1
    follows_blank = last > 0 and not body[last - 1]
    is_number = is_numbered and body[last].isdecimal()
    if (touches_timing_line and (follows_blank or is_number)) or (is_number and follows_blank and len(filled) > 1):
        del body[last:]


def _remove_metadata_blocks(body: list[str]) -> list[str]:
    for index in range(1, len(body)):
        if not body[index - 1] and _METADATA_BLOCK.match(body[index]):
            return body[:index]
    return body


def remove_repeats(cues: Sequence[Cue]) -> list[Cue]:
    """Return `cues` with each spoken line once. A line that was said twice is kept twice."""
    return _merge_growing(_remove_scrolled_lines(_merge_highlighted(cues)))


def _get_plain_lines(cue: Cue) -> list[str]:
    return [remove_markup(line) for line in cue.lines]


def _is_contiguous(previous: Cue, cue: Cue) -> bool:
    return cue.start - previous.end <= _MAX_CONTIGUOUS_GAP_SECONDS


def _is_transition(cue: Cue) -> bool:
    return cue.end - cue.start <= _MAX_TRANSITION_SECONDS


def _merge_highlighted(cues: Sequence[Cue]) -> list[Cue]:
    """Merge cues that show the same text with a highlight that advances word by word."""
    merged: list[Cue] = []
    last_position = -1
    for cue in cues:
        highlight = _HIGHLIGHT.search(" ".join(cue.lines))
        position = highlight.start() if highlight else -1
        is_advancing = position > last_position >= 0 or (highlight is None and last_position >= 0)
        if is_advancing and _is_contiguous(merged[-1], cue) and _get_plain_lines(merged[-1]) == _get_plain_lines(cue):
            merged[-1] = replace(merged[-1], end=cue.end)
            # After the last word, a cue without a highlight is a new utterance.
            last_position = position if highlight else last_position
        else:
            merged.append(cue)
            last_position = position
    return merged


def _remove_scrolled_lines(cues: Sequence[Cue]) -> list[Cue]:
    """If the file's captions scroll, remove from each cue the lines that the previous cue already showed."""
    plain_lines = [_get_plain_lines(cue) for cue in cues]
    repeat_counts = [0] + [
        _count_scrolled_lines(previous_lines, lines, cue)
        for (previous_lines, lines), cue in zip(pairwise(plain_lines), cues[1:], strict=True)
    ]
    repeating = [cue for cue, count in zip(cues, repeat_counts, strict=False) if count]
    scrolled_count = sum(0 < count < len(cue.lines) for cue, count in zip(cues, repeat_counts, strict=False))
    multiline_count = sum(len(cue.lines) > 1 for cue in cues[1:])
    has_youtube_markers = any(_is_transition(cue) or _INLINE_TIME.search(cue.lines[-1]) for cue in repeating)
    if not has_youtube_markers and (scrolled_count < 2 or 2 * scrolled_count <= multiline_count):
        return list(cues)

    remaining: list[Cue] = []
    for cue, count in zip(cues, repeat_counts, strict=True):
        if count < len(cue.lines):
            remaining.append(replace(cue, lines=cue.lines[count:]))
        elif count and remaining and _is_transition(cue):
            remaining[-1] = replace(remaining[-1], end=cue.end)
    return remaining


def _count_scrolled_lines(previous_lines: list[str], lines: list[str], cue: Cue) -> int:
    """Return how many of the first `lines` of `cue` are the last of `previous_lines`."""
    counts = [count for count in range(1, len(lines) + 1) if previous_lines[-count:] == lines[:count]]
    if not counts or _is_transition(cue):
        return max(counts, default=0)
    # A cue adds a line, unless all of it is repeated and nothing marks its last line as new.
    if partial_counts := [count for count in counts if count < len(lines)]:
        return max(partial_counts)
    return 0 if cue.starts_blank or _INLINE_TIME.search(cue.lines[-1]) else len(lines)


def _merge_growing(cues: Sequence[Cue]) -> list[Cue]:
    """If most cues are the previous one with words added, as in live captions, keep the last of each run."""
    words = [" ".join(_get_plain_lines(cue)).split() for cue in cues]
    is_extension = [
        0 < len(previous_words) < len(cue_words)
        and cue_words[: len(previous_words)] == previous_words
        and _is_contiguous(previous, cue)
        for (previous, cue), (previous_words, cue_words) in zip(pairwise(cues), pairwise(words), strict=True)
    ]
    if sum(is_extension) < max(3, len(cues) / 2):
        return list(cues)
    merged = [cues[0]]
    for cue, extends_previous in zip(cues[1:], is_extension, strict=True):
        merged.append(replace(cue, start=merged.pop().start) if extends_previous else cue)
    return merged
