"""Keeping freed memory for the next tensor. glibc hands large blocks back, and their pages are then faulted in anew."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_memory() -> None:
    """For the whole process, and so not for a library call to leave behind."""
    _set_thresholds(1 << 30, 2**31 - 1)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Afterwards the thresholds are those that glibc reaches by itself."""
    reuse_memory()
    try:
        yield
    finally:
        _set_thresholds(32 << 20, 64 << 20)
        release_memory()


def release_memory() -> None:
    gc.collect()
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def _set_thresholds(mapping: int, trimming: int) -> None:
    if _GLIBC:
        _GLIBC.mallopt(_MMAP_THRESHOLD, mapping)
        _GLIBC.mallopt(_TRIM_THRESHOLD, trimming)
