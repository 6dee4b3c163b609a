"""Validation of the named functions that a user passes to `sweep`."""

import contextlib
import zlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxfront.data.errors import InputError, Parameter
from jaxfront.runtime.jax_scope import use_float64_scope
from jaxfront.simulation.tracing import trace_estimator


class UserFunction(NamedTuple):
    """A user's function, traced on the types of its arguments.

    Attributes:
        traced: The function, as a `jax.tree_util.Partial` of a `TracedFunction`.
        shape: The shape of its result.
    """

    traced: Any
    shape: tuple[int, ...]

    def compute_digests(self) -> list[Any]:
        """Return the digests of the function and of the arrays bound to it."""
        return [self.traced.func.digest, *(zlib.crc32(leaf.tobytes()) for leaf in jax.tree.leaves(self.traced))]


def validate_functions(
    functions: Any, parameter: str, reserved_names: Collection[str] = ()
) -> Mapping[str, Callable[..., Any]]:
    """Return `functions`, or an empty mapping for None. Raise `InputError` unless it maps free names to functions."""
    if functions is None:
        return {}
    if not hasattr(functions, "items") or not all(
        isinstance(name, str) and callable(function) for name, function in functions.items()
    ):
        raise InputError(
            Parameter(parameter), f' must map names to functions, as in {{"name": function}}; got {functions!r}.'
        )
    if conflicts := [name for name in functions if name in reserved_names]:
        raise InputError(
            Parameter(parameter),
            f" uses the reserved name {conflicts[0]!r}, which another estimator has. Choose another.",
        )
    return functions


def trace_functions(
    functions: Mapping[str, Callable[..., Any]],
    parameter: str,
    arguments: tuple[Any, ...],
    coef_shape: tuple[int, int] | None = None,
) -> dict[str, UserFunction]:
    """Trace each of `functions` on `arguments`, which are arrays or their types.

    Raises:
        InputError: If a function does not return one real array, of `coef_shape` and not boolean if that is given.
    """
    traced_functions = {}
    for name, function in functions.items():
        try:
            traced: Any = trace_estimator(function, *arguments)
        except Exception as error:
            error.add_note(
                f"Raised while tracing {parameter}[{name!r}], which must be a JAX function of one replicate."
            )
            raise
        output = traced.func.output
        if isinstance(output, list | tuple):
            with contextlib.suppress(TypeError, ValueError), use_float64_scope():  # arrays of one shape are stacked
                output = jax.eval_shape(jnp.asarray, output)
        if problem := _describe_invalid_output(output, coef_shape):
            raise InputError(Parameter(parameter), f"[{name!r}] must return {problem}.")
        traced_functions[name] = UserFunction(traced, output.shape)
    return traced_functions


def _describe_invalid_output(output: Any, coef_shape: tuple[int, int] | None) -> str | None:
    """Return what a function must return and what it does return, or None if `output` is valid."""
    if not isinstance(output, jax.ShapeDtypeStruct):
        return f"one array, not {'None' if output is None else f'a {type(output).__name__}'}"
    kinds = (jnp.floating, jnp.integer) if coef_shape else (jnp.floating, jnp.integer, jnp.bool_)
    if not any(jax.dtypes.issubdtype(output.dtype, kind) for kind in kinds):
        return f"real numbers{'' if coef_shape else ' or booleans'}, not dtype {output.dtype}"
    if coef_shape and output.shape != coef_shape:
        return f"coefficients of shape {coef_shape}, including any intercept, not {output.shape}"
    return None
