"""NIST's formats, as sclite reads them: STM segments, CTM words, and the alternatives in their text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harken.corpus.transcripts.turn import Turn, group_into_utterances, sort_by_start
from harken.errors import InputError, RowError
from harken.files import extension, read_lines

SUFFIXES = (".stm", ".ctm")
_IGNORED_SEGMENT = re.compile(r"ignore_?time_?segment_?in_?scoring", re.IGNORECASE)
_STM_LABELS = re.compile(r"<[^<>\s]*>(?:\s+|$)")
_NO_SPEAKER = ("inter_segment_gap", "excluded_region")
_CTM_ALTERNATIVE_MARKERS = {"<ALT_BEGIN>": "{", "<ALT>": "/", "<ALT_END>": "}"}
_OPTIONAL_WORD = re.compile(r"(?<![^\s{/])\(([^()\s]+)\)(?![^\s}/])")
_ALTERNATIVES = re.compile(r"\{[^{}]*/")
_DELIMITER = re.compile(r"([{}/])")
_WORD_IN_BRACES = re.compile(r"\{[^{}/\s]+\}")


@dataclass(frozen=True, slots=True)
class OptionalWord:
    """A word in parentheses: leaving it out is no error."""

    text: str


@dataclass(frozen=True, slots=True)
class Alternatives:
    """`{ a / b c / @ }`: any one branch is correct. `@` is an empty branch."""

    branches: list[list[Item]]


type Item = str | OptionalWord | Alternatives


@dataclass(frozen=True, slots=True)
class Record:
    """An STM segment, a CTM word, or a CTM group of alternatives. `text` is in sclite's syntax."""

    line: int
    recording: str
    channel: str
    start: float
    end: float
    text: str
    speaker: str | None = None
    labels: str = ""

    @property
    def is_ignored(self) -> bool:
        return _IGNORED_SEGMENT.search(self.text) is not None


def has_markup(text: str) -> bool:
    """Return whether `text` has alternatives or optional words."""
    return ("{" in text or "(" in text) and bool(_ALTERNATIVES.search(text) or _OPTIONAL_WORD.search(text))


def parse_markup(text: str) -> list[Item]:
    """Return the items of a `text` in sclite's syntax; a string item is a run of plain words.

    Raise ValueError if its braces are not balanced.
    """
    # A single word in braces, such as {NOISE}, is a tag.
    parts = _DELIMITER.split(_WORD_IN_BRACES.sub(lambda match: f"<{match[0][1:-1]}>", text))
    open_groups: list[list[list[Item]]] = [[[]]]
    plain_text = ""
    for part in [*parts, None]:
        if part is not None and part not in ("{", "}") and (part != "/" or len(open_groups) == 1):
            plain_text += part
            continue
        open_groups[-1][-1] += _parse_plain_text(plain_text)
        plain_text = ""
        if part == "{":
            open_groups.append([[]])
        elif part == "/":
            open_groups[-1].append([])
        elif part == "}":
            if len(open_groups) == 1:
                raise ValueError("has a } without a {")
            branches = open_groups.pop()
            open_groups[-1][-1].append(Alternatives(branches))
    if len(open_groups) > 1:
        raise ValueError("has a { without a }")
    return open_groups[0][0]


def _parse_plain_text(text: str) -> Iterator[Item]:
    for index, part in enumerate(_OPTIONAL_WORD.split(text)):
        if index % 2:
            yield OptionalWord(part)
        elif words := [word for word in part.split() if word != "@"]:
            yield " ".join(words)


def remove_markup(text: str) -> str:
    """Return one reading of `text`, which is in sclite's syntax, as plain words."""
    return " ".join(_select_first_reading(parse_markup(text)))


def _select_first_reading(items: Iterable[Item]) -> Iterator[str]:
    """Yield the text of `items`, with optional words and the first branch of each group of alternatives."""
    for item in items:
        if isinstance(item, Alternatives):
            yield from _select_first_reading(item.branches[0])
        else:
            yield item if isinstance(item, str) else item.text


def parse_channel(name: str) -> int | None:
    """Return the number, from 1, of a channel that is named `A` or `1`; None for any other `name`."""
    if name.isdecimal():
        return int(name) or None
    return ord(name.upper()) - ord("A") + 1 if len(name) == 1 and name.isascii() and name.isalpha() else None


def read_records(path: Path, encoding: str) -> list[Record]:
    """Return the records of an STM or CTM file in time order. Raise InputError with every broken line."""
    is_stm = extension(path) == ".stm"
    records: list[Record] = []
    errors: list[RowError] = []
    alternatives: list[Record] = []
    for line_number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip() or line.lstrip().startswith(";;"):
            continue
        try:
            if is_stm:
                records.append(_parse_stm_line(line, line_number))
                continue
            word = _parse_ctm_line(line, line_number)
            if alternatives or (word.text in ("{", "/", "}") and word.start < 0):
                alternatives.append(word)
                records += _close_alternatives(alternatives)
            else:
                records.append(word)
        except ValueError as error:
            errors.append(RowError(str(path), line_number, "broken line", str(error)))
    if alternatives:
        errors.append(RowError(str(path), alternatives[0].line, "broken line", "has <ALT_BEGIN> without <ALT_END>"))
    if errors:
        raise InputError(*errors)
    return sorted(records, key=lambda record: record.start)


