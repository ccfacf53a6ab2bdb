"""Sheets as people save them: CSV, TSV, Excel, OpenDocument and Parquet."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from harken.corpus.columns import find_column
from harken.corpus.delimited import records
from harken.corpus.headers import (
    Header,
    Record,
    count_filled_cells,
    find_header,
    infer_header,
    is_known_corpus,
    resolve_unknown_times,
)
from harken.corpus.parquet import read_parquet
from harken.corpus.rows import Row, Rows, is_audio
from harken.errors import InputError, RowError
from harken.files import extension, read_lines
from harken.options import CorpusOptions

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".psv", ".parquet", *WORKBOOKS)
_PREAMBLE = 30  # Rows that may stand above the header.
_DELIMITERS = "\t|;,"
_ANNOTATION_SUFFIX = re.compile(r"\.(eaf|textgrid)$", re.I)


class MissingHeaderError(InputError):
    """A sheet's columns can be neither found by name nor inferred."""


def read_sheet(path: Path, options: CorpusOptions) -> Rows:
    if extension(path) in WORKBOOKS:
        return _read_workbook(path, options)
    return read_parquet(path, options) if extension(path) == ".parquet" else _read_text(path, options)


def has_header(path: Path, options: CorpusOptions) -> bool:
    """Return whether a text file, whatever its extension, is a table with at least two known columns.

    A sentence may list such names between commas, so the lines after it must also look like that table's rows.
    """
    top = _top(read_lines(path, options.encoding))
    for delimiter in _DELIMITERS:
        top_records = list(records(top, delimiter))
        header = find_header(top_records, options, min_role_count=2)
        if header and (
            delimiter == "\t" or _has_table_rows(header, top_records, delimiter + " " in top[header.line - 1])
        ):
            return True
        if delimiter in "\t|" and is_known_corpus(path, top_records):
            return True
    return False


def is_segment_table(path: Path, options: CorpusOptions) -> bool:
    """Return whether a text file is a tab-separated table with start and end times, as ELAN and Audacity export."""
    top = _top(read_lines(path, options.encoding))
    if not any("\t" in line for line in top):
        return False
    top_records = list(records(top, "\t"))
    header = find_header(top_records, options, min_role_count=2) or infer_header(path, top_records, options)
    return header is not None and {"offset", "end"} <= {role.removesuffix("_ms") for role in header.columns}


def list_first_cells(path: Path, options: CorpusOptions) -> list[str]:
    """Return the cells of a text file's first line, split at every usual delimiter."""
    first_line = next((line for line in read_lines(path, options.encoding) if line.strip()), "")
    return [cell.strip(' "') for cell in re.split(f"[{_DELIMITERS}]", first_line)]


def _has_table_rows(header: Header, top_records: Sequence[Record], is_spaced: bool) -> bool:
    """Return whether `header` and the records after it are a table and not prose.

    `is_spaced` says that the header has a space after a delimiter, as a sentence would.
    """
    is_all_known = all(name in header.columns.values() for name in header.names if name)
    is_sentence = bool(re.search(r"\w[.?!]\W*$", header.names[-1])) and len(header.names[-1].split()) > 1
    rows = [cells for line, cells in top_records if line > header.line and count_filled_cells(cells)]
    if not rows:
        return is_all_known and not is_spaced
    key_name = header.columns.get("audio_filepath") or header.columns.get("id")
    if key_name is None:
        full_width_count = sum(len(cells) >= len(header.names) for cells in rows)
        return (is_all_known or not is_spaced) and 2 * full_width_count > len(rows)
    key_index = header.names.index(key_name)
    keys = [cells[key_index].strip() for cells in rows if len(cells) > max(key_index, 1)]
    if is_sentence:
        return 2 * sum(map(is_audio, keys)) > len(rows)
    # After a spaced header, a single word is not evidence enough.
    key_pattern = r"\S*[\d_/\\]\S*" if is_spaced else r".+"
    return 2 * sum(is_audio(key) or bool(re.fullmatch(key_pattern, key)) for key in keys) > len(rows)


def _top(lines: Iterator[str]) -> list[str]:
    top, filled = [], 0
    for line in lines:
        top.append(line)
        if (filled := filled + bool(line.strip(" \t,;"))) > _PREAMBLE:
            break
    return top


def _read_text(path: Path, options: CorpusOptions) -> Rows:
    lines = read_lines(path, options.encoding)
    top = _top(lines)
    tries = {delimiter: list(records(top, delimiter)) for delimiter in _DELIMITERS}
    headers = {delimiter: find_header(found, options) for delimiter, found in tries.items()}
    if not any(headers.values()):
        headers = {delimiter: infer_header(path, found, options) for delimiter, found in tries.items()}
    found = [(header, delimiter) for delimiter, header in headers.items() if header]
    if not found:
        if any(line.strip() for line in top):
            raise _no_header(path, next(line for line in top if line.strip()))
        return
    header, delimiter = max(found, key=lambda pair: (len(pair[0].columns), len(pair[0].names) > 1))
    # Common Voice does not quote its cells, and people do not quote lists of ids and texts.
    bare = delimiter != "," and ("client_id" in header.names or not header.line)
    header = resolve_unknown_times(path, header, tries[delimiter])
    yield from _rows(path, header, records(chain(top, lines), delimiter, bare))


