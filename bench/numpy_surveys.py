"""A synthetic cluster survey, and the oracle of designs on it: a plain simulation in NumPy."""

from typing import NamedTuple

import numpy as np


class Survey(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    clusters: np.ndarray


def make_survey(rng, cluster_count=150, group_count=2):
    """Return clusters of 10 to 40 rows, which differ in their features, their targets and their mix of groups."""
    clusters = np.repeat(np.arange(cluster_count), rng.integers(10, 41, cluster_count))
    mixes = rng.dirichlet(np.linspace(3, 1.5, group_count), cluster_count)
    groups = np.sum(rng.random((len(clusters), 1)) > mixes.cumsum(axis=1)[clusters], axis=1)
    X = rng.normal(size=(len(clusters), 2)) + 0.6 * rng.normal(size=(cluster_count, 2))[clusters]
    noise = rng.normal(size=len(clusters)) * (1 + groups / 2) + 0.9 * rng.normal(size=cluster_count)[clusters]
    return Survey(X, X[:, 0] + groups * (X[:, 1] + 1) / 2 + noise, groups, clusters)


def simulate_cluster_excess(survey, group_weights, waves, draw_count, seed=0):
    """Return each draw's excess risks (draws, K). A wave is (cluster count, each group's rows or None for all)."""
    rng = np.random.default_rng(seed)
    rows = np.column_stack([np.ones(len(survey.y)), survey.X, survey.y])
    members = [np.flatnonzero(survey.clusters == cluster) for cluster in np.unique(survey.clusters)]

    def compute_moments(indices):
        group_rows = [rows[indices[survey.groups[indices] == group]] for group in range(len(group_weights))]
        return np.array([block.T @ block / max(len(block), 1) for block in group_rows])

    def compute_risks(indices):
        joint = np.tensordot(group_weights, compute_moments(indices), 1)
        model = np.append(-np.linalg.solve(joint[:-1, :-1], joint[:-1, -1]), 1)
        return population_moments @ model @ model

    def draw_wave(cluster_count, sizes):
        pool = np.concatenate([members[index] for index in rng.integers(len(members), size=cluster_count)])
        if sizes is None:
            return pool
        return np.concatenate([rng.permutation(pool[survey.groups[pool] == k])[:n] for k, n in enumerate(sizes)])

    population_moments = compute_moments(np.arange(len(rows)))
    risks = [compute_risks(np.concatenate([draw_wave(*wave) for wave in waves])) for _ in range(draw_count)]
    return np.array(risks) - compute_risks(np.arange(len(rows)))
