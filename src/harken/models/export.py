"""Writing changed weights back in the Hugging Face layout that they were read from."""

import json
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from harken.files import stage_file, write_lines
from harken.models import adapters, hub, stored
from harken.models.loading import open_checkpoint
from harken.models.model import Checkpoint

SMALL_FILES = """*processor_config.json tokenizer*.json special_tokens_map.json added_tokens.json vocab.json
    generation_config.json merges.txt""".split()
_LOCAL_PATH_KEYS = ("_name_or_path", "name_or_path", "special_tokens_map_file", "tokenizer_file")


def complete_checkpoint(name: str, prefer_ctc: bool = False) -> Checkpoint:
    """With the files that only other programs need."""
    if (checkpoint := open_checkpoint(name, prefer_ctc)).rearrange:
        hub.complete(name, SMALL_FILES)
    return checkpoint


def _copy_file(source: Path, target: Path) -> None:
    with stage_file(target) as temporary_path:
        shutil.copyfile(source, temporary_path)


def read_tensors(files: list[Path]) -> dict[str, Tensor]:
    """Under their stored names, with floats as float32."""
    with stored.opened(files) as tensors:
        found = ((name, read()) for name, read in tensors.items())
        return {name: tensor.float().clone() if tensor.is_floating_point() else tensor for name, tensor in found}


def with_changes(checkpoint: Checkpoint, changes: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The stored tensors, such that reading them gives the changed weights. `changes` may hold adapters.

    A reader only renames, joins and transposes, so its derivative takes each change back to where it belongs.
    """
    assert checkpoint.rearrange
    tensors = read_tensors(checkpoint.files[:-1])
    with torch.enable_grad():
        for tensor in filter(Tensor.is_floating_point, tensors.values()):
            tensor.requires_grad_().register_post_accumulate_grad_hook(_absorb)
        for name, read in checkpoint.rearrange({name: partial(tensors.__getitem__, name) for name in tensors}):
            if read.requires_grad and (new := adapters.changed(name, old := read.detach(), changes)) is not old:
                read.backward(new - old)
    return {name: tensor.detach() for name, tensor in tensors.items()}


def _absorb(tensor: Any) -> None:
    """At once, or the changes would take as much memory as the model."""
    tensor.data += tensor.grad
    tensor.grad = None


def write(folder: Path, source: Path, tensors: dict[str, Tensor], settings: Mapping[str, Mapping[str, Any]]) -> None:
    """A model with these tensors and the other files of `source`. `settings` has changes to JSON files, by name."""
    with stage_file(folder / "model.safetensors") as temporary_path:
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, temporary_path, {"format": "pt"})
    if (source / "tokenizer_config.json").exists():  # Rewritten and not copied, to remove its local paths.
        settings = {"tokenizer_config.json": {}, **settings}
    settings = {
        **settings,
        "config.json": {**settings.get("config.json", {}), "dtype": "float32", "torch_dtype": "float32"},
    }
    # Not every JSON file: `source` may also hold manifests and the logs of its own training.
    for path in (path for pattern in (*SMALL_FILES, "normalizer.json") for path in source.glob(pattern)):
        if source != folder and path.name not in settings:
            _copy_file(path, folder / path.name)
    for name in sorted(settings, reverse=True):  # The configuration last: with it, the folder is a model.
        known = json.loads((source / name).read_bytes()) if (source / name).exists() else {}
        if name in ("config.json", "tokenizer_config.json"):
            known = {key: value for key, value in known.items() if key not in _LOCAL_PATH_KEYS}
        write_lines(folder / name, [json.dumps({**known, **settings[name]}, ensure_ascii=False, indent=1)])
