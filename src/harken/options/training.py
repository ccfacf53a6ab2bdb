"""Options for training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from harken.errors import UsageError
from harken.options.base import Device, Options, option

Size = Literal["tiny", "small", "base", "large"]


@dataclass(frozen=True)
class TrainOptions(Options):
    """How to run a recipe."""

    size: Size = option("base", "base is the published model (default); tiny trains on a laptop")
    init: str | None = option(None, "the starting model, unless the recipe trains from scratch", metavar="MODEL")
    lexicon: str | None = option(None, "words and their phones, to train on phones", metavar="FILE")
    max_minutes: float | None = option(None, "the time for the whole run, resumes included", metavar="N")
    set: Sequence[str] = option((), "change a setting, as in optimizer.rate=1e-3; may be repeated", metavar="KEY=VALUE")
    world_size: int = option(1, "processes to start here, one for each GPU", metavar="N")
    device: Device = option("auto", "auto is CUDA if there is one, else the CPU")
    threads: int | None = option(None, "CPU threads (default: one for each core)", metavar="N")
    overwrite: bool = option(False, "start from scratch, and remove the run or model in the output directory")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("max_minutes", "world_size", "threads"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise UsageError(f"{name} must be above 0, not {value}")
