"""The start of a session: deciding whether a run is new, resumed, extended or finished, and preparing its directory."""

import logging
import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from harken import __version__
from harken.errors import HarkenError
from harken.file_digests import get_file_digest
from harken.options import TrainOptions
from harken.text.display import format_count
from harken.training import format_1
from harken.training.data_cache import find_changed_files, hash_files, open_data_cache
from harken.training.folder import RunFolder
from harken.training.integrity import digest, report_damage, write_checked_json
from harken.training.loop import Course
from harken.training.prepare import DataReport
from harken.training.recipe import Recipe
from harken.training.recipe_files import as_settings, from_settings
from harken.training.records import RESULT_KEYS
from harken.training.state import Limits
from harken.training.team import Team

_PATH_SETTINGS = ("data.noise", "finetune.init")  # A signature has the fingerprint of their content instead.
_DECODING_BUDGET_FRACTION = 0.1
_MIN_DECODING_SECONDS = 30


class Task(Protocol):
    """What the training loop needs of a task, such as recognising or punctuating. The methods are in calling order."""

    recipe: Recipe

    def compute_signature(self) -> dict[str, Any]:
        """Return the fingerprints of the corpora and the starting model."""

    def compute_format_1_signature(self) -> dict[str, Any]:
        """Return the fingerprints that a run of format 1 would have stored."""

    def prepare_data(self, data_directory: Path, decode_deadline: float) -> DataReport:
        """Check the corpora and write them to `data_directory`. The result is cached."""

    def prepare_model(self, data_directory: Path, *, is_repair: bool) -> None:
        """Write `RunFolder.list_prepared_files`: once for a run, and again if one of them is damaged."""

    def select_examples(self, data_directory: Path, report: DataReport) -> None:
        """Index the examples that the model can learn, and add the others to `report`."""

    def course(self, data_directory: Path, team: Team) -> Course: ...


@dataclass(frozen=True)
class RunRequest:
    """One call of `harken.train`."""

    folder: RunFolder
    settings: TrainOptions
    call: dict[str, Any]
    """The arguments, as JSON types. Worker processes repeat the call."""
    command: list[Any] | None
    """The name, size and changes of the recipe, if it is built in."""
    inputs: Sequence[str]
    """The files and model directories that the run reads."""
    start_time: float
    """On the monotonic clock."""
    may_extend: bool = True
    """Whether larger limits make a finished run continue."""

    @property
    def budget_seconds(self) -> float:
        return 60 * (self.settings.max_minutes or math.inf)

    @property
    def decode_deadline(self) -> float:
        return self.start_time + max(_MIN_DECODING_SECONDS, _DECODING_BUDGET_FRACTION * self.budget_seconds)

    def compute_data_key(self, signature: dict[str, Any]) -> str:
        """Return what identifies prepared corpora: their content, their location, and the code that reads them."""
        content = {key: value for key, value in signature.items() if not key.startswith("run.")}
        location = {key: value for key, value in self.call.items() if key not in vars(self.settings)}
        return digest([content, sorted(location.items()), os.getcwd(), __version__])


@dataclass(frozen=True)
class Session:
    """What every process needs to know in order to train."""

    recipe: Recipe
    data_key: str
    data_directory: Path
    notes: list[str]
    """From the `DataReport`."""
    is_extension: bool
    """Whether the run was finished, and now has larger limits."""


def start_session(task: Task, request: RunRequest, stack: ExitStack) -> Session | None:
    """Prepare the locked directory of `request`, or return None if its run is finished. `stack` closes the cache."""
    folder = request.folder
    stored = None if request.settings.overwrite else folder.read_signature()
    if stored is not None:
        _keep_stored_settings(task, request, stored)
    settings = _get_comparable_settings(task.recipe)
    signature = settings | task.compute_signature()
    if stored is not None:
        comparable = settings | task.compute_format_1_signature() if format_1.is_format_1(stored) else signature
        if not folder.check_signature(stored, comparable):
            stored = None
    result = None
    is_extension = False
    if stored is None:
        folder.check_inputs(request.inputs)
    else:
        result = _read_result(folder, stored)
        is_extension = result is not None and request.may_extend and _is_extension(task, request, stored, result)
    is_finished = result is not None and not is_extension
    if is_finished and not format_1.is_format_1(stored):
        return None

    data_key = request.compute_data_key(signature | {"data.noise": task.recipe.data.noise})
    cache = stack.enter_context(open_data_cache(folder.path, data_key))
    report = DataReport.from_dict(
        cache.load_or_build(lambda: task.prepare_data(cache.path, request.decode_deadline).to_dict())
    )
    signature["command"] = request.command and digest([request.command])
    if stored is None:  # Only now, so that an invalid corpus does not cost the user the previous run.
        folder.remove_run(overwrite=request.settings.overwrite)
        folder.write_signature(signature)
    elif format_1.is_format_1(stored):
        format_1.check_durations(folder.work, cache.path)
    folder.remove_temporary_files()
    signature["prepared files"] = _prepare_model(task, folder, cache.path, stored)
    task.select_examples(cache.path, report)
    if result is not None and is_finished:
        replace(report, notes=[]).publish(folder.skipped_rows_path)  # The caller logs the notes of a result.
        write_checked_json(folder.result, result | {"notes": report.notes})
    else:
        report.publish(folder.skipped_rows_path)
        folder.checkpoints.remove_damaged_files()
        if is_extension and not folder.checkpoints.has_trained_weights():
            raise HarkenError(
                f"{folder.work}: has no checkpoint or snapshot to train on from, so the model is unchanged; "
                "give a new directory, or --overwrite to restart the run"
            )
        folder.result.unlink(missing_ok=True)
    if format_1.is_format_1(stored):
        format_1.remove_corpus_files(folder.work)
    folder.write_signature(signature)
    return None if is_finished else Session(task.recipe, data_key, cache.path, report.notes, is_extension)


