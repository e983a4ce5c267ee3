"""The rows on which a challenger and the audited model decide differently."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from diagnostics.analyses.challengers.scores import flag_top_fraction
from diagnostics.analyses.levels import estimate_outcome_mean
from diagnostics.analyses.predictions import Predictions
from diagnostics.analyses.threshold import choose_threshold, flag_rows
from diagnostics.config.enums import StringEnum
from diagnostics.config.settings import ThresholdRule
from diagnostics.metrics import Array
from diagnostics.weighting import compute_weighted_mean

_REGRESSION_FLAGGED_FRACTION = 0.1  # the top decile, as in the lift chart


class SwapGroup(StringEnum):
    """Which of the two models flags a row. With many classes: whose predicted class is scored."""

    BOTH = "both"
    AUDITED = "audited"
    CHALLENGER = "challenger"
    NEITHER = "neither"


@dataclass(frozen=True, eq=False)
class SwapSet:
    """The outcome of the rows that both models, one model or neither flags, when both flag the same fraction.

    With many classes it has the accuracy where the two agree, and each one's accuracy where they do not.
    """

    table: pd.DataFrame  # group, rows, and the outcome's mean, low, high
    rows: pd.DataFrame  # those on which the models differ: row (from 1), any flagged_by, both predictions, actual
    flagged_fraction: float | None = None  # None with many classes


def compute_swap_set(
    audited: Predictions, challenger_outputs: Array, is_challenger_labels: bool, rule: ThresholdRule
) -> SwapSet:
    """Compare the decisions of the `audited` predictions with those of `challenger_outputs` for the same rows."""
    if len(audited.classes) > 2:
        return _compare_predicted_classes(audited, challenger_outputs)
    by_audited, by_challenger = _flag_equal_fractions(audited, challenger_outputs, is_challenger_labels, rule)
    masks = {
        SwapGroup.BOTH: by_audited & by_challenger,
        SwapGroup.AUDITED: by_audited & ~by_challenger,
        SwapGroup.CHALLENGER: ~by_audited & by_challenger,
        SwapGroup.NEITHER: ~by_audited & ~by_challenger,
    }
    outcomes = audited.y_true == audited.get_rule_class_index(rule) if audited.classes else audited.y_true
    table = pd.DataFrame(_summarize_group(group, audited, outcomes, mask) for group, mask in masks.items())
    flagged_by = np.where(by_audited, SwapGroup.AUDITED, SwapGroup.CHALLENGER)
    rows = _list_rows(
        audited,
        by_audited != by_challenger,
        flagged_by=flagged_by,
        audited=audited.y_pred[:, 0],
        challenger=challenger_outputs[:, 0],
    )
    return SwapSet(table, rows, float(compute_weighted_mean(by_audited, audited.weights)))


def _flag_equal_fractions(
    audited: Predictions, challenger_outputs: Array, is_challenger_labels: bool, rule: ThresholdRule
) -> tuple[Array, Array]:
    """Return the masks of the rows that the audited model and the challenger flag.

    The fraction is the audited model's under `rule`, or under best F1 if `rule` flags nothing. A challenger with only
    labels cannot change its fraction, so it sets the audited model's.
    """
    weights = audited.weights
    if not audited.classes:
        fraction = _REGRESSION_FLAGGED_FRACTION
        return (
            flag_top_fraction(audited.y_pred[:, 0], fraction, weights),
            flag_top_fraction(challenger_outputs[:, 0], fraction, weights),
        )
    sign = 1 if audited.get_rule_class_index(rule) == 1 else -1
    if is_challenger_labels:
        by_challenger = sign * (challenger_outputs[:, 0] - 0.5) > 0
        fraction = compute_weighted_mean(by_challenger, weights)
        return flag_top_fraction(sign * audited.y_pred[:, 0], fraction, weights), by_challenger
    point = choose_threshold(audited, rule).cut
    if not (point and point.tp + point.fp):
        point = choose_threshold(audited, ThresholdRule(label=rule.label)).cut
    assert point
    by_audited = flag_rows(audited, rule, point, audited.y_pred)
    fraction = compute_weighted_mean(by_audited, weights)
    return by_audited, flag_top_fraction(sign * challenger_outputs[:, 0], fraction, weights)


def _compare_predicted_classes(audited: Predictions, challenger_outputs: Array) -> SwapSet:
    audited_classes, challenger_classes = audited.y_pred.argmax(axis=1), challenger_outputs.argmax(axis=1)
    is_different, labels = audited_classes != challenger_classes, np.array(audited.classes)
    groups = (
        (SwapGroup.BOTH, audited_classes, ~is_different),
        (SwapGroup.AUDITED, audited_classes, is_different),
        (SwapGroup.CHALLENGER, challenger_classes, is_different),
    )
    table = pd.DataFrame(
        _summarize_group(group, audited, predicted == audited.y_true, mask) for group, predicted, mask in groups
    )
    rows = _list_rows(audited, is_different, audited=labels[audited_classes], challenger=labels[challenger_classes])
    return SwapSet(table, rows)


def _summarize_group(group: SwapGroup, audited: Predictions, outcomes: Array, mask: Array) -> dict[str, object]:
    return {"group": group, "rows": int(mask.sum()), **asdict(estimate_outcome_mean(audited, outcomes, mask))}


def _list_rows(audited: Predictions, mask: Array, /, **columns: Array) -> pd.DataFrame:
    """Return the row number, `columns` and the actual outcome of the rows in `mask`, in table order."""
    actual = np.array(audited.classes)[audited.y_true] if audited.classes else audited.y_true
    rows = pd.DataFrame({"row": audited.rows["row"] + 1, **columns, "actual": actual})
    return rows[mask].sort_values("row", ignore_index=True)
