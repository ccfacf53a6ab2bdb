"""Fine-tuning each family, tiny and random, for a few steps."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file
from test_hub import hub  # noqa: F401

import harken
from harken.models import export
from harken.models.copying import copy_recognizer
from harken.models.identity import fingerprint_model
from harken.models.loading import open_checkpoint
from harken.scoring.metrics import Score
from harken.training.learner import Learner
from harken.training.objectives import off_diagonal
from support.hub import MODEL_ID
from support.media import write
from support.tiny import make_checkpoint
from support.training import (
    find_leaks,
    interrupt_at_step,
    read_last_weights,
    read_result,
    select_last_snapshot,
    write_jsonl,
)

TEXTS = ["আমি ভাত খাই", "আমি যাই", "ভাত ab", "খাই যাই"]
RELEASED_WAV2VEC2 = Path(__file__).with_name("released") / "dialects-1/shared"


@pytest.fixture
def finetune(cli, speech):
    rows = [{"audio_filepath": f"{i}.wav", "text": text} for i, text in enumerate(TEXTS)]
    for i, row in enumerate(rows):
        write(row["audio_filepath"], speech[20_000 * i : 20_000 * (i + 2)])
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def run(init, *settings, output="out"):
        changes = (f"--set={each}" for each in ("steps=3", "validations=1", "language=th", "warmup=0", *settings))
        return cli("train", "finetune", "--init", init, "--train=a.jsonl", "--dev=a.jsonl", "-o", output, *changes)

    return run


@pytest.fixture
def last_wins(monkeypatch):
    select_last_snapshot(monkeypatch)


def replace_texts(texts):
    write_jsonl("a.jsonl", [{"audio_filepath": f"{index}.wav", "text": text} for index, text in enumerate(texts)])


def list_disabled_tokens(directory):
    biases = load_file(f"{directory}/model.safetensors")["lm_head.bias"]
    vocabulary = json.loads(Path(directory, "vocab.json").read_text())
    return {piece for piece, token in vocabulary.items() if biases[token] < -20 and len(piece) == 1}


def weights(folder):
    return dict(open_checkpoint(str(folder)).weights())


def test_changed_weights_go_back_where_they_came_from(family, tmp_path):
    changed = {name: x + torch.randn(x.shape) for name, x in weights(family).items() if "blocks.1" in name and x.ndim}
    for name in changed:  # Whisper stores no bias for its keys, which would change nothing.
        if "whisper" in family.name and name.endswith(("qkv.bias", "kv.bias")):
            changed[name].view(-1, 72)[-2] = 0
    export.write(tmp_path, family, export.with_changes(open_checkpoint(str(family)), changed), {})
    torch.testing.assert_close(weights(tmp_path), weights(family) | changed)


@pytest.mark.slow
def test_each_family_gains_a_script_and_is_written_for_transformers(cli, finetune, family, last_wins, monkeypatch):
    validated_pairs = []

    def record_pairs(pairs, options):
        validated_pairs.append(sorted((pair.reference, pair.hypothesis) for pair in pairs))
        return Score(pairs, options)

    monkeypatch.setattr("harken.training.speech.Score", record_pairs)
    status, output, messages = finetune(family, "head_steps=0", "new_script_factor=1")
    assert status == 0
    assert "left out" not in messages
    assert ("grows" in messages) == ("whisper" not in family.name)
    cli("transcribe", "a.jsonl", "-m", "out", "-o", "heard.jsonl")
    score = harken.score_files("heard.jsonl")
    assert f" {score.error_rate:.2f}% " in output.splitlines()[1]
    # A random network's error rate is near 100% whatever it writes, so the texts themselves are compared too.
    assert any(pair.hypothesis for pair in score.pairs)
    assert sorted((pair.reference, pair.hypothesis) for pair in score.pairs) == validated_pairs[-1]
    kind = getattr(transformers, json.loads(Path("out/config.json").read_text())["architectures"][0])
    assert not any(kind.from_pretrained("out", output_loading_info=True)[1].values())
    before, after = weights(family), weights("out")
    assert not torch.equal(*(each["encoder.blocks.1.qkv.weight"] for each in (before, after)))
    for name, old in before.items():  # The first rows, so also of tables that have grown.
        torch.testing.assert_close(after[name].flatten()[:20], old.flatten()[:20], atol=3e-3, rtol=0)


@pytest.mark.slow
def test_a_pretrained_only_encoder_gets_a_head_and_learns(cli, finetune, tmp_path):
    config = transformers.AutoConfig.from_pretrained(make_checkpoint("xlsr", tmp_path / "tuned"))
    transformers.Wav2Vec2ForPreTraining(config).save_pretrained("bare")
    shutil.copy("tuned/preprocessor_config.json", "bare")
    plain = "speeds=1", "dropout=0", "layer_drop=0", "finetune.mask_share=0", "precision=fp32"
    assert finetune("bare", "steps=400", "rate=3e-3", *plain)[0] == 0
    cli("transcribe", "a.jsonl", "-m", "out", "-o", "heard.jsonl")
    assert harken.score_files("heard.jsonl", unit="char").error_rate < 25
    tokenizer = transformers.AutoTokenizer.from_pretrained("out")
    assert tokenizer.decode(tokenizer(TEXTS[0]).input_ids) == TEXTS[0]


@pytest.mark.slow
def test_lora_and_freezing_change_only_what_they_should_and_recomputing_nothing(finetune, tiny, last_wins):
    for output in ("false", "true"):
        assert finetune(tiny, "lora_rank=2", "frozen_layers=0.5", f"checkpointing={output}", output=output)[0] == 0
    before, after = weights(tiny), weights("true")
    torch.testing.assert_close(after, weights("false"))
    changed = {name for name in before if "encoder" in name and not torch.equal(before[name], after[name])}
    assert changed and all(name.startswith("encoder.blocks.1") and name.endswith(".weight") for name in changed)
    assert all(torch.linalg.matrix_rank(after[name] - before[name], atol=1e-6) <= 2 for name in changed)
    kept = load_file("true/training/step-3.safetensors")  # Not merged, or each would be as large as the model.
    assert all(".adapter." in name for name in kept if "encoder" in name) and len(kept) > 2 * len(changed)


@pytest.mark.slow
def test_what_whisper_cannot_take_is_left_out(finetune, tmp_path, speech):
    for name, seconds in (("long.wav", 31), ("full.wav", 29.9), ("dense.wav", 9)):
        write(name, speech.repeat(5)[: int(seconds * 16000)])
    with open("a.jsonl", "a") as file:
        for audio, text in (("long.wav", "a"), ("full.wav", "a"), ("dense.wav", "ভাত " * 60)):
            print(json.dumps({"audio_filepath": audio, "text": text}), file=file)
    messages = finetune(make_checkpoint("whisper", tmp_path / "whisper"), "steps=2", "speeds=0.9")[2]
    assert "left out 2 rows (1 too long, 1 too many labels)" in messages
    assert "long.wav lasts 31.0 s, and the limit is 30\n" in messages
    assert json.loads(Path("out/generation_config.json").read_text())["language"] == "th"


@pytest.mark.slow
def test_whisper_learns_short_clips_several_to_a_window(finetune, tmp_path, monkeypatch):
    batches, forward = [], Learner.forward
    monkeypatch.setattr(
        Learner, "forward", lambda self, batch, at: (batches.append(batch), forward(self, batch, at))[1]
    )
    finetune(folder := make_checkpoint("whisper", tmp_path / "whisper"), "steps=1", "join_probability=1")
    (tokens,), tokenizer = batches[0].targets.tolist(), open_checkpoint(str(folder)).tokenizer
    assert sorted(word.text for word in tokenizer.words(tokens)) == sorted(" ".join(TEXTS).split())
    assert [token for token in tokens if token > 255] == [257, 259, 261, 265, 256]


@pytest.mark.parametrize("kind", ["ctc", "tdt"])
@pytest.mark.slow
def test_a_head_alone_learns_a_new_script_but_a_stray_letter_leaves_it_be(cli, finetune, tmp_path, last_wins, kind):
    replace_texts([text.replace(" ab", " আমি") for text in TEXTS] if kind == "tdt" else TEXTS)
    start, still = make_checkpoint(kind, tmp_path / kind), ("steps=1", "rate=1e-9", "speeds=1", "dropout=0")
    finetune(start, *still, "band_masks=0", "time_masks=0", "precision=fp32")
    cli("transcribe", "a.jsonl", "-m", "out", "-o", "heard.jsonl")
    assert harken.score_files("heard.jsonl", unit="char").error_rate < 50
    Path("a.jsonl").write_text(json.dumps({"audio_filepath": "0.wav", "text": "a café for me"}))
    assert "grows" in finetune(start, *still, output="stray")[2]
    name = "head.output.weight" if kind == "ctc" else "head.joiner.weight"
    torch.testing.assert_close(weights("stray")[name][:40], weights(start)[name][:40])


@pytest.mark.slow
def test_whispers_attention_is_guided_only_through_a_new_script(finetune, tmp_path, monkeypatch, last_wins):
    guided, start = [], make_checkpoint("whisper", tmp_path / "whisper")
    monkeypatch.setattr("harken.training.objectives.off_diagonal", lambda *given: guided.append(given) or 0)
    assert finetune(start, "steps=1")[0] == 0 and guided
    guided.clear()
    Path("a.jsonl").write_text(json.dumps({"audio_filepath": "0.wav", "text": "a café for me, and a tea for you"}))
    assert finetune(start, "steps=1", output="known")[0] == 0 and not guided


def test_the_diagonal_passes_over_pauses():
    features = torch.full((3000, 80), -1.0)
    features[100:500, 3] = features[1500:1900, 9] = 1

    def cost(*frames):
        return off_diagonal(torch.eye(1500)[list(frames)], features)

    assert cost(50, 183, 817, 949) < 0.1 < 10 < cost(50, 350, 650, 949) < cost(949, 817, 183, 50)


def test_finetune_without_gain_exits_1_and_card_says_unchanged(finetune):
    replace_texts(["a few", "late", "on board", "the train"])
    for _ in range(2):  # The second call finds the run finished.
        status, output, messages = finetune(RELEASED_WAV2VEC2, "steps=1", "rate=1e-12")
        assert status == 1
        assert "nothing beat the starting model" in messages
        assert "after 1 step, " in output
    card = Path("out/README.md").read_text()
    assert "# The starting model, unchanged" in card
    assert "fine-tuned" not in card
    torch.testing.assert_close(weights("out"), weights(RELEASED_WAV2VEC2))


def test_finetune_new_script_reports_disabled_tokens(finetune, last_wins):
    replace_texts(["มา", "ไป", "กิน", "นอน"])
    messages = finetune(RELEASED_WAV2VEC2, "steps=1", "head_steps=3")[2]
    old_letters = {piece for piece in json.loads((RELEASED_WAV2VEC2 / "vocab.json").read_text()) if piece.isalpha()}
    assert len(old_letters) > 10
    assert old_letters <= list_disabled_tokens("out")
    for text in (messages, Path("out/README.md").read_text()):
        assert "can no longer write" in text
        assert " ".join(sorted(old_letters)) in text


@pytest.mark.parametrize("last_text", ["นอน late", "นอนนอน นอนนอน นอนนอน a"], ids=["mixed", "loanword"])
@pytest.mark.slow
def test_finetune_mixed_scripts_keeps_every_old_letter(finetune, last_wins, last_text):
    replace_texts(["มามา", "ไปไป", "กินกิน", last_text])
    messages = finetune(RELEASED_WAV2VEC2, "steps=1", "head_steps=3", "rate=1e-12")[2]
    assert "grows" in messages
    assert not list_disabled_tokens("out")
    if "late" in last_text:  # Three steps of Adam move a weight by at most three times its rate.
        assert "no longer" not in messages
        before, after = (weights(directory)["head.output.bias"] for directory in (RELEASED_WAV2VEC2, "out"))
        torch.testing.assert_close(after[: len(before)], before, atol=0.01, rtol=0)


@pytest.mark.slow
def test_finetune_transducer_on_mixed_scripts_keeps_its_head(finetune, tmp_path, last_wins):
    start = make_checkpoint("tdt", tmp_path / "tdt")
    messages = finetune(start, "steps=1", "rate=1e-12")[2]
    assert "no longer" not in messages
    torch.testing.assert_close(*(weights(directory)["head.joiner.bias"][:53] for directory in (start, "out")))


@pytest.mark.slow
def test_finetune_changed_starting_weights_are_refused(finetune, tmp_path, last_wins):
    start = make_checkpoint("ctc", tmp_path / "start")
    assert finetune(start, "steps=1", "head_steps=0")[0] == 0
    make_checkpoint("ctc", start, seed=1)
    status, _, messages = finetune(start, "steps=1", "head_steps=0")
    assert status == 2
    assert "another starting model" in messages


@pytest.mark.slow
def test_finetune_rebuilds_damaged_grown_model(finetune, tiny, last_wins):
    assert finetune(tiny, "steps=1", "head_steps=0")[0] == 0
    path = Path("out/training/start/model.safetensors")
    content = path.read_bytes()
    path.write_bytes(content[:-4] + b"\xff" * 4)
    status, _, messages = finetune(tiny, "steps=2", "head_steps=0")
    assert status == 0
    assert f"{path}: is damaged" in messages
    assert path.read_bytes() == content


@pytest.mark.slow
def test_finetune_whisper_counts_parameters_as_transformers_and_leaks_nothing(finetune, tmp_path, last_wins):
    start = make_checkpoint("whisper", tmp_path / "whisper")
    config = json.loads((start / "config.json").read_text())
    (start / "config.json").write_text(json.dumps(config | {"_name_or_path": str(start)}))
    finetune(start, "steps=1", "lora_rank=2")
    assert any(".adapter." in name for name in read_last_weights())
    expected_count = transformers.WhisperForConditionalGeneration.from_pretrained(start).num_parameters()
    key_bias_count = 6 * 72  # harken's fused projections have a zero bias for the keys of each attention layer.
    assert read_result()["parameters"] == expected_count + key_bias_count
    assert find_leaks("out", TEXTS) == []


@pytest.mark.slow
def test_finetune_adapter_survives_step_with_every_block_dropped(finetune):
    replace_texts(["a few", "late", "on board", "the train"])
    finetune(RELEASED_WAV2VEC2, "steps=1", "lora_rank=2", "adapter=true", "layer_drop=1")
    assert read_result()["steps"] == 1


def test_export_write_syncs_weights_with_umask_mode(tiny, tmp_path, monkeypatch):
    synced_inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced_inodes.append(os.fstat(descriptor).st_ino))
    export.write(tmp_path, tiny, {"weight": torch.ones(3)}, {})
    (tmp_path / "reference").touch()
    weights_status = (tmp_path / "model.safetensors").stat()
    assert stat.S_IMODE(weights_status.st_mode) == stat.S_IMODE((tmp_path / "reference").stat().st_mode)
    assert weights_status.st_ino in synced_inodes


@pytest.mark.slow
def test_adapter_of_hub_base_loads_its_commit_without_cache(finetune, hub, tiny, speech, last_wins):  # noqa: F811
    commit = hub.publish(RELEASED_WAV2VEC2)
    replace_texts(["a few", "late", "on board", "the train"])
    status, _, messages = finetune(MODEL_ID, "steps=1", "lora_rank=2", "adapter=true")
    assert status == 0, messages
    config = json.loads(Path("out/config.json").read_text())
    assert config == {"model_type": "harken_adapter", "format_version": 2, "base": f"{MODEL_ID}@{commit}"}
    expected_text = harken.load("out", precision="fp32").transcribe("0.wav").text
    assert expected_text
    shutil.rmtree(constants.HF_HUB_CACHE)
    hub.publish(tiny)
    Path("elsewhere").mkdir()
    moved = Path("out").rename("elsewhere/out")
    fingerprint = fingerprint_model(moved)
    assert harken.load(moved, precision="fp32").transcribe("0.wav").text == expected_text
    assert fingerprint_model(moved) == fingerprint
    copy_recognizer(str(moved), Path("copy"))
    assert harken.load("copy", precision="fp32").transcribe("0.wav").text == expected_text


@pytest.mark.slow
def test_finetune_resumes_after_search_settings_are_added_to_init(finetune):
    shutil.copytree(RELEASED_WAV2VEC2, "init")
    Path("init/train.json").write_text('{"text": "jane doe is ill"}')
    replace_texts(["a few", "late", "on board", "the train"])
    with interrupt_at_step(2):
        finetune("init", "validate_steps=1")
    Path("init/search.json").write_text('{"format_version": 1, "beam_size": 4}')
    assert "going on from step 2" in finetune("init", "validate_steps=1")[2]
    assert find_leaks("out", ["jane doe"]) == []
