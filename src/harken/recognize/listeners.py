"""Models by name, each loaded when it is first needed."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from harken.errors import ModelError
from harken.models import adapters, dialects, presets
from harken.models.adapter_base import resolve_base_name
from harken.models.loading import blaming, composite, load_model, open_checkpoint, resolve
from harken.models.model import Checkpoint, Model
from harken.options import ModelOptions
from harken.recognize.dialect_router import DialectRouter
from harken.recognize.frame_listener import FrameListener
from harken.recognize.passage import Listener, Passage
from harken.recognize.router import Router
from harken.recognize.whisper_listener import WhisperListener

_PATIENCE = 300  # Seconds for which a failure stands, so that each input of a batch does not try the network again.


class Listeners:
    def __init__(self, options: ModelOptions) -> None:
        self.precision, self.device = resolve(options.precision, options.device)
        self._prefer_ctc = options.head == "ctc"
        self._is_routed = options.model == presets.AUTO
        self._loaded: dict[str, Listener] = {presets.AUTO: Router(self.get)}
        self._failures: dict[str, tuple[float, str]] = {}
        self._locks = defaultdict[str, threading.Lock](threading.Lock)

    def get(self, name: str, purpose: str = "") -> Listener:
        """With a `purpose`, the choice was not the user's, and so is announced."""
        with self._locks[name]:
            if name in self._failures and time.monotonic() < self._failures[name][0]:
                raise ModelError(self._failures[name][1])
            if name not in self._loaded:
                if purpose and name != presets.FIRST:
                    logging.getLogger("harken").info("using %s %s", name, purpose)
                try:
                    self._loaded[name] = self._load(name)
                except ModelError as error:
                    self._failures[name] = time.monotonic() + _PATIENCE, str(error)
                    raise
            return self._loaded[name]

    def _load(self, name: str) -> Listener:
        if not (config := composite(name)):
            checkpoint = open_checkpoint(name, self._prefer_ctc)
            return self._listener(name, load_model(checkpoint, self.precision, self.device), checkpoint)
        with blaming(folder := Path(name).expanduser().resolve()):
            is_adapter = config["model_type"] == adapters.KIND
            base_name = resolve_base_name(folder, config) if is_adapter else str((folder / dialects.SHARED).resolve())
            if composite(base_name) or not isinstance(base := self.get(base_name), FrameListener | WhisperListener):
                raise ValueError("its base is itself made of other models")
            if is_adapter:
                checkpoint = replace(base.checkpoint, outer_directories=(folder,))
                return self._listener(name, adapters.attach(folder, base.model, checkpoint), checkpoint)
            return self._create_dialect_router(folder, config, base)

    def _create_dialect_router(
        self, directory: Path, config: dict[str, Any], shared: FrameListener | WhisperListener
    ) -> DialectRouter:
        """An expert's search settings override those of `directory`, which override those of the shared model."""
        directories = (directory, directory / dialects.SHARED)

        @cache
        def get_expert(part: str) -> Listener:
            expert = self.get(str(directory / part))
            if not isinstance(expert, FrameListener | WhisperListener):
                raise ModelError(f"{directory / part}: an expert cannot itself have dialects")
            return self._apply_search_settings(expert, (directory / part, *directories))

        shared = self._apply_search_settings(shared, directories)
        return DialectRouter(dialects.Dialects.read(directory, config), shared, get_expert)

    def _apply_search_settings(
        self, listener: FrameListener | WhisperListener, directories: tuple[Path, ...]
    ) -> FrameListener | WhisperListener:
        """Return a listener with the same model that also uses the settings in `directories`, most specific first."""
        return self._listener(
            listener.name, listener.model, replace(listener.checkpoint, outer_directories=directories)
        )

    def _listener(self, name: str, model: Model, checkpoint: Checkpoint) -> FrameListener | WhisperListener:
        kind: type[FrameListener | WhisperListener] = WhisperListener if checkpoint.conventions else FrameListener
        if checkpoint.conventions and checkpoint.conventions.task == "translate":
            logging.getLogger("harken").warning(
                "%s: its generation settings have task: translate, so it translates", name
            )
            kind = _TranslatingListener
        listener = kind(name, model, checkpoint, self.device == "cpu")
        listener.plan.has_fallback = self._is_routed and name == presets.FIRST
        return listener


class _TranslatingListener(WhisperListener):
    """For a Whisper model that was fine-tuned with the translation token."""

    def hear(self, passages: Sequence[Passage]) -> None:
        for passage in passages:
            passage.options = replace(passage.options, task="translate")
        super().hear(passages)
