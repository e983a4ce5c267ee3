"""Read a workspace's main file, and choose its initial settings: proposed, or suggested by an earlier audit."""

import hashlib
from dataclasses import replace
from typing import Any

from diagnostics.config.settings import Settings, list_column_dependent_settings
from diagnostics.core.audit import Audit
from diagnostics.core.derivation import (
    adapt_rule_to_plan,
    derive_with_estimator,
    derive_with_test_file,
    matches_estimator,
)
from diagnostics.core.table_loading import infer_initial_settings, load_input_table
from diagnostics.data.score_proposal import suggest_score_columns
from diagnostics.data.second_file import NewRows
from diagnostics.data.target import propose_target
from diagnostics.data.weight_proposal import is_weight_like
from diagnostics.errors import InputError
from diagnostics.models.model import UserEstimator
from diagnostics.reading.table import Table
from diagnostics.storage.audit_archive import is_saved_audit, load_audit_archive
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_files import TEST_FILE_ROLE, set_comparison_audit
from diagnostics.ui.workspace_review import copy_review, update_review, update_threshold_rule
from diagnostics.ui.workspace_settings import convert_settings_to_dict, replace_settings
from diagnostics.ui.workspace_state import AuditInputs, SettingsSuggestion


def load_inputs(workspace: Workspace, inputs: AuditInputs) -> None:
    """Load `inputs` into an empty workspace. Another file needs another workspace."""
    workspace.user_estimator, workspace.ui_state.file_name = inputs.user_estimator, inputs.upload.name
    if is_saved_audit(inputs.upload.content, inputs.upload.name):
        _load_saved_audit(workspace, inputs)
    else:
        _load_table(workspace, inputs)
    if inputs.previous_audit:
        set_comparison_audit(workspace, inputs.previous_audit)
        copy_review(workspace, inputs.previous_audit)


def _load_table(workspace: Workspace, inputs: AuditInputs) -> None:
    """Read the upload as a table, with the read options and settings of the previous audit if there is one."""
    test_upload, previous_audit = inputs.test_upload, inputs.previous_audit
    workspace.upload = inputs.upload
    workspace.files_by_role = {TEST_FILE_ROLE: NewRows(test_upload.content, test_upload.name)} if test_upload else {}
    if previous_audit:
        workspace.ui_state.read_options = inputs.read_options or previous_audit.table.options
    read_upload(workspace, inputs.setting_overrides)
    if previous_audit and workspace.table:
        settings = previous_audit.context.adapt_settings_to_table(workspace.table)
        replace_settings(workspace, convert_settings_to_dict(settings))


def _load_saved_audit(workspace: Workspace, inputs: AuditInputs) -> None:
    """Load the upload as a saved audit. If that fails, set `read_error`."""
    try:
        audit = _apply_inputs(load_audit_archive(inputs.upload.content), inputs)
    except InputError as error:
        workspace.read_error = error.with_traceback(None)
        return
    workspace.ui_state.setting_values = convert_settings_to_dict(audit.settings)
    workspace.ui_state.read_options = audit.table.options
    workspace.attach_audit(audit)


def _apply_inputs(audit: Audit, inputs: AuditInputs) -> Audit:
    """Derive from `audit` one with the estimator, setting overrides and test file of `inputs`."""
    if inputs.user_estimator:
        audit = derive_with_estimator(audit, inputs.user_estimator)
    if inputs.setting_overrides:
        audit = audit.with_settings(**inputs.setting_overrides)
    if inputs.test_upload:
        audit = derive_with_test_file(audit, NewRows(inputs.test_upload.content, inputs.test_upload.name))
    return audit


def reattach_estimator(workspace: Workspace, user_estimator: UserEstimator | None) -> None:
    """Attach the server's `user_estimator` if the audit was made with it and was loaded without it."""
    audit = workspace.last_valid_audit
    if user_estimator and audit and audit.context.is_estimator_missing and matches_estimator(audit, user_estimator):
        workspace.user_estimator = user_estimator
        workspace.attach_audit(derive_with_estimator(audit, user_estimator))
        reapply_ui_state(workspace)


def reapply_ui_state(workspace: Workspace) -> None:
    """Apply the stored read options and setting values, which may differ from those of the last valid audit."""
    if workspace.upload:
        read_upload(workspace)
    else:
        replace_settings(workspace, workspace.ui_state.setting_values)


# Reading the upload


def update_read_options(workspace: Workspace, **options: Any) -> None:
    """Change the read options, and read the upload again."""
    workspace.ui_state.read_options = replace(workspace.ui_state.read_options, **options)
    read_upload(workspace)


