"""Errors whose messages are written for the user."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class HarkenError(Exception):
    """Something the user can put right; each of its arguments is a message that says what."""

    @property
    def messages(self) -> list[str]:
        return [str(cause) for cause in self.args]

    def __str__(self) -> str:
        return "\n".join(self.messages)


class InputError(HarkenError):
    """A recording or a corpus cannot be read."""


class RowError(InputError):
    """One row of a corpus is bad. `line` is 0 where a file has none to point at; `kind` groups like causes."""

    def __init__(self, file: str, line: int, kind: str, cause: str) -> None:
        super().__init__(file, line, kind, cause)
        self.file, self.line, self.kind, self.cause = file, line, kind, cause

    @property
    def messages(self) -> list[str]:
        return [f"{self.file}:{self.line}: {self.cause}" if self.line else f"{self.file}: {self.cause}"]

    def as_dict(self) -> dict[str, Any]:
        return {"file": self.file, "line": self.line or None, "kind": self.kind, "cause": self.cause}


class OutputError(InputError):
    """An output cannot be written without losing an existing file, or another run has locked it."""


class ModelError(HarkenError):
    """A model cannot be found or loaded."""


class UsageError(HarkenError, ValueError):
    """The options make no sense, alone or together."""


class AudioWarning(UserWarning):
    """Part of a recording was unreadable; the rest was used."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise HarkenError(f'{purpose} needs an extra; in harken\'s folder, run: pip install ".[{extra}]"') from error
