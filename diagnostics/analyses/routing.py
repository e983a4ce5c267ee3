"""The routing rule: act on a row's most probable class if its probability reaches a threshold.

The accuracy of the routed rows is the precision of "the top class is right", so selection reuses the threshold rules.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.binary_sample import BinarySample
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions, predict_test_set
from diagnostics.analyses.threshold import (
    BoundStatus,
    compute_operating_point,
    compute_threshold_curve,
    select_threshold,
)
from diagnostics.analyses.uncertainty import Estimate
from diagnostics.config.settings import ThresholdRule
from diagnostics.errors import InputError
from diagnostics.metrics import Array


@dataclass(frozen=True)
class RoutingPoint:
    """The effect of routing the rows whose top probability is at least `value`."""

    value: float
    coverage: Estimate  # the routed rows' fraction of the weight
    accuracy: Estimate  # among the routed rows


@dataclass(frozen=True, eq=False)
class Routing:
    """Coverage against accuracy, and the threshold that meets `min_accuracy`."""

    curve: pd.DataFrame  # threshold, coverage, accuracy; from the highest threshold
    min_accuracy: float | None = None
    cut: RoutingPoint | None = None  # None if `min_accuracy` is None or cannot be met
    plain: RoutingPoint | None = None  # the selection without a confidence bound; set only if `cut` has one
    promise: BoundStatus = BoundStatus.NOT_REQUESTED
    test: RoutingPoint | None = None


def analyze_routing(context: AnalysisContext, rule: ThresholdRule, opened: bool) -> Routing:
    """Select the routing threshold on the held-out predictions, and evaluate it on the test set if that is `opened`."""
    routing = choose_routing(context.get_result(compute_held_out_predictions), rule)
    if not (opened and routing.cut):
        return routing
    return replace(routing, test=evaluate_routing(context.get_result(predict_test_set), routing.cut.value))


def choose_routing(predictions: Predictions, rule: ThresholdRule) -> Routing:
    """Select the threshold that routes the most rows correctly at an accuracy of `rule.min_accuracy` or more."""
    sample = BinarySample.from_predictions(predictions, None)
    curve = compute_threshold_curve(sample.is_positive, sample.scores, sample.weights)
    if rule.min_accuracy is None:
        return Routing(_convert_to_coverage_curve(curve))
    precision_rule = ThresholdRule("min_precision", rule.min_accuracy, rule.requires_confidence)
    threshold, plain_threshold, bound_status = select_threshold(predictions, sample, curve, precision_rule)
    cut, plain = (
        None if value is None else evaluate_routing(predictions, value) for value in (threshold, plain_threshold)
    )
    overall_accuracy = curve["precision"].iloc[-1]
    if cut and not plain and cut.accuracy.low <= overall_accuracy < rule.min_accuracy:
        # So few rows meet the floor that they are not shown to be any more accurate than the rest.
        cut, bound_status = None, BoundStatus.NOT_REQUESTED
    return Routing(_convert_to_coverage_curve(curve), rule.min_accuracy, cut, plain, bound_status)


def _convert_to_coverage_curve(threshold_curve: pd.DataFrame) -> pd.DataFrame:
    """Return `Routing.curve` from a threshold curve, whose first row routes nothing and so has no accuracy."""
    curve = threshold_curve.iloc[1:].reset_index(drop=True)
    routed_weights = curve["tp"] + curve["fp"]
    return curve[["threshold"]].assign(coverage=routed_weights / routed_weights.max(), accuracy=curve["precision"])


def evaluate_routing(predictions: Predictions, threshold: float) -> RoutingPoint:
    point = compute_operating_point(threshold, BinarySample.from_predictions(predictions, None))
    return RoutingPoint(threshold, point.flagged, point.precision)


def route_rows(point: RoutingPoint, y_pred: Array) -> Array:
    """Return a mask of the rows of `y_pred`, of shape (rows, classes), that are acted on without a person."""
    return np.asarray(y_pred.max(axis=1) >= point.value)


def validate_routing_is_met(routing: Routing) -> None:
    """Raise InputError if `routing` has a floor on accuracy that no threshold meets."""
    if routing.min_accuracy is not None and routing.cut is None:
        raise InputError(
            f"The routing rule min_accuracy={routing.min_accuracy:g} cannot be met, so no row could be routed. "
            "Lower it (--min-accuracy)."
        )
