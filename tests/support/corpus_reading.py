"""Writing small corpora, and reading them back."""

from pathlib import Path

import harken


def write_text_file(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))
    return path


def read_fields(path, *names, **options):
    """Return the attributes `names` of each utterance; by default its audio's name and its text. No row may be bad."""
    rows = list(harken.read_corpus(path, **options))
    assert [str(row) for row in rows if isinstance(row, harken.RowError)] == []
    return [tuple(getattr(u, name) for name in names) if names else (Path(u.audio).name, u.text) for u in rows]


def read_errors(path, **options):
    return [str(row) for row in harken.read_corpus(path, **options) if isinstance(row, harken.RowError)]
