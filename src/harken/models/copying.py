"""Copies the files that a model needs, and no others: a copy has no training state, corpus text or local path."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harken.errors import OutputError
from harken.files import write_lines
from harken.models import adapters, export, hub, stored
from harken.models.adapter_base import resolve_base_name
from harken.models.loading import blaming, composite
from harken.output_policy import OutputGuard, stage_directory

_SETTINGS_PATTERNS = """config.json generation_config.json *processor_config.json tokenizer.json tokenizer_config.json
    special_tokens_map.json added_tokens.json normalizer.json vocab.json vocab.txt merges.txt *.model""".split()
_LANGUAGE_MODEL_PATTERNS = ("alphabet.json", "language_model/*")
_WEIGHT_PATTERNS = (*stored.WEIGHTS.split("|"), "*.nemo")
# transformers records in these keys where it loaded a model from.
_PATH_KEYS = ("_name_or_path", "name_or_path", "vocab_file", "merges_file", "tokenizer_file", "special_tokens_map_file")


@contextmanager
def stage_model_directory(path: Path, *, overwrite: bool, inputs: Iterable[str | Path]) -> Iterator[Path]:
    """Like `stage_directory`, but reject a remaining file of another model that would be read with the new one."""
    with stage_directory(path, overwrite=overwrite, inputs=inputs) as staging_directory:
        yield staging_directory
        guard = OutputGuard(overwrite=overwrite)
        for name in _find_files(path, (*_SETTINGS_PATTERNS, *_WEIGHT_PATTERNS, "search.json")):
            if not (staging_directory / name).exists() and guard.find_entry(path / name) is None:
                raise OutputError(f"{path / name}: would be read as part of the new model; remove it first")


def copy_network(name: str, output_directory: Path) -> None:
    """Copy the weights, settings and vocabulary of the model `name`, which is not made of other models."""
    checkpoint = export.complete_checkpoint(name)
    source_directory = checkpoint.files[0].parent
    if len(checkpoint.files) == 1:  # A NeMo archive.
        _copy_files(source_directory, [checkpoint.files[0].name], output_directory)
    else:
        copy_settings(name, source_directory, output_directory)
        _copy_weights(source_directory, output_directory)


def copy_settings(name: str, source_directory: Path, output_directory: Path) -> None:
    """Copy all that `copy_network` does but the weights. The files of the model `name` are in `source_directory`."""
    if stored.settings(source_directory, "*processor_config.json").get("processor_class", "").endswith("WithLM"):
        hub.complete(name, _LANGUAGE_MODEL_PATTERNS)
    names = _find_files(source_directory, (*_SETTINGS_PATTERNS, *_LANGUAGE_MODEL_PATTERNS))
    _copy_files(source_directory, names, output_directory)


def copy_recognizer(name: str, output_directory: Path) -> None:
    """Copy a network or an adapter with its base, and its punctuation models. Search settings are not copied."""
    source_directory = Path(name).expanduser()
    if config := composite(name):
        base_name = resolve_base_name(source_directory, config)
        copy_network(base_name, output_directory / "base")
        with blaming(source_directory):
            tensors = adapters.read(source_directory, export.complete_checkpoint(base_name))
        adapters.write(output_directory, output_directory / "base", tensors)
    else:
        copy_network(name, output_directory)
    for directory in list_punctuation_models(source_directory):
        copy_punctuation_model(directory, output_directory / directory.name)


def list_punctuation_models(model_directory: Path) -> list[Path]:
    return sorted(path.parent for path in model_directory.glob("punctuation*/config.json"))


def copy_punctuation_model(source_directory: Path, output_directory: Path) -> None:
    copy_settings(str(source_directory.absolute()), source_directory, output_directory)
    _copy_weights(source_directory, output_directory)


def _find_files(directory: Path, patterns: Iterable[str]) -> list[str]:
    names = hub.list_files(str(directory.absolute()))
    return [name for pattern in patterns for name in hub.match_files(names, pattern)]


def _copy_weights(source_directory: Path, output_directory: Path) -> None:
    """Copy the weights file that the loader selects, or the index and its shards."""
    shard_names = [path.name for path in stored.weight_files(str(source_directory.absolute()), source_directory)]
    _copy_files(source_directory, {*_find_files(source_directory, [stored.WEIGHTS]), *shard_names}, output_directory)


def _copy_files(source_directory: Path, names: Iterable[str], output_directory: Path) -> None:
    for name in names:
        target = output_directory / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("config.json"):
            with blaming(source_directory / name):
                settings = json.loads((source_directory / name).read_bytes(), object_hook=_remove_paths)
            write_lines(target, [json.dumps(settings, ensure_ascii=False, indent=2)])
        else:
            shutil.copyfile(source_directory / name, target)


def _remove_paths(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _PATH_KEYS}
