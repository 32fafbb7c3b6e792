"""The studies' flags and tables."""

import argparse
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence

from transformer.runtime import process


def parser(description: str | None, seeds: Sequence[int]) -> argparse.ArgumentParser:
    process.tune()
    result = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    result.add_argument("--seeds", type=int, nargs="+", default=list(seeds))
    return result


def note(*parts: object) -> None:
    print(*parts, file=sys.stderr, flush=True)


def spread(values: Iterable[float], digits: int = 1) -> str:
    """The mean and the sample standard deviation."""
    values = [float(value) for value in values]
    deviation = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{deviation}"


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """In Markdown."""
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)
