"""Random factors of Wishart matrices, whose cost does not grow with the sample size.

A stream is the two words of a Threefry key: the first is offset by the replicate, and the second by the substream.
The random bits come from JAX. Its normal and gamma samplers are not used: on a CPU they would dominate a sweep.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.random import threefry2x32_p
from jaxtyping import Bool, Float, Int, PRNGKeyArray, UInt32

from jaxfront.formulas.arrays import Array

SINE_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(1, 19, 2))
"""sin(x) / x as a polynomial in -x^2. For |x| <= pi / 4 the first omitted term is below float64's precision."""


def derive_stream(key: PRNGKeyArray) -> UInt32[Array, " 2"]:
    """Return a stream from a JAX `key` of any implementation."""
    return jax.random.bits(key, (2,), jnp.uint32)


def derive_replicate_streams(stream: UInt32[Array, " 2"], indices: Int[Array, " R"]) -> UInt32[Array, "2 R"]:
    """Return a stream for each replicate index. Threefry allows consecutive keys, and `fold_in` compiles slower."""
    return stream[:, None] + jnp.where(jnp.arange(2)[:, None] == 0, indices.astype(jnp.uint32), 0)


def derive_substream(stream: UInt32[Array, "2 *R"], index: Array) -> UInt32[Array, "2 *R"]:
    """Return the independent substream `index` of a replicate's `stream`."""
    return stream + jnp.where(lax.broadcasted_iota(jnp.int32, stream.shape, 0) == 0, 0, jnp.uint32(index))


def convert_to_key(stream: UInt32[Array, " 2"]) -> PRNGKeyArray:
    """Return `stream` as a JAX key."""
    return jax.random.wrap_key_data(stream, impl="threefry2x32")


def draw_word_pairs(stream: UInt32[Array, "2 *R"], count: int) -> tuple[Array, Array]:
    """Return two arrays (count, *R) of random 32-bit words."""
    counters = lax.broadcasted_iota(jnp.uint32, (count, *stream.shape[1:]), 0)
    first, second = threefry2x32_p.bind(stream[:1], stream[1:], counters, jnp.zeros_like(counters))
    return first, second


def draw_uniform_pairs(stream: UInt32[Array, "2 *R"], count: int, dtype: Array) -> tuple[Array, Array]:
    """Return two arrays (count, *R) of uniforms on (0, 1]. Each has 32 bits, so that both precisions draw the same."""
    first, second = draw_word_pairs(stream, count)
    return (first.astype(dtype) + 0.5) / 2.0**32, (second.astype(dtype) + 0.5) / 2.0**32


def _evaluate_polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Return sum_i coefficients[i] x^i, by Horner's rule."""
    return functools.reduce(lambda total, coefficient: coefficient + x * total, reversed(coefficients))


def _transform_to_normals(u: Float[Array, "n R"], v: Float[Array, "n R"]) -> Float[Array, "2 n R"]:
    """Return the Box-Muller transform sqrt(-2 log v) (sin t, cos t) of uniforms, where t = 2 pi (u - 1/2).

    XLA does not vectorize `sin`, so this sums its series at t / 4 and doubles the angle twice.
    """
    angle = (u - 0.5) * (math.pi / 2)
    sine = angle * _evaluate_polynomial(SINE_COEFFICIENTS, -angle * angle)
    half_sine = 2 * sine * jnp.sqrt(1 - sine * sine)
    half_cosine = 1 - 2 * sine * sine
    radius = jnp.sqrt(2 * jnp.abs(jnp.log(v)))
    is_first = jnp.arange(2)[:, None, None] == 0
    return radius * jnp.where(is_first, 2 * half_sine * half_cosine, 1 - 2 * half_sine * half_sine)


class _Variates(NamedTuple):
    """Independent random variates in each lane.

    Attributes:
        gammas: One gamma variate for each shape parameter.
        normals: Pairs of standard normals.
        uniforms: Pairs of uniforms on (0, 1].
    """

    gammas: Float[Array, "m R"]
    normals: Float[Array, "2 normal_count R"]
    uniforms: Float[Array, "2 uniform_count R"]


class _RejectionState(NamedTuple):
    """The state of rejection sampling.

    Attributes:
        round_index: The number of completed rounds, and the index of the next round's substream.
        variates: The accepted gammas, with -1 where none is accepted yet, and the first round's other variates.
    """

    round_index: Int[Array, ""]
    variates: _Variates


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _draw_variates(
    streams: UInt32[Array, "2 R"], shapes: Float[Array, " m"], normal_count: int, uniform_count: int
) -> _Variates:
    """Draw gammas with `shapes` of 1 or more, `normal_count` pairs of normals and `uniform_count` pairs of uniforms.

    Marsaglia and Tsang's method takes c = shape - 1/3, a normal z and a uniform u. With v = (1 + z / sqrt(9 c))^3, it
    accepts c v if v > 0 and log u < z^2 / 2 + c (log v + 1 - v). A round has two proposals for each gamma, so that
    one round is nearly always enough.
    """
    shifted_shapes = shapes[:, None] - 1 / 3
    gamma_count = len(shapes)
    lane_count = streams.shape[1]
    transformed_count = gamma_count + normal_count
    pair_count = transformed_count + uniform_count + gamma_count

    def draw_round(state: _RejectionState) -> _RejectionState:
        round_index, previous = state
        pairs = draw_uniform_pairs(derive_substream(streams, round_index), pair_count, shapes.dtype)
        normals = _transform_to_normals(*(values[:transformed_count] for values in pairs))
        uniforms = jnp.stack([values[transformed_count:] for values in pairs])
        step = normals[:, :gamma_count] * lax.rsqrt(9 * shifted_shapes)
        log_acceptance = normals[:, :gamma_count] ** 2 / 2 + shifted_shapes * (
            3 * jnp.log(1 + step) - step * (3 + step * (3 + step))
        )
        is_accepted = (step > -1) & (jnp.log(uniforms[:, uniform_count:]) < log_acceptance)
        proposals = jnp.where(is_accepted, shifted_shapes * (1 + step) ** 3, -1)
        gammas = jnp.where(
            previous.gammas < 0, jnp.where(proposals[0] < 0, proposals[1], proposals[0]), previous.gammas
        )
        normals = normals[:, gamma_count:]
        uniforms = uniforms[:, :uniform_count]
        return _RejectionState(
            round_index + 1,
            _Variates(
                gammas,
                jnp.where(round_index == 0, normals, previous.normals),
                jnp.where(round_index == 0, uniforms, previous.uniforms),
            ),
        )

    # A shape that is not finite would never be accepted, so its gamma starts as NaN.
    initial_variates = _Variates(
        jnp.where(jnp.isfinite(shifted_shapes), -jnp.ones(lane_count, shapes.dtype), jnp.nan),
        jnp.zeros((2, normal_count, lane_count), shapes.dtype),
        jnp.zeros((2, uniform_count, lane_count), shapes.dtype),
    )
    initial_state = _RejectionState(0, initial_variates)
    return lax.while_loop(lambda state: jnp.any(state.variates.gammas < 0), draw_round, initial_state).variates


