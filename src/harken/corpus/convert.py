"""Writing a corpus for other tools."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import file_digest
from itertools import chain
from pathlib import Path
from typing import Any

from harken.corpus import manifest
from harken.corpus.embedded import EmbeddedAudio
from harken.corpus.kaldi import KALDI_FILE_NAMES, write_kaldi
from harken.corpus.lhotse import LHOTSE_FILE_NAMES, write_lhotse
from harken.corpus.reading import Reader, rows_with_audio
from harken.corpus.resolver import make_missing_audio_error
from harken.corpus.rows import Command, Row, place
from harken.corpus.utterance import Utterance
from harken.errors import InputError, OutputError, RowError, UsageError
from harken.files import extension, refuse_to_overwrite, replacing, write_lines
from harken.options import ConvertOptions, CorpusOptions
from harken.output_policy import OutputGuard, guard_outputs, hash_file

_FILE_NAMES_BY_FORMAT = {"kaldi": KALDI_FILE_NAMES, "lhotse": LHOTSE_FILE_NAMES}
_AUDIO_SIGNATURES = {
    ".flac": rb"fLaC",
    ".ogg": rb"OggS",
    ".mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    ".m4a": rb"....ftyp",
    ".webm": rb"\x1a\x45\xdf\xa3",
    ".sph": rb"NIST_1A",
}
_DIGEST_LENGTH = 16

type Progress = Callable[[float, int], None]


@dataclass
class Conversion:
    written: int = 0
    problems: list[RowError] = field(default_factory=list)


def convert_corpus(
    corpus: str | os.PathLike[str], output: str | os.PathLike[str], *, progress: Progress | None = None, **options: Any
) -> Conversion:
    """Write a JSONL manifest or, with `to`, a Kaldi or Lhotse directory.

    `options` are the fields of `ConvertOptions` and `CorpusOptions`.
    """
    convert_options = ConvertOptions.take(options)
    corpus_options = CorpusOptions(**options)
    output_format = convert_options.to
    source = Path(corpus)
    target = Path(output)
    if (output_format == "jsonl") != (extension(target) in manifest.SUFFIXES):
        raise UsageError(f"{target}: the output must end in .jsonl, or be a folder with --to kaldi or --to lhotse")
    if output_format == "jsonl":
        output_paths = [target]
        audio_directory = target.with_name(f"{target.name.partition('.')[0]}_audio")
    elif target.exists() and not target.is_dir():
        raise OutputError(f"{target}: is a file, but --to {output_format} requires a directory")
    else:
        output_paths = [target / name for name in _FILE_NAMES_BY_FORMAT[output_format]]
        audio_directory = target / "audio"
    result = Conversion()

    def read_utterances() -> Iterator[Utterance]:
        for utterance in complete(
            source,
            corpus_options,
            [target, *output_paths],
            audio_directory,
            result.problems,
            need_audio=output_format == "lhotse",
            overwrite=convert_options.overwrite,
        ):
            result.written += 1
            if progress:
                progress(result.written, 0)
            yield utterance

    # An input is reported as such, and not as a file that --overwrite would replace.
    inputs = [source, next(iter(rows_with_audio(source, corpus_options))).file]
    refuse_to_overwrite([target], inputs)
    with guard_outputs(output_paths, overwrite=convert_options.overwrite, inputs=inputs) as guard:
        utterances = read_utterances()
        first = next(utterances, None)
        if first is None:
            return result
        if output_format == "jsonl":
            write_manifest(chain([first], utterances), target, guard)
        elif output_format == "kaldi":
            write_kaldi([first, *utterances], target, guard)
        else:
            write_lhotse([first, *utterances], target, guard)
    return result


def complete(
    corpus: Path,
    options: CorpusOptions,
    outputs: list[Path],
    audio_folder: Path,
    problems: list[RowError],
    need_audio: bool = False,
    *,
    overwrite: bool = False,
) -> Iterator[Utterance]:
    """Yield the utterances that can be written, each with a duration and the path of an audio file.

    Embedded audio and the output of commands are saved in `audio_folder`; `overwrite` replaces an edited file there.
    A row whose audio is missing is reported, but kept if it gives its duration: the audio may be on another disk.
    """
    reader, last = Reader(options, need_audio), None
    is_folder, firsts = corpus.is_dir(), dict[object, tuple[Path, int]]()
    refuse_to_overwrite(outputs, [corpus])
    for row in rows_with_audio(corpus, options):
        if isinstance(row, Row) and row.file is not last and row.file != last:
            refuse_to_overwrite(outputs, [last := row.file])
        utterance = reader.read(row) if isinstance(row, Row) else row
        if isinstance(utterance, RowError):
            problems.append(utterance)
            continue
        try:
            if is_folder:  # It may hold manifests of its own recordings, such as an earlier split.
                _refuse_second_listing(utterance, firsts)
            if isinstance(utterance.audio, Command):
                utterance.audio = _extract_audio(utterance, audio_folder, overwrite=overwrite)
            if not os.path.exists(utterance.audio):
                problems.append(make_missing_audio_error(utterance.row, utterance.row.audio or utterance.id))
                if utterance.duration is None:
                    continue
            elif need_audio or not _is_known_whole_file(utterance):
                _measure(utterance)
        except OutputError:
            raise
        except RowError as error:
            problems.append(error)
        except InputError as error:
            problems.append(utterance.row.error("unreadable audio", str(error)))
        else:
            yield utterance


def _refuse_second_listing(utterance: Utterance, firsts: dict[object, tuple[Path, int]]) -> None:
    row, key = utterance.row, (os.path.abspath(utterance.audio), utterance.offset, utterance.channel)
    file, line = firsts.setdefault(key, (row.file, row.line))
    if file != row.file:
        raise row.error("duplicate audio", f"the audio of {utterance.id} is also {place(file, line, row)}")


def _extract_audio(utterance: Utterance, audio_directory: Path, *, overwrite: bool) -> str:
    """Save the audio file that `utterance.run` returns in `audio_directory`, and return its path.

    The name contains the digest of the content, which shows whether an existing file is an unedited earlier copy.
    """
    if isinstance(utterance.audio, EmbeddedAudio):
        label = Path(utterance.audio.container_path).stem
    else:
        label = os.path.basename(utterance.audio.split()[0])
    with utterance.run() as source:
        head = source.read(16)
        suffix = next((s for s, signature in _AUDIO_SIGNATURES.items() if re.match(signature, head, re.S)), ".wav")
        source.seek(0)
        digest = file_digest(source, "sha256").hexdigest()[:_DIGEST_LENGTH]  # type: ignore[call-overload]
        path = audio_directory / f"{re.sub(r'[^\w-]', '', label)[:40]}-{digest}{suffix}"
        if not path.is_file() or not hash_file(path).startswith(digest):
            OutputGuard(overwrite=overwrite).check_replaceable(path)
            source.seek(0)
            with replacing(path) as file:
                shutil.copyfileobj(source, file)
    return str(path)


def _is_known_whole_file(utterance: Utterance) -> bool:
    """Return whether the row gives a duration, and nothing that has to be checked against the audio."""
    selects_part = utterance.offset is not None or utterance.channel is not None
    return utterance.duration is not None and not selects_part and not utterance.row.has_blank_time("offset")


def _measure(utterance: Utterance) -> None:
    from harken.audio.probe import probe

    info = probe(utterance.audio)
    if utterance.channel is not None and utterance.channel >= info.channels:
        raise InputError(f"{utterance.audio}: has no channel {utterance.channel}, counted from 0")
    utterance.fit(info.duration)


def write_manifest(utterances: Iterable[Utterance], path: Path, guard: OutputGuard | None = None) -> None:
    """Audio below the manifest's folder gets a relative path, so that the two can move together."""
    home, here = os.path.join(path.resolve().parent, ""), os.getcwd()

    def line(utterance: Utterance) -> str:
        audio = os.path.join(here, utterance.audio)
        audio = os.path.realpath(audio) if f"..{os.sep}" in audio else os.path.normpath(audio)
        return manifest.as_line(utterance.manifest_row() | {"audio_filepath": audio.removeprefix(home)})

    write = write_lines if guard is None else guard.write_lines
    write(path, map(line, utterances))
