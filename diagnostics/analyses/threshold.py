"""Decision threshold selection. It uses only labels and scores, so a new rule needs no refit."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.binary_sample import BinarySample
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions, predict_test_set
from diagnostics.analyses.uncertainty import (
    Estimate,
    WeightedCount,
    compute_group_sample_ratio,
    compute_weighted_lower_bound,
    compute_weighted_upper_bound,
    estimate_rate_from_counts,
)
from diagnostics.config.enums import StringEnum
from diagnostics.config.settings import ThresholdRule
from diagnostics.data.score_columns import RankingScore
from diagnostics.errors import InputError
from diagnostics.metrics import Array
from diagnostics.tasks import Classification
from diagnostics.weighting import Weights, fill_weights, select_weights

FLAG_NONE_THRESHOLD = float(np.nextafter(1, 2))
BOUND_CONFIDENCE_LEVEL = 0.95
# Precision is not monotonic in the threshold, so the search makes several tests and needs a stricter level.
_PRECISION_CONFIDENCE = 0.99
_RATE_TOLERANCE = 1e-10  # rounding in sums of weights must not reject a rate that equals the rule's value
# The rule kinds that support a confidence bound, and the rate that each one bounds.
BOUNDED_RATE_BY_RULE = {"max_fpr": "fpr", "min_recall": "recall", "min_precision": "precision"}


class BoundStatus(StringEnum):
    """Whether a confidence bound guarantees the threshold rule's rate, or why none does."""

    GUARANTEED = "promised"
    NOT_REQUESTED = "not asked"
    TOO_FEW_ROWS = "too few rows"
    NOT_EXCHANGEABLE = "group or time"
    REFIT_MISMATCH = "refit mismatch"


@dataclass(frozen=True)
class OperatingPoint:
    """The confusion matrix and the rates at the threshold `value`.

    A row is flagged if its score is at least `value`, or at most `value` if lower scores mean positive. tp, fp, fn and
    tn count rows. Every other figure is weighted: by the sample weights, with those of the negatives multiplied by
    `weight` to match the class balance in deployment.
    """

    value: float
    tp: int
    fp: int
    fn: int
    tn: int
    fpr: Estimate
    recall: Estimate
    precision: Estimate
    flagged: Estimate
    weight: float = 1
    weighted_counts: dict[str, float] | None = None  # the total weight of tp, fn, fp and tn; None without weights

    @property
    def is_weighted(self) -> bool:
        return self.weighted_counts is not None or self.weight != 1

    @property
    def per_thousand(self) -> dict[str, float]:
        """The weighted confusion matrix, scaled to a total of 1,000 rows."""
        counts = self._get_weighted_counts()
        return {name: 1000 * count / sum(counts.values()) for name, count in counts.items()}

    @property
    def table_positive_fraction(self) -> float:
        """The positives' fraction of the sample weights, before the correction to the class balance in deployment."""
        counts = self._get_weighted_counts()
        positive_total = counts["tp"] + counts["fn"]
        return positive_total / (positive_total + (counts["fp"] + counts["tn"]) / self.weight)

    @property
    def row_count(self) -> int:
        return self.tp + self.fp + self.fn + self.tn

    @property
    def f1(self) -> float:
        counts = self._get_weighted_counts()
        return 2 * counts["tp"] / (2 * counts["tp"] + counts["fp"] + counts["fn"] or 1)

    def _get_weighted_counts(self) -> dict[str, float]:
        """Return `weighted_counts`, or derive them. An audit saved by 0.2.0 has only `weight`."""
        derived_counts = {"tp": self.tp, "fn": self.fn, "fp": self.fp * self.weight, "tn": self.tn * self.weight}
        return self.weighted_counts or derived_counts


@dataclass(frozen=True, eq=False)
class ThresholdSelection:
    """The operating point that `rule` selects for the class `label`, and the curves behind it."""

    rule: ThresholdRule
    label: str
    cut: OperatingPoint | None  # None when the rule cannot be met
    plain: OperatingPoint | None  # the selection without a confidence bound; set only if `cut` has one
    promise: BoundStatus
    curve: pd.DataFrame  # as `compute_threshold_curve` returns it
    histogram: pd.DataFrame  # low, high, positive, rows (their total sample weight)
    test: OperatingPoint | None = None
    ranking: RankingScore | None = None


