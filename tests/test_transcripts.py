"""The reader of captions and transcripts."""

import json
from pathlib import Path

import pytest
from praatio import textgrid

import harken
from harken.corpus.transcripts import read_transcript, read_turns
from harken.options import CorpusOptions
from harken.recognize.transcript import Segment


@pytest.fixture
def save(tmp_path):
    def save_file(name, content):
        (tmp_path / name).write_text(content, "utf-8")
        return tmp_path / name

    return save_file


def read_speech(path, **options):
    return [(turn.speaker, turn.text) for turn in read_turns(path, CorpusOptions(**options))]


def format_srt(*texts):
    return "".join(f"{i + 1}\n00:00:{2 * i:02},000 --> 00:00:{2 * i + 2:02},000\n{t}\n\n" for i, t in enumerate(texts))


def format_rolling_vtt(lines, *, has_inline_times):
    content = "WEBVTT\nKind: captions\nLanguage: en\n\n"
    for index, line in enumerate(lines):
        above = lines[index - 1] if index else " "
        first, *others = line.split()
        timed = first + "".join(f"<00:00:0{index}.500><c> {word}</c>" for word in others)
        content += f"00:00:0{index}.000 --> 00:00:0{index}.990 align:start position:0%\n"
        content += f"{above}\n{timed if has_inline_times else line}\n\n"
        content += f"00:00:0{index}.990 --> 00:00:0{index + 1}.000 align:start position:0%\n{line}\n \n\n"
    return content


@pytest.mark.parametrize("has_inline_times", [True, False])
@pytest.mark.parametrize("strips_spaces", [True, False])
def test_read_transcript_rolling_captions_yields_each_spoken_line_once(save, has_inline_times, strips_spaces):
    content = format_rolling_vtt(
        ["go on", "go on", "[Music]", "no", "no", "the end"], has_inline_times=has_inline_times
    )
    parts = read_transcript(
        save("a.vtt", content.replace("\n \n", "\n\n") if strips_spaces else content), CorpusOptions()
    )
    expected = [(0, 1, "go on"), (1, 2, "go on"), (3, 4, "no"), (4, 5, "no"), (5, 6, "the end")]
    assert [(part["offset"], part["end"], part["text"]) for part in parts] == expected


@pytest.mark.parametrize(
    ("cues", "expected"),
    [
        (
            ["Ann Lee: hello", "bo's iPhone: hi", "Ann Lee: Note: bye"],
            [("Ann Lee", "hello"), ("bo's iPhone", "hi"), ("Ann Lee", "Note: bye")],
        ),
        (
            ["<v Ann Lee>hello\nthere</v>", "<v.loud Bo>Paris: a city</v>"],
            [("Ann Lee", "hello there"), ("Bo", "Paris: a city")],
        ),
        (["&gt;&gt; ANN: hello", "again >> hi"], [("ANN", "hello"), ("ANN", "again"), (None, "hi")]),
        (
            ["- Yes.\n- No.", "-Why? -Because.", "-5 degrees"],
            [(None, t) for t in ("Yes.", "No.", "Why?", "Because.", "-5 degrees")],
        ),
        (["<ruby>漢<rt>かん</rt>字<rt>じ</rt></ruby>です"], [(None, "漢字です")]),
        (["{\\an8}<i>up</i>\\Nhere"], [(None, "up here")]),
        (
            ["[door\nslams]", "(wind howling)", "♪ la la ♪", "so (laughs) yes (I think)"],
            [(None, "la la"), (None, "so yes (I think)")],
        ),
        (
            ["Note: this is it", "at 10:30", "again", "again", "42"],
            [(None, t) for t in ("Note: this is it", "at 10:30", "again", "again", "42")],
        ),
        (["a", "a\nb", "b\nc", "c\nd"], [(None, t) for t in "abcd"]),
        (["<u>a</u> b", "a <u>b</u>", "<u>a</u> b", "a <u>b</u>"], [(None, "a b")] * 2),
        (["a", "a b", "a b c", "a b c d", "e"], [(None, "a b c d"), (None, "e")]),
    ],
)
def test_read_turns_captions_keep_only_speech(save, cues, expected):
    assert read_speech(save("a.srt", format_srt(*cues))) == expected


def test_read_turns_teams_cue_identifiers_are_not_speech(save):
    content = "WEBVTT\n\n9f-1/12-0\n00:01.000 --> 00:02.000\n<v Ann>a</v>\n\n"
    content += "9f-1/13-0\n00:02.000 --> 00:03.000\n<v Bo>b</v>\n"
    assert read_speech(save("a.vtt", content)) == [("Ann", "a"), ("Bo", "b")]


