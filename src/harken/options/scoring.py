"""Options for scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from harken.options.base import Options, option

Normalizer = Literal["auto", "none", "general", "turkish", "thai", "bengali", "bengali-nfkc", "english"]
Layout = Literal["auto", "ids", "trn", "lines", "document"]


@dataclass(frozen=True)
class ScoreOptions(Options):
    """What is counted."""

    language: str | None = option(None, "a code or a name; en chooses Whisper's English normaliser", "-l", "LANG")
    unit: Literal["word", "char", "syllable"] = option("word", "what to count (default: word)")
    segmenter: Literal["auto", "space", "newmm", "deepcut", "grapheme"] = option("auto", "auto follows the script")
    normalize: Normalizer = option("auto", "auto follows the script and the language")


@dataclass(frozen=True)
class ScoreFileOptions(Options):
    """Where in the files the texts are, and what else to work out."""

    ref_column: str | None = option(None, "the column of references", metavar="C")
    hyp_column: str | None = option(None, "the column of hypotheses", metavar="C")
    layout: Layout = option("auto", "of text files: an id then text, text then (id), parallel lines, or one text")
    by: Sequence[str] = option((), "break the score down by a field; may be repeated", metavar="FIELD")
    oracle: bool = option(False, "take the best of each n-best list, from transcribe --nbest")
    compare: str | None = option(None, "a second system's output, to test against the first", metavar="HYP2")
    compare_column: str | None = option(None, "the column of the second system's hypotheses", metavar="C")
