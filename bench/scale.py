"""Long sweeps, several processes, and a file larger than the memory used to read it."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from bench.timing import build_row, format_duration, make_process_runner

SWEEP_SCRIPT = """
import sys, time, os
replicates, checkpoint, processes, rank, port = int(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:6])
if port:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
import jax
if processes > 1:
    address = f"127.0.0.1:{port}"
    local = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
    jax.distributed.initialize(address, processes, rank, **local)
import jaxfront as jf, resource
from bench import inputs
population = jf.GaussianPopulation(*inputs.make_model(12))
jf.sweep(population, 30, 50, 1000)
start_time = time.perf_counter()
jf.sweep(population, 30, 50, replicates, checkpoint=checkpoint or None)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""


def measure_sweep(replicates, checkpoint="", processes=1, pinned=False):
    """Return the warm time in seconds and the peak resident bytes of a sweep, as maxima over `processes`."""
    with socket.create_server(("127.0.0.1", 0)) as port_probe:
        port = port_probe.getsockname()[1] * pinned
    commands = (
        [sys.executable, "-c", SWEEP_SCRIPT, *map(str, (replicates, checkpoint, processes, rank, port))]
        for rank in range(processes)
    )
    children = [
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | {"JAX_PLATFORMS": "cpu"})
        for command in commands
    ]
    return np.max([[float(field) for field in child.communicate()[0].split()[-2:]] for child in children], axis=0)


def measure_parquet_frontier(path, row_count):
    """Write `row_count` rows to `path`, and return the seconds and peak resident bytes of `jaxfront frontier`."""
    rng = np.random.default_rng(0)
    schema = pa.schema([*((f"x{j}", pa.float64()) for j in range(20)), ("g", pa.string()), ("y", pa.float64())])
    with ParquetWriter(path, schema) as writer:
        for start in range(0, row_count, 100_000):
            x, is_second = rng.random((20, 100_000)), np.arange(start, start + 100_000) % 3 == 0
            y = x[0] * (2 - is_second) + x[1] + rng.random(100_000)
            writer.write_batch(pa.record_batch([*x, np.where(is_second, "b", "a"), y], schema=schema))
    start_time = time.perf_counter()
    peak_bytes = make_process_runner("-m", "jaxfront", "frontier", path, "--target", "y", "--group", "g")()
    return time.perf_counter() - start_time, peak_bytes


def run():
    with tempfile.TemporaryDirectory() as temporary_directory:
        short_run, long_run = np.median([measure_sweep(100_000) for _ in range(3)], axis=0), measure_sweep(10_000_000)
        memory_ratio, time_ratio = long_run[1] / short_run[1], long_run[0] / short_run[0] / 100
        yield build_row(
            "1e7 replicates, d 12: peak memory",
            f"{long_run[1] / 1e6:.0f} MB",
            "1e5",
            f"{short_run[1] / 1e6:.0f} MB",
            f"{memory_ratio:.2f}x",
            "at most 1.2x",
            memory_ratio <= 1.2,
        )
        yield build_row(
            "time a replicate",
            format_duration(long_run[0] / 1e7),
            "1e5",
            format_duration(short_run[0] / 1e5),
            f"{time_ratio:.2f}x",
            "no higher",
            time_ratio <= 1,
        )
        checkpointed_seconds = measure_sweep(10_000_000, Path(temporary_directory, "state"))[0]
        yield build_row(
            "the same with checkpoints",
            format_duration(checkpointed_seconds),
            "without",
            format_duration(long_run[0]),
            f"{checkpointed_seconds / long_run[0] - 1:+.1%}",
            "at most 3%",
            checkpointed_seconds <= 1.03 * long_run[0],
        )
        one_process_seconds, two_process_seconds = (
            measure_sweep(1_000_000, processes=count, pinned=True)[0] for count in (1, 2)
        )
        yield build_row(
            "two processes, one core each",
            format_duration(two_process_seconds),
            "one, on one core",
            format_duration(one_process_seconds),
            f"{one_process_seconds / two_process_seconds:.2f}x faster",
            "1.7x",
            one_process_seconds / two_process_seconds >= 1.7,
        )
        small_run, large_run = (
            measure_parquet_frontier(Path(temporary_directory, "rows.parquet"), row_count)
            for row_count in (2_000_000, 20_000_000)
        )
        yield build_row(
            "frontier on Parquet, 2e7 x 20: peak memory",
            f"{large_run[1] / 1e6:.0f} MB",
            "2e6 rows",
            f"{small_run[1] / 1e6:.0f} MB",
            "",
            "under 1.5 GB",
            large_run[1] < 1.5e9,
        )
        yield build_row(
            "its time",
            format_duration(large_run[0]),
            "2e6 rows",
            format_duration(small_run[0]),
            f"{large_run[0] / small_run[0]:.1f}x",
            "at most 12x",
            large_run[0] <= 12 * small_run[0],
        )
