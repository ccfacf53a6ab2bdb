"""Sheets of segments as annotation tools export them, encodings, and telling a sheet from prose."""

import json
from datetime import time, timedelta
from pathlib import Path

import openpyxl
import pytest

import harken
from harken.corpus.sheets import has_header
from harken.corpus.times import TimeUnit, parse_seconds
from harken.options import CorpusOptions
from support.corpus_reading import read_errors, read_fields, write_text_file
from support.media import write

SEGMENTS = [("one", 0.4, 2.0), ("two", 2.4, 1.6)]
ELAN_TIMES = {
    "hh:mm:ss.ms": [("00:00:00.400", "00:00:02.400", "00:00:02.000"), ("00:00:02.400", "00:00:04.000", "00:00:01.600")],
    "ss.msec": [("0.4", "2.4", "2.0"), ("2.4", "4.0", "1.6")],
    "msec": [("400", "2400", "2000"), ("2400", "4000", "1600")],
    "PAL": [("00:00:00:10", "00:00:02:10", "00:00:02:00"), ("00:00:02:10", "00:00:04:00", "00:00:01:15")],
}


@pytest.fixture(autouse=True)
def recording(tmp_path, monkeypatch, speech):
    monkeypatch.chdir(tmp_path)
    write("c/talk.wav", speech[:80_000])


def read_segments(path, **options):
    return read_fields(path, "text", "offset", "duration", **options)


def write_tsv(path, rows):
    return write_text_file(path, "".join("\t".join(row) + "\n" for row in rows))


def get_elan_times(row_index, notations):
    return [ELAN_TIMES[notation][row_index][column] for column in range(3) for notation in notations]


@pytest.mark.parametrize(
    ("names", "first", "second"),
    [
        ("onset offset", "0.4 2.4", "2.4 4"),
        ("Offset Onset", "2.4 0.4", "4 2.4"),
        ("onset offset duration", "0.4 2.4 2", "2.4 4 1.6"),
        ("onset duration", "0.4 2", "2.4 1.6"),
        ("onset_ms offset_ms", "400 2400", "2,400 4000,0"),
        ("start offset", "0.4 2.4", "2.4 4"),
        ("offset duration", "0.4 2", "2.4 1.6"),
        ("offset duration start", "0.4 2 100", "2.4 1.6 200"),
        ("tmin tmax", "0.400000 2.400000", "2.4 4"),
        ("Start(msec) Stop(msec)", "400 2400", "2400 4000"),
        ("start stop duration", "6400 38400 2", "38400 64000 1.6"),
        ("from to", "0:00.4 0:02.4", "0:02.4 0:04"),
        ("segment_start segment_end", "0.4 2.4", "2.4 4"),
        ("start end duration", "0.4 2.4 2", " 4 1.6"),
    ],
)
def test_read_sheet_time_columns_give_the_span(names, first, second):
    rows = [f"file text {names}", f"talk.wav one {first}", f"talk.wav two {second}"]
    sheet = write_tsv("c/list.tsv", [row.split(" ") for row in rows])
    assert read_segments(sheet) == SEGMENTS
    harken.convert_corpus(sheet, "out.jsonl")
    assert read_segments("out.jsonl") == SEGMENTS


@pytest.mark.parametrize("notations", [[name] for name in ELAN_TIMES] + [list(ELAN_TIMES)])
@pytest.mark.parametrize("words", [("Begin Time", "End Time", "Duration"), ("Anfangszeit", "Endzeit", "Dauer")])
def test_read_sheet_elan_header_gives_the_span(notations, words):
    header = [f"{word} - {notation}" for word in words for notation in notations]
    rows = [[*get_elan_times(i, notations), text, "talk.eaf", "/x/talk.eaf"] for i, text in enumerate(["one", "two"])]
    preamble = ['"#file:///x/talk.wav -- offset: 0, duration: 00:00:05.000 / 5.000 / 5000"']
    sheet = write_tsv("c/export.txt", [preamble, [*header, "default", "File", "File Path"], *rows])
    assert read_segments(sheet) == SEGMENTS
    harken.convert_corpus(sheet, "out.jsonl")
    assert read_segments("out.jsonl") == SEGMENTS


@pytest.mark.parametrize("notations", [["hh:mm:ss.ms", "ss.msec"], ["msec"], list(ELAN_TIMES)])
@pytest.mark.parametrize("corpus", ["c", "c/talk.txt"])
def test_read_sheet_elan_default_export_gives_the_span(notations, corpus):
    rows = [["default", "Ann", *get_elan_times(i, notations), text] for i, text in enumerate(["one", "two"])]
    write_tsv("c/talk.txt", rows)
    assert read_segments(corpus) == SEGMENTS
    assert read_fields(corpus, "speaker", "audio") == [("Ann", str(Path("c/talk.wav")))] * 2


