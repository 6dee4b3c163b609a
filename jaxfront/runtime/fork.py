"""Detecting a fork after JAX has started. The child lacks JAX's threads, and would wait for them forever."""

import os
import sys

_inherited_backend = False


def _record_fork() -> None:
    global _inherited_backend
    # JAX has no public way to ask whether it has started that does not start it.
    bridge = sys.modules.get("jax._src.xla_bridge")
    _inherited_backend = bool(getattr(bridge, "_backends", None))


def require_usable_jax() -> None:
    """Raise `RuntimeError` in a process that was forked after its parent started JAX."""
    if _inherited_backend:
        raise RuntimeError(
            "This process was forked after its parent started JAX, so JAX would deadlock here. Start workers with "
            'multiprocessing.get_context("spawn") or "forkserver".'
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)
