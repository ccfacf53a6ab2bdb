"""The dialect recipes: a classifier alone, or with a shared model and an expert for each dialect."""

import logging
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from harken.corpus.convert import write_manifest
from harken.corpus.identity import fingerprint_corpus
from harken.corpus.problems import summarize_problems
from harken.corpus.utterance import Utterance
from harken.errors import InputError, UsageError
from harken.files import checksum, write_lines
from harken.models import hub, presets
from harken.models.dialects import SHARED, Dialects, dialect_name
from harken.models.identity import fingerprint_network
from harken.models.loading import open_checkpoint
from harken.options import CorpusOptions, ModelOptions, TranscribeOptions
from harken.output_policy import lock_output
from harken.recognize.recognizer import Recognizer
from harken.reports.text import table
from harken.text.display import format_count
from harken.training import classifier, format_1
from harken.training.data_cache import open_data_cache
from harken.training.examples import SkippedRow
from harken.training.folder import EXPERTS, RunFolder, RunMismatchError
from harken.training.inheritance import copy_punctuation_models, copy_starting_model
from harken.training.integrity import digest, write_checked_json
from harken.training.loop import Progress
from harken.training.prepare import CorpusChecker, DataReport
from harken.training.pretrained import is_archive
from harken.training.recipe import Recipe
from harken.training.recipe_files import as_settings
from harken.training.records import RESULT_KEYS, Trained
from harken.training.session import RunRequest
from harken.training.state import Limits

_RESULT_KEYS = ("dialects", "confusions", "experts")
_LENGTH_CHANGE = re.compile(r"\s*(run\.)?(steps|epochs)\s*=", re.IGNORECASE)
_MOST_DIALECTS = 200
_SMALLER = 3  # An expert has little data, so it takes more steps on smaller batches.
_SHARED_TIME, _CLASSIFIER_TIME = 0.5, 0.12  # Shares of the budget; the experts have the rest.
type _Rows = dict[str, list[Utterance]]


@dataclass(frozen=True)
class Expert:
    """The error rates are on its dialect's part of the dev set."""

    folder: str
    hours: float
    steps: int
    shared_error_rate: float
    error_rate: float

    @property
    def choice(self) -> str:
        return "expert" if self.error_rate < self.shared_error_rate else "shared"


@dataclass(frozen=True)
class TrainedDialects:
    folder: str
    dialects: list[str]
    confusions: list[list[int]]
    """On dev: a row for each dialect that was spoken, and a column for each that was heard."""
    experts: dict[str, Expert]
    improved: bool = True
    """False if dialect-experts found neither a shared model nor an expert that beat the starting model on dev."""

    @property
    def accuracy(self) -> float:
        return 100 * sum(row[at] for at, row in enumerate(self.confusions)) / sum(map(sum, self.confusions))

    def lines(self, start: str | None = None) -> Iterator[str]:
        clips = format_count(sum(map(sum, self.confusions)), "clip")
        yield f"{self.folder}: dev dialect accuracy {self.accuracy:.2f}% on {clips}\n"
        rows = ([name, *counts] for name, counts in zip(self.dialects, self.confusions, strict=True))
        yield from table([["Spoken \\ heard", *self.dialects], *rows])
        if self.experts:
            yield ""
            rates = (
                [name, f"{e.hours:.2f}", e.steps, f"{e.shared_error_rate:.2f}", f"{e.error_rate:.2f}", e.choice]
                for name, e in self.experts.items()
            )
            yield from table([["Dialect", "Hours", "Steps", "Shared WER", "Expert WER", "Used"], *rates])


