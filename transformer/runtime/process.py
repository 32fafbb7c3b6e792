"""Settings of the whole process that make JAX faster. The commands apply them; a library must not.

A program of your own gets the same speed by calling `tune` before it first uses JAX, and for
training also `split_cpu`.
"""

import atexit
import contextlib
import ctypes
import functools
import gc
import logging
import math
import mmap
import os
import platform
import re
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import Any

from transformer.runtime import disk_cache, processor

log = logging.getLogger(__name__)

# Parameters of glibc's mallopt.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX, _ARENA_MAX = -1, -2, -4, -8
_FEW_CORES = 8  # Training's threads share one heap on so many. More might queue for it.
_LARGE_HOLE = 2**18
_HUGE_PAGES = 14  # MADV_HUGEPAGE
_heap_start = 0  # About where the one heap begins, if there is only one.
_has_split_cpu = False
_NO_SHARING = " --xla_disable_hlo_passes=cpu-parallel-task-assigner"
_UNREADABLE = re.compile("Error reading persistent compilation cache entry for '(?P<name>.+?)'")


def tune(*, decoding: bool = False) -> None:
    gc.set_threshold(100_000)  # Importing and tracing make many objects, and little garbage.
    atexit.register(gc.freeze)  # Nor need the interpreter sift them all as it exits.
    keep_freed_memory(one_heap=decoding or cores() <= _FEW_CORES)
    keep_compiled_programs()
    if processor.quota() <= cores():  # XLA would start a thread for each of the host's cores.
        os.environ.setdefault("PJRT_NPROC", str(cores()))


def keep_freed_memory(*, one_heap: bool = False) -> None:
    """Has glibc reuse large blocks, instead of returning them to the system.

    XLA frees a step's scratch memory after each step. Mapping it again, page by page, takes a
    sixth of a small model's training time on a CPU. A thread's own heap keeps blocks of up to
    64 MiB only, which most steps exceed, and each such heap comes to hold a copy of decoding's
    blocks. `one_heap` mends both, but threads then queue for malloc.
    """
    global _heap_start
    settings = {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0, _TOP_PAD: 2**26}
    if platform.libc_ver()[0] == "glibc":
        _heap_start = _heap_start or one_heap * _heap_end()
        for parameter, value in (settings | ({_ARENA_MAX: 1} if one_heap else {})).items():
            ctypes.CDLL(None).mallopt(parameter, value)


def fill_holes() -> None:
    """Takes the small holes that compiling has left in the one heap out of use, for good.

    XLA's products call malloc, which would search thousands of them while all other threads wait.
    The rest of the heap gets huge pages, so that a step's scratch memory costs few page faults.
    """
    if not _heap_start or threading.current_thread() is not threading.main_thread():
        return
    release_freed_memory()
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    # A block that no hole can hold lies at the heap's free end. Those below it are in holes.
    probe = libc.malloc(ctypes.c_size_t(2**30))
    end, large = min(probe or 0, _heap_end()), []
    libc.free(ctypes.c_void_p(probe))
    for size in (2**power for power in range(24, 5, -1)):
        while (block := libc.malloc(size)) and block < end:
            large += [block] * (size >= _LARGE_HOLE)
        libc.free(ctypes.c_void_p(block))
    for block in large:  # They were only taken so that the small blocks would not land in them.
        libc.free(ctypes.c_void_p(block))
    first = _heap_start - _heap_start % mmap.PAGESIZE
    libc.madvise(ctypes.c_void_p(first), ctypes.c_size_t(_heap_end() - first), _HUGE_PAGES)


def _heap_end() -> int:
    sbrk = ctypes.CDLL(None).sbrk
    sbrk.restype = ctypes.c_void_p
    return sbrk(ctypes.c_ssize_t(0))


def release_freed_memory() -> None:
    """Has glibc return its free pages to the system now. This changes no setting.

    Small blocks settle in the holes that large ones leave, so the next large ones go elsewhere.
    Tuned or not, a process that decodes again and again would otherwise grow to twice its size.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def split_cpu(most: int) -> None:
    """Makes a JAX device of each core, up to `most`, unless the user has chosen a number.

    A small model's operations are too short for cores to share, but its batch can be shared.
    """
    import jax

    global _has_split_cpu
    flags, count = os.environ.get("XLA_FLAGS", ""), min(most, 1 << (cores().bit_length() - 1))
    if jax.config.values["jax_num_cpu_devices"] >= 0 or "device_count" in flags:
        return
    with contextlib.suppress(RuntimeError):  # JAX is in use already.
        jax.config.update("jax_num_cpu_devices", count)
        _has_split_cpu = True
        if 1 < count == cores() and "xla_disable_hlo_passes" not in flags:  # No core is spare.
            os.environ["XLA_FLAGS"] = flags + _NO_SHARING


def has_split_cpu() -> bool:
    return _has_split_cpu


def xla_flags() -> str:
    """Those that the user has given, without that of `split_cpu`."""
    flags = os.environ.get("XLA_FLAGS", "")
    return flags.replace(_NO_SHARING, "") if _has_split_cpu else flags


def cores() -> int:
    """Those that this process may keep busy, which in a container may be few of those it sees."""
    seen = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return math.ceil(min(seen, processor.quota()))


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has set it up already."""
    import jax

    # XLA would keep its autotuning there too, and fail if the cache cannot be written.
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    if jax.config.values["jax_compilation_cache_dir"] is None:
        directory = disk_cache.directory_for_code() / "compiled"
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            log.warning("Compiled programs cannot be kept in %s: %s.", directory, error.strerror)
            return
        jax.config.update("jax_compilation_cache_dir", str(directory))
        worth_keeping = 0.05 if os.access(directory, os.W_OK) else math.inf  # Else it is only read.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", worth_keeping)
    _look_after_compiled_programs()


@functools.cache
def _look_after_compiled_programs() -> None:
    """JAX only warns of an entry that a kill has torn, and never replaces it, so we remove it."""
    import jax

    def show(message: Warning | str, *others: Any, **named: Any) -> None:
        if damaged := _UNREADABLE.match(str(message)):
            directory = Path(jax.config.values["jax_compilation_cache_dir"])
            for path in directory.glob(f"{damaged['name']}-*-cache"):
                with contextlib.suppress(OSError):
                    path.unlink()
        else:
            show_others(message, *others, **named)

    disk_cache.size_limit()  # A bad one is refused now.
    atexit.register(disk_cache.trim)
    show_others, warnings.showwarning = warnings.showwarning, show


@functools.cache
def announce_compilation() -> None:
    """Says so when programs are not in the compilation cache; at most once a minute."""
    import jax

    announced = -math.inf

    def listen(event: str, **_: object) -> None:
        nonlocal announced
        if event == "/jax/compilation_cache/cache_misses" and time.monotonic() > announced + 60:
            announced = time.monotonic()
            log.info("Compiling for this model, search and length. Later runs reuse the result.")

    jax.monitoring.register_event_listener(listen)
