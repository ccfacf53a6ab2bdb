"""Which scripts languages are written in; those that need rules of their own, as bodies of character classes."""

import re
import unicodedata
from functools import cache
from typing import Any

THAI = "\u0e01-\u0e3a\u0e40-\u0e5b"
BENGALI = "\u0980-\u09f1"
INDIC = "\u0900-\u0dff"
HANGUL = "\uac00-\ud7a3"
CHINESE_AND_JAPANESE = (
    "\u3005-\u3007\u3041-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
_LAO_TIBETAN_BURMESE_AND_KHMER = "\u0e80-\u109f\u1780-\u17ff"
UNSPACED = THAI + CHINESE_AND_JAPANESE + _LAO_TIBETAN_BURMESE_AND_KHMER
"""Written without spaces between words."""
SYLLABIC = THAI + INDIC + HANGUL + CHINESE_AND_JAPANESE
"""Those whose spelling shows the syllables."""

_SHARED = r" !-/:-@\[-`{-~¡-©«-¹»¿×÷\u0301\u200c\u200d\u2010-\u2027\u20a0-\u20bf฿№\uff01-\uff20"
BRAHMIC = ("Devanagari", "Bengali", "Gurmukhi", "Gujarati", "Oriya", "Tamil", "Telugu", "Kannada", "Malayalam")
"""Unicode lays these out alike, in blocks of 128 from U+0900."""
_WRITERS = """
Arabic ar fa ps sd ur, Armenian hy, Bengali as bn, Cyrillic ba be bg kk mk mn ru tg tt uk, Cyrillic+Latin sr,
Devanagari hi mr ne sa, Ethiopic am, Georgian ka, Greek el, Gujarati gu, Gurmukhi pa, Han yue zh,
Han+Hiragana+Katakana ja, Hangul+Han ko, Hebrew he yi, Kannada kn, Khmer km, Lao lo, Malayalam ml, Myanmar my,
Sinhala si, Tamil ta, Telugu te, Thai th, Tibetan bo
"""
_SCRIPTS = {code: tuple(names.split("+")) for names, *codes in map(str.split, _WRITERS.split(",")) for code in codes}


def scripts_of(language: str | None) -> tuple[str, ...]:
    return _SCRIPTS.get(language or "", ("Latin",))


@cache
def foreign_letters(scripts: tuple[str, ...]) -> Any:
    """A pattern for any character but these scripts' and the usual marks. ASCII digits go with Latin."""
    import regex

    # Only Western Europe's letters count as Latin: a model that is kept from its own choice flees to rare ones.
    own = "".join("0-9A-Za-zÀ-ÿ" if script == "Latin" else rf"\p{{Script_Extensions={script}}}" for script in scripts)
    return regex.compile(rf"[^{own}{_SHARED}]|[\u1cd0-\u1cff\ua830-\ua8ff]")


def can_write(language: str, letters: str) -> bool:
    """Whether any of the letters is of the language's script."""
    return not all(map(foreign_letters(scripts_of(language)).match, letters))


def is_mostly_latin(text: str) -> bool:
    """Or mostly ASCII digits, or nothing but marks."""
    own = sum(not character.isascii() and unicodedata.category(character)[0] in "LMN" for character in text)
    return own < len(re.findall("[A-Za-z0-9]", text)) or not any(map(str.isalnum, text))


# Offsets in a Brahmic block: for a sound that a script lacks, the nearest that it may have.
_NEAREST = {0x35: 0x2C, 0x33: 0x32, 0x34: 0x33, 0x31: 0x30, 0x29: 0x28, 0x37: 0x36, 0x01: 0x02, 0x03: 0x02, 0x43: 0x41}
_NEAREST |= {0x0D: 0x0F, 0x0E: 0x0F, 0x11: 0x13, 0x12: 0x13, 0x45: 0x47, 0x46: 0x47, 0x49: 0x4B, 0x4A: 0x4B}
_NEAREST |= {first + i: first for first in (0x15, 0x1A, 0x1F, 0x24, 0x2A) for i in (1, 2, 3)}  # Tamil's stops.


def respelled(text: str, script: str) -> str:
    """The text with the letters of any other Brahmic script turned into this one's."""
    return text.translate(_respelling(script)) if script in BRAHMIC else text


@cache
def _respelling(script: str) -> dict[int, str]:
    base, table = 0x900 + 128 * BRAHMIC.index(script), {}
    for code in range(0x900, 0x900 + 128 * len(BRAHMIC)):
        offset = code % 128
        if code - offset != base and code not in (0x964, 0x965):  # All share the dandas.
            if 0x58 <= offset <= 0x5F:  # Consonants with a nukta.
                offset = ord(unicodedata.normalize("NFD", chr(code))[0]) % 128
            while not chr(base + offset).isprintable() and offset in _NEAREST:
                offset = _NEAREST[offset]
            alike = (offset < 0x4E or 0x66 <= offset < 0x70) and chr(base + offset).isprintable()
            table[code] = chr(base + offset) if alike else ""
    return table
