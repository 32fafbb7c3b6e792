"""The corpora that a run trains on. Most runs have one; `data.corpora` lists several."""

import dataclasses
import hashlib
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from transformer.config import Config, DataConfig
from transformer.data import corpus_list, filtering, sources
from transformer.data.examples import Examples
from transformer.data.parallel import Fingerprint
from transformer.data.survey import Survey, survey
from transformer.errors import InputError
from transformer.storage.runs import Run
from transformer.training import distillation

log = logging.getLogger(__name__)

_MUCH_SLIPPED = 0.01  # A large corpus that was aligned by a program has some short slips.


class Part(NamedTuple):
    name: str  # It is empty for a run's only corpus, if no list names it.
    data: DataConfig
    text: Survey
    weight: float = 1.0
    share: float = 1.0  # Of the pairs that training draws.

    @property
    def taught(self) -> distillation.Taught | None:
        pairs = self.text.splits.train.pairs
        return pairs if isinstance(pairs, distillation.Taught) else None


class Tokenized(NamedTuple):
    part: Part
    train: Examples
    valid: Examples  # It is empty for a corpus that is not validated.


def read(config: Config, resumed: Run | None = None) -> list[Part]:
    """Surveys and filters each corpus, and gives it its share.

    A run that is `resumed` holds the translations of any teacher, and keeps the pairs that it has.
    """
    entries = corpus_list.entries(config.data)
    _check_options(config, entries)
    # Runs of format 1 filter whatever the task, and train on pairs of their own validation.
    is_first_format = resumed is not None and resumed.format() == 1
    # The earliest of them did not match a validation table's columns by name.
    match_columns = resumed is None or "columns" in resumed.description()
    parts = []
    for name, data, weight, validate in entries:
        if data.teacher:
            splits = distillation.splits(data, resumed, config.train.ignore_edits)
        else:
            with_sources = config.model.has_encoder
            splits = sources.find(data, with_sources=with_sources, match_columns=match_columns)
        splits = splits if validate else dataclasses.replace(splits, valid=None)
        text = survey(splits, data.held_out if validate else 0)
        if data.filter:
            most = None if is_first_format else data.most_dropped
            pairs, key = splits.train.pairs, splits.train.key
            found = filtering.filter_once(pairs, key, data.max_length_ratio, most)
            text = dataclasses.replace(text, filtered=found)
        if not resumed:
            _check_text(text, data)
        parts.append(Part(name, data, text, weight))
    parts = [_without_validation(part, parts, not is_first_format) for part in parts]
    for text in (part.text for part in parts if not any(map(all, part.text.training_pairs()))):
        raise InputError(
            f"No pair of {text.splits.train.name} is left to train on, without those that are "
            "validated on or that data.filter removes."
        )
    sizes = [part.weight * part.text.kept ** (1 / config.data.temperature) for part in parts]
    return [part._replace(share=n / sum(sizes)) for part, n in zip(parts, sizes, strict=True)]


def hashes(parts: Sequence[Part]) -> dict[str, str]:
    """Of the training text and of the validation text, whatever files they came from."""

    def joined(own: list[str]) -> str:
        return own[0] if len(own) == 1 else hashlib.sha256("".join(own).encode()).hexdigest()

    return {
        "training": joined([part.text.fingerprint for part in parts]),
        "validation": joined([str(Fingerprint(part.text.valid)) for part in parts]),
    }


def described(parts: Sequence[Part]) -> dict[str, dict[str, Any]]:
    """What a list says of its corpora besides their text. A resumed run must keep it."""
    fields = (
        "tag",
        "filter",
        "max_length_ratio",
        "bleu_tokenize",
        "source_language",
        "target_language",
    )
    return {
        part.name: {"weight": part.weight} | {name: getattr(part.data, name) for name in fields}
        for part in parts
        if part.name
    }


def _without_validation(part: Part, parts: Sequence[Part], by_source: bool) -> Part:
    """One corpus may be a part of another, or the same text in the other direction.

    A source stays where it is translated into another language than in validation.
    """

    def task(one: Part) -> object:
        return one.data.tag, one.data.target_language

    others = [pair for other in parts if other is not part for pair in other.text.valid]
    barred = frozenset([*others, *(pair[::-1] for pair in others)])
    alike = (one.text.valid.without_empty() for one in parts if task(one) == task(part))
    own = frozenset(pair[0] for valid in alike for pair in valid if by_source)
    return part._replace(text=dataclasses.replace(part.text, barred=barred, barred_sources=own))


def _check_text(text: Survey, data: DataConfig) -> None:
    """Refuses a corpus that would teach another task than the one that it was given for."""
    name, is_users = text.splits.train.name, data.train_target or data.train_table
    if text.slip and text.slip.share >= _MUCH_SLIPPED and is_users and data.check_alignment:
        pair, distance, _ = text.slip
        raise InputError(
            f"The sides of {name} have slipped apart near pair {pair:,}: from there on, the source "
            f"of pair N fits the target of pair N{distance:+}. Look for a missing or split line "
            "there. If the pairs are right, set data.check_alignment=false."
        )
    if 2 * text.leaked > text.pairs:
        raise InputError(
            f"{text.leaked:,} of the {text.pairs:,} pairs of {name} have a source that is "
            "validated on, and training leaves such pairs out. Give validation text that is new, "
            "or none, so that some pairs are held out."
        )
    if (
        text.filtered
        and (copies := text.filtered.counts()["copy"]) > data.most_dropped * text.pairs
    ):
        raise InputError(
            f"In {copies:,} of the {text.pairs:,} pairs of {name}, the target is a copy of the "
            "source. If that is the task, set data.filter=false. If these pairs are untranslated, "
            "raise data.most_dropped, and they are left out."
        )


def _check_options(config: Config, entries: Sequence[corpus_list.Entry]) -> None:
    tags = [entry.data.tag for entry in entries if entry.data.tag]
    teacher = config.data.teacher
    if not config.model.has_encoder and (tags or teacher or config.train.both_directions):
        what = "A tag" if tags else "data.teacher" if teacher else "train.both_directions"
        raise InputError(f"{what} is for a translator, and a language model has no sources.")
    if config.train.both_directions and config.data.source_prefix:
        raise InputError(
            "train.both_directions cannot turn a pair around that has a data.source_prefix."
        )
    for tag in dict.fromkeys(tags):
        if len(names := [entry.name for entry in entries if entry.data.tag == tag]) > 1:
            log.warning(
                "The corpora %s have the same tag, %s, so it cannot tell them apart. That is right "
                "only if it asks for the same kind of output, such as one language.",
                *(" and ".join(names), tag),
            )
