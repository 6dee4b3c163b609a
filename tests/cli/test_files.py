import csv
import gzip
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxfront as jf

FRONTIER_FLAGS = "--target pay --group sex --json"


def to_csv(table, **options):
    return table.to_csv(index=False, **options)


def to_csv_with_spelling_variants(table):
    towns = [
        unicodedata.normalize("NFD", town).upper() + " " if row % 9 == 0 else town
        for row, town in enumerate(table.town)
    ]
    return to_csv(table.assign(town=towns).rename(columns={"pay": " PAY", "sex": "Sex "}))


def format_euros(amount):
    return f"{amount:,.2f}\u00a0€".translate(str.maketrans(",.", ".,"))


EQUIVALENT_FORMATS = {
    "a byte order mark": (lambda table: "\ufeff" + to_csv(table), ""),
    "semicolons": (lambda table: to_csv(table, sep=";"), ""),
    "tabs": (lambda table: to_csv(table, sep="\t"), ""),
    "a title": (lambda table: "Survey of pay, by sex; draft\n\nsep=,\n" + to_csv(table), ""),
    "empty rows": (lambda table: to_csv(table).replace("\n", "\n\n,,,,\n", 5), ""),
    "mixed line ends": (lambda table: to_csv(table).replace("\n", "\r\n", 50).replace("f,0.1\n", "f,0.1\r"), ""),
    "trailing separators": (lambda table: to_csv(table).replace("\n", ",,\n"), ""),
    "other spellings": (to_csv_with_spelling_variants, ""),
    "decimal commas": (lambda table: to_csv(table, sep=";", decimal=","), ""),
    "thousands": (lambda table: to_csv(table.assign(pay=table.pay.map("{:,.2f}".format))), ""),
    "dollars": (lambda table: to_csv(table.assign(pay=table.pay.map("${:,.2f}".format))), ""),
    "euros": (lambda table: to_csv(table.assign(pay=table.pay.map(format_euros)), sep=";", decimal=","), ""),
    "percentages": (lambda table: to_csv(table.assign(x=table.x.map("{:.1%}".format))), ""),
    "accounting negatives": (lambda table: to_csv(table.assign(x=[f"({-x})" if x < 0 else x for x in table.x])), ""),
    "quoted cells with semicolons": (lambda table: to_csv(table, sep=";", quoting=csv.QUOTE_ALL), ""),
    "a line break in the header": (lambda table: to_csv(table.rename(columns={"age": "age\nin years"})), ""),
    "commas in a header with semicolons": (lambda table: to_csv(table, sep=";").replace("age", "age, years, net"), ""),
    "a line break in the title": (lambda table: '"Survey\nof pay",,\n' + to_csv(table), ""),
    "separators after the rows only": (lambda table: to_csv(table).replace("\n", ",\n").replace("x,\n", "x\n"), ""),
    "separators after the header only": (lambda table: to_csv(table).replace("\n", ",,\n", 1), ""),
    "a column twice": (lambda table: to_csv(table[[*table, "age"]]), ""),
    "cp1252": (lambda table: to_csv(table).encode("cp1252"), "--encoding cp1252"),
    "utf-16": (lambda table: to_csv(table).encode("utf-16"), "--encoding utf-16"),
    "no header": (lambda table: to_csv(table, header=False), "--no-header"),
}


def fit_expected_frontier(table):
    return jf.fit_frontier(table[["age", "town", "x"]], table.pay, sensitive_features=table.sex)


