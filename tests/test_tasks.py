"""Task metrics, compared with scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

from diagnostics.tasks import Classification, Regression


@pytest.mark.parametrize("class_count", [2, 4])
def test_batched_classification_metrics_with_ties_match_scikit_learn(class_count):
    rng = np.random.default_rng(class_count)
    y = rng.integers(0, class_count, 150)
    probabilities = rng.multinomial(8, np.ones(class_count) / class_count, (2, 3, 150)) / 8
    task = Classification(class_count)
    scores = task.compute_scores(y, probabilities[..., -task.output_count :])
    for index in np.ndindex(2, 3):
        y_proba = probabilities[index]
        y_score, y_true = (y_proba[:, 1], y) if class_count == 2 else (y_proba, np.eye(class_count)[y])
        assert {name: score[index] for name, score in scores.items()} == pytest.approx(
            {
                "roc_auc": metrics.roc_auc_score(y_true, y_score),
                "average_precision": metrics.average_precision_score(y_true, y_score),
                "accuracy": metrics.accuracy_score(y, y_proba.argmax(1)),
                "balanced_accuracy": metrics.balanced_accuracy_score(y, y_proba.argmax(1)),
                "f1": metrics.f1_score(y, y_proba.argmax(1), average="binary" if class_count == 2 else "macro"),
                "log_loss": metrics.log_loss(y, y_proba),
                "brier": metrics.brier_score_loss(y, y_proba),
            }
        )


def test_regression_metrics_match_scikit_learn():
    y, y_pred = np.random.default_rng(0).normal(size=(2, 80))
    scorers = {"r2": metrics.r2_score, "rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}
    assert Regression().compute_scores(y, y_pred[:, None]) == pytest.approx(
        {name: scorer(y, y_pred) for name, scorer in scorers.items()}
    )
