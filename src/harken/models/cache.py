"""Converted weights, kept on disk. The cache only ever saves time: a bad entry is made again."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor

from harken.files import replacing

type State = dict[str, Tensor]


def cached(sources: Sequence[Path], variant: str, recipe: object, make: Callable[[], State]) -> State:
    """`make()`, or what it gave before for the same files and recipe. A model's variant has one entry."""
    stamp = repr([recipe, *((s.stat().st_size, s.stat().st_mtime_ns, s.stat().st_ctime_ns) for s in sources)])
    path = _folder() / f"{_name(sources[0])}.{variant}.pt"
    if (state := _read(path, stamp)) is not None:
        return state
    state = make()
    # torch's format aligns tensors to cache lines, which the kernels want. It reports a full disk as RuntimeError.
    with suppress(OSError, RuntimeError), replacing(path) as file:
        torch.save({"stamp": stamp, "checksum": _checksum(state), "state": state}, file)
    return state


def forget(source: Path) -> None:
    """Drop the entries of weights that are about to be deleted."""
    for path in _folder().glob(f"{_name(source)}.*.pt"):
        with suppress(OSError):
            path.unlink()


def _folder() -> Path:
    return Path(os.environ.get("HARKEN_CACHE") or user_cache_path("harken"))


def _name(source: Path) -> str:
    return hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:16]


def _read(path: Path, stamp: str) -> State | None:
    with suppress(Exception):  # A damaged archive can raise anything.
        entry = torch.load(path, mmap=True, weights_only=True)
        if entry["stamp"] == stamp and entry["checksum"] == _checksum(entry["state"]):
            return dict(entry["state"])
    return None


def _checksum(state: State) -> int:
    """A plain sum runs at the speed of memory, and notices any region that was lost or overwritten."""
    total = 0
    for tensor in state.values():
        data = tensor.numpy().ravel().view(np.uint8)
        words, rest = np.split(data, [len(data) // 8 * 8])
        total += int(words.view(np.uint64).sum()) + int(rest.sum())
    return total
