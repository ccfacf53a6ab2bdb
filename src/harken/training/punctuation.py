"""The task of punctuating, learned from running text."""

import itertools
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from harken.errors import InputError
from harken.files import checksum, stage_file, write_lines
from harken.models import hub, stored
from harken.models.identity import fingerprint_network
from harken.models.punctuator import WINDOW, Punctuator
from harken.options import CorpusOptions
from harken.text.marks import choose_marks
from harken.training.folder import RunFolder
from harken.training.integrity import digest
from harken.training.judge import Judge
from harken.training.learner import BaseLearner
from harken.training.loop import Course
from harken.training.marked_text import read_marked
from harken.training.prepare import DataReport
from harken.training.recipe import Recipe
from harken.training.team import Team

_MOST_DEV_WORDS = 20_000
_MIN_DEV_WORDS = 1_000
_OVERLAP_NGRAM_WORDS = 12  # Long enough that independent texts rarely share one.
_MAX_OVERLAP_FRACTION = 0.1


class Windows(NamedTuple):
    tokens: np.ndarray
    labels: np.ndarray
    """-1 but at the last token of a word."""
    number: int
    epoch: float
    seconds: float = 0.0


class Punctuation:
    def __init__(
        self, recipe: Recipe, folder: RunFolder, train: list[str], dev: str, init: str, reading: CorpusOptions
    ) -> None:
        self.recipe, self._folder, self._init, self._reading = recipe, folder, init, reading
        self._paths = {"train": train, "dev": [dev]}

    @cached_property
    def _words(self) -> dict[str, list[tuple[str, str]]]:
        return {k: [x for p in paths for x in read_marked(Path(p), self._reading)] for k, paths in self._paths.items()}

    def compute_signature(self) -> dict[str, Any]:
        model_directory = self._fetch_weight_files()[0].parent.absolute()
        return self._hash_texts() | {"starting model": fingerprint_network(model_directory)}

    def compute_format_1_signature(self) -> dict[str, Any]:
        return self._hash_texts() | {"starting model": list(map(checksum, self._fetch_weight_files()))}

    def _hash_texts(self) -> dict[str, Any]:
        return {f"{name} text": digest(words) for name, words in self._words.items()}

    def _fetch_weight_files(self) -> list[Path]:
        return stored.weight_files(self._init, hub.fetch(self._init, ["config.json", stored.WEIGHTS]))

    def prepare_data(self, data_directory: Path, decode_deadline: float) -> DataReport:
        written = choose_marks((after for _, after in self._words["train"]), self.recipe.punctuation.marks)
        marks, labels = list(dict.fromkeys(written.values())), {}
        for name, words in self._words.items():
            labels[name] = [next((to for mark, to in written.items() if mark in after), "") for _, after in words]
            if not any(labels[name]):
                raise InputError(f"{', '.join(self._paths[name])}: has no punctuation; --set marks= names unusual ones")
        tokens, ends = Punctuator(self._init, marks).encode([word for word, _ in self._words["train"]])
        targets = np.full(len(tokens), -1)
        targets[ends] = list(map(["", *marks].index, labels["train"]))
        np.save(data_directory / "train.npy", np.stack([tokens, targets]).astype(np.int32))
        dev = {"words": [word for word, _ in self._words["dev"]], "labels": labels["dev"]}
        notes = {"marks": marks} | {name: values[:_MOST_DEV_WORDS] for name, values in dev.items()}
        write_lines(data_directory / "dev.json", [json.dumps(notes)])
        report = DataReport()
        overlap = _measure_overlap([word for word, _ in self._words["train"]], notes["words"])
        if overlap > _MAX_OVERLAP_FRACTION:
            report.notes.append(
                f"train/dev overlap: {overlap:.0%} of the dev text is also in the training text, so the dev score "
                "is optimistic"
            )
        return report

    def prepare_model(self, data_directory: Path, *, is_repair: bool) -> None:
        """The starting model's tokenizer is used as it is."""

    def select_examples(self, data_directory: Path, report: DataReport) -> None:
        """Every window of the text can be learned."""

    def course(self, data_directory: Path, team: Team) -> Course:
        dev = json.loads((data_directory / "dev.json").read_bytes())
        marks = dev["marks"]
        learner = Tagger(Punctuator(self._init, marks), self.recipe)
        stream = np.load(data_directory / "train.npy", mmap_mode="r")
        windows = _windows(stream, self.recipe.punctuation.batch_windows, self.recipe.run.seed, team)
        material = f"the marks {' '.join(marks)}, {np.count_nonzero(stream[1] >= 0):,} words"
        judge = MarkJudge(self._folder, learner.write, team.device, dev["words"], dev["labels"])
        return Course(learner, None, windows, judge, material, False)