def test_read_turns_broken_timing_line_names_its_line(save):
    with pytest.raises(harken.InputError, match=r"a\.srt:6: expected times"):
        read_speech(save("a.srt", format_srt("a", "b").replace("00:00:04,000", "00:xx")))


def test_read_turns_substation_keeps_actors_and_drops_comments(save):
    content = (
        "[Script Info]\nScriptType: v4.00+\n[V4+ Styles]\n[Events]\n"
        "Dialogue: 0,0:00:01.00,0:00:02.00,Default,Ann,0,0,0,,{\\i1}a\\Nb\n"
        "Comment: 0,0:00:02.00,0:00:03.00,Default,,0,0,0,,c\n"
    )
    assert read_speech(save("a.ass", content)) == [("Ann", "a b")]


@pytest.mark.parametrize(
    "content",
    [
        "Ann: good day\nBo: hi there",
        "Date: 3 May\n\nAnn: good [inaudible 00:00:02] day\n\nBo: (laughs) hi there",
        "[00:00:01] Ann: good day\n[00:00:03] Bo: hi [00:00:04] there",
        "00:00:01 Ann: good day\n00:00:03 Bo: hi there",
        "Ann [00:00:01]: good day\nBo [00:00:03]: hi there",
        "Ann: [00:00:01] good day\nBo: [00:00:03] hi there",
        "Ann (00:01):\ngood day\n\nBo (00:03):\nhi there",
        "Weekly meeting\n\nAnn  0:01\ngood day\n\nBo  0:03\nhi there\n\nTranscribed by https://otter.ai",
        "Ann   0:01Good day\nBo   0:03Hi there",
        "Ann 0:01\ngood day\nBo 0:03\nhi there",
        "[Ann] 10:02:01\ngood day\n\n[Bo] 10:02:03\nhi there",
        "Ann: good day #00:00:02-5#\n\nBo: hi [there?] #00:00:04-1#",
        "Ann:good day\nBo:hi there",
        "Sync\nAttendees\nAnn, Bo\nTranscript\nAnn: good day\nBo: hi there\nMeeting ended after 00:06:10 👋",
        "**Ann:** good day\n**Bo:** hi there",
    ],
)
def test_read_turns_typed_dialogue_separates_speakers(save, content):
    speech = [(speaker, text.lower()) for speaker, text in read_speech(save("a.txt", content))]
    assert speech == [("Ann", "good day"), ("Bo", "hi there")]


@pytest.mark.parametrize(
    "content",
    [
        "Note: bring a coat\nWarning: it rains",
        "10:30 is when we met\nwe left at 11:45",
        "He said: no\nShe said: yes\nHe said: fine",
        "Star Wars: a new hope",
        "read John (3:16) now",
        "it began\nParis: a city of light\nand it ended\nlater",
        "10:30",
        "At 10:30\nBy 11:00\nwe go",
        "John 3:16\nfor so\nMark 4:12\nthat seeing",
        "[ma˥ ka]",
        "Ingredients: flour and eggs.\nMix them well.\nMethod: bake for an hour.",
        "Brexit: what happens next\nUkraine: talks resume\nMarkets fell again",
        "He shouted: run!\nI thought: why?\nHe shouted: run again!",
        "HE SAID: GO\nSHE CRIED: NO\nTHEY SHOUTED: STOP",
        "The cat sat.\nSpeaker: the person who talks.\nWe left.",
        "WEBVTT is a format\nfor captions",
        "Hola: amigo\ndijo: ven",
        "他告诉我：明天下雨。\n专家表示：这很正常。",
        "তিনি বললেন: আমি যাব।\nসে বলল: আমি আসব।",
        "วันนี้อากาศดี: เราไปเที่ยวกัน\nฉันชอบกินข้าว\nข่าวด่วน: ฝนตกหนัก",
        "Niá:wen kó:wa\nShé:kon\nNiá:wen",
        "ta: ŋɛ ka\nta: ti lu\nma: na pa\nma: ku",
        "ta:\nka:\nta:",
        "10:30 is when we meet\n11:45 suits me better",
        "1:1 In the beginning\n1:2 And the earth",
    ],
)
def test_read_turns_speech_that_resembles_markup_is_kept(save, content):
    assert read_speech(save("a.txt", content)) == [(None, line) for line in content.splitlines()]


@pytest.mark.parametrize("form", ["{name}\t{text}\n", "00:00:0{index} {name}\n{text}\n"])
def test_read_turns_recurring_names_need_no_colon(save, form):
    expected = [("Ann", "a"), ("Bo", "b"), ("Ann", "c")]
    content = "".join(form.format(index=i, name=name, text=text) for i, (name, text) in enumerate(expected))
    assert read_speech(save("a.txt", content)) == expected


