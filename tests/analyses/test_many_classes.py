import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier

import diagnostics
from benchmarks.decisions import evaluate_routing_promise, simulate_classes
from diagnostics.analyses.threshold import BoundStatus
from diagnostics.checks.finding import FindingSubject
from diagnostics.exports.report_sections import build_report_requests
from tests.checks.helpers import get_verdict_text
from tests.helpers import make_audit, make_signal_frame


def build_view(audit, name, **arguments):
    return audit.runner.build_view(audit.runner.build_request(name, **arguments))


@pytest.fixture(scope="module")
def shared_audit():
    return make_audit(simulate_classes(1500, 0, 4), trees=40)


@pytest.fixture
def audit(shared_audit):
    return diagnostics.Audit.from_table(shared_audit.table, shared_audit.settings)


def test_confusion_matrix_is_that_of_scikit_learns_oob_predictions(audit):
    matrix = audit.dataset.matrix
    forest = RandomForestClassifier(40, oob_score=True, random_state=0).fit(matrix.x, matrix.y)
    predicted = forest.oob_decision_function_.round(12).argmax(axis=1)
    document = diagnostics.to_json(audit, ["threshold"])
    assert [cell["rows"] for cell in document["confusion_matrix"]] == list(
        metrics.confusion_matrix(matrix.y, predicted).flat
    )
    per_class = pd.DataFrame(document["per_class"])[["precision", "recall", "f1", "rows"]]
    np.testing.assert_allclose(per_class.T, metrics.precision_recall_fscore_support(matrix.y, predicted, average=None))
    assert document["routing"] is None


def test_weighted_confusion_matrix_matches_scikit_learn():
    frame = simulate_classes(600, 0, 4).assign(w=np.random.default_rng(0).lognormal(size=600))
    audit = make_audit(frame, "y", weight="w")
    result, held_out = audit.confusion_matrix(), audit.ask("held_out")
    arguments = {"y_true": held_out.y_true, "y_pred": held_out.y_pred.argmax(axis=1), "sample_weight": held_out.weights}
    np.testing.assert_allclose(result.table["fraction"], metrics.confusion_matrix(**arguments, normalize="all").ravel())
    expected = metrics.precision_recall_fscore_support(**arguments, average=None)[:3]
    np.testing.assert_allclose(result.per_class[["precision", "recall", "f1"]].T, expected)
    assert (
        "By weight, its commonest" in audit.runner.build_view(audit.runner.build_request("confusion_matrix")).headline
    )


def test_fifty_classes_are_charted_by_the_most_confused_and_in_full():
    rng = np.random.default_rng(0)
    class_indices = np.arange(1000) % 50
    positions = np.where(class_indices == 31, 7, class_indices) + rng.normal(0, 0.1, 1000)
    audit = make_audit(pd.DataFrame({"x": positions, "y": [f"kind {index}" for index in class_indices]}), trees=10)
    assert set(audit.confusion_matrix().confused_pairs.iloc[0][["actual", "predicted"]]) == {"kind 7", "kind 31"}
    (reduced, *_), (full,) = build_view(audit, "confusion_matrix").charts
    reduced_cells, full_cells = (pd.DataFrame(chart.spec["datasets"]["table0"]) for chart in (reduced, full))
    assert (reduced_cells["label"].nunique(), full_cells["label"].nunique()) == (13, 50)
    assert full_cells["count"].sum() == 800


def test_routed_rows_have_the_reported_coverage_and_accuracy(audit):
    routing, rows = audit.threshold(min_accuracy=0.8), audit.predictions()
    routed = rows[rows["is_routed"]]
    assert routing.promise == BoundStatus.GUARANTEED and routing.cut.value > routing.plain.value
    assert routing.cut.coverage.mean == pytest.approx(len(routed) / len(rows))
    assert routing.cut.accuracy.mean == pytest.approx((routed["prediction"] == routed["y"]).mean())
    assert diagnostics.to_json(audit, ["threshold"])["routing"]["value"] == routing.cut.value
    scored = audit.score(simulate_classes(200, 1, 4)).table
    assert scored["is_routed"].equals(scored.filter(like="probability of").max(axis=1) >= routing.cut.value)


