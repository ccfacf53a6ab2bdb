"""Restores the letters for which a vocabulary has no token, where the model emits its unknown token instead.

Parakeet v3 has no token for Greek ς, ϋ and ΐ, Russian ё, or the typographic apostrophe of Ukrainian.
"""

import re

_GREEK = "α-ωάέήίόύώϊΆΈΉΌΑ-Ω"
_CYRILLIC = "а-яіїєґА-ЯІЇЄҐ"
_UKRAINIAN_ONLY = re.compile("[іїєґ]", re.IGNORECASE)
_GREEK_ACCENTS = re.compile("[άέήίόύώ]", re.IGNORECASE)
# Each rule has the letter, and the patterns of the text before and after the unknown token.
_RULES = [
    ("ς", re.compile(f"[{_GREEK}]$"), re.compile(r"^(?!\w)")),
    ("ϋ", re.compile("[αάεοό]$"), re.compile(f"^[{_GREEK}]")),
    ("'", re.compile("[бпвмфрдзн]$", re.IGNORECASE), re.compile("^[яюєї]")),
    ("ё", re.compile("[а-яА-Я]$"), re.compile("^[а-я]")),
    ("ё", re.compile(r"\b(вс|ещ|е|мо|тво|сво|чь|не|\w+[ьй])$", re.IGNORECASE), re.compile(r"^(?!\w)")),
    ("ё", re.compile(f"(^|[{_CYRILLIC}]\\W*\\s)$"), re.compile("^(лк|лоч|ж|мк|рш|рза)")),
]


def restore_letter(before: str, after: str, vocabulary_letters: str) -> str:
    """Return the letter that an unknown token stands for between the texts `before` and `after`, or "" if none does.

    A letter in `vocabulary_letters` is never returned, since the model would have emitted its token.
    """
    for letter, before_pattern, after_pattern in _RULES:
        if letter in vocabulary_letters or not (before_pattern.search(before) and after_pattern.search(after)):
            continue
        if letter == "ё" and _UKRAINIAN_ONLY.search(before + after):
            continue
        if letter == "ϋ":
            word = before.rpartition(" ")[2] + after.partition(" ")[0]
            return "ϋ" if _GREEK_ACCENTS.search(word) else "ΐ"  # A word has exactly one accent.
        return letter
    return ""
