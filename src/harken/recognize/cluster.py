"""Spreading recordings over a Ray cluster with Ray Data, one model to a worker."""

import logging
import os
import pickle
import queue
import warnings
from collections.abc import Generator, Iterator, Sequence
from copy import copy
from dataclasses import replace
from logging.handlers import QueueHandler
from typing import Any
from unittest.mock import patch

import numpy as np

from harken.audio.recording import Recording
from harken.corpus.embedded import EmbeddedAudio
from harken.corpus.utterance import Utterance
from harken.errors import HarkenError, needs_extra
from harken.options import ModelOptions, TranscribeOptions
from harken.recognize.transcript import Transcript

type Request = tuple[Recording, TranscribeOptions]
_TASK_BYTES, _TASK_FILES = 8e6, 64  # A task is what a lost worker costs, and what shares batches.
_THREADS, _RETRIES = 4, 5


def run(address: str, model: ModelOptions, requests: Sequence[Request]) -> Generator[Transcript | HarkenError]:
    """As `Recognizer.run`. Every machine must find the recordings, and any model's folder, at the same paths."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with needs_extra("ray", "--ray"):
        import ray
        import ray.data

    is_ours = not ray.is_initialized()
    try:
        if is_ours:
            # Even with the dashboard and usage statistics off, that process asks for the cloud's metadata.
            with patch("ray._private.node.Node.start_api_server"):
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order, context.enable_progress_bars = True, False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        count, threads, gpus = _workers([node["Resources"] for node in ray.nodes() if node["Alive"]], model)
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # Nothing else limits the retries.
        tasks = [{"task": pickle.dumps(task)} for task in _tasks(requests, count)]
        results = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map(
            _Worker,
            fn_constructor_args=[replace(model, model=_whole(model.model), threads=threads)],
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=count, initial_size=min(count, len(tasks))),
            num_cpus=threads,
            num_gpus=gpus,
            max_task_retries=_RETRIES,
        )
        logged_messages = set[tuple[int, str]]()  # Each worker logs the same ones when it loads a model.
        for row in results.iter_rows():
            for message in pickle.loads(row["messages"]):
                if message not in logged_messages:
                    logged_messages.add(message)
                    logging.getLogger("harken").log(message[0], "%s", message[1])
            yield from pickle.loads(row["results"])
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise HarkenError(f"{address}: the Ray cluster failed ({cause}); the same command goes on") from error
    finally:
        if is_ours:
            ray.shutdown()


def _workers(nodes: list[dict[str, float]], model: ModelOptions) -> tuple[int, int, int]:
    """How many there are, and each one's threads and GPUs."""
    uses_gpus = model.device in ("auto", "cuda") and model.precision != "int8" and any("GPU" in node for node in nodes)
    shares = [(int(node.get("CPU", 0)), int(node.get("GPU", 0) if uses_gpus else 1)) for node in nodes]
    if not (shares := [(cpus, parts) for cpus, parts in shares if cpus and parts]):
        raise ValueError("it has no CPUs")
    room = max(1, min(cpus // parts for cpus, parts in shares))
    threads = min(room, model.threads or max(1, min(_THREADS, sum(cpus for cpus, _ in shares) // 2)))
    return sum(parts if uses_gpus else cpus // threads for cpus, parts in shares), threads, int(uses_gpus)


def _whole(name: Any) -> Any:
    """Workers start in another folder."""
    return os.path.abspath(name) if isinstance(name, str) and os.path.exists(name) and name != "auto" else name


def _make_source_absolute(source: Any) -> Any:
    """Return a recording's `source`, which is a path or `Utterance.run`, as it works in any working directory."""
    utterance = getattr(source, "__self__", None)
    if isinstance(utterance, Utterance) and isinstance(utterance.audio, EmbeddedAudio):
        return utterance.audio.with_container_path(os.path.abspath(utterance.audio.container_path)).open_file
    return _whole(source)


def _tasks(requests: Sequence[Request], workers: int) -> Iterator[list[Request]]:
    task, size = list[Request](), 0.0
    for recording, options in requests:
        moved = copy(recording)
        moved.source = _make_source_absolute(recording.source)
        files = {name: _whole(getattr(options, name)) for name in ("lm", "rescore_lm", "lexicon", "hotwords")}
        task.append(
            (moved, replace(options, spelling=_whole(options.spelling), punctuate=_whole(options.punctuate), **files))
        )
        is_file = isinstance(moved.source, str) and os.path.isfile(moved.source)
        size += 32e3 * moved.length if moved.length else os.path.getsize(moved.source) if is_file else 0
        if size > _TASK_BYTES or len(task) >= np.clip(len(requests) // (4 * workers), 1, _TASK_FILES):
            yield task
            task, size = [], 0
    if task:
        yield task


class _Worker:
    def __init__(self, model: ModelOptions) -> None:
        from harken.recognize.recognizer import Recognizer

        self._log_records = queue.SimpleQueue[logging.LogRecord]()
        logger = logging.getLogger("harken")
        logger.addHandler(QueueHandler(self._log_records))
        logger.setLevel(logging.INFO)
        self._recognizer = Recognizer(model)

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        """Return the task's results, and the level and text of each log message, which the driver logs again."""
        results = list(self._recognizer.run(pickle.loads(row["task"])))
        records = [self._log_records.get() for _ in range(self._log_records.qsize())]
        messages = [(record.levelno, record.getMessage()) for record in records]
        return {"results": pickle.dumps(results), "messages": pickle.dumps(messages)}
