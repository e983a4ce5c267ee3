from diagnostics.checks import mdi_bias
from diagnostics.data.samples import churn
from tests.checks.helpers import run_check_on_frame
from tests.helpers import make_signal_frame


def test_informative_binary_feature_with_mdi_below_the_probe_is_reported():
    frame = churn(2500).rename(columns={"churned": "y"})
    assert "late_payment" in run_check_on_frame(mdi_bias, frame, trees=40)[0].columns


def test_unbiased_mdi_gives_no_finding():
    assert run_check_on_frame(mdi_bias, make_signal_frame(is_regression=True)) == []
