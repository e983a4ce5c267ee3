import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

from diagnostics.analyses.gains import compute_decile_gains


def test_gains_ks_and_gini_match_reference_implementations():
    rng = np.random.default_rng(0)
    scores = rng.random(1000)
    is_positive = rng.random(1000) < scores**3
    result, ranked_labels = compute_decile_gains("1", is_positive, scores), is_positive[np.argsort(-scores)]
    assert list(result.deciles["cases"]) == list(ranked_labels.reshape(10, 100).sum(axis=1))
    assert result.ks == pytest.approx(ks_2samp(scores[is_positive], scores[~is_positive]).statistic)
    assert result.gini == pytest.approx(2 * roc_auc_score(is_positive, scores) - 1)
    assert list(compute_decile_gains("1", np.arange(100) < 20, np.zeros(100)).deciles["lift"]) == pytest.approx(
        [1] * 10
    )
