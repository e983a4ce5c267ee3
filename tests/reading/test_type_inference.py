"""Inference of each column's kind, and parsing of its values."""

import re

import numpy as np
import pandas as pd
import pytest

import diagnostics
from diagnostics import InputError
from diagnostics.views.data import build_dataset_view
from tests.helpers import get_model_score, make_audit, read_test_table


def read_column(*strings, separator=",", **options):
    """Read `strings` as the column "v" of a CSV file, and return its typed values and its profile."""
    rows = "".join(f'"{string}"{separator}k{index}\n' for index, string in enumerate(strings))
    table = read_test_table(f"v{separator}y\n{rows}", **options)
    return table.frame["v"], table.get_column("v")


@pytest.mark.parametrize(
    ("strings", "expected"),
    [
        (["1.234,50", "99,90"], [1234.5, 99.9]),
        (["$1,200.00", "($45.10)"], [1200, -45.1]),
        (["1 234,5 €", "-3,25 €"], [1234.5, -3.25]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["8.90%", "12 %"], [8.9, 12]),
        (["3.38e-005", "1,5E3", "2.5"], [3.38e-5, 1500, 2.5]),
        (["−5", "7-", "+2", "１２"], [-5, -7, 2, 12]),
        (["1.234.567", "1.000"], [1234567, 1000]),
        (["inf", "-Infinity", "1e40", "?"], [np.inf, -np.inf, 1e40, np.nan]),
        (["1", "", "?", "N/A", "#DIV/0!", "NA", "-", " "], [1, *[np.nan] * 7]),
        (["70 kg", "71", "72.5", "9"], [70, 71, 72.5, 9]),
        ([f"{i} kg" for i in range(20)], range(20)),
    ],
)
def test_formatted_numbers_are_parsed(strings, expected):
    np.testing.assert_array_equal(read_column(*strings)[0], expected)


def test_invalid_tokens_in_numeric_column_are_counted_as_missing():
    _, column = read_column(*range(60), "pending", "pending", "N/A")
    assert (column.kind, column.unparsed_count, column.read_as_missing) == ("number", 2, {"pending": 2, "N/A": 1})


@pytest.mark.parametrize(
    "strings", [["007", "120", "033"], [*"012" * 40, *["3+"] * 5], ["1" * 22, "2" * 22], ["1", "a", "b"]]
)
def test_identifiers_and_ordinal_levels_are_categorical(strings):
    values, column = read_column(*strings)
    assert (column.kind, list(values)) == ("category", strings)


def test_na_and_none_are_valid_categories():
    _, column = read_column("APAC", "EUR", "NA", "None")
    assert (column.distinct, column.missing) == (4, 0)
    assert read_column("APAC", "EUR", "NA", missing=["NA"])[1].missing == 1
    assert read_column("a", "b", "?", not_missing=["?"])[1].missing == 0


def test_case_variants_are_merged_unless_keep_case_is_set():
    values, column = read_column("Yes", "Yes", "yes", "YES ", "No")
    assert list(values) == ["Yes"] * 4 + ["No"]
    assert column.merged == {"Yes": ("yes", "YES")}
    assert read_column("a", "A", keep_case=["v"])[1].distinct == 2


@pytest.mark.parametrize(
    "strings",
    [
        ["2024-03-05", "2024-12-31"],
        ["05/03/2024", "31/12/2024"],
        ["3/5/24", "12/31/24"],
        ["5.3.2024", "31.12.2024"],
        ["5 Mar 2024", "December 31st, 2024"],
        ["05-Mar-24", "2024/12/31"],
        ["2024-03-05T02:00:00+02:00", "2024-12-31T00:00:00Z"],
        ["3/5/2024 12:00 AM", "12/31/2024 0:00"],
    ],
)
def test_date_formats_are_parsed(strings):
    values, column = read_column(*strings)
    assert (list(values), column.ambiguity_note) == ([pd.Timestamp("2024-03-05"), pd.Timestamp("2024-12-31")], None)


