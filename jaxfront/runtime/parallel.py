"""Running tasks on a thread pool."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from jaxfront.runtime.limits import count_usable_cores

ROWS_PER_TASK = 2**15
"""Rows that one thread takes at a time: about a millisecond of NumPy work, which outweighs scheduling a task."""

_blas_lock = threading.Lock()
_blas_limits: list[Any] = []
"""One entry for each open `limit_blas_threads` context. The first restores the original thread counts."""


@functools.cache
def _get_thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Keep BLAS to one thread. After a threaded product it spins for a while on cores that our threads need.

    The setting is global to the process, so the first context to open sets it and the last to close restores it.
    """
    with _blas_lock:
        _blas_limits.append(None if _blas_limits else _get_thread_pools().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            if (limit := _blas_limits.pop()) is not None:
                limit.restore_original_limits()


def map_on_threads[Result](
    function: Callable[[Any], Result], tasks: Sequence[Any], thread_count: int = 0
) -> Iterator[Result]:
    """Yield `function(task)` in order, from `thread_count` threads, by default one for each core.

    At most two tasks a thread are pending, which bounds the memory. BLAS uses one thread meanwhile.
    """
    if len(tasks) < 2:
        yield from map(function, tasks)
        return
    thread_count = thread_count or count_usable_cores()
    pending: collections.deque[Future[Result]] = collections.deque()
    with limit_blas_threads(), ThreadPoolExecutor(thread_count) as pool:
        try:
            for task in tasks:
                pending.append(pool.submit(function, task))
                if len(pending) > 2 * thread_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
