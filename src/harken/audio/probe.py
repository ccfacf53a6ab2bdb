"""What a file holds, from its header where that can be trusted."""

from contextlib import closing
from functools import lru_cache
from os import stat
from typing import NamedTuple

from harken.audio.decode import Decoder
from harken.errors import InputError


class AudioInfo(NamedTuple):
    duration: float
    sample_rate: int
    channels: int


def probe(path: str) -> AudioInfo:
    try:
        status = stat(path)
        return _probe(path, status.st_size, status.st_mtime_ns)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error


@lru_cache(4096)  # A long recording is asked about once for each of its segments.
def _probe(path: str, *_version: int) -> AudioInfo:
    with open(path, "rb") as file, closing(Decoder(file, path)) as decoder:
        duration = decoder.duration
        if duration is None or not decoder.duration_is_exact():
            duration = sum(len(block) / rate for block, rate in decoder.blocks())
        return AudioInfo(round(duration, 6), decoder.sample_rate, decoder.channels)
