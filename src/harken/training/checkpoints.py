"""A run's checkpoints, from which it resumes, and its snapshots: the weights at each validation."""

import re
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from harken.errors import HarkenError
from harken.files import stage_file
from harken.models.stored import opened
from harken.training.integrity import FORMAT_VERSION, report_damage
from harken.training.state import State

_SNAPSHOT_NAME = re.compile(r"step-(\d+)\.safetensors")


class CheckpointStore:
    """Keeps the last two checkpoints in `directory`, and the snapshots that either of them needs."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.latest_path = directory / "checkpoint.pt"
        self.previous_path = directory / "checkpoint-previous.pt"
        self._retained_steps = set[int]()

    def get_snapshot_path(self, step: int) -> Path:
        return self._directory / f"step-{step}.safetensors"

    def list_snapshot_steps(self) -> list[int]:
        matches = (_SNAPSHOT_NAME.fullmatch(path.name) for path in self._directory.glob("step-*.safetensors"))
        return sorted(int(match[1]) for match in matches if match)

    def list_files(self) -> list[Path]:
        return [self.latest_path, self.previous_path, *map(self.get_snapshot_path, self.list_snapshot_steps())]

    def remove_damaged_files(self) -> None:
        """Report and remove each damaged checkpoint and snapshot. One process calls this, before any `restore`."""
        for step in self.list_snapshot_steps():
            if not is_sound_tensor_file(path := self.get_snapshot_path(step)):
                report_damage(path, "it is rebuilt if a checkpoint has its weights, and otherwise not used")
                path.unlink()
        for path in (self.previous_path, self.latest_path):
            if path.exists() and not _is_sound_checkpoint(path):
                report_damage(path, "continuing from the last sound state")
                path.unlink()
        if self._find_checkpoint() is None and self.find_recovery_step() is None:
            self._write(self.previous_path, State(), {})  # So that the first checkpoint has a predecessor too.

    def has_trained_weights(self) -> bool:
        """Return whether a checkpoint or a snapshot of a step after 0 exists."""
        return any(self.list_snapshot_steps()) or self.restore({}).step > 0

    def find_recovery_step(self) -> int | None:
        """Return the step of the latest trained snapshot if no checkpoint is left, and otherwise None."""
        if self._find_checkpoint() is not None:
            return None
        return max(self.list_snapshot_steps(), default=0) or None

    def restore(self, parts: dict[str, Any]) -> State:
        """Load the latest checkpoint, if there is one, into the modules and optimizers `parts`. Return its state."""
        path = self._find_checkpoint()
        if path is None:
            return State()
        stored = torch.load(path, "cpu", weights_only=True)
        try:
            for name, part in parts.items():
                if stored.get(name):  # Step 0 has no parts, and a disabled gradient scaler has no state.
                    part.load_state_dict(stored[name])
        except (RuntimeError, ValueError) as error:
            raise HarkenError(f"{path}: does not fit the run's model; --overwrite restarts the run") from error
        self._retained_steps = set(self.list_snapshot_steps())
        return State.from_dict(stored["state"])

    def save(self, state: State, parts: dict[str, Any], average_count: int) -> None:
        """Write a checkpoint, and remove the snapshots that neither it nor the previous one needs."""
        if self.latest_path.exists():
            self.latest_path.replace(self.previous_path)
        self._write(self.latest_path, state, parts)
        retained_steps = state.list_retained_steps(average_count)
        self._remove_snapshots_except(retained_steps | self._retained_steps)
        self._retained_steps = retained_steps

    def remove_previous(self, state: State, average_count: int) -> None:
        """Free the space of the previous checkpoint and its snapshots, once the run is finished."""
        if self.latest_path.exists():
            self.previous_path.unlink(missing_ok=True)
        self._remove_snapshots_except(state.list_retained_steps(average_count))

    def write_snapshot(self, step: int, weights: dict[str, Tensor]) -> None:
        weights = {name: tensor.contiguous() for name, tensor in weights.items()}
        with stage_file(self.get_snapshot_path(step)) as temporary_path:
            save_file(weights, temporary_path, {"checksum": _compute_checksum(weights.items())})

    def average_snapshots(self, steps: list[int]) -> dict[str, Tensor]:
        """Return the mean of the weights at `steps`."""
        means = dict[str, Tensor]()
        with ExitStack() as stack:
            snapshots = [stack.enter_context(opened([self.get_snapshot_path(step)])) for step in steps]
            for name in snapshots[0]:
                values = torch.stack([snapshot[name]() for snapshot in snapshots])
                means[name] = values.mean(0, dtype=torch.float64).to(values.dtype)
        return means

    def _find_checkpoint(self) -> Path | None:
        return next((path for path in (self.latest_path, self.previous_path) if path.exists()), None)

    def _write(self, path: Path, state: State, parts: dict[str, Any]) -> None:
        content = {"format_version": FORMAT_VERSION, "state": state.to_dict()}
        content |= {name: part.state_dict() for name, part in parts.items()}
        with stage_file(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(content, file)

    def _remove_snapshots_except(self, retained_steps: set[int]) -> None:
        for step in set(self.list_snapshot_steps()) - retained_steps:
            self.get_snapshot_path(step).unlink()


def is_sound_tensor_file(path: Path) -> bool:
    """Return whether the safetensors file `path` is complete, and matches its checksum if it has one."""
    try:
        with safe_open(path, "pt", backend="pread") as file:
            expected_checksum = (file.metadata() or {}).get("checksum")
            tensors = ((name, file.get_tensor(name)) for name in file.keys())  # noqa: SIM118
            return expected_checksum is None or _compute_checksum(tensors) == expected_checksum
    except SafetensorError, FileNotFoundError:
        return False


def _compute_checksum(tensors: Iterable[tuple[str, Tensor]]) -> str:
    """Return a checksum of the names, shapes and values of `tensors` that does not depend on their order."""
    checksum = 0
    for name, tensor in tensors:
        header = f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode()
        checksum += zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, zlib.crc32(header))
    return str(checksum)


def _is_sound_checkpoint(path: Path) -> bool:
    with path.open("rb") as file:  # Outside the `try`: a file that may not be read is not damaged.
        try:
            if zipfile.ZipFile(file).testzip() is not None:  # `torch.load` ignores the archive's checksums.
                return False
            State.from_dict(torch.load(path, "cpu", weights_only=True, mmap=True)["state"])
        except MemoryError:
            raise
        except Exception:  # A damaged archive can raise any exception.
            return False
    return True
