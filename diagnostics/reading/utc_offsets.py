"""The UTC offsets with which dates were written. A Table holds dates in UTC, and these restore the local clock."""

import pandas as pd
import pyarrow as pa

from diagnostics.reading.columns import Column
from diagnostics.reading.dates import ZONE_NAME, parse_dates
from diagnostics.reading.numbers import match_pattern

_MAY_HAVE_ZONE = r"\d[:.]\d\d[^-/]*(?:[-+]\d+(?::\d+)?(?: \(.*\))?$|[A-Z]{3}| [A-Z]\w+/)"
_OFFSET_AFTER_TIME = r"(\d[:.]\d\d(?:[.,]\d+)?(?: ?[AP]M)?) ?(?:GMT|UTC)? ?[-+]\d\d?(?::?\d\d)?(?: \(.*\))?( \d{4})?$"


def compute_utc_offsets(source: pd.Series, utc_dates: pd.Series, column: Column) -> pd.Series | None:
    """Return each row's local time minus its UTC time in seconds, or None if they are all equal.

    `source` holds the values from which `utc_dates` were parsed: strings, datetimes or other objects.
    """
    if isinstance(source.dtype, pd.DatetimeTZDtype):
        local_dates = source.dt.tz_localize(None)
    elif source.dtype.kind == "M" or not utc_dates.count():
        return None
    else:
        codes, strings = pd.factorize(source.astype("str").str.strip(), use_na_sentinel=False)
        strings = strings.fillna("")
        if not match_pattern(pa.array(strings, pa.string()), _MAY_HAVE_ZONE).any():
            return None
        without_zone = strings.str.replace(ZONE_NAME, "", regex=True)
        clock_strings = without_zone.str.replace(_OFFSET_AFTER_TIME, r"\1\2", regex=True)
        parsed = parse_dates(pa.array(clock_strings, pa.string()), column.date_order, utc_dates.median().year)
        local_dates = pd.Series(parsed.values[codes])
    offsets = (local_dates - utc_dates).dt.total_seconds().round().fillna(0).astype("int32")
    return offsets if offsets.any() else None
