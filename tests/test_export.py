"""Exported models, as transformers, onnx-asr and ONNX Runtime run them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from test_nemo import archive

import harken
from harken.options import TranscribeOptions
from harken.search import greedy
from support.checkpoints import edit_json
from support.native import make_native
from support.tiny import make_checkpoint, oracle


@torch.inference_mode()
def greedy_text(model, clip):
    listener = harken.load(model, precision="fp32").prepare(TranscribeOptions())
    (tokens,) = greedy(listener.model.head, *listener.model.encode([clip]))
    return " ".join(word.text for word in listener.tokenizer.words([token.id for token in tokens]))


def assert_same_text(model, exported, clip):
    text = greedy_text(model, clip)
    ((_, ids, _),) = oracle(exported, [clip])
    decoded = transformers.AutoProcessor.from_pretrained(exported).tokenizer.decode(ids, True, group_tokens=False)
    assert text and decoded.split() == text.split()


@pytest.mark.parametrize("kind", ["ctc", "rnnt", "tdt"])
def test_a_nemo_file(cli, kind, tmp_path, speech):
    archive(tmp_path / "a.nemo", make_checkpoint(kind, tmp_path / kind), kind)
    assert cli("export", "a.nemo", "--to", "hf", "-o", "out")[0] == 0
    assert_same_text("a.nemo", "out", speech)


@pytest.mark.parametrize("recipe", ["fastconformer-ctc", "fastconformer-tdt"])
def test_a_fastconformer_of_our_own(recipe, tmp_path, speech):
    model = make_native(tmp_path / "own", recipe, "features=nemo", "context=0", "embedding=64", "joiner_width=64")
    assert_same_text(model, harken.export(model, tmp_path / "out"), speech)


def test_a_published_layout_comes_out_whole(family, tmp_path, speech):
    out = harken.export(family, tmp_path / "out")
    assert sorted(path.name for path in out.glob("[!.]*")) == sorted(path.name for path in family.iterdir())
    assert harken.transcribe(speech, model=out).words == harken.transcribe(speech, model=family).words


def test_refusals_leave_nothing(cli, tmp_path):
    status, _, messages = cli("export", make_native(tmp_path / "own", "tdnn-lstm"), "-o", "out")
    assert status == 2
    assert "only FastConformers" in messages
    assert not any(Path("out").iterdir())


def test_export_replaces_own_output_but_an_edited_file_only_with_overwrite(cli, tiny):
    assert [cli("export", tiny, "-o", "out")[0] for _ in range(2)] == [0, 0]
    Path("out/config.json").write_text("edited")
    status, _, messages = cli("export", tiny, "-o", "out")
    assert status == 1
    assert "config.json: was edited or made elsewhere; --overwrite" in messages
    assert Path("out/config.json").read_text() == "edited"
    assert cli("export", tiny, "-o", "out", "--overwrite")[0] == 0
    assert json.loads(Path("out/config.json").read_text())["model_type"] == "parakeet_ctc"


def test_export_with_overwrite_rejects_its_input_and_a_mix_of_models(cli, tiny):
    shutil.copytree(tiny, "model")
    assert "is an input" in cli("export", "model", "-o", "model", "--overwrite")[2]
    sharded = make_checkpoint("whisper", Path("whisper"))
    assert "would be read as part of the new model" in cli("export", sharded, "-o", "model", "--overwrite")[2]
    assert Path("model/config.json").read_bytes() == (tiny / "config.json").read_bytes()


@pytest.mark.parametrize("part", ["shared", "experts/1-quick"])
def test_export_has_no_corpus_text_or_local_path_and_uses_umask(tmp_path, part):
    source = shutil.copytree(Path(__file__).with_name("released") / "dialects-1", tmp_path / "dialects")
    for name in ("left-out.txt", "dev.json", "hotwords.txt"):
        (source / "shared" / name).write_text('{"text": "confidential"}')
    edit_json(source / "shared/config.json", _name_or_path="/home/confidential/run")
    (reference := tmp_path / "reference").touch()
    paths = list(harken.export(source / part, tmp_path / "out").iterdir())
    assert "model.safetensors" in [path.name for path in paths]
    assert [path for path in paths if b"confidential" in path.read_bytes()] == []
    assert [path for path in paths if bytes(tmp_path) in path.read_bytes()] == []
    assert {path.stat().st_mode for path in paths} == {reference.stat().st_mode}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ctc", "tdt"])
def test_onnx_asr_gives_the_same_text_in_a_batch(kind, tmp_path, speech):
    model, clips = make_checkpoint(kind, tmp_path / kind), [speech[:40_000], speech[20_000:100_000]]
    out = harken.export(model, tmp_path / "out", to="onnx")
    found = pytest.importorskip("onnx_asr").load_model(f"nemo-conformer-{kind}", out).recognize(clips)
    assert found == [greedy_text(model, clip) for clip in clips] and all(found)
    assert b"site-packages" not in b"".join(path.read_bytes() for path in out.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wav2vec2", "xlsr", "fastconformer-ctc"])
def test_other_graphs_take_samples_of_any_length(kind, tmp_path, speech):
    model = make_native(tmp_path / "m", kind) if "-" in kind else make_checkpoint(kind, tmp_path / "m")
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(harken.export(model, tmp_path / "out", to="onnx") / "model.onnx")
    own = harken.load(model, precision="fp32").prepare(TranscribeOptions()).model
    for clip in (speech[9000:10_000], speech[:50_001], np.tile(speech, 2)):
        expected = own.head.output(own.encode([clip])[0]).log_softmax(1)
        np.testing.assert_allclose(session.run(["logprobs"], {"samples": clip})[0], expected, atol=2e-2)
