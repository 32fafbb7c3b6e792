"""Model families, and the way from a ModelConfig to a model and its weights."""

import math

import jax
import numpy as np

from transformer.config import ModelConfig
from transformer.interface import Batch, Tokens, Tree
from transformer.models.decoder_only import DecoderOnly
from transformer.models.encoder_decoder import EncoderDecoder
from transformer.models.lstm import LSTM

Model = DecoderOnly | EncoderDecoder | LSTM

FAMILIES: dict[str, type[Model]] = {
    "encoder_decoder": EncoderDecoder,
    "decoder_only": DecoderOnly,
    "lstm": LSTM,
}


def build(config: ModelConfig) -> Model:
    return FAMILIES[config.family](config)


def initial_params(config: ModelConfig, seed: int) -> Tree:
    """Random weights."""
    ones = np.ones((1, 1), np.int32)
    tokens = Tokens(ones, ones, ones)
    # The default generator takes many seconds to compile for this many arrays.
    key = jax.random.key(seed, impl="unsafe_rbg")
    return jax.jit(build(config).init)(key, Batch(tokens, tokens, ones))["params"]


def param_shapes(config: ModelConfig) -> Tree:
    """The shape and type of every weight, without computing any."""
    return jax.eval_shape(lambda: initial_params(config, 0))


def param_count(params: Tree) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))
