import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier

from tests.helpers import make_audit, make_signal_frame


def test_leaf_size_and_pruning_curves_match_sklearn_refits():
    audit = make_audit(make_signal_frame(), model="tree")
    matrix = audit.context.matrix
    for curve, parameter, parameter_type in (
        (audit.leaf_curve(), "min_samples_leaf", int),
        (audit.pruning(), "ccp_alpha", float),
    ):
        selected_step = curve.table.iloc[curve.chosen]
        tree = DecisionTreeClassifier(random_state=0, **{parameter: parameter_type(selected_step["step"])})
        assert selected_step["cv"] == pytest.approx(
            cross_val_score(tree, matrix.x, matrix.y, cv=matrix.folds, scoring="roc_auc").mean()
        )
        assert curve.against_last.outcome == "better"


def test_learning_curve_detects_whether_more_rows_help():
    frame = make_signal_frame(3000)
    nonlinear = frame.assign(y=np.sin(2 * frame["a"]) * np.sin(2 * frame["b"]))
    assert make_audit(nonlinear).learning_curve().against_last.outcome == "worse"
    assert make_audit(frame.assign(y=frame["a"] > 0)).learning_curve().against_last.outcome == "equivalent"
