"""Aligning a text with a recording, and filtering a corpus by what is heard."""

import json
import random
import string
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from praatio import textgrid

import harken
from harken.alignment.api import align_hypothesis
from harken.alignment.outputs import render_alignment
from harken.alignment.pairing import partners
from harken.alignment.timing import Timing
from harken.alignment.typesetting import TextLine
from harken.corpus.transcripts import read_transcript
from harken.corpus.transcripts.typed import parse_typed_text
from harken.options import CorpusOptions
from harken.recognize.textgrid import render_textgrid
from harken.recognize.transcript import Segment
from support.media import SAMPLE, SAMPLE_TEXT, read


def story(seed, count=600):
    chance = random.Random(seed)
    return ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 8))) for _ in range(count)]


def spoken(words):
    return [harken.Word(word, 0.5 * i, 0.5 * i + 0.4, 1) for i, word in enumerate(words)]


def time_text(text, words, duration):
    return Timing([TextLine(text, None, True)], words, duration)


@pytest.mark.slow
@given(st.integers(0, 99), st.integers(0, 200), st.integers(300, 500))
def test_missing_passages_and_errors_disturb_only_their_neighbours(seed, unwritten, unsaid):
    words, chance = story(seed), random.Random(seed)
    heard = ["".join(c if chance.random() > 0.15 else "x" for c in word) for word in words]
    typed = [*enumerate(words[:unwritten]), *list(enumerate(words))[unwritten + 60 :]]
    typed[unsaid - 60 : unsaid - 60] = [(None, word) for word in story(seed + 100, 50)]
    timing = time_text(" ".join(word.title() + "," for _, word in typed), spoken(heard), 300)
    assert [word.word for word in timing.words] == [word.title() + "," for _, word in typed]
    edges = [edge for word in timing.words for edge in (word.start, word.end)]
    assert edges == sorted(edges) and 0 <= edges[0] <= edges[-1] <= 300
    wrong = [i for (i, _), word in zip(typed, timing.words, strict=True) if i and abs(word.start - 0.5 * i) > 0.45]
    assert all(min(abs(i - edge) for edge in (unwritten, unwritten + 60, unsaid)) <= 4 for i in wrong)
    assert 46 <= sum(timing.unspoken) <= 56
    cuts = list(timing.cuts())
    assert all(cut.end - cut.start <= 15 for cut in cuts) and 0.75 < np.median([cut.score for cut in cuts]) < 0.95
    assert not any(cut.start < 0.5 * (unwritten + 30) < cut.end for cut in cuts)


def test_a_text_that_repeats_itself_and_one_without_spaces():
    words = story(0, 20) * 200
    assert [word.start for word in time_text(" ".join(words), spoken(words), 2000).words] == [
        i / 2 for i in range(4000)
    ]
    timing = time_text("ฉันชอบข้าว — 25 ครั้ง!", spoken(["ฉัน", "ชอบ", "ข้าว", "ยี่สิบห้า", "ครั้ง"]), 3)
    assert [(word.word, word.start) for word in timing.words if word.probability] == [
        ("ฉัน", 0), ("ชอบ", 0.5), ("ข้าว —", 1), ("ครั้ง!", 2),
    ]  # fmt: skip


@pytest.mark.parametrize("model", ["wav2vec2", "whisper-base"])
def test_the_command_keeps_the_text_and_writes_a_manifest(cli, published, model):
    typed = "Chapter One, which nobody troubled to read aloud that day\n\n" + SAMPLE_TEXT.replace("train", "<TRAIN>")
    Path("a.txt").write_text(typed)
    status, output, messages = cli("align", SAMPLE, "a.txt", "-m", published(model))
    assert status == 0 and json.loads(output)["text"].split() == typed.split() and "not in the recording" in messages
    assert cli("align", SAMPLE, "a.txt", "-m", published(model), "-o", "cuts.jsonl")[0] == 0
    cli("transcribe", "cuts.jsonl", "-m", published(model), "-o", "heard.jsonl")
    assert harken.score_files("heard.jsonl").error_rate < 15
    Path("b.txt").write_text("Quarterly revenue grew by four per cent, chiefly in Asia and the Pacific.")
    assert "does not say this text" in cli("align", SAMPLE, "b.txt", "-m", published(model))[2]
    assert cli("align", SAMPLE, "a.txt", "-o", "a.txt")[0] == 2


