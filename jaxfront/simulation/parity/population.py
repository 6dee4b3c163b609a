"""Populations of scores, given by each group's quantile function."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from jax.tree_util import Partial

from jaxfront.core.kernels import call_compiled
from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grid import validate_point
from jaxfront.data.grouped import GroupedValues, split_rows_by_code
from jaxfront.data.labels import sort_labels
from jaxfront.data.limits import MAX_GROUPS
from jaxfront.data.results import build_long_frame, format_values
from jaxfront.data.row_validator import RowValidator
from jaxfront.formulas.arrays import Array
from jaxfront.formulas.search import interpolate
from jaxfront.formulas.sketch import compute_effective_size
from jaxfront.runtime.jax_scope import use_float64_scope
from jaxfront.simulation.parity.quadrature import build_rank_grid
from jaxfront.simulation.tracing import trace_estimator

if TYPE_CHECKING:
    import pandas as pd

MAX_ATOM_PROBABILITY = 1e-3
"""A quantile function may be flat over this range of ranks, as rounding makes it. It is three cells of the table."""
MAX_TIE_PROBABILITY = 0.01
"""`from_scores` interpolates across a tie up to this probability, or up to the noise in its rows' ranks if larger."""
TAIL_PROBABILITY = 1e-10
MAX_TAIL_SHARE = 0.01
"""The limit on the share of a group's variance beyond `TAIL_PROBABILITY`, past which the grid omits too much of it."""
SCORE_RANGE = (1e-60, 1e60)
"""The limits on a group's standard deviation. The variance of a squared error holds its fourth power."""

type QuantileFunction = Callable[[Array], Array]


class TracedPopulation(NamedTuple):
    """The current state of a population's quantile functions.

    Attributes:
        functions: Each group's function, identified by its trace.
        quantiles: (K, `TABLE_SIZE`) their values on the rank grid.
    """

    functions: tuple[Partial, ...]
    quantiles: Floats


