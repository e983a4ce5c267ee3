import numpy as np
import pytest
from scipy import stats

from diagnostics.analyses.uncertainty import compare_paired_scores
from diagnostics.metrics import METRICS


def test_paired_interval_uses_nadeau_bengio_correction():
    differences = np.array([0.03, 0.05, 0.02, 0.04, 0.06])
    result = compare_paired_scores(0.8 + differences, np.full(5, 0.8), METRICS["roc_auc"], 0.25)
    standard_error = np.sqrt((1 / 5 + 1 / 4) * differences.var(ddof=1))
    assert (result.low, result.high) == pytest.approx(stats.t.interval(0.95, 4, 0.04, standard_error))


@pytest.mark.parametrize(
    ("metric", "shift", "noise", "outcome"),
    [
        ("roc_auc", 0.05, 0.002, "better"),
        ("log_loss", 0.05, 0.002, "worse"),
        ("roc_auc", 0.002, 0.001, "equivalent"),
        ("roc_auc", -0.05, 0.04, "too little data"),
    ],
)
def test_paired_difference_is_classified_by_interval_and_margin(metric, shift, noise, outcome):
    scores = 0.8 + shift + noise * np.array([-1, 1, 0, 1, -1])
    assert compare_paired_scores(scores, np.full(5, 0.8), METRICS[metric], 0.25).outcome == outcome
