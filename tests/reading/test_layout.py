"""Detection of a file's format, encoding, separator, header, footer and damaged rows."""

import csv
import gzip
import io
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import diagnostics
from diagnostics import InputError
from diagnostics.config.settings import ReadOptions
from diagnostics.reading.table import read_unparsed_frame
from tests.helpers import get_public_data_path, read_test_table

HEADER = "name,size,kind,y"
ROWS = [f"n{i},{i * 3 % 7}.5,{'ab'[i % 2]},{i % 3}" for i in range(12)]
CLEAN_CSV = "\n".join([HEADER, *ROWS]) + "\n"


def join_lines(*lines):
    return "\n".join(lines) + "\n"


def make_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return buffer.getvalue()


CSV_VARIANTS = {
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "bars": CLEAN_CSV.replace(",", "|"),
    "sep line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "titles": join_lines("Sales, by region", "Exported,2024-01-05", "", HEADER, *ROWS),
    "padded titles": join_lines("Sales,,,", ",,,", HEADER, *ROWS),
    "units row": join_lines(HEADER, ",(cm),,count", *ROWS),
    "dashes row": join_lines(HEADER, "-,-,-,-", *ROWS),
    "group header": join_lines("Item,,Outcome,", HEADER, *ROWS),
    "blank rows": join_lines("", HEADER, *ROWS[:4], "", ",,,", "  ", *ROWS[4:], "", ""),
    "blank columns": join_lines(*("," + line.replace(",", ",,", 1) for line in (HEADER, *ROWS))),
    "totals": join_lines(HEADER, *ROWS, "Total,42,,12"),
    "unlabelled totals": join_lines(HEADER, *ROWS, ",43,,12"),
    "totals with a phrase": join_lines(HEADER, *ROWS, "Total of sales,43,,12"),
    "full title": join_lines("Sales,Q1,Draft,Private", "", HEADER, *ROWS),
    "group header in every cell": join_lines("Item,Item,Item,Outcome", HEADER, *ROWS),
    "footnote": join_lines(HEADER, *ROWS, "", "Source: our survey, 2024"),
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separators in rows only": join_lines(HEADER, *(row + "," for row in ROWS)),
    "trailing separator in one row": join_lines(HEADER, ROWS[0] + ",", *ROWS[1:]),
    "repeated header": join_lines(HEADER, *ROWS[:6], HEADER, *ROWS[6:]),
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "no last line end": CLEAN_CSV.strip(),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "quotes after spaces": join_lines(*('"' + line.replace(",", '", "') + '"' for line in (HEADER, *ROWS))),
    "utf-8 with BOM": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "zip": make_zip({"t.csv": CLEAN_CSV, "__MACOSX/._t.csv": "", "README.txt": "About"}),
    "aligned with spaces": join_lines(
        *("".join(field.rjust(7) for field in line.split(",")) for line in (HEADER, *ROWS))
    ),
    "total on top": join_lines(HEADER, "Total,43,,12", *ROWS),
    "three headers": join_lines(HEADER, "Name,Size,kind,Outcome", "{id},{size},{kind},{y}", *ROWS),
    "second header of words": join_lines(HEADER, "Open-ended,,Response,Response", *ROWS),
    "gzip": gzip.compress(CLEAN_CSV.encode(), mtime=0),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_equals_the_clean_csv(variant):
    pd.testing.assert_frame_equal(read_test_table(CSV_VARIANTS[variant]).frame, read_test_table(CLEAN_CSV).frame)


def test_clean_csv_matches_pandas():
    assert read_test_table(CLEAN_CSV).frame.to_dict("list") == pd.read_csv(io.StringIO(CLEAN_CSV)).to_dict("list")


def test_trailing_comma_does_not_shift_columns():
    assert read_test_table("a,b,y\n1,4,0,\n2,5,1\n").frame.iloc[0].to_dict() == {"a": 1, "b": 4, "y": 0}


def test_skipped_rows_are_reported_and_options_override_the_layout():
    metadata = read_test_table(CSV_VARIANTS["totals"]).reading
    assert metadata.footer_rows == 1
    assert "Skipped 1 row at the foot" in metadata.notes[0]
    assert len(read_test_table(CSV_VARIANTS["totals"], footer_rows=0).frame) == 13
    assert len(read_test_table(CSV_VARIANTS["units row"], units_rows=0).frame) == 13
    assert read_test_table(CLEAN_CSV, header_row=0).column_names[0] == "column 1"
    assert read_test_table(CLEAN_CSV, header_row=2).column_names[0] == "n0"
    assert read_test_table(CLEAN_CSV, separator="semicolon").column_names == [HEADER]


@pytest.mark.parametrize("body", [join_lines(*ROWS), "1,2\n3,4\n5,6\n", join_lines(*["x,a", "y,b", "x,b", "y,a"] * 4)])
def test_missing_header_is_detected(body):
    table = read_test_table(body)
    assert (table.reading.header_row, len(table.frame)) == (0, body.count("\n"))


@pytest.mark.parametrize("header", ["country,2019,2020,2021", ",0,1,2", "store,2024-01,2024-02,2024-03", "id,1,2,3"])
def test_numeric_column_names_are_detected_as_a_header(header):
    table = read_test_table(join_lines(header, *(f"c{i},{i}.5,{i * 2},7" for i in range(9))))
    assert table.column_names[1:] == header.split(",")[1:]


def test_labeled_subtotals_are_skipped():
    table = read_test_table("region,units\nN,1\nN,2\nN Total,3\nS,4\nS,6\nS Total,10\nGrand Total,13\n")
    assert table.frame.to_dict("list") == {"region": list("NNSS"), "units": [1, 2, 4, 6]}


@pytest.mark.parametrize(
    ("first_row", "last_row"), [("S1,<0.5,x", "Cy Doe,,"), ("Ann,tbd,z", "#A103,5,"), ("Bo Li,1,x", "report,6,")]
)
def test_unusual_data_rows_are_not_skipped_as_units_or_notes(first_row, last_row):
    text = join_lines("name,size,kind", first_row, *(f"Al B{i},{i},x" for i in range(60)), last_row)
    assert len(read_test_table(text).frame) == 62


def test_empty_and_duplicate_column_names_are_made_unique():
    assert read_test_table("a,,a,a (2)\n1,2,3,4\n5,6,7,8\n").column_names == ["a", "column 2", "a (3)", "a (2)"]


def test_single_column_table_produces_a_note():
    table = read_test_table("target\nyes\nno\nyes\n")
    assert table.column_names == ["target"]
    assert "nothing to learn from" in table.reading.notes[0]


DAMAGE_CASES = {
    "too many": ([*ROWS[:3], "n,1,5,a,0", *ROWS[3:]], "line 5"),
    "too few": ([*ROWS[:3], "n,1.5", *ROWS[3:], "n,2"], "lines 5 and 15"),
    "first row": (["n,1,5,a,0", *ROWS], "line 2"),
    "after a quoted line break": (['"n\nm",1,a,0', "", *ROWS[:3], "n,1", *ROWS[3:]], "line 8"),
    "shifted blank": ([*ROWS[:3], "n,1,5,a,", "m,1,a,", *ROWS[3:]], "line 5"),
    "unclosed quote": ([*ROWS[:3], 'n,1,"a,0', *ROWS[3:]], "line 5"),
    "unclosed quote in the last field": ([*ROWS[:3], 'n,1,a,"0', *ROWS[3:]], "line 5"),
}


@pytest.mark.parametrize("damage", DAMAGE_CASES)
def test_damaged_rows_are_reported_by_line_number(damage):
    rows, lines = DAMAGE_CASES[damage]
    with pytest.raises(InputError, match=f"on {lines}\\.") as error:
        read_test_table(join_lines(HEADER, *rows))
    assert error.value.option == "skip_damaged"
    table = read_test_table(join_lines(HEADER, *rows), skip_damaged=True)
    assert str(table.reading.damaged_lines[0]) in lines
    assert len(table.frame) + len(table.reading.damaged_lines) == len(list(filter(None, rows)))


def test_shifted_row_is_detected_despite_trailing_separators():
    rows = [row + "," for row in ROWS * 3]
    with pytest.raises(InputError, match="line 4") as error:
        read_test_table(join_lines(HEADER + ",", *rows[:2], "n,1,5,a,0", *rows[2:]))
    assert error.value.option == "skip_damaged"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b" \n\n", "empty"),
        (b"a,b,y\n", "no rows"),
        (b"a,b,y", "no rows"),
        (b"%PDF-1.7\n1 0 obj\n<< /Type /Catalog >>\nendobj\n", "not a table"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a table"),
        (gzip.compress(CLEAN_CSV.encode(), mtime=0)[:-12], "gzip file is damaged"),
        (make_zip({"a.csv": CLEAN_CSV, "b.csv": CLEAN_CSV}), "“a.csv” and “b.csv”. Unpack"),
        (make_zip({"word/document.xml": ""}), "Word"),
        (b"<!DOCTYPE html>\n<html>a, b\n<p>c\n", "web page"),
        (b'[{"a": 1, "b": 2},\n{"a": 2}]', "JSON"),
        (b"% About, this\n@relation r\n@data\n1,2\n", "ARFF"),
        (b"```csv\na,b\n1,2\n```\n", "Markdown"),
        (b"PAR1 cut short", "Parquet file is damaged"),
        (b"PK\x03\x04 cut short", "not a readable Excel workbook"),
    ],
)
def test_unsupported_content_raises_with_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        read_test_table(content)


