"""The task of recognising speech."""

import logging
import random
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from harken.corpus.identity import fingerprint_corpus
from harken.errors import HarkenError, RowError
from harken.files import checksum, read_lines, write_lines
from harken.graphs.kneser_ney import write_estimate
from harken.graphs.lexicon import Lexicon, lexicon_words, read_lexicon
from harken.languages import language_code
from harken.losses import Denominator
from harken.models import stored
from harken.models.identity import fingerprint_network
from harken.models.native import BLANK
from harken.models.transformer import AttentionHead
from harken.options import CorpusOptions, ModelOptions, ScoreOptions, SearchOptions, TrainOptions, TranscribeOptions
from harken.recognize.recognizer import Recognizer
from harken.scoring.metrics import Pair, Score
from harken.search import sources
from harken.text.normalize import normalize
from harken.training import format_1
from harken.training.batches import Batches, plans
from harken.training.examples import Example, Examples
from harken.training.folder import RunFolder
from harken.training.head_start import plan_head_start, start_head
from harken.training.integrity import digest
from harken.training.judge import Judge
from harken.training.learner import Learner
from harken.training.loop import Course
from harken.training.prepare import CorpusChecker, DataReport, Labeler, create_empty_corpus_error, write_examples
from harken.training.pretrained import Pretrained, open_pretrained
from harken.training.recipe import Recipe
from harken.training.recipe_files import read_recipe
from harken.training.subject import Native, Subject
from harken.training.team import Team

_NARROW = 512  # whisper-tiny and whisper-base.
_NGRAM_ORDER = 3
_MIN_DEV_ROWS = 4
_LANGUAGE_MODEL_NOTE = (
    f"`{sources.FILES['lm']}` is a trigram model of the training transcripts, so it contains their words and phrases"
)


