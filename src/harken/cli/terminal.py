"""Messages and progress go to standard error, results to standard output."""

import json
import logging
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from harken.text.display import printable

_LOG_INTERVAL = 30  # Seconds between progress lines where there is no terminal.


def say(message: str) -> None:
    """One line, whatever control characters a file's name holds."""
    print("harken:", printable(message), file=sys.stderr)


class Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def print_json(value: object) -> None:
    print(json.dumps(value, ensure_ascii=False))


@contextmanager
def progress_bar(doing: str, printing: bool = False) -> Iterator[Callable[[float, int], None]]:
    """A function that takes how much of what total (0 if unknown) is done."""
    with status_bar(printing) as show:

        def update(done: float, total: int) -> None:
            count = f" {int(done)}/{total}" if total > 1 else "" if total else f" {done:,}"
            show(done / total if total else None, doing + count)

        yield update


@contextmanager
def status_bar(printing: bool = False) -> Iterator[Callable[[float | None, str], None]]:
    """A function that takes the share that is done, if known, and a few words. The bar appears at its first call."""
    # What is printed into a pipe may reach the screen at any moment, and the bar would wipe it.
    if not sys.stderr.isatty() or (printing and stat.S_ISFIFO(os.fstat(1).st_mode)):
        progress_log = _ProgressLog()
        yield progress_log.update
        progress_log.finish()
        return

    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True, soft_wrap=True), transient=True, redirect_stdout=sys.stdout.isatty())
    with ExitStack() as stack:

        def show(share: float | None, status: str) -> None:
            if not bar.tasks:
                stack.enter_context(bar).add_task(status, total=None if share is None else 1)
            bar.update(bar.task_ids[0], description=status, completed=share)

        yield show


class _ProgressLog:
    """Prints progress as lines, at most one every `_LOG_INTERVAL` seconds, so a short job prints none."""

    def __init__(self) -> None:
        self._last_print_time = time.monotonic()
        self._last_line: str | None = None
        self._final_line = ""

    def update(self, fraction: float | None, status: str) -> None:
        status = status.lower()
        self._final_line = status if fraction is None else f"{status}: 100%"
        if time.monotonic() - self._last_print_time > _LOG_INTERVAL:
            self._last_print_time = time.monotonic()
            self._last_line = status if fraction is None else f"{status}: {fraction:.0%}"
            say(self._last_line)

    def finish(self) -> None:
        """Print the completed state, if any progress was printed."""
        if self._last_line not in (None, self._final_line):
            say(self._final_line)
