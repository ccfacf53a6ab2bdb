"""Finding a search's best weights on a dev set, with one pass of the encoder: what `harken tune` does."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, fields, replace
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from harken.audio import Samples
from harken.corpus.reading import read_corpus
from harken.corpus.utterance import Utterance
from harken.errors import HarkenError, InputError, RowError, UsageError
from harken.files import Place
from harken.models import presets
from harken.models.copying import copy_recognizer, stage_model_directory
from harken.models.model import Model
from harken.models.packing import Packing
from harken.options import CorpusOptions, ModelOptions, ScoreOptions, SearchOptions, TranscribeOptions
from harken.output_policy import lock_output
from harken.recognize.frame_listener import FrameListener
from harken.recognize.passage import Delegating, Listener, Passage
from harken.recognize.recognizer import Recognizer
from harken.recognize.transcript import Word, spelled
from harken.recognize.whisper_listener import WhisperListener
from harken.scoring.metrics import Pair, Score
from harken.search.saving import SettingsWriter
from harken.search.sources import FILES, SETTINGS

type Weights = dict[str, Any]
_GREEDY: Weights = {"search": "greedy"}


@dataclass(frozen=True)
class Tuned:
    trials: list[tuple[Weights, float]]
    """Settings and their error rates, best first. Of equals, the defaults come first. Greedy search precedes its
    equals unless there are hotwords or stored files."""
    folder: str | None
    """Where the first of `trials` was stored."""


def tune(
    dev: Place,
    *,
    save: bool = False,
    output: Place | None = None,
    overwrite: bool = False,
    progress: Callable[[float, int], None] = lambda done, total: None,
    **options: Any,
) -> Tuned:
    """`options` are those of `transcribe`, and `unit`. Weights that they give are held; the others are swept.

    The winner is stored in the model's folder if `save`, or in a copy of the model at `output`. Without `overwrite`,
    no setting or file is replaced that harken did not write.
    """
    model, reading, unit = ModelOptions.take(options), CorpusOptions.take(options), options.pop("unit", "word")
    settings = TranscribeOptions(**options)
    if settings.spelling:
        raise UsageError("tune scores the output of the search, so it does not take --spelling")
    if model.model == presets.AUTO:
        best = presets.best_for(settings.languages, settings.task)
        model = replace(model, model=presets.FIRST if best == presets.AUTO else best)
    source = Path(model.model).expanduser()
    if save and (output or not source.is_dir() or presets.find(str(model.model))):
        raise UsageError("--save needs a model's own folder and no -o; -o DIR stores a copy of any model")
    with _open_destination(source if save else None, output, overwrite, [source, os.fspath(dev)]) as directory:
        utterances = _read_utterances(dev, reading)
        sweep = _Sweep(model, settings)
        writer = SettingsWriter(directory, overwrite=overwrite) if directory else None
        if writer:
            swept_names = {name for point in sweep.grid if point != _GREEDY for name in point} - settings.given.keys()
            writer.check_writable(_get_storable(sweep.given), swept_names)
        trials = _run_trials(sweep, utterances, settings, unit, progress)
        winner = trials[0][0]
        if save and winner == _GREEDY and sweep.stored.keys() & FILES.keys():
            message = "%s: greedy search was best, but its stored settings are kept; delete %s to use greedy search"
            logging.getLogger("harken").warning(message, source, SETTINGS)
            return Tuned(trials, None)
        # Greedy search is the default, except for a model that is published with a language model.
        if writer and (winner != _GREEDY or sweep.has_published_lm or sweep.given.max_symbols):
            writer.write(_get_storable(_tried(sweep.given, winner)))
        if output and directory:
            copy_recognizer(os.fspath(model.model), directory)
    return Tuned(trials, os.fspath(output or source) if directory else None)


@contextmanager
def _open_destination(
    model_directory: Path | None, output: Place | None, overwrite: bool, inputs: list[str | Path]
) -> Iterator[Path | None]:
    """Lock the directory that gets the result, if there is one, and yield where to write."""
    if output:
        with stage_model_directory(Path(output), overwrite=overwrite, inputs=inputs) as staging_directory:
            yield staging_directory
    elif model_directory:
        with lock_output(model_directory, is_directory=True):
            yield model_directory
    else:
        yield None


def _get_storable(options: SearchOptions) -> dict[str, Any]:
    return {name: value for name, value in options.given.items() if name != "nbest"}


def _read_utterances(dev: Place, reading: CorpusOptions) -> list[Utterance]:
    rows = list(read_corpus(dev, **vars(reading)))
    utterances = [row for row in rows if not isinstance(row, RowError)]
    errors = [row for row in rows if isinstance(row, RowError)]
    if errors := errors + [u.row.error("empty text", "the row has no reference") for u in utterances if u.text is None]:
        raise InputError(*errors[:10])
    return utterances


def _run_trials(
    sweep: _Sweep,
    utterances: list[Utterance],
    settings: TranscribeOptions,
    unit: Any,
    progress: Callable[[float, int], None],
) -> list[tuple[Weights, float]]:
    """Return each point of the grid with its error rate, best first."""
    requests = [(u.recording(settings.track), settings.for_row(u.language, u.dialect)) for u in utterances]
    pairs: list[list[Pair]] = [[] for _ in sweep.grid]
    for u, (_, request), result in zip(utterances, requests, sweep.run(requests), strict=True):
        if isinstance(result, HarkenError):
            raise result
        for own, text in zip(pairs, sweep.texts(request), strict=True):
            own.append(Pair(u.id, u.text or "", text, u.language))
        progress(len(pairs[0]), len(utterances))
    rates = (Score(own, ScoreOptions(settings.language, unit)).error_rate for own in pairs)
    return sorted(zip(sweep.grid, rates, strict=True), key=lambda trial: trial[1])


class _Sweep(Recognizer, Delegating):
    """A recogniser that is its own listener, and hears each passage once for each point of the grid."""

    def __init__(self, model: ModelOptions, settings: TranscribeOptions) -> None:
        super().__init__(model)
        listener = super().prepare(settings)
        if not isinstance(listener, FrameListener | WhisperListener):
            raise UsageError(f"{model.model}: holds several models; tune {Path(model.model, 'shared')}")
        self._listener, self.given = listener, listener.plan.with_stored(settings)
        self.stored = listener.plan.stored
        self.grid = _grid(settings, listener.plan(settings).settings)
        if listener.plan.kind != "phones":
            # The earlier of equal trials wins, and a tie is no reason to drop hotwords or stored files.
            must_beat = self.given.hotwords or self.stored.keys() & FILES.keys()
            self.grid.insert(len(self.grid) if must_beat else 0, dict(_GREEDY))
        self._heard = defaultdict[int, list[tuple[float, list[list[Word]]]]](list)

    def prepare(self, options: TranscribeOptions) -> Listener:
        super().prepare(options)
        return self

    @property
    def has_published_lm(self) -> bool:
        return bool(self._listener.plan.published_settings)

    @property
    def first(self) -> Listener:
        return self._listener

    def hear(self, passages: Sequence[Passage]) -> None:
        listener = copy(self._listener)
        listener.model = _remembering(listener.model)
        rounds = [[Passage(p.chunks, _tried(p.options, point)) for p in passages] for point in self.grid]
        for copies in rounds:
            listener.hear(copies)
        for passage, *copies in zip(passages, *rounds, strict=True):
            self._heard[id(passage.options)].append((passage.chunks[0].time(0), [each.words for each in copies]))

    def texts(self, request: TranscribeOptions) -> list[str]:
        """A finished request's, for each point."""
        passages = sorted(self._heard.pop(id(request), []), key=lambda passage: passage[0])
        return [spelled(word for _, words in passages for word in words[point]) for point in range(len(self.grid))]


