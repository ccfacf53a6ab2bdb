"""Reading text files, and writing files so that a reader sees the old one or the new one, never a part."""

import codecs
import io
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from gzip import GzipFile
from importlib import import_module
from lzma import LZMAError
from pathlib import Path
from typing import IO, BinaryIO, cast

import webencodings

from harken.errors import InputError, UsageError

type Place = str | os.PathLike[str]
_COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that atomically replaces `path` when the block ends. A device or a pipe is written to."""
    if is_stream(path):
        with blaming(path), path.open("wb") as stream:
            yield stream
        return
    with stage_file(path) as temporary_path, temporary_path.open("wb") as file:
        yield file


@contextmanager
def stage_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is synced and renamed to `path` when the block ends.

    Use it for a library that writes by file name. The result has the umask's mode, whatever mode the library chose.
    """
    target = path.resolve()
    temporary_path = target.with_name(f".harken-{os.urandom(6).hex()}.part")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with blaming(path, temporary_path):
            temporary_path.touch(exist_ok=False)
            mode = temporary_path.stat().st_mode
            yield temporary_path
            if temporary_path.stat().st_mode != mode:
                temporary_path.chmod(mode)
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def is_stream(path: Path) -> bool:
    """Return whether `path` exists and is not a regular file, as a device or a pipe."""
    return path.exists() and not path.is_file()


@contextmanager
def blaming(path: Path, stand_in: Path | None = None) -> Iterator[None]:
    """Name `path` in an error that names no file, as that of a full disk does not, or only its stand-in."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(stand_in)):
            error.filename = str(path)
        raise


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # File names need not be valid Unicode.


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Replace a UTF-8 file, which is compressed if its name says so."""
    with replacing(path) as file:
        write_encoded_lines(file, lines, path.suffix)


def write_encoded_lines(file: BinaryIO, lines: Iterable[str], suffix: str) -> None:
    """Write each of `lines` to `file` as UTF-8 with a newline, compressed if the file name's `suffix` says so."""
    output: AbstractContextManager[IO[bytes] | GzipFile] = nullcontext(file)
    if suffix.lower() == ".gz":
        output = GzipFile("", "wb", 6, file, 0)  # Without a name or a time, so equal lines give equal bytes.
    elif module_name := _COMPRESSION_MODULES.get(suffix.lower()):
        output = import_module(module_name).open(file, "wb")
    with output as stream:
        stream.writelines(encode(f"{line}\n") for line in lines)


def open_bytes(path: Path) -> io.BufferedReader:
    """Open `path` for reading, and decompress it if its extension is .gz, .bz2 or .xz."""
    module_name = _COMPRESSION_MODULES.get(path.suffix.lower())
    if module_name is None:
        return path.open("rb")
    return cast(io.BufferedReader, import_module(module_name).open(path))


def read_lines(path: Path, encoding: str | None = "utf-8") -> Iterator[str]:
    """Yield the lines of a text file, without line endings.

    `encoding` applies only to a file that is neither UTF-8 nor marked with a byte-order mark, so the files of one
    command may differ. None means that the user has no option to name an encoding for this file.
    """
    try:
        with open_bytes(path) as file:
            yield from decode_lines(file, str(path), encoding)
    except (OSError, EOFError, zlib.error, LZMAError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def decode_lines(file: io.BufferedReader, name: str, encoding: str | None = "utf-8") -> Iterator[str]:
    """Yield the lines of an open binary `file`, as `read_lines` does. `name` is used in error messages."""
    try:
        with _open_text(file, encoding or "utf-8") as text:
            for line in text:
                if "\0" in line:
                    raise UnicodeError
                yield line.rstrip("\n").lstrip("\ufeff")  # Concatenated files have a byte-order mark at each joint.
    except UnicodeError as error:
        if not encoding:
            raise InputError(f"{name}: is not UTF-8 text; save it in that encoding") from error
        raise InputError(
            f"{name}: is not {encoding} text; name its encoding with --encoding, such as cp874 (Thai) or cp1252"
        ) from error


def _open_text(file: io.BufferedReader, encoding: str) -> IO[str]:
    if codecs.lookup(encoding).name == "utf-8" or not file.peek(1):
        _, marked_encoding = webencodings.decode(file.peek(3)[:3], "utf-8")
        return io.TextIOWrapper(file, marked_encoding.name)

    from bs4 import UnicodeDammit

    data = file.read()
    decoded = UnicodeDammit(
        data, user_encodings=[encoding] if _may_resemble_utf8(data, encoding) else ["utf-8", encoding]
    )
    accepted_encodings = ("utf-8", encoding, decoded.find_codec(encoding), decoded.detector.sniffed_encoding)
    if decoded.original_encoding not in [name.lower() for name in accepted_encodings if name]:
        raise UnicodeError
    if decoded.contains_replacement_characters:
        raise UnicodeError
    return io.StringIO(decoded.unicode_markup, newline=None)


def _may_resemble_utf8(data: bytes, encoding: str) -> bool:
    """Return whether `data` may be text in `encoding` even if it is valid UTF-8, as a short GBK word can be."""
    name = codecs.lookup(encoding).name
    is_cjk = not name.startswith("utf") and len("一".encode(encoding, "ignore")) > 1
    has_three_byte_utf8 = max(data) >= 0xE0  # As any CJK text in UTF-8 has.
    return name.startswith(("utf-16-", "utf-32", "utf-7", "iso2022")) or (is_cjk and not has_three_byte_utf8)


def extension(path: Path) -> str:
    """In lower case, and of what is inside if the file is compressed."""
    suffix = path.suffix.lower()
    return os.path.splitext(path.stem.lower())[1] if suffix in _COMPRESSION_MODULES else suffix


def refuse_to_overwrite(outputs: Iterable[Path], inputs: Iterable[str | Path]) -> None:
    existing = [output for output in outputs if output.exists()]
    for source in inputs if existing else ():
        for output in existing:
            if os.path.exists(source) and output.samefile(source):
                raise UsageError(f"{output}: is an input, and would be overwritten")


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 24):
            total = zlib.crc32(block, total)
    return total