def join_session(task: Task, request: RunRequest, session: Session, stack: ExitStack) -> Path:
    """Prepare a worker process, and return its data directory. One on another machine builds its own cache."""
    task.recipe = session.recipe
    data_directory = session.data_directory
    if not data_directory.is_dir() or int(os.environ.get("GROUP_RANK", 0)) > 0:
        cache = stack.enter_context(open_data_cache(request.folder.path, session.data_key))
        cache.load_or_build(lambda: task.prepare_data(cache.path, request.decode_deadline).to_dict())
        data_directory = cache.path
    task.select_examples(data_directory, DataReport())
    return data_directory


def hash_model_weights(directory: Path) -> dict[str, str | None]:
    """Return the digest of the weights that a run wrote to `directory`, by file name."""
    paths = [directory / "model.safetensors", directory / "adapter.safetensors"]
    return hash_files(directory, [path for path in paths if path.exists()])


def _get_comparable_settings(recipe: Recipe) -> dict[str, Any]:
    return {key: value for key, value in as_settings(recipe).items() if key not in _PATH_SETTINGS}


def _keep_stored_settings(task: Task, request: RunRequest, stored: dict[str, Any]) -> None:
    """If only the built-in recipe has changed since the run began, use the run's settings, and log them."""
    if request.command is None or stored.get("command") not in (request.command, digest([request.command])):
        return
    current_settings = as_settings(task.recipe)
    task.recipe = from_settings(stored | {key: current_settings[key] for key in _PATH_SETTINGS})
    differences = [
        f"{key}={value} (now {current_settings[key]})"
        for key, value in as_settings(task.recipe).items()
        if value != current_settings[key]
    ]
    if differences:
        logging.getLogger("harken").warning(
            "%s: the run keeps the settings that it began with: %s; --overwrite restarts it with the current ones",
            request.folder.path,
            ", ".join(differences),
        )


def _read_result(folder: RunFolder, stored: dict[str, Any]) -> dict[str, Any] | None:
    """Return the result of a finished run whose model is intact, and otherwise None."""
    result = folder.read_result(RESULT_KEYS)
    if result is None:
        return None
    if "max_minutes" not in result:
        is_complete = Limits(stored["run.steps"], stored["run.epochs"]).is_work_complete(
            result["steps"], result["epochs"]
        )
        was_out_of_time = not is_complete and not stored.get("run.patience")
        result["max_minutes"] = format_1.estimate_max_minutes(result["minutes"]) if was_out_of_time else None
    changed_paths = find_changed_files(folder.path, result.get("weights", {}))
    for path in changed_paths:
        if path.exists():  # The user may have changed it on purpose, so it is kept.
            renamed_path = folder.work / f"{path.name}.{get_file_digest(path)}.damaged"
            report_damage(path, f"moving it to {renamed_path}, and writing the model again")
            path.replace(renamed_path)
        else:
            report_damage(path, "writing the model again")
    return None if changed_paths else result


def _is_extension(task: Task, request: RunRequest, stored: dict[str, Any], result: dict[str, Any]) -> bool:
    """Return whether the finished run can continue under the limits of `request`. Log a limit that prevents it."""
    previous = Limits(stored["run.steps"], stored["run.epochs"], 60 * (result["max_minutes"] or math.inf))
    current = Limits(task.recipe.run.steps, task.recipe.run.epochs, request.budget_seconds)
    if not current.exceeds(previous):
        return False
    logger = logging.getLogger("harken")
    if current.is_work_complete(result["steps"], result["epochs"]):
        name, count = ("step", current.steps) if current.steps else ("epoch", current.epochs)
        logger.warning(
            "%s: the run has completed its %s, so nothing is trained; to train on, pass a larger --set %ss=N",
            request.folder.path,
            format_count(count, name),
            name,
        )
        return False
    was_complete = previous.is_work_complete(result["steps"], result["epochs"])
    was_out_of_time = previous.budget_seconds < math.inf and not was_complete
    spent_seconds = previous.budget_seconds if was_out_of_time else 60 * result["minutes"]
    if current.budget_seconds <= spent_seconds:
        logger.warning(
            "%s: the run has used up its time, so nothing is trained; to train on, pass a larger --max-minutes",
            request.folder.path,
        )
        return False
    return True


def _prepare_model(
    task: Task, folder: RunFolder, data_directory: Path, stored: dict[str, Any] | None
) -> dict[str, str | None]:
    """Write the prepared files of a new run, or repair those of a resumed one. Return their digests."""
    expected_digests = None if stored is None else stored.get("prepared files")
    if expected_digests is not None:
        damaged_paths = find_changed_files(folder.work, expected_digests)
    elif format_1.is_format_1(stored) and folder.skipped_rows_path.exists():
        damaged_paths = format_1.find_unreadable_files(folder.list_prepared_files())
    else:
        task.prepare_model(data_directory, is_repair=False)
        damaged_paths = []
    if damaged_paths:
        for path in damaged_paths:
            report_damage(path, "rebuilding it")
        task.prepare_model(data_directory, is_repair=True)
        changed_paths = find_changed_files(folder.work, expected_digests or {})
        if changed_paths and folder.checkpoints.latest_path.exists():
            raise HarkenError(f"{changed_paths[0]}: is damaged and cannot be rebuilt; --overwrite restarts the run")
    return hash_files(folder.work, folder.list_prepared_files())
