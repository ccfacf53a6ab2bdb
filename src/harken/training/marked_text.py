"""Reading words with their punctuation."""

import re
from pathlib import Path

from harken.errors import InputError
from harken.files import extension, read_lines
from harken.options import CorpusOptions
from harken.scoring.texts import read_texts
from harken.text.marks import marked_words
from harken.text.scripts import can_write

_MARKS = {"O": "", "COMMA": ",", "PERIOD": ".", "QUESTION": "?"}


def read_marked(path: Path, reading: CorpusOptions) -> list[tuple[str, str]]:
    """From text, from a corpus's texts, or from lines of a word and its tag, as punctuation corpora have them."""
    if path.is_file() and extension(path) in (".txt", ".tsv", ".csv", "") and (text := _tagged(path, reading.encoding)):
        return list(marked_words(text))
    return [pair for text, _ in read_texts(path, reading) for pair in marked_words(text)]


def _tagged(path: Path, encoding: str) -> str | None:
    """The running text, if one column holds tags. The words are the first other column."""
    lines = enumerate(read_lines(path, encoding), 1)
    rows = [(number, cells) for number, line in lines if (cells := re.findall(r'[^\s,;"]+', line))]
    counts = {at: sum(len(cells) > 1 and cells[at].upper() in _MARKS for _, cells in rows[:200]) for at in (-1, 1, 0)}
    if counts[column := max(counts, key=counts.__getitem__)] <= 0.8 * len(rows[:200]):
        return None
    words = []
    for number, cells in rows:
        if (tag := cells.pop(column if len(cells) > 1 else 0).upper()) in _MARKS:
            words.append(("".join(cells[:1]), _MARKS[tag]))
        elif words and cells:  # What comes before the first word is a heading.
            raise InputError(f"{path}:{number}: the tag {tag!r} is none of {', '.join(_MARKS)}")
    letters = "".join(filter(str.isalpha, "".join(word for word, _ in words[:20])))
    stop = "।" if can_write("bn", letters) or can_write("hi", letters) else "."
    return " ".join(word + mark.replace(".", stop) for word, mark in words)
