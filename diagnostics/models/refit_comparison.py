"""A test of whether a user's fitted estimator is the model that `clone` and `fit` produce on this table.

The comparison runs in stages, so that a matching estimator costs little:

1. Its predictions for real rows are compared with the out-of-fold predictions. If they are nearly equal, it matches.
2. The estimator and some fold refits predict mixed rows: synthetic rows that take each value from one of two real
   rows, so that no model was trained on them.
3. If the estimator differs from those refits or scores worse, refits on disjoint halves of the table measure how much
   models differ that were fitted the same way on other rows. Only a larger difference is a mismatch.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from diagnostics.metrics import Array
from diagnostics.tasks import Task

# Models fitted the same way on other rows of the `refits` benchmark's tables stay under these values.
_MIN_RELATIVE_DISTANCE = 0.15  # of the spread of the predictions; a smaller difference changes no conclusion
_MAX_DISTANCE_RATIO = 2.0  # to the distance between refits
_MAX_MEAN_SHIFT = 4.5  # standard errors; a single tree's mean has heavy tails
_MAX_SKILL_DEVIATIONS = 3.5
_MIN_SKILL_LOSS = 0.05  # as checks.finding.MATERIAL


@dataclass(frozen=True)
class RefitComparison:
    """The differences between a fitted estimator and its refits. Scores are ROC AUC or R² on sampled training rows."""

    scores_worse: bool = False
    mean_differs: bool = False
    predictions_differ: bool = False
    error_message: str = ""  # the error, if the fitted estimator cannot predict rows that its refits can
    swapped_columns: tuple[str, ...] = ()  # two columns whose swap improves the fitted estimator's predictions
    fitted_score: float = np.nan
    refit_score: float = np.nan
    output_index: int = 0  # the output whose mean prediction differs most
    fitted_mean: float = np.nan
    refit_mean: float = np.nan
    distance: float = np.nan  # mean absolute difference between the fitted estimator's and the refits' predictions
    refit_distance: float = np.nan  # mean absolute difference between refits on disjoint rows

    @property
    def is_mismatch(self) -> bool:
        return (
            self.scores_worse
            or self.mean_differs
            or self.predictions_differ
            or bool(self.error_message or self.swapped_columns)
        )


@dataclass(frozen=True, eq=False)
class RealRows:
    """A sample of the training rows. Predictions are (rows, outputs)."""

    task: Task
    y: Array
    fitted_predictions: Array
    out_of_fold_predictions: Array

    def compute_score(self, predictions: Array) -> float:
        """Return the task's skill metric (ROC AUC or R²) of `predictions` for these rows."""
        return float(self.task.compute_scores(self.y, predictions)[self.task.skill_metric])

    def compute_skill(self, predictions: Array) -> float:
        """Return the score of `predictions`, rescaled so that 0 is a constant baseline and 1 is perfect."""
        return float(self.task.to_skill_score(np.array(self.compute_score(predictions))))


@dataclass(frozen=True, eq=False)
class HalfRefits:
    """Refits on both halves of several random splits of the training rows."""

    mixed_predictions: Array  # (splits, 2, mixed rows, outputs)
    real_predictions: Array  # (splits, real rows, outputs): each row by the half that was not trained on it
    full_refit_predictions: Array  # (mixed rows, outputs), by the refit on every training row


def compare_with_refits(
    real_rows: RealRows,
    mean_standard_error: Array,
    predict_mixed: Callable[[], tuple[Array, Array]],
    refit_halves: Callable[[], HalfRefits],
) -> RefitComparison:
    """Compare a fitted estimator with its refits, stopping at the first stage that shows a match.

    `mean_standard_error` is, for each output, the standard error of the difference in mean prediction between two
    models fitted on independent rows. `predict_mixed` returns the fitted estimator's predictions for the mixed rows,
    and the fold refits' as (refits, rows, outputs).
    """
    fitted, out_of_fold = real_rows.fitted_predictions, real_rows.out_of_fold_predictions
    if not np.isfinite(fitted).all():
        return RefitComparison(error_message="It predicts NaN or infinity for some rows.")
    matching_result = RefitComparison(
        fitted_score=real_rows.compute_score(fitted), refit_score=real_rows.compute_score(out_of_fold)
    )
    may_score_worse = real_rows.compute_skill(out_of_fold) - real_rows.compute_skill(fitted) > _MIN_SKILL_LOSS
    if not (may_score_worse or _is_material(_compute_mean_distance(fitted, out_of_fold), out_of_fold)):
        return matching_result
    fitted_mixed, refits_mixed = predict_mixed()
    if not (may_score_worse or _may_differ_from_refits(fitted_mixed, refits_mixed, mean_standard_error)):
        return matching_result
    fold_mean = refits_mixed.mean(axis=0)
    return _compare_with_half_refits(real_rows, fitted_mixed, fold_mean, mean_standard_error, refit_halves())


