"""The row checks that `harken data check` and `harken train` both apply.

    detector = OverlapDetector()
    for row in validate_rows(utterances):
        problems += row.problems + detector.check_row(row, "train")
        if row.is_valid:
            use(row.utterance)

`OverlapDetector` is in `harken.corpus.overlap`.
"""

import os
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path

from harken.audio.probe import probe
from harken.corpus.placeholders import PlaceholderClassifier, is_ambiguous_placeholder, is_placeholder
from harken.corpus.rows import Command, place
from harken.corpus.utterance import SLACK, Utterance
from harken.cpu_quota import get_available_cpu_count
from harken.errors import InputError, RowError
from harken.languages import language_code
from harken.text.normalize import general

DUPLICATE_AUDIO = "duplicate audio"
MAX_CHARACTERS_PER_SECOND = 40  # Fast speech reaches half of this.
_DURATION_TOLERANCE_SECONDS = 0.25
_MAX_SILENT_AMPLITUDE = 1e-4
_MAX_DECODER_THREADS = 4
_MAX_PENDING_ROWS = 16
_TRACK_NOTICE_PREFIX = "audio track "  # The only warning of a Recording that does not report damage.


@dataclass(slots=True)
class ValidatedRow:
    """One row of a corpus, with the result of its checks."""

    index: int
    """The row's position in the input, counted from 0."""
    utterance: Utterance | None
    """With its measured duration. None if the row or its audio cannot be read."""
    problems: list[RowError] = field(default_factory=list)
    audio_digest: bytes | None = None
    """Of the decoded samples. None if they were not decoded, or are silent."""

    @property
    def is_valid(self) -> bool:
        return self.utterance is not None and not self.problems


def validate_rows(
    rows: Iterable[Utterance | RowError], *, quick: bool = False, language: str | None = None
) -> Iterator[ValidatedRow]:
    """Yield the result of checking the audio and the text of each of `rows`, which are one corpus.

    The kinds of problem are unreadable, damaged, silent and duplicate audio; wrong duration; bad time; empty,
    placeholder and garbled text; and text too long. A RowError among `rows` is passed on as a row without an utterance.
    Of several rows with the same audio, the first that has no other problem is valid.

    The order is that of `rows`, except that rows such as `todo` come last, because whether their text is a word depends
    on the whole corpus. With `quick`, only audio headers are read. `language` applies to rows that have none.
    """
    classifier = PlaceholderClassifier()
    locations_by_audio: dict[Hashable, tuple[Path, int]] = {}
    deferred_rows: list[tuple[ValidatedRow, Utterance]] = []
    for row in validate_audio(rows, quick=quick):
        utterance = row.utterance
        if utterance is None:
            yield row
            continue
        text = (utterance.text or "").strip()
        normalized_text = general(text)
        if problem := _check_text(utterance, text, normalized_text):
            row.problems.append(problem)
        elif is_ambiguous_placeholder(text, normalized_text):
            deferred_rows.append((row, utterance))
            continue
        else:
            classifier.add_transcript(normalized_text, language_code(utterance.language or language))
        _check_duplicate(row, utterance, locations_by_audio)
        yield row
    for row, utterance in deferred_rows:
        if not classifier.is_word(utterance.text or "", language_code(utterance.language or language)):
            row.problems.append(_create_placeholder_error(utterance))
        _check_duplicate(row, utterance, locations_by_audio)
        yield row


def validate_audio(rows: Iterable[Utterance | RowError], *, quick: bool = False) -> Iterator[ValidatedRow]:
    """Like `validate_rows`, but check only each row's own audio, and keep the order of `rows`."""
    with ThreadPoolExecutor(min(_MAX_DECODER_THREADS, get_available_cpu_count())) as pool:
        pending_rows = deque[Future[ValidatedRow]]()
        for index, row in enumerate(rows):
            pending_rows.append(pool.submit(_check_audio, index, row, quick))
            if len(pending_rows) > _MAX_PENDING_ROWS:
                yield pending_rows.popleft().result()
        while pending_rows:
            yield pending_rows.popleft().result()


def _check_audio(index: int, utterance: Utterance | RowError, quick: bool) -> ValidatedRow:
    if isinstance(utterance, RowError):
        return ValidatedRow(index, None, [utterance])
    row = ValidatedRow(index, utterance)
    stated_seconds = utterance.duration
    try:
        if quick and not isinstance(utterance.audio, Command):
            end_seconds = probe(utterance.audio).duration
        else:
            end_seconds = _decode_audio(row, utterance)
        utterance.fit(end_seconds)
    except RowError as error:
        return ValidatedRow(index, None, [error.with_traceback(None)])
    except InputError as error:
        return ValidatedRow(index, None, [utterance.row.error("unreadable audio", str(error))])
    if utterance.offset is None and stated_seconds is not None and abs(stated_seconds - end_seconds) > SLACK:
        cause = f"{utterance.audio} lasts {end_seconds:.2f} s, not {stated_seconds:g}"
        row.problems.append(utterance.row.error("wrong duration", cause))
    return row


def _decode_audio(row: ValidatedRow, utterance: Utterance) -> float:
    """Set the digest and the audio problems of `row`. Return the time in its file at which decoding ended."""
    recording = utterance.recording()
    digest = blake2b(digest_size=16)
    peak_amplitude = 0.0
    for block in recording.blocks():
        digest.update(block.tobytes())
        peak_amplitude = max(peak_amplitude, float(abs(block).max(initial=0)))
    if damage := [warning for warning in recording.warnings if not warning.startswith(_TRACK_NOTICE_PREFIX)]:
        row.problems.append(utterance.row.error("damaged audio", f"{utterance.audio}: {'; '.join(damage)}"))
    if peak_amplitude < _MAX_SILENT_AMPLITUDE:
        row.problems.append(utterance.row.error("silent audio", f"{utterance.audio} is silent"))
    else:
        row.audio_digest = digest.digest()
    return (utterance.offset or 0) + (recording.duration or 0)


def _check_text(utterance: Utterance, text: str, normalized_text: str) -> RowError | None:
    if not text:
        return utterance.row.error("empty text", f"{utterance.id} has no text")
    if not any(map(str.isalnum, normalized_text)) or is_placeholder(text):
        return _create_placeholder_error(utterance)
    if "\ufffd" in text or text.replace(" ", "").startswith("???"):
        cause = f"{utterance.id} has characters that were lost when the file was saved: {text!r:.40}"
        return utterance.row.error("garbled text", cause)
    seconds = utterance.duration or 0
    if len(normalized_text) > MAX_CHARACTERS_PER_SECOND * (seconds + _DURATION_TOLERANCE_SECONDS):
        cause = f"{utterance.id} has {len(normalized_text)} characters, far too long for {seconds:.2f} s of audio"
        return utterance.row.error("text too long", cause)
    return None


def _create_placeholder_error(utterance: Utterance) -> RowError:
    text = (utterance.text or "").strip()
    return utterance.row.error("placeholder text", f"{utterance.id} has only the placeholder {text!r:.40}")


def _check_duplicate(
    row: ValidatedRow, utterance: Utterance, locations_by_audio: dict[Hashable, tuple[Path, int]]
) -> None:
    key = row.audio_digest or (os.path.realpath(utterance.audio), utterance.offset, utterance.length, utterance.channel)
    if key in locations_by_audio:
        cause = f"the audio of {utterance.id} is also {place(*locations_by_audio[key], utterance.row)}"
        row.problems.append(utterance.row.error(DUPLICATE_AUDIO, cause))
    elif not row.problems:
        locations_by_audio[key] = (utterance.row.file, utterance.row.line)
