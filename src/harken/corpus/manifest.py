"""JSON manifests: NeMo's lines, and the larger documents that Lhotse and GigaSpeech use."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import webencodings

from harken.corpus.columns import find_columns
from harken.corpus.rows import Row, Rows
from harken.errors import InputError, RowError
from harken.files import open_bytes, read_lines
from harken.options import CorpusOptions

SUFFIXES = (".jsonl", ".json", ".ndjson")


def read_manifest(path: Path, options: CorpusOptions) -> Rows:
    """One object a line, an array of objects, or a single object."""
    start = read_start(path).replace(" ", "").lstrip()
    found: Iterator[tuple[int, Any]]
    if start.startswith(("[", "{\n", "{\r")):
        found = enumerate(items(path, "item" if start[0] == "[" else "", options.encoding), 1)
    else:
        found = _lines(path, options.encoding)
    chosen = options.chosen_columns
    for line, fields in found:
        if isinstance(fields, dict):
            yield Row(path, line, fields, find_columns(tuple(fields), chosen))
        else:
            cause = f"is not JSON: {fields}" if isinstance(fields, Exception) else "is not a JSON object"
            yield RowError(str(path), line, "broken line", cause)


def read_start(path: Path) -> str:
    """Return the first few thousand characters of `path`, from which its JSON structure can be told."""
    text: str = webencodings.decode(_read_head(path), "utf-8")[0]
    return text.replace("\0", "")  # Without a byte-order mark, UTF-16 has these between its ASCII characters.


def _read_head(path: Path) -> bytes:
    try:
        with open_bytes(path) as file:
            return file.read(4096)
    except (OSError, EOFError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _lines(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except json.JSONDecodeError as error:
                yield number, ValueError(f"{error.msg.removesuffix(' at')} at column {error.colno}")
            except (ValueError, RecursionError) as error:
                yield number, error


def items(path: Path, prefix: str, encoding: str) -> Iterator[Any]:
    """Yield the values at `prefix` of a JSON document that may be larger than memory."""
    import ijson

    try:
        with open_bytes(path) as file:
            head = file.peek(3)[:3]
            # A document may be one long line, so UTF-8 is not read by lines.
            is_utf8 = encoding == "utf-8" and webencodings.decode(head, "utf-8")[1].name == "utf-8"
            if head == codecs.BOM_UTF8:
                file.read(len(head))
            source = file if is_utf8 else ijson.from_iter(f"{line}\n".encode() for line in read_lines(path, encoding))
            yield from ijson.items(source, prefix, use_float=True, multiple_values=True)
    except (ijson.JSONError, ValueError, EOFError) as error:
        raise InputError(f"{path}: is not JSON: {str(error).splitlines()[0]}") from error


def as_line(fields: dict[str, Any]) -> str:
    return _encode(fields)


_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
