import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxfront as jf

REGRESSION_ARGUMENTS = "in.csv --target pay --group sex"


@pytest.fixture(autouse=True)
def input_file(run_command, table):
    table.to_csv("in.csv", index=False)


def test_frontier_reports_the_band_and_the_incumbent(run_command, table):
    table.assign(old=table.pay.mean()).to_csv("in.csv", index=False)
    output = run_command("frontier", REGRESSION_ARGUMENTS, "--incumbent old --log-target --point 0.25 --json")
    inputs = {"X": table[["age", "town", "x"]], "y": np.log(table.pay), "sensitive_features": table.sex}
    assert output["features"] == ["age", "town", "x"]
    assert_allclose(output["band"]["upper"], jf.confidence_band(**inputs).upper, rtol=1e-3)
    assert_allclose(output["point"]["coef"], jf.fit_frontier(**inputs).at(0.25).coef)
    assert_allclose(
        output["dominance_test"]["p_value"],
        jf.dominance_test(**inputs, incumbent=np.full(400, np.log(table.pay.mean()))).p_value,
    )


def test_frontier_omits_band_for_small_group(run_command, table):
    table[:90].to_csv("in.csv", index=False)
    assert "There is no band. Group" in run_command("frontier", REGRESSION_ARGUMENTS)


def test_predict_keeps_every_cell_and_equals_the_loaded_model(run_command, table):
    run_command("frontier", REGRESSION_ARGUMENTS, "--log-target --save model")
    new_table = table.assign(note=["=1+1", "007", 'say "hi"\nthere', " 1.50 "] * 100, prediction="old").iloc[:, ::-1]
    new_table.astype({"age": object}).assign(age=["", *new_table.age[1:]]).to_csv("new.csv", index=False)
    assert "(age: 1). Pass --allow-missing" in run_command("predict model new.csv --out out.csv", fails=True)
    assert not Path("out.csv").exists()
    run_command("predict model new.csv --out out.csv --allow-missing")
    input_rows, output_rows = (
        list(csv.reader(Path(name).read_text(encoding="utf-8").splitlines(True))) for name in ("new.csv", "out.csv")
    )
    assert [row[:-2] for row in output_rows] == input_rows
    scored_table = pd.read_csv("out.csv")
    log_predictions = jf.load("model").predict(table)
    assert_array_equal(scored_table.log_prediction, [np.nan, *log_predictions[1:]])
    assert_allclose(scored_table.new_prediction[1:], np.exp(log_predictions[1:]))


def test_predict_matches_integer_cells_to_float_labels(run_command, table):
    table.assign(sex=(table.sex == "f") * 1).to_csv("in.csv", index=False)
    repair = jf.ParityTransformer().fit(table.pay, sensitive_features=(table.sex == "f") * 1.0)
    jf.save(repair, "model")
    run_command("predict model in.csv --out out.csv --score pay --group sex")
    assert_array_equal(
        pd.read_csv("out.csv").prediction, repair.transform(table.pay, sensitive_features=(table.sex == "f") * 1.0)
    )


def test_parity_splits_ties_by_id(run_command, table):
    table = table.assign(pay=table.pay * (table.age > 40 + 10 * (table.sex == "m")), who=table.index)
    table.to_csv("in.csv", index=False)
    assert "--ties split with --id" in run_command("parity in.csv --score pay --group sex", fails=True)
    output = run_command("parity in.csv --score pay --group sex --ties split --id who --save model --json")
    assert output["held_out"]["after"]["ks"] < output["held_out"]["before"]["ks"] / 2
    run_command("predict model in.csv --out out.csv")
    expected = jf.ParityTransformer(ties="split").fit_transform(
        table.pay, sensitive_features=table.sex, row_ids=table.who
    )
    assert_array_equal(pd.read_csv("out.csv").prediction, expected)


def test_sweep_and_allocate_use_the_file_as_the_population(run_command, table):
    population = jf.EmpiricalPopulation(table[["age"]], table.pay, sensitive_features=table.sex)
    output = run_command(
        "sweep", REGRESSION_ARGUMENTS, "--features age --sizes M=30,f=20 --lambdas 3 --replicates 500 --json"
    )
    assert_allclose(output["estimators"]["empirical"]["mean"], jf.sweep(population, (20, 30), 3, 500).empirical.mean)
    output = run_command("allocate", REGRESSION_ARGUMENTS, "--features age --budget 90 --costs f=2 --caps m=25 --json")
    assert output["sizes"] == jf.allocate(population, 90, costs=(2, 1), caps={"m": 25}).sizes.tolist()
    assert "eq 17" in run_command("allocate", REGRESSION_ARGUMENTS, "--features age --budget 90 --lam 0.3")


