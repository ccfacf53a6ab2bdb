"""Finding the rows whose text is not what a model hears: what `harken data filter` does."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from harken.corpus import manifest
from harken.corpus.convert import complete, write_manifest
from harken.corpus.utterance import Utterance
from harken.errors import HarkenError, InputError, RowError, UsageError
from harken.files import extension
from harken.options import CorpusOptions, FilterOptions, ModelOptions, ScoreOptions, TranscribeOptions
from harken.output_policy import guard_outputs
from harken.recognize.recognizer import Recognizer
from harken.recognize.transcript import Transcript
from harken.scoring.metrics import Pair, Score
from harken.text.normalize import normalize


class Dropped(NamedTuple):
    utterance: Utterance
    error_rate: float
    heard: str


@dataclass
class Filtered:
    kept: list[Utterance] = field(default_factory=list)
    dropped: list[Dropped] = field(default_factory=list)
    problems: list[RowError] = field(default_factory=list)
    """The rows that could not be compared, and so are neither kept nor dropped."""
    warnings: list[RowError] = field(default_factory=list)
    """The warnings of the transcripts of kept and dropped rows, such as truncated audio."""


def filter_corpus(
    corpus: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    progress: Callable[[float, int], None] = lambda done, total: None,
    **options: Any,
) -> Filtered:
    """The rows that are kept go into any `output`. `options` are `transcribe`'s and the fields of `FilterOptions`."""
    filter_options = FilterOptions.take(options)
    model_options = ModelOptions.take(options)
    corpus_options = CorpusOptions.take(options)
    transcribe_options = TranscribeOptions(**options)
    output_path = Path(output or "filtered.jsonl")
    if extension(output_path) not in manifest.SUFFIXES:
        raise UsageError(f"{output_path}: the output must end in .jsonl")
    output_paths = [output_path] if output else []
    audio_directory = output_path.with_name(f"{output_path.name.partition('.')[0]}_audio")
    result = Filtered()
    # Before the guard, so that an output that is one of the corpus's own files is reported as that.
    rows = list(
        complete(
            Path(corpus),
            corpus_options,
            output_paths,
            audio_directory,
            result.problems,
            need_audio=True,
            overwrite=filter_options.overwrite,
        )
    )
    result.problems += [row.row.error("empty text", f"{row.id} has no text") for row in rows if row.text is None]
    utterances = [row for row in rows if row.text is not None]
    with guard_outputs(output_paths, overwrite=filter_options.overwrite) as guard:
        transcripts = _transcribe_utterances(utterances, model_options, transcribe_options)
        for done_count, (utterance, transcript) in enumerate(zip(utterances, transcripts, strict=True), 1):
            progress(done_count, len(utterances))
            _add_row(result, utterance, transcript, transcribe_options.language, filter_options)
        if output and result.kept:
            write_manifest(result.kept, output_path, guard=guard)
    return result


def _transcribe_utterances(
    utterances: list[Utterance], model_options: ModelOptions, options: TranscribeOptions
) -> Iterator[Transcript | HarkenError]:
    if not utterances:
        return
    recognizer = Recognizer(model_options)
    recognizer.prepare(options.for_row(utterances[0].language, None))
    yield from recognizer.run(
        (utterance.recording(options.track), options.for_row(utterance.language, utterance.dialect))
        for utterance in utterances
    )


def _add_row(
    result: Filtered,
    utterance: Utterance,
    transcript: Transcript | HarkenError,
    language: str | None,
    options: FilterOptions,
) -> None:
    """Record `utterance` in `result` as kept, as dropped or as a problem."""
    row = utterance.row
    if isinstance(transcript, HarkenError):
        kind = "unreadable audio" if isinstance(transcript, InputError) else "failed transcription"
        result.problems.append(row.error(kind, str(transcript)))
        return
    if transcript.warnings:
        cause = f"{utterance.audio}: {'; '.join(transcript.warnings)}"
        result.warnings.append(row.error("transcription warning", cause))
    pair = Pair(utterance.id, utterance.text or "", transcript.text, language or utterance.language)
    error_rate = _compute_error_rate(pair, options)
    if error_rate > options.max_wer:
        result.dropped.append(Dropped(utterance, error_rate, transcript.text))
    else:
        result.kept.append(utterance)


def _compute_error_rate(pair: Pair, options: FilterOptions) -> float:
    """Return the error rate of `pair` in per cent. Against a reference without words, each word counts 100."""
    try:
        return Score([pair], ScoreOptions(unit=options.unit)).error_rate
    except HarkenError:  # A score requires reference words.
        return 100.0 * len(normalize(pair.hypothesis or "").split())
