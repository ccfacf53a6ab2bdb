"""What `harken align` does: forced alignment of a text with its recording."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from harken.alignment.outputs import Aligned, render_alignment
from harken.alignment.timing import Timing
from harken.alignment.typesetting import TextLine, join_wrapped_lines
from harken.audio.recording import Recording, Source
from harken.corpus.rows import is_audio
from harken.corpus.transcripts import SUFFIXES, read_turns
from harken.corpus.transcripts.turn import Turn
from harken.corpus.transcripts.typed import parse_typed_text
from harken.errors import HarkenError, InputError, UsageError
from harken.files import Place, extension
from harken.options import AlignOptions, CorpusOptions, Format, ModelOptions, TranscribeOptions, choices
from harken.output_policy import guard_outputs
from harken.recognize.recognizer import Recognizer
from harken.recognize.transcript import Segment, Transcript, segment
from harken.text.display import format_count
from harken.text.folding import fold

type Progress = Callable[[float], None]
_CHANCE_AGREEMENT = 0.15  # The fraction of letters in which two unrelated texts may agree.
_MAX_LINE_SECONDS = 30  # A longer line is a paragraph, and is split into sentences.
_QUOTED_WORD_COUNT = 6


def align(
    audio: Source, text: str, sample_rate: int | None = None, *, progress: Progress = lambda done: None, **options: Any
) -> Aligned:
    """Return times for the words of `text`, a typed transcript. `options` are those of `harken.transcribe`."""
    turns = parse_typed_text(text.splitlines(), "text")
    if not any(fold(turn.text) for turn in turns):
        raise UsageError("the text has no words")
    return _align_turns(audio, turns, sample_rate, progress, options)


def align_files(audio: Place, text: Place, *, progress: Progress = lambda done: None, **options: Any) -> str:
    """Return the formatted result, and write it to any `output`. `options` are `align`'s and `AlignOptions`' fields."""
    align_options = AlignOptions.take(options)
    audio_path = Path(audio)
    text_path = Path(text)
    if is_audio(text_path.name) or extension(audio_path) in SUFFIXES:
        raise UsageError(f"expected the recording first and then its text, but got {audio_path} and then {text_path}")
    format, output_path = _resolve_output(align_options, audio_path)
    if format == "jsonl" and options.get("track"):
        raise UsageError("a manifest cannot name a track; save that track as a file of its own")

    output_paths = [output_path] if output_path else []
    with guard_outputs(output_paths, overwrite=align_options.overwrite, inputs=[audio_path, text_path]) as guard:
        turns = read_turns(text_path, CorpusOptions(align_options.encoding, text_column=align_options.text_column))
        if not any(fold(turn.text) for turn in turns):
            raise InputError(f"{text_path}: holds no words")
        aligned = _align_turns(audio, turns, None, progress, options)
        for warning in aligned.transcript.warnings:
            logging.getLogger("harken").warning("%s: %s", audio, warning)
        language = options.get("language")
        result = render_alignment(aligned, format, audio_path, min_score=align_options.min_score, language=language)
        if output_path:
            guard.write_lines(output_path, result.split("\n")[:-1])
    return result


def _resolve_output(options: AlignOptions, audio_path: Path) -> tuple[Format, Path | None]:
    if not options.output:
        return options.format or "json", None
    path = Path(options.output)
    named_format = next((format for format in choices(Format) if extension(path) == f".{format}"), None)
    format = options.format or named_format or "json"
    if named_format:
        return format, path
    return format, path / f"{audio_path.stem}.{'TextGrid' if format == 'textgrid' else format}"


def _align_turns(
    audio: Source, turns: Sequence[Turn], sample_rate: int | None, progress: Progress, options: dict[str, Any]
) -> Aligned:
    model_options = ModelOptions.take(options)
    transcribe_options = TranscribeOptions(**options)
    if transcribe_options.split_channels or transcribe_options.task != "transcribe":
        raise UsageError("a text is aligned with the mixed channels, in their own language")
    recording = Recording(audio, sample_rate, track=transcribe_options.track)
    (hypothesis,) = Recognizer(model_options).run([(recording, transcribe_options)], progress)
    if isinstance(hypothesis, HarkenError):
        raise hypothesis
    return align_hypothesis(turns, hypothesis, recording.name)


def align_hypothesis(turns: Sequence[Turn], hypothesis: Transcript, name: str) -> Aligned:
    """Time the words of `turns` by those of `hypothesis`. `name` is the recording's, for error messages."""
    recognized_words = hypothesis.words
    lines = join_wrapped_lines(turns, {fold(word.word) for word in recognized_words})
    timing = Timing(lines, recognized_words, hypothesis.duration)
    agreement = sum(word.probability for word in timing.words)
    if agreement <= _CHANCE_AGREEMENT * min(len(timing.words), len(recognized_words)):
        evidence = f"it begins {hypothesis.text[:60]!r}" if recognized_words else "no speech was found"
        raise InputError(f"{name}: does not say this text; {evidence}. Check the files, -l and -m")
    warnings = hypothesis.warnings
    if unspoken := [word for word, is_unspoken in zip(timing.words, timing.unspoken, strict=True) if is_unspoken]:
        quote = " ".join(word.word for word in unspoken[:_QUOTED_WORD_COUNT])
        count = format_count(len(unspoken), "word")
        warnings += (
            f"{count} not in the recording, or not recognised, the first at {unspoken[0].start:.0f} s: {quote}",
        )
    labelled_segments = list(_build_segments(lines, timing))
    transcript = replace(hypothesis, segments=[part for part, _ in labelled_segments], warnings=warnings, nbest=None)
    return Aligned(transcript, list(timing.cuts()), [speaker for _, speaker in labelled_segments])


def _build_segments(lines: Sequence[TextLine], timing: Timing) -> Iterator[tuple[Segment, str | None]]:
    """Yield a segment for each line, or for each sentence of a paragraph, with its speaker."""
    for line_index, indexes in groupby(range(len(timing.words)), timing.line_indexes.__getitem__):
        line = lines[line_index]
        words = [timing.words[index] for index in indexes]
        is_paragraph = line.is_prose or words[-1].end - words[0].start > _MAX_LINE_SECONDS
        for part in segment(words) if is_paragraph else [Segment(words)]:
            yield part, line.speaker