def test_real_words_lie_inside_their_own_utterances(parakeet, corpus):
    rows = corpus("librispeech-other/test.jsonl")[:20]
    clips = [read(row["path"]) for row in rows]
    edges, kept = np.cumsum([0, *map(len, clips)]) / 16000, [i for i in range(20) if i not in (8, 9)]
    words = harken.align(np.concatenate(clips), "\n".join(rows[i]["text"] for i in kept)).transcript.words
    owners = [i for i in kept for _ in rows[i]["text"].split()]
    assert np.mean(np.searchsorted(edges, [(word.start + word.end) / 2 for word in words]) - 1 == owners) >= 0.995


def test_filtering_drops_the_row_with_another_text(cli, published):
    texts = SAMPLE_TEXT, "quite another story"
    rows = [{"id": i, "audio_filepath": str(SAMPLE), "text": text, "room": 7} for i, text in enumerate(texts)]
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    status, output, _ = cli("data", "filter", "a.jsonl", "-m", published("wav2vec2"), "-o", "kept.jsonl")
    assert status == 0 and "text:  quite another story" in output and output.count("heard:") == 1
    assert [(u.text, u.row.fields["room"]) for u in harken.read_corpus("kept.jsonl")] == [(SAMPLE_TEXT, 7)]
    assert cli("data", "filter", "a.jsonl", "-o", "a.jsonl")[0] == 2


def test_a_long_text_is_followed_though_half_its_letters_are_misheard():
    draw = random.Random(0)
    typed = "".join(draw.choices(string.ascii_lowercase, k=20_000))
    found = partners(typed, "".join(draw.choice(string.ascii_lowercase) if draw.random() < 0.5 else c for c in typed))
    assert sum(abs(place - at) < 15 for at, place in enumerate(found) if place >= 0) > 0.8 * len(typed)
    assert all(abs(place - at) < 100 for at, place in enumerate(found) if place >= 0)


def align_text(text, spoken_text):
    words = spoken(spoken_text.split())
    hypothesis = harken.Transcript([Segment(words)], words[-1].end + 1, warnings=("truncated",))
    return align_hypothesis(parse_typed_text(text.splitlines(), "text"), hypothesis, "a.wav")


def render_aligned(aligned, format):
    return render_alignment(aligned, format, Path("a.wav"), min_score=0.5, language=None)


def test_align_lines_stay_segments_and_cues():
    lines = ["the morning train", "left the station. Nobody", "seemed to mind"]
    aligned = align_text("\n".join(lines), " ".join(lines))
    assert [segment.text for segment in aligned.transcript.segments] == lines
    assert [cue.split("\n", 2)[2] for cue in render_aligned(aligned, "srt").strip().split("\n\n")] == lines


def test_align_typeset_text_is_split_into_spoken_words():
    text = "late—nobody and/or well…so sta\u00adtion\u00a0one « two » three--four"
    words = align_text(text, "late nobody and or well so station one two three four").transcript.words
    expected = ["late—", "nobody", "and/", "or", "well…", "so", "station", "one", "« two »", "three--", "four"]
    assert [(word.word, word.start) for word in words] == [(word, i / 2) for i, word in enumerate(expected)]


@pytest.mark.parametrize("width", [40, 72])
def test_align_hard_wrapped_prose_is_split_into_sentences(width):
    sentences = [" ".join(story(seed, 17)).capitalize() + "." for seed in range(4)]
    aligned = align_text(textwrap.fill(" ".join(sentences), width), " ".join(sentences))
    assert [segment.text for segment in aligned.transcript.segments] == sentences