def _read_workbook(path: Path, options: CorpusOptions) -> Rows:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = {}
        for name in (sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible):
            cells = _unmerged(book.get_sheet_by_name(name, load_merged_cells=extension(path) != ".ods"))
            filled = ((line, list(map(_text, row))) for line, row in cells if any(cell != "" for cell in row))
            sheets[name] = list(islice(filled, _PREAMBLE)), filled
    except (CalamineError, OSError) as error:
        raise InputError(
            f"{path}: cannot be read as a workbook: {getattr(error, 'strerror', None) or error}"
        ) from error
    headers = {name: header for name, (top, _) in sheets.items() if (header := find_header(top, options))}
    headers = headers or {name: h for name, (top, _) in sheets.items() if (h := infer_header(path, top, options))}
    if not headers:
        raise _no_header(path, next((", ".join(top[0][1]) for top, _ in sheets.values() if top), ""))
    # A sheet of notes or of speakers may have a known column too.
    complete = {name: h for name, h in headers.items() if "text" in h.columns} or headers
    for name, header in complete.items():
        for row in _rows(path, resolve_unknown_times(path, header, sheets[name][0]), chain(*sheets[name])):
            if len(complete) > 1 and isinstance(row, Row):
                row.fields.setdefault("subset", name)
            yield row


def _unmerged(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """Numbered rows. A cell that is merged downwards, as a speaker's often is, counts in each of its rows."""
    merged, previous = defaultdict(list), list[Any]()
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in range(top + 1, min(bottom, sheet.total_height) + 1):
            merged[row].append(column - sheet.start[1])
    for number, cells in enumerate(sheet.iter_rows() if sheet.height else ()):
        for column in merged[number] if any(cell != "" for cell in cells) else ():
            if 0 <= column < min(len(cells), len(previous)):
                cells[column] = previous[column]
        previous = cells
        yield number + 1, cells


def _text(cell: Any) -> str:
    if hasattr(cell, "total_seconds"):
        cell = cell.total_seconds()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _no_header(path: Path, first: str) -> InputError:
    return MissingHeaderError(
        f"{path}: has no header with known columns, such as file_name and text; it starts {first!r:.100}. "
        "Name or number them with --audio-column and --text-column"
    )


def _rows(path: Path, header: Header, found: Iterator[Record]) -> Rows:
    names, columns = list(header.names), header.columns
    for name in columns.values():
        if names.count(name) > 1:
            raise InputError(f"{path}:{header.line}: two columns are named {name!r}")
    kept = [(i, name if names.index(name) == i else f"{name} ({i + 1})") for i, name in enumerate(names) if name]
    width = kept[-1][0] + 1
    is_segmented = bool(columns.keys() & {"offset", "offset_ms"})
    tier_column = find_column(names, "tier") if is_segmented else None
    tiers_by_span: dict[tuple[object, ...], str] = {}
    for line, cells in found:
        if is_segmented and cells[0] == "\\":  # Audacity's frequency range of the label above.
            continue
        if line <= header.line or not "".join(cells).strip() or (header.line and cells == names):
            continue
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        if len(cells) > len(names) and count_filled_cells(cells[width:]):
            cause = f"has {len(cells)} cells, not {width}; put quotes around text that holds the separator"
            yield RowError(str(path), line, "broken line", cause)
            continue
        row = Row(path, line, {name: cells[i] for i, name in kept}, columns)
        if is_segmented and "audio_filepath" in columns:  # ELAN and Praat name the annotation file, not the recording.
            row.fields[columns["audio_filepath"]] = _ANNOTATION_SUFFIX.sub("", row.fields[columns["audio_filepath"]])
        yield _check_tier(row, tier_column, tiers_by_span) if tier_column else row


def _check_tier(row: Row, tier_column: str, tiers_by_span: dict[tuple[object, ...], str]) -> Row | RowError:
    """Return `row`, or an error if another tier has the same span, as a translation does. Update `tiers_by_span`."""
    tier = row.fields[tier_column]
    span = (row.audio, *(row.fields.get(row.get_time_column(role) or "") for role in ("offset", "end")))
    first_tier = tiers_by_span.setdefault(span, tier)
    if first_tier != tier:
        cause = f"the tiers {first_tier!r} and {tier!r} both annotate this span; export only the transcript's tiers"
        return row.error("duplicate audio", cause)
    return row
