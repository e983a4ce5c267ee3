"""User-supplied test sets: a test file, or a column that marks the test rows."""

import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import diagnostics
from diagnostics import InputError
from diagnostics.core.derivation import derive_with_test_file
from diagnostics.data.samples import churn
from diagnostics.data.second_file import NewRows
from tests.helpers import make_audit, make_signal_frame

TRAIN_FRAME, TEST_FRAME = make_signal_frame(), make_signal_frame(200, 1)


def compute_test_score(audit):
    """Open the test set, and return the audited model's score on it."""
    audit.open_test()
    return audit.ask("test_scores").scores[0].test.mean


def test_user_test_set_score_matches_sklearn_fit_on_all_training_rows():
    forest = RandomForestClassifier(20, random_state=0).fit(TRAIN_FRAME[list("abcd")], TRAIN_FRAME["y"])
    expected = roc_auc_score(TEST_FRAME["y"], forest.predict_proba(TEST_FRAME[list("abcd")])[:, 1])
    combined = pd.concat([TRAIN_FRAME.assign(part="train", is_train=1), TEST_FRAME.assign(part="Test", is_train=0)])
    assert compute_test_score(make_audit(TRAIN_FRAME, test_file=TEST_FRAME)) == pytest.approx(expected)
    assert compute_test_score(make_audit(combined, "y", test_column="part", exclude="is_train")) == pytest.approx(
        expected
    )
    assert compute_test_score(make_audit(combined, "y", test_column="is_train", exclude="part")) == pytest.approx(
        expected
    )


def test_results_do_not_depend_on_locked_test_file_values():
    original, changed = (
        diagnostics.to_json(make_audit(TRAIN_FRAME, test_file=test, trees=3))
        for test in (TEST_FRAME, TEST_FRAME.assign(a=9.5, y=1 - TEST_FRAME["y"]))
    )
    for document in (original, changed):
        del document["data"]["test_file"]
    assert original == changed


def test_test_file_is_aligned_with_training_columns_and_labels(tmp_path):
    train_frame, test_frame = churn(800), churn(400, 1)
    reformatted = test_frame.assign(
        contract=test_frame["contract"].str.upper(), churned=test_frame["churned"].str.title()
    ).drop(columns="customer_id")
    reformatted.iloc[:, ::-1].rename(columns=str.upper).to_csv(
        tmp_path / "later.csv", sep=";", decimal=",", index=False
    )
    assert compute_test_score(make_audit(train_frame, test_file=tmp_path / "later.csv")) == compute_test_score(
        make_audit(train_frame, test_file=test_frame)
    )


def test_replacing_test_file_locks_test_set_and_logs_change():
    audit = make_audit(TRAIN_FRAME, test_file=TEST_FRAME)
    audit.open_test()
    changed = derive_with_test_file(audit, NewRows(make_signal_frame(200, 2), "other"))
    assert not changed.is_test_set_open and changed.changes_after_test_opened == ["the test file"]


@pytest.mark.parametrize("column", ["a", "y"])
def test_test_file_with_missing_column_raises_error_naming_it(column):
    with pytest.raises(InputError, match=f"lacks “{column}”") as error_info:
        make_audit(TRAIN_FRAME, test_file=TEST_FRAME.drop(columns=column))
    assert error_info.value.option == "test_column"
