"""Shows training as it goes: a bar on a terminal, plain lines elsewhere."""

import logging
import sys
from collections.abc import Mapping

from tqdm import tqdm

log = logging.getLogger(__name__)


class Display:
    def __init__(self) -> None:
        self._figures = "compiling"
        self._bar = tqdm(
            total=1.0,
            bar_format="{percentage:3.0f}% |{bar}| {desc}",
            dynamic_ncols=True,
            leave=False,
            disable=not sys.stderr.isatty(),
        )

    def advance(self, step: int, spent: float, seconds_left: float | None) -> None:
        """After each step."""
        self._bar.set_description_str(self._line(step, seconds_left), refresh=False)
        self._bar.update(min(spent, 1.0) - self._bar.n)

    def report(self, row: Mapping[str, float], seconds_left: float | None) -> None:
        """After each training row of the metrics."""
        self._figures = f"loss {row['loss']:.3f}  {row['tokens_per_second']:,.0f} tokens/s"
        if self._bar.disable:
            log.info("%s", self._line(int(row["step"]), seconds_left))

    def close(self) -> None:
        self._bar.close()

    def _line(self, step: int, seconds_left: float | None) -> str:
        left = "" if seconds_left is None else f"  {tqdm.format_interval(seconds_left)} left"
        return f"step {step}  {self._figures}{left}"
