"""Checking, labelling and reporting the rows of the corpora before the first step."""

import json
import logging
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from harken.corpus.convert import complete
from harken.corpus.overlap import SHARED_AUDIO, OverlapDetector
from harken.corpus.problems import summarize_problems
from harken.corpus.reading import Reader
from harken.corpus.utterance import Utterance
from harken.corpus.validation import ValidatedRow, validate_rows
from harken.errors import InputError, RowError
from harken.files import write_lines
from harken.graphs.lexicon import Lexicon, lexicon_words
from harken.languages import language_code
from harken.options import CorpusOptions
from harken.text.display import format_count
from harken.text.normalize import count_removed_characters, normalize, without_markers
from harken.training.examples import Example, Examples, SkippedRow


@dataclass
class DataReport:
    """What the preparation of the corpora found."""

    skipped_rows: list[SkippedRow] = field(default_factory=list)
    removed_characters: Counter[str] = field(default_factory=Counter)
    """How often each character or marker of the training texts is missing from the labels."""
    notes: list[str] = field(default_factory=list)
    """Limitations of the dev score, for the model card. They contain no transcript or path."""

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        skipped_rows = [SkippedRow(*row) for row in values["skipped_rows"]]
        return cls(skipped_rows, Counter(values["removed_characters"]), list(values["notes"]))

    def publish(self, skipped_rows_path: Path) -> None:
        """Log the report, and list the skipped rows in `skipped_rows_path`."""
        logger = logging.getLogger("harken")
        rows = list(dict.fromkeys(self.skipped_rows))  # The dev corpus may be a training corpus.
        write_lines(skipped_rows_path, (row.format_public_line() for row in rows))
        for line in summarize_problems(row.to_error() for row in rows):
            logger.warning("%s", line)
        if rows:
            kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(row.kind for row in rows).most_common())
            logger.warning("left out %s (%s); see %s", format_count(len(rows), "row"), kinds, skipped_rows_path)
        if self.removed_characters:
            counts = (f"{_describe_character(key)} {count:,}" for key, count in self.removed_characters.most_common())
            logger.info("characters removed from the training labels, with their counts: %s", "; ".join(counts))
        for note in self.notes:
            logger.warning("%s", note)


def _describe_character(character: str) -> str:
    return f'"{character}" (U+{ord(character):04X})' if len(character) == 1 else f'"{character}"'


class CorpusChecker:
    """Applies the checks of `harken data check` to the training corpora, and then to the dev corpus.

    Audio that is not a file, such as a command's output, is saved in `audio_directory`. After `decode_deadline` on the
    monotonic clock, only the headers of training audio are read.
    """

    def __init__(self, options: CorpusOptions, audio_directory: Path, decode_deadline: float) -> None:
        self.report = DataReport()
        self._options = options
        self._audio_directory = audio_directory
        self._decode_deadline = decode_deadline
        self._detector = OverlapDetector()

    def read_training_rows(self, corpus: str, *, needs_text: bool = True) -> Iterator[Utterance]:
        """Yield the valid rows of a training corpus."""
        utterances = self._read_utterances(corpus, self._options)
        for row in self._validate(_take_until(utterances, self._decode_deadline), needs_text, quick=False):
            yield self._record_training_row(row)
        unchecked_count = 0
        for row in self._validate(utterances, needs_text, quick=True):
            unchecked_count += 1
            yield self._record_training_row(row)
        if unchecked_count:
            logging.getLogger("harken").warning(
                "%s: to fit --max-minutes, only the audio headers of %s were checked; harken data check decodes them",
                corpus,
                format_count(unchecked_count, "row"),
            )

    def read_dev_rows(self, corpus: str, *, needs_text: bool = True) -> list[Utterance]:
        """Return the valid rows of the dev corpus, without those that are training rows unless no others exist."""
        held_out_rows = []
        shared_rows: list[tuple[Utterance, RowError]] = []
        shared_speaker_count = 0
        for row in self._validate(self._read_utterances(corpus, self._options), needs_text, quick=False):
            assert row.utterance
            errors = self._detector.check_row(row, "dev")
            shared_speaker_count += sum(error.kind != SHARED_AUDIO for error in errors)
            if audio_error := next((error for error in errors if error.kind == SHARED_AUDIO), None):
                shared_rows.append((row.utterance, audio_error))
            else:
                held_out_rows.append(row.utterance)
        if shared_rows and not held_out_rows:
            self.report.notes.append(
                "train/dev overlap: every dev row is also in the training set, so the dev score is optimistic and "
                "says nothing about unseen speech; harken data split makes a held-out set"
            )
            return [utterance for utterance, _ in shared_rows]
        if shared_rows:
            self.report.skipped_rows += [SkippedRow.from_error(error, row.audio) for row, error in shared_rows]
            self.report.notes.append(
                f"train/dev overlap: the dev score excludes {format_count(len(shared_rows), 'row')} whose audio is "
                "also in the training set"
            )
        if shared_speaker_count:
            self.report.notes.append(
                f"train/dev overlap: the dev set shares {format_count(shared_speaker_count, 'speaker')} with the "
                "training set, so the dev score is optimistic for new speakers"
            )
        return held_out_rows

    def read_noise_rows(self, corpus: str) -> Iterator[Utterance]:
        return self._read_utterances(corpus, CorpusOptions())

    def _record_training_row(self, row: ValidatedRow) -> Utterance:
        assert row.utterance
        self._detector.check_row(row, "train")
        return row.utterance

    def _read_utterances(self, corpus: str, options: CorpusOptions) -> Iterator[Utterance]:
        errors = list[RowError]()
        # Without `need_audio`, a stated duration is kept, so that the checks can compare it with the audio.
        for utterance in complete(Path(corpus), options, [], self._audio_directory, errors):
            if os.path.exists(utterance.audio):
                yield utterance
        self.report.skipped_rows += map(SkippedRow.from_error, errors)

    def _validate(self, utterances: Iterable[Utterance], needs_text: bool, *, quick: bool) -> Iterator[ValidatedRow]:
        for row in validate_rows(utterances, quick=quick):
            errors = [error for error in row.problems if self._is_relevant(error, row.utterance, needs_text)]
            if errors:
                audio = row.utterance.audio if row.utterance else ""
                self.report.skipped_rows.append(SkippedRow.from_error(errors[0], audio))
            elif row.utterance:
                yield row

    def _is_relevant(self, error: RowError, utterance: Utterance | None, needs_text: bool) -> bool:
        if error.kind == "wrong duration" and utterance:
            # If the row states no duration, the compared one came from a header, which may only be an estimate.
            original = Reader(self._options).read(utterance.row)
            return isinstance(original, Utterance) and original.duration is not None
        return needs_text or "text" not in error.kind.split()


