"""TensorBoard logs. tensorboardX's `SummaryWriter` is not used because it puts the host name in the file name."""

import time
from pathlib import Path
from typing import Any


class EventLog:
    """The event file of the session that starts after `first_step` steps."""

    def __init__(self, directory: Path, first_step: int) -> None:
        from tensorboardX.proto.event_pb2 import SessionLog  # type: ignore[import-untyped]
        from tensorboardX.record_writer import RecordWriter  # type: ignore[import-untyped]

        directory.mkdir(parents=True, exist_ok=True)
        # TensorBoard reads the files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self._writer = RecordWriter(str(directory.absolute() / f"events.out.tfevents.{seconds}.{nanoseconds:09}"))
        self._write_event(file_version="brain.Event:2")
        if first_step:  # Hides the events that an interrupted session wrote after its last checkpoint.
            self._write_event(step=first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        self._write_event(step=step, summary={"value": [{"tag": tag, "simple_value": value}]})

    def close(self) -> None:
        self._writer.close()

    def _write_event(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._writer.flush()
