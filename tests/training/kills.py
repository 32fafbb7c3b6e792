"""Kills training at seeded moments, and compares its end with an uninterrupted run's.

python -m tests.training.kills [KILLS [SEED]]
"""

import os
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.training import processes
from transformer.storage.runs import Run

# Paths, in the run or in its cache, whose appearance marks a moment.
AT_THE_START = {
    "learning the tokenizer": "cache/tokenizers/*",
    "tokenising": "cache/tokens/*",
    "recording the run": "killed/run.json*",
}
LATER = {
    "saving a checkpoint": "killed/checkpoints/*tmp*",
    "after a checkpoint": "killed/checkpoints/*[0-9]",
    "saving the best weights": "killed/best/*tmp*",
    "setting up": "killed/tensorboard/*",
}


def stress(scratch, moments, seed, steps):
    """Yields each moment at which a kill landed, with the newest checkpoint then."""
    rng = random.Random(seed)
    flags = [f"--config.train.steps={steps}", "--config.train.log_every=1"]
    flags += ["--config.train.checkpoint_every=3", "--config.train.validate_every=4"]
    compiled = {"JAX_COMPILATION_CACHE_DIR": str(scratch / "compiled")}  # A kill may tear an entry.
    compiled["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

    def start(workdir, cache):
        environment = os.environ | compiled | {"TRANSFORMER_CACHE": str(scratch / cache)}
        return processes.start(processes.command(scratch, workdir, *flags), env=environment)

    processes.finish(start("straight", "other cache"))
    for moment in moments:
        pattern = (AT_THE_START | LATER)[moment]
        before, process = set(scratch.glob(pattern)), start("killed", "cache")
        if processes.wait_for(lambda p=pattern, b=before: set(scratch.glob(p)) - b, process):
            time.sleep(rng.uniform(0, 0.002 if moment in AT_THE_START else 0.15))
        process.kill()
        processes.finish(process, -9)
        yield moment, Run(scratch / "killed").checkpoints.steps()[-1:]
    processes.finish(start("killed", "cache"))

    for outcome in (processes.state, processes.rows):
        assert outcome(scratch / "killed") == outcome(scratch / "straight"), outcome.__name__
    left = [*scratch.glob("killed/**/*.partial"), *scratch.glob("killed/**/*tmp*")]
    assert not left, left


if __name__ == "__main__":
    kills, seed = [*map(int, sys.argv[1:]), *(20, 0)[len(sys.argv) - 1 :]]
    moments = [*AT_THE_START, *list(LATER) * kills][:kills]
    with tempfile.TemporaryDirectory() as scratch:
        for number, landed in enumerate(stress(Path(scratch), moments, seed, 4 * kills), 1):
            print("kill {}: {}, newest checkpoint {}".format(number, *landed), flush=True)
    print("Weights, optimiser state and rows are those of an uninterrupted run.")
