"""Builds the native kernels on first use, and registers them with XLA.

The library is compiled for this machine's processor and kept in the disk cache. Without a C
compiler, or outside Linux, XLA computes everything.
"""

import contextlib
import ctypes
import functools
import logging
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

from transformer import kernels
from transformer.errors import InputError
from transformer.runtime import devices, disk_cache, process, processor

log = logging.getLogger(__name__)

_FOLDER = Path(__file__).parent
_FUNCTIONS = ("attention", "product", "norm", "best_continuations", "argmax", "logsumexp")
# Some compilers, such as Intel's, use fast math by default, which would undo `exponential`.
_FLAGS = ("-O3", "-march=native", "-fno-fast-math", "-fno-math-errno", "-shared", "-fPIC")
_LOCK = threading.Lock()
_searches = 0  # How many threads are decoding now.


def available() -> bool:
    """Returns whether JAX runs on a CPU for which the library could be built."""
    with _LOCK:
        return devices.on_cpu() and _load() is not None


def panel_width() -> int:
    """Returns how many outputs a panel of weights holds, or 0 if XLA should multiply."""
    library = _load() if available() else None
    return library.panel_width() if library else 0


def lay_out(weight: np.ndarray, panels: np.ndarray) -> None:
    """Copies a contiguous weight into `panels`. NumPy's transposition is slower."""
    library = _load()
    assert library and weight.nbytes == panels.nbytes
    counts = map(ctypes.c_int64, panels.shape[:2])
    library.lay_out(weight.ctypes, panels.ctypes, *counts)


def call(name: str, results: Sequence[tuple[Sequence[int], Any]], *inputs: Any) -> Any:
    """Calls a C function from traced code. `results` has the shape and type of each result."""
    shapes = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in results]
    return jax.ffi.ffi_call(f"transformer_{name}", shapes, vmap_method="sequential")(*inputs)


@contextlib.contextmanager
def sharing_cores() -> Iterator[None]:
    """Counts a running search. The searches divide the cores equally for their products."""
    library = _load() if kernels.enabled() and available() else None

    def count(change: int) -> None:
        global _searches
        with _LOCK:
            _searches += change
            if library:
                library.set_threads(process.cores() // max(_searches, 1))

    count(1)
    try:
        yield
    finally:
        count(-1)


@functools.cache
def _load() -> ctypes.CDLL | None:
    if sys.platform != "linux":  # On macOS, `cc` may be a stub that opens an installer's window.
        return None

    def build(folder: Path) -> None:
        files = [*map(str, sorted(_FOLDER.glob("*.c"))), "-lm", "-o", str(folder / "native.so")]
        include = f"-I{jax.ffi.include_dir()}"
        subprocess.run([*command, include, *files], check=True, capture_output=True, timeout=300)

    try:
        command = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS]
        sources = [path.read_bytes() for path in sorted(_FOLDER.glob("*.[ch]"))]
        key = (sources, command, jaxlib.__version__, sorted(processor.features()))
        library = ctypes.CDLL(str(disk_cache.entry("kernels", key, build) / "native.so"))
    except (InputError, OSError, ValueError, subprocess.SubprocessError) as error:
        if complaint := (getattr(error, "stderr", None) or b"").decode(errors="replace").strip():
            log.info("Decoding is slower, since the C compiler failed: %s", complaint[:300])
        else:  # There is no compiler, or `CC=false` has turned it off.
            log.debug("The native kernels are not used: %s", error)
        return None
    for name in _FUNCTIONS:
        function = jax.ffi.pycapsule(getattr(library, name))
        jax.ffi.register_ffi_target(f"transformer_{name}", function, platform="cpu")
    library.set_threads(process.cores())
    return library
