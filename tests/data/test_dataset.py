"""Splits, excluded rows and columns, task inference and input validation, as seen in an audit's Dataset."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedKFold, train_test_split

from diagnostics import InputError
from diagnostics.data.samples import CHURN_DRIVERS, SAMPLES, churn
from diagnostics.data.splits import SplitKind
from tests.helpers import make_audit, make_fares_frame, make_signal_frame


def list_split_indices(dataset):
    """Return the (training, held-out) table indices of the test split and of every fold."""
    index = dataset.train.index
    return [
        (index, dataset.test.index),
        *((index[train], index[validation]) for train, validation in dataset.matrix.folds),
    ]


def test_random_split_matches_sklearn():
    frame = make_signal_frame()
    dataset = make_audit(frame, split="random").dataset
    train, test = train_test_split(frame, test_size=0.2, stratify=frame["y"], random_state=42)
    assert (list(dataset.train.index), list(dataset.test.index)) == (list(train.index), list(test.index))
    folds = StratifiedKFold(5, shuffle=True, random_state=42).split(train, train["y"])
    assert [list(validation) for _, validation in folds] == [list(fold.validation) for fold in dataset.matrix.folds]


def test_duplicates_with_distinct_identifiers_stay_on_one_side_of_each_split():
    frame = pd.concat([make_signal_frame(300)] * 2, ignore_index=True)
    dataset = make_audit(frame.assign(key=range(600)), "y").dataset
    assert dataset.split == SplitKind.DUPLICATES
    assert all(not set(train % 300) & set(held_out % 300) for train, held_out in list_split_indices(dataset))
    assert len(dataset.test) == pytest.approx(120, abs=4)
    assert np.ptp([dataset.matrix.y[fold.validation].mean() for fold in dataset.matrix.folds]) < 0.05


def test_rows_equal_by_chance_are_not_duplicates():
    assert (
        make_audit(pd.DataFrame(np.random.default_rng(0).integers(0, 2, (400, 4))), "3").dataset.split
        == SplitKind.SHUFFLED
    )


def test_groups_stay_on_one_side_of_each_split():
    frame = make_signal_frame().assign(g=np.arange(600) % 40)
    dataset = make_audit(frame, "y", group="g").dataset
    assert all(not set(train % 40) & set(held_out % 40) for train, held_out in list_split_indices(dataset))
    assert "g" not in dataset.feature_names


def test_time_splits_run_forward_and_keep_equal_dates_together():
    frame = make_signal_frame().assign(t=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(600) * 7 % 50, "D"))
    dataset = make_audit(frame, "y", time="t").dataset
    assert all(frame["t"][train].max() < frame["t"][held_out].min() for train, held_out in list_split_indices(dataset))
    assert frame["t"][dataset.test.index].max() == frame["t"].max()
    assert (dataset.matrix.compute_row_fold_indices() < 0).sum() == len(dataset.matrix.folds[0].train)


def test_identifier_text_and_constant_columns_are_excluded_unless_kept():
    rng = np.random.default_rng(1)
    frame = make_signal_frame().assign(
        serial=rng.permutation(600),
        code=[f"K{i}" for i in range(600)],
        remark=[f"the customer said {i} things" for i in range(600)],
        same=1,
        salary=rng.lognormal(11, 0.5, 600).round(),
        epoch=1_700_000_000 + np.arange(600),
        paid=rng.random(600),
    )
    expected = {"serial": "identifier", "code": "identifier", "remark": "free text", "same": "constant"}
    assert make_audit(frame, "y").dataset.excluded_columns == expected
    assert {"serial", "remark"} <= set(make_audit(frame, "y", keep=["serial", "remark"]).dataset.feature_names)


def test_rows_with_missing_target_are_dropped_and_reported():
    frame = make_signal_frame().astype({"y": float})
    frame.loc[:6, "y"] = np.nan
    dataset = make_audit(frame).dataset
    assert len(dataset.train) + len(dataset.test) == 593
    assert "Left out 7 rows with no target." in dataset.notes


def test_row_sampling_is_reported_in_notes():
    dataset = make_audit(make_signal_frame(), sample_rows=200).dataset
    assert len(dataset.train) == 160
    assert "sample of 200 of the 600 rows" in dataset.notes[0]


def test_default_metric_and_positive_class_are_inferred_for_samples():
    datasets = [make_audit(sample.make(), sample.target).dataset for sample in SAMPLES[:4]]
    assert [dataset.task.default_metric for dataset in datasets] == ["roc_auc", "roc_auc", "roc_auc", "r2"]
    assert [dataset.classes[1] for dataset in datasets[:2]] == ["yes", "malignant"]


def test_churn_sample_has_documented_rate_and_important_features():
    frame = churn()
    assert (frame["churned"] == "yes").mean() == pytest.approx(0.08, abs=0.01)
    assert set(make_audit(frame, trees=40).importance().table_without_probes["feature"][:5]) == set(CHURN_DRIVERS)


@pytest.mark.parametrize(
    ("frame", "settings", "option", "message"),
    [
        (make_signal_frame().assign(y=1), {}, None, "only one class.*Pick another"),
        (
            make_signal_frame().assign(y=["rare"] * 3 + ["a"] * 597),
            {},
            "event",
            "“rare” has 3 rows, fewer than the 5 folds. Merge labels.*--event.*--drop-rows",
        ),
        (make_signal_frame(10), {}, "folds", "Too few rows.*Add rows"),
        (make_signal_frame()[["y"]], {}, "separator", "nothing to learn from"),
        (make_signal_frame()[["y"]].assign(k=range(600), c=1), {}, None, "No usable column.*--keep"),
        (make_signal_frame(), {"exclude": ["A"]}, None, "no column “A”. Did you mean “a”"),
        (make_signal_frame(), {"positive": "7"}, None, "no class “7”"),
        (make_signal_frame(), {"metric": "r2"}, None, "does not suit"),
        (make_signal_frame(), {"folds": 1}, "folds", "folds must be"),
        (make_signal_frame().assign(g=np.arange(600) % 3), {"group": "g"}, "folds", "Too few separate groups"),
        (make_signal_frame().assign(t=np.arange(600) % 3), {"time": "t"}, "folds", "too few distinct values"),
        (make_signal_frame().assign(y=list("ab") * 300), {"task": "regression"}, None, "Regression needs numbers"),
        (make_signal_frame().assign(y=[np.inf, *range(599)]), {}, "missing", "infinite"),
        (make_signal_frame(), {"task": "classification", "target": "a"}, None, "limit of 100 classes"),
    ],
)
def test_invalid_input_raises_error_naming_cause(frame, settings, option, message):
    with pytest.raises(InputError, match=message) as error_info:
        make_audit(frame, **{"target": "y"} | settings)
    assert error_info.value.option == option


def test_duplicates_with_distinct_timestamps_are_detected():
    frame = pd.concat([make_signal_frame(300)] * 2, ignore_index=True)
    timestamps = pd.date_range("2024-01-01", periods=600, freq="min")
    assert make_audit(frame.assign(at=timestamps), "y").dataset.split == SplitKind.DUPLICATES


def test_sorted_measurement_is_not_an_identifier():
    sorted_pay = np.sort(np.random.default_rng(0).integers(30_000, 90_000, 600))
    assert make_audit(make_signal_frame().assign(pay=sorted_pay), "y").dataset.excluded_columns == {}


def test_mostly_zero_regression_target_is_stratified():
    y = np.where(np.arange(400) < 12, np.arange(400) + 0.5, 0)
    matrix = make_audit(make_signal_frame(400).assign(y=y)).dataset.matrix
    assert all(matrix.y[fold.validation].any() for fold in matrix.folds)


def test_excluding_a_column_preserves_most_test_rows():
    frame = pd.concat([make_signal_frame(), make_signal_frame()[:40].assign(d=0.5)], ignore_index=True)
    before, after = (make_audit(frame, exclude=names).dataset for names in ([], ["d"]))
    assert (before.split, after.split) == (SplitKind.SHUFFLED, SplitKind.DUPLICATES)
    assert len(before.test.index.intersection(after.test.index)) > 0.85 * len(before.test)


@pytest.mark.parametrize("dropped_columns", [[], ["bags"]])
@pytest.mark.parametrize("is_classification", [False, True])
def test_independent_low_cardinality_rows_are_not_duplicates(is_classification, dropped_columns):
    frame = make_fares_frame().drop(columns=dropped_columns)
    assert (
        make_audit(frame.assign(y=frame["y"] > 205) if is_classification else frame).dataset.split == SplitKind.SHUFFLED
    )


@pytest.mark.parametrize(
    ("row_count_by_value", "task"),
    [
        ({1: 70, 2: 76, 3: 17, 5: 13, 6: 9, 7: 29}, "classification"),
        ({1: 400, 2: 70, 3: 40}, "classification"),
        ({1: 500, 2: 60, 3: 8, 4: 30, 5: 55}, "classification"),
        ({0: 480, 1: 240, 2: 60, 3: 12, 4: 2}, "regression"),
        ({3: 12, 4: 40, 5: 190, 6: 230, 7: 90, 8: 20}, "regression"),
        ({0: 200, 1: 30, 2: 70, 3: 60, 4: 30, 5: 12, 6: 4}, "regression"),
    ],
)
def test_integer_target_task_is_inferred_from_distribution_and_reported(row_count_by_value, task):
    y = np.repeat(list(row_count_by_value), list(row_count_by_value.values()))
    audit = make_audit(make_signal_frame(len(y)).assign(y=y))
    assert (audit.dataset.task.name, "set the task to" in audit.dataset.notes[0]) == (task, True)
    assert audit.dataset.notes[1:] == audit.with_settings(task=task).dataset.notes


def test_single_class_time_block_is_merged_with_next():
    frame = make_signal_frame().assign(t=np.arange(600) / 7)
    frame.loc[150:250, "y"] = 0
    dataset = make_audit(frame, "y", time="t").dataset
    assert (len(dataset.folds), "which leaves 4 folds" in dataset.notes[-1]) == (4, True)
    assert all(train.max() < held_out.min() for train, held_out in list_split_indices(dataset))


def test_empty_test_set_caused_by_large_groups_is_reported():
    dataset = make_audit(make_signal_frame().assign(g=np.arange(600) % 2), "y", group="g", folds=2).dataset
    assert (len(dataset.test), dataset.notes[-1].startswith("There is no test set")) == (0, True)


@pytest.mark.parametrize("test_targets", [1, np.arange(120) + 0.5, 2])
def test_time_split_training_matrix_is_independent_of_test_targets(test_targets):
    frame = make_signal_frame().assign(t=np.arange(600) / 7, y=lambda rows: rows["y"].astype(float))
    before = make_audit(frame, "y").with_settings(time="t").dataset
    frame.loc[480:, "y"] = test_targets
    after = make_audit(frame, "y", time="t").dataset
    assert (after.classes, after.matrix.digest) == (before.classes, before.matrix.digest)


def test_test_rows_duplicating_training_rows_are_dropped_without_changing_training_set():
    frame = make_signal_frame()
    before = make_audit(frame).dataset
    positives = [rows.index[rows["y"] == 1][:20] for rows in (before.test, before.train)]
    frame.loc[positives[0]] = frame.loc[positives[1]].to_numpy()
    after = make_audit(frame).dataset
    assert (after.matrix.digest, len(after.test)) == (before.matrix.digest, len(before.test) - 20)
