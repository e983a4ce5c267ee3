"""The refit-mismatch check, and how a mismatch affects the other results."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from sklearn.preprocessing import StandardScaler

import diagnostics
from diagnostics.analyses.refit_mismatch import REFIT_MISMATCH_HEADLINE
from diagnostics.analyses.threshold import BoundStatus
from diagnostics.checks.changes import ChangeAnswer
from diagnostics.checks.finding import FindingSubject
from diagnostics.checks.verdict import CheckStatus
from tests.helpers import get_findings_by_code, make_audit, make_signal_frame
from tests.models.estimator_cases import (
    NUMERIC_FEATURES,
    make_forest,
    make_forest_regressor,
    make_lightgbm,
    make_scaled_pipeline,
    make_table,
)

TRAINING, LATER = make_table(500, 0), make_table(300, 1)
X, Y = TRAINING[NUMERIC_FEATURES], TRAINING["churned"]
pytestmark = pytest.mark.filterwarnings("ignore:Refits do not reproduce", "ignore:X has feature names")


def make_estimator_audit(estimator, target="churned", columns=NUMERIC_FEATURES, **settings):
    return make_audit(TRAINING[[*columns, target]], target, estimator=estimator, trees=2, folds=3, **settings)


def fit_with_weights(estimator):
    """Fit `estimator` with sample weights, which a refit cannot reproduce."""
    return estimator.fit(X, Y, sample_weight=np.where(Y == 1, 8, 1))


def fit_on_log_target():
    """Return a forest fitted on log(spend), so that its refits on spend do not match it."""
    return make_forest_regressor().fit(X, np.log(TRAINING["spend"]))


@pytest.mark.parametrize(
    ("fit_estimator", "evidence"),
    [
        (lambda: fit_with_weights(make_lightgbm()), "mean_differs"),
        (lambda: fit_with_weights(LogisticRegression(max_iter=1000)), "mean_differs"),
        (lambda: make_forest(n_estimators=30).fit(X[NUMERIC_FEATURES[::-1]].to_numpy(), Y), "scores_worse"),
        (
            lambda: make_forest(n_estimators=30).fit(
                StandardScaler().set_output(transform="pandas").fit_transform(X), Y
            ),
            "scores_worse",
        ),
    ],
)
def test_estimator_fitted_differently_from_its_refits_is_critical(fit_estimator, evidence):
    audit = make_estimator_audit(fit_estimator())
    assert getattr(audit.runner.get_result("refit_comparison"), evidence)
    assert [finding.code for finding in audit.findings().critical_findings] == ["refit-mismatch"]


def test_encoder_outside_the_pipeline_is_a_mismatch_that_quotes_the_library_error():
    encoded = X.assign(plan=TRAINING["plan"].cat.codes)
    audit = make_estimator_audit(make_lightgbm().fit(encoded, Y), columns=[*NUMERIC_FEATURES, "plan"])
    finding = get_findings_by_code(audit)["refit-mismatch"]
    assert (finding.severity, finding.subject) == ("critical", FindingSubject.FAILS_ON_TABLE)
    assert "categorical_feature do not match" in finding.message


def test_an_unfitted_estimator_is_not_compared():
    checks = {
        check.code: check.status for check in make_estimator_audit(make_forest(n_estimators=30)).findings().checks
    }
    assert checks["refit-mismatch"] == CheckStatus.NOT_APPLICABLE


def test_matching_estimator_requires_no_additional_refit(monkeypatch):
    audit = make_estimator_audit(make_scaled_pipeline(LogisticRegression()).fit(X, Y))
    audit.context.start_cv().result()
    monkeypatch.setattr("diagnostics.models.estimator.fitting.fit_clone", None)
    assert not audit.runner.get_result("refit_comparison").is_mismatch


def test_mismatch_suppresses_refit_scores_and_prediction_intervals():
    audit = make_estimator_audit(fit_on_log_target(), "spend")
    audit.open_test()  # the test set is split from the primary table, so a refit scores it
    findings, document = audit.findings(), diagnostics.to_json(audit, ["findings"])
    assert math.isnan(findings.honest_score) and document["verdict"]["honest_score"] is None
    assert not any(character.isdigit() for character in document["verdict"]["message"])
    assert "refit-mismatch" in json.dumps(diagnostics.to_json(audit, ["models"])["audit"]["notes"])
    assert {check.status for check in findings.checks if check.code in ("overfit", "no-signal")} == {
        CheckStatus.NOT_APPLICABLE
    }
    with pytest.warns(UserWarning, match="refit-mismatch"):
        scored = audit.score(LATER[NUMERIC_FEATURES])
    assert scored.table[["low", "high"]].isna().all(axis=None)


def test_mismatch_reports_the_test_file_score_as_the_corrected_score():
    model = fit_on_log_target()
    audit = make_estimator_audit(model, "spend", test_file=LATER[[*NUMERIC_FEATURES, "spend"]])
    assert math.isnan(audit.findings().honest_score)
    audit.open_test()
    expected = r2_score(LATER["spend"], model.predict(LATER[NUMERIC_FEATURES]))
    assert audit.findings().honest_score == pytest.approx(expected)
    assert f"R² is {expected:.3f}" in diagnostics.to_json(audit, ["findings"])["verdict"]["message"]


def test_mismatch_removes_the_threshold_bound_and_warns_when_scoring(tmp_path):
    audit = make_estimator_audit(fit_with_weights(make_lightgbm()))
    assert audit.threshold(max_fpr=0.1).promise == BoundStatus.REFIT_MISMATCH
    with pytest.warns(UserWarning, match="refit-mismatch"):
        assert audit.score(LATER[NUMERIC_FEATURES]).has_refit_mismatch
    diagnostics.save(audit, tmp_path / "a.forestaudit")
    reopened = diagnostics.load(tmp_path / "a.forestaudit")
    assert reopened.threshold(min_recall=0.8).promise == BoundStatus.REFIT_MISMATCH
    assert reopened.runner.list_refit_cautions()
    assert (
        make_estimator_audit(clone(make_lightgbm()).fit(X, Y)).threshold(max_fpr=0.1).promise == BoundStatus.GUARANTEED
    )


def test_mismatch_makes_comparison_with_new_rows_inconclusive():
    changes = diagnostics.compare(
        make_estimator_audit(fit_on_log_target(), "spend"), LATER[[*NUMERIC_FEATURES, "spend"]]
    )
    assert changes.answer == ChangeAnswer.INCONCLUSIVE
    assert [finding.code for finding in changes.findings if finding.severity != "note"] == ["refit-mismatch"]


def test_swapped_pair_of_positional_columns_is_a_mismatch():
    table = make_signal_frame(1000).assign(
        **{name: np.random.default_rng(seed).normal(size=1000) for seed, name in enumerate("efgh", 1)}
    )
    x = table.drop(columns="y")
    for order, expected in ((list(x), ()), (list("acbdefgh"), ("b", "c"))):
        model = make_forest(n_estimators=30, min_samples_leaf=1).fit(x[order].to_numpy(), table["y"])
        comparison = make_audit(table, "y", estimator=model).runner.get_result("refit_comparison")
        assert comparison.is_mismatch == bool(expected) and comparison.swapped_columns in (expected, ())


def test_mismatch_replaces_view_headlines_and_adds_a_warning_column():
    audit = make_estimator_audit(fit_with_weights(make_lightgbm()))
    views = [
        audit.runner.build_view(audit.runner.build_request(name))
        for name in ("models", "depth", "importance", "threshold", "reliability")
    ]
    assert {(view.headline, view.key_metrics) for view in views} == {(REFIT_MISMATCH_HEADLINE, ())}
    assert "warning" in audit.predictions() and "warning" in audit.score(LATER[NUMERIC_FEATURES]).table


def test_test_file_included_in_the_estimator_training_rows_is_detected():
    all_rows = pd.concat([TRAINING, LATER])
    for training_rows, is_seen in ((all_rows, True), (TRAINING, False)):
        model = make_forest(n_estimators=30, min_samples_leaf=1).fit(
            training_rows[NUMERIC_FEATURES], training_rows["churned"]
        )
        audit = make_estimator_audit(model, test_file=LATER[[*NUMERIC_FEATURES, "churned"]])
        audit.open_test()
        assert audit.findings().is_test_seen_in_training == is_seen
