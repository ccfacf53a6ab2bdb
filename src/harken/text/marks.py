"""The punctuation marks that end words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator

from harken.text.segment import printed_words

STOPS, COMMAS, QUESTIONS = ".।॥。۔։።။។།!！…", ",،，、፣၊;:؛；", "?؟？፧"
ABBREVIATION = re.compile(r"(?:(?:[^\W\d]\.){2,}|[A-HJ-Z]\.|(?:Mr|Mrs|Ms|Dr|Prof|St|Sr|Sra|Jr|Mme|Nr|vs)\.)")
_GLUED = re.compile(r"(?<=[।॥?؟])(?=\w)|(?<=[^\d\s],)(?=[^\W\d])")


def core(word: str) -> tuple[int, int]:
    """Where a word starts and ends without the punctuation around it."""
    inner = [at for at, letter in enumerate(word) if unicodedata.category(letter)[0] != "P" or letter in "%#&@"]
    return (inner[0], inner[-1] + 1) if inner else (0, 0)


def marked_words(text: str) -> Iterator[tuple[str, str]]:
    """Each bare word, and the punctuation between it and the next."""
    text, word, after = _GLUED.sub(" ", text.replace("|", "।")), "", ""  # A bar is often typed for the danda.
    for start, end, _ in printed_words(text):
        first, last = core(printed := text[start:end])
        if first == last:
            after += printed
            continue
        if word:
            yield word, after
        word, after = printed[first:last], "" if ABBREVIATION.fullmatch(printed) else printed[last:]
    if word:
        yield word, after


def choose_marks(found: Iterable[str], named: str = "") -> dict[str, str]:
    """For each mark that counts, the one that is written for it: the commonest of its kind, unless marks are named."""
    counts, chosen = Counter(mark for marks in found for mark in set(marks)), dict[str, str]()
    if named:
        return {mark: mark for mark in named if counts[mark]}
    for kind in (QUESTIONS, STOPS, COMMAS):
        if counts[usual := max(kind, key=counts.__getitem__)]:
            chosen |= dict.fromkeys(kind, usual)
    if chosen.get(".") not in (".", "!"):  # Beside another full stop, a dot shortens a word.
        chosen.pop(".", None)
    return chosen
