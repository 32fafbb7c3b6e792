"""The z-loss (Chowdhery et al., 2022), which keeps the softmax's normaliser near 1."""

import jax

from transformer import losses
from transformer.config import Config, presets
from transformer.interface import Batch
from transformer.models import Model


def z_loss(model: Model, batch: Batch, config: Config, weight: float = 1e-4) -> tuple:
    logits = model(batch)
    loss = losses.smoothed_cross_entropy(logits, batch.labels, config.train.label_smoothing)
    z = jax.nn.logsumexp(logits, axis=-1) ** 2
    return loss + weight * z, {"z": z, "accuracy": logits.argmax(-1) == batch.labels}


losses.LOSSES["z_loss"] = z_loss


def get_config() -> Config:
    return presets.load_config("quickstart").replace({"train.loss": "z_loss"})
