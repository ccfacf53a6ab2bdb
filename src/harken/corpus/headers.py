"""Finding a sheet's header, or inferring its columns if it has none."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, permutations
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harken.corpus.columns import Columns, find_columns, simplified
from harken.corpus.rows import is_audio
from harken.corpus.times import is_time_code, parse_seconds, parse_time_column
from harken.errors import InputError
from harken.options import CorpusOptions

type Record = tuple[int, list[str]]
"""A line number and that line's cells."""

# These are the names in the same corpora on Hugging Face.
_FLEURS_NAMES = ("sentence_id", "file_name", "raw_transcription", "transcription", "graphemes", "num_samples", "gender")
_LJSPEECH_NAMES = ("id", "raw_transcription", "transcription")
_OPENSLR_NAMES = ("id", "speaker", "text")
OPENSLR_FILE_NAME = "utt_spk_text.tsv"
_ELAN_NOTATION = re.compile(r"[ _]-[ _](hh:mm:ss\.ms|ss\.msec|msec|PAL\S*|NTSC)$", re.I)
_ELAN_TIME_NAMES = ("Begin Time", "End Time", "Duration")
_ELAN_TIME_NAME = re.compile(r"begintime(hhmmssms|ssmsec|msec|pal|ntsc)")
_ANNOTATION_NAMES = ("annotation", "annotationvalue", "utterance")
_TIME_CELL = re.compile(r"\d+(?::\d+)*(?:[.,;]\d+)?")
_START_NAME = re.compile(r"start|begin|onset|^(from|in|t0|t1|von)$")
_END_NAME = re.compile(r"end|stop|offset|^(to|out|t1|t2|until|bis)$")
_NON_SECONDS_NAME = re.compile(r"sample|frame|char|word|byte|index|idx|ms$|msec|milli|min")
_TIME_NAMES = ("time", "times", "timestamp", "timestamps", "timecode")
_TIME_RANGE = re.compile(rf"[\[(]?{_TIME_CELL.pattern}\s*(?:-+>?|–|,\s)\s*{_TIME_CELL.pattern}[\])]?")
_MAX_FIRST_START_SECONDS = 3600  # A later one is a time of day.
_MIN_MILLISECOND_SPAN = 300  # No segment of Whisper's lasts this many seconds.


class Header(NamedTuple):
    line: int
    """0 if the sheet has none."""
    names: tuple[str, ...]
    columns: Columns


