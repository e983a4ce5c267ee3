import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import diagnostics
from diagnostics.analyses.uncertainty import ComparisonOutcome
from diagnostics.data.column_roles import ExclusionReason
from diagnostics.exports.provenance import list_general_cautions
from diagnostics.exports.report import render_audit_report
from tests.helpers import forbid_fits, get_findings_by_code, make_audit, make_signal_frame


def make_scored_frame(row_count=2000):
    """Return a binary table with the scores of a model that lacks column b, of the true model, and of a worse one."""
    frame = make_signal_frame(row_count)
    return frame.assign(
        old=expit(1.5 * frame["a"] - 0.5), new=expit(1.5 * frame["a"] + frame["b"] - 0.5), weak=expit(frame["b"])
    )


def make_challenged_audit(frame, challengers=("new",), **settings):
    return make_audit(frame, "y", model_scores="old", challenger_scores=challengers, **settings)


def build_challengers_view(audit):
    return audit.runner.build_view(audit.runner.build_request("challengers"))


@pytest.mark.parametrize("weight", [None, "w"])
def test_paired_differences_match_scikit_learn_on_both_sets(weight):
    frame = make_scored_frame()[["y", "old", "new", "weak"]].assign(w=np.random.default_rng(0).lognormal(size=2000))
    audit = make_challenged_audit(frame, ["weak", "new"], weight=weight)
    audit.open_test()
    for challenger in audit.challengers().challengers:
        for score, rows in ((challenger.score, audit.dataset.train), (challenger.test, audit.dataset.test)):
            challenger_auc, audited_auc = (
                metrics.roc_auc_score(rows["y"], rows[name], sample_weight=rows[weight] if weight else None)
                for name in (challenger.model.removeprefix("challenger:"), "old")
            )
            assert score.difference.difference == pytest.approx(challenger_auc - audited_auc)
    assert audit.challengers().leader.model == "challenger:new"


def test_interval_has_the_width_of_the_differences_between_samples():
    def compare_on_sample(sample):
        return metrics.roc_auc_score(sample["y"], sample["new"]) - metrics.roc_auc_score(sample["y"], sample["old"])

    population = make_scored_frame(100_000)[["y", "old", "new"]]
    spread = np.std([compare_on_sample(population[start : start + 1000]) for start in range(0, 100_000, 1000)])
    difference = make_challenged_audit(population[:1000], test_size=0).challengers().leader.score.difference
    assert difference.high - difference.low == pytest.approx(2 * 1.96 * spread, rel=0.25)


def test_challenger_of_an_estimator_is_compared_fold_by_fold_and_is_not_its_input():
    frame = make_scored_frame()[["a", "y", "new"]]
    audit = make_audit(frame, "y", estimator=LogisticRegression(), challenger_scores="new")
    train, folds = audit.dataset.train, audit.dataset.folds
    audited_scores = cross_val_score(LogisticRegression(), train[["a"]], train["y"], cv=folds, scoring="roc_auc")
    scores = [metrics.roc_auc_score(train["y"].iloc[rows], train["new"].iloc[rows]) for _, rows in folds]
    assert audit.challengers().leader.score.difference.difference == pytest.approx(np.mean(scores - audited_scores))


def test_clearly_better_challenger_leads_every_output_and_survives_saving(tmp_path, monkeypatch):
    audit = make_challenged_audit(make_scored_frame().drop(columns="weak"))
    document, view = diagnostics.to_json(audit), build_challengers_view(audit)
    for key in ("models", "differences", "model_sizes", "challengers"):
        assert "challenger:new" in [row["model"] for row in document[key]]
    assert audit.models().get_difference("challenger:new") == audit.challengers().leader.score.difference
    assert view.headline.startswith("Switch to “new”, if it had not seen these rows.")
    assert view.action == get_findings_by_code(audit)["better-model"].remedy
    switched = audit.with_settings(**view.action.changes)
    assert build_challengers_view(switched).headline.startswith("Keep your model: the challenger is clearly worse.")
    diagnostics.save(audit, tmp_path / "saved")
    forbid_fits(monkeypatch)
    assert render_audit_report(diagnostics.load(tmp_path / "saved")).count("Switch to “new”") == 2


def test_challenger_that_has_seen_the_rows_is_not_recommended():
    frame = make_signal_frame(1000)
    audit = make_audit(frame.assign(new=expit(4 * frame["y"] - 2 + frame["a"])), "y", challenger_scores="new")
    assert audit.challengers().leader.is_implausible
    assert build_challengers_view(audit).headline.startswith("Do not switch yet")
    assert "challenger:new" not in [other.candidate.model for other in audit.models().list_alternatives()]


def test_test_set_that_contradicts_the_lead_stops_the_switch():
    frame = make_scored_frame(4000)[["y", "old", "new", "weak"]]
    test_rows = frame[2000:].assign(new=frame["weak"])
    audit = make_challenged_audit(frame[:2000], test_file=test_rows, exclude="weak")
    audit.open_test()
    assert build_challengers_view(audit).headline.startswith("Do not switch yet: the test set")


