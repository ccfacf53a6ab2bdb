"""Text as searches match it: letter by letter, whatever its case and punctuation."""

import re
import unicodedata
from functools import cache

from harken.text.orthography import SPELLING_SYMBOLS
from harken.text.scripts import UNSPACED

LAST_FOLDED = 0x1FFFF
"""Later characters are Chinese ones, which count as they are."""
_LOOSE_APOSTROPHE = re.compile(f"(?<![^ {UNSPACED}])'+")
_NEW_SCRIPT = re.compile(f"(?<=[{UNSPACED}])(?=[^{UNSPACED}])|(?<=[^{UNSPACED}])(?=[{UNSPACED}])")


@cache
def letters() -> str:
    """What each character counts as: a letter, a space, or NUL for nothing."""
    special = dict.fromkeys("'’‘ʼ", "'") | {mark: mark for mark in "%&+@#°"} | {"\u200b": " "}
    special |= {symbol: symbol for symbol in SPELLING_SYMBOLS}
    characters = "".join(map(chr, range(LAST_FOLDED + 1)))
    return "".join(
        special.get(character) or (character.casefold()[0] if kind[0] in "LMN" else "\0" if kind == "Cf" else " ")
        for character, kind in zip(characters, map(unicodedata.category, characters), strict=True)
    )


def fold(text: str) -> str:
    """Words parted by single spaces, also where a script without spaces begins or ends."""
    text = _LOOSE_APOSTROPHE.sub("", text.translate(letters()).replace("\0", ""))
    return " ".join((text if text.isascii() else _NEW_SCRIPT.sub(" ", text)).split())


def foldings(text: str) -> set[str]:
    """Of each way to write it that Unicode holds equal."""
    forms = [text] if text.isascii() else [text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))]
    return set(filter(None, map(fold, forms)))
