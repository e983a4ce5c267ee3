"""Check for a few features that carry the score as leaks would.

The data cannot distinguish a strong cause from a leak, so the result is a question to the analyst.
"""

from dataclasses import replace

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.feature_ablation import find_removal_order
from diagnostics.checks.finding import (
    MATERIAL_SKILL_DELTA,
    Finding,
    Severity,
    build_availability_caveat,
    build_exclusion_remedy,
    build_known_columns_remedy,
    compute_exclusion_cost,
    describe_known_columns,
)
from diagnostics.config.pages import Page
from diagnostics.formatting import format_names
from diagnostics.runtime.jobs import JobCancelledError

CODE = "rests-on"
INLINE_TITLE = "Is it known at prediction time"  # for use before other punctuation
TITLE = f"{INLINE_TITLE}?"
DESCRIBES_MODEL = True


def run_check(context: AnalysisContext) -> list[Finding]:
    """Return the verdict's `question`, whether the dominant columns are known in time, if they look like leaks."""
    order = context.get_result(find_removal_order)
    if not order.suggests_leak:
        return []
    unanswered_columns = [name for name in order.dominant_columns if name not in context.settings.known]
    columns = unanswered_columns or list(order.dominant_columns)
    if (cost := compute_exclusion_cost(context, columns)).skill_inflation < MATERIAL_SKILL_DELTA:
        return []
    pronoun, question_start = ("it", "Is it") if len(columns) == 1 else ("them", "Are they")
    exclusion, confirmation = build_exclusion_remedy(context, columns), build_known_columns_remedy(context, columns)
    question = Finding(
        CODE,
        Severity.NOTE,
        tuple(columns),
        f"Much of the score comes from {format_names(columns, 6)}. "
        f"{cost.format_sentence(f'with {pronoun}', 'without')}",
        f"A table cannot say when a column gets its value. {question_start} known at the moment of predicting?",
        Page.IMPORTANCE,
        cost,
        remedy=exclusion and replace(exclusion, label=f"No: leave {pronoun} out"),
        caveat=build_availability_caveat(columns),
        confirmation=replace(confirmation, label=f"Yes, {'it is' if len(columns) == 1 else 'they are'} known"),
    )
    return [question if unanswered_columns else question.mark_answered(describe_known_columns(columns))]


def list_assumed_columns(context: AnalysisContext) -> tuple[str, ...]:
    """Return the dominant columns that the analyst has not confirmed. Empty on an error, which `run_check` reports."""
    job = context.start_analysis(find_removal_order)
    if isinstance(job.future.exception(), JobCancelledError):
        raise JobCancelledError
    columns = job.result().dominant_columns if job.has_succeeded else ()
    answered_names = (*context.settings.known, *context.settings.same_subjects)
    return tuple(name for name in columns if name not in answered_names)
