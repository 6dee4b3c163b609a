"""Run each job beside its rival, and print a table of ratios."""

import argparse
import importlib
import platform
from importlib.metadata import version

from jaxfront.runtime.limits import count_usable_cores

DEFAULT_SUITES = ["sweep", "frontier", "glm", "parity", "blind_parity", "planning", "band", "cli"]
OPTIONAL_SUITES = [
    "head",
    "estimators",
    "training",
    "sweep_shapes",
    "glm_sweep",
    "parity_sweep",
    "scale",
    "shapes",
    "growth",
    "gpu",
    "parity_study",
    "planning_study",
    "survey_study",
    "coverage",
    "recommendation",
]

parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
parser.add_argument(
    "suites", nargs="*", help=f"by default {' '.join(DEFAULT_SUITES)}; also {' '.join(OPTIONAL_SUITES)}"
)
suites = parser.parse_args().suites or DEFAULT_SUITES
if unknown_suites := set(suites).difference(DEFAULT_SUITES, OPTIONAL_SUITES):
    parser.error(f"no suite is called {unknown_suites.pop()}")

libraries = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy"))
print(f"{platform.machine()}, {count_usable_cores()} cores, Python {platform.python_version()}, {libraries}")
for name in suites:
    suite = importlib.import_module(f"bench.{name}")
    print(f"\n## {name}\n")
    for index, row in enumerate(suite.run()):
        if not index:
            print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        print("| " + " | ".join(map(str, row.values())) + " |", flush=True)
