"""`harken transcribe - --live`: raw audio from standard input, and text as it is spoken."""

import json
import os
import queue
import shutil
import signal
import sys
import threading
from typing import Any

from harken.audio import SAMPLE_RATE
from harken.cli.terminal import say
from harken.errors import InputError, UsageError
from harken.options import CorpusOptions, ModelOptions, TranscribeOptions
from harken.options.output import list_changed_flags
from harken.text.display import printable, width

_HEADERS = (b"RIFF", b"OggS", b"fLaC", b"ID3", b"\x1a\x45\xdf\xa3")
_BLOCK, _BACKLOG = 2**15, 2000


def transcribe_live(inputs: list[str], sample_rate: int | None, options: dict[str, Any]) -> int:
    if inputs != ["-"] or options["output"] not in (None, "-") or options["format"] not in (None, "txt", "jsonl"):
        raise UsageError("--live reads standard input, named -, and prints txt or jsonl")
    unsupported_flags = [f"--{name}" for name in ("ray", "track", "overwrite") if options[name]]
    unsupported_flags += list_changed_flags(CorpusOptions.take(options))
    if unsupported_flags:
        raise UsageError(f"--live cannot be combined with {', '.join(unsupported_flags)}")
    if sample_rate is None:
        sample_rate = SAMPLE_RATE
    if sys.stdin.isatty():
        raise UsageError("pipe raw audio in, as from: arecord -q -t raw -f S16_LE -r 16000")
    as_json, blocks = options["format"] == "jsonl", queue.Queue[bytes](_BACKLOG)
    interrupted = threading.Event()
    threading.Thread(
        target=_read, args=[blocks, interrupted], daemon=True
    ).start()  # A microphone does not wait for the model.
    from harken.recognize.formats import get_provenance, update_as_dict
    from harken.recognize.recognizer import Recognizer

    stream = Recognizer(ModelOptions.take(options)).stream(sample_rate, **vars(TranscribeOptions.take(options)))
    is_first, is_over = True, False

    def stop_listening(*_: object) -> None:  # Ctrl-C is how one stops speaking. A second one does not wait.
        interrupted.set()
        signal.signal(signal.SIGINT, previous)

    previous = signal.signal(signal.SIGINT, stop_listening)
    try:
        while not is_over:
            data, is_over = _next(blocks, interrupted)
            if is_first and data.startswith(_HEADERS):
                raise InputError("standard input: is an audio file; --live takes raw 16-bit mono samples")
            is_first = is_first and not data
            for update in [*stream.push(data), *(stream.finish() if is_over else [])]:
                for warning in update.warnings:
                    _show("", final=False)  # Clear the partial text from the terminal's last line.
                    say(f"standard input: {warning}")
                if as_json:
                    message = update_as_dict(update.words, update.final) | get_provenance(update)
                    print(json.dumps(message, ensure_ascii=False), flush=True)
                else:
                    _show(update.text, update.final)
    finally:
        signal.signal(signal.SIGINT, previous)
    return 0


def _read(blocks: queue.Queue[bytes], interrupted: threading.Event) -> None:
    try:
        while not interrupted.is_set() and (block := os.read(sys.stdin.fileno(), _BLOCK)):
            blocks.put(block)
    finally:
        blocks.put(b"")


def _next(blocks: queue.Queue[bytes], interrupted: threading.Event) -> tuple[bytes, bool]:
    """What has piled up, and whether that is the end."""
    parts = list[bytes]()
    try:
        while len(parts) < 64 and parts[-1:] != [b""]:
            parts.append(blocks.get(timeout=0 if parts else 0.1))
    except queue.Empty:
        pass
    return b"".join(parts), parts[-1:] == [b""] or (interrupted.is_set() and blocks.empty())


def _show(text: str, final: bool) -> None:
    """On a terminal, partial text stands on the last line until it is replaced."""
    if sys.stdout.isatty():
        tail, room = "" if final else printable(text), shutil.get_terminal_size().columns - 1
        while width(tail) > room:
            tail = tail[1:]
        print(f"\r\x1b[K{tail}", end="", flush=True)
    if final and text:
        print(text, flush=True)
