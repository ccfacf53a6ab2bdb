"""Options for estimating a language model."""

from dataclasses import dataclass

from harken.errors import UsageError
from harken.options.base import Options, option, overwrite_option
from harken.options.scoring import Layout


@dataclass(frozen=True)
class NgramOptions(Options):
    order: int = option(3, "the longest n-grams (default: 3)", metavar="N")
    language: str | None = option(None, "a code or a name; only Turkish and Assamese need it", "-l", "LANG")
    layout: Layout = option("auto", "of text files: an id then text, text then (id), or a sentence on each line")
    overwrite: bool = overwrite_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.order <= 10:
            raise UsageError(f"the order must be from 1 to 10, not {self.order}")
