"""Check for a built-in model, a setting or a challenger that is clearly better than the audited model."""

from diagnostics.analyses.alternatives import Alternative
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.model_comparison import compare_models
from diagnostics.checks.finding import CheckNotApplicableError, Finding, FindingSubject, Severity
from diagnostics.config.pages import Page
from diagnostics.config.settings import is_challenger
from diagnostics.formatting import capitalize_first, format_number

CODE = "better-model"
TITLE = "Another model is better"
DESCRIBES_MODEL = True


def run_check(context: AnalysisContext) -> list[Finding]:
    """Report the alternative that the comparison on the Models page recommends, if there is one."""
    if not (context.dataset.features or context.dataset.challengers):
        raise CheckNotApplicableError("The built-in models can use none of the columns.")
    comparison = context.get_result(compare_models)
    if not (winner := comparison.recommended_alternative):
        return []
    name = winner.candidate.format_name(context.audited_model_name)
    scores = f"{format_number(winner.score)} against {format_number(comparison.audited_score)}"
    message = f"{capitalize_first(name)} {_describe_advantage(winner)}: {context.metric.label} {scores}."
    remedy = winner.candidate.build_remedy(context)
    next_step = "Audit it instead." if remedy else f"Tune your model, or use {name} in its place."
    if is_challenger(winner.candidate.model) and not context.settings.scores_held_out:
        next_step = "If it had not seen these rows, switch to it."
    subject = FindingSubject.NONE if comparison.has_audited_signal else FindingSubject.SIGNAL_ELSEWHERE
    return [Finding(CODE, Severity.WARNING, (), message, next_step, Page.MODELS, remedy=remedy, subject=subject)]


def _describe_advantage(winner: Alternative) -> str:
    if winner.is_clearly_better and winner.may_differ_negligibly:
        return "beats the audited model on the same rows, though perhaps by little"
    if winner.is_clearly_better:
        return "clearly beats the audited model on the same rows"
    return "is shown to beat the baseline, and the audited model is not"
