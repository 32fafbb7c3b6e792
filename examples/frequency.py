"""A rule that makes a token less likely each time that a hypothesis uses it."""

import jax

from transformer.config import Config, presets
from transformer.search import loop, rules


def frequency(
    scores: jax.Array, task: loop.Task, progress: loop.Progress, penalty: float = 0.5
) -> jax.Array:
    counts = jax.nn.one_hot(progress.live.tokens, scores.shape[-1]).sum(axis=2)
    return scores - penalty * counts


rules.RULES["frequency"] = frequency


def get_config() -> Config:
    return presets.load_config("quickstart").replace({"decode.rule": "frequency"})
