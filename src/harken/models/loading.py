"""From a model's name to a network that is ready to run."""

import glob
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError

from harken.audio import SAMPLE_RATE
from harken.errors import ModelError, UsageError
from harken.kernels.jit import INSTRUCTION_SET, fingerprint
from harken.models import (
    adapters,
    dialects,
    foreign_formats,
    hub,
    int8,
    native,
    parakeet,
    presets,
    stored,
    validation,
    wav2vec2,
    whisper,
)
from harken.models.cache import cached
from harken.models.heads import FrameHead
from harken.models.model import Checkpoint, Model, Weights
from harken.options import Device, Precision

_READERS = {"harken": native.read, "whisper": whisper.read, "wav2vec2": wav2vec2.read}
_READERS |= {f"parakeet_{head}": parakeet.read for head in ("ctc", "rnnt", "tdt")}
_COMPOSITES = {module.KIND: module.FORMAT_VERSION for module in (adapters, dialects)}
_COMPOSITE_KEYS = {
    adapters.KIND: adapters.CONFIG_KEYS,
    dialects.KIND: ("model_type", "format_version", "dialects", "confidence", "experts"),
}
_SEARCH_FILES = ["search.json", "lm.arpa.gz", "rescore-lm.arpa.gz", "lexicon.txt", "hotwords.txt"]
_UNSUPPORTED_SETTINGS: validation.SupportedValues = {
    "quantization_config": [None],
    "quantization": [None],
    "auto_map": [None, {}],  # The repository's own code defines the network.
    "pruned_heads": [None, {}],
}


def resolve(precision: Precision, device: Device) -> tuple[Precision, Device]:
    """Replace `auto` by what is fastest here, and refuse what cannot run."""
    if device == "auto":
        device = "cuda" if precision != "int8" and torch.cuda.is_available() else "cpu"
    if not getattr(torch, device).is_available():
        raise UsageError(f"this build of PyTorch finds no {device} device")
    has_int8 = device == "cpu" and INSTRUCTION_SET is not None
    if precision == "int8" and not has_int8:
        raise UsageError("int8 runs only on x86 CPUs with AVX2; leave the precision on auto")
    if precision == "auto":
        has_bf16 = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "int8" if has_int8 else "bf16" if has_bf16 else "fp32"
    return precision, device


def composite(name: str) -> dict[str, Any]:
    """The configuration of a folder that is made of other models: an adapter, or dialects. Else it is empty."""
    if presets.find(name) or not (folder := Path(name).expanduser()).is_dir():
        return {}
    with blaming(folder):
        config = stored.settings(folder, "config.json")
        if (model_type := config.get("model_type", "")) not in _COMPOSITES:
            return {}
        validation.check_format_version(config["format_version"], _COMPOSITES[model_type])
        validation.check_keys("config.json", config, _COMPOSITE_KEYS[model_type])
    return config


def open_checkpoint(name: str, prefer_ctc: bool = False) -> Checkpoint:
    """Read the settings and the vocabulary of a model. With `prefer_ctc`, the model must have a CTC head."""
    path = Path(name).expanduser()
    with blaming(name):
        if path.is_file() and not presets.find(name):
            checkpoint = _open_file(path, prefer_ctc)
        else:
            checkpoint = _open_directory(name, prefer_ctc)
        with torch.device("meta"):
            lacks_ctc_head = prefer_ctc and not isinstance(checkpoint.build().head, FrameHead)
    if lacks_ctc_head:
        raise UsageError(f"{name} has no CTC head; --head ctc is for hybrid NeMo models")
    return checkpoint


def _open_file(path: Path, prefer_ctc: bool) -> Checkpoint:
    from harken.models import nemo

    if description := foreign_formats.describe_file(path):
        raise ModelError(f"{path}: {description}")
    return nemo.read(path, prefer_ctc)


