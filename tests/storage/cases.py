"""One model of every kind that can be saved, and everything that a user can read from it.

`python -m tests.storage.cases` writes the files of the current format version that `tests/saved` lacks, and records
their contents. Existing files are never rewritten.
"""

import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxfront as jf
from jaxfront.data.row_validator import RowValidator
from jaxfront.parity.blind import fit as blind_fit
from jaxfront.parity.fit import RepairSettings
from jaxfront.parity.samples import Scores

SAVED = Path(__file__).parents[1] / "saved"
INDEX = np.arange(400)
X = pd.DataFrame({"x": np.sin(INDEX), "town": np.array(["a", "b", "c"])[INDEX % 3]})
GROUPS = pd.DataFrame({"sex": np.array(["f", "m"])[INDEX % 2], "old": INDEX % 2 == 1})
Y = np.exp(X.x * (1 + INDEX % 2)) + np.cos(7 * INDEX) + 1
RARE_X = X.assign(town=np.where(INDEX == 3, "z", X.town))
YEARS = (1990.0 + INDEX[:, None] % 31) ** [1, 2, 3]
THREE_GROUPS = INDEX // 7 % 3


def fit_frontier(features=X, y=Y, groups=GROUPS, lambdas=5, **options):
    return jf.fit_frontier(features, y, sensitive_features=groups, lambdas=lambdas, **options)


def fit_transformer(scores=Y, **options):
    return jf.ParityTransformer(**options).fit(scores, sensitive_features=GROUPS)


