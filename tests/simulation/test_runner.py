"""The runner on a job unrelated to regression: powers of the replicate index, whose sums have closed forms."""

import dataclasses
import json
from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_array_equal

from jaxfront.simulation.runner import devices, schedules
from jaxfront.simulation.runner.job import BinIndices, Job, ReplicateCost, RunIdentity
from jaxfront.simulation.runner.loop import run_job, run_pilot
from jaxfront.simulation.runner.schedules import choose_schedule, fit_schedule_to_memory

COST = ReplicateCost(float_count=10, factorization_float_count=0, operation_count=1e7, is_vectorized=True)
"""On a CPU, batches of 104 and two batches per call, so that a run of 1,009 has several calls and a partial batch."""


def compute_powers(scale, indices):
    values = scale * indices
    statistics = {"powers": [values, values**2, values**3], "odd": [indices % 2 == 1]}
    return statistics, {"pairs": [jnp.stack([values, -values])]}


def make_job(scale=1.0):
    build_identity = Mock(return_value=RunIdentity({"job": "powers"}, np.ones((2, 1))))
    return Job(Partial(compute_powers, np.float64(scale)), COST, build_identity, "powers", 1e-8)


def assert_exact_sums(result, count):
    first_power_sum = count * (count - 1) // 2
    expected = [first_power_sum, first_power_sum * (2 * count - 1) // 3, first_power_sum**2]
    assert_array_equal(result.sums["powers"], expected)
    assert_array_equal(result.sums["odd"], [count // 2])


@pytest.mark.parametrize("keep_records", [False, True])
@pytest.mark.parametrize("count", [1, 104, 1009])
def test_sums_are_exact(count, keep_records):
    job = make_job()
    result = run_job(job, count, keep_records=keep_records)
    assert_exact_sums(result, count)
    assert bool(result.records) == keep_records
    job.build_identity.assert_not_called()


def test_non_finite_values_past_the_last_index_are_masked():
    job = dataclasses.replace(make_job(), kernel=Partial(lambda indices: ({"roots": [jnp.sqrt(1.0 - indices)]}, {})))
    assert_array_equal(run_job(job, 2).sums["roots"], [1])


def test_records_are_converted_batch_by_batch_and_kept_in_order():
    batch_lengths = []

    def convert_records(records):
        batch_lengths.append(records["pairs"].shape[1])
        return {"differences": records["pairs"][..., 0] - records["pairs"][..., 1]}

    job = dataclasses.replace(make_job(), convert_records=convert_records)
    result = run_job(job, 250, devices=jax.devices("cpu")[0], keep_records=True)
    assert list(result.records) == ["differences"]
    assert_array_equal(result.records["differences"], [2 * np.arange(250)])
    assert batch_lengths == [104, 104, 42]


def test_checkpoint_resumes_without_recomputing(tmp_path):
    options = {"keep_records": True, "checkpoint_path": tmp_path / "state"}
    job = make_job()
    run_job(job, 150, **options)
    job.build_identity.assert_called_once()
    assert_exact_sums(run_job(job, 1009, **options), 1009)
    assert_exact_sums(run_job(job, 1009, **options), 1009)
    # The scale does not change replicate 0, so the checkpoint accepts it, and it marks the new replicates.
    records = run_job(make_job(scale=2), 1100, **options).records["pairs"]
    assert_array_equal(records[0, :, 0], np.append(np.arange(1009), 2 * np.arange(1009, 1100)))


def test_checkpoint_rejects_changed_kernel(tmp_path):
    run_job(make_job(), 10, checkpoint_path=tmp_path / "state")
    shifted = dataclasses.replace(make_job(), kernel=Partial(lambda indices: compute_powers(1.0, indices + 1)))
    with pytest.raises(ValueError, match="other settings: draws"):
        run_job(shifted, 20, checkpoint_path=tmp_path / "state")


def test_checkpoint_of_older_format_is_rejected(tmp_path):
    path = tmp_path / "state.npz"
    settings = json.dumps({"format": "jaxfront checkpoint 2", "job": "powers", "keep": False, "checkpoint": True})
    np.savez(path, np.zeros(3), settings=settings, fingerprint=np.ones((2, 1)), probe=np.zeros(3), done=5)
    with pytest.raises(ValueError, match=r"other settings: format\. It was left as it is"):
        run_job(make_job(), 10, checkpoint_path=path)


def test_new_kernel_leaves_and_counts_do_not_recompile(compilations):
    run_job(make_job(), 10)
    compilations.clear()
    run_job(make_job(scale=3), 5000)
    assert not compilations


@pytest.mark.parametrize(
    ("platform", "cost", "expected_batch_size"),
    [
        ("cpu", ReplicateCost(5000, 0, 1, True), 104),
        ("cpu", ReplicateCost(9000, 0, 1, True), 56),
        ("cpu", ReplicateCost(100_000, 1, 1, True), 24),
        ("cpu", ReplicateCost(200_000, 0, 1, True), 4),
        ("cpu", ReplicateCost(5000, 0, 1, False), 8),
        ("cpu", ReplicateCost(5000, 0, 1, False, runs_alone=True), 1),
        ("gpu", ReplicateCost(100, 0, 1, True), 2**15),
        ("gpu", ReplicateCost(2**19, 2**19, 1, True), 2**10),
    ],
)
def test_batch_size_follows_cost(platform, cost, expected_batch_size):
    device = Mock(platform=platform, memory_stats=lambda: {"bytes_limit": 2**36})
    assert choose_schedule(cost, [device]).batch_size == expected_batch_size


def make_stub_accelerator(bytes_limit=2**36):
    return Mock(platform="gpu", memory_stats=lambda: {"bytes_limit": bytes_limit})


def test_accelerator_batch_follows_replicate_count_and_cpu_batch_does_not():
    counts = [2, 100, 128, 129, 1000, 10_000, 10**6]
    accelerator, cpu = (
        [choose_schedule(COST, [device], count) for count in counts]
        for device in (make_stub_accelerator(), Mock(platform="cpu"))
    )
    assert [schedule.batch_size for schedule in accelerator] == [128, 128, 128, 512, 2048, 2**15, 2**15]
    assert len(set(cpu)) == 1
    assert accelerator[0].reduce_each_batch
    assert not cpu[0].reduce_each_batch


@pytest.mark.parametrize(
    ("replicate_bytes", "expected_batch_sizes", "expected_thread_count"),
    [(2**19, [2**15], 2), (2**19 + 1, [2**15, 2**14], 2), (2**24, [2**15, 2**10], 2), (2**35, [2**15, 1], 1)],
)
def test_batch_shrinks_to_the_compiled_memory(replicate_bytes, expected_batch_sizes, expected_thread_count):
    stub_devices = [make_stub_accelerator()]
    measure_bytes = Mock(side_effect=lambda schedule: schedule.batch_size * replicate_bytes)
    schedule = fit_schedule_to_memory(choose_schedule(COST, stub_devices), stub_devices, measure_bytes)
    assert [call.args[0].batch_size for call in measure_bytes.call_args_list] == expected_batch_sizes
    assert (schedule.batch_size, schedule.thread_count) == (expected_batch_sizes[-1], expected_thread_count)


def test_replicate_beyond_the_device_memory_is_refused():
    stub_devices = [make_stub_accelerator(10**10)]
    with pytest.raises(ValueError, match=r"needs 20\.0 GB for one replicate, and a device has 10\.0 GB"):
        fit_schedule_to_memory(choose_schedule(COST, stub_devices), stub_devices, lambda item: item.batch_size * 2e10)


def test_cpu_batch_shrinks_when_the_cost_understates_the_memory(monkeypatch):
    def compute_last_partial_sum(indices):  # 1.6 MB for each replicate
        return {"totals": [jnp.cumsum(jnp.arange(200_000.0)[:, None] + indices, axis=0).max(axis=0)]}, {}

    job = dataclasses.replace(make_job(), kernel=Partial(compute_last_partial_sum))
    cpu = tuple(jax.devices("cpu")[:1])
    monkeypatch.setattr(schedules, "get_memory_limit", lambda: 1e8)
    assert devices.plan_schedule(job, 10, cpu, False).batch_size < 32
    assert_array_equal(run_job(job, 10, devices=cpu).sums["totals"], [10 * 199_999 * 100_000 + 45 * 200_000])


def compute_remainders(indices):
    bins = [BinIndices(jnp.stack([indices % 7, indices % 3]), 7)]
    return compute_powers(1.0, indices)[0] | {"remainders": bins}, {}


@pytest.mark.parametrize(("keep_records", "reduce_each_batch"), [(False, False), (False, True), (True, False)])
def test_histograms_and_sums_are_exact_on_every_schedule(monkeypatch, keep_records, reduce_each_batch):
    monkeypatch.setattr(devices, "choose_schedule", lambda *_: schedules.Schedule(32, 3, 2, reduce_each_batch))
    job = dataclasses.replace(make_job(), kernel=Partial(compute_remainders))
    result = run_job(job, 1009, keep_records=keep_records)
    assert_exact_sums(result, 1009)
    expected = [np.bincount(np.arange(1009) % divisor, minlength=7) for divisor in (7, 3)]
    assert_array_equal(result.sums["remainders"], [expected])


def test_pilot_and_checkpoint_probe_share_the_program_of_the_run(monkeypatch, compilations, tmp_path):
    def choose_accelerator_schedule(cost, _, replicate_count):
        return choose_schedule(cost, [make_stub_accelerator()], replicate_count)

    monkeypatch.setattr(devices, "choose_schedule", choose_accelerator_schedule)
    assert run_pilot(make_job(), 16, 1009)["odd"] == 8
    compilations.clear()
    assert_exact_sums(run_job(make_job(), 1009, checkpoint_path=tmp_path / "state"), 1009)
    assert not compilations
