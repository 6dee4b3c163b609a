"""What a file keeps of a user's own `Loss`. Its code is never stored, so that loading runs none."""

import dataclasses

import numpy as np

from jaxfront.formulas.arrays import Array
from jaxfront.formulas.losses import LOG_LOSS, POISSON, SQUARED_ERROR, Loss

PROBE_PREDICTORS = np.concatenate([-np.geomspace(1e-3, 700, 50), [0], np.geomspace(1e-3, 700, 50)])
"""Linear predictors at which two inverse links are compared. The exponential overflows soon after 700."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SavedLoss(Loss):
    """The name and the link of a custom loss, which are enough to predict.

    Attributes:
        original_name: The custom loss's name.
        link_loss: The built-in loss that has the same link.
        has_log_link: As for the custom loss.
        effect_name: As for the custom loss.
    """

    original_name: str
    link_loss: Loss
    has_log_link: bool  # type: ignore[misc]
    effect_name: str | None  # type: ignore[misc]

    @classmethod
    def from_loss(cls, loss: Loss) -> "SavedLoss":
        """Describe `loss`. Raise `TypeError` unless its link is the identity, the logit or the logarithm."""
        with np.errstate(all="ignore"):
            means = loss.apply_inverse_link(PROBE_PREDICTORS)
        for link_loss in (SQUARED_ERROR, LOG_LOSS, POISSON):
            if np.allclose(means, link_loss.apply_inverse_link(PROBE_PREDICTORS), rtol=1e-12, atol=1e-15):
                return cls(
                    original_name=loss.name,
                    link_loss=link_loss,
                    has_log_link=loss.has_log_link,
                    effect_name=loss.effect_name,
                )
        raise TypeError(
            f"Cannot save a model of the {loss.name}: a file holds no code, so the link must be the identity, the "
            "logit or the logarithm. Use pickle."
        )

    @property
    def name(self) -> str:
        return self.original_name

    def compute_deviance(self, y: Array, eta: Array) -> Array:
        raise ValueError(f"A saved model holds no code, so it cannot compute the {self.name}. It can only predict.")

    def apply_link(self, mean: Array) -> Array:
        return self.link_loss.apply_link(mean)

    def apply_inverse_link(self, eta: Array) -> Array:
        return self.link_loss.apply_inverse_link(eta)
