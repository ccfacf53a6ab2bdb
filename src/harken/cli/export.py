"""Write a model for other programs."""

import argparse
from typing import Any

from harken.cli.arguments import add_options
from harken.options import ExportOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a short name, a Hugging Face id, a folder or a .nemo file")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the directory to write")
    add_options(parser, ExportOptions)


def main(**options: Any) -> int:
    from harken.exporting.api import export

    print(export(**options))
    return 0
