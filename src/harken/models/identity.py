"""Fingerprints of models, for deciding whether earlier work with them is still valid. This needs no PyTorch.

A local model is identified by the content of every file that affects its output, including the models that it is
made of. A Hugging Face model is identified by its repository and its cached commit, so its weights are not read.
"""

import fnmatch
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harken.file_digests import StrPath, get_file_digest, get_file_digests
from harken.models import hub, presets
from harken.models.adapter_base import has_hub_base, resolve_base_name
from harken.output_policy import hash_bytes

_SEARCH_PATTERNS = ("search.json", "*.arpa", "*.arpa.*", "lexicon*.txt", "hotwords*.txt")
_SEARCH_FILE_KEYS = ("lm", "rescore_lm", "lexicon", "hotwords")
_WEIGHT_PATTERNS = ("*.safetensors", "*.bin", "*.index.json", "*.nemo")
_TOKENIZER_PATTERNS = ("tokenizer*", "vocab*", "merges.txt", "*tokens*.json", "normalizer.json", "*.model", "*.codes")
_OTHER_PATTERNS = ("*config.json", "alphabet.json", "attrs.json", "unigrams.txt")
_NETWORK_PATTERNS = (*_WEIGHT_PATTERNS, *_TOKENIZER_PATTERNS, *_OTHER_PATTERNS)
_PART_PATTERNS = ("punctuation*", "language_model")
_HUB_DIRECTORY_PREFIX = "models--"


@dataclass(frozen=True)
class ModelIdentity:
    """It contains no local path, so it may be stored in a journal."""

    digest: str
    """Covers the local files and the repository names. It is the same before and after a download."""
    commits: dict[str, str]
    """The cached commit of each repository. One that is not downloaded has no entry."""

    def has_same_commits(self, stored_commits: Mapping[str, str]) -> bool:
        """Return whether no repository has changed since `stored_commits` was recorded.

        Record them after the work: a repository that was not cached by then was not used.
        """
        return all(self.commits.get(repository, commit) == commit for repository, commit in stored_commits.items())


def identify_model(name: StrPath, task: str = "transcribe") -> ModelIdentity:
    """Return the identity of a short name, a Hugging Face id, a directory, a .nemo file, or `auto` for `task`.

    It uses no network, and raises nothing for a missing or invalid model: the loader reports that.
    """
    names = [os.fspath(name)]
    if names == [presets.AUTO]:
        names = [presets.best_for((), task)] if task == "translate" else list(presets.AUTO_MODELS)
    descriptions: list[Any] = []
    commits = {}
    for model_name in names:
        hub_model = hub.parse_model_id(model_name)
        if hub_model is None:
            descriptions.append(_describe_path(Path(model_name).expanduser(), ()))
            continue
        descriptions.append(tuple(hub_model))
        if commit := _find_cached_commit(hub_model):
            commits[hub_model.repository] = commit
    return ModelIdentity(hash_bytes(ascii(descriptions).encode()), commits)


def fingerprint_model(name: StrPath) -> str:
    """Return `identify_model(name)` as one string. A download changes it, so call this after loading the model."""
    identity = identify_model(name)
    return hash_bytes(ascii([identity.digest, sorted(identity.commits.items())]).encode())


def fingerprint_network(name: StrPath) -> str:
    """Like `fingerprint_model`, but without search settings and punctuation models, which do not affect training."""
    if hub.parse_model_id(os.fspath(name)):
        return fingerprint_model(name)
    path = Path(os.path.realpath(Path(name).expanduser()))
    description: Any
    if _is_snapshot(path):
        description = [path.parent.parent.name, path.name]
    elif os.path.isdir(path):
        description = _hash_files(path, _filter_names(_list_names(path), _NETWORK_PATTERNS))
    else:
        description = get_file_digest(path)
    return hash_bytes(ascii(description).encode())


def _find_cached_commit(hub_model: hub.HubModel) -> str | None:
    from huggingface_hub import constants

    directory = Path(constants.HF_HUB_CACHE) / f"{_HUB_DIRECTORY_PREFIX}{hub_model.repository.replace('/', '--')}"
    with suppress(OSError, ValueError):
        return (directory / "refs" / (hub_model.revision or "main")).read_text().strip()
    return None  # Not downloaded, or the revision is itself a commit.


def _describe_path(path: Path, ancestors: tuple[Path, ...]) -> Any:
    """Return a location-independent description of the model at `path`. `ancestors` are the models that contain it."""
    if os.path.isfile(path):  # An archive uses the search settings beside it.
        has_settings = os.path.isfile(path.with_name("search.json"))
        search_names = ["search.json", *_read_search_file_names(path.parent)] if has_settings else []
        return [get_file_digest(path), _hash_files(path.parent, search_names)]
    path = Path(os.path.realpath(path))
    if not os.path.isdir(path) or path in ancestors:
        return None
    names = _list_names(path)
    search_names = sorted({*_filter_names(names, _SEARCH_PATTERNS), *_read_search_file_names(path)})
    if _is_snapshot(path):
        # More files of the same commit may be downloaded later. Only search files are ever written here.
        local_names = [name for name in search_names if name in names and not (path / name).is_symlink()]
        return [path.parent.parent.name, path.name, _hash_files(path, local_names)]

    description: dict[str, Any] = _hash_files(path, [*search_names, *_filter_names(names, _NETWORK_PATTERNS)])
    part_paths = {name: path / name for name in _filter_names(names, _PART_PATTERNS) if os.path.isdir(path / name)}
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        config = json.loads((path / "config.json").read_bytes())
        # The id of a base on Hugging Face has its commit, so the digest of config.json identifies it.
        if config["model_type"] == "harken_adapter" and not has_hub_base(config):
            part_paths["base"] = Path(resolve_base_name(path, config))
            description["config.json"] = sorted(item for item in config.items() if item[0] != "base")
        elif config["model_type"] == "harken_dialects":
            part_paths |= {name: path / name for name in ("shared", *config["experts"].values())}
    for name, part_path in part_paths.items():
        description[name] = _describe_path(part_path, (*ancestors, path))
    return description


def _is_snapshot(directory: Path) -> bool:
    return directory.parent.name == "snapshots" and directory.parent.parent.name.startswith(_HUB_DIRECTORY_PREFIX)


def _list_names(directory: Path) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(directory))
    return []


def _read_search_file_names(directory: Path) -> list[str]:
    """Return the files that search.json in `directory` names. The loader rejects any outside `directory`."""
    with suppress(OSError, ValueError, AttributeError):
        settings = json.loads((directory / "search.json").read_bytes())
        values = (settings.get(key) for key in _SEARCH_FILE_KEYS)
        return [value for value in values if isinstance(value, str) and Path(value).name == value]
    return []


def _filter_names(names: list[str], patterns: tuple[str, ...]) -> list[str]:
    visible_names = [name for name in names if not name.startswith(".")]
    return [name for name in visible_names if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)]


def _hash_files(directory: Path, names: list[str]) -> dict[str, str | None]:
    return dict(zip(names, get_file_digests(directory / name for name in names), strict=True))
