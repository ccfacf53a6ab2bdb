"""The processes of one run: alone, started here, or started by torchrun."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as distributed

from harken.cpu_quota import get_available_cpu_count
from harken.errors import HarkenError, UsageError

_FOLLOW = "import json, sys; from harken.training.team import follow; follow(json.loads(sys.argv[1]))"
_STORE_PATH_VARIABLE = "HARKEN_RENDEZVOUS"
_TIMEOUT = timedelta(hours=24)  # Workers wait while the main process prepares a large corpus or validates.
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Team:
    rank: int
    size: int
    device: torch.device

    @property
    def leads(self) -> bool:
        """The leader alone keeps the clock, validates and writes."""
        return self.rank == 0

    @property
    def loaders(self) -> int:
        """How many processes make batches for this one's GPU."""
        forks = self.device.type == "cuda" and sys.platform == "linux"
        return min(8, get_available_cpu_count() // self.size) if forks else 0

    def agree[Value](self, value: Value) -> Value:
        """The leader's value, once it has one."""
        if self.size > 1:
            distributed.broadcast_object_list(values := [value])
            return values[0]
        return value


@contextmanager
def assemble(size: int, device: str, threads: int | None, call: dict[str, Any]) -> Iterator[Team]:
    """Join the team that the environment describes, or else start size - 1 processes that make the same `call`."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        rank = int(os.environ.get("RANK", 0))
        store_path = os.environ.get(_STORE_PATH_VARIABLE)
        threads = threads or min(torch.get_num_threads(), get_available_cpu_count())
        workers: list[subprocess.Popen[bytes]] = []
        if "WORLD_SIZE" in os.environ:
            size = int(os.environ["WORLD_SIZE"])
        elif size > 1:
            if device == "cuda" and size > torch.cuda.device_count():
                raise UsageError(
                    f"a world size of {size} needs as many GPUs, but there are {torch.cuda.device_count()}"
                )
            store_path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "store")
            threads = max(1, threads // size)
            if sys.platform == "linux":  # All on this machine, so nothing need listen to the network.
                os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
            for other in map(str, range(1, size)):
                settings = {
                    "RANK": other,
                    "LOCAL_RANK": other,
                    "WORLD_SIZE": str(size),
                    _STORE_PATH_VARIABLE: store_path,
                }
                command = [sys.executable, "-c", _FOLLOW, json.dumps(call | {"threads": threads})]
                workers.append(stack.enter_context(subprocess.Popen(command, env=os.environ | settings)))
                stack.callback(workers[-1].kill)
        torch.set_num_threads(threads)
        if device == "cuda":
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        if size > 1:
            backend = "nccl" if device == "cuda" else "gloo"
            # Not a file:// URL, which PyTorch does not percent-decode. Without a store, torchrun's variables apply.
            store = distributed.FileStore(store_path, size) if store_path else None  # type: ignore[attr-defined]
            if store is not None:
                store.set_timeout(_TIMEOUT)
                store.set(f"started-{rank}", "1")
                _wait_for_workers(store, workers)
            distributed.init_process_group(backend, timeout=_TIMEOUT, world_size=size, rank=rank, store=store)
            stack.callback(distributed.destroy_process_group)
        yield Team(rank, size, torch.device(device))


def _wait_for_workers(store: Any, workers: list[subprocess.Popen[bytes]]) -> None:
    """Raise HarkenError if a worker exits before it joins. `init_process_group` would wait for it until `_TIMEOUT`."""
    for rank, worker in enumerate(workers, 1):
        while not store.check([f"started-{rank}"]):
            if worker.poll() is not None:
                raise HarkenError(f"the worker process of rank {rank} exited with {worker.returncode} while starting")
            time.sleep(_POLL_SECONDS)


def follow(call: dict[str, Any]) -> None:
    from harken.training.api import train

    try:
        train(**call)
    except (KeyboardInterrupt, distributed.DistError, RuntimeError) as error:
        # The leader has stopped, and says why; anything else is this process's own fault.
        if not isinstance(error, KeyboardInterrupt) and "onnection" not in str(error):
            raise
