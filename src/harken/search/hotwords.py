"""Hotwords: reads their files, checks them against a vocabulary, and restores their spelling in the decoded words."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from harken.text.folding import fold, foldings, letters
from harken.text.tokenizer import Spelled, Tokenizer
from harken.text.word_lists import WEIGHT_COLUMNS, WORD_COLUMNS, WordList, is_number, open_word_list

_MARKUP = re.compile(r"^#.*|^(\d+[.)]|[-*•])\s+|(?<=\D):\s*[\d.]+$")
_CELL = re.compile(r'\s*"[^"]*"|(?:\d,\d{3}|[^,;\t])+')
_TOTAL_ROW = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_LAST_ALPHABETIC_CHARACTER = "\u052f"  # Latin, Greek and Cyrillic end here. In later scripts, marks are not accents.
_PLAIN_LETTERS = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "ı": "i"}
_APOSTROPHES = "'’‘ʼ"
_SENTENCE_PUNCTUATION = ',;:"“”„«»()[]'


def read_hotwords(path: Path) -> tuple[str, ...]:
    """Return the entries of a list or a table, without its title, header, comments, bullets and weights."""
    word_list = open_word_list(path, None)
    columns = [name for name in word_list.columns if name]
    is_weighted_list = not word_list.is_spreadsheet and WEIGHT_COLUMNS.issuperset(columns[1:])
    if len(columns) > 1 and not is_weighted_list:
        entries = _read_word_columns(word_list)
    else:
        entries = [entry for _, line in word_list.lines for entry in _split_entries(line)]
    return tuple(unicodedata.normalize("NFC", entry) for entry in entries)


def _read_word_columns(word_list: WordList) -> list[str]:
    rows = [cells for _, cells in word_list.read_rows() if not cells[0].startswith("#")]
    indices = [index for index, name in enumerate(word_list.columns) if name in WORD_COLUMNS]
    if not indices:
        all_indices = range(len(word_list.columns))
        indices = [index for index in all_indices if any(row[index] and not is_number(row[index]) for row in rows)][:1]
    if rows and any(map(_TOTAL_ROW.fullmatch, rows[-1])) and any(map(is_number, rows[-1])):
        rows.pop()
    return [row[index] for row in rows for index in indices if row[index]]


def _split_entries(line: str) -> list[str]:
    """Numbers beside a word are weights or row numbers. A number alone is an entry."""
    cells = [cell.strip(' "') for cell in _CELL.findall(_MARKUP.sub("", line.strip()))]
    cells = [cell for cell in cells if cell]
    return [cell for cell in cells if any(map(str.isalpha, cell)) and not is_number(cell)] or cells[:1]


class Alphabet:
    """The characters that a vocabulary can write, in any case."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        spellings = tokenizer.spellings.values()
        self._characters = set(b" ".join(spellings).decode(errors="ignore").lower())
        self._folded_characters = set("".join(self._characters).translate(letters()))
        self._byte_tokens = {spelling[0] for spelling in spellings if len(spelling) == 1}

    def find_missing(self, text: str) -> str:
        """Return the characters of `text` that a search must match and that no token has."""
        missing_by_form = (
            "".join(dict.fromkeys(character for character in form if not self._can_match(character)))
            for form in sorted(foldings(text))
        )
        return min(missing_by_form, key=len, default=text)

    def simplify(self, text: str) -> str:
        """Return `text` with plain letters for the accented letters and apostrophes that the vocabulary lacks."""
        return text if text.isascii() and "'" not in text else "".join(map(self._simplify_character, text))

    def _can_match(self, character: str) -> bool:
        return character in self._folded_characters or self._byte_tokens.issuperset(character.encode(errors="replace"))

    def _simplify_character(self, character: str) -> str:
        if character in _APOSTROPHES:
            return character if self._can_match("'") else ""
        is_missing = "ß" not in self._characters if character == "ß" else self.find_missing(character)
        if not is_missing or not fold(character) or self._byte_tokens.issuperset(character.encode(errors="replace")):
            return character
        parts = unicodedata.normalize("NFKD", character)
        if parts[0] <= _LAST_ALPHABETIC_CHARACTER:
            parts = "".join(part for part in parts if not unicodedata.combining(part))
        return _PLAIN_LETTERS.get(parts.lower(), parts)


