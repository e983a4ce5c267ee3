"""Every metric under sample weights, against scikit-learn and against repeated rows."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics

from diagnostics.tasks import Classification, Regression

TASKS = [Classification(2), Classification(4), Regression(), Regression(1.0), Regression(1.5)]


def make_predictions(task, rng, row_count=300):
    """Return targets and predictions, the latter rounded so that many are tied."""
    if not task.is_classification:
        means = rng.gamma(2, 0.4, row_count).round(1) + 0.1
        return rng.poisson(means).astype(float), means[:, None]
    counts = rng.multinomial(8, np.full(task.class_count, 1 / task.class_count), row_count) + 1
    probabilities = counts / counts.sum(axis=1, keepdims=True)
    y = (probabilities.cumsum(axis=1) < rng.random((row_count, 1))).sum(axis=1)
    return y, probabilities[:, -task.output_count :]


def compute_expected_scores(task, y, predictions, weights):
    if not task.is_classification:
        functions = {
            "poisson_deviance": metrics.mean_poisson_deviance,
            "tweedie_deviance": partial(metrics.mean_tweedie_deviance, power=1.5),
            "deviance_explained": partial(metrics.d2_tweedie_score, power=task.deviance_power or 0),
            "r2": metrics.r2_score,
            "rmse": metrics.root_mean_squared_error,
            "mae": metrics.mean_absolute_error,
        }
        return {name: function(y, predictions[:, 0], sample_weight=weights) for name, function in functions.items()}
    is_binary, labels = task.class_count == 2, task.to_point_predictions(predictions)
    indicators, scores = (y, predictions[:, 0]) if is_binary else (np.eye(task.class_count)[y], predictions)
    return {
        "roc_auc": metrics.roc_auc_score(indicators, scores, sample_weight=weights),
        "average_precision": metrics.average_precision_score(indicators, scores, sample_weight=weights),
        "accuracy": metrics.accuracy_score(y, labels, sample_weight=weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, labels, sample_weight=weights),
        "f1": metrics.f1_score(y, labels, average="binary" if is_binary else "macro", sample_weight=weights),
        "log_loss": metrics.log_loss(y, scores, sample_weight=weights),
        "brier": metrics.brier_score_loss(y, scores, sample_weight=weights),
    }


@pytest.mark.parametrize("weight_scale", [None, 1e-4, 1e4])
@pytest.mark.parametrize("task", TASKS, ids=repr)
def test_scores_match_scikit_learn(task, weight_scale):
    rng = np.random.default_rng(0)
    y, predictions = make_predictions(task, rng)
    weights = weight_scale and weight_scale * rng.lognormal(size=len(y))
    scores, expected = (
        task.compute_scores(y, predictions, weights),
        compute_expected_scores(task, y, predictions, weights),
    )
    assert scores == pytest.approx({name: expected[name] for name in scores})


@pytest.mark.parametrize("task", TASKS, ids=repr)
def test_integer_weights_equal_repeated_rows(task):
    rng = np.random.default_rng(1)
    y, predictions = make_predictions(task, rng)
    counts = rng.integers(1, 6, len(y))
    repeated_scores = task.compute_scores(y.repeat(counts), predictions.repeat(counts, axis=0))
    weighted_scores = task.compute_scores(y, predictions, counts.astype(float))
    np.testing.assert_allclose(list(weighted_scores.values()), list(repeated_scores.values()))


def test_deviance_of_a_zero_prediction_is_large_but_finite():
    scores = Regression(1.0).compute_scores(np.array([0.0, 1.0]), np.zeros((2, 1)))
    assert 10 < scores["poisson_deviance"] < np.inf