class Speech:
    def __init__(
        self, name: str, folder: RunFolder, train: list[str], dev: str, settings: TrainOptions, reading: CorpusOptions
    ) -> None:
        self._folder, self._train, self._dev, self._settings, self._reading = folder, train, dev, settings, reading
        recipe = read_recipe(name, settings.size, settings.set)
        self._corpora = list[Examples]()
        self._noise: Examples | None = None
        self._subject: Subject
        if settings.init and recipe.objective.criterion == "finetune":
            family, source = open_pretrained(settings.init)
            is_narrow = family == "whisper" and stored.settings(source, "config.json")["d_model"] <= _NARROW
            recipe = read_recipe(name, settings.size, settings.set, family, *["narrow-whisper"] * is_narrow)
            self._subject = Pretrained(family, source, recipe, folder)
        else:
            self._subject = Native(settings.init, recipe, folder, settings.lexicon)

    @property
    def recipe(self) -> Recipe:
        return self._subject.recipe

    @recipe.setter
    def recipe(self, recipe: Recipe) -> None:
        self._subject.recipe = recipe

    def compute_signature(self) -> dict[str, Any]:
        noise = self.recipe.data.noise
        start_files = self._subject.start_files
        return self._compute_signature(fingerprint_corpus) | {
            "noise corpus": fingerprint_corpus(noise, CorpusOptions()) if noise else None,
            "starting model": fingerprint_network(start_files[0].parent.absolute()) if start_files else None,
            "starting model's lexicon": None if self._settings.lexicon else self._hash_lexicon(),
        }

    def _hash_lexicon(self) -> str | None:
        lexicon = self._read_lexicon()
        return digest(lexicon.items()) if lexicon else None

    def compute_format_1_signature(self) -> dict[str, Any]:
        return self._compute_signature(format_1.hash_rows) | {
            "data.noise": self.recipe.data.noise,
            "choice of columns": self._reading.chosen_columns,
            "starting model": list(map(checksum, self._subject.start_files)) or None,
        }

    def _compute_signature(self, fingerprint: Callable[[str, CorpusOptions], str]) -> dict[str, Any]:
        lexicon = self._settings.lexicon
        return {
            "training corpus": [fingerprint(corpus, self._reading) for corpus in self._train],
            "dev corpus": fingerprint(self._dev, self._reading),
            "lexicon": lexicon and digest(read_lines(Path(lexicon), self._reading.encoding)),
        }

    def _read_lexicon(self) -> Lexicon | None:
        if self._settings.lexicon:
            return read_lexicon(Path(self._settings.lexicon), self._reading.encoding)
        if isinstance(self._subject, Native) and self._subject.writes_phones:
            return read_lexicon(Path(self._subject.search["lexicon"]))
        return None

    def _open_corpora(self, data_directory: Path) -> list[Examples]:
        return [Examples(data_directory / f"train-{index}.jsonl") for index in range(len(self._train))]

    def _uses_language_model(self, lexicon: Lexicon | None) -> bool:
        """A lexicon needs one to choose among words, and MMI and sMBR train the model to rely on one."""
        return bool(lexicon) or self.recipe.objective.criterion in ("mmi", "smbr")

    def prepare_data(self, data_directory: Path, decode_deadline: float) -> DataReport:
        checker = CorpusChecker(self._reading, data_directory / "audio", decode_deadline)
        report = checker.report
        lexicon = self._read_lexicon()
        labeler = Labeler(normalized=self.recipe.units.normalize, lexicon=lexicon)
        for corpus, examples in zip(self._train, self._open_corpora(data_directory), strict=True):
            write_examples(corpus, checker.read_training_rows(corpus), labeler, examples, report)
        report.removed_characters = labeler.removed_characters
        dev_examples = Examples(data_directory / "dev.jsonl")
        write_examples(self._dev, checker.read_dev_rows(self._dev), Labeler(normalized=False), dev_examples, report)
        if noise := self.recipe.data.noise:
            write_examples(
                noise, checker.read_noise_rows(noise), None, Examples(data_directory / "noise.jsonl"), report
            )
        if self._uses_language_model(lexicon) and "lm" not in self._subject.search:
            report.notes.append(_LANGUAGE_MODEL_NOTE)
        return report

    def prepare_model(self, data_directory: Path, *, is_repair: bool) -> None:
        published_tokenizer = self._folder.path / "tokenizer.json"
        if is_repair and isinstance(self._subject, Native) and published_tokenizer.exists():
            # Training a subword vocabulary is not deterministic.
            write_lines(self._folder.tokenizer, [published_tokenizer.read_text("utf-8", "replace").strip()])
            return
        corpora = self._open_corpora(data_directory)
        lexicon = self._read_lexicon()
        self._subject.learn_units(corpora, bool(lexicon))
        if not is_repair:
            self._write_search_settings(corpora, lexicon)

    def _write_search_settings(self, corpora: list[Examples], lexicon: Lexicon | None) -> None:
        search = dict(self._subject.search)
        if lexicon:
            search["lexicon"] = str(self._folder.path / sources.FILES["lexicon"])
            entries = (f"{word}\t{phones}" for word, pronunciations in lexicon.items() for phones in pronunciations)
            write_lines(Path(search["lexicon"]), entries)
        if self._uses_language_model(lexicon) and "lm" not in search:
            search["lm"] = str(self._folder.path / sources.FILES["lm"])
            texts = (normalize(example.text, language_code(example.language)) for example in chain(*corpora))
            write_estimate((lexicon_words(text, lexicon or {}) for text in texts), _NGRAM_ORDER, Path(search["lm"]))
        if search:
            sources.store(self._folder.path, SearchOptions(**search))  # type: ignore[arg-type]

    def select_examples(self, data_directory: Path, report: DataReport) -> None:
        def validate_example(example: Example) -> RowError | None:
            report.removed_characters.update(self._subject.find_unknown_marks(example))
            return self._subject.objection(example)

        self._corpora = self._open_corpora(data_directory)
        for corpus, examples in zip(self._train, self._corpora, strict=True):
            report.skipped_rows += examples.select(validate_example)
            if not len(examples.index):
                raise create_empty_corpus_error(corpus, report.skipped_rows)
        if self.recipe.data.noise:
            self._noise = Examples(data_directory / "noise.jsonl")
            self._noise.select(lambda _: None)

    def course(self, data_directory: Path, team: Team) -> Course:
        subject, corpora, recipe = self._subject, self._corpora, self.recipe
        objective, seed, denominator = recipe.objective, recipe.run.seed, None
        if objective.criterion in ("mmi", "smbr"):
            labels = map(subject.tokens, chain(*corpora))
            denominator = Denominator(labels, objective.denominator_order, objective.denominator_scale, BLANK)
        counts = subject.if_new_script(corpora) if isinstance(subject, Pretrained) else None
        if not counts:
            recipe = replace(recipe, objective=replace(objective, diagonal_weight=0))
        learner = Learner(subject.build(), recipe, len(corpora), denominator)
        share = slice(team.rank, None, team.size)
        join = (
            subject.join if isinstance(subject, Pretrained) and isinstance(learner.model.head, AttentionHead) else None
        )
        batches = Batches(corpora, self._noise, learner.model, subject.tokens, recipe.data, seed, share, join)
        hours = sum(corpus.index[:, 1].sum() for corpus in corpora) / 3.6e6
        material = f"{learner.model.head.vocabulary} tokens, {hours:.2f} hours of speech"
        judge = SpeechJudge(self._folder, subject.write, team.device, list(Examples(data_directory / "dev.jsonl")))
        stream = plans(corpora, recipe.data, team.size, seed)
        course = Course(learner, batches, stream, judge, material, bool(self._settings.init))
        if not counts:
            return course
        assert isinstance(subject, Pretrained)
        course = course._replace(rate_factor=recipe.finetune.new_script_factor)
        if join or not recipe.finetune.head_steps:
            return course
        head_plan = plan_head_start(learner.model.head, counts, subject.new_tokens, subject.spellings)
        if head_plan is None:
            return course
        head_batches = (batches[plan] for plan in plans(corpora, recipe.data, team.size, seed + 1))
        return course._replace(
            head_start=partial(start_head, learner, head_plan, head_batches, recipe.finetune.head_steps)
        )


