"""Mirrors metrics.jsonl in TensorBoard event files."""

import logging
from collections.abc import Mapping
from pathlib import Path

log = logging.getLogger(__name__)


class Events:
    def __init__(self, directory: Path, first_step: int) -> None:
        """TensorBoard will drop what an interrupted process wrote from `first_step` on."""
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            log.warning("tensorboardX is not installed, so no TensorBoard events are written.")
            self._writer = None
        else:
            self._writer = SummaryWriter(
                str(directory.resolve()), purge_step=first_step, flush_secs=10
            )

    def add(self, row: Mapping[str, float]) -> None:
        if self._writer is not None:
            for name in sorted(row.keys() - {"step"}):
                self._writer.add_scalar(name, row[name], int(row["step"]))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