def test_sweep_takes_a_loss_and_saves_its_name(run_command, table):
    arguments = "--features age --loss gamma --sizes 40 --lambdas 3 --replicates 20 --save sweep.jaxfront --json"
    output = run_command("sweep", REGRESSION_ARGUMENTS, arguments)
    frontier = jf.fit_frontier(
        table[["age"]], table.pay, sensitive_features=table.sex, loss="gamma", lambdas=3, loo=False
    )
    assert_allclose(output["population"], frontier.risks)
    assert output["separated_draws"] == [0, 0, 0]
    assert jf.plot(jf.load("sweep.jaxfront")).get_xlabel().startswith("Mean gamma deviance")


def test_allocate_plans_clusters_for_several_budgets_and_saves_them(run_command, table):
    table.assign(site=(sites := np.arange(len(table)) // 10)).to_csv("in.csv", index=False)
    population = jf.EmpiricalPopulation(
        table[["age"]], table.pay, sensitive_features=table.sex, clusters=sites, shares=(1, 3)
    )
    curve = jf.allocate(population, [1e7, 2e7], cluster_cost=8, response_rates={"f": 0.5})
    arguments = "--features age --cluster site --cluster-cost 8 --response-rates F=0.5 --shares f=1,m=3 --budget 1e7"
    output = run_command("allocate", REGRESSION_ARGUMENTS, arguments, "--budget 2e7 --save curve.jaxfront --json")
    assert [entry["approaches"] for entry in output["curve"]] == [plan.approaches.tolist() for plan in curve]
    assert output["equivalent_budgets"] == curve[0].equivalent_budgets
    assert repr(jf.load("curve.jaxfront")) == repr(curve)
    assert "holds a BudgetCurve" in run_command("predict curve.jaxfront in.csv --out out.csv", fails=True)
    assert f"visit {curve[0].n_clusters:,} clusters" in run_command("allocate", REGRESSION_ARGUMENTS, arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"frontier {REGRESSION_ARGUMENTS} --report in.csv", "already an input"),
        (f"frontier {REGRESSION_ARGUMENTS} --report a --save ./a", "already an input or an output"),
        (f"frontier {REGRESSION_ARGUMENTS} --save nowhere/model", "directory that exists"),
        (f"frontier {REGRESSION_ARGUMENTS} --ridge much", "--ridge takes a number"),
        (f"frontier {REGRESSION_ARGUMENTS} --features pay", "cannot be a feature"),
        (f"frontier {REGRESSION_ARGUMENTS} --point best", "must be one of"),
        ("frontier in.csv --target x --group sex --log-target", "--log-offset"),
        ("frontier in.csv --target pay", "--group"),
        ("frontier absent.csv --target pay --group sex", "no file on this machine"),
        ("predict in.csv in.csv --out out.csv", "no jaxfront model"),
    ],
)
def test_error_is_one_line_and_writes_no_file(run_command, arguments, message):
    assert message in run_command(arguments, fails=True)
    assert [path.name for path in Path().iterdir()] == ["in.csv"]


def test_help_does_not_import_numpy():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jaxfront", "--help"], capture_output=True, text=True, check=True
    )
    assert "allocate" in process.stdout
    assert "numpy" not in process.stderr


def test_demo_prints_finding_and_writes_figures(run_command):
    X, y, black = jf.load_example()
    increase, decrease = np.sqrt(1 + jf.fit_frontier(X, y, sensitive_features=black).gain.relative_change) - 1
    printed = " ".join(run_command("demo --out pictures").split())
    assert f"falls for race = Black by {-decrease:.1%}" in printed
    assert f"rises for race = other by {increase:.1%}" in printed
    assert len(list(Path("pictures").glob("*.png"))) == 4


def test_predict_output_is_valid_incumbent(run_command):
    run_command("frontier", REGRESSION_ARGUMENTS, "--log-target --save model")
    run_command("predict model in.csv --out out.csv")
    audit_command = "frontier out.csv --target pay --group sex --log-target --incumbent prediction"
    assert run_command(audit_command, "--json")["features"] == ["age", "town", "x"]
    assert "The minimax model is not the recommended one" in run_command(audit_command, "--point minimax")


@pytest.mark.parametrize("flag", ["", "--log-target"])
def test_incumbent_on_another_scale_is_refused(run_command, table, flag):
    table.assign(old=np.log(1000 + 60 * table.age)).to_csv("in.csv", index=False)
    message = run_command("frontier", REGRESSION_ARGUMENTS, "--incumbent old", flag, fails=True)
    assert "'old' is not in the target's units" in message


def test_finding_reports_share_of_lowered_predictions(run_command):
    X, y, black = example = jf.load_example()
    example.to_frame().to_csv("people.csv", index=False)
    frontier = jf.fit_frontier(X, y, sensitive_features=black)
    share = np.mean((frontier.predict(X) < frontier.predict(X, "pooled"))[black == 1])
    printed = run_command("frontier people.csv --target log_spending --group black")
    assert f"lowers them for {share:.1%} of its rows" in " ".join(printed.split())
    capped = run_command("frontier people.csv --target log_spending --group black --max-risk-increase 0.02 --json")
    assert 0.015 < max(capped["gain"]["relative_change"]) <= 0.02
