"""Sampling designs, and their excess risk to first order.

A design with clusters draws m clusters with replacement, and then n_k of their rows of group k without replacement.
If a cluster holds c_k such rows on average, a mean over the sample has the variance

    (that of whole clusters) / m + (that of independent rows) (1 / n_k - 1 / (m c_k)).

Rows that were collected earlier lie in their own clusters. They are a separate wave, and the sample pools the waves.
"""

from typing import NamedTuple, Self

from jaxtyping import Float

from jaxfront.formulas.arrays import Array, divide_no_nan, get_namespace
from jaxfront.formulas.moments import Moments
from jaxfront.formulas.theory import Expansion


class Design(NamedTuple):
    """How one sample is drawn.

    Attributes:
        sizes: Each group's rows, over both waves. If `is_whole`, their expected number.
        n_clusters: The clusters, over both waves. None if rows are drawn independently.
        collected: The part of `sizes` that is in the earlier wave.
        collected_clusters: The part of `n_clusters` that is in the earlier wave.
        is_whole: Whether the sample has every row of its clusters.
    """

    sizes: Float[Array, "*designs K"]
    n_clusters: Array | None = None
    collected: Array = 0
    collected_clusters: Array = 0
    is_whole: bool = False

    @property
    def waves(self) -> list[tuple[Array, Array]]:
        """The sizes and the cluster count of the earlier wave, and of the later one."""
        assert self.n_clusters is not None
        later = self.sizes - self.collected, self.n_clusters - self.collected_clusters
        return [(self.collected, self.collected_clusters), later]


class DesignRates(NamedTuple):
    """The coefficients of J excess risks in the inverse counts of a design.

    With a_k the share of group k's rows that is in a wave, and m that wave's cluster count, an excess risk is

        sum_k rows_k / n_k + sum over the waves of (a' pairs a + a' ratios) / m.

    Attributes:
        rows: (K, J) the coefficients for independent rows.
        pairs: (K, K, J) what sharing clusters adds for two groups' rows. None without clusters.
        ratios: (K, J) the term due to the clusters' unequal sizes. None without clusters.
    """

    rows: Float[Array, "K J"]
    pairs: Float[Array, "K K J"] | None = None
    ratios: Float[Array, "K J"] | None = None

    @classmethod
    def from_stages(cls, rows: Array, whole: Array, ratios: Array, mean_sizes: Float[Array, " K"]) -> Self:
        """Build from the rates of independent `rows` (K, J), and of `whole` clusters (K, K, J) of `mean_sizes` rows."""
        identity = get_namespace(rows).eye(len(rows), dtype=rows.dtype)[..., None]
        return cls(rows, whole - identity * divide_no_nan(rows, mean_sizes[:, None]), ratios + 0 * rows)

    def evaluate(self, design: Design, poles: Array = 0) -> Float[Array, "*designs J"]:
        """Return the excess risks of `design`, with n_k - `poles`_k in place of n_k in the term for rows."""
        xp = get_namespace(self.rows, design.sizes)
        excess = (1 / xp.maximum(design.sizes - poles, 1)) @ self.rows
        if self.pairs is None:
            return excess
        for sizes, cluster_count in design.waves:
            shares = sizes / xp.maximum(design.sizes, 1)
            wave_rates = xp.sum(shares[..., None] * (xp.tensordot(shares, self.pairs, 1) + self.ratios), axis=-2)
            excess = excess + wave_rates / xp.maximum(cluster_count, 1)[..., None]
        return excess

    def combine(self, coefficients: Float[Array, "J M"]) -> "DesignRates":
        """Return the rates of M linear combinations of the excess risks."""
        return DesignRates(*(None if field is None else field @ coefficients for field in self))


class ClusterMoments(NamedTuple):
    """Sums over each cluster's rows of each group. A row's weight is relative to the mean weight in its cluster.

    Attributes:
        joint: The weighted sums of z z' for z = (x, y).
        totals: The sums of the weights.
        counts: The numbers of rows.
        probabilities: Each cluster's probability of being drawn.
    """

    joint: Float[Array, "C K d+1 d+1"]
    totals: Float[Array, "C K"]
    counts: Float[Array, "C K"]
    probabilities: Float[Array, " C"]

    @property
    def mean_sizes(self) -> Float[Array, " K"]:
        """Each group's expected rows in a drawn cluster."""
        return self.probabilities @ self.counts

    def compute_deviations(self, population: Moments) -> Moments:
        """Return each cluster's first-order effect on the moments of a sample, times the sample's cluster count."""
        deviations = self.joint - self.totals[..., None, None] * population.joint
        return Moments.from_joint(deviations / (self.probabilities @ self.totals)[:, None, None], self.counts)


def compute_cluster_rates(
    clusters: ClusterMoments, expansion: Expansion, row_rates: Float[Array, "2 K L K"], known_covariance: bool
) -> tuple[DesignRates, DesignRates]:
    """Return the rates of the squared distance from the population's model, and of the cross term, with J = L K.

    `row_rates` has both for independent rows. The formulas are those of `Expansion.compute_first_order_rates`, with a
    cluster's deviation of group j's moments, and of group k's mean score, in place of a row's.
    """
    xp = get_namespace(*clusters)
    population, probabilities = expansion.population, clusters.probabilities
    group_count = len(population.xx)
    identity = xp.eye(group_count, dtype=probabilities.dtype)[..., None]
    deviations = clusters.compute_deviations(population)
    size_ratios = clusters.totals / (probabilities @ clusters.totals)
    terms = []
    for index, coef in enumerate(expansion.coef):
        influences, slopes = expansion.influences[:, index], expansion.residual_moments[:, index]
        scores = deviations.xy - xp.matvec(deviations.xx, expansion.group_coef if known_covariance else coef)
        errors = xp.matvec(influences, scores)
        inner_errors = errors
        if known_covariance:
            inner_errors = xp.matvec(xp.linalg.pinv(population.xx, rtol=1e-10, hermitian=True), scores)
        weighted_errors = probabilities[:, None, None] * errors
        distance = xp.tensordot(xp.tensordot(weighted_errors, errors, (0, 0)), population.xx, ((1, 3), (1, 2)))
        shifts = xp.tensordot(deviations.xx, probabilities[:, None, None] * inner_errors, ((0, 3), (0, 2)))
        cross = 2 * (influences @ shifts).mT @ slopes.T * (identity if known_covariance else 1)
        terms.append((distance, cross, 2 * xp.einsum("ck,ckd->kd", size_ratios, weighted_errors) @ slopes.T))
    distances, crosses, ratios = (xp.concatenate(term, axis=-1) for term in zip(*terms, strict=True))
    distance_rows, cross_rows = row_rates.reshape(2, group_count, -1)
    return (
        DesignRates.from_stages(distance_rows, distances, 0, clusters.mean_sizes),
        DesignRates.from_stages(cross_rows, crosses, ratios, clusters.mean_sizes),
    )
