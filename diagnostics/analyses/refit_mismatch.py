"""Detection of refits that do not reproduce a user's fitted estimator, so that their results do not describe it."""

from diagnostics.analyses.context import AnalysisContext
from diagnostics.models.model import Capability
from diagnostics.models.refit_comparison import RefitComparison

REFIT_MISMATCH_CAUTION = (
    "Refits do not reproduce your fitted model (refit-mismatch). Only what it predicts for a test file or new rows is "
    "its own; every other number describes the refits."
)
REFIT_MISMATCH_HEADLINE = (
    "This shows refits of your model, which do not reproduce the fitted one, so none of it is to be quoted."
)


def compare_with_refits(context: AnalysisContext) -> RefitComparison:
    """Compare the predictions of the user's fitted estimator with those of its refits."""
    return context.get_model().compare_with_refits()


def has_refit_mismatch(context: AnalysisContext) -> bool:
    """Return whether refits fail to reproduce the user's fitted estimator, running the comparison if necessary.

    A reopened audit without its estimator can only use a stored comparison, and returns False if it has none.
    """
    if not context.has_capability(Capability.ORIGINAL):
        return False
    if context.is_estimator_missing:
        return is_known_mismatch(context)
    return context.get_result(compare_with_refits).is_mismatch


def is_known_mismatch(context: AnalysisContext) -> bool:
    """Return whether the refit comparison has already finished and found a mismatch. Never blocks."""
    comparison = context.get_finished_result(compare_with_refits)
    return bool(comparison and comparison.is_mismatch)
