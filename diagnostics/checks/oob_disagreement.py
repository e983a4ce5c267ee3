"""Check for an out-of-bag (OOB) score that disagrees with the cross-validated score."""

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.oob import OobAnswer, build_oob_verdict, is_gap_caused_by_weights
from diagnostics.checks.finding import Finding, Severity, require_capability
from diagnostics.config.pages import Page
from diagnostics.formatting import format_number
from diagnostics.models.model import Capability

CODE = "oob-disagrees"
TITLE = "OOB and CV disagree"
DESCRIBES_MODEL = True


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect an out-of-bag score that differs from the cross-validated score by more than the metric's margin."""
    require_capability(context, Capability.OOB)
    oob_job, cv_job = context.start_oob(), context.get_model().start_ensemble_curve()
    verdict = build_oob_verdict(context, context.audited_model_name, oob_job.result(), cv_job.result())
    if verdict.answer != OobAnswer.DISAGREES:
        return []
    message = (
        f"OOB gives {context.metric.label} {format_number(verdict.oob)} and cross-validation "
        f"{format_number(verdict.cv)}. The likely cause: {verdict.cause}."
    )
    # With unequal weights, the gap is a known defect of the OOB score, and says nothing about the model or the data.
    severity = Severity.NOTE if is_gap_caused_by_weights(context, verdict.difference) else Severity.WARNING
    return [Finding(CODE, severity, (), message, "Quote the CV score, not the OOB score.", Page.OOB_VS_CV)]
