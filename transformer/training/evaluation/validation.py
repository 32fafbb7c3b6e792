"""Validation: the loss of some weights, and the scores of their greedy translations."""

import functools
import math
import statistics
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax.core import DenyList

from transformer import kernels, losses, models
from transformer.config import Config
from transformer.data.batching.packing import Batches
from transformer.data.parallel import Parallel
from transformer.data.preparation.examples import PairEncoder
from transformer.data.prompts import PromptFormat
from transformer.inference import generation
from transformer.inference.searches import parallel
from transformer.interface import Batch, Tree
from transformer.metrics import reported, strings
from transformer.runtime import devices, hosts
from transformer.storage.runs import Run, Trained
from transformer.training.plan import Plan
from transformer.translation import doubts
from transformer.translation.translator import Translator

_LANGUAGES = ("source_language", "target_language")
_DROPOUTS = ("dropout", "attention_dropout", "activation_dropout", "token_dropout")
_SAMPLES = 5  # The number of translations that are logged.
_CALIBRATED = 500  # The most pairs that confidence is fitted to.
_PROMPT_WORDS = 3  # A language model's samples continue this many words.
_LOSS_SHARE = 0.2  # The loss takes about this share of the time of a translator's validation.
_FEWEST_PAIRS = 50  # A shortened validation keeps at least this many pairs of each corpus.


class Validation(NamedTuple):
    """The result of one validation."""

    metrics: dict[str, float]
    samples: list[dict[str, str]]
    metric: str = "bleu"
    calibration: Mapping[str, float] = {}  # The fitted calibration of these weights' confidence.

    @property
    def merit(self) -> list[float]:
        """The key by which the best weights are selected, where greater is better.

        `metric` decides, or chrF where there is no BLEU. The loss breaks ties.
        """
        score = self.metrics.get(f"valid_{self.metric}", self.metrics.get("valid_chrf", 0.0))
        score = 0.0 if self.metric == "loss" else score
        return [score, -self.metrics["valid_loss"]]


class ValidationSet(NamedTuple):
    """The validation pairs of one corpus, and how they are decoded and scored."""

    name: str
    text: Parallel
    prefix: str
    tokenize: str  # The name of sacreBLEU's tokenizer.
    languages: Mapping[str, Any]  # The language codes, as decoding options.

    @property
    def has_bleu(self) -> bool:
        return reported.has_bleu(self.text.targets, self.tokenize)

    def uncut(self, plan: Plan) -> "ValidationSet":
        """Returns the set without the pairs that validation would truncate."""
        config = plan.config
        prompts = PromptFormat.in_training(config, plan.language_tokenizer, self.prefix)
        longest = config.longest_validated
        if prompts:
            longest = min(longest, config.data.max_length)
        pair_encoder = PairEncoder(plan.language_tokenizer, longest, self.prefix, prompts=prompts)
        return self._replace(text=pair_encoder.fitting(self.text)) if self.text.sources else self

    def score(self, outputs: list[str], metric: str) -> float:
        if metric in strings.NAMES:
            return strings.scores(outputs, [self.text.targets])[metric]
        if metric == "chrf":
            return reported.chrf(outputs, self.text.targets).score
        return reported.bleu(outputs, self.text.targets, self.tokenize).score


def validation_sets(plan: Plan, stride: int = 1) -> list[ValidationSet]:
    """Returns the set of each corpus that is validated on, with one pair in `stride`."""
    sets = []
    for corpus in plan.corpora:
        if not corpus.valid:
            continue
        text, data = corpus.validation_pairs(plan.config.train.validation_pairs), corpus.data
        tokenize = reported.fitting_tokenizer(text.targets, data.bleu_tokenize)
        languages = {name: getattr(data, name) for name in _LANGUAGES if getattr(data, name)}
        valid_set = ValidationSet(corpus.name, text, data.prefix, tokenize, languages)
        if plan.config.data.has_prompts:  # A prompt cannot be cut, so long pairs are left out.
            text = valid_set.uncut(plan).text
            text = text.thinned(_strided(len(text), stride))
        else:
            text = corpus.validation_pairs(_strided(len(text), stride))
        sets.append(valid_set._replace(text=text))
    return sets


