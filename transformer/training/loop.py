"""The training loop."""

import contextlib
import dataclasses
import functools
import logging
import math
from pathlib import Path
from typing import Any

import jax

from transformer import models
from transformer.config import Config
from transformer.data.packing import Batches, Cursor, prefetched
from transformer.errors import InputError
from transformer.interface import Tree
from transformer.models import adaptation
from transformer.runtime import devices, hosts, process, sharding
from transformer.storage import locks
from transformer.storage.runs import METRICS, SAMPLES, Run
from transformer.storage.writer import Writer
from transformer.training import optimizer, preparation, signals, tuning, utilisation
from transformer.training.budget import Budget
from transformer.training.journal import Journal
from transformer.training.phases import Phase
from transformer.training.profiling import Profiler
from transformer.training.step import (
    Schedule,
    StepMetrics,
    TrainState,
    initial_state,
    make_train_step,
)
from transformer.training.validation import Validation, Validator

log = logging.getLogger(__name__)

_MOST_SKIPPED = 10  # Steps in a row that may be skipped as not finite.


@dataclasses.dataclass
class Notes:
    """What a checkpoint holds besides arrays."""

    step: int = 0
    seconds: float = 0.0
    cursor: tuple[int, int] = (0, 0)
    best_merit: list[float] | None = None
    finished: bool = False  # The budget ran out here.
    budget: list[float | None] | None = None  # Its steps and minutes.
    skipped: int = 0  # How many of the last steps, in a row, were not finite.
    validation_due: bool = False  # It was saved before this step's validation.
    validation_seconds: float = 0.0  # How long the last one took.
    measure: list[Any] | None = None  # Of the validations that `best_merit` comes from.
    stale: int = 0  # Validations since the best one.


class _Stopped(Exception):
    """A signal has ended a validation."""


def train(config: Config, workdir: str | Path) -> Run:
    """Trains until the budget is spent, from the latest checkpoint in `workdir` if it has one.

    On SIGINT or SIGTERM it saves a checkpoint first, and then lets the signal take its course.
    """
    run, budget = Run(workdir), Budget(config.train)
    run.check_usable()
    lock = (
        locks.locked(run.directory) if hosts.is_leader() else contextlib.nullcontext(lambda: None)
    )
    with lock as check_lock:
        prepared = preparation.prepare(config, run)
        budget.exempt(prepared.taught.seconds if prepared.taught else 0)
        budget.limit(prepared.config.train)  # `train.auto` may have chosen a number of steps.
        if not run.checkpoints.steps():
            _warn_of_long_preparation(budget, prepared.config.train.minutes)
        budget.afterwards = tuning.COST * tuning.is_wanted(prepared)
        _Trainer(prepared, run, budget, check_lock).train()
        tuning.tune(prepared, run, budget.has_time)
    if run.best.steps() == [0]:
        log.warning(
            "No validation has beaten the weights that fine-tuning began with, so decoding and "
            "export will use those. --weights average gives the fine-tuned ones."
        )
    return run


def _warn_of_long_preparation(budget: Budget, minutes: float | None) -> None:
    if budget.is_much(seconds := budget.seconds()):
        log.warning(
            "Preparing took %.1f minutes, which count towards train.minutes=%g. The cache now has "
            "the corpus, so the same command with another --workdir would train for longer.",
            *(seconds / 60, minutes),
        )


