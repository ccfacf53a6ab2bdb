"""Fingerprints of utterances and corpora, for deciding whether earlier work on them is still valid.

They follow content, not paths or modification times, so a corpus keeps its fingerprint when it is copied or moved.
"""

import hashlib
import os
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harken.corpus.embedded import EmbeddedAudio
from harken.corpus.reading import Reader, rows_with_audio
from harken.corpus.rows import Command, Row
from harken.corpus.utterance import Utterance
from harken.errors import RowError
from harken.file_digests import StrPath, get_file_digest, get_file_digests
from harken.options import CorpusOptions
from harken.output_policy import hash_bytes

# Reading more audio than this would delay a job by minutes, so each file's size and a few blocks are hashed instead.
_MAX_FULLY_HASHED_BYTES = 16 * 1024**3


def fingerprint_audio(utterance: Utterance) -> str | None:
    """Return the fingerprint of the samples that `utterance` selects: file content, time span and channel.

    Return None if the audio is not a readable regular file. A command is identified by its text and by the content of
    the files that it names.
    """
    digests = [get_file_digest(path) for path in _list_audio_files(utterance)]
    if None in digests:
        return None
    return hash_bytes(ascii([digests, _describe_selection(utterance)]).encode())


def fingerprint_utterances(utterances: Iterable[Utterance | RowError]) -> str:
    """Return the fingerprint of the labels and audio of `utterances`, in order. A bad row counts by its kind."""
    hasher = hashlib.sha256()
    audio_indices: dict[str, int] = {}  # Many segments may share one file, which is hashed once.
    for utterance in utterances:
        if isinstance(utterance, RowError):
            hasher.update(ascii(utterance.kind).encode())
            continue
        indices = [audio_indices.setdefault(path, len(audio_indices)) for path in _list_audio_files(utterance)]
        labels = [utterance.id, utterance.text, utterance.speaker, utterance.dialect, utterance.language]
        hasher.update(ascii([indices, _describe_selection(utterance), labels]).encode())
    is_sampled = _sum_file_sizes(audio_indices) > _MAX_FULLY_HASHED_BYTES
    hasher.update(ascii(get_file_digests(audio_indices, is_sampled=is_sampled)).encode())
    return hash_bytes(hasher.digest())


def fingerprint_corpus(path: StrPath, options: CorpusOptions) -> str:
    """Return `fingerprint_utterances` of the corpus at `path`, as `options` reads it."""
    reader = Reader(options)
    rows = rows_with_audio(Path(path), options)
    return fingerprint_utterances(reader.read(row) if isinstance(row, Row) else row for row in rows)


def _describe_selection(utterance: Utterance) -> list[object]:
    source = None
    if isinstance(utterance.audio, EmbeddedAudio):
        source = utterance.audio.digest
    elif isinstance(utterance.audio, Command):
        source = str(utterance.audio)
    return [source, utterance.offset, utterance.length, utterance.channel]


def _list_audio_files(utterance: Utterance) -> list[str]:
    if isinstance(utterance.audio, EmbeddedAudio):
        return []
    if not isinstance(utterance.audio, Command):
        return [utterance.audio]
    try:
        arguments = shlex.split(utterance.audio)
    except ValueError:
        arguments = utterance.audio.split()
    return [argument for argument in arguments if os.path.isfile(argument)]


def _sum_file_sizes(paths: Iterable[str]) -> int:
    total_bytes = 0
    for path in paths:
        with suppress(OSError, ValueError):
            total_bytes += os.path.getsize(path)
    return total_bytes
