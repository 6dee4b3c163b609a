"""Validation of `loss=`."""

from jaxfront.data.errors import InputError, Parameter
from jaxfront.formulas.losses import LOSSES_BY_NAME, Loss


def resolve_loss(loss: str | Loss) -> Loss:
    """Return the `Loss` that `loss` names or is. Raise `InputError` for any other value."""
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str) and loss in LOSSES_BY_NAME:
        return LOSSES_BY_NAME[loss]
    raise InputError(
        Parameter("loss"),
        f" must be one of {', '.join(map(repr, LOSSES_BY_NAME))}, or an instance of jaxfront.losses.Loss such as "
        f"Tweedie(1.5), not {loss!r}.",
    )
