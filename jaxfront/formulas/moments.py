"""Each group's second moments, which determine the risk of every linear model."""

from typing import NamedTuple

from jaxtyping import Float

from jaxfront.formulas.arrays import Array, divide_no_nan, get_namespace


class Moments(NamedTuple):
    """The uncentered second moments of K groups. For an intercept, give x a column of ones.

    Attributes:
        xx: (K, d, d) E[x x'].
        xy: (K, d) E[x y].
        yy: (K,) E[y^2].
        count: (K,) each group's number of rows, or total sample weight.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> x, groups = jnp.array([[1.0], [2.0]]), jnp.array([0, 1])
        >>> first = core.moments(x, jnp.array([1.0, 1.0]), groups)
        >>> merged = first.merge(core.moments(x, jnp.array([3.0, 5.0]), groups))
        >>> merged.xy.tolist(), merged.count.tolist()
        ([[2.0], [6.0]], [2.0, 2.0])
    """

    xx: Float[Array, "K d d"]
    xy: Float[Array, "K d"]
    yy: Float[Array, " K"]
    count: Float[Array, " K"]

    @classmethod
    def from_joint(cls, joint: Float[Array, "K d+1 d+1"], count: Float[Array, " K"]) -> "Moments":
        """Split the second moments of the rows (x, y) into their blocks.

        Args:
            joint: (K, d + 1, d + 1) E[z z'] for z = (x, y).
            count: (K,) each group's number of rows, or total sample weight.

        Returns:
            The same moments, as `xx`, `xy` and `yy`.
        """
        return cls(joint[..., :-1, :-1], joint[..., -1, :-1], joint[..., -1, -1], count)

    @property
    def joint(self) -> Float[Array, "K d+1 d+1"]:
        """E[z z'] for z = (x, y)."""
        xp = get_namespace(*self)
        x_rows = xp.concatenate([self.xx, self.xy[..., None]], axis=-1)
        y_row = xp.concatenate([self.xy, self.yy[..., None]], axis=-1)
        return xp.concatenate([x_rows, y_row[..., None, :]], axis=-2)

    def merge(self, other: "Moments") -> "Moments":
        """Combine the moments of two chunks of rows. Either chunk may lack a group.

        Args:
            other: The moments of the other chunk, with the same groups and features.

        Returns:
            The moments of all rows: the mean of both, weighted by `count`.
        """
        count = self.count + other.count
        other_share = divide_no_nan(other.count, count)[..., None, None]
        xp = get_namespace(count)
        # An empty group's moments are arbitrary, and may be NaN.
        first, second = (xp.where(chunk.count[..., None, None] == 0, 0, chunk.joint) for chunk in (self, other))
        return self.from_joint((1 - other_share) * first + other_share * second, count)

    def penalised(self, penalty: Float[Array, "d d"]) -> "Moments":
        """Add a quadratic penalty to every group's risk.

        Args:
            penalty: (d, d) a positive semidefinite matrix.

        Returns:
            Moments whose risks are higher by coef' penalty coef, so that their path is the ridge path.
        """
        return self._replace(xx=self.xx + penalty)


class InterceptMoments(Moments):
    """The moments of a Gaussian population whose first column is an intercept's ones."""

    __slots__ = ()


class NonGaussianMoments(Moments):
    """The moments of a population that the core's Gaussian draws would misrepresent."""

    __slots__ = ()


def compute_group_risks(moments: Moments, coef: Float[Array, "*models d"]) -> Float[Array, "*models K"]:
    """Return R_k = yy_k - 2 coef' xy_k + coef' xx_k coef for each model in `coef` and each group k."""
    xp = get_namespace(coef, *moments)
    models = coef.reshape(-1, coef.shape[-1])
    terms = (models @ moments.xx - 2 * moments.xy[:, None]) * models
    return (moments.yy + xp.sum(terms, axis=-1).T).reshape(*coef.shape[:-1], -1)