def count_filled_cells(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def find_header(records: Sequence[Record], options: CorpusOptions, min_role_count: int = 1) -> Header | None:
    """Return the record that names the most known columns. One name is enough only in the first full-width record."""
    widths = Counter(width for _, cells in records if (width := count_filled_cells(cells)))
    usual_width = max(widths, key=widths.__getitem__, default=1)
    first_line = next((line for line, cells in records if count_filled_cells(cells) >= usual_width), 0)
    chosen_numbers = {name for _, name in options.chosen_columns if name.isdecimal()}
    best = None
    for line, cells in records:
        names = _translate_elan_names(tuple(cell.strip() for cell in cells))
        # A data row may happen to hold the numbers.
        if chosen_numbers and (chosen_numbers - {*names} or any(map(is_audio, names))):
            continue
        columns = find_columns(names, options.chosen_columns)
        starts_like_data = any(is_audio(name) or name[-1:].isdigit() for name in names[:1])
        required_count = max(min_role_count, 1 if line == first_line and not starts_like_data else 2)
        if len(columns) >= required_count and (best is None or len(columns) > len(best.columns)):
            best = Header(line, names, columns)
    return best and _assign_annotation_column(_resolve_whisper_times(best, records))


def infer_header(path: Path, records: Sequence[Record], options: CorpusOptions) -> Header | None:
    """Return the columns of a sheet without a header, if `options` numbers them or its content shows them."""
    widths = Counter(len(cells) for _, cells in records if count_filled_cells(cells) > 1)
    width = max(widths, key=widths.__getitem__, default=0)
    numbers = tuple(str(number) for number in range(1, width + 1))
    if options.chosen_columns:
        is_numbered = all(name in numbers for _, name in options.chosen_columns)
        if is_numbered:
            return Header(0, numbers, dict(options.chosen_columns))
    rows = _select_usual_rows(records, width)
    if not rows:
        return None
    names = _match_known_corpus(path, rows) or _infer_timed_names(rows)
    if names is None and width == 2 and not options.chosen_columns:
        names = _infer_pair_names(rows[-1])
    return None if names is None else Header(0, names, find_columns(names, options.chosen_columns))


def is_known_corpus(path: Path, records: Sequence[Record]) -> bool:
    """Return whether `records` are the start of FLEURS, LJSpeech or one of OpenSLR's `utt_spk_text.tsv` files."""
    rows = _select_usual_rows(records, max((len(cells) for _, cells in records), default=0))
    return bool(rows) and _match_known_corpus(path, rows) is not None


def resolve_unknown_times(path: Path, header: Header, records: Sequence[Record]) -> Header:
    """Return `header` with time columns of unusual names, if `records` are segments of a recording.

    Otherwise each such row would mean the whole recording. Raise InputError if the columns cannot be told from names.
    """
    audio_column = header.columns.get("audio_filepath")
    if audio_column not in header.names or header.columns.keys() & {"offset", "offset_ms"}:
        return header
    rows = [dict(zip(header.names, cells, strict=False)) for line, cells in records if line > header.line]
    rows = [row for row in rows if row.get(audio_column, "").strip()]
    if len({row[audio_column] for row in rows}) == len(rows):
        return header
    used_names = {name for role, name in header.columns.items() if not role.startswith("end")}
    times = {name: _parse_column(rows, name) for name in header.names if name and name not in used_names}
    pairs = [
        (start, end)
        for start, end in permutations((name for name in times if times[name]), 2)
        if _are_segments([row[audio_column] for row in rows], times[start], times[end])
    ]
    for start, end in pairs:
        names = simplified(start), simplified(end)
        if _START_NAME.search(names[0]) and _END_NAME.search(names[1]) and not _NON_SECONDS_NAME.search(names[0]):
            return header._replace(columns={**header.columns, "offset": start, "end": end})
    if pairs:
        start, end = pairs[0]
        raise InputError(
            f"{path}: several rows have the same audio file, and the columns {start!r} and {end!r} look like times. "
            "Name them start and end for seconds, or start_ms and end_ms; otherwise remove one of them"
        )
    return _resolve_single_time_column(path, header, rows)


def _resolve_single_time_column(path: Path, header: Header, rows: list[dict[str, str]]) -> Header:
    """Return `header` with a column such as `timestamp` as the start. Raise InputError if it holds ranges."""
    name = next((name for name in header.names if simplified(name) in _TIME_NAMES), None)
    if name is None:
        return header
    cells = [row.get(name, "").strip() for row in rows]
    if all(map(_TIME_RANGE.fullmatch, cells)):
        raise InputError(
            f"{path}: several rows have the same audio file, and the column {name!r} holds time ranges such as "
            f"{cells[0]!r}. Split it into the columns start and end"
        )
    starts = _parse_column(rows, name)
    if not starts or starts[0] >= _MAX_FIRST_START_SECONDS or not all(":" in cell for cell in cells):
        return header
    audio_names = [row[header.columns["audio_filepath"]] for row in rows]
    neighbors = pairwise(zip(audio_names, starts, strict=True))
    if all(earlier < later for (first, earlier), (second, later) in neighbors if first == second):
        return header._replace(columns={**header.columns, "offset": name})
    return header


def _resolve_whisper_times(header: Header, records: Sequence[Record]) -> Header:
    """Return `header` with times in milliseconds if `records` are a TSV file of Whisper's, which names no unit."""
    if header.names != ("start", "end", "text"):
        return header
    rows = [cells for line, cells in records if line > header.line and len(cells) > 1]
    if not rows or not all(cells[0].isdecimal() and cells[1].isdecimal() for cells in rows):
        return header
    if median(int(cells[1]) - int(cells[0]) for cells in rows) < _MIN_MILLISECOND_SPAN:
        return header
    names = ("start_ms", "end_ms", "text")
    return Header(header.line, names, find_columns(names))


def _parse_column(rows: list[dict[str, str]], name: str) -> list[float]:
    """Return the column `name` of `rows` in seconds, or an empty list unless every cell is a time."""
    try:
        return [parse_seconds(row.get(name, "")) for row in rows]
    except ValueError:
        return []


def _are_segments(audio_names: list[str], starts: list[float], ends: list[float]) -> bool:
    """Return whether each start is before its end, and both vary within a recording."""
    recording_count = len(set(audio_names))
    for times in (starts, ends):
        if len(set(zip(audio_names, times, strict=True))) == recording_count:
            return False
    return all(start < end for start, end in zip(starts, ends, strict=True))


def _translate_elan_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return `names` with ELAN's time columns in English. ELAN localizes their words, but not their order or units."""
    matches = {name: match for name in names if (match := _ELAN_NOTATION.search(name))}
    words = list(dict.fromkeys(name[: match.start()] for name, match in matches.items()))
    if len(words) != len(_ELAN_TIME_NAMES) or all(map(parse_time_column, matches)):
        return names
    translations = dict(zip(words, _ELAN_TIME_NAMES, strict=True))
    translated = {name: translations[name[: match.start()]] + match[0] for name, match in matches.items()}
    return tuple(translated.get(name, name) for name in names)


def _assign_annotation_column(header: Header) -> Header:
    """Return `header` with a text column, if it is of segments and has one annotation column or one ELAN tier."""
    if "text" in header.columns or not header.columns.keys() & {"offset", "offset_ms"}:
        return header
    if name := next((name for name in header.names if simplified(name) in _ANNOTATION_NAMES), None):
        return header._replace(columns={**header.columns, "text": name})
    if not any(map(_ELAN_TIME_NAME.match, map(simplified, header.names))):
        return header
    other_names = {*map(simplified, header.columns.values()), "", "file", "filepath", "tier"}
    tiers = [name for name in header.names if simplified(name) not in other_names and not parse_time_column(name)]
    return header._replace(columns={**header.columns, "text": tiers[0]}) if len(tiers) == 1 else header


def _select_usual_rows(records: Sequence[Record], width: int) -> list[list[str]]:
    """Return the stripped cells of the `records` that have `width` cells, or nothing unless most have."""
    filled_rows = [cells for _, cells in records if count_filled_cells(cells) and cells[0] != "\\"]
    rows = [[cell.strip() for cell in cells] for cells in filled_rows if len(cells) == width]
    return rows if 2 * len(rows) > len(filled_rows) else []


def _match_known_corpus(path: Path, rows: list[list[str]]) -> tuple[str, ...] | None:
    width = len(rows[0])
    if width == len(_OPENSLR_NAMES) and path.name.lower() == OPENSLR_FILE_NAME:
        return _OPENSLR_NAMES
    if width == len(_FLEURS_NAMES) and all(r[0].isdecimal() and is_audio(r[1]) and r[5].isdecimal() for r in rows):
        return _FLEURS_NAMES
    if width == len(_LJSPEECH_NAMES) and not any(" " in row[0] for row in rows):
        # In corpora that copy LJSpeech's layout, normalization leaves most texts unchanged.
        unchanged_count = sum(bool(row[1]) and row[1].casefold() == row[2].casefold() for row in rows)
        if 2 * unchanged_count >= len(rows) or all(re.fullmatch(r"LJ\d+-\d+", row[0]) for row in rows):
            return ("file_name", *_LJSPEECH_NAMES[1:]) if is_audio(rows[0][0]) else _LJSPEECH_NAMES
    if width == 3 and all(row[0] and not row[1] and row[2] for row in rows):  # OpenSLR's line_index.tsv has two tabs.
        return ("file_name" if is_audio(rows[0][0]) else "id", "", "text")
    return None


def _infer_pair_names(cells: list[str]) -> tuple[str, ...]:
    if is_audio(cells[0]):
        return ("audio_filepath", "text")
    return ("text", "audio_filepath") if is_audio(cells[1]) else ("id", "text")


def _infer_timed_names(rows: list[list[str]]) -> tuple[str, ...] | None:
    """Return the column names of Audacity's labels, of ELAN's default export, or of `file, start, end, text`."""
    columns = list(zip(*rows, strict=True))
    # ELAN adds the annotation file's name and path when it exports several files.
    file_count = sum(all(cell.lower().endswith(".eaf") for cell in column) for column in columns[-2:])
    text_index = len(columns) - file_count - 1
    time_index = text_index
    while time_index > 0 and all(_TIME_CELL.fullmatch(cell) for cell in columns[time_index - 1] if cell):
        if not any(columns[time_index - 1]):
            break
        time_index -= 1
    has_audio_column = time_index == 1 and all(map(is_audio, columns[0]))
    time_names = _infer_time_names(columns[time_index:text_index])
    if time_index > 2 or time_names is None:
        return None
    label_names = ("audio_filepath",) if has_audio_column else ("tier", "speaker")[:time_index]
    return (*label_names, *time_names, "text", *("file_name", "annotation_path")[:file_count])


def _infer_time_names(columns: list[tuple[str, ...]]) -> list[str] | None:
    """Name `columns`, which are the start, the end and perhaps the duration, each in the same list of notations.

    Only the first usable notation gets names. Return None if the values do not agree with that order.
    """
    notations = [_classify_notation(column) for column in columns]
    notation_count = len(set(notations))
    if not columns or notations not in (notations[:notation_count] * 2, notations[:notation_count] * 3):
        return None
    index = next((index for index in range(notation_count) if notations[index] != "time code"), None)
    if index is None:
        return None
    try:
        spans = [
            [parse_seconds(cell) for cell in row]
            for row in zip(*columns[index::notation_count], strict=True)
            if all(row)
        ]
    except ValueError:
        return None
    has_duration = len(columns) == 3 * notation_count
    if not spans or any(span[1] < span[0] for span in spans):
        return None
    if has_duration and any(abs(end - start - duration) > 0.01 for start, end, duration in spans):
        return None
    is_milliseconds = notations[index] == "integer"
    if is_milliseconds and not has_duration:  # Two integers could be anything.
        return None
    names = [""] * len(columns)
    names[index] = "start_ms" if is_milliseconds else "start"
    names[index + notation_count] = "end_ms" if is_milliseconds else "end"
    return names


def _classify_notation(cells: tuple[str, ...]) -> str:
    if any(map(is_time_code, cells)):
        return "time code"
    if any(":" in cell for cell in cells):
        return "clock"
    return "integer" if "".join(cells).isdecimal() else "decimal"
