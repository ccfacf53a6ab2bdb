"""Words and their pronunciations."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harken.errors import InputError
from harken.graphs.trie import Trie
from harken.text.normalize import normalize
from harken.text.segment import choose_segmenter, words
from harken.text.word_lists import WORD_COLUMNS, WordList, is_number, open_word_list

_PROBABILITIES = re.compile(r"^((\d*\.\d+|1) )+")
_NON_WORD = re.compile(r"#|!(sil|SIL|sent|SENT|NULL|ENTER|EXIT|EXCLAMATION|$)")  # Other entries with ! are clicks.
_PHONE_COLUMNS = "pronunciation pron phone phoneme phonetic transcription ipa arpabet sampa xsampa reading".split()
type Lexicon = dict[str, list[str]]
"""For each normalised word, its pronunciations: phones parted by spaces."""


def read_lexicon(path: Path, encoding: str | None = None, need_phones: bool = True) -> Lexicon:
    """Lines of a word and its phones, as in CMUdict or Kaldi, or as a spreadsheet saves two columns."""
    lexicon: Lexicon = {}
    others = []
    word_list = open_word_list(path, encoding, _PHONE_COLUMNS)
    is_table = bool(word_list.columns) and (
        word_list.is_spreadsheet or len(word_list.columns) > 2 or word_list.columns[0] in _PHONE_COLUMNS
    )
    for number, written, phones in _read_columns(word_list) if is_table else _split_lines(word_list):
        written, phones = re.sub(r"\(\d+\)$", "", written), _PROBABILITIES.sub("", " ".join(phones.split()))
        if _NON_WORD.match(written) or not (word := normalize(written)):
            continue
        if need_phones and not phones:
            raise InputError(f"{path}:{number}: needs a word and then its phones, parted by spaces")
        if word == unicodedata.normalize("NFC", written).lower():
            lexicon.setdefault(word, []).append(phones)
        else:  # 'cause must not give cause its first pronunciation.
            others.append((word, phones))
    for word, phones in others:
        lexicon.setdefault(word, []).append(phones)
    if not lexicon:
        raise InputError(f"{path}: holds no words")
    return lexicon


def _split_lines(word_list: WordList) -> Iterator[tuple[int, str, str]]:
    """Yield the number, the word and the phones of each line."""
    for number, line in word_list.lines:
        line = line.partition(" #")[0].strip(' \t",;') if not line.startswith(";;") else ""
        separator = '"?[\t,;] *"?' if re.match(r'[^\t]*\t|\S+[,;]|[^,;]+"[,;]', line) else r"\s"
        if word_list.is_spreadsheet and word_list.delimiter in line:
            separator = f'"?{word_list.delimiter} *"?'
        word, *rest = re.split(separator, line, maxsplit=1)
        phones = "".join(rest)
        is_header = word.casefold() in WORD_COLUMNS and phones.casefold().removesuffix("s") in _PHONE_COLUMNS
        if not is_header:
            yield number, word.strip(), phones


def _read_columns(word_list: WordList) -> Iterator[tuple[int, str, str]]:
    """Like `_split_lines`, by column name. An unnamed column of phones is the first other one that has text."""
    columns = word_list.columns
    word_index = next((index for index, name in enumerate(columns) if name in WORD_COLUMNS), 0)
    phone_indices = [index for index, name in enumerate(columns) if name in _PHONE_COLUMNS]
    for number, cells in word_list.read_rows():
        candidates = [cells[index] for index in phone_indices] or cells[word_index + 1 :]
        yield number, cells[word_index], next((cell for cell in candidates if cell and not is_number(cell)), "")


def lexicon_words(text: str, lexicon: Lexicon) -> list[str]:
    """Return the words of normalised `text`. A run that `lexicon` lacks is split at hyphens, and then segmented."""
    parts = [part for run in text.split() for part in ([run] if run in lexicon else run.split("-"))]
    return [word for part in parts for word in ([part] if part in lexicon else words(part, choose_segmenter(part)))]


class Tree(NamedTuple):
    """From a model's tokens to the labels that they spell. A node's labels start at its value in the table."""

    table: np.ndarray
    labels: np.ndarray
    ahead: np.ndarray
    """The best score of any label at or below each node."""

    @classmethod
    def of(cls, spellings: Sequence[Sequence[int]], labels: Sequence[int], scores: Sequence[float]) -> Tree:
        trie = Trie.of(spellings)
        np.maximum.at(own := np.full(len(trie), -1e30), trie.ends, scores)
        ahead, order = trie.from_leaves(np.maximum, own), np.argsort(trie.ends, kind="stable")
        ahead[0] = 0
        return cls(
            trie.table(np.searchsorted(trie.ends[order], np.arange(len(trie) + 1))), np.array(labels)[order], ahead
        )
