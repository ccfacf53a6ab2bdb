"""Options that apply to each recording."""

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

from harken.errors import UsageError
from harken.languages import language_code
from harken.options.base import option
from harken.options.search import SearchOptions


@dataclass(frozen=True)
class TranscribeOptions(SearchOptions):
    """How to treat each recording."""

    language: str | None = option(
        None, "the spoken language, as a code or a name, or a list such as th,en", "-l", "LANG"
    )
    task: Literal["transcribe", "translate"] = option("transcribe", "translate writes English")
    prompt: str | None = option(None, "for Whisper: text whose names and style it should follow", metavar="TEXT")
    dialect: str | None = option(
        None, "for a model of dialects: the one spoken; auto ignores the rows'", metavar="NAME"
    )
    spelling: str | None = option(None, "correct spelling by an ARPA file, or tnc for Thai", metavar="FILE")
    punctuate: str | None = option(None, "a punctuation model, or none for not the model's own", metavar="MODEL")
    one_pass: bool = option(False, "a FastConformer takes the whole recording at once, with local attention")
    context: int | None = option(None, "in one pass: frames seen each way (default: 128, or as trained)", metavar="N")
    global_token: bool = option(False, "in one pass: all frames also see the first, which sees all")
    split_channels: bool = option(False, "transcribe each channel apart, and label the segments by channel")
    track: int | None = option(None, "which of a video's audio tracks, counted from 1", metavar="N")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("spelling", "punctuate"):
            object.__setattr__(self, name, getattr(self, name) and os.fspath(getattr(self, name)))
        if (self.context is not None or self.global_token) and not self.one_pass:
            raise UsageError("--context and --global-token are for --one-pass")
        if self.context is not None and not 1 <= self.context <= 2048:
            raise UsageError(f"the context must be from 1 to 2048 frames, not {self.context}")
        if self.track is not None and self.track < 1:
            raise UsageError(f"tracks are counted from 1, not {self.track}")

    def for_row(self, language: str | None, dialect: str | None) -> Self:
        """A corpus's row has its say where the user has not."""
        return replace(self, language=self.language or language, dialect=self.dialect or dialect)

    @cached_property
    def languages(self) -> tuple[str, ...]:
        """Their codes; none if any may be spoken."""
        return tuple(dict.fromkeys(filter(None, map(language_code, re.split(r",(?![^(]*\))", self.language or "")))))
