"""Finding all the audio in a file whose header declares only part of it.

A recorder that is killed leaves a stale or zero size, a size over 4 GiB wraps around, and `cat` joins whole files.
FFmpeg stops at the declared size, so such a file is presented to it as one or more well-formed virtual files.
"""

import io
import os
import re
from bisect import bisect_right
from collections.abc import Buffer, Sequence
from itertools import accumulate, groupby, pairwise
from typing import BinaryIO, NamedTuple, cast

from harken.audio.chunked_formats import LAYOUTS, MAGIC_BYTES, Header, read_header

_MAGIC_PATTERNS = {layout: re.compile(layout.magic, re.DOTALL) for layout in LAYOUTS}
_METADATA_NAME = re.compile(
    rb"LIST|list|id3 |ID3 |ID32|cue |bext|iXML|axml|_PMX|JUNK|junk|PAD |FLLR|smpl|inst|acid|DISP|cart|levl|PEAK|fact"
    rb"|MARK|INST|COMT|ANNO|NAME|AUTH|\(c\) |APPL|info|free|mark|peak|strg|summ"
)
_TAG = re.compile(rb"ID3[\x02-\x04]\x00|APETAGEX")
_ID3V1_BYTES = 128
_MAX_METADATA_BYTES = 2**22  # Enough for cover art.
_MAX_PADDING_BYTES = 2**16
_MAX_STRAY_BYTES = 64  # So few bytes after the declared end are a writer's rounding error, not audio.
_SCAN_BLOCK_BYTES = 2**22
_MIN_CACHED_FILE_BYTES = 2**20
_MAX_CACHED_FILES = 64


class Repair(NamedTuple):
    parts: list[BinaryIO]
    """Well-formed files to decode one after another. They read from the original file, and seek in it."""
    is_truncated: bool


class _Recording(NamedTuple):
    """One header and the byte ranges of its samples."""

    header: Header
    extents: list[range]
    is_truncated: bool


# Finding the samples may read the whole file, and a corpus opens a long recording once for each of its segments.
_recordings_by_signature: dict[tuple[int, ...], list[_Recording]] = {}


def repair_file(file: BinaryIO, file_size: int) -> Repair | None:
    """Return the repair of `file`, or None if FFmpeg reads exactly its audio. A sound file costs a few reads."""
    if _read_at(file, 4, 4) == b"ftyp":
        extents = _find_mp4_files(file, file_size)
        return Repair([_open_virtual_file(file, b"", [extent]) for extent in extents], False) if extents[1:] else None

    recordings = _get_recordings(file, file_size)
    if not recordings:
        return None
    header = recordings[0].header
    declared_extent = range(header.data_start, min(header.declared_data_end, file_size))
    if len(recordings) == 1 and recordings[0].extents == [declared_extent]:
        return None
    groups = groupby(recordings, lambda recording: (recording.header.layout, recording.header.audio_format))
    parts = [_join_recordings(file, list(group)) for _, group in groups]
    return Repair(parts, any(recording.is_truncated for recording in recordings))


def _get_recordings(file: BinaryIO, file_size: int) -> list[_Recording]:
    raw_file = getattr(file, "raw", None)
    # An anonymous temporary file is not cached: the next one may reuse its inode.
    is_named_file = isinstance(raw_file, io.FileIO) and not isinstance(raw_file.name, int)
    if file_size < _MIN_CACHED_FILE_BYTES or not is_named_file:
        return _find_recordings(file, file_size)
    status = os.fstat(file.fileno())
    signature = (status.st_dev, status.st_ino, file_size, status.st_mtime_ns, status.st_ctime_ns)
    recordings = _recordings_by_signature.get(signature)
    if recordings is None:
        if len(_recordings_by_signature) >= _MAX_CACHED_FILES:
            _recordings_by_signature.clear()
        recordings = _recordings_by_signature[signature] = _find_recordings(file, file_size)
    return recordings


