"""Whisper (Radford et al., 2022): its encoder, its special tokens, and its checkpoints in the Hugging Face layout."""

import logging
import re
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harken.audio import SAMPLE_RATE
from harken.languages import language_code
from harken.models import hub, stored, validation
from harken.models.features import WhisperMel
from harken.models.layers import Dense, patches
from harken.models.model import Checkpoint, Conventions, Model, Weights
from harken.models.packing import Packing
from harken.models.transformer import AttentionHead, EncoderBlock, TransformerConfig
from harken.text.tokenizer import Tokenizer, read_byte_pairs

_TIMESTAMPS = 1501
_SUPPORTED_VALUES: validation.SupportedValues = {"activation_function": ["gelu"], "scale_embedding": [False, None]}
# Settings of transformers' `generate` that harken's search does not have, with the values that switch them off.
_GENERATE_DEFAULTS = {
    "repetition_penalty": 1,
    "no_repeat_ngram_size": 0,
    "bad_words_ids": [],
    "sequence_bias": [],
    "do_sample": False,
    "num_beams": 1,
}
_RENAMES = {
    r"^model\.": "",
    r"^decoder\.layer_norm": "head.output.norm",
    r"^decoder\.embed_tokens\.weight": "head.embedding",
    r"^decoder": "head",
    r"^proj_out": "head.output",
    r"embed_positions\.weight": "positions",
    r"\.layers\.": ".blocks.",
    r"self_attn_layer_norm": "qkv.norm",
    r"self_attn\.q_proj": "qkv",
    r"self_attn\.out_proj": "attention_out",
    r"encoder_attn_layer_norm": "cross_query.norm",
    r"encoder_attn\.q_proj": "cross_query",
    r"encoder_attn\.v_proj": "cross_kv",
    r"encoder_attn\.out_proj": "cross_out",
    r"final_layer_norm": "up.norm",
    r"layer_norm": "norm",
    r"fc1": "up",
    r"fc2": "down",
}


