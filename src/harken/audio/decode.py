"""Decoding any container or codec as a stream, on the clock that a player shows."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import groupby, takewhile
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer

from harken.audio import BLOCK_SECONDS, Samples
from harken.audio.repair import repair_file
from harken.errors import InputError

_JITTER = 0.1  # Seconds by which timestamps may stray before we follow them.
_LONGEST_GAP = 3600  # A larger jump is a new clock, not a pause.
_SCALES = {"s16": 2**-15, "s32": 2**-31}
_ONE_END = ("matroska", "flv")  # These give only the time at which their last stream ends.
_PLAYLISTS = (b"#EXTM3U", b"ffconcat", b"[playlist]", b"<MPD")
# Where WAV, RF64, Wave64, Sun and CAF headers give the size.
_SIZE = re.compile(rb"(?:RIFF(.{4})|RF64.{16}(.{8})|riff.{12}(.{8})|\.snd.{4}(.{4})|caff.*?data(.{8}))", re.DOTALL)
_PAGE = re.compile(rb"OggS\0(.).{8}(.{4})", re.DOTALL)  # Its flags, of which 2 opens a stream; the stream's number.


class Decoder:
    """An audio track of a seekable file, counted from 1: by default the one that a player would choose.

    `damage` says what could not be read so far.
    """

    def __init__(self, file: BinaryIO, name: str, track: int | None = None, *, is_part: bool = False) -> None:
        self.name, self.damage = name, dict[str, float]()
        size, head, tail = _ends(file)
        self._requested_track = track
        self._is_repaired = is_part
        self._later_parts: list[BinaryIO] = []  # The rest of a concatenation of files in different formats.
        self._cut_short = not is_part and _is_cut_short(size, head, tail)
        if not is_part and (repair := repair_file(file, size)):
            file, *self._later_parts = repair.parts
            self._is_repaired = True
            self._cut_short = repair.is_truncated
        self._is_chained = bool(self._later_parts) or _is_chained(head, tail)
        file.seek(0)
        self._first_page, self._vorbis_start = _vorbis_start(file, name)
        self._container = _open(file, name)
        tracks, self._kind = self._container.streams.audio, self._container.format.name.split(",")[0]
        if tracks and track and track > len(tracks):
            raise InputError(f"{name}: has no audio track {track}, only {len(tracks)}")
        stream = tracks[track - 1] if tracks and track else self._container.streams.best("audio")
        if not isinstance(stream, av.AudioStream) or not (codec := stream.codec_context):
            raise InputError(f"{name}: has no sound" if stream is None else f"{name}: its audio codec is not supported")
        codec.thread_count = 1
        self._stream, self.sample_rate, self.channels = stream, codec.sample_rate, codec.layout.nb_channels
        self._layout = codec.layout
        self.track, self.tracks = tracks.index(stream) + 1, len(tracks)
        self._reached = 0.0  # For `_ONE_END`, the latest time in any of the container's streams.
        self._origin = (self._container.start_time or 0) / av.time_base
        if self._vorbis_start and len(self._container.streams) == 1:
            self._origin = self._vorbis_start / self.sample_rate
        self.position = 0.0
        """The time of the end of what has been decoded."""

    def close(self) -> None:
        self._container.close()

    @property
    def duration(self) -> float | None:
        """What the header says or suggests."""
        if self._is_chained or (self._is_repaired and self._kind == "aiff"):  # Its frame count is not repaired.
            return None
        if self._stream.duration and self._stream.time_base:
            return float((self._stream.duration - self._vorbis_start) * self._stream.time_base)
        return self._container.duration / av.time_base if self._container.duration else None

    def blocks(self, start: float = 0.0) -> Iterator[tuple[Samples, int]]:
        """(samples, channels) floats from `start` seconds on, each with its sample rate."""
        if start and self._is_chained:  # Each link has its own clock, so there is no seeking.
            for block, rate in self.blocks():
                if (skipped := max(0, round(start * rate))) < len(block):
                    yield block[skipped:], rate
                start -= len(block) / rate
            return
        try:
            yield from self._decode_all_parts(start)
        except av.FFmpegError as error:  # Invalid packets are skipped, so this is an invalid sample format or layout.
            raise InputError(f"{self.name}: its header is damaged, and the audio cannot be decoded") from error

    def _decode_all_parts(self, start: float) -> Iterator[tuple[Samples, int]]:
        layout = self._layout if self._later_parts else None
        yield from self._decode_part(start, layout)
        for part in self._later_parts:
            part_start = self.position
            with closing(Decoder(part, self.name, self._requested_track, is_part=True)) as decoder:
                for block, rate in decoder._decode_part(0.0, layout):
                    self.position = part_start + decoder.position
                    yield block, rate
            for description, seconds in decoder.damage.items():
                self.damage.setdefault(description, part_start + seconds)
        if self._cut_short:
            self.damage["it is cut short, and ends"] = self.position

    def _decode_part(self, start: float, layout: av.AudioLayout | None) -> Iterator[tuple[Samples, int]]:
        """Yield the blocks of the open container in `layout`, by default that of its first frame."""
        if start > 1:  # Codecs need a moment to settle after a jump.
            try:
                self._container.seek(int((self._origin + start - 1) * av.time_base))
            except av.FFmpegError:
                self._container.seek(0)
        self.position, frames = start, self._timed_frames(start)
        for (_, _, rate), run in groupby(frames, lambda item: item[0]):
            queue, converter = av.AudioFifo(), None
            for _, frame, lead in run:
                layout = layout or frame.layout
                converter = converter or av.AudioResampler("flt", layout, rate)
                if lead:
                    yield from _drain(queue, converter, rate)
                for left in range(lead, 0, -rate * BLOCK_SECONDS):
                    yield np.zeros((min(left, rate * BLOCK_SECONDS), layout.nb_channels), np.float32), rate
                queue.write(frame)
                if lead < 0:
                    queue.read(-lead)
                while queue.samples >= rate * BLOCK_SECONDS:
                    yield from _drain(queue, converter, rate, rate * BLOCK_SECONDS)
            assert converter
            yield from _drain(queue, converter, rate)

    def _timed_frames(self, start: float) -> Iterator[tuple[tuple[str, str, int], av.AudioFrame, int]]:
        """Each frame with its format, and the samples of silence before it (if negative, its own to skip)."""
        origin, seeking, last = self._origin, start > 0, 0.0
        for frame in self._frames():
            rate = frame.sample_rate
            time = last if frame.time is None else frame.time - origin
            last, lead = time + frame.samples / rate, time - self.position
            if seeking and last <= start + 0.5 / rate:
                continue
            if not seeking and _JITTER < lead < _LONGEST_GAP and self.position > start + _JITTER:
                self.damage.setdefault("audio is missing and counts as silence, first", self.position)
            elif not seeking and (self.position or not _JITTER < lead < _LONGEST_GAP):
                origin, lead = origin + lead * (abs(lead) > _JITTER), 0
            seeking, skipped = False, round(lead * rate)
            self.position += (skipped + frame.samples) / rate
            frame.pts = None
            yield (frame.format.name, frame.layout.name, rate), frame, skipped
        if not self._cut_short and self._ends_early(max(last, self.position)):
            self.damage["it is shorter than its header says, and ends"] = self.position

    def _frames(self) -> Iterator[av.AudioFrame]:
        try:
            for packet in self._container.demux():
                if self._kind in _ONE_END and packet.pts is not None and packet.time_base:
                    self._reached = max(self._reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if not packet.stream or packet.stream.index != self._stream.index:
                    continue
                if packet.pos == self._first_page and packet.pts is not None:
                    packet.pts += self._vorbis_start
                damaged = packet.is_corrupt and self._kind == "mpegts"  # Others mark a short last packet so.
                try:
                    yield from (frame for frame in self._stream.decode(packet) if frame.samples)
                except av.FFmpegError:
                    damaged = True
                if damaged:
                    self.damage.setdefault("damaged audio was skipped, first", self.position)
        except av.FFmpegError:
            self.damage["nothing more can be read"] = self.position

    def _ends_early(self, end: float) -> bool:
        if self._kind in _ONE_END:
            slack = 0.3 if len(self._container.streams) == 1 else 2
            return self._reached < (self._container.duration or 0) / av.time_base - slack
        return self._kind != "ogg" and self.duration_is_exact() and end < (self.duration or 0) - 0.3

    def duration_is_exact(self) -> bool:
        """Bare streams have only an estimate, and a video may outlast its sound."""
        if self._is_repaired:
            return False
        if self._kind == "mp3":  # The header that gives the encoder's delay also counts the frames.
            return bool(self._stream.start_time)
        alone = bool(self._stream.duration) or (len(self._container.streams) == 1 and self._origin < _JITTER)
        return alone and not self._is_chained and self._kind in ("mov", "flac", "matroska", "aiff", "caf", "ogg", "wav")


def _drain(
    queue: av.AudioFifo, converter: av.AudioResampler, rate: int, count: int = 0
) -> Iterator[tuple[Samples, int]]:
    if not (queue.samples and (frame := queue.read(count))):
        return
    # Setting FFmpeg's converter up takes longer than decoding a short clip, so the commonest formats go around it.
    if frame.format.name in _SCALES and frame.layout.name == converter.layout.name:
        samples = frame.to_ndarray().reshape(frame.samples, -1).astype(np.float32)
        yield samples * np.float32(_SCALES[frame.format.name]), rate
        return
    for converted in converter.resample(frame):
        yield converted.to_ndarray().reshape(converted.samples, -1), rate  # type: ignore[misc]


def _open(file: BinaryIO, name: str) -> InputContainer:
    file.seek(0)
    head = file.read(512)
    file.seek(0)
    if not head:
        raise InputError(f"{name}: the file is empty")
    try:
        # With no protocol allowed, FFmpeg can read this file object and nothing else.
        return av.open(file, "r", container_options={"protocol_whitelist": "none"})
    except (av.FFmpegError, OSError) as error:
        if any(mark in head for mark in _PLAYLISTS):
            raise InputError(f"{name}: is a playlist; give the recordings themselves") from error
        raise InputError(f"{name}: is not audio or video, or its header is damaged or missing") from error


def _vorbis_start(file: BinaryIO, name: str) -> tuple[int, int]:
    """Where an Ogg Vorbis file's first page lies, and the sample at which it starts: FFmpeg may take that for 0."""
    is_ogg, first, end = file.read(4) == b"OggS", None, 0
    if is_ogg:
        with _open(file, name) as container, suppress(av.FFmpegError):
            streams = [s for s in container.streams.audio[:1] if s.codec_context and s.codec_context.name == "vorbis"]
            for packet in container.demux(*streams) if streams else ():
                first = first or packet.pos
                if first and packet.pts is not None and packet.pos != first:
                    return first, packet.pts - end if packet.pts - end > 4096 else 0
                end = (packet.pts or 0) + (packet.duration or 0)
    return -1, 0