class Pipeline:
    """`train` makes one run of the same recipe. Each run resumes by itself, so the pipeline does too."""

    def __init__(self, recipe: Recipe, request: RunRequest, train: Callable[..., Any], progress: Progress) -> None:
        self._recipe = recipe
        self._request = request
        self._folder = request.folder
        self._settings = request.settings
        self._train = train
        self._progress = progress
        self._shared = request.folder.path / SHARED
        self._end = request.start_time + request.budget_seconds
        self._is_extension = False
        self._has_experts = recipe.objective.criterion == "dialect-experts"

    def run(self, corpora: list[str], dev: str, reading: CorpusOptions) -> TrainedDialects:
        if "RANK" in os.environ:
            raise UsageError("the dialect recipes start their own processes; use --world-size, not torchrun")
        if self._recipe.encoder.context and self._recipe.dialects.expert_rank:
            raise UsageError("encoder.context needs full models as experts: add --set expert_rank=0")
        folder = self._folder
        with lock_output(folder.path, is_directory=True, wait=False):
            stored = None if self._settings.overwrite else folder.read_signature()
            signature = self._compute_signature([*corpora, dev], reading)
            if stored is not None:
                is_format_1 = format_1.is_format_1(stored)
                comparable = self._compute_format_1_signature([*corpora, dev], reading) if is_format_1 else signature
                if not folder.check_signature(stored, comparable):
                    stored = None
            result = None if stored is None else folder.read_result(_RESULT_KEYS)
            if result is not None and format_1.is_format_1(stored):
                result = self._upgrade_finished_run(corpora, dev, reading, signature, result)
            self._is_extension = result is not None and self._may_train_on(result)
            if result is None or self._is_extension:
                with open_data_cache(folder.path, self._request.compute_data_key(signature)) as cache:
                    result = self._run_session(corpora, dev, reading, cache.path, signature, stored)
            else:
                for note in result["notes"]:
                    logging.getLogger("harken").warning("%s", note)
        experts = {name: Expert(**expert) for name, expert in result["experts"].items()}
        return TrainedDialects(str(folder.path), result["dialects"], result["confusions"], experts, result["improved"])

    def _get_dialect_settings(self) -> dict[str, Any]:
        return {key: value for key, value in as_settings(self._recipe).items() if re.search("^dialects|criterion", key)}

    def _compute_signature(self, corpora: list[str], reading: CorpusOptions) -> dict[str, Any]:
        init = str(self._settings.init)
        if is_archive(init):  # The first download changes the fingerprint.
            open_checkpoint(init)
        else:
            hub.fetch(init, ["config.json"])
        return self._get_dialect_settings() | {
            "run.steps": self._recipe.run.steps,
            "run.epochs": self._recipe.run.epochs,
            "settings": digest(change for change in self._settings.set if not _LENGTH_CHANGE.match(change)),
            "corpus": [fingerprint_corpus(corpus, reading) for corpus in corpora],
            "starting model": fingerprint_network(init),
        }

    def _compute_format_1_signature(self, corpora: list[str], reading: CorpusOptions) -> dict[str, Any]:
        init = str(self._settings.init)
        origin = os.path.realpath(init) if os.path.exists(init) else getattr(presets.find(init), "repository", init)
        return self._get_dialect_settings() | {
            "settings": self._settings.set,
            "columns": reading.chosen_columns,
            "corpus": [format_1.hash_rows(corpus, reading) for corpus in corpora],
            "starting model": origin,
        }

    def _get_limits(self) -> Limits:
        return Limits(self._recipe.run.steps, self._recipe.run.epochs, self._request.budget_seconds)

    def _may_train_on(self, result: dict[str, Any]) -> bool:
        """Return whether the limits are larger than those under which `result` was reached."""
        steps, epochs, max_minutes = result["limits"]
        return self._get_limits().exceeds(Limits(steps, epochs, 60 * (max_minutes or math.inf)))

    def _upgrade_finished_run(
        self, corpora: list[str], dev: str, reading: CorpusOptions, signature: dict[str, Any], result: dict[str, Any]
    ) -> dict[str, Any]:
        """Remove the corpus from a finished run of format 1, without changing its models. Return its new result."""
        folder = self._folder
        max_minutes = self._settings.max_minutes
        if self._has_experts:  # The shared model's run checks the audio.
            end = self._end
            options = vars(reading) | {"init": self._settings.init, "may_extend": False}
            shared = self._part(SHARED, corpora, dev, _SHARED_TIME * self._request.budget_seconds, **options)
            self._end = end
            if not self._get_limits().is_work_complete(shared.steps, shared.epochs):
                max_minutes = format_1.estimate_max_minutes(shared.minutes) / _SHARED_TIME
        for run in (folder, *folder.list_parts()):
            if run.work.is_dir() and format_1.is_format_1(run.read_signature()):
                format_1.remove_corpus_files(run.work)
                write_lines(run.skipped_rows_path, [])
        limits = [self._recipe.run.steps, self._recipe.run.epochs, max_minutes]
        result = result | {"improved": True, "limits": limits, "notes": []}
        write_checked_json(folder.result, result)
        folder.write_signature(signature)
        return result

    def _run_session(
        self,
        corpora: list[str],
        dev: str,
        reading: CorpusOptions,
        data_directory: Path,
        signature: dict[str, Any],
        stored: dict[str, Any] | None,
    ) -> dict[str, Any]:
        """Train the parts that are missing or unfinished, fit the classifier, and return the stored result."""
        folder = self._folder
        init = str(self._settings.init)
        checker = CorpusChecker(reading, data_directory / "audio", self._request.decode_deadline)
        training_rows = (row for corpus in corpora for row in checker.read_training_rows(corpus, needs_text=False))
        rows = _group_by_dialect(training_rows, checker.report)
        held_out = _group_by_dialect(checker.read_dev_rows(dev, needs_text=False), checker.report)
        try:
            _check(rows, held_out, ", ".join(corpora), dev)
        except InputError as error:
            causes = summarize_problems(row.to_error() for row in dict.fromkeys(checker.report.skipped_rows))
            raise InputError(*causes, *error.messages) from error
        if stored is None:
            folder.check_inputs(self._request.inputs)
            folder.remove_run(overwrite=self._settings.overwrite)
        elif format_1.is_format_1(stored):
            format_1.remove_corpus_files(folder.work)
        folder.write_signature(signature)
        checker.report.publish(folder.skipped_rows_path)
        folder.result.unlink(missing_ok=True)
        experts = {}
        improved = True
        if self._has_experts:
            shared = self._train_shared(corpora, dev, reading)
            reserved_seconds = _CLASSIFIER_TIME * self._request.budget_seconds
            experts = dict(self._experts(rows, held_out, shared.steps, reserved_seconds, data_directory))
            improved = shared.improved or any(expert.choice == "expert" for expert in experts.values())
        else:
            copy_starting_model(init, self._shared)
        copy_punctuation_models(init, folder.path)
        result = asdict(replace(self._classify(rows, held_out, experts), improved=improved))
        result["limits"] = [self._recipe.run.steps, self._recipe.run.epochs, self._settings.max_minutes]
        result["notes"] = checker.report.notes
        write_checked_json(folder.result, result)
        return result

    def _train_shared(self, corpora: list[str], dev: str, reading: CorpusOptions) -> Trained:
        """Train the shared model. Experts of an earlier version of it are removed, because they no longer fit."""
        seconds = _SHARED_TIME * self._request.budget_seconds
        shared = self._part(SHARED, corpora, dev, seconds, init=self._settings.init, **vars(reading))
        fingerprint = fingerprint_network(self._shared.resolve())
        for part in self._folder.list_parts():
            stored = None if part.path == self._shared else part.read_signature()
            if stored is not None and _is_stale_expert(stored, fingerprint, self._shared):
                self._end -= _get_spent_seconds(part)
                self._remove_expert(part)
        return shared

    def _remove_expert(self, expert: RunFolder) -> None:
        (self._folder.path / "config.json").unlink(missing_ok=True)  # It may name this expert.
        expert.remove_part()

    def _train_expert(self, name: str, train: Path, dev: Path, seconds: float, changes: list[str]) -> Trained:
        """Train the expert in the subdirectory `name`, from the start if its rows or settings have changed.

        They can change under the same command: how much audio is decoded, and so rejected, depends on the clock.
        """
        # An expert's budget differs between sessions, which alone must not make a finished one train on.
        options = {"init": str(self._shared.resolve()), "may_extend": self._is_extension}
        try:
            return self._part(name, train, dev, seconds, *changes, **options)
        except RunMismatchError:
            expert = RunFolder(self._folder.path / name)
            logging.getLogger("harken").warning(
                "%s: its rows or settings have changed, so it is trained again", expert.path
            )
            self._remove_expert(expert)
            return self._part(name, train, dev, seconds, *changes, **options)

    def _part(self, name: str, train: Any, dev: Any, seconds: float, *changes: str, **options: Any) -> Trained:
        """Train the model in the subdirectory `name`. The time of its earlier sessions is taken off the budget."""
        part = RunFolder(self._folder.path / name)
        self._end -= _get_spent_seconds(part)
        all_changes = [*self._settings.set, "criterion=finetune", *changes]
        max_minutes = max(seconds, 1) / 60 if seconds < math.inf else None
        settings = replace(self._settings, set=all_changes, max_minutes=max_minutes, overwrite=False)
        logging.getLogger("harken").info("training %s", part.path)
        options = vars(settings) | options
        result: Trained = self._train(train=train, dev=dev, output=part.path, progress=self._progress, **options)
        return result

    def _experts(
        self, rows: _Rows, held_out: _Rows, steps: int, reserve: float, data_directory: Path
    ) -> Iterator[tuple[str, Expert]]:
        settings = self._recipe.dialects
        hours = {name: sum(u.duration or 0 for u in own) / 3600 for name, own in rows.items()}
        total, largest = sum(hours.values()), max(hours.values())
        for name in rows.keys() - held_out.keys():
            logging.getLogger("harken").warning("%s has no dev rows to prove an expert on, so it gets none", name)
        waiting = [name for name in rows if name in held_out]
        for number, name in enumerate(waiting):
            fewest, most = settings.expert_steps or (1, _SMALLER * settings.expert_share * steps * largest / total)
            changes = [f"steps={max(fewest, round(most * hours[name] / largest))}", "weights=", "validations=2"]
            changes += [f"batch_seconds={self._recipe.data.batch_seconds / _SMALLER}"] * (not settings.expert_steps)
            changes += [f"lora_rank={settings.expert_rank}", f"adapter={bool(settings.expert_rank)}"]
            changes += [f"rate={settings.expert_rate}"] * bool(settings.expert_rank)
            corpora = [data_directory / f"{number}-{part}.jsonl" for part in ("train", "dev")]
            for own, corpus in zip((rows[name], held_out[name]), corpora, strict=True):
                write_manifest((replace(u, id=str(at)) for at, u in enumerate(own)), corpus)
            share = hours[name] / sum(hours[later] for later in waiting[number:])
            path = f"{EXPERTS}/{number + 1}-{re.sub('[^a-z0-9]+', '-', name)[:40]}".rstrip("-")
            seconds = share * (self._end - time.monotonic() - reserve) if self._end < math.inf else math.inf
            if seconds < 0 and not (self._folder.path / path).exists():
                logging.getLogger("harken").warning("the time is up, so %s gets no expert", name)
                continue
            try:
                run = self._train_expert(path, corpora[0], corpora[1], seconds, changes)
            except InputError as error:
                logging.getLogger("harken").warning("%s gets no expert: %s", name, error.messages[0])
            else:
                assert run.start_error_rate is not None
                yield name, Expert(path, hours[name], run.steps, run.start_error_rate, run.error_rate)

    def _classify(self, rows: _Rows, held_out: _Rows, experts: dict[str, Expert]) -> TrainedDialects:
        settings, names = self._settings, list(rows)
        recognizer = Recognizer(ModelOptions(str(self._shared.resolve()), "auto", settings.device, settings.threads))
        model = recognizer.prepare(TranscribeOptions()).model  # type: ignore[attr-defined]
        if not hasattr(model.encoder, "blocks"):
            raise UsageError(f"{settings.init}: a classifier needs a Whisper, wav2vec2 or Conformer encoder")
        parts = []
        for own, share in ((held_out, 0.35), (rows, 0.8)):
            self._progress(share, "listening for dialects")
            deadline = time.monotonic() + share * (self._end - time.monotonic())
            labelled = {label: own[name] for label, name in enumerate(names) if name in own}
            parts.append(classifier.described(recognizer, model, labelled, deadline))
        used, (dev, train) = (
            {name: expert.folder for name, expert in experts.items() if expert.choice == "expert"},
            parts,
        )
        dialects = Dialects(names, *classifier.fit(train, dev, len(names)), self._recipe.dialects.confidence, used)
        dialects.write(self._folder.path)
        cells = dev.labels * len(names) + dialects.probabilities(dev.features).argmax(1)
        confusions = torch.bincount(cells, minlength=len(names) ** 2).view(len(names), -1).tolist()
        return TrainedDialects("", names, confusions, experts)


