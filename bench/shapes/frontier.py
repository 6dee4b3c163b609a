"""The frontier, through NumPy, pandas, polars and scikit-learn."""

import itertools
import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.linear_model import LinearRegression

import jaxfront as jf
from bench import inputs
from jaxfront.data.grid import validate_grid


def fit_frontier_with_numpy(X, y, labels, group_weights, loo=False):
    """Return the risks from each group's Gram matrix and one solve a grid point. With `loo`, also leave-one-out."""
    if isinstance(X, pd.DataFrame):
        X, labels = pd.get_dummies(X, drop_first=True, dtype=float).to_numpy(), pd.factorize(labels, sort=True)[0]
    tables = [
        np.column_stack([np.ones(len(row_indices)), X[row_indices], y[row_indices]])
        for row_indices in (np.flatnonzero(labels == k) for k in range(group_weights.shape[1]))
    ]
    joint = np.array([table.T @ table / len(table) for table in tables])
    risks = []
    for grid_block in np.array_split(group_weights, 1 + len(group_weights) * joint[0].size // 2**22):
        mixed_moments = np.tensordot(grid_block, joint, 1)
        models = np.column_stack(
            [-np.linalg.solve(mixed_moments[:, :-1, :-1], mixed_moments[:, :-1, -1:])[..., 0], np.ones(len(grid_block))]
        )
        risks.append(np.vecdot(models @ joint, models))
        for point_weights, matrix, model in zip(grid_block, mixed_moments, models, strict=True) if loo else ():
            inverse = np.linalg.inv(matrix[:-1, :-1])
            risks += [
                np.mean(
                    (table @ model / (1 - share / len(table) * np.vecdot(table[:, :-1] @ inverse, table[:, :-1]))) ** 2
                )
                for share, table in zip(point_weights, tables, strict=True)
            ]
    return risks


def bootstrap_risks(X, y, labels, group_weights):
    rng = np.random.default_rng(0)
    resamples = (rng.integers(len(y), size=len(y)) for _ in range(200))
    risks = [fit_frontier_with_numpy(X[rows], y[rows], labels[rows], group_weights)[0] for rows in resamples]
    return np.quantile(risks, [0.025, 0.975], axis=0)


def generate_fit_jobs():
    shapes = [
        (100, 1, 2, 3),
        (100, 3, 2, 101),
        (2000, 3, 2, 10_000),
        (100_000, 30, 2, 101),
        (1_000_000, 30, 2, 3),
        (10_000_000, 3, 2, 3),
    ]
    shapes += [(20_000, 200, 2, 101), (6000, 1000, 2, 11), (20_000, 30, 5, 101), (20_000, 3, 50, 101)]
    shapes += [(10_000, 200, 5, 101), (6000, 1000, 5, 6)]
    for n, d, group_count, point_count in shapes:
        X, y, labels = inputs.make_rows(n, d, group_count)
        grid, shape = (
            validate_grid(point_count, range(group_count)),
            f"{n:,} x {d}, {group_count} groups, {point_count:,} points",
        )
        fit = partial(jf.fit_frontier, X, y, sensitive_features=labels, lambdas=point_count)
        yield (
            f"fit_frontier, loo=False, {shape}",
            partial(fit, loo=False),
            partial(fit_frontier_with_numpy, X, y, labels, grid),
        )
        run_rival_with_loo = partial(fit_frontier_with_numpy, X, y, labels, grid, True)
        yield f"fit_frontier, {shape}", fit, run_rival_with_loo
        if n >= 10_000:
            yield (
                f"confidence_band (rival: leave-one-out alone), {shape}",
                partial(jf.confidence_band, X, y, sensitive_features=labels, lambdas=point_count),
                run_rival_with_loo,
            )
        if n == 20_000 and d <= 30:
            band = partial(jf.confidence_band, X, y, sensitive_features=labels, lambdas=point_count)
            yield f"confidence_band (rival: 200 resamples), {shape}", band, partial(bootstrap_risks, X, y, labels, grid)


def generate_dataframe_jobs():
    X, y, labels = inputs.make_rows(100_000, 5)
    frame = pd.DataFrame(X).add_prefix("x").assign(town=[f"town {i % 200}" for i in range(len(y))])
    names, grid = pd.Series(np.array(["first", "second"])[labels]), inputs.make_lambda_grid(101)
    fit, run_rival = partial(jf.fit_frontier, y=y, loo=False), partial(fit_frontier_with_numpy, frame, y, names, grid)
    yield (
        "fit_frontier, pandas, 100,000 rows, 200 categories, text labels",
        partial(fit, frame, sensitive_features=names),
        run_rival,
    )
    yield (
        "the same in polars",
        partial(fit, pl.DataFrame(frame.to_dict("list")), sensitive_features=pl.Series(names.tolist())),
        run_rival,
    )
    model = fit(frame, sensitive_features=names).pooled
    yield (
        "predict, the same",
        partial(model.predict, frame),
        lambda: pd.get_dummies(frame, drop_first=True, dtype=float).to_numpy() @ model.coef,
    )
    yield (
        "dominance_test (rival: leave-one-out alone), 100,000 x 5",
        partial(jf.dominance_test, X, y, sensitive_features=labels, incumbent=X[:, 0]),
        partial(fit_frontier_with_numpy, X, y, labels, grid, True),
    )


def generate_estimator_jobs():
    for n, d in ((1000, 3), (1_000_000, 30)):
        X, y, labels = inputs.make_rows(n, d)
        regressor, rival_regressor = jf.FrontierRegressor(0.5), LinearRegression()
        yield (
            f"FrontierRegressor.fit, {n:,} x {d}",
            partial(regressor.fit, X, y, sensitive_features=labels),
            partial(rival_regressor.fit, X, y, 1 / np.bincount(labels)[labels]),
        )
        for rows in (X[:1], X):
            yield (
                f"FrontierRegressor.predict, {len(rows):,} x {d}",
                partial(regressor.predict, rows),
                partial(rival_regressor.predict, rows),
            )


def generate_result_jobs():
    X, y, labels = inputs.make_rows(100_000, 30)
    frontier = jf.fit_frontier(X, y, sensitive_features=labels, loo=False)

    def score_with_numpy():
        errors = y[:, None] - X @ frontier.coef.T - frontier.intercept
        return [(np.mean(errors[labels == k] ** 2, axis=0), errors[labels == k].mean(axis=0)) for k in (0, 1)]

    yield "Frontier.score, 100,000 x 30", partial(frontier.score, X, y, sensitive_features=labels), score_with_numpy
    fitted, names = LinearRegression().fit(X, y), pd.Series(np.array(["first", "second"])[labels])
    yield (
        "neg_worst_group_risk, 100,000 x 30, text labels",
        partial(jf.scorers.neg_worst_group_risk, fitted, X, y, sensitive_features=names),
        lambda: -pd.Series((y - fitted.predict(X)) ** 2).groupby(names).mean().max(),
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path = Path(temporary_directory, "model")
        yield (
            "save and load a frontier (rival: pickle)",
            lambda: jf.save(frontier, model_path) or jf.load(model_path),
            lambda: model_path.write_bytes(pickle.dumps(frontier)) and pickle.loads(model_path.read_bytes()),
        )


def generate_jobs():
    return itertools.chain(
        generate_fit_jobs(), generate_dataframe_jobs(), generate_estimator_jobs(), generate_result_jobs()
    )
