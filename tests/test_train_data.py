"""The checks that `harken train` applies to its corpora, and the dev subset that it validates on."""

import json
import re
import time
from pathlib import Path

import numpy as np
import pytest
import tokenizers

import harken
from harken.options import CorpusOptions
from harken.recognize.recognizer import Recognizer
from harken.training.batches import Batches
from harken.training.prepare import CorpusChecker
from support.media import write
from support.tiny import make_checkpoint
from support.training import build_command, read_result, select_last_snapshot, write_corpus, write_jsonl

TONAL_TEXTS = ["ma˥ ka'", "ta˩ ŋɛ=ku", "undang-undang, ma˥!", "ka˩, [noise] ta˥˩"]


@pytest.fixture
def trained_examples(monkeypatch):
    """The examples of the last run's first corpus, with the tokens of each."""
    examples = []
    original_init = Batches.__init__

    def record_examples(batches, corpora, noise, model, tokens, *arguments):
        selected = [corpora[0].at(byte_offset) for byte_offset in corpora[0].index[:, 0]]
        examples[:] = [(example, tokens(example)) for example in selected]
        original_init(batches, corpora, noise, model, tokens, *arguments)

    monkeypatch.setattr(Batches, "__init__", record_examples)
    return examples


def test_train_skips_rows_that_data_check_rejects(cli, speech, trained_examples):
    rows = write_corpus(speech, ["n/a", "todo", "a few minutes late", "nobody on board"])
    write("whole.flac", speech, "flac")
    Path("cut.flac").write_bytes(Path("whole.flac").read_bytes()[:25_000])
    write("silent.wav", np.zeros(16_000))
    write("short.wav", speech[:9000])
    rows += [{"audio_filepath": name, "text": "the train"} for name in ("cut.flac", "silent.wav", "2.wav")]
    write_jsonl("a.jsonl", [*rows, {"audio_filepath": "short.wav", "text": "the train", "duration": 5}])
    status, output, messages = cli(*build_command("steps=1"))
    assert status == 0
    assert "after 1 step, " in output
    assert [example.line for example, _ in trained_examples] == [3, 4]
    rejected_lines = {problem.line for problem in harken.check_corpus("a.jsonl").problems}
    assert rejected_lines == {1, 2, 5, 6, 7, 8}
    assert set(map(int, re.findall(r"harken: a\.jsonl:(\d+): ", messages))) == rejected_lines
    assert "a.jsonl:5: damaged audio (cut.flac)\n" in Path("out/training/left-out.txt").read_text()
    assert "every dev row is also in the training set" in messages
    assert "every dev row is also in the training set" in Path("out/README.md").read_text()


def test_checker_excludes_dev_copies_of_training_audio(cli, speech):
    rows = [row | {"speaker": "ann"} for row in write_corpus(speech)]
    Path("copy.wav").write_bytes(Path("0.wav").read_bytes())
    write_jsonl("train.jsonl", rows[:2])
    write_jsonl("dev.jsonl", [rows[0] | {"audio_filepath": "copy.wav"}, *rows[2:]])
    checker = CorpusChecker(CorpusOptions(), Path("audio"), float("inf"))
    assert len(list(checker.read_training_rows("train.jsonl"))) == 2
    assert [utterance.id for utterance in checker.read_dev_rows("dev.jsonl")] == ["2", "3"]
    assert [row.format_public_line() for row in checker.report.skipped_rows] == ["dev.jsonl:1: shared audio (copy.wav)"]
    audio_note, speaker_note = checker.report.notes
    assert "excludes 1 row " in audio_note
    assert "shares 1 speaker " in speaker_note


def test_checker_held_out_dev_has_no_notes_and_deadline_loses_no_row(cli, speech):
    rows = write_corpus(speech)
    write_jsonl("train.jsonl", rows[:3])
    write_jsonl("dev.jsonl", rows[3:])
    checker = CorpusChecker(CorpusOptions(), Path("audio"), decode_deadline=0)
    assert [utterance.id for utterance in checker.read_training_rows("train.jsonl")] == ["0", "1", "2"]
    assert len(checker.read_dev_rows("dev.jsonl")) == 1
    assert checker.report.notes == []


