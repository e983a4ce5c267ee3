"""Change the review of a workspace's audit. Every threshold rule goes through `Audit.set_threshold_rule`."""

from dataclasses import replace
from typing import Any

from diagnostics.core.audit import Audit
from diagnostics.core.derivation import carry_over_review
from diagnostics.errors import InputError
from diagnostics.ui.workspace import Workspace


def update_review(workspace: Workspace, **changes: Any) -> None:
    """Replace fields of the review. For `rule`, use `update_threshold_rule`, which validates it."""
    if audit := workspace.last_valid_audit:
        audit.record.review = replace(audit.review, **changes)


def update_threshold_rule(workspace: Workspace, **changes: Any) -> None:
    """Replace fields of the threshold rule. If the result is invalid, keep the rule and set `threshold_rule_error`."""
    if not (audit := workspace.last_valid_audit):
        return
    try:
        audit.set_threshold_rule(replace(audit.review.rule, **changes))
        workspace.threshold_rule_error = None
    except InputError as error:
        workspace.threshold_rule_error = error.with_traceback(None)


def copy_review(workspace: Workspace, previous_audit: Audit) -> None:
    """Carry over the review of `previous_audit`, validating its threshold rule."""
    if audit := workspace.audit:
        review = carry_over_review(previous_audit, audit.dataset)
        audit.record.review = replace(review, rule=audit.review.rule)
        update_threshold_rule(workspace, **vars(review.rule))
