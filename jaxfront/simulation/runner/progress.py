"""The progress bar of a run."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

DISPLAY_DELAY_SECONDS = 1
"""A shorter run shows no bar, which would only flicker."""


@contextlib.contextmanager
def open_progress_bar(replicate_count: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number of completed replicates. It draws on stderr, if that is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("Replicates", total=replicate_count)
    start_time = time.monotonic()

    def update_progress(completed_count: int) -> None:
        bar.update(task, completed=completed_count)
        if time.monotonic() - start_time > DISPLAY_DELAY_SECONDS and completed_count < replicate_count:
            bar.start()

    try:
        yield update_progress
    finally:
        if bar.live.is_started:
            bar.stop()