class WhisperEncoder(nn.Module):
    def __init__(self, config: TransformerConfig, bands: int, frames: int) -> None:
        super().__init__()
        self.conv1 = nn.Linear(3 * bands, config.width)
        self.conv2 = Dense(3 * config.width, config.width, before="gelu")
        self.positions = nn.Parameter(torch.zeros(frames, config.width))
        self.blocks = nn.ModuleList(EncoderBlock(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)

    def forward(self, features: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        """Packed windows of (frames, bands) to packed (frames / 2, width)."""
        if features.is_cpu and len(packing.lengths) > 1:  # One window is already more than the cache holds.
            return torch.cat([self(x, Packing((len(x),)))[0] for x in packing.split(features)]), packing.halved()
        x, packing = torch.cat([self._embed(window) for window in packing.split(features)]), packing.halved()
        for block in self.blocks:
            x = block(x, packing)
        return self.norm(x), packing

    def _embed(self, window: Tensor) -> Tensor:
        x = self.conv1(patches(F.pad(window, (0, 0, 1, 1)), 3, 1))
        return F.gelu(self.conv2(patches(F.pad(x, (0, 0, 1, 1)), 3, 2))) + self.positions


def read(name: str, config: dict[str, Any]) -> Checkpoint:
    validation.check_values("config.json", config, _SUPPORTED_VALUES)
    optional = ["added_tokens.json", "merges.txt", "*processor_config.json"]
    folder = hub.fetch(name, ["tokenizer.json|vocab.json", stored.WEIGHTS], optional, ["generation_config.json"])
    files, generation = stored.weight_files(name, folder), stored.settings(folder, "generation_config.json")
    _check_feature_extractor(stored.settings(folder, "*processor_config.json"), config)
    _warn_about_generate_settings(name, generation)
    tokenizer = read_byte_pairs(folder)
    conventions = _conventions(tokenizer, config, generation)
    build = partial(_build, config, generation)
    return stored.checkpoint(files, folder, _rearranged, build, tokenizer=tokenizer, conventions=conventions)


def _check_feature_extractor(settings: dict[str, Any], config: dict[str, Any]) -> None:
    supported_values: validation.SupportedValues = {
        "feature_extractor_type": ["WhisperFeatureExtractor"],
        "feature_size": [config["num_mel_bins"]],
        "sampling_rate": [SAMPLE_RATE],
        "n_fft": [WhisperMel.FFT_SIZE],
        "hop_length": [WhisperMel.HOP],
        "padding_value": [0],
    }
    validation.check_values("feature extractor", settings, supported_values)


def _warn_about_generate_settings(name: str, generation: dict[str, Any]) -> None:
    keys = [key for key, default in _GENERATE_DEFAULTS.items() if generation.get(key) not in (None, default)]
    if keys:
        message = "%s: generation_config.json sets %s for the search of transformers, which harken does not use"
        logging.getLogger("harken").warning(message, name, ", ".join(keys))


def _get_forced_tokens(config: dict[str, Any], generation: dict[str, Any]) -> list[int | None]:
    """Return the prefix tokens that an older fine-tune forces.

    The config.json of a stock multilingual model forces English, so it counts only if `generation` says nothing.
    """
    is_overridden = "forced_decoder_ids" in generation or generation.get("language") or generation.get("task")
    return [token for _, token in (generation if is_overridden else config).get("forced_decoder_ids") or ()]


def _get_tuned_language(generation: dict[str, Any], forced: list[int | None], languages: dict[str, int]) -> str | None:
    name = generation.get("language") or ""
    code = language_code(name.strip("<|>")) if isinstance(name, str) else str(name)
    if code is None:
        return next((code for code, token in languages.items() if token in forced), None)
    if code not in languages:
        raise ValueError(f"its generation_config.json has language: {name}, for which the tokenizer has no token")
    return code


def _get_tuned_task(generation: dict[str, Any], forced: list[int | None], tasks: dict[str, int]) -> str:
    validation.check_values("generation_config.json", generation, {"task": [None, *tasks]})
    is_translation_forced = tasks["translate"] in forced and not generation.get("language")
    return generation.get("task") or ("translate" if is_translation_forced else "transcribe")


def _conventions(tokenizer: Tokenizer, config: dict[str, Any], generation: dict[str, Any]) -> Conventions:
    special, size = tokenizer.special, config["vocab_size"]
    if "<|notimestamps|>" not in special:
        raise ValueError("the tokenizer lacks Whisper's special tokens")
    multilingual = generation.get("is_multilingual", special["<|endoftext|>"] != 50256)
    codes = {code[1]: token for name, token in special.items() if (code := re.fullmatch(r"<\|([a-z]{2,3})\|>", name))}
    languages = {language_code(code) or code: token for code, token in codes.items()} if multilingual else {}
    forced = _get_forced_tokens(config, generation)
    tasks = {task: special[f"<|{task}|>"] for task in ("transcribe", "translate")}
    end, no_timestamps, settings = special["<|endoftext|>"], special["<|notimestamps|>"], config | generation
    silent = {*special.values(), *range(no_timestamps, no_timestamps + 1 + _TIMESTAMPS)} - {end}
    return Conventions(
        start=special["<|startoftranscript|>"],
        end=end,
        previous=special["<|startofprev|>"],
        no_timestamps=no_timestamps,
        no_speech=special.get("<|nospeech|>", no_timestamps - 1),
        tasks=tasks,
        languages=languages,
        language=_get_tuned_language(generation, forced, languages) if multilingual else "en",
        task=_get_tuned_task(generation, forced, tasks) if multilingual else "transcribe",
        never=[token for token in (*silent, *(settings.get("suppress_tokens") or ())) if token < size],
        never_first=[token for token in settings.get("begin_suppress_tokens") or () if token < size],
    )


def _build(config: dict[str, Any], generation: dict[str, Any]) -> Model:
    encoder, decoder = (
        TransformerConfig(
            config["d_model"], *(config[f"{part}_{key}"] for key in ("layers", "attention_heads", "ffn_dim"))
        )
        for part in ("encoder", "decoder")
    )
    watched = [(layer, head) for layer, head in generation.get("alignment_heads") or ()]
    if not watched or max(watched)[0] >= decoder.layers:  # A distilled model may still list its teacher's.
        watched = [(layer, h) for layer in range(decoder.layers // 2, decoder.layers) for h in range(decoder.heads)]
    bands, frames = config["num_mel_bins"], config["max_source_positions"]
    head = AttentionHead(decoder, config["vocab_size"], config["max_target_positions"], watched)
    return Model(WhisperMel(bands, 2 * frames), WhisperEncoder(encoder, bands, frames), head, 2 * WhisperMel.HOP)


def _rearranged(tensors: stored.Stored) -> Weights:
    for name, read_tensor in tensors.items():
        if re.search(r"k_proj|self_attn\.v_proj", name):
            continue
        parts = "qkv" if "self_attn.q_proj" in name else "kv" if "v_proj" in name else None
        tensor = stored.projections(tensors, name, parts) if parts else read_tensor()
        yield stored.renamed(name, _RENAMES), tensor.mT.flatten(1) if tensor.ndim == 3 else tensor
        if "embed_tokens" in name and "proj_out.weight" not in tensors:
            yield "head.output.weight", tensor
