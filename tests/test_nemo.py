"""`.nemo` archives, made by giving tiny transformers checkpoints NeMo's names and settings."""

import io
import re
import shutil
import tarfile

import pytest
import torch
import yaml
from safetensors.torch import load_file

import harken
from harken.models.loading import open_checkpoint
from support.checkpoints import edit_json, load_network
from support.tiny import PIECES, make_checkpoint

NAMES = {
    r"subsampling\.layers": "pre_encode.conv",
    r"subsampling\.linear": "pre_encode.out",
    r"relative_k_proj": "linear_pos",
    r"([qkv])_proj": r"linear_\1",
    r"o_proj": "linear_out",
    r"bias_([uv])": r"pos_bias_\1",
    r"conv\.norm": "conv.batch_norm",
    r"^decoder\.decoder_projector": "joint.pred",
    r"^decoder\.embedding": "decoder.prediction.embed",
    r"^decoder\.lstm": "decoder.prediction.dec_rnn.lstm",
    r"^encoder_projector": "joint.enc",
    r"^joint\.head": "joint.joint_net.2",
    r"^ctc_head": "decoder.decoder_layers.0",
}


def archive(path, folder, family, ctc_folder=None, tensors=(), sections=(), **changes):
    state = {"preprocessor.featurizer.window": torch.ones(400), **dict(tensors)}
    for name, tensor in load_file(folder / "model.safetensors").items():
        for pattern, replacement in NAMES.items():
            name = re.sub(pattern, replacement, name)
        state[name] = tensor
    plain, bands = family == "tdt", 128 if family == "tdt" else 80
    encoder = {"feat_in": bands, "d_model": 88, "n_layers": 2, "n_heads": 2, "ff_expansion_factor": 2}
    encoder |= {"conv_kernel_size": 9, "subsampling": "dw_striding", "subsampling_factor": 8}
    encoder |= {"subsampling_conv_channels": 24, "use_bias": not plain, "xscaling": not plain}
    config = {"encoder": {"_target_": "os.abort", **encoder, **changes}, "decoder": {"vocabulary": PIECES[:-1]}}
    config["preprocessor"] = {"features": bands, "window_size": 0.025, "window_stride": 0.01, "sample_rate": 16000}
    if family != "ctc":
        config["joint"] = config["decoder"] | {"jointnet": {"activation": "relu"}}
        config["decoder"] = {"prednet": {"pred_hidden": 40, "pred_rnn_layers": 2}}
        config["decoding"] = {"durations": [0, 1, 2, 3, 4]} if family == "tdt" else {}
    if ctc_folder:
        config["aux_ctc"], other = {}, load_file(ctc_folder / "model.safetensors")
        state |= {f"ctc_decoder.decoder_layers.0.{part}": other[f"ctc_head.{part}"] for part in ("weight", "bias")}
    for name, settings in dict(sections).items():
        config[name] = config.get(name, {}) | settings
    torch.save(state, weights := io.BytesIO())
    with tarfile.open(path, "w:gz" if ctc_folder else "w") as file:
        for name, data in {
            "model_config.yaml": yaml.dump(config).encode(),
            "model_weights.ckpt": weights.getvalue(),
        }.items():
            (member := tarfile.TarInfo(f"./{name}")).size = len(data)
            file.addfile(member, io.BytesIO(data))
    return path


@pytest.mark.parametrize("kind", ["ctc", "rnnt", "tdt"])
def test_an_archive_gives_what_its_hugging_face_twin_does(kind, tmp_path, speech):
    folder = make_checkpoint(kind, tmp_path / kind)
    expected = harken.transcribe(speech, model=folder)
    assert expected.words
    assert harken.transcribe(speech, model=archive(tmp_path / "a.nemo", folder, kind)).words == expected.words


def test_a_hybrid_has_both_heads(tiny, tmp_path, speech):
    folder = make_checkpoint("rnnt", tmp_path / "rnnt")
    path, expected = archive(tmp_path / "a.nemo", folder, "rnnt", tiny), harken.transcribe(speech, model=folder)
    assert harken.transcribe(speech, model=path).words == expected.words
    assert harken.transcribe(speech, model=path, head="ctc").text not in ("", expected.text)


