"""Check for a user's score column that is implausibly better than every cross-validated built-in model."""

from dataclasses import replace

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.plausibility import (
    LARGE_SKILL_LEAD,
    find_best_built_in_model,
    is_lead_implausible,
    is_lead_significant,
)
from diagnostics.analyses.score_estimates import estimate_model_scores
from diagnostics.checks.finding import CheckNotApplicableError, Finding, IssueCost, ScoreCaveat, Severity
from diagnostics.config.pages import Page
from diagnostics.config.settings import MODEL_LABELS, Remedy
from diagnostics.formatting import format_number
from diagnostics.metrics import METRICS

CODE = "scores-too-good"
TITLE = "The scores look too good"


def run_check(context: AnalysisContext, built_in_context: AnalysisContext, has_applied_remedies: bool) -> list[Finding]:
    """Detect scores that were probably predicted on training rows, by comparing them with the best built-in model.

    `built_in_context` holds the built-in models, with the remedies of any critical findings applied.
    `has_applied_remedies` is whether there were such findings.
    """
    if not context.dataset.features:
        raise CheckNotApplicableError(
            "The table has no features, so no built-in model can say what score is plausible."
        )
    best_name, built_in_scores = find_best_built_in_model(built_in_context)
    user_scores = context.get_fold_scores()
    if not is_lead_implausible(context, user_scores, built_in_scores):
        return []
    if not (has_applied_remedies or is_lead_significant(context, user_scores, built_in_scores)):
        return []

    cost = IssueCost.from_scores(context, user_scores, built_in_scores)
    user_score = context.get_result(estimate_model_scores, context.audited_model_name)[cost.metric].mean
    cost = replace(cost, with_fault=user_score)
    cause = "made on the model's own training rows"
    if has_applied_remedies:
        cause += ", or profit from an issue that is found below"
    finding = Finding(
        CODE,
        Severity.CRITICAL if cost.skill_inflation >= LARGE_SKILL_LEAD else Severity.WARNING,
        context.settings.model_scores,
        f"Your scores have {METRICS[cost.metric].label} {format_number(cost.with_fault)}, and the best built-in model, "
        f"{MODEL_LABELS[best_name]}, has {format_number(cost.without_fault)} on rows that it has not seen. "
        f"Scores that far ahead were probably {cause}.",
        "Bring scores for rows that the model has not seen. If these are such, it has columns that this table lacks.",
        Page.MODELS,
        cost,
        caveat=ScoreCaveat(
            "for your scores", "for the best built-in model", f"Yours were probably {cause}: until that is settled,"
        ),
        confirmation=Remedy("They are for rows that it had not seen", {"scores_held_out": True}),
    )
    if context.settings.scores_held_out:
        return [finding.mark_answered("the scores are for rows that the model had not seen")]
    return [finding]