def compute_operating_point(threshold: float, sample: BinarySample, score_sign: int = 1) -> OperatingPoint:
    """Compute the confusion matrix at `threshold`, and its rates with 95% intervals that allow for weights and groups.

    `threshold` is on the user's scale, and `score_sign` converts it to that of `sample.scores`.
    """
    is_positive, is_flagged = sample.is_positive, sample.scores >= score_sign * threshold
    tp, fn, fp, tn = (sample.count_class(flag, mask) for flag in (True, False) for mask in (is_flagged, ~is_flagged))

    def estimate_subset_rate(successes: WeightedCount, failures: WeightedCount, subset_mask: Array) -> Estimate:
        return estimate_rate_from_counts(successes, failures, _compute_subset_sample_ratio(sample, subset_mask))

    weighted_counts = {"tp": float(tp.total), "fn": float(fn.total), "fp": float(fp.total), "tn": float(tn.total)}
    return OperatingPoint(
        value=threshold,
        tp=int((is_flagged & is_positive).sum()),
        fp=int((is_flagged & ~is_positive).sum()),
        fn=int((~is_flagged & is_positive).sum()),
        tn=int((~is_flagged & ~is_positive).sum()),
        fpr=estimate_subset_rate(fp, tn, ~is_positive),
        recall=estimate_subset_rate(tp, fn, is_positive),
        precision=estimate_subset_rate(tp, fp, is_flagged),
        flagged=estimate_subset_rate(tp + fp, fn + tn, np.ones_like(is_flagged)),
        weight=sample.negative_factor,
        weighted_counts=None if sample.weights is None else weighted_counts,
    )


def _compute_subset_sample_ratio(sample: BinarySample, mask: Array) -> float:
    """Return the factor by which groups reduce the effective sample size of the rows in `mask`."""
    return compute_group_sample_ratio(sample.group_ids[mask], select_weights(sample.weights, mask))


def build_rule_sample(predictions: Predictions, rule: ThresholdRule) -> BinarySample:
    """Return the rows of `predictions`, labeled for the class of `rule` and weighted to its class balance."""
    class_index = predictions.get_flagged_class_index(rule.label)
    return BinarySample.from_predictions(predictions, class_index, rule.positive_share)


def evaluate_threshold(predictions: Predictions, rule: ThresholdRule, threshold: float) -> OperatingPoint:
    """Compute the operating point of `predictions` at `threshold`, for the class and the class balance of `rule`."""
    return compute_operating_point(threshold, build_rule_sample(predictions, rule), predictions.score_sign)


def compute_threshold_curve(
    is_positive: Array, scores: Array, weights: Weights = None, flag_none_threshold: float = FLAG_NONE_THRESHOLD
) -> pd.DataFrame:
    """Tabulate tp, fp, fpr, recall and precision at each distinct score, from flagging no rows to flagging all.

    The first row has `flag_none_threshold`, and tied scores are flagged together. With `weights`, tp and fp are sums of
    weights, and a further column, rows, counts the flagged rows.
    """
    negated_thresholds, threshold_indices = np.unique(-scores, return_inverse=True)
    tp, fp = (_sum_flagged_weights(threshold_indices, mask, weights) for mask in (is_positive, ~is_positive))
    curve = pd.DataFrame({"threshold": np.append(flag_none_threshold, -negated_thresholds + 0.0), "tp": tp, "fp": fp})
    curve = curve.assign(fpr=curve["fp"] / fp[-1], recall=curve["tp"] / tp[-1], precision=curve["tp"] / (tp + fp))
    return curve if weights is None else curve.assign(rows=np.append(0, np.bincount(threshold_indices).cumsum()))


def _sum_flagged_weights(threshold_indices: Array, mask: Array, weights: Weights) -> Array:
    """Sum the weights of the flagged rows in `mask`, for each row of the threshold curve.

    `threshold_indices` has the rank of each row's score among the distinct scores, from the highest.
    """
    sums = np.bincount(threshold_indices[mask], select_weights(weights, mask), threshold_indices.max() + 1)
    return np.append(0, sums.cumsum())


def _select_empirical_threshold(curve: pd.DataFrame, rule: ThresholdRule) -> float | None:
    """Select the threshold that best satisfies `rule`, taking the rates in `curve` as exact.

    Ties go to the threshold that flags the fewest rows. Return None if no threshold satisfies `rule`.
    """
    tp, fp, rule_value = curve["tp"], curve["fp"], rule.value
    if rule.kind in ("manual", "model_threshold"):
        return rule_value
    if rule.kind == "best_f1":
        return _find_argmax_threshold(curve, tp / (tp + fp + tp.max()))
    if rule.kind == "costs":
        return _find_argmax_threshold(curve, rule_value * tp - fp)
    if rule.kind == "min_recall":
        return _find_argmax_threshold(curve, -(tp + fp).where(curve["recall"] >= rule_value - _RATE_TOLERANCE))
    feasible_masks = {
        "max_fpr": curve["fpr"] <= rule_value + _RATE_TOLERANCE,
        "min_precision": curve["precision"] >= rule_value - _RATE_TOLERANCE,
        "capacity": (tp + fp) / (tp + fp).max() <= rule_value + _RATE_TOLERANCE,
    }
    return _find_argmax_threshold(curve, tp.where(feasible_masks[rule.kind]))


