"""Assembling a `Frontier` from a `ModelPath`."""

import dataclasses

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.dataset import Dataset
from jaxfront.frontier.baseline import FitWithBase, build_base_point
from jaxfront.frontier.held_out import estimate_held_out_risks
from jaxfront.frontier.model_path import ModelPath
from jaxfront.frontier.point import Point
from jaxfront.frontier.recommendation import recommend_model
from jaxfront.frontier.result import Frontier
from jaxfront.frontier.standard_errors import TrainingRows


def build_frontier(
    path: ModelPath, dataset: Dataset, grid: Floats, loo: bool = True, max_risk_increase: float | None = None
) -> Frontier:
    """Return the frontier of `path`, which was fitted to `dataset`, over the group weights `grid` (L, K)."""
    landmarks = path.find_landmarks(grid)
    # The minimax and the pooled model join the grid, so that one pass gives their held-out risks too.
    point_count = minimax_index = len(grid)
    pooled_index = point_count + 1
    group_weights = np.vstack([grid, landmarks.minimax_weights, dataset.pooled_weights])
    fit = path.fit_grid(dataset, group_weights)

    models = fit.models
    rows = TrainingRows(path, dataset)
    base = dataclasses.replace(build_base_point(path, dataset), _rows=rows) if dataset.encoding.has_base else None
    loo_risks, gain, recommended_index = None, None, -1
    if loo:
        compared_fit = FitWithBase(fit) if base else fit
        held_out = estimate_held_out_risks(compared_fit)
        candidates = fit.find_candidates()
        candidates = candidates[candidates != minimax_index]
        recommended_index, gain = recommend_model(compared_fit, held_out, candidates, max_risk_increase)
        loo_risks = held_out.risks.copy()
    for index, local_fit in fit.iterate_local_fits():
        models.set_model(index, local_fit.models)
        if loo_risks is not None:
            loo_risks[index] = estimate_held_out_risks(local_fit).risks[0]
    if landmarks.minimax_model is not None:
        models.set_model(minimax_index, landmarks.minimax_model)

    def make_point(name: str, index: int) -> Point:
        point_loo_risks = None if loo_risks is None else loo_risks[index]
        return path.make_point(name, group_weights[index], models, index, point_loo_risks, rows)

    minimax = make_point("minimax", minimax_index)
    pooled = make_point("pooled", pooled_index)
    recommended = (base or pooled) if recommended_index < 0 else make_point("chosen", recommended_index)
    return Frontier(
        groups=dataset.groups,
        sizes=dataset.sizes,
        group_weights=grid,
        coef=models.coef[:point_count],
        intercept=models.intercept[:point_count],
        risks=models.risks[:point_count],
        mean_residuals=models.mean_residuals[:point_count],
        loo_risks=None if loo_risks is None else loo_risks[:point_count],
        pooled=pooled,
        minimax=minimax,
        # The duality gap. A penalty adds the same amount to every group's risk, so it cancels.
        certificate=max(float(minimax.risks.max() - minimax.group_weights @ minimax.risks), 0.0),
        fairest=landmarks.fairest and dataclasses.replace(landmarks.fairest, _rows=rows),
        outcome=landmarks.outcome,
        recommended=dataclasses.replace(recommended, name="recommended"),
        gain=gain,
        rank=fit.rank - dataset.has_intercept,
        base=base,
        _path=path,
        _rows=rows,
    )
