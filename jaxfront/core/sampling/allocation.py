"""Real-valued sample sizes that spend a budget, refined by gradient descent."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from jaxfront.core.sampling.excess import estimate_excess
from jaxfront.core.sampling.samplers import GaussianSampler
from jaxfront.formulas.arrays import Array, divide_no_nan, get_namespace
from jaxfront.formulas.designs import Design, DesignRates
from jaxfront.formulas.moments import Moments

# The values of these constants were chosen empirically. Each docstring says what its constant trades.
DRAWS_PER_STEP = 16
"""More draws lower the noise of a step's gradient, at a proportional cost."""
MAX_LOG_STEP = 0.3
"""The largest change of a log size in one step. It bounds the effect of an outlying gradient, but slows a far start."""
NOISY_HALF_LIFE = 1.5
EXACT_HALF_LIFE = 30
"""The steps after which the step size has halved. Noise needs an early decay, and exact losses converge without it."""
LOGIT_HALF_LIFE_RATIO = 4
"""The logits' step size decays this many times later, so that the loss weights still move once the sizes settle."""
GAP_GAIN = 4
"""The weight of recent gaps in the logits. It damps the oscillation of the accumulated gaps, but passes on noise."""
GAP_SMOOTHING = 0.5
SCALE_SMOOTHING = 0.2
"""The weights of the newest value in two exponential moving averages, which trade lag against noise."""
BOUND_GROUP_WEIGHT = 1e-6
"""The relative weight of a group at one of its limits: negligible, but positive in case every group is at one."""


class Budget(NamedTuple):
    """The constraints costs' sizes <= total and min_sizes <= sizes <= max_sizes.

    Attributes:
        total: The cost allowed for all rows, including those already collected.
        costs: Each group's cost per row.
        min_sizes: Each group's minimum size.
        max_sizes: Each group's maximum size.
    """

    total: Float[Array, ""]
    costs: Float[Array, " K"]
    min_sizes: Float[Array, " K"]
    max_sizes: Float[Array, " K"]

    def compute_sizes(self, ratios: Float[Array, " K"], base: Array = 0) -> Float[Array, " K"]:
        """Return clip(base + t ratios, min_sizes, max_sizes) for the t at which the sizes cost `total`.

        The cost is piecewise linear in t, with a breakpoint wherever a group reaches a limit.
        """
        xp = get_namespace(ratios, *self)
        min_sizes = self.min_sizes
        max_sizes = xp.minimum(self.max_sizes, xp.maximum(self.total / self.costs, min_sizes))
        breakpoints = xp.sort(xp.concatenate([divide_no_nan(limit - base, ratios) for limit in (min_sizes, max_sizes)]))
        breakpoint_costs = xp.clip(base + breakpoints[:, None] * ratios, min_sizes, max_sizes) @ self.costs
        return xp.clip(base + xp.interp(self.total, breakpoint_costs, breakpoints) * ratios, min_sizes, max_sizes)


class RefinementState(NamedTuple):
    """The iterate of `refine_sizes`. A loss's gap is its relative distance below the largest of the J losses.

    Attributes:
        log_factors: The logarithms of the factors applied to the initial ratios.
        optimizer_state: optax's state.
        accumulated_gaps: Each loss's gaps, summed over the steps with decaying weights.
        smoothed_gaps: The moving average of each loss's gap.
        gain_scale: The moving average of the mean absolute marginal gain, which normalizes a step.
    """

    log_factors: Float[Array, " K"]
    optimizer_state: Any
    accumulated_gaps: Float[Array, " J"]
    smoothed_gaps: Float[Array, " J"]
    gain_scale: Float[Array, ""]


