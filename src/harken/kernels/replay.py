"""Loops of many small steps, in which a GPU would mostly wait for Python."""

import threading
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

_own = threading.local()
_recording = threading.Lock()


def repeated(step: Callable[[], Tensor]) -> Iterator[Tensor]:
    """The results of calling `step` again and again. On CUDA it is recorded once as a graph, which is then replayed.

    So it must keep its state in place, and neither send values to the device nor read any from it.
    """
    yield (result := step())
    while not result.is_cuda:
        yield step()
    if not hasattr(_own, "stream"):
        _own.stream, _own.graph = torch.cuda.Stream(result.device), None
    graph = torch.cuda.CUDAGraph()
    with _recording, torch.cuda.stream(_own.stream):  # Unlike `torch.cuda.graph`, this lets other threads work on.
        graph.capture_begin(pool=_own.graph and _own.graph.pool(), capture_error_mode="thread_local")
        try:
            result = step()
        finally:
            graph.capture_end()
    _own.graph = graph  # The next one takes over its memory.
    while True:
        graph.replay()
        yield result.clone()
