"""The library's errors name the running command's flags, and quote the user's text unchanged."""

import pytest

REGRESSION_ARGUMENTS = "in.csv --target pay --group sex"
PARITY_COMMAND = "parity in.csv --score pay --group sex"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("frontier in.csv --target pay --group zero", "--group holds one group"),
        (f"frontier {REGRESSION_ARGUMENTS} --weight x", "--weight is negative"),
        (f"frontier {REGRESSION_ARGUMENTS} --weight zero", "The file has no rows: every --weight is zero."),
        (f"frontier {REGRESSION_ARGUMENTS} --features town --min-frequency 999", "with --min-frequency 999."),
        (f"frontier {REGRESSION_ARGUMENTS} --max-risk-increase -1", "--max-risk-increase must be"),
        (f"frontier {REGRESSION_ARGUMENTS} --cluster sex", "--cluster"),
        (f"allocate {REGRESSION_ARGUMENTS} --features age --excess -1", "--excess must be"),
        (f"sweep {REGRESSION_ARGUMENTS} --features age,x --sizes 1", "--ridge"),
        (f"{PARITY_COMMAND} --seed -1", "--seed must be"),
        (f"{PARITY_COMMAND} --weight zero", "--score has no rows"),
    ],
)
def test_error_names_flag(run_command, table, arguments, message):
    table.assign(zero=0).to_csv("in.csv", index=False)
    error = run_command(arguments, fails=True)
    assert message in error
    assert "=" not in error


def test_error_names_column_without_parameter(run_command, table):
    table.to_csv("in.csv", index=False)
    run_command("frontier", REGRESSION_ARGUMENTS, "--save model")
    table.assign(town="Oslo").to_csv("in.csv", index=False)
    error = run_command("predict model in.csv --out out.csv", fails=True)
    assert "Column 'town' " in error
    assert "of X" not in error


def test_remedy_is_omitted_if_command_lacks_its_flag(run_command, table):
    table.assign(sex=["x", *table.sex[1:]]).to_csv("in.csv", index=False)
    error = run_command("frontier", REGRESSION_ARGUMENTS, fails=True)
    assert "'x' has 1" in error
    assert "loo" not in error


@pytest.mark.parametrize("name", ["sample_weight", "sensitive_features", "max_risk_increase"])
def test_column_or_label_named_like_parameter_is_not_rewritten(run_command, table, name):
    table.assign(sex=name).to_csv("in.csv", index=False)
    assert f"--group holds one group, '{name}'." in run_command("frontier", REGRESSION_ARGUMENTS, fails=True)
    table.assign(**{name: ["?", *table.age[1:]]}).to_csv("in.csv", index=False)
    assert f"Column '{name}' should hold numbers" in run_command("frontier", REGRESSION_ARGUMENTS, fails=True)
