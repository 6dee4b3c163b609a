"""`jaxfront audit`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxfront as jf

COMMAND = "audit scores.csv --target outcome --score p --group sex"


@pytest.fixture
def scored_table(table, rng, tmp_path):
    table["p"] = expit(table.x).round(3)
    table["outcome"] = np.where(rng.random(len(table)) < table.p, "approved", "denied")
    table["sex"] = table.sex.replace("f", "<b>f</b>")
    table.to_csv(tmp_path / "scores.csv", index=False)
    return table


def test_json_equals_the_library(scored_table, run_command):
    options = "--loss log_loss --threshold 0.5 --pos-label Approved --weight pay --cluster age --level 0.9 --json"
    output = run_command(COMMAND, options)
    expected = jf.audit_predictions(
        scored_table.outcome == "approved",
        scored_table.p,
        sensitive_features=scored_table.sex,
        loss="log_loss",
        threshold=0.5,
        sample_weight=scored_table.pay,
        clusters=scored_table.age,
        level=0.9,
    )
    assert (output["loss"], list(output["metrics"])) == ("log loss", list(expected.metrics))
    for name, metric in expected.metrics.items():
        for field in ("estimate", "lower", "upper", "difference_interval"):
            assert_allclose(output["metrics"][name][field], getattr(metric, field))


def test_text_and_report_name_the_positive_label(scored_table, run_command, tmp_path):
    text = run_command(COMMAND, "--threshold 0.5 --report audit.html")
    page = (tmp_path / "audit.html").read_text("utf-8")
    assert all(phrase in output for phrase in ("predict denied", "false positive rate") for output in (text, page))
    assert (page.count("<svg"), "<b>f" in page) == (3, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--loss hinge", "--loss takes squared_error"),
        ("--loss tweedie:3", "power must be a number from 1 to 2"),
        ("--loss log_loss --score age", "--score is no valid mean"),
        ("--pos-label yes", "--pos-label yes must be one of two labels of --target"),
        ("--level 95", "--level must be"),
        ("--group age --group town --report audit.html", "would reveal those rows"),
    ],
)
def test_errors_name_the_flags(scored_table, run_command, options, message):
    assert message in run_command(COMMAND, options, fails=True)
