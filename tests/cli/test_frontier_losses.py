"""`--loss`, `--offset`, `--exposure` and `--base-predictions`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxfront as jf

ARGUMENTS = "frontier in.csv --group sex --lambdas 5"


@pytest.fixture
def rows(run_command, table, rng):
    years = rng.uniform(0.5, 2, len(table)).round(2)
    rows = table[["age", "town", "sex"]].assign(years=years, claims=rng.poisson(years * table.age / 30))
    rows.to_csv("in.csv", index=False)
    return rows


def test_exposure_reaches_the_fit_the_file_and_the_predictions(run_command, rows):
    output = run_command(ARGUMENTS, "--target claims --loss tweedie:1.2 --exposure years --save model --json")
    features = rows[["age", "town"]]
    point = jf.fit_frontier(
        features, rows.claims, sensitive_features=rows.sex, lambdas=5, loss=jf.losses.Tweedie(1.2), exposure=rows.years
    ).recommended
    assert (output["features"], output["loss"]) == (["age", "town"], "Tweedie deviance (power 1.2)")
    assert_allclose(output["coefficients"]["stderr"], point.summarize_coefficients().stderr, rtol=1e-6)
    rows.rename(columns={"years": "term"}).to_csv("new.csv", index=False)
    assert "no column 'years'" in run_command("predict model new.csv --out out.csv", fails=True)
    run_command("predict model new.csv --out out.csv --exposure term")
    assert_allclose(pd.read_csv("out.csv").prediction, point.predict(features, exposure=rows.years), rtol=1e-6)
    jf.save(point, "model")
    assert "fitted with --exposure" in run_command("predict model in.csv --out out.csv", fails=True)


def test_text_outcome_is_named_in_the_text_and_the_report(run_command, rows):
    labels = np.where(rows.claims > 0, np.where(rows.index % 9, "yes", " YES"), "no")
    rows.assign(claims=labels).to_csv("in.csv", index=False)
    output = run_command(ARGUMENTS, "--target claims --loss log-loss --point minimax-regret --report out.html")
    for text in (" ".join(output.split()), Path("out.html").read_text(encoding="utf-8").replace("&#39;", "'")):
        assert all(phrase in text for phrase in ("mean log loss", "probability of 'yes'", "odds ratio"))
        assert "squared" not in text


def test_base_predictions_are_logged_with_the_target(run_command, rows, rng):
    rows = rows.assign(old=np.exp(rng.normal(size=len(rows))))
    rows.assign(claims=rows.old * np.exp(rng.normal(size=len(rows)))).to_csv("in.csv", index=False)
    output = run_command(
        ARGUMENTS, "--target claims --log-target --base-predictions old --save model --report out.html"
    )
    assert "keep the base model" in output
    run_command("predict model in.csv --out out.csv")
    assert_allclose(pd.read_csv("out.csv").prediction, rows.old)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--loss tweedie", "such as tweedie:1.5"),
        ("--loss gamma", "--target is outside the range of the gamma deviance"),
        ("--loss poisson --log-target", "neither --log-target nor --log-offset"),
        ("--exposure years", "Pass --loss poisson, or pass --offset"),
        ("--offset claims", "cannot be an offset"),
    ],
)
def test_invalid_loss_flags_are_named(run_command, rows, flags, message):
    assert message in run_command(ARGUMENTS, "--target claims", flags, fails=True)
