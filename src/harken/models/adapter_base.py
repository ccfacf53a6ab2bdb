"""How an adapter's config.json names its base model. This needs no PyTorch.

In format 1, `base` is a path relative to the adapter. In format 2 it may also be `owner/name@commit` on Hugging Face.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

PATH_FORMAT_VERSION = 1
HUB_FORMAT_VERSION = 2
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+@[0-9a-f]{40}")
_SNAPSHOT_PATH = re.compile(r"models--(?P<owner>[^/]+?)--(?P<name>[^/]+)/snapshots/(?P<commit>[0-9a-f]{40})")


def describe_base(adapter_directory: Path, base_directory: Path) -> dict[str, Any]:
    """Return `format_version` and `base` for config.json, in the oldest format that can name `base_directory`."""
    from huggingface_hub import constants

    base_directory = base_directory.resolve()
    cache_directory = Path(constants.HF_HUB_CACHE).resolve()
    # A snapshot in another cache is a local model: loading it by its id would download it again.
    if base_directory.is_relative_to(cache_directory):
        match = _SNAPSHOT_PATH.fullmatch(base_directory.relative_to(cache_directory).as_posix())
        if match:
            hub_id = f"{match['owner']}/{match['name']}@{match['commit']}"
            return {"format_version": HUB_FORMAT_VERSION, "base": hub_id}
    relative_path = Path(os.path.relpath(base_directory, adapter_directory.resolve()))
    return {"format_version": PATH_FORMAT_VERSION, "base": relative_path.as_posix()}


def has_hub_base(config: Mapping[str, Any]) -> bool:
    return config["format_version"] >= HUB_FORMAT_VERSION and _HUB_ID.fullmatch(config["base"]) is not None


def resolve_base_name(adapter_directory: str | Path, config: Mapping[str, Any]) -> str:
    """Return the name by which to load the base: a Hugging Face id or an absolute path."""
    if has_hub_base(config):
        return str(config["base"])
    return os.path.realpath(Path(adapter_directory, config["base"]).expanduser())
