"""Check for duplicate and near-duplicate rows, which inflate OOB and shuffled cross-validation scores."""

from dataclasses import replace

import numpy as np

from diagnostics.analyses.ablation import build_scorable_folds
from diagnostics.analyses.context import AnalysisContext
from diagnostics.checks.finding import MATERIAL_SKILL_DELTA, Finding, FindingSubject, IssueCost, ScoreCaveat, Severity
from diagnostics.config.pages import Page
from diagnostics.config.settings import Remedy
from diagnostics.data.near_duplicates import find_edited_rows, find_interpolated_rows
from diagnostics.data.planning import list_duplicate_key_columns
from diagnostics.data.splits import SplitKind
from diagnostics.errors import UnsupportedDiagnosticError
from diagnostics.formatting import format_count, format_list, format_number, format_percent
from diagnostics.metrics import METRICS
from diagnostics.models.model import Capability

CODE = "duplicate-rows"
TITLE = "Rows are duplicates of each other"
# From this fraction of duplicate rows, a refit measures their cost. A judgement.
_MIN_DUPLICATE_FRACTION = 0.01
# The fraction of rows that must differ from another row in only one or two values. A judgement.
_MIN_EDITED_FRACTION = 0.03
# Near-duplicates are critical if they add this much skill. A judgement.
_MIN_CRITICAL_SKILL_INFLATION = 2 * MATERIAL_SKILL_DELTA
_CAVEAT_REASON = "The model is scored on rows that it has all but seen:"
_NEAR_DUPLICATE_CAVEAT = ScoreCaveat("with rows that were made from others", "without", _CAVEAT_REASON)


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect duplicate and near-duplicate training rows, and measure by a refit how much they inflate the score."""
    findings = _check_exact_duplicates(context)
    if not context.settings.drop_near_copies:
        findings += _check_near_duplicates(context)
    return findings


def _check_exact_duplicates(context: AnalysisContext) -> list[Finding]:
    """Return a finding if training rows repeat in every feature. It can be critical only under a shuffled split."""
    dataset = context.dataset
    duplicate_ids = dataset.duplicate_ids
    duplicate_count = 0 if duplicate_ids is None else len(duplicate_ids) - len(np.unique(duplicate_ids))
    if not duplicate_count:
        return []
    duplicate_fraction = duplicate_count / len(dataset.train)
    message = (
        f"{format_count(duplicate_count, 'training row')} ({format_percent(duplicate_fraction)}) "
        f"{'repeats' if duplicate_count == 1 else 'repeat'} another row in every feature."
    )
    score_labels = ("under a plain shuffle", "with duplicates kept together")
    remedy = Remedy("Keep duplicates together", {"split": "auto"})
    is_shuffled = dataset.split == SplitKind.SHUFFLED
    cost = None
    if duplicate_fraction >= _MIN_DUPLICATE_FRACTION and dataset.split in (SplitKind.SHUFFLED, SplitKind.DUPLICATES):
        cost = IssueCost.from_remedy(context, remedy) if is_shuffled else _compute_shuffled_split_cost(context)
        message += f" {cost.format_sentence(*score_labels)}"
        if context.has_capability(Capability.OOB):
            message += _describe_inflated_oob(context, cost)
    is_inflated = cost is not None and cost.skill_inflation >= MATERIAL_SKILL_DELTA

    if not is_shuffled:
        message += " This audit keeps duplicates together, so its CV score is not inflated."
        next_step = "Remove the duplicates at the source, or keep them together wherever this model is scored."
        severity = Severity.WARNING if is_inflated else Severity.NOTE
        return [Finding(CODE, severity, (), message, next_step, Page.OOB_VS_CV, cost)]
    next_step = "Use the auto split, which keeps duplicates on one side."
    if not cost:
        return [Finding(CODE, Severity.NOTE, (), message, next_step, Page.OOB_VS_CV, remedy=remedy)]
    severity = Severity.CRITICAL if is_inflated else Severity.WARNING
    caveat = ScoreCaveat(*score_labels, _CAVEAT_REASON)
    return [Finding(CODE, severity, (), message, next_step, Page.OOB_VS_CV, cost, remedy, caveat=caveat)]


def _describe_inflated_oob(context: AnalysisContext, cost: IssueCost) -> str:
    """Return a sentence with the OOB score if it beats the corrected score in `cost`, and otherwise "".

    With few trees, the pessimistic bias of OOB can outweigh the effect of duplicates.
    """
    try:
        oob_score = context.start_oob().result().scores_by_tree_count[cost.metric][-1]
    except UnsupportedDiagnosticError:
        return ""
    is_inflated = METRICS[cost.metric].sign * (oob_score - cost.without_fault) > 0
    return f" OOB, which duplicates also fool, gives {format_number(oob_score)}." if is_inflated else ""


def _compute_shuffled_split_cost(context: AnalysisContext) -> IssueCost:
    """Compare the score on plainly shuffled folds with the audited score, whose folds keep duplicates together."""
    audited_job = context.get_model().start_cv_scoring()
    shuffled_splitter = replace(context.dataset.splitter, group_ids=None)
    shuffled_folds = build_scorable_folds(context, shuffled_splitter)
    shuffled_job = context.get_model().with_folds(shuffled_folds).start_cv_scoring()
    return IssueCost.from_scores(context, shuffled_job.result().scores, audited_job.result().scores)


def _check_near_duplicates(context: AnalysisContext) -> list[Finding]:
    """Return a finding for rows interpolated between others (SMOTE), or for edited copies that inflate the score."""
    dataset = context.dataset
    key_columns = list_duplicate_key_columns(dataset.table, dataset.train, dataset.unusable_columns, context.settings)
    frame = dataset.train[key_columns].sort_index()
    edited_fraction = find_edited_rows(frame).mean()
    interpolated_fraction = find_interpolated_rows(frame).mean() if context.task.is_classification else 0
    evidence = []
    if interpolated_fraction:
        percent_text = format_percent(interpolated_fraction)
        evidence.append(f"{percent_text} lie exactly between two others, as oversampling (SMOTE) makes them")
    if edited_fraction >= _MIN_EDITED_FRACTION:
        evidence.append(f"{format_percent(edited_fraction)} repeat another row in all but a value or two")
    if not evidence:
        return []
    remedy = Remedy("Leave the near-duplicates out", {"drop_near_copies": True})
    next_step = "Audit the rows as they were before any were added. Oversample only after splitting."
    subject, summary = FindingSubject.NEAR_DUPLICATES, f"Of the training rows, {format_list(evidence)}."
    if interpolated_fraction and context.get_settings_error(remedy.changes):
        message = f"{summary} Too few rows are left without them to give a score."
        finding = Finding(CODE, Severity.CRITICAL, (), message, next_step, Page.OOB_VS_CV, subject=subject)
        return [replace(finding, caveat=_NEAR_DUPLICATE_CAVEAT)]
    cost = IssueCost.from_remedy(context, remedy)
    is_inflated = cost.skill_inflation >= MATERIAL_SKILL_DELTA
    if not (is_inflated or interpolated_fraction):  # in a dense table, many rows are legitimately that similar
        return []

    if cost.skill_inflation >= _MIN_CRITICAL_SKILL_INFLATION:
        severity = Severity.CRITICAL
    else:
        severity = Severity.WARNING if is_inflated else Severity.NOTE
    caveat = _NEAR_DUPLICATE_CAVEAT if is_inflated else None
    message = f"{summary} {cost.format_sentence('with them', 'without')}"
    return [Finding(CODE, severity, (), message, next_step, Page.OOB_VS_CV, cost, remedy, subject, caveat)]
