"""The progress of a run: its train state, what is due after a step, and its checkpoints."""

import dataclasses
import logging
import math
from typing import Any, NamedTuple

import jax

from transformer.runtime import hosts
from transformer.storage import locks, migrations, param_shapes
from transformer.storage.runs import METRICS, SAMPLES, Run
from transformer.storage.writer import Writer
from transformer.training import records
from transformer.training.control.budget import Budget
from transformer.training.evaluation.validation import Validation
from transformer.training.plan import Plan
from transformer.training.step import TrainState
from transformer.training.steps.compiled_step import initial_state

log = logging.getLogger(__name__)


@dataclasses.dataclass
class CheckpointNotes:
    """The metadata that a checkpoint holds besides its arrays."""

    step: int = 0
    seconds: float = 0.0
    cursor: tuple[int, int] = (0, 0)  # The position in the stream of batches.
    best_merit: list[float] | None = None  # The `Validation.merit` of the best weights.
    finished: bool = False  # The budget ran out here.
    budget: list[float | None] | None = None  # The values of `train.steps` and `train.minutes`.
    skipped: int = 0  # How many of the last steps, in a row, were not finite.
    validation_due: bool = False  # The checkpoint was saved before this step's validation.
    validation_seconds: float = 0.0  # How long the last validation took.
    measure: list[Any] | None = None  # The `Validator.measure` that `best_merit` was taken with.
    before: float = 0.0  # The seconds that went to back-translation.
    schedule_start: float = 0.0  # The seconds that had passed when the first step had compiled.
    stale: int = 0  # The number of validations since the best one.
    training_seconds: float = 0.0  # The seconds that went to steps, without compiling.
    planned_steps: float | None = None  # The steps that `train.auto` chose its recipe for.
    validation_stride: int = 1  # To fit the minutes, validation takes one pair in so many.


class Due(NamedTuple):
    """What the loop has to do after a step."""

    log: bool
    save: bool


class RunProgress:
    """The train state of a run and its metadata, which are saved and restored together."""

    def __init__(self, plan: Plan, run: Run, budget: Budget, check_lock: locks.Check) -> None:
        """Restores the run's newest checkpoint, or initialises a new run. It writes nothing."""
        self.plan, self.config, self.run, self.budget = plan, plan.config, run, budget
        self.check_lock, self.writer = check_lock, Writer()
        hosts.check_same(records.identity(plan, run))
        if run.has_begun():
            self.state, self.notes = self._restored()
            budget.before, budget.training = self.notes.before, self.notes.training_seconds
            budget.schedule_start = self.notes.schedule_start
        else:
            self.state = initial_state(self.config, plan.initial_params(), plan.links())
            self.notes = CheckpointNotes(before=budget.before, planned_steps=plan.planned_steps)
        self._catch_up()

    def begin(self) -> bool:
        """Prepares the directory for further steps. Returns False if the run has already ended."""
        ended = self.has_ended()
        hosts.wait()  # Until all have read the run.
        if hosts.is_leader():
            self._prepare_directory(ended)
        if ended:
            limit = "train.steps" if "train.steps" in self.plan.choices else "its budget"
            limit = "train.patience" if self.is_out_of_patience() else limit
            log.info("This run ended at step %d. Raise %s to go on.", self.notes.step, limit)
            return False
        hosts.wait()  # Until the leader has written it.
        is_seen = self.run.shows(self.run.exists)
        hosts.check_same({"whether the work directory holds the run": is_seen})
        self.budget.resume(self.notes.seconds)
        return True

    def advance(self, state: TrainState, cursor: tuple[int, int]) -> Due:
        """Records a step, and returns whether logging and saving are due after it."""
        notes, train, step = self.notes, self.config.train, self.notes.step + 1
        self.state, notes.step, notes.cursor = state, step, cursor
        notes.finished = self.budget.spent(step) >= 1
        notes.validation_due = notes.finished or (
            step % train.validate_every == 0 and self.budget.has_time_to_validate(step)
        )
        save = notes.validation_due or step % train.checkpoint_every == 0
        early = step < train.log_every and step.bit_count() == 1  # 1, 2, 4, ... show a pace soon.
        return Due(log=save or early or step % train.log_every == 0, save=save)

    def save(self) -> None:
        """Starts to write a checkpoint in the background."""
        self.writer.wait()  # So that the host holds one copy of the state at most.
        self.writer.submit(self.check_lock)
        self.notes.seconds = self.budget.seconds()
        self.notes.training_seconds = self.budget.training
        self.notes.schedule_start = self.budget.schedule_start
        self.notes.budget = [self.config.train.steps, self.config.train.minutes]
        self.run.checkpoints.save(
            self.notes.step,
            self.state._asdict(),
            dataclasses.asdict(self.notes),
            keep=self.config.train.keep_checkpoints,
            writer=self.writer,
        )

    def has_ended(self) -> bool:
        """Returns whether the run has nothing left to do under its present limits."""
        if not self.notes.step or self.notes.validation_due:
            return False
        notes, train = self.notes, self.config.train
        return (
            (notes.finished and [train.steps, train.minutes] == notes.budget)
            or self.is_out_of_patience()
            or notes.step >= (train.steps or math.inf)
            or (notes.finished and notes.seconds >= 60 * (train.minutes or math.inf))
        )

    def is_out_of_patience(self) -> bool:
        return self.notes.stale >= (self.config.train.patience or math.inf)

    def _restored(self) -> tuple[TrainState, CheckpointNotes]:
        shapes = jax.eval_shape(
            lambda params: initial_state(self.config, params),
            param_shapes.of(self.config.model),
        )
        _, trees, notes = self.run.checkpoints.newest(shapes._asdict())
        return TrainState(**trees), CheckpointNotes(**migrations.checkpoint_notes(notes))

    def _prepare_directory(self, ended: bool) -> None:
        """Rewinds the logs to the checkpoint. An ended run takes only new decoding settings."""
        self.check_lock()
        if ended:
            recorded = self.run.config()
            if recorded.decode != self.config.decode:
                self.run.save_config(recorded.replace(decode=self.config.decode))
            records.restrict(self.plan, self.run)
            return
        records.record(self.plan, self.run)
        self.run.rewind(self.notes.step or -1)
        if self.notes.validation_due:
            self.run.forget(SAMPLES, after=self.notes.step - 1)

    def _catch_up(self) -> None:
        """Updates the notes with the validation after the checkpoint, if that was completed."""
        notes, rows = self.notes, self.run.rows(METRICS)
        self.run.rows(SAMPLES)  # Reading the file reports any damaged line.
        validations = [
            row
            for row in rows
            if row["step"] == notes.step and {"valid_loss", "seconds"} <= row.keys()
        ]
        if notes.validation_due and validations:
            merit = Validation(validations[-1], [], self.config.train.metric).merit
            notes.stale = 0 if merit > (notes.best_merit or []) else notes.stale + 1
            notes.best_merit = max(notes.best_merit or [], merit)
            notes.validation_seconds = max(validations[-1]["seconds"] - notes.seconds, 0.0)
            notes.validation_due, notes.seconds = False, validations[-1]["seconds"]
