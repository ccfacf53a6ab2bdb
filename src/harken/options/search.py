"""Options for decoding."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from harken.errors import UsageError
from harken.options.base import Options, option

Search = Literal[
    "auto", "greedy", "beam", "modified-beam", "fast-beam",
    "1best", "nbest", "nbest-rescoring", "whole-lattice-rescoring", "attention-decoder",
]  # fmt: skip


_RANGES = dict(beam_size=(1, 1000), nbest=(0, 1000), num_paths=(1, 10_000), max_states=(1, 100_000), beam=(1, 1000))
_RANGES |= dict(max_contexts=(1, 10_000), max_symbols=(1, 100), word_bonus=(-100, 100))
_RANGES |= dict.fromkeys(["lm_scale", "hotword_bonus", "attention_scale", "nbest_scale"], (0, 100))


@dataclass(frozen=True, kw_only=True)
class SearchOptions(Options):
    """How to find the words. What is not given comes from the model's folder, or else suits its kind."""

    lm: str | None = option(None, "an ARPA language model, as from harken lm", metavar="FILE")
    hotwords: str | Sequence[str] | None = option(None, "words and phrases to favour, one a line", metavar="FILE")
    search: Search = option("auto", "auto is greedy unless another option needs more: %(choices)s", metavar="NAME")
    beam_size: int | None = option(None, "hypotheses that a beam search keeps", metavar="N")
    nbest: int | None = option(None, "list so many hypotheses in json and jsonl output", metavar="N")
    lm_scale: float | None = option(None, "the language model's weight", metavar="X")
    word_bonus: float | None = option(None, "added for each word, with a language model", metavar="X")
    hotword_bonus: float | None = option(None, "added for each letter of a hotword", metavar="X")
    lexicon: str | None = option(None, "the words that a CTC model may write, with any phones", metavar="FILE")
    rescore_lm: str | None = option(None, "a larger ARPA model for the second pass", metavar="FILE")
    attention_scale: float | None = option(None, "the attention decoder's weight in rescoring", metavar="X")
    beam: float | None = option(None, "how far below the best a kept score may be", metavar="X")
    max_states: int | None = option(None, "states a frame, in searches that make a lattice", metavar="N")
    max_contexts: int | None = option(None, "predictor contexts a frame, in fast-beam", metavar="N")
    max_symbols: int | None = option(None, "a transducer's tokens on one frame", metavar="N")
    num_paths: int | None = option(None, "paths to draw from a lattice", metavar="N")
    nbest_scale: float | None = option(None, "scales scores for the drawing; less gives more variety", metavar="X")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("lm", "hotwords", "lexicon", "rescore_lm"):
            if (value := getattr(self, name)) is not None:
                listed = name == "hotwords" and not isinstance(value, str | os.PathLike)
                object.__setattr__(self, name, tuple(map(str, value)) if listed else os.fspath(value))
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise UsageError(f"the {name.replace('_', ' ')} must be from {low} to {high}, not {value}")
            if isinstance(value, float) and int in get_args(SearchOptions.__annotations__[name]):
                raise UsageError(f"the {name.replace('_', ' ')} must be a whole number, not {value}")
        if self.search == "greedy" and self.needs_beam:
            raise UsageError("greedy search takes no language model, hotwords, lexicon, beam or n-best list")

    @property
    def needs_beam(self) -> bool:
        return any([self.lm, self.hotwords, self.lexicon, self.rescore_lm, self.nbest, self.beam])

    @property
    def given(self) -> dict[str, Any]:
        return {f.name: value for f in fields(SearchOptions) if (value := getattr(self, f.name)) != f.default}

    @property
    def files(self) -> list[str]:
        return [name for name in (self.lm, self.hotwords, self.lexicon, self.rescore_lm) if isinstance(name, str)]
