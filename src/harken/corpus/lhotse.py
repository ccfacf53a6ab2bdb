"""Lhotse's manifests: cuts, or recordings and supervisions."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harken.corpus.manifest import as_line, read_manifest
from harken.corpus.rows import Command, Row, Rows, warn_once
from harken.corpus.utterance import Utterance
from harken.errors import InputError, RowError
from harken.options import CorpusOptions
from harken.output_policy import OutputGuard

type _Object = dict[str, Any]
_OWN_FIELDS = ("text", "speaker", "language", "gender")
LHOTSE_FILE_NAMES = ("recordings.jsonl.gz", "supervisions.jsonl.gz", "cuts.jsonl.gz")
_SPEED_COPY_ID = re.compile(r"_[st]p\d+(\.\d+)?(?![^_-])")


def is_lhotse(fields: _Object) -> bool:
    keys = fields.keys()
    return (
        "id" in keys
        and "audio_filepath" not in keys
        and (
            "supervisions" in keys
            or "tracks" in keys
            or keys >= {"sources", "sampling_rate"}
            or keys >= {"recording_id", "start", "duration", "channel"}
        )
    )


def manifests_among(names: Sequence[str]) -> list[str]:
    """The cuts in a folder or, without any, the supervisions."""
    cuts, supervisions = (
        [n for n in names if re.search(rf"{kind}.*\.jsonl?(\.gz)?$", n)] for kind in ("cuts", "supervisions")
    )
    return cuts or supervisions


def get_subset_name(file_name: str) -> str:
    """Return the subset in a manifest's name: `train-clean-100` of `librispeech_cuts_train-clean-100.jsonl.gz`."""
    prefix, *suffix = re.split("cuts|supervisions", re.sub(r"(\.\d+)?\.jsonl?(\.gz)?$", "", file_name), maxsplit=1)
    return "".join(suffix).strip("_-.") or prefix.strip("_-.")


def has_transcripts(path: Path, options: CorpusOptions) -> bool:
    """Return whether a manifest has any supervision, which one of noise, such as MUSAN's cuts, does not."""
    rows = read_manifest(path, options)
    return any(not isinstance(row, Row) or row.fields.get("supervisions") != [] for row in rows)


def _is_speed_copy(fields: _Object) -> bool:
    """Return whether `fields` are a cut that `perturb_speed` or `perturb_tempo` made from another cut."""
    transforms = (fields.get("recording") or {}).get("transforms") or ()
    is_perturbed = any(transform["name"] in ("Speed", "Tempo") for transform in transforms)
    return is_perturbed and bool(_SPEED_COPY_ID.search(fields["id"]))


def read_lhotse(path: Path, options: CorpusOptions) -> Rows:
    if "recordings" in path.name and (partner := _partner(path, "recordings", "supervisions")).exists():
        path = partner
    recordings: dict[str, _Object] | None = None
    speed_copy_count = 0
    for row in read_manifest(path, options):
        if isinstance(row, RowError):
            yield row
            continue
        try:
            if _is_speed_copy(row.fields):
                speed_copy_count += 1
                continue
            if "recording_id" in row.fields:
                recordings = _recordings(path, options) if recordings is None else recordings
                found = [_fields(row.fields, recordings.get(row.fields["recording_id"]))]
            elif "sources" in row.fields:
                found = [_fields(row.fields, row.fields)]
            else:
                found = list(_cut(row.fields))
        except (KeyError, TypeError, IndexError, AttributeError) as error:
            yield row.error("broken line", f"is not in Lhotse's form ({error!r})")
        except ValueError as error:
            yield row.error("unsupported", str(error))
        else:
            yield from (Row(path, row.line, fields) for fields in found)
    if speed_copy_count:
        warn_once(path, f"speed-perturbed copies of other cuts were skipped: {speed_copy_count:,}")


def _partner(path: Path, own: str, other: str) -> Path:
    return path.with_name(path.name.replace(own, other))


def _recordings(path: Path, options: CorpusOptions) -> dict[str, _Object]:
    partner = _partner(path, "supervisions", "recordings")
    rows = list(read_manifest(partner, options)) if partner != path and partner.exists() else []
    if errors := [str(row) for row in rows if isinstance(row, RowError)]:
        raise InputError(*errors)
    return {row.fields["id"]: row.fields for row in rows if isinstance(row, Row)}


