"""The JAX settings under which the top level computes, whatever the caller's are."""

import contextlib
from collections.abc import Iterator

import jax

from jaxfront.runtime.fork import require_usable_jax


@contextlib.contextmanager
def use_float64_scope() -> Iterator[None]:
    """Compute eagerly in float64, outside the caller's trace, mesh and strictness settings.

    The settings belong to one thread, so each worker thread opens its own scope.
    """
    require_usable_jax()
    with (
        jax.core.eval_context(),
        jax.set_mesh(None),
        jax.enable_x64(),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard("allow"),
        # Kernels report failures as NaN and infinity, which the top level turns into errors or notes.
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield


@contextlib.contextmanager
def use_host_scope() -> Iterator[None]:
    """`use_float64_scope` on the CPU, if JAX may use it: on a GPU, a solver's short steps are all launch time."""
    has_cpu = "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    with use_float64_scope(), jax.default_device("cpu" if has_cpu else None):
        yield
