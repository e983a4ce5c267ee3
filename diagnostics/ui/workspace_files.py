"""Attach and remove a workspace's additional files: the test set, rows to score, and a file to compare with."""

from dataclasses import replace
from typing import Any

from diagnostics.core.audit import Audit
from diagnostics.data import second_file
from diagnostics.data.second_file import NewRows
from diagnostics.errors import InputError
from diagnostics.storage.audit_archive import (
    SAVED_AUDIT_SUFFIX,
    build_audit_archive,
    is_saved_audit,
    load_audit_archive,
)
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_settings import update_settings

TEST_FILE_ROLE, NEW_ROWS_FILE_ROLE, COMPARISON_FILE_ROLE = "test", "new rows", "compared"
SWAP_COMPARISON_KEY = "Swap then and now"


def attach_file(workspace: Workspace, role: str, file_name: str, content: bytes) -> None:
    """Store a file under `role`, replacing any previous one."""
    workspace.files_by_role = workspace.files_by_role | {role: NewRows(content, file_name)}
    if role == COMPARISON_FILE_ROLE:
        workspace.set_selection(SWAP_COMPARISON_KEY, False)


def remove_file(workspace: Workspace, role: str) -> None:
    """Remove the file stored under `role`, if there is one."""
    workspace.files_by_role = {other: file for other, file in workspace.files_by_role.items() if other != role}


def update_file_read_options(workspace: Workspace, role: str, **options: Any) -> None:
    """Change the read options of the file stored under `role`, if there is one."""
    if file := workspace.files_by_role.get(role):
        updated_file = replace(file, options=replace(file.options, **options))
        workspace.files_by_role = workspace.files_by_role | {role: updated_file}


def attach_test_file(workspace: Workspace, file_name: str, content: bytes) -> None:
    """Use a file as the test set. If it cannot be read, only set `test_file_error`."""
    try:
        _set_test_file(workspace, NewRows(content, file_name))
    except InputError as error:
        workspace.test_file_error = error.with_traceback(None)


def remove_test_file(workspace: Workspace) -> None:
    """Remove the test file, and derive the audit without it."""
    _set_test_file(workspace, None)


def _set_test_file(workspace: Workspace, file: NewRows | None) -> None:
    """Replace the table's test file. A file supersedes `test_column`, which is then excluded from the features."""
    assert workspace.table
    workspace.table, workspace.test_file_error = second_file.attach_test_file(workspace.table, file), None
    remove_file(workspace, TEST_FILE_ROLE)
    workspace.files_by_role |= {TEST_FILE_ROLE: file} if file else {}
    values = workspace.ui_state.setting_values
    test_column = file and values["test_column"]
    changes = {"test_column": None, "exclude": [*values["exclude"], test_column]} if test_column else {}
    update_settings(workspace, **changes)


def set_comparison_audit(workspace: Workspace, other: Audit) -> None:
    """Serialize `other`, and attach it as the comparison file."""
    attach_file(workspace, COMPARISON_FILE_ROLE, other.table.name + SAVED_AUDIT_SUFFIX, build_audit_archive(other))


def load_comparison_audit(workspace: Workspace) -> Audit | None:
    """Load and cache the comparison file's audit. Return None unless that file is a saved audit."""
    file = workspace.files_by_role.get(COMPARISON_FILE_ROLE)
    if not (file and isinstance(file.source, bytes) and is_saved_audit(file.source, file.name)):
        return None
    if not workspace.comparison_cache or workspace.comparison_cache[0] is not file:
        workspace.comparison_cache = file, load_audit_archive(file.source)
    return workspace.comparison_cache[1]