def _cut(cut: _Object) -> Iterator[_Object]:
    if "tracks" in cut or cut.get("type") == "PaddingCut":
        raise ValueError("mixed and padded cuts have no audio file; save their audio with Lhotse first")
    whole = {"id": cut["id"], "duration": cut["duration"], "channel": cut.get("channel", 0)}
    for supervision in cut["supervisions"] or [whole]:
        yield _fields(supervision | {"start": cut["start"] + supervision.get("start", 0)}, cut.get("recording"))


def _fields(supervision: _Object, recording: _Object | None) -> _Object:
    fields = {"id": supervision["id"], "duration": supervision["duration"]}
    if not recording or supervision.get("start") or supervision["duration"] < recording["duration"] - 0.001:
        fields["offset"] = round(supervision.get("start", 0), 6)
    if recording:
        fields |= _source(recording, supervision.get("channel"))
    own = {name: supervision[name] for name in _OWN_FIELDS if supervision.get(name) is not None}
    custom = supervision.get("custom") or {}
    if "text" not in own and custom.get("texts"):  # Libriheavy has the book's text, then a recognizer's.
        own["text"] = custom["texts"][0]
    return custom | fields | own


def _source(recording: _Object, channel: int | list[int] | None) -> _Object:
    if changes := {transform["name"] for transform in recording.get("transforms") or ()} - {"Resample", "Volume"}:
        raise ValueError(f"the recording has the transform {min(changes)}; save its audio with Lhotse first")
    wanted = [channel] if isinstance(channel, int) else channel or recording["sources"][0]["channels"]
    source = [source for source in recording["sources"] if wanted[0] in source["channels"]][0]  # noqa: RUF015
    if source["type"] not in ("file", "command"):
        raise ValueError(f"the audio's source is of type {source['type']}; only files and commands are read")
    fields = {"audio_filepath": Command(source["source"]) if source["type"] == "command" else source["source"]}
    one_of_several = len(wanted) == 1 and len(source["channels"]) > 1
    return fields | ({"channel_selector": source["channels"].index(wanted[0])} if one_of_several else {})


def write_lhotse(utterances: Sequence[Utterance], folder: Path, guard: OutputGuard) -> None:
    """Recordings, supervisions, and a cut for each supervision."""
    from harken.audio.probe import probe

    recordings, supervisions, cuts = dict[str, _Object](), [], []
    for utterance in utterances:
        if (path := os.path.abspath(utterance.audio)) not in recordings:
            info = probe(path)
            samples, channels = round(info.duration * info.sample_rate), list(range(info.channels))
            recordings[path] = {
                "id": utterance.id,
                "sources": [{"type": "file", "channels": channels, "source": path}],
                "sampling_rate": info.sample_rate,
                "num_samples": samples,
                "duration": samples / info.sample_rate,
                "channel_ids": channels,
            }
        recording, fields, start = recordings[path], utterance.manifest_row(), utterance.offset or 0
        channels = recording["channel_ids"] if utterance.channel is None else [utterance.channel]
        duration = min(recording["duration"] - start, utterance.length or recording["duration"])
        span = {"id": utterance.id, "start": start, "duration": duration}
        span["channel"] = channels if len(channels) > 1 else channels[0]
        own = {name: fields.pop(name) for name in _OWN_FIELDS if name in fields}
        custom = {k: v for k, v in fields.items() if k not in (*span, "audio_filepath", "offset", "channel_selector")}
        supervision = span | {"recording_id": recording["id"]} | own | ({"custom": custom} if custom else {})
        supervisions.append(supervision)
        kind = "MultiCut" if len(channels) > 1 else "MonoCut"
        cuts.append(span | {"supervisions": [supervision | {"start": 0}], "recording": recording, "type": kind})
    for name in LHOTSE_FILE_NAMES:  # Again, so that an edit made meanwhile cannot leave a mix of old and new files.
        guard.check_replaceable(folder / name)
    for name, objects in zip(LHOTSE_FILE_NAMES, (list(recordings.values()), supervisions, cuts), strict=True):
        guard.write_lines(folder / name, map(as_line, objects))
