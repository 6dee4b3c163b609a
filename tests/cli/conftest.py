import json

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("pyarrow")


@pytest.fixture
def table(rng):
    sex, age = rng.choice(["f", "m"], 400), rng.integers(20, 60, 400)
    pay = (1000 + 40 * age * (1 + (sex == "f")) + 300 * rng.normal(size=400)).round(2)
    return pd.DataFrame(
        {"pay": pay, "age": age, "town": rng.choice(["Malmö", "Paris, TX"], 400), "sex": sex, "x": np.sin(age).round(3)}
    )


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command in a temporary directory.

    It returns stdout, parsed if it is JSON, or with `fails=True` the one line of stderr. A string argument is split
    on whitespace.
    """
    from jaxfront.cli.app import run

    monkeypatch.chdir(tmp_path)

    def run_arguments(*arguments, fails=False):
        exit_code = run(
            [token for argument in arguments for token in (argument.split() if isinstance(argument, str) else argument)]
        )
        stdout, stderr = capsys.readouterr()
        assert bool(exit_code) == fails, stderr
        if fails:
            assert (stdout, stderr.count("\n")) == ("", 1)
            return stderr
        return json.loads(stdout, parse_constant=pytest.fail) if stdout.startswith("{") else stdout

    return run_arguments