def _group_by_dialect(utterances: Iterable[Utterance], report: DataReport) -> _Rows:
    rows: _Rows = defaultdict(list)
    for utterance in utterances:
        if name := dialect_name(utterance.dialect):
            rows[name].append(utterance)
        else:
            error = utterance.row.error(
                "no dialect", f"{utterance.id} has no dialect, so only a shared model learns it"
            )
            report.skipped_rows.append(SkippedRow.from_error(error, utterance.audio))
    return dict(sorted(rows.items()))


def _get_spent_seconds(part: RunFolder) -> float:
    """Return the time of the earlier sessions of the run in `part`."""
    if result := part.read_result(RESULT_KEYS):
        return float(60 * result["minutes"])
    if not part.work.is_dir():
        return 0.0
    part.checkpoints.remove_damaged_files()
    return part.checkpoints.restore({}).seconds


def _is_stale_expert(signature: dict[str, Any], shared_fingerprint: str, shared_directory: Path) -> bool:
    """Return whether the expert with `signature` started from other weights than those in `shared_directory`."""
    if format_1.is_format_1(signature):
        return bool(signature["starting model"] != [checksum(shared_directory / "model.safetensors")])
    return bool(signature["starting model"] != shared_fingerprint)


def _check(rows: _Rows, held_out: _Rows, train: str, dev: str) -> None:
    hint = "name their column with --dialect-column, or take them from file names with --name-pattern"
    if not 2 <= len(rows) <= _MOST_DIALECTS:
        raise InputError(f"{train}: has {len(rows)} dialects, and needs from 2 to {_MOST_DIALECTS}; {hint}")
    if not rows.keys() & held_out.keys():
        raise InputError(f"{dev}: has no row in any of the dialects {', '.join(rows)}")
    for name in held_out.keys() - rows.keys():
        logging.getLogger("harken").warning("%s: %s has no training rows, and is passed over", dev, name)
