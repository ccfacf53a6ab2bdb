"""The files that a search reads, each read again only once it has changed; and what a model's folder stores."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import fields
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harken.errors import InputError, ModelError
from harken.files import read_lines, write_lines
from harken.graphs.lexicon import Lexicon, read_lexicon
from harken.graphs.ngram import Ngram, read_arpa
from harken.models.cache import State, cached
from harken.models.validation import check_format_version, check_keys
from harken.options import SearchOptions
from harken.search.hotwords import read_hotwords

FORMAT_VERSION = 1
SETTINGS = "search.json"
FILES = {"lm": "lm.arpa.gz", "rescore_lm": "rescore-lm.arpa.gz", "lexicon": "lexicon.txt", "hotwords": "hotwords.txt"}
_WORTH_CACHING = 5e6  # Bytes.
_MOST_HOTWORD_LETTERS = 5_000_000
type Stamp = tuple[Path, int, int]


def stamp(path: str | os.PathLike[str], option_name: str | None = None) -> Stamp:
    """Return the key under which the content of `path` is cached. An error names the option `option_name`."""
    try:
        status = os.stat(os.path.expanduser(path))
    except OSError as error:
        hint = f" (the file of --{option_name.replace('_', '-')})" if option_name else ""
        if option_name == "hotwords" and not os.path.splitext(path)[1] and not os.path.dirname(path):
            hint = "; --hotwords takes a file with one word or phrase a line, or in Python a list"
        raise InputError(f"{path}: {error.strerror}{hint}") from error
    return Path(path).expanduser(), status.st_size, status.st_mtime_ns


@lru_cache(2)
def ngram(file: Stamp) -> Ngram:
    def convert() -> State:
        words, *arrays = read_arpa(file[0])
        arrays.append(np.frombuffer(bytearray("\n".join(words).encode()), np.uint8))
        return dict(zip(("table", "weights", "words"), map(torch.from_numpy, arrays), strict=True))

    if file[1] < _WORTH_CACHING:
        return read_arpa(file[0])
    state = {name: tensor.numpy() for name, tensor in cached([file[0]], "ngram", FORMAT_VERSION, convert).items()}
    return Ngram(state["words"].tobytes().decode().split("\n"), state["table"], state["weights"])


@lru_cache(2)
def lexicon(file: Stamp, need_phones: bool) -> Lexicon:
    return read_lexicon(file[0], None, need_phones)


@lru_cache(8)
def hotwords(file: Stamp) -> tuple[str, ...]:
    if file[1] > _MOST_HOTWORD_LETTERS:
        raise InputError(f"{file[0]}: is over {_MOST_HOTWORD_LETTERS / 1e6:.0f} MB; so much text is for harken lm")
    found = read_hotwords(file[0])
    if not found:
        logging.getLogger("harken").warning("%s: holds no hotwords", file[0])
    return found


def read_stored(folder: Path) -> dict[str, Any]:
    """The fields of `SearchOptions` that a model's folder sets."""
    if not (path := folder / SETTINGS).is_file():
        return {}
    try:
        settings = json.loads(path.read_bytes())
        check_format_version(settings.pop("format_version"), FORMAT_VERSION)
        check_keys("top level", settings, [field.name for field in fields(SearchOptions)])
        settings = {key: _resolve_entry(folder, key, value) for key, value in settings.items() if value is not None}
        SearchOptions(**settings)
    except KeyError as error:
        raise ModelError(f"{path}: cannot be read: it lacks {error}") from error
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise ModelError(f"{path}: cannot be read: {error}") from error
    return settings


def _resolve_entry(directory: Path, key: str, value: Any) -> Any:
    """Return the option for an entry of search.json. A downloaded model must not name a file outside its directory."""
    if key not in FILES:
        return value
    if key == "hotwords" and isinstance(value, list):
        return tuple(value)
    if Path(value).name != value:
        raise ValueError(f"{key} must be the name of a file in the same directory, not {value!r}")
    return str(directory / value)


class StoredSettings:
    """The settings of nested models. Those of an earlier one of `directories` override those of a later one."""

    def __init__(self, directories: Sequence[Path]) -> None:
        self._directories = [directory.absolute() for directory in directories]
        self._cached: tuple[list[Stamp], dict[str, Any]] = ([], {})
        self.get_settings()  # An invalid file is reported when the model is loaded.

    def get_settings(self) -> dict[str, Any]:
        """Return the merged settings. They are read again after a change, such as one by `tune` in this process."""
        paths = [directory / SETTINGS for directory in self._directories]
        stamps = [stamp(path) for path in paths if path.is_file()]
        if stamps != self._cached[0]:
            settings: dict[str, Any] = {}
            for overrides in filter(None, map(read_stored, reversed(self._directories))):
                is_greedy = "greedy" in (settings.get("search"), overrides.get("search"))
                settings = overrides if is_greedy else settings | overrides
            self._cached = stamps, settings
        return self._cached[1]


def store(folder: Path, options: SearchOptions) -> None:
    """Make these the folder's settings, with a copy of each file that they name."""
    settings = {key: value for key, value in options.given.items() if key != "nbest" and value != "greedy"}
    for key in settings.keys() & FILES.keys():
        source, settings[key] = settings[key], FILES[key]
        write_lines(folder / FILES[key], source if isinstance(source, tuple) else read_lines(Path(source), None))
    if settings:
        write_lines(folder / SETTINGS, [json.dumps({"format_version": FORMAT_VERSION, **settings}, indent=2)])
    else:
        (folder / SETTINGS).unlink(missing_ok=True)