def compute_gamma_derivative(shapes: Array, gammas: Array) -> Array:
    """Return the derivative of each gamma variate in its shape a, at a fixed rank, by an expansion in 1 / a.

    With r = gamma / a and f = log(r) / (r - 1), it is r (f + ((1 - r f) / (r - 1) + 1/2) / (a (r - 1))). Near r = 1
    that cancels, and series in log r replace both terms.

    It is within 1% at a = 2 and 0.01% at a = 20. JAX's exact series needs about sqrt(a) terms for each variate.
    """
    ratio = gammas / shapes
    is_near_one = jnp.abs(ratio - 1) < 0.03
    log_ratio = jnp.log(ratio)
    deviation = jnp.where(is_near_one, 1, ratio - 1)
    leading = jnp.where(is_near_one, 1 - log_ratio / 2 + log_ratio**2 / 12, log_ratio / deviation)
    correction = jnp.where(is_near_one, 1 / 6 - log_ratio / 12, ((1 - ratio * leading) / deviation + 0.5) / deviation)
    return ratio * (leading + correction / shapes)


@_draw_variates.defjvp
def _draw_variates_jvp(
    normal_count: int, uniform_count: int, primals: Array, tangents: Array
) -> tuple[_Variates, _Variates]:
    streams, shapes = primals
    variates = _draw_variates(streams, shapes, normal_count, uniform_count)
    gamma_tangents = compute_gamma_derivative(shapes[:, None], variates.gammas) * tangents[1][:, None]
    return variates, _Variates(gamma_tangents, jnp.zeros_like(variates.normals), jnp.zeros_like(variates.uniforms))


def draw_bartlett_factors(
    streams: UInt32[Array, "2 R"], sizes: Float[Array, " K"], dimension: int, has_constant: Bool[Array, ""]
) -> Float[Array, "K m m R"]:
    """Draw lower-triangular G with G G' distributed as the sum of u u' over n standard normal rows u, for n in `sizes`.

    m is `dimension`. In column j < n, G_jj^2 is chi-squared with n - j degrees of freedom, and the entries below it are
    standard normal. The other columns are 0. With `has_constant`, the first entry of u is 1, so G_00^2 = n.
    Sizes may be fractional, and G is differentiable in them.
    """
    n_groups = len(sizes)
    column_indices = jnp.arange(dimension)[:, None]
    dof = sizes[:, None, None] - column_indices.astype(sizes.dtype)
    has_dof = dof > 0
    is_small = dof < 2
    shapes = jnp.where(has_dof, dof / 2, 1)
    # A strict triangle packs into a rectangle of half the rows: entry (i, j) beside entry (m-1-i, m-1-j).
    packed_row_count = (dimension + 1) // 2
    entry_count = n_groups * packed_row_count * dimension
    variates = _draw_variates(streams, (shapes + is_small).ravel(), math.ceil(entry_count / 2), n_groups)
    normals = variates.normals.reshape(-1, streams.shape[1])[:entry_count]
    packed = normals.reshape(n_groups, packed_row_count, dimension, -1)
    off_diagonal = jnp.concatenate([packed, packed[:, : dimension // 2][:, ::-1, ::-1]], axis=1)

    # Gamma(a) is Gamma(a + 1) U^(1/a). At most two columns of a group have a shape under 1.
    log_uniforms = jnp.log(variates.uniforms)[:, :, None]
    boost = jnp.exp(
        jnp.where(is_small, jnp.where(column_indices % 2 == 0, log_uniforms[0], log_uniforms[1]) / shapes, 0)
    )
    # Without `has_dof`, a size of 0 would reach sqrt(0), whose gradient is NaN even under the final mask.
    is_constant = (column_indices == 0) & has_constant & has_dof
    diagonal = jnp.sqrt(jnp.where(is_constant, dof, 2 * variates.gammas.reshape(boost.shape) * boost))
    row_indices = column_indices[:, None]
    factor = jnp.where(
        row_indices > column_indices, off_diagonal, jnp.where(row_indices == column_indices, diagonal[:, None], 0)
    )
    return jnp.where(has_dof[:, None], factor, 0)
