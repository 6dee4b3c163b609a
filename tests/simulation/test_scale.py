"""Long sweeps: devices, processes, checkpoints and studies."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxfront as jf
from tests.oracles import make_figure_5_population, make_random_model, make_random_rows

REPLICATES = 600_001


@pytest.fixture(scope="module")
def expected_statistics():
    result = jf.sweep(*make_figure_5_population("a"), 3, REPLICATES)
    return [result.empirical.mean, result.known_covariance.std, result.empirical.below]


@pytest.fixture
def start_process(tmp_path):
    children = []

    def start_child(*arguments, rank=0, devices=1):
        environment = {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(devices),
            "JAX_COMPILATION_CACHE_DIR": os.environ["XDG_CACHE_HOME"],
        }
        command = [
            sys.executable,
            "-m",
            "tests.simulation.sweep_process",
            tmp_path / f"{rank}.npy",
            REPLICATES,
            *arguments,
        ]
        children.append(
            subprocess.Popen(list(map(str, command)), env=os.environ | environment, cwd=Path(__file__).parents[2])
        )
        return children[-1]

    yield start_child
    for child in children:
        child.kill()
        child.wait()


def start_process_pair(start_process, checkpoint):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return [start_process(checkpoint, port, rank, rank=rank) for rank in (0, 1)]


def wait_for_checkpoint(path, child):
    while not path.exists():
        assert child.poll() is None
        time.sleep(0.005)


def read_completed_count(path):
    with np.load(path) as file:
        return file["done"]


def test_three_devices_match_single_device(start_process, tmp_path, expected_statistics):
    assert start_process(devices=3).wait() == 0
    assert_allclose(np.load(tmp_path / "0.npy"), expected_statistics, rtol=1e-10)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_killed_sweep_resumes(start_process, tmp_path, expected_statistics, signal_number):
    child = start_process(path := tmp_path / "state")
    wait_for_checkpoint(path, child)
    child.send_signal(signal_number)
    assert child.wait() != 0
    assert 0 < read_completed_count(path) < REPLICATES
    result = jf.sweep(*make_figure_5_population("a"), 3, REPLICATES, checkpoint=path)
    assert_allclose(
        [result.empirical.mean, result.known_covariance.std, result.empirical.below], expected_statistics, rtol=1e-10
    )


def test_two_processes_resume_after_one_is_killed(start_process, tmp_path, expected_statistics):
    first, second = start_process_pair(start_process, path := tmp_path / "state")
    wait_for_checkpoint(path, first)
    second.kill()
    time.sleep(1)
    first.kill()
    assert 0 < read_completed_count(path) < REPLICATES
    assert [child.wait() for child in start_process_pair(start_process, path)] == [0, 0]
    for rank in (0, 1):
        assert_allclose(np.load(tmp_path / f"{rank}.npy"), expected_statistics, rtol=1e-10)


def test_two_processes_both_reject_different_settings_or_damaged_checkpoint(
    start_process, tmp_path, monkeypatch, capfd
):
    (path := tmp_path / "state").write_text("damaged")
    assert [child.wait() for child in start_process_pair(start_process, path)] == [1, 1]
    assert "Process 0 cannot use the checkpoint" in capfd.readouterr().err

    def start_with_rank_as_seed(*arguments, rank):
        monkeypatch.setenv("SEED", str(rank))
        return start_process(*arguments, rank=rank)

    assert [child.wait() for child in start_process_pair(start_with_rank_as_seed, "")] == [1, 1]
    assert capfd.readouterr().err.count("ValueError: The processes were given different settings") == 2


def test_checkpoint_with_other_settings_is_rejected_and_unchanged(tmp_path):
    population, sizes = make_figure_5_population("a")
    settings = {
        "population": population,
        "sizes": sizes,
        "lambdas": 3,
        "replicates": 300,
        "checkpoint": tmp_path / "state",
    }
    jf.sweep(**settings)
    saved = settings["checkpoint"].read_bytes()
    for change in (
        {"seed": 1},
        {"sizes": 31},
        {"lambdas": [0, 0.4, 1]},
        {"population": make_figure_5_population("b")[0]},
        {"replicates": 200},
    ):
        with pytest.raises(ValueError, match="left as it is"):
            jf.sweep(**settings | change)
        assert settings["checkpoint"].read_bytes() == saved
    settings["checkpoint"].write_bytes(saved[:200])
    with pytest.raises(ValueError, match="damaged"):
        jf.sweep(**settings)


def test_checkpoint_restores_kept_replicates(rng, tmp_path):
    population = jf.GaussianPopulation(*make_random_model(rng, 3))
    jf.sweep(population, 20, 4, 150, keep=True, checkpoint=tmp_path / "state")
    resumed, expected = (
        jf.sweep(population, 20, 4, 400, keep=True, checkpoint=path) for path in (tmp_path / "state", None)
    )
    assert_allclose(resumed.empirical.coef, expected.empirical.coef, rtol=1e-12)


def test_study_builds_one_table_without_recompiling(compilations):
    populations = {panel: make_figure_5_population(panel)[0] for panel in "ab"}
    expected = jf.sweep(populations["b"], (50, 30), 3, 500)
    compilations.clear()
    table = jf.study(populations, [20, (50, 30), 1000], 3, replicates=500).to_frame()
    assert not compilations
    assert len(table) == 2 * 3 * 2 * 3 * 2
    selected_rows = table.query("name == 'b' and total_size == 80 and estimator == 'empirical' and group == 1")
    assert_array_equal(selected_rows["mean"], expected.empirical.mean[:, 1])
    assert (selected_rows["size"] == 30).all()


def test_chunks_match_in_memory_fit_when_group_and_category_come_last(rng):
    X, y, groups = make_random_rows(rng, (300, 300, 150))
    order = np.argsort(groups == 2, kind="stable")
    frame = pd.DataFrame(X[order]).assign(town=np.append(rng.choice(["m", "n"], 700), ["a"] * 50))
    inputs = {"X": frame, "y": y[order], "sensitive_features": groups[order], "sample_weight": rng.uniform(1, 2, 750)}

    def read_chunks():
        return ({name: value[start : start + 150] for name, value in inputs.items()} for start in range(0, 900, 150))

    assert_allclose(jf.fit_frontier(read_chunks).loo_risks, jf.fit_frontier(**inputs).loo_risks, rtol=1e-9)
    assert_allclose(jf.confidence_band(read_chunks).upper, jf.confidence_band(**inputs).upper, rtol=5e-3)
    with pytest.raises(ValueError, match="read more than once"):
        jf.fit_frontier(read_chunks())
    exhausted_iterator = read_chunks()
    with pytest.raises(ValueError, match="750 rows on one pass and 0 on another"):
        jf.fit_frontier(lambda: exhausted_iterator)
