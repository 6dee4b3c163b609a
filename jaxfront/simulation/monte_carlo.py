"""Least-squares simulations as jobs for the runner."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxfront.core.lanes.arrays import MAX_SIMD_FEATURES
from jaxfront.core.linear.batched import should_use_lanczos
from jaxfront.core.sampling.experiment import Experiment, compute_replicates
from jaxfront.core.sampling.pair_path import PairModel
from jaxfront.core.sampling.samplers import GaussianSampler, Sampler
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.scalars import derive_seed_words, validate_integer
from jaxfront.formulas.designs import Design
from jaxfront.runtime.limits import require_memory
from jaxfront.simulation.populations import Population
from jaxfront.simulation.replicate_moments import ReplicateMoments
from jaxfront.simulation.runner.job import Job, Records, ReplicateCost, RunIdentity
from jaxfront.simulation.runner.loop import run_job

MAX_REPLICATES = 2**32 - 2**20
"""A replicate's index is added to one 32-bit word of its key. The margin covers the masked indices of the last call."""
MIN_PROBE_TOLERANCE = 1e-6
"""On another machine, an iterative solve reproduces a risk only to 1e-7, and an excess risk to fewer digits."""
MAX_PAIR_SIMD_FEATURES = 16
MAX_PAIR_SIMD_FLOATS = 6000
"""Beyond both, a CPU runs the two-group solver faster on one replicate than on lanes. Chosen empirically."""
MAX_DRAWN_ROWS = 10**7
"""A replicate's time grows with the rows that it draws, and an interrupt waits for the batch in progress. The limit is
a choice, not a measurement: it refuses sizes at which the first-order formula is the practical method."""


def validate_replicates(replicates: Any) -> int:
    """Return the number of replicates as an int. A standard error needs two."""
    return validate_integer(replicates, "replicates", 2, MAX_REPLICATES)