def _compute_mean_distance(first: Array, second: Array) -> float:
    """Return the mean absolute difference between two arrays of predictions, ignoring NaN."""
    return float(np.nanmean(np.abs(first - second)))


def _is_material(difference: float, predictions: Array) -> bool:
    """Return whether `difference` is large enough to matter, relative to the spread of `predictions`."""
    mean_absolute_deviation = _compute_mean_distance(predictions, np.nanmean(predictions, axis=0))
    return difference > _MIN_RELATIVE_DISTANCE * mean_absolute_deviation


def _is_distant(distance: float, refit_distance: float, reference: Array) -> bool:
    """Return whether `distance` from the `reference` predictions is material, and well beyond `refit_distance`."""
    return _is_material(distance, reference) and distance > _MAX_DISTANCE_RATIO * refit_distance


def _find_shifted_output(fitted_predictions: Array, reference: Array, mean_standard_error: Array) -> int | None:
    """Return the index of the output with the largest significant and material shift from `reference`, or None."""
    shifts = np.abs(np.nanmean(fitted_predictions - reference, axis=0))
    significant = np.flatnonzero(shifts > _MAX_MEAN_SHIFT * mean_standard_error)
    shifted = [int(output) for output in significant if _is_material(shifts[output], reference[:, [output]])]
    return max(shifted, key=lambda output: shifts[output], default=None)


def _may_differ_from_refits(fitted_predictions: Array, refit_predictions: Array, mean_standard_error: Array) -> bool:
    """Return whether the fitted estimator is farther from the fold refits than they are apart, or has a shifted mean.

    `fitted_predictions` has the shape (rows, outputs), and `refit_predictions` (refits, rows, outputs).
    """
    reference = refit_predictions.mean(axis=0)
    distance = _compute_mean_distance(fitted_predictions, reference)
    refit_distance = _compute_mean_distance(refit_predictions, np.roll(refit_predictions, 1, axis=0))
    is_distant = _is_distant(distance, refit_distance, reference)
    return is_distant or _find_shifted_output(fitted_predictions, reference, mean_standard_error) is not None


def _compare_with_half_refits(
    real_rows: RealRows,
    fitted_predictions: Array,
    fold_mean: Array,
    mean_standard_error: Array,
    half_refits: HalfRefits,
) -> RefitComparison:
    """Run the last stage: judge the fitted estimator's differences against those between refits on disjoint halves.

    `fitted_predictions` and `fold_mean`, the mean of the fold refits' predictions, are for the mixed rows.
    """
    # Under a time split the fold refits lack the latest rows, so the refit on all rows can be much closer.
    candidates = fold_mean, half_refits.full_refit_predictions
    reference = min(candidates, key=lambda candidate: _compute_mean_distance(fitted_predictions, candidate))
    distance = _compute_mean_distance(fitted_predictions, reference)
    first_halves, second_halves = half_refits.mixed_predictions[:, 0], half_refits.mixed_predictions[:, 1]
    refit_distance = _compute_mean_distance(first_halves, second_halves)
    half_shifts = np.nanmean(first_halves - second_halves, axis=1)
    measured_error = np.sqrt(np.mean(half_shifts**2, axis=0) / 2)  # a half has twice the variance of the whole
    shifted_output = _find_shifted_output(
        fitted_predictions, reference, np.maximum(mean_standard_error, measured_error)
    )
    output_index = shifted_output or 0
    return RefitComparison(
        scores_worse=_scores_clearly_worse(real_rows, half_refits),
        mean_differs=shifted_output is not None,
        predictions_differ=_is_distant(distance, refit_distance, reference),
        fitted_score=real_rows.compute_score(real_rows.fitted_predictions),
        refit_score=real_rows.compute_score(real_rows.out_of_fold_predictions),
        output_index=output_index,
        fitted_mean=float(np.nanmean(fitted_predictions[:, output_index])),
        refit_mean=float(np.nanmean(reference[:, output_index])),
        distance=distance,
        refit_distance=refit_distance,
    )


def _scores_clearly_worse(real_rows: RealRows, half_refits: HalfRefits) -> bool:
    """Return whether the fitted estimator's skill is below the refits' by more than the half refits vary."""
    half_skills = np.array([real_rows.compute_skill(predictions) for predictions in half_refits.real_predictions])
    expected_skill = min(real_rows.compute_skill(real_rows.out_of_fold_predictions), half_skills.mean())
    deviation = np.sqrt(2) * half_skills.std(ddof=1)  # each of those skills averages two refits
    skill_loss = expected_skill - real_rows.compute_skill(real_rows.fitted_predictions)
    return bool(skill_loss > max(_MIN_SKILL_LOSS, _MAX_SKILL_DEVIATIONS * deviation))