def _find_recordings(file: BinaryIO, file_size: int) -> list[_Recording]:
    recordings = []
    header = _read_header_at(file, 0, file_size)
    while header is not None:
        recording, header = _read_recording(file, header, file_size)
        recordings.append(recording)
    return recordings


def _read_recording(file: BinaryIO, header: Header, file_size: int) -> tuple[_Recording, Header | None]:
    """Return the recording that starts with `header`, and the header of the one that follows it, if any."""
    declared_extent = range(header.data_start, header.declared_data_end)
    if declared_extent.stop <= file_size:
        end = _skip_metadata(file, header, declared_extent.stop, file_size)[1]
        next_header = _read_header_at(file, end, file_size)
        if next_header is not None or _is_padding(file, end, file_size):
            return _Recording(header, [declared_extent], False), next_header

    next_header = _find_next_header(file, header, file_size)
    limit = file_size if next_header is None else next_header.start
    if declared_extent.stop > limit:
        is_truncated = not header.has_placeholder_size
        end = limit if is_truncated else _find_trailing_metadata(file, header, header.data_start, limit)
        return _Recording(header, [range(header.data_start, end)], is_truncated), next_header

    metadata_end, end = _skip_metadata(file, header, declared_extent.stop, limit)
    if _is_padding(file, end, limit):
        extents = [declared_extent]
    elif metadata_end == declared_extent.stop:  # The samples go on past the declared size.
        extents = [range(header.data_start, _find_trailing_metadata(file, header, metadata_end, limit))]
    elif limit <= header.declared_file_end + _MAX_STRAY_BYTES:  # The file's own metadata, with a wrong size in it.
        extents = [declared_extent]
    else:  # Samples were appended to a finished file.
        extents = [declared_extent, range(metadata_end, _find_trailing_metadata(file, header, metadata_end, limit))]
    return _Recording(header, extents, False), next_header


def _skip_metadata(file: BinaryIO, header: Header, start: int, limit: int) -> tuple[int, int]:
    """Return where the last known metadata from `start` ends, and where anything that looks like a chunk ends.

    Samples can look like a chunk with an unknown name, so the second position counts only if it is the file's end.
    """
    known_end = position = start
    while position < limit:
        position = min(limit, header.layout.skip_padding(file, position, header.start))
        if tag_bytes := _get_tag_size(file, position, limit):
            known_end = position = min(limit, position + tag_bytes)
            continue
        chunk = header.layout.read_chunk(file, position)
        if chunk is None or _read_header_at(file, position, limit) is not None:
            break
        if _METADATA_NAME.fullmatch(chunk.name):
            position = min(limit, chunk.body_end)
            known_end = min(limit, header.layout.skip_padding(file, position, header.start))
        elif chunk.body_end <= limit:
            position = chunk.body_end
        else:
            break
    return known_end, position


def _get_tag_size(file: BinaryIO, position: int, limit: int) -> int:
    """Return the size of the ID3 or APE tag at `position`, or 0. Taggers append these to files of any format."""
    head = _read_at(file, position, 16)
    if head.startswith(b"TAG") and (limit - position == _ID3V1_BYTES or _is_magic(file, position + _ID3V1_BYTES)):
        return _ID3V1_BYTES
    if not _TAG.match(head):
        return 0
    if head.startswith(b"APE"):
        return 32 + int.from_bytes(head[12:16], "little")
    return 10 + sum(byte << 7 * index for index, byte in enumerate(reversed(head[6:10])))


def _find_trailing_metadata(file: BinaryIO, header: Header, start: int, limit: int) -> int:
    """Return where the samples from `start` end: at the first metadata that reaches exactly to `limit`."""
    tail_start = max(start, limit - _MAX_METADATA_BYTES)
    tail = _read_at(file, tail_start, limit - tail_start)
    for match in re.finditer(b"|".join([_METADATA_NAME.pattern, _TAG.pattern, b"TAG"]), tail):
        position = tail_start + match.start()
        chunk = header.layout.read_chunk(file, position)
        fits = bool(_get_tag_size(file, position, limit)) or (chunk is not None and chunk.body_end <= limit)
        if fits and _skip_metadata(file, header, position, limit)[1] == limit:
            return position
    return limit


