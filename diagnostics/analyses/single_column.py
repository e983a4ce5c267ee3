"""The skill of a single column as a predictor of the target, measured by cross-validated target encoding."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.tree import DecisionTreeRegressor

from diagnostics.analyses.context import AnalysisContext
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.metrics import Array
from diagnostics.tasks import Regression

# All of these are judgements.
_SAMPLE_ROW_COUNT = 4000  # bounds the run time for each column
_FOLD_COUNT = 3
_MAX_UNBINNED_VALUE_COUNT = 12  # a numeric column with more distinct values is binned
_SMALL_SAMPLE_ROW_COUNT = 400  # with fewer training rows, the bins may be smaller


class SingleColumnScorer:
    """Scores single columns against the target, on one fixed sample of the training rows and one set of folds."""

    def __init__(self, context: AnalysisContext) -> None:
        self._context = context
        rng, y = np.random.default_rng(context.settings.seed), context.matrix.y
        order = rng.permutation(len(y))
        # A cap on each class keeps every row of a rare one.
        classes = y[order] if context.task.is_classification else np.zeros(len(y))
        index_in_class = pd.Series(order).groupby(classes).cumcount().to_numpy()
        self._row_indices = order[index_in_class < _SAMPLE_ROW_COUNT // max(1, context.task.class_count)]
        group_ids = context.dataset.group_ids
        self._fold_indices = rng.permutation(group_ids.max() + 1)[group_ids[self._row_indices]] % _FOLD_COUNT
        # A regression target is replaced by its ranks, so that a few outliers do not dominate the score.
        self._y = y[self._row_indices] if context.task.is_classification else rankdata(y[self._row_indices])
        targets = context.task.to_target_outputs(self._y)
        self._target_mean, self._target_std = targets.mean(axis=0), targets.std() or 1
        self._standardized_targets = (targets - self._target_mean) / self._target_std

    def compute_skill(self, values: Array, is_categorical: bool = False) -> float:
        """Return the cross-validated skill score of predicting each row by the mean target of its value or bin.

        `values` holds one encoded column for all training rows.
        """
        values = values[self._row_indices]
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        predictions = np.empty_like(self._standardized_targets)
        for fold_index in range(_FOLD_COUNT):
            is_train, is_validation = self._fold_indices != fold_index, self._fold_indices == fold_index
            bins = (
                codes
                if is_categorical or codes.max() < _MAX_UNBINNED_VALUE_COUNT
                else self._bin_with_tree(values, is_train)
            )
            row_counts = np.bincount(bins[is_train], minlength=bins.max() + 1)
            target_sums = np.column_stack(
                [
                    np.bincount(bins[is_train], target[is_train], len(row_counts))
                    for target in self._standardized_targets.T
                ]
            )
            bin_means = target_sums / np.maximum(row_counts, 1)[:, None]
            predictions[is_validation] = bin_means[bins[is_validation]]
        predictions = predictions * self._target_std + self._target_mean
        task = self._context.task if self._context.task.is_classification else Regression()  # ranks have no deviance
        return float(task.to_skill_score(task.compute_scores(self._y, predictions)[task.skill_metric]))

    def _bin_with_tree(self, values: Array, is_train: Array) -> Array:
        """Bin `values` with a regression tree fitted on the `is_train` rows, and return every row's leaf index."""
        min_leaf_size = 2 if is_train.sum() < _SMALL_SAMPLE_ROW_COUNT else 4
        tree = DecisionTreeRegressor(max_leaf_nodes=32, min_samples_leaf=min_leaf_size, random_state=0)
        column = values[:, None].astype(np.float32)
        return np.asarray(tree.fit(column[is_train], self._standardized_targets[is_train]).apply(column))


def compute_single_column_skills(context: AnalysisContext) -> dict[str, float]:
    """Return each feature's skill score as the only predictor, keyed by feature name, in descending order.

    The time column is omitted: it is known at prediction time, and its skill on shuffled rows would not carry forward.
    """
    scorer, dataset = SingleColumnScorer(context), context.dataset
    skills = {
        feature.name: scorer.compute_skill(codes, feature.kind == ColumnKind.CATEGORY)
        for feature, codes in zip(dataset.features, dataset.column_codes.T, strict=True)
        if feature.name != context.settings.time
    }
    return dict(sorted(skills.items(), key=lambda item: -item[1]))
