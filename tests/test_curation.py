"""Row validation, overlap between sets, and the output rules of `data check`, `split` and `filter`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import harken
from harken.corpus.problems import summarize_problems
from harken.errors import InputError, ModelError, RowError
from support.media import write

SET_NAMES = ("train", "dev", "test")
TINY_MODEL = ("-m", Path(__file__).parent / "released" / "model-3", "--precision", "fp32", "--threads", "1")


def write_noise(path, seed, seconds=1.0, codec="pcm_s16le"):
    samples = np.random.default_rng(seed).integers(-3000, 3000, round(16_000 * seconds)) / 32768
    return write(path, samples, codec)


def write_rows(rows, path="corpus.jsonl"):
    """Write a manifest of `rows`, with distinct audio and text for each row that has none."""
    lines = []
    for index, row in enumerate(rows):
        audio = row.get("audio_filepath") or write_noise(f"{Path(path).stem}-{index}.wav", [index, *path.encode()])
        lines.append(
            json.dumps({"id": f"{Path(path).stem}-{index}", "text": f"row {index}", "audio_filepath": audio} | row)
        )
    Path(path).write_text("\n".join(lines) + "\n")
    return path


def list_problems(corpus):
    return [(problem.line, problem.kind) for problem in harken.check_corpus(corpus).problems]


def read_sets(directory="out"):
    return {name: list(harken.read_corpus(f"{directory}/{name}.jsonl")) for name in SET_NAMES}


def read_files(directory="out"):
    return {path.name: path.read_bytes() for path in Path(directory).glob("*.jsonl")}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


ENGLISH = ["nobody on board", "the train was late"]


@pytest.mark.parametrize(
    ("text", "language", "other_texts"),
    [
        ("n/a", "es", []),
        ("NaN", "ht", []),
        ("[todo]", "es", []),
        ("#REF!", None, []),
        ("TODO: transcribe", "en", []),
        ("(blank)", None, []),
        ("todo", None, ENGLISH),
        ("TODO", "en", ["my todo list"]),
        ("NA", None, ENGLISH),
        ("null", "fr", []),
        ("None", None, ["ไปกินข้าว"]),
        ("todo", None, ["one", "two", "three"]),
    ],
)
def test_check_placeholder_is_reported(text, language, other_texts):
    corpus = write_rows({"text": row_text, "language": language} for row_text in [text, *other_texts])
    assert list_problems(corpus) == [(1, "placeholder text")]


@pytest.mark.parametrize(
    ("text", "language", "other_texts"),
    [
        ("todo", "es", []),
        ("Todo.", "pt-BR", []),
        ("null", "German", []),
        ("nan", "ht", []),
        ("na", "iba", ENGLISH),
        ("[na]", None, ENGLISH),
        ("none", None, ENGLISH),
        ("nil", "en", []),
        ("todo", None, ["el niño está en la casa", "no hay más que los dos"]),
        ("nan", None, ["aku nan makai"]),
        ("null", None, ["eins", "zwei", "drei"]),
    ],
)
def test_check_word_of_the_language_is_not_a_placeholder(text, language, other_texts):
    findings = harken.check_corpus(write_rows({"text": row, "language": language} for row in [text, *other_texts]))
    assert findings.rows == 1 + len(other_texts)
    assert findings.problems == []


def test_check_split_column_with_shared_speaker_is_a_problem(cli):
    speakers_and_sets = [("Ann", "train"), ("bob", "train"), ("ann", "Validation"), ("ann", "dev"), ("cy", "test")]
    corpus = write_rows({"speaker": speaker, "Split": name} for speaker, name in speakers_and_sets)
    status, output, _ = cli("data", "check", corpus)
    assert status == 1
    assert "corpus.jsonl:3: the speaker ann in dev is also in train, on line 1" in output
    assert "Problems: 1 shared speaker\n" in output


def test_check_set_manifests_with_copied_audio_is_a_problem():
    write_rows([{}, {}], "train.jsonl")
    write_rows([{"audio_filepath": shutil.copy("train-1.wav", "copy.wav")}], "test.jsonl")
    assert list_problems(".") == [(2, "shared audio")]


@pytest.mark.parametrize(("offset", "channel", "expected"), [(1.5, 0, [(2, "shared audio")]), (2.8, 0, []), (1, 1, [])])
def test_check_spans_of_one_file_are_shared_only_if_they_overlap(offset, channel, expected):
    audio = write("call.wav", np.random.default_rng(0).uniform(-0.1, 0.1, (80_000, 2)))
    rows = [{"offset": 1, "channel_selector": 0, "split": "train"}]
    rows += [{"offset": offset, "channel_selector": channel, "split": "test"}]
    assert list_problems(write_rows(row | {"audio_filepath": audio, "duration": 2} for row in rows)) == expected


def test_check_frequent_problem_is_printed_once_and_listed_in_full(cli):
    corpus = write_rows([*({"audio_filepath": f"gone/{index}.flac"} for index in range(671)), {"text": "n/a"}])
    output = cli("data", "check", corpus, "--report", "report.html")[1]
    (summary,) = [line for line in output.splitlines() if "gone/" in line]
    assert "671 rows" in summary
    assert "--audio-dir" in summary
    assert "corpus.jsonl:672: " in output
    assert len(json.loads(cli("data", "check", corpus, "--json")[1])["problems"]) == 672
    assert "gone/670.flac" in Path("report.html").read_text("utf-8")


def test_summarize_problems_few_rows_are_each_listed():
    problems = [RowError("a.csv", line, "bad time", f"cause {line}") for line in range(1, 11)]
    assert summarize_problems(problems) == [f"a.csv:{line}: cause {line}" for line in range(1, 11)]


def test_check_report_foreign_file_requires_overwrite(cli):
    command = ("data", "check", write_rows([{}]), "--report", "report.html")
    Path("report.html").write_text("notes")
    assert cli(*command)[0] == 1
    assert Path("report.html").read_text() == "notes"
    assert cli(*command, "--overwrite")[0] == 0
    assert cli(*command)[0] == 0


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"speaker": "ann"}] * 12, "would share 1 speaker\n"),
        ([{"speaker": index % 2} for index in range(12)], "would share"),
        (
            [{"speaker": i, "dialect": "north" if i else "south"} for i in range(12)],
            "south is missing from dev and test",
        ),
    ],
)
def test_split_unavoidable_leak_requires_allow_overlap(cli, rows, cause):
    status, _, messages = cli("data", "split", write_rows(rows), "-o", "out")
    assert status == 1
    assert cause in messages
    assert "--allow-overlap" in messages
    assert not Path("out").exists()
    assert cli("data", "split", "corpus.jsonl", "-o", "out", "--allow-overlap")[0] == 0
    assert sum(map(len, read_sets().values())) == 12


def test_split_only_copies_of_one_recording_is_rejected():
    write_noise("original.wav", 0)
    rows = [{"speaker": index, "audio_filepath": shutil.copy("original.wav", f"{index}.wav")} for index in range(12)]
    with pytest.raises(InputError, match=r"would share copies of 1 recording \(dialect south\);"):
        harken.split_corpus(write_rows(row | {"dialect": "south"} for row in rows), "out")


def test_split_one_file_for_all_texts_is_reported():
    audio = write_noise("stub.wav", 0)
    split = harken.split_corpus(write_rows({"speaker": index, "audio_filepath": audio} for index in range(12)), "out")
    (warning,) = split.warnings
    assert "every row names all of" in warning


@pytest.mark.parametrize(("suffix", "codec"), [("wav", "pcm_s16le"), ("flac", "flac")])
def test_split_copies_under_other_speakers_stay_in_one_set(suffix, codec):
    rows = [{"speaker": f"a{i}", "audio_filepath": write_noise(f"a{i}.wav", i), "origin": i} for i in range(10)]
    for index in range(10):
        audio = write_noise(f"b{index}.{suffix}", index, codec=codec)
        rows.append({"speaker": f"b{index}", "audio_filepath": audio, "origin": index})
    split = harken.split_corpus(write_rows(rows), "out")
    origins = [{utterance.row.fields["origin"] for utterance in members} for members in read_sets().values()]
    assert sorted(map(len, origins)) == [1, 1, 8]
    assert split.duplicate_rows == 10


def test_split_small_dialect_is_in_every_set():
    rows = [{"speaker": index, "dialect": "south" if index < 3 else "north"} for index in range(23)]
    harken.split_corpus(write_rows(rows), "out")
    dialects = [{utterance.dialect for utterance in members} for members in read_sets().values()]
    assert dialects == [{"north", "south"}] * 3


def test_split_output_with_earlier_set_column_passes_check():
    rows = [{"speaker": index // 2, "split": SET_NAMES[index % 3]} for index in range(20)]
    harken.split_corpus(write_rows(rows), "out")
    findings = harken.check_corpus("out")
    assert findings.rows == 20
    assert findings.problems == []


def test_split_existing_split_changes_only_with_overwrite(cli):
    command = ("data", "split", write_rows({"speaker": index} for index in range(20)), "-o", "out")
    assert cli(*command)[0] == 0
    first_split = read_files()
    Path("out/.harken-journal").unlink()
    assert cli(*command)[0] == 0
    status, _, messages = cli(*command, "--seed", "1")
    assert status == 1
    assert "--overwrite" in messages
    assert read_files() == first_split
    assert cli(*command, "--seed", "1", "--overwrite")[0] == 0
    assert read_files() != first_split


def test_split_foreign_manifest_prevents_all_output(cli):
    Path("out").mkdir()
    Path("out/test.jsonl").write_text("notes")
    assert cli("data", "split", write_rows({"speaker": index} for index in range(10)), "-o", "out")[0] == 1
    assert read_files() == {"test.jsonl": b"notes"}


def test_filter_foreign_output_requires_overwrite(cli):
    command = (
        "data",
        "filter",
        write_rows([{}, {"text": "..."}]),
        "-o",
        "kept.jsonl",
        "--max-wer",
        "9999",
        *TINY_MODEL,
    )
    Path("kept.jsonl").write_text("notes")
    assert cli(*command)[0] == 1
    assert Path("kept.jsonl").read_text() == "notes"
    assert cli(*command, "--overwrite")[0] == 0
    assert len(list(harken.read_corpus("kept.jsonl"))) == 2


def test_filter_truncated_audio_is_reported(cli):
    audio = Path(write_noise("truncated.flac", 0, seconds=4, codec="flac"))
    audio.write_bytes(audio.read_bytes()[: audio.stat().st_size // 2])
    messages = cli("data", "filter", write_rows([{"audio_filepath": str(audio)}]), *TINY_MODEL)[2]
    assert "corpus.jsonl:1: truncated.flac: " in messages


def test_filter_model_failure_is_not_unreadable_audio(monkeypatch):
    from harken.recognize.filtering import Recognizer, filter_corpus

    monkeypatch.setattr(Recognizer, "run", lambda self, requests: (ModelError("no weights") for _ in requests))
    result = filter_corpus(write_rows([{}]), model=str(TINY_MODEL[1]), precision="fp32")
    assert [(problem.kind, problem.cause) for problem in result.problems] == [("failed transcription", "no weights")]


@pytest.mark.parametrize("column", ["speaker", "Participant", "Speaker Code"])
@pytest.mark.parametrize("names", [("Jos\u00e9", "Jose\u0301"), ("12", "12.0")])
def test_check_speaker_in_two_spellings_is_shared(column, names):
    corpus = write_rows({column: name, "split": split} for name, split in zip(names, ("train", "test"), strict=True))
    assert [kind for _, kind in list_problems(corpus)] == ["shared speaker"]


def test_split_some_blank_speakers_warns_with_their_count():
    corpus = write_rows({"speaker": speaker} for speaker in ("ann", "", "bo", "", "cy"))
    warnings = harken.split_corpus(corpus, "sets").warnings
    assert warnings == ["the speaker of 2 rows is unknown, so the sets may share voices"]
