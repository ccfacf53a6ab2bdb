"""Transcripts and their formats, read back by other people's parsers."""

import csv
import html
import io
import json
import unicodedata
from dataclasses import replace
from itertools import pairwise

import pysubs2
import pytest
import webvtt
from hypothesis import given, strategies as st
from praatio import textgrid

from harken import Transcript, Word, render
from harken.recognize.cues import cues
from harken.recognize.transcript import Segment, in_order, segment
from harken.text.tokenizer import Tokenizer, sentence_piece

AWKWARD = ["=1+1", "-->", "<i>", "a<b", "R&D", "&amp;", '"so"', "{\\an8}", "$4.50", "น้ำ", "কুল", "end."]


def transcript_of(texts, step=0.4):
    words = [Word(text, round(1 + i * step, 3), round(1.3 + i * step, 3), 0.9) for i, text in enumerate(texts)]
    return Transcript(list(segment(words)), 2 + step * len(texts), "en", 3.0)


def test_json_has_whispers_shape():
    words = [
        {"word": "Hello", "start": 1.0, "end": 1.3, "probability": 0.9},
        {"word": "there.", "start": 1.4, "end": 1.7, "probability": 0.9},
    ]
    assert json.loads(render(transcript_of(["Hello", "there."]), "json")) == {
        **{"text": "Hello there.", "language": "en", "duration": 2.8, "longest_pass": 3.0},
        **{"warnings": [], "models": []},
        "segments": [{"id": 0, "start": 1.0, "end": 1.7, "text": "Hello there.", "words": words}],
    }


def test_line_formats():
    transcript = transcript_of(["Ask", "Dr.", "Lee.", "Now."])
    assert render(transcript, "txt") == "Ask Dr. Lee.\nNow.\n"
    assert render(transcript, "tsv") == "start\tend\ttext\n1000\t2100\tAsk Dr. Lee.\n2200\t2500\tNow.\n"
    assert render(transcript, "ctm", "my talk").splitlines()[1] == "my_talk 1 1.400 0.300 Dr. 0.900"
    expected_row = {"id": 7, "pred_text": "Ask Dr. Lee. Now.", "warnings": [], "models": []}
    assert json.loads(render(transcript, "jsonl", fields={"id": 7})) == expected_row


def test_text_stays_text_in_subtitles():
    transcript = transcript_of(AWKWARD)
    srt = pysubs2.SSAFile.from_string(render(transcript, "srt"), "srt")
    assert " ".join(event.text for event in srt).replace("\\N", " ").replace("\u2060", "").split() == AWKWARD
    assert "{\\" not in render(transcript, "srt")
    assert render(transcript, "srt").count("-->") == len(srt)
    vtt = webvtt.from_string(render(transcript, "vtt"))
    assert html.unescape(" ".join(caption.raw_text for caption in vtt)).split() == AWKWARD
    assert (srt[0].start, vtt[0].start) == (1000, "00:00:01.000")


@pytest.mark.parametrize(("word", "cell"), [("=1+1", "'=1+1"), ("@x", "'@x"), ("a\tb", "a b"), ('"so', '"so')])
def test_text_stays_text_in_a_sheet(word, cell):
    rows = list(csv.reader(io.StringIO(render(transcript_of([word]), "tsv")), delimiter="\t"))
    assert rows[1:] == [["1000", "1300", cell]]


@pytest.mark.parametrize("texts", [AWKWARD, []])
def test_textgrid(tmp_path, texts):
    transcript = transcript_of(texts)
    (tmp_path / "a.TextGrid").write_text(render(transcript, "textgrid"), "utf-8")
    intervals = textgrid.openTextgrid(tmp_path / "a.TextGrid", False).getTier("words").entries
    assert [tuple(interval) for interval in intervals] == [(w.start, w.end, w.word) for w in transcript.words]


heard = st.lists(st.tuples(st.text("abW,.", min_size=1, max_size=14), st.floats(0, 2), st.floats(0, 1)), max_size=80)


