import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import ks_2samp

import jaxfront as jf

COLUMN_NAMES = {
    "age": "</script><script>window.ran = 1</script>",
    "x": "$x_1$",
    "town": '"; drop table cells; -- \x1b[31m',
}
GROUP_LABELS = {"f": "<img src=x onerror=window.ran=1>", "m": "=1+1 $\\bad{$"}


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(offline=True)
        unexpected_events = []
        page.on("pageerror", unexpected_events.append)
        page.on("console", unexpected_events.append)
        page.on("request", lambda request: request.url.startswith("file:") or unexpected_events.append(request))
        yield page
        assert page.evaluate("window.ran") is None
        assert unexpected_events == []


@pytest.fixture
def special_character_table(run_command, table):
    table = table.assign(sex=table.sex.map(GROUP_LABELS)).rename(columns=COLUMN_NAMES)
    table.assign(old=2000).to_csv("in.csv", index=False)
    return table


def open_report(page):
    page.goto(Path("out.html").resolve().as_uri())


def read_column(page, selector, heading):
    return page.locator(f"{selector} td[data-heading='{heading}']").all_text_contents()


def parse_numbers(cells):
    return [float(cell.replace(",", "")) for cell in cells]


def get_center(locator):
    box = locator.bounding_box()
    return [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]


def test_slider_updates_tables_and_labels_are_escaped(run_command, special_character_table, page):
    assert "\x1b" not in run_command("frontier in.csv --target pay --group sex --incumbent old --report out.html")
    frontier = jf.fit_frontier(
        special_character_table[list(COLUMN_NAMES.values())].iloc[:, [0, 2, 1]],
        special_character_table.pay,
        sensitive_features=special_character_table.sex,
    )
    open_report(page)
    recommended_marker = page.locator("svg g[clip-path] use[style*='#009e73'], svg path[style*='#009e73'][clip-path]")
    assert_allclose(get_center(page.locator("#ring")), get_center(recommended_marker.last), atol=3)
    page.locator("#track").select_option(label=f"Weight of sex = {frontier.groups[0]}")
    page.locator("#slider").fill("81")  # the pooled model's weight is one more step
    step = round(float(page.locator("output").inner_text().removesuffix("%")))
    assert step in (80, 81)
    assert_allclose(
        parse_numbers(read_column(page, "#explorer", "typical error")), frontier.loo_risks[step] ** 0.5, 1e-3
    )
    assert_allclose(parse_numbers(read_column(page, "#explorer", "coefficient"))[1:], frontier.coef[step], 1e-3)
    assert page.locator("details tbody th").nth(1).text_content() == COLUMN_NAMES["age"]
    assert all(label in page.locator("svg").text_content() for label in ["=1+1 $\\bad{$", "incumbent", "95% band"])
    assert page.pdf().startswith(b"%PDF")


def test_model_in_use_is_the_baseline_and_the_chosen_point_stays_in_step(run_command, table, page):
    old = 1000 + 40 * table.age * (1 + (table.sex == "f"))
    table.assign(old=old).to_csv("in.csv", index=False)
    run_command("frontier in.csv --target pay --group sex --incumbent old --point 0.8 --report out.html --save model")
    open_report(page)
    assert (
        page.locator(".lead p")
        .first.inner_text()
        .startswith("Keep the model in use: the chosen model is better for no")
    )
    expected = ((table.pay - old) ** 2).groupby(table.sex).mean() ** 0.5
    assert_allclose(parse_numbers(read_column(page, ".lead", "error before")), expected, rtol=1e-3)
    assert_allclose(parse_numbers(read_column(page, ".lead", "error after")), jf.load("model").loo_risks ** 0.5, 1e-3)
    assert read_column(page, "#explorer", "weight") == ["80.0%", "20.0%"]
    page.locator("#slider").fill("3")
    page.goto("about:blank")
    page.go_back()
    assert f"{int(page.locator('#slider').input_value()):.1f}%" == page.locator("output").inner_text()


