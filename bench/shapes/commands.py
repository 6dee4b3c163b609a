"""Commands as whole processes, beside a script of pandas with NumPy or scikit-learn."""

import tempfile
from pathlib import Path

from bench.cli import COPY_SCRIPT, FRONTIER_SCRIPT, write_csv
from bench.timing import make_process_runner

READ_SCRIPT = """
import sys, numpy as np, pandas as pd
table = pd.read_csv(sys.argv[1])
y, labels = table.pop("y").to_numpy(), pd.factorize(table.pop("group"))[0]
"""
REPAIR_SCRIPT = (
    READ_SCRIPT
    + """
from scipy.stats import ks_2samp
from bench.numpy_repair import repair_with_numpy
repaired = repair_with_numpy(y, labels)
print(ks_2samp(repaired[labels == 0], repaired[labels == 1], method="asymp"))
"""
)
SWEEP_SCRIPT = (
    READ_SCRIPT
    + """
from bench.inputs import make_lambda_grid
from bench.numpy_sweeps import *
rows = np.column_stack([np.ones(len(y)), pd.get_dummies(table, drop_first=True, dtype=float), y])
tables = [rows[labels == k] for k in (0, 1)]
joint = np.array([group_rows.T @ group_rows / len(group_rows) for group_rows in tables])
for size in map(int, sys.argv[3:]):
    draw = make_resampler(tables, size)
    print(run_sweep(joint, draw, solve_path, make_lambda_grid(51), int(sys.argv[2]), 64)[0][0, 25])
"""
)


def generate_jobs():
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_path, model_path, output_path = (
            Path(temporary_directory, name) for name in ("rows.csv", "model", "out.csv")
        )

        def make_command_runner(name, *flags):
            return make_process_runner("-m", "jaxfront", name, *flags)

        for row_count in (1000, 300_000):
            write_csv(input_path, row_count)
            regression_arguments, shape = (input_path, "--target", "y", "--group", "group"), f"{row_count:,} rows"
            yield (
                f"jaxfront frontier, {shape}",
                make_command_runner("frontier", *regression_arguments, "--save", model_path),
                make_process_runner("-c", FRONTIER_SCRIPT, input_path),
            )
            yield (
                f"jaxfront predict (rival: reading and writing), {shape}",
                make_command_runner("predict", model_path, input_path, "--out", output_path),
                make_process_runner("-c", COPY_SCRIPT, input_path, output_path),
            )
            yield (
                f"jaxfront parity, {shape}",
                make_command_runner("parity", input_path, "--score", "y", "--group", "group"),
                make_process_runner("-c", REPAIR_SCRIPT, input_path),
            )
        for replicates in (10_000, 200_000):
            yield (
                f"jaxfront sweep, {shape}, {replicates:,} replicates",
                make_command_runner("sweep", *regression_arguments, "--sizes", 100, "--replicates", replicates),
                make_process_runner("-c", SWEEP_SCRIPT, input_path, replicates, 100),
            )
        yield (
            f"jaxfront allocate (rival: sweeps at 9 sizes), {shape}",
            make_command_runner("allocate", *regression_arguments, "--budget", 500),
            make_process_runner("-c", SWEEP_SCRIPT, input_path, 2048, *range(50, 500, 50)),
        )
