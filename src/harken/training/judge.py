"""Scoring weights on the dev set, by saving them and running what users run."""

import logging
import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from harken.kernels.memory import release_memory
from harken.models import cache
from harken.training.folder import RunFolder
from harken.training.state import State

_AVERAGES = (3, 6, 12, 20)
_BUDGET_FRACTION = 0.1  # Of `max_minutes`, for all validations together.
_MIN_VALIDATION_COUNT = 3  # That must fit into it: the first, the last, and one between them or an average.


class Judge:
    """`write` makes a model's directory from the weights that change. A subclass implements `measure`."""

    unit: str
    """What the error rate counts."""
    dev_unit: str
    """What `dev_size` counts."""
    heard_nothing = False

    def __init__(
        self, folder: RunFolder, write: Callable[[Path, dict[str, Tensor]], None], device: torch.device, dev_size: int
    ) -> None:
        self.folder = folder
        self.device = device
        self.dev_size = dev_size
        self.state = State()
        self._write = write
        self._budget_seconds = math.inf
        self._start_time = 0.0

    def attach(self, state: State, budget_seconds: float) -> None:
        """Record the cost of validation in `state`, and fit it into its fraction of `budget_seconds`."""
        self.state = state
        self._budget_seconds = budget_seconds

    @property
    def seconds(self) -> float:
        """The duration of the last validation."""
        return self.state.last_validation_seconds

    @property
    def uses_subset(self) -> bool:
        return self.state.dev_size is not None and self.state.dev_size < self.dev_size

    def describe_subset(self) -> str:
        return (
            f"the dev score is from {self.state.dev_size:,} of {self.dev_size:,} {self.dev_unit}s, so that "
            "validation fits into a tenth of --max-minutes"
        )

    def measure(self, model: Path) -> float:
        """Return the error rate in per cent on `state.dev_size` items. If that is None, set it by `get_deadline`."""
        raise NotImplementedError

    def get_deadline(self) -> float:
        """Return the monotonic time by which the current validation should end. Call it once the model is loaded."""
        allowed_seconds = _BUDGET_FRACTION * self._budget_seconds / _MIN_VALIDATION_COUNT
        return self._start_time + allowed_seconds

    def can_afford(self, validation_count: int) -> bool:
        """Return whether `validation_count` more validations fit into the budget for validation."""
        expected_seconds = self.state.validation_seconds + validation_count * self.seconds
        return expected_seconds <= _BUDGET_FRACTION * self._budget_seconds

    def score(self, weights: dict[str, Tensor]) -> float:
        self._start_time = time.monotonic()
        candidate_directory = self.folder.candidate_directory
        is_first = self.state.dev_size is None
        if is_first and self._budget_seconds == math.inf:
            self.state.dev_size = self.dev_size
        self._write(candidate_directory, weights)
        release_memory()  # The recogniser's threads cannot use what this one has freed.
        error_rate = self.measure(candidate_directory)
        release_memory()  # The served model is held by cycles, and would lie beside the next one.
        cache.forget(candidate_directory / "model.safetensors")
        shutil.rmtree(candidate_directory, ignore_errors=True)
        self.state.last_validation_seconds = time.monotonic() - self._start_time
        self.state.validation_seconds += self.seconds
        if is_first and self.uses_subset:
            logging.getLogger("harken").info("%s", self.describe_subset())
        return error_rate

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For work that says nothing of how long later validations take."""
        self._start_time -= time.monotonic()
        yield
        self._start_time += time.monotonic()

    def publish(self, weights: dict[str, Tensor]) -> None:
        self._write(self.folder.path, weights)

    def choose(self, max_average_count: int, has_time: Callable[[], bool]) -> tuple[list[int], float]:
        """Publish the best of the single snapshots and the means of the last few. Return its steps and error rate."""
        checkpoints = self.folder.checkpoints
        recent_steps = {validation.step for validation in self.state.history[-max_average_count:]}
        steps = [step for step in checkpoints.list_snapshot_steps() if step in recent_steps]
        best_steps = [self.state.best.step]
        best_error_rate = self.state.best.error_rate
        for count in sorted({min(count, len(steps)) for count in _AVERAGES} - {0, 1}):
            if not has_time() or not self.can_afford(1):
                break
            error_rate = self.score(checkpoints.average_snapshots(steps[-count:]))
            # An average wins a tie, except against the starting model.
            if error_rate < best_error_rate or (error_rate == best_error_rate and best_steps != [0]):
                best_steps = steps[-count:]
                best_error_rate = error_rate
        self.publish(checkpoints.average_snapshots(best_steps))
        return best_steps, best_error_rate

    def reserve(self, budget: float) -> float:
        """Seconds to keep for the last validation and the records, and within reason for `choose`."""
        return 4 + 2 * self.seconds + min(len(_AVERAGES) * self.seconds, budget / 30)
