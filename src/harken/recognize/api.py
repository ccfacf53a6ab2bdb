"""The two calls that most programs need."""

import os
import threading
from functools import lru_cache
from typing import Any

from harken.audio.recording import Source
from harken.options import ModelOptions, TranscribeOptions
from harken.recognize.recognizer import Recognizer
from harken.recognize.transcript import Transcript

_last_loaded = lru_cache(maxsize=1)(Recognizer)
_loading = threading.Lock()


def load(model: str | os.PathLike[str] = ModelOptions.model, **options: Any) -> Recognizer:
    """Load a model by short name, Hugging Face id or folder. `options` are the fields of `ModelOptions`."""
    recognizer = Recognizer(ModelOptions(os.fspath(model), **options))
    recognizer.prepare(TranscribeOptions())
    return recognizer


def transcribe(audio: Source, sample_rate: int | None = None, **options: Any) -> Transcript:
    """Transcribe one recording, with the options of `load` and of `Recognizer.transcribe`.

    The model stays loaded for the next call.
    """
    with _loading:
        recognizer = _last_loaded(ModelOptions.take(options))
    return recognizer.transcribe(audio, sample_rate, **options)
