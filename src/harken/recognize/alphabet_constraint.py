"""Keeps a multilingual CTC or transducer model, which takes no language token, to a language's alphabet."""

from collections.abc import Sequence
from functools import cached_property

from harken.audio.chunks import Chunk
from harken.languages import CODES
from harken.models import presets
from harken.models.model import Model
from harken.recognize.decoded_word import DecodedWord
from harken.recognize.language_check import (
    CONFIDENT_LOG_PROBABILITY,
    Phrase,
    find_suspect_phrases,
    infer_language,
    is_greek,
    reads_as_english,
)
from harken.search.token_mask import mask_tokens
from harken.text.alphabets import find_foreign_characters, has_alphabets
from harken.text.tokenizer import Tokenizer

_SCRIPT_SAMPLES = "aаα"  # Latin, Cyrillic and Greek: a model of one language does not have all three.
_UNKNOWN_LANGUAGE_LOG_PROBABILITY = -0.5
_MIN_UNKNOWN_LANGUAGE_SECONDS = 1.5


class AlphabetConstraint:
    def __init__(self, model: Model, tokenizer: Tokenizer, display_name: str) -> None:
        self._model = model
        self._tokenizer = tokenizer
        self._display_name = display_name
        # A fine-tune keeps the vocabulary, but may have learned any language.
        self._is_stock = display_name == presets.FIRST

    @cached_property
    def _is_multilingual(self) -> bool:
        return all(letter in self._tokenizer.letters for letter in _SCRIPT_SAMPLES)

    def get_languages(
        self, given_languages: tuple[str, ...], words_by_chunk: Sequence[list[DecodedWord]]
    ) -> tuple[str, ...]:
        """Return the languages to enforce: `given_languages`, else the one that the words make plain, else none."""
        if not (self._is_multilingual and (given_languages or self._is_stock)):
            return ()
        all_words = [word for words in words_by_chunk for word in words]
        languages = given_languages or tuple(filter(None, [infer_language(all_words, CODES)]))
        return languages if has_alphabets(languages) else ()

    def create_masked_model(
        self, chunk: Chunk, words: list[DecodedWord], languages: tuple[str, ...], *, is_given: bool
    ) -> Model | None:
        """Return a model without the foreign characters of the suspect phrases of `chunk`, or None if there are none.

        Unless the languages were given, a confident phrase is taken for a real change of language.
        """
        suspects = find_suspect_phrases(chunk, words, languages, is_language_known=True)
        if not is_given:
            suspects = [phrase for phrase in suspects if phrase.confidence < CONFIDENT_LOG_PROBABILITY]
        suspect_words = {word for phrase in suspects for word in phrase.words}
        if not any(find_foreign_characters(word.text, languages) for word in suspect_words):
            return None
        loanwords = "".join(word.text for word in words if word not in suspect_words)
        allowed_characters = set(find_foreign_characters(loanwords, languages))
        masked_ids = [
            token
            for token, spelling in self._tokenizer.spellings.items()
            if not allowed_characters.issuperset(find_foreign_characters(spelling.decode(errors="ignore"), languages))
        ]
        return mask_tokens(self._model, masked_ids)

    def list_warnings(self, chunk: Chunk, words: list[DecodedWord], given_languages: tuple[str, ...]) -> list[str]:
        """Return a warning for each fault in `words` that this model cannot avoid."""
        if not (self._is_multilingual and words):
            return []
        warnings = []
        phrase = Phrase.from_chunk(chunk, words)
        if is_greek(phrase.text) and "ς" not in self._tokenizer.letters:
            warnings.append(f"{self._display_name} omits many a final ς; the default model uses Whisper for Greek")
        if has_alphabets(given_languages) and find_suspect_phrases(
            chunk, words, given_languages, is_language_known=True
        ):
            warnings.append(
                f"{self._display_name} cannot be conditioned on a language, and some text may not be in "
                f"{', '.join(given_languages)}; the default model uses Whisper for such speech"
            )
        is_lost = phrase.confidence < _UNKNOWN_LANGUAGE_LOG_PROBABILITY and not reads_as_english(phrase.text)
        if (
            is_lost
            and self._is_stock
            and not given_languages
            and phrase.speech_seconds >= _MIN_UNKNOWN_LANGUAGE_SECONDS
        ):
            warnings.append(f"some speech may be in a language that {self._display_name} lacks; try the default model")
        return warnings