def test_encoding_is_reported_and_can_be_overridden():
    text = "город,y\n" + "Москва и область,1\nНижний Новгород,0\n" * 9
    table = read_test_table(text.encode("cp1251"))
    assert table.column_names[0] in table.reading.encoding_note
    assert (read_test_table(text).reading.encoding_note, read_test_table(CLEAN_CSV).reading.encoding) == (None, "ascii")
    assert read_test_table(text.encode("koi8-r"), encoding="koi8-r").reading.encoding == "koi8-r"
    with pytest.raises(InputError, match="--encoding") as error:
        read_test_table(text.encode("cp1251"), encoding="utf-8")
    assert error.value.option == "encoding"


def test_workbook_and_parquet_equal_csv(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN_CSV)).assign(day=pd.date_range("2024-01-01", periods=12))
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        pd.DataFrame({"about": ["a cover"]}).to_excel(workbook, sheet_name="Cover", index=False)
        frame.to_excel(workbook, sheet_name="Rows", index=False, startrow=2, startcol=1)
    frame.to_parquet(tmp_path / "t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        pd.testing.assert_frame_equal(
            diagnostics.read(tmp_path / name).frame, read_test_table(frame.to_csv(index=False)).frame
        )
    assert diagnostics.read(tmp_path / "t.xlsx", sheet="Cover").column_names == ["about"]
    with pytest.raises(InputError, match="Cover") as error:
        diagnostics.read(tmp_path / "t.xlsx", sheet="Other")
    assert error.value.option == "sheet"


