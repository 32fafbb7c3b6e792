"""Runs each contestant in a process of its own, and describes the machine."""

import json
import os
import platform
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from transformer.process import cores

Result = dict[str, Any]


def in_process(module: str, job: Mapping[str, Any], **environment: str) -> Result:
    """What the `serve` of `module` returns for `job`, with `began`, the time of the launch."""
    began, command = time.time(), [sys.executable, "-m", module]
    output = subprocess.check_output(
        command, input=json.dumps(job).encode(), env=os.environ | environment
    )
    return {**json.loads(output.splitlines()[-1]), "began": began}


def serve(work: Callable[[Any], Result]) -> None:
    """The other end of `in_process`. It adds the peak memory."""
    result = work(json.load(sys.stdin))
    peak = status("VmHWM") or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30
    print(json.dumps({"peak GiB": peak, **result}))


def status(name: str) -> float | None:
    """One of Linux's memory figures for this process, in GiB."""
    path = Path("/proc/self/status")
    return (
        int(re.findall(rf"{name}:\s*(\d+)", path.read_text())[0]) / 2**20 if path.exists() else None
    )


def describe_machine() -> float:
    """Prints the processor and its float32 matrix-multiply rate, and returns that."""
    from transformer.training.utilisation import matmul_flops

    info = Path("/proc/cpuinfo")
    fields = (
        re.findall(r"(?:cpu family|model|model name)\s*: (.*)", info.read_text())
        if info.exists()
        else []
    )
    name = (
        "{2} (family {0}, model {1})".format(*fields) if len(fields) > 2 else platform.processor()
    )
    rate = matmul_flops(2048)
    print(f"{name}, {cores()} cores, matrix multiply {rate / 1e9:.0f} GFLOP/s\n", flush=True)
    return rate
