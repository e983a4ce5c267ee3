import numpy as np
import pytest

from diagnostics.checks import sentinel_values
from diagnostics.checks.finding import FindingSubject
from tests.checks.helpers import apply_first_remedy, run_check_on_frame
from tests.helpers import make_signal_frame


@pytest.mark.parametrize("sentinel", [-200, 999, -9999, -1])
def test_sentinel_in_a_feature_is_a_note_and_remedy_reads_it_as_missing(sentinel):
    frame = make_signal_frame().assign(c=lambda rows: (40 + 5 * rows["c"]).round())
    frame.loc[::12, "c"] = sentinel
    finding, fixed_audit = apply_first_remedy(sentinel_values, frame)
    assert (finding.severity, finding.columns) == ("note", ("c",))
    assert fixed_audit.dataset.train["c"].isna().sum() == (fixed_audit.dataset.train.index % 12 == 0).sum()


def test_sentinel_in_the_target_is_critical():
    frame = make_signal_frame(is_regression=True)
    frame.loc[::12, "y"] = -999
    finding, fixed_audit = apply_first_remedy(sentinel_values, frame)
    assert (finding.severity, finding.columns) == ("critical", ("y",))
    dataset = fixed_audit.dataset
    assert sorted([*dataset.train.index, *dataset.test.index]) == list(frame.index[frame["y"] != -999])


def test_ordinary_extreme_values_are_not_sentinels():
    rng = np.random.default_rng(0)
    frame = make_signal_frame().assign(c=rng.integers(0, 100, 600), d=rng.integers(-1, 9, 600))
    assert run_check_on_frame(sentinel_values, frame) == []


def test_only_a_capped_target_is_reported():
    frame = make_signal_frame(is_regression=True).round(1)
    (finding,) = run_check_on_frame(sentinel_values, frame.assign(y=frame["y"].clip(upper=3)))
    assert (finding.severity, finding.columns, finding.subject) == ("warning", ("y",), FindingSubject.CAPPED_TARGET)
    assert "exactly 3 in “y”" in finding.message
    assert run_check_on_frame(sentinel_values, frame) == []


def test_zero_is_a_sentinel_in_a_measurement_but_not_in_a_count():
    frame = make_signal_frame().assign(
        c=lambda rows: (120 + 15 * rows["c"]).round(), d=np.random.default_rng(0).geometric(0.08, 600) - 1
    )
    frame.loc[::30, "c"] = 0
    assert run_check_on_frame(sentinel_values, frame)[0].columns == ("c",)
