"""Flags made from the dataclasses in `harken.options`, and those that several commands share."""

import argparse
import glob
import os
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

from harken.options import CorpusOptions, Options, choices

_SHELL_EXPANDS_WILDCARDS = os.name != "nt"


def add_options(parser: argparse._ActionsContainer, *groups: type[Options]) -> None:
    """The fields that each group declares itself, without those that it inherits."""
    for declared in (f for group in groups for f in fields(group) if f.name in group.__annotations__):
        about, allowed = declared.metadata, choices(declared.type)
        flags = [*filter(None, [about["short"]]), "--" + declared.name.replace("_", "-")]
        settings: dict[str, Any] = {"default": declared.default, "metavar": about["metavar"]}
        if declared.type is bool:
            settings = {"action": "store_true"}
        elif allowed:
            settings |= {"type": str.lower, "choices": allowed}
        elif declared.default == ():
            settings |= {"action": "append", "default": []}
        else:
            settings |= {"type": (get_args(declared.type) or [declared.type])[0]}
        parser.add_argument(*flags, help=about["help"], **settings)


def add_corpus(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", help="a manifest, a sheet or a corpus folder")
    add_options(parser.add_argument_group("reading a corpus"), CorpusOptions)


def add_report_options(parser: argparse.ArgumentParser, page: bool = True) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    if page:
        parser.add_argument("--report", type=Path, metavar="FILE.html", help="also write a page, with plots and audio")


def expand_wildcards(paths: list[str]) -> list[str]:
    """Expand `*` and `?` in `paths` on Windows, whose shells do not. A pattern without a match is left as it is."""
    if _SHELL_EXPANDS_WILDCARDS:
        return paths
    expanded_paths = []
    for path in paths:
        pattern = path.replace("[", "[[]")  # Brackets are ordinary characters on Windows.
        matches = sorted(glob.glob(pattern)) if "*" in path or "?" in path else []
        expanded_paths += matches or [path]
    return expanded_paths
