"""Collective operations between the processes that share a run."""

import json
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxfront.runtime.jax_scope import use_float64_scope
from jaxfront.simulation.runner.job import RunIdentity


def spans_processes(devices: tuple[Any, ...]) -> bool:
    """Return whether `devices` belong to more than one process."""
    return len({device.process_index for device in devices}) > 1


def gather_arrays(tree: Any) -> Any:
    """Return every process's arrays, concatenated along the first axis."""
    from jax.experimental.multihost_utils import process_allgather

    with use_float64_scope():
        return process_allgather(tree, tiled=True)


def require_same_run(identity: RunIdentity, replicate_count: int) -> None:
    """Raise `ValueError` on every process unless all have the same `identity` and `replicate_count`."""
    checksum = zlib.crc32(json.dumps([identity.settings, replicate_count, identity.fingerprint.shape]).encode())
    if np.ptp(gather_arrays(np.array([checksum]))):
        raise ValueError("The processes were given different settings. Each must make the same call.")
    leader, *followers = (RunIdentity({}, fingerprint) for fingerprint in gather_arrays(identity.fingerprint[None]))
    if any(map(leader.list_differences, followers)):
        raise ValueError("The processes were given different populations. Each must make the same call.")


def broadcast_from_leader[Tree](read_checkpoint: Callable[[], Tree], template: Tree) -> Tree:
    """Return process 0's `read_checkpoint()`, arrays shaped like `template`, on every process. If it raises, all do."""
    from jax.experimental.multihost_utils import broadcast_one_to_all

    result = template
    failure = None
    if jax.process_index() == 0:
        try:
            result = read_checkpoint()
        except (OSError, ValueError) as error:
            failure = error
    with use_float64_scope():
        has_failed, result = jax.tree.map(np.array, broadcast_one_to_all((failure is not None, result)))
    if has_failed:
        raise failure or ValueError("Process 0 cannot use the checkpoint. Its error gives the cause.")
    return result
