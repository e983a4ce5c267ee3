import numpy as np
import pandas as pd
import pytest

from diagnostics.analyses.calibration import LevelRates, RateGap, compute_reliability_curve
from diagnostics.views.calibration import build_level_rates_view
from tests.analyses.helpers import estimate_rate, make_calibrated_scores, make_predictions, make_rare_event_frame
from tests.helpers import make_audit, make_signal_frame


def test_no_bin_holds_a_fifth_of_the_rows_for_a_rare_class():
    bins = make_audit(make_rare_event_frame(), min_samples_leaf=40, trees=100).reliability().bins
    assert bins["rows"].max() < bins["rows"].sum() / 5


def test_small_level_does_not_hide_a_gap_between_large_levels():
    counts = {("tiny", "recall"): (1, 3), ("A", "recall"): (70, 100), ("B", "recall"): (75, 100)}
    counts |= {("A", "fpr"): (100, 1000), ("B", "fpr"): (290, 1000)}
    table = pd.DataFrame(
        {"level": level, "rows": 1, "rate": name, **vars(estimate_rate(*rate_counts))}
        for (level, name), rate_counts in counts.items()
    )
    level_rates = LevelRates("g", "1", 0.5, table)
    assert level_rates.significant_gaps == [RateGap("fpr", "A", 0.1, "B", 0.29)]
    headline = build_level_rates_view(level_rates, make_audit(make_signal_frame()).context).headline
    assert "the false-positive rate is 29% for “B” and 10% for “A”" in headline


def test_reliability_curve_detects_miscalibration():
    y, scores = make_calibrated_scores(3000)
    calibrated_curve, miscalibrated_curve = (
        compute_reliability_curve(make_predictions(y, probabilities), 1) for probabilities in (scores, scores / 2)
    )
    assert calibrated_curve.calibration_error < calibrated_curve.critical_error < miscalibrated_curve.calibration_error
    assert miscalibrated_curve.calibration_error == pytest.approx(scores.mean() / 2, abs=0.02)


def test_flagged_rates_by_level_average_to_the_overall_rate():
    audit = make_audit(make_signal_frame().assign(k=["p", "q", None] * 200), "y")
    for column, level_count in (("k", 3), ("a", 5)):
        flagged = audit.rates_by(column).table.query("rate == 'flagged'")
        assert len(flagged) == level_count
        assert np.average(flagged["mean"], weights=flagged["rows"]) == pytest.approx(audit.threshold().cut.flagged.mean)
