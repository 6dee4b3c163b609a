"""Commands as whole processes."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bench import inputs
from bench.timing import build_row, format_duration, make_process_runner, measure_median_seconds, measure_time_ratio

FRONTIER_SCRIPT = """
import sys, numpy as np, pandas as pd
from sklearn.linear_model import LinearRegression
table = pd.read_csv(sys.argv[1])
y, is_first = table.pop("y").to_numpy(), (table.pop("group") == "a").to_numpy()
X = pd.get_dummies(table, dtype=float).to_numpy()
for lam in np.linspace(0, 1, 101):
    sample_weight = np.where(is_first, lam / is_first.sum(), (1 - lam) / (~is_first).sum())
    errors = (y - LinearRegression().fit(X, y, sample_weight).predict(X)) ** 2
    print(errors[is_first].mean(), errors[~is_first].mean())
"""
COPY_SCRIPT = "import sys, pandas as pd; pd.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"


def write_csv(path, row_count):
    X, y, labels = inputs.make_rows(row_count, 6)
    table = pd.DataFrame(X.round(4)).add_prefix("x").assign(y=y.round(4), group=np.array(["a", "b"])[labels])
    table.assign(region=np.array(["north", "south", "east", "west"])[np.arange(row_count) % 4]).to_csv(
        path, index=False
    )


def measure_report_time(directory):
    """Return the row of a million rows of 20 columns, from CSV to report, beside the time that pandas reads them in."""
    X, y, labels = inputs.make_rows(1_000_000, 18)
    table = pa.table({f"x{j}": column.round(4) for j, column in enumerate(X.T)} | {"y": y.round(4), "group": labels})
    pyarrow.csv.write_csv(table, path := directory / "wide.csv", pyarrow.csv.WriteOptions(quoting_header="none"))
    arguments = "frontier", path, "--target", "y", "--group", "group", "--report", directory / "report.html"
    seconds, rival_seconds = measure_median_seconds(
        make_process_runner("-m", "jaxfront", *arguments),
        make_process_runner("-c", "import sys, pandas; pandas.read_csv(sys.argv[1])", path),
        rounds=3,
    )
    ratio, is_met = f"{seconds / rival_seconds:.2f}x as long", seconds <= 1.5 * rival_seconds + 1
    job, target = "frontier with its report, 1e6 x 20", "1.5x, plus 1 s"
    return build_row(
        job, format_duration(seconds), "pandas reads it", format_duration(rival_seconds), ratio, target, is_met
    )


def run():
    yield measure_time_ratio(
        "--help",
        make_process_runner("-m", "jaxfront", "--help"),
        "import jax",
        make_process_runner("-c", "import jax"),
        0.5,
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        small_path, large_path, model_path, output_path = (
            Path(temporary_directory, name) for name in ("small.csv", "large.csv", "model", "out.csv")
        )
        write_csv(small_path, 30_000)
        write_csv(large_path, 1_000_000)
        run_frontier = make_process_runner(
            "-m", "jaxfront", "frontier", small_path, "--target", "y", "--group", "group", "--save", model_path
        )
        yield measure_time_ratio(
            "frontier with its band, 30,000 rows",
            run_frontier,
            "pandas and scikit-learn",
            make_process_runner("-c", FRONTIER_SCRIPT, small_path),
            1.5,
            3,
        )
        yield measure_report_time(Path(temporary_directory))
        run_predict = make_process_runner("-m", "jaxfront", "predict", model_path, large_path, "--out", output_path)
        yield measure_time_ratio(
            "predict, 1e6 rows",
            run_predict,
            "pandas reads and writes",
            make_process_runner("-c", COPY_SCRIPT, large_path, output_path),
            1,
            3,
        )
