"""Score the rows of a CSV file: python predict.py INPUT OUTPUT

model.skops is the scikit-learn estimator. model.json has the rules that parse and encode each input column, and the
threshold or the prediction intervals. With an exposure, the estimator predicts the rate.
"""

import csv
import io
import json
import math
import re
import sys
import unicodedata
from bisect import bisect_left, bisect_right
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import skops.io

Rules = dict[str, Any]

# The types that these models need beyond skops' defaults. A file with any other type is rejected.
TRUSTED_TYPES = [
    "numpy.dtype",
    "sklearn._loss.loss.HalfTweedieLoss",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
]
FLOAT32_CLIP_BOUND = 1e38
MICROSECONDS_PER_DAY = 86_400e6
SECONDS_PER_UNIT = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
FORMULA_PATTERN = r"\s*[=+\-@＝＋－＠]|[\t\r]"
SIGNED_NUMBER_PATTERN = r"\s*[-+]?[$€£]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?%?\s*"


# Parsing: one value's text to a label code, a number or a timestamp. Each parser raises ValueError for invalid text.


def apply_replacements(text: str, column: Rules) -> str:
    for pattern, replacement in column["replacements"]:
        text = re.sub(pattern, replacement, text)
    return text


def normalize_label(text: str, keep_case: bool) -> str:
    """Return `text` with its whitespace, its Unicode form and (unless `keep_case`) its case unified."""
    text = unicodedata.normalize("NFC" if keep_case else "NFKC", re.sub("[ \t\n\f\r\0\xa0]+", " ", text).strip())
    return text if keep_case else "".join(character.lower()[0] for character in text)


def parse_label(text: str, column: Rules) -> int:
    """Return the code of the label `text`. All unseen labels share the code after the last label's."""
    label, codes, aliases = normalize_label(text, column["keep_case"]), column["codes"], column["aliases"]
    alias = re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", label.casefold())  # 01 and 1.0 are 1
    return int(codes[label] if label in codes else aliases.get(alias, len(codes)))


def parse_number(text: str, column: Rules) -> float:
    """Parse a formatted number. "<x" is 50% below x, ">x" is 1% above x, and ">=x" and "x+" are x."""
    if "_" in text or not re.fullmatch(column["pattern"], text):
        if (unbounded := re.sub(r"^[<>≤≥]=? ?|(?<=\d)\+$", "", text)) != text:
            bound = parse_number(unbounded, column)
            divisor = -2 if text[0] in "<≤" else 100 if re.match(">[^=]", text) else math.inf
            return bound + (abs(bound) or 1) / divisor
        if not re.fullmatch(column["pattern"], text := apply_replacements(text, column)):
            raise ValueError(text)
    digits = text.replace("_", "").replace(column["thousands_separator"], "").replace(",", ".")
    return int(digits) if column["has_large_integers"] and digits.lstrip("+-").isdigit() else float(digits)


def parse_time(text: str, column: Rules) -> float:
    """Parse a clock time (6:27 PM) or a duration (1h 30m) as seconds."""
    if re.search(column["duration_pattern"], text):
        terms = re.findall(r"([\d.]+) ?([dhms])", text.lower())
        return sum(float(amount) * SECONDS_PER_UNIT[unit] for amount, unit in terms)
    if not (clock := re.search(column["pattern"], apply_replacements(text, column))):
        raise ValueError(text)
    days, hours, minutes, seconds, fraction = (
        float(clock[name] or 0) for name in ("days", "first", "second", "third", "fraction")
    )
    if clock["meridiem"]:
        hours = hours % 12 + 12 * (clock["meridiem"].lower() == "p")
    total = 86_400 * days + 3600 * hours + 60 * minutes + seconds
    if not clock["third"] and column["short_time_unit"] == "minutes":
        total /= 60
    return (total + fraction) * (-1 if clock["sign"] else 1)


def parse_date(text: str, column: Rules) -> Any:
    """Parse a date as a naive timestamp: at the clock time that was written, or in UTC if the model learned it so."""
    if re.search(column["placeholder_pattern"], text):
        return None
    has_full_year = re.search(column["full_year_pattern"], text)
    if re.fullmatch(r"[1-7]\d{4}([.,]\d+)?", text):  # a spreadsheet's serial number
        seconds = round(float(text.replace(",", ".")) * 86_400)
        text = str(pd.Timestamp("1899-12-30") + pd.Timedelta(seconds=seconds))
    text = apply_replacements(text, column)
    if not any(re.search(pattern, text) for pattern in column["patterns"]):
        raise ValueError(text)
    date = pd.Timestamp(re.sub(column["zone_pattern"], "", text))
    if not has_full_year:
        date = date.replace(year=column["min_year"] + (date.year - column["min_year"]) % 100)
    if column["is_utc"] and date.tz is None and (zone := re.search(column["zone_pattern"], text)):
        if "/" in zone[1]:
            date = date.tz_localize(zone[1], ambiguous=True, nonexistent="shift_forward")
        else:
            date -= pd.Timedelta(hours=column["utc_offset_hours"].get(zone[1], 0))
    date = (date.tz_convert(None) if column["is_utc"] and date.tz else date.tz_localize(None)).as_unit("us")
    return None if date.year >= 9999 or date.isoformat() in column["placeholders"] else date


