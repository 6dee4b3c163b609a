"""Samplers that draw replicates' moments from a population, one replicate in each lane."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int, PRNGKeyArray, UInt32

from jaxfront.core.kernels import jit_kernel
from jaxfront.core.lanes.arrays import contract, map_lanes
from jaxfront.core.lanes.cholesky import find_independent_columns
from jaxfront.core.linear.batched import compute_inward_step
from jaxfront.core.sampling.draws import (
    convert_to_key,
    derive_stream,
    derive_substream,
    draw_bartlett_factors,
    draw_uniform_pairs,
)
from jaxfront.core.sampling.frames import draw_haar_frame
from jaxfront.core.sampling.pair_path import PairModel, solve_pair_path
from jaxfront.formulas.arrays import Array, get_rank_tolerance
from jaxfront.formulas.moments import InterceptMoments, Moments, NonGaussianMoments

ROW_BLOCK_SIZE = 40
"""The rows drawn in one block, so that sample sizes are values and not compiled shapes.

It trades the loop's overhead against the unused rows of the last block. Changing it changes every seed's draws.
"""
FIRST_FRAME_SUBSTREAM = 2**31
"""Group k's frame has this substream plus k. Blocks of rows and rounds of rejection sampling count up from 0."""


class Draw(NamedTuple):
    """One sample in each lane.

    Attributes:
        moments: The samples' moments, with the lanes on the last axis of each field.
        ranks: The rank of each group's features.
        streams: The streams that the samples were drawn from, if the caller has attached them.
        solve_path: If set, a faster way than `moments` to the results of `fit_path`, from the group weights.
        unbiased: Set if `moments` are ratios of random totals, and so biased. The same totals over their expected
            denominators, with the ratio of each denominator to its mean as the `count`.
    """

    moments: Moments
    ranks: Int[Array, "K R"]
    streams: UInt32[Array, "2 R"] | None = None
    solve_path: Callable[[Array], tuple[Array, Array]] | None = None
    unbiased: Moments | None = None

    def get_inward_steps(self, min_share: Float[Array, ""]) -> Float[Array, " R"]:
        """Return each lane's step for `solve_batched_path`, which is 0 unless some group is rank-deficient."""
        return jnp.where(jnp.any(self.ranks < self.moments.xy.shape[1], axis=0), compute_inward_step(min_share), 0)


def _split_joint_moments(joint: Float[Array, "K d+1 d+1 R"], sizes: Float[Array, " K"]) -> Moments:
    return map_lanes(lambda lane_joint: Moments.from_joint(lane_joint, sizes), joint)


