"""The runner's entry point: resume from a checkpoint, then merge ranges of replicates until all are done."""

import contextlib
import functools
from typing import Any

import jax
import numpy as np

from jaxfront.runtime.atomic import FilePath
from jaxfront.simulation.runner.checkpoints import Checkpoint
from jaxfront.simulation.runner.devices import plan_schedule, run_on_devices, select_local_devices, validate_devices
from jaxfront.simulation.runner.job import Job, JobResult, ReplicateSums
from jaxfront.simulation.runner.processes import broadcast_from_leader, require_same_run, spans_processes
from jaxfront.simulation.runner.progress import open_progress_bar


def run_job(
    job: Job,
    replicate_count: int,
    *,
    devices: Any = None,
    keep_records: bool = False,
    checkpoint_path: FilePath | None = None,
) -> JobResult:
    """Run the replicates with indices in [0, replicate_count).

    Args:
        job: What to compute.
        replicate_count: A positive number of replicates.
        devices: The JAX devices to shard over. By default all, on every process.
        keep_records: Whether to keep every replicate's records, in float64. Otherwise memory use is constant.
        checkpoint_path: A file to resume from and to save to. Only process 0 accesses it.

    Returns:
        The sums of the statistics and any records, the same on every process.

    Raises:
        ValueError: If `devices` is invalid, the checkpoint is from another run, the processes' runs differ, or one
            replicate exceeds a device's memory.
    """
    devices = validate_devices(devices)
    is_distributed = spans_processes(devices)
    if is_distributed or checkpoint_path is not None:
        identity = job.build_identity()
        run_settings = {"keep": keep_records, "checkpoint": checkpoint_path is not None}
        identity = identity._replace(settings=identity.settings | run_settings)
    if is_distributed:
        require_same_run(identity, replicate_count)

    schedule = plan_schedule(job, replicate_count, devices, keep_records)
    total = JobResult(0, 0, {}, {})
    writer = None
    if checkpoint_path is not None:
        (probe,) = run_on_devices(job, 0, 1, devices, schedule, keep_records)
        checkpoint = Checkpoint(checkpoint_path, identity, probe.sums[job.probe_statistic], job.probe_tolerance)
        total = _resume_run(checkpoint, _allocate_result(probe, replicate_count), replicate_count, is_distributed)
        if not is_distributed or jax.process_index() == 0:
            writer = checkpoint

    results = run_on_devices(job, total.stop, replicate_count, devices, schedule, keep_records)
    with contextlib.closing(results), open_progress_bar(replicate_count) as update_progress:
        for result in results:
            total = _append_result(total if total.sums else _allocate_result(result, replicate_count), result)
            if writer:
                writer.write_if_due(total, is_final=total.stop == replicate_count)
            update_progress(total.stop)
    return total


def run_pilot(
    job: Job, pilot_count: int, replicate_count: int, *, devices: Any = None, keep_records: bool = False
) -> ReplicateSums:
    """Return the sums over the first `pilot_count` replicates, from which a client can set its kernel's leaves.

    The other arguments are those of the `run_job` call that follows, whose compiled program the pilot shares. Every
    process runs the whole pilot, since they have not yet checked that their jobs agree.
    """
    devices = validate_devices(devices)
    schedule = plan_schedule(job, replicate_count, devices, keep_records)
    results = run_on_devices(job, 0, pilot_count, select_local_devices(devices), schedule, keep_records)
    return functools.reduce(_add_sums, (result.sums for result in results))


def _add_sums(first: ReplicateSums, second: ReplicateSums) -> ReplicateSums:
    with np.errstate(all="ignore"):  # infinities of both signs give NaN, which the client reports
        return {name: first[name] + second[name] for name in first}


def _allocate_result(template: JobResult, replicate_count: int) -> JobResult:
    """Return an empty result with the names and shapes of `template`, and capacity for `replicate_count` records."""
    sums = {name: np.zeros_like(array) for name, array in template.sums.items()}
    records = {
        name: np.zeros((len(array), replicate_count, *array.shape[2:])) for name, array in template.records.items()
    }
    return JobResult(0, 0, sums, records)


def _append_result(total: JobResult, result: JobResult) -> JobResult:
    """Return `total` extended by the next range, `result`. Its records are written in place."""
    for name, array in result.records.items():
        total.records[name][:, result.start : result.stop] = array
    return total._replace(stop=result.stop, sums=_add_sums(total.sums, result.sums))


def _resume_run(checkpoint: Checkpoint, empty: JobResult, replicate_count: int, is_distributed: bool) -> JobResult:
    """Return `empty` extended by whatever `checkpoint` holds, on every process."""

    def read_checkpoint() -> JobResult:
        saved = checkpoint.read(replicate_count)
        return empty if saved is None else _append_result(empty, saved)

    if not is_distributed:
        return read_checkpoint()
    total = broadcast_from_leader(read_checkpoint, empty)
    return total._replace(start=0, stop=int(total.stop))  # the broadcast turns integers into arrays