PARSERS = {"label": parse_label, "number": parse_number, "time": parse_time, "date": parse_date}


def parse_value(text: str, column: Rules) -> Any:
    """Parse `text` by the rules of `column`, and return None for a missing value."""
    if text in column["missing_tokens"] or text.lower() in column["lowercase_missing_tokens"]:
        return None
    if column["missing_pattern"] and re.fullmatch(column["missing_pattern"], text):
        return None
    try:
        value = PARSERS[column["kind"]](text, column)
    except (ValueError, OverflowError, KeyError) as error:
        raise ValueError(f"Column {column['name']!r}: {text!r} is not {column['expected']}.") from error
    return None if value in column["missing_values"] else value


# Encoding: parsed values to the model's features.


def encode_values(values: list[Any], column: Rules) -> list[Any]:
    """Return one array for each model feature of `column`, from its parsed `values`."""
    if column["kind"] == "label":  # the last entry of a lookup table is for a missing value
        codes = [-1 if code is None else code for code in values]
        return [np.array(table, float)[codes] for table in column["lookup_tables"]]
    calendar_features, divisor = [], 1.0
    if column["kind"] == "date":
        dates = pd.DatetimeIndex(values, dtype="datetime64[us]")
        parts = {"hour": dates.hour, "weekday": dates.day_of_week, "day_of_month": dates.day}
        parts["time_of_year"] = dates.month + (dates.day - 1) / 31
        calendar_features = [parts[name] for name in column["calendar_parts"]]
        values, divisor = np.where(dates.isna(), np.array(None), dates.asi8).tolist(), MICROSECONDS_PER_DAY
    if ranked := column["rank_values"]:  # float32 would merge these values, so the model learned their ranks
        values = [None if v is None else (bisect_left(ranked, v) + bisect_right(ranked, v) - 1) / 2 for v in values]
        divisor = 1
    return [np.clip(np.array(values, float) / divisor, -FLOAT32_CLIP_BOUND, FLOAT32_CLIP_BOUND), *calendar_features]


def encode_column(texts: pd.Series, column: Rules) -> Any:
    """Return the model features of one input column, with shape (rows, features). Each distinct text is parsed once."""
    indices, distinct_texts = pd.factorize(texts)
    values = [parse_value(text.strip(), column) for text in distinct_texts]
    if column["is_percentage"] and not any("%" in text for text in distinct_texts):
        numbers = [value for value in values if value is not None]
        if numbers and max(numbers) <= 1:
            raise ValueError(f"Column {column['name']!r} has fractions, and the model learned it in %. Convert them.")
    return np.column_stack(encode_values(values, column))[indices]


def predict_outputs(model: Any, features: list[Any], classes: list[str]) -> Any:
    """Return each class's probability, or a regression's prediction, with shape (rows, outputs)."""
    x = np.hstack(features).astype(np.float32).astype(float)  # the model was fitted on float32 values
    if not classes:
        return model.predict(x).reshape(-1, 1)
    probabilities = np.zeros((len(x), len(classes)))
    probabilities[:, model.classes_] = model.predict_proba(x)
    if len(classes) == 2:
        probabilities[:, 0] = 1 - probabilities[:, 1]  # as the threshold was selected, to the last bit
    return probabilities


def compute_bounds(values: Any, intervals: Rules | None) -> list[Any]:
    """Return the lower and upper bounds of the predictions `values`, interpolated between the knots of `intervals`."""
    if not intervals:
        return [np.nan, np.nan]
    knots, limits, columns = intervals["knots"], intervals["limits"], []
    overshoot = values - values.clip(knots[0], knots[-1])
    for name, include_prediction in (("lows", np.minimum), ("highs", np.maximum)):
        bounds = np.interp(values, knots, intervals[name])
        bounds = np.where(np.isin(bounds, np.array(limits, float)), bounds, bounds + overshoot)
        bounds = bounds.round() if intervals["is_whole"] else bounds
        columns.append(np.clip(include_prediction(bounds, values), *limits))
    return columns


def build_regression_columns(outputs: Any, exposures: Any, schema: Rules) -> pd.DataFrame:
    """Return the prediction and its interval. With `exposures`, `outputs` are rates, which get a column too."""
    values = outputs if exposures is None else outputs * exposures
    lows, highs = compute_bounds(values, schema["intervals"])
    table = pd.DataFrame({"prediction": values, "low": lows, "high": highs})
    if exposures is None:
        return table
    table.loc[exposures == 0] = 0.0
    return table.assign(rate=outputs)


