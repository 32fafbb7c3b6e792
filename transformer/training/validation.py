"""Measures weights on the validation set."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from transformer import devices, hosts, losses, models
from transformer.data.packing import Batches
from transformer.inference import Translator
from transformer.interface import Batch, Tree
from transformer.metrics import reported
from transformer.runs import Trained
from transformer.training.preparation import Prepared

_SAMPLES = 5
_PROMPT_WORDS = 3


class Validation(NamedTuple):
    metrics: dict[str, float]
    samples: list[dict[str, str]]

    @property
    def merit(self) -> list[float]:
        """Greater is better: BLEU decides, and the loss breaks ties."""
        return [self.metrics.get("valid_bleu", 0.0), -self.metrics["valid_loss"]]


class Validator:
    """The loss has no label smoothing, and BLEU is that of greedy search."""

    def __init__(self, prepared: Prepared) -> None:
        config = prepared.config
        self._prepared = prepared
        self._text = prepared.text.valid.without_empty()
        tokens = config.train.batch_tokens // (config.train.accumulation * hosts.count())
        self._batches = list(
            Batches(prepared.valid, tokens, prepared.tokenizer.special.start, 0).once()
        )
        model = models.build(config.model)

        def summed_loss(params: Tree, batch: Batch) -> tuple[jax.Array, jax.Array]:
            features, projection = model.bind({"params": params}).features(batch)
            counted = batch.target.segments > 0
            loss = losses.cross_entropy(features, projection, batch.labels, counted, 0.0)
            return loss, jnp.sum(counted)

        self._loss = devices.parallel(summed_loss, split=(False, True))

    def __call__(self, params: Tree) -> Validation:
        config, text = self._prepared.config, self._text
        sums = jax.device_get([self._loss(params, devices.shard(b)) for b in self._batches])
        loss = sum(float(x.sum()) for x, _ in sums) / sum(int(tokens.sum()) for _, tokens in sums)
        metrics = {"valid_loss": loss}

        translator = Translator(Trained(config, self._prepared.tokenizer, params))
        inputs = text.sources or [
            " ".join(line.split()[:_PROMPT_WORDS]) for line in text.targets[:_SAMPLES]
        ]
        outputs = translator.translate(
            inputs, search="greedy", n_best=1, shortlist=None, long_lines="cut"
        )
        if text.sources:
            bleu = reported.bleu(outputs, text.targets, config.data.bleu_tokenize)
            metrics["valid_bleu"] = bleu.score
        else:
            metrics["valid_perplexity"] = math.exp(min(loss, 700))
        samples = [
            {"source": source, "output": output, "reference": reference}
            for source, output, reference in zip(
                inputs[:_SAMPLES], outputs, text.targets, strict=False
            )
        ]
        return Validation(metrics, samples)
