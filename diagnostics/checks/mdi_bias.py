"""Check for impurity-based importance (MDI) that ranks random noise above informative features."""

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.importance import compute_feature_importance, is_above_noise
from diagnostics.checks.finding import CheckNotApplicableError, Finding, FindingSubject, Severity, require_capability
from diagnostics.config.pages import Page
from diagnostics.formatting import format_count, format_names, format_ordinal
from diagnostics.models.model import Capability

CODE = "mdi-bias"
TITLE = "MDI ranks noise above real columns"
DESCRIBES_MODEL = True


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect features with significant permutation importance whose MDI is below that of a random probe feature."""
    require_capability(context, Capability.TREES)
    importance = context.get_result(compute_feature_importance, context.audited_model_name)
    if not importance.probe_names:
        raise CheckNotApplicableError(importance.caveat)
    probe_name = importance.probe_names[0]
    probe, features = importance.get_feature_row(probe_name), importance.table_without_probes
    is_underrated = is_above_noise(features["evidence"], features["permutation"]) & (features["mdi"] < probe["mdi"])
    columns = tuple(features.loc[is_underrated, "feature"])
    if not columns:
        return []
    message = (
        f"The probe {probe_name} is pure noise, yet it is {format_ordinal(probe['mdi_rank'])} by MDI, above "
        f"{format_count(len(columns), 'column')} that the model really uses: {format_names(columns)}."
    )
    next_step = "Quote permutation importance, not MDI (scikit-learn's feature_importances_)."
    return [Finding(CODE, Severity.NOTE, columns, message, next_step, Page.IMPORTANCE, subject=FindingSubject.PROBE)]
