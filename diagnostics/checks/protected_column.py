"""Check for a user's model that uses a protected column."""

from diagnostics.analyses.context import AnalysisContext
from diagnostics.checks.finding import (
    CheckNotApplicableError,
    Finding,
    Severity,
    build_exclusion_remedy,
    compute_exclusion_cost,
)
from diagnostics.config.pages import Page
from diagnostics.formatting import format_names

CODE = "protected-column"
TITLE = "Your model uses a protected column"


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect protected columns that the model's predictions depend on, and report the score of a refit without them."""
    if not context.settings.protected:
        raise CheckNotApplicableError("No column is marked as protected.")
    if context.dataset.score_columns:
        raise CheckNotApplicableError("A column of scores does not show what it was made from.")
    columns = [name for name in context.settings.protected if context.get_model().depends_on_column(name)]
    if not columns:
        return []
    pronoun = "it" if len(columns) == 1 else "them"
    cost_text = compute_exclusion_cost(context, columns).format_sentence(f"with {pronoun}", "without")
    message = f"Your model's predictions change with {format_names(columns)}. {cost_text}"
    next_step = (
        f"Decide whether it may use {pronoun}. Leaving {pronoun} out does not remove the features that stand in."
    )
    remedy = build_exclusion_remedy(context, columns)
    # The finding carries no cost, because a negligible cost must not downgrade it to a note.
    return [Finding(CODE, Severity.WARNING, tuple(columns), message, next_step, Page.IMPORTANCE, remedy=remedy)]
