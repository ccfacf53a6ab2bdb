"""Writes search settings into a model directory under the output policy, without losing what it already stores."""

import json
from collections.abc import Collection, Iterable
from itertools import zip_longest
from pathlib import Path
from typing import Any

from harken.files import read_lines
from harken.output_policy import OutputGuard
from harken.search import sources


class SettingsWriter:
    """Updates search.json and the files that it names. The caller holds the lock of `directory`.

    Entries that are not updated stay. Adding entries to a search.json from elsewhere loses nothing, so that needs no
    `overwrite`; changing one of its entries, or replacing a file from elsewhere, does.
    """

    def __init__(self, directory: Path, *, overwrite: bool) -> None:
        self._directory = directory
        self._guard = OutputGuard(overwrite=overwrite)
        self._settings_path = directory / sources.SETTINGS

    def check_writable(self, settings: dict[str, Any], swept_names: Collection[str] = ()) -> None:
        """Raise OutputError unless `settings`, and any values for `swept_names`, may be stored."""
        previous = sources.read_stored(self._directory)
        changed_files = self._find_changed_files(settings)
        for name in changed_files:
            self._guard.check_replaceable(self._directory / sources.FILES[name])
        changed_values = [name for name in settings.keys() - sources.FILES if settings[name] != previous.get(name)]
        if previous.keys() & {*changed_files, *changed_values, *swept_names}:
            self._guard.check_replaceable(self._settings_path)

    def write(self, settings: dict[str, Any]) -> None:
        """Store `settings`, which are fields of `SearchOptions`. Each file that they name is copied."""
        self.check_writable(settings)
        entries = json.loads(self._settings_path.read_bytes()) if self._settings_path.is_file() else {}
        if entries.get("search") == "greedy":
            del entries["search"]
        for name in self._find_changed_files(settings):
            self._guard.write_lines(self._directory / sources.FILES[name], _read_source(settings[name]))
            entries[name] = sources.FILES[name]
        for name, value in settings.items():
            entries[name] = entries.get(name, sources.FILES[name]) if name in sources.FILES else value
        text = json.dumps(entries | {"format_version": sources.FORMAT_VERSION}, indent=2, ensure_ascii=False)
        OutputGuard(overwrite=True).write_lines(self._settings_path, [text])

    def _find_changed_files(self, settings: dict[str, Any]) -> list[str]:
        """Return the options in `settings` whose content differs from what the directory has for them."""
        previous = sources.read_stored(self._directory)
        changed_names = []
        for name in settings.keys() & sources.FILES:
            current = previous.get(name, str(self._directory / sources.FILES[name]))
            if not _have_same_lines(settings[name], current):
                changed_names.append(name)
        return changed_names


def _read_source(source: str | tuple[str, ...]) -> Iterable[str]:
    return source if isinstance(source, tuple) else read_lines(Path(source), None)


def _have_same_lines(source: str | tuple[str, ...], current: str | tuple[str, ...]) -> bool:
    if isinstance(current, str) and not Path(current).is_file():
        return False
    return source == current or all(new == old for new, old in zip_longest(_read_source(source), _read_source(current)))
