"""Parsing of files exported by databases, statistics packages and spreadsheets."""

import io
import struct
import zipfile
from datetime import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlwt
from pyarrow import parquet

from diagnostics import InputError
from tests.helpers import make_audit, make_signal_frame, read_test_table


def read_column_values(*strings, **options):
    """Read `strings` as a column of a CSV file, and return its typed values."""
    rows = "".join(f'"{string}",k{index}\n' for index, string in enumerate(strings))
    return read_test_table(f"v,y\n{rows}", **options).frame["v"]


def make_xlsx(rows, number_formats=None, merged_ranges=()):
    """Return the bytes of a one-sheet workbook. `number_formats` maps column letters to Excel number formats."""
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    for letter, number_format in (number_formats or {}).items():
        for cell in workbook.active[letter][1:]:
            cell.number_format = number_format
    for cell_range in merged_ranges:
        workbook.active.merge_cells(cell_range)
    workbook.save(buffer)
    return buffer.getvalue()


def make_parquet(columns, **options):
    buffer = io.BytesIO()
    parquet.write_table(pa.table(columns), buffer, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("timestamp", "expected"),
    [
        ("2023-01-25 05:26:40 GMT+2", "2023-01-25 03:26:40"),
        ("25 Jan 2023 05:26:40 UTC-05:00", "2023-01-25 10:26:40"),
        ("Wed Jan 25 2023 05:26:40 GMT+0100 (Central European Standard Time)", "2023-01-25 04:26:40"),
        ("2023-01-25 05:26:40 EST", "2023-01-25 10:26:40"),
        ("2023-07-25 05:26:40 Europe/Berlin", "2023-07-25 03:26:40"),
        ("Wed Jan 25 05:26:40 CET 2023", "2023-01-25 04:26:40"),
        ("01-JAN-24 01.00.00.000000 PM AMERICA/NEW_YORK", "2024-01-01 18:00:00"),
        ("25JAN2023:05:26:40", "2023-01-25 05:26:40"),
        ("25-JAN-23 05.26.40.000000 PM", "2023-01-25 17:26:40"),
        ("2023-01-25-05.26.40.000000", "2023-01-25 05:26:40"),
        ("2023-01-25 05:26:40.0000000 +02:00", "2023-01-25 03:26:40"),
    ],
)
def test_timestamps_are_converted_to_utc(timestamp, expected):
    assert list(read_column_values(timestamp, timestamp)) == [pd.Timestamp(expected)] * 2


@pytest.mark.parametrize("years", [range(2025, 2036), range(1995, 2006), range(1940, 1999)])
def test_two_digit_years_form_a_contiguous_range(years):
    assert list(read_column_values(*(f"25/03/{year % 100:02}" for year in years)).dt.year) == list(years)


def test_times_with_dots_equal_times_with_colons():
    dotted, with_colons = (
        read_column_values(*(f"{hour:02}{separator}00{separator}00" for hour in range(24))) for separator in ".:"
    )
    assert list(dotted) == list(with_colons) == [3600 * hour for hour in range(24)]


def test_accounting_dash_is_zero_and_stata_codes_are_missing():
    assert list(read_column_values(" $504.92 ", " $-   ", " $(2.50)")) == [504.92, 0, -2.5]
    ratings = read_column_values(*[1, 2, 3, ".a", ".b", "."] * 5)
    assert (ratings.isna().sum(), ratings.mean()) == (15, 2)


@pytest.mark.parametrize("merged_ranges", [(), ("A2:B9", "A12:B19", "A22:B29")])
def test_grouped_report_drops_subtotals_and_forward_fills_group_labels(merged_ranges):
    rows, amounts = [["region", None, "amount", "age"]], np.random.default_rng(0).integers(1, 999, (3, 8)).tolist()
    for region, group in zip(("East", "North", "West"), amounts, strict=True):
        rows += [[None if index else region, None, amount, 20 + index] for index, amount in enumerate(group)]
        rows += [["Subtotal", "Sum", sum(group)], [None, "Count", len(group)]]
    rows += [["Total", "Sum", int(np.sum(amounts))], [None, "Count", 24]]
    frame = read_test_table(make_xlsx(rows, merged_ranges=merged_ranges)).frame
    assert list(frame["amount"]) == np.ravel(amounts).tolist()
    assert list(frame["region"]) == ["East"] * 8 + ["North"] * 8 + ["West"] * 8


