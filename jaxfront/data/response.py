"""Validation of the arguments whose meaning depends on the loss: targets, offsets and another model's predictions."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.labels import index_labels, validate_labels
from jaxfront.data.results import format_values
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.tables import Table
from jaxfront.data.vectors import as_array, raise_if_invalid_rows
from jaxfront.formulas.losses import LOG_LOSS, Loss

MIN_PROBABILITY = float(np.finfo(float).eps)
"""As in scikit-learn's `log_loss`, so that a predicted probability of 0 or 1 has finite log odds."""


class Response(NamedTuple):
    """What the target of a fit is.

    Attributes:
        loss: The loss that the targets and predictions must suit. With None, any finite numbers are accepted.
        classes: The labels that stand for 0 and 1, or None if the targets are numbers.
    """

    loss: Loss | None = None
    classes: tuple[Any, ...] | None = None

    def validate_target(self, validator: RowValidator, y: Any) -> Floats:
        """Return `y` as numbers in the loss's range."""
        if self.classes is not None and y is not None:
            labels = validator.validate_labels(y, "y")
            return labels.recode(index_labels(self.classes), "y").astype(float)
        target = validator.validate_vector(y, "y")
        if self.loss is not None and (is_invalid := ~self.loss.is_valid_target(target)).any():
            problem = f"is outside the range of the {self.loss.name} (such as {target[is_invalid][0]:g})"
            raise_if_invalid_rows(
                is_invalid, "y", problem, f"It must be {self.loss.target_range}.", validator.first_row
            )
        return target

    def validate_predictions(self, validator: RowValidator, values: Any, name: str) -> Floats:
        """Return predicted means that the loss's link can take."""
        means = validator.validate_vector(values, name)
        # A link's domain is an interval, so the extremes decide.
        if (
            self.loss is not None
            and len(means)
            and not np.isfinite(self.apply_link(np.r_[means.min(), means.max()])).all()
        ):
            is_invalid = ~np.isfinite(self.apply_link(means))
            problem = f"is no valid mean for the {self.loss.name} (such as {means[is_invalid][0]:g})"
            expected = (
                "probabilities" if self.loss == LOG_LOSS else "positive means" if self.loss.has_log_link else "means"
            )
            raise_if_invalid_rows(is_invalid, name, problem, f"Pass predicted {expected}.", validator.first_row)
        return means

    def apply_link(self, means: Floats) -> Floats:
        """Return the linear predictors of `means`. They are not finite where a mean is out of range."""
        if self.loss == LOG_LOSS:
            means = np.where((means < 0) | (means > 1), np.nan, np.clip(means, MIN_PROBABILITY, 1 - MIN_PROBABILITY))
        with np.errstate(divide="ignore", invalid="ignore"):
            return means if self.loss is None else self.loss.apply_link(means)

    def extend_table(
        self, validator: RowValidator, table: Table, offset: Any, exposure: Any, base_predictions: Any
    ) -> Table:
        """Return `table` with the offset and the base feature of these arguments, any of which may be None."""
        if exposure is not None and self.loss is not None and not self.loss.has_log_link:
            raise InputError(
                Parameter("exposure"),
                f" requires a loss with a log link, and the {self.loss.name} has none.",
                remedies=[
                    ("pass ", Parameter("loss", "poisson")),
                    ("pass ", Parameter("offset"), " on the link's scale"),
                ],
            )
        offset = validator.validate_offset(offset, exposure)
        if base_predictions is None:
            return table if offset is None else table._replace(offset=offset)
        base_feature = self.apply_link(self.validate_predictions(validator, base_predictions, "base_predictions"))
        return table._replace(offset=offset, base_feature=base_feature if offset is None else base_feature - offset)


def find_classes(targets: Iterable[Any]) -> tuple[str, str] | None:
    """Return the two text labels in the chunks `targets`, in alphabetical order, or None if they are not text.

    It stops at the first chunk that settles the result. A later third label is refused when its chunk is validated.
    """
    labels: set[Any] = set()
    for y in targets:
        if y is None or not _holds_text(y):
            return None
        labels.update(validate_labels(y, "y").values)
        if len(labels) > 1:
            break
    if not labels:
        return None
    classes = sorted(labels, key=lambda label: (str(label).casefold(), str(label)))
    if len(classes) != 2:
        raise InputError(
            Parameter("y"),
            f" must have two labels for the log loss, but has {len(classes):,}: {format_values(classes)}.",
        )
    return classes[0], classes[1]


def _holds_text(y: Any) -> bool:
    """Return whether the first entry of `y` is text. A chunk without rows does not rule text out."""
    return all(isinstance(value, str) for value in as_array(y).flat[:1])