class _Trainer:
    def __init__(
        self, prepared: preparation.Prepared, run: Run, budget: Budget, check_lock: locks.Check
    ) -> None:
        self.check_lock = check_lock
        self.prepared, self.config, self.run, self.budget = prepared, prepared.config, run, budget
        hosts.check_same(preparation.identity(prepared, run))
        self.state, self.notes = self._restore() if run.checkpoints.steps() else self._begin()
        self._catch_up()
        self.flops = sum(
            part.share * utilisation.flops_per_token(self.config.model, train.lengths)
            for part, train, _ in prepared.corpora
        )
        self.peak_flops = utilisation.peak_flops()

    def train(self) -> None:
        notes, ended = self.notes, self._nothing_to_do()
        hosts.wait()  # Until all have read the run.
        if hosts.is_leader():
            self._prepare_directory(ended)
        if ended:
            limit = "train.steps" if "train.steps" in self.prepared.choices else "its budget"
            limit = "train.patience" if self._out_of_patience() else limit
            log.info("This run ended at step %d. Raise %s to go on.", notes.step, limit)
            return
        hosts.wait()  # Until the leader has written it.
        is_seen = self.run.shows(self.run.exists)
        hosts.check_same({"whether the work directory holds the run": is_seen})
        self.budget.resume(notes.seconds)

        self._batches = functools.cache(lambda phase: phase.batches(self.prepared))
        self._announce(self._batches(self._phase()))
        self.state = sharding.placed(self.state, self.config.train.shard_weights)
        self.writer, self.profiler = Writer(), Profiler(self.run, self.config.train.profile_steps)
        self.journal = Journal(self.run, notes.step + 1 if notes.step else 0, self.writer)
        with (
            signals.deferred() as self.signals,
            contextlib.closing(self.writer),
            contextlib.closing(self.journal),
            contextlib.closing(self.profiler),
        ):
            self._loop()

    def _loop(self) -> None:
        config, notes, budget = self.config, self.notes, self.budget
        validator, self._first_step = Validator(self.prepared), notes.step
        budget.reserve = notes.validation_seconds
        # Fine-tuning begins with the figures to beat.
        notes.validation_due |= bool(config.train.init_from and not notes.step)
        if not self._measure_best_again(validator) or not self._validate_if_due(validator):
            return
        if self._nothing_to_do():
            return
        phase: Phase | None = self._phase()
        make_step = functools.cache(functools.partial(make_train_step, with_extras=True))
        while phase is not None:
            if config.train.both_directions or config.train.consistency:
                log.info("From step %d: %s.", notes.step + 1, phase.describe())
            phase = self._train_in(phase, make_step(phase.step_config(config)), validator)

    def _phase(self) -> Phase:
        return Phase.at(self.config.train, self.budget.spent(self.notes.step))

    def _train_in(self, phase: Phase, train_step: Any, validator: Validator) -> Phase | None:
        """Takes steps until the next phase, which it returns, or until the run ends or stops."""
        config, notes, budget, batches = self.config, self.notes, self.budget, self._batches(phase)
        pending: list[Tree] = []  # Metrics that are still on the devices, so that we need not wait.
        unlogged = 0.0  # Seconds that they are known to have taken.
        budget.mark(notes.step)
        share = hosts.share(batches.rows, config.train.accumulation)
        stream = prefetched(batches.forever(Cursor(*notes.cursor), share))
        for taken, (batch, cursor) in enumerate(stream, 1):
            step, progress = notes.step + 1, budget.spent(notes.step)
            rate = optimizer.learning_rate(config.optimizer, step, progress)
            schedule = Schedule(step, rate, optimizer.gold_share(config.train, progress))
            self.state, metrics, extras = train_step(self.state, batch, schedule)
            notes.step, notes.cursor = step, cursor
            pending.append((metrics, extras))
            self.profiler.after(step - self._first_step, self.state)

            # Steps 1, 2, 4, ... are logged too, to show a pace early.
            early = step < config.train.log_every and step.bit_count() == 1
            notes.finished = budget.spent(step) >= 1
            validating = notes.finished or (
                step % config.train.validate_every == 0 and budget.has_time_to_validate(step)
            )
            saving = validating or step % config.train.checkpoint_every == 0
            following = self._phase()
            logging_now = (
                saving or early or following != phase or step % config.train.log_every == 0
            )
            stopping = self._told_to_stop(logging_now)
            if taken <= 2 and not (logging_now or stopping):  # A resumed run needs a pace too.
                jax.block_until_ready(metrics)
                unlogged += budget.measure(step, typical=taken == 2)
            if logging_now or stopping:
                jax.block_until_ready(metrics)
                seconds = unlogged + budget.measure(step, typical=taken > 1)
                self._log(pending, schedule, seconds, batches.epochs(cursor))
                pending, unlogged = [], 0.0
            if taken <= 2 and not notes.validation_seconds:
                self._foresee_validation(validator, int(metrics.tokens), taken)
            self.journal.advance(step, budget.spent(step), budget.seconds_left(step))

            if saving or stopping:
                notes.validation_due = validating
                self._save()  # First, so that a signal need not wait for the validation.
                stopping = stopping or not self._validate_if_due(validator)
                budget.mark(step)
            if stopping:
                self.writer.wait()
                log.info("Saved step %d. The same command resumes.", step)
            elif self._out_of_patience():
                log.info("Stopping early: %d validations have brought no new best.", notes.stale)
            if notes.finished or stopping or self._out_of_patience():
                return None
            if following != phase:
                return following
        return None

    def _out_of_patience(self) -> bool:
        return self.notes.stale >= (self.config.train.patience or math.inf)

    def _told_to_stop(self, logging_now: bool) -> bool:
        """Hosts must stop together, and can ask each other only when they wait anyway."""
        if hosts.count() > 1:
            if not logging_now:
                return False
            (number,) = hosts.largest([max(self.signals, default=0)])
            self.signals += [int(number)] * (number > 0)
            return number > 0
        return bool(self.signals)

    def _log(self, pending: list[Tree], schedule: Schedule, seconds: float, epoch: float) -> None:
        """Writes a row for the steps since the last one, which took `seconds`."""
        step, pending = self.notes.step, jax.device_get(pending)
        metrics, extras = [one for one, _ in pending], [own for one, own in pending if one.applied]
        self._check_finite(metrics)
        if not (applied := [one for one in metrics if one.applied]):
            return
        tokens = sum(int(one.tokens) for one in applied)
        row = {
            "step": step,
            "epoch": round(epoch, 3),
            "loss": sum(float(one.loss) for one in applied) / tokens,
            "tokens_per_second": tokens / seconds,
            "learning_rate": schedule.learning_rate,
            "gradient_norm": float(applied[-1].gradient_norm),
            "seconds": round(self.budget.seconds(), 2),
        }
        row |= {name: sum(float(own[name]) for own in extras) / tokens for name in extras[0]}
        if self.peak_flops:
            row["flop_utilisation"] = self.flops * tokens / seconds / self.peak_flops
        if self.config.train.teacher_forcing < 1:
            row["gold_share"] = schedule.gold_share
        self.journal.training(row, self.budget.seconds_left(step))

    def _check_finite(self, metrics: list[StepMetrics]) -> None:
        notes = self.notes
        for step, one in enumerate(metrics, notes.step - len(metrics) + 1):
            notes.skipped = 0 if one.applied else notes.skipped + 1
            if notes.skipped == 1:
                log.warning("Step %d is skipped: its loss or its update is not finite.", step)
            ends_badly = notes.finished and step == notes.step and notes.skipped >= min(step, 2)
            if notes.skipped >= _MOST_SKIPPED or ends_badly:
                raise InputError(
                    f"The loss or the update is not finite at step {step - notes.skipped + 1}, nor "
                    "after it. No weights took it. Lower optimizer.learning_rate, or raise "
                    "optimizer.warmup_steps, in a new run."
                )

    def _foresee_validation(self, validator: Validator, tokens: int, taken: int) -> None:
        """Until one has been timed: as long to compile as the first step, and its cost in steps."""
        minutes, seconds = self.config.train.minutes, self.budget.last_measured
        if not minutes:
            return
        needed = seconds if taken == 1 else self.budget.reserve + seconds * validator.cost / tokens
        self.budget.reserve = min(needed, 30 * minutes)
        if taken == 2 and self.budget.is_much(needed):
            log.warning(
                "A validation may take %.0f minutes of the %g. train.validation_pairs shortens it.",
                *(needed / 60, minutes),
            )

    def _measured(self, validator: Validator, params: Tree) -> Validation | None:
        """None if a signal has come to any host."""
        show, result = self.journal.validating(self.notes.step), None

        def on_progress(share: float) -> None:
            if self.signals:
                raise _Stopped
            show(share)

        process.release_freed_memory()  # Decoding's threads may not reuse what training has freed.
        with contextlib.suppress(_Stopped):
            result = validator(params, on_progress)
        process.release_freed_memory()
        if hosts.largest([result is None])[0]:
            self._told_to_stop(logging_now=True)
            return None
        return result

    def _validate_if_due(self, validator: Validator) -> bool:
        """False if a signal ended it. It is then done on resuming."""
        notes, step = self.notes, self.notes.step
        if not notes.validation_due:
            return True
        began, (is_saved,) = self.budget.seconds(), hosts.largest([step in self.run.best.steps()])
        average = self.state.average
        if self.config.train.shard_weights:  # Validation needs them whole, on each device.
            average = devices.replicate(hosts.gathered(average))
        average = adaptation.merged(average, self.config.train)
        if (result := self._measured(validator, average)) is None:
            return False
        row = {"step": step, **result.metrics, "seconds": round(self.budget.seconds(), 2)}
        merit = hosts.largest(result.merit)
        if is_best := notes.best_merit is None or merit > notes.best_merit:
            notes.best_merit = merit
            if not is_saved:
                self.writer.submit(self.check_lock)
                # Enough are kept that one remains, whichever checkpoint the run is rewound to.
                keep = self.config.train.keep_checkpoints + 1
                self.run.best.save(step, {"params": average}, row, keep=keep, writer=self.writer)
        notes.stale = 0 if is_best else notes.stale + 1
        self.journal.validation(row, result.samples, is_best)
        notes.validation_due, notes.seconds = False, row["seconds"]
        self.budget.reserve = notes.validation_seconds = self.budget.seconds() - began
        return True

    def _measure_best_again(self, validator: Validator) -> bool:
        """Scores on other pairs cannot be compared. False if a signal ended it."""
        notes, result = self.notes, None
        if notes.best_merit and notes.measure != validator.measure and self.run.best.steps():
            log.info("Validation has changed, so the best weights are measured again.")
            if (
                result := self._measured(validator, self.run.load(ignore_edits=True).params)
            ) is None:
                return False
            notes.best_merit = hosts.largest(result.merit)
        notes.measure = validator.measure
        if hosts.is_leader():
            validator.record(self.run, result)
        return True

    def _catch_up(self) -> None:
        """Takes in the validation that followed the checkpoint, if it came to its end."""
        notes, rows = self.notes, self.run.rows(METRICS)
        self.run.rows(SAMPLES)  # To name any damaged line.
        done = [
            r for r in rows if r["step"] == notes.step and {"valid_loss", "seconds"} <= r.keys()
        ]
        if notes.validation_due and done:
            merit = Validation(done[-1], [], self.config.train.metric).merit
            notes.stale = 0 if merit > (notes.best_merit or []) else notes.stale + 1
            notes.best_merit = max(notes.best_merit or [], merit)
            notes.validation_seconds = max(done[-1]["seconds"] - notes.seconds, 0.0)
            notes.validation_due, notes.seconds = False, done[-1]["seconds"]

    def _save(self) -> None:
        self.writer.wait()  # So that the host holds one copy of the state at most.
        self.writer.submit(self.check_lock)
        self.notes.seconds = self.budget.seconds()
        self.notes.budget = [self.config.train.steps, self.config.train.minutes]
        self.run.checkpoints.save(
            self.notes.step,
            self.state._asdict(),
            dataclasses.asdict(self.notes),
            keep=self.config.train.keep_checkpoints,
            writer=self.writer,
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
        _, trees, notes = self.run.checkpoints.newest(shapes._asdict())
        return TrainState(**trees), Notes(**notes)

    def _prepare_directory(self, ended: bool) -> None:
        self.check_lock()
        if not ended:
            preparation.record(self.prepared, self.run)
            self.run.rewind(self.notes.step or -1)
            if self.notes.validation_due:
                self.run.forget(SAMPLES, after=self.notes.step - 1)
        elif (recorded := self.run.config()).decode != self.config.decode:
            self.run.save_config(recorded.replace(decode=self.config.decode))

    def _nothing_to_do(self) -> bool:
        if not self.notes.step or self.notes.validation_due:
            return False
        notes, now = self.notes, self.config.train
        return (
            (notes.finished and [now.steps, now.minutes] == notes.budget)
            or self._out_of_patience()
            or notes.step >= (now.steps or math.inf)
            or (notes.finished and notes.seconds >= 60 * (now.minutes or math.inf))
        )

    def _announce(self, batches: Batches) -> None:
        model, train = self.config.model, self.config.train
        devices.warn_of_unused_gpu()
        limits = [f"{train.steps:,} steps"] if train.steps else []
        limits += [f"{train.minutes:g} minutes"] if train.minutes else []
        log.info(
            "Model: %s parameters, %s pieces, %s on %s.",
            f"{models.param_count(models.param_shapes(model)):,}",
            f"{model.vocab_size:,}",
            devices.compute_dtype(model.dtype),
            devices.describe(),
        )
        if train.shard_weights:
            log.info("Each device holds %.0f%% of the state.", 100 * sharding.share(self.state))
        log.info("Batches: %d packed rows of %d target tokens.", batches.rows, batches.capacity[-1])
        parts = hosts.count() * devices.count() * train.accumulation
        if -batches.rows % parts > batches.rows / 10:
            log.warning(
                "They do not divide among %d devices times slices, so padding is added. Raise "
                "train.batch_tokens, or lower train.accumulation.",
                parts,
            )
        verb = f"Resuming from step {self.notes.step}" if self.notes.step else "Starting"
        log.info("%s, with a budget of %s. Compiling.", verb, " or ".join(limits))