@pytest.mark.parametrize(
    "text",
    [
        "region      amount\n----------- ------\nSouth East  504.5 \nWest        7     \n\n(2 rows affected)\n",
        "   region   | amount\n------------+-------\n South East |  504.5\n West       |      7\n(2 rows)\n",
    ],
)
def test_sql_client_output_is_parsed(text):
    assert read_test_table(text).frame.to_dict("list") == {"region": ["South East", "West"], "amount": [504.5, 7]}


def test_typed_parquet_columns_bypass_text_parsing():
    columns = {
        "closed": pa.array([datetime(2024, 1, 5), datetime(9999, 12, 31), datetime(2024, 3, 5)]),
        "reading": pa.array([1.5, -999.9, 2.5], pa.float32()),
        "raw": pa.array([b"1.5", b"2.5", b"3"]),
        "rate": pa.array([Decimal("1.037"), Decimal("2.100"), Decimal("3.555")]),
        "text": ["1,5", "2,25", "3,5"],
    }
    frame = read_test_table(make_parquet(columns, use_deprecated_int96_timestamps=True), missing=("-999.9",)).frame
    assert list(frame["closed"].isna()) == list(frame["reading"].isna()) == [False, True, False]
    assert (list(frame["raw"]), list(frame["rate"])) == ([1.5, 2.5, 3], [1.037, 2.1, 3.555])


def test_workbook_percentages_equal_csv_percentages():
    from_workbook = read_test_table(make_xlsx([["v", "y"], [0.089, "a"], [0.1225, "b"]], {"A": "0.00%"})).frame["v"]
    assert list(from_workbook) == list(read_column_values("8.90%", "12.25%")) == [8.9, 12.25]


def test_uncached_formulas_produce_a_note():
    table = read_test_table(make_xlsx([["a", "twice"], *([row, f"=A{row}*2"] for row in range(2, 9))]))
    assert any("formulas in “twice”" in note for note in table.reading.notes)


def make_xls_with_far_cell():
    """Return the bytes of an .xls workbook in which only A1 and IV65536 are filled."""
    workbook, buffer = xlwt.Workbook(), io.BytesIO()
    sheet = workbook.add_sheet("data")
    sheet.write(0, 0, "a")
    sheet.write(65_535, 255, 1)
    workbook.save(buffer)
    return buffer.getvalue()


def make_xlsb_with_far_cell():
    """Return the bytes of a minimal .xlsb workbook in which only A1 and IV65536 are filled."""
    buffer = io.BytesIO()
    records = [
        bytes([0, 4]) + struct.pack("<I", row) + bytes([5, 16]) + struct.pack("<IId", column, 0, 1)
        for row, column in ((0, 0), (65_535, 255))
    ]
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("[Content_Types].xml", "")
        archive.writestr("xl/workbook.bin", b"")
        archive.writestr("xl/worksheets/sheet1.bin", b"".join(records))
    return buffer.getvalue()


@pytest.mark.parametrize("make_workbook", [make_xls_with_far_cell, make_xlsb_with_far_cell])
def test_sparse_binary_workbook_raises_before_loading(make_workbook):
    with pytest.raises(InputError, match="reaches to cell IV65536"):
        read_test_table(make_workbook())


def test_row_over_64_mb_raises():
    with pytest.raises(InputError, match="64 MB"):
        read_test_table(b"a,y\n" + b"b,1\n" * 30 + b'"' + b"x" * 70_000_000 + b'",0\nb,1\n')


def test_two_digit_years_follow_the_reference_table():
    frame = make_signal_frame(300).assign(opened=[f"25/03/{25 + row % 5}" for row in range(300)])
    test_frame = make_signal_frame(50, seed=1).assign(opened="25/03/75")
    assert set(make_audit(frame, "y", test_file=test_frame, date_order="day-first").dataset.test["opened"].dt.year) == {
        2075
    }


def test_percentages_are_rescaled_for_a_model_trained_on_fractions():
    frame = make_signal_frame(300).assign(a=lambda rows: rows["a"].rank() / 1000)
    audit = make_audit(frame)
    assert audit.score(frame.assign(a=frame["a"].map("{:.1%}".format))).flagged == audit.score(frame).flagged


@pytest.mark.parametrize("label", ["{} Total", "Total for {}"])
def test_nested_subtotals_are_skipped(label):
    lines = ["region,agent,amount,won"]
    for region in ("North", "South"):
        for agent in ("Ann", "Bob"):
            lines += [f"{region},{agent},{amount},yes" for amount in range(10)] + [f",{label.format(agent)},45,"]
        lines.append(f"{label.format(region)},,90,")
    assert list(read_test_table("\n".join(lines)).frame["amount"]) == list(range(10)) * 4
