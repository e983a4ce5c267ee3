"""Controls of the Changes page: select what to compare an audit with, and audit the compared table."""

from dataclasses import replace

import streamlit as st

from diagnostics.checks.changes import ChangeReport
from diagnostics.config.pages import Page
from diagnostics.core.audit import Audit
from diagnostics.core.record import AnalysisRequest
from diagnostics.data.second_file import inherit_read_options
from diagnostics.exports.report import render_changes_report
from diagnostics.storage.audit_archive import get_input_size_limit
from diagnostics.ui import session, widgets
from diagnostics.ui.browser_secret import get_browser_secret
from diagnostics.ui.page import ResultsPage, switch_to_page
from diagnostics.ui.recent_audits import describe_history_entry
from diagnostics.ui.registry import get_registry
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_files import COMPARISON_FILE_ROLE, attach_file, set_comparison_audit
from diagnostics.ui.workspace_state import AuditInputs, Upload
from diagnostics.views.view import View


def render_comparison_sources(page: ResultsPage) -> None:
    """Render an uploader for the comparison file, and a selector of recent audits with the same target."""
    label = "New rows, with or without outcomes; or an earlier saved audit"
    widgets.render_file_uploader(
        label, session.make_callback(attach_file, COMPARISON_FILE_ROLE), max_upload_size=get_input_size_limit().value
    )
    target = page.audit.settings.target
    comparable_entries = [
        entry
        for entry in get_registry().list_recent_audits(get_browser_secret())
        if entry.token != page.workspace.token and entry.target == target and entry.evaluation_config
    ]
    if comparable_entries:
        titles = {entry.token: describe_history_entry(entry) for entry in comparable_entries}
        widgets.render_control(
            widgets.render_optional_selectbox,
            "Or one of your recent audits",
            None,
            _set_comparison_from_history,
            options=list(titles),
            format_func=titles.get,
        )


def _set_comparison_from_history(workspace: Workspace, token: str | None) -> None:
    """Make the audit with `token` the comparison audit of `workspace`, if this browser owns it."""
    other_workspace = get_registry().find_owned_workspace(token, get_browser_secret()) if token else None
    if other_workspace and other_workspace.last_valid_audit:
        set_comparison_audit(workspace, other_workspace.last_valid_audit)


def poll_comparison(page: ResultsPage, request: AnalysisRequest) -> tuple[ChangeReport, View] | None:
    """Return the report and view of a "changes" or "since" request, or None until they are available."""
    report, view = page.poll_request_view(request)
    return (report, view) if view else None


def build_changes_report_html(audit: Audit, changes: ChangeReport) -> bytes:
    """Return the HTML report of `changes`, with any caution about the refits of `audit`."""
    return render_changes_report(replace(changes, refit_caution=audit.runner.get_refit_caution())).encode()


def render_audit_new_table_button(page: ResultsPage) -> None:
    """Render a button that audits the comparison file with the current audit's settings, and compares the two."""
    file = page.workspace.files_by_role[COMPARISON_FILE_ROLE]
    help_text = "With these settings, this threshold rule and these answers. The two audits are then compared."
    if st.button("Audit the new table", help=help_text) and isinstance(file.source, bytes):
        upload = Upload(file.name, file.source)
        options = inherit_read_options(page.audit.table.options, file.options)
        estimator = page.workspace.user_estimator
        inputs = AuditInputs(upload, user_estimator=estimator, previous_audit=page.audit, read_options=options)
        session.open_audit_inputs(inputs)
        switch_to_page(Page.CHANGES)
