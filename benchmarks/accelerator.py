"""Writes one report on an accelerator: whether the code is right there, and how fast it is.

By default it ends within 9 minutes, whatever hangs. Each part is a process of its own, which gets
its share of the time that is left and adds its results to report.md as they come. All other
messages go to log.txt. With --data_dir it needs no network.
"""

# This process never imports JAX, so it holds none of the device's memory and cannot hang in it.
import argparse
import contextlib
import datetime
import importlib.util
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

_ROOT = Path(__file__).parents[1]
_DEFAULT_MINUTES = 9
_CLOSING_SECONDS = 3  # The longest wait for a killed part, which may be stuck in the driver.
_QUOTED_LINES = 12  # The report shows so many of a failed part's last messages.
_TESTS = (
    "tests/layers/test_attention.py tests/models/test_reference.py tests/search/test_beam.py "
    "tests/test_precision.py tests/test_inference.py tests/training/test_step.py "
    "tests/test_kernels.py tests/test_checkpoints.py"
)
_TRAIN = "-m benchmarks.train {corpus} --time_limit {seconds}"
_EAGER, _COMPILED = "'PyTorch, eager'", "'PyTorch, compiled'"
_ONE_MICRO_BATCH = "'PyTorch, eager, unsliced'"
_TINY_RUN = (
    "--steps 20 --config.model.width=32 --config.model.decoder_layers=1 "
    "--config.model.encoder_layers=1 --config.data.vocab_size=1000 --config.train.cpu_devices=1 "
    "--config.train.batch_tokens=256 --config.train.validation_pairs=16 "
    "--config.decode.max_length=8"
)


class Part(NamedTuple):
    """One section of the report, and the command that writes it."""

    title: str
    arguments: str  # The arguments of `python`. `{seconds}` stands for the part's time limit.
    small_arguments: str | None  # What --small adds to them. With None, it leaves the part out.
    needs: tuple[str, ...] = ()  # The part is not run without these packages.
    seconds: float = 480  # Its usual time. The time that is left is shared in this proportion.


SHORT_FORM = {
    "agreement": Part(
        "A step and a search, beside the CPU's", "-m benchmarks.agreement", "", seconds=80
    ),
    "auto": Part(
        "auto on Multi30k. The goal on an H100 is 41 BLEU in 60 s after compilation",
        "-m benchmarks.time_to_bleu {multi30k} --time_limit {seconds}",
        _TINY_RUN,
        seconds=225,
    ),
    "training": Part(
        "Training base. The goal on an H100 is 1.3 times the speed of compiled PyTorch",
        f"{_TRAIN} {{base}} --seconds 3 --rounds 2 --skip {_ONE_MICRO_BATCH}",
        f"--seconds 0.2 --rounds 1 --skip {_ONE_MICRO_BATCH} {_COMPILED}",
        seconds=150,
    ),
    "search": Part(
        "Decoding with base. The goal on an H100 is 5 times the speed of transformers",
        "-m benchmarks.search_speed {base}",
        "--lines 4",
        seconds=85,
    ),
}
LONG_FORM = SHORT_FORM | {
    "machine": Part("The machine", "-c 'import jax; jax.print_environment_info()'", "", seconds=60),
    "tests": Part(
        "The tests that matter on a device",
        f"-m pytest -v --tb=short -p no:cacheprovider -m 'not slow' {_TESTS}",
        "-k test_sinusoids_are_the_papers",
        ("pytest", "hypothesis"),
    ),
    "attention": Part(
        "cuDNN beside plain attention",
        "-m benchmarks.attention",
        "--lengths 16 --tokens 32 --heads 2 --repeats 2",
    ),
    "utilisation": Part(
        "Training alone. The goal on an H100 is 40% of the peak for big",
        f"{_TRAIN} base big --skip {_EAGER} {_ONE_MICRO_BATCH} {_COMPILED}",
        None,
    ),
    "base": Part(
        "Training base beside compiled PyTorch. The goal on an H100 is 1.3 times its speed",
        f"{_TRAIN} base --skip {_EAGER} {_ONE_MICRO_BATCH}",
        None,
        ("torch",),
    ),
    "big": Part(
        "Training big beside compiled PyTorch. The goal on an H100 is 1.3 times its speed",
        f"{_TRAIN} big --skip {_EAGER} {_ONE_MICRO_BATCH}",
        None,
        ("torch",),
    ),
    "eager": Part(
        "Training beside eager PyTorch",
        f"{_TRAIN} base big --skip {_COMPILED} {_ONE_MICRO_BATCH}",
        None,
        ("torch",),
    ),
    "decoding": Part(
        "Decoding beside transformers at its best batch size",
        "-m benchmarks.decode gpu --lines 4096",
        "--config quickstart --lines 4 --rounds 1",
        ("torch", "transformers"),
    ),
    "bleu": Part(
        "The time to 41 BLEU on Multi30k, with growing budgets of steps",
        "-m benchmarks.time_to_bleu {multi30k} --steps 2000 4000 7000 "
        "--config.train.batch_tokens=8192",
        None,
    ),
}