@given(heard, st.floats(0.5, 1.2))
def test_words_and_cues_are_in_order_and_readable(items, share):
    clock, words = 0.0, []
    for text, step, length in items:
        clock += step**3
        words.append(Word(text, clock, clock + length, 0.5))
    duration = 2 + clock * share
    transcript = Transcript(list(segment(in_order(words, duration))), duration)
    shown = cues(transcript)
    for spans in (transcript.words, transcript.segments, shown):
        assert all(0 <= span.start < span.end <= duration for span in spans)
        assert all(a.end <= b.start for a, b in pairwise(spans))
    assert " ".join(line for cue in shown for line in cue.lines).split() == [word.word for word in words]
    assert all(len(cue.lines) <= 2 and max(map(len, cue.lines)) <= 42 and cue.end - cue.start < 7.001 for cue in shown)


def test_characters_split_across_tokens_stay_whole():
    pieces = ["<unk>", "▁", "▁ok", "<|nospeech|>", *(f"<0x{byte:02X}>" for byte in range(256))]

    def spelt(text):
        return [4 + byte for byte in text.encode()]

    ids = [3, 1, *spelt("น"), 1, *spelt("้ำ"), 2, 0, 1, *spelt("কুল")[:-1]]
    assert [word.text for word in Tokenizer(dict(enumerate(pieces)), sentence_piece).words(ids)] == ["น้ำ", "ok", "কু"]


def test_repeated_words_stay():
    assert render(transcript_of(["No,", "no,", "no."]), "txt") == "No, no, no.\n"


@pytest.mark.parametrize("format", ["json", "jsonl"])
def test_structured_formats_include_warnings_and_models(format):
    transcript = replace(transcript_of(["Hello"]), warnings=("it is cut short",), models=("parakeet",))
    result = json.loads(render(transcript, format))
    assert result["warnings"] == ["it is cut short"]
    assert result["models"] == ["parakeet"]


def test_jsonl_replaces_fields_of_earlier_prediction():
    earlier = {"pred_text": "", "error": "missing", "warnings": ["old"], "models": ["old"], "pred_dialect": "north"}
    row = json.loads(render(transcript_of(["Hello"]), "jsonl", fields={"id": 7, **earlier}))
    assert row == {"id": 7, "pred_text": "Hello", "warnings": [], "models": []}


def test_jsonl_keeps_corpus_columns_with_reserved_names():
    row = json.loads(render(transcript_of(["Hello"]), "jsonl", fields={"warnings": "profanity"}))
    assert row == {"original_warnings": "profanity", "pred_text": "Hello", "warnings": [], "models": []}


def count_columns(line):
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line if not unicodedata.combining(c))


def build_transcript(texts, *, spaced=True, channel=None, seconds_per_word=0.125):
    words = [Word(text, i * seconds_per_word, (i + 1) * seconds_per_word, 1, spaced) for i, text in enumerate(texts)]
    return Transcript([Segment(words, channel)], words[-1].end + 1)


@pytest.mark.parametrize(
    "text",
    [
        "きょうはてんきがいいのでともだちといっしょにこうえんへさんぽにいきましたがちょっとコーヒーをのみたかった",
        "今天天气很好所以我和朋友一起去公园散步然后在湖边的小饭馆吃了午饭",
        "ちょ" * 21 + "っと",
    ],
)
def test_cues_measure_full_width_characters_as_two_columns(text):
    lines = [line for cue in cues(build_transcript(text, spaced=False)) for line in cue.lines]
    assert "".join(lines) == text
    assert max(map(count_columns, lines)) <= 42
    assert not [line for line in lines if line[0] in "ょっー"]


@pytest.mark.parametrize("channel", [None, 2])
@pytest.mark.parametrize(
    "word", ["https://example.org/" + "segment/" * 14, "e\u0301" * 100, "公园" * 30], ids=["url", "marks", "wide"]
)
def test_cues_break_word_wider_than_line(word, channel):
    shown = cues(build_transcript(["See", word, "now."], channel=channel, seconds_per_word=2))
    lines = [line for cue in shown for line in cue.lines]
    assert "".join(lines).replace("[Channel 2]", "").replace(" ", "") == f"See{word}now."
    assert max(map(count_columns, lines)) <= 42
    assert max(len(cue.lines) for cue in shown) <= 2
    assert not [line for line in lines if unicodedata.combining(line[0])]
    assert all(first.start < first.end <= second.start for first, second in pairwise(shown))


def test_cues_keep_segment_that_fits_whole():
    text = "He stopped. Then he made his confession, of having been a shop boy once"
    (cue,) = cues(build_transcript(text.split(), seconds_per_word=0.45))
    assert " ".join(cue.lines) == text
