"""Put punctuation into a text, line by line, without changing a word."""

import argparse
import io
import sys
from pathlib import Path
from typing import cast

from harken.files import decode_lines, read_lines
from harken.options import CorpusOptions, Device, choices


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT_FILE", help="lines of any length, or - for standard input")
    parser.add_argument("-m", "--model", required=True, help="a folder from harken train punctuation")
    parser.add_argument("--encoding", default="utf-8", metavar="NAME", help="of the text, such as cp874 or utf-16")
    parser.add_argument("--device", default="auto", choices=choices(Device))


def main(text: str, model: str, encoding: str, device: Device) -> int:
    encoding = CorpusOptions(encoding).encoding
    if text == "-":
        lines = list(decode_lines(cast(io.BufferedReader, sys.stdin.buffer), "standard input", encoding))
    else:
        lines = list(read_lines(Path(text), encoding))
    from harken.recognize.punctuating import punctuate

    for line in punctuate(lines, model, device):
        print(line)
    return 0
