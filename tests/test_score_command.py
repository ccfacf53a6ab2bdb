"""`harken score`: the files that it reads, and what it reports."""

import base64
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harken.audio.recording import Recording
from support.media import write

REFERENCES = {"u1": "the cat sat", "u2": "on the mat", "u3": "all day"}
HYPOTHESES = {"u1": "the cat sang", "u2": "on mat", "u3": "all day long"}
FORMS = {
    "kaldi.txt": ("", "{name} {text}"),
    "tabs.tsv": ("", "{name}\t{text}"),
    "sclite.trn": ("", "{text} ({name})"),
    "sclite.txt": ("", "{text} ({name})"),
    "header.tsv": ("ID\tTranscript\n", "{name}\t{text}"),
    "bare.csv": ("", "{name},{text}"),
    "excel.csv": ("\ufeffMy results\n\nFile Name;Text\n", "{name}.wav;{text}\r"),
    "nemo.jsonl": ("", '{{"audio_filepath": "/data/{name}.flac", "text": "{text}"}}'),
}


def save(name, texts, form):
    header, row = FORMS[form]
    Path(name + form).write_text(header + "".join(row.format(name=n, text=t) + "\n" for n, t in texts), "utf-8")
    return name + form


@pytest.fixture
def score(cli):
    def run(*arguments):
        status, output, messages = cli("score", *arguments, "--json")
        assert status == 0, messages
        return json.loads(output)

    return run


def totals(result):
    return [result[name] for name in ("reference_length", "substitutions", "deletions", "insertions")]


@pytest.mark.parametrize("ours", FORMS)
@pytest.mark.parametrize("theirs", FORMS)
def test_any_two_forms_pair_by_id(score, ours, theirs):
    files = save("ref-", REFERENCES.items(), ours), save("hyp-", reversed(HYPOTHESES.items()), theirs)
    assert totals(score(*files)) == [8, 1, 1, 1]


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("the cat\nsat down\n", "the cat\nsat up", [4, 1, 0, 0]),
        ("the cat\n\nsat down\n", "the cat\nthank you\n\n", [4, 0, 2, 2]),
        ("the cat\n\nsat down\n\n\n", "the cat\nsat up\n", [4, 1, 0, 0]),
        ("the cat\nsat down\n\n\n", "the cat\n\n", [4, 0, 2, 0]),
        ("the cat sat down\n", "The cat.\nSat up.\n", [4, 1, 0, 0]),
        ("\nyes\n", "thank you\nyes\n", [1, 0, 0, 2]),
        ("the cat\n", "", [2, 0, 2, 0]),
        ("3 9 4\n1 2\n7 7\n", "3 9 5\n1 2\n7 7\n", [7, 1, 0, 0]),
        ("1984 was cold\n", "1984 was gold\n", [3, 1, 0, 0]),
        ("one a\ntwo b\nthree c\n", "three c\ntwo b\none x\n", [3, 1, 0, 0]),
        ("u1 a b\nu2 c\n", "u1\nu2 c\n", [3, 0, 2, 0]),
        ("u1 a b\nu2 c\n", "", [3, 0, 3, 0]),
        ("intro.wav a b\nend.wav c\n", "intro.wav a x\nend.wav c\n", [3, 1, 0, 0]),
        ("take 1.wav|a b\ntake 2.wav|c\n", "take 1.wav|a x\ntake 2.wav|c\n", [3, 1, 0, 0]),
        ('u1\t"open\nu2\ttext\n', 'u1\topen"\nu2\ttext\n', [2, 0, 0, 0]),
    ],
)
def test_text_files(score, reference, hypothesis, expected):
    Path("ref.txt").write_text(reference)
    Path("hyp.txt").write_text(hypothesis)
    assert totals(score("ref.txt", "hyp.txt")) == expected


def test_missing_and_extra_ids_are_reported(cli):
    files = (
        save("r", REFERENCES.items(), "kaldi.txt"),
        save("h", [("u3", "all day"), ("u1", "the cat sat"), ("u9", "x")], "tabs.tsv"),
    )
    status, output, messages = cli("score", *files, "--json")
    assert (status, totals(json.loads(output))) == (0, [8, 0, 3, 0])
    assert re.search(r"no hypothesis.*u2.*\n.*no reference.*u9", messages)


def test_equal_file_names_in_two_folders(score):
    Path("ref.csv").write_text("file,text\na/1.wav,yes\nb/1.wav,no\n")
    Path("hyp.csv").write_text("file,prediction\n/data/b/1.wav,no\n/data/a/1.wav,yes\n")
    assert totals(score("ref.csv", "hyp.csv")) == [2, 0, 0, 0]


