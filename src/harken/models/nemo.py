"""Reads NeMo's `.nemo` archives of FastConformer models, by putting them in the terms of `parakeet`.

Members are read in place, and no class that the configuration names is ever imported.
"""

import io
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import yaml

from harken.audio import SAMPLE_RATE
from harken.models import hub, parakeet, stored, validation
from harken.models.features import LogMel, require_sample_rate
from harken.models.model import Checkpoint, Model, Weights
from harken.text.tokenizer import Tokenizer, sentence_piece

_CONFIG_NAME = "model_config.yaml"
_CONFIG_SEARCH_BYTES = 8 << 20  # NeMo writes only the tokenizer files before the configuration.
_SUPPORTED_VALUES: dict[str, validation.SupportedValues] = {
    "encoder": {
        "subsampling": ["dw_striding"],
        "self_attention_model": ["rel_pos", "rel_pos_local_attn"],
        "conv_norm_type": ["batch_norm"],
        "causal_downsampling": [False],
        "reduction": [None],
        "global_tokens": [0, 1],
        "global_attn_separate": [False],
    },
    "tokenizer": {"type": ["bpe", "agg"]},
    "preprocessor": {
        "normalize": ["per_feature"],
        "window": ["hann"],
        "n_window_size": [None],
        "n_window_stride": [None],
        "log": [True],
        "frame_splicing": [1],
        "mag_power": [2],
        "mel_norm": ["slaney"],
        "log_zero_guard_type": ["add"],
        "log_zero_guard_value": [2**-24],
        "exact_pad": [False],
        "lowfreq": [0],
        "highfreq": [None, SAMPLE_RATE // 2],
    },
    "decoder": {"normalization_mode": [None], "blank_as_pad": [True], "add_blank": [True]},
    "joint.jointnet": {"activation": ["relu"]},
    "decoding": {"big_blank_durations": [None, []]},
    "model_defaults": {"initialize_prompt_feature": [None, False]},
}
# NeMo passes these sections to constructors, so any other key is a parameter that this reader does not know.
# These keys are read below, show in the tensor shapes, or have no effect on offline inference.
_OTHER_KEYS = {
    "encoder": """feat_in feat_out n_layers d_model n_heads ff_expansion_factor conv_kernel_size conv_context_size
        conv_context_style subsampling_factor subsampling_conv_channels subsampling_conv_chunking_factor use_bias
        xscaling untie_biases att_context_size att_context_style att_context_probs att_chunk_context_size
        global_tokens_spacing
        reduction_position reduction_factor pos_emb_max_len rope_base rotary_fraction dropout dropout_pre_encoder
        dropout_emb dropout_att stochastic_depth_drop_prob stochastic_depth_mode stochastic_depth_start_layer
        use_pytorch_sdpa use_pytorch_sdpa_backends use_triton sync_max_audio_length""",
    "preprocessor": """sample_rate features n_fft window_size window_stride preemph dither pad_to pad_value rng
        nb_augmentation_prob nb_max_freq use_torchaudio stft_exact_pad stft_conv""",
    "decoder": "prednet vocab_size random_state_sampling feat_in num_classes vocabulary init_mode",
    "decoder.prednet": """pred_hidden pred_rnn_layers rnn_hidden_size t_max dropout forget_gate_bias weights_init_scale
        hidden_hidden_bias_scale""",
    "joint": """jointnet num_classes num_extra_outputs vocabulary log_softmax preserve_memory fuse_loss_wer
        fused_batch_size experimental_fuse_loss_wer masking_prob""",
    "joint.jointnet": "joint_hidden encoder_hidden pred_hidden dropout",
}
_FEATURE_BUFFERS = r"preprocessor\.featurizer\."  # The window and the mel filters follow from the settings.
_TRANSDUCER_TENSORS = r"decoder\.prediction\.|joint\."
_AUXILIARY_CTC_TENSORS = r"ctc_decoder\."
_RENAMES = {
    r"pre_encode\.conv": "subsampling.layers",
    r"pre_encode\.out": "subsampling.linear",
    r"linear_([qkv])": r"\1_proj",
    r"linear_out": "o_proj",
    r"linear_pos": "relative_k_proj",
    r"pos_bias_": "bias_",
    r"batch_norm": "norm",
    r"^(ctc_)?decoder\.decoder_layers\.0": "ctc_head",
    r"^decoder\.prediction\.embed": "decoder.embedding",
    r"^decoder\.prediction\.dec_rnn": "decoder",
    r"^joint\.enc": "encoder_projector",
    r"^joint\.pred": "decoder.decoder_projector",
    r"^joint\.joint_net\.\d+": "joint.head",
}


def read(path: Path, prefer_ctc: bool) -> Checkpoint:
    """A hybrid model gives its transducer, unless `prefer_ctc`."""
    with _open_member(path, _CONFIG_NAME) as file:
        nemo = yaml.safe_load(file)
    _check_config(nemo)
    is_hybrid = "joint" in nemo and "aux_ctc" in nemo
    is_ctc = "joint" not in nemo or (prefer_ctc and is_hybrid)
    labels = nemo.get("joint", nemo["decoder"]).get("vocabulary") or nemo["labels"]
    config: dict[str, Any] = {"encoder_config": _encoder(nemo["encoder"]), "vocab_size": len(labels) + 1}
    config |= _convert_attention(nemo["encoder"])
    config |= {"model_type": "parakeet_ctc", "pad_token_id": len(labels)} if is_ctc else _transducer(nemo, len(labels))
    unused_patterns = [_FEATURE_BUFFERS]
    if is_hybrid:
        unused_patterns.append(_TRANSDUCER_TENSORS if is_ctc else _AUXILIARY_CTC_TENSORS)
    build = partial(parakeet.build, config, _front_end(nemo["preprocessor"]))
    channels = config["encoder_config"]["subsampling_conv_channels"]
    weights = partial(_read_weights, path, build, channels, "|".join(unused_patterns))
    tokenizer = Tokenizer(dict(enumerate(map(str, labels))), sentence_piece)
    return Checkpoint(build, weights, [path], tokenizer, variant="ctc" * is_ctc)


def check_before_download(model: str, archive_name: str) -> None:
    """Reject an unsupported archive on the Hub from its first bytes, if its configuration is among them."""
    prefix = io.BytesIO(hub.read_remote_prefix(model, archive_name, _CONFIG_SEARCH_BYTES))
    with suppress(tarfile.TarError, EOFError, zlib.error, yaml.YAMLError), tarfile.open(fileobj=prefix) as archive:
        if file := _find_member(archive, _CONFIG_NAME):
            _check_config(yaml.safe_load(file.read()))


def _find_member(archive: tarfile.TarFile, name: str) -> IO[bytes] | None:
    members = (member for member in archive if member.isfile() and PurePosixPath(member.name).name == name)
    return next(map(archive.extractfile, members), None)


@contextmanager
def _open_member(path: Path, name: str) -> Iterator[IO[bytes]]:
    try:
        with tarfile.open(path) as archive:
            if not (file := _find_member(archive, name)):
                raise ValueError(f"the archive lacks {name}")
            yield file
    except (tarfile.TarError, EOFError, zlib.error, yaml.YAMLError) as error:
        raise ValueError("it is not a NeMo archive, or is damaged") from error


def _get_section(nemo: dict[str, Any], dotted_name: str) -> dict[str, Any]:
    for key in dotted_name.split("."):
        nemo = nemo.get(key) or {}
    return nemo


def _check_config(nemo: dict[str, Any]) -> None:
    if not {"preprocessor", "encoder", "decoder"} <= nemo.keys():
        raise ValueError(f"it is a {nemo.get('target', 'NeMo')} model; only CTC, RNN-T and TDT models are supported")
    for name, supported_values in _SUPPORTED_VALUES.items():
        validation.check_values(name, _get_section(nemo, name), supported_values)
    for name, keys in _OTHER_KEYS.items():
        known_keys = {"_target_", *keys.split(), *_SUPPORTED_VALUES.get(name, ())}
        validation.check_keys(name, _get_section(nemo, name), known_keys)
    encoder = nemo["encoder"]
    padding = (encoder["conv_kernel_size"] - 1) // 2
    equivalent_values: validation.SupportedValues = {
        "conv_context_size": [None, [padding, padding]],
        "feat_out": [-1, encoder["d_model"]],
    }
    validation.check_values("encoder", encoder, equivalent_values)
    _convert_attention(encoder)


def _convert_attention(encoder: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of `parakeet.build` for full attention, or for a symmetric window and its global token."""
    context = encoder.get("att_context_size") or [-1, -1]
    is_longformer = encoder.get("self_attention_model") == "rel_pos_local_attn"
    if not is_longformer and context in ([-1, -1], [-1, -1, -1]):
        return {}
    is_symmetric = isinstance(context[0], int) and context[0] > 0 and context == [context[0]] * 2
    style = encoder.get("att_context_style", "regular")
    if not is_symmetric or not (is_longformer or style == "regular"):
        raise ValueError(
            f"its encoder has att_context_size: {context} and att_context_style: {style}, "
            "and only full attention or a regular, symmetric window is supported"
        )
    return {"attention_context": context[0], "global_token": is_longformer and bool(encoder.get("global_tokens"))}


def _front_end(settings: dict[str, Any]) -> LogMel:
    require_sample_rate(settings.get("sample_rate"))
    window, hop = (int(settings[key] * SAMPLE_RATE) for key in ("window_size", "window_stride"))
    fft_size = settings.get("n_fft") or 1 << (window - 1).bit_length()
    return LogMel(settings["features"], fft_size, window, hop, settings.get("preemph", 0.97) or 0)


def _encoder(settings: dict[str, Any]) -> dict[str, Any]:
    width, channels = settings["d_model"], settings.get("subsampling_conv_channels", -1)
    return {
        "num_mel_bins": settings["feat_in"],
        "hidden_size": width,
        "num_hidden_layers": settings["n_layers"],
        "num_attention_heads": settings["n_heads"],
        "intermediate_size": width * settings.get("ff_expansion_factor", 4),
        "conv_kernel_size": settings["conv_kernel_size"],
        "subsampling_factor": settings["subsampling_factor"],
        "subsampling_conv_channels": width if channels == -1 else channels,
        "attention_bias": settings.get("use_bias", True),
        "convolution_bias": settings.get("use_bias", True),
        "scale_input": settings.get("xscaling", True),
    }


def _transducer(nemo: dict[str, Any], blank: int) -> dict[str, Any]:
    predictor, decoding = nemo["decoder"]["prednet"], nemo.get("decoding") or {}
    return {
        "model_type": "parakeet_tdt",
        "blank_token_id": blank,
        "decoder_hidden_size": predictor["pred_hidden"],
        "num_decoder_layers": predictor["pred_rnn_layers"],
        "durations": decoding.get("durations") or (nemo.get("model_defaults") or {}).get("tdt_durations") or (),
        "max_symbols_per_step": (decoding.get("greedy") or {}).get("max_symbols") or 10,
    }


def _read_weights(path: Path, build: Callable[[], Model], channels: int, unused_pattern: str) -> Weights:
    def convert(tensors: stored.Stored) -> Weights:
        renamed_tensors = {stored.renamed(name, _RENAMES): reader for name, reader in tensors.items()}
        return parakeet.rearranged(renamed_tensors, channels)

    with _open_member(path, "model_weights.ckpt") as file:
        tensors = stored.unpickled(file)
    yield from validation.convert_tensors(tensors, convert, build, unused_pattern)
