"""Check for trees that are too deep."""

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.overfitting import find_pending_depth_advice
from diagnostics.checks.finding import Finding, IssueCost, Severity, require_capability
from diagnostics.config.pages import Page
from diagnostics.models.model import Capability

CODE = "overfit"
TITLE = "The model overfits"
DESCRIBES_MODEL = True


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect overfitting: a refit with a depth limit has a clearly better cross-validated score.

    A perfect training score alone is not reported, because that is normal for a forest.
    """
    require_capability(context, Capability.DEPTH)
    if not (advice := find_pending_depth_advice(context)):
        return []
    depth_limited_result = context.get_model().with_max_depth(advice.depth).start_cv_scoring().result()
    cost = IssueCost.from_scores(context, context.get_fold_scores(), depth_limited_result.scores)
    message = "The deep splits fit noise. " + cost.format_sentence("as it is", f"at depth {advice.depth}")
    next_step = f"Limit the depth to {advice.depth}."
    return [Finding(CODE, Severity.WARNING, (), message, next_step, Page.OVERFITTING, cost, advice.remedy)]
