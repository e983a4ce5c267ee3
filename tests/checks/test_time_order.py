import numpy as np
import pandas as pd
import pytest

from benchmarks import fault_injection
from diagnostics.checks import time_order
from diagnostics.checks.finding import CheckNotApplicableError
from tests.checks.helpers import apply_first_remedy, run_check_on_frame
from tests.helpers import make_audit, make_signal_frame


@pytest.mark.parametrize("is_regression", [False, True])
def test_drift_is_critical_and_remedy_selects_a_time_split(is_regression):
    finding, fixed_audit = apply_first_remedy(
        time_order,
        fault_injection.inject_drift(
            make_signal_frame(900, is_regression=is_regression), np.random.default_rng(0), 1.0
        ),
    )
    assert (finding.severity, finding.columns, fixed_audit.dataset.split) == ("critical", ("c",), "time")


def test_date_column_without_drift_gives_no_finding():
    frame = fault_injection.add_benign_columns(make_signal_frame(), np.random.default_rng(0))
    assert run_check_on_frame(time_order, frame) == []


def test_check_is_not_applicable_without_a_date_column():
    with pytest.raises(CheckNotApplicableError):
        run_check_on_frame(time_order, make_signal_frame())


@pytest.mark.parametrize(
    "times", [2000 + np.arange(600) // 30, pd.date_range("2020-01-01", periods=600).strftime("%Y%m%d").astype(int)]
)
def test_drift_is_detected_along_numeric_years_and_dates(times):
    frame = make_signal_frame(is_regression=True).assign(when=times, y=lambda rows: rows["y"] + np.arange(600) / 50)
    assert run_check_on_frame(time_order, frame)[0].columns == ("when",)


def test_drift_is_detected_in_a_small_table():
    frame = fault_injection.inject_drift(fault_injection.make_clean_table("wine", 3), np.random.default_rng(0), 1.0)
    assert run_check_on_frame(time_order, frame, trees=50)


def test_too_few_years_for_a_forward_split_cause_no_check_error():
    frame = make_signal_frame(is_regression=True).assign(
        year=2000 + np.arange(600) // 100, y=lambda rows: rows["y"] + rows["year"] * 3
    )
    assert make_audit(frame, "y").findings().is_complete
