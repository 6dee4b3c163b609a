"""Losses: what a model's risk is the mean of."""

import abc
import dataclasses
import numbers
from typing import ClassVar

from jaxfront.formulas.arrays import Array, get_namespace


@dataclasses.dataclass(frozen=True, eq=False)
class Loss(abc.ABC):
    """A non-negative deviance of a target y and a linear predictor eta, and the link from the mean to eta.

    A subclass defines `compute_deviance`, and both link methods unless its link is the identity. The methods work
    elementwise and must accept JAX arrays, so that JAX can supply the derivatives. The deviance must be smooth and
    convex in eta, and the link increasing.

    Attributes:
        effect_name: What the exponential of a coefficient is called, or None if it has no meaning.
        target_range: The targets that `is_valid_target` accepts, as they read after "must be".
        has_log_link: Whether the link is the logarithm, so that an exposure multiplies the mean.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxfront as jf
        >>> class PseudoHuber(jf.losses.Loss):
        ...     def compute_deviance(self, y, eta):
        ...         return jnp.sqrt(1 + (y - eta) ** 2) - 1
        >>> [round(float(value), 2) for value in PseudoHuber().compute_derivatives(0.0, 1.0)]
        [0.71, 0.35]
    """

    effect_name: ClassVar[str | None] = None
    has_log_link: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """The loss of one row, as it reads in a sentence, such as "squared error"."""
        return f"{type(self).__name__} loss"

    @property
    def risk_name(self) -> str:
        """The mean of the loss, as it reads on an axis or in a sentence."""
        return f"mean {self.name}"

    @property
    def target_range(self) -> str:
        """The targets that `is_valid_target` accepts, as they read after "must be"."""
        return "in the loss's domain"

    def is_valid_target(self, y: Array) -> Array:
        """Return the mask of the targets that the loss is defined for.

        Args:
            y: Targets.
        """
        return get_namespace(y).isfinite(y)

    @abc.abstractmethod
    def compute_deviance(self, y: Array, eta: Array) -> Array:
        """Return the loss of each linear predictor.

        Args:
            y: Targets.
            eta: Linear predictors, which broadcast with `y`.
        """

    def apply_link(self, mean: Array) -> Array:
        """Return the linear predictors of predicted means.

        Args:
            mean: Predicted means.
        """
        return mean

    def apply_inverse_link(self, eta: Array) -> Array:
        """Return the predicted means of linear predictors.

        Args:
            eta: Linear predictors.
        """
        return eta

    def evaluate(self, y: Array, mean: Array) -> Array:
        """Return the loss of each predicted mean.

        Args:
            y: Targets.
            mean: Predicted means, which broadcast with `y`.
        """
        return self.compute_deviance(y, self.apply_link(mean))

    def compute_derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Return the first and second derivatives of `compute_deviance` in `eta`, in its shape.

        The built-in losses have closed forms. This default differentiates with JAX and returns JAX arrays, whose
        precision follows JAX's 64-bit flag.

        Args:
            y: Targets.
            eta: Linear predictors, which broadcast with `y`.
        """
        import jax

        eta = jax.numpy.asarray(eta) * 1.0
        tangent = jax.numpy.ones_like(eta)

        def compute_gradient(eta: Array) -> Array:
            return jax.jvp(lambda eta: self.compute_deviance(y, eta), (eta,), (tangent,))[1]

        return jax.jvp(compute_gradient, (eta,), (tangent,))

    # A loss is a static argument of compiled programs, so equality must see the attributes of any subclass.
    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))


class SquaredError(Loss):
    """(y - eta)^2, with the identity link.

    Example:
        >>> import jaxfront as jf
        >>> jf.losses.SquaredError().evaluate(3.0, 1.0)
        4.0
    """

    name = "squared error"
    target_range = "finite"

    def compute_deviance(self, y: Array, eta: Array) -> Array:
        return (y - eta) ** 2

    def compute_derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        gradients = 2 * (eta - y)
        return gradients, get_namespace(gradients).full_like(gradients, 2)


class LogLoss(Loss):
    """-y log(mean) - (1 - y) log(1 - mean), with the logit link, for outcomes of 0 or 1 and for proportions.

    Example:
        >>> import jaxfront as jf
        >>> print(jf.losses.LogLoss().evaluate(1.0, 0.5).round(3))
        0.693
    """

    name = "log loss"
    effect_name = "odds ratio"
    target_range = "from 0 to 1"

    def is_valid_target(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def compute_deviance(self, y: Array, eta: Array) -> Array:
        xp = get_namespace(y, eta)
        is_positive, odds = _compute_minority_odds(eta)
        return xp.log1p(odds) + xp.where(is_positive, 1 - y, -y) * eta

    def apply_link(self, mean: Array) -> Array:
        xp = get_namespace(mean)
        return xp.log(mean) - xp.log1p(-mean)

    def apply_inverse_link(self, eta: Array) -> Array:
        is_positive, odds = _compute_minority_odds(eta)
        return get_namespace(eta).where(is_positive, 1, odds) / (1 + odds)

    def evaluate(self, y: Array, mean: Array) -> Array:
        # As in scikit-learn's log_loss: a probability that has rounded to 0 or 1 has a large, finite loss.
        xp = get_namespace(mean)
        eps = float(xp.finfo(xp.result_type(mean, 1.0)).eps)
        return super().evaluate(y, xp.clip(mean, eps, 1 - eps))

    def compute_derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        xp = get_namespace(y, eta)
        is_positive, odds = _compute_minority_odds(eta)
        minority = odds / (1 + odds)
        gradients = xp.where(is_positive, (1 - y) - minority, minority - y)
        return gradients, _broadcast_like(minority / (1 + odds), gradients)


def _broadcast_like(values: Array, like: Array) -> Array:
    return values if values.shape == like.shape else get_namespace(like).broadcast_to(values, like.shape)


def _compute_minority_odds(eta: Array) -> tuple[Array, Array]:
    """Return `eta >= 0` and exp(-|eta|), the odds of the less likely outcome, which cannot overflow."""
    xp = get_namespace(eta)
    is_positive = eta >= 0
    return is_positive, xp.exp(xp.where(is_positive, -eta, eta))


class LogLinkLoss(Loss):
    """A deviance whose mean is exp(eta)."""

    effect_name = "rate ratio"
    has_log_link = True

    def apply_link(self, mean: Array) -> Array:
        return get_namespace(mean).log(mean)

    def apply_inverse_link(self, eta: Array) -> Array:
        return get_namespace(eta).exp(eta)


class Poisson(LogLinkLoss):
    """The Poisson deviance 2 (y log(y / mean) - y + mean), with the log link, for counts.

    Example:
        >>> import jaxfront as jf
        >>> print(jf.losses.Poisson().evaluate(0.0, 1.0))
        2.0
    """

    name = "Poisson deviance"
    target_range = "0 or more"

    def is_valid_target(self, y: Array) -> Array:
        return y >= 0

    def compute_deviance(self, y: Array, eta: Array) -> Array:
        xp = get_namespace(y, eta)
        return 2 * (y * (xp.log(xp.where(y > 0, y, 1)) - eta) + (xp.exp(eta) - y))

    def compute_derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        curvatures = 2 * get_namespace(y, eta).exp(eta)
        gradients = curvatures - 2 * y
        return gradients, _broadcast_like(curvatures, gradients)


class Gamma(LogLinkLoss):
    """The gamma deviance 2 (log(mean / y) + y / mean - 1), with the log link, for positive amounts.

    Example:
        >>> import jaxfront as jf
        >>> print(jf.losses.Gamma().evaluate(2.0, 1.0).round(3))
        0.614
    """

    name = "gamma deviance"
    effect_name = "mean ratio"
    target_range = "above 0"

    def is_valid_target(self, y: Array) -> Array:
        return y > 0

    def compute_deviance(self, y: Array, eta: Array) -> Array:
        xp = get_namespace(y, eta)
        log_ratios = xp.log(y) - eta
        return 2 * (xp.expm1(log_ratios) - log_ratios)

    def compute_derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        curvatures = 2 * y * get_namespace(y, eta).exp(-eta)
        return 2 - curvatures, curvatures


@dataclasses.dataclass(frozen=True)
class Tweedie(LogLinkLoss):
    """The Tweedie deviance, with the log link, for amounts that are often exactly 0, such as claims.

    Attributes:
        power: The exponent p in variance = mean^p, from 1 (Poisson) to 2 (gamma). Outside that range the deviance
            is not convex in eta.

    Raises:
        ValueError: If `power` is not a number from 1 to 2.

    Example:
        >>> import jaxfront as jf
        >>> print(jf.losses.Tweedie(1.5).evaluate(0.0, 1.0))
        4.0
    """

    effect_name = "mean ratio"

    power: float = 1.5

    def __post_init__(self) -> None:
        if isinstance(self.power, bool) or not isinstance(self.power, numbers.Real) or not 1 <= self.power <= 2:
            raise ValueError(f"Tweedie's power must be a number from 1 to 2, not {self.power!r}.")
        object.__setattr__(self, "power", float(self.power))  # a NumPy scalar would promote float32 arrays

    @property
    def name(self) -> str:
        """The loss of one row, as it reads in a sentence."""
        return f"Tweedie deviance (power {self.power:g})"

    @property
    def target_range(self) -> str:
        """The targets that `is_valid_target` accepts, as they read after "must be"."""
        return (GAMMA if self.power == 2 else POISSON).target_range

    def is_valid_target(self, y: Array) -> Array:
        return (GAMMA if self.power == 2 else POISSON).is_valid_target(y)

    def compute_deviance(self, y: Array, eta: Array) -> Array:
        power = self.power
        if power in (1, 2):
            return (GAMMA if power == 2 else POISSON).compute_deviance(y, eta)
        xp = get_namespace(y, eta)
        # The inner `where` keeps the derivative in y finite at 0.
        saturated = xp.where(y > 0, xp.where(y > 0, y, 1) ** (2 - power), 0) / ((1 - power) * (2 - power))
        mean_term, target_term = self._compute_terms(y, eta)
        return 2 * saturated + mean_term / (2 - power) + target_term / (power - 1)

    def compute_derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        mean_term, target_term = self._compute_terms(y, eta)
        return mean_term - target_term, (2 - self.power) * mean_term + (self.power - 1) * target_term

    def _compute_terms(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Return 2 mean^(2 - p) and 2 y mean^(1 - p)."""
        xp = get_namespace(y, eta)
        return 2 * xp.exp((2 - self.power) * eta), 2 * y * xp.exp((1 - self.power) * eta)


SQUARED_ERROR = SquaredError()
LOG_LOSS = LogLoss()
POISSON = Poisson()
GAMMA = Gamma()

LOSSES_BY_NAME: dict[str, Loss] = {
    "squared_error": SQUARED_ERROR,
    "log_loss": LOG_LOSS,
    "poisson": POISSON,
    "gamma": GAMMA,
}
"""The losses that `loss=` accepts as a string."""
