"""Mirrors metrics.jsonl in TensorBoard event files."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)


class Events:
    """Writes from the caller's thread, so that a full disk is an error that training sees."""

    def __init__(self, directory: Path, first_step: int) -> None:
        """TensorBoard will drop what an interrupted process wrote from `first_step` on."""
        self._writer = None
        try:
            from tensorboardX.proto.event_pb2 import Event, SessionLog
            from tensorboardX.record_writer import RecordWriter
        except ImportError:
            log.warning("tensorboardX is not installed, so no TensorBoard events are written.")
            return
        directory.mkdir(exist_ok=True)
        path = directory.resolve() / f"events.out.tfevents.{time.time_ns()}"
        self._writer, self._event = RecordWriter(str(path)), Event
        self._write(file_version="brain.Event:2")
        self._write(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add(self, row: Mapping[str, float]) -> None:
        values = [
            {"tag": name, "simple_value": row[name]} for name in sorted(row.keys() - {"step"})
        ]
        self._write(step=int(row["step"]), summary={"value": values})

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _write(self, **fields: Any) -> None:
        if self._writer is not None:
            self._writer.write(self._event(wall_time=time.time(), **fields).SerializeToString())
            self._writer.flush()
