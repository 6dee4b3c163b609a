"""The rival of the parity repair, in NumPy."""

import numpy as np


class NumpyRepair:
    """A quantile repair: mid-ranks by `searchsorted`, then the share-weighted mean of the groups' quantiles."""

    def __init__(self, scores, labels):
        self.sorted_scores = [np.sort(scores[labels == k]) for k in range(labels.max() + 1)]
        self.ranks = [(np.arange(len(group_scores)) + 0.5) / len(group_scores) for group_scores in self.sorted_scores]
        self.shares = [len(group_scores) / len(scores) for group_scores in self.sorted_scores]

    def transform(self, scores, labels):
        repaired = np.empty(len(scores))
        for group, group_scores in enumerate(self.sorted_scores):
            if (mask := labels == group).any():
                values = scores[mask]
                ranks = (np.searchsorted(group_scores, values) + np.searchsorted(group_scores, values, "right")) / (
                    2 * len(group_scores)
                )
                repaired[mask] = sum(
                    share * np.interp(ranks, group_ranks, group_quantiles)
                    for share, group_ranks, group_quantiles in zip(
                        self.shares, self.ranks, self.sorted_scores, strict=True
                    )
                )
        return repaired


def repair_with_numpy(scores, labels):
    """Return `scores` after a repair that is fitted on them."""
    return NumpyRepair(scores, labels).transform(scores, labels)
