"""The population's path, precomputed once to score many replicates."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxfront.core.lanes.arrays import map_lanes, sum_products
from jaxfront.formulas.arrays import Array, get_rank_tolerance
from jaxfront.formulas.moments import Moments
from jaxfront.formulas.systems import Systems, build_systems


class PopulationPath(NamedTuple):
    """The least-squares path on the population's moments.

    Attributes:
        systems: The linear system sum_k w_lk xx_k of each grid point l, with its inverse.
        xx: Each group's second moments, or only their diagonals if all are diagonal. A risk then costs O(d).
        group_coef: Each group's least-squares coefficients.
        coef: The coefficients at each grid point.
        slopes: The gradient 2 (xx_k coef_l - xy_k) of each group's risk at each grid point.
        ranks: The rank of each group's second moments.
        min_share: The smallest nonzero share that a group has of any direction.
        risk_unit: Excess risks are summed in this unit, so that their squares neither overflow nor underflow.
    """

    systems: Systems
    xx: Float[Array, "K d *d"]
    group_coef: Float[Array, "K d"]
    coef: Float[Array, "L d"]
    slopes: Float[Array, "K d L"]
    ranks: Int[Array, " K"]
    min_share: Float[Array, ""]
    risk_unit: Float[Array, ""]

    @classmethod
    def from_moments(cls, moments: Moments, grid: Float[Array, "L K"], is_diagonal: bool, min_share: float) -> Self:
        """Build from NumPy arrays. `is_diagonal` requires two groups of full rank, in their pencil's basis."""
        variances = np.linalg.diagonal(moments.xx)
        if is_diagonal:
            xx = variances
            group_coef = moments.xy / variances
            ranks = np.full(2, xx.shape[1])
            systems = Systems(grid, None, grid @ xx, np.zeros((len(grid), xx.shape[1])))
        else:
            xx = moments.xx
            group_systems = build_systems(xx, np.eye(len(xx)))
            group_coef = group_systems.solve(moments.xy)
            ranks = group_systems.ranks
            systems = build_systems(xx, grid)
        coef = systems.solve(moments.xy)
        slopes = 2 * (moments.xx @ coef.T - moments.xy[..., None])
        # Rounding error in a slope of 0 would put half of the replicates below the population's risk.
        slope_tolerances = get_rank_tolerance(xx) * np.sqrt(moments.yy.sum() * variances.sum(axis=0))
        slopes = np.where(np.abs(slopes) > 1e-4 * slope_tolerances[:, None], slopes, 0)
        risk_unit = moments.yy.max() or np.float64(1)
        return cls(systems.with_inverse(), xx, group_coef, coef, slopes, ranks, np.float64(min_share), risk_unit)

    @property
    def is_diagonal(self) -> bool:
        """Whether `xx` holds only diagonals."""
        return self.xx.ndim == 2

    def combine_group_coef(self, group_coef: Float[Array, "d K R"]) -> Float[Array, "d L R"]:
        """Return eq 13, (sum_k w_lk xx_k)^-1 sum_k w_lk xx_k b_k, for each group's fitted coefficients b_k."""
        if self.is_diagonal:
            shares = self.systems.group_weights.T[:, None] * self.xx[..., None] / self.systems.curvature.T
            return shares[0, ..., None] * group_coef[:, :1] + shares[1, ..., None] * group_coef[:, 1:]
        return map_lanes(lambda lane_coef: self.systems.solve(jnp.matvec(self.xx, lane_coef.T)).T, group_coef)

    def compute_squared_norms(self, offsets: Float[Array, "d L R"], with_slopes: bool = False) -> Float[Array, "K L R"]:
        """Return v' xx_k v for each offset v and group k, plus v' slopes_k if `with_slopes`."""
        if self.is_diagonal:
            products = self.xx.T[..., None, None] * offsets[:, None]
        else:
            products = jnp.einsum("kij,jlr->kilr", self.xx, offsets).swapaxes(0, 1)
        if with_slopes:
            products = products + self.slopes.swapaxes(0, 1)[..., None]
        return sum_products(offsets[:, None], products)

    def compute_excess_risks(self, coef: Float[Array, "d L R"]) -> Float[Array, "K L R"]:
        """Return each group's risk under `coef` minus its risk on the population's path."""
        return self.compute_squared_norms(coef - self.coef.T[..., None], with_slopes=True)
