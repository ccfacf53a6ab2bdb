"""Serve a model: OpenAI's audio API, a WebSocket for live speech, and a page."""

import argparse
from typing import Any

from harken.cli.arguments import add_options
from harken.options import ModelOptions, SearchOptions, ServeOptions, TranscribeOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser, ServeOptions, ModelOptions)
    add_options(parser.add_argument_group("defaults for each request"), TranscribeOptions, SearchOptions)


def main(**options: Any) -> int:
    from harken.server import serve

    serve(**options)
    return 0
