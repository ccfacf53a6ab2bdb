"""Speech recognition, from recordings to timed text.

>>> import harken
>>> harken.transcribe("talk.mp3").text  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from harken.alignment.api import align as align, align_files as align_files
    from harken.corpus.check import check_corpus as check_corpus
    from harken.corpus.convert import convert_corpus as convert_corpus
    from harken.corpus.reading import read_corpus as read_corpus
    from harken.corpus.split import split_corpus as split_corpus
    from harken.corpus.utterance import Utterance as Utterance
    from harken.errors import (
        AudioWarning as AudioWarning,
        HarkenError as HarkenError,
        InputError as InputError,
        ModelError as ModelError,
        RowError as RowError,
        UsageError as UsageError,
    )
    from harken.exporting.api import export as export
    from harken.graphs.kneser_ney import estimate_lm as estimate_lm
    from harken.recognize.api import load as load, transcribe as transcribe
    from harken.recognize.batch import transcribe_files as transcribe_files
    from harken.recognize.filtering import filter_corpus as filter_corpus
    from harken.recognize.formats import render as render
    from harken.recognize.punctuating import punctuate as punctuate
    from harken.recognize.recognizer import Recognizer as Recognizer
    from harken.recognize.transcript import Segment as Segment, Transcript as Transcript, Word as Word
    from harken.recognize.tuning import tune as tune
    from harken.reports.pages import write_report as write_report
    from harken.scoring.api import score as score, score_files as score_files
    from harken.scoring.metrics import Score as Score
    from harken.server import serve as serve
    from harken.text.normalize import normalize as normalize
    from harken.training.api import train as train

# Names are imported when first used, so that only those that need PyTorch wait for it.
_MODULES = {
    "alignment.api": "align align_files",
    "corpus.check": "check_corpus",
    "corpus.convert": "convert_corpus",
    "corpus.reading": "read_corpus",
    "corpus.split": "split_corpus",
    "corpus.utterance": "Utterance",
    "errors": "AudioWarning HarkenError InputError ModelError RowError UsageError",
    "exporting.api": "export",
    "graphs.kneser_ney": "estimate_lm",
    "recognize.api": "load transcribe",
    "recognize.batch": "transcribe_files",
    "recognize.filtering": "filter_corpus",
    "recognize.formats": "render",
    "recognize.punctuating": "punctuate",
    "recognize.recognizer": "Recognizer",
    "recognize.transcript": "Segment Transcript Word",
    "recognize.tuning": "tune",
    "reports.pages": "write_report",
    "scoring.api": "score score_files",
    "scoring.metrics": "Score",
    "server": "serve",
    "text.normalize": "normalize",
    "training.api": "train",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'harken' has no attribute {name!r}")
    return getattr(import_module(f"harken.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