@pytest.mark.parametrize(
    ("reference", "hypothesis", "cause"),
    [
        ("a b\nc d\ne f\n", "a b\nc d\n", "has 3 lines but hyp.txt has 2"),
        ("u1 a\nu2 b\nu1 c\n", "u1 a\nu2 b\n", "ref.txt:3: the id u1 is also on line 1"),
        ("u1 a\nu2 b\n", "v1 a\nv2 b\n", "share no ids"),
        ("u1\ts1\ta\n", "u1\ta\n", "ref.txt:1: has more than two columns"),
    ],
)
def test_files_that_cannot_be_paired(cli, reference, hypothesis, cause):
    Path("ref.txt").write_text(reference)
    Path("hyp.txt").write_text(hypothesis)
    status, output, messages = cli("score", "ref.txt", "hyp.txt")
    assert (status, output) == (1, "") and cause in messages


@pytest.fixture
def results(cli, speech):
    write("audio/north_1.wav", speech[:48_000])
    rows = [
        {"audio_filepath": "north_1.wav", "offset": 1, "duration": 1.5, "text": "a <b c", "pred_text": "a <script>x"},
        {"audio_filepath": "north_2.wav", "text": "ผมไปโรงเรียน", "pred_text": "ผมไปโรงเรียน"},
        {"audio_filepath": "south_1.wav", "text": "d e", "pred_text": "d c"},
    ]
    rows = [row | {"Age Group": "<i>" if i else "old", "other": row["text"]} for i, row in enumerate(rows)]
    Path("out.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "out.jsonl"


def test_breakdowns_and_a_second_system(score, results):
    result = score(
        results, "--by", "age_group", "--by", "dialect", "--name-pattern", "{dialect}_*", "--compare-column", "other"
    )
    assert {name: group["errors"] for name, group in result["by"]["age_group"].items()} == {"<i>": 1, "old": 2}
    assert {name: group["reference_length"] for name, group in result["by"]["dialect"].items()} == {
        "north": 6,
        "south": 2,
    }
    assert result["comparison"]["difference"] == -result["error_rate"] == -37.5
    assert result["comparison"]["p_value"] == pytest.approx(0.5, abs=0.02)
    assert result["sentence_error_rate"] == pytest.approx(200 / 3)
    assert {"reference": "e", "hypothesis": "c", "count": 1} in result["confusions"]
    assert (result["segmenter"], result["normalizer"]) == ("newmm", "thai") and "pythainlp" in result["versions"]


def test_the_table(cli, results):
    output = cli("score", results)[1]
    assert output.startswith("Word error rate 37.50%: 3 errors in 8 words\n")
    assert "REF d e\nHYP d c\n      S\n" in output


def test_the_page_holds_its_audio_and_keeps_text_as_text(cli, results):
    assert cli("score", results, "--normalize", "none", "--by", "Age Group", "--report", "r.html")[0] == 0
    page = Path("r.html").read_text("utf-8")
    assert "&lt;script&gt;x" in page and "&lt;i&gt;" in page and "<script" not in page
    (source,) = re.findall(r'(?:src|href)="([^"]*)"', page)
    clip = Recording(base64.b64decode(source.removeprefix("data:audio/mpeg;base64,")))
    assert sum(map(len, clip.blocks())) == pytest.approx(24_000, rel=0.1)
    assert cli("score", results, "--report", results)[0] == 2


@pytest.mark.parametrize("output", ["out", "out.jsonl", "out.ctm"])
def test_what_transcribe_writes_can_be_scored(cli, score, parakeet, speech, output):
    write("in/a.wav", speech[:56_000])
    write("in/b.wav", speech[56_000:132_000])
    Path("list.csv").write_text(
        "Clip,Said\nb.wav,Nobody on board seemed to mind\na.wav,the evening train left the station\n"
    )
    assert cli("transcribe", "list.csv", "--text-column", "said", "-o", output)[0] == 0
    assert totals(score("list.csv", output, "--ref-column", "said")) == [12, 1, 0, 12]
    if output == "out.jsonl":
        assert totals(score(output)) == [12, 1, 0, 12]


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "score out.jsonl --report r.html",
        "data check out.jsonl",
        "data convert out.jsonl -o a.jsonl",
        "data split out.jsonl -o s",
    ],
)
def test_torch_is_not_imported(results, command):
    result = subprocess.run([sys.executable, "-X", "importtime", "-m", "harken", *command.split()], capture_output=True)
    assert b"harken.corpus.layouts" in result.stderr and b"Traceback" not in result.stderr
    assert not re.search(rb"\| +torch\b", result.stderr)


@pytest.mark.parametrize("line", ["{},{}", "{};{}", "{}|{}", '"{}"\t"{}"', '{},"{}"'])
def test_ids_and_texts_with_another_separator(cli, line):
    Path("ref.txt").write_text("\n".join(line.format(*row) for row in [("a-1", "one, two"), ("a-2", "three")]))
    Path("hyp.txt").write_text("a-2 three\na-1 one too\n")
    result = json.loads(cli("score", "ref.txt", "hyp.txt", "--json")[1])
    assert (result["errors"], result["reference_length"]) == (1, 3)


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("sentence\ttranscription", "--hyp-column transcription"),
        ("gold\tText", "--ref-column gold --hyp-column text"),
        ("text\twhisper", "--hyp-column whisper"),
        ("sentence\tprediction", ""),
    ],
)
def test_hypotheses_are_never_their_own_references(score, header, options):
    Path("both.tsv").write_text(f"{header}\ttranscript\nthe cat sat\tthe cat\tthe\n")
    result = score("both.tsv", *options.split(), "--compare-column", "transcript")
    assert (totals(result), result["comparison"]["other"]["errors"]) == ([3, 0, 1, 0], 2)


