"""Named normalisers, which make texts equal that differ only in case, punctuation or encoding.

`normalize` gives training labels and the words of language models. The functions in NORMALIZERS are for scoring: they
also unify characters that people type for one another, which a label must keep as written.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Protocol

from harken.languages import language_code
from harken.text.orthography import AMBIGUOUS_SYMBOLS, INFIX_PATTERN, is_word_character, remove_punctuation
from harken.text.scripts import BENGALI, THAI

NORMALIZER_VERSION = "2"
"""Increased whenever a normaliser's output changes, since scores of different versions are not comparable."""

_NON_SPEECH_TAGS = r"""
    (?:background[ _])?noises? | (?:vocalized|spoken)[-_ ]noise | laugh\w* | music | applause | inaudible
    | unintelligible | unclear | unk | disfluency | hesitation | filler | crosstalk | overlap | silence | pause
    | blank_audio | no[-_ ]speech | cough\w* | breath\w* | sigh\w* | sneez\w* | lip[-_ ]?smack"""
_MARKER = re.compile(rf"(?!{INFIX_PATTERN})</?[\w-]*>|\[(?ix:{_NON_SPEECH_TAGS})\]")
_THAI = re.compile(f"[{THAI}]")
_BENGALI = re.compile(f"[{BENGALI}][{BENGALI}\u200c\u200d]*")
_SPOKEN_SYMBOLS = "%&+@#°"
_JOINERS = "\u200c\u200d\u180e"  # Part of the spelling in Persian, Indic and Mongolian script.
_REPLACEMENTS = {
    **dict.fromkeys("’‘`´\u055a", "'"),
    **dict.fromkeys("\u2010\u2011", "-"),
    **dict.fromkeys("\u055b\u055c\u055e", ""),  # Armenian writes its emphasis and question marks inside a word.
    **dict.fromkeys("！？｜～－＝＊", " "),  # Their ASCII forms could be taken for spelling.
    **dict.fromkeys(map(chr, range(0xFE00, 0xFE10)), ""),  # Variation selectors only choose a glyph.
    "\u200b": " ",
    "\u0f0c": "\u0f0b",  # The non-breaking tsheg.
    "ŀ": "l·",
    "Ŀ": "L·",
}
_LOW_OPENING_QUOTE = re.compile(r"[‚‛](?<!\w.)(?=\w)")
# ASCII text without an ambiguous symbol, which needs none of the rules in `orthography`.
_PLAIN_SENTENCES = re.compile(r"(?:[A-Za-z0-9 ]++|(?<=[A-Za-z])['-](?=[A-Za-z])|[.,?!]++(?![^ ]))*+")
_CLAUSE_MARKS_TO_SPACES = bytes.maketrans(b".,?!", b"    ")
_TSHEG_AND_SHAD = "\u0f0b\u0f0d"  # Before the Tibetan full stop, a tsheg is only typographic.
_CYRILLIC_APOSTROPHE = re.compile("(?<=[бпвмфрдзкнстхгжчшБПВМФРДЗКНСТХГЖЧШ])ʼ(?=[яюєїеёіЯЮЄЇЕЁІ])")
_SCORING_VARIANTS = str.maketrans({"ʼ": "'", "\u05f3": "'", "\u05f4": '"', "\u05be": "-", "\u058a": "-"})
_COMPARABLE_FORMS = str.maketrans(
    {"İ": "i", "ı": "i", "ʼ": "'", "\u0e33": "\u0e4d\u0e32", "\u0e41": "\u0e40\u0e40", "ๆ": ""}
)
_BENGALI_CONSONANTS = "\u0995-\u09b9\u09bc\u09dc-\u09df"
# bnunicodenormalizer removes a visible hasanta, the avagraha and the vocalic l.
_BENGALI_SPELLING = re.compile(
    f"(?<=[{_BENGALI_CONSONANTS}])\u09cd(?=[{_BENGALI_CONSONANTS}\u200c\u200d]|$)|[\u09ce\u09bd\u098c\u09e1]"
)
_ASSAMESE_LETTER = re.compile("[\u09f0\u09f1]")
_BENGALI_NUKTA_LETTERS = {unicodedata.normalize("NFD", letter): letter for letter in "\u09dc\u09dd\u09df"}
_THAI_MARKS, _TONES = "\u0e31\u0e34-\u0e3a\u0e47\u0e4d", "\u0e48-\u0e4b"
_THAI_REPAIRS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        "\u0e40\u0e40": "\u0e41",  # Two sara e look like one sara ae.
        f"([{_TONES}])([{_THAI_MARKS}])": r"\2\1",
        f"\u0e4d([{_TONES}]?)\u0e32": "\\1\u0e33",
        f"\u0e33([{_TONES}])": "\\1\u0e33",
        f"([{_THAI_MARKS}{_TONES}])\\1+": r"\1",  # Invisible: the marks are drawn on top of each other.
        f"^[{_THAI_MARKS}{_TONES}\u0e4c\u0e4e]+": "",
    }.items()
]


