"""Measures weights on the validation set."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from transformer import losses, models
from transformer.data.packing import Batches
from transformer.inference import Translator
from transformer.interface import Batch, Tree
from transformer.metrics import reported
from transformer.runtime import devices, hosts
from transformer.storage.runs import Trained
from transformer.training import corpus
from transformer.training.preparation import Prepared

_SAMPLES = 5
_PROMPT_WORDS = 3
_LOSS_SHARE = 0.2  # Of a translator's validation, in time.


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
        self._text = corpus.validation_text(prepared.text, config.train)
        self._tokenize = reported.fitting_tokenizer(self._text.targets, config.data.bleu_tokenize)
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

    @property
    def measure(self) -> list[Any] | None:
        """What its figures depend on besides the weights; None if they are the usual ones."""
        usual = [
            len(self._prepared.text.valid.without_empty()),
            self._prepared.config.data.bleu_tokenize,
        ]
        own = [len(self._text), self._tokenize]
        return None if own == usual else own

    @property
    def cost(self) -> float:
        """A first guess at its time, as the number of target tokens that train in as long."""
        tokens = float(self._prepared.valid.lengths[:, -1].sum())
        return tokens * (1.5 if self._text.sources else 0.5)

    def __call__(
        self, params: Tree, on_progress: Callable[[float], object] = lambda share: None
    ) -> Validation:
        """`on_progress` is told each further share of the work. What it raises ends the work."""
        config, text = self._prepared.config, self._text
        loss_share, total, tokens = _LOSS_SHARE if text.sources else 1.0, 0.0, 0
        for batch in self._batches:
            sums, counts = jax.device_get(self._loss(params, devices.shard(batch)))
            total, tokens = total + float(sums.sum()), tokens + int(counts.sum())
            on_progress(loss_share / len(self._batches))
        metrics = {"valid_loss": total / tokens}

        # Training has reported long lines and unknown characters already.
        trained = Trained(config, self._prepared.tokenizer.as_trained(), params)
        translator = Translator(trained, quiet=True)
        inputs = text.sources or [
            " ".join(line.split()[:_PROMPT_WORDS]) for line in text.targets[:_SAMPLES]
        ]
        outputs = translator.translate(
            inputs,
            search="greedy",
            n_best=1,
            shortlist=None,
            long_lines="cut",
            on_progress=lambda lines: on_progress((1 - loss_share) * lines / len(inputs)),
        )
        if text.sources:
            metrics["valid_bleu"] = reported.bleu(outputs, text.targets, self._tokenize).score
        else:
            metrics["valid_perplexity"] = math.exp(min(metrics["valid_loss"], 700))
        samples = [
            {"source": source, "output": output, "reference": reference}
            for source, output, reference in zip(
                inputs[:_SAMPLES], outputs, text.targets, strict=False
            )
        ]
        return Validation(metrics, samples)
