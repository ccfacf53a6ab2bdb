"""Finding phrases in another language, and combining the evidence on which one it is."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import harken
from harken.audio import WINDOW
from harken.audio.chunks import Chunk
from harken.models.heads import FrameHead
from harken.options import TranscribeOptions
from harken.recognize.decoded_word import DecodedWord
from harken.recognize.hallucinations import remove_hallucinations
from harken.recognize.language_check import Phrase, find_suspect_phrases, is_in_other_language, split_at_pauses
from harken.recognize.language_decision import apply_context, group_by_language
from harken.recognize.passage import Passage
from harken.recognize.whisper_language import choose_languages
from harken.search import greedy
from harken.search.token_mask import mask_tokens
from harken.text.tokenizer import Tokenizer, sentence_piece
from harken.text.unknown_letters import restore_letter

WINDOWS_PER_WORD = 12
ENGLISH = "I really like that account of himself better than anything else"
GARBLED = "Router Ognockmuung Maxut Nadian Prisapa"


def make_chunk(speech_probabilities, levels=0.1):
    speech = np.float32(speech_probabilities)
    noise = np.random.default_rng(0).normal(size=(len(speech), WINDOW))
    return Chunk(np.float32(noise * np.reshape(levels, (-1, 1))).ravel(), speech, WINDOW * np.arange(len(speech)))


def make_speech(*sentences):
    """Return a chunk of continuous speech and its words. Each sentence is a text and the probability of its words."""
    pairs = [(text, probability) for sentence, probability in sentences for text in sentence.split()]
    length = WINDOWS_PER_WORD * WINDOW
    words = [
        DecodedWord(index * length, (index + 1) * length, text, probability, 2, True)
        for index, (text, probability) in enumerate(pairs)
    ]
    return make_chunk(np.ones(WINDOWS_PER_WORD * len(words))), words


def find_suspect_texts(*sentences, languages=(), is_language_known=False):
    suspects = find_suspect_phrases(*make_speech(*sentences), languages, is_language_known=is_language_known)
    return [phrase.text for phrase in suspects]


def test_garbled_sentence_between_confident_ones_is_suspect():
    assert find_suspect_texts((ENGLISH, 0.99), (GARBLED, 0.2), (ENGLISH, 0.99)) == [GARBLED]


def test_confident_sentence_between_garbled_ones_is_trusted():
    assert find_suspect_texts((GARBLED, 0.2), (ENGLISH, 0.99), (GARBLED, 0.2)) == [GARBLED, GARBLED]


def test_accented_english_is_not_suspect():
    assert find_suspect_texts(("He was going to help him", 0.7)) == []
    assert find_suspect_texts(("It was £20 in all.", 0.7)) == []
    assert find_suspect_texts((GARBLED, 0.7)) == [GARBLED]


def test_low_confidence_is_no_reason_when_language_is_known():
    assert find_suspect_texts((GARBLED, 0.2), languages=("en",), is_language_known=True) == []


@pytest.mark.parametrize(
    ("text", "probability", "language", "expected"),
    [
        ("Okay, ¿qué es mi phone number?", 0.99, "en", True),
        ("Okay, que es mi phone number?", 0.7, "en", True),
        ("Nyze měl", 0.1, "en", True),
        ("And I didn't want this", 0.99, "ru", True),
        ("Си смял это", 0.99, "de", True),
        ("José runs a café in Zürich", 0.9, "en", False),
        ("a dress by Oscar de la Renta", 0.99, "en", False),
        ("Я купил новый iPhone вчера", 0.5, "ru", False),
        ("YouTube", 0.99, "ru", False),
        ("Das ist ein so schöner Tag in der Stadt", 0.5, "de", False),
        ("Flights from Los Angeles to Las Vegas.", 0.7, "en", False),
        ("I met Juan de la Cruz.", 0.7, "en", False),
        ("Er, er, right.", 0.7, "en", False),
        ("We hadden water over", 0.7, "nl", False),
        ("Ich hoffe sie niederschwenk.", 0.3, "en", True),
        ("Thank you very much", 0.5, "nl", True),
        ("Göld, Friche e Snew.", 0.2, "pt", False),
        ("1,250.", 0.3, "ru", False),
    ],
)
def test_other_language_is_told_from_loanwords(text, probability, language, expected):
    assert is_in_other_language(Phrase.from_chunk(*make_speech((text, probability))), (language,)) is expected


@given(st.lists(st.tuples(st.sampled_from([0.0, 1.0]), st.sampled_from([0.1, 0.99])), min_size=1, max_size=25))
def test_split_at_pauses_partitions_samples_and_words(pairs):
    _, words = make_speech(*[("word.", probability) for _, probability in pairs])
    chunk = make_chunk(np.repeat([speech for speech, _ in pairs], WINDOWS_PER_WORD))
    parts = split_at_pauses(Phrase.from_chunk(chunk, words))
    assert [word for part in parts for word in part.words] == words
    np.testing.assert_array_equal(np.concatenate([part.extract_chunk().samples for part in parts]), chunk.samples)


@pytest.mark.parametrize(
    ("main_language", "other_language", "listed", "expected_sizes"),
    [("th", "ja", (), [2, 1]), ("th", "en", (), [2, 1]), ("bn", "hi", (), [3]), ("bn", "hi", ("bn", "hi"), [2, 1])],
)
def test_sentence_switches_only_to_distinct_language(main_language, other_language, listed, expected_sizes):
    sentences = [Phrase.from_chunk(*make_speech((GARBLED, 0.2))) for _ in range(3)]
    main = {main_language: 0.99, other_language: 0.01}
    other = {main_language: 0.01, other_language: 0.99}
    groups = group_by_language(sentences, [main, other, main], listed)
    assert [len(group.phrases) for group in groups] == expected_sizes
    assert groups[0].probabilities[main_language] > 0.9


def test_context_decides_between_related_languages():
    posterior = apply_context({"hi": 0.4, "ur": 0.6}, {"hi": 0.9, "ur": 0.1})
    assert posterior["hi"] == pytest.approx(0.4 / (0.4 + 0.6 * 0.2))


def test_close_language_choice_is_decided_by_transcript():
    close, clear = Passage([], TranscribeOptions()), Passage([], TranscribeOptions())
    requests = []

    def score_languages(languages):
        requests.append(languages)
        return [{"ja": -0.1}.get(language, -1.0) for language in languages]

    choose_languages([close, clear], [{"en": 0.6, "ja": 0.4}, {"en": 0.999, "ja": 0.001}], score_languages)
    assert (close.language, clear.language) == ("ja", "en")
    assert requests == [["en", None], ["ja", None]]


def test_masked_model_keeps_blank_probability_and_avoids_masked_tokens(family, speech):
    if "whisper" in family.name:
        pytest.skip("Whisper is conditioned on a language token")
    model = harken.load(family, precision="fp32", device="cpu").prepare(TranscribeOptions()).model
    with torch.inference_mode():
        encoded, packing = model.encode([speech[:48_000]])
        masked_id = greedy(model.head, encoded, packing)[0][0].id
        masked_model = mask_tokens(model, [masked_id])
        (tokens,) = greedy(masked_model.head, encoded, packing)
        is_ctc = isinstance(model.head, FrameHead)
        inputs = encoded if is_ctc else model.head.project(encoded)
        expected, actual = (
            (head.output if is_ctc else head.joiner)(inputs)[:, : head.vocabulary].softmax(1)[:, head.blank]
            for head in (model.head, masked_model.head)
        )
    assert tokens
    assert masked_id not in [token.id for token in tokens]
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(
    "text", ["Ο καιρό[ς] είναι", "πόλη[ς].", "προ[ϋ]πόθεση", "Μα[ΐ]ου", "она ид[ё]т", "вс[ё], да", "[ё]лка", "сім[']я"]
)
def test_unknown_token_is_restored_to_missing_letter(text):
    before, letter, after = text.replace("]", "[").split("[")
    assert restore_letter(before, after, "abc") == letter
    assert restore_letter(before, after, "ςϋё'") == ""


def test_tokenizer_keeps_word_whole_across_unknown_token():
    tokenizer = Tokenizer(dict(enumerate(["<unk>", "▁ид", "т", "▁καιρό", "."])), sentence_piece)
    words = list(tokenizer.words([1, 0, 2, 3, 0, 4]))
    assert [word.text for word in words] == ["идёт", "καιρός."]
    assert [word.positions for word in words] == [range(3), range(3, 5)]


@pytest.mark.parametrize(("before", "after"), [("he said", " yes"), ("он сказал", " да"), ("он сказал ", "привет")])
def test_unknown_punctuation_is_not_restored(before, after):
    assert restore_letter(before, after, "abc") == ""


@pytest.mark.parametrize(
    ("background_level", "probability", "is_kept"), [(0.1, 0.4, False), (0.1, 0.95, True), (0.001, 0.4, True)]
)
def test_lone_word_is_removed_only_if_improbable_and_in_sound(background_level, probability, is_kept):
    speech_probabilities = np.zeros(300)
    speech_probabilities[100:106] = speech_probabilities[250:] = 1
    chunk = make_chunk(speech_probabilities, np.where(speech_probabilities, 0.1, background_level))
    lone_word = DecodedWord(100 * WINDOW, 106 * WINDOW, "Oh", probability, 1, True)
    spoken_word = DecodedWord(260 * WINDOW, 280 * WINDOW, "hello", math.exp(-3), 1, True)
    expected = [lone_word, spoken_word] if is_kept else [spoken_word]
    assert remove_hallucinations(chunk, [lone_word, spoken_word]) == expected
