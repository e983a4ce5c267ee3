"""Enforcement of the size and memory limits."""

import gzip
import io
import zipfile

import openpyxl
import pandas as pd
import pytest

import diagnostics
from diagnostics import InputError
from tests.helpers import make_audit, make_signal_frame, read_test_table

LARGE_CSV = b"a,b,y\n" + b"1,2,3\n" * 400_000
LONG_STRING = "x" * 30_000


@pytest.mark.parametrize(
    ("variable", "value", "content"),
    [
        ("MAX_FILE_MB", 1, LARGE_CSV),
        ("MAX_UNPACKED_MB", 1, gzip.compress(LARGE_CSV)),
        ("MAX_ROWS", 399_999, LARGE_CSV),
        ("MAX_ROWS", 599, make_signal_frame().to_parquet()),
        ("MAX_UNPACKED_MB", 1, pd.DataFrame({"a": [f"{i:01000}" for i in range(5000)]}).to_parquet()),
        ("MAX_ROWS", 1000, gzip.compress(b'"a"' + LARGE_CSV[1:])),
        ("MAX_COLUMNS", 2, LARGE_CSV),
        ("MAX_ROWS", 1000, gzip.compress(LARGE_CSV)),
    ],
    ids=range(8),
)
def test_limit_error_names_the_value_and_the_environment_variable(monkeypatch, variable, value, content):
    monkeypatch.setenv(f"FOREST_AUDIT_{variable}", str(value))
    with pytest.raises(InputError, match=f"over the limit of {value:,} .*or raise FOREST_AUDIT_{variable}"):
        read_test_table(content)


def test_table_at_the_row_limit_is_accepted(monkeypatch):
    monkeypatch.setenv("FOREST_AUDIT_MAX_ROWS", "600")
    frame = make_signal_frame(600)
    assert len(diagnostics.read(frame).frame) == 600
    assert len(read_test_table(frame.to_csv() + "\n\n").frame) == 600


def test_audit_over_the_memory_limit_raises_before_fitting(monkeypatch):
    monkeypatch.setenv("FOREST_AUDIT_WORKING_MB", "20")
    frame = make_signal_frame(20_000)
    with pytest.raises(InputError, match=r"would need about .*--sample-rows") as error:
        make_audit(frame)
    assert error.value.option == "sample_rows"
    assert len(make_audit(frame, sample_rows=500).dataset.train) == 400


def test_memory_estimate_grows_with_the_tree_count(monkeypatch):
    monkeypatch.setenv("FOREST_AUDIT_WORKING_MB", "300")
    frame = make_signal_frame(20_000)
    assert make_audit(frame, trees=10).settings.trees == 10
    with pytest.raises(InputError) as error:
        make_audit(frame, trees=500)
    assert error.value.option == "sample_rows"


def test_sparse_xlsx_raises_before_loading(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["XFD1048576"] = "a", "b"
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="reaches to cell XFD1048576"):
        diagnostics.read(tmp_path / "t.xlsx")


def test_repeated_parquet_string_is_stored_once():
    repeated_strings = pd.Categorical.from_codes([0] * 100_000, [LONG_STRING])
    table = read_test_table(pd.DataFrame({"a": repeated_strings, "y": 1}).to_parquet())
    assert table.frame.memory_usage(deep=True).sum() < 2_000_000


def test_repeated_shared_string_in_a_workbook_counts_toward_the_size_limit():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        rows = "".join(f'<row><c r="A{row}" t="s"><v>0</v></c></row>' for row in range(1, 100_000))
        archive.writestr("[Content_Types].xml", "")
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{LONG_STRING}</t></si></sst>")
        archive.writestr("xl/worksheets/sheet1.xml", rows)
    with pytest.raises(InputError, match="FOREST_AUDIT_MAX_UNPACKED_MB"):
        read_test_table(buffer.getvalue())


def test_field_of_20_mb_is_read():
    table = read_test_table(b"a,y\n" + b"b,1\n" * 30 + b'"' + b"x" * 20_000_000 + b'",0\nb,1\n')
    assert len(table.frame) == 32