def _find_argmax_threshold(curve: pd.DataFrame, objective: pd.Series) -> float | None:
    """Return the first threshold of `curve` at which `objective` is largest, or None if `objective` is all NaN."""
    return float(curve["threshold"][objective.idxmax()]) if objective.notna().any() else None


def _select_bounded_threshold(curve: pd.DataFrame, rule: ThresholdRule, sample: BinarySample) -> float | None:
    """Select the best threshold whose confidence bound on the rule's rate satisfies `rule`, or None.

    For the false-positive rate and for recall with equal weights, this is the Neyman-Pearson order-statistic rule.
    """
    # Only a threshold that adds a true positive, or the one that flags no rows, can be optimal.
    is_candidate = (curve["tp"].diff() != 0).to_numpy()
    (tp, fn), (fp, tn) = (_count_class_by_threshold(sample, flag, is_candidate) for flag in (True, False))
    sample_ratio = _compute_subset_sample_ratio(sample, sample.is_positive == (rule.kind != "max_fpr"))
    if rule.kind == "max_fpr":
        bound = compute_weighted_upper_bound(fp, tn, BOUND_CONFIDENCE_LEVEL, sample_ratio)
    elif rule.kind == "min_recall":
        bound = compute_weighted_lower_bound(tp, fn, BOUND_CONFIDENCE_LEVEL, sample_ratio)
    else:
        bound = compute_weighted_lower_bound(tp, fp, _PRECISION_CONFIDENCE, sample_ratio)
        bound = np.where(tp.total > 0, bound, np.nan)
    return _select_empirical_threshold(curve[is_candidate].assign(**{BOUNDED_RATE_BY_RULE[rule.kind]: bound}), rule)


def _count_class_by_threshold(
    sample: BinarySample, is_positive: bool, curve_mask: Array
) -> tuple[WeightedCount, WeightedCount]:
    """Return one class's flagged and unflagged weighted counts, at the threshold curve's rows in `curve_mask`."""
    threshold_indices = np.unique(-sample.scores, return_inverse=True)[1]
    weights, class_mask = fill_weights(sample.weights, len(sample.scores)), sample.is_positive == is_positive
    totals, squares = (_sum_flagged_weights(threshold_indices, class_mask, values) for values in (weights, weights**2))
    # Summed from the other end, because a difference of large sums would lose the squares of small weights.
    remaining_totals, remaining_squares = (
        _sum_flagged_weights(threshold_indices.max() - threshold_indices, class_mask, values)[::-1]
        for values in (weights, weights**2)
    )
    typical_weight = sample.typical_weights[is_positive]
    return (
        WeightedCount(totals[curve_mask], squares[curve_mask], typical_weight),
        WeightedCount(remaining_totals[curve_mask], remaining_squares[curve_mask], typical_weight),
    )


def analyze_threshold(context: AnalysisContext, rule: ThresholdRule, opened: bool) -> ThresholdSelection:
    """Select a threshold by `rule` on the held-out predictions, and evaluate it on the test set if that is `opened`."""
    return choose_threshold(
        context.get_result(compute_held_out_predictions), rule, context.get_result(predict_test_set) if opened else None
    )


def flags_one_class(context: AnalysisContext, rule: ThresholdRule) -> bool:
    """Return False if there are many classes, and the user has chosen neither one to flag nor a rule for that."""
    return bool(context.task.class_count <= 2 or context.settings.positive or rule.selects_one_class)


def validate_threshold_rule(rule: ThresholdRule, is_ranking_only: bool) -> None:
    """Raise InputError if `rule` is a manual threshold outside [0, 1] and the scores are probabilities."""
    if rule.kind == "manual" and not (is_ranking_only or 0 <= rule.value <= 1):
        raise InputError(f"A threshold on probabilities must be between 0 and 1, not {rule.value:g}.")


def _get_model_threshold(predictions: Predictions) -> float:
    """Return the model's own decision threshold, or else the usual default: 0 for a ranking score, otherwise 0.5."""
    if predictions.decision_threshold is not None:
        return predictions.decision_threshold
    return 0.0 if predictions.ranking and not predictions.ranking.is_labels else 0.5


