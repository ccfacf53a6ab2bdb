"""The command line. Each command is a module with `add_arguments` and `main`."""

import argparse
import gc
import io
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module

from harken import __version__
from harken.cli.terminal import Messages, say
from harken.errors import HarkenError, UsageError

_SUMMARY = "Speech recognition, from recordings to timed text."
type _Menu = Mapping[str, str | _Menu]
COMMANDS: _Menu = {
    "transcribe": "turn recordings into timed text",
    "align": "find the times of a text that you already have",
    "serve": "serve a model to applications and browsers",
    "score": "compare a system's output with references",
    "train": "train a model from a recipe",
    "punctuate": "put punctuation into a text",
    "export": "write a model for transformers or ONNX Runtime",
    "lm": "estimate a language model from text",
    "tune": "find the best search settings on a dev set",
    "models": "list the models that have short names",
    "data": {
        "check": "say what a corpus holds, and list every bad row",
        "convert": "write a corpus as JSONL, for Kaldi or for Lhotse",
        "filter": "list or drop the rows that a model hears differently",
        "split": "make train, dev and test sets that do not leak",
    },
}


def _choose(arguments: Sequence[str], menu: _Menu, chosen: tuple[str, ...] = ()) -> tuple[str, ...]:
    """The words that name a command."""
    parser = argparse.ArgumentParser(" ".join(["harken", *chosen]), description=None if chosen else _SUMMARY)
    parser.add_argument("--version", action="version", version=f"harken {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, entry in menu.items():
        commands.add_parser(name, help=entry if isinstance(entry, str) else f"{', '.join(entry)}: work on a corpus")
    name = parser.parse_args(arguments[:1]).command
    entry = menu[name]
    return (*chosen, name) if isinstance(entry, str) else _choose(arguments[1:], entry, (*chosen, name))


def main(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
    words = _choose(arguments, COMMANDS)
    command = import_module(f"harken.cli.{'_'.join(words)}")
    parser = argparse.ArgumentParser(" ".join(["harken", *words]), description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    logging.getLogger("harken").handlers = [Messages()]
    logging.getLogger("harken").setLevel(logging.INFO)
    try:
        return int(command.main(**vars(parser.parse_intermixed_args(arguments[len(words) :]))))
    except HarkenError as error:
        for message in error.messages:
            say(message)
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130


def run() -> None:
    """The `harken` program."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Collecting garbage while PyTorch is imported, and dismantling it afterwards, would double a short job's time.
    gc.set_threshold(500_000)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch then asks Linux for large pages: far fewer faults.
    status = main(sys.argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