class Normalizer(Protocol):
    def __call__(self, text: str, language: str | None = None) -> str:
        """Return the normalised `text`. `language` is its code, or None if it is unknown."""


class _CharacterTable(dict[int, str]):
    """For `str.translate`: replaces each character that is never part of a word with a space."""

    def __missing__(self, code: int) -> str:
        self[code] = self._find_replacement(chr(code))
        return self[code]

    def _find_replacement(self, character: str) -> str:
        if character in _REPLACEMENTS:
            return _REPLACEMENTS[character]
        # Only ligatures, presentation forms and widths: elsewhere NFKC would turn ʰ into h, and ² into 2.
        if "\ufb00" <= character <= "\uffef" and (plain := unicodedata.normalize("NFKC", character)) != character:
            return plain.translate(self)
        category = unicodedata.category(character)
        if is_word_character(character) or category in ("Sc", "Cn", "Co"):
            return character
        if character in _SPOKEN_SYMBOLS + _JOINERS + AMBIGUOUS_SYMBOLS:
            return character
        return "" if category == "Cf" else " "


_CHARACTER_TABLE = _CharacterTable()
_get_language_code = lru_cache(1024)(language_code)


def without_markers(text: str) -> str:
    """Transcribers' marks for what is not words, such as `<>`, `<unk>` and `[noise]`."""
    return _MARKER.sub(" ", text) if "<" in text or "[" in text else text


def none(text: str, language: str | None = None) -> str:
    """The text as it is, less the `<>` that stands for speech nobody could make out."""
    return text.replace("<>", " ")


def _keep_words(text: str, language: str | None) -> str:
    """Return `text` in NFC, with spaces for its markers and punctuation."""
    if text.isascii() and text.encode().replace(b" ", b"").isalnum():
        return text
    if _PLAIN_SENTENCES.fullmatch(text):
        return text.encode().translate(_CLAUSE_MARKS_TO_SPACES).decode()
    if not text.isascii():
        text = _LOW_OPENING_QUOTE.sub("'", text).replace(_TSHEG_AND_SHAD, " ")
    text = unicodedata.normalize("NFC", without_markers(text).translate(_CHARACTER_TABLE))
    if "ʼ" in text:  # Ukrainian and Belarusian use it interchangeably with ’.
        text = _CYRILLIC_APOSTROPHE.sub("'", text)
    return remove_punctuation(text, language)


def general(text: str, language: str | None = None) -> str:
    """Return `text` in NFC and lower case, without markers, and without punctuation that is not part of a word."""
    text = _keep_words(text, language).replace("İ", "i")  # Its lower case would gain a combining dot.
    return " ".join(text.lower().split())


def turkish(text: str, language: str | None = None) -> str:
    """Like `general`, but the lower case of I is ı."""
    text = _keep_words(text, language or "tr").replace("İ", "i").replace("I", "ı")
    return " ".join(text.lower().split())


def thai(text: str, language: str | None = None) -> str:
    """The cleaning rules of VISTEC's Thai wav2vec2: one spelling for what looks the same, and ๆ written out."""
    text = general(text, language)
    for pattern, replacement in _THAI_REPAIRS:
        text = pattern.sub(replacement, text)
    if "ๆ" in text:
        from pythainlp.tokenize.newmm import segment

        parts, word = text.split("ๆ"), ""
        for i, part in enumerate(parts[:-1]):
            word = segment(part.split()[-1])[-1] if part.strip() else word
            parts[i] = part.rstrip() + word
        text = "".join(parts)
    return " ".join(text.split())


@cache
def _bnunicodenormalizer() -> Callable[[str], dict[str, str | None]]:
    from bnunicodenormalizer import Normalizer

    normalizer: Callable[[str], dict[str, str | None]] = Normalizer()
    return normalizer


