import inspect
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression

import jaxfront as jf
from jaxfront.storage.schema import RECORDS, VERSION
from tests.storage.cases import GROUPS, INDEX, MODELS, SAVED, X, Y, extract_contents


def compute_outputs(model):
    if hasattr(model, "transform"):
        return model.transform(
            Y.round()[:12], sensitive_features=GROUPS[:12], row_ids=[f"p{i}" for i in range(6)] + [*range(6)]
        )
    return model.predict(X[:12], 0.37) if hasattr(model, "at") else model.predict(X[:12])


@pytest.mark.parametrize("include_moments", [False, True])
@pytest.mark.parametrize("kind", MODELS)
def test_loaded_model_equals_the_saved_one(kind, include_moments):
    jf.save(model := MODELS[kind](), file := io.BytesIO(), include_moments=include_moments)
    loaded = jf.load(file)
    assert (type(loaded), repr(loaded)) == (type(model), repr(model))
    pd.testing.assert_frame_equal(loaded.to_frame(), model.to_frame())
    actual, expected = extract_contents(loaded, kind), extract_contents(model, kind)
    for name, values in expected.items():
        is_recomputed = name == "point risks" or (name == "point outputs" and not include_moments)
        tolerance = is_recomputed * (1e-6 if "years" in kind else 1e-11)
        assert_allclose(actual[name], values, rtol=tolerance, atol=tolerance, err_msg=name)


def test_schema_lists_every_field_of_its_classes():
    for record in RECORDS.values():
        parameters = set(inspect.signature(record.load_class()).parameters)
        # Training rows are never stored, and least squares has only the default loss.
        omitted = {"_rows", "loss"} if "least_squares" in record.location else {"_rows"}
        assert set(record.fields.split()) == parameters - omitted, record.location


def test_file_size_is_independent_of_row_count(rng, tmp_path):
    x, groups = rng.normal(size=(200_000, 1)), np.arange(200_000) % 2
    for model in (
        jf.fit_frontier(x, x[:, 0] ** 2, sensitive_features=groups),
        jf.ParityTransformer().fit(x, sensitive_features=groups),
    ):
        jf.save(model, tmp_path / "model")
        assert (tmp_path / "model").stat().st_size < 30_000


def test_corrupted_file_raises_or_loads_unchanged(rng, tmp_path):
    data, path = (SAVED / "v1-point.jaxfront").read_bytes(), tmp_path / "model"
    expected, errors = compute_outputs(jf.load(SAVED / "v1-point.jaxfront")), []
    for offset in rng.integers(len(data), size=200):
        for damaged in (data[:offset], data[:offset] + bytes([data[offset] ^ 4]) + data[offset + 1 :]):
            path.write_bytes(damaged)
            try:
                assert_array_equal(compute_outputs(jf.load(path)), expected)
            except ValueError as error:
                errors.append(str(error))
    assert len(errors) > 250
    assert all("is damaged" in error for error in errors)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"version": VERSION + 1}, "Upgrade"),
        ({"model": 42}, "root is no model"),
        ({"model": {"type": "Sample", "fields": {"values": 1, "cumulative": 1}}}, "root is no model"),
        ({"model": {"type": "Point", "fields": {}}}, "other fields"),
        ({"model": {"list": [{"array": 0}] * 64}}, "used twice"),
        ({"model": {"type": "os.system", "fields": {}}}, "damaged"),
    ],
)
def test_newer_or_foreign_file_is_refused(tmp_path, manifest, message):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": "jaxfront", "version": 1} | manifest))
        with archive.open("0.npy", "w") as file:
            np.save(file, np.zeros(10))
    with pytest.raises(ValueError, match=message):
        jf.load(tmp_path / "model")


def test_failed_save_preserves_the_existing_file(tmp_path):
    (path := tmp_path / "model").write_text("old")
    with pytest.raises(TypeError, match="pickle or skops"):
        jf.save(jf.ParityRegressor(LinearRegression()), path)
    with pytest.raises(TypeError, match="labels that are text"):
        jf.save(jf.fit_frontier(X, Y, sensitive_features=pd.cut(INDEX, 2)), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
