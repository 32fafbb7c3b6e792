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


def read(config: Config, *, match_columns: bool = True, taught: Run | None = None) -> list[Part]:
    """Surveys and filters each corpus, and gives it its share.

    `taught` is a run that has begun, and so holds the translations of any teacher.
    """
    entries = corpus_list.entries(config.data)
    _check_options(config, entries)
    parts = []
    for name, data, weight, validate in entries:
        if data.teacher:
            splits = distillation.splits(data, taught, config.train.ignore_edits)
        else:
            with_sources = config.model.has_encoder
            splits = sources.find(data, with_sources=with_sources, match_columns=match_columns)
        splits = splits if validate else dataclasses.replace(splits, valid=None)
        text = survey(splits, data.held_out if validate else 0)
        if data.filter:
            found = filtering.filter_once(
                splits.train.pairs, splits.train.key, data.max_length_ratio
            )
            text = dataclasses.replace(text, filtered=found)
            if not any(map(all, text.training_pairs())):
                raise InputError(f"data.filter removes every pair of {splits.train.name}.")
        parts.append(Part(name, data, text, weight))
    parts = [_without_the_validation_of_others(part, parts) for part in parts]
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


def _without_the_validation_of_others(part: Part, parts: Sequence[Part]) -> Part:
    """One corpus may be a part of another, or the same text in the other direction."""
    others = [pair for other in parts if other is not part for pair in other.text.valid]
    barred = frozenset([*others, *(pair[::-1] for pair in others)])
    return part._replace(text=dataclasses.replace(part.text, barred=barred))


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
