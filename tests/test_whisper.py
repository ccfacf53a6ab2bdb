"""Whisper's habits, and what keeps them out of a transcript."""

import numpy as np
import pytest

import harken
from harken.recognize import whisper_listener
from support.media import SAMPLE_TEXT, plain, read, silence, words_apart


def spoil(monkeypatch, change):
    """Pass each result of the search, with its query, through `change`."""
    search = whisper_listener.search

    def spoiled(head, memory, queries):
        return [
            found and change(found, query) for found, query in zip(search(head, memory, queries), queries, strict=True)
        ]

    monkeypatch.setattr(whisper_listener, "search", spoiled)


@pytest.mark.parametrize("outcome", ["limit", "loop", "ended"])
def test_the_tail_is_heard_when_a_window_stops_short(whisper, speech, monkeypatch, outcome):
    spoil(monkeypatch, lambda r, query: r._replace(tokens=r.tokens[:30], outcome=outcome) if query.frames > 900 else r)
    assert words_apart(whisper.transcribe(speech), SAMPLE_TEXT) <= 2


def test_a_short_clip_that_loops_is_sampled_again(whisper, speech, monkeypatch):
    spoil(monkeypatch, lambda r, query: r if query.temperature else r._replace(tokens=r.tokens[:1], outcome="loop"))
    transcript = whisper.transcribe(speech[:33_000])
    assert plain(transcript).startswith("the morning train left the station")
    assert transcript.segments[0].temperature == 0.2


def test_segment_has_no_speech_probability_of_its_window(whisper, speech):
    (clean,) = whisper.transcribe(speech[:56_000]).segments
    noise = np.random.default_rng(0).normal(0, speech.std() / 2, 56_000).astype(np.float32)
    noisy = whisper.transcribe(speech[:56_000] + noise).segments[0]
    assert 0 < clean.no_speech_probability < 0.5
    assert noisy.no_speech_probability != clean.no_speech_probability
    assert clean.temperature == 0


@pytest.mark.parametrize(("language", "legacy_encoding"), [("zh", "gb2312"), ("zh-TW", "big5")])
def test_mandarin_keeps_to_one_script(published, corpus, language, legacy_encoding):
    published("whisper-base")
    rows = [row for row in corpus("world/dev.jsonl") if row["spoken"] == "zh"][:4]
    transcripts = harken.load("whisper-base").transcribe_many((row["path"] for row in rows), language=language)
    text = "".join(transcript.text for transcript in transcripts)
    assert len(text) > 20
    assert text.encode(legacy_encoding, "replace").count(b"?") <= 1


def test_a_sentence_that_is_really_said_again_stays(whisper, speech):
    assert plain(whisper.transcribe(np.tile(speech[:56_000], 8))).count("train left the station") == 8


def test_a_long_number_is_not_heard_twice(whisper, corpus):
    rows = [row for row in corpus("an4/train.jsonl") if row["id"].startswith("cen7-f")][:12]
    for transcript in whisper.transcribe_many((row["path"] for row in rows), language="en"):
        assert sum(map(str.isdigit, transcript.text)) <= 11


def test_word_times_agree_with_a_ctc_models(whisper, wav2vec2, speech):
    audio = np.concatenate([silence(3), speech[:56_000], silence(1.5), speech[56_000:]])
    pairs = zip(whisper.transcribe(audio).words, wav2vec2.transcribe(audio).words, strict=True)
    apart = [max(abs(ours.start - theirs.start), abs(ours.end - theirs.end)) for ours, theirs in pairs]
    assert np.median(apart) < 0.12 and max(apart) < 0.4


def test_beam_search_and_a_prompt(whisper, speech):
    assert words_apart(whisper.transcribe(speech, beam_size=5), SAMPLE_TEXT) <= 1
    assert "2 children" not in whisper.transcribe(speech).text
    prompt = "2 children watched the Bridges"
    assert prompt in whisper.transcribe(speech, prompt=f"{prompt}.").text
    assert (
        words_apart(whisper.transcribe(speech, prompt="<|endoftext|><|th|> " + "a long list " * 500), SAMPLE_TEXT) <= 3
    )


def test_languages_are_detected_limited_and_translated(whisper, corpus):
    rows = [row for row in corpus("languages/test.jsonl") if row["id"].endswith("001")]
    assert [result.language for result in whisper.transcribe_many(r["path"] for r in rows)] == [
        r["language"] for r in rows
    ]
    german = read(rows[0]["path"])
    assert whisper.transcribe(german, language="nl,fr").language in ("nl", "fr")
    assert {"dinosaur", "everything"} <= set(plain(whisper.transcribe(german, task="translate")).split())


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["-m", "parakeet", "-l", "Thai"], "try -m whisper-turbo"),
        (["-m", "whisper-turbo", "--task", "translate"], "try -m whisper-medium"),
        (["-m", "wav2vec2", "-l", "iba"], "omit -l to run it anyway"),
        (["-l", "Klingon"], "harken models"),
    ],
)
def test_what_a_model_cannot_do_is_refused_with_advice(cli, arguments, advice):
    status, _, messages = cli("transcribe", "a.wav", *arguments)
    assert status == 2 and advice in messages


def test_an_english_model_takes_no_other_language(published, speech):
    model = harken.load(published("openai/whisper-tiny.en"))
    transcript = model.transcribe(speech)
    assert transcript.language == "en" and words_apart(transcript, SAMPLE_TEXT) <= 2
    with pytest.raises(harken.UsageError, match="does not know the language de"):
        model.transcribe(speech, language="de")
