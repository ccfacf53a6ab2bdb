"""Upgrading the journals of harken 0.1.0, whose entries have each recording's absolute path as their `source`.

An upgraded entry proves that its output is unedited and which recording it is of. It has no `key`, so the recording
is transcribed again: those journals also list degraded and stale results as finished.
"""

import json
from pathlib import Path

from harken.output_policy import JOURNAL_NAME, Journal, JournalEntry, OutputGuard, hash_bytes
from harken.recognize.resume import hash_location


def upgrade_directory_journal(directory: Path, guard: OutputGuard) -> None:
    """Move each old entry of `directory`'s journal to the journal beside its file. The caller holds the lock."""
    journal = Journal(directory / JOURNAL_NAME)
    old_entries = [entry for entry in journal.read_entries() if "source" in entry]
    if not old_entries:
        return
    for entry in old_entries:
        path = directory / entry["file"]
        if ".." not in Path(entry["file"]).parts and path.is_relative_to(directory) and path.is_file():
            guard.record_content(path, entry["digest"], location=_get_location(entry, path))
    journal.replace_entries([entry for entry in journal.read_entries() if "source" not in entry])


def upgrade_part_journal(journal: Journal, path: Path, guard: OutputGuard) -> None:
    """Upgrade the `journal` of the parts of the file `path`, and record that file if they prove it unedited."""
    entries = journal.read_entries()
    old_entries = [entry for entry in entries if "source" in entry]
    if not old_entries:
        return
    if path.is_file():
        content = path.read_bytes()
        if _is_unedited(content, [entry for entry in old_entries if "span" in entry]):
            guard.record_content(path, hash_bytes(content))
    for entry in old_entries:
        entry["location"] = _get_location(entry, path)
        del entry["source"], entry["key"]
    journal.replace_entries(entries)


def _get_location(entry: JournalEntry, path: Path) -> str | None:
    is_pipe = entry["key"] is None
    return None if is_pipe else hash_location(entry["source"], path.resolve().parent)


def _is_unedited(content: bytes, span_entries: list[JournalEntry]) -> bool:
    """Return whether `content` consists of the recorded spans and the rows of failed inputs, which have no entry."""
    unrecorded_lines = []
    position = 0
    for entry in span_entries:
        start, end = entry["span"]
        if hash_bytes(content[start:end]) != entry["digest"]:
            return False
        unrecorded_lines += content[position:start].splitlines()
        position = end
    unrecorded_lines += content[position:].splitlines()
    return bool(span_entries) and all(map(_is_failed_row, unrecorded_lines))


def _is_failed_row(line: bytes) -> bool:
    try:
        row = json.loads(line)
    except ValueError:
        return False
    return isinstance(row, dict) and row.get("pred_text") == "" and "error" in row
