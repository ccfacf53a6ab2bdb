"""Checksums and version checks for the files of a run."""

import hashlib
import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harken.errors import HarkenError
from harken.files import write_lines

FORMAT_VERSION = 2
"""Of run.json and the checkpoint. Version 1 has no checksums, and stores the corpus in the run's directory."""
_DIGEST_LENGTH = 24


def digest(items: Iterable[object]) -> str:
    """Return a hash of the representations of `items`."""
    hasher = hashlib.sha256()
    for item in items:
        hasher.update(ascii(item).encode())
    return hasher.hexdigest()[:_DIGEST_LENGTH]


def write_checked_json(path: Path, values: dict[str, Any]) -> None:
    """Write `values` as a JSON object, with their checksum under the key `checksum`."""
    write_lines(path, [json.dumps(values | {"checksum": digest([json.dumps(values)])}, indent=2)])


def read_checked_json(path: Path, required_keys: Iterable[str]) -> dict[str, Any] | None:
    """Return the values that `write_checked_json` wrote, or None if `path` is missing or damaged.

    A file of format 1 has no checksum, so it only needs `required_keys`.
    """
    try:
        values = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return None
    if not isinstance(values, dict):
        return None
    version = values.get("format_version", 1)
    if not isinstance(version, int):
        return None
    if version > FORMAT_VERSION:
        raise HarkenError(f"{path}: was written by a later harken; upgrade to resume the run")
    checksum = values.pop("checksum", None)
    has_checksum = checksum is not None or version > 1
    if has_checksum and checksum != digest([json.dumps(values)]):
        return None
    return values if values.keys() >= set(required_keys) else None


def report_damage(path: Path, recovery: str) -> None:
    """Log that `path` is damaged or missing, and the `recovery` action."""
    logging.getLogger("harken").warning("%s: is %s; %s", path, "damaged" if path.exists() else "missing", recovery)