def test_a_copy_of_the_references_is_not_taken_for_hypotheses(cli):
    Path("hyp.csv").write_text("id,reference,transcription\nu1,the cat sat,a dog\n")
    status, _, messages = cli("score", save("ref-", REFERENCES.items(), "kaldi.txt"), "hyp.csv")
    assert status == 2 and "--hyp-column" in messages


@pytest.mark.parametrize("option", ["--id-column", "--audio-column"])
@pytest.mark.parametrize("column", ["text", "whisper"])
def test_unusual_columns_in_both_sheets(score, option, column):
    Path("ref.csv").write_text("Name,text\na,the cat\nb,sat down\n")
    Path("hyp.csv").write_text(f"Name,{column}\nb,sat up\na,the cat\n")
    named = ["--hyp-column", column] * (column != "text")
    assert totals(score("ref.csv", "hyp.csv", option, "Name", *named)) == [4, 1, 0, 0]


def test_a_legacy_sheet_against_json(score):
    Path("ref.csv").write_text("file,text\na.wav,café crème\n", "cp1252")
    Path("hyp.jsonl").write_text('{"audio_filepath": "a.wav", "pred_text": "café crème"}', "utf-8")
    assert totals(score("ref.csv", "hyp.jsonl", "--encoding", "cp1252")) == [2, 0, 0, 0]


def test_pairing_a_sheet_by_order_is_announced(cli):
    Path("hyp.csv").write_text("Name,text\nu3,all day\nu2,on the mat\nu1,the cat sat\n")
    status, _, messages = cli("score", save("ref-", REFERENCES.items(), "kaldi.txt"), "hyp.csv")
    assert status == 0 and "hyp.csv: has no column of ids" in messages


@pytest.mark.parametrize("options", [[], ["--layout", "lines"]])
def test_score_prose_with_column_names_is_text(score, options):
    sentence = "The model takes images, audio, text, and video."
    Path("ref.txt").write_text(f"the morning train left\n{sentence}\nnobody seemed to mind\n")
    Path("hyp.txt").write_text(f"the morning rain left\n{sentence}\nnobody seem to mind\n", "utf-16")
    assert totals(score("ref.txt", "hyp.txt", *options)) == [16, 2, 0, 0]


def test_score_explicit_layout_overrides_header(score):
    Path("ref.txt").write_text("id,text\nu1,a\n")
    assert totals(score("ref.txt", "ref.txt", "--layout", "lines")) == [4, 0, 0, 0]


def test_score_no_reference_words_fails(cli):
    Path("ref.txt").write_text("\n")
    Path("hyp.txt").write_text("thank you\n")
    status, output, messages = cli("score", "ref.txt", "hyp.txt")
    assert (status, output) == (1, "")
    assert "ref.txt: the references have no words" in messages


def test_score_output_has_grammatical_counts(cli):
    Path("ref.txt").write_text("a\n")
    Path("hyp.txt").write_text("b c\n")
    assert cli("score", "ref.txt", "hyp.txt")[1].count(": 2 errors in 1 word\n") == 2


@pytest.mark.parametrize("command", ["score a.txt a.txt --report out", "lm a.txt -o out"])
def test_foreign_output_is_replaced_only_with_overwrite(cli, command):
    Path("a.txt").write_text("a b\n")
    Path("out").write_text("mine")
    assert cli(*command.split())[:2] == (1, "")
    assert Path("out").read_text() == "mine"
    assert cli(*command.split(), "--overwrite")[0] == 0
    assert cli(*command.split())[0] == 0


def test_punctuate_dash_reads_standard_input(cli, monkeypatch):
    monkeypatch.setattr("harken.recognize.punctuating.punctuate", lambda lines, *_: lines)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO("é a\nb\n".encode("utf-16")))))
    assert cli("punctuate", "-", "-m", "unused")[:2] == (0, "é a\nb\n")


@pytest.mark.parametrize("ids", [("", ""), ("utt1 ", "utt2 ")])
def test_score_first_word_with_tone_number_is_not_an_id(cli, ids):
    Path("ref.txt").write_text(f"{ids[0]}nei5 hou2\n{ids[1]}do1 ze6\n")
    Path("hyp.txt").write_text(f"{ids[0]}nei4 hou2\n{ids[1]}do1 ze6\n")
    result = json.loads(cli("score", "ref.txt", "hyp.txt", "--json")[1])
    assert (result["errors"], result["reference_length"]) == (1, 4)
