"""Change a workspace's settings, directly or by a remedy."""

from typing import Any

from diagnostics.config.options import get_field_defaults
from diagnostics.config.pages import Page
from diagnostics.config.settings import Remedy, Settings, merge_setting_changes
from diagnostics.core.audit import Audit
from diagnostics.core.derivation import derive_with_table_and_settings, restore_results
from diagnostics.errors import InputError
from diagnostics.ui.background import BackgroundRunner
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_state import AppliedRemedy
from diagnostics.views.findings import format_audit_summary

_MAX_EARLIER_RECORD_COUNT = 3  # bounds the memory of results that are not on screen; a judgement


def convert_settings_to_dict(settings: Settings) -> dict[str, Any]:
    """Return the field values of `settings` by name."""
    return dict(vars(settings))


def update_settings(workspace: Workspace, **changes: Any) -> None:
    """Merge `changes` into the setting values, and derive the audit for them."""
    replace_settings(workspace, merge_setting_changes(workspace.ui_state.setting_values, changes))


def replace_settings(workspace: Workspace, setting_values: dict[str, Any]) -> None:
    """Store `setting_values` and derive the audit for them. If they are invalid, set `settings_error`."""
    # Values stored by an earlier release lack the newer settings.
    workspace.ui_state.setting_values = get_field_defaults(Settings) | setting_values
    try:
        _update_audit(workspace, Settings(**workspace.ui_state.setting_values))
        workspace.settings_error = None
    except InputError as error:
        workspace.settings_error = error.with_traceback(None)
        workspace.pause_audit()


def _update_audit(workspace: Workspace, settings: Settings) -> None:
    """Replace the audit, unless it already has the workspace's table and `settings`."""
    table, previous = workspace.table, workspace.last_valid_audit
    assert table
    if previous and previous.table is table and previous.settings == settings:
        return
    if previous:
        audit = _exchange_results(workspace, previous, derive_with_table_and_settings(previous, table, settings))
    else:
        audit = Audit.from_table(table, settings, workspace.user_estimator)
    workspace.pause_audit()
    workspace.runner = BackgroundRunner(audit)
    workspace.ui_state.applied_remedies, workspace.view_cache, workspace.threshold_rule_error = (), {}, None


def _exchange_results(workspace: Workspace, previous: Audit, audit: Audit) -> Audit:
    """Keep the results of `previous` in the workspace, and return `audit` with any that were kept for its settings."""
    records = [(record, is_loaded) for record, is_loaded in workspace.earlier_records if record.table is audit.table]
    match = next((entry for entry in records if entry[0].settings == audit.settings), None)
    records = [entry for entry in records if entry is not match]
    if previous.record.results and previous.table is audit.table:
        records.append((previous.record, previous.runner.is_loaded))
    workspace.earlier_records = records[-_MAX_EARLIER_RECORD_COUNT:]
    return restore_results(audit, *match) if match else audit


def apply_remedy(
    workspace: Workspace, remedy: Remedy, expected_settings: Settings, subject: str = "", page_id: Page | None = None
) -> None:
    """Apply `remedy` and start the audit. Do nothing if `expected_settings` are stale, as on a second click."""
    audit, previous_remedies = workspace.audit, workspace.ui_state.applied_remedies
    if not (audit and workspace.runner) or audit.settings != expected_settings:
        return
    findings, has_verdict = workspace.runner.poll_findings()
    update_settings(workspace, **remedy.changes)
    if workspace.audit is not audit:
        label = f"{remedy.label} ({subject})" if subject else remedy.label
        summary = format_audit_summary(findings) if findings and has_verdict else None
        applied_remedy = AppliedRemedy(label, summary, audit.settings, page_id)
        workspace.ui_state.applied_remedies = (*previous_remedies, applied_remedy)
    if workspace.audit and workspace.runner:
        workspace.runner.start_audit()


def undo_remedy(workspace: Workspace, applied_remedy: AppliedRemedy) -> None:
    """Restore the settings from before `applied_remedy`, if it is the last one applied."""
    remedies = workspace.ui_state.applied_remedies
    if remedies and remedies[-1] == applied_remedy:
        replace_settings(workspace, convert_settings_to_dict(applied_remedy.settings_before))
        workspace.ui_state.applied_remedies = remedies[:-1]
