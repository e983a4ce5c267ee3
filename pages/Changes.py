"""The Changes page: compare the audit with new rows or with another audit."""

from functools import partial

import streamlit as st

from diagnostics.config.pages import Page
from diagnostics.core.audit import Audit
from diagnostics.core.record import AnalysisRequest
from diagnostics.exports.changes_json import serialize_changes
from diagnostics.exports.json_encoding import format_json
from diagnostics.ui import downloads, widgets
from diagnostics.ui.comparison_controls import (
    build_changes_report_html,
    poll_comparison,
    render_audit_new_table_button,
    render_comparison_sources,
)
from diagnostics.ui.finding_cards import render_read_only_cards
from diagnostics.ui.page import ResultsPage, render_errors_inline, render_results_page
from diagnostics.ui.reading_controls import render_second_file_controls
from diagnostics.ui.workspace_files import COMPARISON_FILE_ROLE, SWAP_COMPARISON_KEY, load_comparison_audit
from diagnostics.views.changes import build_change_cards


def build_comparison_request(page: ResultsPage, other_audit: Audit | None) -> AnalysisRequest:
    """Build the request that compares the page's audit with `other_audit`, or with the uploaded rows if it is None."""
    if not other_audit:
        return page.audit.runner.build_request("changes", new=page.workspace.files_by_role[COMPARISON_FILE_ROLE])
    if page.workspace.ui_state.selections.get(SWAP_COMPARISON_KEY):
        return page.audit.runner.build_changes_until_request(other_audit.runner)
    return page.audit.runner.build_changes_since_request(other_audit.runner)


def render_comparison(page: ResultsPage) -> None:
    """Render the comparison with the attached file: its summary, downloads, charts and findings."""
    other_audit = load_comparison_audit(page.workspace)
    if comparison := poll_comparison(page, build_comparison_request(page, other_audit)):
        changes, view = comparison
        widgets.render_view_summary(view)
        with st.container(horizontal=True, vertical_alignment="center"):
            build_report = partial(build_changes_report_html, page.audit, changes)
            downloads.render_download_button("Report", build_report, "changes.html", "text/html", "primary")
            downloads.render_download_button(
                "JSON", lambda: format_json(serialize_changes(changes)).encode(), "changes.json", "application/json"
            )
            if other_audit:
                widgets.render_selector(st.toggle, "Swap reference and current", False, SWAP_COMPARISON_KEY)
            elif changes.rows and changes.rows.outcomes:
                render_audit_new_table_button(page)
        widgets.render_charts(view.charts[:1])
        render_read_only_cards(build_change_cards(changes))
        widgets.render_charts(view.charts[1:])
        widgets.render_view_details(view)
    if not other_audit:
        render_second_file_controls(page, COMPARISON_FILE_ROLE, build_comparison_request(page, None))


with render_results_page(Page.CHANGES) as page:
    if COMPARISON_FILE_ROLE in page.workspace.files_by_role:
        with render_errors_inline():
            render_comparison(page)
        st.subheader("Compare with something else", anchor=False)
    else:
        widgets.render_headline(
            "Does the model still hold? Bring newer rows, or an earlier audit, "
            "to see what has changed and whether it matters."
        )
    render_comparison_sources(page)
