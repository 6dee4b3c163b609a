"""Measurements of time, memory and compilations, and the table rows that report them."""

import os
import subprocess
import sys
import time
import tracemalloc

import numpy as np


def measure_seconds(function):
    """Return the wall time of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_seconds(*functions, rounds=5):
    """Return each function's median warm time in seconds. Rounds interleave them, so that noise affects all alike."""
    call_counts = []
    for function in functions:
        first_seconds = measure_seconds(function)
        call_counts.append(int(np.clip(0.1 / first_seconds, 1, 2000)))
    times = [
        [
            np.median([measure_seconds(function) for _ in range(call_count)])
            for function, call_count in zip(functions, call_counts, strict=True)
        ]
        for _ in range(rounds)
    ]
    return np.median(times, axis=0)


def format_duration(value):
    """Return `value` seconds as text, in s, ms or µs."""
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{value * scale:.3g} {unit}"


def build_row(job, jaxfront_value, rival_name, rival_value, ratio, target, is_met):
    """Return a table row by heading. `is_met` says whether `target` is met, or is None if there is none."""
    verdict = "" if is_met is None else "met" if is_met else "MISSED"
    return {
        "job": job,
        "jaxfront": jaxfront_value,
        "rival": rival_name,
        "its figure": rival_value,
        "ratio": ratio,
        "target": target,
        "": verdict,
    }


def measure_speedup(job, run_jaxfront, rival_name, run_rival, target, rounds=5):
    """Return the row of a job that should be at least `target` times faster than its rival."""
    jaxfront_seconds, rival_seconds = measure_median_seconds(run_jaxfront, run_rival, rounds=rounds)
    return build_row(
        job,
        format_duration(jaxfront_seconds),
        rival_name,
        format_duration(rival_seconds),
        f"{rival_seconds / jaxfront_seconds:.1f}x faster",
        f"{target}x",
        rival_seconds / jaxfront_seconds >= target,
    )


def measure_time_ratio(job, run_jaxfront, rival_name, run_rival, target, rounds=5):
    """Return the row of a job that may take at most `target` times as long as its rival."""
    jaxfront_seconds, rival_seconds = measure_median_seconds(run_jaxfront, run_rival, rounds=rounds)
    return build_row(
        job,
        format_duration(jaxfront_seconds),
        rival_name,
        format_duration(rival_seconds),
        f"{jaxfront_seconds / rival_seconds:.2f}x as long",
        f"at most {target}x",
        jaxfront_seconds / rival_seconds <= target,
    )


def measure_peak_bytes(function):
    """Return the peak number of bytes that NumPy and Python allocate during a call of `function`."""
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def make_process_runner(*arguments):
    """Return a function that runs Python with `arguments` in a new process, and returns its peak resident bytes."""

    def run_process():
        child = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        assert not child.returncode, f"{arguments} failed"
        return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    return run_process


def count_compilations(function):
    """Return the number of programs that XLA compiles during a call of `function`."""
    import jax

    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    function()
    return sum(event.endswith("backend_compile_duration") for event in events)


def check_no_compilation(job, function):
    """Return the row of a job that should compile nothing."""
    count = count_compilations(function)
    return build_row(job, f"{count} compilations", "", "", "", "none", count == 0)
