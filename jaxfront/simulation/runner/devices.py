"""Sharding ranges of replicates over devices."""

import math
from collections.abc import Generator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxfront.data.errors import InputError, Parameter
from jaxfront.runtime.fork import require_usable_jax
from jaxfront.runtime.jax_scope import use_float64_scope
from jaxfront.runtime.parallel import map_on_threads
from jaxfront.simulation.runner.job import Job, JobResult
from jaxfront.simulation.runner.processes import gather_arrays, spans_processes
from jaxfront.simulation.runner.programs import compile_program
from jaxfront.simulation.runner.schedules import Schedule, choose_schedule, fit_schedule_to_memory

MAX_INLINE_ARRAY_SIZE = 2**13
"""Arrays up to this size travel faster with each call than through `device_put`. Chosen empirically."""


def validate_devices(devices: Any) -> tuple[Any, ...]:
    """Return the devices of all processes that share the run, from None (all), one device or a sequence."""
    require_usable_jax()
    selected = jax.devices() if devices is None else devices
    selected = tuple(selected) if isinstance(selected, Sequence) else (selected,)
    if not selected or not all(isinstance(device, jax.Device) for device in selected):
        raise InputError(
            Parameter("devices"), f" must be a list of JAX devices, such as jax.devices(), not {devices!r}."
        )
    counts = np.bincount([device.process_index for device in selected], minlength=jax.process_count())
    if counts[jax.process_index()] < len(selected) and np.ptp(counts):
        raise InputError(
            Parameter("devices"),
            " must all be local to this process, or include the same number from every process; the counts by "
            f"process are {counts.tolist()}.",
        )
    return selected


def select_local_devices(devices: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the `devices` of this process."""
    return tuple(device for device in devices if device.process_index == jax.process_index())


def plan_schedule(job: Job, replicate_count: int, devices: tuple[Any, ...], keep_records: bool) -> Schedule:
    """Return this process's schedule for a run of `replicate_count` on `devices`, and compile its program."""
    local_devices = select_local_devices(devices)
    mesh = _build_mesh(local_devices)
    return fit_schedule_to_memory(
        choose_schedule(job.cost, local_devices, replicate_count / len(devices)),
        local_devices,
        lambda schedule: compile_program(job.kernel, mesh, schedule, keep_records).call_bytes,
    )


def _build_mesh(local_devices: tuple[Any, ...]) -> Mesh:
    return Mesh(np.array(local_devices), ("replicates",))


def run_on_devices(
    job: Job, start: int, stop: int, devices: tuple[Any, ...], schedule: Schedule, keep_records: bool
) -> Generator[JobResult, None, None]:
    """Yield the results of consecutive ranges that cover [start, stop), the same on every process.

    Each call shards one range over this process's devices, with no communication inside the compiled program.
    """
    local_devices = select_local_devices(devices)
    is_distributed = spans_processes(devices)
    if is_distributed:  # the processes' shards interleave, so all must use the same lengths
        schedule = Schedule(*gather_arrays(np.array([schedule])).min(axis=0).tolist())
    batches_per_thread = math.ceil(stop / (schedule.batch_size * len(devices) * schedule.thread_count))
    shard_size = schedule.batch_size * (1 if keep_records else min(schedule.batches_per_call, batches_per_thread))
    first_shard = jax.process_index() * len(local_devices) if is_distributed else 0

    mesh = _build_mesh(local_devices)
    program = compile_program(job.kernel, mesh, schedule, keep_records)
    with use_float64_scope():
        replicated = NamedSharding(mesh, PartitionSpec())
        kernel = jax.tree.map(
            lambda leaf: jax.device_put(leaf, replicated) if np.size(leaf) > MAX_INLINE_ARRAY_SIZE else leaf, job.kernel
        )

    def run_local_shards(range_start: int) -> Any:
        shard_starts = range_start + shard_size * (first_shard + np.arange(len(local_devices)))
        bounds = np.column_stack([shard_starts, np.minimum(shard_starts + shard_size, stop)])
        with use_float64_scope():
            return jax.device_get(program.executable(kernel, bounds))

    range_starts = range(start, stop, shard_size * len(devices))
    local_outputs = map_on_threads(run_local_shards, range_starts, schedule.thread_count)
    for range_start, outputs in zip(range_starts, local_outputs, strict=True):
        shard_sums, shard_records = gather_arrays(outputs) if is_distributed else outputs
        count = min(range_starts.step, stop - range_start)
        sums = {name: shards.sum(axis=0, dtype=np.float64) for name, shards in shard_sums.items()}
        records = {name: np.concatenate(shards, axis=1)[:, :count] for name, shards in shard_records.items()}
        yield JobResult(range_start, range_start + count, sums, job.convert_records(records) if keep_records else {})