def _open_directory(name: str, prefer_ctc: bool) -> Checkpoint:
    """Open a directory or a repository. An unsupported model is rejected before its weights are downloaded."""
    is_preset = presets.find(name) is not None
    file_names = ["config.json"] if is_preset else hub.list_files(name)
    search_files = [] if is_preset else _SEARCH_FILES
    hub_model = hub.parse_model_id(name)
    requested_archive = hub_model.archive if hub_model else None
    config: dict[str, Any] = {}
    if "config.json" in file_names and not requested_archive:
        config = stored.settings(hub.fetch(name, ["config.json"], search_files), "config.json")
    model_type = config.get("model_type")
    if model_type in _COMPOSITES:
        raise ModelError(f"{name}: is made of other models; give the folder of its shared one")
    if model_type in _READERS:
        validation.check_values("config.json", config, _UNSUPPORTED_SETTINGS)
        if not is_preset:
            _check_weight_files(name, file_names, config)
        return _READERS[model_type](name, config)
    if archive_name := requested_archive or _select_archive(name, hub.match_files(file_names, "*.nemo")):
        from harken.models import nemo

        nemo.check_before_download(name, archive_name)
        return _open_file(hub.fetch(name, [glob.escape(archive_name)], search_files) / archive_name, prefer_ctc)
    if model_type:
        raise ModelError(f"{name}: {model_type} models are not supported; Parakeet, Whisper and wav2vec2 models are")
    if description := foreign_formats.describe_directory(file_names, config):
        raise ModelError(f"{name}: {description}")
    cause = "its configuration lacks 'model_type'" if "config.json" in file_names else "the model lacks config.json"
    raise ModelError(f"{name}: {cause}")


def _check_weight_files(name: str, file_names: list[str], config: dict[str, Any]) -> None:
    """Name the format of weights that cannot be read, and report an adapter beside those that can."""
    if not hub.match_files(file_names, stored.WEIGHTS):
        if description := foreign_formats.describe_directory(file_names, config):
            raise ModelError(f"{name}: {description}")
    elif adapter_names := hub.match_files(file_names, "adapter_model.*"):
        # A merged model is often published with its adapter, which must not be applied twice.
        message = "%s: the PEFT adapter %s is not applied; the result is right only if it was merged into the weights"
        logging.getLogger("harken").warning(message, name, adapter_names[0])


def _select_archive(name: str, archive_names: list[str]) -> str | None:
    """Return the only one of `archive_names`, or the one that is named after the repository."""
    if len(archive_names) <= 1:
        return next(iter(archive_names), None)
    hub_model = hub.parse_model_id(name)
    default_name = f"{Path(hub_model.repository if hub_model else name).name}.nemo"
    if default_name in archive_names:
        logging.getLogger("harken").warning(
            "%s: using %s, one of its %d archives", name, default_name, len(archive_names)
        )
        return default_name
    example = f"{name}:{archive_names[0]}" if hub_model else Path(name, archive_names[0])
    raise ModelError(f"{name}: has several archives ({', '.join(archive_names)}); name one, as in -m {example}")


def load_model(checkpoint: Checkpoint, precision: Precision, device: Device) -> Model:
    with blaming(checkpoint.files[0].parent if len(checkpoint.files) > 1 else checkpoint.files[0]):
        with torch.device("meta"):
            model = checkpoint.build().eval()
        if precision == "int8":
            # Any change to how weights are read or packed makes older entries stale.
            code = fingerprint(Path(__file__).parent)
            weights = _cast_weights(checkpoint.weights(), torch.float32, device)
            variant = f"{INSTRUCTION_SET}{checkpoint.variant}"
            int8.fuse(model, cached(checkpoint.files, variant, code, lambda: int8.convert(model, weights)))
        else:
            dtype = torch.bfloat16 if precision == "bf16" else torch.float32
            model.load_state_dict(dict(_cast_weights(checkpoint.weights(), dtype, device)), assign=True)
    model.requires_grad_(False)
    if checkpoint.blank_candidates:
        _select_blank(model, checkpoint.blank_candidates)
    return model


def _cast_weights(weights: Weights, dtype: torch.dtype, device: str) -> Weights:
    for name, tensor in weights:
        yield name, tensor.to(device, dtype if tensor.is_floating_point() else None)


@torch.no_grad()
def _select_blank(model: Model, candidates: tuple[int, ...]) -> None:
    """Set the CTC blank of `model` to the one of `candidates` with the highest mean logit on a second of silence."""
    assert isinstance(model.head, FrameHead)
    encoded, _ = model.encode([np.zeros(SAMPLE_RATE, np.float32)])
    mean_logits = model.head.output(encoded).float().mean(0).tolist()
    model.head.blank = max(candidates, key=mean_logits.__getitem__)


@contextmanager
def blaming(folder: str | Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ModelError(f"{folder}: its configuration lacks {error}") from error
    except (OSError, ValueError, TypeError, AttributeError, SafetensorError) as error:
        raise ModelError(f"{folder}: cannot load the model: {error}") from error
