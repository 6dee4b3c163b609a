"""The fitted frontier of a dataset."""

import dataclasses
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.chunks import Inputs
from jaxfront.data.dataset import Dataset
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grid import validate_point
from jaxfront.data.labels import format_label
from jaxfront.data.limits import MAX_GRID
from jaxfront.data.results import Result, build_long_frame, format_values
from jaxfront.data.scalars import validate_choice, validate_integer, validate_number
from jaxfront.formulas.losses import SQUARED_ERROR, Loss
from jaxfront.frontier.gain import Gain
from jaxfront.frontier.model_path import ModelPath, Models
from jaxfront.frontier.point import Point
from jaxfront.frontier.score import Score, score_models
from jaxfront.frontier.standard_errors import TrainingRows

if TYPE_CHECKING:
    import pandas as pd

LANDMARK_NAMES = ("recommended", "pooled", "minimax", "minimax_regret", "fairest", "base")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Frontier(Result):
    """The models that trade the groups' risks, from `fit_frontier`.

    Attributes:
        groups: The K group labels, sorted.
        sizes: (K,) rows used.
        group_weights: (L, K) the grid. `lambdas` is its first column.
        coef: (L, d) in the features' own units and on the link's scale, named by `feature_names`.
        intercept: (L,).
        risks: (L, K) in-sample mean losses.
        mean_residuals: (L, K) mean of y minus the predicted mean.
        loo_risks: (L, K) leave-one-out risks, exact for least squares: what to expect on new rows. None
            with `loo=False`.
        pooled: The model that ignores the groups, with the same loss and penalty.
        minimax: The model with the lowest in-sample risk for the worst group.
        certificate: No model's worst in-sample risk, with any penalty, is below minimax's by more than this.
        fairest: The model with the smallest in-sample gap. On skewed data it levels down. None for more than two
            groups.
        outcome: How the gap closes: "balanced", "regular", "hard" or "unclosable". None for more than two groups.
        recommended: The model to deploy: the baseline, unless leave-one-out shows a clear gain for the worst group at
            a proportionate cost to the others.
        gain: The recommended model's leave-one-out gain over the baseline. None with `loo=False`.
        rank: The number of independent features, less than d where columns are constant or collinear.
        base: The model behind `base_predictions`, which it returns unchanged. None if the fit had none.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> frontier = jf.fit_frontier(X, y, sensitive_features=group)
        >>> frontier.coef.shape, frontier.balance
        ((101, 6), 'balanced')
        >>> frontier.pooled.loo_risks.round(2), frontier.recommended.loo_risks.round(2)
        (array([3.49, 4.96]), array([3.94, 4.32]))
    """

    groups: tuple[Any, ...]
    sizes: Integers
    group_weights: Floats
    coef: Floats
    intercept: Floats
    risks: Floats
    mean_residuals: Floats
    loo_risks: Floats | None
    pooled: Point
    minimax: Point
    certificate: float
    fairest: Point | None
    outcome: str | None
    recommended: Point
    gain: Gain | None
    rank: int
    base: Point | None
    _path: ModelPath
    _minimax_regret: Point | None = None
    _rows: TrainingRows | None = None

    @property
    def minimax_regret(self) -> Point | None:
        """The model with the lowest largest regret: a group's in-sample risk minus that under its own best model.

        Unlike `minimax`, it does not favour a group for being noisy. It is found on first use. It is None only for
        three or more groups that were saved without it, as in format version 2.
        """
        if self._minimax_regret is None and self._path.has_all_weights:
            best_risks = np.diagonal(self._path.evaluate(np.eye(len(self.groups))).risks)
            group_weights, model = self._path.solve_minimax(best_risks)
            model = model or self._path.evaluate(group_weights[None])
            point = self._path.make_point("minimax_regret", group_weights, model, 0, None, self._rows)
            object.__setattr__(self, "_minimax_regret", point)
        return self._minimax_regret

    @property
    def baseline(self) -> Point:
        """The model that gains are measured against: `base` if there is one, otherwise `pooled`."""
        return self.base or self.pooled

    @property
    def classes(self) -> tuple[str, str] | None:
        """The target's two text labels, if it had them. A prediction is the probability of the second."""
        return self.pooled.classes

    @property
    def lambdas(self) -> Floats:
        """(L,) the weight on `groups[0]`."""
        return self.group_weights[:, 0]

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self._path.encoding.feature_names

    @property
    def model_name(self) -> str:
        """The kind of model, such as "least squares"."""
        return self._path.name

    @property
    def loss(self) -> Loss:
        """The loss that the risks are means of."""
        return self._path.loss

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences that name any separation, where no finite model is best, and say how it was settled."""
        return self._path.notes

    @property
    def ridge(self) -> float:
        """The penalty used."""
        return self._path.ridge

    @property
    def balance(self) -> str | None:
        """On these rows, "balanced" if a lambda in [0, 1] closes the gap, otherwise "skewed". Two groups only."""
        return self.outcome if self.outcome in (None, "balanced") else "skewed"

    @property
    def best(self) -> dict[Any, Point]:
        """The model that gives all weight to each group, by label."""
        vertices = zip(self.groups, np.eye(len(self.groups)), strict=True)
        return {
            group: self._attach_rows(self._path.solve_point(f"best for {format_label(group)}", vertex))
            for group, vertex in vertices
        }

    @property
    def finding(self) -> str:
        """The recommendation in a sentence."""
        if self.gain is None:
            return f"Leave-one-out was off, so no gain was looked for; keep the {self.baseline.name} model."
        return self.gain.finding

    def at(self, point: Any) -> Point:
        """Select one model.

        Args:
            point: A landmark's name, any lambda in [0, 1], or a weight for each group.

        Returns:
            The model. It has `loo_risks` if the frontier has them for that point.

        Raises:
            ValueError: If `point` is invalid, or is off the grid of a frontier of three or more groups that was
                saved without its moments.

        Example:
            >>> import jaxfront as jf
            >>> X, y, group = jf.load_example()
            >>> jf.fit_frontier(X, y, sensitive_features=group).at({0: 1, 1: 3}).lam
            0.25
        """
        if isinstance(point, str):
            validate_choice(point, "point", self.landmark_names)
            return getattr(self, point)
        group_weights = validate_point(point, self.groups, "point")
        # 0.3 and the grid's 0.30000000000000004 are one point.
        is_match = (np.abs(self.group_weights - group_weights) <= 1e-12 * group_weights).all(axis=1)
        if not is_match.any():
            return self._attach_rows(self._path.solve_point("chosen", group_weights))
        index = int(is_match.argmax())
        models = Models(self.coef, self.intercept, self.risks, self.mean_residuals)
        loo_risks = None if self.loo_risks is None else self.loo_risks[index]
        return self._path.make_point("chosen", group_weights, models, index, loo_risks, self._rows)

    def _attach_rows(self, point: Point) -> Point:
        return dataclasses.replace(point, _rows=self._rows)

    def at_gap(self, gap: float) -> Point:
        """Select a two-group model by its gap. This reaches the part past lambda 0 or 1 that levels down.

        Args:
            gap: The in-sample `risks[0] - risks[1]` to aim for.

        Returns:
            The model whose gap is nearest to `gap`.

        Raises:
            ValueError: If there are more than two groups, or if `gap` is past the path's ends and the frontier was
                saved without its moments.

        Example:
            >>> import jaxfront as jf
            >>> X, y, group = jf.load_example()
            >>> jf.fit_frontier(X, y, sensitive_features=group).at_gap(-1.0).risks.round(2)
            array([3.61, 4.61])
        """
        if len(self.groups) != 2:
            raise InputError(Parameter("gap"), f" is defined for two groups, and this frontier has {len(self.groups)}.")
        return self._attach_rows(self._path.solve_for_gap(validate_number(gap, "gap", -np.inf)))

    def levelling_down(self, count: int = 20) -> list[Point]:
        """List the models from the path's end to the fairest point. No group gains along them.

        Args:
            count: How many models, with both ends.

        Returns:
            The models, evenly spaced in their gap. The list is empty unless there are two groups and the data is
            skewed.

        Raises:
            ValueError: If `count` is under 2, or is not the default and the frontier was saved without its moments.
        """
        count = validate_integer(count, "count", 2, MAX_GRID)
        if self.fairest is None or self.balance == "balanced":
            return []
        points = self._path.trace_levelling_down(self.minimax, self.fairest, count - 2)
        return [self.minimax, *map(self._attach_rows, points), self.fairest]

    def predict(
        self,
        X: Any,
        lam: Any = "recommended",
        *,
        offset: Any = None,
        exposure: Any = None,
        base_predictions: Any = None,
    ) -> Floats:
        """Predict the target's mean with one model.

        Args:
            X: The features. A dataframe's columns are matched by name.
            lam: The model, in any form that `at` takes.
            offset: Each row's offset, or one for all. Required if, and only if, the fit had one.
            exposure: Likewise. An exposure of 1 gives a rate.
            base_predictions: The base model's predictions for these rows, if the fit had them.

        Returns:
            (n,) predicted means, such as probabilities or counts.

        Raises:
            ValueError: As `at` and `Point.predict` do.
        """
        return self.at(lam).predict(X, offset=offset, exposure=exposure, base_predictions=base_predictions)

    def score(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        exposure: Any = None,
        base_predictions: Any = None,
    ) -> Score:
        """Measure each group's risk on test rows, along the grid and at the landmarks.

        Args:
            X: The test features, or a source of chunks as in `fit_frontier`.
            y: The test targets.
            sensitive_features: Each row's group.
            sample_weight: Sampling weights.
            offset: As in `predict`.
            exposure: As in `predict`.
            base_predictions: As in `predict`.

        Returns:
            A `Score`.

        Raises:
            ValueError: If the rows are invalid, or hold a group or a category that the fit did not see.
        """
        inputs = Inputs(X, y, sensitive_features, sample_weight, None, None, offset, exposure, base_predictions)
        dataset = Dataset.from_test_inputs(inputs, self._path.encoding, self.groups, self.loss)
        landmarks = self._collect_landmarks()
        coef = np.vstack([self.coef, *(point.coef for point in landmarks.values())])
        intercept = np.append(self.intercept, [point.intercept for point in landmarks.values()])
        risks, mean_residuals = score_models(dataset, self.loss, coef, intercept)
        point_count = len(self.coef)
        return Score(
            groups=self.groups,
            sizes=dataset.sizes,
            loss=self.loss,
            model_name=self.model_name,
            group_weights=self.group_weights,
            risks=risks[:point_count],
            mean_residuals=mean_residuals[:point_count],
            **dict(zip(landmarks, risks[point_count:], strict=True)),
        )

    @property
    def landmark_names(self) -> tuple[str, ...]:
        """The names that `at` accepts."""
        # Reading `minimax_regret` would solve for it.
        return tuple(
            name
            for name in LANDMARK_NAMES
            if (name == "minimax_regret" and self._path.has_all_weights) or getattr(self, name)
        )

    def _collect_landmarks(self) -> dict[str, Point]:
        """Return the landmarks by name, but for one that needs training rows that are no longer readable."""
        landmarks = {}
        for name in self.landmark_names:
            try:
                landmarks[name] = self.at(name)
            except Exception as error:  # a source of chunks can raise anything
                warnings.warn(f"The {name} model is omitted. {error}", stacklevel=3)
        return landmarks

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields without the training rows, which must not be stored."""
        return vars(self) | {"_minimax_regret": self._collect_landmarks().get("minimax_regret"), "_rows": None}

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per grid point and group."""
        return build_long_frame(
            self.groups, self.group_weights, risk=self.risks, loo_risk=self.loo_risks, mean_residual=self.mean_residuals
        )

    def __repr__(self) -> str:
        feature_count = len(self.feature_names)
        rank = f" of rank {self.rank}" if self.rank < feature_count else ""
        balance = f", {self.balance} on these rows" if self.balance else ""
        outcome = f" of {self.classes[1]!r}" if self.classes else ""
        loss = "" if self.loss == SQUARED_ERROR else f"{self.loss.name}{outcome}, "
        return (
            f"Frontier({loss}groups {format_values(self.groups)}, rows {format_values(self.sizes)}, "
            f"{feature_count} features{rank}, {len(self.coef)} points{balance})\n{self.finding}"
        ) + "".join(f"\n{note}" for note in self.notes)
