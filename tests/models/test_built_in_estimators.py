"""The built-in linear model and gradient boosting, against plain scikit-learn and shap."""

import warnings

import numpy as np
import pandas as pd
import pytest
import shap
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from diagnostics.errors import InputError
from tests.helpers import make_audit, make_signal_frame


@pytest.mark.usefixtures("use_default_boosting")
@pytest.mark.parametrize(
    ("settings", "estimator"),
    [
        ({"model": "linear"}, make_pipeline(StandardScaler(), LogisticRegression())),
        ({"model": "boosting"}, HistGradientBoostingClassifier()),
        (
            {"model": "boosting", "max_depth": 2, "class_weight": "balanced"},
            HistGradientBoostingClassifier(max_depth=2, class_weight="balanced"),
        ),
    ],
)
def test_fold_scores_match_scikit_learn(settings, estimator):
    audit = make_audit(make_signal_frame(400), folds=2, **settings)
    matrix = audit.dataset.matrix
    expected = cross_val_score(estimator, matrix.x.astype(float), matrix.y, cv=matrix.folds, scoring="neg_log_loss")
    np.testing.assert_allclose(audit.context.get_fold_scores()["log_loss"], -expected, rtol=1e-6)


def test_linear_shap_values_match_shap():
    audit = make_audit(make_signal_frame(200), model="linear", folds=2)
    x, y, train = audit.dataset.matrix.x.astype(float), audit.dataset.y, audit.dataset.folds[0].train
    scaler, classifier = make_pipeline(StandardScaler(), LogisticRegression()).fit(x[train], y[train])
    masker = shap.maskers.Independent(scaler.transform(x), max_samples=len(x))
    expected = shap.LinearExplainer(classifier, masker).shap_values(scaler.transform(x[:10]))
    explanation = audit.context.get_model().explain_rows(audit.dataset.get_input_rows(audit.dataset.train[:10]), 0)
    np.testing.assert_allclose(explanation.shap_values[..., 0], expected, atol=1e-6)


@pytest.mark.parametrize("model", ["linear", "boosting"])
def test_extreme_target_and_nearly_empty_column_are_fitted(model):
    frame = make_signal_frame(is_regression=True)
    frame = frame.assign(y=frame["y"] * 1e-9, c=frame["c"].where(frame.index == 0))
    audit = make_audit(frame, "y", model=model, test_size=0)
    assert audit.context.get_fold_scores()["r2"].mean() > 0.5
    assert audit.importance().table.set_index("feature")["shap"].idxmax() == "a"


def test_boosting_fits_a_class_of_one_row_above_the_early_stopping_size():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=21_000)})
    frame["y"] = np.where(frame.index < 2, "rare", np.where(frame["a"] > 0, "up", "down"))
    audit = make_audit(frame, model="boosting", folds=2, test_size=0)
    assert audit.context.get_fold_scores()["accuracy"].mean() > 0.95


def test_hyperparameter_that_the_model_lacks_is_rejected_or_reset():
    with pytest.raises(InputError, match="min_samples_leaf=5 does not apply to model='boosting'"):
        make_audit(make_signal_frame(), model="boosting", min_samples_leaf=5)
    settings = make_audit(make_signal_frame(), max_depth=3, max_features=1).with_settings(model="boosting").settings
    assert (settings.max_depth, settings.max_features) == (3, None)


@pytest.mark.parametrize("model", ["linear", "boosting"])
def test_fits_on_worker_threads_leave_the_warning_filters_alone(model, monkeypatch):
    resets = []
    monkeypatch.setattr(warnings, "resetwarnings", lambda: resets.append(True))
    assert make_audit(make_signal_frame(), model=model).context.get_fold_scores()["roc_auc"].mean() > 0.7
    assert not resets
