"""Every kind of corpus, as its tools write it and as people save it."""

import csv
import gzip
import json
import shlex
import sys
from pathlib import Path
from unittest.mock import Mock

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from praatio import textgrid

import harken
from harken.corpus import locate
from support.corpus_reading import read_errors, read_fields, write_text_file
from support.media import write

EXPECTED = [("a.wav", "one, two"), ("b.wav", "น้ำ")]


@pytest.fixture(autouse=True)
def audio(tmp_path, monkeypatch, speech):
    monkeypatch.chdir(tmp_path)
    write("c/clips/a.wav", speech[:32_000])
    write("c/clips/b.wav", speech[32_000:80_000])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clean.csv", 'file_name,text\nclips/a.wav,"one, two"\nclips/b.wav,น้ำ\n'),
        (
            "excel.CSV",
            "\ufeffsep=;\r\nField work;\r\n;\r\nFile Name;Transcript;\r\nclips\\a.wav;one, two;\r\n"
            ";;\r\n\r\nclips\\B.WAV;น้ำ",
        ),
        ("moved.tsv", "Sentence\tPath\none, two\tC:\\Users\\me\\clips\\a.wav\nน้ำ\t/home/me/clips/b.wav\n"),
        ("typed.csv", 'audio, text\na.wav, "one, two"\nb.wav, น้ำ\n'),
        ("joined.csv", 'wav,text\na,"one, two"\n\ufeffwav,text\nb,น้ำ\n'),
        ("ids.csv", 'id,sentence\na,"one, two"\nb,น้ำ\n'),
        ("bare.txt", "a.wav|one, two\nb.wav|น้ำ\n"),
        (
            "nemo.json",
            '\ufeff{"audio_filepath": "clips/a.wav", "text": "one, two"}\r\n\r\n'
            '{"audio_filepath": "b.wav", "text": "น้ำ"}',
        ),
        (
            "array.json",
            '[\n {"audio": {"path": "a.wav"}, "sentence": "one, two"},\n {"audio": "b.wav", "sentence": "น้ำ"}\n]',
        ),
    ],
)
def test_lists_as_people_save_them(name, text):
    assert read_fields(write_text_file(f"c/{name}", text)) == EXPECTED
    assert name == "bare.txt" or read_fields("c") == EXPECTED


