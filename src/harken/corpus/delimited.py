"""Cells from lines of CSV or TSV, where a quote may be markup or just text."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator

from harken.corpus.rows import is_audio

_LONGEST_CELL = 200  # Lines.
_QUOTED = re.compile(r'\s*"((?:[^"]|"")*+)"\s*')
csv.field_size_limit(2**30)  # A cell may hold the transcript of hours.


def records(lines: Iterable[str], delimiter: str, bare: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line number, and its cells. If `bare`, a quoted cell keeps its quotes unless it doubles some.

    Python's reader alone lets a quote that is never closed swallow the rows after it.
    """
    source, ahead = enumerate(lines, 1), deque[tuple[int, str]]()
    while item := ahead.popleft() if ahead else next(source, None):
        number, line = item
        if '"' not in line or (bare and '""' not in line):
            plain = line.split(delimiter)
            yield number, [cell.lstrip(" ") for cell in plain] if delimiter + " " in line else plain
            continue
        cells = _parse(line, delimiter)
        if cells is None and line.count('"') % 2:
            cells = _continued(line, delimiter, source, ahead)
        yield number, cells or [_unquoted(cell) for cell in line.split(delimiter)]


def _parse(text: str, delimiter: str) -> list[str] | None:
    try:
        cells = next(csv.reader([text], delimiter=delimiter, strict=True, skipinitialspace=True))
    except csv.Error:
        return None
    return None if delimiter == "\t" and any("\t" in cell for cell in cells) else cells


def _continued(
    text: str, delimiter: str, source: Iterator[tuple[int, str]], ahead: deque[tuple[int, str]]
) -> list[str] | None:
    """The record, if its open quote closes on a later line and no line on the way is a row of its own."""
    for count in range(_LONGEST_CELL):
        if count == len(ahead):
            if not (item := next(source, None)):
                break
            ahead.append(item)
        line = ahead[count][1]
        text += "\n" + line
        if any(is_audio(cell.strip()) for cell in line.partition('"')[0].split(delimiter)):
            break
        if line.count('"') % 2 and not text.count('"') % 2:
            if cells := _parse(text, delimiter):
                for _ in range(count + 1):
                    ahead.popleft()
            return cells
    return None


def _unquoted(cell: str) -> str:
    return match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell
