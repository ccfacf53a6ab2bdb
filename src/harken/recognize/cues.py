"""Subtitles that can be read: at most two short lines at a time, broken where the speech breaks."""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import regex

from harken.recognize.transcript import Segment, Transcript, Word, spelled
from harken.text.display import width

LINE_WIDTH = 42  # Columns: a Chinese or Japanese character takes two.
LONGEST = 7.0
_SHORTEST = 1.0
_COLUMNS_PER_SECOND = 17
# Closing punctuation, small kana and the prolonged sound mark may not start a line (Unicode line breaking classes).
_NON_STARTER = regex.compile(r"[\p{lb=CL}\p{lb=CP}\p{lb=EX}\p{lb=NS}\p{lb=CJ}]")


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def cues(transcript: Transcript) -> list[Cue]:
    """Each stays up long enough to be read, unless the next on its channel is due."""
    segments = map(_break_long_words, transcript.segments)
    parts = sorted((part for whole in segments for part in _split(whole)), key=lambda part: part.start)
    result, due = [], dict[int | None, float]()
    for part in reversed(parts):
        reading = min(LONGEST, max(_SHORTEST, _width(part.text) / _COLUMNS_PER_SECOND))
        end = min(max(part.end, part.start + reading), due.get(part.channel, transcript.duration))
        result.append(Cue(part.start, end, _lines(part)))
        due[part.channel] = part.start
    return result[::-1]


def label(segment: Segment) -> str:
    return "" if segment.channel is None else f"[Channel {segment.channel}] "


def _width(text: str) -> int:
    return width(text) or len(text)  # A control character makes `width` 0.


def _break_long_words(segment: Segment) -> Segment:
    """Replace each word that is wider than a line, such as a URL, with pieces that share its time."""
    max_width = LINE_WIDTH - len(label(segment))
    words: list[Word] = []
    for word in segment.words:
        if _width(word.word) <= max_width:
            words.append(word)
            continue
        seconds_per_character = (word.end - word.start) / len(word.word)
        start_index = 0
        for end_index in _find_break_indices(word.word, max_width):
            piece = replace(
                word,
                word=word.word[start_index:end_index],
                start=word.start + start_index * seconds_per_character,
                end=min(word.end, word.start + end_index * seconds_per_character),
                spaced=word.spaced and start_index == 0,
            )
            words.append(piece)
            start_index = end_index
    return replace(segment, words=words)


def _find_break_indices(text: str, max_width: int) -> Iterator[int]:
    """Yield the end index of each line of `text`: after punctuation if possible, and never inside a grapheme."""
    line_start = 0
    preferred_break = 0
    for grapheme in regex.finditer(r"\X", text):
        while grapheme.start() > line_start and _width(text[line_start : grapheme.end()]) > max_width:
            line_start = preferred_break if preferred_break > line_start else grapheme.start()
            yield line_start
        if _is_punctuated(grapheme[0]):
            preferred_break = grapheme.end()
    yield len(text)


def _can_start_line(word: Word) -> bool:
    return not _NON_STARTER.match(word.word)


def _split(whole: Segment) -> Iterator[Segment]:
    words = whole.words
    if len(words) == 1 or (whole.end - whole.start <= LONGEST and max(map(_width, _lines(whole))) <= LINE_WIDTH):
        yield whole
        return

    def merit(i: int) -> float:
        pause, punctuated = min(1, words[i].start - words[i - 1].end), _is_punctuated(words[i - 1].word)
        return pause + 0.5 * (punctuated + words[i].spaced) - 2 * abs(i / len(words) - 0.5)

    at = max(range(1, len(words)), key=lambda i: (_can_start_line(words[i]), merit(i)))
    yield from _split(Segment(words[:at], whole.channel))
    yield from _split(Segment(words[at:], whole.channel))


def _lines(part: Segment) -> list[str]:
    words, whole = part.words, label(part) + part.text
    if len(words) == 1 or _width(whole) <= LINE_WIDTH:
        return [whole]

    def lines(i: int) -> list[str]:
        return [label(part) + spelled(words[:i]), spelled(words[i:])]

    def cost(i: int) -> tuple[bool, bool, int]:
        widest = max(map(_width, lines(i)))
        boundary_bonus = 8 * (_is_punctuated(words[i - 1].word) + words[i].spaced)
        return widest > LINE_WIDTH, not _can_start_line(words[i]), widest - boundary_bonus

    return lines(min(range(1, len(words)), key=cost))


def _is_punctuated(word: str) -> bool:
    return unicodedata.category(word[-1]).startswith("P")