def _measure_overlap(train_words: list[str], dev_words: list[str]) -> float:
    """Return the fraction of the distinct word n-grams of `dev_words` that occur in `train_words`."""

    def iterate_ngrams(words: list[str]) -> Iterator[tuple[str, ...]]:
        return zip(*(itertools.islice(words, start, None) for start in range(_OVERLAP_NGRAM_WORDS)), strict=False)

    dev_ngrams = set(iterate_ngrams(dev_words))
    return len(dev_ngrams.intersection(iterate_ngrams(train_words))) / max(1, len(dev_ngrams))


def _windows(stream: np.ndarray, count: int, seed: int, team: Team) -> Iterator[Windows]:
    """Cut anywhere, for lines are not sentences to a recogniser. Some are short, as utterances are."""
    length, numbers = min(WINDOW, stream.shape[1]), itertools.count()
    for epoch in itertools.count():
        random = np.random.default_rng([seed, epoch])
        starts = random.permutation(np.arange(0, stream.shape[1], length) + random.integers(length))
        for at in range(0, len(starts), count * team.size):
            own = starts.take(at + team.rank + team.size * np.arange(count), mode="wrap")
            tokens, labels = stream.take(own[:, None] + np.arange(length), 1, mode="wrap").astype(np.int64)
            width = length // 4 if length == WINDOW and random.random() < 0.15 else length
            yield Windows(tokens.reshape(-1, width), labels.reshape(-1, width), next(numbers), epoch + at / len(starts))


class Tagger(BaseLearner):
    """The token table stays as it is: it is most of the weights, and a small corpus meets few of its rows."""

    def __init__(self, punctuator: Punctuator, recipe: Recipe) -> None:
        network = punctuator.network.train()
        network.get_input_embeddings().requires_grad_(False)
        layers = max((m for m in network.modules() if isinstance(m, torch.nn.ModuleList)), key=len)
        if frozen := round(recipe.finetune.frozen_layers * len(layers)):
            for part in (getattr(network.base_model, "embeddings", layers[0]), *layers[:frozen]):
                part.requires_grad_(False).eval()
        for module in network.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = recipe.objective.dropout
        super().__init__(network, buffers_change=False)
        self._punctuator = punctuator

    def forward(self, batch: Windows, progress: float) -> Tensor:
        logits = self._punctuator.logits(list(batch.tokens)).flatten(0, 1)
        return F.cross_entropy(logits, torch.as_tensor(batch.labels).flatten().to(logits.device), ignore_index=-1)

    def write(self, folder: Path, weights: dict[str, Tensor]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".harken-", suffix=".part", dir=folder) as name:
            self._punctuator.save(Path(name), weights)
            # The configuration last: with it, the directory is a model.
            for path in sorted(Path(name).iterdir(), key=lambda path: path.name == "config.json"):
                with stage_file(folder / path.name) as temporary_path:
                    shutil.move(path, temporary_path)


class MarkJudge(Judge):
    """Its error rate is 100 less the F1 over all marks."""

    unit = "mark"
    dev_unit = "word"

    def __init__(
        self,
        folder: RunFolder,
        write: Callable[[Path, dict[str, Tensor]], None],
        device: torch.device,
        words: list[str],
        labels: list[str],
    ) -> None:
        super().__init__(folder, write, device, len(words))
        self._words = words
        self._labels = labels

    def measure(self, model: Path) -> float:
        punctuator = Punctuator(str(model), device=self.device.type)
        if self.state.dev_size is None:
            self.state.dev_size = self._count_affordable_words(punctuator)
        (predictions,) = punctuator.tag([self._words[: self.state.dev_size]])
        labels = self._labels[: self.state.dev_size]
        correct_count = sum(mark == label != "" for mark, label in zip(predictions, labels, strict=True))
        return float(100 - 200 * correct_count / max(1, sum(map(bool, predictions + labels))))

    def _count_affordable_words(self, punctuator: Punctuator) -> int:
        """Return how many dev words can be tagged before the deadline, from the time that a sample takes."""
        if self.dev_size <= _MIN_DEV_WORDS:
            return self.dev_size
        start_time = time.monotonic()
        list(punctuator.tag([self._words[:_MIN_DEV_WORDS]]))
        now = time.monotonic()
        word_count = int(_MIN_DEV_WORDS * (self.get_deadline() - now) / max(now - start_time, 1e-6))
        return min(self.dev_size, max(_MIN_DEV_WORDS, word_count))
