"""The default model: each phrase is transcribed by the best model for its language.

Parakeet transcribes everything first, which is cheap. A small Whisper identifies the language of the phrases that
may not be Parakeet's own. Those that are not go to a large Whisper. A close decision also consults a second
identifier and that large model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from harken.audio.chunks import Chunk, Lengths
from harken.errors import ModelError
from harken.models import presets
from harken.options import TranscribeOptions
from harken.recognize import language_decision
from harken.recognize.decoded_word import DecodedWord, to_absolute_times
from harken.recognize.frame_listener import FrameListener
from harken.recognize.language_check import (
    CONFIDENT_LOG_PROBABILITY,
    Phrase,
    find_suspect_phrases,
    infer_language,
    is_greek,
    is_in_other_language,
    split_sentences,
)
from harken.recognize.language_decision import PhraseGroup
from harken.recognize.passage import Listener, Passage
from harken.recognize.transcript import Word, find_main_language
from harken.recognize.whisper_listener import WhisperListener
from harken.search.applicability import MAX_ATTENTION_BEAM_SIZE

_MIN_REPORTED_SECONDS = 1.0  # Of speech without text.
_FALLBACK_PASSAGE_FRACTION = 0.25  # Of a batch.
_FALLBACK_LENGTHS = Lengths(7, 15, 15)  # With no longer `uncut`, a live stream does not repeat earlier speech.


@dataclass(eq=False)
class _Routing:
    """The state of one passage. `context_language` is the language that its confident text is in, if that is plain."""

    passage: Passage
    context_language: str | None = None
    trusted_seconds: float = 0.0
    suspects: list[Phrase] = field(default_factory=list)
    groups: list[PhraseGroup] = field(default_factory=list)


class _Fallback(NamedTuple):
    """A `group` of `passage`, and the `request` in which the fallback model transcribes it."""

    passage: Passage
    group: PhraseGroup
    request: Passage


class Router:
    """`get_listener` loads a model by its name, given the reason why it is needed."""

    def __init__(self, get_listener: Callable[[str, str], Listener]) -> None:
        self._get_listener = get_listener

    @property
    def first(self) -> FrameListener:
        listener = self._get_listener(presets.FIRST, "")
        assert isinstance(listener, FrameListener)
        return listener

    def check(self, options: TranscribeOptions, chosen: bool) -> None:
        listener = self.first if needs_primary_model(options) else self._get_fallback(options.language)
        listener.check(options, chosen)

    def lengths(self, options: TranscribeOptions) -> Lengths:
        return self.first.lengths(options) if needs_primary_model(options) else _FALLBACK_LENGTHS

    def load(self, passage: Passage) -> float:
        return self.first.load(passage) if needs_primary_model(passage.options) else _FALLBACK_PASSAGE_FRACTION

    def hear(self, passages: Sequence[Passage]) -> None:
        primary_passages = [passage for passage in passages if needs_primary_model(passage.options)]
        decoded = self.first.listen(primary_passages) if primary_passages else []
        words_by_passage = dict(zip(primary_passages, decoded, strict=True))
        routings = [self._find_suspects(passage, words_by_passage.get(passage)) for passage in passages]
        for routing in routings:
            self._identify_suspects(routing)
        self._run_fallback([fallback for routing in routings for fallback in self._resolve_groups(routing)])
        for passage in passages:
            passage.words.sort(key=lambda word: word.start)
            passage.language = find_main_language(passage.words)
            if passage.options.prompt and any(word.model == presets.FIRST for word in passage.words):
                passage.warnings.append(f"the prompt was not applied to the text of {presets.FIRST}; use hotwords")

    def _get_whisper(self, name: str, purpose: str = "") -> WhisperListener:
        listener = self._get_listener(name, purpose)
        assert isinstance(listener, WhisperListener)
        return listener

    def _get_fallback(self, language: str | None) -> WhisperListener:
        return self._get_whisper(presets.REST, f"for the language {language}")

    def _find_suspects(self, passage: Passage, words_by_chunk: list[list[DecodedWord]] | None) -> _Routing:
        """Give `passage` the primary model's words, and list the phrases whose language must be checked."""
        if words_by_chunk is None:
            return _Routing(passage, suspects=[Phrase.from_chunk(chunk, []) for chunk in passage.chunks])
        listed = passage.options.languages
        candidates = tuple(code for code in listed or presets.PRIMARY_LANGUAGES if code in presets.PRIMARY_LANGUAGES)
        routing = _Routing(passage, infer_language([word for words in words_by_chunk for word in words], candidates))
        if routing.context_language not in candidates:
            routing.context_language = None
        expected = candidates if listed else tuple(filter(None, [routing.context_language]))
        for chunk, words in zip(passage.chunks, words_by_chunk, strict=True):
            passage.words += to_absolute_times(chunk, words, self.first.display_name)
            whole_chunk = Phrase.from_chunk(chunk, words)
            if is_greek(whole_chunk.text):  # The primary model omits the final sigma.
                suspects = [whole_chunk]
            else:
                suspects = find_suspect_phrases(chunk, words, expected, is_language_known=candidates == listed)
            routing.suspects += suspects
            routing.trusted_seconds += chunk.speech_seconds - sum(phrase.speech_seconds for phrase in suspects)
        return routing

    def _identify_suspects(self, routing: _Routing) -> None:
        """Group the suspect phrases by language, and report the passage's languages to the passages after it."""
        passage = routing.passage
        listed = passage.options.languages
        if len(listed) == 1:
            routing.groups = [PhraseGroup([phrase], {listed[0]: 1.0}) for phrase in routing.suspects]
        elif routing.suspects:
            try:
                identifier = self._get_whisper(presets.IDENTIFIER)
            except ModelError as error:
                passage.error = ModelError(f"the language cannot be identified: {error}. Name it with -l")
            else:
                sentences = [sentence for phrase in routing.suspects for sentence in split_sentences(phrase)]
                probabilities = [identifier.identify(sentence.extract_chunk()) for sentence in sentences]
                routing.groups = language_decision.group_by_language(sentences, probabilities, listed)
        passage.report(
            language_decision.summarize_languages(routing.groups, routing.context_language, routing.trusted_seconds)
        )

    def _resolve_groups(self, routing: _Routing) -> list[_Fallback]:
        """Settle the groups that the small models can, and return a request to the fallback model for each other."""
        passage = routing.passage
        if not routing.groups:  # The context would wait for the preceding passages.
            return []
        context = passage.get_language_context(include_own=len(routing.groups) > 1 or routing.trusted_seconds > 0)
        fallbacks = []
        for group in routing.groups:
            posterior = language_decision.apply_context(group.probabilities, context)
            if language_decision.is_primary_text_valid(group, posterior, routing.context_language):
                continue
            if self._retry_primary(passage, group, posterior):
                continue
            request = _create_request(group, _adapt_to_whisper(passage.options))
            self._decide_language(passage, group, request, context)
            if request.language == "en":
                self._transcribe_english(passage, group, request)
            else:
                fallbacks.append(_Fallback(passage, group, request))
        return fallbacks

    def _decide_language(
        self, passage: Passage, group: PhraseGroup, request: Passage, context: dict[str, float]
    ) -> None:
        """Set the `language` of `request`, or its `language_prior` if the fallback model has to decide."""
        posterior = language_decision.apply_context(group.probabilities, context)
        if _is_confident_greek(group) and "el" in posterior:
            request.language = "el"
        elif language_decision.is_clearly_english(group, posterior):
            request.language = "en"
        else:
            request.language = language_decision.get_decisive_language(posterior)
        if request.language is not None:
            return
        second_probabilities = self._identify_again(passage, group)
        second_posterior = language_decision.apply_context(second_probabilities, context)
        if language_decision.is_accented_english(posterior, second_posterior):
            request.language = "en"
        else:
            request.language_prior = language_decision.compute_fallback_prior(group, second_probabilities, context)

    def _identify_again(self, passage: Passage, group: PhraseGroup) -> dict[str, float]:
        """Return the second identifier's probabilities for `group`, or the first one's if it cannot be loaded."""
        try:
            identifier = self._get_whisper(presets.SECOND_IDENTIFIER, "to identify a language")
        except ModelError as error:
            passage.warnings.append(f"the language was identified less reliably: {error}")
            passage.is_degraded = True
            return group.probabilities
        probabilities = identifier.identify(Chunk.joined([phrase.extract_chunk() for phrase in group.phrases]))
        return language_decision.restrict_languages(probabilities, passage.options.languages)

    def _retry_primary(self, passage: Passage, group: PhraseGroup, posterior: dict[str, float]) -> bool:
        """Decode a group in a primary language without its neighbours, which may have misled the primary model."""
        language = max(posterior, key=posterior.__getitem__)
        is_whole_passage = sum(phrase.end - phrase.start for phrase in group.phrases) == passage.samples
        if language not in presets.PRIMARY_LANGUAGES or is_whole_passage:
            return False
        request = _create_request(group, passage.options)
        (words_by_chunk,) = self.first.listen([request])
        for chunk, words in zip(request.chunks, words_by_chunk, strict=True):
            phrase = Phrase.from_chunk(chunk, words)
            is_confident = bool(words) and phrase.confidence >= CONFIDENT_LOG_PROBABILITY
            if not is_confident or is_in_other_language(phrase, (language,)):
                return False
            request.words += to_absolute_times(chunk, words, self.first.display_name)
        _replace_words(passage, request)
        return True

    def _transcribe_english(self, passage: Passage, group: PhraseGroup, request: Passage) -> None:
        """Keep text that can be English. Replace any other with the identifier's, which is the fastest Whisper."""
        was_suspect_for_text = len(group.probabilities) == 1
        if group.text and group.fits_language("en") and not was_suspect_for_text:
            return
        try:
            self._get_whisper(presets.IDENTIFIER).hear([request])
        except ModelError as error:
            self._handle_missing_model(passage, request, error)
        else:
            self._accept_result(passage, request)

    def _run_fallback(self, fallbacks: list[_Fallback]) -> None:
        if not fallbacks:
            return
        try:
            listener = self._get_fallback(fallbacks[0].request.likely_language)
        except ModelError as error:
            for passage, _, request in fallbacks:
                self._handle_missing_model(passage, request, error)
            return
        listener.hear([fallback.request for fallback in fallbacks])
        for passage, group, request in fallbacks:
            was_undecided = bool(request.language_prior)
            if was_undecided and group.text and not group.is_lost and group.fits_language(request.language or ""):
                continue  # The fallback model has confirmed the language of the primary model's text.
            self._accept_result(passage, request)

    def _accept_result(self, passage: Passage, request: Passage) -> None:
        """Use Whisper's words for `request`. If it has none, the primary model's stay where they can be right."""
        if not request.words and request.language in presets.PRIMARY_LANGUAGES and needs_primary_model(passage.options):
            self._constrain_primary(passage, request, request.language)
            return
        if not request.words and sum(chunk.speech_seconds for chunk in request.chunks) >= _MIN_REPORTED_SECONDS:
            passage.warnings.append(f"the speech at {request.chunks[0].time(0):.1f} s gave no text")
        _replace_words(passage, request)

    def _constrain_primary(self, passage: Passage, request: Passage, language: str) -> None:
        """Decode the chunks of `request` with the primary model, within the alphabet of `language`."""
        request = Passage(request.chunks, replace(_without_one_pass(passage.options), language=language))
        self.first.hear([request])
        _replace_words(passage, request)

    def _handle_missing_model(self, passage: Passage, request: Passage, error: ModelError) -> None:
        """Fail `passage`, unless the primary model can stand in. Its result is then marked as degraded."""
        language = request.likely_language
        if language is None or language not in presets.PRIMARY_LANGUAGES:
            passage.error = ModelError(f"the speech is in the language {language}, but {error}")
            return
        self._constrain_primary(passage, request, language)
        passage.warnings.append(f"some text may not be in the language {language}, and was not corrected: {error}")
        passage.is_degraded = True


