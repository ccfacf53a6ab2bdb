"""A run's directory: the best model so far at the top, and the state for resuming below `training/`.

No file in it contains a transcript or a local path; those are in the run's `DataCache`.
"""

import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from harken.errors import HarkenError, UsageError
from harken.files import refuse_to_overwrite
from harken.models.dialects import SHARED
from harken.output_policy import JOURNAL_NAME
from harken.search import sources
from harken.training import format_1
from harken.training.checkpoints import CheckpointStore
from harken.training.integrity import FORMAT_VERSION, read_checked_json, report_damage, write_checked_json
from harken.training.recipe_files import as_settings, from_settings

EXPERTS = "experts"
_LENGTH_KEYS = ("run.steps", "run.epochs")
_MAX_NAMED_KEYS = 5
_MODEL_FILE_NAMES = (
    *"""config.json model.safetensors adapter.safetensors classifier.safetensors generation_config.json
    preprocessor_config.json processor_config.json tokenizer.json tokenizer_config.json special_tokens_map.json
    added_tokens.json vocab.json merges.txt normalizer.json curves.png""".split(),
    sources.SETTINGS,
)
_CARD_NAME = "README.md"
_SEARCH_FILE_KEYS = ("lm", "lexicon")  # Those of search.json whose files a run may write.
_COPIED_WEIGHT_PATTERNS = ("model*.safetensors*", "pytorch_model*.bin*", "*.nemo")  # dialect-id copies `init`.