def make_random_frame(rng):
    """Return a random frame of numeric, categorical, duration and date columns. 0.25 represents a censored value."""
    row_count = int(rng.integers(15, 60))
    labels = ["a, b", 'say "hi"', "NA", "None", "x;y", "p|q", "two\nlines", "Zürich", "plain"]
    generators = [
        lambda: rng.normal(0, 5000, row_count).round(2),
        lambda: rng.integers(-50, 50, row_count).astype(float),
        lambda: np.where(rng.random(row_count) < 0.2, np.nan, rng.random(row_count).round(4)),
        lambda: rng.choice(rng.choice(labels, 4, replace=False), row_count),
        lambda: pd.to_timedelta(rng.integers(0, 200_000, row_count), "s"),
        lambda: (
            np.maximum(rng.exponential(4, row_count).round(2) + 0.5, 1) * np.where(np.arange(row_count) == 3, 0, 1)
            + 0.25
        ),
        lambda: rng.choice(["0-5", "6-10", "11+"], row_count),
        lambda: pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 2000, row_count), "D"),
    ]
    generator_indices = [*rng.integers(0, len(generators), rng.integers(1, 6)), 0]
    return pd.DataFrame(
        {f"col {i}": generators[generator_index]() for i, generator_index in enumerate(generator_indices)}
    )


def encode_in_random_dialect(frame, rng):
    """Return `frame` as CSV bytes with a random separator, quoting, line ending, encoding and value formats."""
    separator, has_decimal_comma, has_digit_grouping = rng.choice(list(",;\t|")), rng.random() < 0.5, rng.random() < 0.5
    date_format = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"])

    def format_value(value):
        if isinstance(value, pd.Timedelta):
            hours, minutes = divmod(value.total_seconds() // 60, 60)
            return rng.choice([str(value), f"{hours:.0f}h {minutes:.0f}m {value.seconds % 60:.0f}s"])
        if value == 0.25 and not has_decimal_comma:
            return "<0.5"
        if not isinstance(value, float):
            return value.strftime(date_format) if isinstance(value, pd.Timestamp) else value
        text = (
            rng.choice(["", "N/A", "?", "-999.0"])
            if np.isnan(value)
            else f"{value:,}"
            if has_digit_grouping
            else str(value)
        )
        return text.translate(str.maketrans(".,", ",.")) if has_decimal_comma else text

    buffer, trailing_fields = io.StringIO(), [""] * rng.integers(0, 3)
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item()
    writer = csv.writer(buffer, delimiter=separator, quoting=quoting)
    writer.writerows([["A title"], []] * rng.integers(0, 2))
    writer.writerows(
        [*map(format_value, row), *trailing_fields] for row in [frame.columns, *frame.itertuples(index=False)]
    )
    text = buffer.getvalue().replace("\r\n", rng.choice(["\n", "\r\n", "\r"]))
    return text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))


@pytest.mark.parametrize("seed", range(80))
def test_random_frames_round_trip_through_random_dialects(seed):
    rng = np.random.default_rng(seed)
    frame = make_random_frame(rng)
    parsed = read_test_table(encode_in_random_dialect(frame, rng), missing=["-999"]).frame
    frame = frame.apply(lambda values: values.dt.total_seconds() if values.dtype.kind == "m" else values)
    pd.testing.assert_frame_equal(parsed.astype(object), frame.astype(object))


