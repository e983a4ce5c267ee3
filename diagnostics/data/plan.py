"""The Plan: every decision about a table under one audit's settings.

A Plan is saved with the audit and never recomputed, so a change to a heuristic cannot change a saved audit's splits.
"""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from diagnostics.data.column_roles import ExclusionReason
from diagnostics.data.deviance import select_leaf_size
from diagnostics.data.encoding import Feature
from diagnostics.data.estimator_metadata import EstimatorMetadata
from diagnostics.data.score_columns import ScoreColumns
from diagnostics.data.splits import Fold, SplitKind
from diagnostics.data.target_scale import TargetScale
from diagnostics.metrics import Array, OutputKind
from diagnostics.tasks import Classification, Regression, Task


def _is_valid_fold(fold: Fold, row_count: int) -> bool:
    """Return whether both index arrays of `fold` are non-empty and within `row_count`, and no index repeats."""
    for indices in fold:
        if not (len(indices) and indices.dtype.kind in "iu" and indices.min() >= 0 and indices.max() < row_count):
            return False
    return bool(np.bincount(np.concatenate(fold).astype(np.int64)).max() == 1)


@dataclass(frozen=True, eq=False)
class Plan:
    """The classes, features, train/test split and folds of an audit."""

    classes: tuple[str, ...]  # empty for regression
    positive_index: int  # the class that a threshold flags unless another is chosen
    scale: TargetScale
    features: tuple[Feature, ...]
    unusable_columns: dict[str, ExclusionReason]  # identifiers, free text and constants, even if in `keep`
    excluded_columns: dict[str, ExclusionReason]
    split: SplitKind

    # The training rows, by position in the table. The rest of this block is in their order.
    train_indices: Array
    y: Array  # with an exposure, the rate, as is test_y
    folds: tuple[Fold, ...]
    strata: Array | None
    split_group_ids: Array | None  # shared by the rows that every split keeps on one side
    duplicate_ids: Array | None  # shared by duplicate rows, whether or not the splits respect them

    test_indices: Array
    test_y: Array
    test_group_ids: Array

    # Counts of excluded rows.
    near_duplicate_count: int = 0
    unscorable_test_row_count: int = 0
    unscorable_labels: tuple[str, ...] = ()  # the target labels of the unscorable test rows

    # For a user-supplied test set.
    test_file_digest: str = ""  # empty without a test file
    overlap_row_count: int = 0  # duplicates of training rows; excluded unless split="random"
    group_overlap_row_count: int = 0  # rows whose group has training rows; excluded

    # The user's model, if any.
    score_columns: ScoreColumns | None = None
    estimator: EstimatorMetadata | None = None
    challengers: dict[str, ScoreColumns] = field(default_factory=dict)  # by model name

    default_metric: str | None = None  # set if the release that saved the audit had another default than the task's
    deviance_power: float | None = None  # set for a regression that is judged by a Tweedie deviance

    def __post_init__(self) -> None:
        """Validate the targets and folds. A Plan may come from a file, and the compiled code checks no bounds."""
        for indices, y in ((self.train_indices, self.y), (self.test_indices, self.test_y)):
            is_valid = np.isin(y, np.arange(len(self.classes))) if self.classes else np.isfinite(y)
            if len(y) != len(indices) or not is_valid.all():
                raise ValueError(f"y and test_y need one valid target per row; got {len(y)} for {len(indices)} rows")
        if not self.folds or not all(_is_valid_fold(fold, len(self.y)) for fold in self.folds):
            raise ValueError(f"folds need non-empty, disjoint train and validation indices below {len(self.y)}")

    @property
    def task(self) -> Task:
        return Classification(len(self.classes)) if self.classes else Regression(self.deviance_power)

    @property
    def positive_label(self) -> str | None:
        """The label of the class at `positive_index`, or None for regression."""
        return self.classes[self.positive_index] if self.classes else None

    @property
    def default_leaf_size(self) -> int:
        """The default min_samples_leaf of the built-in tree models."""
        return select_leaf_size(self.y) if self.deviance_power else 1

    @property
    def has_user_model(self) -> bool:
        return bool(self.score_columns or self.estimator)

    @property
    def is_ranking_only(self) -> bool:
        """Whether the user's model outputs rankings or labels rather than probabilities."""
        return bool(
            (self.score_columns and self.score_columns.ranking) or (self.estimator and self.estimator.is_ranking_only)
        )

    @property
    def output_kind(self) -> OutputKind:
        """The kind of the audited model's output. A multiclass estimator without probabilities outputs labels."""
        if not self.is_ranking_only:
            return OutputKind.VALUES
        has_label_column = self.score_columns and self.score_columns.class_codes
        has_labels = has_label_column or (self.estimator and self.estimator.is_label_only)
        return OutputKind.LABELS if has_labels or len(self.classes) > 2 else OutputKind.RANKING

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def test_set_digest(self) -> str:
        """A hash of the test row indices and the test file, which identifies the test set in the holdout log."""
        index_bytes = np.sort(self.test_indices.astype(np.int64)).tobytes()
        return hashlib.sha256(index_bytes + self.test_file_digest.encode()).hexdigest()[:16]