class SpeechJudge(Judge):
    """Runs what `harken transcribe` and `harken score` run."""

    unit = "word"
    dev_unit = "row"

    def __init__(
        self,
        folder: RunFolder,
        write: Callable[[Path, dict[str, Tensor]], None],
        device: torch.device,
        examples: list[Example],
    ) -> None:
        super().__init__(folder, write, device, len(examples))
        self._examples = random.Random(0).sample(examples, len(examples))  # So that any prefix is a random sample.
        self._is_warmed_up = False

    def measure(self, model: Path) -> float:
        search = TranscribeOptions(**sources.read_stored(self.folder.path))
        recognizer = Recognizer(ModelOptions(str(model), device=self.device.type))  # type: ignore[arg-type]

        def transcribe(examples: list[Example]) -> list[Any]:
            return list(recognizer.run((example.recording(), search) for example in examples))

        recognizer.prepare(search)
        if not self._is_warmed_up:
            with self.off_the_clock():  # Kernels may have to be compiled.
                transcribe([min(self._examples, key=lambda example: example.seconds)])
            self._is_warmed_up = True
        if self.state.dev_size is None:
            results = self._transcribe_until_deadline(transcribe)
            self.state.dev_size = len(results)
        else:
            results = transcribe(self._examples[: self.state.dev_size])
        if error := next((result for result in results if isinstance(result, HarkenError)), None):
            logging.getLogger("harken").warning("the dev set's errors include all the words of %s", error)
        pairs = [
            Pair(example.audio, example.text, getattr(result, "text", None), example.language)
            for example, result in zip(self._examples, results, strict=False)
        ]
        score = Score(pairs, ScoreOptions())
        self.heard_nothing = score.deletions == score.reference_length
        return score.error_rate

    def _transcribe_until_deadline(self, transcribe: Callable[[list[Example]], list[Any]]) -> list[Any]:
        """Return the results of as many rows as fit before the deadline, in batches that at most double the count."""
        deadline = self.get_deadline()
        start_time = time.monotonic()
        results: list[Any] = []
        batch_size = _MIN_DEV_ROWS
        while batch_size > 0 and len(results) < self.dev_size:
            results += transcribe(self._examples[len(results) : len(results) + batch_size])
            now = time.monotonic()
            seconds_per_row = max(now - start_time, 1e-6) / len(results)
            batch_size = min(len(results), int((deadline - now) / seconds_per_row))
        return results
