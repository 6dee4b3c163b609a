"""The cores and memory that this process may use."""

import functools
import math
import os


@functools.cache
def _read_container_limits() -> tuple[float, float]:
    """Return the cores and bytes that the enclosing control groups allow, each infinite if unlimited."""
    try:
        import proclimits
    except ImportError:  # GPU images run the source tree without installing its dependencies
        return math.inf, math.inf
    budget = proclimits.get_memory_budget()
    return proclimits.get_cpu_limit() or math.inf, budget.limit if budget else math.inf


def count_usable_cores() -> int:
    """Return the number of cores that the affinity mask and any CPU quota allow."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(core_count, _read_container_limits()[0]))


def get_memory_limit() -> float:
    """Return the bytes that this process may use."""
    import psutil

    limit = min(psutil.virtual_memory().total, _read_container_limits()[1])
    if hasattr(psutil, "RLIMIT_AS") and (address_space := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limit = min(limit, address_space)
    return limit


def require_memory(float_count: float, subject: str, remedy: str) -> None:
    """Raise `ValueError` if `float_count` float64 values exceed 80% of the memory that this process may use."""
    if float_count < 1e7:
        return
    limit = get_memory_limit()
    if 8 * float_count > 0.8 * limit:
        raise ValueError(
            f"{subject} needs about {8e-9 * float_count:,.1f} GB, and there is {limit / 1e9:,.1f} GB. {remedy}"
        )
