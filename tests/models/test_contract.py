"""The contract that every kind of model must satisfy for the views, the exports and saved audits."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import diagnostics
from diagnostics.core.catalogue import CATALOGUE
from diagnostics.models.model import Capability
from diagnostics.views.view import View
from tests.helpers import forbid_fits, make_audit
from tests.models.user_estimators import ESTIMATOR_FACTORIES, make_subscribers_frame

VIEW_ARGUMENTS = {"dependence": {"feature": "contract"}, "rates_by": {"column": "contract"}}


def compute_churn_probability(frame):
    risk = 0.5 * frame["support_calls"] - 0.03 * frame["tenure_months"] + 2 * (frame["late_payment"] == "yes")
    return 1 / (1 + np.exp(1.5 - risk))


def adapt_target(name, frame):
    """Return `frame` with a numeric or three-class target if the case `name` requires one."""
    if name in ("regressor", "predictions"):
        return frame.assign(
            churned=10 * compute_churn_probability(frame) + np.random.default_rng(0).normal(size=len(frame))
        )
    if name in ("three classes", "three columns"):
        return frame.assign(churned=frame["churned"].where(frame["support_calls"] > 0, "silent"))
    return frame


SCORE_COLUMN_BUILDERS = {
    "probabilities": lambda frame: frame.assign(s=compute_churn_probability(frame)),
    "ranking": lambda frame: frame.assign(s=(850 - 500 * compute_churn_probability(frame)).round()),
    "predictions": lambda frame: frame.assign(s=10 * compute_churn_probability(frame)),
    "scores alone": lambda frame: frame.assign(s=compute_churn_probability(frame))[["s", "churned"]],
    "three columns": lambda frame: frame.assign(
        s=0.7 * compute_churn_probability(frame), s2=0.3, s3=0.7 - 0.7 * compute_churn_probability(frame)
    ),
}


@pytest.fixture(scope="module", params=["built-in", *ESTIMATOR_FACTORIES, *SCORE_COLUMN_BUILDERS])
def case(request):
    """An audit of one kind of model with its test set open, and new rows to score."""
    name = request.param
    frame = SCORE_COLUMN_BUILDERS.get(name, lambda frame: frame)(adapt_target(name, make_subscribers_frame(1700)))
    settings = {"estimator": ESTIMATOR_FACTORIES[name]()} if name in ESTIMATOR_FACTORIES else {}
    settings |= {"model_scores": list(frame.filter(regex=r"^s\d?$"))} if name in SCORE_COLUMN_BUILDERS else {}
    audit = make_audit(frame[:1650], "churned", trees=4, folds=2, **settings)
    audit.open_test()
    return audit, frame[1650:]


def test_held_out_predictions_cover_training_rows_and_beat_constant_baseline(case):
    audit, _ = case
    assert sorted(audit.predictions()["row"] - 1) == sorted(audit.dataset.train_indices)
    findings = audit.findings()
    assert findings.is_complete, findings.checks
    audited_index = 0 if audit.dataset.has_user_model else 2
    assert findings.model == audit.context.audited_model_name == audit.models().scores["model"].iloc[audited_index]
    assert findings.score.mean == pytest.approx(audit.models().audited_score)
    assert audit.context.start_cv().result().scores[audit.dataset.task.skill_metric].mean() > 0.55


def test_each_analysis_has_a_view_or_a_skip_reason(case):
    audit, _ = case
    arguments = VIEW_ARGUMENTS | {
        "waterfall": {"row": int(audit.dataset.train_indices[0]), "edits": (("contract", "monthly"),)}
    }
    built_in_only = [name for name, entry in CATALOGUE.items() if entry.required_capability == Capability.BUILT_IN]
    for name, entry in CATALOGUE.items():
        if reason := audit.runner.get_skip_reason(name):
            assert reason.endswith(".") and len(reason) < 200
        elif entry.step and name not in built_in_only and (name != "rates_by" or audit.dataset.features):
            view = audit.runner.build_view(audit.runner.build_request(name, **arguments.get(name, {})))
            assert "nan" not in view.headline.split() and "n/a" not in view.headline
            assert all(chart.spec["datasets"] for row in view.charts for chart in row)


def test_each_capability_is_consistent_with_out_of_fold_predictions(case):
    audit, _ = case
    model, validation_indices = audit.context.get_model(), audit.dataset.folds[0].validation
    input_rows = audit.dataset.get_input_rows(audit.dataset.train.iloc[validation_indices])
    expected = model.start_cross_validation().result().predictions[validation_indices]
    np.testing.assert_allclose(model.predict(input_rows, 0), expected, atol=1e-6)
    if Capability.ENSEMBLE_MEMBERS in model.capabilities:
        np.testing.assert_allclose(
            model.start_ensemble_curve().result().predictions[validation_indices], expected, atol=1e-9
        )
    if Capability.TREES in model.capabilities:
        explanation = model.explain_rows(input_rows.select_rows(np.arange(20)), 0)
        np.testing.assert_allclose(
            explanation.base_values + explanation.shap_values.sum(axis=1), explanation.predictions, atol=1e-5
        )
        assert explanation.is_in_log_odds or np.allclose(explanation.predictions, expected[:20], atol=1e-5)


def test_new_rows_are_scored(case):
    audit, new_rows = case
    table = audit.score(new_rows.drop(columns="churned")).table
    assert len(table) == len(new_rows) and table.iloc[:, -2].notna().all()


def test_saved_audit_loads_with_identical_results_without_refitting(case, tmp_path, monkeypatch):
    audit, _ = case
    document = json.dumps(diagnostics.to_json(audit), allow_nan=False)
    with monkeypatch.context() as patch:
        patch.setattr(View, "charts", [])  # slow, and test_each_analysis_has_a_view_or_a_skip_reason builds them
        diagnostics.write_report(audit, tmp_path / "before.html")
    diagnostics.save(audit, tmp_path / "a.forestaudit")
    extensions = {name.rpartition(".")[2] for name in zipfile.ZipFile(tmp_path / "a.forestaudit").namelist()}
    assert extensions == {"json", "txt", "parquet"}
    forbid_fits(monkeypatch)
    reopened = diagnostics.load(tmp_path / "a.forestaudit")
    assert json.dumps(diagnostics.to_json(reopened)) == document
    diagnostics.write_report(reopened, tmp_path / "after.html")
    pd.testing.assert_frame_equal(reopened.predictions(), audit.predictions())


def test_exported_script_reproduces_the_score(case, tmp_path, capsys):
    audit, _ = case
    diagnostics.write_script(audit, tmp_path / "s.zip")
    zipfile.ZipFile(tmp_path / "s.zip").extractall(tmp_path)
    exec((tmp_path / "reproduce.py").read_text(), {"__file__": str(tmp_path / "reproduce.py")})
    stdout = capsys.readouterr().out
    assert float(stdout.splitlines()[0].rpartition(" ")[2]) == pytest.approx(audit.findings().score.mean, abs=1e-6)
    if audit.dataset.classes:
        counts = audit.threshold().test
        assert f"On the test set: tp={counts.tp} fp={counts.fp}" in stdout
