"""The interface between a kind of model and the inference.

A `ModelPath` gives the model at any group weights. Its `GridFit` holds the models of one grid, and gives their
held-out losses on the training rows. A new kind of model overrides `ModelPath.evaluate` to get a frontier,
`ModelPath.fit_grid` and `GridFit.hold_out` to get a recommendation and a dominance test,
`GridFit.build_influences` to get a band, and `GridFit.compute_coefficient_influences` to get standard errors.
Everything else has a default. The models must have linear predictors, to which any `Block.offset` is added, and the
link must be increasing.

Shapes: K groups, L grid points, d features and n rows of a block.
"""

import abc
import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, Integers, Mask
from jaxfront.data.blocks import Block
from jaxfront.data.dataset import Dataset
from jaxfront.data.encoding import Encoding
from jaxfront.data.errors import InputError, Parameter
from jaxfront.formulas.losses import SQUARED_ERROR, Loss
from jaxfront.frontier.minimax import find_minimax_weights
from jaxfront.frontier.point import Point

if TYPE_CHECKING:
    from jaxfront.frontier.influence import Influences
    from jaxfront.frontier.standard_errors import TrainingRows

MAX_LOG_ODDS = 80.0
"""The odds of 1e35 to 1 exceed the squared ratio of any two scales that float64 rows can hold apart."""


class Models(NamedTuple):
    """L models with linear predictors `x @ coef + intercept`, in the user's units.

    Attributes:
        coef: (L, d).
        intercept: (L,).
        risks: (L, K) each group's in-sample mean loss, without any penalty.
        mean_residuals: (L, K) each group's mean of y minus the predicted mean.
    """

    coef: Floats
    intercept: Floats
    risks: Floats
    mean_residuals: Floats

    def set_model(self, index: int, model: "Models") -> None:
        """Overwrite the model at `index` with the first one of `model`."""
        for values, replacement in zip(self, model, strict=True):
            values[index] = replacement[0]


