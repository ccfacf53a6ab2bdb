"""Time codes and sound descriptions, which transcripts contain although nobody spoke them."""

import re

TIME_CODE = r"(?:\d{1,3}:)?\d{1,3}:[0-5]?\d(?:[.,]\d{1,6}|[:;-]\d{1,3})?"
"""Minutes and seconds, with optional hours, and an optional fraction or frame number."""
_TIME_FIELDS = re.compile(r"(?:(\d+):)?(\d+):(\d+)(?:[.,](\d+)|-(\d+)|:(\d{3}))?")
_FULL_TIME_CODE = r"\d{1,2}:\d\d:\d\d(?:[.,:;-]\d{1,3})?"
# Minutes and seconds in parentheses inside a sentence may be spoken, as a verse or a time of day is.
_INLINE_TIME_CODE = re.compile(rf"\({_FULL_TIME_CODE}\)|[#<{{]{TIME_CODE}[#>}}]")

_SOUND_WORDS = r"""
    (?:laugh|chuckl|giggl|cough|sigh|sneez|sniff|gasp|groan|grunt|cheer|clap|scream|whisper|mumbl|paus|breath|sob|ring)
    (?:e|es|s|ed|ing|ping|bing|ter)?
    | in(?:audible|distinct|comprehensible) | un(?:intelligible|clear) | cross[\ -]?talk | overlap(?:ping)?
    | applause | music | noise | silence | static | throat | cries | crying | beep(?:s|ing)? | disfluency | sic | ph
"""
_SOUND = rf"(?:\w+\ ){{0,2}}(?:{_SOUND_WORDS})(?:,?\ [\w:.]+){{0,2}}\.?"
_KNOWN_DESCRIPTION = re.compile(
    rf"\(\({_SOUND}\)\) | \(\ ?{_SOUND}\ ?\) | \[\ ?{_SOUND}\ ?\] | \*{_SOUND}\* | <{_SOUND}> | \{{{_SOUND}\}}",
    re.IGNORECASE | re.VERBOSE,
)
_BRACKETED = re.compile(r"\[([^\[\]]*)\]|［([^［］]*)］")
_PARENTHESIZED = re.compile(r"\([^()]*\)|（[^（）]*）")
_PHONETIC_LETTER = re.compile("[\u0250-\u02af\u02c8\u02d0\u02e5-\u02e9]")
_MUSIC_NOTES = re.compile("[♩♪♫♬🎵🎶]+")
_ANNOTATION_START = re.compile(r"[\[［(*<{#♩♪♫♬🎵🎶]")
_DETACHED_PUNCTUATION = re.compile(r"\s*\0[\s\0]*(?=[.,;:!?](?:\s|$))")
_ONLY_PUNCTUATION = re.compile(r"[\s.,;:!?…–—-]*")
_MAX_AFFIX_LETTERS = 3


def parse_time_code(time_code: str) -> float:
    """Return the seconds of a string that matches `TIME_CODE`. A frame number is ignored."""
    match = _TIME_FIELDS.match(time_code)
    assert match is not None
    hours, minutes, seconds, *fractions = match.groups()
    fraction = next(filter(None, fractions), "0")
    return float(f"{3600 * int(hours or 0) + 60 * int(minutes) + int(seconds)}.{fraction}")


def remove_known_descriptions(text: str) -> str:
    """Remove only the descriptions that name a sound, for formats in which brackets also enclose speech."""
    return _close_gaps(_KNOWN_DESCRIPTION.sub("\0", text))


def remove_annotations(text: str, *, is_caption: bool = False) -> str:
    """Remove time codes, music notes and descriptions such as `[door slams]` and `(laughs)` from `text`.

    Captions also describe sounds in parentheses that are in upper case or fill the whole text.
    """
    if not _ANNOTATION_START.search(text):
        return text
    marked = _KNOWN_DESCRIPTION.sub("\0", _INLINE_TIME_CODE.sub("\0", text))
    marked = _MUSIC_NOTES.sub("\0", _BRACKETED.sub(_replace_bracketed, marked))
    if is_caption:
        if _ONLY_PUNCTUATION.fullmatch(_PARENTHESIZED.sub("", marked).replace("\0", "")):
            return ""
        marked = _PARENTHESIZED.sub(_replace_parenthesized, marked)
    return _close_gaps(marked)


def _replace_bracketed(match: re.Match[str]) -> str:
    content = (match[1] or match[2] or "").strip()
    if _PHONETIC_LETTER.search(content):
        return match[0]
    before = match.string[max(0, match.start() - 1) : match.start()]
    after = match.string[match.end() : match.end() + 1]
    is_affix = content.isalpha() and content.isascii() and len(content) <= _MAX_AFFIX_LETTERS
    if is_affix and (before.islower() or after.islower()):
        return content  # Part of a word: `[T]he`, `go[ing]`.
    if content.endswith("?") and not _KNOWN_DESCRIPTION.fullmatch(f"[{content.strip('? ')}]"):
        return content.strip("? ") or "\0"  # The transcriber's guess at a word that was spoken.
    return "\0"


def _replace_parenthesized(match: re.Match[str]) -> str:
    # A single word in upper case inside a sentence is more likely an acronym.
    is_at_edge = match.start() == 0 or match.end() == len(match.string)
    is_description = match[0].isupper() and (is_at_edge or " " in match[0])
    return "\0" if is_description else match[0]


def _close_gaps(text: str) -> str:
    """Remove each NUL character, which marks a removed annotation, with the spaces that it leaves behind."""
    if "\0" not in text:
        return text
    remainder = " ".join(_DETACHED_PUNCTUATION.sub("", text).replace("\0", " ").split())
    return "" if _ONLY_PUNCTUATION.fullmatch(remainder) else remainder
