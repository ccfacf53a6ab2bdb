"""Resuming, extending, refusing and overwriting a run, and recovering from damaged files."""

import json
import os
import shutil
import socket
import stat
import struct
import time
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tensorboardX.proto.event_pb2 import Event, SessionLog

from harken.output_policy import lock_output
from harken.training import session
from harken.training.loop import Trainer
from harken.training.recipe_files import BUILT_IN
from support.media import write
from support.training import (
    CLIPS,
    build_command,
    find_leaks,
    interrupt_at_step,
    read_files,
    read_last_weights,
    read_result,
    write_corpus,
    write_jsonl,
)

TEXTS = [text for _, _, text in CLIPS]


@pytest.fixture
def rows(cli, speech, monkeypatch):
    """The corpus. Validation gives a constant, since these tests are not about recognition."""
    monkeypatch.setattr("harken.training.speech.SpeechJudge.measure", lambda *_: 50.0)
    monkeypatch.setattr("harken.training.records.Records._draw", lambda *_: None)
    return write_corpus(speech)


def run_until_interrupted(cli, step, *settings):
    with interrupt_at_step(step):
        assert cli(*build_command(*settings))[0] == 130


def assert_equals_uninterrupted_run(cli, directory="out"):
    assert cli(*build_command(output="uninterrupted"))[0] == 0
    actual, expected = (load_file(f"{name}/model.safetensors") for name in (directory, "uninterrupted"))
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def truncate_file(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_last_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def zero_tensor_data(path):
    largest = max(zipfile.ZipFile(path).infolist(), key=lambda entry: entry.file_size * ("/data/" in entry.filename))
    with path.open("r+b") as file:
        file.seek(largest.header_offset + 512)
        file.write(bytes(512))


def change_seed(path):
    path.write_text(path.read_text().replace('"run.seed": 0', '"run.seed": 1'))


@pytest.mark.parametrize(
    ("name", "damage", "interrupt_step", "resume_step"),
    [
        ("checkpoint.pt", zero_tensor_data, 9, 4),
        pytest.param("run.json", change_seed, 9, 8, marks=pytest.mark.slow),
        pytest.param("step-8.safetensors", flip_last_bit, 9, 8, marks=pytest.mark.slow),
        pytest.param("checkpoint.pt", truncate_file, 5, 0, marks=pytest.mark.slow),
        pytest.param("checkpoint-previous.pt", truncate_file, 9, 8, marks=pytest.mark.slow),
        pytest.param("run.json", truncate_file, 9, 8, marks=pytest.mark.slow),
        pytest.param("step-8.safetensors", truncate_file, 9, 8, marks=pytest.mark.slow),
        pytest.param("step-4.safetensors", Path.unlink, 9, 8, marks=pytest.mark.slow),
        pytest.param("tokenizer.json", truncate_file, 9, 8, marks=pytest.mark.slow),
    ],
)
def test_resume_damaged_file_is_named_and_weights_are_exact(cli, rows, name, damage, interrupt_step, resume_step):
    run_until_interrupted(cli, interrupt_step)
    damage(Path("out/training", name))
    status, _, messages = cli(*build_command())
    assert status == 0
    assert f"out/training/{name}: is " in messages[: messages.index("harken: step ")]
    assert (f"going on from step {resume_step}\n" in messages) == bool(resume_step)
    assert_equals_uninterrupted_run(cli)


@pytest.mark.slow
def test_resume_damaged_prepared_corpus_is_rebuilt(cli, rows, tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path / "cache"))
    run_until_interrupted(cli, 9)
    (examples_path,) = tmp_path.glob("cache/training/*/train-0.jsonl")
    examples_path.write_text(examples_path.read_text().replace("morning", "evening"))
    assert f"{examples_path}: is damaged" in cli(*build_command())[2]
    assert_equals_uninterrupted_run(cli)
    assert list(tmp_path.glob("cache/training/*")) == []


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["muon", "eve"])
def test_resume_without_sound_checkpoint_continues_from_snapshot(cli, rows, monkeypatch, optimizer):
    run_until_interrupted(cli, 9, f"optimizer.kind={optimizer}")
    expected = load_file("out/training/step-8.safetensors")
    for path in Path("out/training").glob("checkpoint*.pt"):
        truncate_file(path)
    weights_by_step = {}
    original_step = Trainer.step

    def record_weights(trainer, group):
        weights_by_step[trainer.state.step] = trainer.learner.weights()
        original_step(trainer, group)

    monkeypatch.setattr(Trainer, "step", record_weights)
    assert cli(*build_command(f"optimizer.kind={optimizer}"))[0] == 0
    assert list(weights_by_step) == [8, 9, 10, 11]
    torch.testing.assert_close(weights_by_step[8], expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["training/result.json", "model.safetensors"])
def test_finished_run_damaged_file_is_written_again(cli, rows, name):
    expected_output = cli(*build_command())[1]
    expected_weights = Path("out/model.safetensors").read_bytes()
    truncate_file(Path("out", name))
    status, output, messages = cli(*build_command())
    assert (status, output) == (0, expected_output)
    assert f"out/{name}: is damaged" in messages
    assert Path("out/model.safetensors").read_bytes() == expected_weights


