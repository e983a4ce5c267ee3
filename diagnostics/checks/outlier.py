"""Check for a few extreme target values that dominate a regression score."""

import numpy as np

from diagnostics.analyses.context import AnalysisContext
from diagnostics.checks.finding import (
    MATERIAL_SKILL_DELTA,
    CheckNotApplicableError,
    Finding,
    IssueCost,
    ScoreCaveat,
    Severity,
)
from diagnostics.config.pages import Page
from diagnostics.config.settings import Remedy
from diagnostics.formatting import format_exact_number, format_list, format_number, quote_name
from diagnostics.metrics import Array

CODE = "outlier"
TITLE = "An outlier decides the score"
# More extreme values than this are treated as a long tail. A judgement.
_MAX_OUTLIER_COUNT = 3
# An outlier is this many times as far from the median as the next value. A judgement.
_MIN_DISTANCE_RATIO = 3


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect outliers in a regression target, and report them if a refit without their rows changes the skill much."""
    if context.task.is_classification:
        raise CheckNotApplicableError("The target has classes.")
    y, target = context.dataset.train[context.settings.target].to_numpy(float), context.settings.target
    outlier_indices = _find_outlier_indices(y)
    outlier_count = len(outlier_indices)
    if not outlier_count:
        return []
    new_sentinels = [[target, value] for value in np.unique(y[outlier_indices]).tolist()]
    remedy = Remedy(
        "Leave that row out" if outlier_count == 1 else "Leave those rows out",
        {"sentinels": [*map(list, context.settings.sentinels), *new_sentinels]},
    )
    cost = IssueCost.from_remedy(context, remedy)
    if abs(cost.skill_inflation) < MATERIAL_SKILL_DELTA:
        return []

    pronoun, count_text = ("it", "one outlier") if outlier_count == 1 else ("them", f"{outlier_count} outliers")
    values_text = format_list(
        f"{format_exact_number(y[index])} in row {context.dataset.train_indices[index] + 1:,}"
        for index in outlier_indices
    )
    inliers = np.delete(y, outlier_indices)
    message = (
        f"{quote_name(target)} is {values_text}, where all other training rows lie between "
        f"{format_number(inliers.min())} and {format_number(inliers.max())}. "
        f"{cost.format_sentence(f'with {pronoun}', 'without')}"
    )
    next_step = (
        f"Correct {pronoun} at the source, or leave {pronoun} out. If such values are real, predict the logarithm."
    )
    caveat = ScoreCaveat(f"with {count_text} in the target", "without", "So few rows must not decide the score:")
    return [Finding(CODE, Severity.CRITICAL, (target,), message, next_step, Page.DATA, cost, remedy, caveat=caveat)]


def _find_outlier_indices(y: Array) -> Array:
    """Return the indices of the few values of `y` furthest from its median, or an empty array if none is an outlier.

    Outliers account for over half of the squared deviation, and are several times as far out as the next value.
    """
    distances = np.abs(y - np.median(y))
    furthest_indices = np.argsort(-distances, kind="stable")[: _MAX_OUTLIER_COUNT + 1]
    scaled_distances = distances / distances.max()
    for outlier_count in range(_MAX_OUTLIER_COUNT, 0, -1):
        candidates = furthest_indices[:outlier_count]
        last_distance, next_distance = distances[furthest_indices[outlier_count - 1 : outlier_count + 1]]
        dominates_variance = np.square(scaled_distances[candidates]).sum() > np.square(scaled_distances).sum() / 2
        if dominates_variance and last_distance > _MIN_DISTANCE_RATIO * next_distance > 0:
            return candidates
    return furthest_indices[:0]
