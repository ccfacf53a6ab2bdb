"""The dialect recipes on tiny random models. A "dialect" here is a pitch and a filter."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import harken
from harken.models.dialects import describe
from harken.options import TranscribeOptions
from harken.recognize.frame_listener import FrameListener
from harken.training.augment import at_speed
from harken.training.prepare import CorpusChecker
from support.media import write
from support.tiny import make_checkpoint
from support.training import NO_AUGMENTATION, find_leaks, read_files, select_last_snapshot, write_jsonl

RELEASED = Path(__file__).with_name("released")


@pytest.fixture
def train(cli, speech):
    voices = {"North": lambda x: at_speed(x, 1.4), "south": lambda x: np.convolve(x, np.ones(12, np.float32) / 9)}
    for part, numbers in (("train", range(12)), ("dev", range(12, 15))):
        rows = []
        for dialect, number in ((d, n) for d in voices for n in numbers if d == "North" or n not in range(6, 12)):
            write(name := f"{dialect}{number}.wav", voices[dialect](speech[6000 * number :][:24_000]))
            typed = dialect.upper() + " " if number % 2 else dialect
            rows.append({"audio_filepath": name, "text": "ab" if dialect == "North" else "cd", "dialect": typed})
        Path(f"{part}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def run(recipe, init, *settings, options=()):
        changes = (f"--set={each}" for each in ("validations=1", "warmup=0", *settings))
        return cli(
            "train", recipe, "--init", init, "--train=train.jsonl", "--dev=dev.jsonl", "-o=out", *changes, *options
        )

    return run


def heard(cli, *options, model="out"):
    status, output, _ = cli("transcribe", "dev.jsonl", "-m", model, "-f", "jsonl", *options)
    assert status == 0
    return list(map(json.loads, output.splitlines()))


@pytest.mark.parametrize("kind", ["ctc", "xlsr", "whisper"])
@pytest.mark.slow
def test_a_classifier_on_each_encoder_reports_what_transcribe_then_does(cli, train, tmp_path, kind):
    status, output, _ = train("dialect-id", make_checkpoint(kind, tmp_path / kind), "confidence=0")
    shutil.rmtree(tmp_path / kind)
    rows = heard(cli, "--dialect=auto")
    right = sum(row["pred_dialect"] == row["dialect"].strip().lower() for row in rows)
    assert status == 0 and right >= 5 and f"accuracy {100 * right / 6:.2f}% on 6 clips" in output
    assert [sum(map(int, line.split()[1:])) for line in output.splitlines()[-2:]] == [3, 3]


def test_a_clip_is_described_the_same_in_any_company(family, speech):
    model = harken.load(family, precision="fp32").prepare(TranscribeOptions()).model
    with torch.inference_mode():
        torch.testing.assert_close(
            describe(model, [speech[:9000], speech])[:1], describe(model, [speech[:9000]]), atol=1e-3, rtol=1e-3
        )


@pytest.mark.parametrize("rank", [4, 0])
@pytest.mark.slow
def test_experts(cli, train, tiny, monkeypatch, rank):
    settings = "steps=40", "rate=2e-3", "expert_share=1", "expert_rate=1e-2", "lora_rank=0", f"expert_rank={rank}"
    verdicts = iter([99, 90, 90, 50, 40, 60, 70, 80])  # The first expert gains, and the second does not.
    with monkeypatch.context() as patch:
        patch.setattr("harken.training.speech.SpeechJudge.measure", lambda *_: next(verdicts))
        status, output, messages = train("dialect-experts", tiny, *settings)
    assert status == 0, messages
    north, south = (line.split() for line in output.splitlines()[-2:])
    assert north[3:] == ["90.00", "40.00", "expert"] and south[3:] == ["60.00", "60.00", "shared"]
    assert int(north[2]) / int(south[2]) == pytest.approx(2 / 1.4, rel=0.05)
    assert train("dialect-experts", tiny, *settings)[1] == output
    assert "a run with another" in train("dialect-experts", tiny, "steps=7")[2]
    assert find_leaks("out", ["North0.wav"]) == []
    Path("out").rename("moved")
    used, hear = [], FrameListener.hear
    monkeypatch.setattr(FrameListener, "hear", lambda self, passages: (used.append(self), hear(self, passages)))

    def route(name, **options):
        used.clear()
        return harken.load("moved").transcribe(name, **options).dialect, Path(used[0].name).name

    assert [route("North0.wav"), route("south0.wav")] == [("north", "1-north"), ("south", "shared")]
    assert route("south0.wav", dialect="NORTH") == ("north", "1-north")
    with pytest.warns(harken.AudioWarning, match="none of its dialects"):
        assert route("North0.wav", dialect="east") == (None, "shared")
    config = json.loads(Path("moved/config.json").read_text())
    Path("moved/config.json").write_text(json.dumps(config | {"confidence": 1.01}))
    assert route("North0.wav") == (None, "shared")
    assert Path("moved/experts/1-north/model.safetensors").exists() != bool(rank)


@pytest.mark.parametrize("precision", ["fp32", "auto"])
@pytest.mark.slow
def test_an_adapter_shares_its_base_and_equals_the_merged_model(cli, train, family, speech, precision, monkeypatch):
    select_last_snapshot(monkeypatch)
    if "pad_token" in Path(family, "config.json").read_text() and family.name.startswith(("wav2vec2", "xlsr")):
        Path("train.jsonl").write_text(Path("train.jsonl").read_text().replace('"ab"', '"กข"').replace('"cd"', '"คง"'))
    assert train("finetune", family, "steps=4", "rate=2e-2", "lora_rank=2", "adapter=true", "language=en")[0] == 0
    assert cli("export", "out", "-o", "merged")[0] == 0
    recognizer = harken.load("out", precision=precision)
    adapted, base = recognizer.prepare(TranscribeOptions()).model, recognizer._listeners.get(str(family)).model
    merged = harken.load("merged", precision="fp32").prepare(TranscribeOptions()).model
    with torch.inference_mode():
        own, start, expected = (model.encode([speech[:30_000]])[0] for model in (adapted, base, merged))
    assert (own - expected).norm() < (1e-3 if precision == "fp32" else 0.3) * (start - expected).norm()
    assert {*map(id, base.parameters())} < {*map(id, adapted.parameters())}


def test_a_corpus_without_dialects_is_refused_before_any_training(train, tiny):
    Path("train.jsonl").write_text(Path("train.jsonl").read_text().replace('"dialect"', '"colour"'))
    status, _, messages = train("dialect-experts", tiny)
    assert status == 1 and "--dialect-column" in messages and not Path("out/shared").exists()


@pytest.mark.slow
def test_experts_learn_labels_that_only_the_dialect_decides(cli, speech):
    """Both dialects have the same audio and different texts, so no shared model can be right for both."""
    write("0.wav", speech[32_000:56_000])
    texts = {"north": "few", "south": "late"}
    for dialect, text in texts.items():
        write_jsonl(f"{dialect}.jsonl", [{"audio_filepath": "0.wav", "text": text, "dialect": dialect}])
    write("1.wav", 0.99 * speech[32_000:56_000])
    write_jsonl("dev.jsonl", [{"audio_filepath": "1.wav", "text": "late", "dialect": "south"}])
    settings = "steps=2", "expert_steps=120,120", "expert_rate=1e-2", "finetune.mask_share=0", "layer_drop=0"
    result = harken.train(
        "dialect-experts",
        ["north.jsonl", "south.jsonl"],
        "dev.jsonl",
        "out",
        init=Path(__file__).with_name("released") / "dialects-1/shared",
        set=[*settings, *NO_AUGMENTATION, "precision=fp32"],
    )
    expert = result.experts["south"]
    assert expert.shared_error_rate >= 100
    assert expert.error_rate == 0
    model = harken.load("out")
    assert model.transcribe("0.wav", dialect="south").text == "late"
    assert model.transcribe("0.wav", dialect="north").text not in ("", "late")


@pytest.mark.slow
def test_experts_are_retrained_with_more_steps_and_removed_by_overwrite(train, tiny, monkeypatch):
    select_last_snapshot(monkeypatch)
    monkeypatch.setattr("harken.training.speech.SpeechJudge.measure", lambda *_: 50.0)
    assert train("dialect-experts", tiny, "steps=2")[0] == 0
    before = read_files("out")
    status, _, messages = train("dialect-experts", tiny, "steps=4")
    assert status == 0
    assert messages.count("going on from step 2") == 1
    after = read_files("out")
    for name in ("shared/model.safetensors", "experts/1-north/adapter.safetensors"):
        assert after[name] != before[name]
    assert train("dialect-id", tiny, options=["--overwrite"])[0] == 0
    assert not Path("out/experts").exists()
    assert not Path("out/shared/training").exists()


@pytest.mark.slow
def test_dialect_id_copies_model_parts_and_keeps_edited_punctuation(train):
    shutil.copytree(RELEASED / "dialects-1/shared", "init")
    for name in ("search.json", "lexicon.txt", "lm.arpa.gz"):
        shutil.copy(RELEASED / "model-2" / name, "init")
    expected_names = set(read_files("init"))
    for name in ("punctuation", "punctuation-north"):
        shutil.copytree(RELEASED / "punctuation-1", Path("init", name))
    for name in ("train.json", "punctuation.txt", "punctuation/notes.txt"):
        Path("init", name).write_text("jane doe is ill")
    assert train("dialect-id", "init", options=["--max-minutes=5"])[0] == 0
    assert find_leaks("out", ["jane doe"]) == []
    assert read_files("out/shared").keys() == expected_names
    Path("out/punctuation/model.safetensors").write_text("mine")
    Path("init/punctuation-north/model.safetensors").write_text("newer")
    assert "out/punctuation: was trained or edited here" in train("dialect-id", "init", options=["--max-minutes=6"])[2]
    assert Path("out/punctuation/model.safetensors").read_text() == "mine"
    assert Path("out/punctuation-north/model.safetensors").read_text() == "newer"


@pytest.mark.slow
def test_expert_whose_rows_differ_on_resume_is_trained_again(train, tiny, monkeypatch):
    """With `max_minutes`, the clock decides which rows are decoded, and so which are rejected."""
    monkeypatch.setattr("harken.training.speech.SpeechJudge.measure", lambda *_: 50.0)
    monkeypatch.setattr("harken.training.records.Records._draw", lambda *_: None)
    settings = "steps=1", "expert_steps=1,1"
    train("dialect-experts", tiny, *settings)
    Path("out/training/result.json").unlink()
    read_rows = CorpusChecker.read_training_rows

    def skip_first_row(checker, corpus, *, needs_text=True):
        return list(read_rows(checker, corpus, needs_text=needs_text))[0 if needs_text else 1 :]

    monkeypatch.setattr(CorpusChecker, "read_training_rows", skip_first_row)
    _, output, messages = train("dialect-experts", tiny, *settings)
    assert "1-north: its rows or settings have changed" in messages
    assert "2-south: its rows" not in messages
    assert "dev dialect accuracy" in output
