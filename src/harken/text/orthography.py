"""Separation of punctuation from the symbols that are part of a word's spelling.

Some characters serve as both. An apostrophe is a quotation mark or a glottal stop, a colon ends a clause or marks a
long vowel, and an exclamation mark ends a sentence or is a click. Position decides most cases. The language and the
rest of the text decide the others, and a symbol for which there is no evidence either way is kept.
"""

import re
import unicodedata
from functools import cache, cached_property

from harken.languages import CODES
from harken.text.scripts import UNSPACED

_PITCH_AND_STRESS_SYMBOLS = "↑↓↗↘′″⁺⁻‿⁀"
_CLICK_SYMBOLS = "!|‖≠"
_WORD_SYMBOLS = "\u06fd\u06fe\u104c\u104d\u104e\u104f\u109e\u109f\u204a"  # Words of Sindhi, Burmese, Shan and Irish.
SPELLING_SYMBOLS = _WORD_SYMBOLS + "".join(
    character
    for character in map(chr, (*range(0x02C2, 0x0300), 0x0375, 0x0384, 0x309B, 0x309C, *range(0xA700, 0xA78B)))
    if unicodedata.category(character) == "Sk"
)
"""Characters that Unicode classes as symbols or punctuation, but that are always part of a word, such as ˥ and ꞉."""
_GERESH = "\u05f3"
_GERSHAYIM = "\u05f4"
_MAQAF = "\u05be"
_ARMENIAN_HYPHEN = "\u058a"
TSHEG = "\u0f0b"
_HYPHENS = f"-{_MAQAF}{_ARMENIAN_HYPHEN}"
AMBIGUOUS_SYMBOLS = f"'\".,:?=~*^·<>{_HYPHENS}{_CLICK_SYMBOLS}{_PITCH_AND_STRESS_SYMBOLS}{_GERESH}{_GERSHAYIM}{TSHEG}"
"""The characters that `remove_punctuation` either keeps or replaces."""

_SYMBOL_RUN = re.compile(f"[{re.escape(AMBIGUOUS_SYMBOLS)}]+")
_CLAUSE_END = re.compile(r"[.,?!]++(?![^\s])")
_EDGE_APOSTROPHE = re.compile(r"'(?:(?<!\w')|(?!\w))")
_INFIX = re.compile(r"<(?!em>)(?:[aeiou][lmnr]|[lmnr][aeiou])>(?=[^\W\d_])")
INFIX_PATTERN = _INFIX.pattern
"""An infix as linguists write it: `s<um>ulat`."""
_UNSPACED = re.compile(f"[{UNSPACED}]")
_PHONETIC = re.compile("[ŋ\u0250-\u0258\u025a-\u02b8\u02c0-\u02ff\u01c0-\u01c3\u1d00-\u1dbf\ua700-\ua71f]")
_WORD = re.compile(r"[^\W\d_]+")
_VOWELS = frozenset("aeiouyæøœəıаеиоуыэюяөүә")
_ELISION = re.compile(r"(?i:n|t|k|m|r|ns|em|til|tis|twas|cause|bout|\d0s)(?!\w)|s(?!\w)")
_SUSPENDED_HYPHEN_CONTEXT = re.compile(r" (?:and|or|und|oder|bzw|en|of|och|og|eller|ja|tai|és|vagy) ")
_ENGLISH_CONTRACTION = re.compile(r"\w'(?:ll|re|ve)\b|n't\b")

_ALPHABETS = ("LATIN", "CYRILLIC", "GREEK")
_MAX_WORD_LENGTH = 20
_MAX_SYLLABLE_LENGTH = 3
_SPELLING_COLON = re.compile(r"[^\W\d]:[^\s\d/]")
_LANGUAGES_WITH_APOSTROPHE_LETTER = frozenset({"haw", "ha", "mi", "so"})
_PROSE_WORDS = frozenset(
    """
    the and that this these those with was were you your she they them their his our not but for from have has had what
    which who why when where how will would there here said says like just yes is it of note example see please hello
    include quote rule idea issue advice message choice three more today thanks following
    der das und ist nicht ich sie wir ein eine sagte les est une pour dans nous vous avec sont dit que los las por
    dijo pero está não uma você disse che della sono detto het een niet zijn zei yang dengan tidak adalah
    что это как сказал сказала
    """.split()
)
"""Frequent words of widely written languages, and English words that often precede a colon.

Short words of the form consonant-vowel are excluded, because most languages have them.
"""


@cache
def is_word_character(character: str) -> bool:
    """Return whether `character` is part of a word wherever it occurs: a letter, digit, mark or tone symbol."""
    return unicodedata.category(character)[0] in "LMN" or character in SPELLING_SYMBOLS


def remove_punctuation(text: str, language: str | None) -> str:
    """Return `text` with a space for each of AMBIGUOUS_SYMBOLS that is not part of a word.

    `text` is in NFC and still has its case. `language` is a code, or None if it is unknown.
    """
    classifier = _SymbolClassifier(text, language)
    if "'" in text and _EDGE_APOSTROPHE.search(text):
        text = classifier.remove_quotation_marks()
    return _SYMBOL_RUN.sub(classifier.resolve_run, _CLAUSE_END.sub(" ", text))


