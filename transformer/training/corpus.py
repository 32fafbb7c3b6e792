"""From a surveyed corpus to a tokenizer and tokens, with a report of what was found."""

import logging
import textwrap

import numpy as np

from transformer.config import Config, DataConfig, TrainConfig
from transformer.data.examples import Dropped, Examples, tokenize, tokenize_once
from transformer.data.parallel import Parallel
from transformer.data.reading import tables
from transformer.data.survey import Survey
from transformer.errors import InputError
from transformer.metrics import reported
from transformer.tokenizer import Tokenizer
from transformer.training import vocabulary
from transformer.training.characters import listed
from transformer.training.parts import Part

log = logging.getLogger(__name__)

_LARGE = 200_000  # Pairs that take long enough to say so.


def learn_tokenizer(survey: Survey, config: DataConfig) -> Tokenizer:
    """One vocabulary for both sides, from a random sample of a large corpus."""
    return vocabulary.learn([Part("", config, survey)], config)


def examples(survey: Survey, pieces: Tokenizer, config: Config) -> tuple[Examples, Examples]:
    """The training and validation examples. What is dropped, or doubtful, is logged."""
    longest, prefix = (
        min(config.data.max_length, config.model.max_length),
        config.data.prefix,
    )
    unit = "pairs" if config.model.has_encoder else "lines"
    if survey.held_out:
        held, repeats = len(survey.valid), survey.held_out - len(survey.valid)
        log.info("No validation files given: holding out %d of %d lines.", held, survey.pairs)
        if repeats:
            log.info("Their %d repeats are left out of training too.", repeats)
    if survey.pairs > _LARGE:
        log.info("Tokenising %s %s, unless the cache has them.", f"{survey.pairs:,}", unit)

    _report_filter(survey)
    train = tokenize_once(survey.training_pairs(), survey.key, pieces, longest, prefix)
    text = validation_text(survey, config.train)
    valid = tokenize(text, pieces, longest, prefix)
    _report("Training", unit, longest, *train)
    _warn_of_losses(unit, longest, *train)
    log.info("  The first: %s", " -> ".join(pieces.decode(s.tolist()) for s in train[0][0]))
    if survey.valid:
        _report_validation(survey, text, config, longest, *valid)
        _check_validation_length(text, pieces, config)
    paths = getattr(survey.splits.train.pairs, "paths", ())
    for path, lines in zip(paths, survey.valid.sides, strict=False):
        if tables.looks_like_table(path, lines):
            log.warning(
                "%s is read as lines of text, but looks like a table (data.train_table).", path
            )
    if survey.valid:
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


