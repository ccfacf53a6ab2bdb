"""How kernels are compiled and cached, and for which instruction set."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.runtime import rtsys

type InstructionSet = Literal["avx512vnni", "avxvnni", "avx2"]


_FEATURES = (numba.config.CPU_FEATURES or get_host_cpu_features()).split(",")
_FASTEST_FIRST: tuple[InstructionSet, ...] = ("avx512vnni", "avxvnni", "avx2")
INSTRUCTION_SET = next((name for name in _FASTEST_FIRST if f"+{name}" in _FEATURES), None)
"""The int8 instructions that numba may use here; None where the kernels cannot run."""
HAS_BF16 = "+avx512bf16" in _FEATURES


@cache
def fingerprint(*folders: Path) -> int:
    """Changes with the kernels' source and with that in `folders`, so that nothing cached by other code is used."""
    sources = sorted({path for folder in (Path(__file__).parent, *folders) for path in folder.glob("*.py")})
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's cache, made to survive damaged files and to notice edits to inlined functions."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return (*super()._index_key(sig, codegen), fingerprint(Path(self._py_func.__code__.co_filename).parent))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            rtsys.initialize(target_context)  # numba would also load all that compiling needs, in half a second.
            return self._load_overload(sig, target_context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


def helper[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    """Compile a function that only kernels call.

    It is always inlined. Otherwise the process that compiles a kernel calls another copy of it than
    those that load the kernel from the cache, and the two may round differently.
    """
    compiler = numba.njit(nogil=True, fastmath=True, error_model="numpy", forceinline=True, **options)
    return cast(Function, compiler(function))


def lookup[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper that makes no arrays, so it need not count references to them, which would take most of its time."""
    return helper(function, _nrt=False)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher: Any = helper(function)
    with suppress(RuntimeError):  # No folder is writable.
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)