class Report:
    """Runs parts, and appends their results to report.md and their messages to log.txt."""

    def __init__(self, folder: Path, data_dir: Path | None = None, is_small: bool = False) -> None:
        self.path, self._log_path = folder / "report.md", folder / "log.txt"
        self._data_dir, self._is_small = data_dir, is_small

    def run_all(self, parts: Mapping[str, Part], seconds: float) -> bool:
        """Runs the parts within so many seconds, and returns whether all of them succeeded.

        A part that fails or is stopped gets a second try at the end, if at least half of its usual
        time is left. That try avoids the code that is most likely to fail on a new card.
        """
        deadline = time.monotonic() + seconds - _CLOSING_SECONDS
        self._say(f"# Report of {datetime.datetime.now():%Y-%m-%d %H:%M}")
        runnable = {}
        for name, part in parts.items():
            if missing := [module for module in part.needs if not importlib.util.find_spec(module)]:
                self._say(f"The part {name} is not run, because it needs {' and '.join(missing)}.")
            else:
                runnable[name] = part

        failed, shares_left = [], sum(part.seconds for part in runnable.values())
        for name, part in runnable.items():
            limit = (deadline - time.monotonic()) * part.seconds / shares_left
            shares_left -= part.seconds
            if not self._run(name, part, limit, {}):
                failed.append(name)
        for name in failed:
            limit = deadline - time.monotonic()
            if limit >= parts[name].seconds / 2:
                title = f"A second try of {name}, without our kernels and Triton's products"
                self._run(name, parts[name]._replace(title=title), limit, _cautious_settings())
        return not failed and len(runnable) == len(parts)

    def _run(self, name: str, part: Part, seconds: float, settings: Mapping[str, str]) -> bool:
        """Adds a part's section to the report, and returns whether the part succeeded."""
        arguments, began = self._arguments(part, seconds), time.monotonic()
        self._say(f"## {part.title}\n\n`python {shlex.join(arguments)}`")
        with (
            self.path.open("a", encoding="utf-8") as report,
            self._log_path.open("a", encoding="utf-8") as log,
        ):
            print(f"\n==== {name}", file=log, flush=True)
            report_start, log_start = report.tell(), log.tell()
            code = _run_python(arguments, seconds, settings, report, log)
        print(_text_from(self.path, report_start), end="")

        if code == 0:
            outcome = "ended"
        elif code is None:
            outcome = "was stopped at its time limit"
        else:
            outcome = f"failed with exit code {code}"
        self._say(f"\nThe part {name} {outcome} after {time.monotonic() - began:.0f} s.")
        messages = _text_from(self._log_path, log_start).splitlines()[-_QUOTED_LINES:]
        if code != 0 and messages:
            quoted = "\n".join(f"    {line[:300]}" for line in messages)
            self._say(f"These are its last messages in {self._log_path.name}:\n\n{quoted}")
        return code == 0

    def _arguments(self, part: Part, seconds: float) -> list[str]:
        data_dir = f"--data_dir {shlex.quote(str(self._data_dir))}" if self._data_dir else ""
        template = f"{part.arguments} {part.small_arguments}" if self._is_small else part.arguments
        corpus = data_dir or "--corpus synthetic"
        arguments = template.format(
            corpus=corpus,
            multi30k=corpus if self._is_small else data_dir,
            base="quickstart" if self._is_small else "base",
            seconds=f"{seconds:.0f}",
        )
        return shlex.split(arguments)

    def _say(self, paragraph: str) -> None:
        """Adds a paragraph to the report, and shows it."""
        with self.path.open("a", encoding="utf-8") as report:
            print(paragraph, end="\n\n", file=report)
        print(paragraph, end="\n\n", flush=True)


