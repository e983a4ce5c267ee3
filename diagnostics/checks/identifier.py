"""Check for columns that identify rows, such as row numbers and keys."""

import numpy as np

from diagnostics.analyses.ablation import cross_validate_built_in_model
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.single_column import SingleColumnScorer
from diagnostics.checks.finding import (
    MATERIAL_SKILL_DELTA,
    Finding,
    IssueCost,
    ScoreCaveat,
    Severity,
    build_exclusion_remedy,
    compute_exclusion_cost,
    format_skill_as_score,
)
from diagnostics.config.pages import Page
from diagnostics.data.column_roles import ExclusionReason
from diagnostics.data.encoding import fit_feature
from diagnostics.formatting import format_count, quote_name
from diagnostics.metrics import Array

CODE = "identifier"
TITLE = "A column identifies rows"
# Free text identifies rows if its distinct values number over this fraction of the rows. A judgement.
_MIN_DISTINCT_FRACTION = 0.9
# An identifier predicts the target if its skill exceeds this many standard errors by a material delta. A judgement.
_CHANCE_STANDARD_ERRORS = 3


def run_check(context: AnalysisContext) -> list[Finding]:
    """Report each identifier column, score it alone against the target, and measure its effect on the model's score.

    The group and time columns are skipped unless the model uses them as features.
    """
    scorer = SingleColumnScorer(context)
    split_columns = (context.settings.group, context.settings.time)
    return [
        _build_identifier_finding(context, name, scorer)
        for name, exclusion_reason in context.dataset.unusable_columns.items()
        if (name not in split_columns or name in context.get_model().feature_columns)
        and _is_row_identifier(context, name, exclusion_reason)
    ]


def _is_row_identifier(context: AnalysisContext, column_name: str, exclusion_reason: str) -> bool:
    """Return whether an unusable column is an identifier, or free text that is nearly unique per row.

    Free text that a user's model takes as input does not count, since that model may process text.
    """
    if exclusion_reason == ExclusionReason.IDENTIFIER:
        return True
    model = context.get_model()
    is_user_model_input = model.selects_own_inputs and column_name in model.feature_columns
    if exclusion_reason != ExclusionReason.FREE_TEXT or is_user_model_input:
        return False
    values = context.dataset.train[column_name]
    return bool(values.nunique() > _MIN_DISTINCT_FRACTION * len(values))


def _build_identifier_finding(context: AnalysisContext, column_name: str, scorer: SingleColumnScorer) -> Finding:
    """Build the finding for one identifier column.

    The severity depends on whether the column predicts the target, and on whether the model uses the column.
    """
    dataset, model, columns = context.dataset, context.get_model(), (column_name,)
    values = dataset.train[column_name]
    encoded_values = fit_feature(column_name, dataset.table.get_column(column_name).kind, values).encode_values(values)
    message = (
        f"{quote_name(column_name)} has {format_count(values.nunique(), 'value')} in {len(values):,} training rows: "
        "it labels rows."
    )
    skill = scorer.compute_skill(encoded_values)
    is_predictive = skill > MATERIAL_SKILL_DELTA + _compute_chance_skill_bound(context)
    if is_predictive:
        score_text = format_skill_as_score(context, skill)
        message += f" It predicts the target ({score_text} alone), so its order is not random."

    if model.depends_on_column(column_name):
        message += " Your model uses it." if model.selects_own_inputs else ""
        cost = compute_exclusion_cost(context, [column_name])
        is_inflated = cost.skill_inflation >= MATERIAL_SKILL_DELTA
        severity = Severity.CRITICAL if is_predictive and is_inflated else Severity.WARNING
        message += f" {cost.format_sentence('with it', 'without')}"
        next_step = "Leave it out: new rows will bring values that the model has never seen."
        caveat = (
            ScoreCaveat(f"with {quote_name(column_name)}", "without", "It only labels rows:") if is_inflated else None
        )
        remedy = build_exclusion_remedy(context, [column_name])
        return Finding(CODE, severity, columns, message, next_step, Page.IMPORTANCE, cost, remedy, caveat=caveat)

    if not is_predictive or model.selects_own_inputs:
        message += " Your model does not use it." if model.selects_own_inputs else " It is left out."
        return Finding(CODE, Severity.NOTE, columns, message, "Keep it out of any model.", Page.DATA)

    cost = _compute_inclusion_cost(context, encoded_values)
    message += f" It is left out. {cost.format_sentence('with it put back', 'as audited')}"
    next_step = "Keep it out of any model, and find out whether the file is sorted by the outcome or by time."
    severity = Severity.WARNING if cost.skill_inflation >= MATERIAL_SKILL_DELTA else Severity.NOTE
    return Finding(CODE, severity, columns, message, next_step, Page.DATA, cost)


def _compute_chance_skill_bound(context: AnalysisContext) -> float:
    """Return the skill that an uninformative column can reach by chance: three standard errors, or 0 in regression."""
    if not context.task.is_classification:
        return 0
    class_counts = np.bincount(context.matrix.y).clip(1)
    # For two classes, the null variance of 2 × ROC AUC − 1 is about (1/n0 + 1/n1) / 3 (Mann-Whitney).
    variance = np.mean(1 / class_counts) * 2 / 3
    return float(_CHANCE_STANDARD_ERRORS * np.sqrt(variance))


def _compute_inclusion_cost(context: AnalysisContext, encoded_values: Array) -> IssueCost:
    """Compare the score with `encoded_values`, of shape (n_rows,), added as a feature with the audited score."""
    extended_matrix = context.matrix.append_columns(encoded_values)
    extended_scores = cross_validate_built_in_model(context, extended_matrix)
    return IssueCost.from_scores(context, extended_scores, context.get_fold_scores())