def build_prediction_columns(outputs: Any, exposures: Any, schema: Rules) -> pd.DataFrame:
    if not (classes := schema["classes"]):
        return build_regression_columns(outputs[:, 0], exposures, schema)
    probability = outputs[:, classes.index(schema["flagged_class"])]
    columns = {"probability": probability, "flag": probability >= schema["threshold"]}
    if len(classes) > 2:
        columns["prediction"] = np.array(classes, object)[outputs.argmax(axis=1)]
        columns |= {f"probability of {label}": outputs[:, index] for index, label in enumerate(classes)}
    if schema["routing_threshold"] is not None:
        columns["is_routed"] = outputs.max(axis=1) >= schema["routing_threshold"]
    return pd.DataFrame(columns)


# Files


def deduplicate_names(header: list[str]) -> list[str]:
    """Return unique column names: an empty name becomes "column 3", and a repeated one "price (2)"."""
    names: list[str] = []
    for number, original in enumerate(header, 1):
        base_name = name = original or f"column {number}"
        suffix = 1
        while name in names or (name != original and name in header):
            suffix += 1
            name = f"{base_name} ({suffix})"
        names.append(name)
    return names


def parse_csv(text: str, separator: str) -> pd.DataFrame:
    """Return the non-empty rows as strings. Unlike pandas.read_csv, reject a row with too few fields."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    try:
        rows = [row for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} is not valid CSV: {error}.") from error
    if len(rows) < 2:
        raise ValueError("INPUT needs a header and at least one row.")
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(f"Row {number} has {len(row)} fields, and the header has {len(rows[0])}.")
    table = pd.DataFrame(rows, dtype=object)
    table = table.loc[:, (table != "").any()]  # trailing separators give columns with no name and no values
    header = deduplicate_names([name.strip() for name in table.iloc[0]])
    return table.iloc[1:].set_axis(header, axis=1).reset_index(drop=True)


def read_rows(path: Path, schema: Rules) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of a CSV file twice: as written, and with the unquoted NA of a file from R marked as missing."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        text = path.read_bytes().decode(schema["encoding"]).removeprefix("\ufeff")
    header = re.sub(r'"[^"]*"', "", text).lstrip("\r\n").partition("\n")[0]
    separator = schema["separator"] if schema["separator"] in header else max(",;\t|", key=header.count)
    rows, head = parse_csv(text, separator), "\n".join(text.split("\n", 200)[:200])
    unquoted_text = re.sub(r'"[^"]*("|\Z)|\b(NA|NaN|Inf|TRUE|FALSE)\b|\d[eE][-+]?\d', "", head)
    if schema["is_unquoted_na_missing"] and head.startswith('"') and not re.search(r"[^\W\d]", unquoted_text):
        return rows, parse_csv(re.sub(r'("[^"]*")|\bNA\b', lambda match: match[1] or "<NA>", text), separator)
    return rows, rows


def get_column(rows: pd.DataFrame, name: str) -> pd.Series:
    """Return the column `name`, or else one whose name differs only by case or spacing."""
    matches = [other for other in rows if other.casefold().split() == name.casefold().split()]
    if not matches:
        raise ValueError(f"Column {name!r} is missing, and the model needs it.")
    return rows[name if name in matches else matches[0]]


def read_exposures(rows: pd.DataFrame, column: Rules) -> Any:
    """Return each row's exposure, by which its predicted rate is multiplied."""
    exposures = encode_column(get_column(rows, column["name"]), column)[:, 0]
    if len(invalid_indices := np.flatnonzero(~((exposures >= 0) & (exposures < FLOAT32_CLIP_BOUND)))):
        row_number = invalid_indices[0] + 1
        raise ValueError(f"Column {column['name']!r}: the exposure in row {row_number} is not a number of 0 or more.")
    return exposures


def escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula, except a signed number."""
    is_formula = isinstance(value, str) and re.match(FORMULA_PATTERN, value)
    return f"'{value}" if is_formula and not re.fullmatch(SIGNED_NUMBER_PATTERN, value) else value


def score_file(input_path: Path, output_path: Path, model_directory: Path) -> None:
    """Write the rows of `input_path`, followed by their predictions, to `output_path`."""
    if input_path.resolve() == output_path.resolve():
        raise ValueError("OUTPUT must be another file than INPUT.")
    schema = json.loads((model_directory / "model.json").read_text(encoding="utf-8"))
    original_rows, rows = read_rows(input_path, schema)
    features = [encode_column(get_column(rows, column["name"]), column) for column in schema["columns"]]
    exposures = read_exposures(rows, schema["exposure"]) if schema["exposure"] else None
    model = skops.io.load(model_directory / "model.skops", trusted=TRUSTED_TYPES)
    predictions = build_prediction_columns(predict_outputs(model, features, schema["classes"]), exposures, schema)
    table = pd.concat([original_rows, predictions], axis=1).map(escape_formula)
    header = [escape_formula(name) for name in deduplicate_names(list(table.columns))]
    table.to_csv(output_path, index=False, header=header, lineterminator="\r\n", encoding="utf-8-sig")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("Usage: python predict.py INPUT OUTPUT")
    csv.field_size_limit(2**31 - 1)
    try:
        score_file(Path(sys.argv[1]), Path(sys.argv[2]), Path(__file__).parent)
    except (ValueError, OSError) as error:
        sys.exit(f"Error: {error}")
