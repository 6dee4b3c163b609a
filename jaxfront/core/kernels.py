"""Compilation of kernels, at full precision and with a bounded cache."""

import functools
import threading
from collections.abc import Callable
from typing import Any, cast

import jax

MAX_CACHED_PROGRAMS = 32
"""A CPU program holds about 350 memory mappings, and Linux allows a process 65,530."""
_cache_lock = threading.Lock()


def _choose_precision(arguments: Any) -> str:
    """Return "highest", unless all floats are float64, which has only one precision.

    Asking for it there is not free: XLA's CPU matrix-vector product is then nine times slower.
    """
    dtypes = {leaf.dtype for leaf in jax.tree.leaves(arguments) if hasattr(leaf, "dtype")}
    float_sizes = {dtype.itemsize for dtype in dtypes if jax.dtypes.issubdtype(dtype, jax.numpy.floating)}
    return "default" if float_sizes == {8} else "highest"


def with_full_precision[Function: Callable[..., Any]](function: Function) -> Function:
    """Trace `function` with full-precision products and standard promotion, whatever the caller's settings.

    By default a GPU rounds the factors of a float32 product to 10 bits.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with (
            jax.default_matmul_precision(_choose_precision((args, kwargs))),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*args, **kwargs)

    return cast(Function, wrapper)


def jit_kernel[Function: Callable[..., Any]](*static_argnames: str) -> Callable[[Function], Function]:
    """Return a decorator that applies `jax.jit` at full precision."""

    def compile_function(function: Function) -> Function:
        return cast(Function, jax.jit(with_full_precision(function), static_argnames=static_argnames))

    return compile_function


def call_compiled(function: Callable[..., Any], *args: Any, **compiler_options: Any) -> Any:
    """Return `jit_kernel()(function)(*args)`, keeping only the `MAX_CACHED_PROGRAMS` most recently used programs.

    `jax.jit` keeps a program for every shape that it has seen, which ends a long study with a segmentation fault.
    """
    leaves, structure = jax.tree.flatten(args)
    signature = structure, tuple((getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves)
    with _cache_lock:  # two threads with simultaneous cache misses would each compile
        program = _build_program(function, signature, tuple(compiler_options.items()))
    return program(*args)


@functools.lru_cache(MAX_CACHED_PROGRAMS)
def _build_program(
    function: Callable[..., Any], _signature: object, compiler_options: tuple[tuple[str, Any], ...]
) -> Callable[..., Any]:
    # JAX holds a program only while the function that it was traced from is alive, and this wrapper is new.
    return jax.jit(with_full_precision(function), compiler_options=dict(compiler_options))