def _is_padding(file: BinaryIO, start: int, limit: int) -> bool:
    size = limit - start
    return size <= _MAX_STRAY_BYTES or (size <= _MAX_PADDING_BYTES and not any(_read_at(file, start, size)))


def _find_next_header(file: BinaryIO, header: Header, file_size: int) -> Header | None:
    """Search the samples after `header` for another header of the same container format."""
    position = header.data_start
    block_bytes = _MAX_PADDING_BYTES  # It grows, so that a file of many short recordings is still read only once.
    while position < file_size:
        block = _read_at(file, position, block_bytes + MAGIC_BYTES)
        for match in _MAGIC_PATTERNS[header.layout].finditer(block):
            if next_header := read_header(file, header.layout, position + match.start(), file_size):
                return next_header
        position += block_bytes
        block_bytes = min(2 * block_bytes, _SCAN_BLOCK_BYTES)
    return None


def _is_magic(file: BinaryIO, position: int) -> bool:
    head = _read_at(file, position, MAGIC_BYTES)
    return any(pattern.match(head) for pattern in _MAGIC_PATTERNS.values())


def _read_header_at(file: BinaryIO, position: int, file_size: int) -> Header | None:
    head = _read_at(file, position, MAGIC_BYTES)
    layout = next((layout for layout, pattern in _MAGIC_PATTERNS.items() if pattern.match(head)), None)
    return None if layout is None else read_header(file, layout, position, file_size)


def _find_mp4_files(file: BinaryIO, file_size: int) -> list[range]:
    """Return the byte range of each MP4 file in `file`. Each starts with `ftyp` and has its own index, `moov`."""
    starts = [0]
    position = 0
    has_index = False
    while position < file_size:
        box = _read_at(file, position, 16)
        size = int.from_bytes(box[:4])
        if size == 1:
            size = int.from_bytes(box[8:])
        if size < 8:
            break
        if box[4:8] == b"ftyp" and has_index:
            starts.append(position)
            has_index = False
        has_index |= box[4:8] == b"moov"
        position += size
    if not has_index:  # Such a segment is decoded with the previous index.
        starts.pop()
    return [range(start, end) for start, end in pairwise([*starts, file_size])]


def _join_recordings(file: BinaryIO, recordings: list[_Recording]) -> BinaryIO:
    header = recordings[0].header
    # A partial block would shift every later sample.
    extents = [
        extent[: len(extent) - len(extent) % header.block_bytes]
        for recording in recordings
        for extent in recording.extents
    ]
    return _open_virtual_file(file, header.build_bytes(file, sum(map(len, extents))), extents)


def _read_at(file: BinaryIO, position: int, size: int) -> bytes:
    file.seek(position)
    return file.read(size)


def _open_virtual_file(file: BinaryIO, header: bytes, extents: Sequence[range]) -> BinaryIO:
    return cast(BinaryIO, io.BufferedReader(_VirtualFile(file, header, extents)))


class _VirtualFile(io.RawIOBase):
    """`header`, followed by the `extents` of `file`."""

    def __init__(self, file: BinaryIO, header: bytes, extents: Sequence[range]) -> None:
        self._file = file
        self._header = header
        self._extents = extents
        self._extent_starts = list(accumulate(map(len, extents), initial=len(header)))
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._extent_starts[-1]}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        index = bisect_right(self._extent_starts, self._position) - 1
        if index < 0:
            data = self._header[self._position : self._position + len(view)]
        elif index < len(self._extents):
            remainder = self._extents[index][self._position - self._extent_starts[index] :]
            data = _read_at(self._file, remainder.start, min(len(view), len(remainder)))
        else:
            data = b""
        view[: len(data)] = data
        self._position += len(data)
        return len(data)
