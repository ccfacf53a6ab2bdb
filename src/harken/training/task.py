"""One session of a run, from locking its directory to its result."""

import logging
import os
from contextlib import ExitStack, closing
from dataclasses import asdict

import torch

from harken.kernels.memory import reusing_memory
from harken.models.loading import resolve
from harken.output_policy import lock_output
from harken.training.formatting import format_parameter_count
from harken.training.integrity import write_checked_json
from harken.training.loop import Progress, Trainer
from harken.training.records import RESULT_KEYS, Records, Trained
from harken.training.session import RunRequest, Session, Task, hash_model_weights, join_session, start_session
from harken.training.team import assemble

_FINISH_SECONDS = 3  # For writing the model and its card.


def run(task: Task, request: RunRequest, progress: Progress) -> Trained | None:
    """Train until the run is finished. Only the main process returns the result."""
    folder = request.folder
    settings = request.settings
    device = resolve("fp32", settings.device)[1]
    with ExitStack() as stack:
        session = None
        if os.environ.get("RANK", "0") == "0":
            stack.enter_context(lock_output(folder.path, is_directory=True, wait=False))
            session = start_session(task, request, stack)
        team = stack.enter_context(assemble(settings.world_size, device, settings.threads, request.call))
        session = team.agree(session)
        if session is not None:
            data_directory = session.data_directory if team.leads else join_session(task, request, session, stack)
            stack.enter_context(torch.random.fork_rng([team.device] if device == "cuda" else []))
            stack.enter_context(reusing_memory())
            torch.manual_seed(task.recipe.run.seed)
            course = task.course(data_directory, team)
            trainer = Trainer(course, task.recipe, folder, team, request.budget_seconds, request.start_time)
            if team.leads:
                _train_and_record(trainer, request, session, progress)
            else:
                trainer.run(None, progress, is_extension=session.is_extension)
        if not team.leads:
            return None
        stored_result = folder.read_result(RESULT_KEYS)
        assert stored_result is not None
        result = Trained.from_dict(stored_result | {"folder": str(folder.path)})
        if session is None:
            for note in result.notes:
                logging.getLogger("harken").warning("%s", note)
        return result


def _train_and_record(trainer: Trainer, request: RunRequest, session: Session, progress: Progress) -> None:
    course = trainer.course
    state = trainer.state
    judge = trainer.judge
    folder = trainer.folder
    average_count = trainer.recipe.run.average
    parameter_count = course.learner.count_parameters()
    message = f"{format_parameter_count(parameter_count)}, {course.material}"
    logging.getLogger("harken").info("%s", f"{message}; going on from step {state.step}" if state.step else message)
    with closing(Records(folder.path, state.step, judge.unit)) as records:
        trainer.run(records, progress, is_extension=session.is_extension)
        steps, error_rate = judge.choose(average_count, lambda: trainer.seconds_left > judge.seconds + _FINISH_SECONDS)
        notes = list(session.notes)
        if judge.uses_subset:
            notes.append(judge.describe_subset())
        if steps != [0]:
            notes += state.notes
        result = Trained(
            folder="",
            error_rate=error_rate,
            unit=judge.unit,
            averaged_steps=steps,
            steps=state.step,
            epochs=state.history[-1].epoch,
            minutes=state.seconds / 60,
            speed=state.audio_seconds / state.seconds,
            parameters=parameter_count,
            start_error_rate=state.history[0].error_rate if course.has_start else None,
            notes=tuple(notes),
        )
        records.finish(result, state, trainer.recipe, course.material, overwrite=request.settings.overwrite)
    details = {"max_minutes": request.settings.max_minutes, "weights": hash_model_weights(folder.path)}
    write_checked_json(folder.result, asdict(result) | details)
    folder.checkpoints.remove_previous(state, average_count)
