"""Commands as processes: signals, the compilation cache, and the JSON that scripts read."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

REGRESSION_ARGUMENTS = "in.csv --target pay --group sex"
LAUNCHER = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
from jaxfront.cli.app import main
main()
"""


def start_command(arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", LAUNCHER, *arguments.split()],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("pattern", ["temporary/*/decoded.csv", ".*.part"])
def test_signal_leaves_no_file(run_command, table, tmp_path, signal_number, pattern):
    table.to_csv("in.csv", index=False)
    run_command("frontier", REGRESSION_ARGUMENTS, "--save model")
    header, rows = Path("in.csv").read_text("utf-8").split("\n", 1)
    Path("in.csv").write_text(f"{header}\n{rows * 1500}", "cp1252")
    (temporary_directory := tmp_path / "temporary").mkdir()
    child = start_command("predict model in.csv --out out.csv.gz --encoding cp1252", TMPDIR=str(temporary_directory))
    has_file = False
    while not has_file:
        assert child.poll() is None
        time.sleep(0.002)
        has_file = any(temporary_directory.iterdir()) and any(tmp_path.glob(pattern))
    child.send_signal(signal_number)
    assert (child.communicate()[1], child.returncode) == ("", 128 + signal_number)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["in.csv", "model", "temporary"]


def test_truncated_cache_entry_is_replaced_without_warning(run_command, table, tmp_path, monkeypatch):
    table.to_csv("in.csv", index=False)
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)

    def run_parity():
        child = start_command("parity in.csv --score pay --group sex", XDG_CACHE_HOME=str(tmp_path))
        assert (child.communicate()[1], child.returncode) == ("", 0)
        return list(tmp_path.glob("jaxfront/compiled/*-cache"))

    for entry in run_parity():
        entry.write_bytes(entry.read_bytes()[:100])
    assert min(entry.stat().st_size for entry in run_parity()) > 100
    assert list(tmp_path.glob("jaxfront/compiled/*-atime")), "JAX records access times only for a bounded cache"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a directory that even root cannot write to")
def test_unwritable_output_is_rejected_before_any_is_replaced(run_command, table):
    table.to_csv("in.csv", index=False)
    Path("report.html").write_text("old")
    error = run_command("frontier", REGRESSION_ARGUMENTS, "--report report.html --save /proc/model", fails=True)
    assert "Cannot write /proc/model" in error
    assert (".part" in error, Path("report.html").read_text()) == (False, "old")


@pytest.mark.parametrize("arguments", [f"frontier {REGRESSION_ARGUMENTS}", "parity in.csv --score pay --group sex"])
@pytest.mark.parametrize("flag", ["--save", "--report"])
def test_save_and_report_reject_group_under_five_rows(run_command, table, arguments, flag):
    table.assign(sex=["x"] * 4 + [*table.sex[4:]]).to_csv("in.csv", index=False)
    assert "Group 'x' has 4 rows" in run_command(arguments, flag, "out", fails=True)
    assert not Path("out").exists()


def test_rare_category_is_predicted_and_never_printed(run_command, table):
    table.assign(town=["Hamlet", "HAMLET", *table.town[2:]]).to_csv("in.csv", index=False)
    printed = run_command("frontier", REGRESSION_ARGUMENTS, "--save model --report report.html")
    assert "too few rows (1)" in printed
    assert "hamlet" not in (printed + Path("report.html").read_text("utf-8")).lower()
    run_command("predict model in.csv --out out.csv")
    assert pd.read_csv("out.csv").prediction.notna().all()
    assert "too few rows" not in run_command("frontier", REGRESSION_ARGUMENTS, "--min-frequency 1")


def list_keys(node, prefix=""):
    if isinstance(node, list) and node:
        return list_keys(node[0], prefix)
    items = node.items() if isinstance(node, dict) else ()
    return {key for name, value in items for key in (prefix + name, *list_keys(value, f"{prefix}{name}."))}


@pytest.mark.parametrize(
    "arguments",
    [
        f"frontier {REGRESSION_ARGUMENTS} --incumbent x",
        "parity in.csv --score pay --group sex",
        f"sweep {REGRESSION_ARGUMENTS} --features age --sizes 30 --lambdas 3 --replicates 500",
        f"allocate {REGRESSION_ARGUMENTS} --features age --budget 90",
    ],
)
def test_json_keeps_every_released_key(run_command, table, arguments):
    table.to_csv("in.csv", index=False)
    released_keys = json.loads(Path(__file__).with_name("released_json_keys.json").read_text())[arguments.split()[0]]
    assert set(released_keys) <= list_keys(run_command(arguments, "--json"))
