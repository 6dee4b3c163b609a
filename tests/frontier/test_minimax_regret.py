"""The minimax-regret landmark against a general-purpose optimizer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import jaxfront as jf
from jaxfront.frontier.minimax import find_minimax_weights
from tests.oracles import make_loss_rows, make_random_rows


def minimize_largest_regret(X, y, groups, loss):
    """Return the lowest largest regret over all linear models, and each group's lowest risk."""

    def compute_risks(parameters):
        return np.bincount(groups, loss.compute_deviance(y, parameters[0] + X @ parameters[1:])) / np.bincount(groups)

    start = np.zeros(X.shape[1] + 1)
    best_risks = [minimize(lambda b, k=k: compute_risks(b)[k], start).fun for k in range(groups.max() + 1)]
    constraint = {"type": "ineq", "fun": lambda z: z[0] - compute_risks(z[1:]) + best_risks}
    solution = minimize(lambda z: z[0], [100, *start], method="SLSQP", constraints=constraint, tol=1e-12)
    return solution.fun, best_risks


@pytest.mark.parametrize("sizes", [(90, 60), (90, 60, 50, 40)])
@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "gamma"])
def test_largest_regret_is_the_lowest_of_any_model(rng, loss, sizes):
    X, y, groups = make_loss_rows(rng, loss, sizes)
    frontier = jf.fit_frontier(X, y, sensitive_features=groups, loss=loss, lambdas=10)
    expected, best_risks = minimize_largest_regret(X, y, groups, frontier.loss)
    assert (frontier.minimax_regret.risks - best_risks).max() == pytest.approx(expected, rel=1e-5)
    assert_allclose(frontier.score(X, y, sensitive_features=groups).minimax_regret, frontier.minimax_regret.risks, 1e-6)


def test_noise_in_one_group_moves_minimax_but_not_minimax_regret(rng):
    X, y, groups = make_random_rows(rng)
    X, y, groups = np.tile(X, (2, 1)), np.tile(y, 2), np.tile(groups, 2)
    noise = np.repeat([9, -9], len(y) // 2) * groups  # it cancels over the two copies of each row
    quiet, noisy = (jf.fit_frontier(X, target, sensitive_features=groups) for target in (y, y + noise))
    assert_allclose(noisy.minimax_regret.coef, quiet.minimax_regret.coef)
    assert noisy.minimax.lam == 0 < quiet.minimax.lam


@pytest.mark.parametrize("group_count", [3, 6, 15])
def test_interior_point_weights_reach_the_exact_minimax_risk(rng, group_count):
    for _ in range(10):
        X, y, groups = make_random_rows(rng, [30] * group_count)
        frontier = jf.fit_frontier(X, y, sensitive_features=groups, lambdas=group_count, loo=False)
        evaluate = frontier._path.evaluate
        weights = find_minimax_weights(lambda weights: evaluate(weights).risks, np.zeros(group_count))  # noqa: B023
        assert frontier.at(weights).risks.max() == pytest.approx(frontier.minimax.risks.max(), rel=1e-7)
