"""Options for forced alignment."""

from dataclasses import dataclass

from harken.errors import UsageError
from harken.options.base import Format, Options, option, overwrite_option
from harken.options.corpus import CorpusOptions


@dataclass(frozen=True)
class AlignOptions(Options):
    format: Format | None = option(None, "json unless the output's extension says otherwise", "-f")
    output: str | None = option(None, "a file if it ends in a format's extension, else a folder", "-o", "PATH")
    min_score: float = option(0.5, "for jsonl: leave out cuts that score less (default: 0.5)", metavar="SHARE")
    encoding: str = option("utf-8", "of the text file, such as cp874 or utf-16", metavar="NAME")
    text_column: str | None = option(None, "the TextGrid tier, or tiers separated by commas, to align", metavar="TIER")
    overwrite: bool = overwrite_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        CorpusOptions(self.encoding)
        if not 0 <= self.min_score <= 1:
            raise UsageError(f"the least score must be from 0 to 1, not {self.min_score}")
