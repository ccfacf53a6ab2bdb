"""Splitting typeset text into lines and words as a reader would."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from harken.corpus.transcripts.turn import Turn
from harken.text.folding import fold
from harken.text.marks import COMMAS, QUESTIONS, STOPS
from harken.text.segment import printed_words

_SOFT_HYPHEN = "\u00ad"
_ZERO_WIDTH_SPACE = "\u200b"
# A word ends after a dash or an ellipsis, and after a slash or a mark that lacks its space between two words.
_WORD_BOUNDARY = re.compile(
    r"""(?:[—–―…\u200b]|--|\.\.\.)[-.…—–―,;:!?”’»)\]]*+(?=["“‘«(\[]?\w)
    | (?<=[^\W\d])[/,;!?।](?=[^\W\d])
    | (?<=[a-z]{2})[.:](?=[A-Z][a-z])""",
    re.VERBOSE,
)
_ADDRESS = re.compile(r"://|www\.")
_DIGIT_GROUP_SEPARATOR = re.compile(r"(?<=\d)[\u00a0\u202f\u2009](?=\d{3}(?!\d))")
_OPENING_MARKS = "«‹“‘„([¿¡$£€"

_MIN_WRAP_COLUMNS = 30
_MAX_WRAP_COLUMNS = 135
# Wider text is often set in a proportional font, so that full lines differ in length. Verse and captions are narrower.
_MIN_RAGGED_COLUMNS = 58
_RAGGED_FRACTION = 0.85
_MIN_FULL_LINE_FRACTION = 0.75


class TextWord(NamedTuple):
    text: str
    has_leading_space: bool
    line_index: int


class TextLine(NamedTuple):
    text: str
    speaker: str | None
    is_prose: bool
    """Whether it is a paragraph whose line breaks were only typographic."""


def join_wrapped_lines(turns: Sequence[Turn], recognized_words: Container[str]) -> list[TextLine]:
    """Return the lines of `turns`, with each paragraph of hard-wrapped prose as one line.

    A hyphen at a line's end is removed if the word without it is among the folded `recognized_words`.
    """
    is_wrapped = _find_wrapped_lines(turns)
    paragraphs: list[list[Turn]] = []
    for index, turn in enumerate(turns):
        if index == 0 or not (is_wrapped[index - 1] or turns[index - 1].text.endswith(_SOFT_HYPHEN)):
            paragraphs.append([])
        paragraphs[-1].append(turn)
    lines = []
    for paragraph in paragraphs:
        parts = [_end_line(turn.text, following.text, recognized_words) for turn, following in pairwise(paragraph)]
        text = "".join([*parts, paragraph[-1].text]).replace(_SOFT_HYPHEN, "")
        lines.append(TextLine(text, paragraph[0].speaker, len(paragraph) > 1 or len(turns) == 1))
    return lines


def _find_wrapped_lines(turns: Sequence[Turn]) -> list[bool]:
    """Return, for each of `turns` but the last, whether it ends only because the next word did not fit."""
    continued = [turn for turn, following in pairwise(turns) if not following.starts_paragraph]
    width = max((len(turn.text) for turn in turns), default=0)
    min_full_width = _RAGGED_FRACTION * width if width >= _MIN_RAGGED_COLUMNS else width
    is_full = [
        not following.starts_paragraph and len(turn.text) + 1 + len(following.text.split()[0]) > min_full_width
        for turn, following in pairwise(turns)
    ]
    full_lines = [turn.text.rstrip("\"'”’»)") for turn, full in zip(turns, is_full, strict=False) if full]
    punctuated_count = sum(line.endswith(tuple(STOPS + QUESTIONS + COMMAS)) for line in full_lines)
    # The last line of a paragraph is short, also where no blank line follows it.
    paragraph_end_count = sum(turn.text[-1] in STOPS + QUESTIONS + '"”' for turn in continued)
    is_prose = (
        _MIN_WRAP_COLUMNS <= width <= _MAX_WRAP_COLUMNS
        and any(mark in turn.text for turn in turns for mark in STOPS + QUESTIONS)
        and len(full_lines) >= max(2, _MIN_FULL_LINE_FRACTION * (len(continued) - paragraph_end_count))
        and 3 * punctuated_count <= 2 * len(full_lines)
    )
    return is_full if is_prose else [False] * len(is_full)


def _end_line(line: str, next_line: str, recognized_words: Container[str]) -> str:
    if line.endswith((_SOFT_HYPHEN, "—")):
        return line
    if not (line.endswith(("-", "‐")) and line[-2:-1].isalpha()):
        return f"{line} "
    joined_word = fold(line.split()[-1][:-1] + next_line.split()[0])
    return line[:-1] if joined_word in recognized_words else line


def split_words(lines: Sequence[TextLine]) -> list[TextWord]:
    """Return the words of `lines`. Punctuation that stands alone belongs to the word beside it."""
    words: list[TextWord] = []
    for line_index, line in enumerate(lines):
        first_index = len(words)
        prefix = ""
        for text, has_leading_space in _split_line(line.text):
            space = " " if has_leading_space else ""
            if fold(text):
                words.append(TextWord((prefix + space + text).lstrip(), has_leading_space or bool(prefix), line_index))
                prefix = ""
            elif prefix or len(words) == first_index or text[0] in _OPENING_MARKS:
                prefix += space + text
            else:
                words[-1] = words[-1]._replace(text=words[-1].text + space + text)
        if prefix and len(words) > first_index:
            words[-1] = words[-1]._replace(text=words[-1].text + prefix)
    return words


def _split_line(line: str) -> Iterator[tuple[str, bool]]:
    # The separator is replaced only to find the spans, so that a number such as 10 000 is one word.
    for start, end, has_leading_space in printed_words(_DIGIT_GROUP_SEPARATOR.sub("0", line)):
        word = line[start:end]
        boundaries = [] if _ADDRESS.search(word) else [match.end() for match in _WORD_BOUNDARY.finditer(word)]
        for first, last in pairwise([0, *boundaries, len(word)]):
            if text := word[first:last].replace(_ZERO_WIDTH_SPACE, ""):
                yield text, has_leading_space and first == 0
