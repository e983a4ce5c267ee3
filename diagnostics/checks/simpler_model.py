"""Check for a linear model or a shallow tree that scores as well as the audited model."""

from diagnostics.analyses.alternatives import Alternative
from diagnostics.analyses.baseline import has_signal
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.model_comparison import compare_models
from diagnostics.analyses.uncertainty import ComparisonOutcome
from diagnostics.checks.finding import CheckNotApplicableError, Finding, FindingSubject, Severity, require_capability
from diagnostics.config.pages import Page
from diagnostics.formatting import capitalize_first, format_number
from diagnostics.models.model import Capability

CODE = "simpler-model-ties"
TITLE = "A simpler model does as well"
DESCRIBES_MODEL = True
_AT_LEAST_AS_GOOD = (ComparisonOutcome.BETTER, ComparisonOutcome.EQUIVALENT)


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect a linear model or a shallow tree that is as good as the audited model, fold by fold.

    Only the shallowest such tree is reported. A model that is clearly better is left to the better-model check.
    """
    require_capability(context, Capability.TREES)  # any other model may itself be the simple one
    if not context.dataset.features:
        raise CheckNotApplicableError("The built-in models can use none of the columns.")
    if not has_signal(context):
        raise CheckNotApplicableError("The model is not shown to beat the baseline, so a tie would mean nothing.")
    alternatives = context.get_result(compare_models).list_alternatives()
    is_ensemble = context.has_capability(Capability.ENSEMBLE_MEMBERS) or context.get_model().depth_curve_limit
    alternatives_by_subject = {
        FindingSubject.LINEAR_MODEL: [other for other in alternatives if other.candidate.model == "linear"],
        FindingSubject.SHALLOW_TREE: [other for other in alternatives if other.candidate.max_depth and is_ensemble],
    }
    return [
        _build_tie_finding(context, subject, tie)
        for subject, simple_models in alternatives_by_subject.items()
        if (tie := _find_first_tie(simple_models))
    ]


def _find_first_tie(alternatives: list[Alternative]) -> Alternative | None:
    """Return the first alternative that is at least as good as the audited model, unless one is clearly better."""
    if any(alternative.is_clearly_better for alternative in alternatives):
        return None
    return next((other for other in alternatives if other.difference.outcome in _AT_LEAST_AS_GOOD), None)


def _build_tie_finding(context: AnalysisContext, subject: FindingSubject, tie: Alternative) -> Finding:
    name = capitalize_first(tie.candidate.format_name(context.audited_model_name))
    scores = f"{format_number(tie.score)} against {format_number(context.get_result(compare_models).audited_score)}"
    message = f"{name} is as good as the audited model: {context.metric.label} {scores}."
    next_step = "Prefer the simpler model: it is easier to explain and to run."
    remedy = tie.candidate.build_remedy(context)
    return Finding(CODE, Severity.NOTE, (), message, next_step, Page.MODELS, remedy=remedy, subject=subject)
