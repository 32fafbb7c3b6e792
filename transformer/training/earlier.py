"""The corpora of the run that fine-tuning goes on from. Without them, it would forget them."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from transformer.config import Config, DataConfig
from transformer.data import corpus_list
from transformer.data.corpora import multi30k
from transformer.data.corpus import Corpus
from transformer.data.corpus_list import Entry
from transformer.errors import InputError
from transformer.runtime import files
from transformer.storage.runs import Run
from transformer.training import corpora

log = logging.getLogger(__name__)

_SAMPLE = 5000
# Text on another subject comes to over 0.8 of what is usual, and a sister language to less.
_SAME_LANGUAGE = 0.8


def found(config: Config, own: Sequence[Corpus]) -> list[Corpus]:
    """Those of `train.init_from` that have the task of one of the new run's `own` corpora."""
    name, wish = config.train.init_from, config.data.with_earlier
    if not name or wish is False:
        return []
    try:
        if not Run(name).exists():
            if wish:
                raise InputError("only a run of ours knows its corpus.")
            return []
        had = {one.findings.fingerprint for one in own}
        new = [one for one in _read(Run(name)) if one.findings.fingerprint not in had]
        fitting = [old for old in new if any(_is_alike(old, one, bool(wish)) for one in own)]
        if new and not fitting:
            raise InputError("it has another tag, prefix or target language.")
    except InputError as error:
        if wish:
            raise InputError(
                f"data.with_earlier cannot use the corpus of {name}: {error}"
            ) from None
        log.info("The corpus of %s is not mixed in, so the model may forget it: %s", name, error)
        return []
    if fitting:
        log.info("The corpus of %s is mixed in, unless you set data.with_earlier=false.", name)
    taken = {one.name for one in own}
    names = (x for n in range(1, 1000) if (x := f"earlier{n}".removesuffix("1")) not in taken)
    return [dataclasses.replace(one, name=next(names), role="earlier") for one in fitting]


def recorded(run: Run) -> list[Corpus]:
    """Those that `run` itself was given, as `described` has put them into its run.json."""
    read = (corpora.read_entry(entry, run.config()) for entry in _recorded_entries(run))
    return [dataclasses.replace(one, role="earlier") for one in read]


def described(texts: Sequence[Corpus]) -> dict[str, dict[str, Any]]:
    return {
        one.name: {"data": one.data.values(), "weight": one.weight, "validate": bool(one.valid)}
        for one in texts
        if one.role == "earlier"
    }


def _recorded_entries(run: Run) -> list[Entry]:
    try:
        return [
            Entry(name, DataConfig().replace(own["data"]), own["weight"], own["validate"])
            for name, own in run.description().get("earlier", {}).items()
        ]
    except (KeyError, TypeError):
        raise InputError(f"{run.directory / 'run.json'} is damaged in its entry earlier.") from None


def _read(run: Run) -> list[Corpus]:
    config = run.config()
    if config.data.teacher:
        raise InputError("it was written by a teacher.")
    _check_local(config.data.corpora)
    entries = [*corpus_list.entries(config.data), *_recorded_entries(run)]
    for _, data, *_ in entries:
        _check_at_hand(data)
    texts = [corpora.read_entry(entry, config) for entry in entries]
    if corpora.hashes(texts)["training"] != run.description()["corpus"]["training"]:
        raise InputError("its files now hold another text.")
    return texts


def _check_at_hand(data: DataConfig) -> None:
    """Nothing is downloaded unasked."""
    for name in corpus_list.FILES:
        _check_local(getattr(data, name))
    if data.train_target or data.train_table or data.corpus == "synthetic":
        return
    is_cached = (
        data.corpus != "tfds" and multi30k.folder_in_cache(data.corpus == "multi30k").is_dir()
    )
    if not (data.dir or is_cached):
        raise InputError("it would have to be downloaded.")
    _check_local(data.dir)


def _check_local(name: str | None) -> None:
    if name and files.is_remote(path := files.locate(name)):
        raise InputError(f"{name} is not on this machine.")
    if name and not (path.is_file() or path.is_dir()):
        raise InputError(f"there is no file {name}.")


def _is_alike(old: Corpus, new: Corpus, whatever_the_language: bool) -> bool:
    """Nothing would tell the model which of two target languages it is asked for."""
    return old.task == new.task and (whatever_the_language or _have_one_language(old, new))


def _have_one_language(old: Corpus, new: Corpus) -> bool:
    """Whether runs of four characters in the new targets are nearly as familiar as the old ones."""

    def runs(lines: Sequence[str]) -> list[str]:
        return [
            x[i : i + 4] for x in (f"  {line.lower()} " for line in lines) for i in range(len(x))
        ]

    before, now = ([pair[-1] for pair in one.sample(_SAMPLE)] for one in (old, new))
    known = set(runs(before[1::2] + before[2::4]))
    usual, own = (
        sum(map(known.__contains__, x)) / max(len(x), 1) for x in map(runs, (before[::4], now))
    )
    return own >= _SAME_LANGUAGE * usual