class _Fragment(NamedTuple):
    """A run of letters and digits, at `start:end` in the word that has `word_index`."""

    folded: str
    word_index: int
    start: int
    end: int


class _TypedWord(NamedTuple):
    """A word of a hotword, which replaces the fragments from `first_index` to `last_index` of a match."""

    text: str
    first_index: int
    last_index: int


class Spelling(NamedTuple):
    """How to write a hotword where the decoded words have its `fragments`."""

    fragments: tuple[str, ...]
    typed_words: tuple[_TypedWord, ...]


type Spellings = Mapping[str, Sequence[Spelling]]
"""By their first fragment, longest first."""


def build_spellings(matched_forms: Mapping[str, str]) -> Spellings:
    """`matched_forms` has, for each hotword as it was typed, the text that the search matches."""
    spellings: dict[str, list[Spelling]] = {}
    for hotword, matched_form in matched_forms.items():
        fragments: list[str] = []
        typed_words = []
        for word, matched_word in zip(hotword.split(" "), matched_form.split(" "), strict=False):
            first_index = len(fragments)
            fragments += [fragment.folded for fragment in _find_fragments([matched_word])]
            text = _strip_sentence_punctuation(word, is_alone=word == hotword)
            has_punctuation = " " in text.translate(letters())
            if len(fragments) > first_index and (word != matched_word or has_punctuation or _is_mixed_case(text)):
                typed_words.append(_TypedWord(text, first_index, len(fragments) - 1))
        if typed_words:
            spellings.setdefault(fragments[0], []).append(Spelling(tuple(fragments), tuple(typed_words)))
    return {key: sorted(group, key=lambda spelling: -len(spelling.fragments)) for key, group in spellings.items()}


def restore_spellings(words: Iterable[Spelled], spellings: Spellings) -> list[Spelled]:
    """Return `words` with each hotword as it was typed. The words that one typed word covers are merged."""
    words = list(words)
    fragments = list(_find_fragments(word.text for word in words))
    for first, last, text in reversed(list(_find_replacements(fragments, spellings))):
        first_word, last_word = words[first.word_index], words[last.word_index]
        before, after = first_word.text[: first.start], last_word.text[last.end :]
        decoded_text = "".join(word.text for word in words[first.word_index : last.word_index + 1])[first.start :]
        if text.islower() and decoded_text[0].isupper():  # As for any word in lower case, the model decides.
            text = text.upper() if decoded_text.isupper() else text.capitalize()
        merged_text = before.removesuffix(text[0]) + text + after.removeprefix(text[-1])
        positions = range(first_word.positions.start, last_word.positions.stop)
        words[first.word_index : last.word_index + 1] = [Spelled(merged_text, positions, first_word.spaced)]
    return words


def _find_replacements(fragments: list[_Fragment], spellings: Spellings) -> Iterator[tuple[_Fragment, _Fragment, str]]:
    """Yield the first and last fragment that each typed word replaces, and its text. Matches do not overlap."""
    folded = tuple(fragment.folded for fragment in fragments)
    index = 0
    while index < len(folded):
        match_length = 1
        for spelling in spellings.get(folded[index], ()):
            if folded[index : index + len(spelling.fragments)] == spelling.fragments:
                for word in spelling.typed_words:
                    yield fragments[index + word.first_index], fragments[index + word.last_index], word.text
                match_length = len(spelling.fragments)
                break
        index += match_length


def _find_fragments(words: Iterable[str]) -> Iterator[_Fragment]:
    for word_index, word in enumerate(words):
        for match in re.finditer("[^ ']+", word.translate(letters())):  # The translation keeps each character's index.
            yield _Fragment(unicodedata.normalize("NFC", match[0].replace("\0", "")), word_index, *match.span())


def _strip_sentence_punctuation(word: str, *, is_alone: bool) -> str:
    """Keep the marks of `U.S.`, `.NET` and `Yahoo!`, but not those that punctuate a phrase."""
    word = word.strip(_SENTENCE_PUNCTUATION if is_alone else f"{_SENTENCE_PUNCTUATION}!?¡¿")
    return word if "." in word.rstrip(".") else word.rstrip(".")


def _is_mixed_case(word: str) -> bool:
    return word not in (word.upper(), word[:1] + word[1:].lower())