def test_csv_spectrum_files_match_their_expected_records():
    files = sorted((get_public_data_path("csv-spectrum") / "csvs").glob("*.csv"))
    assert len(files) == 11
    for path in files:
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_text())
        assert read_unparsed_frame(path.read_bytes(), ReadOptions()).to_dict("records") == expected, path.name


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("café", "cp1252"), ("Málaga ñ", "cp1252"), ("東京都の渋谷区です", "cp932"), ("北京市朝阳区的人", "gb18030")],
)
def test_legacy_encodings_are_detected_and_reported(word, encoding):
    table = read_test_table(
        join_lines("name,y", *[f"{word},1"] * (1 if encoding == "cp1252" else 30), *["Bob,0"] * 200).encode(encoding)
    )
    assert table.frame["name"][0] == word
    assert all(part in table.reading.notes[0] for part in (word.split()[0], "--encoding"))


@pytest.mark.parametrize("separator", ["\t", " ", ","])
def test_r_row_names_and_unquoted_na_are_parsed(separator):
    rows = [
        ['"size"', '"region"'],
        *([f'"{i}"', "NA" if i == 2 else f"{i}.5", ('"NA"', "NA", '"New York"')[i % 3]] for i in range(1, 13)),
    ]
    table = read_test_table(join_lines(*map(separator.join, rows)))
    assert (table.column_names, table.get_column("size").missing) == (["row name", "size", "region"], 1)
    assert (table.get_column("region").read_as_missing, table.get_column("region").distinct) == ({"NA": 4}, 2)


def test_sparse_header_is_not_skipped_as_a_title():
    table = read_test_table(join_lines("id,Rank these,,,,,age", *(f"{i},1,2,3,4,{i % 5},{20 + i}" for i in range(12))))
    assert (table.column_names[-1], len(table.frame)) == ("age", 12)


def test_backslash_escapes_a_quote_except_at_the_end_of_a_path():
    assert read_test_table('a,y\n"7\\" tablet, grey",1\nb,0\n').frame["a"][0] == '7" tablet, grey'
    assert read_test_table('a,y\n"C:\\dir\\",1\nb,0\n').frame["a"][0] == "C:\\dir\\"


def test_single_column_of_phrases_is_not_split_on_spaces():
    assert read_test_table(join_lines("full name", *["Ann Lee", "Bo Li"] * 6)).column_names == ["full name"]


def test_merged_cells_are_forward_filled_and_hidden_sheets_are_skipped(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.sheet_state, visible_sheet = "hidden", workbook.create_sheet("shown")
    for row in [["shop", "size"], *([("east", "west")[i // 6] if i % 6 == 0 else None, i] for i in range(12))]:
        for sheet in workbook:
            sheet.append(row)
    for cell_range in ("A2:A7", "A8:A13"):
        visible_sheet.merge_cells(cell_range)
    workbook.save(tmp_path / "t.xlsx")
    table = diagnostics.read(tmp_path / "t.xlsx")
    assert (table.reading.sheet, list(table.frame["shop"])) == ("shown", ["east"] * 6 + ["west"] * 6)


def test_first_row_of_invalid_values_is_data():
    rows = [f"P{i},{i}.5,{i * 2},{'AB'[i % 2]}" for i in range(1, 40)]
    assert len(read_test_table(join_lines("id,a,b,ward", "P0,pending,pending,A", *rows)).frame) == 40


def test_two_row_merged_header_is_flattened(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [
        ["Region", "Sales", None, "Staff", "Won"],
        [None, "Q1", "Q2"],
        *(["NS"[i % 2], i, 2, 3, "no"] for i in range(30)),
    ]:
        workbook.active.append(row)
    for cell_range in ("A1:A2", "B1:C1", "D1:D2", "E1:E2"):
        workbook.active.merge_cells(cell_range)
    workbook.save(tmp_path / "t.xlsx")
    table = diagnostics.read(tmp_path / "t.xlsx")
    assert (table.column_names, len(table.frame)) == (["Region", "Q1", "Q2", "Staff", "Won"], 30)


@pytest.mark.parametrize("line_format", ["{rating},{size}", "{size},{rating}"])
def test_last_row_rated_average_is_data(line_format):
    ratings = ["Poor", "Good", "Excellent", "Fair", "Average"] * 12
    lines = [line_format.format(rating=rating, size=size) for size, rating in enumerate(ratings)]
    assert len(read_test_table(join_lines(line_format.format(rating="rating", size="size"), *lines)).frame) == 60


def test_row_of_averages_is_skipped():
    assert len(read_test_table(join_lines("shop,size", "a,1", "b,2", "c,6", "Average,3")).frame) == 3
