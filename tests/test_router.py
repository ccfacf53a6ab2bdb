"""The default model, on real speech in several languages."""

import re

import numpy as np
import pytest

import harken
from harken.models import presets
from harken.options import TranscribeOptions
from harken.search.attention import loop_end
from harken.text.alphabets import get_alphabet
from support.media import SAMPLE_TEXT, plain, read, silence, words_apart

SCRIPTS = {"th": "[\u0e00-\u0e7f]", "bn": "[\u0980-\u09ff]"}


@pytest.fixture(scope="module")
def clips(corpus):
    rows = corpus("languages/test.jsonl")
    return lambda *codes: [(read(row["path"]), row) for row in rows if row["language"] in codes]


@pytest.fixture(scope="module")
def parakeet_only(published):
    published("parakeet")
    return harken.load("parakeet", device="cpu")


def in_script(transcript, language):
    letters = [character for character in transcript.text if character.isalpha()]
    return len(letters) > 5 and all(re.match(SCRIPTS[language], letter) for letter in letters)


@pytest.mark.parametrize(("language", "most"), [("th", 15), ("bn", 50)])
def test_speech_comes_out_in_its_own_script_with_no_flags(parakeet, clips, language, most):
    audio, rows = zip(*clips(language), strict=True)
    transcript = parakeet.transcribe(np.concatenate(audio))
    assert transcript.language == language and in_script(transcript, language)
    assert harken.score(" ".join(row["text"] for row in rows), transcript, unit="char").error_rate < most


def test_each_bengali_clip_with_language_given_is_in_bengali_script(parakeet, clips):
    transcripts = list(parakeet.transcribe_many((audio for audio, _ in clips("bn")), language="bn"))
    assert len(transcripts) == 5
    for transcript in transcripts:
        assert in_script(transcript, "bn")
        assert not loop_end(transcript.text.encode())
        assert len(transcript.text) < 50


def test_short_bengali_phrase_at_end_of_window_gets_words(parakeet, corpus):
    paths = {row["path"].stem: row["path"] for row in corpus("languages/test.jsonl")}
    first = 0.564 * read(paths["bn-070078fb60"])[36_771:62_737]
    second = 0.6426 * read(paths["bn-070091fd89"])[13_878:48_229]
    transcript = parakeet.transcribe(np.concatenate([first, second]), language="bn")
    boundary_seconds = len(first) / 16000
    assert {(word.start + word.end) / 2 > boundary_seconds for word in transcript.words} == {False, True}


def test_dense_thai_keeps_its_end(parakeet, clips):
    ((thai, _),) = clips("th")
    transcript = parakeet.transcribe(np.tile(np.concatenate([thai, silence(0.3)]), 8), language="th")
    assert transcript.text.count("ออกนอกเมือง") == 8
    assert transcript.words[-1].end > 28
    assert all(len(line) < 60 for line in harken.render(transcript, "srt").splitlines())


@pytest.mark.parametrize("samples", [132_000, 212_000])
def test_a_recording_that_changes_language(parakeet, clips, speech, samples):
    ((thai, _),) = clips("th")
    transcript = parakeet.transcribe(np.concatenate([speech[:samples], silence(2), thai, silence(0.5), thai]))
    assert plain(transcript).startswith(plain(SAMPLE_TEXT)[:100]) and "ออกนอกเมือง" in transcript.text


def test_a_list_of_languages_rules_out_other_scripts(parakeet, clips):
    assert in_script(parakeet.transcribe(clips("bn")[1][0], language="bn,en"), "bn")


def test_european_speech_stays_with_parakeet_and_is_named(parakeet, parakeet_only, clips):
    audio, rows = zip(*clips("de", "en", "es", "fr", "pt"), strict=True)
    results = list(parakeet.transcribe_many(audio))
    assert results == list(parakeet_only.transcribe_many(audio))
    assert [result.language for result in results] == [row["language"] for row in rows]


@pytest.fixture
def load_without(parakeet, monkeypatch):
    """Return a function that makes the named models fail to load, and returns the default model."""
    router = parakeet.prepare(TranscribeOptions())
    get_listener = router._get_listener

    def remove_models(*missing_names):
        def get_available_listener(name, purpose):
            if name in missing_names:
                raise harken.ModelError(f"{name} could not be downloaded")
            return get_listener(name, purpose)

        monkeypatch.setattr(router, "_get_listener", get_available_listener)
        return parakeet

    return remove_models


@pytest.fixture(scope="module")
def world(corpus):
    rows = corpus("world/dev.jsonl")
    return lambda language, text: next(row for row in rows if row["spoken"] == language and text in row["text"])


@pytest.fixture(scope="module")
def accented_clip(corpus):
    """English by a child, which Parakeet writes in Cyrillic."""
    return next(row["path"] for row in corpus("accented/dev.jsonl") if row["text"] == "SHE SMILED AT THE TIME")


