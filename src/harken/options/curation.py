"""Options for checking, splitting and filtering a corpus."""

from dataclasses import dataclass
from typing import Literal

from harken.errors import UsageError
from harken.options.base import Options, option, overwrite_option


@dataclass(frozen=True)
class CheckOptions(Options):
    quick: bool = option(False, "read only the audio's headers, which misses damage, silence and copies")


@dataclass(frozen=True)
class SplitOptions(Options):
    dev: float = option(0.1, "the share of the audio for the dev set (default: 0.1)", metavar="SHARE")
    test: float = option(0.1, "the share for the test set (default: 0.1)", metavar="SHARE")
    seed: int = option(0, "another seed gives another split", metavar="N")
    share_sentences: bool = option(False, "let sets share sentences, so that no row goes unused")
    allow_overlap: bool = option(False, "write the sets even if they share speakers or audio, or lack a dialect")
    overwrite: bool = overwrite_option()

    def __post_init__(self) -> None:
        if not (self.dev >= 0 and self.test >= 0 and 0 < self.dev + self.test < 0.9):
            raise UsageError("dev and test are shares, such as 0.1, and must come to between 0 and 0.9")


@dataclass(frozen=True)
class FilterOptions(Options):
    max_wer: float = option(90.0, "the highest error rate that is kept, in per cent (default: 90)", metavar="N")
    unit: Literal["word", "char"] = option("word", "what to count (default: word)")
    overwrite: bool = overwrite_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.max_wer == 0 or self.max_wer > 1):
            raise UsageError(f"the error rate is in per cent, such as 90, not {self.max_wer:g}")
