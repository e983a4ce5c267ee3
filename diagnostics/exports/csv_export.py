"""CSV export that is protected against spreadsheet formula injection."""

import pandas as pd
from pandas.api.types import is_numeric_dtype

_FORMULA_PATTERN = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
_NUMBER_PATTERN = r"\s*[-+]?[$€£]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?%?\s*"


def _escape_formulas(values: pd.Series) -> pd.Series:
    """Prefix an apostrophe to each text value that a spreadsheet would evaluate as a formula, except signed numbers."""
    if is_numeric_dtype(values):
        return values
    text = values.astype("str")
    is_formula = text.str.match(_FORMULA_PATTERN, na=False) & ~text.str.fullmatch(_NUMBER_PATTERN, na=False)
    return text.where(~is_formula, "'" + text)


def to_csv_bytes(frame: pd.DataFrame) -> bytes:
    """Encode `frame` as CSV with formulas escaped. The byte-order mark tells Excel that the encoding is UTF-8."""
    escaped = pd.concat([_escape_formulas(values) for _, values in frame.items()], axis=1)
    header = list(_escape_formulas(pd.Series(frame.columns, dtype="str")))
    return str(escaped.to_csv(index=False, header=header, lineterminator="\r\n")).encode("utf-8-sig")
