"""Every metric, once: its function, and the targets and model outputs that it is valid for.

Predictions have one output for regression, one for two classes (the probability of the positive class, which is coded
1) and one per class for more. They are shaped (..., rows, outputs), and a metric scores every leading index at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import xlogy

from diagnostics.weighting import Weights, compute_weighted_mean, compute_weighted_variance, select_weights

Array = NDArray[Any]
Scores = dict[str, Array]  # by metric name

POISSON_POWER, TWEEDIE_POWER = 1.0, 1.5  # the Tweedie power is the usual one for claim amounts, and LightGBM's default
DEVIANCE_POWERS = {"poisson_deviance": POISSON_POWER, "tweedie_deviance": TWEEDIE_POWER}
DEVIANCE_EXPLAINED = "deviance_explained"
# A deviance is infinite for a prediction of 0, so predictions are raised to this fraction of the mean target.
_MIN_RELATIVE_PREDICTION = 1e-6


class TargetKind(Enum):
    CONTINUOUS = auto()
    NON_NEGATIVE = auto()  # counts or amounts that are judged by a deviance
    BINARY = auto()
    MULTICLASS = auto()


class OutputKind(Enum):
    """What a model's predictions are."""

    VALUES = auto()  # probabilities, or a regression's numbers
    RANKING = auto()  # scores that only order the rows
    LABELS = auto()  # predicted classes, as indicators


@dataclass(frozen=True, eq=False)
class MetricInputs:
    """The arguments of a metric's function, with the intermediate results that several metrics share."""

    y_true: Array  # (rows,): values or class indices
    y_score: Array  # (..., rows, outputs)
    y_pred: Array  # (..., rows): predicted values or class indices
    class_count: int  # 0 for regression
    weights: Weights = None
    deviance_power: float | None = None  # of the deviance whose explained fraction is computed

    def average_rows(self, values: Array) -> Array:
        """Return the weighted mean of `values`, of shape (..., rows)."""
        return np.asarray(compute_weighted_mean(values, self.weights))

    @cached_property
    def mean_squared_error(self) -> Array:
        return self.average_rows((self.y_pred - self.y_true) ** 2)

    @cached_property
    def ranking_scores(self) -> Array:
        """ROC AUC and average precision as (2, ...), one class against the rest, averaged over the classes present."""
        present_classes = np.flatnonzero(self.class_sizes)
        if len(present_classes) < 2:
            return np.full((2, *self.y_score.shape[:-2]), np.nan)
        if self.class_count == 2:
            return _compute_ranking_scores(self.y_true == 1, self.y_score[..., 0], self.weights)
        by_class = [
            _compute_ranking_scores(self.y_true == k, self.y_score[..., k], self.weights) for k in present_classes
        ]
        return np.asarray(np.mean(by_class, axis=0))

    @cached_property
    def confusion_matrix(self) -> Array:
        """Weighted row counts as (..., actual class, predicted class)."""
        size, predicted_sets = self.class_count, self.y_pred.reshape(-1, len(self.y_true))
        counts = [
            np.bincount(self.y_true * size + predicted, self.weights, size * size) for predicted in predicted_sets
        ]
        return np.reshape(counts, (*self.y_pred.shape[:-1], size, size))

    @cached_property
    def true_positive_counts(self) -> Array:
        return np.diagonal(self.confusion_matrix, axis1=-2, axis2=-1)

    @cached_property
    def class_sizes(self) -> Array:
        return np.bincount(self.y_true, self.weights, self.class_count)


def _compute_ranking_scores(is_positive: Array, scores: Array, weights: Weights) -> Array:
    """Return ROC AUC and average precision as (2, ...). Both follow from the weight that outranks each positive."""
    score_sets = scores.reshape(-1, len(is_positive))
    positives, negatives = (
        _SortedScores.from_rows(score_sets.compress(mask, axis=1), select_weights(weights, mask))
        for mask in (is_positive, ~is_positive)
    )
    negatives_below = negatives.sum_weights_below(positives.scores)
    negatives_up_to = negatives.sum_weights_below(positives.scores, "right")
    auc = compute_weighted_mean(negatives_below + negatives_up_to, positives.weights) / (2 * negatives.total_weight)
    true_positives = positives.total_weight - positives.sum_weights_below(positives.scores)
    precisions = true_positives / (true_positives + negatives.total_weight - negatives_below)
    return np.reshape([auc, compute_weighted_mean(precisions, positives.weights)], (2, *scores.shape[:-1]))