def _grid(given: SearchOptions, usual: Any) -> list[Weights]:
    factors, axes = (1, 0.7, 1.4, 0.5, 2, 0.25, 3), {}
    if usual.lm or usual.rescore_lm:
        axes["lm_scale"] = [usual.lm_scale * factor for factor in factors]
        axes["word_bonus"] = [usual.word_bonus + step for step in (0, -1, 1, -2, 2)]
    if usual.hotwords:
        axes["hotword_bonus"] = [usual.hotword_bonus * factor for factor in factors[: 3 if axes else None]]
    if usual.search == "attention-decoder":
        axes["attention_scale"] = [usual.attention_scale * factor for factor in (1, 0.3, 3)]
    if not axes:
        raise UsageError("there is nothing to tune without --lm, --hotwords or --search attention-decoder")
    axes = {name: values[: 1 if getattr(given, name) is not None else None] for name, values in axes.items()}
    points = sorted(product(*map(enumerate, axes.values())), key=lambda point: sum(rank for rank, _ in point))
    grid: list[Weights] = [{name: round(value, 3) for name, (_, value) in zip(axes, p, strict=True)} for p in points]
    return grid


def _tried[Options: SearchOptions](options: Options, point: Weights) -> Options:
    """Greedy search goes without all that the others were given."""
    cleared: Weights = {
        f.name: f.default for f in fields(SearchOptions) if point == _GREEDY and f.name != "max_symbols"
    }
    return replace(options, **cleared | point)


def _remembering(model: Model) -> Model:
    """The same model, which encodes no clip twice."""
    known, other = dict[bytes, Tensor](), copy(model)

    def encode(clips: Sequence[Samples]) -> tuple[Tensor, Packing]:
        keys = [clip.tobytes() for clip in clips]
        if new := {key: clip for key, clip in zip(keys, clips, strict=True) if key not in known}:
            encoded, packing = model.encode(list(new.values()))
            known.update(zip(new, packing.split(encoded), strict=True))
        return torch.cat([known[key] for key in keys]), Packing(tuple(len(known[key]) for key in keys))

    other.encode = encode  # type: ignore[method-assign]
    return other
