"""Detection of transcripts that are placeholders, such as `n/a` or `todo`, and not speech."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from harken.languages import CODES
from harken.text.guess import likeliest_language
from harken.text.normalize import general

_NEVER_A_WORD = re.compile(
    r"""NaN | (?i: \#?n/a | n\.a | <na> | \#(?:name\?|value!|ref!|div/0!|null!|num!|spill!|error!) | x{3,} | tbd
    | fixme | no[ _]transcript(?:ion)? | not[ _]transcribed | untranscribed | ignore_time_segment_in_scoring
    | \[object\ object\] | \\N | (?-i: TODO\ ?[:-]\ ?.+ | TBA ) | \(blank\) | to[ _]be[ _]transcribed
    | transcript(?:ion)?[ _](?:missing|pending) )""",
    re.VERBOSE,
)
_LANGUAGES_BY_WORD = {
    "todo": "es pt gl an ast lad tl ceb ilo",
    "nan": "ht gd ga ha bm dyu ff wo oc ca uz kk ms id su min ku fr ja zh nan",
    "na": "af bs ca cs cy de eu fr ga gd gl ha haw hr ht hu ig it ja lb lg ln lt mg mi mt nl pl pt ro rw sk sl sn so "
    "sq sr sw tl vi yo",
    "nil": "en ga la de fr nl da no sv ca tr",
    "none": "en it fr rw rn",
    "null": "de gsw lb no nn et fo",
    "inaudible": "en fr es ca",
    **dict.fromkeys(("empty", "missing", "unclear", "undefined", "unintelligible", "unknown"), "en"),
}
"""For each placeholder that is also a word, the codes of the languages that have that word."""
_ENGLISH_KEYWORDS = frozenset("one two three four five seven eight nine yes up down left right".split())
_MIN_ENGLISH_KEYWORD_COUNT = 2
_BRACKETED = re.compile(r"[\[(<{]+\s*(.*?)\s*[\])>}]+")
_SAMPLE_CHARACTER_COUNT = 20_000
_MAX_PLACEHOLDER_LENGTH = 40


def is_placeholder(text: str) -> bool:
    """Return whether the stripped, non-empty `text` is a placeholder in every language."""
    if len(text) > _MAX_PLACEHOLDER_LENGTH:
        return False
    if _NEVER_A_WORD.fullmatch(text) or _NEVER_A_WORD.fullmatch(text.rstrip(".")):
        return True
    bracketed = _BRACKETED.fullmatch(text)
    if bracketed is None:
        return False
    # Brackets also enclose phonetic transcriptions, such as [na].
    content = bracketed[1].casefold()
    return bool(_NEVER_A_WORD.fullmatch(content)) or (content in _LANGUAGES_BY_WORD and len(content) > len("nan"))


def is_ambiguous_placeholder(text: str, normalized_text: str) -> bool:
    """Return whether `text` is a placeholder in some languages and a word in others."""
    if normalized_text == "na":  # A word in too many languages to list; R and pandas write it in upper case.
        return text == "NA"
    return normalized_text in _LANGUAGES_BY_WORD


@dataclass
class _LanguageEvidence:
    """What the transcripts of one language show about the ambiguous placeholders."""

    words_in_sentences: set[str] = field(default_factory=set)
    single_word_count: int = 0
    sentence_count: int = 0
    sample: str = ""
    guessed_language: str | None = None
    is_guess_current: bool = False

    def get_guessed_language(self) -> str | None:
        if not self.is_guess_current:
            self.guessed_language = likeliest_language(self.sample, CODES)
            self.is_guess_current = True
        return self.guessed_language


class PlaceholderClassifier:
    """Decides whether an ambiguous placeholder is a word, from its row's language and the other transcripts."""

    def __init__(self) -> None:
        self._evidence_by_language = defaultdict[str | None, _LanguageEvidence](_LanguageEvidence)

    def add_transcript(self, normalized_text: str, language: str | None) -> None:
        """Record a transcript that is not a placeholder. `language` is a code, or None if it is unknown."""
        evidence = self._evidence_by_language[language]
        words = normalized_text.split()
        if len(words) == 1:
            evidence.single_word_count += 1
        else:
            evidence.sentence_count += 1
            evidence.words_in_sentences.update(_LANGUAGES_BY_WORD.keys() & words)
        if len(evidence.sample) < _SAMPLE_CHARACTER_COUNT:
            evidence.sample += f" {normalized_text}"
            evidence.is_guess_current = False

    def is_word(self, text: str, language: str | None) -> bool:
        """Return whether `text`, an ambiguous placeholder, is a word of `language`."""
        word = general(text)
        word_languages = _LANGUAGES_BY_WORD[word].split()
        if language in word_languages:
            return True
        if language == "en":
            return False
        evidence = self._evidence_by_language[language]
        if word in evidence.words_in_sentences:
            return True
        if language in CODES:
            return False
        if not evidence.sample:  # There is no other transcript to judge from.
            return True
        if not _is_mostly_ascii(evidence.sample):
            return False
        if evidence.single_word_count > evidence.sentence_count:  # A word list shows too little to rule a word out.
            return "en" in word_languages or not _is_english_word_list(evidence.sample)
        return language is None and evidence.get_guessed_language() in word_languages


def _is_mostly_ascii(text: str) -> bool:
    letters = [character for character in text if character.isalpha()]
    return 2 * sum(map(str.isascii, letters)) > len(letters)


def _is_english_word_list(sample: str) -> bool:
    """Return whether `sample` has English digits or commands."""
    return len(_ENGLISH_KEYWORDS.intersection(sample.split())) >= _MIN_ENGLISH_KEYWORD_COUNT
