"""Transcode a recording that the browser cannot play, such as WMA, AIFF or ALAC, for the page's player."""

import tempfile
from contextlib import AsyncExitStack
from functools import partial
from typing import BinaryIO

import av
import numpy as np
from starlette.datastructures import FormData
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive

from harken.audio import SAMPLE_RATE
from harken.audio.recording import Recording
from harken.server.uploads import UploadRoute

_READ_BYTES = 2**20


class PlaybackRoute(UploadRoute):
    async def _respond(self, form: FormData, receive: Receive, stack: AsyncExitStack) -> Response:
        recording = await self._open_recording(form, self._service.defaults.track)
        output_file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        await self._service.in_thread(write_flac, recording, output_file)
        output_file.seek(0)
        return StreamingResponse(iter(partial(output_file.read, _READ_BYTES), b""), media_type="audio/flac")


def write_flac(recording: Recording, output_file: BinaryIO) -> None:
    """Write the 16 kHz mono samples that the model receives. FLAC has no encoder delay, so word times stay exact."""
    with av.open(output_file, "w", format="flac") as container:
        stream = container.add_stream("flac", SAMPLE_RATE, layout="mono", format="s16")
        for block in recording.blocks():
            if not len(block):
                continue
            samples = np.ascontiguousarray(block.T, np.float32)
            frame = av.AudioFrame.from_ndarray(samples, format="flt", layout="mono")
            frame.sample_rate = SAMPLE_RATE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
