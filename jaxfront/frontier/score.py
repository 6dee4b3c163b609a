"""The risks of fitted models on test rows."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.blocks import Block
from jaxfront.data.dataset import Dataset
from jaxfront.data.passes import reduce_by_group
from jaxfront.data.results import Result, build_long_frame, format_values
from jaxfront.formulas.losses import Loss

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Score(Result):
    """A frontier's risks on test rows, from `Frontier.score`. A group without test rows has NaN.

    Attributes:
        groups: The K group labels, sorted.
        sizes: (K,) test rows.
        loss: The loss that the risks are means of.
        model_name: The kind of model.
        group_weights: (L, K) the grid.
        risks: (L, K) along the grid.
        mean_residuals: (L, K) mean of y minus the prediction.
        recommended: (K,) the recommended model's risks.
        pooled: (K,) the pooled model's risks.
        minimax: (K,) the minimax model's risks.
        fairest: (K,) the fairest model's risks. None for more than two groups.
        minimax_regret: (K,) the minimax-regret model's risks, if the frontier has that model.
        base: (K,) the risks of `base_predictions`, if the fit had them.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> frontier = jf.fit_frontier(X[::2], y[::2], sensitive_features=group[::2])
        >>> score = frontier.score(X[1::2], y[1::2], sensitive_features=group[1::2])
        >>> score.pooled.round(1), score.recommended.round(1)
        (array([3.5, 5.2]), array([4. , 4.5]))
    """

    groups: tuple[Any, ...]
    sizes: Integers
    loss: Loss
    model_name: str
    group_weights: Floats
    risks: Floats
    mean_residuals: Floats
    recommended: Floats
    pooled: Floats
    minimax: Floats
    fairest: Floats | None = None
    minimax_regret: Floats | None = None
    base: Floats | None = None

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per grid point and group."""
        return build_long_frame(self.groups, self.group_weights, risk=self.risks, mean_residual=self.mean_residuals)

    def __repr__(self) -> str:
        baseline = f"pooled {format_values(self.pooled)}" if self.base is None else f"base {format_values(self.base)}"
        return (
            f"Score(groups {format_values(self.groups)}, rows {format_values(self.sizes)}: risks of the recommended "
            f"model {format_values(self.recommended)}, of the {baseline})"
        )


def score_models(dataset: Dataset, loss: Loss, coef: Floats, intercept: Floats) -> tuple[Floats, Floats]:
    """Return the risks and the mean residuals, each (L, K), of the models `coef` (L, d) and `intercept` (L,)."""
    totals = reduce_by_group(
        dataset, lambda block: score_block(block, dataset, loss, coef, intercept), floats_per_row=2 * len(coef)
    )
    missing = np.full((2, len(coef)), np.nan)
    risks, mean_residuals = np.stack([missing if total is None else total for total in totals], axis=-1)
    return risks, mean_residuals


def score_block(block: Block, dataset: Dataset, loss: Loss, coef: Floats, intercept: Floats | float) -> Floats:
    """Return the terms (2, L) that a block of `dataset` adds to its group's risks and mean residuals."""
    target, shares = block.target, block.shares
    linear_predictors = np.column_stack([intercept + coef @ dataset.shift[1:-1], coef]) @ block.rows[:, :-1].T
    if block.offset is not None:
        linear_predictors += block.offset
    risks = loss.compute_deviance(target, linear_predictors) @ shares
    return np.stack([risks, target @ shares - loss.apply_inverse_link(linear_predictors) @ shares])