MODELS = {
    "frontier": lambda: fit_frontier(ridge=0.1),
    "frontier-three-groups": lambda: fit_frontier(groups=THREE_GROUPS, lambdas=6),
    "frontier-skewed": lambda: fit_frontier(y=Y + 9 * (INDEX % 2) * np.sin(11 * INDEX), groups=INDEX % 2 == 0),
    "frontier-gain": lambda: fit_frontier(y=Y - 4 * X.x * (INDEX % 5 == 0), groups=INDEX % 5 == 0, lambdas=21),
    "frontier-no-loo": lambda: fit_frontier(loo=False, fit_intercept=False, sample_weight=1 + INDEX % 3),
    "frontier-years": lambda: fit_frontier(YEARS, clusters=INDEX // 4),
    "frontier-rare": lambda: fit_frontier(RARE_X),
    "point": lambda: fit_frontier(lambdas=101).minimax,
    "regressor": lambda: jf.FrontierRegressor({("f", False): 1, ("m", True): 2}, lambdas=3).fit(
        X, Y, sensitive_features=GROUPS
    ),
    "regressor-years": lambda: jf.FrontierRegressor(lambdas=[0.2, 0.5], ridge="loo").fit(
        YEARS, Y, sensitive_features=INDEX % 2
    ),
    "sieve": lambda: fit_transformer(group_weights=np.array([1, 2])),
    "sieve-repair": lambda: jf.ParityTransformer(level=2).fit(Y, Y + X.x, sensitive_features=GROUPS).repair_,
    "quantile": lambda: fit_transformer(method="quantile", strength=0.5).repair_,
    "split": lambda: fit_transformer(Y.round(), ties="split", random_state=3),
    "keep": lambda: fit_transformer(
        Y.round().to_frame(), ties="keep", handle_unknown="nan", group_weights={("f", False): 1, ("m", True): 3}
    ),
}
COMMANDS = {
    "command-frontier": "frontier rows.csv --target y --group sex --features x,town --log-offset 2",
    "command-parity": "parity rows.csv --score rounded --group sex --group old --ties split --id id",
}


# Kinds that first appear in format version 3. Each has a function that reads its numbers.
PROBABILITIES = np.column_stack([(second := expit(3 * (INDEX % 2) - 1.5 + 2 * np.cos(5 * INDEX))), 1 - second])[:, ::-1]


def fit_blind_repair():
    scores = Scores.validate(RowValidator(), Y + 3 * PROBABILITIES[:, 1], "scores", INDEX % 2, None)
    return blind_fit.fit_blind_repair(scores, PROBABILITIES, Y.to_numpy(), RepairSettings())


def make_population():
    return jf.EmpiricalPopulation(X, Y, sensitive_features=INDEX % 2, clusters=INDEX // 8)


def read_frontier(frontier, **inputs):
    points = frontier.recommended, frontier.minimax_regret, frontier.at(0.37)
    return [*(point.predict(X[:12], **inputs) for point in points), frontier.recommended.summarize_coefficients()]


def read_plan(plan):
    return [plan.excess_risk_interval, list(plan.equivalent_budgets.values()), list(plan.gain_intervals.values())]


RESULTS = {
    "poisson": (
        lambda: fit_frontier(y=Y.round(), loss="poisson", exposure=1 + INDEX % 3),
        lambda frontier: read_frontier(frontier, exposure=np.full(12, 2)),
    ),
    "base": (
        lambda: fit_frontier(base_predictions=np.exp(X.x) + 1),
        lambda frontier: read_frontier(frontier, base_predictions=np.arange(12.0)),
    ),
    "classifier": (
        lambda: jf.FrontierClassifier(lambdas=5).fit(X, np.where(Y > 2, "yes", "no"), sensitive_features=GROUPS),
        lambda model: [model.predict_proba(X[:12]), model.predict(X[:12]) == "yes"],
    ),
    "conditional": (
        lambda: jf.ParityTransformer().fit(Y, sensitive_features=GROUPS, control_features=X.town).repair_,
        lambda repair: [repair.transform(Y[:12], sensitive_features=GROUPS[:12], control_features=X.town[:12])],
    ),
    "blind": (fit_blind_repair, lambda repair: [repair.transform(Y[:12], group_probabilities=PROBABILITIES[:12])]),
    "sweep": (
        lambda: jf.sweep(
            make_population(),
            n_clusters=20,
            lambdas=3,
            replicates=5,
            keep=True,
            statistics={"max": lambda risks: risks.max()},
        ),
        lambda sweep: [sweep.difference("empirical", "known_covariance").stderr, sweep.empirical.coef],
    ),
    "plan": (lambda: jf.allocate(make_population(), 1e7, cluster_cost=5, response_rates=0.5), read_plan),
    "curve": (lambda: jf.allocate(make_population(), [1e7, 2e7], cluster_cost=5), lambda curve: read_plan(curve[1])),
}


def write_rows(path):
    X.join(GROUPS).assign(y=Y, rounded=Y.round(), id=INDEX).to_csv(path, index=False)


def extract_contents(model, kind):
    """Every number that the model gives, by name."""
    if kind in RESULTS:
        return dict(zip("abcd", RESULTS[kind][1](model), strict=False)) | {
            "table": model.to_frame().select_dtypes("number")
        }
    if hasattr(model, "transform"):
        repair, scores = getattr(model, "repair_", model), np.r_[Y.round()[:8], -5, -4, 50, 60, Y[:8]]
        groups = GROUPS[:20].astype(str) if kind in COMMANDS else GROUPS[:20]
        row_ids = [f"p{i}" for i in range(6)] + [*range(14)]
        return {
            "outputs": model.transform(scores, sensitive_features=groups, row_ids=row_ids),
            "table": model.to_frame().select_dtypes("number"),
            "tradeoff": repair.tradeoff.to_frame().select_dtypes("number"),
            **{name: getattr(repair, name) for name in ("expected_ks", "bins", "histograms")},
        }
    features = (YEARS if "years" in kind else RARE_X if "rare" in kind else X)[:12]
    values = {"outputs": model.predict(features), "table": model.to_frame().select_dtypes("number")}
    frontier = getattr(model, "frontier_", model)
    if hasattr(frontier, "at"):
        points = [frontier.pooled, frontier.minimax, frontier.recommended, *frontier.best.values()]
        if len(frontier.groups) == 2:
            points += [frontier.fairest, frontier.at(0.37), *frontier.levelling_down()]
        values |= {
            "point outputs": [point.predict(features) for point in points],
            "point risks": [[point.risks, point.mean_residuals] for point in points],
            "grid": np.column_stack([frontier.intercept, frontier.coef, frontier.risks]),
            "scalars": [frontier.rank, frontier.ridge, *frontier.sizes],
        }
        if frontier.gain:
            values["gain"] = frontier.gain.to_frame().select_dtypes("number")
    return values


if __name__ == "__main__":
    from jaxfront.cli.app import run
    from jaxfront.storage import VERSION

    contents = {}
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_rows("rows.csv")
        for kind in MODELS | COMMANDS | RESULTS:
            if not (path := SAVED / f"v{VERSION}-{kind}.jaxfront").exists():
                if kind in COMMANDS:
                    run([*COMMANDS[kind].split(), "--save", str(path)])
                else:
                    jf.save((MODELS.get(kind) or RESULTS[kind][0])(), path)
            contents[kind] = {name: np.asarray(v).tolist() for name, v in extract_contents(jf.load(path), kind).items()}
            if kind in COMMANDS:
                run(["predict", str(path), "rows.csv", "--out", "out.csv"])
                contents[kind]["file"] = pd.read_csv("out.csv").prediction[:20].tolist()
    with (SAVED / f"v{VERSION}-contents.json").open("x") as file:
        file.write("{\n" + ",\n".join(f'"{kind}": {json.dumps(values)}' for kind, values in contents.items()) + "\n}\n")
