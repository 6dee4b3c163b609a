"""The rule that selects the model to deploy."""

import numpy as np

from jaxfront.data.array_types import Integers
from jaxfront.frontier.gain import Gain
from jaxfront.frontier.held_out import HeldOutRisks
from jaxfront.frontier.model_path import GridFit

MIN_GAIN = 0.01
"""A smaller relative fall in the largest risk does not justify replacing the baseline."""


def recommend_model(
    fit: GridFit, held_out: HeldOutRisks, candidates: Integers, max_risk_increase: float | None
) -> tuple[int, Gain]:
    """Return the index of the model to deploy, and its gain over the baseline, which is the last model of `fit`.

    The largest risk often belongs to the noisiest group, not to a neglected one, and lowering it at any price harms
    the others for nothing. So a candidate qualifies only if no group's risk rises by a larger share than the largest
    risk falls, or than `max_risk_increase`. The one with the lowest largest risk replaces the baseline if that fall
    is at least `MIN_GAIN` and its 95% interval excludes 0.
    """
    groups, sizes = fit.dataset.groups, held_out.effective_sizes
    baseline, baseline_name = held_out.risks[-1], "base" if fit.dataset.encoding.has_base else "pooled"
    target = int(np.argmax(baseline))
    floor = fit.compute_risk_floor(-1)
    if baseline[target] > floor:  # differences between exact fits are rounding error
        risks = held_out.risks[candidates]
        falls = 1 - risks.max(axis=1) / baseline[target]
        rises = np.max((risks - baseline) / np.maximum(baseline, max(floor, 1e-30 * baseline[target])), axis=1)
        falls[rises > (falls if max_risk_increase is None else max_risk_increase)] = 0
        if falls.max(initial=0) >= MIN_GAIN:
            best = int(candidates[np.argmax(falls)])
            estimate = baseline - held_out.risks[best]
            stderr = held_out.compute_paired_stderr(fit, best)
            gain = Gain(groups, True, float(falls.max()), target, estimate, stderr, sizes, baseline, baseline_name)
            if gain.significant:
                return best, gain
    zeros = np.zeros(len(groups))
    return -1, Gain(groups, False, 0.0, target, zeros, zeros, sizes, baseline, baseline_name)
