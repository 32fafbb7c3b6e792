"""Finds the corpus that a config names."""

import logging

import numpy as np

from transformer.config import DataConfig
from transformer.data import multi30k, synthetic
from transformer.data.parallel import Corpus, Parallel
from transformer.errors import InputError

log = logging.getLogger(__name__)


def load(config: DataConfig, *, with_sources: bool = True) -> Corpus:
    """The user's own files if there are any, else the built-in corpus.

    Without sources, for a language model, only the target side is read.
    """
    train = _own_files("train", config.train_source, config.train_target, with_sources)
    valid = _own_files("valid", config.valid_source, config.valid_target, with_sources)
    if train is not None:
        return _hold_out(train, config.held_out) if valid is None else Corpus(train, valid)

    if config.corpus == "files":
        flags = "--config.data.train_source=FILE and " * with_sources
        raise InputError(f"No corpus is named: give {flags}--config.data.train_target=FILE.")
    if config.corpus == "synthetic":
        corpus = synthetic.generate()
    else:
        corpus = multi30k.load(config.dir, tokenised=config.corpus == "multi30k")
    if not with_sources:
        corpus = Corpus(Parallel(None, corpus.train.targets), Parallel(None, corpus.valid.targets))
    return corpus if valid is None else Corpus(corpus.train, valid, corpus.test)


def _own_files(
    split: str, source: str | None, target: str | None, with_sources: bool
) -> Parallel | None:
    if not source and not target:
        return None
    if source and not with_sources:
        raise InputError(
            f"A decoder-only model reads one file, data.{split}_target; unset data.{split}_source."
        )
    if not target or (with_sources and not source):
        given, missing = ("source", "target") if source else ("target", "source")
        raise InputError(f"data.{split}_{given} is set, so data.{split}_{missing} must be too.")
    pairs = Parallel.read(source or None, target)
    if not pairs.without_empty():
        raise InputError(
            f"There is no usable text in {' and '.join(filter(None, (source, target)))}."
        )
    return pairs


def _hold_out(pairs: Parallel, most: int) -> Corpus:
    """Splits off validation pairs, the same ones whatever the seed, with all their repeats."""
    keys = pairs.sides[0]
    distinct = list(dict.fromkeys(pairs.without_empty().sides[0]))
    if len(distinct) < 2:
        raise InputError(
            "The corpus has too few different lines to hold any out for validation; "
            "give data.valid_source and data.valid_target."
        )
    count = max(1, min(most, len(distinct) // 10))
    held = {distinct[i] for i in np.random.default_rng(0).choice(len(distinct), count, False)}
    usable = (i for i, key in enumerate(keys) if key in held and pairs.targets[i])
    valid = pairs.select({keys[i]: i for i in usable}.values())
    train = pairs.select(i for i, key in enumerate(keys) if key not in held)
    log.info("No validation files given: holding out %d of %d lines.", len(valid), len(pairs))
    if repeats := len(pairs) - len(train) - len(valid):
        log.info("Their %d repeats are left out of training too.", repeats)
    return Corpus(train, valid)
