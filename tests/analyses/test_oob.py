import numpy as np
import pandas as pd
import pytest

import diagnostics
from benchmarks import fault_injection
from diagnostics.analyses.oob import OobAnswer
from diagnostics.data.splits import SplitKind
from tests.analyses.helpers import get_headline, make_random_label_frame
from tests.helpers import get_model_score, make_audit, make_signal_frame


def test_oob_agrees_with_cv_on_independent_rows_and_disagrees_on_duplicates():
    clean = make_audit(make_signal_frame(), trees=150)
    assert {verdict["answer"] for verdict in diagnostics.to_json(clean, ["oob"])["oob_verdicts"]} == {"agree"}
    sufficient_tree_count = clean.oob().verdicts[0].enough_trees
    assert sufficient_tree_count <= 150
    assert f"Quote either; {sufficient_tree_count} trees are enough" in get_headline(clean, "oob")
    duplicated = make_audit(
        fault_injection.inject_duplicate_rows(make_signal_frame(), np.random.default_rng(0), 1.0), "y", trees=100
    )
    verdict = duplicated.oob().verdicts[0]
    assert verdict.answer == OobAnswer.DISAGREES and "duplicates" in verdict.cause
    assert ("disagrees" in get_headline(duplicated, "oob"), "duplicates" in get_headline(duplicated, "oob")) == (
        True,
        True,
    )
    four_tree_audit = make_audit(make_signal_frame(), trees=4)
    assert four_tree_audit.oob().verdicts[0].enough_trees is None
    assert "more than 4 trees are needed" in get_headline(four_tree_audit, "oob")


def test_random_labels_score_near_half_auc_with_default_settings():
    audit = diagnostics.audit(make_random_label_frame(1000), "y")
    assert audit.context.start_oob().result().scores_by_tree_count["roc_auc"][-1] == pytest.approx(0.5, abs=0.05)
    assert audit.context.start_cv().result().scores["roc_auc"].mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced"},
        {"trees": 3},
        {"max_samples": 0.1},
        {"min_samples_leaf": 50},
        {"max_depth": 1},
        {"model": "extra-trees", "extra_trees_bootstrap": True, "class_weight": "balanced"},
    ],
    ids=str,
)
def test_random_labels_never_score_clearly_above_half_auc(options):
    context = make_audit(make_random_label_frame(2000, 0.1), **options).context
    oob = context.start_oob().result()
    assert oob.scores_by_tree_count["roc_auc"][-1] < 0.56
    assert context.start_cv().result().scores["roc_auc"].mean() < 0.56
    assert (oob.vote_counts[context.matrix.y == 1] > 0).mean() > 0.6


def test_rows_without_oob_votes_fall_back_to_fold_predictions():
    audit = make_audit(make_signal_frame(), trees=2)
    oob, verdict = audit.context.start_oob().result(), audit.oob().verdicts[0]
    assert verdict.rows_without_votes == np.isnan(oob.predictions).sum() == pytest.approx(480 * 0.632**2, rel=0.15)
    assert (audit.runner.get_result("held_out").rows["source"] == "fold").sum() == verdict.rows_without_votes


def test_duplicates_inflate_oob_so_held_out_predictions_use_folds():
    audit = make_audit(pd.concat([make_random_label_frame(300)] * 3), trees=40)
    verdict = audit.oob().verdicts[0]
    assert (verdict.answer, audit.dataset.split) == (OobAnswer.DISAGREES, SplitKind.DUPLICATES)
    assert (verdict.oob > 0.95, verdict.cv < 0.6) == (True, True)
    assert not get_model_score(audit.oob().scores, "forest", "roc_auc", "agrees")
    assert set(audit.runner.get_result("held_out").rows["source"]) == {"fold"}


def test_extra_trees_has_oob_score_only_with_bootstrap():
    audit = make_audit(make_signal_frame(200), trees=10)
    assert set(audit.oob().scores["model"]) == {"forest", "bagging"}
    assert "extra-trees" in set(audit.with_settings(extra_trees_bootstrap=True).oob().scores["model"])