@pytest.mark.slow
@pytest.mark.parametrize("units", ["characters", "bpe", "unigram"])
def test_train_keeps_tone_letters_and_lists_removed_characters(cli, speech, trained_examples, units):
    write_corpus(speech, TONAL_TEXTS)
    messages = cli(*build_command("steps=1", f"units.kind={units}"))[2]
    tokenizer = tokenizers.Tokenizer.from_file("out/tokenizer.json")
    labels = ["".join(map(tokenizer.id_to_token, tokens)).replace("▁", " ").strip() for _, tokens in trained_examples]
    assert labels == ["ma˥ ka'", "ta˩ ŋɛ=ku", "undang-undang ma˥", "ka˩ ta˥˩"]
    assert 'with their counts: "," (U+002C) 2; "!" (U+0021) 1; "[noise]" 1\n' in messages


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ctc", "wav2vec2", "whisper"])
def test_finetune_can_output_tone_letters_and_marks(cli, speech, tmp_path, monkeypatch, trained_examples, kind):
    texts = ["ma˥ ka'", "ŋɛ=ku", "undang-undang", "straße"]
    write_corpus(speech, texts)
    start = make_checkpoint(kind, tmp_path / kind)
    if kind == "whisper":
        vocabulary = json.loads((start / "vocab.json").read_text())
        (start / "generation_config.json").write_text(json.dumps({"suppress_tokens": [vocabulary[c] for c in "=#"]}))
    select_last_snapshot(monkeypatch)
    settings = [f"--set={setting}" for setting in ("steps=1", "head_steps=0", "language=en")]
    assert cli("train", "finetune", "--init", start, "--train=a.jsonl", "--dev=a.jsonl", "-o=out", *settings)[0] == 0
    checkpoint = harken.models.loading.open_checkpoint("out")
    labels = ["".join(word.text for word in checkpoint.tokenizer.words(tokens)) for _, tokens in trained_examples]
    assert labels == [text.replace(" ", "") for text in texts]
    if kind == "whisper":
        assert vocabulary["="] not in checkpoint.conventions.never
        assert vocabulary["#"] in checkpoint.conventions.never


@pytest.mark.slow
def test_train_reads_embedded_audio_and_channels(cli, speech, trained_examples):
    import pyarrow.parquet

    rows = write_corpus(speech)
    audio = [{"bytes": Path(row["audio_filepath"]).read_bytes(), "path": None} for row in rows]
    pyarrow.parquet.write_table(pyarrow.table({"audio": audio, "text": [row["text"] for row in rows]}), "a.parquet")
    assert cli(*build_command("steps=2", train="a.parquet"))[0] == 0
    assert [example.seconds for example, _ in trained_examples] == pytest.approx([1.3, 0.7, 1.5, 2], abs=1e-3)
    assert not list(Path("out").rglob("*.wav"))
    write("call.wav", np.stack([speech[:20_000], speech[40_000:60_000]], 1))
    write_jsonl(
        "call.jsonl", [{"id": n, "audio_filepath": "call.wav", "text": "a", "channel_selector": n} for n in (0, 1)]
    )
    assert cli(*build_command("steps=2", train="call.jsonl", output="call"))[0] == 0
    np.testing.assert_allclose(trained_examples[1][0].recording().samples(), speech[40_000:60_000], atol=1e-3)


@pytest.mark.slow
def test_validation_fits_tenth_of_budget_and_subset_grows_with_it(cli, speech, monkeypatch):
    """On a simulated clock, each dev row takes a second and each step twenty."""
    write_corpus(speech)
    write("long.wav", speech)
    dev_rows = [{"audio_filepath": "long.wav", "offset": n / 20, "duration": 0.5, "text": "a"} for n in range(100)]
    write_jsonl("dev.jsonl", dev_rows)
    real_clock = time.monotonic
    transcribed_rows = []
    steps = []
    original_step = harken.training.loop.Trainer.step
    monkeypatch.setattr(time, "monotonic", lambda: real_clock() + len(transcribed_rows) + 20 * len(steps))
    monkeypatch.setattr(Recognizer, "run", lambda _, jobs: [transcribed_rows.append(job) for job in jobs])
    monkeypatch.setattr("harken.training.loop.Trainer.step", lambda *given: steps.append(original_step(*given)))
    command = build_command("steps=40", "validations=30", dev="dev.jsonl")
    messages = cli(*command, "--max-minutes=10")[2]
    row_count = int(re.search(r"dev score is from (\d+) of 100 rows", messages)[1])
    assert 8 <= row_count <= 20
    assert len(transcribed_rows) <= 60 + 1  # One row warms the kernels up.
    assert read_result()["steps"] >= 20
    assert f"{row_count} of 100 rows" in Path("out/README.md").read_text()
    assert cli(*command, "--max-minutes=100")[0] == 0
    assert "of 100 rows" not in Path("out/README.md").read_text()