def read_upload(workspace: Workspace, setting_overrides: dict[str, Any] | None = None) -> None:
    """Read the upload with the current read options, and derive its audit. If reading fails, set `read_error`."""
    try:
        table = _read_table(workspace)
        setting_values = _select_setting_values(workspace, table, setting_overrides or {})
    except InputError as error:
        workspace.read_error = error.with_traceback(None)
        return
    workspace.table, workspace.read_error = table, None
    replace_settings(workspace, setting_values)


def _read_table(workspace: Workspace) -> Table:
    """Read the upload, or reuse the last audit's table if its read options and test file are unchanged."""
    upload, audit, options = workspace.upload, workspace.last_valid_audit, workspace.ui_state.read_options
    assert upload
    test_file = workspace.files_by_role.get(TEST_FILE_ROLE)
    if audit and audit.table.options == options and _has_test_file(audit.table, test_file):
        return audit.table
    return load_input_table(upload.content, upload.name, options, test_file, workspace.user_estimator)


def _has_test_file(table: Table, file: NewRows | None) -> bool:
    """Return whether the test file of `table` is `file`, or both are absent."""
    if not (table.test_file and file):
        return not (table.test_file or file)
    return isinstance(file.source, bytes) and table.test_file.sha256 == hashlib.sha256(file.source).hexdigest()


# Initial settings


def _select_setting_values(workspace: Workspace, table: Table, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the setting values for the columns of `table`, and store those of the previous columns for reuse."""
    state = workspace.ui_state
    if state.setting_values:
        previous_entry = {state.columns_key: state.setting_values}
        state.setting_values_by_columns_key = state.setting_values_by_columns_key | previous_entry
    state.columns_key = table.column_names_digest
    if state.columns_key in state.setting_values_by_columns_key:
        return state.setting_values_by_columns_key[state.columns_key]
    column_independent_values = {
        name: value for name, value in state.setting_values.items() if name not in list_column_dependent_settings()
    }
    return _propose_setting_values(table, overrides, workspace.user_estimator) | column_independent_values


def _propose_setting_values(
    table: Table, overrides: dict[str, Any], user_estimator: UserEstimator | None
) -> dict[str, Any]:
    """Infer initial setting values for `table`. The proposed target is no weight, and no model's input or output."""
    model_inputs = getattr(user_estimator.estimator, "feature_names_in_", ()) if user_estimator else ()
    excluded = {
        *model_inputs,
        *overrides.get("model_scores", ()),
        *overrides.get("challenger_scores", ()),
        *suggest_score_columns(table, table.column_names),
        *(overrides.get(role) for role in ("weight", "exposure")),
        *(name for name in table.column_names if is_weight_like(name, table.frame[name])),
    }
    candidates = tuple(column for column in table.columns if column.name not in excluded)
    if len(table.columns) == 2:  # a single column named "score" is not a target either
        candidates = tuple(column for column in candidates if not suggest_score_columns(table, [column.name]))
    settings = Settings(**{"target": propose_target(candidates or table.columns), **overrides})
    can_infer = len(table.columns) > 1 and set(settings.referenced_columns) <= set(table.column_names)
    return convert_settings_to_dict(infer_initial_settings(table, settings, user_estimator) if can_infer else settings)


def accept_settings_suggestion(workspace: Workspace) -> None:
    """Apply the suggested read options, settings, threshold rule and interval level of an earlier audit."""
    suggestion, workspace.ui_state.settings_suggestion = workspace.ui_state.settings_suggestion, None
    if not suggestion:
        return
    _apply_suggested_settings(workspace, suggestion)
    if audit := workspace.last_valid_audit:
        update_review(
            workspace, interval_level=suggestion.evaluation_config.interval_level, settings_from=suggestion.audit_name
        )
        update_threshold_rule(workspace, **vars(adapt_rule_to_plan(suggestion.evaluation_config.rule, audit.dataset)))


def _apply_suggested_settings(workspace: Workspace, suggestion: SettingsSuggestion) -> None:
    """Apply the read options and settings of `suggestion`, and pin any that would be inferred differently here."""
    config, resolved_settings = suggestion.evaluation_config, suggestion.resolved_settings
    if workspace.upload and config.read_options != workspace.ui_state.read_options:
        update_read_options(workspace, **vars(config.read_options))
    replace_settings(workspace, convert_settings_to_dict(config.settings))
    if workspace.audit and not resolved_settings.items() <= workspace.audit.context.resolved_task_settings.items():
        replace_settings(workspace, workspace.ui_state.setting_values | resolved_settings)


def dismiss_settings_suggestion(workspace: Workspace) -> None:
    """Discard the suggested settings."""
    workspace.ui_state.settings_suggestion = None