def needs_primary_model(options: TranscribeOptions) -> bool:
    return not options.languages or any(code in presets.PRIMARY_LANGUAGES for code in options.languages)


def _is_confident_greek(group: PhraseGroup) -> bool:
    return group.confidence > CONFIDENT_LOG_PROBABILITY and all(is_greek(phrase.text) for phrase in group.phrases)


def _without_one_pass(options: TranscribeOptions) -> TranscribeOptions:
    return replace(options, one_pass=False, context=None, global_token=False)


def _adapt_to_whisper(options: TranscribeOptions) -> TranscribeOptions:
    """Return `options` without the search settings that the primary model accepts and Whisper rejects."""
    return replace(
        options,
        max_symbols=None,
        beam=options.beam if options.lm or options.hotwords else None,
        beam_size=options.beam_size and min(options.beam_size, MAX_ATTENTION_BEAM_SIZE),
        nbest=options.nbest and min(options.nbest, MAX_ATTENTION_BEAM_SIZE),
    )


def _create_request(group: PhraseGroup, options: TranscribeOptions) -> Passage:
    return Passage([phrase.extract_chunk() for phrase in group.phrases], _without_one_pass(options))


def _replace_words(passage: Passage, request: Passage) -> None:
    """Replace the words and n-best lists of `passage` that lie in the chunks of `request` by those of `request`."""
    kept_words = [
        word for word in passage.words if not any(_contains_primary_word(chunk, word) for chunk in request.chunks)
    ]
    kept_lists = [entry for entry in passage.nbest if any(entry.start <= word.start < entry.end for word in kept_words)]
    primary_pass = passage.longest_pass if kept_words or passage.options.one_pass else 0
    passage.words = kept_words + request.words
    passage.nbest = kept_lists + request.nbest
    passage.longest_pass = max(primary_pass, request.longest_pass)


def _contains_primary_word(chunk: Chunk, word: Word) -> bool:
    """Return whether `word` is the primary model's, which has no `language`, and lies in `chunk`."""
    if word.language is not None:
        return False
    return chunk.time(0) <= (word.start + word.end) / 2 <= chunk.time(len(chunk.samples))
