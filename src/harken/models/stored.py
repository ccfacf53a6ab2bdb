"""Weights as other toolkits store them. Nothing in a file is ever run."""

import json
import pickle
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import torch
from safetensors import safe_open
from torch import Tensor

from harken.models import hub, validation
from harken.models.model import Checkpoint, Model, Weights

WEIGHTS = "model.safetensors|model.safetensors.index.json|pytorch_model.bin|pytorch_model.bin.index.json"
type Stored = validation.TensorReaders
"""For each name, a function that reads the tensor."""
type Renames = Mapping[str, str | Callable[[re.Match[str]], str]]


def weight_files(model: str, folder: Path) -> list[Path]:
    """A Hugging Face model's one file of weights, or its shards."""
    first = next(folder / name for name in WEIGHTS.split("|") if (folder / name).is_file())
    if first.suffix != ".json":
        return [first]
    names = sorted({Path(name).name for name in json.loads(first.read_bytes())["weight_map"].values()})
    return [hub.fetch(model, names) / name for name in names]


def settings(folder: Path, pattern: str) -> dict[str, Any]:
    """What the JSON files that fit the pattern say, if there are any."""
    found: dict[str, Any] = {}
    for path in sorted(folder.glob(pattern)):
        try:
            stored = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path.name}: {error}") from error
        nested = stored.get("feature_extractor")
        found |= stored | nested if isinstance(nested, dict) else stored
    return found


@contextmanager
def opened(paths: list[Path]) -> Iterator[Stored]:
    with ExitStack() as stack:
        stored: dict[str, Callable[[], Tensor]] = {}
        for path in paths:
            if path.suffix == ".safetensors":  # Mapping the file would count all of it against the process's memory.
                file = stack.enter_context(safe_open(path, "pt", backend="pread"))
                stored |= {name: partial(file.get_tensor, name) for name in file.keys()}  # noqa: SIM118
            else:
                stored.update(unpickled(path))
        yield stored


def checkpoint(
    files: list[Path],
    folder: Path,
    rearrange: Callable[[Stored], Weights],
    build: Callable[[], Model],
    unused_pattern: str | None = None,
    **parts: Any,
) -> Checkpoint:
    """Return the checkpoint of a model in the Hugging Face layout. `parts` are its other fields."""

    def read_weights() -> Weights:
        with opened(files) as tensors:
            yield from validation.convert_tensors(tensors, rearrange, build, unused_pattern)

    return Checkpoint(build, read_weights, [*files, folder / "config.json"], rearrange=rearrange, **parts)


def unpickled(file: Path | IO[bytes]) -> Stored:
    try:
        state = torch.load(file, "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError("the weights are damaged, or hold more than tensors") from error
    return {name: partial(state.get, name) for name in state}


def renamed(name: str, renames: Renames) -> str:
    """Each rule is applied in turn."""
    for pattern, replacement in renames.items():
        name = re.sub(pattern, replacement, name)
    return name


def projections(stored: Stored, name: str, parts: str) -> Tensor:
    """The `parts` (q, k, v) of the attention projection in `name`, as one. Keys may have no bias."""
    names = [re.sub(r"[qkv]_proj", f"{part}_proj", name) for part in parts]
    absent_biases = {part for part in names if part.endswith("k_proj.bias") and part not in stored}
    return torch.cat([torch.zeros_like(stored[name]()) if part in absent_biases else stored[part]() for part in names])
