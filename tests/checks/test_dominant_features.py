import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import load_iris

import diagnostics
from diagnostics.core.derivation import copy_audit
from diagnostics.exports.report import render_audit_report
from diagnostics.storage.audit_archive import build_audit_archive, load_audit_archive
from tests.checks.helpers import get_verdict_text, list_finding_codes
from tests.helpers import forbid_fits, make_audit, make_covered_leaks_frame


def make_logistic_frame(weights):
    """Return a frame whose binary target follows a logistic model with coefficients `weights`."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1200, len(weights)))).add_prefix("x")
    return frame.assign(y=(rng.random(1200) < expit(frame @ weights)).astype(int))


@pytest.fixture(scope="module")
def dominant_feature_audit():
    return make_audit(make_logistic_frame([2, 0.6, 0.6, 0.4, 0]), trees=60)


@pytest.fixture(scope="module")
def leak_like_audit():
    return make_audit(make_covered_leaks_frame(), trees=40)


def test_dominant_feature_is_an_assumption_and_no_question(dominant_feature_audit):
    result = dominant_feature_audit.findings()
    assert (result.rests_on, result.honest_score, result.question) == (["x0"], result.score.mean, None)
    assert all("x0" not in finding.columns for finding in result.findings if finding.severity != "note")
    assert "That assumes “x0” is known at prediction time." in get_verdict_text(dominant_feature_audit)


def test_leak_like_columns_give_a_question_whose_remedy_gives_the_reported_score(leak_like_audit):
    question = leak_like_audit.findings().question
    assert set(question.columns) == {"p", "q"} and "Check that they are known" in get_verdict_text(leak_like_audit)
    assert leak_like_audit.with_settings(**question.remedy.changes).findings().score.mean == question.cost.without_fault


def test_known_answer_needs_no_refit_and_survives_a_save(dominant_feature_audit, monkeypatch):
    audit = copy_audit(dominant_feature_audit)
    diagnostics.to_json(audit)
    audit.open_test()
    diagnostics.to_json(audit)
    forbid_fits(monkeypatch)
    answered = audit.with_settings(known=["x0"])
    assert answered.findings().rests_on == []
    reopened = load_audit_archive(build_audit_archive(answered))
    assert (
        "assumes its other columns are known" in get_verdict_text(reopened),
        reopened.changes_after_test_opened,
    ) == (True, [])
    monkeypatch.undo()
    assert "its other columns are known" in render_audit_report(reopened, ["findings"])
    assert reopened.with_settings(target="x4").settings.known == ()


@pytest.mark.parametrize("informative_count", [3, 4, 8])
def test_evenly_spread_signal_gives_no_question(informative_count):
    assert make_audit(make_logistic_frame([1] * informative_count + [0, 0]), trees=40).findings().question is None


def test_correlated_legitimate_features_are_assumed_and_no_leak():
    audit = make_audit(load_iris(as_frame=True).frame)
    assert set(audit.findings().rests_on) >= {"petal length (cm)", "petal width (cm)"}
    assert "target-leak" not in list_finding_codes(audit, "critical", "warning", "note")


def test_known_setting_rejects_an_unknown_column(dominant_feature_audit):
    with pytest.raises(diagnostics.InputError, match="no column “X0”"):
        dominant_feature_audit.with_settings(known=["X0"])


def test_perfect_score_from_a_few_columns_of_a_narrow_table_gives_a_question():
    frame, rng = make_logistic_frame([1, 1, 0, 0, 0]), np.random.default_rng(1)
    leaks = {name: frame["y"] + rng.normal(0, 0.3, 1200) for name in "pqr"}
    assert set(make_audit(frame.assign(**leaks), "y").findings().question.columns) == set(leaks)
