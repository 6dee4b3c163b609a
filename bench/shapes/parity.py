"""The parity repair and `disparity`."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict

import jaxfront as jf
from bench import inputs
from bench.numpy_repair import NumpyRepair, repair_with_numpy


def compute_disparity_with_scipy(scores, labels):
    """Return SciPy's KS and W1 distances between each pair of groups, and from each group to all rows."""
    samples = [scores[labels == k] for k in range(labels.max() + 1)]
    pairs = [*itertools.combinations(samples, 2), *((sample, scores) for sample in samples)]
    return [(stats.ks_2samp(*pair, method="asymp"), stats.wasserstein_distance(*pair)) for pair in pairs]


def generate_jobs():
    for n, group_count in ((100, 2), (10_000, 2), (100_000, 5), (100_000, 50), (1_000_000, 2), (10_000_000, 2)):
        scores, labels = inputs.make_scores(n, group_count)
        shape = f"{n:,} scores, {group_count} groups"
        for method in ("sieve", "quantile"):
            run_jaxfront = partial(jf.ParityTransformer(method).fit_transform, scores, sensitive_features=labels)
            yield f"ParityTransformer, {method}, {shape}", run_jaxfront, partial(repair_with_numpy, scores, labels)
        yield (
            f"disparity, {shape}",
            partial(jf.disparity, scores, sensitive_features=labels),
            partial(compute_disparity_with_scipy, scores, labels),
        )
    scores, labels = inputs.make_scores(300_000, 5)
    names = np.array(["north", "south", "east", "west", "centre"])[labels].tolist()
    for library, columns in (
        ("pandas", pd.DataFrame({"score": scores, "region": names})),
        ("polars", pl.DataFrame({"score": scores, "region": names})),
    ):
        yield (
            f"ParityTransformer, {library}, 300,000 scores, 5 text labels",
            partial(jf.ParityTransformer().fit_transform, columns["score"], sensitive_features=columns["region"]),
            lambda columns=columns: repair_with_numpy(
                columns["score"].to_numpy(), pd.factorize(columns["region"].to_numpy())[0]
            ),
        )
    X, y, labels = inputs.make_rows(100_000, 10)

    def run_rival():
        repair = NumpyRepair(cross_val_predict(LinearRegression(), X, y), labels)
        return repair.transform(LinearRegression().fit(X, y).predict(X), labels)

    regressor = jf.ParityRegressor(LinearRegression())
    yield (
        "ParityRegressor, 100,000 x 10",
        lambda: regressor.fit(X, y, sensitive_features=labels).predict(X, sensitive_features=labels),
        run_rival,
    )
