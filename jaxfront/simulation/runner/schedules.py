"""How a process divides its work: the one module that tells a CPU from an accelerator."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxfront.runtime.limits import count_usable_cores, get_memory_limit
from jaxfront.simulation.runner.job import ReplicateCost

ACCELERATOR_BATCH_SIZES = (2**7, 2**9, 2**11, 2**13, 2**15)
"""A larger batch uses an accelerator better, but a short run pays for a whole batch. Each size is a compilation."""
CPU_LANE_COUNTS = (104, 56, 24)
"""Odd multiples of a vector's eight lanes, since rows a power of two apart compete for the same cache lines."""
CPU_OPERATIONS_PER_CALL = 3e9
ACCELERATOR_OPERATIONS_PER_CALL = 3e11
"""Both aim at calls of a tenth of a second, which trades dispatch overhead against the delay of an interrupt."""
DEFAULT_ACCELERATOR_BYTES = 2**33
"""The memory assumed for an accelerator that does not report it."""
MEMORY_BUDGET_FRACTION = 0.5
"""The share of the memory for all calls in flight. The rest is for arguments, results and the caller's own arrays."""
MIN_CHECKED_BYTES = 8e7
"""Less than importing JAX takes, so calls within this total skip the query of the memory limit."""


class Schedule(NamedTuple):
    """How a process divides its work.

    Attributes:
        batch_size: The replicates that a device computes at once.
        batches_per_call: The maximum number of batches for each device in one call of the compiled program.
        thread_count: The calls in flight at once.
        reduce_each_batch: Whether statistics are summed across lanes in every batch, or once in a call. A CPU holds
            the sums of its few lanes in cache and reduces slowly. An accelerator would read and write those of
            thousands of lanes in every batch.
    """

    batch_size: int
    batches_per_call: int
    thread_count: int
    reduce_each_batch: bool


def choose_schedule(
    cost: ReplicateCost, local_devices: Sequence[Any], replicates_per_device: float = math.inf
) -> Schedule:
    """Return the schedule that `cost` suggests for this process's devices, which must be of one kind.

    A CPU's batch size does not depend on `replicates_per_device`, so that another count compiles nothing.
    """
    device = local_devices[0]
    is_cpu = device.platform == "cpu"
    if is_cpu:
        batch_size = _choose_cpu_batch_size(cost)
        operations_per_call = CPU_OPERATIONS_PER_CALL
        thread_count = max(1, count_usable_cores() // len(local_devices))
    else:
        batch_size = _choose_accelerator_batch_size(cost, _get_device_bytes(local_devices), replicates_per_device)
        operations_per_call = ACCELERATOR_OPERATIONS_PER_CALL
        thread_count = 2  # one call is dispatched while the other runs
    batches_per_call = max(1, int(operations_per_call / cost.operation_count / batch_size))
    return Schedule(batch_size, batches_per_call, thread_count, reduce_each_batch=not is_cpu)


def fit_schedule_to_memory(
    schedule: Schedule, local_devices: Sequence[Any], measure_bytes: Callable[[Schedule], int]
) -> Schedule:
    """Return `schedule`, with a smaller batch and then fewer threads if its calls in flight exceed the memory budget.

    `measure_bytes` compiles a schedule's program and returns what one call allocates on a device. It is called once
    if `schedule` fits.

    Raises:
        ValueError: If a single replicate exceeds a device's memory.
    """
    call_bytes = measure_bytes(schedule)
    if call_bytes * schedule.thread_count < MIN_CHECKED_BYTES:
        return schedule
    device_bytes = _get_device_bytes(local_devices)
    budget = MEMORY_BUDGET_FRACTION * device_bytes
    while call_bytes * schedule.thread_count > budget and schedule.batch_size > 1:
        batch_limit = schedule.batch_size * budget / (call_bytes * schedule.thread_count)
        schedule = schedule._replace(batch_size=_floor_to_power_of_two(batch_limit))
        call_bytes = measure_bytes(schedule)
    if call_bytes > device_bytes:
        raise ValueError(
            f"The compiled program needs {call_bytes / 1e9:,.1f} GB for one replicate, and a device has "
            f"{device_bytes / 1e9:,.1f} GB. Use smaller sizes or fewer grid points, or replace a vmap in your function "
            "with jax.lax.map."
        )
    return schedule._replace(thread_count=max(1, min(schedule.thread_count, int(budget / max(call_bytes, 1)))))


def _get_device_bytes(local_devices: Sequence[Any]) -> float:
    """Return the memory of one of `local_devices`. CPU devices share the process's."""
    if local_devices[0].platform == "cpu":
        return get_memory_limit() / len(local_devices)
    return (local_devices[0].memory_stats() or {}).get("bytes_limit", DEFAULT_ACCELERATOR_BYTES)


def _choose_cpu_batch_size(cost: ReplicateCost) -> int:
    """Return a batch size whose floats stay in cache. The limits on the floats were chosen empirically."""
    min_lane_count = CPU_LANE_COUNTS[-1]
    if cost.is_vectorized and min_lane_count * cost.float_count <= 2**22:
        return next((count for count in CPU_LANE_COUNTS if count * cost.float_count <= 2**19), min_lane_count)
    return 1 if cost.runs_alone else min(8, _floor_to_power_of_two(2**20 / cost.float_count))


def _choose_accelerator_batch_size(cost: ReplicateCost, device_bytes: float, replicate_count: float) -> int:
    """Return the smallest batch size that covers `replicate_count`, within an eighth of `device_bytes` in float64."""
    batch_limit = device_bytes // 64 / (cost.float_count + cost.factorization_float_count)
    batch_size = next(
        (size for size in ACCELERATOR_BATCH_SIZES if size >= replicate_count), ACCELERATOR_BATCH_SIZES[-1]
    )
    return min(batch_size, _floor_to_power_of_two(batch_limit))


def _floor_to_power_of_two(limit: float) -> int:
    return 2 ** max(0, int(math.log2(limit)))