def test_read_sheet_annotation_column_is_the_text():
    write_text_file("c/talk.txt", "Tier\tStart\tEnd\tAnnotation\nAnn\t0.4\t2.4\tone\nAnn\t2.4\t4\ttwo\n")
    assert read_segments("c") == SEGMENTS


def test_read_sheet_translation_tier_is_an_error():
    write_tsv("c/talk.txt", [["thai", "", "0.4", "2.4", "น้ำ"], ["english", "", "0.4", "2.4", "water"]])
    (error,) = read_errors("c")
    assert "the tiers 'thai' and 'english' both annotate this span" in error


@pytest.mark.parametrize("corpus", ["c", "c/talk.txt"])
def test_read_sheet_audacity_labels_give_the_span(corpus):
    write_text_file("c/talk.txt", "0,400000\t2,400000\tone\n\\\t100,5\t800,5\n2,400000\t4,000000\ttwo\n")
    assert read_segments(corpus) == SEGMENTS


def test_read_workbook_time_cells_give_the_span():
    book = openpyxl.Workbook()
    book.active.append(["File", "Text", "Start", "End"])
    book.active.append(["talk.wav", "one", time(0, 0, 0, 400_000), timedelta(seconds=2.4)])
    book.active.append(["talk.wav", "two", time(0, 0, 2, 400_000), timedelta(seconds=4)])
    book.save("c/list.xlsx")
    assert read_segments("c/list.xlsx") == SEGMENTS


@pytest.mark.parametrize(
    ("text", "unit", "expected_seconds"),
    [
        ("01:02:03,5", TimeUnit.SECONDS, 3723.5),
        ("12:00:03 AM", TimeUnit.SECONDS, 3),
        ("0 days 00:01:03.500000", TimeUnit.SECONDS, 63.5),
        ("1m 3.5s", TimeUnit.SECONDS, 63.5),
        ("1500 ms", TimeUnit.SECONDS, 1.5),
        ("1,234.5", TimeUnit.SECONDS, 1234.5),
        ("1.234,5", TimeUnit.SECONDS, 1234.5),
        ("1.202.400", TimeUnit.MILLISECONDS, 1202.4),
        ("０．４", TimeUnit.SECONDS, 0.4),
        ("1,500", TimeUnit.MILLISECONDS, 1.5),
        ("00:00:01:25", TimeUnit.PAL_50, 1.5),
        ("00:01:00;02", TimeUnit.NTSC, 60.06),  # Frame 1,800.
        ("01:00:00;00", TimeUnit.NTSC, 3599.9964),  # Frame 107,892.
    ],
)
def test_parse_seconds_reads_each_notation(text, unit, expected_seconds):
    assert parse_seconds(text, unit) == pytest.approx(expected_seconds)


@pytest.mark.parametrize(
    ("names", "times", "expected"),
    [
        ("start,end", ",2.4", "the start time is empty"),
        ("start,end", ",", "the start time is empty"),
        ("start,duration", ",2", "the start time is empty"),
        ("start,end", "0.4,", "the end time is empty"),
        ("start,end", "00:00:00:10,00:00:02:10", "the start '00:00:00:10' is not a time"),
    ],
)
def test_read_sheet_incomplete_times_are_an_error(names, times, expected):
    sheet = write_text_file("c/list.csv", f"file,text,{names}\ntalk.wav,one,{times}\ntalk.wav,two,2.4,2.5\n")
    (error,) = read_errors(sheet)
    assert error.startswith(f"c/list.csv:2: {expected}")


def test_convert_empty_start_with_shorter_duration_is_an_error():
    sheet = write_text_file("c/list.csv", "file,text,start,duration\ntalk.wav,one,,2\n")
    assert [problem.kind for problem in harken.convert_corpus(sheet, "out.jsonl").problems] == ["bad time"]


def test_read_sheet_whole_file_among_segments_needs_no_times(speech):
    write("c/short.wav", speech[:8000])
    sheet = write_text_file("c/list.csv", "file,text,start,end\nshort.wav,all,,\ntalk.wav,one,0.4,2.4\n")
    assert read_segments(sheet) == [("all", None, None), SEGMENTS[0]]


@pytest.mark.parametrize("names", ["เริ่ม,จบ", "start_sample,end_sample", "Anfang,End"])
def test_read_sheet_unknown_time_columns_are_an_error(names):
    sheet = write_text_file("c/list.csv", f"file,text,{names}\ntalk.wav,one,0,2\ntalk.wav,two,2,4\n")
    with pytest.raises(harken.InputError, match="Name them start and end"):
        read_segments(sheet)