def test_run_directory_has_no_corpus_text_or_path_and_resumes_after_move(cli, rows, speech):
    write("noise/hum.wav", speech[::-1].copy())
    write_jsonl("a.jsonl", [*rows, {"audio_filepath": os.path.abspath("gone.wav"), "text": "jane doe is ill"}])
    corpus = os.path.abspath("a.jsonl")
    noise = f"noise={os.path.abspath('noise')}"
    with interrupt_at_step(9):
        cli(*build_command(noise, train=corpus, dev=corpus))
    assert find_leaks("out", [*TEXTS, "jane doe"]) == []
    Path("out").rename("moved")
    assert "going on from step 8" in cli(*build_command(noise, output="moved", train=corpus, dev=corpus))[2]
    assert find_leaks("moved", [*TEXTS, "jane doe"]) == []
    assert Path("moved/training/left-out.txt").read_text() == "a.jsonl:5: missing audio\n"


@pytest.mark.slow
def test_resume_without_writable_cache_uses_temporary_directory(cli, rows, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("HARKEN_CACHE", os.path.abspath("file/cache"))
    run_until_interrupted(cli, 9)
    assert "going on from step 8" in cli(*build_command())[2]


@pytest.mark.slow
def test_run_files_have_umask_mode(cli, rows):
    previous_umask = os.umask(0o027)
    try:
        cli(*build_command())
    finally:
        os.umask(previous_umask)
    modes = {name: stat.S_IMODE(Path("out", name).stat().st_mode) for name in read_files("out")}
    assert modes["training/step-12.safetensors"] == 0o640
    assert set(modes.values()) == {0o640}


@pytest.mark.parametrize("change", ["audio", pytest.param("text", marks=pytest.mark.slow)])
def test_changed_corpus_is_refused_until_overwrite(cli, rows, speech, change):
    cli(*build_command())
    Path("out/training/notes.txt").write_text("mine")
    Path("out/training/dev.jsonl").write_text("mine")
    Path("out/punctuation").mkdir()
    Path("out/punctuation/config.json").write_text("mine")
    files = read_files("out")
    if change == "audio":
        write("1.wav", speech[40_000:51_200])  # As long as before.
    else:
        write_jsonl("a.jsonl", [rows[0] | {"text": "the evening train"}, *rows[1:]])
    status, _, messages = cli(*build_command())
    assert status == 2
    assert "another training corpus, dev corpus" in messages
    assert read_files("out") == files
    status, _, messages = cli(*build_command(), "--overwrite")
    assert status == 0
    assert "going on" not in messages
    new_files = read_files("out")
    assert new_files["model.safetensors"] != files["model.safetensors"]
    assert sum(content == b"mine" for content in new_files.values()) == 3


@pytest.mark.slow
def test_overwrite_with_invalid_corpus_or_own_model_keeps_run(cli, rows):
    cli(*build_command())
    files = read_files("out")
    write_jsonl("bad.jsonl", [{"audio_filepath": "0.wav", "text": "n/a"}])
    assert cli(*build_command(train="bad.jsonl"), "--overwrite")[0] == 1
    messages = cli("train", "mmi", "--init=out", "--train=a.jsonl", "--dev=a.jsonl", "-o=out", "--overwrite")[2]
    assert "out: is an input" in messages
    assert read_files("out") == files


def test_locked_directory_is_refused(cli, rows):
    with lock_output(Path("out"), is_directory=True):
        status, _, messages = cli(*build_command(), "--overwrite")
    assert status == 1
    assert "out: another run is writing here" in messages


def test_later_format_version_is_refused(cli, rows):
    Path("out/training").mkdir(parents=True)
    Path("out/training/run.json").write_text(json.dumps({"format_version": 3}))
    assert "run.json: was written by a later harken" in cli(*build_command())[2]


def test_more_steps_train_on_and_keep_edited_card(cli, rows):
    cli(*build_command())
    weights = read_last_weights()
    Path("out/README.md").write_text("mine")
    status, output, messages = cli(*build_command("steps=18"))
    assert status == 0
    assert "going on from step 12" in messages
    assert "after 18 steps" in output
    assert not torch.equal(read_last_weights()["head.output.weight"], weights["head.output.weight"])
    assert Path("out/README.md").read_text() == "mine"
    assert "18 steps" in Path("out/README.new.md").read_text()


@pytest.mark.slow
def test_larger_max_minutes_trains_on_only_if_time_was_the_limit(cli, rows, monkeypatch):
    """Each step takes ten seconds on a simulated clock."""
    real_clock = time.monotonic
    original_step = Trainer.step
    steps = []
    monkeypatch.setattr(time, "monotonic", lambda: real_clock() + 10 * len(steps))
    monkeypatch.setattr(Trainer, "step", lambda trainer, group: steps.append(original_step(trainer, group)))
    first_output = cli(*build_command("steps=30"), "--max-minutes=1")[1]
    first_step_count = read_result()["steps"]
    assert 1 <= first_step_count <= 6
    assert cli(*build_command("steps=30"), "--max-minutes=1")[1] == first_output
    assert "pass a larger --max-minutes" in cli(*build_command("steps=31"), "--max-minutes=1")[2]
    assert f"going on from step {first_step_count}" in cli(*build_command("steps=30"), "--max-minutes=3")[2]
    assert 12 <= read_result()["steps"] <= 18
    cli(*build_command("steps=30"), "--max-minutes=20")
    assert read_result()["steps"] == 30
    assert "has completed its 30 steps" in cli(*build_command("steps=30"), "--max-minutes=40")[2]
    assert len(steps) == 30


@pytest.mark.slow
def test_retuned_built_in_recipe_keeps_and_logs_stored_settings(cli, rows, monkeypatch):
    first_output = cli(*build_command())[1]
    Path("new.toml").write_text(BUILT_IN["tdnn-lstm"].read_text().replace("dropout = 0.2", "dropout = 0.3"))
    monkeypatch.setitem(BUILT_IN, "tdnn-lstm", Path("new.toml"))
    status, output, messages = cli(*build_command())
    assert (status, output) == (0, first_output)
    assert "objective.dropout=0.2 (now 0.3)" in messages


@pytest.mark.slow
def test_setting_missing_from_stored_run_is_compared_with_its_default(cli, rows, monkeypatch):
    get_settings = session._get_comparable_settings
    with monkeypatch.context() as patch:
        patch.setattr(
            session,
            "_get_comparable_settings",
            lambda recipe: {key: value for key, value in get_settings(recipe).items() if key != "run.patience"},
        )
        cli(*build_command())
    shutil.copytree("out", "copy")
    assert cli(*build_command("patience=0", output="copy"))[0] == 0
    assert "another run.patience" in cli(*build_command("patience=3"))[2]


def read_events(path):
    """Parse a TFRecord file: a length and its checksum, then the data and its checksum."""
    content = path.read_bytes()
    while content:
        (length,) = struct.unpack_from("<Q", content)
        yield Event.FromString(content[12 : 12 + length])
        content = content[16 + length :]


def test_event_files_have_each_session_and_no_host_name(cli, rows, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "janes-laptop")
    run_until_interrupted(cli, 9)
    cli(*build_command())
    paths = sorted(Path("out/tensorboard").glob("events.out.tfevents.*"))
    assert ["janes-laptop" in path.name for path in paths] == [False, False]
    events = [event for path in paths for event in read_events(path)]
    scalars = [(value.tag, event.step, value.simple_value) for event in events for value in event.summary.value]
    assert [scalar[1:] for scalar in scalars if scalar[0] == "dev/word_error_rate"] == [(4, 50), (8, 50), (12, 50)]
    assert [event.step for event in events if event.session_log.status == SessionLog.START] == [9]


@pytest.mark.slow
def test_overwrite_keeps_user_files_that_have_names_of_model_parts(cli, rows):
    cli(*build_command())
    paths = [
        Path("out", name) for name in ("lexicon.txt", "lm.arpa.gz", "shared/a.nemo", "experts/1/model.safetensors")
    ]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    assert cli(*build_command(), "--overwrite")[0] == 0
    assert [path for path in paths if not path.exists()] == []


@pytest.mark.slow
def test_overwrite_removes_lexicon_and_language_model_of_previous_run(cli, rows):
    Path("words.dic").write_text("".join(f"{word} {' '.join(word)}\n" for word in " ".join(TEXTS).lower().split()))
    assert cli(*build_command(), "--lexicon=words.dic")[0] == 0
    search_names = {"lexicon.txt", "lm.arpa.gz", "search.json"}
    assert search_names <= read_files("out").keys()
    assert cli(*build_command(), "--overwrite")[0] == 0
    assert search_names & read_files("out").keys() == set()


@pytest.mark.slow
def test_replacing_run_without_products_keeps_user_readme(cli, rows):
    run_until_interrupted(cli, 0)
    Path("out/README.md").write_text("mine")
    assert cli(*build_command("seed=1"))[0] == 0
    assert Path("out/README.md").read_text() == "mine"


@pytest.mark.slow
def test_extension_without_checkpoint_or_snapshot_keeps_model(cli, rows):
    expected_output = cli(*build_command())[1]
    expected_weights = Path("out/model.safetensors").read_bytes()
    for path in (*Path("out/training").glob("*.pt"), *Path("out/training").glob("step-*")):
        path.unlink()
    status, _, messages = cli(*build_command("steps=18"))
    assert status == 1
    assert "out/training: has no checkpoint or snapshot" in messages
    assert cli(*build_command())[1] == expected_output
    assert Path("out/model.safetensors").read_bytes() == expected_weights


def test_worker_that_exits_before_joining_fails_run(cli, rows, monkeypatch):
    monkeypatch.setattr("harken.training.team._FOLLOW", "raise SystemExit(3)")
    status, _, messages = cli(*build_command(), "--world-size=2")
    assert status == 1
    assert "worker process of rank 1 exited with 3" in messages
