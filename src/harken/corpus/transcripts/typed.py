"""Typed transcripts: plain text that may have speaker labels, time codes and descriptions of sounds."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise, zip_longest

from harken.corpus.transcripts.annotations import TIME_CODE, parse_time_code, remove_annotations
from harken.corpus.transcripts.captions import parse_captions
from harken.corpus.transcripts.cues import TIMING_LINE
from harken.corpus.transcripts.labels import Line, find_labels, is_name, is_role, parse_channel, remove_qualifier
from harken.corpus.transcripts.turn import Turn

_TIME_RANGE = rf"(?P<start>{TIME_CODE})(?:\s*(?:-+>|[-–—])\s*(?P<end>{TIME_CODE}))?"
_ENCLOSED_TIME = re.compile(rf"[\[(<{{]\s*{_TIME_RANGE}\s*[\])>}}](?:\s*[-–—:](?=\s))?\s*")
_BARE_TIME = re.compile(rf"{_TIME_RANGE}(?:\s+[-–—|](?=\s)|:)?(?:\s+|$)")
_AUDACITY_TIMES = re.compile(r"(\d+[.,]\d{6})\t(\d+[.,]\d{6})\t")
_NAME_THEN_TIME = re.compile(
    rf"""
    (?P<name>\[[^\[\]]{{1,60}}\]|[^\W\d_][^:\[\]!?]{{0,59}}?)
    (?P<separator>:?\s+|:?(?=[\[(]))
    (?P<bracket>[\[(])?{_TIME_RANGE}(?(bracket)[\])])
    (?P<colon>\s?:)?(?:(?:\s+|(?=[A-Z]))(?P<speech>.*))?
    """,
    re.VERBOSE,
)
_TIME_OF_DAY = re.compile(r"[ap]\.?m\b|o'clock", re.IGNORECASE)
_CHEVRONS = re.compile(r">{2,}\s*")
_GOOGLE_MEET_NOTICE = "This editable transcript was computer generated"
_BOILERPLATE = re.compile(
    r"Transcribed by https?://\S+|.{1,60} (?:started|stopped) transcription"
    rf"|(?:Meeting|Transcription) ended after {TIME_CODE}\W*|{_GOOGLE_MEET_NOTICE}.*"
)
_MINUTES_AND_SECONDS = re.compile(r"(?:\d{1,2}:)?\d{1,2}:\d\d")
_WEBVTT_HEADER = re.compile(r"WEBVTT(?! [a-z])")
_VERSE_NUMBER = re.compile(r"\d+:\d")
_METADATA = re.compile(
    r"(?:title|date|time|duration|length|location|file ?(?:name)?|recording|language|transcriber|transcribed by"
    r"|participants|attendees|speakers|project|subject|topic):\s",
    re.IGNORECASE,
)

_MIN_TIMED_FRACTION = 0.3  # Of the lines. With fewer, a number such as 10:30 at the start of a line is speech.
_MAX_FIRST_HEADER_SECONDS = 120  # Unless a name recurs, lines such as `John 3:16` that start later are citations.
_MIN_LATE_TIME_COUNT = 4  # Fewer times such as 10:30, none near the start of the audio, may be times of day.
_MAX_PREAMBLE_LINES = 12
_SAMPLE_LINE_COUNT = 200


@dataclass(frozen=True, slots=True)
class _TypedLine:
    text: str
    starts_paragraph: bool
    start: float | None = None
    end: float | None = None
    name: str | None = None
    follows_chevrons: bool = False


def has_transcript_markup(lines: Sequence[str]) -> bool:
    """Return whether the first of `lines` have speaker labels or time codes, as sentences or prose do not."""
    sample = list(islice(lines, _SAMPLE_LINE_COUNT))
    if _is_captions(sample):
        return True
    turns = parse_typed_text(sample, "")
    marked_count = sum(
        turn.start is not None or bool(turn.speaker or turn.channel) for turn in turns[: _MAX_PREAMBLE_LINES + 1]
    )
    return marked_count > 0


def parse_typed_text(lines: Sequence[str], name: str) -> list[Turn]:
    """Return a turn for each of `lines` that has speech. `name` is used in error messages.

    A speaker holds until the next label. A start time belongs only to the first line after its time code.
    """
    if _is_captions(lines):
        return parse_captions(lines, name)
    typed_lines = _split_lines(_remove_spelled_times(_remove_meeting_title(lines)))
    typed_lines = _extract_name_column(_extract_headers(_extract_leading_times(typed_lines)))
    typed_lines = _extract_labels(_remove_metadata(typed_lines))

    turns: list[Turn] = []
    speaker = None
    pending_times: tuple[float | None, float | None] = (None, None)
    starts_paragraph = False
    for line in typed_lines:
        if line.name or line.follows_chevrons:
            speaker = line.name and remove_qualifier(line.name)
        if line.start is not None:
            pending_times = (line.start, line.end)
        starts_turn = bool(line.name) or line.follows_chevrons or line.start is not None
        starts_paragraph = starts_paragraph or line.starts_paragraph or starts_turn
        if text := remove_annotations(line.text):
            channel = parse_channel(speaker)
            turns.append(Turn(text, *pending_times, None if channel else speaker, channel, starts_paragraph))
            pending_times = (None, None)
            starts_paragraph = False
    return turns


def _is_captions(lines: Sequence[str]) -> bool:
    """Return whether `lines` are subtitles that were saved under another extension."""
    first_lines = list(islice((line for line in lines if line.strip()), 2))
    return any(_WEBVTT_HEADER.match(line) or TIMING_LINE.fullmatch(line) for line in first_lines)


def _remove_meeting_title(lines: Sequence[str]) -> Sequence[str]:
    """Remove the title and the attendees above the notice with which Google Meet starts a transcript."""
    top = [line.strip() for line in lines[: 2 * _MAX_PREAMBLE_LINES]]
    if "Attendees" in top and "Transcript" in top:
        return lines[top.index("Transcript") + 1 :]
    return lines


def _remove_spelled_times(lines: Sequence[str]) -> list[str]:
    """Remove the `1 minute, 2 seconds` that follows `1:02` in text copied from YouTube's transcript panel."""
    remaining = []
    spelled_time = None
    for line in lines:
        if line.strip() == spelled_time:
            continue
        spelled_time = None
        if match := _MINUTES_AND_SECONDS.match(line):
            spelled_time = _spell_time(int(parse_time_code(match[0]))) if re.fullmatch(TIME_CODE, match[0]) else None
            if spelled_time and line.startswith(spelled_time, match.end()):
                line = f"[{match[0]}] {line[match.end() + len(spelled_time) :]}"
        remaining.append(line)
    return remaining


def _spell_time(seconds: int) -> str:
    counts = {"hour": seconds // 3600, "minute": seconds // 60 % 60, "second": seconds % 60}
    parts = [f"{count} {unit}{'s' * (count != 1)}" for unit, count in counts.items() if count]
    return ", ".join(parts) or "0 seconds"


def _split_lines(lines: Sequence[str]) -> list[_TypedLine]:
    typed_lines = []
    starts_paragraph = True
    for line in map(str.strip, lines):
        if line and not _BOILERPLATE.fullmatch(line):
            typed_lines.append(_TypedLine(line, starts_paragraph))
        starts_paragraph = not line
    return typed_lines


def _parse_times(match: re.Match[str]) -> tuple[float, float | None]:
    return parse_time_code(match["start"]), parse_time_code(match["end"]) if match["end"] else None


def _extract_leading_times(lines: list[_TypedLine]) -> list[_TypedLine]:
    bare_matches = [_match_bare_time(line.text) for line in lines]
    bare_starts = [parse_time_code(match["start"]) for match in bare_matches if match]
    are_bare_times_codes = (
        len(bare_starts) >= max(2, _MIN_TIMED_FRACTION * len(lines))
        and all(earlier <= later for earlier, later in pairwise(bare_starts))
        and not all(match and match.end() == len(match.string) for match in bare_matches)
        and not _are_spoken_numbers([match for match in bare_matches if match])
    )
    extracted = []
    for line, bare_match in zip(lines, bare_matches, strict=True):
        match = _ENCLOSED_TIME.match(line.text)
        # Nobody says a time with two-digit hours, minutes and seconds.
        if bare_match and (are_bare_times_codes or re.match(r"(?:0\d?|\d\d):\d\d:\d\d", line.text)):
            match = bare_match
        if match:
            start, end = _parse_times(match)
            line = replace(line, text=line.text[match.end() :], start=start, end=end)
        elif match := _AUDACITY_TIMES.match(line.text):
            start, end = (float(seconds.replace(",", ".")) for seconds in match.groups())
            line = replace(line, text=line.text[match.end() :], start=start, end=end)
        extracted.append(line)
    return extracted


def _are_spoken_numbers(matches: Sequence[re.Match[str]]) -> bool:
    """Return whether `matches`, which start lines, are verse numbers or times of day and not time codes."""
    if any(_VERSE_NUMBER.fullmatch(match["start"]) for match in matches):
        return True
    if len(matches) >= _MIN_LATE_TIME_COUNT or parse_time_code(matches[0]["start"]) <= _MAX_FIRST_HEADER_SECONDS:
        return False
    return all(re.match(r"[1-9]\d?:\d\d [a-z]", match.string) for match in matches)


def _match_bare_time(text: str) -> re.Match[str] | None:
    match = _BARE_TIME.match(text)
    return None if match is None or _TIME_OF_DAY.match(text, match.end()) else match


def _extract_headers(lines: list[_TypedLine]) -> list[_TypedLine]:
    """Read lines such as `Ann Lee  0:03` and `Ann (00:03): text`, and drop the title lines above the first."""
    matches = [_NAME_THEN_TIME.fullmatch(line.text) if ":" in line.text else None for line in lines]
    name_counts = Counter(match["name"] for match in matches if match)
    starts = [parse_time_code(match["start"]) for match in matches if match]
    is_timeline = len(starts) > 1 and starts == sorted(starts)
    is_series = is_timeline and (starts[0] <= _MAX_FIRST_HEADER_SECONDS or len(name_counts) < len(starts))
    is_header = [match is not None and _is_header(match, is_series=is_series) for match in matches]
    if not any(is_header):
        return lines
    extracted = []
    for line, match, has_header in zip(lines, matches, is_header, strict=True):
        if match and has_header:
            start, end = _parse_times(match)
            line = replace(line, text=match["speech"] or "", start=start, end=end, name=match["name"].strip("[] "))
        extracted.append(line)
    first_index = is_header.index(True)
    preamble = extracted[:first_index]
    has_speech_above = any(line.start is not None for line in preamble) or len(preamble) > _MAX_PREAMBLE_LINES
    # Only exports with a header line above every turn have a title; there, text without a header is not a turn.
    if has_speech_above or extracted[first_index].text or sum(is_header) < 2:
        return extracted
    return extracted[first_index:]


def _is_header(match: re.Match[str], *, is_series: bool) -> bool:
    """Return whether `match` names a speaker. `is_series` says that the file has several such lines in time order."""
    name = match["name"].strip("[] ")
    is_plausible = is_role(name) or is_name(name)
    if match["speech"]:
        is_label = match["colon"] or match["separator"].startswith(":")
        if match["bracket"] and is_label:
            return is_plausible
        is_set_off = match["bracket"] == "[" or match["colon"] or match["separator"] not in (" ", ": ")
        return is_plausible and bool(is_set_off) and (is_role(name) or is_series)
    is_wide_gap = len(match["separator"].lstrip(":")) > 1 or "\t" in match["separator"]
    if (is_wide_gap and is_plausible) or (is_series and (is_wide_gap or match["name"].startswith("["))):
        return True
    is_marked = match["bracket"] or match["name"].startswith("[") or is_role(name)
    return is_plausible and bool(is_marked or is_series)


def _extract_name_column(lines: list[_TypedLine]) -> list[_TypedLine]:
    """Read names without a colon: before a tab on every line, or alone after a time code with the speech below."""
    cells = [line.text.partition("\t") for line in lines]
    is_tabular = all(tab for _, tab, _ in cells)
    is_candidate = [
        is_tabular or (line.start is not None and following is not None and following.start is None)
        for line, following in zip_longest(lines, lines[1:])
    ]
    names = [name.strip() for (name, _, _), candidate in zip(cells, is_candidate, strict=True) if candidate]
    is_recurring = len(set(names)) < len(names)
    if not names or not all(is_role(name) or (is_recurring and is_name(name) and name[-1].isalpha()) for name in names):
        return lines
    return [
        replace(line, name=name.strip(), text=speech.strip()) if candidate else line
        for line, (name, _, speech), candidate in zip(lines, cells, is_candidate, strict=True)
    ]


def _remove_metadata(lines: list[_TypedLine]) -> list[_TypedLine]:
    """Remove lines such as `Date: ...` from the top of a transcript whose turns are labelled."""
    top = lines[:_MAX_PREAMBLE_LINES]
    remaining = [line for line in top if not _METADATA.match(line.text)] + lines[_MAX_PREAMBLE_LINES:]
    if len(remaining) < len(lines) and any(line.name for line in _extract_labels(remaining)):
        return remaining
    return lines


def _extract_labels(lines: list[_TypedLine]) -> list[_TypedLine]:
    unmarked = []
    for line in lines:
        if match := _CHEVRONS.match(line.text):
            line = replace(line, text=line.text[match.end() :], follows_chevrons=True)
        unmarked.append(line)
    if any(line.name and not line.text for line in unmarked):
        return unmarked  # Header lines name the speakers, so a colon in the text is punctuation.

    # Where blank lines separate the turns, a turn may have several lines.
    has_paragraphs = sum(line.starts_paragraph for line in unmarked) > 1
    indexes = [index for index, line in enumerate(unmarked) if line.text and not line.name]
    candidates = [
        Line(line.text, line.starts_paragraph or not has_paragraphs, line.follows_chevrons or line.start is not None)
        for line in map(unmarked.__getitem__, indexes)
    ]
    for index, label in zip(indexes, find_labels(candidates, is_caption=False), strict=True):
        if label:
            unmarked[index] = replace(unmarked[index], text=label.speech, name=label.name)
    return unmarked