def _ends(file: BinaryIO) -> tuple[int, bytes, bytes]:
    """Its size, its head and its tail."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - 2**16))
    tail = file.read()
    file.seek(0)
    head = file.read(2**13)
    file.seek(0)
    return size, head, tail


def _is_chained(head: bytes, tail: bytes) -> bool:
    """Whether Ogg files were laid end to end, as in a capture of a radio station. FFmpeg gives one link's length."""
    pages = _PAGE.findall(head) if head.startswith(b"OggS") else []
    opened = {serial for _, serial in takewhile(lambda page: page[0] == b"\2", pages)}
    return bool(opened) and any(serial not in opened for _, serial in _PAGE.findall(tail)[-1:])


def _is_cut_short(size: int, head: bytes, tail: bytes) -> bool:
    """FFmpeg takes the length of Ogg files and of plain samples from what is there, and so never misses the rest."""
    if match := _SIZE.match(head):
        field = match[match.lastindex or 0]
        declared = int.from_bytes(field, "little" if head[:1] in b"Rr" else "big")
        return size + 1024 < declared < 2 ** (8 * len(field) - 1) - 2**16  # Writers that cannot seek put a huge size.
    page = tail[tail.rfind(b"OggS\0") :]
    return head.startswith(b"OggS") and (len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]))
