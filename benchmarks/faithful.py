"""How a model fares on real text, with and without `raw`.

python -m benchmarks.faithful items --model MODEL --source test.en --reference test.de

items       puts an item into each sentence, or changes how the sentence is written
clean       scores and times the test set as it is
confidence  ranks the lines of the test set, and of --other SOURCE REFERENCE, by confidence
words       translates the test set's words, each on a line of its own
"""

import argparse
import collections
import random
import re
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import stats
from tabulate import tabulate

import transformer
from transformer.data.reading import text
from transformer.metrics import reported
from transformer.runtime import process

_WORDS = ("garden", "news", "Anna", "shop", "v2", "help")
ITEMS: dict[str, Callable[[random.Random], str]] = {
    "long number": lambda r: str(r.randrange(10**7, 10**11)),
    "link or address": lambda r: r.choice(
        ["https://www.example.org/{}/{}?id=7", "{}.{}@example.org"]
    ).format(*r.sample(_WORDS, 2)),
    "placeholder": lambda r: r.choice(["{name}", "%s", "%1$d", "{{user}}", "${HOME}", "%(n)s"]),
    "emoji": lambda r: r.choice(["😀", "🎉", "👍🏽", "👩‍🔬", "🇰🇪", "❤️"]),
}


class Task:
    def __init__(self, flags: argparse.Namespace) -> None:
        self.flags, self.model = flags, transformer.load(flags.model)
        self.sources, self.references = self.read(flags.source, flags.reference)

    def read(self, *paths: str) -> list[list[str]]:
        """Lines that are spread evenly over the files."""
        sides = list(map(text.read_lines, paths))
        return [x[:: max(len(x) // self.flags.lines, 1)][: self.flags.lines] for x in sides]

    def search(self, lines: list[str], raw: bool = False) -> list[Any]:
        return [own[0] for own in self.model.search(lines, prefix=self.flags.prefix, raw=raw)]

    def translate(self, lines: list[str], raw: bool = False) -> list[str]:
        return [one.text for one in self.search(lines, raw)]


def _chrf(outputs: list[str], references: list[str]) -> float:
    return reported.chrf(outputs, references).score


def _with_items(sources: list[str]) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    """Each kind's name, its lines, and what each of their outputs must hold, in that order."""
    rng = random.Random(0)
    for name, make in ITEMS.items():
        own = [make(rng) for _ in sources]
        places = [
            rng.choice([x.start() for x in re.finditer(" ", line)] or [0]) for line in sources
        ]
        lines = [f"{x[:i]} {item}{x[i:]}" for x, i, item in zip(sources, places, own, strict=True)]
        yield name, lines, [[item] for item in own]
    tags, lines = ['<a href="/x">', "</a>"], []
    for words in map(str.split, sources):
        first = rng.randrange(len(words))
        last = min(first + rng.randrange(3), len(words) - 1)
        words[first] = tags[0] + words[first]
        words[last] += tags[1]
        lines.append(" ".join(words))
    yield "pair of tags", lines, [tags] * len(lines)


def items(task: Task) -> list[dict[str, Any]]:
    """The rest of a sentence is its output without the item, and is scored as any other."""
    sources, references, rows = (
        task.sources,
        task.references,
        collections.defaultdict[str, Any](dict),
    )
    for raw in (True, False) if task.flags.with_raw else (False,):
        label, plain = "raw " * raw, _chrf(task.translate(sources, raw), references)
        rows["none"][f"{label}chrF"] = plain
        for name, lines, wanted in _with_items(sources):
            found = task.search(lines, raw)
            outputs = list(zip((one.text for one in found), wanted, strict=True))
            if not raw:
                rows[name]["repaired"] = sum("repaired" in one.doubts for one in found)
            patterns = [(x, list(map(re.escape, own))) for x, own in outputs]
            rows[name][f"{label}intact"] = sum(
                all(x.count(item) == 1 for item in own) and bool(re.search(".*".join(pattern), x))
                for (x, own), (_, pattern) in zip(outputs, patterns, strict=True)
            )
            rest = [re.sub("|".join(own), "", x) for x, own in patterns]
            rows[name][f"{label}chrF"] = _chrf(rest, references) - plain
        hyphenated = [re.sub(r"(\w{3})(\w{3})", "\\1\xad\\2", line) for line in sources]
        rows["soft hyphens"][f"{label}chrF"] = (
            _chrf(task.translate(hyphenated, raw), references) - plain
        )
        upper = [[x.upper() for x in own] for own in (task.translate(sources, raw), references)]
        capitals = task.translate([line.upper() for line in sources], raw)
        rows["capitals"][f"{label}chrF"] = _chrf(capitals, upper[1]) - _chrf(*upper)
        titles = task.translate(
            [re.sub(r"\b\w{4}", lambda x: x[0].title(), x) for x in sources], raw
        )
        rows["title case"][f"{label}chrF"] = _chrf(titles, references) - plain
        threes = [[" ".join(x) for x in text.windows(own, 3)] for own in (sources, references)]
        apart = [" ".join(x) for x in text.windows(task.translate(sources, raw), 3)]
        together = task.translate(threes[0], raw)
        rows["three sentences"][f"{label}chrF"] = _chrf(together, threes[1]) - _chrf(
            apart, threes[1]
        )
    return [{f"of {len(sources)}": name, **row} for name, row in rows.items()]


def clean(task: Task) -> list[dict[str, Any]]:
    outputs = {raw: task.translate(task.sources, raw) for raw in (True, False)}  # Compiles.
    seconds = collections.defaultdict(list)
    for raw in (True, False) * task.flags.rounds:
        began = time.perf_counter()
        task.translate(task.sources, raw)
        seconds[raw].append(time.perf_counter() - began)
    return [
        {
            "raw": raw,
            "BLEU": reported.bleu(own, task.references).score,
            "chrF": _chrf(own, task.references),
            "changed lines": sum(a != b for a, b in zip(own, outputs[True], strict=True)),
            "seconds": statistics.median(seconds[raw] or [np.nan]),
        }
        for raw, own in outputs.items()
    ]


def confidence(task: Task) -> list[dict[str, Any]]:
    """Which outputs have failed is told from their references, and not as the doubts are."""
    other = task.read(*task.flags.other) if task.flags.other else [[], []]
    found, references = task.search(task.sources + other[0]), task.references + other[1]
    outputs = [one.text for one in found]
    chrfs = np.array(reported.chrf_of_each(outputs, references))

    def loops(line: str) -> bool:
        words = line.lower().split()
        return max(collections.Counter(zip(words, words[1:], strict=False)).values(), default=0) > 3

    pairs = list(zip(outputs, references, strict=True))
    failed = np.array([2 * len(x) < len(y) or (loops(x) and not loops(y)) for x, y in pairs]) | (
        chrfs < 12
    )
    rows = []
    for name in ("score", "confidence"):
        values = np.array([getattr(one, name) for one in found])
        rows.append(
            {
                "by": name,
                "Spearman": stats.spearmanr(values, chrfs).statistic,
                "on the test set alone": stats.spearmanr(
                    *(x[: len(task.sources)] for x in (values, chrfs))
                ).statistic,
                "failed": failed.sum(),
                "in the lowest fifth": (failed & (values <= np.quantile(values, 0.2))).sum(),
            }
        )
    rows[-1] |= {
        "mean": values.mean(),
        "mean chrF": chrfs.mean(),
        "doubtful": sum(bool(x.doubts) for x in found),
    }
    return rows


def words(task: Task) -> list[dict[str, Any]]:
    own = sorted(set(re.findall(r"\b[^\W\d]{3,}\b", " ".join(task.sources))))
    own = random.Random(0).sample(own, min(len(own), task.flags.lines))
    return [
        {
            "raw": raw,
            "words": len(own),
            "outputs of at most 3 words": sum(
                len(x.split()) <= 3 for x in task.translate(own, raw)
            ),
        }
        for raw in (True, False)
    ]


def main() -> None:
    parts = {part.__name__: part for part in (items, clean, confidence, words)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in ("model", "source", "reference"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--prefix")
    parser.add_argument("--other", nargs=2, help="a source and a reference from another domain")
    parser.add_argument("--lines", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3, help="of timing")
    parser.add_argument("--with_raw", action="store_true", help="also put the items in with raw")
    flags = parser.parse_args()
    process.tune(decoding=True)
    task = Task(flags)
    for name in flags.parts:
        print(tabulate(parts[name](task), headers="keys", floatfmt=".2f"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
