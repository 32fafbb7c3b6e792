"""The budget of a run, in steps or minutes, and how much of it is spent."""

import math
import time
from collections.abc import Callable

from transformer.config import TrainConfig
from transformer.runtime import hosts

# Validations on the way may take this share of the time that the steps have had, and as much again
# may be kept back for the work at the end.
_SHARE_BESIDE_TRAINING = 1 / 3


class Budget:
    """Tracks `train.steps` and `train.minutes`. The run ends when either one runs out.

    The host queues steps ahead of the devices, so its clock alone would run late. Between two
    waits for the devices, the time at which a step will be done is predicted from the last pace.
    """

    def __init__(self, config: TrainConfig, clock: Callable[[], float] = time.monotonic) -> None:
        self._config, self._clock = config, clock
        self._origin = clock()
        self._mark = (0, 0.0)  # A step that the devices had finished, and the seconds then.
        self._pace = 0.0  # Seconds for each step.
        self.before = 0.0  # Seconds that went to back-translation.
        self.schedule_start = 0.0  # Seconds that had passed when the run's first step had compiled.
        self.reserve = 0.0  # Seconds kept back for the last validation.
        self.tuning_cost = 0.0  # Time for tuning, as a multiple of the longest validation.
        self.compile_reserve = 0.0  # Seconds kept back for compiling decoding.
        self.training = 0.0  # Seconds that went to steps, without compiling them.
        self.validating = 0.0  # Seconds that went to validations in this process.
        self._longest_reserve = 0.0

    def limit(self, config: TrainConfig) -> None:
        """Takes the limits of another config, and keeps the clock running."""
        self._config = config

    def has_time(self) -> bool:
        """Returns whether any time is left besides that for compiling decoding."""
        return self.seconds() + self.compile_reserve < 60 * (self._config.minutes or math.inf)

    def is_overdrawn(self) -> bool:
        return self.seconds() > 60 * (self._config.minutes or math.inf)

    def is_much(self, seconds: float) -> bool:
        """Returns whether a duration is over a minute and over a quarter of the budget."""
        return seconds > max(60 * (self._config.minutes or math.inf) / 4, 60)

    def resume(self, seconds: float) -> None:
        """Counts the time that earlier processes spent on this run."""
        self._origin -= seconds

    def exempt(self, seconds: float) -> None:
        """Gives back time that was spent on something else."""
        self._origin += seconds

    def seconds(self) -> float:
        """Returns the seconds spent. Several hosts wait for each other, and get one answer."""
        return hosts.largest([self._clock() - self._origin])[0]

    def mark(self, step: int) -> None:
        """Notes that the devices stand idle after `step`. The schedule starts after the first."""
        self._mark = (step, self.seconds())
        if step <= 1:
            self.schedule_start = self._mark[1]

    def measure(self, step: int, *, typical: bool = True) -> float:
        """Marks `step`, and returns the seconds since the last mark.

        They set the pace, unless they were not `typical`, as when they include compilation.
        """
        last_step, marked_at = self._mark
        self.mark(step)
        taken = self._mark[1] - marked_at
        if typical and step > last_step:
            self._pace = taken / (step - last_step)
            self.training += taken
        return taken

    def spent(self, step: int) -> float:
        """Returns the share of the budget that is gone once `step` is done. The run ends at 1.

        Schedules follow this share, so it leaves out the minutes before `schedule_start`. On a GPU
        those can be half of a short run, whose learning rate would then never reach its peak.
        """
        shares = [step / self._config.steps] if self._config.steps else []
        if self._config.minutes:
            used = self._finish_time(step) + self._kept_back(step) - self.schedule_start
            available = 60 * self._config.minutes - self.schedule_start
            shares.append(used / available if available > 0 else 1.0)
        return max(shares)

    def has_time_to_validate(self, step: int) -> bool:
        """Returns whether a validation after `step` leaves enough for training and the end."""
        if not self._config.minutes:
            return True
        end = self._finish_time(step) + self.reserve + self._kept_back(step)
        is_affordable = self.validating + self.reserve <= self._allowance(step)
        return end < 60 * self._config.minutes and is_affordable

    def seconds_left(self, step: int) -> float | None:
        """Returns an estimate of the remaining time, or None while the pace is unknown."""
        left = []
        if self._config.steps and self._pace:
            left.append((self._config.steps - step) * self._pace)
        if self._config.minutes:
            left.append(60 * self._config.minutes - self._finish_time(step))
        return max(min(left), 0.0) if left else None

    def _kept_back(self, step: int) -> float:
        """Returns the seconds for the work at the end. Tuning may have a tenth of the budget."""
        self._longest_reserve = max(self._longest_reserve, self.reserve)
        tuning = min(self.tuning_cost * self._longest_reserve, 6 * (self._config.minutes or 0))
        return min(self.reserve + tuning + self.compile_reserve, self._allowance(step))

    def _allowance(self, step: int) -> float:
        """Returns the seconds that the steps up to `step` have earned for other work."""
        queued = (step - self._mark[0]) * self._pace
        return _SHARE_BESIDE_TRAINING * (self.training + queued)

    def _finish_time(self, step: int) -> float:
        """Returns the time at which the devices will have finished `step`."""
        last_step, marked_at = self._mark
        predicted = marked_at + (step - last_step) * self._pace
        # Hosts must compute the same learning rate, so none may look at its own clock.
        return max(self.seconds(), predicted) if hosts.count() == 1 else predicted
