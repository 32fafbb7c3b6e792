import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from transformer import models
from transformer.config import ModelConfig

ROOT = Path(__file__).parents[1]
START, END = 0, 1

TINY = ModelConfig(
    vocab_size=11,
    width=16,
    heads=2,
    feed_forward_width=24,
    encoder_layers=2,
    decoder_layers=2,
    max_length=64,
    dtype="float32",
)

# Flags that make any preset train in seconds.
TINY_FLAGS = [
    f"--config.{setting}"
    for setting in (
        *("model.width=16", "model.heads=2", "model.feed_forward_width=16", "model.dtype=float32"),
        *("model.encoder_layers=1", "model.decoder_layers=1", "data.vocab_size=330"),
        *("train.batch_tokens=256", "optimizer.warmup_steps=2", "decode.max_length=6"),
    )
]


def normal(*shape):
    """Returns standard normal numbers that depend on the shape alone."""
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def random_params(config, seed=0):
    """Weights with no zero biases or unit scales, which would hide a mix-up."""
    rng = np.random.default_rng(seed)

    def draw(path, shape):
        values = rng.normal(0, 0.3, shape.shape).astype(np.float32)
        return values + (path[-1].key == "scale")

    return jax.tree.map_with_path(draw, models.param_shapes(config))


def request_for(translator, line, **options):
    return translator.requester(translator.decode_config(**options)).request(line, "", 1)


def slow(*values):
    """Parameters of a test that only `make test-all` runs."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def write_lines(path, lines):
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def own_files(directory, corpus, count=60):
    """Writes a small corpus, and returns the flags that name it."""
    source = write_lines(directory / "train.en", corpus.train.sources[:count])
    target = write_lines(directory / "train.de", corpus.train.targets[:count])
    return [f"--config.data.train_source={source}", f"--config.data.train_target={target}"]


def page_script(page, directory):
    """A page's Python blocks in order. One that begins with `# NAME.py` is saved instead."""
    script = ""
    for block in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        if named := re.match(r"# (\w+\.py)\n", block):
            (directory / named[1]).write_text(block, encoding="utf-8")
        else:
            script += block
    return script


def run_page(page, directory):
    script = page_script(page, directory)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", script], cwd=directory, env=environment, check=True)
