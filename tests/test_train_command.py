"""`harken train`, for a few steps on clips of the sample."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import harken
from harken.training import batches
from harken.training.learner import Learner
from harken.training.optimizers import Eve
from support.media import music, write
from support.recipes import FROM_SCRATCH
from support.training import CLIPS, NO_AUGMENTATION, read_last_weights, read_result, select_last_snapshot, write_corpus

pytestmark = pytest.mark.slow
SMALL = ["encoder.width=32", "encoder.layers=1", "channels=16", "validations=2", "batch_seconds=4"]


@pytest.fixture
def arguments(cli, speech):
    write_corpus(speech)

    def make(*settings, recipe="pruned-transducer", output="out"):
        changes = [f"--set={setting}" for setting in (*SMALL, "steps=4", *settings)]
        return [
            "train",
            recipe,
            "--size=tiny",
            "--device=cpu",
            "--train=a.jsonl",
            "--dev=a.jsonl",
            "-o",
            output,
            *changes,
        ]

    return make


@pytest.mark.parametrize("recipe", FROM_SCRATCH)
def test_train_each_recipe_writes_model_that_scores_what_it_printed(cli, arguments, recipe):
    status, output, _ = cli(*arguments("steps=150", "rate=1e-2", *NO_AUGMENTATION, recipe=recipe))
    assert status == 0
    assert {"README.md", "curves.png", "tensorboard"} < set(os.listdir("out"))
    # A FastConformer has too few frames for the characters of the shorter clips, so it cannot learn them all.
    assert read_result()["error_rate"] < (100 if recipe.startswith("fastconformer") else 25)
    cli("transcribe", "a.jsonl", "-m", "out", "--device=cpu", "-o", "heard.jsonl")
    assert f" {harken.score_files('heard.jsonl').error_rate:.2f}% " in output
    models = [
        harken.load("out", precision=precision, device="cpu").prepare(harken.options.TranscribeOptions()).model
        for precision in ("auto", "fp32")
    ]
    with torch.inference_mode():
        clips = [music(0.04), music(2.3)]
        fast, plain = (model.encode(clips)[0] for model in models)
        alone = torch.cat([models[1].encode([clip])[0] for clip in clips])
    assert (fast - plain).norm() < 0.1 * plain.norm()
    assert (alone - plain).norm() < 1e-4 * plain.norm()


def test_train_applies_corpus_weights_heads_noise_accumulation_bf16_and_eve(cli, arguments, monkeypatch):
    forward_calls = []
    noise_ratios = []
    eve_steps = []
    forward, with_noise, eve_step = Learner.forward, batches.with_noise, Eve.step

    def record_forward(learner, batch, progress):
        forward_calls.append((learner, batch.corpus, torch.is_autocast_enabled("cpu")))
        return forward(learner, batch, progress)

    def record_noise(samples, noise, ratio_db):
        noise_ratios.append(ratio_db)
        return with_noise(samples, noise, ratio_db)

    monkeypatch.setattr(Learner, "forward", record_forward)
    monkeypatch.setattr(batches, "with_noise", record_noise)
    monkeypatch.setattr(Eve, "step", lambda optimizer: eve_steps.append(eve_step(optimizer)))
    write("noise/a.wav", music(3) / 9)
    settings = (
        "weights=1,2",
        "separate_heads=true",
        "noise=noise",
        "accumulate=2",
        "precision=bf16",
        "optimizer.kind=eve",
    )
    assert cli(*arguments(*settings), "--train=a.jsonl")[0] == 0
    learners, corpus_indices, autocast_flags = zip(*forward_calls, strict=True)
    assert len(eve_steps) == 4
    assert len(corpus_indices) == 8
    assert set(corpus_indices) == {0, 1}
    assert set(autocast_flags) == {True}
    assert 10 <= min(noise_ratios) < max(noise_ratios) <= 20
    first_head, second_head = (loss.head.joiner.weight for loss in learners[0].losses)
    assert not torch.equal(first_head, second_head)
    torch.testing.assert_close(read_last_weights()["head.joiner.weight"], first_head.detach())


@pytest.mark.parametrize("recipe", ["mmi", "smbr"])
def test_a_phone_model_writes_words_and_goes_on_discriminatively(cli, arguments, recipe):
    words = {word for clip in CLIPS for word in clip[2].upper().split()} - {"LATE"}
    Path("words.dic").write_text("".join(f"{word} {' '.join(word[:2])}\n" for word in words))
    assert "only CTC models" in cli(*arguments(), "--lexicon=words.dic")[2]
    status, _, messages = cli(*arguments("steps=60", recipe="tdnn-lstm"), "--lexicon=words.dic")
    assert status == 0 and "a.jsonl:3: the lexicon lacks 'late'" in messages
    Path("words.dic").unlink()
    command = "train", recipe, "--train=a.jsonl", "--dev=a.jsonl", "-o", "more", "--set=validations=3"
    assert cli(*command)[0] == 2
    status, output, messages = cli(*command, "--init=out")
    assert status == (0 if read_result("more")["error_rate"] < read_result()["error_rate"] else 1)
    assert f"at the start: dev word error rate {read_result()['error_rate']:.2f}%" in messages
    assert re.findall(r"rate (\S+), dev", messages) == ["3.0e-04", "3.0e-05", "3.0e-06"]
    assert not torch.equal(*(read_last_weights(folder)["head.output.weight"] for folder in ("out", "more")))
    cli("transcribe", "a.jsonl", "-m", "more", "--device=cpu", "-o", "heard.jsonl")
    score = harken.score_files("heard.jsonl")
    assert f" {score.error_rate:.2f}% " in output and score.error_rate <= read_result()["error_rate"] < 100
    assert {word for pair in score.pairs for word in pair.hypothesis.upper().split()} <= words


def test_rows_that_cannot_be_learned_whole_are_named_before_the_first_step(cli, arguments):
    write("long.wav", music(31) / 9)
    write("dense.wav", music(1.3) / 9)
    write("marker.wav", music(1) / 9)
    rows = [
        ("dense.wav", "a b c d e f g h i j k l m n o p q r s t u v w x y z"),
        ("long.wav", "la"),
        ("gone.wav", "hm"),
        ("marker.wav", "<>"),
    ]
    with open("a.jsonl", "a") as file:
        file.writelines(json.dumps({"audio_filepath": audio, "text": text}) + "\n" for audio, text in rows)
    status, _, messages = cli(*arguments(recipe="conformer-ctc"))
    before = messages[: messages.index("step ")]
    assert status == 0 and all(f"a.jsonl:{line}: " in before for line in range(5, 9))
    assert "a.jsonl:5: dense.wav has 52 labels, but only 28 frames" in before
    assert "too many labels" in before
    assert "1 too long" in before


def test_another_run_or_other_files_are_never_overwritten(cli, arguments):
    first = cli(*arguments())[1]
    files = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    assert cli(*arguments())[:2] == (0, first)
    status, _, messages = cli(*arguments("rate=1e-4"))
    assert status == 2 and "another optimizer.rate" in messages
    assert all(path.read_bytes() == data for path, data in files.items())
    assert cli(*arguments(output="."))[0] == 2


def test_a_diverging_run_says_what_to_try(cli, arguments):
    status, _, messages = cli(*arguments("steps=200", "rate=1e9", recipe="conformer-ctc"))
    assert status == 1 and "lower optimizer.rate" in messages


def test_a_model_that_writes_nothing_is_reported(cli, arguments, monkeypatch):
    monkeypatch.setattr("harken.search.greedy", lambda head, encoded, packing, most: [[] for _ in packing.lengths])
    assert "nothing but blanks" in cli(*arguments())[2]


def test_a_run_against_the_clock_ends_with_one_validation(cli, arguments):
    messages = cli(*arguments("steps=1000000", "validations=1"), "--max-minutes=0.1")[2]
    assert messages.count("dev word error rate") == 1


def test_early_stopping(cli, arguments, monkeypatch):
    rates = iter([50, 40, 45, 41, 99, 99])

    def score(self, weights):
        return next(rates)

    monkeypatch.setattr("harken.training.judge.Judge.score", score)
    cli(*arguments("steps=100", "validate_steps=1", "patience=2"))
    assert (read_result()["steps"], read_result()["averaged_steps"], read_result()["error_rate"]) == (4, [2], 40)


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(cli, arguments):
    settings = "steps=60", "validations=6", "average=2"
    command = [sys.executable, "-m", "harken", *arguments(*settings), "--threads=1"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not Path("out/training/checkpoint.pt").exists():
            time.sleep(0.01)
        process.kill()
    assert "going on from step" in cli(*command[3:])[2]
    cli(*arguments(*settings, output="whole"), "--threads=1")
    torch.testing.assert_close(read_last_weights("out"), read_last_weights("whole"), atol=0, rtol=0)
    assert len(list(Path("out/training").glob("step-*"))) <= 3


@pytest.mark.parametrize("recipe", ["pruned-transducer", "finetune"])
def test_two_processes_equal_one_with_the_doubled_batch(cli, arguments, monkeypatch, tmp_path, tiny, recipe):
    """Three clips fit a doubled batch, so the shares are uneven, and then one process has none."""
    gradients, clip = [], torch.nn.utils.clip_grad_norm_

    def spy(parameters, limit):
        parameters = list(parameters)
        gradients.append(torch.cat([p.grad.flatten() for p in parameters if p.requires_grad]))
        return clip(parameters, limit)

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", spy)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    (tmp_path / "ชั่ว คราว").mkdir()  # A file:// URL of the processes' store would be percent-encoded.
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "ชั่ว คราว"))
    select_last_snapshot(monkeypatch)
    # Encoder blocks use statistics of each process's own batch, unless fine-tuning has frozen those.
    settings = "dropout=0", "model_warmup=0", "rate=1e-9", "encoder.kind=fastconformer", "encoder.layers=0"
    options = []
    if recipe == "finetune":
        settings = "dropout=0", "rate=1e-9", "lora_rank=0", "precision=fp32"
        options = ["--init", tiny]
    two_processes = arguments(*settings, "batch_seconds=3.1", recipe=recipe, output="two")
    assert cli(*two_processes, *options, "--world-size=2")[0] == 0
    assert cli(*arguments(*settings, "batch_seconds=6.2", recipe=recipe, output="one"), *options)[0] == 0
    assert len(gradients) == 8
    assert gradients[0].norm() > 0
    torch.testing.assert_close(gradients[:4], gradients[4:], atol=1e-5, rtol=1e-3)


def test_a_script_without_a_main_guard_can_have_loaders(cli, arguments):
    """As it has on a GPU."""
    script = f"import harken.cli, harken.training.team as t; t.Team.loaders = 2; harken.cli.main({arguments()})"
    Path("script.py").write_text(f"print('begun', flush=True); {script}")
    assert subprocess.check_output([sys.executable, "script.py"], text=True).count("begun") == 1
    assert read_result()["steps"] == 4
