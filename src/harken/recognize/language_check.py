"""Finds the phrases in a multilingual model's output that may be in the wrong language."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np

from harken.audio import SAMPLE_RATE, WINDOW
from harken.audio.chunks import Chunk, seconds_of
from harken.languages import CODES
from harken.recognize.decoded_word import DecodedWord, get_mean_log_probability, join_words
from harken.text.alphabets import INVERTED_MARKS, find_foreign_characters, has_alphabets
from harken.text.guess import get_english_fraction, guess_language, has_foreign_function_words
from harken.text.scripts import can_write

# Mean log probabilities of Parakeet's tokens. Native speech in its languages is nearly always above -0.1.
CERTAIN_LOG_PROBABILITY = -0.05
CONFIDENT_LOG_PROBABILITY = -0.1
LOST_LOG_PROBABILITY = -0.3
_ACCENTED_LOG_PROBABILITY = -0.5
_NO_OUTPUT_LOG_PROBABILITY = -3.0
_MIN_TOKENS_PER_SECOND = 1.5
_MIN_ENGLISH_FRACTION = 0.6
_MIN_ACCENTED_ENGLISH_FRACTION = 0.5
_MIN_LOANWORD_PROBABILITY = 0.6  # Above it, a word with a foreign letter is taken for a name or a loanword.
_MIN_CONTEXT_WORDS = 8
_MIN_CONTEXT_WORD_PROBABILITY = 0.9
_PAUSE_SPEECH_PROBABILITY = 0.35
_MIN_PAUSE_WINDOWS = 6  # 0.2 s.
_MIN_WORD_GAP_SAMPLES = SAMPLE_RATE // 6
_CHANGE_WORDS = 4  # On each side of a change of language that has no pause.
_MIN_TRUSTED_SECONDS = 1.2  # A model can be confident of a shorter phrase in a language that it lacks.
_MIN_SUSPECT_SECONDS = 1.0
_MIN_SENTENCE_SECONDS = 1.8  # Of speech. The language of less cannot be identified reliably.
_SENTENCE_END = re.compile(r"[.!?]$")


@dataclass(frozen=True, eq=False)
class Phrase:
    """The samples of `chunk` from `start` to before `end`, and the words that were decoded from them."""

    chunk: Chunk
    start: int
    end: int
    words: list[DecodedWord]

    @classmethod
    def from_chunk(cls, chunk: Chunk, words: list[DecodedWord]) -> Phrase:
        return cls(chunk, 0, len(chunk.samples), words)

    @cached_property
    def text(self) -> str:
        return join_words(self.words)

    @cached_property
    def speech_seconds(self) -> float:
        return seconds_of(self.chunk.speech[self.start // WINDOW : -(-self.end // WINDOW)])

    @cached_property
    def confidence(self) -> float:
        """The mean log probability of a token. Speech that produced almost no tokens has the lowest value."""
        token_count = sum(word.token_count for word in self.words)
        if token_count < _MIN_TOKENS_PER_SECOND * (self.speech_seconds - 0.5):
            return _NO_OUTPUT_LOG_PROBABILITY
        return get_mean_log_probability(self.words)

    def extract_chunk(self) -> Chunk:
        """Return the phrase's audio as a chunk of its own."""
        windows = slice(self.start // WINDOW, -(-self.end // WINDOW))
        return Chunk(self.chunk.samples[self.start : self.end], self.chunk.speech[windows], self.chunk.starts[windows])


def join_phrases(phrases: Sequence[Phrase]) -> Phrase:
    """Return adjacent `phrases` of one chunk as one."""
    words = [word for phrase in phrases for word in phrase.words]
    return Phrase(phrases[0].chunk, phrases[0].start, phrases[-1].end, words)


def split_at_pauses(phrase: Phrase) -> list[Phrase]:
    """Split `phrase` at each pause, at each gap after the end of a sentence, and where the confidence changes."""
    boundaries = [phrase.start, *sorted(set(_find_boundaries(phrase))), phrase.end]
    parts: list[Phrase] = []
    for start, end in pairwise(boundaries):
        words = [word for word in phrase.words if start <= min((word.start + word.end) // 2, phrase.end - 1) < end]
        part = Phrase(phrase.chunk, start, end, words)
        is_silent = not (words or part.speech_seconds)
        if parts and (is_silent or not (parts[-1].words or parts[-1].speech_seconds)):
            part = join_phrases([parts.pop(), part])
        parts.append(part)
    return parts


def split_sentences(phrase: Phrase) -> list[Phrase]:
    """Split `phrase` at its longest pauses into parts that are long enough for language identification."""
    parts = split_at_pauses(phrase)
    splits = [(join_phrases(parts[:index]), join_phrases(parts[index:])) for index in range(1, len(parts))]
    splits = [pair for pair in splits if min(side.speech_seconds for side in pair) >= _MIN_SENTENCE_SECONDS]
    if not splits:
        return [phrase]
    sides = min(splits, key=lambda pair: _get_speech_around(phrase.chunk, pair[0].end))
    return [sentence for side in sides for sentence in split_sentences(side)]


def _get_speech_around(chunk: Chunk, sample_index: int) -> float:
    window = sample_index // WINDOW
    return float(chunk.speech[max(0, window - 3 * _MIN_PAUSE_WINDOWS) : window + 3 * _MIN_PAUSE_WINDOWS].mean())


def _find_boundaries(phrase: Phrase) -> Iterator[int]:
    first_window = phrase.start // WINDOW
    is_pause = phrase.chunk.speech[first_window : phrase.end // WINDOW] < _PAUSE_SPEECH_PROBABILITY
    edges = np.flatnonzero(np.diff(is_pause, prepend=False, append=False)).reshape(-1, 2)
    pauses = [
        (WINDOW * (first_window + start), WINDOW * (first_window + end))
        for start, end in edges.tolist()
        if end - start >= _MIN_PAUSE_WINDOWS and start > 0 and end < len(is_pause)
    ]
    gaps = [
        (word.end, next_word.start)
        for word, next_word in pairwise(phrase.words)
        if _SENTENCE_END.search(word.text)
        and next_word.start - word.end >= _MIN_WORD_GAP_SAMPLES
        and not any(start < next_word.start and word.end < end for start, end in pauses)
    ]
    for start, end in [*pauses, *gaps, *_find_confidence_changes(phrase.words)]:
        boundary = (start + end) // 2 // WINDOW * WINDOW
        if phrase.start < boundary < phrase.end:
            yield boundary


def _find_confidence_changes(words: Sequence[DecodedWord]) -> Iterator[tuple[int, int]]:
    """Yield each gap that has confident words on one side and improbable ones on the other."""
    for index in range(_CHANGE_WORDS - 1, len(words) - _CHANGE_WORDS + 2):
        before = words[max(0, index - _CHANGE_WORDS) : index][::-1]
        after = words[index : index + _CHANGE_WORDS]
        if _is_confidence_change(before, after) or _is_confidence_change(after, before):
            yield before[0].end, after[0].start


def _is_confidence_change(confident_side: Sequence[DecodedWord], lost_side: Sequence[DecodedWord]) -> bool:
    """Each side starts with the word next to the gap."""
    if not lost_side[0].probability < _MIN_LOANWORD_PROBABILITY <= confident_side[0].probability:
        return False
    is_confident = get_mean_log_probability(confident_side) > CONFIDENT_LOG_PROBABILITY
    return is_confident and get_mean_log_probability(lost_side) < LOST_LOG_PROBABILITY


def infer_language(words: Sequence[DecodedWord], candidates: Sequence[str]) -> str | None:
    """Return the one of `candidates` that the confident ones of `words` are in, or None if they are too few."""
    confident_words = [word for word in words if word.probability >= _MIN_CONTEXT_WORD_PROBABILITY]
    if len(confident_words) < _MIN_CONTEXT_WORDS:
        return None
    return guess_language(join_words(confident_words), candidates)


def reads_as_english(text: str, min_fraction: float = _MIN_ENGLISH_FRACTION) -> bool:
    """Return whether at least `min_fraction` of the words of `text` are frequent English words."""
    letters = "".join(filter(str.isalpha, text))
    return letters.isascii() and get_english_fraction(text) >= min_fraction


def is_in_other_script(text: str, languages: Sequence[str]) -> bool:
    """Return whether most letters of `text` are in the script of none of `languages`."""
    letters = list(filter(str.isalpha, text))
    own_count = sum(any(can_write(language, letter) for language in languages) for letter in letters)
    return 2 * own_count < len(letters)


def is_greek(text: str) -> bool:
    return not text.isascii() and any(map(str.isalpha, text)) and not is_in_other_script(text, ["el"])


def is_in_other_language(phrase: Phrase, languages: tuple[str, ...]) -> bool:
    """Return whether the text of `phrase` shows that it is in none of `languages`. Names and loanwords do not."""
    if not languages:
        return False
    is_certain = phrase.confidence > CERTAIN_LOG_PROBABILITY
    is_latin = any(can_write(language, "a") for language in languages)
    if not (is_latin and phrase.text.isascii()) and is_in_other_script(phrase.text, languages):
        is_short_name = phrase.text.isascii() and len(phrase.words) < 3
        return not (is_short_name and is_certain)
    if not has_alphabets(languages):
        return False
    for word in phrase.words:
        foreign_characters = find_foreign_characters(word.text, languages)
        if any(character in INVERTED_MARKS for character in foreign_characters):
            return True
        may_be_name = word.text.isascii() or word.text[:1].isupper()
        if foreign_characters and not may_be_name and word.probability < _MIN_LOANWORD_PROBABILITY:
            return True
    return phrase.confidence < CONFIDENT_LOG_PROBABILITY and has_foreign_function_words(phrase.text, languages)


def find_suspect_phrases(
    chunk: Chunk, words: list[DecodedWord], languages: tuple[str, ...], *, is_language_known: bool
) -> list[Phrase]:
    """Return the phrases of `chunk` whose language needs to be checked, in order.

    `languages` are those that are expected, if any. Unless `is_language_known`, low confidence is a reason too.
    """

    def is_confident(phrase: Phrase) -> bool:
        return phrase.confidence > CONFIDENT_LOG_PROBABILITY and not is_in_other_language(phrase, languages)

    def is_trusted(phrase: Phrase) -> bool:
        if phrase.speech_seconds < _MIN_TRUSTED_SECONDS or not is_confident(phrase):
            return False
        return bool(languages) or reads_as_english(phrase.text) or guess_language(phrase.text, CODES) is not None

    whole_chunk = Phrase.from_chunk(chunk, words)
    runs = [join_phrases(list(run)) for _, run in groupby(split_at_pauses(whole_chunk), is_confident)]
    suspects = []
    for has_trust, group in groupby(runs, is_trusted):
        if has_trust:
            continue
        parts = list(group)
        phrase = join_phrases(parts)
        is_foreign = any(is_in_other_language(part, languages) for part in (phrase, *parts))
        is_doubtful = not is_language_known and _has_low_confidence(phrase, is_whole_chunk=len(parts) == len(runs))
        if is_foreign or is_doubtful:
            suspects.append(phrase)
    return suspects


def _has_low_confidence(phrase: Phrase, *, is_whole_chunk: bool) -> bool:
    if not phrase.speech_seconds:
        return False
    if not is_whole_chunk:
        is_lost = phrase.confidence < LOST_LOG_PROBABILITY
        is_english = reads_as_english(phrase.text) and phrase.confidence > _NO_OUTPUT_LOG_PROBABILITY
        return is_lost and phrase.speech_seconds >= _MIN_SUSPECT_SECONDS and not is_english
    # An accent lowers the confidence, and so does a single word, but the words remain English.
    if reads_as_english(phrase.text, _MIN_ACCENTED_ENGLISH_FRACTION):
        return phrase.confidence < _ACCENTED_LOG_PROBABILITY and phrase.speech_seconds >= _MIN_SUSPECT_SECONDS
    return phrase.confidence < CONFIDENT_LOG_PROBABILITY