def test_other_archives_are_refused_with_the_cause(tiny, tmp_path):
    with pytest.raises(harken.ModelError, match=r"a\.nemo: .*its encoder has subsampling: striding"):
        harken.load(archive(tmp_path / "a.nemo", tiny, "ctc", subsampling="striding"))
    (tmp_path / "b.nemo").write_text("a page that a download left")
    with pytest.raises(harken.ModelError, match=r"b\.nemo: .*not a NeMo archive"):
        harken.load(tmp_path / "b.nemo")


@pytest.mark.parametrize(
    "name", ["prompt_kernel.0.weight", "encoder.layers.0.self_attn.global_k.weight", "ctc_decoder.temperature"]
)
def test_archive_unknown_tensor_is_rejected_by_name(tiny, tmp_path, name):
    path = archive(tmp_path / "a.nemo", tiny, "ctc", tensors={name: torch.ones(4, 4)})
    with pytest.raises(harken.ModelError, match=f"it has the tensor {name}"):
        harken.load(path, precision="fp32")
    with pytest.raises(harken.ModelError, match=f"it has the tensor {name}"):
        harken.export(path, tmp_path / "exported")


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("model_defaults", "initialize_prompt_feature", True),
        ("encoder", "att_context_size", [70, 13]),
        ("encoder", "att_context_size", [[70, 13], [70, 1]]),
        ("encoder", "conv_context_size", "causal"),
        ("encoder", "global_attn_separate", True),
        ("encoder", "future_setting", 3),
        ("preprocessor", "n_mfcc", 64),
        ("decoder", "normalization_mode", "layer"),
        ("tokenizer", "type", "multilingual"),
    ],
)
def test_archive_unsupported_setting_is_rejected_by_name(tiny, tmp_path, section, key, value):
    path = archive(tmp_path / "a.nemo", tiny, "ctc", sections={section: {key: value}})
    with pytest.raises(harken.ModelError, match=re.escape(f"its {section} has {key}: {value}")):
        open_checkpoint(str(path))


def test_archive_training_and_streaming_settings_are_accepted(tiny, tmp_path):
    settings = {"dropout_att": 0.1, "stochastic_depth_mode": "linear", "att_context_size": [-1, -1], "feat_out": -1}
    settings |= {"att_context_style": "chunked_limited_with_rc", "att_chunk_context_size": [[70], [1, 2], [0, 1]]}
    settings |= {"conv_context_style": "dcc", "conv_context_size": [4, 4], "untie_biases": True, "reduction": None}
    path = archive(
        tmp_path / "a.nemo", tiny, "ctc", sections={"preprocessor": {"dither": 1e-5, "pad_to": 0}}, **settings
    )
    torch.testing.assert_close(load_network(path).state_dict(), load_network(tiny).state_dict())


@pytest.mark.parametrize(
    ("settings", "has_global_token"),
    [
        ({"self_attention_model": "rel_pos_local_attn", "global_tokens": 1}, True),
        ({"self_attention_model": "rel_pos_local_attn"}, False),
        ({"self_attention_model": "rel_pos", "att_context_style": "regular"}, False),
    ],
)
def test_archive_local_attention_is_applied(tiny, tmp_path, speech, settings, has_global_token):
    """test_long_form.py compares this attention with its formula."""
    path = archive(tmp_path / "a.nemo", tiny, "ctc", att_context_size=[6, 6], **settings)
    twin = shutil.copytree(tiny, tmp_path / "twin")
    edit_json(twin / "config.json", attention_context=6, global_token=has_global_token)
    actual, expected, full = (load_network(model).encode([speech[:48_000]])[0] for model in (path, twin, tiny))
    torch.testing.assert_close(actual, expected)
    assert not torch.allclose(actual, full, atol=1e-2)


@pytest.mark.parametrize("config", ["{}", '{"model_type": "fastconformer"}'])
def test_directory_with_unusable_config_falls_back_to_its_archive(tiny, tmp_path, config):
    path = archive(tmp_path / "a.nemo", tiny, "ctc")
    (tmp_path / "config.json").write_text(config)
    assert open_checkpoint(str(tmp_path)).files == [path]
