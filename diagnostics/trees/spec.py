"""The hyperparameters of a built-in tree model."""

import math
from dataclasses import dataclass, replace

from diagnostics.data.matrix import Matrix


@dataclass(frozen=True)
class ModelSpec:
    """The hyperparameters of a decision tree or a tree ensemble.

    It has no model name, so that equivalent models share cached fits: bagging is a forest with all features.
    """

    is_ensemble: bool
    has_random_splits: bool
    tree_count: int
    bootstrap: bool
    max_features: int | float | str
    seed: int
    min_samples_leaf: int = 1
    max_depth: int | None = None
    max_samples: float | None = None
    is_class_balanced: bool = False
    criterion: str = "gini"

    def resolve_max_features(self, matrix: Matrix) -> int:
        """Return the number of model features to try per split, from 1 to all of them.

        A name or a fraction selects a number of input columns, as in scikit-learn, and the same fraction of the model
        features is tried. Otherwise a date's calendar parts would crowd the other columns out of the splits.
        """
        feature_count, column_count = max(1, len(matrix.features)), max(1, matrix.column_count)
        if isinstance(self.max_features, int):
            return min(feature_count, max(1, self.max_features))
        if isinstance(self.max_features, str):
            count_by_name = {"sqrt": math.sqrt(column_count), "log2": math.log2(column_count), "all": column_count}
            tried_column_count = count_by_name[self.max_features]
        else:
            tried_column_count = self.max_features * column_count
        return math.ceil(max(1, int(tried_column_count)) * feature_count / column_count)

    def with_resolved_max_features(self, matrix: Matrix) -> ModelSpec:
        """Return a copy in which `max_features` is an integer count."""
        return replace(self, max_features=self.resolve_max_features(matrix))

    def estimate_seconds_per_tree(self, matrix: Matrix) -> float:
        """Return a rough single-core fit time per tree, for sizing batches and for ordering and forecasting work."""
        task, row_count, max_features = matrix.task, len(matrix.y), self.resolve_max_features(matrix)
        seconds_per_value = 1.4e-9 * (1 + task.output_count / 10) if task.is_classification else 3e-9
        if self.has_random_splits:
            seconds_per_value *= 0.6
        sample_size = row_count * (self.max_samples or 1)
        depth_factor = math.pow(math.log2(sample_size + 2), 1.45)
        return 5e-5 + seconds_per_value * sample_size * depth_factor * (max_features + 1)
