"""The progress of a run, as a checkpoint stores it."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self


class Validation(NamedTuple):
    step: int
    epoch: float
    loss: float
    rate: float
    error_rate: float


class Limits(NamedTuple):
    """What ends a run: `steps` or, if that is 0, `epochs`; or the time budget, whichever comes first."""

    steps: int
    epochs: int
    budget_seconds: float = math.inf

    def get_work_fraction(self, step: int, epoch: float) -> float:
        """Return the fraction of the steps or epochs that a run has completed at `step` and `epoch`."""
        return step / self.steps if self.steps else epoch / self.epochs

    def is_work_complete(self, step: int, epoch: float) -> bool:
        return self.get_work_fraction(step, epoch) >= 1

    def exceeds(self, other: Limits) -> bool:
        """Return whether any limit is larger than in `other`."""
        return self.steps > other.steps or self.epochs > other.epochs or self.budget_seconds > other.budget_seconds


@dataclass
class State:
    step: int = 0
    progress: float = 0.0
    """The position in the schedule, from 0 to 1."""
    seconds: float = 0.0
    """Wall-clock time, summed over all sessions."""
    audio_seconds: float = 0.0
    history: list[Validation] = field(default_factory=list)
    limits: Limits | None = None
    """Those that `progress` is relative to. A checkpoint of format 1 has none."""
    unranked_steps: list[int] = field(default_factory=list)
    """Validations that cannot be the best: their snapshot is lost, or they were scored on other dev rows."""
    dev_size: int | None = None
    """The number of dev rows or words that each validation scores. The first validation chooses it."""
    validation_seconds: float = 0.0
    """The part of `seconds` that was spent on validation."""
    last_validation_seconds: float = 0.0
    notes: list[str] = field(default_factory=list)
    """Limitations of the trained weights, for the model card."""

    @property
    def best(self) -> Validation:
        """The validation with the lowest error rate. A tie goes to the starting model, and otherwise to the latest."""
        ranked = (validation for validation in self.history if validation.step not in self.unranked_steps)
        return min(ranked, key=lambda validation: (validation.error_rate, validation.step > 0, -validation.step))

    def list_retained_steps(self, average_count: int) -> set[int]:
        """Return the steps whose snapshots are needed: the best, and the last `average_count`."""
        steps = {validation.step for validation in self.history[-average_count:]}
        if any(validation.step not in self.unranked_steps for validation in self.history):
            steps.add(self.best.step)
        return steps

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as the built-in types that `torch.load` accepts."""
        limits = None if self.limits is None else tuple(self.limits)
        return asdict(self) | {"history": list(map(tuple, self.history)), "limits": limits}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        history = [Validation(*entry) for entry in values["history"]]
        limits = Limits(*values["limits"]) if values.get("limits") else None
        field_values: dict[str, Any] = values | {"history": history, "limits": limits}
        return cls(**field_values)
