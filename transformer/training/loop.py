"""The training loop."""

import contextlib
import dataclasses
import itertools
import logging
import math
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

import jax

from transformer import devices, models, optimizer, runs
from transformer.config import Config
from transformer.data.packing import Batches, Cursor
from transformer.errors import InputError
from transformer.runs import Run
from transformer.training import preparation
from transformer.training.budget import Budget
from transformer.training.display import Display
from transformer.training.events import Events
from transformer.training.step import (
    Schedule,
    StepMetrics,
    TrainState,
    initial_state,
    make_train_step,
)
from transformer.training.validation import Validator

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Notes:
    """What a checkpoint holds besides arrays."""

    step: int = 0
    seconds: float = 0.0
    cursor: tuple[int, int] = (0, 0)
    best_merit: list[float] | None = None
    finished: bool = False  # The budget ran out here.


def train(config: Config, workdir: str | Path) -> Run:
    """Trains until the budget is spent, from the latest checkpoint in `workdir` if it has one.

    On SIGINT or SIGTERM it saves a checkpoint first, and then lets the signal take its course.
    """
    run, budget = Run(workdir), Budget(config.train)
    prepared = preparation.prepare(config, run)
    with run.locked():
        _Trainer(prepared, run, budget).train()
    return run


class _Trainer:
    def __init__(self, prepared: preparation.Prepared, run: Run, budget: Budget) -> None:
        self.prepared, self.config, self.run, self.budget = prepared, prepared.config, run, budget
        self.state, self.notes = self._restore() if run.checkpoints.steps() else self._begin()

    def train(self) -> None:
        config, notes = self.config, self.notes
        if self._nothing_to_do():
            if (recorded := self.run.config()).decode != config.decode:
                self.run.save_config(recorded.replace(decode=config.decode))
            log.info("This run ended at step %d. Raise its budget to go on.", notes.step)
            return
        preparation.record(self.prepared, self.run)
        self.run.rewind(notes.step or -1)
        self.budget.resume(notes.seconds)

        start = self.prepared.tokenizer.special.start
        batches = Batches(self.prepared.train, config.train.batch_tokens, start, config.train.seed)
        self._announce(batches)
        self.state = devices.replicate(self.state)
        self.events = Events(
            self.run.directory / "tensorboard", notes.step + 1 if notes.step else 0
        )
        with (
            _deferred_signals() as signals,
            contextlib.closing(Display()) as display,
            contextlib.closing(self.events),
        ):
            self._loop(batches, display, signals)

    def _loop(self, batches: Batches, display: Display, signals: list[int]) -> None:
        config, notes, budget = self.config, self.notes, self.budget
        train_step, validator = make_train_step(config), Validator(self.prepared)
        pending: list[StepMetrics] = []  # Still on the devices: reading them would mean waiting.
        if config.train.init_from and not notes.step:
            self._validate(validator)  # The figures to beat.
        budget.mark(notes.step)
        for taken, (batch, cursor) in zip(
            itertools.count(1), batches.forever(Cursor(*notes.cursor))
        ):
            step, progress = notes.step + 1, budget.spent(notes.step)
            rate = optimizer.learning_rate(config.optimizer, step, progress)
            schedule = Schedule(step, rate, optimizer.gold_share(config.train, progress))
            self.state, metrics = train_step(self.state, batch, schedule)
            notes.step, notes.cursor = step, cursor
            pending.append(metrics)

            notes.finished, stopping = budget.spent(step) >= 1, bool(signals)
            validating = notes.finished or step % config.train.validate_every == 0
            saving = validating or stopping or step % config.train.checkpoint_every == 0
            # Steps 1, 2, 4, ... are logged too, to show a pace early.
            early = step < config.train.log_every and step.bit_count() == 1
            if saving or early or step % config.train.log_every == 0:
                row = self._log(pending, schedule, compiled=taken == len(pending))
                display.report(row, budget.seconds_left(step))
                pending = []
            display.advance(step, budget.spent(step), budget.seconds_left(step))

            if saving:
                if validating:
                    self._validate(validator)
                self._save()
                budget.mark(step)
            if stopping:
                log.info("Saved step %d. The same command resumes.", step)
            if notes.finished or stopping:
                return

    def _log(
        self, pending: list[StepMetrics], schedule: Schedule, *, compiled: bool
    ) -> dict[str, float]:
        """Waits for the devices, and writes a row for the steps since the last one."""
        step, metrics = self.notes.step, jax.device_get(pending)
        seconds = self.budget.measure(step, typical=not compiled)
        for number, one in enumerate(metrics, step - len(metrics) + 1):
            if not math.isfinite(one.loss + one.gradient_norm):
                raise InputError(
                    f"The loss or its gradient is not finite at step {number}. Nothing later is "
                    "saved. Lower optimizer.learning_rate, or raise optimizer.warmup_steps."
                )
        tokens = sum(int(one.tokens) for one in metrics)
        row = {
            "step": step,
            "loss": sum(float(one.loss) for one in metrics) / tokens,
            "tokens_per_second": tokens / seconds,
            "learning_rate": schedule.learning_rate,
            "gradient_norm": float(metrics[-1].gradient_norm),
            "seconds": round(self.budget.seconds(), 2),
        }
        if self.config.train.teacher_forcing < 1:
            row["gold_share"] = schedule.gold_share
        self._record(row)
        return row

    def _record(self, row: dict[str, float]) -> None:
        self.run.append(runs.METRICS, row)
        self.events.add(row)

    def _validate(self, validator: Validator) -> None:
        began = self.budget.seconds()
        step, result = self.notes.step, validator(self.state.average)
        row = {"step": step, **result.metrics, "seconds": round(self.budget.seconds(), 2)}
        self._record(row)
        for sample in result.samples:
            self.run.append(runs.SAMPLES, {"step": step, **sample})
        is_best = self.notes.best_merit is None or result.merit > self.notes.best_merit
        if is_best:
            self.notes.best_merit = result.merit
            # Two are kept, since `Run.rewind` drops this one if the checkpoint does not follow.
            self.run.best.save(step, {"params": self.state.average}, row, keep=2)
        figures = "  ".join(f"{name} {value:.3f}" for name, value in result.metrics.items())
        log.info("step %d  %s%s", step, figures, "  (best so far)" * is_best)
        log.info("  %(source)s\n  -> %(output)s", result.samples[0])
        self.budget.reserve = self.budget.seconds() - began

    def _save(self) -> None:
        self.notes.seconds = self.budget.seconds()
        self.run.checkpoints.save(
            self.notes.step,
            self.state._asdict(),
            dataclasses.asdict(self.notes),
            keep=self.config.train.keep_checkpoints,
        )

    def _begin(self) -> tuple[TrainState, Notes]:
        config = self.config
        params = self.prepared.start_params or models.initial_params(
            config.model, config.train.seed
        )
        return initial_state(config, params), Notes()

    def _restore(self) -> tuple[TrainState, Notes]:
        shapes = jax.eval_shape(
            lambda params: initial_state(self.config, params),
            models.param_shapes(self.config.model),
        )
        trees, notes = self.run.checkpoints.restore(
            self.run.checkpoints.steps()[-1], shapes._asdict()
        )
        return TrainState(**trees), Notes(**notes)

    def _nothing_to_do(self) -> bool:
        if not self.notes.step:
            return False
        notes, now, before = self.notes, self.config.train, self.run.config().train
        return (
            (notes.finished and (now.steps, now.minutes) == (before.steps, before.minutes))
            or notes.step >= (now.steps or math.inf)
            or (notes.finished and notes.seconds >= 60 * (now.minutes or math.inf))
        )

    def _announce(self, batches: Batches) -> None:
        model, train = self.config.model, self.config.train
        limits = [f"{train.steps:,} steps"] if train.steps else []
        limits += [f"{train.minutes:g} minutes"] if train.minutes else []
        log.info(
            "Model: %s parameters, %s pieces, %s on %s.",
            f"{models.param_count(models.param_shapes(model)):,}",
            f"{model.vocab_size:,}",
            devices.compute_dtype(model.dtype),
            devices.describe(),
        )
        log.info("Batches: %d packed rows of %d target tokens.", batches.rows, batches.capacity[-1])
        parts = devices.count() * train.accumulation
        if -batches.rows % parts > batches.rows / 10:
            log.warning(
                "They do not divide among %d devices times slices, so padding is added. Raise "
                "train.batch_tokens, or lower train.accumulation.",
                parts,
            )
        verb = f"Resuming from step {self.notes.step}" if self.notes.step else "Starting"
        log.info("%s, with a budget of %s. Compiling.", verb, " or ".join(limits))


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects a first SIGINT or SIGTERM, and raises it after the block. A second acts at once."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.getsignal(number) for number in numbers if in_main_thread}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def collect(number: int, frame: object) -> None:
        received.append(number)
        restore()

    for number in previous:
        signal.signal(number, collect)
    try:
        yield received
    finally:
        restore()
    if received:
        signal.raise_signal(received[0])
