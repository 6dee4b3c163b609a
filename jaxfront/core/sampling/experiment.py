"""The replicates of a least-squares simulation: draw a sample, fit it, and score the fits on the population."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from jaxfront.core.lanes.arrays import map_replicates
from jaxfront.core.sampling.draws import derive_replicate_streams
from jaxfront.core.sampling.population_path import PopulationPath
from jaxfront.core.sampling.samplers import Draw, Sampler
from jaxfront.formulas.arrays import Array

Measurements = tuple[list[Float[Array, "K L R"]], list[Float[Array, "d L R"]]]
"""A measure's E outputs, which are excess risks or their components, and the coefficients of the fits."""


class Experiment(NamedTuple):
    """Everything that determines a replicate, apart from its index.

    Attributes:
        sampler: Draws the samples.
        sizes: Each group's row count.
        stream: The two words of the random key.
        path: The population's path, against which fits are scored.
        measure: Fits and scores a draw. A `jax.tree_util.Partial`, so that the experiment is a pytree.
    """

    sampler: Sampler
    sizes: Float[Array, " K"]
    stream: Array
    path: PopulationPath
    measure: Callable[[PopulationPath, Draw], Measurements]


def compute_replicates(
    experiment: Experiment, indices: Int[Array, " R"]
) -> tuple[dict[str, list[Array]], dict[str, list[Array]]]:
    """Return the statistics and records of the replicates `indices`, which do not depend on the batch or the device."""
    path = experiment.path

    def measure_lanes(indices: Array) -> tuple[Measurements, Bool[Array, " R"]]:
        streams = derive_replicate_streams(experiment.stream, indices)
        draw = experiment.sampler.draw(streams, experiment.sizes)._replace(streams=streams)
        return experiment.measure(path, draw), jnp.any(draw.ranks < path.ranks[:, None], axis=0)

    measurements, is_deficient = map_replicates(measure_lanes, indices, path.coef.shape[1])
    return build_statistics(measurements, is_deficient, path.risk_unit)


def build_statistics(
    measurements: Measurements, is_deficient: Bool[Array, " R"], risk_unit: Float[Array, ""]
) -> tuple[dict[str, list[Array]], dict[str, list[Array]]]:
    """Return the statistics and records of a batch's `measurements`.

    With e_a = (output a of the measure) / `risk_unit`, the statistics are:
        outputs: e_a, E arrays (K, L, R). They are near 0, so their raw moments give variances without cancellation.
        products: e_a e_b for a <= b in row-major order, E (E + 1) / 2 arrays (K, L, R).
        below: 1 where e_a < 0, E arrays (K, L, R).
        deficient: Whether some group's sample has a lower rank than its population, one array (R,).

    The records are the unscaled `outputs` (L, K, R) and the working coefficients `coef` (L, d, R).
    """
    outputs, coefs = measurements
    scaled = [output * (1 / risk_unit) for output in outputs]
    statistics = {
        "outputs": scaled,
        "products": [first * second for first, second in itertools.combinations_with_replacement(scaled, 2)],
        "below": [(output < 0).astype(output.dtype) for output in scaled],
        "deficient": [is_deficient],
    }
    records = {
        "outputs": [output.swapaxes(0, 1) for output in outputs],
        "coef": [coef.swapaxes(0, 1) for coef in coefs],
    }
    return statistics, records
