"""Walking folders, and those whose transcripts lie beside the recordings."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from harken.corpus import sheets, transcripts
from harken.corpus.rows import Row, Rows, is_audio, without_extension
from harken.errors import InputError, RowError
from harken.files import read_lines
from harken.options import CorpusOptions

_MLS_ID = re.compile(r"(?P<speaker>\d+)_(?P<book>\d+)_\d+")


def walk(folder: Path, strict: bool = True) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Like `os.walk`, but sorted. Links are followed once; hidden names are passed over."""

    def fail(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}") from error

    visited = set()
    for parent, folders, files in os.walk(folder, onerror=fail if strict else None, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield Path(parent), folders, sorted(name for name in files if not name.startswith((".", "~$")))


def find_audio(folder: Path) -> Iterator[Path]:
    """Audio and video files at any depth."""
    return (parent / name for parent, _, files in walk(folder) for name in files if is_audio(name))


def read_librispeech(path: Path, files: Sequence[str], encoding: str) -> Rows:
    """A chapter's `SPEAKER-CHAPTER.trans.txt`."""
    audio = {without_extension(name): name for name in files if is_audio(name)}
    for number, line in enumerate(read_lines(path, encoding), 1):
        if parts := line.split(None, 1):
            name, text = parts[0], "".join(parts[1:]).strip()
            fields = {"id": name, "audio_filepath": audio.get(name, f"{name}.flac"), "text": text}
            yield Row(path, number, fields | {"speaker": name.partition("-")[0]})


def read_mls(path: Path, options: CorpusOptions) -> Rows:
    """Yield the rows of a `transcripts.txt` of Multilingual LibriSpeech, whose ids are `SPEAKER_BOOK_NUMBER`."""
    for number, line in enumerate(read_lines(path, options.encoding), 1):
        if not line.strip():
            continue
        utterance_id, _, text = line.partition("\t")
        if match := _MLS_ID.fullmatch(utterance_id):
            stem = f"audio/{match['speaker']}/{match['book']}/{utterance_id}"
            suffix = ".opus" if (path.parent / f"{stem}.opus").exists() else ".flac"
            fields = {"id": utterance_id, "audio_filepath": stem + suffix, "text": text, "speaker": match["speaker"]}
            yield Row(path, number, fields)
        else:
            yield RowError(str(path), number, "broken line", "does not start with an id and a tab")


def is_mls(path: Path, options: CorpusOptions) -> bool:
    """Return whether `path` is a `transcripts.txt` of Multilingual LibriSpeech."""
    if path.name != "transcripts.txt" or not (path.parent / "audio").is_dir():
        return False
    match = _MLS_ID.fullmatch(next(read_lines(path, options.encoding), "").partition("\t")[0])
    return match is not None and (path.parent / "audio" / match["speaker"]).is_dir()


def read_side_by_side(folder: Path, files: Sequence[str], options: CorpusOptions) -> Rows:
    """Each recording with the transcript of the same name, if it has one."""
    by_name = {name.casefold(): name for name in files}
    for audio in filter(is_audio, files):
        wanted = (
            f"{stem}{suffix}".casefold()
            for suffix in transcripts.SUFFIXES
            for stem in (audio, without_extension(audio))
        )
        transcript = next((folder / by_name[name] for name in wanted if name in by_name), None)
        if transcript is None:
            yield Row(folder / audio, 0, {"audio_filepath": audio})
            continue
        try:
            yield from _read_sidecar(transcript, audio, options)
        except InputError as error:
            yield RowError(str(transcript), 0, "broken file", str(error).removeprefix(f"{transcript}: "))


def _read_sidecar(path: Path, audio_name: str, options: CorpusOptions) -> Rows:
    """Yield a row for each part of `path`, the transcript of the recording `audio_name`."""
    if path.suffix.lower() == ".txt" and sheets.is_segment_table(path, options):
        for row in sheets.read_sheet(path, options):
            if isinstance(row, Row):
                row.fields[row.columns.get("audio_filepath", "audio_filepath")] = audio_name
            yield row
        return
    for part in transcripts.read_transcript(path, options) or [{}]:
        fields = {"audio_filepath": audio_name, **part}
        if "channel" in part:
            fields["channel_selector"] = int(fields.pop("channel")) - 1  # A transcript counts from 1.
        yield Row(path, 0, fields)
