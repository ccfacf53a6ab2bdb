"""Combines the evidence on a phrase's language: the identifier, the primary model's text, and the context."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from harken.models.presets import PRIMARY_LANGUAGES
from harken.recognize.language_check import LOST_LOG_PROBABILITY, Phrase, is_in_other_language, reads_as_english
from harken.text.scripts import BRAHMIC, scripts_of

type LanguageProbabilities = dict[str, float]

# An accent sounds like the speaker's first language, so English need not be the most probable one.
_MIN_ENGLISH_PROBABILITY = 0.2
_MIN_JOINT_ENGLISH_PROBABILITY = 0.25
_MIN_LOST_ENGLISH_PROBABILITY = 0.8
_MIN_SINGLE_WORD_ENGLISH_PROBABILITY = 0.45
_MIN_EXPECTED_PROBABILITY = 0.1  # Of the language that the text or its context is plainly in.
_MIN_MAJORITY_PROBABILITY = 0.5
_MIN_DECISIVE_PROBABILITY = 0.95
_MIN_SWITCH_PROBABILITY = 0.6
_MIN_SWITCH_RATIO = 40.0  # Of a sentence's own language's probability to that of its neighbours' language.
_CONTEXT_FLOOR = 0.1  # The weight of a language that the context lacks; one that fills it has 1 more.
_IDENTIFIER_WEIGHT = 2 / 3  # Of the identifiers together. The fallback model's own probabilities have the rest.
_LOST_PRIMARY_PENALTY = 2.0  # In nats: the primary model is seldom lost in one of its own languages.
_PROBABILITY_FLOOR = 1e-6
# On a single word, the primary model's confidence is often low, and the identifiers are unreliable.
_MAX_SINGLE_WORD_SECONDS = 1.0
_MIN_SINGLE_WORD_PRIMARY_PROBABILITY = 0.3


@dataclass(frozen=True)
class PhraseGroup:
    """Phrases of one passage that are taken to be in one language."""

    phrases: list[Phrase]
    probabilities: LanguageProbabilities

    @property
    def speech_seconds(self) -> float:
        return sum(phrase.speech_seconds for phrase in self.phrases)

    @property
    def confidence(self) -> float:
        """The primary model's, in its worst phrase."""
        return min(phrase.confidence for phrase in self.phrases)

    @property
    def is_lost(self) -> bool:
        return self.confidence < LOST_LOG_PROBABILITY

    @property
    def text(self) -> str:
        return " ".join(phrase.text for phrase in self.phrases).strip()

    def fits_language(self, language: str) -> bool:
        """Return whether `language` is a primary one, and nothing in the primary model's text contradicts it."""
        return language in PRIMARY_LANGUAGES and not any(is_in_other_language(p, (language,)) for p in self.phrases)


def normalize_probabilities(weights: Mapping[str, float]) -> LanguageProbabilities:
    total = sum(weights.values())
    return {language: weight / total for language, weight in weights.items()}


def restrict_languages(probabilities: Mapping[str, float], listed: Sequence[str]) -> LanguageProbabilities:
    """Return the distribution over the `listed` languages, or over all if none is listed."""
    # Whisper models before large-v3 take Cantonese for Mandarin.
    cantonese = {"yue": probabilities.get("zh", 0.0)} if "yue" in listed else {}
    known = cantonese | dict(probabilities)
    return normalize_probabilities({code: known.get(code, 0.0) + _PROBABILITY_FLOOR for code in listed or known})


def combine_probabilities(distributions: Sequence[LanguageProbabilities]) -> LanguageProbabilities:
    """Return the joint evidence of several sentences. It is tempered, since a speaker's errors are correlated."""
    exponent = len(distributions) ** -0.5
    scores = {code: exponent * sum(math.log(each[code]) for each in distributions) for code in distributions[0]}
    best_score = max(scores.values())
    return normalize_probabilities({code: math.exp(score - best_score) + 1e-30 for code, score in scores.items()})


def group_by_language(
    sentences: Sequence[Phrase], probabilities: Sequence[Mapping[str, float]], listed: Sequence[str]
) -> list[PhraseGroup]:
    """Group `sentences` under their main language, except those that are clearly in an unrelated one."""
    distributions = [restrict_languages(each, listed) for each in probabilities]
    seconds_by_language = _sum_weighted(zip(distributions, (s.speech_seconds for s in sentences), strict=True))
    main_language = max(seconds_by_language, key=seconds_by_language.__getitem__)
    indices_by_language = defaultdict[str, list[int]](list)
    for index, distribution in enumerate(distributions):
        language = max(distribution, key=distribution.__getitem__)
        is_clear = distribution[language] >= max(
            _MIN_SWITCH_PROBABILITY, _MIN_SWITCH_RATIO * distribution[main_language]
        )
        is_switch = is_clear and (bool(listed) or not _are_confusable(language, main_language))
        indices_by_language[language if is_switch else main_language].append(index)
    return [
        PhraseGroup([sentences[index] for index in indices], combine_probabilities([distributions[i] for i in indices]))
        for indices in indices_by_language.values()
    ]


