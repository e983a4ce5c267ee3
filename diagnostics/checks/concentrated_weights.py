"""Check for a few rows that hold most of the weight."""

import numpy as np

from diagnostics.analyses.context import AnalysisContext
from diagnostics.checks.finding import CheckNotApplicableError, Finding, Severity
from diagnostics.config.pages import Page
from diagnostics.data.weights import get_weighting_columns
from diagnostics.formatting import format_count, format_names, format_percent
from diagnostics.metrics import Array
from diagnostics.weighting import compute_effective_size

CODE = "concentrated-weights"
TITLE = "A few rows hold most of the weight"
# Judgements. In a national survey, half of the weight takes about 20% of the rows,
# and the effective size is about half of the row count.
_MAX_HEAVY_ROW_FRACTION = 0.05
_MAX_EFFECTIVE_SIZE_FRACTION = 0.1


def are_weights_concentrated(weights: Array) -> bool:
    """Return whether a few rows hold over half of the weight, or the effective sample size is a small fraction."""
    has_few_heavy_rows = _count_heavy_rows(weights) <= _MAX_HEAVY_ROW_FRACTION * len(weights)
    return has_few_heavy_rows or compute_effective_size(weights) <= _MAX_EFFECTIVE_SIZE_FRACTION * len(weights)


def _count_heavy_rows(weights: Array) -> int:
    """Return the fewest rows that hold over half of the weight."""
    cumulative_weights = np.sort(weights)[::-1].cumsum()
    return int(cumulative_weights.searchsorted(cumulative_weights[-1] / 2, "right")) + 1


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect that the heaviest few training rows decide every score."""
    if (weights := context.matrix.weights) is None:
        raise CheckNotApplicableError("No column is marked as a weight or an exposure.")
    if not are_weights_concentrated(weights):
        return []
    columns = tuple(get_weighting_columns(context.settings).values())
    message = (
        f"Over half of {format_names(columns)} lies in {format_count(_count_heavy_rows(weights), 'row')} of the "
        f"{len(weights):,} training rows, and the heaviest has {format_percent(weights.max() / weights.sum())}. "
        "Every score is about as precise as one from "
        f"{format_count(round(compute_effective_size(weights)), 'row')} of equal weight."
    )
    next_step = "Check the largest values for errors. If they are right, cap them, or report each score's interval."
    return [Finding(CODE, Severity.WARNING, columns, message, next_step, Page.DATA)]