def _parse_seconds(value: str, field_name: str) -> float:
    try:
        seconds = float(value.replace(",", "."))
    except ValueError:
        seconds = -1
    if not 0 <= seconds < float("inf"):
        raise ValueError(f"the {field_name} {value!r:.40} is not a time in seconds")
    return seconds


def _parse_stm_line(line: str, line_number: int) -> Record:
    fields = line.split(None, 5)
    if len(fields) < 5:
        raise ValueError("needs a recording, channel, speaker, start and end, and then the words")
    recording, channel, speaker, start, end = fields[:5]
    text = "".join(fields[5:]).strip()
    labels = _STM_LABELS.match(text)
    text = text[labels.end() :] if labels else text
    parse_markup(text)
    times = _parse_seconds(start, "start"), _parse_seconds(end, "end")
    named_speaker = None if speaker.lower() in _NO_SPEAKER else speaker
    return Record(line_number, recording, channel, *times, text, named_speaker, labels[0].strip() if labels else "")


def _parse_ctm_line(line: str, line_number: int) -> Record:
    """Return the word on a CTM `line`. A marker of alternatives has no times, and gets negative ones."""
    fields = line.split()
    if len(fields) < 5:
        raise ValueError("needs a recording, channel, start, duration and word")
    recording, channel, start, duration, word = fields[:5]
    if marker := _CTM_ALTERNATIVE_MARKERS.get(word.upper()):
        return Record(line_number, recording, channel, -1, -1, marker)
    if word == "@" and start == "*":
        return Record(line_number, recording, channel, -1, -1, word)
    start_seconds = _parse_seconds(start, "start")
    end_seconds = start_seconds + _parse_seconds(duration, "duration")
    # A brace in a word is text, and would open a group once the words are joined.
    text = word.replace("{", "<").replace("}", ">")
    speaker = fields[7] if len(fields) > 7 and fields[7].lower() not in ("null", "na", "<na>") else None
    return Record(line_number, recording, channel, start_seconds, round(end_seconds, 6), text, speaker)


def _close_alternatives(words: list[Record]) -> list[Record]:
    """If `words` are a complete group of alternatives, clear them and return the group as one record."""
    texts = [word.text for word in words]
    if texts[0] != "{":
        words.clear()
        raise ValueError("has <ALT> or <ALT_END> without <ALT_BEGIN>")
    if texts.count("{") > texts.count("}"):
        return []
    timed = [word for word in words if word.start >= 0]
    words.clear()
    if not timed:
        return []
    start = min(word.start for word in timed)
    return [replace(timed[0], start=start, end=max(word.end for word in timed), text=" ".join(texts))]


def convert_recordings(records: Sequence[Record], *, is_word_level: bool) -> dict[str, list[Turn]]:
    """Return each recording's turns in time order, with their text still in sclite's syntax."""
    records_by_recording = defaultdict(list)
    for record in records:
        records_by_recording[record.recording].append(record)
    return {
        recording: _convert_to_turns(records_by_recording[recording], is_word_level=is_word_level)
        for recording in sorted(records_by_recording)
    }


def _convert_to_turns(records: Sequence[Record], *, is_word_level: bool) -> list[Turn]:
    has_channels = len({record.channel.upper() for record in records}) > 1
    turns_by_source: dict[tuple[str, str | None], list[Turn]] = defaultdict(list)
    for record in records:
        if record.text and not record.is_ignored:
            channel = parse_channel(record.channel)
            # Channel 1 is also the usual name for a mixdown.
            known_channel = channel if has_channels or channel != 1 else None
            turn = Turn(record.text, record.start, record.end, record.speaker, known_channel)
            turns_by_source[record.channel.upper(), record.speaker].append(turn)
    sources = [turns for _, turns in sorted(turns_by_source.items(), key=lambda item: item[0][0])]
    return sort_by_start(
        turn for turns in sources for turn in (group_into_utterances(turns) if is_word_level else turns)
    )


def read_speech(path: Path, encoding: str) -> dict[str, list[Turn]]:
    """Return the turns of each recording in an STM or CTM file, as plain speech."""
    recordings = convert_recordings(read_records(path, encoding), is_word_level=extension(path) == ".ctm")
    return {
        recording: [replace(turn, text=text) for turn in turns if (text := remove_markup(turn.text))]
        for recording, turns in recordings.items()
    }


def read_nist_turns(path: Path, encoding: str) -> list[Turn]:
    """Return the turns of an STM or CTM file. Of several recordings, take the one that is named as the file is."""
    recordings = read_speech(path, encoding)
    if len(recordings) <= 1:
        return next(iter(recordings.values()), [])
    if path.stem not in recordings:
        raise InputError(f"{path}: transcribes {len(recordings)} recordings, and none is named {path.stem!r}")
    return recordings[path.stem]
