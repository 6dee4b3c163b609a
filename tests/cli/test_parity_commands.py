"""`jaxfront parity` with strata, policies and metadata, and `jaxfront drift`."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import jaxfront as jf


def test_control_repairs_within_strata_and_predict_follows(run_command, table):
    table.to_csv("in.csv", index=False)
    command = "parity in.csv --score pay --group sex --control town"
    output = run_command(command, "--save model --metadata version=a=1 --json")
    assert list(output["by_stratum"]) == list(output["held_out"]["after"]["by_stratum"]) == ["Malmö", "Paris, TX"]
    assert output["held_out"]["after"]["ks"] < output["held_out"]["before"]["ks"] / 2
    assert jf.read_metadata("model") == {"version": "a=1"}
    run_command("predict model in.csv --out out.csv")
    expected = jf.ParityTransformer().fit_transform(
        table.pay, sensitive_features=table.sex, control_features=table.town
    )
    assert_allclose(pd.read_csv("out.csv").prediction, expected)
    assert "Within each stratum" in run_command(command, "--report out.html")
    assert "Paris, TX" in Path("out.html").read_text("utf-8")
    assert "No stratum of --control" in run_command("parity in.csv --score pay --group sex --control sex", fails=True)
    assert "KEY=VALUE" in run_command(command, "--save model --metadata version", fails=True)


def test_predict_follows_the_saved_policies(run_command, table):
    table.to_csv("in.csv", index=False)
    run_command("parity in.csv --score pay --group sex --handle-missing passthrough --handle-unknown nan --save model")
    Path("new.csv").write_text("pay,sex\n3000,f\n3000,\n3000,x\n")
    run_command("predict model new.csv --out out.csv")
    repaired = jf.load("model").transform([3000], sensitive_features=["f"])[0]
    assert_allclose(pd.read_csv("out.csv").prediction, [repaired, 3000, np.nan])
    Path("new.csv").write_text("pay,sex\n,f\n3000,\n")
    assert "--allow-missing" in run_command("predict model new.csv --out out.csv", fails=True)
    run_command("predict model new.csv --out out.csv --allow-missing")
    assert_allclose(pd.read_csv("out.csv").prediction, [np.nan, 3000])


def test_drift_equals_the_library(run_command, table):
    table.to_csv("in.csv", index=False)
    run_command("parity in.csv --score pay --group sex --save model")
    assert "No drift" in run_command("drift model in.csv")
    table.assign(raised=1.3 * table.pay).to_csv("new.csv", index=False)
    output = run_command("drift model new.csv --score raised --weight age --json")
    expected = jf.load("model").check_drift(1.3 * table.pay, sensitive_features=table.sex, sample_weight=table.age)
    assert output["has_drifted"]
    assert_allclose([output["p_value"], output["score_shift"]], [expected.p_value, expected.score_shift])
    jf.save(jf.fit_frontier(table[["age"]], table.pay, sensitive_features=table.sex), "frontier")
    assert "must be a repair" in run_command("drift frontier in.csv", fails=True)
