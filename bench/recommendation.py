"""The recommended model's gain and cost on held-out rows, beside those of the unconstrained worst-group minimizer."""

import numpy as np

import jaxfront as jf

SPLIT_COUNT = 40


def measure_changes(X, y, groups, rng):
    """Return each rule's held-out change in the worst risk and largest change in any risk, then `gain.found`."""
    train_indices, test_indices = np.array_split(rng.permutation(len(y)), 2)
    frontier = jf.fit_frontier(X[train_indices], y[train_indices], sensitive_features=groups[train_indices])
    score = frontier.score(X[test_indices], y[test_indices], sensitive_features=groups[test_indices])
    changes = np.array([score.risks[frontier.loo_risks.max(axis=1).argmin()], score.recommended]) / score.pooled - 1
    return [*np.column_stack([changes[:, score.pooled.argmax()], changes.max(axis=1)]).ravel(), frontier.gain.found]


def run():
    X, y, black = map(np.asarray, jf.load_example())
    rng = np.random.default_rng(0)
    for name, inputs in {
        "log spending, by race": (X, y, black),
        "spending in dollars, by race": (X, np.expm1(y), black),
        "log spending, by sex": (np.delete(X, 2, axis=1), y, X[:, 2]),
    }.items():
        *changes, share = np.mean([measure_changes(*inputs, rng) for _ in range(SPLIT_COUNT)], axis=0)
        yield {
            "example data": name,
            "at any price": "{:+.1%} / {:+.1%}".format(*changes[:2]),
            "recommended": "{:+.1%} / {:+.1%}".format(*changes[2:]),
            "replaces pooled": f"{share:.0%}",
        }