@dataclass(frozen=True, eq=False)
class _SortedScores:
    """Sets of scores for one class's rows, as (sets, rows), each in ascending order and with its weights."""

    scores: Array
    weights: Weights
    total_weight: float

    @classmethod
    def from_rows(cls, scores: Array, weights: Weights) -> _SortedScores:
        if weights is None:
            return cls(np.sort(scores), None, scores.shape[1])
        return cls(np.sort(scores), weights[np.argsort(scores)], float(weights.sum()))

    def sum_weights_below(self, thresholds: Array, side: Literal["left", "right"] = "left") -> Array:
        """Return the weight of each set's scores below each of its thresholds, including ties if `side` is "right"."""
        row_counts = np.array(
            [scores.searchsorted(row, side) for scores, row in zip(self.scores, thresholds, strict=True)]
        )
        if self.weights is None:
            return row_counts
        return np.take_along_axis(np.cumulative_sum(self.weights, axis=1, include_initial=True), row_counts, axis=1)


def _compute_roc_auc(inputs: MetricInputs) -> Any:
    return inputs.ranking_scores[0]


def _compute_average_precision(inputs: MetricInputs) -> Any:
    return inputs.ranking_scores[1]


def _compute_accuracy(inputs: MetricInputs) -> Any:
    return inputs.true_positive_counts.sum(axis=-1) / inputs.class_sizes.sum()


def _compute_balanced_accuracy(inputs: MetricInputs) -> Any:
    is_present = inputs.class_sizes > 0
    return (inputs.true_positive_counts[..., is_present] / inputs.class_sizes[is_present]).mean(axis=-1)


def _compute_f1(inputs: MetricInputs) -> Any:
    """Return the positive class's F1, or with more classes the mean over those that occur or are predicted."""
    actual_and_predicted = inputs.class_sizes + inputs.confusion_matrix.sum(axis=-2)
    f1 = 2 * inputs.true_positive_counts / np.where(actual_and_predicted > 0, actual_and_predicted, 1)
    return f1[..., 1] if inputs.class_count == 2 else f1.sum(axis=-1) / (actual_and_predicted > 0).sum(axis=-1)


def _compute_log_loss(inputs: MetricInputs) -> Any:
    y_true, y_score, epsilon = inputs.y_true, inputs.y_score, np.finfo(float).eps
    if inputs.class_count == 2:
        true_class_probability = np.where(y_true == 1, y_score[..., 0], 1 - y_score[..., 0])
    else:
        true_class_probability = y_score[..., np.arange(len(y_true)), y_true]
    return -inputs.average_rows(np.log(np.clip(true_class_probability, epsilon, 1 - epsilon)))


def _compute_brier_score(inputs: MetricInputs) -> Any:
    indicators = np.eye(inputs.class_count)[:, -inputs.y_score.shape[-1] :].take(inputs.y_true, axis=0)
    errors = inputs.y_score - indicators
    return inputs.average_rows(np.einsum("...k,...k->...", errors, errors))


def _compute_r2(inputs: MetricInputs) -> Any:
    error, variance = inputs.mean_squared_error, compute_weighted_variance(inputs.y_true, inputs.weights)
    return 1 - error / variance if variance > 0 else np.where(error == 0, 1.0, 0.0)


def _compute_rmse(inputs: MetricInputs) -> Any:
    return np.sqrt(inputs.mean_squared_error)


def _compute_mae(inputs: MetricInputs) -> Any:
    return inputs.average_rows(np.abs(inputs.y_pred - inputs.y_true))


def _compute_deviance(inputs: MetricInputs, power: float, y_pred: Array | None = None) -> Any:
    """Return the mean Tweedie deviance, for a `power` from 1 (Poisson) to below 2, of `y_pred` or the predictions."""
    y = inputs.y_true.clip(0)  # only new rows can be negative
    floor = max(_MIN_RELATIVE_PREDICTION * float(inputs.average_rows(y)), np.finfo(float).tiny)
    means = np.maximum(inputs.y_pred if y_pred is None else y_pred, floor)
    if power == POISSON_POWER:
        return 2 * inputs.average_rows(xlogy(y, y) - y * np.log(means) - y + means)
    saturated_term = y ** (2 - power) / ((1 - power) * (2 - power))
    return 2 * inputs.average_rows(saturated_term + means ** (1 - power) * (means / (2 - power) - y / (1 - power)))


def _compute_deviance_explained(inputs: MetricInputs) -> Any:
    """Return D², the fraction of the mean target's deviance that the predictions remove. NaN for a constant target."""
    assert inputs.deviance_power
    deviance = _compute_deviance(inputs, inputs.deviance_power)
    if not np.ptp(inputs.y_true):
        return np.full_like(deviance, np.nan)
    return 1 - deviance / _compute_deviance(inputs, inputs.deviance_power, inputs.average_rows(inputs.y_true))


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    meaning: str  # a few plain words that complete "<label> is ..."
    function: Callable[[MetricInputs], Array]
    valid_for: frozenset[tuple[TargetKind, OutputKind]]
    sign: int  # +1 if greater is better, otherwise -1
    margin: float  # smaller differences are of no practical importance
    has_relative_margin: bool = False  # the margin is a fraction of the score, which is in the target's units
    bounds: tuple[float, float] = (0, 1)

    def compute_margin(self, score: float) -> float:
        return self.margin * abs(score) if self.has_relative_margin else self.margin


