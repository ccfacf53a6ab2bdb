"""Decoding text files, and replacing files atomically."""

import bz2
import gzip
import lzma
import os

import pytest

from harken.errors import InputError
from harken.files import extension, read_lines, stage_file, write_lines

LINES = ["ป่า ไม้", "second line"]
TEXT = "\r\n".join(LINES) + "\r\n"


@pytest.mark.parametrize("named_encoding", [None, "utf-8", "cp874", "cp1252", "utf-16"])
@pytest.mark.parametrize("file_encoding", ["utf-8", "utf-8-sig", "utf-16", "marked utf-16-be"])
def test_unicode_file_ignores_named_encoding(tmp_path, file_encoding, named_encoding):
    mark = "\ufeff" if file_encoding.startswith("marked") else ""
    (tmp_path / "a").write_bytes((mark + TEXT).encode(file_encoding.split()[-1]))
    assert list(read_lines(tmp_path / "a", named_encoding)) == LINES


@pytest.mark.parametrize("encoding", ["cp874", "TIS-620", "utf-16-le", "utf-32"])
def test_named_encoding_is_used(tmp_path, encoding):
    (tmp_path / "a").write_bytes(TEXT.encode(encoding))
    assert list(read_lines(tmp_path / "a", encoding)) == LINES


@pytest.mark.parametrize(
    ("text", "file_encoding", "named_encoding"),
    [("学校", "gbk", "gbk"), ("学校", "utf-8", "gbk"), ("café", "macintosh", "macintosh"), ("é", "utf-7", "utf-7")],
)
def test_short_file_is_not_garbled(tmp_path, text, file_encoding, named_encoding):
    (tmp_path / "a").write_bytes(text.encode(file_encoding))
    assert list(read_lines(tmp_path / "a", named_encoding)) == [text]


@pytest.mark.parametrize("named_encoding", ["utf-8", "ascii", "utf-32"])
def test_wrong_encoding_is_an_error(tmp_path, named_encoding):
    (tmp_path / "a").write_bytes(TEXT.encode("cp874"))
    with pytest.raises(InputError, match=f"a: is not {named_encoding} text"):
        list(read_lines(tmp_path / "a", named_encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "cp874"])
def test_empty_file_has_no_lines(tmp_path, encoding):
    (tmp_path / "a").touch()
    assert list(read_lines(tmp_path / "a", encoding)) == []


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_file_is_read(tmp_path, suffix, module):
    path = tmp_path / f"a.arpa{suffix}"
    write_lines(path, LINES)
    assert module.decompress(path.read_bytes()).decode().splitlines() == LINES
    assert list(read_lines(path)) == LINES
    assert extension(path) == ".arpa"
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(InputError, match=r"a\.arpa"):
        list(read_lines(path))


def test_staged_file_has_umask_mode(tmp_path):
    (tmp_path / "expected").touch()
    with stage_file(tmp_path / "weights") as temporary_path:
        os.close(os.open(tmp_path / "private", os.O_CREAT, 0o600))
        (tmp_path / "private").replace(temporary_path)
    assert (tmp_path / "weights").stat().st_mode == (tmp_path / "expected").stat().st_mode
