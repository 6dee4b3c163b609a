"""One model on the frontier."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.array_types import Floats, Integers, RowMask
from jaxfront.data.blocks import BLOCK_FLOATS
from jaxfront.data.chunks import Inputs
from jaxfront.data.encoding import Encoding
from jaxfront.data.errors import InputError
from jaxfront.data.response import Response
from jaxfront.data.results import Result, build_long_frame, format_values
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.scalars import validate_level
from jaxfront.data.tables import Table, validate_table
from jaxfront.formulas.losses import SQUARED_ERROR, Loss
from jaxfront.runtime.parallel import map_on_threads

if TYPE_CHECKING:
    import pandas as pd

    from jaxfront.frontier.standard_errors import TrainingRows


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Point(Result):
    """A linear model, with its risks on the rows that it was fitted to.

    Attributes:
        name: "pooled", "minimax", "minimax_regret", "fairest", "base", "recommended" or "chosen".
        groups: The K group labels, sorted.
        group_weights: (K,) the weights whose risk it minimises. Past the path's ends one is negative. They are NaN
            for the model behind `base_predictions`.
        coef: (d,) in the features' own units, on the link's scale.
        intercept: 0 without `fit_intercept`.
        risks: (K,) in-sample mean losses, which are too low for a small group.
        mean_residuals: (K,) mean of y minus the predicted mean. Positive means that the group is under-predicted.
        loo_risks: (K,) leave-one-out risks, or None if the fit did not compute them for this point.
        encoding: How the columns of X become the d features.
        sizes: (K,) rows used. None for a point that was saved alone in format version 1.
        loss: The loss that the risks are means of.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> point = jf.fit_frontier(X, y, sensitive_features=group).at(0.5)
        >>> point.loo_risks.round(2)
        array([3.75, 4.46])
        >>> point.predict(X[:2]).round(2)
        array([3.04, 2.36])
    """

    name: str
    groups: tuple[Any, ...]
    group_weights: Floats
    coef: Floats
    intercept: float
    risks: Floats
    mean_residuals: Floats
    loo_risks: Floats | None
    encoding: Encoding
    sizes: Integers | None
    loss: Loss = SQUARED_ERROR
    _stderr: Floats | None = None
    _rows: "TrainingRows | None" = None

    @property
    def is_base(self) -> bool:
        """Whether this is the user's own model, which returns `base_predictions` unchanged."""
        return bool(np.isnan(self.group_weights[0]))

    @property
    def classes(self) -> tuple[str, str] | None:
        """The target's two text labels, if it had them. A prediction is the probability of the second."""
        return self.encoding.classes

    @property
    def lam(self) -> float:
        """The weight on `groups[0]`."""
        return float(self.group_weights[0])

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self.encoding.feature_names

    def predict(self, X: Any, *, offset: Any = None, exposure: Any = None, base_predictions: Any = None) -> Floats:
        """Predict the target's mean. No group is needed, and a row's prediction never depends on the other rows.

        Args:
            X: The features. A dataframe's columns are matched by name.
            offset: Each row's offset, or one for all. Required if, and only if, the fit had one.
            exposure: Likewise. An exposure of 1 gives a rate.
            base_predictions: The base model's predictions for these rows, if the fit had them.

        Returns:
            (n,) predicted means, such as probabilities or counts.

        Raises:
            ValueError: If X lacks a column, or has a missing value or a category that the fit did not see, or if
                the other arguments are not those of the fit.
        """
        table = validate_table(X, self.encoding.columns, check_finite=False)
        if self.encoding.required_inputs or not (offset is exposure is base_predictions is None):
            inputs = Inputs(offset=offset, exposure=exposure, base_predictions=base_predictions)
            self.encoding.require_inputs(inputs.list_names())
            validator = RowValidator()
            validator.require_aligned(X, "X", table.row_count)
            table = Response(self.loss).extend_table(validator, table, offset, exposure, base_predictions)
            if self.is_base:  # the link and its inverse would round them
                return validator.validate_vector(base_predictions, "base_predictions").copy()
        linear_predictors = self._compute_linear_predictors(table)
        if not np.isfinite(linear_predictors).all():  # a missing value propagates to here, which saves a pass over X
            validate_table(X, self.encoding.columns)
        return self.loss.apply_inverse_link(linear_predictors)

    def predict_table(self, table: Table, used: RowMask = True) -> Floats:
        """Predict from features that are already validated.

        Args:
            table: The features, with any offset and base feature.
            used: The mask of the rows whose categories must be known.

        Returns:
            (n,) predictions.
        """
        return self.loss.apply_inverse_link(self._compute_linear_predictors(table, used))

    def _compute_linear_predictors(self, table: Table, row_mask: RowMask = True) -> Floats:
        write_features = self.encoding.build_feature_writer(table, row_mask)
        feature_count = len(self.coef)
        block_size = max(BLOCK_FLOATS // feature_count, 256)
        matrix = table.matrix
        is_dense_float = isinstance(matrix, np.ndarray) and matrix.dtype == float and matrix.flags.c_contiguous
        is_encoded = is_dense_float and not any(self.encoding.categories) and table.base_feature is None
        linear_predictors = np.empty(table.row_count)

        def predict_block(start: int) -> None:
            rows = slice(start, min(start + block_size, table.row_count))
            if is_encoded:
                features = matrix[rows]
            else:
                features = np.empty((rows.stop - start, feature_count))
                write_features(rows, np.zeros(feature_count), features)
            # Unlike vecdot, a matrix product rounds a row differently in different batches.
            with np.errstate(invalid="ignore"):
                np.add(np.vecdot(features, self.coef), self.intercept, out=linear_predictors[rows])

        list(map_on_threads(predict_block, range(0, table.row_count, block_size)))
        if table.offset is not None:
            linear_predictors += table.offset
        return linear_predictors

    def summarize_coefficients(self, level: float = 0.95) -> "pd.DataFrame":
        """Tabulate the coefficients with sandwich standard errors, which are clustered if the fit had `clusters`.

        They do not assume that the model is right. They treat the group weights and any penalty as fixed. The first
        call reads the training rows again, and saving or pickling stores its result in place of them.

        Args:
            level: The confidence level, from 0.5 to 0.9999.

        Returns:
            A row for the intercept and each feature, with `coef`, `stderr`, `z`, `p_value`, `lower` and `upper`. Under
            a logit or log link, exp(coef) follows as `odds_ratio`, `rate_ratio` or `mean_ratio`, with its limits. A
            coefficient that was not estimated, such as a constant or separated column's, has a `stderr` of NaN.

        Raises:
            ValueError: If `level` is out of range, if the training rows were modified after the fit, or if this model
                comes from a loaded frontier and is none of its landmarks.

        Example:
            >>> import jaxfront as jf
            >>> X, y, group = jf.load_example()
            >>> table = jf.fit_frontier(X, y, sensitive_features=group).pooled.summarize_coefficients()
            >>> table.loc["xage", ["coef", "stderr"]].round(3).tolist()
            [0.02, 0.002]
        """
        import pandas as pd
        from scipy.special import ndtr, ndtri

        critical_value = ndtri((1 + validate_level(level)) / 2)
        stderr = self._rows.compute_stderr(self) if self._rows else self._stderr
        if stderr is None:
            raise InputError(
                f"The {self.name} model was stored without standard errors. A saved frontier has them for its "
                "landmarks and its recommended model. For another, fit again and save that Point."
            )
        coef = np.append(self.intercept, self.coef)
        z = coef / stderr
        lower, upper = coef - critical_value * stderr, coef + critical_value * stderr
        columns = {"coef": coef, "stderr": stderr, "z": z, "p_value": 2 * ndtr(-abs(z)), "lower": lower, "upper": upper}
        if self.loss.effect_name:
            ratio = self.loss.effect_name.replace(" ", "_")
            with np.errstate(over="ignore"):
                columns |= {ratio: np.exp(coef), f"{ratio}_lower": np.exp(lower), f"{ratio}_upper": np.exp(upper)}
        frame = pd.DataFrame(columns, pd.Index(["(intercept)", *self.feature_names], name="feature"))
        return frame if self.encoding.baseline else frame.iloc[1:]

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields with the standard errors in place of the training rows, which must not be stored."""
        stderr = self._rows.try_compute_stderr(self) if self._rows else self._stderr
        return vars(self) | {"_stderr": stderr, "_rows": None}

    def to_frame(self) -> "pd.DataFrame":
        """Return a dataframe with one row per group."""
        return build_long_frame(
            self.groups,
            weight=self.group_weights,
            risk=self.risks,
            loo_risk=self.loo_risks,
            mean_residual=self.mean_residuals,
        )

    def __repr__(self) -> str:
        loo_text = "" if self.loo_risks is None else f"leave-one-out risks {format_values(self.loo_risks)}, "
        weights_text = "base_predictions unchanged" if self.is_base else f"weights {format_values(self.group_weights)}"
        return (
            f"Point({self.name}: {weights_text}, {loo_text}"
            f"in-sample risks {format_values(self.risks)}, mean residuals {format_values(self.mean_residuals)})"
        )
