"""`jaxfront allocate`."""

import contextlib
import functools
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from jaxfront.cli.bundles import expand_bundles
from jaxfront.cli.file_summary import build_file_fields, build_wording, describe_file
from jaxfront.cli.flags import GROUP_VALUES_METAVAR, File, Json, ModelFlags, ReadFlags, Report, Save, Seed
from jaxfront.cli.json_output import convert_to_json, print_json
from jaxfront.cli.output_paths import validate_output_paths
from jaxfront.cli.parsing import parse_group_values, parse_number
from jaxfront.cli.text_output import print_sections
from jaxfront.data.errors import InputError

REPORT_BUDGET_FACTORS = (0.5, 0.75, 1.5, 2, 3)
"""A report on one plan also shows these multiples of its budget."""


def _group_option(description: str) -> Any:
    return Option(metavar=GROUP_VALUES_METAVAR, help=description)


@expand_bundles
def run_allocate(
    file: File,
    model_flags: ModelFlags,
    *,
    budget: Annotated[
        list[str] | None, Option(metavar="N", help="What the new rows and clusters may cost. Repeat it for a curve.")
    ] = None,
    excess: Annotated[
        str | None, _group_option("Instead of a budget, the excess risk to reach, or each group's.")
    ] = None,
    costs: Annotated[str, _group_option("Each group's cost of approaching a row.")] = "1",
    response_rates: Annotated[str, _group_option("The share of approached rows that respond.")] = "1",
    collected: Annotated[str, _group_option("Rows in hand, or pilot for the file's own.")] = "0",
    caps: Annotated[str, _group_option("The most that each group can supply in all.")] = "inf",
    min_sizes: Annotated[str | None, _group_option("The fewest rows. By default, enough to estimate a risk.")] = None,
    shares: Annotated[str | None, _group_option("The population's real shares, if the file is stratified.")] = None,
    cluster_cost: Annotated[float | None, Option(help="The cost of a new cluster.")] = None,
    n_clusters: Annotated[int | None, Option(help="Fixes the number of clusters in all.")] = None,
    max_clusters: Annotated[int | None, Option(help="The most clusters in all.")] = None,
    collected_clusters: Annotated[int | None, Option(help="The clusters that the rows in hand lie in.")] = None,
    lam: Annotated[str | None, _group_option("The weight on the first group, or on each. By default equal.")] = None,
    objective: Annotated[
        str, Option(metavar="weighted|average|worst", help="Which excess risk to lower.")
    ] = "weighted",
    estimator: Annotated[
        str, Option(metavar="empirical|known_covariance", help="How the model will be fitted.")
    ] = "empirical",
    seed: Seed = 0,
    report: Report = None,
    save: Save = None,
    json: Json = False,
    read_flags: ReadFlags,
) -> None:
    """Plan how many rows and clusters to collect from each group, with a file as the pilot sample."""
    if (budget is None) == (excess is None):
        raise ValueError("Give either --budget or --excess, but not both.")
    budgets = [parse_number(text, "--budget") for text in budget or ()]
    validate_output_paths([file], report, save)
    import jaxfront as jf
    from jaxfront.report import findings, plan_findings

    population, reader = model_flags.read_population(file, read_flags)

    def parse(text: str | None, flag: str) -> Any:
        return None if text is None else parse_group_values(text, flag, population.groups)

    if shares is not None:
        population = population.with_shares(parse(shares, "--shares"))
    allocate = functools.partial(
        jf.allocate,
        population,
        lam=parse(lam, "--lam"),
        costs=parse(costs, "--costs"),
        estimator=estimator,
        objective=objective,
        collected=collected if collected == "pilot" else parse(collected, "--collected"),
        caps=parse(caps, "--caps"),
        min_sizes=parse(min_sizes, "--min-sizes"),
        response_rates=parse(response_rates, "--response-rates"),
        cluster_cost=cluster_cost,
        n_clusters=n_clusters,
        max_clusters=max_clusters,
        collected_clusters=collected_clusters,
        seed=seed,
    )
    result = allocate(budgets[0] if len(budgets) == 1 else budgets or None, target=parse(excess, "--excess"))
    plans = list(result) if len(budgets) > 1 else [result]
    plan = plans[0]
    if report and len(plans) == 1:
        plans = _add_nearby_plans(plan, allocate)
    if save:
        jf.save(result, save)
    wording = build_wording(reader, population.loss)
    if report or not json:
        sections = plan_findings.describe_plan(plan, wording)
        if len(plans) > 1:
            sections["budgets"] = plan_findings.describe_budgets(plans)
        sections["rows"] = findings.describe_rows(population.groups, population.sizes, describe_file(reader), wording)
    if report:
        from jaxfront.report.reports import write_plan_report

        write_plan_report(report, wording, sections, plan, jf.BudgetCurve(tuple(plans)))
    if json:
        curve = (
            [convert_to_json(entry) | _build_comparison_field(entry) for entry in plans] if len(budgets) > 1 else None
        )
        print_json(plan, **_build_comparison_field(plan), curve=curve, **build_file_fields(reader))
    else:
        print_sections(*sections.values())


def _add_nearby_plans(plan: Any, allocate: Callable[..., Any]) -> list[Any]:
    """Return `plan` and the best plans for multiples of its budget, by ascending budget."""
    plans = {plan.budget: plan}
    for factor in REPORT_BUDGET_FACTORS:
        with contextlib.suppress(InputError):  # the budget is below the cost of the minimum sizes
            plans.setdefault(budget := float(f"{factor * plan.budget:.3g}"), allocate(budget))
    return [plans[budget] for budget in sorted(plans)]


def _build_comparison_field(plan: Any) -> dict[str, Any]:
    rules = {
        name: {"sizes": sizes, "n_clusters": plan.comparison_clusters[name], "excess_risk": value}
        for name, (sizes, value) in plan.comparison.items()
    }
    return {"comparison": rules}
