"""Leak detector for one column that predicts the target better than a legitimate feature would."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.single_column import SingleColumnScorer, compute_single_column_skills
from diagnostics.analyses.splits.gaps import find_subject_grouping
from diagnostics.checks.finding import MATERIAL_SKILL_DELTA, NEGLIGIBLE_SKILL_DELTA, format_skill_as_score
from diagnostics.checks.leaks import LeakEvidence, estimate_remaining_skills
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.data.column_roles import tokenize_name
from diagnostics.formatting import quote_name
from diagnostics.metrics import Array

# The single-column skill from which a column is suspect, by kind of column. Each is a judgement.
_MIN_MISSINGNESS_SKILL = 0.66
_MIN_LABEL_LIKE_SKILL = 0.76
_MIN_SUSPECT_SKILL = 0.85
_MIN_NEAR_PERFECT_SKILL = 0.95
_MIN_NEAR_EXACT_SKILL = 0.98
_MIN_TARGET_COPY_SKILL = 0.99
_MIN_RECODING_CORRELATION = 0.999  # of ranks; a judgement
_MIN_WORD_LENGTH = 3  # of a word that two names share
# More near-exact columns than this suggest a time series, and not leaks. A judgement.
_MAX_NEAR_EXACT_COLUMN_COUNT = 3
# The suspects are needed if dropping them multiplies (1 - skill) by at least this. A judgement.
_MIN_ERROR_RATIO = 1.6
# The suspects dominate if the other features retain this skill, and yet this much skill is lost. Judgements.
_MIN_REMAINING_SKILL = 0.2
_MIN_DOMINANT_SKILL_LOSS = 2 * MATERIAL_SKILL_DELTA
# A column's missingness explains its skill if it comes within this much of that skill. A judgement.
_MISSINGNESS_SKILL_TOLERANCE = 0.05
# A group-level feature with this many distinct values per group identifies subjects. A judgement.
_MIN_SUBJECT_DISTINCT_RATIO = 0.5


@dataclass(frozen=True)
class _SuspectColumn:
    """A column whose single-column skill is high enough to suggest a leak."""

    name: str
    skill: float
    # It has no more values than there are classes, or its missingness predicts the target. Few valid features do.
    is_label_like: bool
    message: str


def find_strong_predictor_leaks(context: AnalysisContext, columns: list[str]) -> list[LeakEvidence]:
    """Return evidence for columns that predict the target very well alone, and that the others cannot replace.

    The suspects are dropped together, so that one leak cannot mask another. Strength alone is never conclusive.
    """
    suspects = [suspect for suspect in context.get_result(_find_suspect_columns) if suspect.name in columns]
    near_exact = [suspect for suspect in suspects if suspect.skill >= _MIN_NEAR_EXACT_SKILL]
    label_like = [suspect for suspect in suspects if suspect.is_label_like]
    if not (selected := list(dict.fromkeys(near_exact[:_MAX_NEAR_EXACT_COLUMN_COUNT] + label_like)) or suspects[:1]):
        return []
    skill_with, skill_without = estimate_remaining_skills(context, columns, [suspect.name for suspect in selected])
    skill_loss = skill_with - skill_without
    is_needed = skill_loss >= MATERIAL_SKILL_DELTA and 1 - skill_without >= _MIN_ERROR_RATIO * (1 - skill_with)
    # A sole cause of the target is strong too, but then the other features have no skill.
    do_others_have_skill = skill_without >= _MIN_REMAINING_SKILL
    dominates_others = is_needed and do_others_have_skill and skill_loss >= _MIN_DOMINANT_SKILL_LOSS
    is_series = len(near_exact) > _MAX_NEAR_EXACT_COLUMN_COUNT  # such as the earlier years of the target
    evidence = []
    for suspect in selected:
        is_near_exact = suspect in near_exact and do_others_have_skill and not is_series
        if suspect.is_label_like:
            is_conclusive = suspect.skill >= _MIN_TARGET_COPY_SKILL or (
                is_needed and _is_label_implausible(context, suspect, dominates_others)
            )
        else:
            has_more_evidence = suspect.skill >= _MIN_NEAR_PERFECT_SKILL or _is_named_like_target(context, suspect.name)
            is_copy = not is_series and _is_target_recoding(context, suspect.name)
            is_conclusive = is_copy or (is_near_exact and is_needed) or (dominates_others and has_more_evidence)
        is_near_perfect = suspect.skill >= _MIN_NEAR_PERFECT_SKILL and do_others_have_skill and not is_series
        if is_conclusive or suspect.is_label_like or dominates_others or is_near_exact:
            evidence.append(
                LeakEvidence((suspect.name,), suspect.message, is_conclusive, is_near_perfect=is_near_perfect)
            )
    return evidence


def _is_label_implausible(context: AnalysisContext, suspect: _SuspectColumn, dominates_others: bool) -> bool:
    """Return whether a label-like column is too strong to be a legitimate feature."""
    # Two values explain at most 3/4 of the variance of a regression target's ranks, so any such suspect qualifies.
    return dominates_others or suspect.skill >= _MIN_LABEL_LIKE_SKILL or not context.task.is_classification


def _is_named_like_target(context: AnalysisContext, column_name: str) -> bool:
    """Return whether the column's name shares a word with the target's, as "Churn Score" does with "Churn"."""
    target_words = {word for word in tokenize_name(context.settings.target) if len(word) >= _MIN_WORD_LENGTH}
    return not target_words.isdisjoint(tokenize_name(column_name))


def _is_target_recoding(context: AnalysisContext, column_name: str) -> bool:
    """Return whether the column orders the rows as a regression target does, as a copy in another unit would."""
    values = pd.Series(context.dataset.get_encoded_column(column_name))
    correlation = values.corr(pd.Series(context.matrix.y), "spearman")
    return not context.task.is_classification and bool(abs(correlation) >= _MIN_RECODING_CORRELATION)


def _shares_only_a_trend(context: AnalysisContext, scorer: SingleColumnScorer, values: Array, skill: float) -> bool:
    """Return whether a column's `skill` is only that of the time, which any column that rises with time has too.

    A leak also follows the target's changes from one row to the next.
    """
    if (times := context.dataset.splitter.times) is None:
        return False
    time_ranks = np.unique(times, return_inverse=True)[1]
    if skill >= scorer.compute_skill(time_ranks.astype(float)) + NEGLIGIBLE_SKILL_DELTA:
        return False
    changes = pd.DataFrame({"column": values, "target": context.matrix.y}).iloc[time_ranks.argsort()].diff()
    return not changes.corr("spearman").iloc[0, 1] ** 2 >= _MIN_SUSPECT_SKILL


def _find_suspect_columns(context: AnalysisContext) -> list[_SuspectColumn]:
    """Return the features whose values or missingness predict the target suspiciously well alone, strongest first."""
    scorer = SingleColumnScorer(context)
    suspects = []
    for name, skill in context.get_result(compute_single_column_skills).items():
        values = context.dataset.get_encoded_column(name)
        missing_mask = np.isnan(values)
        missingness_skill = scorer.compute_skill(missing_mask) if missing_mask.any() else 0
        is_label_like = pd.Series(values).nunique() <= context.task.class_count
        if missingness_skill >= max(_MIN_MISSINGNESS_SKILL, skill - _MISSINGNESS_SKILL_TOLERANCE):
            score_text = format_skill_as_score(context, missingness_skill)
            message = f"Whether {quote_name(name)} is missing predicts the target with {score_text}."
            suspects.append(_SuspectColumn(name, max(skill, missingness_skill), is_label_like=True, message=message))
        elif skill >= (_MIN_LABEL_LIKE_SKILL if is_label_like else _MIN_SUSPECT_SKILL) and (
            is_label_like or not _shares_only_a_trend(context, scorer, values, skill)
        ):
            message = f"{quote_name(name)} alone predicts the target with {format_skill_as_score(context, skill)}."
            suspects.append(_SuspectColumn(name, skill, is_label_like, message))
    # A patient's ID or birth weight predicts the patient's other rows. The repeated-subjects check reports that.
    subject = find_subject_grouping(context) if suspects else None
    omitted_names = subject[0].find_group_level_columns(context, _MIN_SUBJECT_DISTINCT_RATIO) if subject else []
    # Likewise a date predicts its neighbours in time, which the time-order check reports.
    omitted_names += [feature.name for feature in context.dataset.features if feature.kind == ColumnKind.DATE]
    return [suspect for suspect in suspects if suspect.is_label_like or suspect.name not in omitted_names]