class Landmarks(NamedTuple):
    """The models that in-sample risks define.

    Attributes:
        minimax_weights: (K,) the group weights of the model with the lowest worst-group risk.
        minimax_model: That model, if it is known more accurately than its weights determine it.
        fairest: For two groups, the model with the smallest gap between their risks, if it is known.
        outcome: For two groups, "balanced" if a lambda in [0, 1] closes the gap, or else how the data is skewed.
    """

    minimax_weights: Floats
    minimax_model: Models | None = None
    fairest: Point | None = None
    outcome: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class ModelPath(abc.ABC):
    """The models of one kind, fitted to one dataset, as a function of the group weights.

    Attributes:
        groups: The K labels of the dataset.
        sizes: (K,) its row counts.
        encoding: Its encoding.
        ridge: The penalty of every model.
        loss: The loss that the models minimize.
    """

    groups: tuple[Any, ...]
    sizes: Integers
    encoding: Encoding
    ridge: float
    loss: Loss = dataclasses.field(default=SQUARED_ERROR, kw_only=True)

    @property
    def name(self) -> str:
        """The kind of model, as it reads in a sentence or a legend."""
        return "regression"

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences that name any fallback that the fit took."""
        return ()

    @property
    def has_all_weights(self) -> bool:
        """Whether `evaluate` takes any group weights."""
        return True

    @abc.abstractmethod
    def evaluate(self, group_weights: Floats) -> Models:
        """Return the models that minimize sum_k w_k R_k, for each row w of `group_weights` (L, K)."""

    def fit_grid(self, dataset: Dataset, group_weights: Floats) -> "GridFit":
        """Return the models at `group_weights` (L, K), bound to `dataset`, which the path was fitted to."""
        return GridFit(self, dataset, group_weights)

    def solve_minimax(self, reference_risks: Floats) -> tuple[Floats, Models | None]:
        """Return the weights (K,) of the model that minimizes max_k (R_k - `reference_risks`_k), plus any penalty.

        Zeros give the minimax model, and each group's lowest risk gives the minimax-regret model. The second result is
        that model, if it is known more accurately than its weights determine it. The default needs only `evaluate`:
        for more than two groups, about 15 calls at K + 1 points each.
        """
        if len(self.groups) > 2:
            return find_minimax_weights(lambda weights: self.evaluate(weights).risks, reference_risks), None
        if point := self.try_solve_for_gap("minimax", np.subtract(*reference_risks)):
            return point.group_weights, None
        return np.eye(2)[np.argmax(self.evaluate(np.eye(2)[:1]).risks - reference_risks)], None

    def find_landmarks(self, grid: Floats) -> Landmarks:
        """Return the minimax model and, for two groups, the fairest. `grid` (L, K) holds points that will be fitted."""
        if len(self.groups) > 2:
            return Landmarks(*self.solve_minimax(np.zeros(len(self.groups))))
        if fairest := self.try_solve_for_gap("fairest", 0.0):
            return Landmarks(fairest.group_weights, None, fairest, "balanced")
        return Landmarks(np.eye(2)[self.evaluate(grid[:1]).risks.argmax()], outcome="skewed")

    def solve_for_gap(self, gap: float) -> Point:
        """Return the two-group model whose signed gap R_0 - R_1 is `gap`, or raise `InputError` if there is none.

        A model that can extend its path past lambda 0 and 1 overrides this, and returns the nearest model instead.
        """
        if point := self.try_solve_for_gap("chosen", gap):
            return point
        raise InputError("No lambda in [0, 1] has ", Parameter("gap", gap), ".")

    def trace_levelling_down(self, start: Point, stop: Point, count: int) -> list[Point]:
        """Return `count` models whose gaps are evenly spaced strictly between those of `start` and `stop`."""
        gaps = np.linspace(np.subtract(*start.risks), np.subtract(*stop.risks), count + 2)
        return [self.solve_for_gap(gap) for gap in gaps[1:-1]]

    def try_solve_for_gap(self, name: str, gap: float) -> Point | None:
        """Return the two-group model with this signed gap, or None if no lambda in [0, 1] has it.

        The search is over the log odds of lambda, which resolves weights next to either end.
        """
        from scipy.optimize import brentq

        def solve(log_odds: float) -> Point:
            return self.solve_point(name, 1 / (1 + np.exp([-log_odds, log_odds])))

        def compute_gap_error(log_odds: float) -> float:
            return float(np.subtract(*solve(log_odds).risks)) - gap

        if compute_gap_error(-MAX_LOG_ODDS) < 0 or compute_gap_error(MAX_LOG_ODDS) > 0:
            return None
        return solve(brentq(compute_gap_error, -MAX_LOG_ODDS, MAX_LOG_ODDS, maxiter=500))

    def solve_point(self, name: str, group_weights: Floats, loo_risks: Floats | None = None) -> Point:
        """Return the model at `group_weights` (K,)."""
        return self.make_point(name, group_weights, self.evaluate(group_weights[None]), 0, loo_risks)

    def make_point(
        self,
        name: str,
        group_weights: Floats,
        models: Models,
        index: int,
        loo_risks: Floats | None = None,
        rows: "TrainingRows | None" = None,
    ) -> Point:
        """Return the model at `index` of `models` as a `Point`. It has standard errors only with `rows`."""
        return Point(
            name=name,
            groups=self.groups,
            group_weights=group_weights,
            coef=models.coef[index],
            intercept=float(models.intercept[index]),
            risks=models.risks[index],
            mean_residuals=models.mean_residuals[index],
            loo_risks=loo_risks,
            encoding=self.encoding,
            sizes=self.sizes,
            loss=self.loss,
            _rows=rows,
        )


class HeldOutLosses(NamedTuple):
    """One block's rows under the models that were fitted without them, or without their clusters.

    Attributes:
        losses: (L, n) in `GridFit.risk_unit`. The caller may overwrite them.
        gradients: (p, n) each row's share times its term in the estimating equations of the last model, if the fit
            implements `compute_dependence_variance`.
    """

    losses: Floats
    gradients: Floats | None = None


class GridFit:
    """The models of a `ModelPath` at L points, bound to their training rows.

    Attributes:
        path: The path.
        dataset: The rows.
        group_weights: (L, K).
        risk_unit: The unit of held-out losses and influences, chosen so that their fourth powers do not overflow.
    """

    risk_unit = 1.0

    def __init__(self, path: ModelPath, dataset: Dataset, group_weights: Floats) -> None:
        self.path = path
        self.dataset = dataset
        self.group_weights = group_weights

    @functools.cached_property
    def models(self) -> Models:
        """The L models."""
        return self.path.evaluate(self.group_weights)

    @property
    def rank(self) -> int:
        """The number of coefficients, with any intercept, that the rows determine."""
        return self.dataset.encoding.feature_count + self.dataset.has_intercept

    @property
    def floats_per_row(self) -> int:
        """The size of the temporaries that `hold_out` allocates for each row."""
        return 3 * len(self.group_weights)

    def hold_out(self, blocks: list[Block]) -> list[HeldOutLosses]:
        """Return the held-out losses of each block of a batch. It is called from several threads at once.

        If the blocks have `clusters`, a row's whole cluster must be held out with it.
        """
        raise NotImplementedError(f"{type(self.path).__name__} has no held-out losses. Pass loo=False.")

    def compute_dependence_variance(
        self, gradient_covariances: Floats, index: int, is_baseline_fixed: bool = False
    ) -> Floats | float:
        """Return the variance (K,) that dependence between held-out losses adds to risk `index` minus the last risk.

        `gradient_covariances` (K, p, p) is the covariance of each group's sum of `HeldOutLosses.gradients`. The
        default of 0 understates the variance, by up to half where the groups are alike. With `is_baseline_fixed`,
        the risk that is subtracted belongs to the user's own model, on which no row has any influence.
        """
        return 0.0

    def compute_coefficient_influences(self, block: Block) -> Floats:
        """Return each row's first-order effect (L, 1 + d, n) on each model's intercept and coef, in the user's units.

        That is -H^-1 a g x, where H is the Hessian of the objective with any penalty, a is the row's share times its
        group's weight, and g is the derivative of its loss in the linear predictor. The sum of their squares is the
        sandwich variance. It is NaN for a coefficient that the rows do not determine. It is called only on request,
        for one model, from several threads at once.
        """
        raise NotImplementedError(f"{type(self.path).__name__} has no standard errors.")

    def build_influences(self) -> "Influences":
        """Return the rows' influences on the risks."""
        raise NotImplementedError(f"{type(self.path).__name__} has no influences, which a band requires.")

    def compute_risk_floor(self, index: int) -> float:
        """Return the risk up to which the losses of model `index` are only rounding error."""
        return 0.0

    def find_separated_points(self) -> Mask:
        """Return the mask (L,) of the points whose weighted rows have no finite minimizer, and get a substitute."""
        return np.zeros(len(self.group_weights), bool)

    def find_candidates(self) -> Integers:
        """Return the indices of the models that may be recommended."""
        return np.arange(len(self.group_weights))

    def iterate_local_fits(self) -> Iterator[tuple[int, "GridFit"]]:
        """Yield each index at which this fit holds only a placeholder, with a one-point fit that replaces it.

        They are yielded one at a time because each can be as large as this fit.
        """
        return iter(())
