"""What the commands share: flag parsing, opening a model, and the output stream."""

import contextlib
import os
import shlex
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from absl import flags

from transformer import files, process
from transformer.errors import InputError, suggestion

if TYPE_CHECKING:
    from transformer.inference import Translator


def parse(
    values: flags.FlagValues,
    arguments: Sequence[str],
    usage: str,
    required: Sequence[str] = (),
    more_help: Callable[[], str] = str,
    *,
    positional: bool = False,
) -> list[str]:
    """Fills `values` from `arguments` and returns the positional ones, or prints help and exits."""
    if {"-h", "--help"} & set(arguments):
        entries = "".join(help_entry(f"--{name}", values[name].help or "") for name in values)
        print(f"{usage}\n{entries}{more_help()}", end="")
        raise SystemExit(0)
    try:
        _, *stray = values(["transformer", *arguments])
    except flags.UnrecognizedFlagError as error:
        hint = suggestion(f"--{error.flagname}", [f"--{name}" for name in values])
        raise InputError(f"There is no flag --{error.flagname}.{hint}") from None
    except flags.Error as error:
        raise InputError(str(error)) from None
    if stray and not positional:
        raise InputError(f"Unexpected argument {stray[0]!r}; see --help.")
    for name in required:
        if not values[name].value:
            raise InputError(f"--{name} is required: {values[name].help}.")
    return list(stray)


def define_model(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "model", None, "a run directory, a transformers folder or a Hub name", values
    )
    which = "a run's best on validation, or its latest checkpoint's"
    flags.DEFINE_enum("weights", "best", ["best", "average", "last"], which, values)


def define_encoding(values: flags.FlagValues) -> None:
    flags.DEFINE_string("encoding", None, "of files that are not Unicode, such as cp1252", values)


def load_model(values: flags.FlagValues) -> "Translator":
    """The model that the flags of `define_model` name."""
    process.tune(decoding=True)

    from transformer import devices
    from transformer.inference import load

    process.announce_compilation()
    devices.warn_of_unused_gpu()
    return load(values.model, weights=values.weights, encoding=getattr(values, "encoding", None))


def help_entry(name: str, description: str) -> str:
    width = min(shutil.get_terminal_size().columns, 110)
    indent = " " * 34
    return (
        textwrap.fill(description, width, initial_indent=f"  {name:31} ", subsequent_indent=indent)
        + "\n"
    )


def command_line(command: str, *arguments: object) -> str:
    """Another of our commands, spelled the way that the user started this one."""
    program = Path(sys.argv[0])
    python = Path(sys.executable)
    with contextlib.suppress(ValueError):
        python = python.relative_to(Path.cwd())
    if program.name == "train.py":
        start = [python, program.with_name(f"{command}.py")]
    elif program.name == "__main__.py":
        start = [python, Path("-m"), Path("transformer"), Path(command)]
    else:
        start = [Path("transformer"), Path(command)]
    return shlex.join(map(str, [*start, *arguments]))


@contextlib.contextmanager
def output_stream(path: str | None, inputs: Sequence[str | None]) -> Iterator[BinaryIO]:
    """Standard output, or a file that is replaced only on success.

    It must be none of the `inputs`, among which None stands for standard input.
    """
    if path is None:
        yield sys.stdout.buffer
        return
    output = Path(path).expanduser()
    if output.is_file() and any(_is_same_file(output, one) for one in inputs):
        raise InputError(f"--output {path} is also an input; it would be overwritten.")
    with files.replacing(output) as stream:
        yield stream


def _is_same_file(output: Path, other: str | None) -> bool:
    try:
        status = os.fstat(0) if other is None else Path(other).expanduser().stat()
    except OSError:
        return False
    return os.path.samestat(output.stat(), status)
