"""Recognizes the model formats of other toolkits that cannot be loaded, so that an error can name the format."""

import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from harken.models.hub import match_files

_USE_ORIGINAL = "which is not supported; give the Hugging Face or NeMo model that it was converted from"
_ICEFALL = "is an icefall (k2) model, which is not supported"
_HEADER_BYTES = 16
_PICKLE_PREFIX_BYTES = 1 << 20


def describe_directory(names: Sequence[str], config: Mapping[str, Any]) -> str | None:
    """Return what a model is that has the files `names` and the config.json `config`, if its format is known."""
    if "model.bin" in names or "suppress_ids" in config:
        return f"is a CTranslate2 (faster-whisper) model, {_USE_ORIGINAL}"
    if "n_audio_ctx" in config or "weights.npz" in names or {"preprocessor", "encoder"} <= config.keys():
        return f"is an MLX model, {_USE_ORIGINAL}"
    if "adapter_config.json" in names:
        return "is a PEFT adapter, which is not supported; merge it into its base model with merge_and_unload()"
    if match_files(names, "exp*/*.pt|data/*/tokens.txt") or ("tokens.txt" in names and match_files(names, "*.pt")):
        return _ICEFALL
    if match_files(names, "*.gguf|ggml*.bin"):
        return f"is a ggml or GGUF model, {_USE_ORIGINAL}"
    if match_files(names, "*.onnx|onnx/*.onnx"):
        return f"is an ONNX model, {_USE_ORIGINAL}"
    if "hyperparams.yaml" in names:
        return "is a SpeechBrain model, which is not supported"
    if paths := match_files(names, "*.pt|*.pth|*.ckpt"):
        return f"has the PyTorch checkpoint {paths[0]} but no config.json; icefall and fairseq models are not supported"
    return None


def describe_file(path: Path) -> str | None:
    """Return what the file `path` is, if it has a known format other than a NeMo archive. Nothing is unpickled."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if path.suffix in (".safetensors", ".json") or path.name.startswith("pytorch_model"):
        return "is one file of a model; give the directory that has config.json and the weights"
    if header.startswith((b"GGUF", b"lmgg")):
        return f"is a ggml or GGUF model, {_USE_ORIGINAL}"
    if path.suffix == ".onnx":
        return f"is an ONNX model, {_USE_ORIGINAL}"
    pickled = header if header.startswith(b"\x80\x02") else _read_zipped_pickle(path)
    if b"model_state_dict" in pickled and b"n_audio_ctx" in pickled:
        return (
            "is an openai-whisper checkpoint, which is not supported; use its Hugging Face form, such as whisper-small"
        )
    if pickled:
        return (
            "is a PyTorch checkpoint without a configuration, as icefall and fairseq write, which is not supported; "
            "give a .nemo file or a directory in the Hugging Face layout"
        )
    return None


def _read_zipped_pickle(path: Path) -> bytes:
    """Return the start of the pickle in a file from `torch.save`, or nothing for any other file."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":  # zipfile searches from the end, and would find the weights inside a NeMo archive.
            return b""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith("data.pkl"):
                with archive.open(name) as member:
                    return member.read(_PICKLE_PREFIX_BYTES)
    return b""
