"""Check for an ensemble that more trees would clearly improve."""

import numpy as np

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.oob import compute_mean_squared_loss, estimate_min_tree_count, find_heavy_rows
from diagnostics.checks.finding import Finding, Severity, require_capability
from diagnostics.config.pages import Page
from diagnostics.config.settings import Remedy
from diagnostics.formatting import format_count, format_percent
from diagnostics.models.model import Capability

CODE = "too-few-trees"
TITLE = "The model needs more trees"
DESCRIBES_MODEL = True
# The remedy multiplies the tree count by this, within these limits. Judgements.
_TREE_COUNT_MULTIPLIER = 4
_MIN_REMEDY_TREE_COUNT = 200
_MAX_REMEDY_TREE_COUNT = 10_000
# The fraction of rows that may lack an OOB prediction. A judgement.
_MAX_NO_VOTE_FRACTION = 0.005


def build_more_trees_remedy(tree_count: int) -> Remedy:
    """Return the remedy that raises the number of trees from the current `tree_count`."""
    new_tree_count = min(max(_MIN_REMEDY_TREE_COUNT, _TREE_COUNT_MULTIPLIER * tree_count), _MAX_REMEDY_TREE_COUNT)
    return Remedy(f"Use {new_tree_count:,} trees", {"trees": new_tree_count})


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect too few trees: variance between trees adds noticeably to the held-out loss, or rows lack an OOB vote."""
    require_capability(context, Capability.ENSEMBLE_MEMBERS)
    curve = context.get_model().start_ensemble_curve().result()
    tree_count = int(curve.tree_counts[-1])
    reasons = ["one tree is no ensemble"] if tree_count == 1 else []
    if 1 < tree_count < estimate_min_tree_count(context, curve):
        loss = compute_mean_squared_loss(context, curve)
        variance_fraction = min(curve.tree_variance / (tree_count - 1) / loss, 1)
        loss_label = context.task.squared_loss_label
        reasons.append(f"about {format_percent(variance_fraction)} of its {loss_label} comes from having so few")
    if context.has_capability(Capability.OOB):
        # A heavy row can be in every bootstrap sample, however many trees there are.
        has_no_vote = context.start_oob().result().vote_counts == 0
        no_vote_fraction = float(np.mean(has_no_vote & ~find_heavy_rows(context)))
        if no_vote_fraction > _MAX_NO_VOTE_FRACTION:
            reasons.append(f"{format_percent(no_vote_fraction)} of rows have no OOB vote")
    if not reasons:
        return []
    message = f"The model has {format_count(tree_count, 'tree')}: {', and '.join(reasons)}."
    next_step = "Add trees: they cost time, never accuracy."
    remedy = build_more_trees_remedy(tree_count) if context.has_capability(Capability.BUILT_IN) else None
    return [Finding(CODE, Severity.WARNING, (), message, next_step, Page.OOB_VS_CV, remedy=remedy)]