def _are_confusable(language: str, other_language: str) -> bool:
    """Return whether the identifier cannot be trusted to tell the two languages apart in one sentence."""
    if language in PRIMARY_LANGUAGES or other_language in PRIMARY_LANGUAGES:
        return False
    return _get_language_group(language) == _get_language_group(other_language)


def _get_language_group(language: str) -> str:
    script = scripts_of(language)[0]
    if script in (*BRAHMIC, "Sinhala") or language in ("ur", "sd"):
        return "South Asian"
    return "Tai" if script in ("Thai", "Lao") else script


def _sum_weighted(weighted: Iterable[tuple[LanguageProbabilities, float]]) -> dict[str, float]:
    totals = defaultdict[str, float](float)
    for distribution, weight in weighted:
        for language, probability in distribution.items():
            totals[language] += probability * max(weight, _PROBABILITY_FLOOR)
    return totals


def summarize_languages(
    groups: Sequence[PhraseGroup], trusted_language: str | None, trusted_seconds: float
) -> LanguageProbabilities:
    """Return the fraction of a passage's speech that is in each language, as far as that is known."""
    weighted = [(group.probabilities, group.speech_seconds) for group in groups]
    if trusted_language:
        weighted.append(({trusted_language: 1.0}, trusted_seconds))
    return normalize_probabilities(_sum_weighted(weighted))


def apply_context(probabilities: LanguageProbabilities, context: LanguageProbabilities) -> LanguageProbabilities:
    """Favor the languages of the `context`, so that related languages do not alternate in one recording."""
    return normalize_probabilities(
        {code: probability * (_CONTEXT_FLOOR + context.get(code, 0)) for code, probability in probabilities.items()}
    )


def get_decisive_language(posterior: LanguageProbabilities) -> str | None:
    return next((code for code, probability in posterior.items() if probability >= _MIN_DECISIVE_PROBABILITY), None)


def is_primary_text_valid(group: PhraseGroup, posterior: LanguageProbabilities, context_language: str | None) -> bool:
    """Return whether the speech of `group` is in a primary language, and the primary model's text is in it too."""
    if len(posterior) == 1:  # The language was given, so the text is suspect only for being in another.
        return False
    if group.speech_seconds < _MAX_SINGLE_WORD_SECONDS and context_language is None and not group.is_lost:
        fitting_probability = sum(posterior[code] for code in posterior if group.fits_language(code))
        if group.text and fitting_probability >= _MIN_SINGLE_WORD_PRIMARY_PROBABILITY:
            return True
    language = "en" if reads_as_english(group.text) else context_language
    is_expected = language is not None and posterior.get(language, 0) >= _MIN_EXPECTED_PROBABILITY
    if language is None or not (is_expected and group.fits_language(language)):
        language = max(posterior, key=posterior.__getitem__)
        lost_threshold = _MIN_LOST_ENGLISH_PROBABILITY if language == "en" else _MIN_DECISIVE_PROBABILITY
        if posterior[language] < (lost_threshold if group.is_lost else _MIN_MAJORITY_PROBABILITY):
            return False
    has_output = bool(group.text) or language == context_language
    return has_output and group.fits_language(language)


def is_clearly_english(group: PhraseGroup, posterior: LanguageProbabilities) -> bool:
    """Return whether the first identifier's `posterior` is enough to take `group` for English."""
    is_single_word = group.speech_seconds < _MAX_SINGLE_WORD_SECONDS
    threshold = _MIN_SINGLE_WORD_ENGLISH_PROBABILITY if is_single_word else _MIN_DECISIVE_PROBABILITY
    return posterior.get("en", 0) >= threshold


def is_accented_english(posterior: LanguageProbabilities, second_posterior: LanguageProbabilities) -> bool:
    """Return whether both identifiers give English a probability that they seldom give to other speech."""
    first_probability = posterior.get("en", 0)
    second_probability = second_posterior.get("en", 0)
    joint_probability = math.sqrt(first_probability * second_probability)
    return second_probability >= _MIN_ENGLISH_PROBABILITY and joint_probability >= _MIN_JOINT_ENGLISH_PROBABILITY


def compute_fallback_prior(
    group: PhraseGroup, second_probabilities: LanguageProbabilities, context: LanguageProbabilities
) -> LanguageProbabilities:
    """Return the prior with which the fallback model decides the language of `group`.

    `second_probabilities` are those of the second identifier.
    """
    is_penalized = group.is_lost and group.speech_seconds >= _MAX_SINGLE_WORD_SECONDS
    penalty = math.exp(-_LOST_PRIMARY_PENALTY) if is_penalized else 1.0
    weights = {}
    for code, probability in group.probabilities.items():
        weight = math.sqrt(probability * second_probabilities[code]) ** _IDENTIFIER_WEIGHT
        weights[code] = weight * penalty if code in PRIMARY_LANGUAGES else weight
    return apply_context(weights, context)
