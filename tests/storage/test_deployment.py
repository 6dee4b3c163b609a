"""Metadata, and loading a model for scoring."""

import io
import subprocess
import sys

import numpy as np
import pytest

import jaxfront as jf
from tests.storage import cases
from tests.storage.cases import MODELS, SAVED

SCORING_SCRIPT = """
import sys
import numpy as np
import pandas as pd
import jaxfront as jf

for path in sys.argv[1:]:
    model = jf.load_for_scoring(path)
    if isinstance(model, jf.BlindRepair):
        model.transform([1.0], group_probabilities=[[0.5, 0.5]])
    elif isinstance(model, jf.ConditionalRepair):
        model.transform([1.0], sensitive_features=model.groups[:1], control_features=list(model.by_stratum)[:1])
    elif isinstance(model, jf.Repair):
        model.transform([1.0], sensitive_features=model.groups[:1], row_ids=[1])
    else:
        model.predict(np.ones((1, 3)) if "years" in path else pd.DataFrame({"x": [0.5], "town": "a"}))
    assert not {"jax", "sklearn"} & set(sys.modules), path
"""


def test_scoring_any_saved_model_imports_neither_jax_nor_sklearn(rng, tmp_path):
    from sklearn.linear_model import LinearRegression, LogisticRegression

    groups = rng.integers(2, size=600)
    X = rng.normal(size=(600, 2)) + np.outer(groups, [2, 0])
    blind = jf.ParityRegressor(LinearRegression(), group_aware=False, group_estimator=LogisticRegression())
    jf.save(blind.fit(X, X.sum(axis=1), sensitive_features=groups).repair_, tmp_path / "blind")
    conditional = jf.ParityTransformer("quantile").fit(X[:, 0], sensitive_features=groups, control_features=X[:, 1] > 0)
    jf.save(conditional, tmp_path / "conditional")
    for kind in ("regressor", "frontier-three-groups"):
        jf.save(MODELS[kind](), tmp_path / kind, include_moments=True)
    jf.save(
        jf.FrontierClassifier(lambdas=3).fit(cases.X, cases.Y > 2, sensitive_features=cases.GROUPS), tmp_path / "yes"
    )
    jf.save(cases.fit_frontier(y=np.exp(cases.Y / 4), lambdas=3, loss="gamma"), tmp_path / "gamma")
    paths = [*SAVED.glob("v[12]-*.jaxfront"), *tmp_path.iterdir()]
    subprocess.run([sys.executable, "-c", SCORING_SCRIPT, *paths], check=True, cwd=SAVED.parents[1])


def test_scoring_a_missing_group_imports_no_pandas(tmp_path):
    """An import in one thread would show a partly initialized module to the others."""
    jf.save(cases.fit_transformer(method="quantile", handle_missing="passthrough"), path := tmp_path / "repair")
    script = (
        "import sys, jaxfront as jf; repair = jf.load_for_scoring(sys.argv[1]);"
        "assert repair.transform([3], sensitive_features=[[None, True]]) == 3 and 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True, cwd=SAVED.parents[1])


def test_load_for_scoring_returns_the_current_repair_or_point():
    jf.save(MODELS["split"]().set_params(strength=0.4), file := io.BytesIO())
    assert jf.load_for_scoring(file).strength == 0.4
    jf.save(MODELS["regressor"]().set_params(point="minimax"), file := io.BytesIO())
    assert jf.load_for_scoring(file).name == "minimax"


@pytest.mark.parametrize("load", [jf.load, jf.load_for_scoring])
def test_metadata_round_trips_and_can_be_required(load):
    metadata = {"model": "wages", "version": np.int64(7), "months": (1, 2)}
    jf.save(MODELS["quantile"](), file := io.BytesIO(), metadata=metadata)
    assert jf.read_metadata(file) == {"model": "wages", "version": 7, "months": [1, 2]}
    assert load(file, expected_metadata=metadata).strength == 0.5
    with pytest.raises(ValueError, match=r"requires version=8, but .* has version=7"):
        load(file, expected_metadata={"version": 8})
    with pytest.raises(ValueError, match="has no version"):
        load(SAVED / "v2-quantile.jaxfront", expected_metadata={"version": None})


@pytest.mark.parametrize("metadata", ["v1", {1: 2}, {"loss": np.nan}, {"model": object()}])
def test_invalid_metadata_is_refused(metadata):
    with pytest.raises(ValueError, match="metadata must"):
        jf.save(MODELS["quantile"](), io.BytesIO(), metadata=metadata)
