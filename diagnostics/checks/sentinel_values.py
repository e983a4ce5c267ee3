"""Check for numbers that are not measurements: missing-value codes such as -200, 999 or 0, and a capped target."""

from dataclasses import replace

import numpy as np

from diagnostics.analyses.context import AnalysisContext
from diagnostics.checks.finding import (
    MATERIAL_SKILL_DELTA,
    Finding,
    FindingSubject,
    IssueCost,
    ScoreCaveat,
    Severity,
    mark_measured_on_surrogate,
)
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.pages import Page
from diagnostics.config.settings import Remedy
from diagnostics.data.sentinels import MIN_CONTINUOUS_DISTINCT_COUNT, find_sentinels, has_zero_sentinel
from diagnostics.formatting import format_exact_number, format_list, format_percent, quote_name

CODE = "sentinel-values"
TITLE = "A number is not what it seems"
# A cap needs this many rows, and this fraction of the rows, at the target's maximum. Judgements.
_MIN_CAPPED_ROW_COUNT = 8
_MIN_CAPPED_ROW_FRACTION = 0.01
# The maximum must also be this many times as frequent as this quantile of the next highest values. Judgements.
_MIN_CAP_FREQUENCY_RATIO = 3
_REFERENCE_FREQUENCY_QUANTILE = 0.75


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect missing-value codes in numeric columns, and a regression target with many rows at its maximum.

    A code is a repeated extreme value that lies apart from the others. A refit that reads it as missing gives the cost.
    """
    train, target = context.dataset.train, context.settings.target
    numeric_columns = [feature.name for feature in context.dataset.features if feature.kind == ColumnKind.NUMBER]
    feature_sentinels = [(name, value) for name in numeric_columns for value in find_sentinels(train[name])]
    feature_sentinels += [(name, 0.0) for name in numeric_columns if has_zero_sentinel(train[name])]
    is_regression = not context.task.is_classification
    target_sentinels = [(target, value) for value in find_sentinels(train[target])] if is_regression else []
    cap_findings = _check_capped_target(context) if is_regression and not target_sentinels else []
    if not context.get_model().selects_own_inputs:
        return _build_sentinel_findings(context, target_sentinels + feature_sentinels) + cap_findings
    # A user's model receives the raw values, so only its owner can fix a code in a feature.
    feature_findings = [
        replace(mark_measured_on_surrogate(finding), remedy=None)
        for finding in _build_sentinel_findings(context.surrogate_context, feature_sentinels)
    ]
    return _build_sentinel_findings(context, target_sentinels) + feature_findings + cap_findings


def _build_sentinel_findings(context: AnalysisContext, sentinels: list[tuple[str, float]]) -> list[Finding]:
    """Return one finding for all (column name, value) `sentinels`, with the score when they are read as missing."""
    if not sentinels:
        return []
    all_sentinels = [list(sentinel) for sentinel in (*context.settings.sentinels, *sentinels)]
    remedy = Remedy("Read them as missing", {"sentinels": all_sentinels})
    cost = IssueCost.from_remedy(context, remedy)
    descriptions = []
    for name, value in sentinels:
        row_fraction = (context.dataset.train[name] == value).mean()
        descriptions.append(
            f"{format_exact_number(value)} in {quote_name(name)} ({format_percent(row_fraction)} of rows)"
        )
    columns = tuple(dict(sentinels))
    is_in_target = context.settings.target in columns
    is_material = abs(cost.skill_inflation) >= MATERIAL_SKILL_DELTA
    if is_in_target and is_material:
        severity = Severity.CRITICAL
        caveat = ScoreCaveat("with codes for missing read as numbers", "without", "The target itself holds such codes:")
    else:
        severity = Severity.WARNING if is_in_target or is_material else Severity.NOTE
        caveat = None
    message = (
        f"These values lie far from all others and look like codes for missing: {format_list(descriptions, 4)}. "
        f"{cost.format_sentence('with them as numbers', 'with them as missing')}"
    )
    next_step = "If they are codes, read them as missing. Trees cope with them in a feature; means and rules do not."
    return [Finding(CODE, severity, columns, message, next_step, Page.DATA, cost, remedy, caveat=caveat)]


def _check_capped_target(context: AnalysisContext) -> list[Finding]:
    """Return a warning if a continuous target has an unusual number of rows at exactly its maximum.

    There is no remedy: dropping the capped rows would drop the highest values.
    """
    y, target = context.matrix.y, context.settings.target
    distinct_values, counts = np.unique(y, return_counts=True)
    if len(distinct_values) < MIN_CONTINUOUS_DISTINCT_COUNT:
        return []
    capped_row_count = counts[-1]
    if capped_row_count < max(_MIN_CAPPED_ROW_COUNT, _MIN_CAPPED_ROW_FRACTION * len(y)):
        return []
    next_highest_counts = counts[-MIN_CONTINUOUS_DISTINCT_COUNT // 2 : -1]
    if capped_row_count < _MIN_CAP_FREQUENCY_RATIO * np.quantile(next_highest_counts, _REFERENCE_FREQUENCY_QUANTILE):
        return []
    cap_text = format_exact_number(distinct_values[-1])
    message = (
        f"{format_percent(capped_row_count / len(y))} of training rows have exactly {cap_text} "
        f"in {quote_name(target)}, and none has more: the target looks capped. "
        "The model cannot predict above the cap, and is scored as if those rows were right."
    )
    next_step = f"Get the true values, or say that a prediction near {cap_text} means that or more."
    subject = FindingSubject.CAPPED_TARGET
    return [Finding(CODE, Severity.WARNING, (target,), message, next_step, Page.THRESHOLD, subject=subject)]
