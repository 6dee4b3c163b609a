import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxfront as jf
from tests.oracles import make_random_rows


@pytest.fixture
def inputs(rng):
    X, y, groups = make_random_rows(rng)
    frame = pd.DataFrame(X, columns=list("abc")).assign(town=rng.choice(["x", "y", "z"], 100))
    return {"X": frame, "y": pd.Series(y), "sensitive_features": pd.Series(np.array(["f", "m"])[groups])}


def corrupt_row(column, value, row=7):
    column = column.astype(object if isinstance(value, str | None) else float)
    column[row] = value
    return column


INVALID_INPUTS = [
    (
        lambda inputs: {"X": inputs["X"].assign(b=corrupt_row(inputs["X"].b, np.nan))},
        "'b' of X is missing or infinite in 1 row, at row 7",
    ),
    (lambda inputs: {"y": corrupt_row(inputs["y"], np.inf)}, "y is missing or infinite in 1 row, at row 7"),
    (
        lambda inputs: {"sensitive_features": corrupt_row(inputs["sensitive_features"], None)},
        "sensitive_features is missing in 1 row",
    ),
    (lambda inputs: {"y": inputs["y"].to_numpy()[:50]}, "y has 50 rows but X has 100"),
    (lambda inputs: {name: value[:0] for name, value in inputs.items()}, "no rows"),
    (lambda inputs: {"sensitive_features": ["f"] * 100}, "one group"),
    (lambda inputs: {"sample_weight": corrupt_row(np.ones(100), -1)}, "sample_weight is negative in 1 row, at row 7"),
    (lambda inputs: {"y": inputs["y"][::-1]}, "y has an index that differs from that of X"),
    (lambda inputs: {"X": inputs["X"].assign(name=[f"p{i}" for i in range(100)])}, "'name' of X looks like an id"),
    (
        lambda inputs: {"X": inputs["X"].assign(b=corrupt_row(inputs["X"].b.round(), "?"))},
        r"'b' of X mostly holds numbers, but '\?'",
    ),
    (lambda inputs: {"sensitive_features": ["f"] * 99 + ["m"]}, "'m' has 1 row"),
    (lambda inputs: {"lambdas": 100_001}, "100,000"),
    (lambda inputs: {"lambdas": [0.5, 1.5]}, "outside"),
    (lambda inputs: {"X": np.zeros((100, 5001))}, "5,000"),
    (lambda inputs: {"X": np.ones((1001, 1)), "y": np.ones(1001), "sensitive_features": np.arange(1001)}, "1,000"),
    (lambda inputs: {"ridge": -1}, "ridge"),
    (lambda inputs: {"max_risk_increase": -0.1}, "max_risk_increase"),
    (lambda inputs: {"min_frequency": 0}, "min_frequency"),
    (
        lambda inputs: {"X": inputs["X"].set_axis(["a", "b", "a", "town"], axis=1)},
        "X has more than one column named 'a'",
    ),
    (
        lambda inputs: {"sensitive_features": inputs["X"][["town", "town"]]},
        "sensitive_features has more than one column",
    ),
]


@pytest.mark.parametrize(("change", "message"), INVALID_INPUTS)
def test_invalid_input_error_names_its_cause(inputs, change, message):
    with pytest.raises(ValueError, match=message):
        jf.fit_frontier(**inputs | change(inputs))


def test_text_columns_are_encoded_and_matched_by_name(inputs):
    frontier, dummies = jf.fit_frontier(**inputs), pd.get_dummies(inputs["X"], drop_first=True, dtype=float)
    assert frontier.feature_names == ("a", "b", "c", "town=y", "town=z")
    assert_allclose(frontier.coef, jf.fit_frontier(**inputs | {"X": dummies.to_numpy()}).coef, rtol=1e-9)
    assert_array_equal(frontier.predict(inputs["X"].iloc[:, ::-1]), frontier.predict(inputs["X"]))
    with pytest.raises(ValueError, match=r"not seen at fit \('w'\)"):
        frontier.predict(inputs["X"].assign(town="w"))


def test_polars_equals_pandas(inputs):
    pl = pytest.importorskip("polars")
    converted = {name: pl.Series(inputs[name].tolist()) for name in ("y", "sensitive_features")}
    frontier = jf.fit_frontier(pl.DataFrame(inputs["X"].to_dict("list")), **converted)
    assert_allclose(frontier.loo_risks, jf.fit_frontier(**inputs).loo_risks, rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.int8, bool, np.float32])
def test_narrow_read_only_arrays_are_computed_in_float64(rng, dtype):
    X, y, groups = make_random_rows(rng)
    X = (np.floor(X) * 10).astype(dtype)
    X.flags.writeable = False
    from_narrow_dtype, from_float64 = (jf.fit_frontier(x, y, sensitive_features=groups) for x in (X, X.astype(float)))
    assert_allclose(from_narrow_dtype.coef, from_float64.coef, rtol=1e-12)


def test_intersection_labels_do_not_collide(inputs):
    pairs = pd.DataFrame([("a,b", "c"), ("a", "b,c")] * 50)
    assert jf.fit_frontier(**inputs | {"sensitive_features": pairs}).groups == (("a", "b,c"), ("a,b", "c"))


def test_import_loads_no_large_dependency():
    code = "import jaxfront, sys; print({'jax', 'pandas', 'sklearn', 'matplotlib', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_two_group_frontier_and_saved_models_do_not_import_jax():
    code = """
import sys, jaxfront as jf
X, y, group = jf.load_example()
for function in (jf.fit_frontier, jf.confidence_band):
    function(X, y, sensitive_features=group)
jf.disparity(y, sensitive_features=group)
print(all(jf.load(path).groups for path in sys.argv[1:]) and "jax" in sys.modules)
"""
    saved = [Path(__file__).parents[1] / "saved" / f"v1-{name}.jaxfront" for name in ("frontier", "point", "quantile")]
    assert subprocess.check_output([sys.executable, "-c", code, *saved], text=True).strip() == "False"


@pytest.mark.parametrize("kind", ["String", "Categorical"])
def test_polars_labels_are_read_in_place_and_a_null_is_named(rng, kind):
    pl = pytest.importorskip("polars")
    scores, labels = rng.normal(size=200), rng.choice(["b", "a", "c"], 200).tolist()
    result = jf.disparity(scores, sensitive_features=pl.Series(labels, dtype=getattr(pl, kind)))
    assert result.groups == ("a", "b", "c")
    assert_allclose(result.means, pd.Series(scores).groupby(np.array(labels)).mean())
    labels[7] = None
    with pytest.raises(ValueError, match="missing in 1 row, at row 7"):
        jf.disparity(scores, sensitive_features=pl.Series(labels, dtype=getattr(pl, kind)))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_predict_names_a_missing_value_even_where_its_coefficient_is_zero(rng, order, value):
    X = np.column_stack([rng.normal(size=100), np.ones(100)]).copy(order)
    model = jf.fit_frontier(X, rng.normal(size=100), sensitive_features=np.arange(100) % 2).pooled
    assert model.coef[1] == 0
    X[9, 1] = value
    with pytest.raises(ValueError, match="Column 1 of X is missing or infinite in 1 row, at row 9"):
        model.predict(X)
