"""Sweeps, studies and plans."""

import itertools
from functools import partial

import numpy as np

import jaxfront as jf
from bench import inputs
from bench import numpy_sweeps as rival
from bench.numpy_plans import make_weighted_excess, search_budget_split
from jaxfront.data.grid import validate_grid


def generate_gaussian_jobs():
    shapes = [
        (1, 2, 3, 100_000),
        (3, 2, 10_000, 200),
        (30, 2, 11, 2000),
        (200, 2, 11, 64),
        (1000, 2, 3, 4),
        (3, 5, 101, 2000),
        (30, 5, 101, 200),
        (3, 50, 101, 1000),
    ]
    for d, group_count, point_count, replicates in shapes:
        population, size = jf.GaussianPopulation(*inputs.make_model(d, group_count)), 3 * d + 20
        joint, grid = population.moments.joint, validate_grid(point_count, range(group_count))
        chunk_size = int(
            np.clip(2**21 // (point_count * d * d + group_count * size * d), 1, min(1000, replicates // 2))
        )
        run_rival = partial(
            rival.run_sweep,
            joint,
            rival.make_gaussian_sampler(joint, size),
            rival.solve_path,
            grid,
            replicates,
            chunk_size,
        )
        shape = f"d {d}, {group_count} groups, {point_count:,} points, {replicates:,} replicates"
        yield f"sweep, {shape}", partial(jf.sweep, population, size, point_count, replicates), run_rival
        if d in (3, 30):
            yield (
                f"excess_risk (rival: the total alone), {shape}",
                partial(jf.excess_risk, population, size, grid, replicates=replicates),
                run_rival,
            )


def generate_other_jobs():
    grid = inputs.make_lambda_grid(21)
    for d, size, replicates in ((3, 5000, 500), (30, 200, 500), (200, 700, 16)):
        X, y, labels = inputs.make_rows(20_000, d)
        tables = [np.column_stack([np.ones(len(y)), X, y])[labels == k] for k in (0, 1)]

        def run_jaxfront(X=X, y=y, labels=labels, size=size, replicates=replicates):
            return jf.sweep(jf.EmpiricalPopulation(X, y, sensitive_features=labels), size, 21, replicates)

        def run_rival(tables=tables, size=size, replicates=replicates):
            joint = np.array([table.T @ table / len(table) for table in tables])
            return rival.run_sweep(joint, rival.make_resampler(tables, size), rival.solve_path, grid, replicates, 8)

        yield (
            f"EmpiricalPopulation and sweep, d {d}, {size:,} rows a group, {replicates} replicates",
            run_jaxfront,
            run_rival,
        )

    population, sizes = jf.GaussianPopulation(*inputs.make_model(6)), (20, 50, 100, 200, 500)
    joint = population.moments.joint
    yield (
        "study, d 6, 5 sizes, 2,000 replicates",
        partial(jf.study, population, sizes, 21, replicates=2000),
        lambda: [
            rival.run_sweep(joint, rival.make_gaussian_sampler(joint, n), rival.solve_path, grid, 2000, 128)
            for n in sizes
        ],
    )
    yield (
        "sweep with ridge (rival: without), d 6, 2,000 replicates",
        partial(jf.sweep, population, 20, 21, 2000, ridge=0.1),
        partial(rival.run_sweep, joint, rival.make_gaussian_sampler(joint, 20), rival.solve_path, grid, 2000, 128),
    )
    for d, budget in ((3, 2000), (30, 300)):
        model = inputs.make_model(d)

        def search_sizes(model=model, d=d, budget=budget):
            return search_budget_split(
                make_weighted_excess(*model, np.array([0.7, 0.3]), (budget,) * 2, 500), budget, d + 2
            )

        yield (
            f"allocate, d {d}, budget {budget:,}",
            partial(jf.allocate, jf.GaussianPopulation(*model), budget, 0.7),
            search_sizes,
        )


def generate_jobs():
    return itertools.chain(generate_gaussian_jobs(), generate_other_jobs())
