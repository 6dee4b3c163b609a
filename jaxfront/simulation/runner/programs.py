"""A kernel's compiled programs. They are compiled ahead of the first call, so that their memory is known before it."""

import contextlib
import functools
import threading
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxfront.core.kernels import MAX_CACHED_PROGRAMS
from jaxfront.runtime.jax_scope import use_float64_scope
from jaxfront.simulation.runner.accumulation import record_batch, sum_statistics
from jaxfront.simulation.runner.job import Kernel
from jaxfront.simulation.runner.schedules import Schedule

CPU_COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
"""By default XLA uses half of an AVX-512 register."""
_cache_lock = threading.Lock()


class Program(NamedTuple):
    """A kernel's loop, compiled for the devices of a mesh.

    Attributes:
        executable: Maps the kernel and each device's (start, stop) to sums and records with a leading device axis.
        call_bytes: The scratch and output memory of one call on one device, or 0 if the compiler does not report it.
    """

    executable: jax.stages.Compiled
    call_bytes: int


def compile_program(kernel: Kernel, mesh: Mesh, schedule: Schedule, keep_records: bool) -> Program:
    """Return the program for `kernel`. Kernels with equal pytree structures and leaf types share a cached one."""
    leaves, structure = jax.tree.flatten(kernel)
    with _cache_lock, use_float64_scope():  # two threads with simultaneous cache misses would each compile
        leaf_types = tuple(map(jax.typeof, leaves))
        return _compile(structure, leaf_types, mesh, schedule.batch_size, schedule.reduce_each_batch, keep_records)


@functools.lru_cache(MAX_CACHED_PROGRAMS)
def _compile(
    structure: Any,
    leaf_types: tuple[Any, ...],
    mesh: Mesh,
    batch_size: int,
    reduce_each_batch: bool,
    keep_records: bool,
) -> Program:
    replicated = PartitionSpec()
    sharded = PartitionSpec(*mesh.axis_names)

    @jax.shard_map(mesh=mesh, in_specs=(replicated, sharded), out_specs=sharded, check_vma=False)
    def run_on_device(kernel: Kernel, bounds: Any) -> Any:
        arguments = kernel, bounds[0, 0], bounds[0, 1], batch_size
        outputs = record_batch(*arguments) if keep_records else (sum_statistics(*arguments, reduce_each_batch), {})
        return jax.tree.map(lambda array: array[None], outputs)

    leaves = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, weak_type=leaf.weak_type) for leaf in leaf_types]
    function = jax.jit(
        run_on_device,
        in_shardings=(NamedSharding(mesh, replicated), NamedSharding(mesh, sharded)),
        compiler_options=_get_compiler_options(mesh.devices.flat[0]),
    )
    executable = function.lower(structure.unflatten(leaves), jax.ShapeDtypeStruct((mesh.size, 2), np.int64)).compile()
    memory = executable.memory_analysis()
    return Program(executable, memory.temp_size_in_bytes + memory.output_size_in_bytes if memory else 0)


@functools.cache
def _get_compiler_options(device: Any) -> dict[str, Any]:
    """Return the `CPU_COMPILER_OPTIONS` that this XLA accepts. They affect only speed, and are no stable interface."""
    options = {}
    for name, value in CPU_COMPILER_OPTIONS.items() if device.platform == "cpu" else ():
        with contextlib.suppress(jax.errors.JaxRuntimeError, ValueError), jax.default_device(device):
            jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
            options[name] = value
    return options
