import pytest

from transformer.config import TrainConfig
from transformer.training.control.budget import Budget


class Clock:
    now = 100.0

    def __call__(self):
        return self.now


def test_queued_steps_count_before_the_clock_shows_them():
    clock = Clock()
    budget = Budget(TrainConfig(steps=None, minutes=1), clock)
    clock.now += 20
    budget.measure(1, typical=False)
    clock.now += 10
    assert budget.measure(6) == 10
    assert [budget.spent(step) for step in (6, 12, 21)] == pytest.approx([0.25, 0.55, 1.0])
    assert budget.seconds_left(12) == pytest.approx(18)
    budget.reserve = 6
    assert budget.spent(18) == pytest.approx(1.0)


def test_the_schedule_spans_the_time_that_preparing_and_compiling_leave():
    clock = Clock()
    budget = Budget(TrainConfig(steps=None, minutes=2), clock)
    clock.now += 10
    budget.mark(0)
    assert budget.spent(0) == 0
    clock.now += 70
    budget.measure(1, typical=False)
    assert budget.spent(1) == 0
    clock.now += 30
    budget.measure(4)
    assert budget.spent(4) == 0.75


def test_a_budget_that_compiling_has_used_up_is_spent():
    clock = Clock()
    budget = Budget(TrainConfig(steps=None, minutes=1), clock)
    clock.now += 61
    budget.mark(1)
    assert budget.spent(1) == 1


def test_earlier_processes_count_and_the_nearer_limit_wins():
    budget = Budget(TrainConfig(steps=100, minutes=2), Clock())
    budget.resume(30)
    assert [budget.spent(10), budget.spent(50)] == [0.25, 0.5]
