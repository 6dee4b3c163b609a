"""A user's loss, which is written for JAX arrays, as a function of NumPy arrays."""

import functools
from typing import Any

import numpy as np

from jaxfront.formulas.losses import Loss

COMPILED_SIZE = 2**13
"""The length of the one shape that a custom loss is compiled for. It takes about as long as a call's overhead."""


class HostLoss(Loss):
    """A custom loss that takes and returns float64 NumPy arrays, whatever JAX's 64-bit flag says."""

    def __init__(self, original: Loss) -> None:
        self.original = original
        vars(self).update(effect_name=original.effect_name, has_log_link=original.has_log_link)

    @property
    def name(self) -> str:
        return self.original.name

    @property
    def risk_name(self) -> str:
        return self.original.risk_name

    @property
    def target_range(self) -> str:
        return self.original.target_range

    def is_valid_target(self, y: Any) -> Any:
        return self._call(self.original.is_valid_target, y)

    def compute_deviance(self, y: Any, eta: Any) -> Any:
        return self._call(self.original.compute_deviance, y, eta)

    def apply_link(self, mean: Any) -> Any:
        return self._call(self.original.apply_link, mean)

    def apply_inverse_link(self, eta: Any) -> Any:
        return self._call(self.original.apply_inverse_link, eta)

    def evaluate(self, y: Any, mean: Any) -> Any:
        return self._call(self.original.evaluate, y, mean)

    def compute_derivatives(self, y: Any, eta: Any) -> Any:
        if type(self.original).compute_derivatives is not Loss.compute_derivatives:
            return self._call(self.original.compute_derivatives, y, eta)
        return self._call(self._differentiate, y, eta)

    @functools.cached_property
    def _differentiate(self) -> Any:
        import jax

        return jax.jit(lambda y, eta: self.original.compute_derivatives(y, eta))

    @staticmethod
    def _call(function: Any, *arguments: Any) -> Any:
        """Apply an elementwise `function` to slices of one size, since JAX compiles for each new shape."""
        from jaxfront.runtime.jax_scope import use_host_scope

        arrays = np.broadcast_arrays(*arguments)
        shape, size = arrays[0].shape, arrays[0].size
        padded = [np.resize(array.astype(float), (size // COMPILED_SIZE + 1, COMPILED_SIZE)) for array in arrays]
        with use_host_scope():
            results = np.concatenate([np.asarray(function(*slices)) for slices in zip(*padded, strict=True)], axis=-1)
        return results[..., :size].reshape(results.shape[:-1] + shape)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_differentiate"}

    def __eq__(self, other: object) -> bool:
        return self.original == getattr(other, "original", other)

    def __hash__(self) -> int:
        return hash(self.original)

    def __repr__(self) -> str:
        return repr(self.original)


def to_host_loss(loss: Loss) -> Loss:
    """Return a loss that equals `loss` and computes in float64 on NumPy arrays, as the package's own do."""
    return loss if type(loss).__module__.startswith("jaxfront.") else HostLoss(loss)
