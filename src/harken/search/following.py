"""Greedy search over frames that are still arriving."""

from collections.abc import Callable

import torch
from torch import Tensor

from harken.models.heads import FrameHead, Head, TransducerHead
from harken.models.packing import Packing
from harken.search import ctc
from harken.search.hypothesis import Hypothesis
from harken.search.transducer import Path, next_tokens


def follower(head: Head, max_symbols: int | None) -> Callable[[Tensor], Hypothesis]:
    """A function from a clip's next frames to its next tokens."""
    if isinstance(head, FrameHead):
        return _Ctc(head)
    assert isinstance(head, TransducerHead)
    return _Transducer(head, max_symbols or head.max_symbols)


class _Ctc:
    def __init__(self, head: FrameHead) -> None:
        self._head, self._frames, self._open = head, 0, head.blank

    def __call__(self, encoded: Tensor) -> Hypothesis:
        (tokens,), first = ctc.greedy(self._head, encoded, Packing((len(encoded),))), self._frames
        new = [token for token in tokens if token.start or token.id != self._open]
        self._open = tokens[-1].id if tokens and tokens[-1].end == len(encoded) else self._head.blank
        self._frames += len(encoded)
        return [token._replace(start=first + token.start, end=first + token.end) for token in new]


class _Transducer:
    def __init__(self, head: TransducerHead, max_symbols: int) -> None:
        self._head, self._path, self._state = head, Path(0, 0, max_symbols), head.predictor.start(1)
        self._last, self._prediction = head.blank, list[Tensor]()

    def __call__(self, encoded: Tensor) -> Hypothesis:
        head, path, frames = self._head, self._path, self._head.project(encoded)
        path.offset, path.length, path.tokens = -path.length, path.length + len(frames), []
        while path.frame < path.length:
            if not self._prediction:
                prediction, self._state = head.predictor(torch.tensor([self._last], device=frames.device), self._state)
                self._prediction = [prediction]
            count = len(path.tokens)
            next_tokens(head, frames, self._prediction[0], [path])
            if len(path.tokens) > count:
                self._last, self._prediction = path.tokens[-1].id, []
        return path.tokens
