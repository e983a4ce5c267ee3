import pytest

from tests.helpers import make_audit, make_signal_frame


@pytest.mark.parametrize("is_regression", [False, True])
def test_tree_is_less_stable_than_forest(is_regression):
    result = make_audit(make_signal_frame(is_regression=is_regression)).stability()
    tree, forest = result.prediction_changes.groupby("model", sort=False)["change"].mean()
    assert tree > 1.3 * forest
    assert result.root_splits["feature"][0] == "a"


def test_stability_uses_more_folds_when_folds_are_small():
    audits = (make_audit(make_signal_frame(row_count), trees=5) for row_count in (200, 2000, 4000))
    assert [audit.stability().row_count for audit in audits] == [160, 640, 640]