def test_swap_set_has_the_rows_that_only_one_model_flags():
    audit = make_challenged_audit(make_scored_frame()[["y", "old", "new"]], positive=1)
    audit.threshold(capacity=0.2)
    train, swap_set = audit.dataset.train, audit.challengers().leader.swap_set
    by_old, by_new = (set(train[name].nlargest(320).index) for name in ("old", "new"))
    groups = swap_set.table.set_index("group")
    for group, row_indices in (
        ("audited", by_old - by_new),
        ("challenger", by_new - by_old),
        ("both", by_old & by_new),
    ):
        assert tuple(groups.loc[group, ["rows", "mean"]]) == (
            len(row_indices),
            pytest.approx(train.loc[list(row_indices), "y"].mean()),
        )
    assert set(swap_set.rows["row"] - 1) == by_old ^ by_new


def test_labels_from_the_same_scores_are_equivalent_to_them():
    frame = make_scored_frame()[["y", "old"]]
    audit = make_challenged_audit(frame.assign(new=(frame["old"] > 0.3).astype(int)))
    leader = audit.challengers().leader
    assert (leader.score.metric, leader.score.difference.outcome) == ("balanced_accuracy", ComparisonOutcome.EQUIVALENT)
    assert leader.swap_set.rows.empty and audit.runner.build_view(audit.runner.build_request("models")).charts


def test_many_classes_take_a_challengers_probabilities_or_labels():
    rng = np.random.default_rng(0)
    class_indices, labels = rng.integers(3, size=900), np.array(list("abc"))
    probabilities = softmax(np.eye(3)[class_indices] + rng.normal(size=(900, 3)), axis=1)
    frame = pd.DataFrame(probabilities, columns=["p_a", "p_b", "p_c"]).assign(x=rng.normal(class_indices))
    frame = frame.assign(vendor=labels[probabilities.argmax(axis=1)], y=labels[class_indices])
    audit = make_audit(frame, "y", challenger_scores=["p_c", "p_a", "vendor", "p_b"])
    scores = {challenger.model: challenger.score for challenger in audit.challengers().challengers}
    train = audit.dataset.train
    fold_scores = [
        metrics.roc_auc_score(train["y"].iloc[rows], train[["p_a", "p_b", "p_c"]].iloc[rows], multi_class="ovr")
        for _, rows in audit.dataset.folds
    ]
    assert scores["challenger:p_c"].score.mean == pytest.approx(np.mean(fold_scores))
    assert scores["challenger:vendor"].metric == "balanced_accuracy" and build_challengers_view(audit).charts


def test_regression_challenger_is_compared_by_its_top_tenth():
    frame = make_signal_frame(1000, is_regression=True)
    audit = make_challenged_audit(
        frame.assign(old=1.5 * frame["a"], new=1.5 * frame["a"] + frame["b"])[["y", "old", "new"]]
    )
    leader, train = audit.challengers().leader, audit.dataset.train
    expected = metrics.r2_score(train["y"], train["new"]) - metrics.r2_score(train["y"], train["old"])
    assert leader.score.difference.difference == pytest.approx(expected)
    assert leader.swap_set.flagged_fraction == 0.1 and build_challengers_view(audit).charts


def test_rows_that_a_challenger_has_not_scored_are_left_out_with_a_caution():
    frame = make_scored_frame(1000)[["y", "old", "new"]]
    frame.loc[:49, "new"], frame.loc[50:99, "new"] = np.nan, -1
    audit = make_challenged_audit(frame)
    assert len(audit.dataset.train) + len(audit.dataset.test) == 900
    assert list_general_cautions(audit) == ["These results leave out the 10% of rows that a challenger has not scored."]


def test_two_models_given_as_one_get_the_remedy_that_compares_them():
    frame = make_scored_frame(300)
    with pytest.raises(diagnostics.InputError, match="scores of 2 models") as error:
        make_audit(frame, "y", model_scores=["old", "new"])
    assert list(make_audit(frame, "y", **error.value.suggested_remedy[1]).dataset.challengers) == ["challenger:new"]


@pytest.mark.parametrize("settings", [{}, {"model_scores": "old"}, {"estimator": LogisticRegression()}], ids=list)
def test_column_that_looks_like_a_models_output_is_a_feature_only_if_kept(settings):
    frame = make_scored_frame(300).drop(columns="weak").rename(columns={"new": "challenger_score"})
    audit = make_audit(frame, "y", **settings)
    assert audit.dataset.excluded_columns["challenger_score"] == ExclusionReason.MODEL_OUTPUT
    assert "challenger_score" not in audit.context.get_model().feature_columns
    assert "challenger_score" in audit.with_settings(keep=["challenger_score"]).dataset.feature_names