def validation_text(survey: Survey, config: TrainConfig) -> Parallel:
    """The validation pairs that have text; evenly spread ones, if their number is capped."""
    whole = survey.valid.without_empty()
    count = min(config.validation_pairs or len(whole), len(whole))
    return whole.select(i * len(whole) // count for i in range(count))


def longest_validated(config: Config) -> int:
    """The tokens at which validation cuts a line."""
    return min(config.train.validation_length or config.model.max_length, config.model.max_length)


def uncut(text: Parallel, pieces: Tokenizer, prefix: str, longest: int) -> Parallel:
    """The pairs that have at most `longest` tokens on each side."""
    sources = pieces.sentences([prefix + source for source in text.sources or []])
    pairs = zip(sources, pieces.sentences(text.targets, target=True), strict=True)
    return text.select(i for i, pair in enumerate(pairs) if max(map(len, pair)) <= longest)


def _report_filter(survey: Survey) -> None:
    if not survey.filtered:
        return
    counts = survey.filtered.counts()
    removed = sum(counts.values())
    log.info("%s", f"The filter removes {removed:,} of {survey.pairs:,} pairs.")
    for reason in filter(counts.get, counts):
        first = next(one for one in survey.filtered.listed if one["reason"] == reason)
        text = " -> ".join(textwrap.shorten(side, 50, placeholder="...") for side in first["text"])
        log.info("%s", f"  {reason}: {counts[reason]:,}, such as pair {first['pair']}: {text}")
    if 10 * removed > survey.pairs:
        log.warning(
            "The filter removes %.0f%% of %s. The run's filtered.jsonl lists such pairs, and "
            "data.filter=false keeps them.",
            *(100 * removed / survey.pairs, survey.splits.train.name),
        )


def _report_validation(
    survey: Survey, text: Parallel, config: Config, longest: int, found: Examples, dropped: Dropped
) -> None:
    unit, usable = "pairs" if text.sources else "lines", len(survey.valid.without_empty())
    if not found:
        raise InputError(f"Validation has no {unit} of up to {longest} tokens (data.max_length).")
    line = f"Validation: {len(text):,} {unit}"
    line += f" of {usable:,} (train.validation_pairs)" * (len(text) < usable)
    if empty := len(survey.valid) - usable:
        line += f", without {empty:,} empty ones"
    if dropped.too_long:
        line += f". The loss leaves out {dropped.too_long:,} over {longest} tokens"
        line += "; BLEU covers them too" * bool(text.sources)
    log.log(logging.WARNING if 10 * dropped.too_long > len(text) else logging.INFO, "%s.", line)
    _report_lengths(found)
    given = config.data.bleu_tokenize
    if text.sources and (fitting := reported.fitting_tokenizer(text.targets, given)) != given:
        log.warning(
            "The targets have no spaces between their words, so BLEU with data.bleu_tokenize=%s "
            "would mean nothing. Validation uses %s.",
            *(given, fitting),
        )


def _check_validation_length(text: Parallel, pieces: Tokenizer, config: Config) -> None:
    if not (most := config.train.validation_length):
        return
    if (needed := len(pieces.sentence(config.data.prefix))) >= most:
        raise InputError(
            f"train.validation_length is {most}, but the prefix and the end of a line take "
            f"{needed} tokens. Raise it."
        )
    most = longest_validated(config)
    if text.sources and (cut := len(text) - len(uncut(text, pieces, config.data.prefix, most))):
        log.log(
            logging.WARNING if 10 * cut > len(text) else logging.INFO,
            "Validation cuts %d of its %d pairs at %d tokens (train.validation_length), which "
            "lowers its BLEU and chrF.",
            *(cut, len(text), most),
        )


def _warn_of_losses(unit: str, longest: int, found: Examples, dropped: Dropped) -> None:
    if (share := sum(dropped) / (len(found) + sum(dropped))) > 0.1:
        advice = (
            f"Raise data.max_length and model.max_length above {longest} to keep the long ones."
        )
        advice = advice if dropped.too_long > dropped.empty else "Most of them have an empty side."
        log.warning("%.0f%% of the training %s are dropped. %s", 100 * share, unit, advice)
    for tokens, characters in found.unknown[:-1]:  # characters.py looks after the targets.
        if characters:
            total = found.lengths[:, 0].sum() - len(found)  # Without the end tokens.
            log.warning(
                "%s of %s source tokens (%.3g%%) are unknown, because the vocabulary lacks %s. To "
                "read these, the model needs data.add_characters=true and trained embeddings.",
                *(f"{tokens:,}", f"{total:,}", 100 * tokens / total, listed(characters)),
            )


def _sides(found: Examples) -> tuple[str, ...]:
    return ("source", "target")[-found.lengths.shape[1] :]


def _report(name: str, unit: str, longest: int, found: Examples, dropped: Dropped) -> None:
    drops = f"dropped {dropped.empty:,} empty and {dropped.too_long:,} over {longest} tokens"
    if not found:
        raise InputError(f"{name} has no {unit} left: {drops} (data.max_length).")
    log.info("%s", f"{name}: {len(found):,} {unit}; {drops}.")
    _report_lengths(found)


def _report_lengths(found: Examples) -> None:
    for side, lengths in zip(_sides(found), found.lengths.T, strict=True):
        median, high, most = np.percentile(lengths, (50, 95, 100))
        spread = f"median {median:.0f}, 95% up to {high:.0f}, longest {most:.0f}"
        log.info("%s", f"  {lengths.sum():,} {side} tokens; lengths: {spread}.")