@lru_cache(2**17)
def _bengali_word(word: str) -> str:
    return _bnunicodenormalizer()(word)["normalized"] or ""


@lru_cache(2**17)
def _repair_bengali_word(word: str, is_bengali: bool) -> str:
    """Return bnunicodenormalizer's form of `word`, unless that lacks part of its spelling."""
    repaired_word = _bengali_word(word)
    loses_spelling = len(_BENGALI_SPELLING.findall(repaired_word)) < len(_BENGALI_SPELLING.findall(word))
    if not loses_spelling and (is_bengali or not _ASSAMESE_LETTER.search(word)):
        return repaired_word
    for sequence, letter in _BENGALI_NUKTA_LETTERS.items():  # As in the other words.
        word = word.replace(sequence, letter)
    return word


def _repair_bengali(text: str, language: str | None = None) -> str:
    text = _BENGALI.sub(lambda match: _repair_bengali_word(match[0], language == "bn"), general(text, language))
    return " ".join(text.split())


def bengali(text: str, language: str | None = None) -> str:
    """bnunicodenormalizer on each Bengali word; words in other scripts are kept."""
    return " ".join(_BENGALI.sub(lambda match: _bengali_word(match[0]), general(text, language)).split())


def bengali_nfkc(text: str, language: str | None = None) -> str:
    """For models whose vocabulary has the nukta as a character of its own. Only Bengali words get NFKC."""
    return _BENGALI.sub(lambda match: unicodedata.normalize("NFKC", match[0]), bengali(text, language))


@cache
def _whisper() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    normalizer: Callable[[str], str] = EnglishTextNormalizer()
    return normalizer


def english(text: str, language: str | None = None) -> str:
    """Whisper's. It rewrites numbers, contractions and spellings, so it is for scoring only."""
    return _whisper()(text.replace("’", "'")).strip()


def _add_variant_unification(normalizer: Normalizer) -> Normalizer:
    def normalize_for_scoring(text: str, language: str | None = None) -> str:
        text = normalizer(text, language)
        return text if text.isascii() else text.translate(_SCORING_VARIANTS)

    return normalize_for_scoring


NORMALIZERS: dict[str, Normalizer] = {
    "none": none,
    "general": _add_variant_unification(general),
    "turkish": _add_variant_unification(turkish),
    "thai": _add_variant_unification(thai),
    "bengali": _add_variant_unification(bengali),
    "bengali-nfkc": _add_variant_unification(bengali_nfkc),
    "english": english,
}
_LABEL_NORMALIZERS: dict[str, Normalizer] = {
    "general": general,
    "turkish": turkish,
    "thai": thai,
    "bengali": _repair_bengali,
}


def choose_normalizer(text: str, language: str | None = None) -> str:
    """The one that suits a text's script, or its language's code. It is never one that rewrites words."""
    if language in ("tr", "az", "crh", "gag"):
        return "turkish"
    if text.isascii() or language in ("as", "mni"):  # Bengali's rules would replace their letters.
        return "general"
    return "thai" if _THAI.search(text) else "bengali" if _BENGALI.search(text) else "general"


def normalize(text: str, language: str | None = None) -> str:
    """Return `text` in lower case, without markers and punctuation. Every word keeps its spelling."""
    language = _get_language_code(language)
    return _LABEL_NORMALIZERS[choose_normalizer(text, language)](text, language)


def count_removed_characters(texts: Iterable[str], language: str | None = None) -> Counter[str]:
    """Return how often `normalize` removes each character from `texts`. A marker such as `[noise]` is one key.

    Whitespace is not counted, nor is a character that only changes its case or its Unicode form.
    """
    removed_counts = Counter[str]()
    for text in texts:
        removed_counts.update(_MARKER.findall(text))
        removed_counts += _count_characters(without_markers(text)) - _count_characters(normalize(text, language))
    return removed_counts


def _count_characters(text: str) -> Counter[str]:
    """Count the characters of `text` in a form that is the same for all variants that the normalisers unify."""
    if not text.isascii():
        text = "".join(character.translate(_CHARACTER_TABLE).strip() or character for character in text)
        text = unicodedata.normalize("NFD", text.translate(_COMPARABLE_FORMS))
    return Counter("".join(text.casefold().split()))
