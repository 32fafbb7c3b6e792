"""Estimates a training step's memory on an accelerator, and chooses micro-batches that fit it.

`python -m benchmarks.compile` prints this estimate beside the compiler's own figure.
"""

import logging
import math
from collections.abc import Sequence

import jax

from transformer import kernels, models
from transformer.config import Config, ModelConfig, registry
from transformer.kernels import loss
from transformer.runtime import devices, hosts
from transformer.storage import param_shapes
from transformer.training.setup import checks

log = logging.getLogger(__name__)

_PLANNED_SHARE = 0.95  # The rest of a device's memory is for libraries, and for fragmentation.
_ROOMY_SHARE = 0.5  # A preset's micro-batches are merged only while they leave this much free.


def fitted(config: Config, rows: int, lengths: Sequence[int], may_change: bool) -> Config:
    """Returns `config` with as many micro-batches as a batch of `rows` needs on these devices.

    That changes no update, but for rounding and dropout's noise. The estimate errs on the high
    side, so a step that still seems too large gets a warning and its chance.

    Args:
        lengths: The tokens in a row of the source, if there is one, and of the target.
        may_change: Is False if the user has chosen `train.accumulation`.
    """
    memory = -hosts.largest([-devices.memory()])[0]  # All hosts plan for the smallest device.
    rows_per_device = math.ceil(rows / jax.device_count())
    weight_bytes = _weight_bytes(config)

    def needs(accumulation: int) -> int:
        micro_rows = math.ceil(rows_per_device / accumulation)
        return weight_bytes + _micro_batch_bytes(config, micro_rows, lengths)

    given = config.train.accumulation
    divisors = (n for n in range(1, given) if given % n == 0)  # They add no padding.
    fewer = next((n for n in divisors if needs(n) <= _ROOMY_SHARE * memory), None)
    if fewer and may_change:
        log.info("The devices have room for train.accumulation=%d, which is faster.", fewer)
        return config.replace({"train.accumulation": fewer})

    candidates = range(given, max(given, rows_per_device) + 1)
    enough = next((n for n in candidates if needs(n) <= _PLANNED_SHARE * memory), None)
    if enough == given:
        return config
    problem = (
        f"With train.accumulation={given}, a step needs about {needs(given) / 2**30:.1f} GiB, and "
        f"a device has {memory / 2**30:.1f}."
    )
    if may_change:
        config = config.replace({"train.accumulation": enough or candidates[-1]})
        log.info("%s It is raised to %d.", problem, config.train.accumulation)
    if not enough:
        log.warning(
            "Even a micro-batch of one row may not fit in a device's memory. If it does not, set "
            "model.rematerialize=true, lower data.max_length, or with several devices set "
            "train.shard_weights=true."
        )
    elif not may_change:
        log.warning("%s If memory runs out, set train.accumulation=%d.", problem, enough)
    return config


def step_bytes(config: Config, rows: int, lengths: Sequence[int]) -> int:
    """Estimates one device's peak memory, for a batch of `rows` rows of these `lengths`."""
    micro_rows = math.ceil(rows / (jax.device_count() * config.train.accumulation))
    return _weight_bytes(config) + _micro_batch_bytes(config, micro_rows, lengths)


def _micro_batch_bytes(config: Config, rows: int, lengths: Sequence[int]) -> int:
    return rows * _row_bytes(config, lengths) + _logit_bytes(config, rows * lengths[-1])


def _weight_bytes(config: Config) -> int:
    """Returns the bytes of all arrays that have the shape of the weights."""
    weights = models.param_count(param_shapes.of(config.model))
    is_partly_frozen = config.train.freeze or config.train.lora_rank
    trained = models.param_count(checks.trained_shapes(config)) if is_partly_frozen else weights
    # These are the weights and their average, and the summed gradient and Adam's two moments. Muon
    # has one moment, and needs as much again to orthogonalise it.
    total = 4 * (2 * weights + 3 * trained)
    if config.train.shard_weights:  # A device also holds whole weights and a whole gradient.
        total = total // jax.device_count() + 4 * (weights + trained)
    if config.train.lora_rank:  # The factors are merged into a copy of the weights.
        total += 4 * weights
    if config.model.compute_dtype != "float32":
        total += config.model.compute_dtype.itemsize * weights
    return total


def _row_bytes(config: Config, lengths: Sequence[int]) -> int:
    """Returns the bytes that the backward pass needs of one row's activations."""
    model, source, target = config.model, lengths[0], lengths[-1]
    decoder_layer = _attention_bytes(model, target, target) + _feed_forward_bytes(model, target)
    layers = []
    if model.has_encoder:
        encoder_layer = _attention_bytes(model, source, source) + _feed_forward_bytes(model, source)
        layers += [encoder_layer] * model.encoder_layers
        decoder_layer += _attention_bytes(model, target, source)
    layers += [decoder_layer] * model.decoder_layers
    # The layer whose gradient is being computed needs as much again.
    total = sum(layers) + max(layers)
    if model.rematerialize:  # Of the other layers, only inputs and the source's projections stay.
        total = 2 * max(layers) + len(layers) * 4 * (source + target) * model.width
    return 2 * total if config.train.consistency else total


def _attention_bytes(model: ModelConfig, queries: int, keys: int) -> int:
    """Counts the queries, keys, values, output and weights, though cuDNN stores no weights."""
    size = model.compute_dtype.itemsize
    projections = 2 * (queries + keys) * model.heads * model.depth * size
    has_second_copy = size < 4 or model.attention_dropout  # The softmax itself is float32.
    weights = model.heads * queries * keys * (4 + size if has_second_copy else 4)
    return projections + weights + _residual_bytes(model, queries)


def _feed_forward_bytes(model: ModelConfig, tokens: int) -> int:
    copies = 4 if model.gated else 1 if model.activation == "relu" else 2
    hidden = copies * tokens * model.feed_forward_width * model.compute_dtype.itemsize
    return hidden + _residual_bytes(model, tokens)


def _residual_bytes(model: ModelConfig, tokens: int) -> int:
    """Counts a block's input and output, and what its norm keeps in float32."""
    return tokens * model.width * (2 * model.compute_dtype.itemsize + 6)


def _logit_bytes(config: Config, tokens: int) -> int:
    """Returns the bytes of a micro-batch's logits and of their gradient."""
    is_own_loss = config.train.consistency or registry.extensions(config.train)
    if kernels.enabled() and not (is_own_loss or config.model.output_layer):
        return 2 * 4 * min(tokens, loss.ACCELERATOR_CHUNK) * config.model.vocab_size
    return (6 if config.train.consistency else 3) * 4 * tokens * config.model.vocab_size