def _take_until(utterances: Iterator[Utterance], deadline: float) -> Iterator[Utterance]:
    for utterance in utterances:
        yield utterance
        if time.monotonic() > deadline:
            return


class Labeler:
    """Makes a row's training label: phones with a `lexicon`, and otherwise its text, `normalized` or not."""

    def __init__(self, *, normalized: bool, lexicon: Lexicon | None = None) -> None:
        self._normalized = normalized
        self._lexicon = lexicon
        self.removed_characters = Counter[str]()

    def make_label(self, utterance: Utterance) -> str:
        """Return the label of `utterance`, or raise RowError."""
        text = utterance.text or ""
        language = language_code(utterance.language)
        normalized_text = normalize(text, language)
        if not any(map(str.isalnum, normalized_text)):
            raise utterance.row.error("empty text", f"{utterance.id} has no words")
        if self._lexicon is None and not self._normalized:
            words = without_markers(text).split()
            self.removed_characters.update(count_removed_characters(_list_markers(text, words), language))
            return " ".join(words)
        label = normalized_text if self._lexicon is None else _look_up_phones(utterance, normalized_text, self._lexicon)
        if normalized_text != text.lower():
            self.removed_characters.update(count_removed_characters([text], language))
        return label


def _list_markers(text: str, words: list[str]) -> list[str]:
    """Return the whitespace-separated tokens of `text` that are not among `words`, because they contain a marker."""
    return list((Counter(text.split()) - Counter(words)).elements())


def _look_up_phones(utterance: Utterance, normalized_text: str, lexicon: Lexicon) -> str:
    words = lexicon_words(normalized_text, lexicon)
    if unknown_words := [word for word in words if word not in lexicon]:
        raise utterance.row.error("unknown word", f"the lexicon lacks {unknown_words[0]!r}")
    return " ".join(lexicon[word][0] for word in words)


def write_examples(
    corpus: str, utterances: Iterable[Utterance], labeler: Labeler | None, examples: Examples, report: DataReport
) -> None:
    """Write the `utterances` of `corpus` to `examples`. Noise has no `labeler`."""

    def format_lines() -> Iterator[str]:
        for utterance in utterances:
            try:
                label = labeler.make_label(utterance) if labeler else ""
            except RowError as error:
                report.skipped_rows.append(SkippedRow.from_error(error, utterance.audio))
                continue
            audio = os.path.abspath(utterance.audio), utterance.offset, utterance.duration or 0.0, utterance.channel
            text = utterance.text or ""
            yield json.dumps(
                Example(*audio, label, text, utterance.language, str(utterance.row.file), utterance.row.line)
            )

    write_lines(examples.path, format_lines())
    if not examples.path.stat().st_size:
        raise create_empty_corpus_error(corpus, report.skipped_rows)


def create_empty_corpus_error(corpus: str, skipped_rows: Sequence[SkippedRow]) -> InputError:
    causes = summarize_problems(row.to_error() for row in dict.fromkeys(skipped_rows))
    return InputError(*causes, f"{corpus}: has no row that can be used")
