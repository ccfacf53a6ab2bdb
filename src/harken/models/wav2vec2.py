"""wav2vec 2.0 (Baevski et al., 2020) with a CTC head, and its checkpoints in the Hugging Face layout."""

import logging
import math
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harken.models import hub, stored, validation
from harken.models.features import Waveform, require_sample_rate
from harken.models.heads import FrameHead
from harken.models.layers import Dense, GroupedConvolution, patches
from harken.models.model import Checkpoint, Model, Weights
from harken.models.packing import Packing
from harken.models.transformer import EncoderBlock, TransformerConfig
from harken.text.tokenizer import PHONEME_TOKENIZER, read_characters

_BLOCK = 48  # Frames whose first, wide layers fit the CPU's cache.
_SUPPORTED_VALUES: validation.SupportedValues = {
    "hidden_act": ["gelu"],
    "feat_extract_activation": ["gelu"],
    "feat_extract_norm": ["group", "layer"],
    "layer_norm_eps": [1e-5],
    "add_adapter": [None, False],
    "adapter_attn_dim": [None],
}
_TOKENIZER_CLASSES = [None, "Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer", PHONEME_TOKENIZER]
_PRETRAINING_TENSORS = r"(wav2vec2\.)?masked_spec_embed$|quantizer\.|project_(q|hid)\."
_LM_PROCESSOR = "Wav2Vec2ProcessorWithLM"
_LM_ATTRIBUTES = "language_model/attrs.json"
_LM_ARPA = "language_model/*.arpa|language_model/*.arpa.*z*"
_LM_DEFAULT_WEIGHTS = {"alpha": 0.5, "beta": 1.5}  # Those of pyctcdecode.
_RENAMES = {
    r"^wav2vec2\.(encoder\.)?": "encoder.",
    r"feature_extractor\.conv_layers\.(\d+)\.conv": r"extractor.convolutions.\1",
    r"feature_extractor\.conv_layers\.(\d+)\.layer_norm": r"extractor.norms.\1",
    r"feature_projection\.layer_norm": "project.norm",
    r"feature_projection\.projection": "project",
    r"pos_conv_embed\.conv\.(weight_v|parametrizations\.weight\.original1)": "position.weight",
    r"pos_conv_embed\.conv": "position",
    r"^encoder\.layer_norm": "encoder.norm",
    r"\.layers\.": ".blocks.",
    r"attention\.q_proj": "qkv",
    r"attention\.out_proj": "attention_out",
    r"feed_forward\.intermediate_dense": "up",
    r"feed_forward\.output_dense": "down",
    r"^lm_head": "head.output",
}
_NORMS = {
    True: {"final_layer_norm": "up.norm", "layer_norm": "qkv.norm"},
    False: {"final_layer_norm": "norm", "layer_norm": "attention_norm"},
}


@dataclass(frozen=True)
class Wav2Vec2Config:
    transformer: TransformerConfig
    channels: tuple[int, ...]
    taps: tuple[int, ...]
    strides: tuple[int, ...]
    convolution_bias: bool
    layer_norm: bool
    """Whether each convolution is normalised by frame (XLSR), or only the first, over the clip (base)."""
    position_taps: int
    position_groups: int