@pytest.mark.parametrize(
    ("missing_name", "message"),
    [(presets.REST, "the speech is in the language th, but"), (presets.IDENTIFIER, "language cannot be identified")],
)
def test_foreign_speech_without_required_model_is_an_error(load_without, clips, missing_name, message):
    with pytest.raises(harken.ModelError, match=message):
        load_without(missing_name).transcribe(clips("th")[0][0])


def test_close_decision_without_second_identifier_is_degraded(load_without, world):
    with pytest.warns(harken.AudioWarning, match="identified less reliably"):
        transcript = load_without(presets.SECOND_IDENTIFIER).transcribe(world("ja", "いいえ")["path"], max_symbols=5)
    assert transcript.language == "ja"
    assert transcript.is_degraded


def test_english_needs_no_whisper_model(load_without, speech):
    transcript = load_without(presets.REST, presets.IDENTIFIER).transcribe(speech)
    assert words_apart(transcript, SAMPLE_TEXT) <= 1
    assert transcript.models == ("parakeet",)
    assert transcript.warnings == ()


def test_given_language_is_enforced_by_whisper(load_without, accented_clip):
    transcript = load_without(presets.REST).transcribe(accented_clip, language="en")
    assert plain(transcript).startswith("she")
    assert transcript.models == ("whisper-base",)


def test_given_language_without_whisper_is_degraded(load_without, accented_clip):
    with pytest.warns(harken.AudioWarning, match="was not corrected"):
        transcript = load_without(presets.REST, presets.IDENTIFIER).transcribe(accented_clip, language="en")
    assert plain(transcript).startswith("she")
    assert transcript.is_degraded


def test_chosen_parakeet_keeps_to_alphabet_of_given_language(parakeet_only, accented_clip):
    with pytest.warns(harken.AudioWarning, match="restricted to that alphabet"):
        transcript = parakeet_only.transcribe(accented_clip, language="en")
    assert plain(transcript).startswith("she")
    assert transcript.text.isascii()


def test_chosen_parakeet_warns_of_unsupported_language(parakeet_only, clips):
    with pytest.warns(harken.AudioWarning, match="a language that parakeet lacks"):
        parakeet_only.transcribe(clips("th")[0][0])


def test_english_call_has_no_foreign_letters(parakeet, corpus):
    row = next(row for row in corpus("calls/dev.jsonl") if row["id"] == "035edd1d09c1433e")
    transcript = parakeet.transcribe(row["path"])
    assert "have a great day" in plain(transcript)
    assert transcript.text.isascii()


def test_greek_keeps_final_sigma(parakeet, parakeet_only, world):
    row = world("el", "λαίμαργες")
    transcript = parakeet.transcribe(row["path"])
    assert transcript.language == "el"
    assert transcript.text.count("ς") == 3
    with pytest.warns(harken.AudioWarning, match="final ς"):
        parakeet_only.transcribe(row["path"])


@pytest.mark.parametrize("language", presets.PRIMARY_LANGUAGES)
def test_parakeet_vocabulary_covers_alphabet_of_primary_language(parakeet_only, language):
    """ё, ѝ and ʼ are commonly written as е, и and an apostrophe. ş and ţ are legacy forms, and ÿ is only in names."""
    letters = parakeet_only.prepare(TranscribeOptions()).tokenizer.letters
    missing_letters = {letter for letter in get_alphabet((language,)) if letter.isalpha()} - set(letters)
    assert missing_letters <= set("ёѝʼşţÿ")


@pytest.mark.parametrize(("language", "outer"), [("en,th", "en"), (None, "en"), (None, "th")])
def test_sentence_without_pauses_is_in_its_own_language(parakeet, clips, corpus, language, outer):
    ((thai, _),) = clips("th")
    english = read(
        next(row["path"] for row in corpus("librispeech-other/test.jsonl") if row["id"].endswith("285-0003"))
    )
    parts = [english, thai, english] if outer == "en" else [thai, english, thai]
    transcript = parakeet.transcribe(np.concatenate(parts), language=language)
    assert transcript.text.count("account of himself") == (2 if outer == "en" else 1)
    assert transcript.text.count("ออกนอกเมือง") == (1 if outer == "en" else 2)
    assert set(transcript.models) == {"parakeet", "whisper-turbo"}
    assert transcript.language == outer


@pytest.mark.parametrize(("language", "text"), [("ja", "その荷物"), ("ar", "لم يأت أحد"), ("hi", "बारह बजने")])
def test_short_clip_is_transcribed_in_its_language(parakeet, world, language, text):
    row = world(language, text)
    transcript = parakeet.transcribe(row["path"])
    assert transcript.language == language
    assert harken.score(row["text"], transcript, unit="char").error_rate < 50


def test_prompt_on_default_model_warns_when_unused(parakeet, speech):
    with pytest.warns(harken.AudioWarning, match="prompt was not applied"):
        parakeet.transcribe(speech[:56_000], prompt="Trains.")


def test_the_models_are_listed(cli):
    status, output, _ = cli("models")
    assert status == 0 and re.search(r"whisper-turbo +openai/whisper-large-v3-turbo +\d+ MB +MIT", output)
