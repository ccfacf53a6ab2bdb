"""Files that a release wrote must open in every later one. Never make these again."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import harken
from harken.models import native
from harken.training.augment import at_speed
from harken.training.folder import RunFolder
from harken.training.learner import Learner
from harken.training.optimizers import make_optimizer
from harken.training.recipe_files import from_settings
from support.media import write
from support.training import CLIPS, build_command, find_leaks, read_files, read_result, write_corpus

RELEASED = Path(__file__).with_name("released")


def test_a_model_folder_of_format_1(speech):
    """A pruned transducer that has learned four phrases of the sample by heart."""
    transcript = harken.transcribe(speech[32_000:56_000], model=RELEASED / "model-1", precision="fp32", device="cpu")
    assert transcript.text == "a few minutes late"


def test_a_model_folder_of_format_2_with_search_settings_of_format_1(speech):
    """A CTC model of phones, with its lexicon and trigram, that has learned the same."""
    transcript = harken.transcribe(speech[32_000:56_000], model=RELEASED / "model-2", precision="fp32", device="cpu")
    assert transcript.text == "a few minutes late"


def test_a_checkpoint_of_format_1():
    folder = RunFolder(RELEASED / "model-2")
    config = native.read_config(json.loads((folder.path / "config.json").read_text()))
    learner = Learner(native.build(config), recipe := from_settings(folder.read_signature()), 1)
    optimizer = make_optimizer(learner, recipe.optimizer)
    state = folder.checkpoints.restore({"learner": learner, "optimizer": optimizer})
    assert state.step == recipe.run.steps and len(optimizer.state) == len(list(learner.parameters()))
    torch.testing.assert_close(learner.weights(), load_file(folder.path / "model.safetensors"))


def test_a_model_folder_of_format_3_that_streams(speech):
    stream = harken.load(RELEASED / "model-3", precision="fp32", device="cpu").stream()
    updates = stream.push(speech[32_000:56_000]) + stream.finish()
    assert [update.text for update in updates if update.final] == ["a few minutes late"]


def test_dialects_and_adapters_of_format_1(speech):
    """The dialects are two speeds. The shared model alone runs words together."""
    model, clip = harken.load(RELEASED / "dialects-1", precision="fp32", device="cpu"), speech[32_000:56_000]
    heard = [(each.text, each.dialect) for each in model.transcribe_many([clip, at_speed(clip, 1.3)])]
    assert heard == [("a few minutes late", "slow"), ("a few minutes late", "quick")]


@pytest.mark.slow
def test_a_punctuation_model_of_format_1(cli):
    Path("a.txt").write_text("আমি তবে খাই তুমি কি\n")
    assert cli("punctuate", "a.txt", "-m", RELEASED / "punctuation-1")[1] == "আমি তবে, খাই। তুমি কি?\n"


@pytest.fixture
def copy_run(cli, speech):
    """Return a function that copies a released run to `out`, beside the corpus that it was trained on."""
    write_corpus(speech)
    return lambda name: shutil.copytree(RELEASED / name, "out")


def test_interrupted_run_of_format_1_resumes_and_loses_its_corpus(cli, copy_run):
    copy_run("run-1-interrupted")
    private_texts = ["/corpus/0.wav", *(text for _, _, text in CLIPS)]
    assert find_leaks("out", private_texts) == ["training/dev.jsonl", "training/train-0.jsonl"]
    status, _, messages = cli(*build_command())
    assert status == 0
    assert "going on from step 4" in messages
    assert read_result()["steps"] == 12
    assert find_leaks("out", private_texts) == []


@pytest.mark.slow
def test_finished_run_of_format_1_is_unchanged_until_extended(cli, copy_run):
    copy_run("run-1-finished")
    weights = Path("out/model.safetensors").read_bytes()
    for _ in range(2):  # The first call upgrades the run.
        status, output, _ = cli(*build_command())
        assert status == 0
        assert output.startswith("out: dev word error rate 100.00% after 12 steps")
        assert Path("out/model.safetensors").read_bytes() == weights
    assert "going on from step 12" in cli(*build_command("steps=14"))[2]
    assert read_result()["steps"] == 14


@pytest.mark.parametrize("name", ["run-1-interrupted", "run-1-finished"])
def test_run_of_format_1_with_changed_audio_is_refused(cli, copy_run, speech, name):
    copy_run(name)
    write("1.wav", speech[:30_000])
    status, _, messages = cli(*build_command())
    assert status == 2
    assert "holds a run with other audio" in messages
    assert read_files("out") == read_files(RELEASED / name)


@pytest.mark.slow
def test_run_of_format_1_with_damaged_checkpoint_continues_from_snapshot(cli, copy_run):
    copy_run("run-1-interrupted")
    Path("out/training/checkpoint.pt").write_bytes(b"PK")
    status, _, messages = cli(*build_command())
    assert status == 0
    assert "checkpoint.pt: is damaged" in messages
    assert "going on from out/training/step-4.safetensors" in messages
