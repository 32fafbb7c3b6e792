"""Opens the corpus that a data config names: text files, a table or a built-in corpus."""

import dataclasses
import itertools
from collections.abc import Iterable
from pathlib import Path

from transformer.config import DataConfig, Is
from transformer.data.corpora import multi30k, synthetic, tfds
from transformer.data.parallel import Files, Fingerprint, Pair, Parallel, Splits
from transformer.data.reading import tables
from transformer.data.reading.tables import Table, suffix
from transformer.errors import InputError
from transformer.runtime import files, user_files


@dataclasses.dataclass(frozen=True)
class Split:
    """One split of a corpus. It can be iterated many times, and may be too large for memory."""

    pairs: Iterable[Pair]
    name: str  # What messages call it.
    key: str  # A cache key that changes when the text does, and is quick to compute.


def find(
    config: DataConfig, *, with_sources: bool = True, match_columns: bool = True
) -> Splits[Split]:
    """Returns the splits of the user's files if the config names any, or of a built-in corpus.

    Without sources, for a model of plain text, only the targets are read. With `match_columns`, a
    validation table's columns are found by the names that they have in training.
    """
    sides = ("source", "target") if with_sources else ("target",)
    train = _user_split("train", config, sides, {})
    training_columns = column_names(config, train) if config.valid_table and match_columns else {}
    valid = _user_split("valid", config, sides, training_columns)
    if train is not None:
        return Splits(train, valid)
    if config.corpus == "files":
        flags = " and ".join(f"--config.data.train_{side}=FILE" for side in sides)
        raise InputError(f"No corpus is named: give {flags}, or --config.data.train_table=FILE.")

    built_in_train, built_in_valid, test = _built_in_splits(config, sides)
    if built_in_train is None:
        raise InputError(f"The corpus {config.corpus} has no training text.")
    return Splits(built_in_train, valid or built_in_valid, test if with_sources else None)


def _built_in_splits(config: DataConfig, sides: tuple[str, ...]) -> list[Split | None]:
    """Returns the training, validation and test splits of `config.corpus`, or None for each gap."""
    if config.corpus == "tfds":
        return [
            _on_disk(Files(paths), paths, config) if paths else None
            for paths in tfds.as_files(config, sides)
        ]
    if config.corpus == "synthetic":
        corpus = synthetic.generate()
    else:
        corpus = multi30k.load(config.dir, tokenised=config.corpus == "multi30k")
    splits: list[Split | None] = []
    for pairs in (corpus.train, corpus.valid, corpus.test):
        if pairs and "source" not in sides:
            pairs = Parallel(None, pairs.targets)
        splits.append(_in_memory(pairs, config.corpus) if pairs else None)
    return splits


def column_names(config: DataConfig, train: Split | None = None) -> dict[str, str]:
    """Returns a name for each training side: its column's name, or its file's suffix."""
    if train and isinstance(train.pairs, Table):
        return train.pairs.column_names()
    if config.train_target:
        names = [suffix(path or "") for path in (config.train_source, config.train_target)]
    elif config.train_table or config.corpus == "tfds":
        names = [config.source_column or "", config.target_column or ""]
    else:
        names = ["en", "de"]
    sides = zip(("source", "target"), names, strict=True)
    return {side: name for side, name in sides if name[:1].isalpha() and "/" not in name}


def _user_split(
    split: str, config: DataConfig, sides: tuple[str, ...], training_columns: dict[str, str]
) -> Split | None:
    """Opens the user's files for the split "train" or "valid", or returns None if none is set.

    `training_columns` has the names of the training table's columns, by side.
    """
    source, target, table = (
        getattr(config, f"{split}_{kind}") for kind in ("source", "target", "table")
    )
    if table:
        if source or target:
            raise InputError(f"data.{split}_table holds both sides, so name no other {split} file.")
        if files.locate(table).is_fifo():
            raise InputError(f"data.{split}_table is read several times, so it cannot be a pipe.")
        pairs = Table(table, config, sides, known=training_columns)
        version = (tables.VERSION, "prompts") if config.has_prompts else tables.VERSION
        if tables.is_catalogue(table):  # Its pairs are in memory, and depend on its files' names.
            return Split(pairs, table, str(Fingerprint(pairs)))
        return _on_disk(pairs, (table,), config, sides, training_columns, version)
    if not source and not target:
        return None
    if source and "source" not in sides:
        raise InputError(f"This run learns from plain text, so unset data.{split}_source.")
    if not target or ("source" in sides and not source):
        given, missing = ("source", "target") if source else ("target", "source")
        raise InputError(
            f"data.{split}_{given} is set, so data.{split}_{missing} must be too. "
            f"For one file with both sides, set data.{split}_table."
        )
    paths = tuple(filter(None, (source, target)))
    return lines_of(paths, config, f"Give a table as data.{split}_table.")


def lines_of(paths: tuple[str, ...], config: DataConfig, advice: str) -> Split:
    """Opens line-aligned text files. A table among them is rejected with `advice`."""
    for path in paths:
        tables.refuse_as_lines(path, [], config, advice)
    split = _on_disk(Files(paths, config.encoding), paths, config)
    first_pairs = Parallel.of(itertools.islice(split.pairs, tables.SAMPLE))
    for path, lines in zip(paths, first_pairs.sides, strict=False):
        tables.refuse_as_lines(path, lines, config, advice)
    return split


def _on_disk(
    pairs: Iterable[Pair], paths: tuple[str | Path, ...], config: DataConfig, *key_parts: object
) -> Split:
    """Returns a split whose cache key covers its files' contents and the reading options."""
    name = " and ".join(map(str, paths))
    if not all(files.locate(path).is_file() for path in paths):  # A pipe can be read only once.
        return _in_memory(Parallel.of(pairs), name)
    options = [getattr(config, field) for field in config.having(Is.OF_READING)]
    parts = [type(pairs).__name__, *key_parts, *options]
    parts += [(Path(str(path)).suffixes, user_files.digest(path)) for path in paths]
    return Split(pairs, name, repr(parts))


def _in_memory(pairs: Parallel, name: str) -> Split:
    return Split(pairs, name, f"{len(pairs)} {Fingerprint(pairs)}")
