"""The training loop."""

import logging
import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch.nn.parallel import DistributedDataParallel

from harken.errors import HarkenError
from harken.kernels.jit import HAS_BF16
from harken.text.display import format_count
from harken.training.folder import RunFolder
from harken.training.integrity import report_damage
from harken.training.judge import Judge
from harken.training.learner import BaseLearner
from harken.training.optimizers import make_optimizer, rate_at
from harken.training.recipe import Recipe
from harken.training.records import Records
from harken.training.state import Limits, Validation
from harken.training.team import Team

_MOST_BAD_STEPS = 25
_CHECKPOINT_SECONDS = 600
_HEAD_START = 0.3  # The most of the time that it may take.
type Progress = Callable[[float, str], None]


class Course(NamedTuple):
    """What a task gives the loop."""

    learner: BaseLearner
    batches: torch.utils.data.Dataset[Any] | None
    """Makes this process's batch from a plan. A batch has a `number`, an `epoch` and `seconds` of audio."""
    plans: Iterator[Any]
    """Without end. Where there are no `batches`, these are they."""
    judge: Judge
    material: str
    has_start: bool
    """Whether the starting model competes too, so that the result is never worse on dev."""
    head_start: Callable[[float], list[str]] | None = None
    """Trains the model's head before the first step, in at most so many seconds. Returns notes for the model card."""
    rate_factor: float = 1.0