def test_last_row_can_determine_the_date_order():
    assert read_column(*["01/02/2024"] * 5000, "13/02/2024")[0][0] == pd.Timestamp("2024-02-01")


@pytest.mark.parametrize(
    ("strings", "flag", "read_options"),
    [
        ([f"{1 + i % 12}/{1 + i % 5}/2024" for i in range(60)], "--date-order", {"date_order": "day-first"}),
        ([f"{1 + i % 9}.{100 + i}" for i in range(60)], "--decimal", {"decimal": "comma"}),
    ],
)
def test_ambiguous_column_raises_only_if_the_audit_uses_it(tmp_path, strings, flag, read_options):
    path = tmp_path / "t.csv"
    path.write_text("v;w;y\n" + "".join(f"{string};{i % 7};{i % 2}\n" for i, string in enumerate(strings)))
    assert flag in diagnostics.read(path).get_column("v").ambiguity_note
    with pytest.raises(InputError, match=flag) as error:
        diagnostics.audit(path, "y")
    assert [error.value.option] == list(read_options)
    assert diagnostics.audit(path, "y", exclude=["v"]).dataset.feature_names == ["w"]
    assert diagnostics.read(path, **read_options).get_column("v").ambiguity_note is None


def test_decimal_mark_is_inferred_from_another_column():
    assert read_test_table("a;b\n1.234;0,5\n2.500;1,25\n").frame["a"].tolist() == [1234, 2500]


def test_kinds_option_overrides_inference():
    assert read_column("10", "9", kinds={"v": "category"})[0].cat.categories.tolist() == ["9", "10"]
    assert read_column("007", "8", kinds={"v": "number"})[0].tolist() == [7, 8]
    assert read_column("20240305", "20241231", kinds={"v": "date"})[1].min == "2024-03-05"


def test_dataframe_dtypes_map_to_column_kinds():
    frame = pd.DataFrame(
        {
            0: pd.array([1, None, 3], "Int64"),
            ("a", 1): pd.array([True, None, False], "boolean"),
            "cat": pd.Categorical([3, 1, 3]),
            "when": pd.date_range("2024-01-01", periods=3, tz="Europe/Paris"),
            "money": ["$1,200.50", None, "3"],
            "long": [10**17 + 1, 10**17 + 2, 10**17 + 3],
            "flag": [True, False, True],
        }
    )
    table = diagnostics.read(frame)
    assert [(column.name, column.kind, column.missing, column.distinct) for column in table.columns] == [
        ("0", "number", 1, 2),
        ("a 1", "category", 1, 2),
        ("cat", "category", 0, 2),
        ("when", "date", 0, 3),
        ("money", "number", 1, 2),
        ("long", "number", 0, 3),
        ("flag", "category", 0, 2),
    ]


@pytest.mark.parametrize(
    "values",
    [
        (1.0, np.inf),
        (1e39, 1e40),
        (0, 1e-09),
        (1700000001, 1700000002),
        (10**17 + 1, 10**17 + 2),
        ("2024-01-01 00:00:01", "2024-01-01 00:00:02"),
    ],
)
def test_trees_separate_values_that_float32_cannot_distinguish(tmp_path, values):
    (tmp_path / "t.csv").write_text("v,y\n" + "".join(f"{values[i % 2]},{i % 2}\n" for i in range(60)))
    audit = make_audit(tmp_path / "t.csv", "y", trees=3)
    assert get_model_score(audit.models().scores, "tree", "roc_auc") == 1
    rule = audit.small_tree().nodes[1].branch_condition
    assert rule.selects(audit.table.frame).tolist() == [True, False] * 30


@pytest.mark.parametrize(
    ("string", "expected"),
    [
        ("2020Q2", "2020-04-01"),
        ("Q4 2020", "2020-10-01"),
        ("Mar-20", "2020-03-01"),
        ("03/2020", "2020-03-01"),
        ("20-Feb-68", "1968-02-20"),
        ("2999-12-31", "2999-12-31"),
    ],
)
def test_periods_and_distant_years_are_parsed(string, expected):
    assert read_column(string)[1].min == expected


