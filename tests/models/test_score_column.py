"""ScoreColumnModel's results for precomputed predictions, compared with scikit-learn's metrics."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import diagnostics
from diagnostics import InputError
from diagnostics.checks.finding import FindingSubject
from diagnostics.data.samples import scored_churn
from diagnostics.exports.provenance import list_general_cautions
from tests.helpers import get_findings_by_code, make_audit, make_signal_frame

FRAME = make_signal_frame(1500)
FRAME.insert(0, "p", 1 / (1 + np.exp(0.5 - 1.5 * FRAME["a"] - FRAME["b"])))
POINTS_FRAME = FRAME.assign(p=(850 - 550 * FRAME["p"]).round())


def make_score_audit(frame, **settings):
    return make_audit(frame, "y", **{"model_scores": "p", "test_size": 0} | settings)


def test_metrics_use_all_rows_and_score_column_is_not_a_feature():
    audit = make_score_audit(FRAME, keep=["p"])
    scores = audit.models().scores.query("model == 'yours'").set_index("metric")
    for name, metric in (
        ("roc_auc", metrics.roc_auc_score),
        ("log_loss", metrics.log_loss),
        ("brier", metrics.brier_score_loss),
    ):
        assert scores.loc[name, "mean"] == pytest.approx(metric(FRAME["y"], FRAME["p"]))
        assert scores.loc[name, "low"] < scores.loc[name, "mean"] < scores.loc[name, "high"]
    assert audit.dataset.feature_names == list("abcd") and "scores-too-good" not in get_findings_by_code(audit)


def test_descending_ranking_is_thresholded_in_its_original_units():
    audit = make_score_audit(POINTS_FRAME)
    operating_point = audit.threshold(max_fpr=0.1).cut
    flagged = POINTS_FRAME["p"] <= operating_point.value
    assert (operating_point.tp, operating_point.fp) == (
        (flagged & (POINTS_FRAME["y"] == 1)).sum(),
        (flagged & (POINTS_FRAME["y"] == 0)).sum(),
    )
    assert audit.findings().score.mean == pytest.approx(metrics.roc_auc_score(POINTS_FRAME["y"], -POINTS_FRAME["p"]))
    assert (
        f"“p” is {operating_point.value:.0f} or less"
        in audit.runner.build_view(audit.runner.build_request("threshold")).headline
    )
    assert audit.threshold(manual=600).cut.flagged.mean == (POINTS_FRAME["p"] <= 600).mean()
    assert list(audit.score(pd.DataFrame({"p": [600, 601, None]})).table["flag"]) == [True, False, pd.NA]
    assert "no probabilities" in audit.runner.get_skip_reason("reliability")
    with pytest.raises(InputError, match="only rank"):
        audit.with_settings(metric="log_loss")


def test_complement_or_percent_probabilities_give_the_same_threshold():
    expected = make_score_audit(FRAME).threshold().cut
    for scores in (1 - FRAME["p"], (100 * FRAME["p"]).map("{:.8f}%".format)):
        operating_point = make_score_audit(FRAME.assign(p=scores)).threshold().cut
        assert (operating_point.tp, operating_point.fp, operating_point.value) == (
            expected.tp,
            expected.fp,
            pytest.approx(expected.value),
        )


def test_probability_columns_are_matched_to_classes_in_any_order():
    frame = FRAME.drop(columns="p").assign(
        y=pd.cut(FRAME["a"] + FRAME["c"], [-9, -1, 1, 9], labels=["low", "mid", "top"]).astype(str)
    )
    probabilities = LogisticRegression().fit(frame[["a"]], frame["y"]).predict_proba(frame[["a"]])
    for columns in (["P(low)", "P(mid)", "P(top)"], ["u", "v", "w"]):
        audit = make_score_audit(
            frame.join(pd.DataFrame(probabilities, columns=columns)), model_scores=columns[::-1], trees=2
        )
        expected = metrics.roc_auc_score(frame["y"], probabilities, multi_class="ovr")
        assert audit.findings().score.mean == pytest.approx(expected)
    with pytest.raises(InputError, match="each of its 3 classes"):
        make_score_audit(frame.assign(p=0.5))


def test_in_sample_scores_are_critical_until_confirmed_as_held_out():
    x = FRAME[list("abcd")]
    audit = make_score_audit(
        FRAME.assign(p=RandomForestClassifier(30, random_state=0).fit(x, FRAME["y"]).predict_proba(x)[:, 1])
    )
    finding = get_findings_by_code(audit)["scores-too-good"]
    assert finding.severity == "critical" and audit.findings().honest_score < 0.88
    assert "own training rows" in diagnostics.to_json(audit, ["findings"])["verdict"]["message"]
    assert not audit.with_settings(**finding.confirmation.changes).findings().critical_findings


def test_leaking_feature_does_not_change_the_corrected_score():
    findings = make_score_audit(FRAME.assign(refund=FRAME["y"] * 9.5)).findings()
    leak = next(finding for finding in findings.findings if finding.code == "target-leak")
    assert (
        "surrogate" in leak.message and not findings.critical_findings and findings.honest_score == findings.score.mean
    )


def test_model_output_column_is_detected_and_credit_score_is_not():
    assert make_audit(POINTS_FRAME[["p", "y"]].rename(columns={"p": "score"})).settings.model_scores == ("score",)
    audit = make_audit(FRAME.rename(columns={"p": "lgbm_score"}))
    assert "lgbm_score" not in audit.dataset.feature_names
    assert "like a model's output" in list_general_cautions(audit)[0]
    assert not list_general_cautions(make_audit(POINTS_FRAME.rename(columns={"p": "credit_score"})))


def test_out_of_range_probabilities_raise_instead_of_being_clipped():
    training, later = (scored_churn(900, seed)[["churn_probability", "churned"]] for seed in (1, 2))
    later["churn_probability"] *= 100
    with pytest.raises(diagnostics.InputError, match=r"In the test set.*outside 0 to 1"):
        make_audit(training, test_file=later)
    with pytest.raises(diagnostics.InputError, match="outside 0 to 1"):
        make_audit(training).score(later)


def test_scores_worse_than_baseline_are_reported_as_misread():
    inverted_audit = make_audit(scored_churn(900)[["churn_probability", "churned"]], score_direction="lower")
    table = make_signal_frame(400, is_regression=True)
    log_scale_audit = make_audit(pd.DataFrame({"prediction": table["y"], "price": np.exp(table["y"] / 9)}))
    for audit, cause in ((inverted_audit, "direction"), (log_scale_audit, "another scale")):
        assert FindingSubject.MISREAD_SCORES in [finding.subject for finding in audit.findings().findings]
        assert cause in diagnostics.to_json(audit, ["findings"])["verdict"]["message"]


@pytest.mark.parametrize("labels", [("no", "yes"), ("No", "YES"), (0, 1), (False, True), ("f", "t"), ("yes ", "ok")])
def test_predicted_labels_get_only_label_metrics(labels):
    is_flagged = FRAME["p"] > 0.6
    frame = pd.DataFrame({"p": np.array(labels, object)[is_flagged * 1], "y": FRAME["y"].map({0: "no", 1: "yes"})})
    audit = make_score_audit(frame)
    scores = audit.models().scores.query("model == 'yours'").set_index("metric")["mean"]
    assert "log_loss" not in scores and "brier" not in scores
    for name in ("roc_auc", "accuracy", "balanced_accuracy", "f1"):
        assert scores[name] == pytest.approx(getattr(metrics, f"{name}_score")(FRAME["y"], is_flagged))
    assert list(audit.score(frame[["p"]]).table["flag"]) == list(is_flagged)


def test_multiclass_rows_with_an_unknown_predicted_label_are_excluded():
    actual, predicted = (
        pd.cut(values, [-9, -1, 1, 9], labels=["low", "mid", "top"]) for values in (FRAME["a"] + FRAME["c"], FRAME["a"])
    )
    is_scored = FRAME.index % 10 > 0
    audit = make_score_audit(
        pd.DataFrame({"p": predicted.astype(str).where(is_scored, "timeout"), "y": actual.astype(str)})
    )
    assert audit.findings().metric == "accuracy" and len(audit.predictions()) == is_scored.sum()
    assert audit.findings().score.mean == pytest.approx(metrics.accuracy_score(actual[is_scored], predicted[is_scored]))
    assert audit.threshold(label="top").cut.tp == ((actual == "top") & (predicted == "top") & is_scored).sum()


@pytest.mark.parametrize(
    ("frame", "sentinel", "step"),
    [(FRAME, -1, 7), (FRAME, 999, 1500), (POINTS_FRAME, 0, 7), (POINTS_FRAME, 9999, 7), (POINTS_FRAME, -1, 7)],
)
def test_rows_with_a_sentinel_score_are_excluded_and_counted(frame, sentinel, step):
    is_scored = frame.index % step > 0
    with_sentinel = frame.assign(p=frame["p"].where(is_scored, sentinel))[["p", "y"]]
    audit = make_score_audit(with_sentinel)
    assert audit.findings().score.mean == pytest.approx(
        metrics.roc_auc_score(frame["y"][is_scored], FRAME["p"][is_scored]), abs=1e-3
    )
    assert any(f"Left out {(~is_scored).sum()} row" in note for note in audit.dataset.notes)
    assert list(audit.score(with_sentinel[["p"]]).table["flag"].isna()) == list(~is_scored)
    assert len(make_score_audit(with_sentinel, not_missing=[str(sentinel)]).dataset.train) == len(frame)


@pytest.mark.parametrize("seed", range(12))
def test_verdict_is_consistent_with_the_confidence_interval(seed):
    table = make_signal_frame(120, seed)
    findings = make_score_audit(table[["y"]].assign(p=table["b"] + table["c"]), score_direction="higher").findings()
    beats_baseline = findings.score.low > 0.5
    assert (findings.baseline.model_advantage.outcome == "better") == beats_baseline
    assert ("no-signal" in [finding.code for finding in findings.findings]) != beats_baseline


def test_labels_are_compared_with_the_challengers_labels():
    audit = make_score_audit(FRAME.assign(p=(FRAME["p"] > 0.7).astype(int)), trees=2)
    assert abs(audit.models().get_difference("linear").difference) < 0.01  # the labels come from the true linear model
