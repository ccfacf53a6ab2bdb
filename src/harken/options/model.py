"""Options for loading and exporting a model."""

import os
from dataclasses import dataclass
from typing import Literal

from harken.errors import UsageError
from harken.options.base import Device, Options, Precision, option, overwrite_option


@dataclass(frozen=True)
class ModelOptions(Options):
    """Which model to load, and how to run it."""

    model: str = option("auto", "a name from harken models, a Hugging Face id, a folder or a .nemo file", "-m")
    precision: Precision = option("auto", "auto is int8 on x86 CPUs, bf16 on CUDA and fp32 elsewhere")
    device: Device = option("auto", "auto is CUDA if there is one, else the CPU")
    threads: int | None = option(None, "CPU threads (default: one for each core)", metavar="N")
    head: Literal["auto", "ctc"] = option("auto", "of a hybrid NeMo model; auto is its transducer")

    def __post_init__(self) -> None:
        super().__post_init__()
        name = os.fspath(self.model)
        if name != "auto" and not os.path.dirname(name) and os.path.isfile(os.path.join(name, "config.json")):
            object.__setattr__(self, "model", os.path.join(os.curdir, name))  # The user's own, whatever its name.
        if self.threads is not None and not 1 <= self.threads <= 1024:
            raise UsageError(f"threads must be from 1 to 1024, not {self.threads}")


@dataclass(frozen=True)
class ExportOptions(Options):
    to: Literal["hf", "onnx"] = option("hf", "hf is for transformers (default), and onnx for ONNX Runtime")
    head: Literal["auto", "ctc"] = option("auto", "of a hybrid NeMo model; auto is its transducer")
    overwrite: bool = overwrite_option()
