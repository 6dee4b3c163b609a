"""Files written by each released format version give what they gave then."""

import itertools
import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxfront as jf
from tests.storage.cases import COMMANDS, MODELS, RESULTS, SAVED, extract_contents, write_rows

VERSIONS = [1, 2, 3]


def read_contents(version, kind):
    return json.loads((SAVED / f"v{version}-contents.json").read_text())[kind]


@pytest.mark.parametrize(
    ("version", "kind"), [*itertools.product(VERSIONS, MODELS | COMMANDS), *itertools.product([3], RESULTS)]
)
def test_released_file_opens_with_its_recorded_contents(version, kind):
    expected = read_contents(version, kind)
    actual = extract_contents(jf.load(SAVED / f"v{version}-{kind}.jaxfront"), kind)
    assert set(actual) == set(expected) - {"file"}
    # Powers of a year cancel to about seven digits in a prediction.
    tolerance = 1e-6 if "years" in kind else 1e-10
    for name, values in actual.items():
        assert_allclose(values, expected[name], rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("kind", COMMANDS)
def test_released_file_keeps_its_columns_for_predict(version, kind, tmp_path):
    pytest.importorskip("pyarrow")
    from jaxfront.cli.app import run

    write_rows(rows := tmp_path / "rows.csv")
    model, output = SAVED / f"v{version}-{kind}.jaxfront", tmp_path / "out.csv"
    assert run(["predict", str(model), str(rows), "--out", str(output)]) == 0
    assert_allclose(pd.read_csv(output).prediction[:20], read_contents(version, kind)["file"], rtol=1e-12)
