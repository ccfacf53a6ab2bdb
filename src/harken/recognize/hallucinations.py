"""Removes the words that a model hallucinates in music and other non-speech sound."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import median

import numpy as np
from numpy.typing import NDArray

from harken.audio import SAMPLE_RATE, WINDOW
from harken.audio.chunks import SPEECH, Chunk
from harken.recognize.decoded_word import DecodedWord

_MIN_SPEECH_WINDOWS = 11  # 0.35 s. The VAD fires for less than this at the onset of a note.
_TIMING_TOLERANCE_WINDOWS = 4
_MIN_GAP_SAMPLES = int(0.25 * SAMPLE_RATE)  # A phrase that is closer to other words belongs to their sentence.
_MIN_STRAY_GAP_SAMPLES = 3 * SAMPLE_RATE
_CONTEXT_WINDOWS = 62  # 2 s on each side of a phrase.
_MIN_BACKGROUND_WINDOWS = 31
_MIN_BACKGROUND_RATIO = 0.25  # Of the background's RMS level to the phrase's.
_MIN_SENTENCE_WORDS = 5
_MIN_SENTENCE_PROBABILITY = 0.7
_MIN_PHRASE_PROBABILITY = 0.9


def remove_unspoken_chunk(chunk: Chunk, words: list[DecodedWord], min_speech_seconds: float = 0.0) -> list[DecodedWord]:
    """Return no words if `chunk` has at most `min_speech_seconds` of speech, unless they are a probable sentence.

    The VAD misses speech under music that a model can transcribe.
    """
    return words if chunk.speech_seconds > min_speech_seconds or _is_probable_sentence(words) else []


def remove_hallucinations(chunk: Chunk, words: list[DecodedWord], min_speech_seconds: float = 0.0) -> list[DecodedWord]:
    """Return `words` without the improbable phrases in which the VAD found no speech."""
    words = remove_unspoken_chunk(chunk, words, min_speech_seconds)
    is_speech = _find_sustained_speech(chunk)

    def overlaps_speech(index: int) -> bool:
        return bool(is_speech[_get_windows(words[index], words[index], _TIMING_TOLERANCE_WINDOWS)].any())

    kept_words: list[DecodedWord] = []
    for has_speech, group in groupby(range(len(words)), overlaps_speech):
        indices = list(group)
        phrase = words[indices[0] : indices[-1] + 1]
        if has_speech or not _is_isolated(words, indices[0], indices[-1]) or not _is_hallucinated(chunk, phrase):
            kept_words += phrase
    return kept_words


def attach_stray_words(chunk: Chunk, words: list[DecodedWord]) -> list[DecodedWord]:
    """Move each word that opens a sentence, but was timed in non-speech sound long before it, next to that sentence.

    Whisper's attention for its first token may rest on the start of a musical introduction.
    """
    is_speech = _find_sustained_speech(chunk)
    attached_words = list(words)
    for index, (word, next_word) in enumerate(pairwise(words)):
        is_stray = next_word.start - word.end > _MIN_STRAY_GAP_SAMPLES and word.text[-1:].isalnum()
        if is_stray and not is_speech[_get_windows(word, word, _TIMING_TOLERANCE_WINDOWS)].any():
            length = min(word.end - word.start, _MIN_GAP_SAMPLES)
            attached_words[index] = word._replace(start=next_word.start - length, end=next_word.start)
    return attached_words


def _is_probable_sentence(words: Sequence[DecodedWord]) -> bool:
    distinct_words = {"".join(filter(str.isalnum, word.text.casefold())) for word in words}
    if len(distinct_words) < _MIN_SENTENCE_WORDS:
        return False
    return median(word.probability for word in words) >= _MIN_SENTENCE_PROBABILITY


def _find_sustained_speech(chunk: Chunk) -> NDArray[np.bool_]:
    """Return, for each VAD window, whether it is part of at least `_MIN_SPEECH_WINDOWS` consecutive speech windows."""
    is_speech = chunk.speech > SPEECH
    boundaries = np.flatnonzero(np.diff(is_speech, prepend=False, append=False))
    for start, end in boundaries.reshape(-1, 2):
        if end - start < _MIN_SPEECH_WINDOWS:
            is_speech[start:end] = False
    return is_speech


def _get_windows(first: DecodedWord, last: DecodedWord, margin: int) -> slice:
    return slice(max(0, first.start // WINDOW - margin), last.end // WINDOW + 1 + margin)


def _is_isolated(words: Sequence[DecodedWord], first_index: int, last_index: int) -> bool:
    if first_index > 0 and words[first_index].start - words[first_index - 1].end < _MIN_GAP_SAMPLES:
        return False
    return last_index + 1 == len(words) or words[last_index + 1].start - words[last_index].end >= _MIN_GAP_SAMPLES


def _is_hallucinated(chunk: Chunk, phrase: Sequence[DecodedWord]) -> bool:
    """Return whether `phrase` is improbable and no louder than the sound around it, unlike a short spoken reply."""
    if _is_probable_sentence(phrase) or median(word.probability for word in phrase) >= _MIN_PHRASE_PROBABILITY:
        return False
    levels = np.pad(chunk.samples, (0, -len(chunk.samples) % WINDOW)).reshape(-1, WINDOW).std(1)
    context = _get_windows(phrase[0], phrase[-1], _CONTEXT_WINDOWS)
    background_levels = levels[context][chunk.speech[context] <= SPEECH]
    if len(background_levels) < _MIN_BACKGROUND_WINDOWS:
        return False
    phrase_level = levels[_get_windows(phrase[0], phrase[-1], _TIMING_TOLERANCE_WINDOWS)].max()
    return bool(np.quantile(background_levels, 0.75) >= _MIN_BACKGROUND_RATIO * phrase_level)
