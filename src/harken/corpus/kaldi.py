"""Kaldi data directories."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harken.corpus.rows import Command, Row, Rows
from harken.corpus.utterance import Utterance
from harken.errors import RowError, UsageError
from harken.files import read_lines
from harken.output_policy import OutputGuard

_FIELDS = {"spk": "speaker", "lang": "language", "dur": "duration"}
_UNKNOWN = "<unk>"
KALDI_FILE_NAMES = ("wav.scp", "segments", "text", "utt2spk", "spk2utt", "utt2dur", "utt2lang", "utt2dialect")
"""The files that `write_kaldi` writes, or removes if they would contradict the others."""
type _Table = dict[str, tuple[int, str]]


def is_kaldi(names: Sequence[str]) -> bool:
    return "wav.scp" in names or ("text" in names and "utt2spk" in names)


def _entries(path: Path, encoding: str) -> Iterator[tuple[int, str, str]]:
    for number, line in enumerate(read_lines(path, encoding) if path.exists() else (), 1):
        if parts := line.split(None, 1):
            yield number, parts[0], "".join(parts[1:]).strip()


def read_kaldi(folder: Path, encoding: str) -> Rows:
    """One row for each line of `segments`, or else of `wav.scp`; the other files are looked up by id."""
    listing = next(folder / name for name in ("segments", "wav.scp", "text") if (folder / name).exists())
    per_utterance = [path.name for path in sorted(folder.glob("utt2*")) if path.name != "utt2num_frames"]
    tables: dict[str, _Table] = {name: {} for name in ("wav.scp", "text", "spk2gender", "reco2dur", *per_utterance)}
    for name, table in tables.items():
        for number, key, value in _entries(folder / name, encoding):
            if table.setdefault(key, (number, value))[0] != number and name != listing.name:
                yield RowError(
                    str(folder / name), number, "duplicate id", f"the id {key} is also on line {table[key][0]}"
                )
    unused = dict(tables["text"])
    for number, key, value in _entries(listing, encoding):
        unused.pop(key, None)
        fields: dict[str, Any] = {"id": key}
        row, recording = Row(listing, number, fields), key
        if listing.name == "segments":
            if len(parts := value.split()) < 3:
                yield row.error("broken line", "a segment needs an id, a recording, a start and an end")
                continue
            recording, fields["offset"], fields["end"] = parts[:3]
            if len(parts) > 3 and parts[3] != "-1":
                fields["channel_selector"] = int(parts[3]) if parts[3].isdecimal() else parts[3]
        if recording in tables["wav.scp"]:
            source = tables["wav.scp"][recording][1] if listing.name == "segments" else value
            fields["audio_filepath"] = Command(source[:-1].strip()) if source.endswith("|") else source
        if key in tables["text"]:
            fields["text"] = tables["text"][key][1]
        for name in (name for name in per_utterance if tables[name].get(key, (0, _UNKNOWN))[1] != _UNKNOWN):
            fields[_FIELDS.get(name[4:], name[4:])] = tables[name][key][1]
        if fields.get("speaker") == key:  # Kaldi's way to say that the speaker is unknown.
            del fields["speaker"]
        if fields.get("speaker") in tables["spk2gender"]:
            fields["gender"] = tables["spk2gender"][fields["speaker"]][1]
        if listing.name != "segments" and key in tables["reco2dur"]:
            fields.setdefault("duration", tables["reco2dur"][key][1])
        yield row
    for key, (number, _) in unused.items():
        yield RowError(str(folder / "text"), number, "missing audio", f"the id {key} is not in {listing.name}")


def write_kaldi(utterances: Sequence[Utterance], folder: Path, guard: OutputGuard) -> None:
    """Sorted as Kaldi wants, which may take putting the speaker before each id."""
    ids = [_token(u.id) for u in utterances]
    speakers = [_token(u.speaker or u.id) for u in utterances]
    if sorted(zip(ids, speakers, strict=True)) != [pair[::-1] for pair in sorted(zip(speakers, ids, strict=True))]:
        speakers = [speaker.replace("-", "_") for speaker in speakers]
        ids = [f"{speaker}-{name}" for speaker, name in zip(speakers, ids, strict=True)]
    if len(set(ids)) < len(ids):
        raise UsageError("some ids differ only in white space, which Kaldi's files cannot hold")
    segmented = any(u.offset is not None or u.channel is not None for u in utterances)
    recordings: dict[str, str] = {}
    files: dict[str, dict[str, str]] = defaultdict(dict)
    for name, speaker, utterance in sorted(zip(ids, speakers, utterances, strict=True), key=lambda entry: entry[0]):
        path, start = os.path.abspath(utterance.audio), utterance.offset or 0
        if re.search(r"[\r\n]|\|\s*$", path):  # Kaldi would run a path ending in |.
            raise utterance.row.error("unwritable", "Kaldi's files cannot hold this path")
        recording = recordings.setdefault(path, name) if segmented else name
        files["wav.scp"][recording], files["utt2spk"][name] = path, speaker
        files["text"][name] = " ".join((utterance.text or "").splitlines())
        files["utt2dur"][name] = str(utterance.duration)
        if segmented:
            files["segments"][name] = f"{recording} {start} {round(start + (utterance.duration or 0), 6)}"
        if utterance.channel is not None:
            files["segments"][name] += f" {utterance.channel}"
        for suffix, value in (("lang", utterance.language), ("dialect", utterance.dialect)):
            files[f"utt2{suffix}"][name] = " ".join((value or _UNKNOWN).split())
    # Readers want a line for every utterance, or no file.
    files = {name: table for name, table in files.items() if name == "text" or {*table.values()} != {_UNKNOWN}}
    spoken = defaultdict(list)
    for name, speaker in files["utt2spk"].items():
        spoken[speaker].append(name)
    files["spk2utt"] = {speaker: " ".join(names) for speaker, names in spoken.items()}
    for name in KALDI_FILE_NAMES:  # Again, so that an edit made meanwhile cannot leave a mix of old and new files.
        guard.check_replaceable(folder / name)
    for name in KALDI_FILE_NAMES:
        if name in files:
            guard.write_lines(folder / name, (f"{key} {value}".rstrip() for key, value in sorted(files[name].items())))
        else:
            guard.remove_file(folder / name)


def _token(name: str) -> str:
    return "_".join(name.split())