cells = st.text("ab ,;\"\n'", min_size=1, max_size=12).filter(lambda text: text == text.lstrip(" "))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(
    st.lists(cells, min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_csv_writes_is_read_back(texts, delimiter, quoting):
    with open("c/list.csv", "w", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(
            [("file", "text"), *(("a.wav", t) for t in texts)]
        )
    assert [text for _, text in read_fields("c/list.csv")] == texts


def test_workbooks():
    book = openpyxl.Workbook()
    book.active.append(["Notes on the recordings"])
    sheet = book.create_sheet("Data")
    sheet["B3"] = "Recorded in May"
    for row in [("File name", "Text", "Speaker ID"), ("a.wav", "one, two", 7), (), ("b.wav", 1984, 8), ("c.wav", "x")]:
        sheet.append([None, *row])
    book.save("c/list.xlsx")
    *rows, error = harken.read_corpus("c/list.xlsx")
    assert [(u.id, u.text, u.speaker) for u in rows] == [("a", "one, two", "7"), ("b", "1984", "8")]
    assert str(error) == "c/list.xlsx:8: the audio file c.wav is missing"


def test_unusual_columns_are_named_or_numbered():
    write_text_file("c/list.csv", "Take,Who,Gloss,text\na.wav,Ann,one,un\n")
    options = {"audio_column": "take", "text_column": "Gloss", "speaker_column": "who"}
    assert read_fields("c/list.csv", "text", "speaker", **options) == [("one", "Ann")]
    assert read_fields(write_text_file("c/lj.csv", "a|1|one\nb|2|two\n"), audio_column="1", text_column="3") == [
        ("a.wav", "one"),
        ("b.wav", "two"),
    ]
    with pytest.raises(harken.InputError, match="--audio-column"):
        read_fields("c/list.csv")
    with pytest.raises(harken.UsageError, match="has no column 'Said', only Take"):
        read_fields("c/list.csv", audio_column="Take", text_column="Said")


def test_a_merged_cell_counts_in_each_of_its_rows():
    book = openpyxl.Workbook()
    for row in ([], [None, "speaker", "file", "text"], [None, "Ann", "a.wav", "one"], [None, None, "b.wav", "two"]):
        book.active.append(row)
    book.active.merge_cells("B3:B4")
    book.save("c/list.xlsx")
    assert read_fields("c/list.xlsx", "speaker", "text") == [("Ann", "one"), ("Ann", "two")]


def test_times_as_people_write_them():
    write_text_file("c/list.csv", "file;Start (s);End (s);text\nb.wav;0,5;0:01.5;x\nb.wav;00:00:02;-1;y\n")
    assert read_fields("c/list.csv", "id", "offset", "duration") == [("b_00000500", 0.5, 1), ("b_00002000", 2, None)]


def test_a_legacy_code_page():
    write_text_file("c/list.csv", 'file,text\na.wav,"one, two"\nb.wav,น้ำ\n', "cp874")
    for corpus in ("c/list.csv", "c"):
        with pytest.raises(harken.InputError, match=r"list\.csv: .*--encoding"):
            read_fields(corpus)
        assert read_fields(corpus, encoding="cp874") == EXPECTED


def test_every_bad_row_is_named_at_once():
    rows = [
        '{"id": 1, "audio_filepath": "a.wav"}',
        '{"audio_filepath": "gone.wav"}',
        '{"id": 1, "audio_filepath": "b.wav"}',
    ]
    rows += ['{"audio_filepath": "b.w', "[]", '{"audio_filepath": "b.wav", "duration": "long"}', '{"text": "x"}']
    assert read_errors(write_text_file("c/list.jsonl", "\n".join(rows))) == [
        "c/list.jsonl:2: the audio file gone.wav is missing",
        "c/list.jsonl:3: the id 1 is also on line 1",
        "c/list.jsonl:4: is not JSON: Unterminated string starting at column 20",
        "c/list.jsonl:5: is not a JSON object",
        "c/list.jsonl:6: the duration 'long' is not a time in seconds",
        "c/list.jsonl:7: the row has no audio file",
    ]
    assert (
        "list.csv:2: has 3 cells, not 2" in read_errors(write_text_file("c/list.csv", "file,text\na.wav,one, two\n"))[0]
    )


def test_a_moved_corpus_is_found_without_comparing_every_speakers_files(monkeypatch):
    names = [f"s{speaker}/wav/1.wav" for speaker in range(100)]
    for name in names:
        write_text_file(f"c/{name}", "")
    write_text_file("c/list.csv", "file,text\n" + "".join(f"D:/field/{name},x\n" for name in names))
    monkeypatch.setattr(locate, "_folded", folded := Mock(side_effect=locate._folded))
    assert read_fields("c/list.csv", "audio") == [(str(Path("c", name)),) for name in names]
    assert folded.call_count < 10 * len(names)


def test_a_missing_file_is_never_replaced_by_another(speech):
    write("c/other/a.wav", speech[:100])
    write_text_file("c/list.csv", "file,text\nthird/b.wav,x\nb.mp3,y\na,z\n")
    assert [error.split(": ")[1][:16] for error in read_errors("c/list.csv")] == [
        "the audio file t",
        "the audio file b",
        "a could be c/cli",
    ]


@pytest.mark.parametrize(
    "header", ["client_id path sentence_id sentence accents", "client_id path up_votes sentence accent"]
)
def test_common_voice(header):
    sentences = ['"Come in, he said', "fine", 'closes here"', '"Whole."', '"She said ""no""."']
    lines = [header.split(), *(["s1", "ab"[i % 2] + ".wav", "9", text, "isan"] for i, text in enumerate(sentences))]
    write_text_file("c/validated.tsv", "".join("\t".join(line) + "\n" for line in lines))
    write_text_file("c/dev.tsv", "".join("\t".join(line) + "\n" for line in lines[:3]))
    expected = [(text, "s1", "isan") for text in [*sentences[:4], 'She said "no".']]
    assert read_fields("c", "text", "speaker", "dialect") == expected
    assert read_fields("c", "text", "speaker", "dialect", subset="dev") == expected[:2]


def test_kaldi():
    write_text_file("c/data/train/wav.scp", "ra clips/a.wav\nrb clips/b.wav\n")
    write_text_file("c/data/train/segments", "u1 ra 0.5 -1\nu2 rb 1 3.005\n")
    write_text_file("c/data/train/text", "u2\tน้ำ\nu1 one, two\n")
    write_text_file("c/data/train/utt2spk", "u1 s\nu2 s\n")
    assert read_fields("c/data/train") == EXPECTED
    assert not harken.convert_corpus("c/data/train", "out.jsonl").problems
    assert read_fields("out.jsonl", "id", "offset", "duration", "speaker") == [("u1", 0.5, 1.5, "s"), ("u2", 1, 2, "s")]
    assert [sum(map(len, u.recording().blocks())) for u in harken.read_corpus("c/data/train")] == [24_000, 32_000]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["kaldi", "lhotse"])
def test_a_command_runs_only_when_asked(cli, tiny, kind):
    program = "import sys; open('ran', 'w'); sys.stdout.buffer.write(open('c/clips/a.wav', 'rb').read())"
    command = shlex.join([sys.executable, "-c", program])
    if kind == "kaldi":
        write_text_file("k/wav.scp", f"u1 {command} |\n")
        write_text_file("k/text", "u1 one\n")
    else:
        recording = {"id": "r", "sources": [{"type": "command", "channels": [0], "source": command}], "duration": 2}
        supervision = {"id": "u1", "start": 0, "duration": 2, "text": "one"}
        write_text_file(
            "k/cuts.jsonl", json.dumps(supervision | {"supervisions": [supervision], "recording": recording})
        )
    commands = [["data", "check"], ["data", "convert", "-o", "out.jsonl"], ["transcribe", "-m", tiny]]
    for words in commands:
        status, output, messages = cli(*words, "k")
        assert status == 1
        assert "--allow-commands" in output + messages
    assert cli("score", "k", write_text_file("hyp.txt", "u1 one"))[1].startswith("Word error rate 0.00%")
    assert not Path("ran").exists()
    assert [cli(*words, "k", "--allow-commands")[0] for words in commands] == [0, 0, 0]
    assert read_fields("out.jsonl", "id", "duration") == [("u1", 2)]


def test_librispeech():
    Path("c/train-clean/19").mkdir(parents=True)
    Path("c/clips").rename("c/train-clean/19/198")
    Path("c/train-clean/19/198/a.wav").rename("c/train-clean/19/198/19-198-0000.flac")
    write_text_file("c/train-clean/19/198/19-198.trans.txt", "19-198-0000 ONE TWO\n")
    assert read_fields("c", "id", "text", "speaker", subset="train-clean") == [("19-198-0000", "ONE TWO", "19")]
    with pytest.raises(harken.UsageError, match="it has train-clean"):
        read_fields("c", subset="dev")


def test_gigaspeech():
    def segment(number, text, *subsets):
        times = {"begin_time": number, "end_time": number + 0.9}
        return {"sid": f"S{number}", "speaker": "N/A", "text_tn": text, "subsets": subsets, **times}

    segments = [
        segment(0, "SO <COMMA> WHY <QUESTIONMARK>", "{XL}", "{XS}"),
        segment(1, "<MUSIC>", "{XL}"),
        segment(2, "NO", "{XL}"),
    ]
    document = {"dataset": "GigaSpeech", "version": "v1.0.0", "audios": [{"path": "clips/b.wav", "segments": segments}]}
    write_text_file("c/GigaSpeech.json", json.dumps(document, indent=4))
    assert read_fields("c", "id", "text", "offset", "duration", "speaker") == [
        ("S0", "SO, WHY?", 0, 0.9, None),
        ("S2", "NO", 2, 0.9, None),
    ]
    assert read_fields("c/GigaSpeech.json", "id", subset="xs") == [("S0",)]


def test_hugging_face_audio_folders():
    Path("c/clips").rename("c/train")
    Path("c/test").mkdir()
    Path("c/train/b.wav").rename("c/test/b.wav")
    write_text_file("c/train/metadata.jsonl", '{"speech_file_name": "a.wav", "transcription": "one, two"}')
    pyarrow.parquet.write_table(pyarrow.table({"file_name": ["b.wav"], "sentence": ["น้ำ"]}), "c/test/metadata.parquet")
    assert sorted(read_fields("c")) == EXPECTED
    assert read_fields("c", subset="test") == EXPECTED[1:]


def test_transcripts_beside_the_audio():
    write_text_file("c/clips/A.TXT", "\ufeffone,\r\ntwo\r\n")
    write_text_file(
        "c/clips/b.srt", "1\n00:00:00,500 --> 00:00:01,000\n<i>น้ำ</i>\nnext\n\n2\n00:00:02,000 --> 00:00:03,000\n42\n"
    )
    expected = [("one, two", None, None), ("น้ำ next", 0.5, 0.5), ("42", 2, 1)]
    assert read_fields("c", "text", "offset", "duration") == expected
    Path("c/clips/b.srt").unlink()
    write_text_file(
        "c/clips/b.vtt",
        "WEBVTT\n\nfirst\n00:00.500 --> 00:01.000 align:start\n<v Ann>น้ำ next\n\nNOTE hm\n\n"
        "second\n00:02.000 --> 00:03.000\n42\n",
    )
    assert read_fields("c", "text", "offset", "duration") == expected


def test_textgrids():
    def save(**tiers):
        grid = textgrid.Textgrid()
        for name, entries in tiers.items():
            grid.addTier(textgrid.IntervalTier(name, entries, 0, 2))
        grid.save("c/clips/a.TextGrid", "long_textgrid", True)
        write_text_file(
            "c/clips/a.TextGrid", Path("c/clips/a.TextGrid").read_text("utf-8"), "utf-16"
        )  # As Praat saves Thai.

    Path("c/clips/b.wav").unlink()
    save(Ann=[(1, 2, "น้ำ")], Bo=[(0, 1, "one")], words=[(0, 1, "one")])
    assert read_fields("c", "text", "offset", "speaker") == [("one", 0, "Bo"), ("น้ำ", 1, "Ann")]
    save(thai=[(1, 2, "น้ำ")], english=[(1, 2, "water")])
    assert "--text-column" in read_errors("c")[0]
    assert read_fields("c", "text", "speaker", text_column="Thai") == [("น้ำ", None)]


def test_fields_from_file_names():
    Path("c/clips/a.wav").rename("c/clips/train_sylhet (12).wav")
    for pattern in ("{speaker}/*_{dialect} (*)", r"(?P<speaker>\w+)/train_(?P<dialect>\w+)"):
        bad, good = harken.read_corpus("c", name_pattern=pattern)
        assert (good.speaker, good.dialect) == ("clips", "sylhet")
        assert "does not fit the pattern" in str(bad)


def test_a_folder_with_two_lists_is_ambiguous_unless_they_are_splits():
    write_text_file("c/train.csv", "file,text\na.wav,x\n")
    with gzip.open("c/test.jsonl.gz", "wt") as file:
        file.write('{"audio_filepath": "clips/b.wav", "text": "y"}')
    assert read_fields("c") == [("b.wav", "y"), ("a.wav", "x")]
    write_text_file("c/final.csv", "file,text\na.wav,x\n")
    with pytest.raises(harken.InputError, match="several lists"):
        read_fields("c")


@pytest.mark.slow
def test_transcribing_a_folder_misses_no_recording(cli, tiny):
    write_text_file("c/list.csv", "file,text\nb.wav,x\n")
    rows = map(json.loads, cli("transcribe", "-m", tiny, "c", "-f", "jsonl")[1].splitlines())
    assert [row.get("text") for row in rows] == ["x", None]
    Path("c/list.csv").unlink()
    write_text_file("c/clips/b.srt", "1\n00:00:00,500 --> 00:00:01,000\nx\n")
    cli("transcribe", "-m", tiny, "c", "-o", "out")
    assert sorted(path.name for path in Path("out/clips").glob("[!.]*")) == ["a.txt", "b.txt"]


def test_real_manifests(data):
    assert harken.score_files(data / "manifests/kaldi", data / "manifests/lhotse/supervisions.jsonl.gz").errors == 0
    assert (
        harken.score_files(data / "manifests/kaldi/text", data / "manifests/lhotse/recordings.jsonl.gz").utterances
        == 38
    )
    listed = read_fields(data / "librispeech-other/test.jsonl", "id", "text", "speaker")
    assert read_fields(data / "librispeech-other/1688", "id", "text", "speaker") == [
        row for row in listed if row[2] == "1688"
    ]
