"""Check for predicted probabilities that do not match the observed rates."""

from diagnostics.analyses.baseline import has_signal
from diagnostics.analyses.calibration import analyze_overall_reliability
from diagnostics.analyses.context import AnalysisContext
from diagnostics.checks.finding import CheckNotApplicableError, Finding, Severity, require_capability
from diagnostics.config.pages import Page
from diagnostics.config.settings import Remedy
from diagnostics.formatting import format_percent
from diagnostics.models.model import Capability

CODE = "miscalibrated"
TITLE = "Probabilities are not rates"
DESCRIBES_MODEL = True
_WARNING_CALIBRATION_ERROR = 0.08  # a smaller mean gap between probability and observed rate is a note; a judgement


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect miscalibration: the binned error of the held-out probabilities exceeds both a fixed limit and chance."""
    if not context.task.is_classification:
        raise CheckNotApplicableError("A regression model gives no probabilities.")
    require_capability(context, Capability.PROBABILITIES)
    if not has_signal(context):
        raise CheckNotApplicableError(
            "The model is not shown to beat the baseline, so its probabilities are of no use."
        )
    curve = context.get_result(analyze_overall_reliability)
    if not curve.is_miscalibrated:
        return []
    is_weighted = "weight" in curve.bins
    bin_weights = curve.bins["weight" if is_weighted else "rows"]
    weighted_errors = (curve.bins["mean"] - curve.bins["predicted"]).abs() * bin_weights
    rate_label = "weighted observed rate" if is_weighted else "observed rate"
    worst_bin = curve.bins.loc[weighted_errors.idxmax()]
    message = (
        f"Probabilities are off by {100 * curve.calibration_error:.1f} points on average: where the model says "
        f"{format_percent(worst_bin['predicted'])}, the {rate_label} is {format_percent(worst_bin['mean'])} "
        f"({worst_bin['rows']:,.0f} rows)."
    )
    next_step = "Use the probabilities to rank rows. Calibrate the model before quoting them as risks."
    has_class_weights = context.has_capability(Capability.BUILT_IN) and bool(context.settings.class_weight)
    remedy = Remedy("Remove the class weights", {"class_weight": None}) if has_class_weights else None
    severity = Severity.WARNING if curve.calibration_error > _WARNING_CALIBRATION_ERROR else Severity.NOTE
    return [Finding(CODE, severity, (), message, next_step, Page.THRESHOLD, remedy=remedy)]