class Sampler(Protocol):
    """A pytree that draws replicates."""

    def draw(self, streams: UInt32[Array, "2 R"], sizes: Float[Array, " K"]) -> Draw:
        """Draw one sample from each of `streams`, with `sizes[k]` rows in group k."""

    def draw_rows(self, stream: UInt32[Array, " 2"], sizes: tuple[int, ...]) -> Float[Array, "n d+1"]:
        """Return the rows (x, y), sorted by group, whose moments `draw` returns for `stream`. `sizes` is static."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GaussianSampler:
    """Draws rows (x, y) = factor_k u, for standard normal u.

    Attributes:
        factor: A square root of each group's joint second moments.
        has_constant: Whether the first entry of u is 1 instead.
        pair_model: If set, the constants with which a draw is solved straight from its Bartlett factors.
    """

    factor: Float[Array, "K d+1 m"]
    has_constant: Bool[Array, ""]
    pair_model: PairModel | None = None

    @classmethod
    def from_moments(cls, population: Moments, intercept: bool | None) -> "GaussianSampler":
        """Return the Gaussian with the moments `population`: centered, or with a first column of ones.

        With xx = L L' and s = L^-1 xy, the factor is [[L, 0], [s', sqrt(yy - s's)]].
        """
        root = jnp.linalg.cholesky(population.xx)
        signal = lax.linalg.triangular_solve(root, population.xy[:, None], lower=True, transpose_a=True)
        noise_variance = population.yy[:, None, None] - signal @ signal.mT
        noise_scale = jnp.where(noise_variance > 0, jnp.sqrt(jnp.where(noise_variance > 0, noise_variance, 1)), 0)
        factor = jnp.block([[root, jnp.zeros_like(signal.mT)], [signal, noise_scale]])
        return cls(factor, has_intercept(population, intercept))

    def draw(self, streams: UInt32[Array, "2 R"], sizes: Float[Array, " K"]) -> Draw:
        """Draw the moments factor G G' factor' / n from Bartlett factors G, at a cost independent of `sizes`."""
        scaled_factor = self.factor * lax.rsqrt(jnp.where(sizes == 0, 1, sizes))[:, None, None]
        bartlett_factors = draw_bartlett_factors(streams, sizes, scaled_factor.shape[-1], self.has_constant)
        root = jnp.einsum("gij,gjkr->gikr", scaled_factor, bartlett_factors)
        sample = _split_joint_moments(contract("gik,gjk->gij", root, root), sizes)
        ranks = jnp.minimum(jnp.ceil(sample.count), root.shape[1] - 1).astype(int)
        solve_path = functools.partial(solve_pair_path, self.pair_model, bartlett_factors) if self.pair_model else None
        return Draw(sample, ranks, solve_path=solve_path)

    def draw_rows(self, stream: UInt32[Array, " 2"], sizes: tuple[int, ...]) -> Float[Array, "n d+1"]:
        """Draw rows conditionally on the Bartlett factors G of `draw`.

        The QR decomposition of n standard normal rows is U = Q G', where the Haar frame Q (n, min(n, m)) is
        independent of G. The columns of G from n on are 0.
        """
        dimension = self.factor.shape[-1]
        dtype = self.factor.dtype
        bartlett_factors = draw_bartlett_factors(stream[:, None], jnp.array(sizes, dtype), dimension, self.has_constant)
        group_rows = []
        for group, size in enumerate(sizes):
            rank = min(size, dimension)
            substream = derive_substream(stream, FIRST_FRAME_SUBSTREAM + group)
            frame = draw_haar_frame(substream, (size, rank), self.has_constant, dtype)
            normals = frame @ bartlett_factors[group, :, :rank, 0].T
            normals = jnp.where(self.has_constant & (jnp.arange(dimension) == 0), 1, normals)  # 1 without rounding
            group_rows.append(normals @ self.factor[group].T)
        return jnp.concatenate(group_rows)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RowSampler:
    """Draws rows with replacement.

    Attributes:
        rows: The rows (x, y), sorted by group.
        edges: Group k is `rows[edges[k]:edges[k + 1]]`.
        cumulative: Each row's cumulative probability within its group plus the group's index, or None if the rows
            have equal weights.
    """

    rows: Float[Array, "n d+1"]
    edges: Int[Array, " K+1"]
    cumulative: Float[Array, " n"] | None

    def draw(self, streams: UInt32[Array, "2 R"], sizes: Float[Array, " K"]) -> Draw:
        """Draw rows. A larger sample extends a smaller one, so that sizes can be compared on common random numbers."""
        return _draw_in_blocks(self.draw_block, streams, sizes, self.rows.shape[1])

    def draw_rows(self, stream: UInt32[Array, " 2"], sizes: tuple[int, ...]) -> Float[Array, "n d+1"]:
        """Return the rows that `draw` selects."""
        return _concatenate_blocks(self.draw_block, stream, sizes)

    def draw_block(self, stream: Array, group: Array) -> Array:
        """Draw `ROW_BLOCK_SIZE` rows of `group`."""
        start, stop = self.edges[group], self.edges[group + 1]
        # The widest float, and 64 bits: with fewer, the rows of a large population would not be equally likely.
        high, low = draw_uniform_pairs(stream, ROW_BLOCK_SIZE, jnp.result_type(float))
        uniforms = high + (low - 0.5) / 2.0**32
        if self.cumulative is None:
            indices = start + (uniforms * (stop - start)).astype(start.dtype)
        else:
            indices = jnp.searchsorted(self.cumulative, group + uniforms, side="right")
        return self.rows.at[jnp.minimum(indices, stop - 1)].get(mode="promise_in_bounds")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FunctionSampler:
    """Draws rows ((1, x, y) - shift) @ transform from one function for each group.

    Attributes:
        shift: The origin of the working coordinates.
        transform: The linear map into the working coordinates.
        functions: `functions[k](key)` returns the arrays x and y of `ROW_BLOCK_SIZE` rows of group k.
    """

    shift: Float[Array, " p"]
    transform: Float[Array, "p d+1"]
    functions: tuple[Callable[..., tuple[Array, Array]], ...] = dataclasses.field(metadata={"static": True})

    def draw(self, streams: UInt32[Array, "2 R"], sizes: Float[Array, " K"]) -> Draw:
        """Call each group's function until it has returned that group's number of rows."""
        return _draw_in_blocks(self.draw_block, streams, sizes, self.transform.shape[1])

    def draw_rows(self, stream: UInt32[Array, " 2"], sizes: tuple[int, ...]) -> Float[Array, "n d+1"]:
        """Return the rows that the functions give `draw`."""
        return _concatenate_blocks(self.draw_block, stream, sizes)

    def draw_block(self, stream: Array, group: Array) -> Array:
        """Draw `ROW_BLOCK_SIZE` rows of `group`."""

        def make_branch(function: Callable[..., tuple[Array, Array]]) -> Callable[[PRNGKeyArray], Array]:
            return lambda key: jnp.column_stack([jnp.ones(ROW_BLOCK_SIZE), *function(key)]).astype(self.shift.dtype)

        rows = lax.switch(group, [make_branch(function) for function in self.functions], convert_to_key(stream))
        return (rows - self.shift) @ self.transform


def draw_indexed_block(
    draw_block: Callable[[Array, Array], Array], stream: Array, group: Array, group_count: int, index: Array
) -> Array:
    """Return block `index` of `group` in the replicate of `stream`."""
    return draw_block(derive_substream(stream, index * group_count + group), group)


def _concatenate_blocks(draw_block: Callable[[Array, Array], Array], stream: Array, sizes: tuple[int, ...]) -> Array:
    """Return the rows that `_draw_in_blocks` sums for `stream`, sorted by group."""
    group_rows = []
    for group, size in enumerate(sizes):
        draw_blocks = jax.vmap(functools.partial(draw_indexed_block, draw_block, stream, group, len(sizes)))
        blocks = draw_blocks(jnp.arange(math.ceil(size / ROW_BLOCK_SIZE)))
        group_rows.append(blocks.reshape(-1, blocks.shape[-1])[:size])
    return jnp.concatenate(group_rows)


def _draw_in_blocks(
    draw_block: Callable[[Array, Array], Array], streams: Array, sizes: Float[Array, " K"], column_count: int
) -> Draw:
    """Return the moments of rows from `draw_block(stream, group)`, which has shape (ROW_BLOCK_SIZE, column_count)."""

    def draw_joint_moments(stream: Array, group: Array) -> Array:
        def add_block(index: Array, sums: Array) -> Array:
            rows = draw_indexed_block(draw_block, stream, group, len(sizes), index)
            rows = jnp.where(index * ROW_BLOCK_SIZE + jnp.arange(ROW_BLOCK_SIZE)[:, None] < sizes[group], rows, 0)
            return sums + rows.T @ rows

        block_count = jnp.ceil(sizes[group] / ROW_BLOCK_SIZE).astype(int)
        sums = lax.fori_loop(0, block_count, add_block, jnp.zeros((column_count, column_count), sizes.dtype))
        return sums / sizes[group]

    def draw_group(group: Array) -> tuple[Array, Array]:
        joint = map_lanes(lambda stream: draw_joint_moments(stream, group), streams)
        return joint, find_independent_columns(joint[:-1, :-1]).sum(axis=0)

    joint, ranks = lax.map(draw_group, jnp.arange(len(sizes)))
    return Draw(_split_joint_moments(joint, sizes), ranks)


def has_intercept(population: Moments, intercept: bool | None) -> Bool[Array, ""]:
    """Return `intercept` or, if it is None, whether the population's first column is an intercept's ones.

    E[x^2] = 1 also holds for a feature of unit variance. So plain moments must in addition come from rows (a count
    above 1), have first-row means that differ between groups, and not be correlation matrices.
    """
    if isinstance(population, NonGaussianMoments):
        raise TypeError(
            "population holds the moments of a distribution that is not a centred or intercept Gaussian, so Gaussian "
            "draws would misstate its risks. Use jaxfront.sweep or jaxfront.excess_risk on the population, or pass "
            "core.Moments(*moments) and intercept= to accept the Gaussian approximation."
        )
    if intercept is not None or isinstance(population, InterceptMoments):
        return jnp.asarray(intercept is None or intercept)
    xx = population.xx
    is_one = jnp.abs(jnp.linalg.diagonal(xx) - 1) < get_rank_tolerance(xx)
    means_differ = jnp.any(xx[:, 0, 1:] != xx[0, 0, 1:])
    return jnp.all(is_one[:, 0] & (population.count > 1)) & means_differ & ~jnp.all(is_one)


def as_sizes(sizes: Array, population: Moments) -> Float[Array, " K"]:
    """Broadcast `sizes` to one size for each group, in the dtype of `population`."""
    return jnp.broadcast_to(jnp.asarray(sizes, jnp.result_type(population.xx, float)), population.yy.shape)


@jit_kernel("intercept")
def draw_moments(key: PRNGKeyArray, population: Moments, sizes: Array, intercept: bool | None = None) -> Moments:
    """Draw the moments of a sample from the Gaussian linear model with the population's moments.

    The draw is differentiable in `population` and, to first order, in `sizes`. Its cost does not depend on `sizes`.

    Args:
        key: A JAX random key.
        population: The moments of K groups.
        sizes: The number of rows in every group, or (K,) one for each. Sizes may be fractional, or 0.
        intercept: Whether the first feature is a column of ones. Otherwise the features are centered. By default it
            is inferred from `population`. It is static.

    Returns:
        The sample's moments, whose `count` is `sizes`.

    Raises:
        TypeError: If `population` is the `moments` of a population that is not Gaussian.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> xx, xy, yy = jnp.ones((2, 1, 1)), jnp.array([[1.0], [2.0]]), jnp.array([2.0, 5.0])
        >>> population = core.Moments(xx, xy, yy, count=jnp.ones(2))
        >>> sample = core.draw_moments(jax.random.key(0), population, 1e6)
        >>> [round(value, 1) for value in sample.yy.tolist()]
        [2.0, 5.0]
    """
    sampler = GaussianSampler.from_moments(population, intercept)
    draw = sampler.draw(derive_stream(key)[:, None], as_sizes(sizes, population))
    return Moments(*(field[..., 0] for field in draw.moments))
