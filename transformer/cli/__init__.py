"""The `transformer` command: flags, messages and exit codes. Each subcommand has a file."""

import contextlib
import importlib
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence

from tqdm import tqdm

import transformer
from transformer.errors import InputError, printable, suggestion

COMMANDS = {
    "train": "train a model, or resume training",
    "decode": "translate text with a model",
    "score": "give the log-probability of translations",
    "evaluate": "score translations against references, and compare systems",
    "sweep": "train a baseline and its variants with one recipe, and compare them",
    "compare": "make a table of runs, with means over seeds and a test",
    "plot": "draw attention, masks, positions, a beam or training curves",
    "export": "write a model for transformers, CTranslate2 or Argos, or a run without its text",
    "serve": "translate over HTTP, with the API of LibreTranslate",
}
_OUT_OF_MEMORY = r"RESOURCE_EXHAUSTED|Out of memory"  # XLA has no exception of its own for it.
_TO_SAVE_MEMORY = {
    "train": "Raise train.accumulation, or set model.rematerialize=true or, on several devices, "
    "train.shard_weights=true, which a run can resume with; or lower train.batch_tokens, "
    "data.max_length or decode.batch_size.",
    "decode": "Lower --batch_size, --beam_size or --max_length.",
}

# Whether the command began before JAX was imported, so that no caller can have changed a model.
# Only then may compiled programs be reused without tracing them again.
is_fresh_process = False


class _StderrHandler(logging.Handler):
    """Writes to standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        label = "warning: " if record.levelno >= logging.WARNING else ""
        try:
            tqdm.write(label + printable(record.getMessage()), file=sys.stderr)
        except OSError:  # Ctrl-C has ended `tee` too, and there is still a checkpoint to save.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit code."""
    global is_fresh_process
    is_fresh_process = "jax" not in sys.modules
    with _cleaning_up_on_sigterm():
        code = _run(argv)
    hosts = sys.modules.get("transformer.runtime.hosts")  # It is not imported just for this.
    if code and hosts and hosts.count() > 1:
        sys.stderr.flush()
        os._exit(code)  # At a normal exit, JAX would wait minutes for the other hosts.
    return code


@contextlib.contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """Has SIGTERM unwind the command, which removes unfinished files, and then end the process."""

    class Terminated(BaseException):
        pass

    def unwind(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second one acts at once.
        raise Terminated

    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    except Terminated:
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _run(argv: Sequence[str] | None) -> int:
    """Runs the subcommand, and turns the errors that a user can mend into one message each."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name == "--version":
        print(transformer.__version__)
        return 0
    if name in ("-h", "--help"):
        print("usage: transformer COMMAND [--help | FLAGS]\n")
        print(*(f"  {command:10}{summary}" for command, summary in COMMANDS.items()), sep="\n")
        return 0

    log, handler = logging.getLogger("transformer"), _StderrHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False
    try:
        if name not in COMMANDS:
            known = ", ".join(COMMANDS)
            raise InputError(f"{name} is not a command ({known}).{suggestion(name, COMMANDS)}")
        return importlib.import_module(f"transformer.cli.{name}").main(arguments) or 0
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not re.search(_OUT_OF_MEMORY, str(error)):
            raise
        advice = _TO_SAVE_MEMORY["train" if name in ("train", "sweep") else "decode"]
        print(f"error: Out of memory. {advice}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 0