@pytest.mark.parametrize(
    "lines",
    [
        ["the morning train left", "The model takes images, audio, text, and video.", "nobody seemed to mind"],
        ["The model takes images, audio, text, and video.", "first, the sun, then the rain, then night"],
        ["we store the audio; text; speaker; and more", "it rained; we left; they stayed; nobody minded"],
        ["audio, text, speaker", "yes, please, now", "no, thanks, later"],
        ["Compare the source, target, prediction, and loss", "well, it is late, and dark, and cold"],
        ["The model takes images, audio, text, and video."],
    ],
)
def test_has_header_prose_is_not_a_sheet(lines):
    assert not has_header(Path(write_text_file("prose.txt", "\n".join(lines))), CorpusOptions())


@pytest.mark.parametrize(
    "text",
    [
        "id,text\na,one\nb,two\n",
        "Field work\n\nFile Name;Transcript;Notes on the take\ntake one.wav;one;\n",
        "audio, text\ntalk.wav, one\n",
        "reference, hypothesis\nthe train, the rain\n",
        "id\tsentence\na\tone\n",
    ],
)
def test_has_header_table_is_a_sheet(text):
    assert has_header(Path(write_text_file("table.txt", text)), CorpusOptions())


THAI_ROW = {"audio_filepath": "talk.wav", "text": "น้ำ"}
GIGASPEECH_SEGMENT = {"sid": "a", "begin_time": 0, "end_time": 1, "text_tn": "น้ำ"}


@pytest.mark.parametrize(
    "files",
    [
        {"list.tsv": "file_name\ttext\r\ntalk.wav\tน้ำ\r\n"},
        {"list.jsonl": json.dumps(THAI_ROW, ensure_ascii=False)},
        {"list.json": json.dumps([THAI_ROW], ensure_ascii=False, indent=1)},
        {
            "GigaSpeech.json": json.dumps(
                {"audios": [{"path": "talk.wav", "segments": [GIGASPEECH_SEGMENT]}]}, ensure_ascii=False
            )
        },
        {"wav.scp": "a talk.wav\r\n", "text": "a น้ำ\r\n"},
        {"talk.txt": "น้ำ"},
    ],
    ids=lambda files: next(iter(files)),
)
@pytest.mark.parametrize(
    ("mark", "file_encoding", "named_encoding"),
    [
        ("\ufeff", "utf-16-le", "utf-8"),
        ("\ufeff", "utf-16-be", "cp874"),
        ("", "cp874", "cp874"),
        ("", "utf-8", "cp874"),
        ("\ufeff", "utf-8", "cp874"),
    ],
)
def test_read_corpus_any_encoding_reads_like_utf8(files, mark, file_encoding, named_encoding):
    for name, text in files.items():
        write_text_file(f"c/{name}", mark + text, file_encoding)
    assert read_fields("c", encoding=named_encoding) == [("talk.wav", "น้ำ")]


@pytest.mark.parametrize("name", ["length", "dur", "Length (s)"])
def test_read_corpus_length_beside_start_is_the_duration(name):
    path = write_tsv("c/a.tsv", [("file", "start", name, "text"), ("talk.wav", "0.4", "2", "one")])
    assert read_segments(path) == SEGMENTS[:1]


@pytest.mark.parametrize("name", ["start", "Timestamp"])
def test_read_corpus_start_without_end_column_ends_at_the_next_start(name):
    rows = [("file", name, "text"), ("talk.wav", "0:00.4", "one"), ("talk.wav", "0:02.4", "two")]
    assert read_segments(write_tsv("c/a.tsv", rows)) == [("one", 0.4, 2.0), ("two", 2.4, None)]


def test_read_corpus_time_ranges_in_one_column_raise():
    rows = [("file", "time", "text"), ("talk.wav", "0:01-0:02", "one"), ("talk.wav", "0:03 - 0:04", "two")]
    with pytest.raises(harken.InputError, match="'time' holds time ranges"):
        read_segments(write_tsv("c/a.tsv", rows))


def test_read_corpus_whisper_tsv_is_in_milliseconds():
    rows = [("start", "end", "text"), ("400", "2400", "one"), ("2400", "4000", "two")]
    assert read_segments(write_tsv("c/talk.tsv", rows)) == SEGMENTS


@pytest.mark.parametrize("names", [("from", "to"), ("segment_start", "segment_end")])
@pytest.mark.parametrize(("span", "expected_kinds"), [(("1", "2"), ["bad time"]), (("61", "66"), []), (("0", "5"), [])])
def test_convert_corpus_ambiguous_span_is_reported_only_inside_uncut_audio(names, span, expected_kinds):
    path = write_tsv("c/a.tsv", [("file", *names, "text"), ("talk.wav", *span, "one")])
    result = harken.convert_corpus(path, "out.jsonl")
    assert [problem.kind for problem in result.problems] == expected_kinds
    assert result.written == 1 - len(expected_kinds)
