"""Verification that refitting a reopened audit's model reproduces its stored results."""

from dataclasses import dataclass

import numpy as np

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.predictions import compute_held_out_predictions, predict_test_set
from diagnostics.analyses.residuals import compute_overall_scores
from diagnostics.analyses.score_estimates import estimate_model_scores
from diagnostics.analyses.uncertainty import compute_standard_error
from diagnostics.formatting import format_number

# Tolerances for floating-point error. A user's estimator gets the looser one on the test set. Judgements.
_TOLERANCE = 1e-9
_ESTIMATOR_TOLERANCE = 1e-6


@dataclass(frozen=True)
class ReproducibilityResult:
    caution: str | None  # set if the refit differs from the stored results, as under other library versions


def verify_stored_results(
    context: AnalysisContext, stored_score: float | None, ties_may_differ: bool = False
) -> ReproducibilityResult:
    """Refit the audited model, and return a caution if its predictions or its score differ from the stored ones.

    `ties_may_differ` is True if the stored results used another rule to break ties between splits.
    """
    mismatch = (
        _describe_prediction_mismatch(context, ties_may_differ)
        or _describe_score_mismatch(context, stored_score, ties_may_differ)
        or _describe_test_prediction_mismatch(context)
    )
    if not mismatch:
        return ReproducibilityResult(None)
    return ReproducibilityResult(
        f"The model had to be refitted for some of this, and {mismatch}. "
        "The model, the libraries or this product have probably changed since. "
        "Audit the table afresh for matching numbers."
    )


def _describe_prediction_mismatch(context: AnalysisContext, ties_may_differ: bool) -> str | None:
    """Recompute the held-out predictions, and describe how they differ from the stored ones. None if they match."""
    stored, recomputed = context.get_result(compute_held_out_predictions), compute_held_out_predictions(context)
    if not np.array_equal(stored.rows["row"], recomputed.rows["row"]):
        return "its predictions differ from the saved ones in the rows that they cover"
    if np.allclose(stored.y_pred, recomputed.y_pred, rtol=_TOLERANCE, atol=_TOLERANCE * stored.y_pred.std()):
        return None
    scores = [compute_overall_scores(predictions)[context.metric.name] for predictions in (stored, recomputed)]
    if ties_may_differ and _is_explained_by_tie_breaking(context, *scores):
        return None
    max_difference = np.abs(stored.y_pred - recomputed.y_pred).max()
    return f"its predictions differ from the saved ones by up to {format_number(max_difference)}"


def _describe_score_mismatch(context: AnalysisContext, stored_score: float | None, ties_may_differ: bool) -> str | None:
    """Describe how the audited model's main score differs from `stored_score`. None if they match or none is stored."""
    if stored_score is None:
        return None
    recomputed_score = context.get_result(estimate_model_scores, context.audited_model_name)[context.metric.name].mean
    if np.isclose(recomputed_score, stored_score, rtol=_TOLERANCE, atol=0):
        return None
    if ties_may_differ and _is_explained_by_tie_breaking(context, stored_score, recomputed_score):
        return None
    return (
        f"its {context.metric.label} is {format_number(recomputed_score)} "
        f"where the saved one is {format_number(stored_score)}"
    )


def _describe_test_prediction_mismatch(context: AnalysisContext) -> str | None:
    """Return a description if the user's estimator does not reproduce the stored test predictions; otherwise None.

    The estimator may have been fitted again, under the same name and parameters.
    """
    stored = context.get_finished_result(predict_test_set) if context.user_estimator else None
    if stored is None:
        return None
    if np.allclose(stored.y_pred, predict_test_set(context).y_pred, rtol=_ESTIMATOR_TOLERANCE, atol=_TOLERANCE):
        return None
    return "its predictions for the test set differ from the saved ones"


def _is_explained_by_tie_breaking(context: AnalysisContext, stored_score: float, recomputed_score: float) -> bool:
    """Return whether different tie-breaking between splits can explain the difference between the two scores.

    Format-1 audits summed unrounded targets or class weights, which broke ties differently. That changes a score as
    another seed does: by up to the margin, or the folds' standard error if that is larger.
    """
    if not (context.dataset.scale.is_rounded or context.get_model_spec().is_class_balanced):
        return False
    fold_scores = context.start_cv().result().scores[context.metric.name]
    standard_error = float(compute_standard_error(fold_scores))
    return bool(
        abs(recomputed_score - stored_score) <= max(context.metric.compute_margin(stored_score), standard_error)
    )
