"""Sharing cores between jobs and within them.

Whole jobs side by side never wait for each other, so that is how a busy machine is used. When
fewer jobs run than there are cores (a short clip, the end of a batch), they borrow the idle ones.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise

_WORTH_A_THREAD = 25_000_000  # Multiplications that take about as long as waking a thread.
_worker = threading.local()


class Cores:
    """`count` cores, on which up to `workers` jobs run at once. Each worker first calls `prepare`."""

    def __init__(self, count: int, workers: int, prepare: Callable[[], None]) -> None:
        self.count, self.workers, self._prepare = count, workers, prepare
        self._start()

    def _start(self) -> None:
        self._process, self._busy = os.getpid(), set[int]()
        self._workers = ThreadPoolExecutor(self.workers, "harken", self._prepare)
        self._helpers = ThreadPoolExecutor(self.count, "harken-helper")

    def submit[Result](self, work: Callable[[], Result]) -> Future[Result]:
        if self._process != os.getpid():  # Threads do not survive a fork.
            self._start()

        def occupy() -> Result:
            _worker.cores = self
            self._busy.add(threading.get_ident())
            try:
                return work()
            finally:
                self._busy.remove(threading.get_ident())

        return self._workers.submit(occupy)

    def map[Job, Result](self, work: Callable[[Job], Result], jobs: Iterator[Job]) -> Generator[Result]:
        """`work` on each job, in order. A free worker makes its own next job, so that runs in parallel too."""
        turn, results = threading.Lock(), deque[Future[Result]]()

        def step() -> None:
            result = Future[Result]()
            try:
                with turn:
                    results.append(result)
                    job = next(jobs)
                result.set_result(work(job))
            except BaseException as error:
                result.set_exception(error)

        steps = deque(self.submit(step) for _ in range(2 * self.workers))
        try:
            while True:
                steps.popleft().result()  # Now the next result exists, though another step may own it.
                result = results.popleft()
                if isinstance(result.exception(), StopIteration):
                    return
                steps.append(self.submit(step))
                yield result.result()
        finally:
            for pending in steps:
                pending.cancel()


def split(kernel: Callable[..., None], count: int, cost: int, *arguments: object) -> None:
    """Call kernel(*arguments, first, last) over range(count), on idle cores too if `cost` is worth it."""
    cores: Cores | None = getattr(_worker, "cores", None)
    parts = min(cores.count // len(cores._busy), count, cost // _WORTH_A_THREAD) if cores else 1
    if cores is None or parts < 2:
        kernel(*arguments, 0, count)
        return
    own, *others = pairwise(count * part // parts for part in range(parts + 1))
    futures = [cores._helpers.submit(kernel, *arguments, *span) for span in others]
    kernel(*arguments, *own)
    for future in futures:
        future.result()
