"""Every public function and command on a wide range of shapes, beside what a user would write.

Each module's `generate_jobs` yields a name, a function that runs jaxfront, and a function that runs the rival.
"""

import itertools
import os

from bench.shapes import commands, core, frontier, parity, simulation
from bench.timing import format_duration, measure_median_seconds, measure_peak_bytes, measure_seconds


def run():
    """Yield a row for each job whose name contains the environment variable ONLY."""
    for name, run_jaxfront, run_rival in itertools.chain(
        *(module.generate_jobs() for module in (frontier, parity, simulation, core, commands))
    ):
        if os.environ.get("ONLY", "") in name:
            first_seconds, (jaxfront_seconds, rival_seconds) = (
                measure_seconds(run_jaxfront),
                measure_median_seconds(run_jaxfront, run_rival, rounds=1),
            )
            memory = f"{measure_peak_bytes(run_jaxfront) / 1e6:.0f} MB"
            yield {
                "job": name,
                "first call": format_duration(first_seconds),
                "warm": format_duration(jaxfront_seconds),
                "rival": format_duration(rival_seconds),
                "times faster": f"{rival_seconds / jaxfront_seconds:.1f}",
                "NumPy memory": memory,
            }
