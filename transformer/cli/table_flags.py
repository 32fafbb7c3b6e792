"""The flags that say how a memory or a glossary is read, such as --memory_header."""

import itertools
from typing import Any

from absl import flags

from transformer.errors import InputError

TABLES = {
    "glossary": "a table of source terms, each with the target term that it calls for",
    "memory": "a table of pairs that are right: exact matches are used, and near ones guide",
}
_LAYOUT = ("source_column", "target_column", "header", "delimiter", "quotes", "sheet")
NAMES = {f"{table}_{name}" for table in TABLES for name in _LAYOUT}


def define(values: flags.FlagValues) -> None:
    for table, name in itertools.product(TABLES, _LAYOUT):
        flags.DEFINE_string(f"{table}_{name}", None, f"as decode's --{name}, for --{table}", values)


def refuse_unused(values: flags.FlagValues) -> None:
    for table, name in itertools.product(TABLES, _LAYOUT):
        if values[f"{table}_{name}"].present and values[table].value is None:
            raise InputError(f"--{table}_{name} has no effect without --{table}.")


def layout_class(table: str) -> Any:
    """Returns the class of the options by which a "memory" or a "glossary" is read."""
    from transformer.translation.glossary.table import Layout as GlossaryLayout
    from transformer.translation.memory.store import Layout as MemoryLayout

    return MemoryLayout if table == "memory" else GlossaryLayout


def given(values: flags.FlagValues, table: str) -> dict[str, Any]:
    """Returns the options of `layout_class` that the flags set."""
    texts = ((name, values[f"{table}_{name}"].value) for name in _LAYOUT)
    return {name: layout_class(table).parse(name, text) for name, text in texts if text is not None}
