"""Corrected lines become timed words and files. In `build_words`, word n lasts from 1 + n / 2 to 1.4 + n / 2 s."""

import json
from itertools import pairwise

import pytest
import webvtt
from hypothesis import given, strategies as st

from harken.recognize.formats import word_as_dict
from harken.recognize.transcript import spelled
from harken.server.corrections import render_corrections
from harken.server.retiming import retime_lines
from harken.server.service import Refusal
from support.serving import build_words

DURATION = 20


def retime(recognized, *texts):
    """Return (word, start, end) for each line of `texts`. Line n of `recognized` starts at 1 + 5 n seconds."""
    lines = [build_words(line, start=1 + 5 * index) for index, line in enumerate(recognized.split("\n"))]
    return [[(word.word, word.start, word.end) for word in line] for line in retime_lines(lines, texts, DURATION)]


def render(format, lines, texts):
    segments = [[word_as_dict(word, True) for word in line] for line in lines]
    request = {"format": format, "name": "a.wav", "duration": 9, "segments": segments, "texts": texts}
    return render_corrections(json.dumps(request).encode())


def test_retime_case_and_punctuation_changes_keep_times():
    assert retime("we were late", "We, were LATE!") == [[("We,", 1, 1.4), ("were", 1.5, 1.9), ("LATE!", 2, 2.4)]]


def test_retime_replacement_takes_time_of_replaced_word():
    assert retime("a few minutes", "a couple minutes") == [[("a", 1, 1.4), ("couple", 1.5, 1.9), ("minutes", 2, 2.4)]]


@pytest.mark.parametrize(("recognized", "merged"), [("plat form", "platform"), ("twenty five", "25"), ("a a", "aa")])
def test_retime_merged_words_cover_both(recognized, merged):
    assert retime(f"the {recognized}", f"the {merged}")[0][1] == (merged, 1.5, 2.4)


def test_retime_split_word_divides_its_time():
    assert retime("intoit now", "into it now")[0][:2] == [("into", 1, 1.267), ("it", 1.267, 1.4)]


def test_retime_adjacent_respellings_keep_own_times():
    assert retime("colour centre", "color center") == [
        [("color", 1, pytest.approx(1.4, abs=0.1)), ("center", 1.5, 1.9)]
    ]


def test_retime_deleted_word_leaves_others_unchanged():
    assert retime("um we left", "we left") == [[("we", 1.5, 1.9), ("left", 2, 2.4)]]


def test_retime_words_inserted_at_line_edges_stay_beside_their_lines():
    first, second = retime("we left\nit rained", "we left early", "and it rained")
    assert first[-1] == ("early", 1.9, 2.25)
    assert second[0] == ("and", 5.79, 6)


def test_retime_word_inserted_without_pause_shares_previous_word():
    assert retime("we left", "we nearly left") == [[("we", 1, 1.125), ("nearly", 1.125, 1.5), ("left", 1.5, 1.9)]]


def test_retime_word_moved_to_other_line_keeps_its_time():
    assert retime("we left then\nit rained", "we left", "Then it rained")[1][0] == ("Then", 2, 2.4)
    assert retime("we left\nearly it rained", "we left early.", "it rained")[0][-1] == ("early.", 6, 6.4)


def test_retime_line_after_deleted_duplicate_keeps_own_times():
    assert retime("thank you\nthank you", "", "thank you all")[1][:2] == [("thank", 6, 6.4), ("you", 6.5, 6.9)]


def test_retime_rewritten_line_after_deleted_line_keeps_own_span():
    deleted, rewritten = retime("the music\nxx yy", "", "over the hill")
    assert deleted == []
    assert (rewritten[0][1], rewritten[-1][2]) == (6, 6.9)


def test_retime_thai_correction_keeps_other_words():
    expected = [("วันนี้", 1, 1.4), ("อากาศ", 1.5, 1.9), ("ร้อน", 2, 2.4), ("มาก", 2.5, 2.9)]
    assert retime("วันนี้|อากาศ|ดี|มาก", "วันนี้อากาศ ร้อนมาก") == [expected]


_LINE = st.lists(st.sampled_from(["a", "the", "cat", "cats", "-", "25", "ดี", "你好", "é"]), max_size=7).map(" ".join)


@given(st.lists(st.tuples(_LINE, _LINE), max_size=4))
def test_retime_any_edit_keeps_text_and_orders_times(pairs):
    recognized = [build_words(line, start=5 * index) for index, (line, _) in enumerate(pairs)]
    texts = [text for _, text in pairs]
    lines = retime_lines(recognized, texts, DURATION)
    assert list(map(spelled, lines)) == texts
    words = [word for line in lines for word in line]
    assert all(0 <= word.start < word.end <= DURATION for word in words)
    assert all(previous.end <= word.start for previous, word in pairwise(words))


def test_render_keeps_markup_as_text_and_skips_empty_lines():
    lines = [build_words("a b c"), build_words("gone", start=5)]
    texts = ["<b>a  two\u00a0words\n", " "]
    assert [cue.raw_text for cue in webvtt.from_string(render("vtt", lines, texts))] == ["&lt;b&gt;a two words"]
    expected = {"audio_filepath": "a.wav", "offset": 0.8, "duration": 1.8, "text": "<b>a two words"}
    assert json.loads(render("jsonl", lines, texts)) == expected


def test_render_manifest_rows_of_close_lines_do_not_overlap():
    rows = map(json.loads, render("jsonl", [build_words("a"), build_words("b", start=1.5)], None).splitlines())
    assert [(row["offset"], row["duration"]) for row in rows] == [(0.8, 0.65), (1.45, 0.65)]


def test_render_with_wrong_text_count_is_rejected():
    with pytest.raises(Refusal, match="texts has 2 items, but segments has 1"):
        render("txt", [build_words("a")], ["a", "b"])
