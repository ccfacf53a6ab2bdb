"""Parquet files, including Hugging Face data sets that embed their audio."""

import io
import json
import os
from contextlib import closing
from pathlib import Path
from typing import Any

from harken.corpus.columns import TIME_ROLES, find_column, find_columns
from harken.corpus.embedded import EmbeddedAudio, get_audio_bytes, open_parquet, wrap_parquet_errors
from harken.corpus.rows import Row, Rows, without_extension
from harken.corpus.utterance import SLACK
from harken.errors import InputError
from harken.options import CorpusOptions

_BATCH_SIZE = 1024
_FLEURS_COLUMNS = frozenset(("id", "num_samples", "raw_transcription", "transcription"))


def read_parquet(path: Path, options: CorpusOptions) -> Rows:
    """Yield each row of `path`. Embedded audio is replaced by an `EmbeddedAudio` reference, so rows stay small."""
    with wrap_parquet_errors(path), open_parquet(path) as file:
        schema = file.schema_arrow
        features = _read_features(schema)
        binary_columns = [field.name for field in schema if _is_binary(field.type)]
        audio_column = _choose_audio_column(binary_columns, schema.names, features, options)
        kept_columns = [name for name in schema.names if name == audio_column or name not in binary_columns]
        # In FLEURS, `id` identifies the sentence, which several speakers read.
        is_fleurs = set(kept_columns) >= _FLEURS_COLUMNS and not options.id_column
        names = tuple("sentence_id" if is_fleurs and name == "id" else name for name in kept_columns)
        chosen_columns = dict(options.chosen_columns)
        if audio_column:
            chosen_columns["audio_filepath"] = audio_column
        columns = find_columns(names, tuple(chosen_columns.items()))
        class_names = _get_class_names(features)
        batches = file.iter_batches(1 if audio_column else _BATCH_SIZE, columns=kept_columns, use_threads=False)
        for index, record in enumerate(record for batch in batches for record in batch.to_pylist()):
            cells = (_decode_cell(record[name], class_names.get(name)) for name in kept_columns)
            row = Row(path, index + 1, dict(zip(names, cells, strict=True)), columns)
            yield _reference_audio(row, audio_column) if audio_column else row


def assign_embedded_ids(rows: Rows) -> Rows:
    """Give a unique id to each row that has embedded audio but no id: its file's name, or else its shard and row."""
    used_ids = set[str]()
    for row in rows:
        if isinstance(row, Row) and row.file.suffix.lower() == ".parquet" and row.get("id") in (None, ""):
            audio = row.audio
            if isinstance(audio, EmbeddedAudio):
                name = without_extension(os.path.basename(audio.original_name.replace("\\", "/")))
                if not name or name in used_ids:
                    name = f"{row.file.stem}_{row.line:06}"
                if name in used_ids:
                    name = f"{row.file.parent.name}-{name}"
                if name in used_ids:
                    name = f"{name}-{len(used_ids) + 1}"
                used_ids.add(name)
                row.fields[row.columns.get("id", "id")] = name
        yield row


def _read_features(schema: Any) -> dict[str, dict[str, Any]]:
    """Return the description of each column that the `datasets` library stored in `schema`, if it wrote the file."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    except TypeError, KeyError, ValueError, AttributeError:
        return {}


def _get_class_names(features: dict[str, dict[str, Any]]) -> dict[str, list[str]]:
    """Return the labels of each ClassLabel column, whose cells are indices into them."""
    return {name: feature["names"] for name, feature in features.items() if isinstance(feature.get("names"), list)}


def _decode_cell(cell: Any, class_names: list[str] | None) -> Any:
    if class_names and isinstance(cell, int):
        return class_names[cell] if 0 <= cell < len(class_names) else None
    return cell


def _is_binary(data_type: Any) -> bool:
    """Return whether a column of `data_type` holds files, directly or in the field `bytes`."""
    import pyarrow

    if pyarrow.types.is_struct(data_type):
        return "bytes" in (field.name for field in data_type)
    return data_type in (pyarrow.binary(), pyarrow.large_binary())


def _choose_audio_column(
    binary_columns: list[str], names: list[str], features: dict[str, dict[str, Any]], options: CorpusOptions
) -> str | None:
    """Return the one of `binary_columns` that holds the audio, or None if the rows refer to audio files."""
    if options.audio_column:
        return find_column(binary_columns, str(options.audio_column))
    declared_columns = [name for name in binary_columns if features.get(name, {}).get("_type") == "Audio"]
    candidates = declared_columns or [name for name in binary_columns if name not in features]
    if usual_column := find_columns(tuple(candidates)).get("audio_filepath"):
        return usual_column
    if len(candidates) != 1:
        return None
    has_path_column = "audio_filepath" in find_columns(tuple(names))
    is_audio_column = bool(declared_columns) or "audio" in candidates[0].lower() or not has_path_column
    return candidates[0] if is_audio_column else None


def _reference_audio(row: Row, audio_column: str) -> Row:
    """Return `row` with a reference in place of the audio file in `audio_column`."""
    cell = row.fields[audio_column]
    data = get_audio_bytes(cell)
    original_name = cell.get("path") if isinstance(cell, dict) else None
    if data is None:
        row.fields[audio_column] = original_name
        return row
    reference = EmbeddedAudio.create(str(row.file), audio_column, row.line - 1, data)
    reference.original_name = str(original_name or "")
    row.fields[audio_column] = reference
    if not _has_source_times(row, data):
        return row
    time_columns = {name for role, name in row.columns.items() if role in TIME_ROLES}
    fields = {f"source_{name}" if name in time_columns else name: value for name, value in row.fields.items()}
    return row._replace(fields=fields, columns={k: v for k, v in row.columns.items() if k not in TIME_ROLES})


def _has_source_times(row: Row, data: bytes) -> bool:
    """Return whether the audio `data` is already cut, so that the row's times refer to the recording it came from."""
    if not row.columns.keys() & {"offset", "offset_ms"}:
        return False
    from harken.audio.decode import Decoder

    try:
        start_seconds = row.seconds("offset") or 0.0
        end_seconds = row.seconds("end") or start_seconds + (row.seconds("duration") or 0.0)
        with closing(Decoder(io.BytesIO(data), str(row.file))) as decoder:
            audio_seconds = decoder.duration or sum(len(block) / rate for block, rate in decoder.blocks())
    except InputError:
        return False  # The error is reported when the row is used.
    is_whole_span = start_seconds > 0 and abs(end_seconds - start_seconds - audio_seconds) <= SLACK
    return is_whole_span or start_seconds >= audio_seconds or end_seconds > audio_seconds + SLACK
