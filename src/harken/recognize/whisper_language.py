"""Whisper's choice of a language for each passage.

Its language token alone is unreliable on a few seconds of speech. When the choice is close, the start of the
transcript is decoded in each candidate language, and the probability of that text counts too.
"""

import math
from collections.abc import Callable, Sequence

from harken.recognize.language_decision import (
    LanguageProbabilities,
    apply_context,
    restrict_languages,
)
from harken.recognize.passage import Passage

_MAX_CANDIDATES = 5
_MAX_CANDIDATE_MARGIN = 3.0  # In nats, below the best candidate.
_TOKEN_WEIGHT = 1 / 3  # Of the language token's log probability, beside a prior from other models.
_TRANSCRIPT_WEIGHT = 6.0  # Of the transcript's mean log probability.
_TOKEN_PROBABILITY_FLOOR = 1e-3  # Beside a prior: large-v3-turbo all but rules out Bengali on Bengali speech.

type LanguageScorer = Callable[[list[str | None]], list[float]]
"""Takes a language for each window, or None to skip it. Returns the mean log probability of each one's transcript."""


def choose_languages(
    passages: Sequence[Passage], probabilities: Sequence[LanguageProbabilities], score_languages: LanguageScorer
) -> None:
    """Set each missing `language`. `passages` and the language token's `probabilities` have one entry a window."""
    # Only a passage's first window counts, since which of its others are in the batch depends on other passages.
    window_by_passage: dict[Passage, int] = {}
    for index, passage in enumerate(passages):
        if not passage.language and passage not in window_by_passage:
            window_by_passage[passage] = index
            passage.report(restrict_languages(probabilities[index], passage.options.languages))
    scores_by_window = {index: _score_candidates(passage) for passage, index in window_by_passage.items()}
    contested = {index: list(scores) for index, scores in scores_by_window.items() if len(scores) > 1}
    for rank in range(max(map(len, contested.values()), default=0)):
        languages = {index: codes[rank] for index, codes in contested.items() if rank < len(codes)}
        transcript_scores = score_languages([languages.get(index) for index in range(len(passages))])
        for index, language in languages.items():
            scores_by_window[index][language] += _TRANSCRIPT_WEIGHT * transcript_scores[index]
    for index, scores in scores_by_window.items():
        passages[index].language = max(scores, key=scores.__getitem__)


def _score_candidates(passage: Passage) -> dict[str, float]:
    """Return the log scores of the most probable languages of `passage`, best first."""
    probabilities = passage.sounded.result()
    if passage.language_prior:
        scores = {
            code: math.log(prior) + _TOKEN_WEIGHT * math.log(probabilities[code] + _TOKEN_PROBABILITY_FLOOR)
            for code, prior in passage.language_prior.items()
        }
    else:
        posterior = apply_context(probabilities, passage.get_language_context())
        scores = {code: math.log(probability) for code, probability in posterior.items()}
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)[:_MAX_CANDIDATES]
    return {code: scores[code] for code in ranked if scores[code] >= scores[ranked[0]] - _MAX_CANDIDATE_MARGIN}
