import numpy as np
import pytest

from diagnostics.checks import no_signal
from tests.checks.helpers import run_check_on_frame
from tests.helpers import make_signal_frame


@pytest.mark.parametrize("is_regression", [False, True])
def test_no_signal_is_reported_only_without_informative_features(is_regression):
    frame = make_signal_frame(is_regression=is_regression)
    assert run_check_on_frame(no_signal, frame) == []
    assert [finding.code for finding in run_check_on_frame(no_signal, frame.drop(columns=["a", "b"]))] == ["no-signal"]


def test_negative_r2_is_reported_as_no_signal():
    frame = make_signal_frame(is_regression=True).assign(
        t=np.arange(600) / 7, y=lambda rows: rows["y"] + np.arange(600) / 40
    )
    assert run_check_on_frame(no_signal, frame, time="t")[0].code == "no-signal"
