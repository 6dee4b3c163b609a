"""The first-order formulas under any loss, from those of least squares.

Let g, h and t be a row's first three derivatives of the loss at the population's model. To second order, a fit's
displacement solves least squares on the rows x sqrt(h / 2) with the targets -g / sqrt(2 h). So the least-squares
formulas on those rows give the covariance of the displacement e, and all of its mean but the part due to t:

    -H^-1 sum_j w_j E_j[t x (x' e)^2] / 2.

Times the gradient of a group's risk, that part is a quadratic form in e, which the same formulas evaluate.
"""

from typing import NamedTuple, Self

import jax
import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.formulas.designs import DesignRates
from jaxfront.formulas.moments import Moments
from jaxfront.formulas.theory import Expansion, make_row_fourth_moments
from jaxfront.simulation.clusters import ClusterFrame
from jaxfront.simulation.evaluator import compute_expansion_rates

MIN_CURVATURE_RATIO = 1e-14
"""A row's curvature is raised to this share of the largest, which changes no Hessian, so that its target is finite."""


class LocalModel(NamedTuple):
    """The least-squares problem that matches the population's risks to second order at one grid point.

    Attributes:
        weighted_rows: Each group's least-squares rows (n, d + 1), and their probabilities.
        skewness: For each group, its rows' t / (h / 2)^(3/2): the third derivative in the units of those rows.
        expansion: The expansion around a displacement of 0.
    """

    weighted_rows: list[tuple[Floats, Floats]]
    skewness: list[Floats]
    expansion: Expansion

    @classmethod
    def from_derivatives(
        cls, weighted_rows: list[tuple[Floats, Floats]], derivatives: Floats, group_weights: Floats
    ) -> Self:
        """Build from the population's `weighted_rows`, and the (3, N) `derivatives` g, h and t of all of them."""
        slopes, curvatures, third_derivatives = derivatives
        scales = np.sqrt(np.maximum(curvatures, MIN_CURVATURE_RATIO * curvatures.max()) / 2)
        edges = np.cumsum([len(rows) for rows, _ in weighted_rows])[:-1]
        local_rows = [
            (np.column_stack([rows[:, :-1] * scale[:, None], -slope / (2 * scale)]), probabilities)
            for (rows, probabilities), scale, slope in zip(
                weighted_rows, np.split(scales, edges), np.split(slopes, edges), strict=True
            )
        ]
        joint = np.array([rows.T * probabilities @ rows for rows, probabilities in local_rows])
        moments = Moments.from_joint(joint, np.ones(len(joint)))
        # No noise variance is separated. The displacement is 0 even where the population's rows are separated.
        expansion = Expansion.from_population(moments, group_weights[None], lambda coef: np.zeros((len(coef),) * 2))
        expansion = expansion._replace(coef=np.zeros_like(expansion.coef), residual_moments=moments.xy[:, None])
        return cls(local_rows, np.split(third_derivatives / scales**3, edges), expansion)

    def compute_rates(self, clusters: ClusterFrame | None) -> tuple[DesignRates, DesignRates]:
        """Return the rates, with J = K, of the divergence from the population's model and of the cross term."""
        expansion = self.expansion
        fourth_moments = make_row_fourth_moments(self.weighted_rows)
        if clusters is not None:
            clusters = clusters.replace_rows(np.vstack([rows for rows, _ in self.weighted_rows]))
        _, divergence, cross = compute_expansion_rates(expansion, fourth_moments, clusters, False)
        # The second moments are the metric of the squared distance. At a displacement of 0 they do not enter e.
        skewed = expansion._replace(population=expansion.population._replace(xx=self._compute_skewness_metrics()))
        _, skewness_term, _ = compute_expansion_rates(skewed, fourth_moments, clusters, False)
        return divergence, jax.tree.map(np.add, cross, skewness_term)

    def _compute_skewness_metrics(self) -> Floats:
        """Return M_g = sum_j E_j[t (x' G_j m_g) x x'] / 2 (K, d, d), where -2 m_g is the gradient of group g's risk."""
        expansion = self.expansion
        metrics = np.zeros_like(expansion.population.xx)
        for (rows, probabilities), skewness, influence in zip(
            self.weighted_rows, self.skewness, expansion.influences[:, 0], strict=True
        ):
            x = rows[:, :-1]
            for metric, direction in zip(metrics, expansion.population.xy @ influence, strict=True):
                metric += x.T * (probabilities * skewness * (x @ direction) / 2) @ x
        return metrics