class RunMismatchError(UsageError):
    """The directory holds a run with other settings, data or starting weights."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.work = path / "training"
        self.tokenizer = self.work / "tokenizer.json"
        self.model_settings_path = self.work / "subject.json"
        self.start_directory = self.work / "start"
        self.candidate_directory = self.work / "candidate"
        self.result = self.work / "result.json"
        self.skipped_rows_path = self.work / "left-out.txt"
        self.checkpoints = CheckpointStore(self.work)
        self._signature_path = self.work / "run.json"
        self._backup_path = self.work / "run-backup.json"

    def read_signature(self) -> dict[str, Any] | None:
        """Return the settings and fingerprints of the run, or None if the directory is empty.

        A damaged run.json is restored from its backup. A directory with other content raises UsageError.
        """
        signature = read_checked_json(self._signature_path, ["format_version"])
        backup = read_checked_json(self._backup_path, ["format_version"])
        if signature is not None:
            if backup is None and self._backup_path.exists():
                report_damage(self._backup_path, f"restoring it from {self._signature_path.name}")
                write_checked_json(self._backup_path, signature)
            return signature
        if backup is not None:
            report_damage(self._signature_path, f"restoring it from {self._backup_path.name}")
            write_checked_json(self._signature_path, backup)
            return backup
        if self._signature_path.exists():
            raise HarkenError(
                f"{self._signature_path}: is damaged and has no backup, so the run's settings and data cannot be "
                "verified; --overwrite restarts the run"
            )
        names = _list_visible_names(self.path)
        if names and (names != [self.work.name] or _list_visible_names(self.work)):
            raise UsageError(f"{self.path}: is not empty and holds no run; give a new directory, or --overwrite")
        return None

    def write_signature(self, signature: dict[str, Any]) -> None:
        for path in (self._signature_path, self._backup_path):
            write_checked_json(path, {"format_version": FORMAT_VERSION} | signature)

    def check_signature(self, stored: dict[str, Any], current: dict[str, Any]) -> bool:
        """Return whether the `current` signature continues the `stored` one: it is the same, or only longer.

        Otherwise raise RunMismatchError, unless the stored run has not produced anything.
        """
        # A setting that was added after the run began had its default value in that run.
        stored = json.loads(json.dumps(as_settings(from_settings({})) | stored))
        current = json.loads(json.dumps(current))
        changed_keys = [
            key
            for key, value in current.items()
            if value != stored.get(key) and not (key in _LENGTH_KEYS and value > stored[key])
        ]
        if not changed_keys:
            return True
        products = [self.checkpoints.latest_path, self.result, self.path / "config.json"]
        if any(path.exists() for path in (*products, self.path / SHARED / "config.json")):
            raise RunMismatchError(
                f"{self.path}: holds a run with another {', '.join(changed_keys[:_MAX_NAMED_KEYS])}; "
                "give a new directory, or --overwrite to replace that run"
            )
        return False

    def read_result(self, required_keys: Iterable[str]) -> dict[str, Any] | None:
        """Return the content of result.json, or None if the run is unfinished. A damaged file is removed."""
        result = read_checked_json(self.result, required_keys)
        if result is None and self.result.exists():
            report_damage(self.result, "computing the result again")
            self.result.unlink()
        return result

    def list_prepared_files(self) -> list[Path]:
        """Return the files, derived from the corpora before the first step, that the checkpoints depend on."""
        paths = [self.tokenizer, self.model_settings_path, *sorted(self.start_directory.glob("[!.]*"))]
        return [path for path in paths if path.is_file()]

    def remove_temporary_files(self) -> None:
        """Remove what a killed process left behind."""
        shutil.rmtree(self.candidate_directory, ignore_errors=True)
        for directory in (self.path, self.work):
            for path in directory.glob(".harken-*.part"):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    def check_inputs(self, inputs: Iterable[str | Path]) -> None:
        """Raise UsageError if starting a run here would replace one of the files or model directories `inputs`."""
        directories = [self.path, self.start_directory, *(part.path for part in self.list_parts())]
        names = [*_MODEL_FILE_NAMES, _CARD_NAME, *(sources.FILES[key] for key in _SEARCH_FILE_KEYS)]
        refuse_to_overwrite([*directories, *(self.path / name for name in names)], inputs)

    def list_parts(self) -> list[RunFolder]:
        """Return the shared model and the experts of a dialect run."""
        if not self._holds_dialects():
            return []
        paths = [self.path / SHARED, *sorted(self.path.glob(f"{EXPERTS}/[0-9]*"))]
        return [RunFolder(path) for path in paths if path.is_dir()]

    def remove_run(self, *, overwrite: bool) -> None:
        """Remove the files that a run writes, and no others. A directory without a run or a model is not changed.

        Without `overwrite` the run has produced nothing, so a README.md is the user's.
        """
        has_signature = self._signature_path.exists() or self._backup_path.exists()
        if not has_signature and self._read_model_type() is None:
            return
        for part in self.list_parts():
            part.remove_part()
        self.result.unlink(missing_ok=True)
        paths = [self.path / name for name in (*self._list_search_file_names(), *_MODEL_FILE_NAMES)]
        if overwrite:
            paths.append(self.path / _CARD_NAME)
        paths += self.path.glob("tensorboard/events.out.tfevents.*")
        paths += [*self.checkpoints.list_files(), self.tokenizer, self.model_settings_path, self.skipped_rows_path]
        for path in paths:
            path.unlink(missing_ok=True)
        if has_signature:
            self.remove_temporary_files()
            shutil.rmtree(self.start_directory, ignore_errors=True)
        if has_signature and not self._backup_path.exists():  # Only format 1 has no backup.
            format_1.remove_corpus_files(self.work)
        self._backup_path.unlink(missing_ok=True)
        self._signature_path.unlink(missing_ok=True)
        _remove_empty_directories([self.path / "tensorboard", self.path / EXPERTS, self.work])

    def remove_part(self) -> None:
        """Like `remove_run`, for one of `list_parts`. The directory is removed too if it is then empty."""
        self.remove_run(overwrite=True)
        for pattern in _COPIED_WEIGHT_PATTERNS:
            for path in self.path.glob(pattern):
                path.unlink()
        (self.path / JOURNAL_NAME).unlink(missing_ok=True)
        _remove_empty_directories([self.path])

    def _holds_dialects(self) -> bool:
        if self._read_model_type() == "harken_dialects":
            return True
        for path in (self._signature_path, self._backup_path):
            if criterion := _read_json_string(path, "objective.criterion"):
                return criterion.startswith("dialect-")
        return self._signature_path.exists() and RunFolder(self.path / SHARED).work.is_dir()

    def _list_search_file_names(self) -> list[str]:
        """Return the model's language model and lexicon. A file that search.json does not name is the user's."""
        names = {key: _read_json_string(self.path / sources.SETTINGS, key) for key in _SEARCH_FILE_KEYS}
        return [sources.FILES[key] for key, name in names.items() if name == sources.FILES[key]]

    def _read_model_type(self) -> str | None:
        return _read_json_string(self.path / "config.json", "model_type")


def _read_json_string(path: Path, key: str) -> str | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(path.read_bytes())[key])
    return None


def _list_visible_names(directory: Path) -> list[str]:
    return [name for name in os.listdir(directory) if not name.startswith(".")]


def _remove_empty_directories(directories: list[Path]) -> None:
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()
