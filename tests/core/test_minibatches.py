"""`core.fit_potentials` on the batches that a training loop produces."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxfront import core

GROUPS = np.arange(60) % 3


@jax.jit
@functools.partial(jax.value_and_grad, has_aux=True)
def compute_loss(scores, groups):
    potentials = core.fit_potentials(scores, groups, 3, level=0)
    repaired = core.repair_scores(potentials, scores, GROUPS)
    return (repaired**2).mean(), (repaired, potentials.status)


@pytest.fixture
def scores(rng, x64):
    return rng.normal(size=60) + GROUPS


@pytest.mark.parametrize("present_groups", [[0, 2], [1], []])
def test_empty_groups_keep_their_scores_and_others_are_repaired(scores, present_groups):
    is_present = np.isin(GROUPS, present_groups)
    (_, (repaired, status)), gradient = compute_loss(scores, np.where(is_present, GROUPS, -1))
    assert status == core.Status.EMPTY_GROUP
    assert np.isfinite(gradient).all()
    expected = scores.copy()
    if len(present_groups) == 2:
        pair = scores[is_present], GROUPS[is_present] // 2
        expected[is_present] = core.repair_scores(core.fit_potentials(*pair, level=0), *pair)
    assert_allclose(repaired, expected, atol=1e-3)


def test_group_of_one_row_has_a_finite_loss_and_gradient(scores):
    (loss, _), gradient = compute_loss(scores, np.where((GROUPS == 0) & (np.arange(60) > 0), -1, GROUPS))
    assert np.isfinite([loss, *gradient]).all()


def test_group_index_out_of_range_gives_nan(scores):
    (_, (repaired, status)), _ = compute_loss(scores, np.append(3, GROUPS[1:]))
    assert status == core.Status.NOT_FINITE
    assert np.isnan(repaired).all()
