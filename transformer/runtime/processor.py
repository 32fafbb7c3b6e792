"""What this machine's CPU has instructions for, and how much of it this process may use."""

import contextlib
import functools
import itertools
import math
import re
from pathlib import Path

# Linux's names, on x86 and on Arm, of the instructions that multiply in each narrow type.
_MULTIPLIERS = {
    "bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
    "int8": {"avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm"},
}
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The files with the time that a control group may use in a period, and that period.
_QUOTAS = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


@functools.cache
def features() -> frozenset[str]:
    """Empty where the system does not tell."""
    path = Path("/proc/cpuinfo")
    info = path.read_text(encoding="utf-8") if path.exists() else ""
    found = re.search(r"^(?:flags|Features)\s*:(.*)", info, re.MULTILINE)
    return frozenset(found[1].split() if found else ())


def lacks(dtype: str) -> bool:
    """Whether it is known to have no instructions for products in that narrow type."""
    return bool(features()) and features().isdisjoint(_MULTIPLIERS[dtype])


@functools.cache
def quota() -> float:
    """The CPUs that Linux's control groups, of version 1 or 2, allow. It may be infinite."""
    allowed = [math.inf]
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        # A limit holds for the groups below it too. A container sees its own group at the top.
        for folder, names in itertools.product((group, *group.parents), _QUOTAS):
            with contextlib.suppress(OSError, ValueError):  # "max" stands for no limit,
                paths = (_GROUPS / controllers / folder / one for one in names)
                time, period = map(int, " ".join(path.read_text() for path in paths).split())
                allowed += [time / period] * (time > 0)  # and so does -1.
    return min(allowed)