def test_possible_year_first_dates_are_flagged_as_ambiguous():
    strings = [f"23-01-{day:02}" for day in range(1, 29)]
    assert read_column(*strings)[1].is_ambiguity_significant
    assert read_column(*strings, date_order="year-first")[1].max == "2023-01-28"


def test_version_numbers_are_not_dates():
    assert read_column("1.2.10", "1.3.11", "2.1.12")[1].kind == "category"


@pytest.mark.parametrize("strings", [["50%", "0.25"], ["$50", "€25"]])
def test_mixed_units_are_flagged_unless_the_kind_is_forced(strings):
    _, column = read_column(*strings)
    assert column.is_ambiguity_significant
    assert "not on one scale" in column.ambiguity_note
    assert read_column(*strings, kinds={"v": "number"})[1].ambiguity_note is None


def test_float_in_object_column_keeps_its_value():
    table = diagnostics.read(pd.DataFrame({"a": [1.234, "2,5", 3.125, "4,5"]}))
    assert table.frame["a"].tolist() == [1.234, 2.5, 3.125, 4.5]


def test_conflicting_decimal_marks_do_not_apply_to_other_columns():
    table = read_test_table('picks,rate,mass\n"1,2",0.5,1.234\n"3,4",1.25,2.500\n')
    assert table.frame["mass"].tolist() == [1.234, 2.5]


def test_underscore_is_not_a_thousands_separator():
    column = read_test_table("code,y\n" + "".join(f"{1 + row % 5}_101,{row}\n" for row in range(40))).get_column("code")
    assert (column.kind, column.distinct) == ("category", 5)


@pytest.mark.parametrize(
    ("strings", "seconds"),
    [
        (["0:29", "18:27", "100:05"], [1740, 66420, 360300]),
        (["12:05 AM", "12:30:15 PM", "1:00 pm"], [300, 45015, 46800]),
        (["59:30", "1:02:03"], [3570, 3723]),
        (["25:10", "58:20"], [1510, 3500]),
        (["3:45.25", "4:01.5"], [225.25, 241.5]),
        (["1 day, 2:00:00", "0 days 00:00:01.5", "-0:01:00"], [93600, 1.5, -60]),
        (["1h 30m", "45 min", "PT2H5S", "2 days 3 hours"], [5400, 2700, 7205, 183600]),
    ],
)
def test_times_and_durations_are_parsed_as_seconds(strings, seconds):
    values, column = read_column(*strings)
    assert (list(values), column.unit) == (seconds, "time")


VALUE_FORMATTERS = {
    "clock time": lambda value, row: f"{int(value * 240) // 60}:{int(value * 240) % 60:02}",
    "censored values": lambda value, row: "<0.5" if value < 0.5 else ">5.5" if value > 5.5 else f"{value:.2f}",
    "frequent invalid token": lambda value, row: "pending" if row % 8 == 0 else f"{value:.2f}",
}


@pytest.mark.parametrize("format_name", VALUE_FORMATTERS)
def test_formatted_measurement_is_not_excluded_as_an_identifier(format_name):
    rng = np.random.default_rng(0)
    values = rng.uniform(0, 6, 300)
    strings = [VALUE_FORMATTERS[format_name](value, row) for row, value in enumerate(values)]
    audit = make_audit(pd.DataFrame({"v": strings, "w": rng.normal(size=300), "y": values + rng.normal(size=300) > 3}))
    assert audit.dataset.excluded_columns == {}
    assert audit.table.frame["v"].corr(pd.Series(values), "spearman") > 0.99


