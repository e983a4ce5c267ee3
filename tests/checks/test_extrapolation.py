import numpy as np
import pandas as pd
import pytest

from diagnostics.checks import extrapolation, target_leak
from diagnostics.checks.finding import CheckNotApplicableError, FindingSubject
from tests.checks.helpers import apply_first_remedy, run_check_on_frame
from tests.helpers import get_findings_by_code, make_audit, make_signal_frame


def make_daily_frame(daily_growth):
    frame = make_signal_frame(is_regression=True)
    return frame.assign(day=pd.date_range("2024-01-01", periods=600), y=frame["y"] + daily_growth * np.arange(600))


def test_trend_is_reported_with_the_linear_model_as_its_remedy():
    finding, fixed_audit = apply_first_remedy(extrapolation, make_daily_frame(0.1), time="day")
    assert "lies outside the range" in finding.message and "A trend explains" in finding.message
    assert fixed_audit.settings.model == "linear"
    assert fixed_audit.findings().score.mean > 0.8


def test_trending_table_has_signal_and_its_time_column_is_no_leak():
    codes = get_findings_by_code(make_audit(make_daily_frame(0.1), "y", time="day")).keys()
    assert codes & {"extrapolation", "no-signal", "target-leak"} == {"extrapolation"}


def test_trend_along_a_numeric_time_column_is_reported_without_a_remedy():
    (finding,) = run_check_on_frame(extrapolation, make_daily_frame(0.02).assign(day=np.arange(600) // 10), time="day")
    assert "A trend explains" in finding.message and finding.remedy is None


def test_stationary_target_gives_no_finding():
    assert run_check_on_frame(extrapolation, make_daily_frame(0), time="day") == []


def test_check_needs_a_time_column():
    with pytest.raises(CheckNotApplicableError):
        run_check_on_frame(extrapolation, make_daily_frame(0.1))


def make_growing_frame():
    """Return a target that grows ever faster, with a feature that rises with time and does not depend on it."""
    frame, elapsed = make_daily_frame(0), np.arange(600)
    return frame.assign(population=elapsed + frame["c"], y=frame["y"] + (elapsed + 200) ** 2.5 / 3000)


def test_model_that_follows_only_the_level_is_not_said_to_have_learned_nothing():
    audit = make_audit(make_growing_frame(), "y", time="day")
    findings = get_findings_by_code(audit)
    assert audit.findings().score.mean < 0 and not audit.findings().has_no_signal
    assert findings["no-signal"].subject == FindingSubject.FOLLOWS_DRIFT
    assert findings["better-model"].remedy.changes["model"] == "linear"


def test_column_that_only_rises_with_time_is_no_leak_but_a_copy_of_the_target_is():
    frame = make_growing_frame()
    assert run_check_on_frame(target_leak, frame, time="day") == []
    (finding,) = run_check_on_frame(target_leak, frame.assign(copy=2 * frame["y"]), time="day")
    assert finding.columns == ("copy",)
