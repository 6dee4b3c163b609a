"""Process-wide set-up of the command line: signals and the compilation cache."""

import os
import signal
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

MAX_CACHE_BYTES = 2**28
"""The documented bound on the compilation cache. It trades disk space against recompilation."""
received_signals: list[int] = []
"""The signals that `run_until_signal` has caught, in order."""


def run_until_signal(function: Callable[[], int]) -> int:
    """Return `function()`, or 128 plus the number of a signal that interrupts it.

    The signal unwinds the stack, so that temporary files are removed.
    """

    def handle_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        if len(received_signals) == 1:  # a second signal must not interrupt the clean-up
            raise KeyboardInterrupt

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), handle_signal)
    try:
        exit_code = function()
    except BaseException:  # libraries turn an interrupt into other exception types
        if not received_signals:
            raise
    return 128 + received_signals[0] if received_signals else exit_code


def enable_compilation_cache(directory: Path) -> None:
    """Keep compiled programs in `directory`, unless the user has set JAX_COMPILATION_CACHE_DIR."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_CACHE_BYTES))
    show_warning = warnings.showwarning

    def clear_damaged_cache(message: Warning | str, *details: Any, **options: Any) -> None:
        # JAX warns of an entry that it cannot read, and never replaces it.
        if "persistent compilation cache" not in str(message):
            show_warning(message, *details, **options)
        elif os.access(directory, os.W_OK):
            for entry in directory.glob("[!.]*"):
                entry.unlink(missing_ok=True)

    warnings.showwarning = clear_damaged_cache