_CLASS_TARGETS = (TargetKind.BINARY, TargetKind.MULTICLASS)
_AMOUNTS = frozenset({(TargetKind.NON_NEGATIVE, OutputKind.VALUES)})
_NUMBERS = _AMOUNTS | {(TargetKind.CONTINUOUS, OutputKind.VALUES)}
_PROBABILITIES = frozenset(product(_CLASS_TARGETS, [OutputKind.VALUES]))
_DECISIONS = _PROBABILITIES.union(product(_CLASS_TARGETS, [OutputKind.LABELS]))
_RANKINGS = _PROBABILITIES.union(product([TargetKind.BINARY], OutputKind))  # two labels also rank the rows
_DEVIANCE_MARGIN = 0.005  # a judgement: a good claims model removes about 5% of the deviance


def _build_deviance_metric(name: str, label: str, meaning: str) -> Metric:
    function = partial(_compute_deviance, power=DEVIANCE_POWERS[name])
    return Metric(
        name, label, meaning, function, _AMOUNTS, -1, _DEVIANCE_MARGIN, has_relative_margin=True, bounds=(0, np.inf)
    )


METRICS = {
    metric.name: metric
    for metric in (
        Metric(
            "roc_auc",
            "ROC AUC",
            "how often the model ranks a true case above another row: 0.5 is chance, and 1 is perfect",
            _compute_roc_auc,
            _RANKINGS,
            1,
            0.01,
        ),
        Metric(
            "average_precision",
            "average precision",
            "the share of flagged rows that are right, averaged over all thresholds",
            _compute_average_precision,
            _RANKINGS,
            1,
            0.02,
        ),
        Metric(
            "accuracy",
            "accuracy",
            "the share of rows whose class is predicted correctly",
            _compute_accuracy,
            _DECISIONS,
            1,
            0.01,
        ),
        Metric(
            "balanced_accuracy",
            "balanced accuracy",
            "the share predicted correctly in each class, averaged over the classes",
            _compute_balanced_accuracy,
            _DECISIONS,
            1,
            0.01,
        ),
        Metric(
            "f1",
            "F1",
            "a balance of cases caught and flags that are right: 1 is perfect",
            _compute_f1,
            _DECISIONS,
            1,
            0.02,
        ),
        Metric(
            "log_loss",
            "log loss",
            "a penalty on wrong probabilities, above all confident ones: 0 is perfect",
            _compute_log_loss,
            _PROBABILITIES,
            -1,
            0.02,
            bounds=(0, np.inf),
        ),
        Metric(
            "brier",
            "Brier score",
            "the mean squared error of the probabilities: 0 is perfect",
            _compute_brier_score,
            _PROBABILITIES,
            -1,
            0.005,
            bounds=(0, 2),
        ),
        _build_deviance_metric("poisson_deviance", "Poisson deviance", "an error measure for counts: 0 is perfect"),
        _build_deviance_metric(
            "tweedie_deviance", "Tweedie deviance", "an error measure for amounts with many zeros: 0 is perfect"
        ),
        Metric(
            DEVIANCE_EXPLAINED,
            "deviance removed (D²)",
            "the share of the error of predicting the mean that the model removes",
            _compute_deviance_explained,
            _AMOUNTS,
            1,
            _DEVIANCE_MARGIN,
            bounds=(-np.inf, 1),
        ),
        Metric(
            "r2",
            "R²",
            "the share of the target's variance that is explained: 0 is no better than the mean, and 1 is perfect",
            _compute_r2,
            _NUMBERS,
            1,
            0.02,
            bounds=(-np.inf, 1),
        ),
        Metric(
            "rmse",
            "RMSE",
            "the typical error in the target's units, with large errors counting more",
            _compute_rmse,
            _NUMBERS,
            -1,
            0.02,
            has_relative_margin=True,
            bounds=(0, np.inf),
        ),
        Metric(
            "mae",
            "MAE",
            "the mean size of an error, in the target's units",
            _compute_mae,
            _NUMBERS,
            -1,
            0.02,
            has_relative_margin=True,
            bounds=(0, np.inf),
        ),
    )
}


def select_metrics(target_kind: TargetKind, output_kind: OutputKind = OutputKind.VALUES) -> list[Metric]:
    return [metric for metric in METRICS.values() if (target_kind, output_kind) in metric.valid_for]


def stack_scores(scores: list[Scores]) -> Scores:
    return {name: np.array([score[name] for score in scores]) for name in scores[0]}
