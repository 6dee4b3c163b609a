"""What a client gives the runner, and what it gets back."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxfront.data.array_types import Floats
from jaxfront.formulas.arrays import Array

type LaneArrays = dict[str, list[Array]]
"""By name, a list of any number E of arrays of one shape (..., R), with a lane for each replicate of a batch.

A statistic's list may hold `BinIndices` instead.
"""
type Kernel = Callable[[Int[Array, " R"]], tuple[LaneArrays, LaneArrays]]
"""A pytree callable, such as a `jax.tree_util.Partial`, from replicate indices to statistics and records."""
type ReplicateSums = dict[str, Floats]
"""By name, the float64 sums (E, ...) of a statistic over replicates. Sums of disjoint ranges merge by addition."""
type Records = dict[str, Floats]
"""By name, the values (E, replicates, ...) of each replicate."""

FINGERPRINT_TOLERANCE = 1e-11
"""The relative difference allowed between fingerprints, since another machine's linear algebra rounds differently."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BinIndices:
    """A statistic whose sum is a histogram (..., bin_count). The runner adds it by scatter, and holds none per lane.

    Attributes:
        indices: Each lane's bin, in [0, bin_count).
        bin_count: The number of bins.
    """

    indices: Int[Array, "*cells R"]
    bin_count: int = dataclasses.field(metadata={"static": True})


class ReplicateCost(NamedTuple):
    """Estimates for one replicate, from which the runner chooses batch sizes.

    Attributes:
        float_count: The floats held at once, outside dense factorizations.
        factorization_float_count: The floats held by dense factorizations, or 0 if there are none.
        operation_count: The floating-point operations.
        is_vectorized: Whether the kernel uses SIMD instructions across the lanes of a batch.
        runs_alone: Whether a CPU is fastest on one replicate at a time, when it does not use lanes. Batched matrix
            products and solver loops are slower there than single ones.
    """

    float_count: float
    factorization_float_count: float
    operation_count: float
    is_vectorized: bool
    runs_alone: bool = False

    def add_work(self, float_count: float, operation_count: float) -> "ReplicateCost":
        """Return the cost of a replicate that also holds `float_count` floats and runs `operation_count` operations."""
        return self._replace(
            float_count=self.float_count + float_count, operation_count=self.operation_count + operation_count
        )


class RunIdentity(NamedTuple):
    """What two runs must share for their replicates to be summed together.

    Attributes:
        settings: Values of JSON's types, compared exactly.
        fingerprint: (2, p) checksums of the population and their scales, compared to `FINGERPRINT_TOLERANCE`.
    """

    settings: dict[str, Any]
    fingerprint: Floats

    def list_differences(self, other: "RunIdentity") -> list[str]:
        """Return the names of the settings that differ in `other`, and "population" if its fingerprint does."""
        names = [name for name, value in self.settings.items() if other.settings.get(name) != value]
        is_same_population = self.fingerprint.shape == other.fingerprint.shape and np.all(
            np.abs(self.fingerprint - other.fingerprint) <= FINGERPRINT_TOLERANCE * self.fingerprint[1]
        )
        return names if is_same_population else [*names, "population"]


@dataclasses.dataclass(frozen=True)
class Job:
    """A Monte Carlo computation.

    Attributes:
        kernel: Returns the statistics, which are summed (booleans are counted), and the records, which are kept on
            request. A lane must depend only on its index, never on the batch or the device. Indices past the last
            replicate are passed too, and their results are discarded. Kernels with equal pytree structures and leaf
            shapes share one compiled program, so bind values as leaves and do not close over them.
        cost: The cost of one replicate.
        build_identity: Called at most once, and only if the run has a checkpoint or several processes.
        probe_statistic: The statistic whose value at replicate 0 a checkpoint stores, to detect a change in the code.
            It should be continuous, so that rounding cannot change it by more than `probe_tolerance`.
        probe_tolerance: The relative tolerance of that comparison.
        convert_records: Runs on the host on each batch's records, so that only the converted ones accumulate.
    """

    kernel: Kernel
    cost: ReplicateCost
    build_identity: Callable[[], RunIdentity]
    probe_statistic: str
    probe_tolerance: float
    convert_records: Callable[[Records], Records] = dict


class JobResult(NamedTuple):
    """The result of the replicates with indices in [start, stop).

    Attributes:
        start: The first index.
        stop: One past the last index.
        sums: The sums of the statistics.
        records: The converted records. Empty unless they are kept.
    """

    start: int
    stop: int
    sums: ReplicateSums
    records: Records