def _strided(pairs: int, stride: int) -> int:
    return min(max(pairs // stride, _FEWEST_PAIRS), pairs)


def quiet_translator(plan: Plan, params: Tree) -> Translator:
    """Returns a translator for validation, whose callers give any tag as part of the prefix.

    It warns of nothing, since training has already reported long lines and unknown characters.
    """
    config = plan.config.replace({"decode.tag": None, "decode.raw": True})
    # With this neutral calibration, a confidence is the raw value that validation calibrates.
    text = {**plan.training_text, "offset": 0.0, "slope": 1.0}
    trained = Trained(config, plan.tokenizer.as_trained(), params, text, rules=plan.rules)
    generate = functools.partial(generation.generate, one_shape=True)  # It is used a few times.
    return Translator(trained, quiet=True, longest=config.longest_validated, generate=generate)


def _cross_entropy(config: Config, params: Tree, batch: Batch) -> jax.Array:
    features, projection = models.build(config.model).bind(models.variables(params)).features(batch)
    return losses.cross_entropy(features, projection, batch.labels, batch.counted, 0.0)


def _training_loss(config: Config, params: Tree, batch: Batch) -> jax.Array:
    """Returns the sum of `train.loss` without dropout or smoothing. A batch has a fixed key."""
    regularisers = ["train.label_smoothing", *(f"model.{name}" for name in _DROPOUTS)]
    config = config.replace(dict.fromkeys(regularisers, 0.0))
    rngs = {"dropout": jax.random.key(batch.labels.sum())}
    mutable = DenyList(("params", "intermediates"))
    model = models.build(config.model).bind(models.variables(params), rngs=rngs, mutable=mutable)
    token_losses, _ = config.train.lookup("loss", losses.LOSSES)(model, batch, config)
    return jnp.sum(token_losses, where=batch.counted, dtype=jnp.float32)


class Validator:
    """Computes the loss without label smoothing, and the scores of greedy search.

    A model that is not causal would read the labels, so it gets its own loss and its own search.
    Several corpora each get figures under their own names, and their means under the usual ones.
    """

    def __init__(self, plan: Plan) -> None:
        config, start = plan.config, plan.language_tokenizer.special.start
        self._plan, self._sets = plan, validation_sets(plan)
        self._all_pairs = self.pairs
        tokens = config.train.batch_tokens // (config.train.accumulation * hosts.count())
        self._all_batches = self._batches = [
            list(Batches(corpus.valid_tokens, tokens, start, 0).once())
            for corpus in plan.corpora
            if corpus.valid
        ]
        kernels.install()  # A validation may come before the first step, which would install them.
        loss = _cross_entropy if config.model.is_causal else _training_loss

        def summed_loss(params: Tree, batch: Batch) -> tuple[jax.Array, jax.Array]:
            return loss(config, params, batch), jnp.sum(batch.counted)

        self._loss = devices.parallel(summed_loss, split=(False, True))

    @property
    def pairs(self) -> list[int]:
        """How many pairs of each corpus are validated on."""
        return [len(valid_set.text) for valid_set in self._sets]

    def share_of_pairs(self, stride: int) -> float:
        """Returns the share of all pairs that `shorten(stride)` would keep."""
        return sum(_strided(pairs, stride) for pairs in self._all_pairs) / sum(self._all_pairs)

    def shorten(self, stride: int) -> None:
        """Keeps one pair in `stride`, and as large a share of the batches of the loss."""
        self._sets = validation_sets(self._plan, stride)
        corpora = zip(self._all_batches, self._all_pairs, self.pairs, strict=True)
        self._batches = [batches[:: pairs // kept] for batches, pairs, kept in corpora]

    def estimate_seconds(self, params: Tree, clock: Callable[[], float]) -> float:
        """Returns about how long all pairs take once compiled, by timing the loss of one batch."""
        batch = devices.shard(self._all_batches[0][0])
        jax.block_until_ready(self._loss(params, batch))  # The first call compiles.
        began = clock()
        jax.block_until_ready(self._loss(params, batch))
        seconds = (clock() - began) * sum(map(len, self._all_batches))
        return seconds / _LOSS_SHARE if self._plan.config.has_sources else seconds

    @property
    def measure(self) -> list[Any] | None:
        """What the scores depend on besides the weights, or None for a full, default validation.

        Checkpoints store this, so that a resumed run notices scores that cannot be compared.
        """
        config = self._plan.config
        default: list[Any] = []
        for corpus in self._plan.corpora:
            if corpus.valid:
                default += [len(corpus.valid.without_empty()), corpus.data.bleu_tokenize]
        actual: list[Any] = []
        for valid_set in self._sets:
            actual += [len(valid_set.text), valid_set.tokenize]
        if config.train.validation_length:
            actual.append(config.train.validation_length)
        lacks_bleu = not all(valid_set.has_bleu for valid_set in self._sets)
        if config.has_sources and config.train.metric == "bleu" and lacks_bleu:
            actual.append("chrf")
        return None if actual == default else actual

    def record(self, run: Run, remeasured: Validation | None) -> None:
        """Writes the validation's setup to run.json, with any new scores of the best weights."""
        is_cut = any(
            len(valid_set.uncut(self._plan).text) < len(valid_set.text) for valid_set in self._sets
        )
        setup = {
            "pairs": self.pairs,
            "bleu_tokenize": [valid_set.tokenize for valid_set in self._sets],
            "cut_at": self._plan.config.longest_validated if is_cut else None,
        }
        facts: dict[str, Any] = {"validation": setup}
        if remeasured:
            row = {"step": run.best.steps()[-1], "validation": setup, **remeasured.metrics}
            facts["measured_again"] = [*run.description().get("measured_again", []), row]
        run.amend(**facts)

    def __call__(
        self, params: Tree, on_progress: Callable[[float], object] = lambda share: None
    ) -> Validation:
        """Validates `params`, and tells `on_progress` each further share of the work.

        An exception from `on_progress` ends the validation.
        """
        measure = functools.partial(
            self._validate_set, params, lambda x: on_progress(x / len(self._sets))
        )
        results = list(map(measure, self._sets, self._batches))
        shared = [
            key for key in results[0].metrics if all(key in result.metrics for result in results)
        ]
        metrics = {
            key: statistics.fmean(result.metrics[key] for result in results) for key in shared
        }
        for valid_set, result in zip(self._sets, results, strict=True):
            if valid_set.name and len(self._sets) > 1:
                metrics |= {
                    f"{key}/{valid_set.name}": value for key, value in result.metrics.items()
                }
        samples = [sample for result in results for sample in result.samples]
        calibration = {
            x: statistics.fmean(result.calibration[x] for result in results)
            for x in results[0].calibration
        }
        return Validation(metrics, samples, self._plan.config.train.metric, calibration)

    def _output_limit(self, text: Parallel) -> int | None:
        """Returns `decode.max_length`, or for answers a limit that soon stops a rambling model."""
        config = self._plan.config
        if config.decode.max_length or not config.data.has_prompts:
            return config.decode.max_length
        answers = self._plan.tokenizer.sentences(text.targets, target=True)
        return 2 * max(map(len, answers))

    def _validate_set(
        self,
        params: Tree,
        on_progress: Callable[[float], object],
        valid_set: ValidationSet,
        batches: list[Batch],
    ) -> Validation:
        text = valid_set.text
        loss_share, total, tokens = _LOSS_SHARE if text.sources else 1.0, 0.0, 0
        for batch in batches:
            sums, counts = jax.device_get(self._loss(params, devices.shard(batch)))
            total, tokens = total + float(sums.sum()), tokens + int(counts.sum())
            on_progress(loss_share / len(batches))
        metrics, config = {"valid_loss": total / tokens}, self._plan.config
        if not (config.model.is_causal or parallel.is_chosen(config.decode)):
            return Validation(metrics, samples=[])

        inputs = text.sources or [
            " ".join(line.split()[:_PROMPT_WORDS]) for line in text.targets[:_SAMPLES]
        ]
        results = quiet_translator(self._plan, params).search(
            inputs,
            prefix=valid_set.prefix,
            search="greedy" if config.model.is_causal else config.decode.search,
            n_best=1,
            shortlist=None,
            long_lines="cut",
            max_length=self._output_limit(text),
            on_progress=lambda lines: on_progress((1 - loss_share) * lines / len(inputs)),
            **valid_set.languages,
        )
        outputs, calibration = [n_best[0].text for n_best in results], {}
        if text.sources:
            subset = slice(None, None, len(results) // _CALIBRATED + 1)
            chrfs = reported.chrf_of_each(outputs[subset], text.targets[subset])
            calibration = doubts.calibration(
                [n_best[0].confidence for n_best in results[subset]], chrfs
            )
            names = ["bleu"] if valid_set.has_bleu else []
            if not valid_set.has_bleu or config.train.metric == "exact":
                names += strings.NAMES
            names.append("chrf")
            metrics |= {f"valid_{name}": valid_set.score(outputs, name) for name in names}
        else:
            metrics["valid_perplexity"] = math.exp(min(metrics["valid_loss"], 700))
        samples = [
            {"source": source, "output": output, "reference": reference}
            for source, output, reference in zip(
                inputs[:_SAMPLES], outputs, text.targets, strict=False
            )
        ]
        return Validation(metrics, samples, calibration=calibration)
