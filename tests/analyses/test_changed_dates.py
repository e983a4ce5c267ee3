"""A date that has moved on is expected, and one that is constant among the audited dates is not."""

import pandas as pd
import pytest

import diagnostics
from diagnostics.analyses.changes.shifts import ShiftKind
from tests.helpers import make_audit, make_orders_frame


@pytest.mark.parametrize(
    ("date", "expected"), [("2023-09-01", ShiftKind.CONSTANT_COLUMN), ("2024-02-01", ShiftKind.SHIFTED)]
)
def test_single_date_is_a_data_issue_unless_it_follows_the_audited_dates(date, expected):
    frame = make_orders_frame()
    date_column = frame.select_dtypes("datetime").columns[0]
    new_rows = make_orders_frame(400, seed=1).drop(columns="y").assign(**{date_column: pd.Timestamp(date)})
    changes = diagnostics.compare(make_audit(frame, trees=10), new_rows).rows.columns.columns
    assert next(change.kind for change in changes if change.name == date_column) == expected
