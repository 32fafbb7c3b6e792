"""From a surveyed corpus to a tokenizer and tokens, with a report of what was found."""

import logging
import math
import textwrap
from collections.abc import Sequence

import numpy as np

from transformer.config import Config, DataConfig, DecodeConfig, TrainConfig
from transformer.data.examples import Dropped, Examples, tokenize, tokenize_once
from transformer.data.parallel import Parallel
from transformer.data.survey import Survey
from transformer.errors import InputError
from transformer.metrics import reported
from transformer.tokenizer import Tokenizer
from transformer.training.characters import listed

log = logging.getLogger(__name__)

_LARGE = 200_000  # Pairs that take long enough to say so.


def examples(
    survey: Survey, pieces: Tokenizer, config: Config
) -> tuple[Examples, Examples, Dropped]:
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
    _warn_of_unknown(train[0])
    log.info("  The first: %s", " -> ".join(pieces.decode(s.tolist()) for s in train[0][0]))
    if survey.valid:
        _report_validation(survey, text, config, longest, *valid)
        _check_validation_length(text, pieces, config)
    if survey.shared:
        counts = f"{survey.overlap:,} of {len(survey.valid.without_empty()):,} validation {unit}"
        sources = f", and {survey.shared:,} have a source that does" * config.model.has_encoder
        fate = f" Training leaves out its {survey.leaked:,} such {unit}." * bool(
            survey.barred_sources
        )
        log.info("%s", f"{counts} also occur in training{sources}.{fate}")
    if survey.correlation is not None:
        log.info("The lengths of sources and targets correlate by %.2f.", survey.correlation)
    if survey.slip is not None:
        log.warning(
            "The sides of %s seem to have slipped near pair %d, and in about %.1f%% of all pairs.",
            *(survey.splits.train.name, survey.slip.pair, 100 * survey.slip.share),
        )
    return train[0], valid[0], train[1]


def check_dropped(survey: Survey, dropped: Dropped, data: DataConfig, may_be_long: bool) -> None:
    """Refuses to lose a large share of a corpus. With `may_be_long`, the user has set the limit."""
    lost = dropped._replace(too_long=0) if may_be_long else dropped
    if sum(lost) <= data.most_dropped * survey.pairs:
        return
    if lost.too_long > lost.empty:
        cause = f"{lost.too_long:,} have more tokens than data.max_length or model.max_length"
        advice = "Raise these to keep them, or raise data.most_dropped to train without them."
    else:
        cause = f"{lost.empty:,} have an empty side"
        advice = "If those are the right files and columns, raise data.most_dropped."
    raise InputError(
        f"Training would leave out {sum(lost) / survey.pairs:.0%} of {survey.splits.train.name}: "
        f"of its {survey.pairs:,} pairs, {cause}. {advice}"
    )


def with_output_limit(decode: DecodeConfig, corpora: Sequence[Examples]) -> DecodeConfig:
    """Raises the limit, where that is needed for the targets of 999 in 1,000 pairs to fit."""
    sides = [one.lengths.T for one in corpora]
    usual = max(float(np.median(target / source)) for source, target in sides)
    ratio = float(min(max(decode.length_ratio, math.ceil(1.5 * usual)), 1024))
    beyond = max(np.quantile(target - ratio * source, 0.999) for source, target in sides)
    margin = max(decode.length_margin, math.ceil(beyond))
    return decode.replace(length_ratio=ratio, length_margin=margin)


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
    if kept := survey.filtered.kept:
        log.info(
            "  It takes these kinds for a part of the task, and keeps them: %s.", ", ".join(kept)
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
    if text.sources:
        reported.announced_tokenizer(text.targets, config.data.bleu_tokenize)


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


def _warn_of_unknown(found: Examples) -> None:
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