@dataclasses.dataclass(frozen=True)
class MonteCarlo:
    """A least-squares simulation.

    Attributes:
        population: What the samples are drawn from.
        path: The population's path over the grid, from `build_population_path`.
        measure: A `jax.tree_util.Partial` that fits and scores a draw.
        output_names: The names of the measure's E outputs.
        design: How a replicate is drawn.
        seed: Fixes the draws.
        dtype: The precision of the computation on the devices.
        measure_settings: Whatever else determines the measure's results, in JSON's types.
        test_population: The population that the measure scores on, if it is another. It is part of the identity.
        pair_model: If set, the constants with which two Gaussian groups are solved faster, on the same draws.
    """

    population: Population
    path: Any
    measure: Callable[..., Any]
    output_names: tuple[str, ...]
    design: Design
    seed: int
    dtype: str = "float64"
    measure_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    test_population: Population | None = None
    pair_model: PairModel | None = None

    def run(self, replicates: int) -> ReplicateMoments:
        """Return the moments of the outputs over `replicates`, computed on all devices."""
        replicates = validate_replicates(replicates)
        job = self.build_job()
        self.check_limits(job.cost, 0)
        return ReplicateMoments.from_sums(run_job(job, replicates).sums, replicates, float(self.path.risk_unit))

    def build_job(self) -> Job:
        """Return the runner's description of this simulation.

        Its records are "outputs" (E, replicates, L, K) and, in the user's units, "coef" (E, replicates, L, d) and
        "intercept" (E, replicates, L).
        """
        return Job(
            kernel=self._build_kernel(),
            cost=self._estimate_cost(),
            build_identity=self._build_identity,
            probe_statistic="outputs",
            probe_tolerance=max(np.finfo(self.dtype).eps ** 0.5, MIN_PROBE_TOLERANCE),
            convert_records=self._convert_records,
        )

    @property
    def _draws_rows(self) -> bool:
        return not isinstance(self.population.sampler, GaussianSampler)

    def check_limits(self, cost: ReplicateCost, kept_count: int) -> None:
        """Raise `ValueError` if a replicate draws too many rows, or if it or `kept_count` records exceed the memory."""
        for name, count in ("n_clusters", self.design.n_clusters or 0), ("sizes", max(self.design.sizes)):
            if self._draws_rows and count > MAX_DRAWN_ROWS:
                raise InputError(
                    Parameter(name),
                    f" holds {count:,.0f}, and a population of rows is sampled at up to {MAX_DRAWN_ROWS:,} clusters, "
                    'and as many rows a group. For larger samples use excess_risk(..., method="first_order").',
                )
        require_memory(3 * cost.float_count, "One replicate", "Use fewer lambdas.")
        floats_per_model = len(self.population.groups) + len(self.population.feature_names)
        model_count = kept_count * len(self.output_names) * len(self.path.coef)
        require_memory(model_count * floats_per_model, f"Keeping {kept_count:,} replicates", "Pass keep=False.")

    def _build_sampler(self) -> Sampler:
        sampler: Any = self.population.sampler
        if self.population.clusters is not None:
            return self.population.clusters.build_sampler(self.design)
        return sampler if self.pair_model is None else dataclasses.replace(sampler, pair_model=self.pair_model)

    def _build_kernel(self) -> Partial:
        sampler = self._build_sampler()
        sizes = np.asarray(self.design.sizes, float)
        experiment = Experiment(sampler, sizes, derive_seed_words(self.seed), self.path, self.measure)
        return Partial(compute_replicates, self._cast_floats(experiment, sampler))

    def _cast_floats(self, experiment: Any, sampler: Any) -> Any:
        """Return `experiment`, which draws with `sampler`, in `dtype`."""
        if self.dtype == "float64":
            return experiment
        # The cumulative sample weights select the rows. They stay in float64, so that both dtypes see the same draws.
        cumulative = getattr(sampler, "cumulative", None)
        return jax.tree.map(
            lambda leaf: leaf if leaf is cumulative or leaf.dtype != float else leaf.astype(self.dtype), experiment
        )

    def _estimate_cost(self) -> ReplicateCost:
        """Return rough counts, whose constant factors were chosen empirically."""
        group_count, feature_count = self.path.group_coef.shape
        column_count = feature_count + 1
        output_count = len(self.output_names)
        system_count = len(self.path.coef) + group_count  # the grid points, and each group alone
        vectors_per_system = output_count + (1 if self.path.is_diagonal else group_count)
        floats_per_system = column_count * vectors_per_system + group_count * output_count**2
        float_count = 4 * group_count * column_count**2 + system_count * floats_per_system
        if not self.design.is_whole:
            float_count += 16 * group_count * (self.design.n_clusters or 0)  # the padded table of drawn clusters
        is_vectorized = feature_count <= MAX_SIMD_FEATURES
        factorization_count = 1 if should_use_lanczos(system_count, group_count, feature_count) else system_count
        if self.pair_model is not None:
            factorization_count = 1
            is_vectorized &= feature_count <= MAX_PAIR_SIMD_FEATURES or float_count <= MAX_PAIR_SIMD_FLOATS
        row_count = float(np.sum(self.design.sizes)) if self._draws_rows else 0
        processed_float_count = float_count + (row_count + factorization_count * feature_count) * feature_count
        return ReplicateCost(
            float_count=float_count,
            factorization_float_count=2 * factorization_count * feature_count**2,
            operation_count=output_count * processed_float_count * (10 + feature_count),
            is_vectorized=is_vectorized,
            runs_alone=True,
        )

    def _build_identity(self) -> RunIdentity:
        settings = {
            "sizes": np.rint(self.design.sizes).astype(int).tolist(),
            "clusters": self.design.n_clusters and [self.design.n_clusters, self.design.is_whole],
            "lambdas": self.path.systems.group_weights.tolist(),
            "seed": int(self.seed),
            "estimator names": self.output_names,
            "samplers": [function.digest for function in getattr(self.population.sampler, "functions", ())],
            "dtype": self.dtype,
            "loss": None if self.population.glm_rows is None else self.population.loss.name,
            **self.measure_settings,
        }
        populations = [self.population] if self.test_population is None else [self.population, self.test_population]
        return RunIdentity(settings, np.hstack([population.compute_fingerprint() for population in populations]))

    def _convert_records(self, records: Records) -> Records:
        coef, intercept = self.population.basis.to_raw(records["coef"])
        return {"outputs": records["outputs"], "coef": coef, "intercept": intercept}
