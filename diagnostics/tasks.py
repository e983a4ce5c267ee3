"""Regression and classification tasks.

`y` has shape (rows,), and `predictions` has shape (..., rows, output_count), as described in metrics.py.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from diagnostics.metrics import (
    DEVIANCE_EXPLAINED,
    DEVIANCE_POWERS,
    Array,
    Metric,
    MetricInputs,
    OutputKind,
    Scores,
    TargetKind,
    select_metrics,
)
from diagnostics.weighting import Weights

_MAX_VALUES_PER_BATCH = 200_000  # keeps the metrics' temporary arrays in the processor's cache


class _BaseTask(ABC):
    """Metric computation shared by both tasks."""

    class_count: int
    deviance_power: float | None

    @property
    @abstractmethod
    def target_kind(self) -> TargetKind: ...

    @abstractmethod
    def to_point_predictions(self, predictions: Array) -> Array:
        """Return each row's predicted value or class index."""

    @property
    def metrics(self) -> list[Metric]:
        return select_metrics(self.target_kind)

    def compute_scores(self, y: Array, predictions: Array, weights: Weights = None) -> Scores:
        """Return every metric of this task, each shaped as the leading axes of `predictions`."""
        point_predictions = self.to_point_predictions(predictions)
        inputs = MetricInputs(y, predictions, point_predictions, self.class_count, weights, self.deviance_power)
        return {metric.name: metric.function(inputs) for metric in self.metrics}


@dataclass(frozen=True)
class Regression(_BaseTask):
    """A task with a continuous target and one output, the predicted value."""

    deviance_power: float | None = None  # set if the target is judged by a Tweedie deviance, not by squared error

    name = "regression"
    is_classification = False
    class_count = 0
    output_count = 1
    default_max_features: ClassVar[dict[str, str | float]] = {"forest": 1 / 3}  # other models try every feature
    squared_loss_label = "squared error"
    error_label = "mean absolute error"

    @property
    def target_kind(self) -> TargetKind:
        return TargetKind.NON_NEGATIVE if self.deviance_power else TargetKind.CONTINUOUS

    @property
    def default_metric(self) -> str:
        return next((name for name, power in DEVIANCE_POWERS.items() if power == self.deviance_power), "r2")

    @property
    def skill_metric(self) -> str:
        return DEVIANCE_EXPLAINED if self.deviance_power else "r2"

    def to_target_outputs(self, y: Array) -> Array:
        """Return the (rows, outputs) that a perfect model would predict."""
        return y[:, None]

    def to_point_predictions(self, predictions: Array) -> Array:
        """Return each row's predicted value, by dropping the output axis."""
        return predictions[..., 0]

    def compute_errors(self, y: Array, predictions: Array) -> Array:
        """Return each row's prediction minus its target."""
        return np.asarray(self.to_point_predictions(predictions) - y)

    def round_predictions(self, predictions: Array) -> Array:
        """Return `predictions` unchanged, because no regression metric depends on ties."""
        return predictions

    def to_skill_score(self, score: Array) -> Array:
        """Return the R² or D² `score` unchanged: it is already 0 for the baseline and 1 for a perfect model."""
        return score


@dataclass(frozen=True)
class Classification(_BaseTask):
    """A task whose target is a class index. Outputs are class probabilities; if binary, only that of class 1."""

    class_count: int
    decision_threshold: float | None = None  # a binary model's own threshold; None predicts class 1 above 0.5

    deviance_power = None
    name = "classification"
    is_classification = True
    default_metric = skill_metric = "roc_auc"
    default_max_features: ClassVar[dict[str, str | float]] = {"forest": "sqrt", "extra-trees": "sqrt"}
    squared_loss_label = "Brier loss"
    error_label = "error rate"

    @property
    def target_kind(self) -> TargetKind:
        return TargetKind.BINARY if self.class_count == 2 else TargetKind.MULTICLASS

    @property
    def output_count(self) -> int:
        return 1 if self.class_count == 2 else self.class_count

    def to_target_outputs(self, y: Array) -> Array:
        """One-hot encode `y` to shape (rows, output_count), which is what a perfect model would predict."""
        return np.asarray(np.eye(self.class_count)[y][:, -self.output_count :])

    def get_class_probability(self, predictions: Array, class_index: int) -> Array:
        """Return each row's predicted probability of the class `class_index`."""
        if self.class_count > 2:
            return predictions[..., class_index]
        return predictions[..., 0] if class_index == 1 else 1 - predictions[..., 0]

    def to_point_predictions(self, predictions: Array) -> Array:
        """Return each row's predicted class index: by threshold if binary, otherwise the most probable class."""
        if self.decision_threshold is not None:
            return (predictions[..., 0] >= self.decision_threshold).view(np.int8)
        if self.class_count == 2:
            return (predictions[..., 0] > 0.5).view(np.int8)
        return np.asarray(predictions.argmax(axis=-1))

    def compute_errors(self, y: Array, predictions: Array) -> Array:
        """Return 1.0 for each misclassified row and 0.0 for each correct one."""
        return np.asarray(self.to_point_predictions(predictions) != y, dtype=float)

    def round_predictions(self, predictions: Array) -> Array:
        """Round probabilities to 12 decimals, so that floating-point error does not break ties in ranking metrics."""
        return predictions.round(12)

    def to_skill_score(self, score: Array) -> Array:
        """Rescale the ROC AUC `score` so that the baseline scores 0 and a perfect model 1."""
        return np.asarray(2 * score - 1)


Task = Regression | Classification


def list_valid_metrics(task: Task, output_kind: OutputKind, default_name: str) -> list[Metric]:
    """Return the metrics of `task` that can be computed from `output_kind`, with `default_name` first if it is one."""
    return sorted(select_metrics(task.target_kind, output_kind), key=lambda metric: metric.name != default_name)


def compute_squared_loss(task: Task, y: Array, predictions: Array) -> Array:
    """Return each row's squared error summed over the outputs, which for classification is the Brier loss."""
    errors = predictions - task.to_target_outputs(y)
    return np.asarray(np.einsum("...k,...k->...", errors, errors))


def compute_scores_in_batches(task: Task, y: Array, predictions: Array, weights: Weights) -> Scores:
    """Compute `task.compute_scores` in batches along any leading axis of `predictions`, to keep temporaries small."""
    if predictions.ndim == 2:
        return task.compute_scores(y, predictions, weights)
    batch_size = max(1, _MAX_VALUES_PER_BATCH // predictions[0].size)
    batches = np.split(predictions, range(batch_size, len(predictions), batch_size))
    batch_scores = [task.compute_scores(y, np.ascontiguousarray(batch), weights) for batch in batches]
    return {name: np.concatenate([scores[name] for scores in batch_scores]) for name in batch_scores[0]}
