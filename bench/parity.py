"""The repair beside plain NumPy and EquiPy."""

import warnings
from functools import partial

import pandas as pd

import jaxfront as jf
from bench import inputs
from bench.numpy_repair import NumpyRepair, repair_with_numpy
from bench.timing import check_no_compilation, make_process_runner, measure_speedup, measure_time_ratio

FIRST_FIT_SCRIPT = (
    "from bench import inputs; import jaxfront as jf; s, g = inputs.make_scores(10_000); jf.ParityTransformer().fit(s, "
    "sensitive_features=g)"
)


def repair_with_jaxfront(scores, labels):
    return jf.ParityTransformer().fit_transform(scores, sensitive_features=labels)


def repair_with_equipy(scores, attributes):
    from equipy.fairness import FairWasserstein, MultiWasserstein

    with warnings.catch_warnings(action="ignore"):
        repair = FairWasserstein() if attributes.shape[1] == 1 else MultiWasserstein()
        repair.fit(scores, attributes)
        return repair.transform(scores, attributes)


def run():
    large_inputs = inputs.make_scores(1_000_000)
    yield measure_speedup(
        "fit and transform, 1e6 scores",
        partial(repair_with_jaxfront, *large_inputs),
        "plain NumPy",
        partial(repair_with_numpy, *large_inputs),
        2,
    )
    scores, labels = inputs.make_scores(100_000)
    one_attribute = pd.DataFrame({"a": labels})
    yield measure_speedup(
        "fit and transform, 1e5 scores",
        partial(repair_with_jaxfront, scores, one_attribute),
        "EquiPy",
        partial(repair_with_equipy, scores, one_attribute),
        20,
        3,
    )
    small_scores, intersection_labels = inputs.make_scores(10_000, 4)
    two_attributes = pd.DataFrame({"a": intersection_labels % 2, "b": intersection_labels // 2})
    yield measure_speedup(
        "two attributes, 1e4 scores",
        partial(repair_with_jaxfront, small_scores, two_attributes),
        "EquiPy",
        partial(repair_with_equipy, small_scores, two_attributes),
        50,
        3,
    )
    fitted, rival = jf.ParityTransformer().fit(scores, sensitive_features=labels), NumpyRepair(scores, labels)
    transform_one_row = partial(fitted.transform, scores[:1], sensitive_features=labels[:1])
    yield measure_time_ratio(
        "transform one row", transform_one_row, "plain NumPy", partial(rival.transform, scores[:1], labels[:1]), 5
    )
    yield check_no_compilation(
        "a new row count, fitted and scored", partial(repair_with_jaxfront, *inputs.make_scores(4321))
    )
    yield measure_time_ratio(
        "first fit in a new process",
        make_process_runner("-c", FIRST_FIT_SCRIPT),
        "import jax, optax",
        make_process_runner("-c", "import jax, optax"),
        5,
        3,
    )
