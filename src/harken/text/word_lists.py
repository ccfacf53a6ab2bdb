"""Finds the title and the header of a word list, which may have been typed by hand or saved from a spreadsheet."""

import csv
import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from harken.errors import InputError
from harken.files import extension, read_lines

WORD_COLUMNS = frozenset(
    """word term phrase name text entry hotword keyword keyterm keyphrase vocabulary headword lemma lexeme grapheme
    orthography spelling wort begriff mot terme palabra término palavra parola woord kata слово คำ คำศัพท์ শব্দ 词 词语
    热词 単語 단어""".split()
)
WEIGHT_COLUMNS = frozenset("weight boost score bonus priority probability prob count frequency freq".split())
_OTHER_COLUMNS = WEIGHT_COLUMNS | set("id no # category type note comment language description definition".split())
_UNAMBIGUOUS_COLUMNS = ("hotword", "keyword", "keyterm", "keyphrase")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DECORATION = re.compile(r"sep=.|```\w*|[-=_*~]{3,}")
_PHONES = re.compile(r"\S{1,4}( \S{1,4})+")
_TITLE = re.compile(r"(.* )?(hot ?words|key ?words|glossary|vocabulary|lexicon|word ?list)\b.*|.*:", re.IGNORECASE)
_PREVIEW_LINE_COUNT = 30
_MAX_TITLE_LINE_COUNT = 5

type NumberedLines = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class WordList:
    path: Path
    lines: NumberedLines
    """The lines after any title and header, with their line numbers."""
    columns: list[str]
    """The normalized column names; empty if there is no header."""
    delimiter: str

    @property
    def is_spreadsheet(self) -> bool:
        return _is_spreadsheet(self.path)

    def read_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the cells of each row that is not empty, padded to the number of `columns`."""
        first = next(self.lines, (0, ""))
        lines = (f"{line}\n" for _, line in chain([first], self.lines))
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                cells = [" ".join(cell.split()) for cell in row]
                if any(cells):
                    yield first[0] + reader.line_num - 1, cells + [""] * (len(self.columns) - len(cells))
        except csv.Error as error:
            line_number = first[0] + reader.line_num - 1
            raise InputError(f"{self.path}:{line_number}: is not valid CSV; check its quotes ({error})") from error


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def open_word_list(path: Path, encoding: str | None, value_columns: Collection[str] = ()) -> WordList:
    """Read `path` up to its first entry. `value_columns` are further column names that mark a header."""
    numbered_lines = enumerate(read_lines(path, encoding), 1)
    lines = ((number, "" if _DECORATION.fullmatch(line.strip()) else line) for number, line in numbered_lines)
    preview = list(islice(lines, _PREVIEW_LINE_COUNT))
    delimiter = max(",;\t", key=lambda candidate: sum(len(_split_cells(line, candidate)) > 1 for _, line in preview))
    rows = [_split_cells(line, delimiter) for _, line in preview]
    known_columns = {*WORD_COLUMNS, *_OTHER_COLUMNS, *value_columns}
    columns: list[str] = []
    start = _count_title_rows(rows) if _is_spreadsheet(path) else 0
    for index, row in enumerate(rows):
        names = [_normalize_column_name(cell, known_columns, _count_cells(row)) for cell in row]
        if _is_named_header(names, rows[:index], known_columns, _is_spreadsheet(path)):
            columns, start = names, index + 1
            break
        if _is_spreadsheet(path) and _is_header_of_numbers(row, rows[index + 1 :]):
            columns, start = names, index + 1
            break
    # In a list of one column, a title cannot be told from an entry with certainty.
    titles = [row[0] for row in rows[: start - 1] if any(row)] if _count_cells(columns) == 1 else []
    if not start and len(rows) > 1 and _is_title(rows[0]):
        start, titles = 1, rows[0][:1]
    if titles:
        logging.getLogger("harken").warning("%s: %s was taken for a title", path, " / ".join(map(repr, titles)))
    return WordList(path, chain(preview[start:], lines), columns, delimiter)


def _is_spreadsheet(path: Path) -> bool:
    return extension(path) in (".csv", ".tsv")


def _split_cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _count_cells(row: list[str]) -> int:
    return sum(map(bool, row))


def _normalize_column_name(cell: str, known_columns: Collection[str], column_count: int) -> str:
    """Return `hotword` for `Hot words:` and, in a table of several columns, `name` for `Product name`."""
    words = re.findall(r"[^\s_:()-]+", cell.casefold())
    names = ["".join(words)]
    if column_count > 1 and words and words[-1] != "word":  # `Microsoft Word` is an entry.
        names.append(words[-1])
    for name in names:
        for singular in (name, name.removesuffix("s")):
            if singular in known_columns:
                return singular
    return cell.casefold()


def _is_named_header(
    names: list[str], earlier_rows: list[list[str]], known_columns: Collection[str], is_spreadsheet: bool
) -> bool:
    names = [name for name in names if name]
    title_rows = [row for row in earlier_rows if any(row)]
    if WORD_COLUMNS.isdisjoint(names) or any(map(is_number, names)) or len(title_rows) > _MAX_TITLE_LINE_COUNT:
        return False
    starts_block = not title_rows or not any(earlier_rows[-1])
    if len(names) == 1:  # `Name` or `Text` may well be an entry of a typed list.
        follows_title = len(title_rows) == 1 and " " in title_rows[0][0]
        return (is_spreadsheet or names[0] in _UNAMBIGUOUS_COLUMNS) and (starts_block or follows_title)
    if any(_PHONES.fullmatch(name) for name in names):  # The lexicon entry of `word`.
        return False
    is_first_wide_row = all(_count_cells(row) == 1 for row in title_rows)
    return all(name in known_columns for name in names) or (is_spreadsheet and (starts_block or is_first_wide_row))


def _is_header_of_numbers(row: list[str], later_rows: list[list[str]]) -> bool:
    """Return whether `row` has text above a column of numbers, as a header in any language has above weights."""
    later_rows = [later_row for later_row in later_rows if any(later_row)]
    if _count_cells(row) < 2 or any(map(is_number, row)) or not later_rows:
        return False
    return any(
        cell and all(index < len(later_row) and is_number(later_row[index]) for later_row in later_rows)
        for index, cell in enumerate(row)
    )


def _is_title(row: list[str]) -> bool:
    """Return whether `row` is one cell that names the list, as `Hotwords for March` or `Names:` do."""
    if _count_cells(row) != 1 or row[0].startswith(("#", ";;")) or _PHONES.fullmatch(row[0].partition(" ")[2].strip()):
        return False
    return _TITLE.fullmatch(row[0]) is not None and not row[0].isalpha()


def _count_title_rows(rows: list[list[str]]) -> int:
    """Return the number of rows of one cell that an empty row separates from a table of several columns."""
    first_wide_index = next((index for index, row in enumerate(rows) if _count_cells(row) > 1), 0)
    is_table = all(_count_cells(row) != 1 for row in rows[first_wide_index:])
    is_separated = first_wide_index > 0 and not any(rows[first_wide_index - 1])
    return first_wide_index if is_table and is_separated else 0