class Trainer:
    """`budget` is in seconds, of which those since `started` on the monotonic clock are already spent."""

    def __init__(
        self, course: Course, recipe: Recipe, folder: RunFolder, team: Team, budget: float, started: float
    ) -> None:
        self.course, self.recipe, self.folder, self.judge, self.team = course, recipe, folder, course.judge, team
        self.learner = learner = course.learner.to(team.device)
        self.optimizer, self.dtype = make_optimizer(learner, recipe.optimizer), _dtype(recipe, team.device)
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=self.dtype == torch.float16)
        self._parts = {"learner": learner, "optimizer": self.optimizer, "scaler": self.scaler}
        self._checkpoints = checkpoints = folder.checkpoints
        self._recovery_step = team.agree(checkpoints.find_recovery_step())
        if team.leads and course.has_start and not checkpoints.get_snapshot_path(0).exists():
            checkpoints.write_snapshot(0, learner.weights())  # Before a checkpoint replaces the starting weights.
        self.state = checkpoints.restore(self._parts)
        self._limits = Limits(recipe.run.steps, recipe.run.epochs, budget)
        self.judge.attach(self.state, budget)
        self._budget, self._origin, self._last = budget, started - self.state.seconds, time.monotonic()
        self._rate, self._losses, self._bad_steps, self._warned = 0.0, list[float](), 0, False
        self._validated = -math.inf
        self._network: torch.nn.Module = learner
        if team.size > 1:
            warnings.filterwarnings("ignore", "Grad strides do not match")  # Of a few small depthwise weights.
            self._network = DistributedDataParallel(learner, find_unused_parameters=learner.leaves_parts_out)

    @property
    def seconds_left(self) -> float:
        return self._budget - (time.monotonic() - self._origin)

    def run(self, records: Records | None, progress: Progress, *, is_extension: bool = False) -> None:
        """Train to the end of the schedule. Only the main process has `records`."""
        state, settings, saved = self.state, self.recipe.run, time.monotonic()
        has_larger_limits = is_extension or (state.limits is not None and self._limits.exceeds(state.limits))
        if records:
            self._prepare_history(records)
        if self._recovery_step:
            self._recover_from_snapshot(self._recovery_step)
        remaining = islice(self.course.plans, state.step * settings.accumulate, None)
        loader: Iterator[Any] = remaining
        if self.course.batches is not None:
            # Forked, for any other kind of process would run the caller's script again.
            count = self.team.loaders
            helpers: Any = dict(num_workers=count, multiprocessing_context="fork") if count else {}
            loader = iter(torch.utils.data.DataLoader(self.course.batches, None, sampler=remaining, **helpers))
        group = list(islice(loader, settings.accumulate))
        if self.course.head_start and not state.step:
            if self.team.leads:
                with self._autocast():
                    state.notes = self.course.head_start(_HEAD_START * self.seconds_left)
            head = self.learner.model.head
            head.load_state_dict(self.team.agree({name: x.cpu() for name, x in head.state_dict().items()}))
        if records and self._recovery_step:
            self.validate(group[0].epoch, records)
        if has_larger_limits or self._recovery_step:
            self._reschedule(group[0].epoch)
        state.limits = self._limits
        self._last = time.monotonic()  # The schedule starts here.
        while state.progress < 1:
            self.step(group)
            group = list(islice(loader, settings.accumulate))
            before, state.progress = state.progress, self._progress(group[0].epoch)
            due = bool(records) and self._is_due(before)
            if records and due:
                self.validate(group[0].epoch, records)
            state.progress = self.team.agree(state.progress)
            if records:
                records.step(state.step, self._losses[-1:], self._rate)
                progress(state.progress, self._status())
                if due or time.monotonic() - saved > min(_CHECKPOINT_SECONDS, self._budget / 20):
                    saved = time.monotonic()
                    self._save_checkpoint()
        if records and self._recovery_step:  # The snapshot may have been the last step.
            self._save_checkpoint()

    def _save_checkpoint(self) -> None:
        self.state.seconds = time.monotonic() - self._origin
        self._checkpoints.save(self.state, self._parts, self.recipe.run.average)

    def _prepare_history(self, records: Records) -> None:
        """Score the starting model of a new run, or make the validations of a resumed run usable for comparison."""
        state = self.state
        if not state.history:
            if self.course.has_start:
                self.validate(0, records)
            return
        self._account_for_lost_snapshots()
        has_more_time = state.limits is not None and self._budget > state.limits.budget_seconds
        # Format 1 scored all dev rows, including invalid ones, and with another normaliser.
        if state.limits is None or (has_more_time and self.judge.uses_subset):
            self._rescore_history()

    def _account_for_lost_snapshots(self) -> None:
        """Rebuild the snapshot of the checkpoint's own step, and exclude the other lost ones from the ranking."""
        state = self.state
        available_steps = set(self._checkpoints.list_snapshot_steps())
        if state.history[-1].step == state.step and state.step not in available_steps:
            self._checkpoints.write_snapshot(state.step, self.learner.weights())
            available_steps.add(state.step)
        for step in sorted(state.list_retained_steps(self.recipe.run.average) - available_steps):
            if step not in state.unranked_steps:
                report_damage(self._checkpoints.get_snapshot_path(step), "the model is chosen among the others")
        lost_steps = {validation.step for validation in state.history} - available_steps
        state.unranked_steps = sorted({*state.unranked_steps, *lost_steps})

    def _rescore_history(self) -> None:
        """Choose the dev subset again, and score the starting model and the best snapshot on it."""
        state = self.state
        ranked_steps = {validation.step for validation in state.history} - set(state.unranked_steps)
        rescored_steps = {0, state.best.step} & ranked_steps if ranked_steps else set()
        state.dev_size = None
        for index, validation in enumerate(state.history):
            if validation.step in rescored_steps:
                error_rate = self.judge.score(self._checkpoints.average_snapshots([validation.step]))
                state.history[index] = validation._replace(error_rate=error_rate)
        state.unranked_steps = [entry.step for entry in state.history if entry.step not in rescored_steps]

    def _recover_from_snapshot(self, step: int) -> None:
        """Continue from the weights at `step` with a new optimizer state, because no sound checkpoint is left."""
        self.learner.load_weights(self._checkpoints.average_snapshots([step]))
        self.state.step = step
        self.state.progress = 1.0  # `_reschedule` lowers it.
        if self.team.leads:
            logging.getLogger("harken").warning(
                "no checkpoint is left; going on from %s with a new optimizer state",
                self._checkpoints.get_snapshot_path(step),
            )

    def _reschedule(self, epoch: float) -> None:
        """Move back in the schedule to the position that the work and time so far have under the current limits."""
        state = self.state
        fraction = max(self._limits.get_work_fraction(state.step, epoch), state.seconds / self._budget)
        state.progress = self.team.agree(min(state.progress, fraction))

    def step(self, group: list[Any]) -> None:
        """One update. If the gradient is not finite it is left out."""
        state, loss = self.state, self.accumulate(group)
        self._rate = rate_at(state.progress, self.recipe.optimizer, self.recipe.run.epochs)
        self._rate *= self.course.rate_factor * min(1, (state.step + 1) / (self.recipe.optimizer.warmup_steps or 1))
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = self._rate
        self.scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self.learner.parameters(), self.recipe.optimizer.clip or math.inf)
        self._bad_steps = 0 if norm.isfinite() else self._bad_steps + 1
        if not self._bad_steps:
            self.scaler.step(self.optimizer)
            self._losses.append(loss)
        self.scaler.update()
        self.optimizer.zero_grad()
        state.step += 1
        state.audio_seconds += sum(batch.seconds for batch in group)
        if self._bad_steps == _MOST_BAD_STEPS:
            raise _diverged(state.step)

    def accumulate(self, group: list[Any]) -> float:
        """Add the batches' gradients to the parameters', and return their mean loss."""
        total = 0.0
        for batch in group:
            torch.manual_seed(hash((self.recipe.run.seed, batch.number, self.team.rank)))
            with nullcontext() if batch is group[-1] or self.team.size == 1 else self._network.no_sync():  # type: ignore[operator]
                with self._autocast():
                    loss = self._network(batch, self.state.progress) / len(group)
                self.scaler.scale(loss).backward()
            total += float(loss.detach())
        return total

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.team.device.type, self.dtype, enabled=self.dtype is not None)

    def _progress(self, epoch: float) -> float:
        """By work done or, if that is further, by the share of the remaining time that the last step took."""
        state, now = self.state, time.monotonic()
        by_work = self._limits.get_work_fraction(state.step, epoch)
        spent, self._last = now - self._last, now
        left = max(0.0, self.seconds_left - self.judge.reserve(self._budget))
        by_time = state.progress + (1 - state.progress) * spent / (spent + left) if left else 1
        return min(1.0, max(by_work, by_time))

    def _is_due(self, before: float) -> bool:
        """Return whether to validate after the step that began at progress `before`."""
        state, settings = self.state, self.recipe.run
        if state.progress == 1:
            return True
        final_validation_count = 2 if settings.average > 1 else 1  # The last snapshot, and an average.
        if not self.judge.can_afford(1 + final_validation_count):
            return False
        if settings.validate_steps:
            return state.step % settings.validate_steps == 0
        # A new model's search is at its slowest while it is still unsure.
        rest = 20 if len(state.history) > 1 or self.course.has_start else 3
        rested = self._budget == math.inf or time.monotonic() - self._validated > rest * self.judge.seconds
        return rested and int(state.progress * settings.validations + 1e-9) > int(before * settings.validations + 1e-9)

    def validate(self, epoch: float, records: Records) -> None:
        state, weights = self.state, self.learner.weights()
        if not all(tensor.isfinite().all() for tensor in weights.values()) or (
            self._bad_steps > 2 and not self._losses
        ):
            raise _diverged(state.step)
        error_rate, loss = (
            self.judge.score(weights),
            sum(self._losses) / len(self._losses) if self._losses else math.nan,
        )
        state.history.append(Validation(state.step, epoch, loss, self._rate, error_rate))
        self._losses, self._validated = [], time.monotonic()
        if state.step:  # The constructor writes that of step 0.
            self._checkpoints.write_snapshot(state.step, weights)
        if state.best.step == state.step:
            self.judge.publish(weights)
        records.validation(state.history[-1])
        if self.judge.heard_nothing and state.progress > 0.4 and not self._warned:
            self._warned = True
            logging.getLogger("harken").warning(
                "the model still writes nothing but blanks. Try more time, a smaller --size or data.batch_seconds, "
                "or a lower optimizer.rate; and check with harken data check that the texts belong to the audio"
            )
        waited = sum(validation.error_rate < 100 for validation in state.history[state.history.index(state.best) + 1 :])
        if 0 < self.recipe.run.patience <= waited:
            logging.getLogger("harken").info("stopping early: %s brought no gain", format_count(waited, "validation"))
            state.progress = 1

    def _status(self) -> str:
        state, recent = self.state, self._losses[-50:]
        loss = sum(recent) / len(recent) if recent else state.history[-1].loss if state.history else math.nan
        left = min(self.seconds_left, (time.monotonic() - self._origin) * (1 / max(state.progress, 1e-9) - 1))
        dev = f", dev error {state.history[-1].error_rate:.1f}%" if state.history else ""
        return f"step {state.step}, loss {loss:.3f}, rate {self._rate:.1e}{dev}, {max(0, left) / 60:.1f} min left"


def _dtype(recipe: Recipe, device: torch.device) -> torch.dtype | None:
    if (precision := recipe.run.precision) == "auto" and device.type == "cuda":
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    elif precision == "auto" and HAS_BF16 and recipe.objective.criterion in ("finetune", "punctuation"):
        precision = "bf16"  # It pays only for wide networks.
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)


def _diverged(step: int) -> HarkenError:
    return HarkenError(
        f"the loss is no longer a number, at step {step}. Restart with --overwrite and a lower optimizer.rate, "
        "a longer optimizer.warmup or run.precision=fp32"
    )