class ScorePopulation:
    """Each group's distribution of scores, for `sweep_parity`.

    The true fair map sends group s's score of rank u to sum_t w_t Q_t(u). It requires continuous distributions,
    since no map splits an atom.

    Args:
        quantile_functions: A sequence, or a mapping by label, of each group's Q: an increasing, elementwise JAX
            function from an array of ranks in (0, 1) to scores. Arrays that are bound with `jax.tree_util.Partial`
            can change without a new compilation.
        group_weights: The barycenter's positive weights w, up to scale. By default they are equal.

    Attributes:
        groups: The K labels.
        group_weights: (K,) the barycenter's weights, which sum to 1.

    Raises:
        ValueError: If there are fewer than two groups, a weight is not positive, or a function is not traceable,
            returns the wrong shape or a value that is not finite, decreases, has an atom, or has tails so heavy that
            its variance cannot be integrated.

    Example:
        >>> import jaxfront as jf
        >>> population = jf.ScorePopulation({"a": lambda u: u, "b": lambda u: 2 + u})
        >>> population.to_frame()["cost"].round(3).tolist()
        [1.0, 1.0]
    """

    def __init__(
        self, quantile_functions: Iterable[QuantileFunction] | Mapping[Any, QuantileFunction], group_weights: Any = None
    ) -> None:
        functions_by_label = _validate_functions(quantile_functions)
        self.groups = sort_labels(functions_by_label, "quantile_functions")
        self._functions = tuple(functions_by_label[label] for label in self.groups)
        group_weights = np.ones(len(self.groups)) if group_weights is None else group_weights
        self.group_weights = validate_point(group_weights, self.groups, "group_weights")
        if not self.group_weights.all():
            raise InputError(Parameter("group_weights"), f" must be positive; got {format_values(self.group_weights)}.")
        self.group_weights.flags.writeable = False
        self._trace()

    @classmethod
    def from_scores(
        cls, scores: Any, *, sensitive_features: Any, sample_weight: Any = None, group_weights: Any = None
    ) -> Self:
        """Build the population whose quantile functions interpolate each group's distinct scores linearly.

        Without ties or weights, they are those of `numpy.quantile`.

        Args:
            scores: (n,) the scores.
            sensitive_features: Each row's group. Several columns mean their intersections.
            sample_weight: (n,) non-negative row weights.
            group_weights: The barycenter's weights. By default they are the groups' shares of the rows.

        Returns:
            The population.

        Raises:
            ValueError: If an argument is invalid, a group has one distinct score, or many of its rows share a score.
        """
        rows = GroupedValues.validate(RowValidator(), scores, "scores", sensitive_features, sample_weight)
        sample_weight = np.ones(len(rows.values)) if rows.sample_weight is None else rows.sample_weight
        functions = {}
        shares = []
        for code, indices in split_rows_by_code(rows.codes):
            label = rows.groups[code]
            functions[label] = _build_quantile_function(rows.values[indices], sample_weight[indices], label)
            shares.append(sample_weight[indices].sum())
        return cls(functions, shares if group_weights is None else group_weights)

    def to_frame(self) -> "pd.DataFrame":
        """Return each group's weight, mean and standard deviation, and its mean squared change under the fair map."""
        quantiles = self._trace().quantiles
        probabilities = build_rank_grid().probabilities
        means = quantiles @ probabilities
        stds = np.sqrt((quantiles - means[:, None]) ** 2 @ probabilities)
        costs = compute_group_costs(quantiles, self.group_weights)
        return build_long_frame(self.groups, weight=self.group_weights, mean=means, std=stds, cost=costs)

    def __repr__(self) -> str:
        return f"ScorePopulation(groups {format_values(self.groups)}, weights {format_values(self.group_weights)})"

    def _trace(self) -> TracedPopulation:
        """Trace, tabulate and check the functions afresh, since a value that one reads may have changed."""
        functions, quantiles = zip(*map(_trace_quantile_function, self._functions, self.groups), strict=True)
        return TracedPopulation(functions, np.stack(quantiles))


def compute_group_costs(quantiles: Floats, group_weights: Floats) -> Floats:
    """Return each group's mean squared change (K,) under the true fair map, from a `TracedPopulation`'s `quantiles`."""
    return (quantiles - group_weights @ quantiles) ** 2 @ build_rank_grid().probabilities


def _validate_functions(functions: Any) -> dict[Any, QuantileFunction]:
    if hasattr(functions, "items"):
        functions_by_label = dict(functions.items())
    else:
        functions_by_label = dict(enumerate(functions if isinstance(functions, Iterable) else [functions]))
    if not 2 <= len(functions_by_label) <= MAX_GROUPS or not all(map(callable, functions_by_label.values())):
        raise InputError(
            Parameter("quantile_functions"),
            f" must be a sequence or mapping of 2 to {MAX_GROUPS:,} functions; got {functions!r:.200}. For an array of "
            "scores, use ScorePopulation.from_scores.",
        )
    return functions_by_label


def _build_quantile_function(scores: Floats, sample_weight: Floats, label: Any) -> Partial:
    """Interpolate the distinct `scores` at their midranks, stretched to run from 0 to 1."""
    values, indices, counts = np.unique(scores, return_inverse=True, return_counts=True)
    if len(values) < 2:
        raise InputError(Parameter("scores"), f" has one distinct value in group {label!r}; a population requires 2.")
    probabilities = np.bincount(indices, sample_weight) / sample_weight.sum()
    tie_index = np.argmax(probabilities * (counts > 1))
    max_probability = max(MAX_TIE_PROBABILITY, 0.5 / compute_effective_size(sample_weight) ** 0.5)
    if counts[tie_index] > 1 and probabilities[tie_index] > max_probability:
        raise InputError(
            Parameter("scores"), f" in group {label!r}", _describe_atom(values[tie_index], probabilities[tie_index])
        )
    midranks = np.cumsum(probabilities) - probabilities / 2
    return Partial(interpolate, inputs=(midranks - midranks[0]) / np.ptp(midranks), outputs=values)


