from benchmarks.guarantees import measure_interval_coverage
from tests.helpers import make_audit, make_signal_frame


def test_90_percent_intervals_cover_87_to_93_percent():
    assert all(0.87 <= measure_interval_coverage(seed, 50) <= 0.93 for seed in range(3))


def test_residuals_report_test_coverage_and_bias_in_extreme_deciles():
    audit = make_audit(make_signal_frame(3000, is_regression=True), trees=40)
    audit.open_test()
    result = audit.residuals()
    assert result.test_coverage.low < 0.9 < result.test_coverage.high
    assert result.by_tenth["residual"].iloc[0] < -0.5 < 0.5 < result.by_tenth["residual"].iloc[-1]


def test_interval_level_change_after_opening_test_set_is_logged():
    audit = make_audit(make_signal_frame(is_regression=True))
    audit.open_test()
    audit.residuals(0.5)
    audit.open_test()
    assert audit.changes_after_test_opened == ["the interval level"]
