"""Greedy, beam and exhaustive search, with and without length normalisation.

It takes a finished run of the multi30k preset, and decodes its validation set. Exhaustive search,
and so the count of search errors, covers the shortest sentences only.
"""

import argparse
import statistics
import time
from typing import Any

import transformer
from studies import report
from transformer.data.corpora import multi30k
from transformer.metrics import reported
from transformer.runtime import process
from transformer.translation.results import Hypothesis

SEARCHES: dict[str, dict[str, Any]] = {
    "greedy": {"search": "greedy"},
    **{f"beam {size}": {"beam_size": size} for size in (2, 4, 8, 16, 32)},
}


def timed(
    translator: transformer.Translator, lines: list[str], **options: Any
) -> tuple[list[Hypothesis], dict[str, str]]:
    began = time.perf_counter()
    found = [best for best, *_ in translator.search(lines, **options)]
    return found, {"seconds": f"{time.perf_counter() - began:.1f}"}


def quality(found: list[Hypothesis], references: list[str]) -> dict[str, str]:
    """BLEU comes with the half-width of its 95% bootstrap interval."""
    texts = [one.text for one in found]
    bleu = reported.bleu_metric("none").corpus_score(texts, [references], n_bootstrap=1000)
    return {
        "BLEU": f"{bleu.score:.1f} ± {bleu._ci:.1f}",
        "length ratio": f"{bleu.ratio:.3f}",
        "model score": f"{statistics.mean(one.score for one in found):.4f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data_dir", help="as data.dir; default: download")
    parser.add_argument("--lines", type=int, default=300)
    parser.add_argument("--short_lines", type=int, default=20)
    parser.add_argument("--budget", type=int, default=10_000, help="as decode.search_budget")
    flags = parser.parse_args()
    process.tune()
    translator = transformer.load(flags.model)
    valid = multi30k.load(flags.data_dir, tokenised=True).valid
    assert valid is not None
    pairs = valid.select(range(flags.lines))
    sources, references = pairs.sides
    lengths = [len(translator.tokenizer.encode(line)) for line in sources]
    short = sorted(range(len(pairs)), key=lengths.__getitem__)[: flags.short_lines]
    short_sources, short_references = pairs.select(short).sides

    of_each_length = list(dict(zip(lengths, sources, strict=True)).values()) * 4

    whole_rows, short_rows = [], []
    for penalty in (0.0, 1.0):
        shared: dict[str, Any] = {
            "length_penalty": penalty,
            "length_ratio": 1.5,
            "length_margin": 6,
            "batch_size": 16,
            "raw": True,
        }
        label = {"normalised": "yes" if penalty else "no"}
        on_short = {}
        for name, options in SEARCHES.items():
            translator.search(of_each_length, **shared, **options)  # Compiles.
            found, seconds = timed(translator, sources, **shared, **options)
            whole_rows.append(label | {"search": name} | quality(found, references) | seconds)
            report.note(whole_rows[-1])
            on_short[name] = timed(translator, short_sources, **shared, **options)

        shared |= {"search": "exhaustive", "beam_size": 32, "search_budget": flags.budget}
        translator.search(short_sources[-9:], **shared)  # Compiles.
        best, seconds = timed(translator, short_sources, **shared)
        proven = sum(bool(one.exact) for one in best)
        on_short[f"exhaustive ({proven} of {len(best)} proven)"] = best, seconds
        for name, (found, seconds) in on_short.items():
            errors = sum(b.score > one.score + 1e-4 for b, one in zip(best, found, strict=True))
            # Where the best is unproven, more errors may lie undiscovered.
            count = {"search errors": "at least " * (proven < len(best)) + str(errors)}
            short_rows.append(
                label | {"search": name} | quality(found, short_references) | count | seconds
            )
    report.print_table(whole_rows)
    report.print_table(short_rows)


if __name__ == "__main__":
    main()
