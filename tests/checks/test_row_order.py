import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedKFold

from diagnostics.checks import row_order
from tests.checks.helpers import apply_first_remedy, list_finding_codes, run_check_on_frame
from tests.helpers import make_audit, make_signal_frame


def make_autocorrelated_frame(is_regression=False):
    """Return autocorrelated features, and an autocorrelated target that is independent of the features."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1600, 7))).ewm(span=80).mean().add_prefix("x")
    state = frame.pop("x6")
    return frame.assign(y=state if is_regression else (state > 0).astype(int))


@pytest.mark.parametrize("is_regression", [False, True])
def test_autocorrelated_rows_are_critical_and_block_split_removes_the_skill(is_regression):
    finding, fixed_audit = apply_first_remedy(row_order, make_autocorrelated_frame(is_regression))
    assert (finding.severity, fixed_audit.dataset.split) == ("critical", "blocks")
    assert fixed_audit.dataset.task.to_skill_score(fixed_audit.findings().score.mean) < 0.35 < finding.cost.skill_with
    assert "row-order" not in list_finding_codes(fixed_audit, "critical", "warning")


def test_block_folds_match_unshuffled_stratified_kfold():
    frame = make_signal_frame().assign(y=np.tile([0, 0, 1], 200))
    dataset = make_audit(frame, split="blocks", test_size=0).dataset
    expected = StratifiedKFold(5).split(frame, frame["y"])
    assert [list(fold.validation) for fold in dataset.folds] == [
        list(validation_indices) for _, validation_indices in expected
    ]


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("sort_column", ["y", "c"])
def test_file_sorted_by_one_column_gives_no_finding(is_regression, sort_column):
    frame = make_signal_frame(is_regression=is_regression).round({"c": 0}).sort_values(sort_column, kind="stable")
    assert run_check_on_frame(row_order, frame) == []


def test_full_factorial_design_in_standard_order_gives_no_finding():
    frame = pd.DataFrame(itertools.product(range(4), repeat=5), columns=list("abcde"))
    assert run_check_on_frame(row_order, frame.assign(y=(frame["a"] * frame["b"] + frame["c"] > 4).astype(int))) == []


def test_file_sorted_by_a_feature_with_correlated_features_gives_no_finding():
    frame = make_signal_frame(900).assign(
        c=lambda rows: rows["a"] + rows["c"] / 4, d=lambda rows: rows["a"] + rows["d"] / 4
    )
    assert run_check_on_frame(row_order, frame.sort_values("a")) == []
