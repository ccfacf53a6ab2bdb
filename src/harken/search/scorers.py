"""Scorers: what a search consults, beside the model, about the next token."""

import codecs
import threading
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from harken.models.packing import sent
from harken.text.scripts import foreign_letters
from harken.text.tokenizer import Tokenizer


class Scorer(Protocol):
    def start(self) -> Any:
        """The state before any token."""

    def adjust(self, state: Any, logits: Tensor) -> None:
        """Change the (vocabulary,) logits of the next token in place."""

    def advance(self, state: Any, token: int) -> Any: ...


class Forbidden:
    """Tokens that are never written, and others that never come first."""

    def __init__(self, never: Sequence[int], never_first: Sequence[int]) -> None:
        self._tokens = torch.tensor([*never, *never_first]).long(), torch.tensor(never).long()

    def start(self) -> int:
        return 0

    def adjust(self, state: int, logits: Tensor) -> None:
        logits.index_fill_(-1, sent(self._tokens[state], logits.device), -torch.inf)

    def advance(self, state: int, token: int) -> int:
        return 1


class WithinScripts:
    """Only whole characters, and letters only of these scripts. The state is the bytes of an unfinished character."""

    def __init__(self, tokenizer: Tokenizer, scripts: tuple[str, ...]) -> None:
        self._spellings, self._foreign = tokenizer.spellings, foreign_letters(scripts)
        self._continuing = {token: piece for token, piece in self._spellings.items() if b"\x80" <= piece < b"\xc0"}
        self._penalties: dict[bytes, Tensor] = {}
        self._lock = threading.Lock()

    def start(self) -> bytes:
        return b""

    def adjust(self, state: bytes, logits: Tensor) -> None:
        with self._lock:
            if (penalties := self._penalties.get(state)) is None:
                pieces = self._continuing if state else self._spellings
                allowed = [token for token, piece in pieces.items() if self._allows(state + piece)]
                penalties = torch.full_like(logits, -torch.inf)
                penalties[[token for token in allowed if token < len(logits)]] = 0
                if len(self._penalties) < 300:  # Chinese has thousands of states, each of them quick to work out.
                    self._penalties[state] = penalties
        logits += penalties

    def advance(self, state: bytes, token: int) -> bytes:
        data = state + self._spellings[token]
        return data[codecs.utf_8_decode(data, "strict", False)[1] :]

    def _allows(self, data: bytes) -> bool:
        try:
            text, used = codecs.utf_8_decode(data, "strict", False)
        except UnicodeDecodeError:
            return False
        if self._foreign.search(text):
            return False
        if used == len(data):
            return True
        # An unfinished character needs some way to finish. Those of four bytes are too rare to be worth the search.
        return data[used] < 0xF0 and any(self._allows(data[used:] + bytes([byte])) for byte in range(128, 192))
