import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

from tests.helpers import make_audit, make_signal_frame


def test_tuning_scores_match_sklearn_oob_and_best_candidate_can_be_applied():
    audit = make_audit(make_signal_frame(), trees=40)
    result, matrix = audit.tuning(), audit.context.matrix
    best = result.cells.loc[result.best]
    forest = RandomForestClassifier(
        40, random_state=0, oob_score=True, max_features=best["max_features"], min_samples_leaf=best["min_samples_leaf"]
    )
    oob = forest.fit(matrix.x, matrix.y).oob_decision_function_[:, 1:]
    assert best["score"] == pytest.approx(matrix.task.compute_scores(matrix.y, oob)["roc_auc"])
    assert best["nodes"] == sum(tree.tree_.node_count for tree in forest.estimators_)
    assert audit.with_settings(**result.settings_of(result.best)).settings.tuned


def test_tuning_uses_cv_when_oob_is_biased():
    noise = make_signal_frame(100).assign(y=np.arange(100) % 2)
    result = make_audit(pd.concat([noise] * 3), trees=8).tuning()
    assert result.oob_skip_reason == "they have duplicates"
    assert result.cells["score"].max() < 0.75