def select_threshold(
    predictions: Predictions, sample: BinarySample, curve: pd.DataFrame, rule: ThresholdRule
) -> tuple[float | None, float | None, BoundStatus]:
    """Return the threshold for `rule`, the plain threshold if a bound replaced it, and the bound's status."""
    threshold = _select_empirical_threshold(curve, rule)
    if predictions.has_refit_mismatch:
        return threshold, None, BoundStatus.REFIT_MISMATCH
    if threshold is None or not (rule.kind in BOUNDED_RATE_BY_RULE and rule.requires_confidence):
        return threshold, None, BoundStatus.NOT_REQUESTED
    if not predictions.is_exchangeable:
        return threshold, None, BoundStatus.NOT_EXCHANGEABLE
    if (bounded_threshold := _select_bounded_threshold(curve, rule, sample)) is None:
        return threshold, None, BoundStatus.TOO_FEW_ROWS
    return bounded_threshold, threshold, BoundStatus.GUARANTEED


def choose_threshold(
    predictions: Predictions, rule: ThresholdRule, test_predictions: Predictions | None = None
) -> ThresholdSelection:
    """Select the decision threshold that satisfies `rule` on `predictions`, and evaluate it on `test_predictions`.

    If `rule` requires confidence, the threshold satisfies it by a confidence bound where possible. Otherwise the
    empirical threshold is used, and the result's `promise` gives the reason.
    """
    validate_threshold_rule(rule, bool(predictions.ranking))
    class_index = predictions.get_flagged_class_index(rule.label)
    sample = build_rule_sample(predictions, rule)
    curve = compute_threshold_curve(
        sample.is_positive, sample.scores, sample.weights, np.inf if predictions.ranking else FLAG_NONE_THRESHOLD
    )
    curve["threshold"] *= predictions.score_sign
    if rule.kind == "model_threshold":
        rule = replace(rule, value=_get_model_threshold(predictions))
    threshold, plain_threshold, bound_status = select_threshold(predictions, sample, curve, rule)
    test_point = None
    if test_predictions is not None and threshold is not None:
        test_point = evaluate_threshold(test_predictions, rule, threshold)
    return ThresholdSelection(
        rule=rule,
        label=predictions.classes[class_index],
        cut=None if threshold is None else evaluate_threshold(predictions, rule, threshold),
        plain=None if plain_threshold is None else evaluate_threshold(predictions, rule, plain_threshold),
        promise=bound_status,
        curve=curve,
        histogram=_build_score_histogram(predictions, sample),
        test=test_point,
        ranking=predictions.ranking,
    )


def flag_rows(predictions: Predictions, rule: ThresholdRule, operating_point: OperatingPoint, y_pred: Array) -> Array:
    """Return a mask of the rows of `y_pred` that are flagged at `operating_point`.

    `predictions` supplies only the classes and the score direction.
    """
    scores = Classification(len(predictions.classes)).get_class_probability(
        y_pred, predictions.get_flagged_class_index(rule.label)
    )
    return np.asarray(scores >= predictions.score_sign * operating_point.value)


def compute_errors_at_threshold(predictions: Predictions, rule: ThresholdRule, y_true: Array, y_pred: Array) -> Array:
    """Return each row's absolute error. In a binary task, that is 1 if it is misclassified at the rule's threshold.

    The threshold is selected on `predictions`, by best F1 if `rule` cannot be met. Other tasks use their own error.
    """
    if len(predictions.classes) != 2:
        return np.abs(predictions.task.compute_errors(y_true, y_pred))
    point = choose_threshold(predictions, rule).cut or choose_threshold(predictions, ThresholdRule()).cut
    assert point
    is_flagged = flag_rows(predictions, rule, point, y_pred)
    is_positive = y_true == predictions.get_flagged_class_index(rule.label)
    return np.asarray(is_flagged != is_positive, float)


def _build_score_histogram(predictions: Predictions, sample: BinarySample, bin_count: int = 25) -> pd.DataFrame:
    """Sum the sample weights of each class in equal-width score bins, over [0, 1] or a ranking score's range."""
    scores = sample.scores * predictions.score_sign
    edges = np.histogram_bin_edges(scores, bin_count) if predictions.ranking else np.arange(bin_count + 1) / bin_count
    histograms = [
        {
            "low": edges[:-1],
            "high": edges[1:],
            "positive": class_flag,
            "rows": np.histogram(scores[mask], edges, weights=select_weights(predictions.weights, mask))[0],
        }
        for class_flag, mask in ((False, ~sample.is_positive), (True, sample.is_positive))
    ]
    return pd.concat(map(pd.DataFrame, histograms), ignore_index=True)