def test_routing_promise_holds_on_fresh_rows():
    runs = pd.DataFrame(filter(None, (evaluate_routing_promise(seed, tree_count=40) for seed in range(6))))
    assert len(runs) >= 4 and runs["confident"].all()


def test_unreachable_accuracy_is_reported_and_scores_nothing():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.dirichlet([1, 1, 1], 600), columns=["p_a", "p_b", "p_c"]).assign(
        y=rng.choice(list("abc"), 600)
    )
    frame.loc[0] = 1.0, 0.0, 0.0, "a"  # one row meets any floor
    audit = make_audit(frame, model_scores=["p_a", "p_b", "p_c"], test_size=0)
    assert audit.threshold(min_accuracy=0.99).cut is None
    assert diagnostics.to_json(audit, ["threshold"])["routing"]["status"] == "cannot be met"
    with pytest.raises(diagnostics.InputError, match=r"min_accuracy=0\.99 cannot be met"):
        audit.score(frame)


def test_routing_rule_needs_many_classes_and_is_dropped_with_them(audit, tmp_path):
    with pytest.raises(diagnostics.InputError, match="more than two classes"):
        make_audit(make_signal_frame()).threshold(min_accuracy=0.9)
    threshold = audit.threshold(min_accuracy=0.8).cut.value
    assert audit.with_settings(event=["class 0"]).review.rule.min_accuracy is None
    diagnostics.save(audit, tmp_path / "saved")
    assert diagnostics.load(tmp_path / "saved").routing().cut.value == threshold


def test_test_set_that_breaks_the_routing_promise_is_a_finding():
    shuffled_rows = simulate_classes(500, 1, 4).assign(y=lambda frame: frame["y"].to_numpy()[::-1])
    audit = make_audit(simulate_classes(1000, 0, 4), test_file=shuffled_rows)
    audit.threshold(min_accuracy=0.75)
    audit.open_test()
    assert FindingSubject.BOUND_VIOLATION in [finding.subject for finding in audit.findings().findings]


def test_report_has_one_class_against_the_rest_only_if_that_is_chosen(audit):
    def list_reported_names():
        return [request.name for request in build_report_requests(audit, ["threshold"])]

    assert list_reported_names() == ["confusion_matrix", "routing", "top_class_reliability"]
    audit.threshold(label="class 2")
    assert {"threshold", "reliability", "gains"} < set(list_reported_names())


def test_verdict_has_macro_roc_auc_with_accuracy_beside_it(shared_audit):
    findings, scores = shared_audit.findings(), shared_audit.context.get_fold_scores()
    assert (findings.metric, findings.score.mean) == ("roc_auc", pytest.approx(scores["roc_auc"].mean()))
    assert f"{scores['accuracy'].mean():.1%}".replace(".0%", "%") in get_verdict_text(shared_audit)


def test_what_if_names_the_class_that_now_wins():
    x = np.linspace(0, 3, 300, endpoint=False)
    audit = make_audit(pd.DataFrame({"x": x, "y": np.array(["low", "middle", "high"])[x.astype(int)]}))
    row_index = int(audit.dataset.train.index.min())
    waterfall = audit.explain_row(row_index, {"x": 2.5})
    assert (waterfall.predicted_class, waterfall.edited_class) == ("low", "high")
    assert "now predicts “high”" in build_view(audit, "waterfall", row=row_index, edits=(("x", "2.5"),)).headline


def test_calibrated_class_is_not_called_quotable_when_the_model_is_miscalibrated():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.choice(list("abc"), 2000, p=[0.45, 0.45, 0.1]), "p_c": 0.1})
    frame["p_a"] = np.where(frame["y"] == "a", 0.5, 0.4)
    audit = make_audit(frame.assign(p_b=0.9 - frame["p_a"]), "y", model_scores=["p_a", "p_b", "p_c"])
    assert "miscalibrated" in [finding.code for finding in audit.findings().findings]
    assert not audit.reliability().is_miscalibrated
    assert "Quote them" not in build_view(audit, "reliability").headline