def _describe_atom(score: float, probability: float) -> str:
    return (
        f" has an atom of probability {probability:.2g} at the score {score:.6g}. No map splits tied scores, so there "
        "is no true fair map. Spread them over an interval."
    )


def _evaluate_function(function: Partial, ranks: Array) -> Array:
    return function(ranks)


def _trace_quantile_function(function: QuantileFunction, label: Any) -> tuple[Partial, Floats]:
    """Return `function` identified by its trace, and its values on the rank grid. Raise `InputError` if invalid."""
    ranks = build_rank_grid().ranks.copy()  # JAX cannot see one array in two precisions
    subject = Parameter("quantile_functions"), f"[{label!r}]"
    try:
        traced = trace_estimator(function, ranks)
    except (TypeError, ValueError) as error:
        raise InputError(
            *subject,
            f" cannot be traced on an array of ranks ({type(error).__name__}). Write it elementwise, with jax.numpy.",
        ) from error
    with use_float64_scope():
        quantiles, repeated_quantiles = (
            np.asarray(call_compiled(_evaluate_function, traced, points))
            for points in (ranks, ranks[: len(ranks) // 2].repeat(2))
        )
    if quantiles.shape != ranks.shape or quantiles.dtype.kind not in "fiub":
        raise InputError(
            *subject,
            f" must return one score for each rank; got {quantiles.dtype} {quantiles.shape} for {ranks.shape}.",
        )
    quantiles = quantiles.astype(float)
    if problem := _diagnose_quantiles(quantiles):
        raise InputError(*subject, problem)
    if not np.allclose(repeated_quantiles[::2], quantiles[: len(ranks) // 2], 1e-6, 1e-12 * np.ptp(quantiles)):
        raise InputError(*subject, " must be elementwise, but its score at one rank depends on the other ranks.")
    return traced, np.maximum.accumulate(quantiles)


def _diagnose_quantiles(quantiles: Floats) -> str | None:
    """Return why `quantiles` on the rank grid are not those of a continuous distribution, or None if they are."""
    ranks, probabilities = build_rank_grid()
    if not np.isfinite(quantiles).all():
        index = np.argmin(np.isfinite(quantiles))
        return f" returns {quantiles[index]} at the rank {ranks[index]:.12g}. It must be finite on (0, 1)."
    with np.errstate(over="ignore", invalid="ignore"):
        variance_terms = probabilities * (quantiles - quantiles @ probabilities) ** 2
    std = variance_terms.sum() ** 0.5
    decreases = np.maximum.accumulate(quantiles) - quantiles
    if (is_decreasing := decreases > 1e-9 * std + 1e-14 * np.abs(quantiles)).any():  # beyond rounding
        return f" must be increasing, but it decreases at the rank {ranks[np.argmax(is_decreasing)]:.6g}."
    values, indices = np.unique(quantiles, return_inverse=True)
    value_probabilities = np.bincount(indices, probabilities)
    if value_probabilities.max() > MAX_ATOM_PROBABILITY:
        return _describe_atom(values[value_probabilities.argmax()], value_probabilities.max())
    if not SCORE_RANGE[0] < std < SCORE_RANGE[1]:
        return f" has a standard deviation of {std:.3g}, outside {SCORE_RANGE}. Rescale it."
    tail_share = variance_terms[np.minimum(ranks, 1 - ranks) < TAIL_PROBABILITY].sum() / std**2
    if tail_share > MAX_TAIL_SHARE:
        return (
            f" has {tail_share:.0%} of its variance within {TAIL_PROBABILITY} of the ranks 0 and 1, so its mean "
            "squared errors are infinite or cannot be integrated. Truncate its tails."
        )
    return None