def test_seven_groups_work_by_keyboard_on_a_phone(run_command, rng, page):
    long_label = "Native Hawaiian or Other Pacific Islander, born "
    labels = np.array(
        ["العربية 12", "עברית", long_label + "abroad", long_label + "at home", "a\u00a0b", "می\u200cشود", "z"]
    )
    codes, x = np.arange(1400) % 7, rng.normal(size=1400)
    y = 30_000 + 8000 * x * (1 + codes / 3) + 4000 * rng.normal(size=1400)
    pd.DataFrame({"origin": labels[codes], "x": x, "pay": y}).to_csv("in.csv", index=False)
    run_command("frontier in.csv --target pay --group origin --lambdas 8 --report out.html")
    page.set_viewport_size({"width": 360, "height": 700})
    open_report(page)
    assert [text.strip("\u2068\u2069") for text in page.locator(".lead tbody th").all_inner_texts()] == sorted(labels)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not re.search(r"\de[-+]\d", page.locator("body").inner_text())

    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    group = sorted(labels).index(
        page.locator("label").inner_text().removeprefix("Weight of origin = ").strip("\u2068\u2069")
    )
    bar = page.locator("td.bars span").nth(group)
    initial_width = bar.bounding_box()["width"]
    for key in ("Tab", "End", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    weights = np.where(np.arange(7) == group, 0.9, 0.1 / 6)
    expected = jf.fit_frontier(x[:, None], y, sensitive_features=labels[codes], lambdas=[weights]).loo_risks[0] ** 0.5
    assert_allclose(parse_numbers(read_column(page, "#explorer", "typical error")), expected, rtol=1e-3)
    assert bar.bounding_box()["width"] > initial_width + 5


def test_logged_target_is_reported_in_percentages(run_command, table):
    table.to_csv("in.csv", index=False)
    output = run_command("frontier in.csv --target pay --group sex --log-target --point 0.5 --json")
    text = run_command("frontier in.csv --target pay --group sex --log-target --point 0.5")
    assert all(
        f"{np.expm1(value):+.1%}" in text for value in (*output["point"]["mean_residuals"], output["point"]["coef"][0])
    )


def test_report_states_absence_of_gain(run_command, table, page):
    table.assign(pay=table.x.to_numpy()[::-1]).to_csv("in.csv", index=False)
    run_command("frontier in.csv --target pay --group sex --group town --features age --report out.html")
    open_report(page)
    assert page.locator(".lead p").first.inner_text() == "No evidence of a gain; keep least squares."


def test_parity_report_describes_the_saved_repair_and_follows_the_strength(run_command, table, page):
    table.assign(score=(scores := 1000 + 40 * table.age * (1 + (table.sex == "f")) + table.index / 9)).to_csv(
        "in.csv", index=False
    )
    run_command("parity in.csv --score score --target pay --group sex --strength 0.63 --report out.html --save model")
    repair = jf.load("model")
    open_report(page)

    def assert_means(selector, heading, strength):
        repaired = pd.Series(repair.transform(scores, sensitive_features=table.sex, strength=strength))
        assert_allclose(
            parse_numbers(read_column(page, selector, heading)), repaired.groupby(table.sex).mean(), atol=0.51
        )
        return repaired

    repaired = assert_means(".lead", "mean score after", 0.63)
    distance = ks_2samp(*(repaired[table.sex == sex] for sex in "fm")).statistic
    assert re.match(f"At strength 63%.* to {distance:.3f} on", page.locator(".lead p").first.inner_text())
    errors = ((repaired - table.pay) ** 2).groupby(table.sex).mean() ** 0.5
    assert_allclose(parse_numbers(read_column(page, ".lead", "typical error after")), errors, rtol=1e-3)
    initial_center = get_center(page.locator("#ring"))
    page.locator("#slider").fill("4")
    assert_means("#explorer", "mean score", 0.2)
    assert get_center(page.locator("#ring"))[0] > initial_center[0] + 20


def test_blind_repair_is_reported_saved_and_applied(run_command, rng):
    groups = np.arange(2000) % 2
    proxy = rng.normal(size=2000) + 2 * groups
    rows = pd.DataFrame({"g": groups, "s": proxy + rng.normal(size=2000), "y": proxy, "q": expit(2 * proxy - 2)})
    rows.to_csv("in.csv", index=False)
    run_command("parity in.csv --score s --group g --target y --probability 1=q --report out.html --save model")
    assert "inferred group" in Path("out.html").read_text("utf-8")
    rows[["s", "q"]].to_csv("new.csv", index=False)
    run_command("predict model new.csv --out out.csv")
    repaired = pd.read_csv("out.csv").prediction
    assert ks_2samp(repaired[::2], repaired[1::2]).statistic < 0.1 < 0.4 < ks_2samp(rows.s[::2], rows.s[1::2]).statistic


def test_sweep_and_drift_write_reports(run_command, table):
    table.to_csv("in.csv", index=False)
    run_command("parity in.csv --score pay --group sex --save model")
    for command in (
        "sweep in.csv --target pay --group sex --features age --sizes 30 --lambdas 3",
        "drift model in.csv",
    ):
        first_sentence = run_command(command, "--report out.html").splitlines()[2][:40]
        assert first_sentence in (text := Path("out.html").read_text("utf-8"))
        assert text.count("<svg") == 1


def test_plan_report_states_the_saved_plan(run_command, special_character_table, page):
    run_command("allocate in.csv --target pay --group sex --exclude old --budget 1e6 --report out.html --save plan")
    plan = jf.load("plan")
    open_report(page)
    rows = [row.split("\t") for row in page.locator(".lead tbody tr").all_inner_texts()]
    assert [row[:2] for row in rows] == [
        [group, f"{size:,}"] for group, size in zip(plan.groups, plan.sizes, strict=True)
    ]
    assert page.locator("figure svg").count() == 3
