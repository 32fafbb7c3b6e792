"""Decoding speed beside CTranslate2 and transformers, on the same weights, text, limits and cores.

    t5       t5-small on the first 500 lines of --source; t5-beam and t5-greedy are its halves
    small    --run, a finished multi30k_raw run, exported, on its test set, beam 5
    single   t5-small, greedy, one sentence at a time
    scaling  --run on ten times the lines
    gpu      a randomly initialised base model, 32 output tokens a line, beam 4

Each peer first tries its batch sizes and thread layouts, on lines of middling length.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.decoders import Job
from studies.report import note, print_table
from transformer.data.reading import text
from transformer.metrics import reported

T5, PREFIX = "google-t5/t5-small", "translate English to German: "
# Each with its short name, which is also accepted.
WORKLOADS = {"A": "t5", "A-beam": "t5-beam", "A-greedy": "t5-greedy", "B": "small", "C": "single"}
WORKLOADS |= {"S": "scaling", "G": "gpu"}
PEERS: dict[str, Job] = {
    "CTranslate2 float32": {"system": "ctranslate2", "compute_type": "float32"},
    "CTranslate2 int8": {"system": "ctranslate2", "compute_type": "int8"},
    "transformers": {"system": "transformers"},
}


def run(job: Job, **environment: str) -> harness.Result:
    environment |= {"CT2_USE_MKL": str(job["mkl"])} if "mkl" in job else {}
    return harness.in_process("benchmarks.decoders", job, **environment)


def tuned(job: Job) -> Job:
    """A peer's best settings, found by varying one at a time."""
    lines = sorted(job["lines"], key=len)
    sample = {"lines": lines[:10] if job["singly"] else lines[len(lines) // 4 : -len(lines) // 4]}
    sample = sample if "converted" in job else {"lines": lines}  # A GPU wants all of them at once.
    choices = {
        "workers": sorted({1, harness.cores()}, reverse=True) if "converted" in job else [1],
        **({"mkl": [0, 1]} if job["system"] == "ctranslate2" else {}),
        "batch": [32] if job["singly"] else [32, 16, 64, 128, 256, 512],
    }
    best = {name: values[0] for name, values in choices.items()}
    fastest = run(job | sample | best)["seconds"]
    for name, values in choices.items():
        for value in values[1:]:
            if name == "batch" and value > 2 * len(sample["lines"]):
                break
            if (seconds := run(job | sample | best | {name: value})["seconds"]) < fastest:
                best[name], fastest = value, seconds
    return best


def race(name: str, job: Job, references: list[str] | None, flags: argparse.Namespace) -> None:
    """Prints a table. The contestants take turns, and their medians count."""
    job = {"passes": 2, "singly": False, "min_length": 0, **job}
    cache = {"TRANSFORMER_CACHE": tempfile.mkdtemp(dir=flags.scratch)}
    jobs = {"ours": job | {"system": "ours"}}
    if job["folder"] == flags.t5 and flags.shortlist and not job["singly"]:
        jobs["ours, shortlist"] = jobs["ours"] | {"shortlist": flags.shortlist}
    cold_job = jobs["ours"] | {"passes": 1}
    jobs = {system: one for system, one in jobs.items() if system not in flags.skip}
    known = json.loads(flags.settings.read_text()) if flags.settings.exists() else {}
    for peer, options in PEERS.items():
        if peer not in flags.skip and ("converted" in job or peer == "transformers"):
            key, jobs[peer] = f"{name}: {peer}", job | options
            if name.startswith("t5"):  # A long pass, so a few lines are warm-up enough.
                jobs[peer] |= {"passes": 1, "warm_up": job["lines"][:4]}
            known[key] = known.get(key) or tuned(jobs[peer])
            flags.settings.write_text(json.dumps(known, indent=1))
            jobs[peer] |= known[key]

    cold = run(cold_job, **cache)
    note(name, "ours, cold", f"{cold['first end'] - cold['began']:.1f} s in all")
    results: dict[str, list[harness.Result]] = {system: [] for system in jobs}
    for _ in range(flags.rounds):
        for system, one in jobs.items():
            results[system].append(run(one, **cache))
            note(name, system, f"{results[system][-1]['seconds']:.3f} s")

    rows = []
    for system, found in results.items():
        seconds, last = statistics.median(r["seconds"] for r in found), found[-1]
        row: dict[str, Any] = {name: system}
        if job["singly"]:
            row["median ms"] = f"{1000 * seconds:.0f}"
        else:
            whole = f"{statistics.median(r['first end'] - r['began'] for r in found):.1f}"
            whole += " cold" * ("shortlist" in jobs[system] and flags.rounds == 1)
            first_ever = f" ({cold['first end'] - cold['began']:.1f} cold)" * (system == "ours")
            pairs = zip(last["texts"], cold["texts"], strict=True)
            row["tokens/s"] = f"{last['tokens'] / seconds:,.0f}"
            row["process, s"] = whole + first_ever
            row["BLEU"] = (
                f"{reported.bleu(last['texts'], references).score:.2f}" if references else "-"
            )
            row["same as ours"] = f"{statistics.mean(_same(a, b) for a, b in pairs):.1%}"
        row["peak GiB"] = f"{last['peak GiB']:.2f}"
        row["settings"] = " ".join(
            f"{k}={v}" for k, v in known.get(f"{name}: {system}", {}).items()
        )
        rows.append(row)
    print_table(rows)


def _same(first: str, second: str) -> bool:
    return first.replace(" ", "") == second.replace(" ", "")  # Their detokenisers space apart.


def converted(folder: str, scratch: str) -> Job:
    import ctranslate2

    output = tempfile.mkdtemp(dir=scratch)
    ctranslate2.converters.TransformersConverter(folder).convert(output, force=True)
    return {"folder": folder, "converted": output}


def exported(run_directory: str | None, scratch: str) -> str:
    """A run as a transformers folder; for None, a random base model."""
    from transformer import models
    from transformer.config import presets
    from transformer.data.corpora import synthetic
    from transformer.pretrained.exporting import export
    from transformer.storage.runs import Run, Trained
    from transformer.tokenizer import SentencePieceTokenizer

    if run_directory:
        trained = Run(run_directory).load()
    else:
        config = presets.load_config("base")
        config = config.replace({"model.vocab_size": 37_000, "decode.length_form": "power"})
        pieces = SentencePieceTokenizer.train(synthetic.generate(2000).train.sides[0], 1000)
        trained = Trained(config, pieces, models.initial_params(config.model, 0))
    export(trained, folder := tempfile.mkdtemp(dir=scratch))
    return folder


def scaling(job: Job, scratch: str) -> None:
    """Through the command itself, with a filled cache."""
    rows = []
    for times in (1, 1, 10):
        path = Path(scratch) / "input"
        path.write_text("".join(line + "\n" for line in job["lines"] * times), encoding="utf-8")
        arguments = [
            "decode",
            f"--model={job['folder']}",
            f"--input={path}",
            f"--output={path}.out",
        ]
        result = run({"system": "command", "arguments": arguments})
        seconds, peak = result["first end"] - result["began"], result["peak GiB"]
        lines = f"{len(job['lines']) * times:,}"
        rows.append({"lines": lines, "process, s": f"{seconds:.1f}", "peak GiB": f"{peak:.2f}"})
    print_table(rows[1:])


def _workload(name: str) -> str:
    return WORKLOADS.get(name, name)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="+", choices=list(WORKLOADS.values()), type=_workload)
    parser.add_argument("--source", help="English text, such as NTREX's")
    parser.add_argument("--reference", help="its German translation")
    parser.add_argument("--shortlist", help="other German text, for our fast mode")
    parser.add_argument("--run")
    parser.add_argument("--lines", type=int, default=500, help="of t5 and gpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--skip", nargs="+", default=[], choices=["ours", "ours, shortlist", *PEERS]
    )
    parser.add_argument("--settings", type=Path, help="a file that keeps the peers' best settings")
    flags = parser.parse_args()
    wanted = {name.partition("-")[0] for name in flags.workloads}
    for flag, workloads in (("source", ("t5", "single")), ("run", ("small", "scaling"))):
        if wanted & set(workloads) and not getattr(flags, flag):
            parser.error(f"{' and '.join(workloads)} need --{flag}")
    harness.describe_machine()

    with tempfile.TemporaryDirectory() as flags.scratch:
        flags.settings, flags.t5 = flags.settings or Path(flags.scratch) / "settings", None
        if wanted & {"t5", "single"}:
            from transformer.pretrained import hub

            flags.t5 = str(hub.fetch(T5, ["*.json", "*.model", "*.safetensors"]))
            lines = [PREFIX + line for line in text.read_lines(flags.source)[: flags.lines]]
            t5 = converted(flags.t5, flags.scratch) | {"lines": lines, "max_length": 128}
            references = flags.reference and text.read_lines(flags.reference)[: flags.lines]
            for name, beam in (("t5-beam", 4), ("t5-greedy", 1)):
                if {"t5", name} & set(flags.workloads):
                    race(name, t5 | {"beam_size": beam}, references, flags)
            if "single" in wanted:
                race(
                    "single",
                    t5 | {"beam_size": 1, "lines": lines[:21], "singly": True},
                    None,
                    flags,
                )
        if wanted & {"small", "scaling"}:
            lines, references = (
                text.read_lines(Path(flags.run) / f"test.{x}") for x in ("en", "de")
            )
            if "small" in wanted:
                ours = converted(exported(flags.run, flags.scratch), flags.scratch)
                race(
                    "small",
                    ours | {"lines": lines, "beam_size": 5, "max_length": 80},
                    references,
                    flags,
                )
            if "scaling" in wanted:
                scaling({"folder": flags.run, "lines": lines}, flags.scratch)
        if "gpu" in wanted:
            from transformer.data.corpora import synthetic

            lines = synthetic.generate(flags.lines).train.sides[0]
            fixed = {"beam_size": 4, "min_length": 32, "max_length": 32, "lines": lines}
            race("gpu", {"folder": exported(None, flags.scratch), **fixed}, None, flags)


if __name__ == "__main__":
    main()
