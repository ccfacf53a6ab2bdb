"""Reads Parakeet checkpoints in the Hugging Face layout: a FastConformer with a CTC, RNN-T or TDT head."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import torch

from harken.models import hub, stored, validation
from harken.models.conformer import ConformerConfig, fast_conformer
from harken.models.features import LogMel, require_sample_rate
from harken.models.heads import FrameHead, Head, LstmPredictor, TransducerHead
from harken.models.model import Checkpoint, Model, Weights
from harken.text.tokenizer import read_sentence_pieces

_RENAMES: stored.Renames = {
    r"subsampling\.layers\.0\.": "subsampling.downsamples.0.stem.",
    r"subsampling\.layers\.(\d+)": lambda match: (
        f"subsampling.downsamples.{int(match[1]) // 3}.depthwise"
        if int(match[1]) % 3
        else f"subsampling.pointwises.{int(match[1]) // 3 - 1}"
    ),
    r"subsampling\.linear": "subsampling.output",
    r"encoder\.layers": "encoder.blocks",
    r"norm_(feed_forward\d)": r"\1.up.norm",
    r"linear1": "up",
    r"linear2": "down",
    r"norm_self_att": "qkv.norm",
    r"self_attn\.q_proj": "qkv",
    r"self_attn\.o_proj": "attention_out",
    r"self_attn\.relative_k_proj": "attention.position",
    r"self_attn\.bias_u": "attention.biases",
    r"norm_conv": "convolution_in.norm",
    r"conv\.pointwise_conv1": "convolution_in",
    r"conv\.pointwise_conv2": "convolution_out",
    r"conv\.(depthwise|norm)(_conv)?": r"convolution.\1",
    r"norm_out": "norm",
    r"^ctc_head": "head.output",
    r"^encoder_projector": "head.project",
    r"^decoder\.embedding\.weight": "head.predictor.embedding",
    r"^decoder\.lstm\.(\w+)_ih_l(\d+)": r"head.predictor.inputs.\2.\1",
    r"^decoder\.lstm\.(\w+)_hh_l(\d+)": r"head.predictor.recurrents.\2.\1",
    r"^decoder\.decoder_projector": "head.predictor.output",
    r"^joint\.head": "head.joiner",
}
_SUPPORTED_ENCODER_VALUES: validation.SupportedValues = {
    "hidden_act": ["silu"],
    "subsampler_hidden_act": ["relu"],
    "subsampling_conv_kernel_size": [3],
    "subsampling_conv_stride": [2],
}
# The others are read by `build`, apply only in training, or are written into every configuration by transformers.
_ENCODER_KEYS = {
    *_SUPPORTED_ENCODER_VALUES,
    *"""num_mel_bins hidden_size num_hidden_layers num_attention_heads num_key_value_heads intermediate_size
    conv_kernel_size subsampling_factor subsampling_conv_channels attention_bias convolution_bias scale_input
    max_position_embeddings dropout dropout_positions layerdrop activation_dropout attention_dropout initializer_range
    model_type architectures dtype torch_dtype transformers_version _name_or_path id2label label2id problem_type
    return_dict output_attentions output_hidden_states chunk_size_feed_forward is_encoder_decoder use_cache
    gradient_checkpointing""".split(),
}


def read(name: str, config: dict[str, Any]) -> Checkpoint:
    encoder = config["encoder_config"]
    _check_config(config)
    folder = hub.fetch(name, ["tokenizer.json", stored.WEIGHTS], expected=["*processor_config.json"])
    files = stored.weight_files(name, folder)
    make = partial(build, config, _front_end(folder, encoder["num_mel_bins"]))
    rearrange = partial(rearranged, channels=encoder["subsampling_conv_channels"])
    return stored.checkpoint(files, folder, rearrange, make, tokenizer=read_sentence_pieces(folder))


def _check_config(config: dict[str, Any]) -> None:
    encoder = config["encoder_config"]
    key_value_heads = {"num_key_value_heads": [encoder["num_attention_heads"], None]}
    validation.check_values("config.json", config, {"hidden_act": ["relu"]})
    validation.check_values("encoder_config", encoder, {**_SUPPORTED_ENCODER_VALUES, **key_value_heads})
    # transformers 4 wrote its generation defaults into every nested configuration.
    if "max_length" not in encoder:
        validation.check_keys("encoder_config", encoder, _ENCODER_KEYS)


def _front_end(folder: Path, bands: int) -> LogMel:
    settings: dict[str, Any] = {"n_fft": 512, "win_length": 400, "hop_length": 160, "preemphasis": 0.97}
    settings |= stored.settings(folder, "*processor_config.json")
    require_sample_rate(settings.get("sampling_rate"))
    supported_values: validation.SupportedValues = {
        "feature_extractor_type": ["ParakeetFeatureExtractor"],
        "feature_size": [bands],
        "do_normalize": [True],
    }
    validation.check_values("feature extractor", settings, supported_values)
    fft_size, window, hop = (int(settings[key]) for key in ("n_fft", "win_length", "hop_length"))
    return LogMel(bands, fft_size, window, hop, settings["preemphasis"] or 0)


def build(config: dict[str, Any], front_end: LogMel) -> Model:
    given = config["encoder_config"]
    encoder = ConformerConfig(
        bands=given["num_mel_bins"],
        width=given["hidden_size"],
        layers=given["num_hidden_layers"],
        heads=given["num_attention_heads"],
        feed_forward=given["intermediate_size"],
        taps=given["conv_kernel_size"],
        subsampling=given["subsampling_factor"],
        subsampling_channels=given["subsampling_conv_channels"],
        linear_bias=given["attention_bias"],
        convolution_bias=given.get("convolution_bias", True),
        scale_input=given["scale_input"],
        context=config.get("attention_context", 0),
        global_token=config.get("global_token", False),
    )
    return Model(front_end, fast_conformer(encoder), _head(config, encoder.width), front_end.hop * encoder.subsampling)


def settings(model: Any) -> dict[str, Any]:
    """The inverse of `build`."""
    head, subsampling, block = model.head, model.encoder.subsampling, model.encoder.blocks[0]
    encoder = {
        "num_mel_bins": model.front_end.filters.shape[1],
        "hidden_size": block.attention.width,
        "num_hidden_layers": len(model.encoder.blocks),
        "num_attention_heads": block.attention.heads,
        "intermediate_size": block.feed_forward1.up.out_features,
        "conv_kernel_size": block.convolution.depthwise.kernel_size[0],
        "subsampling_factor": model.stride // model.front_end.hop,
        "subsampling_conv_channels": subsampling.pointwises[0].in_features,
        "attention_bias": block.qkv.bias is not None,
        "convolution_bias": block.convolution_in.bias is not None,
        "scale_input": subsampling.output.gain != 1,
    }
    config = {"encoder_config": encoder, "vocab_size": head.vocabulary, "pad_token_id": head.blank}
    if isinstance(head, FrameHead):
        return config
    config |= {"blank_token_id": head.blank, "max_symbols_per_step": head.max_symbols}
    config |= {"decoder_hidden_size": head.predictor.width, "num_decoder_layers": len(head.predictor.inputs)}
    return config | ({"durations": list(head.durations)} if head.durations else {})


def _head(config: dict[str, Any], width: int) -> Head:
    if config["model_type"] == "parakeet_ctc":
        return FrameHead(width, config["vocab_size"], blank=config["pad_token_id"])
    predictor = LstmPredictor(config["vocab_size"], config["decoder_hidden_size"], config["num_decoder_layers"])
    durations = tuple(config.get("durations", ()))
    return TransducerHead(width, predictor, config["blank_token_id"], durations, config["max_symbols_per_step"])


def rearranged(tensors: stored.Stored, channels: int) -> Weights:
    for name, read_tensor in tensors.items():
        if re.search(r"\.([kv]_proj|bias_v)", name):
            continue
        tensor = stored.projections(tensors, name, "qkv") if "q_proj" in name else read_tensor()
        if "bias_u" in name:
            tensor = torch.stack([tensor, tensors[name.replace("bias_u", "bias_v")]()])
        elif name.endswith("subsampling.linear.weight"):  # Our channels come last.
            tensor = tensor.view(len(tensor), channels, -1).mT.flatten(1)
        elif tensor.ndim > 2 and tensor.shape[2:].numel() == 1:  # A pointwise convolution.
            tensor = tensor.flatten(1)
        yield stored.renamed(name, _RENAMES), tensor