def test_time_features_are_displayed_as_clock_times():
    strings = [f"{hour}:{minute:02}" for hour in range(24) for minute in (5, 25, 45)]
    audit = make_audit(pd.DataFrame({"v": strings, "y": np.arange(72) >= 36}), trees=3)
    assert re.fullmatch(r"v ≤ 1[12]:\d\d:\d\d", str(audit.small_tree().nodes[1].branch_condition))
    assert audit.explain_row(audit.dataset.train.index[0], {"v": "7:30"}).contributions["value"][0] == "7:30:00"


def test_forced_kind_raises_if_no_value_parses():
    with pytest.raises(InputError, match=r"“north”.* would be missing") as error:
        read_column("north", "south", kinds={"v": "number"})
    assert error.value.option == "kinds"


def test_forced_date_kind_parses_spreadsheet_serial_numbers():
    assert read_column("45356", "45657.5", kinds={"v": "date"})[1].max == "2024-12-31T12:00:00"


def test_missing_code_matches_by_value_and_appears_in_the_dataset_view():
    values, column = read_column("-200,0", "-200", "2,5", "3,5", separator=";", missing=["-200"])
    assert (list(values.isna()), column.unparsed_count) == ([True, True, False, False], 0)
    audit = make_audit(pd.DataFrame({"v": [999.0, *range(59)], "y": [0, 1] * 30}), sentinels={"v": 999}, keep=["v"])
    summary_row = build_dataset_view(audit.dataset, audit.settings).tables[0].frame.iloc[0]
    assert (summary_row["Missing"], summary_row["Highest"], "“999” ×1" in summary_row["Remarks"]) == (1, "58", True)


@pytest.mark.parametrize("placeholder", ["0000-00-00", "0001-01-01 00:00:00", "9999-12-31", "1900-01-01", "1970-01-01"])
def test_placeholder_dates_are_missing(placeholder):
    _, column = read_column(*[placeholder] * 9, "2023-05-01", "2023-06-01")
    assert (column.kind, column.read_as_missing) == ("date", {placeholder: 9})
    assert read_column("1970-01-01", "1971-03-04")[1].missing == 0


def test_date_order_option_applies_only_to_ambiguous_columns():
    table = read_test_table("a,b\n01/02/2024,12/31/2024\n03/04/2024,01/02/2024\n", date_order="day-first")
    assert (table.get_column("a").min, table.get_column("b").min) == ("2024-02-01", "2024-01-02")


def test_decimal_option_that_contradicts_the_values_raises():
    with pytest.raises(InputError, match="cannot be read with the decimal mark") as error:
        read_test_table("a;b\n2,6;1\n3,25;0\n", decimal="point")
    assert error.value.option == "decimal"


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["0-5", "6-10", "11+"], {}),
        (["Less than $40K", "$40K - $120K", "$120K +", "Unknown"], {}),
        (["0-6 months", "6-12 months", "1-2 years", "2+ years"], {}),
        (["0-500K", "500K-1M", "1M-5M", "5M+"], {}),
        (["Under 18", "18-24", "65 and over", "Prefer not to say"], {}),
        (["<9", "9 to 17", "100 or more"], {}),
        (["low", "medium", "high"], {"orders": {"v": ["Low", "medium"]}}),
    ],
)
def test_intervals_and_explicit_orders_determine_the_category_order(labels, options):
    assert list(read_column(*reversed(labels), **options)[0].cat.categories) == labels


def test_ordered_categorical_keeps_its_order():
    levels = ["low", "medium", "high"]
    frame = pd.DataFrame({"v": pd.Categorical(levels * 20, [*levels, "unused"], ordered=True), "y": [0, 1] * 30})
    assert list(make_audit(frame).dataset.features[0].categories) == levels


@pytest.mark.parametrize("labels", [["1-10", "11-500", "501-1k", "1k-5k", "10k+"], ["0-900", "1-2k", "5-10k", "20k+"]])
def test_bands_with_a_suffix_are_ordered_by_value(labels):
    table = read_test_table("size,y\n" + "".join(f"{label},1\n" for label in sorted(labels) * 5))
    assert list(table.frame["size"].cat.categories) == labels