@cache
def _get_script(character: str) -> str:
    """Return the first word of the Unicode name of a letter, such as LATIN; for any other character, ''."""
    if not character.isalpha():
        return ""
    return "LATIN" if _PHONETIC.match(character) else unicodedata.name(character, "").partition(" ")[0]


def _find_base_character(text: str, end: int) -> str:
    """Return the last character before the index `end` that is neither a combining mark nor a symbol, or ''."""
    for index in range(end - 1, -1, -1):
        character = text[index]
        if is_word_character(character) and unicodedata.category(character)[0] in "LN":
            return character
        if not is_word_character(character):
            break
    return ""


def _is_word_at(text: str, index: int) -> bool:
    return 0 <= index < len(text) and (is_word_character(text[index]) or text[index] in "\u200c\u200d")


class _SymbolClassifier:
    """Decides for one text which of its ambiguous symbols are spelling."""

    def __init__(self, text: str, language: str | None) -> None:
        self._text = text
        self._language = language

    @cached_property
    def _is_phonetic(self) -> bool:
        """Whether the text has letters of the IPA."""
        return bool(_PHONETIC.search(self._text))

    @cached_property
    def _has_prose_words(self) -> bool:
        text = self._text.lower()
        return not _PROSE_WORDS.isdisjoint(_WORD.findall(text)) or bool(_ENGLISH_CONTRACTION.search(text))

    @cached_property
    def _is_prose(self) -> bool:
        """Whether the text is in a standard orthography in which quotation marks and colons are punctuation."""
        if self._is_phonetic or self._language in _LANGUAGES_WITH_APOSTROPHE_LETTER:
            return False
        return self._language in CODES or self._has_prose_words

    @cached_property
    def _has_clause_colons(self) -> bool:
        """Whether the text is capitalised, and has one colon that only a space or the text's end follows."""
        text = self._text
        return not text.islower() and text.count(":") == 1 and not _SPELLING_COLON.search(text)

    def remove_quotation_marks(self) -> str:
        """Return the text with a space for each apostrophe that opens or closes a quotation."""
        text = self._text
        characters = list(text)
        opening_indexes: list[int] = []
        pairs: list[tuple[int, int]] = []
        has_unpaired_apostrophe = False
        for match in _EDGE_APOSTROPHE.finditer(text):
            index = match.start()
            if self._is_opening(index):
                opening_indexes.append(index)
            elif index > 0 and text[index - 1] in ".,?!":  # Certainly a closing mark.
                characters[index] = " "
                if opening_indexes:
                    characters[opening_indexes.pop()] = " "
                elif pairs:  # The earlier candidate was a possessive: 'the boys' toys.'
                    characters[pairs.pop()[0]] = " "
            elif self._is_closing(index):
                if opening_indexes:
                    pairs.append((opening_indexes.pop(), index))
                else:
                    has_unpaired_apostrophe = True
        has_unpaired_apostrophe = has_unpaired_apostrophe or bool(opening_indexes)
        for opening_index, closing_index in pairs:
            if self._is_quotation(opening_index, closing_index, has_unpaired_apostrophe):
                characters[opening_index] = " "
                characters[closing_index] = " "
        for index in opening_indexes:  # A quotation that ends in a later text.
            if self._is_unpaired_opening_mark(index):
                characters[index] = " "
        return "".join(characters)

    def _is_opening(self, index: int) -> bool:
        text = self._text
        if not _is_word_at(text, index + 1) or _is_word_at(text, index - 1):
            return False
        previous_character = text[index - 1 : index]
        return previous_character not in ("-", "=") and (previous_character != ":" or self._is_prose)

    def _is_closing(self, index: int) -> bool:
        text = self._text
        if _is_word_at(text, index + 1) or text[index + 1 : index + 2] in ("-", "="):
            return False
        return index > 0 and not text[index - 1].isspace()

    def _is_unpaired_opening_mark(self, index: int) -> bool:
        first_letter = self._text[index + 1]
        if _get_script(first_letter) not in (*_ALPHABETS, ""):
            return True
        return first_letter.isupper() and self._is_prose and not _ELISION.match(self._text, index + 1)

    def _is_quotation(self, opening_index: int, closing_index: int, has_unpaired_apostrophe: bool) -> bool:
        text = self._text
        elision = _ELISION.match(text, opening_index + 1)
        if elision and (elision.end() < closing_index or elision[0] == "n"):  # 'n paar foto's'; rock 'n' roll.
            return False
        if self._is_prose or self._has_prose_words:
            return True
        if _get_script(text[opening_index + 1]) not in ("LATIN", "CYRILLIC"):
            return True
        return self._language is None and not self._is_phonetic and not has_unpaired_apostrophe

    def resolve_run(self, match: re.Match[str]) -> str:
        """Return what remains of a run of ambiguous symbols."""
        text = match.string
        run = match[0]
        start, end = match.span()
        follows_word = _is_word_at(text, start - 1)
        precedes_word = _is_word_at(text, end)
        if run in ("<", ">"):
            infix_start = start if run == "<" else end - len("<um>")
            return run if _INFIX.match(text, max(0, infix_start)) else " "
        if follows_word and precedes_word and self._is_internal(text, start, end):
            return run
        prefix_end = start
        while follows_word and prefix_end < end and self._is_final(text, start, prefix_end):
            prefix_end += 1
        suffix_start = end
        while precedes_word and suffix_start > prefix_end and self._is_initial(text, suffix_start - 1, end):
            suffix_start -= 1
        if prefix_end == suffix_start and not (follows_word and precedes_word):
            return run
        return f"{text[start:prefix_end]} {text[suffix_start:end]}"

    def _is_internal(self, text: str, start: int, end: int) -> bool:
        """Return whether the symbols `text[start:end]`, which are between two word characters, are spelling."""
        run = text[start:end]
        before = _find_base_character(text, start)
        after = text[end]
        if run in ("'", TSHEG):
            return True
        if before.isdecimal() and after.isdecimal():
            return run in (".", ",", ":")
        if "--" in run or _UNSPACED.match(before) or _UNSPACED.match(after):
            return False
        is_latin = _get_script(before) == _get_script(after) == "LATIN"
        return all(self._is_internal_symbol(symbol, before, after, is_latin) for symbol in run)

    def _is_internal_symbol(self, symbol: str, before: str, after: str, is_latin: bool) -> bool:
        match symbol:
            case "," | "<" | ">":
                return False
            case ".":  # A syllable boundary.
                return self._is_phonetic and not after.isupper()
            case '"':  # Typed for the gershayim.
                return _get_script(before) == _get_script(after) == "HEBREW"
            case ":":  # A long vowel, or a Finnish or Swedish ending: EU:n.
                return self._language != "en" and not (before.islower() and after.isupper()) and not after.isdecimal()
            case "!" | "?" | "|":  # A click or a glottal stop.
                return is_latin and not self._is_prose and not (before.islower() and after.isupper())
            case _:
                return True

    def _is_final(self, text: str, word_end: int, index: int) -> bool:
        """Return whether the symbol at `index` belongs to the word that ends at `word_end`."""
        symbol = text[index]
        before = _find_base_character(text, word_end)
        match symbol:
            case "'":
                is_doubled = "''" in text[max(word_end, index - 1) : index + 2]
                return self._is_phonetic or not (is_doubled or _UNSPACED.match(before))
            case ":":
                return self._is_length_mark(text, word_end, index)
            case "·":
                return _get_script(before) == "LATIN" and not self._is_prose
            case "-":
                is_single = "--" not in text[word_end : index + 2]
                return is_single and (self._is_phonetic or bool(_SUSPENDED_HYPHEN_CONTEXT.match(text, index + 1)))
            case "=":
                return not before.isdecimal() and not _UNSPACED.match(before)
            case "^" | "~":
                return self._is_phonetic
            case _:
                return symbol in _PITCH_AND_STRESS_SYMBOLS + _GERESH + TSHEG

    def _is_length_mark(self, text: str, word_end: int, index: int) -> bool:
        before = _find_base_character(text, word_end)
        if _get_script(before) not in ("LATIN", "CYRILLIC") or self._is_prose:
            return False
        word = text[max(0, word_end - _MAX_WORD_LENGTH) : word_end].split()[-1]
        if word.lower() in _PROSE_WORDS:
            return False
        if self._is_phonetic:
            return True
        if unicodedata.normalize("NFD", before.lower())[0] not in _VOWELS:
            return False
        if self._language is not None:
            return True
        next_character = text[index + 1 : index + 3].strip()[:1]
        if next_character.isupper() or next_character.isdecimal():
            return False
        return len(word) <= _MAX_SYLLABLE_LENGTH or not self._has_clause_colons

    def _is_initial(self, text: str, index: int, word_start: int) -> bool:
        """Return whether the symbol at `index` belongs to the word that starts at `word_start`."""
        symbol = text[index]
        after = text[word_start]
        context = text[max(0, index - 1) : index + 2]
        match symbol:
            case "'":
                return self._is_phonetic or not ("''" in context or _UNSPACED.match(after))
            case "-":  # An affix, a tone or a minus sign.
                is_word_start = index == 0 or text[index - 1].isspace()
                return is_word_start and (self._is_phonetic or after.isdecimal())
            case "=":
                return after.isalpha() and not _UNSPACED.match(after) and "==" not in context
            case "!" | "|" | "‖" | "≠":
                is_word_start = not text[max(0, index - 2) : index].rpartition(" ")[2].strip(_CLICK_SYMBOLS)
                return is_word_start and _get_script(after) == "LATIN" and self._language != "es"
            case _:
                return symbol in _PITCH_AND_STRESS_SYMBOLS
