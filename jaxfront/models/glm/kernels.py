"""The elementwise terms of a loss on NumPy arrays: the inner loop of every pass."""

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.host_loss import to_host_loss
from jaxfront.formulas.losses import LOG_LOSS, POISSON, Loss

MAX_EXACT_LOGIT = 37.0
"""Above this, 1 + exp(eta) rounds to exp(eta) in float64."""


class LossKernel:
    """The terms of `loss` for targets (n,) and linear predictors (L, n), which are never modified."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    def compute_losses(self, y: Floats, eta: Floats) -> Floats:
        """Return the deviances."""
        return self.loss.compute_deviance(y, eta)

    def compute_gradients(self, y: Floats, eta: Floats) -> Floats:
        """Return their first derivatives."""
        return self.compute_derivatives(y, eta)[0]

    def compute_derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """Return their first and second derivatives."""
        return self.loss.compute_derivatives(y, eta)

    def compute_losses_and_means(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """Return the deviances and the predicted means."""
        return self.compute_losses(y, eta), self.loss.apply_inverse_link(eta)


class PoissonKernel(LossKernel):
    """In place, and with one exponential where the loss and the mean are both required."""

    def compute_losses(self, y: Floats, eta: Floats) -> Floats:
        return self.compute_losses_and_means(y, eta)[0]

    def compute_gradients(self, y: Floats, eta: Floats) -> Floats:
        gradients = np.exp(eta)
        gradients -= y
        gradients *= 2
        return gradients

    def compute_losses_and_means(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        means = np.exp(eta)
        losses = np.log(np.where(y > 0, y, 1)) - 1 - eta
        losses *= y
        losses += means
        losses *= 2
        return losses, means


class LogLossKernel(LossKernel):
    """In place, and without the slow `where` and `log1p`: sums need absolute precision, not relative."""

    def compute_losses(self, y: Floats, eta: Floats) -> Floats:
        return self._finish_losses(y, eta, self._compute_normalizers(eta))

    def compute_gradients(self, y: Floats, eta: Floats) -> Floats:
        gradients = self._compute_normalizers(eta)
        np.divide(-1, gradients, out=gradients)
        gradients += 1 - y
        return gradients

    def compute_derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        means = np.exp(np.minimum(eta, 2 * MAX_EXACT_LOGIT))
        curvatures = means + 1
        np.divide(1, curvatures, out=curvatures)
        means *= curvatures
        curvatures *= means
        return np.subtract(means, y, out=means), curvatures

    def compute_losses_and_means(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        normalizers = self._compute_normalizers(eta)
        means = np.divide(-1, normalizers)
        means += 1
        return self._finish_losses(y, eta, normalizers), means

    @staticmethod
    def _compute_normalizers(eta: Floats) -> Floats:
        """Return 1 + exp(eta), or a lower value where that equals exp(eta)."""
        normalizers = np.minimum(eta, MAX_EXACT_LOGIT)
        np.exp(normalizers, out=normalizers)
        normalizers += 1
        return normalizers

    @staticmethod
    def _finish_losses(y: Floats, eta: Floats, normalizers: Floats) -> Floats:
        losses = np.maximum(np.log(normalizers, out=normalizers), eta, out=normalizers)
        losses -= y * eta
        return losses


def select_kernel(loss: Loss) -> LossKernel:
    """Return the fastest kernel for `loss`. The kernel's own `loss` computes in float64 on NumPy arrays."""
    if loss == LOG_LOSS:
        return LogLossKernel(loss)
    if loss == POISSON:
        return PoissonKernel(loss)
    return LossKernel(to_host_loss(loss))
