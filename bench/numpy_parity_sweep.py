"""The rival of `sweep_parity`: a NumPy loop over replicates of the plug-in, for two groups of equal size."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.special import ndtr

from jaxfront.runtime.limits import count_usable_cores

NORMAL_SCORES = np.linspace(-7, 7, 2048)
RANKS = ndtr(NORMAL_SCORES)
PROBABILITIES = np.exp(-(NORMAL_SCORES**2) / 2) / np.exp(-(NORMAL_SCORES**2) / 2).sum()


def measure_replicate(quantile_functions, nodes, size, fit_maps, seed):
    """Return the map error, KS distance and cost of one draw. Every query of `interp` is sorted."""
    sums = np.random.default_rng(seed).standard_exponential((2, size + 1)).cumsum(axis=1)
    ranks = sums[:, :-1] / sums[:, -1:]
    samples = np.stack([function(row) for function, row in zip(quantile_functions, ranks, strict=True)])
    repaired, ks = fit_maps(samples, ranks, nodes)
    map_error, cost = (np.mean((repaired - target) ** 2 @ PROBABILITIES) for target in (nodes.mean(axis=0), nodes))
    return map_error, ks, cost


def repair_by_plug_in(samples, ranks, nodes):
    """Return the repaired `nodes` and the KS distance. Order statistics of equal index share their fair score."""
    barycenter = samples.mean(axis=0)
    deviations = np.abs(samples - samples[:, [samples.shape[1] // 2]]).mean(axis=1)
    outside = nodes - nodes.clip(samples[:, :1], samples[:, -1:])
    repaired = np.stack([np.interp(row, sample, barycenter) for row, sample in zip(nodes, samples, strict=True)])
    repaired += (deviations.mean() / deviations)[:, None] * outside
    repaired = repaired.clip(np.minimum(nodes, samples.min()), np.maximum(nodes, samples.max()))
    return repaired, np.abs(ranks[0] - ranks[1]).max()


def sweep_with_numpy(quantile_functions, size, replicates, fit_maps=repair_by_plug_in, thread_count=None):
    """Return the means (3,) of the map error, the KS distance and the cost, and their standard errors."""
    nodes = np.stack([function(RANKS) for function in quantile_functions])

    def measure_chunk(seeds):
        return [measure_replicate(quantile_functions, nodes, size, fit_maps, seed) for seed in seeds]

    thread_count = thread_count or count_usable_cores()
    with ThreadPoolExecutor(thread_count) as pool:
        metrics = np.concatenate(list(pool.map(measure_chunk, np.array_split(np.arange(replicates), thread_count))))
    return metrics.mean(axis=0), metrics.std(axis=0, ddof=1) / replicates**0.5
