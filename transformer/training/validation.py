"""Measures weights on the validation set."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from transformer import losses, models
from transformer.data.packing import Batches
from transformer.data.parallel import Parallel
from transformer.inference import Translator
from transformer.inference.requests import Requester
from transformer.interface import Batch, Tree
from transformer.metrics import reported
from transformer.runtime import devices, hosts
from transformer.storage.runs import Run, Trained
from transformer.training import corpus
from transformer.training.preparation import Prepared

_LANGUAGES = ("source_language", "target_language")
_SAMPLES = 5
_PROMPT_WORDS = 3
_LOSS_SHARE = 0.2  # Of a translator's validation, in time.


class Validation(NamedTuple):
    metrics: dict[str, float]
    samples: list[dict[str, str]]
    metric: str = "bleu"

    @property
    def merit(self) -> list[float]:
        """Greater is better: `metric` decides, or chrF where BLEU fails. The loss breaks ties."""
        score = self.metrics.get(f"valid_{self.metric}", self.metrics.get("valid_chrf", 0.0))
        score = 0.0 if self.metric == "loss" else score
        return [score, -self.metrics["valid_loss"]]


class ValidationSet(NamedTuple):
    """That of one corpus."""

    name: str
    text: Parallel
    prefix: str
    tokenize: str  # For BLEU.
    languages: Mapping[str, Any]  # As options of decoding.

    @property
    def metrics(self) -> tuple[str, ...]:
        """Those that mean something on these targets, the preferred one first."""
        has_bleu = reported.has_bleu(self.text.targets, self.tokenize)
        return ("bleu", "chrf") if has_bleu else ("chrf",)

    def score(self, outputs: list[str], metric: str) -> float:
        if metric == "chrf":
            return reported.chrf(outputs, self.text.targets).score
        return reported.bleu(outputs, self.text.targets, self.tokenize).score


def validation_sets(prepared: Prepared) -> list[ValidationSet]:
    sets = []
    for part in (part for part in prepared.parts if part.text.valid):
        text = corpus.validation_text(part.text, prepared.config.train)
        tokenize = reported.fitting_tokenizer(text.targets, part.data.bleu_tokenize)
        languages = {x: code for x in _LANGUAGES if (code := getattr(part.data, x))}
        sets.append(ValidationSet(part.name, text, part.data.prefix, tokenize, languages))
    return sets


class _Capped(Translator):
    """Takes `train.validation_length` for the model's own limit."""

    def requester(self, *args: Any, **kwargs: Any) -> Requester:
        own = super().requester(*args, **kwargs)
        longest = corpus.longest_validated(self.config)
        return dataclasses.replace(own, model=own.model.replace(max_length=longest))


def quiet_translator(prepared: Prepared, params: Tree) -> Translator:
    """Training has reported long lines and unknown characters already. Prefixes bring the tags."""
    config = prepared.config.replace({"decode.tag": None})
    return _Capped(Trained(config, prepared.tokenizer.as_trained(), params), quiet=True)


class Validator:
    """The loss has no label smoothing, and BLEU and chrF are those of greedy search.

    Several corpora each get figures under their own names, and their means under the usual ones.
    """

    def __init__(self, prepared: Prepared) -> None:
        config, start = prepared.config, prepared.marking.special.start
        self._prepared, self._sets = prepared, validation_sets(prepared)
        tokens = config.train.batch_tokens // (config.train.accumulation * hosts.count())
        self._batches = [
            list(Batches(one.valid, tokens, start, 0).once())
            for one in prepared.corpora
            if one.valid
        ]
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
        parts = [part for part in self._prepared.parts if part.text.valid]
        usual = [
            x for p in parts for x in (len(p.text.valid.without_empty()), p.data.bleu_tokenize)
        ]
        own = [x for one in self._sets for x in (len(one.text), one.tokenize)]
        if length := self._prepared.config.train.validation_length:
            own.append(length)
        config = self._prepared.config
        lacks_bleu = any("bleu" not in one.metrics for one in self._sets)
        if config.model.has_encoder and config.train.metric == "bleu" and lacks_bleu:
            own.append("chrf")
        return None if own == usual else own

    def record(self, run: Run, again: Validation | None) -> None:
        """Notes in run.json what it measures, and any figures of the best weights taken `again`."""
        config, pieces = self._prepared.config, self._prepared.marking
        longest = corpus.longest_validated(config)
        is_cut = any(
            one.text.sources
            and len(corpus.uncut(one.text, pieces, one.prefix, longest)) < len(one.text)
            for one in self._sets
        )
        now = {
            "pairs": [len(one.text) for one in self._sets],
            "bleu_tokenize": [one.tokenize for one in self._sets],
            "cut_at": longest if is_cut else None,
        }
        facts: dict[str, Any] = {"validation": now}
        if again:
            row = {"step": run.best.steps()[-1], "validation": now, **again.metrics}
            facts["measured_again"] = [*run.description().get("measured_again", []), row]
        run.amend(**facts)

    @property
    def cost(self) -> float:
        """A first guess at its time, as the number of target tokens that train in as long."""
        tokens = sum(float(one.valid.lengths[:, -1].sum()) for one in self._prepared.corpora)
        return tokens * (1.5 if self._prepared.config.model.has_encoder else 0.5)

    def __call__(
        self, params: Tree, on_progress: Callable[[float], object] = lambda share: None
    ) -> Validation:
        """`on_progress` is told each further share of the work. What it raises ends the work."""
        measure = functools.partial(self._one, params, lambda x: on_progress(x / len(self._sets)))
        results = list(map(measure, self._sets, self._batches))
        shared = [key for key in results[0].metrics if all(key in r.metrics for r in results)]
        metrics = {key: statistics.fmean(r.metrics[key] for r in results) for key in shared}
        for one, result in zip(self._sets, results, strict=True):
            if one.name and len(self._sets) > 1:
                metrics |= {f"{key}/{one.name}": value for key, value in result.metrics.items()}
        samples = [sample for result in results for sample in result.samples]
        return Validation(metrics, samples, self._prepared.config.train.metric)

    def _one(
        self,
        params: Tree,
        on_progress: Callable[[float], object],
        pairs: ValidationSet,
        batches: list[Batch],
    ) -> Validation:
        text = pairs.text
        loss_share, total, tokens = _LOSS_SHARE if text.sources else 1.0, 0.0, 0
        for batch in batches:
            sums, counts = jax.device_get(self._loss(params, devices.shard(batch)))
            total, tokens = total + float(sums.sum()), tokens + int(counts.sum())
            on_progress(loss_share / len(batches))
        metrics = {"valid_loss": total / tokens}

        inputs = text.sources or [
            " ".join(line.split()[:_PROMPT_WORDS]) for line in text.targets[:_SAMPLES]
        ]
        outputs = quiet_translator(self._prepared, params).translate(
            inputs,
            prefix=pairs.prefix,
            search="greedy",
            n_best=1,
            shortlist=None,
            long_lines="cut",
            on_progress=lambda lines: on_progress((1 - loss_share) * lines / len(inputs)),
            **pairs.languages,
        )
        if text.sources:
            metrics |= {f"valid_{name}": pairs.score(outputs, name) for name in pairs.metrics}
        else:
            metrics["valid_perplexity"] = math.exp(min(metrics["valid_loss"], 700))
        samples = [
            {"source": source, "output": output, "reference": reference}
            for source, output, reference in zip(
                inputs[:_SAMPLES], outputs, text.targets, strict=False
            )
        ]
        return Validation(metrics, samples)
