"""The frontier paper's upper and lower bounds, as rates."""

from typing import TYPE_CHECKING

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.results import build_long_frame
from jaxfront.simulation.populations import Population

if TYPE_CHECKING:
    import pandas as pd


def compute_bound_rates(population: Population, sizes: Integers, grid: Floats) -> "pd.DataFrame":
    """Return one row per result, grid point and group. Constant factors are 1, so matching bounds are equal."""
    import pandas as pd

    moments = population.moments
    extremes = np.linalg.eigvalsh(moments.xx)[:, [0, -1]]
    if len(sizes) != 2 or not population.has_exact_formula or (extremes[:, 1] > 3 * extremes[:, 0]).any():
        raise InputError(
            "The paper's bounds need two Gaussian groups, each with eigenvalues within a factor of 3; ",
            Parameter("population"),
            f" is {population!r}.",
        )
    group_coef = np.linalg.solve(moments.xx, moments.xy[..., None])[..., 0]
    d = group_coef.shape[1]
    scales = extremes.mean(axis=1)
    noise_variance = np.max(moments.yy - np.vecdot(group_coef, moments.xy))
    mixed_scale = (grid @ scales)[:, None]
    weight_product = grid.prod(axis=1, keepdims=True)
    heterogeneity = d * scales.prod() ** 2 * np.sum((group_coef[0] - group_coef[1]) ** 2) / mixed_scale**4
    variance = scales * noise_variance * d * (grid**2 @ (scales / sizes))[:, None] / mixed_scale**2
    bias = scales * weight_product**2 * heterogeneity * np.sum(1 / sizes)
    mixed_scale_error = (grid @ (scales * sizes**-0.5))[:, None]
    cross = 2 * weight_product * grid[:, ::-1] * heterogeneity * np.sum(sizes**-0.5) * mixed_scale_error
    rates = {
        ("Corollary 2", "known-covariance variance", "upper"): variance,
        ("Theorem 2", "variance", "upper"): variance,
        ("Theorem 2", "variance", "lower"): variance,
        ("Theorem 3", "bias", "upper"): bias,
        ("Theorem 3", "bias", "lower"): bias,
        ("Proposition 4", "size of the cross term", "upper"): cross,
        # The printed bias term lacks a division by the mixed scale, and so changes with the units of x.
        ("Corollary 4", "weighted excess", "upper"): np.sum(grid * (variance + bias), axis=1, keepdims=True),
    }
    frames = {label: build_long_frame(population.groups, grid, rate=rate) for label, rate in rates.items()}
    return pd.concat(frames, names=["result", "term", "side"]).reset_index(level=[0, 1, 2]).reset_index(drop=True)
