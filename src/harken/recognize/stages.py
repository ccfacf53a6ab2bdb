"""What is done to a transcript's words once they are heard: spelling correction, then punctuation."""

import os
import threading
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from harken.models.dialects import dialect_name
from harken.models.punctuator import Punctuator
from harken.options import TranscribeOptions
from harken.recognize.transcript import Word, segment


class Stages:
    """For the model in `folder`, whose own punctuation model is the default."""

    def __init__(self, folder: Path, device: str) -> None:
        self._own, self._lock = folder / "punctuation", threading.Lock()
        self._has_own = any(folder.glob("punctuation*"))
        self._punctuation = lru_cache(256)(self._find_punctuation)
        self._load = lru_cache(16)(lambda name: Punctuator(name, device=device))

    def prepare(self, options: TranscribeOptions) -> None:
        """Raises what `apply` would."""
        self.apply([], options, None)

    def changes(self, options: TranscribeOptions) -> bool:
        """Whether words may still change once they are heard."""
        return bool(options.spelling or (options.punctuate != "none" and (options.punctuate or self._has_own)))

    def apply(self, words: list[Word], options: TranscribeOptions, dialect: str | None) -> list[Word]:
        if options.spelling:
            words = _respelled(words, options.spelling)
        if name := self._punctuation(options.punctuate, dialect):
            with self._lock:
                punctuator = self._load(name)
            (marks,) = punctuator.additions([[word.word for word in words]])
            words = [replace(word, word=word.word + mark) for word, mark in zip(words, marks, strict=True)]
        return words

    def _find_punctuation(self, asked: str | None, dialect: str | None) -> str | None:
        """A dialect's own lies beside the general one, as in punctuation-sylhet."""
        if asked == "none":
            return None
        general = Path(asked or self._own)
        beside = os.listdir(general.parent) if dialect and general.parent.is_dir() else []
        own = [general.with_name(n) for n in beside if dialect_name(n) == dialect_name(f"{general.name}-{dialect}")]
        return next((str(path) for path in (*own, general) if (path / "config.json").is_file()), asked)


def _respelled(words: list[Word], source: str) -> list[Word]:
    from harken.search.spelling import speller

    correct, result = speller(source).corrections, list[Word]()
    for sentence in segment(words):
        own = list(sentence.words)
        for first, last, text in reversed(correct([word.word for word in own], [word.spaced for word in own])):
            own[first:last] = [replace(own[first], word=text, end=own[last - 1].end)]
        result += own
    return result