@pytest.mark.parametrize("format_name", EQUIVALENT_FORMATS)
def test_format_variant_gives_same_result_or_error_names_flag(run_command, table, format_name):
    build_content, flag = EQUIVALENT_FORMATS[format_name]
    content = build_content(table)
    Path("in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    if flag:
        assert flag.split()[0] in run_command("frontier in.csv", FRONTIER_FLAGS, fails=True)
    output = run_command(
        "frontier in.csv", "--target 1 --group 4 --json" if format_name == "no header" else FRONTIER_FLAGS, flag
    )
    assert_allclose(output["loo_risks"], fit_expected_frontier(table).loo_risks, rtol=1e-10)
    assert bool(output["file_notes"]) == (format_name in ("other spellings", "percentages"))


def test_gzip_parquet_and_paths_with_special_characters_are_read(run_command, table):
    Path("a=1").mkdir()
    Path("a=1/in1'.csv").write_text("decoy")
    Path("a=1/in[1]'.csv").write_text(to_csv(table), encoding="utf-8")
    Path("in.csv.gz").write_bytes(gzip.compress(to_csv(table).encode()))
    table.to_parquet("a=1/in.parquet")
    Path("final?.csv.gz").write_bytes(Path("in.csv.gz").read_bytes() + bytes(512))
    Path("blob").write_bytes(Path("in.csv.gz").read_bytes())
    Path("link.csv.gz").symlink_to("blob")
    Path("v\\w[1].csv").write_text(to_csv(table), encoding="utf-8")
    for name in ("a=1/in[1]'.csv", "in.csv.gz", "a=1/in.parquet", "final?.csv.gz", "link.csv.gz", "v\\w[1].csv"):
        assert_allclose(
            run_command("frontier", name, FRONTIER_FLAGS)["coef"], fit_expected_frontier(table).coef, rtol=1e-9
        )


INTEGERS = {"pay": int, "x": int}


def replace_lines(table, lines_by_number):
    return "".join(
        lines_by_number.get(number, line) + "\n" for number, line in enumerate(to_csv(table).splitlines(), 1)
    )


def to_csv_with_cell(table, column, value, rows=(7,), **options):
    modified_table = table.astype({column: object})
    modified_table.loc[list(rows), column] = value
    return to_csv(modified_table, **options)


AMBIGUOUS_FILES = [
    (lambda table: to_csv_with_cell(table, "age", "?"), "'age' should hold numbers, but data row 8 has '?'"),
    (lambda table: to_csv_with_cell(table, "age", "?", range(350)), "'age' should hold numbers"),
    (lambda table: to_csv_with_cell(table.round().astype(INTEGERS), "age", "1,234"), "'1,234' could be a decimal"),
    (lambda table: to_csv_with_cell(table.round().astype(INTEGERS), "pay", "1.250", sep=";"), "--decimal-comma"),
    (lambda table: to_csv_with_cell(table, "age", "12%"), "mixes the units (none, %)"),
    (lambda table: to_csv_with_cell(table, "sex", "NA"), "Pass --missing NA or --not-missing NA"),
    (lambda table: to_csv(table.assign(town=np.resize(["AA", "Aa", "aa"], 400))), "Pass --case keep"),
    (lambda table: replace_lines(table, {3: '1,30,",f,0', 4: '2,40,",m,0'}), "Line 3 has a cell that opens a quote"),
    (lambda table: replace_lines(table, {3: '1,30,"a,f,0', 4: '2,40,"b,m,0'}), "Line 3 has a cell that opens a quote"),
    (lambda table: replace_lines(table, {9: '1,30,"Bud" Smith,f,0'}), "Line 9 has a cell that opens a quote"),
    (lambda table: replace_lines(table, {9: "1,30,a,f,0,,,LOST"}), "Line 9 has more cells"),
    (lambda table: replace_lines(table.assign(town="a"), {41: "1,a,f,0"}), "Line 41 has fewer cells"),
    (lambda table: to_csv(table.assign(logpay=np.log(table.pay.clip(1)).round(3))), "'logpay' all but determines"),
    (
        lambda table: to_csv(table.assign(remarks=["ok"] * 350 + [f"Call back on day {i}" for i in range(50)])),
        "free text",
    ),
    (lambda table: to_csv_with_cell(table, "pay", "#DIV/0!"), "'#DIV/0!'"),
    (lambda table: to_csv_with_cell(table, "pay", "inf"), "'inf'"),
    (lambda table: to_csv_with_cell(table, "age", "NA", (1, 2)), "(age: 2). Pass --drop-missing"),
    (lambda table: to_csv(table) + "1,234,40,Malmö,f,0\n", "more cells than the header"),
    (lambda table: to_csv(table.assign(town="a")).replace(",a,", ',"a,', 1), "does not close it"),
    (lambda table: table.to_csv(), "'column 1' looks like a row number"),
    (lambda table: to_csv(table.assign(case=table.index * 37 + 5)), "'case' looks like a row number"),
    (lambda table: to_csv(table.assign(name=[f"p{i}" for i in table.index])), "'name' looks like an id"),
    (lambda table: to_csv(table.assign(day=[f"2020-01-{1 + i % 28:02}" for i in table.index])), "holds dates"),
    (lambda table: to_csv(table.assign(AGE=table.x)), "are all named"),
    (lambda table: to_csv(table.rename(columns={"sex": "gender"})), "no column 'sex'"),
    (lambda table: to_csv(table[:0]), "no rows"),
    (lambda table: "", "no rows"),
]


@pytest.mark.parametrize(("build_content", "message"), AMBIGUOUS_FILES)
def test_ambiguous_file_is_rejected(run_command, table, build_content, message):
    Path("in.csv").write_text(build_content(table), encoding="utf-8")
    assert message in run_command("frontier in.csv", FRONTIER_FLAGS, fails=True)


def test_dropped_rows_are_counted_by_group_and_labels_stay_text(run_command, table):
    table["sex"] = table.sex.map({"f": "01", "m": "1"})
    Path("in.csv").write_text(to_csv_with_cell(table, "age", "?", table.index[table.sex == "01"][:3]), encoding="utf-8")
    output = run_command("frontier in.csv --missing ? --drop-missing", FRONTIER_FLAGS)
    assert (output["groups"], output["dropped"], sum(output["sizes"])) == (["01", "1"], {"01": 3}, 397)


def test_label_with_trailing_period_is_merged(run_command, table):
    Path("in.csv").write_text(to_csv_with_cell(table, "sex", "f.", table.index[table.sex == "f"][:3]), encoding="utf-8")
    output = run_command("frontier in.csv", FRONTIER_FLAGS)
    assert_allclose(output["coef"], fit_expected_frontier(table).coef, rtol=1e-9)
    assert "read 'f.' as 'f'" in output["file_notes"][-1]


def test_streamed_file_matches_in_memory_fit(run_command, table, monkeypatch):
    monkeypatch.setattr("jaxfront.cli.files.delimited.BLOCK_BYTES", 2**15)
    monkeypatch.setattr("jaxfront.cli.files.columns.CACHED_CELLS", 1)
    table = table.sample(7000, replace=True, random_state=0).reset_index(drop=True)
    table.loc[6900:, ["town", "sex"]] = "Aa", "x"
    table.to_csv("in.csv", index=False)
    assert_allclose(
        run_command("frontier in.csv --save model", FRONTIER_FLAGS)["loo_risks"],
        fit_expected_frontier(table).loo_risks,
        rtol=1e-9,
    )
    run_command("predict model in.csv --out out.csv")
    predictions = [
        float(line.rpartition(",")[2]) for line in Path("out.csv").read_text(encoding="utf-8").splitlines()[1:]
    ]
    assert_allclose(predictions, fit_expected_frontier(table).predict(table), rtol=1e-9)


def test_parquet_numbers_can_be_labels_or_missing(run_command, table):
    table = table.assign(sex=(table.sex == "m") * 7)
    table.assign(x=[float("nan"), -999, *table.x[2:]]).to_parquet("in.parquet")
    output = run_command("frontier in.parquet --missing -999 --drop-missing", FRONTIER_FLAGS)
    assert output["groups"] == ["0", "7"]
    assert_allclose(output["coef"], fit_expected_frontier(table[2:]).coef, rtol=1e-9)


@pytest.mark.parametrize("damage", ["a flipped bit", "truncated"])
def test_damaged_gzip_file_is_rejected(run_command, table, damage):
    content = bytearray(gzip.compress(to_csv(table).encode(), compresslevel=0))
    content[content.index(b",f,") - 12] ^= damage == "a flipped bit"
    Path("in.csv.gz").write_bytes(content[:-99] if damage == "truncated" else content)
    assert "is damaged" in run_command("frontier in.csv.gz", FRONTIER_FLAGS, fails=True)


def write_workbook(table, path):
    with pd.ExcelWriter(path, engine="xlsxwriter") as writer:
        pd.DataFrame({"Notes": ["Survey of pay"]}).to_excel(writer, sheet_name="About")
        table.to_excel(writer, sheet_name="Rows", index=False, startrow=3, startcol=1)


def write_labelled(table, path):
    import pyreadstat

    write = pyreadstat.write_dta if path.endswith(".dta") else pyreadstat.write_sav
    write(table.assign(sex=1 + (table.sex == "m")), path, variable_value_labels={"sex": {1: "f", 2: "m"}})


TYPED_WRITERS = {
    "in.xlsx": write_workbook,
    "in.dta": write_labelled,
    "in.sav": write_labelled,
    "in.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "shuffled.parquet": lambda table, path: table.sample(frac=1, random_state=0).to_parquet(path),
    "indexed.parquet": lambda table, path: table.set_axis(pd.Index(table.index**2 % 97, name="k")).to_parquet(path),
    "categorical.parquet": lambda table, path: table.astype({"sex": "category", "age": "category"}).to_parquet(path),
}


@pytest.mark.parametrize("name", TYPED_WRITERS)
def test_typed_format_gives_the_same_fit_and_predictions(run_command, table, name):
    TYPED_WRITERS[name](table, name)
    output = run_command("frontier", name, FRONTIER_FLAGS, "--save model")
    assert (output["groups"], output["features"]) == (["f", "m"], ["age", "town", "x"])
    assert_allclose(output["loo_risks"], fit_expected_frontier(table).loo_risks, rtol=1e-9)
    run_command("predict model", name, "--out out.csv")
    scored = pd.read_csv("out.csv")
    assert sorted(scored.pay) == sorted(table.pay)
    assert_allclose(scored.prediction, fit_expected_frontier(table).predict(scored[["age", "town", "x"]]), rtol=1e-9)
    Path(name).write_bytes(Path(name).read_bytes()[:90])
    assert "--encoding" not in run_command("frontier", name, FRONTIER_FLAGS, fails=True)


def test_ambiguous_sheet_must_be_named(run_command, table):
    with pd.ExcelWriter("in.xlsx", engine="xlsxwriter") as writer:
        table.to_excel(writer, sheet_name="2025", index=False)
        table[:300].to_excel(writer, sheet_name="2026", index=False)
    assert "(2025, 2026). Pass --sheet" in run_command("frontier in.xlsx", FRONTIER_FLAGS, fails=True)
    assert sum(run_command("frontier in.xlsx --sheet 2026", FRONTIER_FLAGS)["sizes"]) == 300


def test_flags_settle_ambiguous_labels(run_command, table):
    table.assign(town=np.resize(["AA", "Aa", "aa"], 400), sex=table.sex.replace("m", "NA")).to_csv(
        "in.csv", index=False
    )
    output = run_command("frontier in.csv --case keep --not-missing NA --save model", FRONTIER_FLAGS)
    assert (output["groups"], output["feature_names"][1:3]) == (["NA", "f"], ["town=Aa", "town=aa"])
    run_command("predict model in.csv --out out.csv")
    expected = jf.load("model").predict(pd.read_csv("in.csv")[["age", "town", "x"]])
    assert_allclose(pd.read_csv("out.csv").prediction, expected)
    Path("in.csv").write_text(to_csv_with_cell(table.assign(age=[-999, *table.age[1:]]), "sex", "NA"), "utf-8")
    output = run_command("frontier in.csv --missing -999 --missing NA --drop-missing", FRONTIER_FLAGS)
    assert (output["groups"], sum(output["sizes"])) == (["f", "m"], 398)


def test_yes_no_target_gets_a_logistic_fit(run_command, table):
    is_high = table.pay > table.pay.median()
    table.assign(pay=np.where(is_high, "yes", "no")).to_csv("in.csv", index=False)
    expected = jf.fit_frontier(table[["age", "town", "x"]], is_high, sensitive_features=table.sex, loss="log_loss")
    assert_allclose(run_command("frontier in.csv", FRONTIER_FLAGS)["risks"], expected.risks, rtol=1e-6)


def test_model_remembers_how_its_file_was_read(run_command, table):
    table = table.round().astype(INTEGERS).assign(age=lambda table: table.age * 30)
    text = to_csv(table.assign(age=["-999", *(f"{age:,}".replace(",", ".") for age in table.age[1:])]))
    Path("in.csv").write_text(text, encoding="utf-8")
    run_command("frontier in.csv --missing -999 --drop-missing --thousands . --decimal-comma --save m", FRONTIER_FLAGS)
    assert "(age: 1)" in run_command("predict m in.csv --out out.csv", fails=True)
    run_command("predict m in.csv --out out.csv --allow-missing")
    expected = [np.nan, *fit_expected_frontier(table[1:]).predict(table[1:])]
    assert_allclose(pd.read_csv("out.csv", decimal=",").prediction, expected, rtol=1e-9)


@pytest.mark.parametrize("fitted_spelling", [(False, True), ("no", "yes")])
def test_predictions_do_not_depend_on_how_a_file_types_a_value(run_command, table, fitted_spelling):
    def spell(no, yes):
        return table.assign(town=np.where(table.town == "Malmö", yes, no))

    spell(*fitted_spelling).to_parquet("in.parquet")
    run_command("frontier in.parquet --save model", FRONTIER_FLAGS)
    expected = jf.load("model").predict(spell(*fitted_spelling)[["age", "town", "x"]])
    for spelling in (False, True), ("FALSE", "TRUE"), (0, 1), (0.0, 1.0):
        spell(*spelling).to_csv("new.csv", index=False)
        spell(*spelling).to_parquet("new.parquet")
        for name in ("new.csv", "new.parquet"):
            run_command("predict model", name, "--out out.csv")
            assert_allclose(pd.read_csv("out.csv").prediction, expected)


def test_unknown_category_and_quoted_empty_cell_leave_only_their_rows_unscored(run_command, table):
    table.to_csv("in.csv", index=False)
    run_command("frontier in.csv --save model", FRONTIER_FLAGS)
    Path("new.csv").write_text(to_csv_with_cell(table, "town", "Oslo"), encoding="utf-8")
    assert "Oslo" in run_command("predict model new.csv --out out.csv", fails=True)
    run_command("predict model new.csv --out out.csv --allow-missing")
    assert np.flatnonzero(pd.read_csv("out.csv").prediction.isna()).tolist() == [7]
    run_command("frontier in.csv --features age --save model", FRONTIER_FLAGS)
    Path("new.csv").write_text('age\n30\n""\n40\n')
    run_command("predict model new.csv --out out.csv --allow-missing")
    assert pd.read_csv("out.csv").prediction.isna().tolist() == [False, True, False]


def test_predict_passes_other_columns_through_and_keeps_text_as_text(run_command, table):
    from python_calamine import CalamineWorkbook

    table.to_csv("in.csv", index=False)
    run_command("frontier in.csv --save model", FRONTIER_FLAGS)
    extras = {"wait": pd.Timedelta(days=2), "blob": "é".encode(), "note": "=1+1", "code": "007", "key": 2**60}
    (new := table[:3].assign(**extras)).to_parquet("new.parquet")
    for name in ("out.parquet", "out.csv", "out.xlsx"):
        run_command("predict model new.parquet --out", name)
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").drop(columns="prediction"), new)
    texts = ["2 days, 0:00:00", "é", "=1+1", "007", str(2**60)]
    assert pd.read_csv("out.csv", dtype=str).loc[0, list(extras)].tolist() == texts
    assert CalamineWorkbook.from_path("out.xlsx").get_sheet_by_index(0, load_merged_cells=False).to_python()[1][
        :-1
    ] == [*table.iloc[0], *texts]


def test_long_cell_is_read_up_to_the_named_limit(run_command, table):
    Path("in.csv").write_text(to_csv_with_cell(table.assign(note=""), "note", "a" * 3_000_000), encoding="utf-8")
    assert sum(run_command("frontier in.csv --exclude note", FRONTIER_FLAGS)["sizes"]) == 400
    Path("in.csv").write_text(to_csv_with_cell(table.assign(note=""), "note", "a" * 2**25), encoding="utf-8")
    assert "over 16 MiB" in run_command("frontier in.csv --exclude note", FRONTIER_FLAGS, fails=True)


@pytest.mark.parametrize(
    ("text", "mark", "expected"),
    [
        ("1,39,750.5", ".", 139750.5),
        ("1'234.5", ".", 1234.5),
        ("1\u202f234,5", ",", 1234.5),
        ("-$5", ".", -5),
        ("$-5", ".", -5),
        ("(€1.234,50)", ",", -1234.5),
        ("12,5-", ",", -12.5),
        ("\uff14\uff12\uff0e\uff15", ".", 42.5),
        ("1.5e2%", ".", 1.5),
        *((text, ".", None) for text in ("1,5", "0,250", "1,234 567", "10²", "(5", "--5", "(-5)", "$", "1e999", "1_0")),
    ],
)
def test_number_is_read_as_typed(text, mark, expected):
    from jaxfront.cli.files.numbers import parse_number

    assert (parse_number(text, mark) or [None])[0] == expected
