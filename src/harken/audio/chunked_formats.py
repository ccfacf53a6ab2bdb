"""The chunk layouts of WAV, RF64, Wave64, AIFF and CAF files, as far as is needed to find their samples."""

from dataclasses import dataclass
from typing import BinaryIO, Literal, NamedTuple

MAGIC_BYTES = 12
_MAX_HEADER_CHUNKS = 256
_MAX_FORMAT_BYTES = 4096
_RF64_DATA_SIZE_OFFSET = 28


class Chunk(NamedTuple):
    name: bytes
    body_start: int
    body_end: int


@dataclass(frozen=True)
class ChunkLayout:
    magic: bytes
    """A regular expression for the first `MAGIC_BYTES` bytes of a file."""
    first_chunk_offset: int
    byte_order: Literal["little", "big"]
    format_name: bytes
    data_name: bytes
    name_bytes: int = 4
    size_bytes: int = 4
    alignment_bytes: int = 2
    size_includes_header: bool = False
    data_prefix_bytes: int = 0
    """The fields that come before the samples in the data chunk."""

    def read_chunk(self, file: BinaryIO, position: int) -> Chunk | None:
        """Return the chunk at `position` as its header declares it, or None if no chunk header is there."""
        header_bytes = self.name_bytes + self.size_bytes
        file.seek(position)
        header = file.read(header_bytes)
        name = header[:4]
        if len(header) < header_bytes or not (name.isascii() and name.decode().isprintable()):
            return None
        size = int.from_bytes(header[self.name_bytes :], self.byte_order)
        if self.size_includes_header:
            size = max(0, size - header_bytes)
        return Chunk(name, position + header_bytes, position + header_bytes + size)

    def skip_padding(self, file: BinaryIO, position: int, file_start: int) -> int:
        """Return `position` after the zero bytes that align the next chunk. Some writers omit them."""
        padding_bytes = (file_start - position) % self.alignment_bytes
        file.seek(position)
        return position if any(file.read(padding_bytes)) else position + padding_bytes


WAV = ChunkLayout(rb"(?:RIFF|RF64|BW64).{4}WAVE", 12, "little", b"fmt ", b"data")
RIFX = ChunkLayout(rb"RIFX.{4}WAVE", 12, "big", b"fmt ", b"data")
WAVE64 = ChunkLayout(
    rb"riff\x2e\x91\xcf\x11\xa5\xd6\x28\xdb",
    40,
    "little",
    b"fmt ",
    b"data",
    name_bytes=16,
    size_bytes=8,
    alignment_bytes=8,
    size_includes_header=True,
)
AIFF = ChunkLayout(rb"FORM.{4}AIF[FC]", 12, "big", b"COMM", b"SSND", data_prefix_bytes=8)
CAF = ChunkLayout(
    rb"caff\x00\x01\x00\x00desc", 8, "big", b"desc", b"data", size_bytes=8, alignment_bytes=1, data_prefix_bytes=4
)
LAYOUTS = (WAV, RIFX, WAVE64, AIFF, CAF)


@dataclass(frozen=True)
class Header:
    """Everything from a file's magic number to its first sample. Positions are byte offsets."""

    layout: ChunkLayout
    start: int
    data_start: int
    declared_data_end: int
    declared_file_end: int
    audio_format: bytes
    """Equal for two files whose samples can be concatenated."""
    block_bytes: int
    size_field: slice
    """Where the size of the data is, relative to `start`."""

    @property
    def has_placeholder_size(self) -> bool:
        """Whether the size is the huge one of a writer that cannot seek."""
        field_bits = 8 * (self.size_field.stop - self.size_field.start)
        return bool(self.declared_data_end - self.data_start >= 2 ** (field_bits - 1) - 2**25)

    def build_bytes(self, file: BinaryIO, data_bytes: int) -> bytes:
        """Return this header with `data_bytes` as the size of its samples."""
        file.seek(self.start)
        header = bytearray(file.read(self.data_start - self.start))
        size = data_bytes + self.layout.data_prefix_bytes
        if self.layout.size_includes_header:
            size += self.layout.name_bytes + self.layout.size_bytes
        field_bytes = self.size_field.stop - self.size_field.start
        header[self.size_field] = min(size, 256**field_bytes - 1).to_bytes(field_bytes, self.layout.byte_order)
        return bytes(header)


def read_header(file: BinaryIO, layout: ChunkLayout, start: int, file_size: int) -> Header | None:
    """Return the header at `start`, or None if it is invalid or its packets have no fixed size."""
    position = start + layout.first_chunk_offset
    audio_format = b""
    for _ in range(_MAX_HEADER_CHUNKS):
        chunk = layout.read_chunk(file, position)
        if chunk is not None and chunk.name == layout.data_name:
            return _create_header(file, layout, start, audio_format, chunk)
        if chunk is None or chunk.body_end > file_size:
            break
        if chunk.name == layout.format_name:
            audio_format = file.read(min(chunk.body_end - chunk.body_start, _MAX_FORMAT_BYTES))
        position = layout.skip_padding(file, chunk.body_end, start)
    return None


def _create_header(file: BinaryIO, layout: ChunkLayout, start: int, audio_format: bytes, data: Chunk) -> Header | None:
    block_bytes = _get_block_bytes(layout, audio_format)
    if not block_bytes:
        return None
    file.seek(start)
    head = file.read(_RF64_DATA_SIZE_OFFSET + 8)
    data_start = data.body_start + layout.data_prefix_bytes
    data_end = data.body_end
    size_field = slice(data.body_start - start - layout.size_bytes, data.body_start - start)
    file_end = start + 8 + int.from_bytes(head[4:8], layout.byte_order)
    if head[12:16] == b"ds64":  # RF64 has its 64-bit sizes in this chunk.
        size_field = slice(_RF64_DATA_SIZE_OFFSET, _RF64_DATA_SIZE_OFFSET + 8)
        data_end = data_start + int.from_bytes(head[size_field], "little")
        file_end = start + 8 + int.from_bytes(head[20:28], "little")
    elif layout is WAVE64:
        file_end = start + int.from_bytes(head[16:24], "little")
    elif layout is CAF:
        file_end = data_end
    elif layout is AIFF:
        file.seek(data.body_start)
        if any(file.read(4)):  # A nonzero offset of the first sample, which is left to FFmpeg.
            return None
        audio_format = audio_format[:2] + audio_format[6:]  # Without the frame count.
    return Header(layout, start, data_start, max(data_start, data_end), file_end, audio_format, block_bytes, size_field)


def _get_block_bytes(layout: ChunkLayout, audio_format: bytes) -> int:
    """Return the size of one sample of all channels, or of one packet; 0 if it is unknown or variable."""
    if layout is CAF:
        return int.from_bytes(audio_format[16:20])
    if layout is not AIFF:
        return int.from_bytes(audio_format[12:14], layout.byte_order)
    if audio_format[18:22] not in (b"", b"NONE", b"sowt", b"twos", b"fl32", b"fl64"):
        return 1  # The sample size of compressed AIFF-C is that of the decoded samples.
    channel_count = int.from_bytes(audio_format[:2])
    return channel_count * ((int.from_bytes(audio_format[6:8]) + 7) // 8)