class Extractor(nn.Module):
    """Convolutions from one clip's (samples,) to (frames, channels)."""

    def __init__(self, config: Wav2Vec2Config) -> None:
        super().__init__()
        self.config, self.stride = config, math.prod(config.strides)
        self.reach = 1 + sum((taps - 1) * math.prod(config.strides[:i]) for i, taps in enumerate(config.taps))
        shapes = zip(config.channels, config.taps[1:], config.channels[1:], strict=False)
        self.convolutions = nn.ModuleList(
            [nn.Linear(config.taps[0], config.channels[0], config.convolution_bias)]  # Eight bits would be too few.
            + [
                Dense(taps * inputs, outputs, config.convolution_bias, before="gelu")
                for inputs, taps, outputs in shapes
            ]
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in config.channels[: None if config.layer_norm else 1])

    def forward(self, samples: Tensor) -> Tensor:
        first, step = self._first_layer(samples), _BLOCK * self.stride
        if not samples.is_cpu or torch.compiler.is_exporting():
            return self._convolve(samples[:, None], *first)
        starts = range(0, len(samples) - self.reach + 1, step)
        return torch.cat([self._convolve(samples[at : at + step + self.reach - 1, None], *first) for at in starts])

    def _first_layer(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """Its weight and bias. A norm over the clip folds into them: the output's moments follow from the input's."""
        first, norm = self.convolutions[0], self.norms[0]
        assert isinstance(first, nn.Linear) and isinstance(norm, nn.LayerNorm)
        if self.config.layer_norm:
            return first.weight, first.bias
        # In doubles, which Apple's GPUs lack: a filter may nearly cancel the input.
        samples, exact = (x.to("cpu" if x.is_mps else x.device).double() for x in (samples, first.weight))
        x = patches(samples[:, None], first.in_features, self.config.strides[0])
        centred = x - (mean := x.mean(0))
        variance = (exact @ (centred.T @ centred) * exact).sum(1) / x.shape[0]
        weight = first.weight * (norm.weight * (variance + norm.eps).rsqrt().to(first.weight))[:, None]
        return weight, norm.bias - weight @ mean.to(weight)

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        for i, (taps, stride) in enumerate(zip(self.config.taps, self.config.strides, strict=True)):
            x = patches(x, taps, stride)
            x = self.convolutions[i](x) if i else F.linear(x, weight, bias)
            x = self.norms[i](x) if self.config.layer_norm else x
        return F.gelu(x)


class Wav2Vec2(nn.Module):
    def __init__(self, config: Wav2Vec2Config) -> None:
        super().__init__()
        width, taps, self.norm_first = config.transformer.width, config.position_taps, config.transformer.norm_first
        self.extractor = Extractor(config)
        self.project = Dense(config.channels[-1], width, before="norm")
        self.position = GroupedConvolution(width, taps, config.position_groups)
        self.blocks = nn.ModuleList(EncoderBlock(config.transformer) for _ in range(config.transformer.layers))
        self.norm = nn.LayerNorm(width)

    def list_input_sources(self) -> dict[str, str]:
        """Map each Dense layer without a norm of its own to the module that sets the sizes of its input channels."""
        source_name = "norms" if self.extractor.config.layer_norm else "convolutions"
        sources = {
            f"extractor.convolutions.{index}": f"extractor.{source_name if index > 1 else 'norms'}.{index - 1}"
            for index in range(1, len(self.extractor.convolutions))
        }
        if not self.norm_first:
            for index in range(len(self.blocks)):
                sources[f"blocks.{index}.qkv"] = f"blocks.{index - 1}.norm" if index else "norm"
                sources[f"blocks.{index}.up"] = f"blocks.{index}.attention_norm"
        return sources

    def forward(self, samples: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        """Packed (samples,) to packed (frames, width)."""
        clips = [self.project(self.extractor(clip)) for clip in packing.split(samples)]
        x, packing = torch.cat(clips), packing.like(clips)
        if x.is_cpu:
            x = x + F.gelu(torch.cat(list(map(self.position, clips))))
        else:  # As one clip, with gaps that the convolution does not reach across.
            spaced = F.pad(packing.pad(x), (0, 0, 0, self.position.kernel_size[0] // 2))
            x = x + F.gelu(packing.unpad(self.position(spaced.flatten(0, 1)).reshape(spaced.shape)))
        x = x if self.norm_first else self.norm(x)
        for block in self.blocks:
            x = block(x, packing)
        return self.norm(x) if self.norm_first else x, packing


def read(name: str, config: dict[str, Any]) -> Checkpoint:
    if not any("ForCTC" in kind for kind in config.get("architectures") or ["ForCTC"]):
        raise ValueError("it has no CTC head, so it cannot write text until it is fine-tuned")
    validation.check_values("config.json", config, _SUPPORTED_VALUES)
    optional = ["special_tokens_map.json", "added_tokens.json"]
    folder = hub.fetch(
        name, ["vocab.json", stored.WEIGHTS], optional, ["*processor_config.json", "tokenizer_config.json"]
    )
    files, features = stored.weight_files(name, folder), stored.settings(folder, "*processor_config.json")
    require_sample_rate(features.get("sampling_rate"))
    feature_values: validation.SupportedValues = {
        "feature_extractor_type": ["Wav2Vec2FeatureExtractor"],
        "feature_size": [1],
    }
    validation.check_values("feature extractor", features, feature_values)
    text = {"tokenizer_class": config.get("tokenizer_class")}
    text |= stored.settings(folder, "special_tokens_map.json") | stored.settings(folder, "tokenizer_config.json")
    validation.check_values("tokenizer", text, {"tokenizer_class": _TOKENIZER_CLASSES})
    tokenizer = read_characters(folder, text)
    # Where the two disagree, transformers decodes by the tokenizer's.
    blank = tokenizer.special.get("pad", config["pad_token_id"])
    # fairseq trains with <s> as the blank and transformers with <pad>, and both keep fairseq's order of the two.
    has_fairseq_order = tokenizer.pieces.get(0) == "<s>" and blank == 1
    has_lm = _LM_PROCESSOR in (features.get("processor_class"), text.get("processor_class"))
    return stored.checkpoint(
        files,
        folder,
        partial(_rearranged, config["do_stable_layer_norm"]),
        partial(_build, config, Waveform(features.get("do_normalize", True)), blank),
        _PRETRAINING_TENSORS,
        tokenizer=tokenizer,
        blank_candidates=(0, 1) if has_fairseq_order else (),
        load_search_defaults=partial(_load_language_model, name) if has_lm else dict,
    )


def _load_language_model(name: str) -> dict[str, Any]:
    """Return the search options for the n-gram in `language_model/`, which transformers decodes with."""
    directory = hub.fetch(name, ["config.json"], [_LM_ATTRIBUTES, _LM_ARPA])
    names = hub.list_files(name)
    if arpa_names := hub.match_files(names, _LM_ARPA):
        # Both score a word as alpha times its natural log probability, plus beta.
        weights = _LM_DEFAULT_WEIGHTS | stored.settings(directory, _LM_ATTRIBUTES)
        return {"lm": str(directory / arpa_names[0]), "lm_scale": weights["alpha"], "word_bonus": weights["beta"]}
    if binary_names := hub.match_files(names, "language_model/*.bin*|language_model/*lm"):
        cause = f"{binary_names[0]} is a KenLM binary file, which cannot be read"
    elif hub.parse_model_id(name) or hub.match_files(names, "language_model/*"):
        cause = "no ARPA file is available in language_model/"
    else:  # A fine-tune inherits the processor class, but has no language model.
        return {}
    message = "%s: its language model is not used, because %s. Expect more errors than its card states, or give --lm"
    logging.getLogger("harken").warning(message, name, cause)
    return {}


def _build(config: dict[str, Any], front_end: Waveform, blank: int) -> Model:
    keys = "hidden_size num_hidden_layers num_attention_heads intermediate_size do_stable_layer_norm"
    encoder = Wav2Vec2(
        Wav2Vec2Config(
            transformer=TransformerConfig(*(config[key] for key in keys.split())),
            channels=tuple(config["conv_dim"]),
            taps=tuple(config["conv_kernel"]),
            strides=tuple(config["conv_stride"]),
            convolution_bias=config["conv_bias"],
            layer_norm=config["feat_extract_norm"] == "layer",
            position_taps=config["num_conv_pos_embeddings"],
            position_groups=config["num_conv_pos_embedding_groups"],
        )
    )
    head = FrameHead(config["hidden_size"], config["vocab_size"], blank)
    return Model(front_end, encoder, head, encoder.extractor.stride)


def _rearranged(norm_first: bool, tensors: stored.Stored) -> Weights:
    for name, read_tensor in tensors.items():
        if re.search(r"[kv]_proj|weight_g|original0|masked_spec_embed", name):
            continue
        tensor = stored.projections(tensors, name, "qkv") if "q_proj" in name else read_tensor()
        if (gain := name.replace("weight_v", "weight_g").replace("original1", "original0")) != name:
            tensor = tensor.float() * tensors[gain]() / tensor.float().norm(dim=(0, 1), keepdim=True)
        elif "conv_layers" in name and tensor.ndim == 3:
            tensor = tensor.mT.flatten(1)
        yield stored.renamed(name, _RENAMES | _NORMS[norm_first]), tensor
