"""Hill's estimate of how heavy the tail of each group's losses is."""

import math
import threading

import numpy as np

from jaxfront.data.array_types import Floats, Integers


class LargestLosses:
    """Collects each group's largest losses from blocks on any thread, in O(sqrt(n)) memory."""

    def __init__(self, row_counts: Integers) -> None:
        self._capacities = [math.isqrt(count) + 1 for count in row_counts]
        self._largest = [np.empty(0) for _ in row_counts]
        self._counts = [0 for _ in row_counts]
        self._lock = threading.Lock()

    def add(self, group: int, losses: Floats) -> None:
        """Record the weighted losses of some rows or clusters of one group."""
        with self._lock:
            self._counts[group] += len(losses)
            candidates = np.concatenate([self._largest[group], losses])
            start = max(len(candidates) - self._capacities[group], 0)
            self._largest[group] = np.partition(candidates, start)[start:]

    def estimate_tail_indices(self) -> Floats:
        """Return each group's mean log ratio of its largest sqrt(n) losses to the next one.

        For P(loss > t) ~ t^(-1 / index) this estimates the index. Above 1, such a distribution has no finite mean.
        """
        indices = []
        for largest, count in zip(self._largest, self._counts, strict=True):
            logs = np.log(np.maximum(np.sort(largest)[-math.isqrt(count) - 1 :], np.finfo(float).tiny))
            indices.append(np.mean(logs[1:] - logs[0]) if count > 1 else np.inf)
        return np.array(indices)
