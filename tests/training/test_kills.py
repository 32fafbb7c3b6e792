import pytest

from tests.training.kills import stress


@pytest.mark.slow
def test_a_run_that_is_killed_ends_as_an_uninterrupted_one(tmp_path):
    moments = ["learning the tokenizer", "after a checkpoint", "saving a checkpoint"]
    landed = list(stress(tmp_path, moments, seed=0, steps=10))
    assert [bool(checkpoints) for _, checkpoints in landed] == [False, True, True]
