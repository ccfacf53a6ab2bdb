"""Showing any text safely and legibly."""

import re
import unicodedata


def printable(text: str) -> str:
    """Control characters as escapes, so that a user's text cannot steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda match: ascii(match[0])[1:-1], text)


def visible(unit: str | None) -> str:
    """A unit that can be seen alone: a space as ␣, and a combining mark on a dotted circle."""
    if unit is None or unit == " ":
        return "␣" if unit else "∅"
    category = unicodedata.category(unit[0])
    if len(unit) == 1 and category[0] in "CZ":
        return f"U+{ord(unit):04X}"
    return "◌" + unit if category[0] == "M" else printable(unit)


def width(text: str) -> int:
    """Terminal cells. Most Thai vowel and tone marks take none, and Chinese characters two."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return max(0, wcswidth(text))


def format_count(count: int, noun: str) -> str:
    """Return `count` and the regular `noun` in the matching number, such as `1 row` or `2,000 rows`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