@pytest.mark.parametrize("separator", ["", "\n"])
def test_read_turns_youtube_panel_drops_spelled_times(save, separator):
    lines = [("0:00", "0 seconds", "hello"), ("1:02", "1 minute, 2 seconds", "3 seconds later")]
    path = save("a.txt", "\n".join(map(separator.join, lines)))
    assert [(turn.start, turn.text) for turn in read_turns(path, CorpusOptions())] == [
        (0, "hello"),
        (62, "3 seconds later"),
    ]


def test_read_turns_zoom_name_in_lower_case_is_a_speaker(save):
    content = "[Ann Lee] 14:02:11\nHello.\n\n[bob] 14:02:15\nHi.\n\n[Ann Lee] 14:02:19\nBye."
    assert read_speech(save("a.txt", content)) == [("Ann Lee", "Hello."), ("bob", "Hi."), ("Ann Lee", "Bye.")]


def test_read_turns_bracketed_part_of_a_word_is_kept(save):
    assert read_speech(save("a.txt", "[T]he man is go[ing] [door slams] home")) == [(None, "The man is going home")]


def test_read_transcript_time_codes_become_spans(save):
    parts = read_transcript(save("a.txt", "Ann  0:01\na\nb\n\nBo  1:03\nc\n"), CorpusOptions())
    assert parts == [
        {"offset": 1, "end": 63, "text": "a b", "speaker": "Ann"},
        {"offset": 63, "text": "c", "speaker": "Bo"},
    ]


def test_read_transcript_two_speakers_in_one_cue_share_a_row(save):
    parts = read_transcript(save("a.srt", format_srt("ANN: Yes.\nBO: No.")), CorpusOptions())
    assert parts == [{"offset": 0, "end": 2, "text": "Yes. No."}]


@pytest.mark.parametrize("format", ["srt", "vtt", "txt", "ctm", "textgrid"])
def test_read_turns_own_output_keeps_text_and_channels(save, format):
    segments = [Segment([harken.Word("a<b", 0, 1, 1)], 1), Segment([harken.Word("<i>&", 2, 3, 1)], 2)]
    path = save(f"a.{format}", harken.render(harken.Transcript(segments, 4), format))
    assert [(turn.channel, turn.text) for turn in read_turns(path, CorpusOptions())] == [(1, "a<b"), (2, "<i>&")]


def test_read_turns_stm_drops_fields_and_markup(save):
    content = ";; x\nr 1 bo 5 6 { c / d } (uh)\nr 1 ann 1 2 <o,f0,male> a b\nr 1 x 3 4 IGNORE_TIME_SEGMENT_IN_SCORING\n"
    assert read_speech(save("a.stm", content)) == [("ann", "a b"), ("bo", "c uh")]


@pytest.mark.parametrize("names", [("Ann", "Bo"), ("Ann - words", "Bo - words"), ("tx@Ann", "tx@Bo")])
def test_read_turns_textgrid_has_a_tier_for_each_speaker(tmp_path, names):
    grid = textgrid.Textgrid()
    for name, entries in zip((*names, "notes"), ([(1, 2, "b")], [(0, 1, "a")], [(0, 2, "loud")]), strict=True):
        grid.addTier(textgrid.IntervalTier(name, entries, 0, 2))
    grid.save(str(tmp_path / "a.TextGrid"), "short_textgrid", True)
    assert read_speech(tmp_path / "a.TextGrid") == [("Bo", "a"), ("Ann", "b")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ref.txt", "[00:00:01] Ann: good day\n[00:00:03] Bo: hi [inaudible] there you\n"),
        ("ref.txt", "SPEAKER_00:\tgood day\nSPEAKER_01:\thi there you\n"),
        ("ref.srt", format_srt("Ann: good day", "Bo: hi there you")),
        ("ref.stm", "r 1 ann 0 1 good day\nr 1 bo 1 2 hi there you\n"),
    ],
)
def test_score_and_lm_count_only_speech(cli, name, content):
    Path(name).write_text(content)
    Path("hyp.txt").write_text("good\nday hi there you\n")
    result = json.loads(cli("score", name, "hyp.txt", "--json")[1])
    assert (result["errors"], result["reference_length"]) == (0, 5)
    assert harken.estimate_lm(name, "a.arpa").words == 5


def test_read_turns_colon_inside_a_labelled_paragraph_is_speech(save):
    content = "Ann: two things\nBudget: too high\n\nBo: yes\n\nAnn: good\n"
    assert read_speech(save("a.txt", content))[:2] == [("Ann", "two things"), ("Ann", "Budget: too high")]


def test_read_turns_zoom_participants_without_names_are_speakers(save):
    expected = [("ann@example.com", "Hello."), ("iPhone", "Hi."), ("+1 555-555-0100", "Yes.")]
    assert read_speech(save("a.srt", format_srt(*map(": ".join, expected)))) == expected
