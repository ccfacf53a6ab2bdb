"""Files in, files out: what `harken transcribe` does."""

import json
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from harken.audio.recording import Recording
from harken.corpus.columns import find_columns
from harken.corpus.rows import Command
from harken.errors import HarkenError, InputError, OutputError, RowError, UsageError
from harken.files import blaming, is_stream, refuse_to_overwrite
from harken.models import presets
from harken.options import CorpusOptions, Format, ModelOptions, OutputOptions, TranscribeOptions, choices
from harken.options.output import list_changed_flags
from harken.recognize import outputs
from harken.recognize.formats import JOINABLE, render, render_failed_row
from harken.recognize.inputs import STDIN, Input, PlainFile, gather
from harken.recognize.resume import OutputEntry, RunIdentity
from harken.recognize.transcript import Transcript

_STDIN_NAME = "standard input"
_DIALECT_FILE_PATTERNS = ("classifier.safetensors", "punctuation-*")

type _Request = tuple[Recording, TranscribeOptions]


@dataclass
class Summary:
    """How a batch went."""

    transcribed: int = 0
    skipped: int = 0
    errors: list[HarkenError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Each begins with its input's path. Those of the skipped inputs are included."""


def transcribe_files(
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    report: Callable[[str], None] | None = None,
    progress: Callable[[float, int], None] = lambda done, total: None,
    **options: Any,
) -> Summary:
    """Transcribe files, folders and corpora to standard output or to `output`, skipping what is finished.

    `options` are the fields of `ModelOptions`, `TranscribeOptions`, `OutputOptions` and `CorpusOptions`.
    `report` is called with each error and warning as it arises; by default they go to the `harken` logger.
    `progress` is called with the number of inputs that are done and their total.
    """
    model_options = ModelOptions.take(options)
    output_options = OutputOptions.take(options)
    corpus_options = CorpusOptions.take(options)
    transcribe_options = TranscribeOptions(**options)
    input_paths = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    format = output_options.format or _get_file_format(output_options.output) or "txt"
    presets.check(os.fspath(model_options.model), transcribe_options)
    _validate_options(input_paths, format, output_options, transcribe_options)

    inputs, input_errors = gather(input_paths, corpus_options, as_rows=format == "jsonl")
    report = report or _log_warning
    for message in _describe_ignored_options(inputs, corpus_options, model_options, transcribe_options):
        report(message)

    is_shared_output = len(inputs) > 1 and not _is_directory_output(output_options.output)
    renderer = _Renderer(format, is_shared_output)
    run = RunIdentity(model_options, transcribe_options)
    entries = [OutputEntry(item.name, item.utterance, run, renderer.get_arguments(item)) for item in inputs]
    with ExitStack() as stack:
        protected_paths = {*input_paths, *map(Path, transcribe_options.files)}
        batch = _Batch(_open_writer(output_options, format, entries, protected_paths, stack), renderer, report)
        for error in input_errors:
            batch.record_error(error)
        pending = batch.select_pending(inputs, entries)
        requests = [_create_request(task.item, transcribe_options, stack) for task in pending if task.error is None]
        done_count = 0

        def report_fraction(fraction: float) -> None:
            progress(done_count + fraction, len(pending))

        results = _run_requests(model_options, transcribe_options, output_options.ray, requests, report_fraction)
        stack.enter_context(closing(results))
        for task in pending:
            batch.write_result(task, task.error or next(results))
            done_count += 1
            progress(done_count, len(pending))
    return batch.summary


@dataclass(frozen=True)
class _Renderer:
    format: Format
    is_shared_output: bool
    """Whether several transcripts go to one file or stream, so that each must name its recording."""

    def get_arguments(self, item: Input) -> list[object]:
        """Return everything besides the transcript that `render_result` depends on."""
        if self.format == "jsonl":
            return [self.format, _get_row_fields(item)]
        if self.format == "ctm":
            return [self.format, _get_recording_id(item)]
        return [self.format, item.utterance.audio if self.is_shared_output else None]

    def render_result(self, item: Input, transcript: Transcript) -> str:
        row_fields = _get_row_fields(item)
        if len(row_fields) <= 1:
            row_fields["duration"] = transcript.duration
        text = render(transcript, self.format, _get_recording_id(item), row_fields)
        if not self.is_shared_output or self.format in ("jsonl", "ctm"):
            return text
        if self.format == "json":
            return f'{{"file": {json.dumps(item.utterance.audio, ensure_ascii=False)}, {text[1:]}'
        return f"==> {item.utterance.audio} <==\n{text}\n"

    def render_failure(self, item: Input, error: HarkenError) -> str:
        return render_failed_row(_get_row_fields(item), str(error)) if self.format == "jsonl" else ""


class _Task(NamedTuple):
    item: Input
    entry: OutputEntry
    error: HarkenError | None
    """An error that was found and reported without a model."""


class _Batch:
    """Passes results to `writer`, and errors and warnings to `report` and to `summary`."""

    def __init__(self, writer: outputs.OutputWriter, renderer: _Renderer, report: Callable[[str], None]) -> None:
        self.summary = Summary()
        self._writer = writer
        self._renderer = renderer
        self._report = report

    def select_pending(self, inputs: list[Input], entries: list[OutputEntry]) -> list[_Task]:
        """Return a task for each input that is not finished and whose output may be written."""
        pending = []
        for item, entry in zip(inputs, entries, strict=True):
            if error := item.error or _check_audio_exists(item):
                pending.append(_Task(item, entry, self.record_error(error, item)))
                continue
            try:
                finished = self._writer.find_finished(entry)
            except OutputError as output_error:
                self.record_error(output_error)
                continue
            if finished is None:
                pending.append(_Task(item, entry, None))
            else:
                self.summary.skipped += 1
                self._record_warnings(item, finished.get("warnings", ()))
        return pending

    def write_result(self, task: _Task, result: Transcript | HarkenError) -> None:
        if isinstance(result, HarkenError):
            error = task.error or self.record_error(result, task.item)
            self._writer.write_failure(task.entry, str(error), self._renderer.render_failure(task.item, error))
            return
        self._record_warnings(task.item, result.warnings)
        try:
            self._writer.write_result(task.entry, result, self._renderer.render_result(task.item, result))
        except OutputError as output_error:  # The file was edited during the run.
            self.record_error(output_error)
        else:
            self.summary.transcribed += 1

    def record_error(self, error: HarkenError, item: Input | None = None) -> HarkenError:
        """Report `error`, under the line of `item` if it is a corpus row, and return it as reported."""
        if item and item.utterance.row.line and not isinstance(error, RowError):
            error = item.utterance.row.error("unreadable audio", str(error))
        self.summary.errors.append(error)
        for message in error.messages:
            self._report(message)
        return error

    def _record_warnings(self, item: Input, warnings: Sequence[str]) -> None:
        name = _STDIN_NAME if item.utterance.audio == STDIN else item.utterance.audio
        for warning in warnings:
            self.summary.warnings.append(f"{name}: {warning}")
            self._report(self.summary.warnings[-1])


def _log_warning(message: str) -> None:
    logging.getLogger("harken").warning("%s", message)


def _validate_options(
    input_paths: list[Path], format: Format, output_options: OutputOptions, options: TranscribeOptions
) -> None:
    if options.nbest and format not in ("json", "jsonl"):
        raise UsageError("an n-best list needs the format json or jsonl")
    if output_options.ray and Path(STDIN) in input_paths:
        raise UsageError("a cluster cannot read standard input")
    if output_options.output == "":
        raise UsageError("the output's name is empty")
    if {_get_file_format(output_options.output), format} == {"srt", "vtt"}:  # Players go by the extension.
        raise UsageError(f"{output_options.output}: the extension does not fit the format {format}")
    for name in options.files:
        if not os.path.exists(os.path.expanduser(name)):
            hint = "; --hotwords takes a file with one word or phrase a line" if name == options.hotwords else ""
            raise InputError(f"{name}: No such file or directory{hint}")


def _describe_ignored_options(
    inputs: list[Input], corpus_options: CorpusOptions, model_options: ModelOptions, options: TranscribeOptions
) -> Iterator[str]:
    if inputs and all(isinstance(item.utterance, PlainFile) for item in inputs):
        for flag in list_changed_flags(corpus_options):
            yield f"{flag} is ignored, because no input is read as a corpus"
    if options.dialect not in (None, "auto") and options.punctuate in (None, "none"):
        model_directory = Path(model_options.model).expanduser()
        if not any(any(model_directory.glob(pattern)) for pattern in _DIALECT_FILE_PATTERNS):
            yield "--dialect is ignored, because the model has no dialects"


def _get_file_format(output: str | None) -> Format | None:
    """Return the format that the extension of `output` names, unless `output` is a directory."""
    if output is None or os.path.isdir(output) or os.fspath(output).endswith(("/", os.sep)):
        return None
    return next((format for format in choices(Format) if Path(output).suffix.lower() == f".{format}"), None)


def _is_stream_output(output: str | None) -> bool:
    return output is None or output == "-" or (is_stream(Path(output)) and not os.path.isdir(output))


def _is_directory_output(output: str | None) -> bool:
    return not _is_stream_output(output) and _get_file_format(output) is None


def _open_writer(
    options: OutputOptions, format: Format, entries: list[OutputEntry], protected_paths: set[Path], stack: ExitStack
) -> outputs.OutputWriter:
    """Lock the output until `stack` closes. It may not be one of `protected_paths`, a recording or a corpus file."""
    if options.output is None or options.output == "-":
        return outputs.StreamWriter(sys.stdout)
    path = Path(options.output)
    if _is_stream_output(options.output):
        stack.enter_context(blaming(path))
        return outputs.StreamWriter(stack.enter_context(path.open("w", encoding="utf-8", newline="")))

    input_files = {*protected_paths, *(entry.utterance.row.file for entry in entries)}
    if _is_directory_output(options.output):
        if path.is_file():
            raise UsageError(f"{path}: is a file, but its extension is not a format's, so it would have to be a folder")
        extension = "TextGrid" if format == "textgrid" else format
        writer = stack.enter_context(outputs.open_directory_writer(path, extension, overwrite=options.overwrite))
        if similar_inputs := [file for file in input_files if file.suffix.lower() == f".{format}"]:
            refuse_to_overwrite(map(writer.get_path, entries), similar_inputs)
        return writer

    if len(entries) > 1 and format not in JOINABLE:
        raise UsageError(f"{path}: one {format} file cannot hold {len(entries)} recordings; give a folder")
    refuse_to_overwrite([path], {*input_files, *(entry.utterance.audio for entry in entries)})
    return stack.enter_context(
        outputs.open_single_file_writer(path, entries, is_jsonl=format == "jsonl", overwrite=options.overwrite)
    )


def _check_audio_exists(item: Input) -> InputError | None:
    audio = item.utterance.audio
    if audio == STDIN or isinstance(audio, Command) or os.path.exists(audio):
        return None
    return InputError(f"{audio}: No such file or directory")


def _create_request(item: Input, options: TranscribeOptions, stack: ExitStack) -> _Request:
    utterance = item.utterance
    if utterance.audio != STDIN:
        return utterance.recording(options.track), options.for_row(utterance.language, utterance.dialect)
    # Standard input is read here, where Ctrl-C can interrupt it.
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with blaming(Path(_STDIN_NAME)):
        shutil.copyfileobj(sys.stdin.buffer, copy)
    return Recording(copy, name=_STDIN_NAME, track=options.track), options


def _run_requests(
    model_options: ModelOptions,
    options: TranscribeOptions,
    ray_address: str | None,
    requests: list[_Request],
    progress: Callable[[float], None],
) -> Generator[Transcript | HarkenError]:
    """Yield the result of each request. No model is loaded until the first one is asked for."""
    if ray_address:
        from harken.recognize import cluster

        yield from cluster.run(ray_address, model_options, requests)
        return
    from harken.recognize.recognizer import Recognizer  # Brings in PyTorch, which takes a while.

    recognizer = Recognizer(model_options)
    if options.languages or not any(request_options.languages for _, request_options in requests):
        recognizer.prepare(options)  # An error that applies to every input is raised once.
    progress(0)
    yield from recognizer.run(requests, progress)


def _get_row_fields(item: Input) -> dict[str, Any]:
    """Return the row's fields. If a flag chose a column, `harken score` finds it under its usual name too."""
    row = item.utterance.row
    usual_columns = find_columns(tuple(row.fields))
    return row.fields | {role: row.get(role) for role, name in row.columns.items() if usual_columns.get(role) != name}


def _get_recording_id(item: Input) -> str:
    return item.utterance.row.label("id") or item.name
