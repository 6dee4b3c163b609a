"""The losses that `loss=` accepts, and the base class of a custom one.

Example:
    >>> import jaxfront as jf
    >>> jf.losses.Tweedie(1.5).risk_name
    'mean Tweedie deviance (power 1.5)'
"""

from jaxfront.formulas.losses import Gamma, LogLoss, Loss, Poisson, SquaredError, Tweedie

__all__ = ["Gamma", "LogLoss", "Loss", "Poisson", "SquaredError", "Tweedie"]
