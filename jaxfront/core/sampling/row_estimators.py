"""Estimators that see a replicate's rows, and not only their moments."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Float, UInt32

from jaxfront.core.sampling.draws import convert_to_key, derive_substream
from jaxfront.core.sampling.samplers import Sampler
from jaxfront.formulas.arrays import Array

RowEstimator = Callable[..., Float[Array, "L p"]]
"""(key, x, y, group indices, group weights, and the offsets if there are any) -> coefficients."""

KEY_SUBSTREAM = 2**32 - 1
"""The substream of the estimators' key: the last one, which no sampler uses."""


def convert_coef(coef: Float[Array, "L p"], transform: Float[Array, "d+1 p+1"]) -> Float[Array, "L d"]:
    """Return the models of the rows (x, y) that have the residuals of `coef` on the rows (x, y) @ `transform`."""
    return coef.astype(transform.dtype) @ transform[:-1, :-1].T - transform[:-1, -1]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RowEstimators:
    """Estimators that share each replicate's rows and key.

    Attributes:
        estimators: The functions, as pytrees.
        sampler: Draws the rows in the user's units, from the streams of the population's working sampler.
        to_raw: The matrix from working rows to the user's.
        sizes: Each group's row count. It is static, since it sets the shape of the rows.
        offset_sampler: If set, draws the same rows' offsets, which the estimators get as a last argument.
    """

    estimators: tuple[RowEstimator, ...]
    sampler: Sampler
    to_raw: Float[Array, "d+1 p+1"]
    sizes: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    offset_sampler: Sampler | None = None

    def fit(self, stream: UInt32[Array, " 2"], group_weights: Float[Array, "L K"]) -> list[Float[Array, "d L"]]:
        """Return each estimator's working coefficients on the replicate of `stream`."""
        rows = self.sampler.draw_rows(stream, self.sizes)
        groups = jnp.concatenate([jnp.full(size, group, int) for group, size in enumerate(self.sizes)])
        key = convert_to_key(derive_substream(stream, KEY_SUBSTREAM))
        arguments = [key, rows[:, :-1], rows[:, -1], groups, group_weights]
        if self.offset_sampler is not None:
            arguments.append(self.offset_sampler.draw_rows(stream, self.sizes)[:, 0])
        return [convert_coef(jnp.asarray(estimator(*arguments)), self.to_raw).T for estimator in self.estimators]