@pytest.mark.parametrize(
    "text",
    [
        "Chapter Six\nthe morning train left today",
        "the morning purple quickly train left today",
        "the morning train left today\nwhich nobody was ever going to read aloud, in any case",
    ],
)
def test_align_unspoken_words_are_in_word_tier_but_in_no_training_row(tmp_path, text):
    spoken_text = "the morning train left today"
    aligned = align_text(text, spoken_text)
    (path := tmp_path / "a.TextGrid").write_text(render_aligned(aligned, "textgrid"))
    assert [entry.label for entry in textgrid.openTextgrid(path, False).getTier("words").entries] == text.split()
    assert " ".join(part["text"] for part in read_transcript(path, CorpusOptions())) == spoken_text
    assert " ".join(cut.text for cut in aligned.cuts) == spoken_text


def test_align_outputs_keep_speakers_and_warnings(tmp_path):
    aligned = align_text("Ann: good morning\nBo: thank you", "good morning thank you")
    rows = [json.loads(line) for line in render_aligned(aligned, "jsonl").splitlines()]
    assert [(row["speaker"], row["text"]) for row in rows] == [("Ann", "good morning"), ("Bo", "thank you")]
    assert [row["warnings"] for row in rows] == [["truncated"]] * 2
    assert [segment["speaker"] for segment in json.loads(render_aligned(aligned, "json"))["segments"]] == ["Ann", "Bo"]
    (path := tmp_path / "a.TextGrid").write_text(render_aligned(aligned, "textgrid"))
    assert [part["speaker"] for part in read_transcript(path, CorpusOptions())] == ["Ann", "Bo"]


def test_align_swapped_arguments_are_named(cli):
    status, _, messages = cli("align", "a.txt", SAMPLE)
    assert status == 2
    assert "the recording first" in messages


def test_align_foreign_output_is_kept(cli):
    Path("a.txt").write_text("hello")
    Path("a.srt").write_text("mine")
    assert "--overwrite" in cli("align", SAMPLE, "a.txt", "-o", "a.srt")[2]
    assert Path("a.srt").read_text() == "mine"


def test_align_text_column_selects_a_tier(cli, monkeypatch):
    grid = textgrid.Textgrid()
    for name, label in (("english", "good morning"), ("french", "bonjour")):
        grid.addTier(textgrid.IntervalTier(name, [(0, 1, label)], 0, 1))
    grid.save("a.TextGrid", "long_textgrid", True)
    hypothesis = harken.Transcript([Segment(spoken(["good", "morning"]))], 2)
    monkeypatch.setattr("harken.alignment.api.Recognizer", lambda _: SimpleNamespace(run=lambda *_: [hypothesis]))
    assert "--text-column" in cli("align", SAMPLE, "a.TextGrid")[2]
    assert cli("align", SAMPLE, "a.TextGrid", "--text-column", "english", "-f", "txt")[1] == "good morning\n"


@given(st.lists(st.tuples(st.sampled_from([0, 0, 1, 300]), st.sampled_from([0, 0, 2, 200])), min_size=1, max_size=12))
def test_render_textgrid_keeps_every_word_in_order(tmp_path_factory, gaps_and_durations):
    words, milliseconds = [], 0
    for index, (gap, duration) in enumerate(gaps_and_durations):
        words.append(harken.Word(f"w{index}", (milliseconds + gap) / 1000, (milliseconds + gap + duration) / 1000, 1))
        milliseconds += gap + duration
    path = tmp_path_factory.getbasetemp() / "words.TextGrid"
    path.write_text(render_textgrid(harken.Transcript([Segment(words)], milliseconds / 1000)))
    entries = textgrid.openTextgrid(path, False).getTier("words").entries
    assert [entry.label for entry in entries] == [word.word for word in words]
