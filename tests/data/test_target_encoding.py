"""Target encoding against scikit-learn's TargetEncoder, and its guarantees against leaks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import PredefinedSplit
from sklearn.preprocessing import TargetEncoder

from diagnostics.data.matrix import ALL_ROWS
from diagnostics.data.target_encoding import build_encoder_targets
from diagnostics.tasks import Classification
from tests.helpers import make_audit, make_orders_frame


@pytest.mark.parametrize("class_count", [0, 2, 4])
def test_each_fold_is_encoded_as_scikit_learn_encodes_it(class_count):
    frame = make_orders_frame(500, class_count=class_count)[["shop", "agent", "y"]]
    frame.loc[::9, "shop"] = None
    dataset = make_audit(frame, split="random").dataset
    matrix, labels = dataset.matrix, dataset.train[["shop", "agent"]].astype(object)
    y = matrix.scale.transform(matrix.y)
    for fold_index, (train, validation) in enumerate(matrix.folds):
        inner_folds = PredefinedSplit(matrix.cross_fitting.fold_ids[train])
        encoder = TargetEncoder(target_type="auto" if class_count else "continuous", cv=inner_folds)
        x = matrix.encode_fold(fold_index).x
        np.testing.assert_allclose(x[train], encoder.fit_transform(labels.iloc[train], y[train]), rtol=1e-6)
        np.testing.assert_allclose(x[validation], encoder.transform(labels.iloc[validation]), rtol=1e-6)


def find_rows_moved_by_targets(matrix, changed_rows, fold_index=ALL_ROWS):
    """Return a mask of the rows whose encoding changes when the binary targets of `changed_rows` are flipped."""
    flipped = replace(matrix, y=np.where(changed_rows, 1 - matrix.y, matrix.y))
    before, after = (np.nan_to_num(version.encode_fold(fold_index).x) for version in (matrix, flipped))
    return (before != after).any(axis=1)


def test_validation_targets_reach_no_encoding():
    matrix = make_audit(make_orders_frame(400)).dataset.matrix
    assert not find_rows_moved_by_targets(matrix, matrix.compute_row_fold_indices() == 2, fold_index=2).any()


@pytest.mark.parametrize("settings", [{}, {"time": "placed"}])
def test_a_group_is_never_encoded_from_its_own_targets(settings):
    frame = make_orders_frame(600)
    dataset = make_audit(frame.assign(visit=np.arange(600) // 6), "y", group="visit", **settings).dataset
    is_in_group = (dataset.train["visit"] == dataset.train["visit"].iloc[100]).to_numpy()
    is_moved = find_rows_moved_by_targets(dataset.matrix, is_in_group)
    assert is_moved.any() and not is_moved[is_in_group].any()


def test_time_split_encodes_from_the_past_only():
    dataset = make_audit(make_orders_frame(600), time="placed").dataset
    dates = dataset.train["placed"]
    is_moved = find_rows_moved_by_targets(dataset.matrix, (dates >= dates.median()).to_numpy())
    assert is_moved.any() and dates[is_moved].min() > dates[dates >= dates.median()].min()


@pytest.mark.parametrize(
    ("labels", "settings", "is_encoded"),
    [
        (list("abcdefghij"), {}, False),
        (list("abcdefghijk"), {}, True),
        (list("abcdefghijk"), {"feature_encoding": "ordinal"}, False),
        (list("abcdefghijk"), {"orders": {"c": list("kjihgfedcba")}}, False),
        ([f"{5 * index}-{5 * index + 4}" for index in range(15)], {}, False),
        ([str(10_000 + 7 * index) for index in range(15)], {"kinds": {"c": "category"}}, True),
    ],
)
def test_only_unordered_categories_of_over_ten_labels_are_encoded(labels, settings, is_encoded):
    frame = pd.DataFrame({"c": np.resize(labels, 300), "y": np.random.default_rng(0).integers(0, 2, 300)})
    assert make_audit(frame, **settings).dataset.features[0].is_target_encoded == is_encoded


def test_width_is_bounded_and_every_class_has_its_own_pattern():
    targets = build_encoder_targets(Classification(100), np.arange(100))
    assert targets.shape == (100, 12) and len(np.unique(targets, axis=0)) == 100


def test_many_label_noise_scores_as_noise_in_cv_oob_and_the_probe_test():
    cv_scores, oob_scores, pass_count = [], [], 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(
            {"c": [f"L{label}" for label in rng.integers(0, 400, 2000)], "y": rng.integers(0, 2, 2000)}
        )
        audit = make_audit(frame, split="random")
        cv_scores.append(audit.context.get_fold_scores()["roc_auc"].mean())
        oob_scores.append(audit.context.start_oob().result().scores_by_tree_count["roc_auc"][-1])
        pass_count += audit.importance().get_feature_row("c")["beats_noise"]
    assert [np.mean(cv_scores), np.mean(oob_scores)] == pytest.approx([0.5, 0.5], abs=0.03)
    assert pass_count == 0
