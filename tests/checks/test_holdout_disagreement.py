import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss, roc_auc_score

import diagnostics
from diagnostics.checks.finding import FindingSubject
from tests.checks.helpers import get_verdict_text, list_finding_codes
from tests.helpers import make_audit, make_signal_frame


def make_opened_audit(frame, **settings):
    audit = make_audit(frame, "y", **settings)
    audit.open_test()
    return audit


def make_frame_with_shifted_tail(is_regression=False, **changes):
    """Return a frame ordered by "t" whose last 20% of rows, the test set of a time split, have `changes` assigned."""
    frame = make_signal_frame(2000, is_regression=is_regression).assign(t=np.arange(2000) / 7)
    frame[1600:] = frame[1600:].assign(**changes)
    return frame


def test_test_scores_are_null_until_opened_and_match_scikit_learn():
    audit = make_audit(make_signal_frame(1500))
    assert diagnostics.to_json(audit, ["findings"])["verdict"]["test_score"] is None
    with pytest.raises(diagnostics.InputError, match="locked"):
        audit.ask("test_scores")
    audit.open_test()
    dataset, verdict = audit.dataset, diagnostics.to_json(audit, ["findings"])["verdict"]
    forest = RandomForestClassifier(20, random_state=0).fit(dataset.matrix.x, dataset.y)
    probabilities = forest.predict_proba(dataset.test[list("abcd")].to_numpy())[:, 1]
    scores = {score["metric"]: score["test"] for score in verdict["test_scores"]}
    assert verdict["test_score"] == pytest.approx(roc_auc_score(dataset.test_y, probabilities))
    assert scores["log_loss"]["mean"] == pytest.approx(log_loss(dataset.test_y, probabilities))
    accuracy = scores["accuracy"]
    binomial_width = 2 * 1.96 * np.sqrt(accuracy["mean"] * (1 - accuracy["mean"]) / len(probabilities))
    assert accuracy["high"] - accuracy["low"] == pytest.approx(binomial_width, rel=0.2)
    assert list_finding_codes(audit, "critical") == []


@pytest.mark.parametrize("is_regression", [False, True])
def test_significant_shortfall_is_critical_and_sets_honest_score_to_test_score(is_regression):
    audit = make_opened_audit(make_frame_with_shifted_tail(is_regression, a=lambda rows: -rows["a"]), time="t")
    result = audit.findings()
    assert (result.critical_findings[0].code, result.honest_score) == ("test-disagrees", result.test_score)
    assert "The test set disagrees" in get_verdict_text(audit)


def test_violated_max_fpr_is_critical_without_a_score_shortfall():
    audit = make_opened_audit(make_frame_with_shifted_tail(a=lambda rows: rows["a"] + 0.9), time="t", trees=60)
    assert list_finding_codes(audit, "critical") == []
    audit.threshold(max_fpr=0.1)
    (finding,) = audit.findings().critical_findings
    assert (finding.code, finding.subject) == ("test-disagrees", FindingSubject.BOUND_VIOLATION)
    assert "against a cap of 10%" in finding.message
    assert "against a cap of 10%" in get_verdict_text(audit)


def test_single_class_test_set_has_no_score_and_headline_explains_why():
    audit = make_opened_audit(make_frame_with_shifted_tail(y=0), time="t")
    assert "all of one class" in audit.runner.build_view(audit.runner.build_request("test_scores")).headline
    assert diagnostics.to_json(audit, ["findings"])["verdict"]["test_score"] is None


def test_deviance_that_only_follows_the_size_of_the_target_is_no_shortfall():
    rng = np.random.default_rng(0)
    means = rng.uniform(1, 50, 3000) * np.where(np.arange(3000) < 2400, 1, 10)
    frame = pd.DataFrame({"expected": means, "t": np.arange(3000) / 7, "y": rng.gamma(2, means / 2)})
    audit = make_opened_audit(frame, time="t", metric="poisson_deviance", model_scores="expected")
    deviance = audit.ask("test_scores").scores[0]
    assert deviance.test.low > 2 * deviance.cv.high
    assert FindingSubject.TEST_SHORTFALL not in [finding.subject for finding in audit.findings().findings]