def _run_python(
    arguments: Sequence[str],
    seconds: float,
    settings: Mapping[str, str],
    stdout: TextIO,
    stderr: TextIO,
) -> int | None:
    """Returns the exit code of a Python process, or None if it was killed after `seconds`."""
    environment = {
        **os.environ,
        # The peers use one card, so we must too.
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0],
        # JAX would claim three quarters of the card, which a peer or a dying part may be using.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "HF_HUB_OFFLINE": "1",
        "PYTHONIOENCODING": "utf-8",
        **settings,
    }
    process = subprocess.Popen(
        [sys.executable, "-u", *arguments],
        cwd=_ROOT,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        process_group=0,
    )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:  # Its workers would go on holding the device's memory.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_CLOSING_SECONDS - 1)


def _cautious_settings() -> dict[str, str]:
    """Returns the environment that leaves all products to cuBLAS and turns our kernels off."""
    xla_flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_enable_triton_gemm=false"
    return {"XLA_FLAGS": xla_flags.strip(), "TRANSFORMER_KERNELS": "off"}


def _text_from(path: Path, offset: int) -> str:
    return path.read_bytes()[offset:].decode(errors="replace")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"of {', '.join(LONG_FORM)}; default: {', '.join(SHORT_FORM)}"
    )
    parser.add_argument("--long", action="store_true", help="all parts, in up to 74 minutes")
    parser.add_argument("--output", type=Path, default=Path("runs/report"), help="a folder")
    parser.add_argument("--data_dir", type=Path, help="a copy of Multi30k; default: download it")
    parser.add_argument("--minutes", type=float, help="the limit for the whole report")
    parser.add_argument("--small", action="store_true", help="tiny models, for a trial on a CPU")
    flags = parser.parse_args()
    known = {
        name: part
        for name, part in LONG_FORM.items()
        if part.small_arguments is not None or not flags.small
    }
    if unknown := [name for name in flags.parts if name not in known]:
        parser.error(f"{unknown[0]} is not one of the parts: {', '.join(known)}")
    if flags.parts and flags.long:
        parser.error("--long runs all parts, so name none with it")
    if flags.data_dir and not flags.data_dir.is_dir():
        parser.error(f"--data_dir {flags.data_dir} is not a folder")
    if flags.minutes is not None and not 0 < flags.minutes < float("inf"):
        parser.error("--minutes must be a positive number")
    try:
        flags.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--output {flags.output} cannot be a folder: {error.strerror}")

    parts = {name: known[name] for name in flags.parts or (known if flags.long else SHORT_FORM)}
    usual_minutes = max(_DEFAULT_MINUTES, sum(part.seconds for part in parts.values()) / 60)
    for number in (signal.SIGTERM, signal.SIGHUP):  # An exit ends the running part too.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    report = Report(flags.output, flags.data_dir and flags.data_dir.resolve(), flags.small)
    succeeded = report.run_all(parts, 60 * (flags.minutes or usual_minutes))
    print(f"The report is {report.path}.")
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
