"""Users' functions, identified by what they compute.

JAX reuses a compiled program for the same function object, even if a global or an attribute that it reads has
changed since. So each is traced afresh, and programs are cached and checkpoints matched by a digest of the trace.
"""

import dataclasses
import hashlib
import re
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, Var, jaxpr_as_fun
from jax.tree_util import Partial

from jaxfront.core.kernels import with_full_precision
from jaxfront.core.sampling.draws import convert_to_key
from jaxfront.core.sampling.samplers import ROW_BLOCK_SIZE
from jaxfront.runtime.jax_scope import use_float64_scope


@dataclasses.dataclass(frozen=True)
class TracedFunction:
    """A function that equals any other with the same program.

    Attributes:
        function: What a call runs.
        digest: A hash of the program.
        identity: A unique object if the program calls back into Python, which the digest cannot cover. Otherwise None.
        output: The function's result, with a `jax.ShapeDtypeStruct` for each array.
    """

    function: Callable[..., Any] = dataclasses.field(compare=False)
    digest: str
    identity: object
    output: Any = dataclasses.field(compare=False)

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def _build_traced_function(function: Callable[..., Any], jaxpr: Any, output: Any) -> TracedFunction:
    digest, has_callback = _hash_jaxpr(jaxpr)
    return TracedFunction(function, digest, object() if has_callback else None, output)


_jaxpr_hashes: weakref.WeakKeyDictionary[Any, tuple[str, bool]] = weakref.WeakKeyDictionary()
"""JAX reuses the jaxpr of a jitted function that an estimator calls, so each is hashed once."""


def _hash_jaxpr(jaxpr: Any) -> tuple[str, bool]:
    """Return a digest of a jaxpr's operations and constants, and whether it calls back into Python.

    Its printed form is not used: that abbreviates arrays, and takes longer than a small sweep.
    """
    if jaxpr in _jaxpr_hashes:
        return _jaxpr_hashes[jaxpr]
    digest = hashlib.sha256()
    has_callback = False
    variable_indices: dict[Var, int] = {}

    def describe_item(item: Any) -> str:
        nonlocal has_callback
        if isinstance(item, Var):
            return f"{variable_indices.setdefault(item, len(variable_indices))} {item.aval}"
        if hasattr(item, "eqns"):
            nested_digest, has_nested_callback = _hash_jaxpr(item)
            has_callback |= has_nested_callback
            return nested_digest
        if isinstance(item, Literal):
            return f"{item.aval} {describe_item(np.asarray(item.val) if np.isscalar(item.val) else item.val)}"
        if isinstance(item, jax.Array) and jax.dtypes.issubdtype(item.dtype, jax.dtypes.prng_key):
            return describe_item(jax.random.key_data(item))
        if hasattr(item, "__array__") and not isinstance(item, type):
            return hashlib.sha256(np.asarray(item).tobytes()).hexdigest()
        return "" if callable(item) and not isinstance(item, type) else re.sub("0x[0-9a-f]+", "", repr(item))

    open_jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    items = [*getattr(jaxpr, "consts", ()), *open_jaxpr.constvars, *open_jaxpr.invars]
    for equation in jaxpr.eqns:
        has_callback |= "callback" in equation.primitive.name
        params, structure = jax.tree.flatten(equation.params)
        items += [equation.primitive.name, structure, *params, *equation.invars, *equation.outvars]
    for item in (*items, *open_jaxpr.outvars):
        digest.update(f"{describe_item(item)};".encode())
    return _jaxpr_hashes.setdefault(jaxpr, (digest.hexdigest(), has_callback))


def trace_estimator(estimator: Callable[..., Any], *args: Any) -> Partial:
    """Return `estimator` identified by its current trace on `args`. A `Partial` keeps its arrays as arguments."""
    leaves, structure = jax.tree.flatten(estimator if isinstance(estimator, Partial) else Partial(estimator))

    def call_estimator(leaves: list[Any], *args: Any) -> Any:
        return jax.tree.unflatten(structure, leaves)(*args)

    with use_float64_scope():
        leaves = jax.device_get([jax.numpy.asarray(leaf) for leaf in leaves])
        jaxpr, output = jax.make_jaxpr(with_full_precision(call_estimator), return_shape=True)(leaves, *args)
        return Partial(_build_traced_function(call_estimator, jaxpr, output), leaves)


def trace_sampler(sampler: Callable[..., Any]) -> TracedFunction:
    """Return `key -> sampler(key, ROW_BLOCK_SIZE)`, frozen as traced now so that it matches its moments."""
    with use_float64_scope():
        key = convert_to_key(jax.numpy.zeros(2, "uint32"))
        draw_block = with_full_precision(lambda key: sampler(key, ROW_BLOCK_SIZE))
        jaxpr, output = jax.make_jaxpr(draw_block, return_shape=True)(key)
        return _build_traced_function(lambda key: jaxpr_as_fun(jaxpr)(key), jaxpr, output)
