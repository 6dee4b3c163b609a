"""Validation of the design that `sweep` and `excess_risk` draw."""

import math
from typing import Any

import numpy as np

from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.results import format_values
from jaxfront.data.scalars import validate_integer
from jaxfront.formulas.designs import Design
from jaxfront.simulation.populations import Population
from jaxfront.simulation.sample_size import MAX_SAMPLE_SIZE, validate_sizes

ROUNDING_TOLERANCE = 1e-9
"""Products such as 0.1 * 30 are inexact, so a count this close to an integer is that integer."""


def validate_design(population: Population, sizes: Any, n_clusters: Any) -> Design:
    """Return the design of `sizes` independent rows, of `n_clusters` whole clusters, or of both in two stages."""
    clusters = population.clusters
    if clusters is None:
        if n_clusters is not None:
            raise InputError(Parameter("n_clusters"), " requires a population with ", Parameter("clusters"), ".")
        if sizes is None:
            raise InputError(Parameter("sizes"), " is required: the rows of each group in a sample.")
        return Design(validate_sizes(sizes, population.groups))

    min_clusters = 1
    if sizes is not None:
        sizes = validate_sizes(sizes, population.groups)
        min_clusters = math.ceil(np.max(sizes / clusters.mean_sizes) - ROUNDING_TOLERANCE)
    if n_clusters is None:
        requirement = "" if sizes is None else f" Rows {format_values(sizes)} need at least {min_clusters:,} clusters."
        raise InputError(
            "The population has clusters, so its rows are not independent, and ",
            Parameter("n_clusters"),
            f" is required. A cluster holds {format_values(clusters.mean_sizes)} rows on average.{requirement}",
        )
    n_clusters = validate_integer(n_clusters, "n_clusters", 1, MAX_SAMPLE_SIZE)
    if sizes is None:
        return Design(n_clusters * clusters.mean_sizes, n_clusters, is_whole=True)
    if n_clusters < min_clusters:
        raise InputError(
            Parameter("sizes"),
            f" {format_values(sizes)} exceed the {format_values(n_clusters * clusters.mean_sizes)} rows that "
            f"{n_clusters:,} clusters hold on average.",
            remedies=[("pass ", Parameter("n_clusters", min_clusters), " or more"), ("omit ", Parameter("sizes"))],
        )
    return Design(sizes, n_clusters)
