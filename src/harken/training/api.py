"""From a recipe and corpora to a model's folder: what `harken train` does."""

import json
import logging
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from harken.errors import UsageError, needs_extra
from harken.files import Place
from harken.options import CorpusOptions, TrainOptions
from harken.training.dialects import Pipeline, TrainedDialects
from harken.training.folder import RunFolder
from harken.training.loop import Progress
from harken.training.punctuation import Punctuation
from harken.training.recipe_files import BUILT_IN, read_recipe
from harken.training.records import Trained
from harken.training.session import RunRequest, Task
from harken.training.speech import Speech
from harken.training.task import run


def train(
    recipe: Place,
    train: Place | Sequence[Place],
    dev: Place,
    output: Place,
    *,
    progress: Progress = lambda done, status: None,
    started: float | None = None,
    **options: Any,
) -> Trained | TrainedDialects | None:
    """Train a model, or resume the run in `output`. Of several processes, only the first returns the result.

    `options` are the fields of `TrainOptions` and `CorpusOptions`. `progress` receives the completed fraction and a
    status line. `max_minutes` counts from `started`, on the monotonic clock, or from now. If nothing beat the starting
    model, `output` holds that model, and the result's `improved` is false.
    """
    result = _run_recipe(recipe, train, dev, output, progress=progress, started=started, **options)
    if result is not None and not result.improved:
        logging.getLogger("harken").warning(
            "%s: nothing beat the starting model on the dev set, so this is the starting model, unchanged; "
            "train on with a larger --max-minutes, or try more data or another optimizer.rate",
            os.fspath(output),
        )
    return result


def _run_recipe(
    recipe: Place,
    train: Place | Sequence[Place],
    dev: Place,
    output: Place,
    *,
    progress: Progress,
    started: float | None = None,
    may_extend: bool = True,
    **options: Any,
) -> Trained | TrainedDialects | None:
    """Do the work of `train`. Unless `may_extend`, a finished run stays finished under larger limits."""
    started, name, dev = started or time.monotonic(), os.fspath(recipe), os.fspath(dev)
    corpora = [os.fspath(path) for path in ([train] if isinstance(train, str | os.PathLike) else train)]
    call = {"recipe": name, "train": corpora, "dev": dev, "output": os.fspath(output)}
    call |= json.loads(json.dumps(options, default=os.fspath))
    settings, reading, folder = TrainOptions.take(options), CorpusOptions(**options), RunFolder(Path(output))
    plan = read_recipe(name, settings.size, settings.set)
    settings = replace(settings, init=os.fspath(settings.init or plan.finetune.init) or None)
    criterion = plan.objective.criterion
    if bool(settings.init) != (criterion != "likelihood"):
        cause = "starts afresh, and takes no --init" if settings.init else "goes on from the model that --init names"
        raise UsageError(f"{name} {cause}")
    if settings.lexicon and criterion not in ("likelihood", "mmi", "smbr"):
        raise UsageError(f"{name} takes no lexicon")
    if plan.data.weights and (len(plan.data.weights) != len(corpora) or not plan.data.weights[0]):
        raise UsageError(f"data.weights needs a number for each of the {len(corpora)} corpora, the first above 0")
    with needs_extra("train", "training"):
        for package in ("matplotlib", "tensorboardX"):
            import_module(package)
    inputs = [os.path.expanduser(path) for path in (settings.init, settings.lexicon) if path]
    inputs += [path for path in (*corpora, dev) if os.path.isfile(path)]
    command = [name, settings.size, *settings.set] if name in BUILT_IN else None
    request = RunRequest(folder, settings, call, command, inputs, started, may_extend)
    if criterion in ("dialect-id", "dialect-experts"):
        return Pipeline(plan, request, partial(_run_recipe, recipe=name), progress).run(corpora, dev, reading)
    task: Task
    if criterion == "punctuation":
        task = Punctuation(plan, folder, corpora, dev, str(settings.init), reading)
    else:
        task = Speech(name, folder, corpora, dev, settings, reading)
    return run(task, request, progress)
