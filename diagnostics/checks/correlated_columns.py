"""Check for strongly correlated features, which share their importance."""

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.importance import compute_feature_importance
from diagnostics.checks.finding import Finding, Severity, require_capability
from diagnostics.config.pages import Page
from diagnostics.formatting import format_count, format_names, format_number
from diagnostics.models.model import Capability

CODE = "correlated-columns"
TITLE = "Correlated columns share their importance"


def run_check(context: AnalysisContext) -> list[Finding]:
    """Report clusters of strongly associated features, comparing joint and separate permutation importance."""
    require_capability(context, Capability.REFIT)
    importance = context.get_result(compute_feature_importance, context.audited_model_name)
    clusters = sorted(importance.clusters, key=lambda cluster: -cluster.together)
    if not clusters:
        return []
    top_cluster = clusters[0]
    message = f"{format_names(top_cluster.columns)} move together (association {top_cluster.min_association:.2f})."
    if top_cluster.beats_noise:
        message += (
            f" Shuffled as one they cost {format_number(top_cluster.together)} of {context.metric.label}; "
            f"one at a time, {format_number(top_cluster.apart)} in all."
        )
    if len(clusters) > 1:
        message += f" The Importance page lists {format_count(len(clusters) - 1, 'more such cluster')}."
    columns = tuple(name for cluster in clusters for name in cluster.columns)
    next_step = "Read their importance together, and do not drop one because it looks weak alone."
    return [Finding(CODE, Severity.NOTE, columns, message, next_step, Page.IMPORTANCE)]
