"""The threshold at which a binary classifier's `predict` switches class."""

from typing import Any

import numpy as np
import pandas as pd

from diagnostics.metrics import OutputKind
from diagnostics.models.estimator.fitting import FittedEstimator, RefitSetup
from diagnostics.models.estimator.structure import THRESHOLD_WRAPPER_TYPES, get_chain, list_steps

_KNOWN_LIBRARIES = ("sklearn", "xgboost", "lightgbm")
_THRESHOLD_EPSILON = 1e-12  # makes `>=` act as `>`, whatever the rounding of 1 - p


def has_threshold_wrapper(estimator: Any) -> bool:
    """Return whether the predictor is wrapped in a FixedThresholdClassifier or TunedThresholdClassifierCV."""
    return get_chain(estimator).has_wrapper(THRESHOLD_WRAPPER_TYPES)


def has_custom_predict(estimator: Any) -> bool:
    """Return whether `predict` may apply a non-default threshold, as one defined outside the known libraries can."""
    components = (estimator, list_steps(estimator)[-1], get_chain(estimator).predictor)
    is_raw_xgboost = getattr(components[-1], "objective", None) == "binary:logitraw"  # it compares the margin with 0.5
    return is_raw_xgboost or any(
        getattr(component.predict, "__module__", "").partition(".")[0] not in _KNOWN_LIBRARIES
        for component in components
    )


def measure_decision_threshold(_: RefitSetup, request: tuple[FittedEstimator, pd.DataFrame]) -> float | None:
    """Return the score from which `predict` returns the positive class, or None if that is the library's default.

    `request` is (fitted estimator, rows to predict). A threshold attribute of the estimator is used if it reproduces
    `predict` on those rows. Otherwise the threshold is estimated from the predictions.
    """
    fitted, frame = request
    assert fitted.convention.labels is not None
    scores = fitted.predict(frame)[:, 0]
    is_flagged = fitted.predict_labels(frame) == fitted.convention.labels[1]
    for declared in _list_declared_thresholds(fitted):
        if np.array_equal(scores >= declared, is_flagged):
            return declared
    default_threshold = 0 if fitted.convention.output_kind == OutputKind.RANKING else 0.5
    is_tie = scores == default_threshold
    if np.array_equal((scores > default_threshold)[~is_tie], is_flagged[~is_tie]):
        return None
    descending_scores = np.sort(scores)[::-1]
    flagged_count = int(is_flagged.sum())
    boundary_scores = descending_scores[max(flagged_count - 1, 0) : flagged_count + 1]
    return float(boundary_scores.mean() + _THRESHOLD_EPSILON * (not flagged_count))


def _list_declared_thresholds(fitted: FittedEstimator) -> list[float]:
    """Return candidate thresholds on the positive class's score, from the estimator's threshold attributes.

    An attribute may refer to either class, so each yields its value and the mirrored value, the more likely one first.
    """
    assert fitted.convention.labels is not None
    chain, candidates = fitted.chain, []
    for component in (*chain.wrappers, chain.predictor):
        declared = getattr(component, "best_threshold_", getattr(component, "threshold", None))
        if not isinstance(declared, float | int | np.floating):
            continue
        mirrored = -declared if fitted.convention.output_kind == OutputKind.RANKING else 1 - declared
        pos_label = getattr(component, "pos_label", None)
        declared_label = component.classes_[1] if pos_label is None else pos_label
        thresholds = [float(declared), float(mirrored) + _THRESHOLD_EPSILON]
        candidates += thresholds if declared_label == fitted.convention.labels[1] else thresholds[::-1]
    return candidates
