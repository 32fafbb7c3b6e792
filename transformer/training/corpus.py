"""From a surveyed corpus to a tokenizer and tokens, with a report of what was found."""

import itertools
import logging
from pathlib import Path

import numpy as np

from transformer import disk_cache, tokenizer
from transformer.config import Config, DataConfig
from transformer.data.examples import Dropped, Examples, tokenize, tokenize_once
from transformer.data.survey import Survey
from transformer.errors import InputError
from transformer.tokenizer import SentencePieceTokenizer, Tokenizer

log = logging.getLogger(__name__)

_SAMPLE = {"bpe": 250_000, "unigram": 100_000}  # Pairs to learn from. Unigram needs more memory.
_LARGE = 200_000  # Pairs that take long enough to say so.


def learn_tokenizer(survey: Survey, config: DataConfig) -> Tokenizer:
    """One vocabulary for both sides, from a random sample of a large corpus."""

    def learn(folder: Path) -> None:
        if survey.pairs > _LARGE:
            log.info("Learning the vocabulary.")
        chosen = np.random.default_rng(0).permutation(survey.pairs) < _SAMPLE[config.subwords]
        sample = itertools.compress(filter(all, survey.training_pairs()), chosen)
        lines = itertools.chain.from_iterable(sample)
        SentencePieceTokenizer.train(lines, config.vocab_size, config.subwords).save(folder)

    key = (survey.fingerprint, survey.pairs, config.vocab_size, config.subwords)
    return tokenizer.load(disk_cache.entry("tokenizers", key, learn))


def examples(survey: Survey, pieces: Tokenizer, config: Config) -> tuple[Examples, Examples]:
    """The training and validation examples. What is dropped, or doubtful, is logged."""
    longest, prefix = (
        min(config.data.max_length, config.model.max_length),
        config.data.source_prefix,
    )
    unit = "pairs" if config.model.has_encoder else "lines"
    if survey.held_out:
        held, repeats = len(survey.valid), survey.held_out - len(survey.valid)
        log.info("No validation files given: holding out %d of %d lines.", held, survey.pairs)
        if repeats:
            log.info("Their %d repeats are left out of training too.", repeats)
    if survey.pairs > _LARGE:
        log.info("Tokenising %s %s, unless the cache has them.", f"{survey.pairs:,}", unit)

    key = (survey.fingerprint, survey.pairs)
    train = tokenize_once(survey.training_pairs(), key, pieces, longest, prefix)
    valid = tokenize(survey.valid, pieces, longest, prefix)
    _report("Training", unit, longest, *train)
    log.info("  The first: %s", " -> ".join(pieces.decode(s.tolist()) for s in train[0][0]))
    _report("Validation", unit, longest, *valid)
    log.log(
        logging.WARNING if survey.overlap else logging.INFO,
        "%d of %d validation %s also occur in training.",
        *(survey.overlap, len(survey.valid.without_empty()), unit),
    )
    if survey.correlation is not None:
        log.info("The lengths of sources and targets correlate by %.2f.", survey.correlation)
    if survey.slip is not None:
        log.warning(
            "The sides of %s may have slipped: from about pair %d on, their lengths do not match. "
            "Look for a missing or split line there.",
            *(survey.splits.train.name, survey.slip),
        )
    return train[0], valid[0]


def _report(name: str, unit: str, longest: int, found: Examples, dropped: Dropped) -> None:
    drops = f"dropped {dropped.empty:,} empty and {dropped.too_long:,} over {longest} tokens"
    if not found:
        raise InputError(f"{name} has no {unit} left: {drops} (data.max_length).")
    log.info("%s", f"{name}: {len(found):,} {unit}; {drops}.")
    names = ("source", "target")[-found.lengths.shape[1] :]
    for side, lengths in zip(names, found.lengths.T, strict=True):
        median, high, most = np.percentile(lengths, (50, 95, 100))
        spread = f"median {median:.0f}, 95% up to {high:.0f}, longest {most:.0f}"
        log.info("%s", f"  {lengths.sum():,} {side} tokens; lengths: {spread}.")
