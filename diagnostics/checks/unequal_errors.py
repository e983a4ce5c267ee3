"""Check for error or flag rates that differ between the levels of a protected column.

It reports a measurement, and makes no legal judgement.
"""

from diagnostics.analyses.calibration import RateGap
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.fairness import ProtectedColumnReport, analyze_fairness
from diagnostics.checks.finding import Finding, Severity
from diagnostics.config.pages import Page
from diagnostics.config.settings import ThresholdRule
from diagnostics.formatting import format_names, format_number, format_percent, quote_name

CODE = "unequal-errors"
TITLE = "Errors differ across a protected column"
DESCRIBES_MODEL = True
_RATE_LABELS = {
    "recall": "recall",
    "precision": "precision",
    "fpr": "the false-positive rate",
    "flagged": "the share flagged",
    "mae": "the mean absolute error",
}


def run_check(context: AnalysisContext, rule: ThresholdRule) -> list[Finding]:
    """Report each protected column whose levels differ significantly in a rate, at the threshold set by `rule`."""
    reports = context.get_result(analyze_fairness, rule).columns
    return [_build_rate_gap_finding(report, context.task.is_classification) for report in reports if report.gaps]


def _build_rate_gap_finding(report: ProtectedColumnReport, is_classification: bool) -> Finding:
    """Build the finding for one protected column: a warning if an error rate differs, and otherwise a note."""
    gaps_text = "; ".join(describe_rate_gap(gap, is_classification) for gap in report.gaps)
    prefix = "At the chosen threshold, by" if is_classification else "By"
    message = f"{prefix} {quote_name(report.column)}, {gaps_text}. Chance does not explain that."
    if not report.error_gaps:
        message += " No error rate is shown to differ."
    if report.stand_ins:
        message += f" Features that stand in for it: {format_names(report.stand_ins)}."
    next_step = "Decide whether that is acceptable. This is a measurement, and no legal judgement."
    severity = Severity.WARNING if report.error_gaps else Severity.NOTE
    return Finding(CODE, severity, (report.column,), message, next_step, Page.THRESHOLD)


def describe_rate_gap(gap: RateGap, is_classification: bool = True) -> str:
    """Return a clause that names the rate, and gives its value for the higher level and for the lower level."""
    is_bias = gap.rate == "overstated"

    def format_rate(value: float) -> str:
        if not is_classification:
            return format_number(value, signed=is_bias)
        return f"{100 * value:+z.1f} points" if is_bias else format_percent(value)

    bias_label = (
        "the probability less the observed rate" if is_classification else "the prediction less the actual value"
    )
    rate_label = bias_label if is_bias else _RATE_LABELS[gap.rate]
    return (
        f"{rate_label} is {format_rate(gap.higher)} for {quote_name(gap.higher_level)} "
        f"and {format_rate(gap.lower)} for {quote_name(gap.lower_level)}"
    )