def refine_sizes(
    compute_losses: Callable[[Array, Array], Float[Array, " J"]],
    budget: Budget,
    ratios: Float[Array, " K"],
    step_count: Array,
    half_life: float,
) -> Float[Array, " K"]:
    """Minimize the largest of `compute_losses(sizes, step)`, which may be noisy, starting from sizes in `ratios`.

    A group's marginal gain is g_k = -(d loss / d n_k) / cost_k. At the optimum it is equal for all groups that are
    not at a limit. For a loss like sum_k A_k / n_k, (g_k - mean g) / (2 mean g) is Newton's step in log n_k. The step
    size 1 / (1 + step / half_life) then averages the noise. The J losses are combined by multiplicative weights: a
    loss's weight grows while it is the largest.
    """
    import optax

    optimizer = optax.chain(optax.sgd(lambda step: 1 / (1 + step / half_life)), optax.clip(MAX_LOG_STEP))

    def take_step(step: Array, state: RefinementState) -> RefinementState:
        sizes = budget.compute_sizes(ratios * jnp.exp(state.log_factors))
        losses, pull_back = jax.vjp(lambda sizes: compute_losses(sizes, step), sizes)
        # The loss weights and the scale come from earlier steps: this step's noise in them would bias the gradient.
        loss_weights = jax.nn.softmax(state.accumulated_gaps + GAP_GAIN * state.smoothed_gaps)
        gains = -pull_back(loss_weights)[0] / budget.costs
        is_interior = (sizes > budget.min_sizes) & (sizes < budget.max_sizes)
        spending = budget.costs * sizes * jnp.where(is_interior, 1, BOUND_GROUP_WEIGHT)
        mean_gain = spending @ gains / spending.sum()
        mean_absolute_gain = spending @ jnp.abs(gains) / spending.sum()
        gain_scale = jnp.where(step == 0, mean_absolute_gain, state.gain_scale)
        direction = divide_no_nan(mean_gain - gains, 2 * gain_scale)
        updates, optimizer_state = optimizer.update(direction, state.optimizer_state)
        gaps = divide_no_nan(losses - losses.max(), jnp.abs(losses).max())
        return RefinementState(
            state.log_factors + updates,
            optimizer_state,
            state.accumulated_gaps + gaps / (1 + step / (LOGIT_HALF_LIFE_RATIO * half_life)) ** 0.5,
            (1 - GAP_SMOOTHING) * state.smoothed_gaps + GAP_SMOOTHING * gaps,
            (1 - SCALE_SMOOTHING) * gain_scale + SCALE_SMOOTHING * mean_absolute_gain,
        )

    log_factors = jnp.zeros_like(ratios)
    gaps = jnp.zeros(jax.eval_shape(compute_losses, ratios, step_count).shape, ratios.dtype)
    state = RefinementState(log_factors, optimizer.init(log_factors), gaps, gaps, jnp.zeros((), ratios.dtype))
    state = lax.fori_loop(0 * step_count, step_count, take_step, state)
    return budget.compute_sizes(ratios * jnp.exp(state.log_factors))


def refine_by_draws(
    stream: Array,
    moments: Moments,
    sampler: GaussianSampler,
    grid: Float[Array, "L K"],
    loss_coefficients: Float[Array, "J L K"],
    budget: Budget,
    ratios: Float[Array, " K"],
    step_count: Array,
) -> Float[Array, " K"]:
    """Run `refine_sizes` on the losses sum_lk loss_coefficients_jlk excess_lk, with new Bartlett draws at each step."""
    roots = sampler.factor[:, :-1, :-1]

    @jax.jit  # traced once, for its shape and for the loop
    def compute_losses(sizes: Array, step: Array) -> Array:
        step_stream = stream + jnp.uint32(DRAWS_PER_STEP * step) * (jnp.arange(2) == 0)
        sizes = jnp.maximum(sizes, 1)
        excess = estimate_excess(step_stream, moments, roots, sampler.has_constant, sizes, grid, DRAWS_PER_STEP)
        return jnp.tensordot(loss_coefficients, excess.total, 2)

    return refine_sizes(compute_losses, budget, ratios, step_count, NOISY_HALF_LIFE)


def refine_by_rates(
    rates: DesignRates, poles: Float[Array, " K"], budget: Budget, design: Design, step_count: Array
) -> Float[Array, " K"]:
    """Run `refine_sizes` on the first-order losses, from sizes in the ratios of those of `design`, for its clusters."""

    def compute_losses(sizes: Array, _step: Array) -> Array:
        return rates.evaluate(design._replace(sizes=sizes), poles)

    return refine_sizes(compute_losses, budget, design.sizes, step_count, EXACT_HALF_LIFE)
