"""The Report page: the analyst's notes, the downloads, and scoring of new rows."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from diagnostics.config import limits
from diagnostics.config.pages import Page
from diagnostics.core.audit import Audit
from diagnostics.core.catalogue import CATALOGUE
from diagnostics.core.record import COVER_FIELDS, AnalysisRequest
from diagnostics.errors import InputError
from diagnostics.exports.audit_json import serialize_audit
from diagnostics.exports.json_encoding import format_json
from diagnostics.exports.model_export.archive import build_model_archive, validate_exportable_model, validate_threshold
from diagnostics.exports.model_export.disclosure import describe_training_data
from diagnostics.exports.provenance import describe_test_set_history
from diagnostics.exports.report import render_audit_report
from diagnostics.exports.report_sections import build_report_requests
from diagnostics.exports.reproduction_script import build_script_archive
from diagnostics.storage.audit_archive import SAVED_AUDIT_NOTICE, SAVED_AUDIT_SUFFIX, build_audit_archive
from diagnostics.ui import downloads, widgets
from diagnostics.ui.page import ResultsPage, render_errors_inline, render_results_page
from diagnostics.ui.reading_controls import render_second_file_controls
from diagnostics.ui.session import make_callback
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_files import NEW_ROWS_FILE_ROLE, attach_file
from diagnostics.ui.workspace_review import update_review


def poll_report_results(page: ResultsPage, with_rows: bool) -> bool:
    """Request every analysis that the report needs, and return whether the report can be built now.

    Analyses that need no fit are left for the report to compute.
    """
    requests = build_report_requests(page.audit, with_rows=with_rows)
    return all(
        page.audit.runner.can_resolve_without_fit(request)
        or page.poll_request(request)
        or is_skippable_failure(page, request)
        for request in requests
    )


def is_skippable_failure(page: ResultsPage, request: AnalysisRequest) -> bool:
    """Return whether `request` failed with an InputError and is optional, so the report can state the error instead."""
    job = page.runner.get_job(request)
    return bool(job and isinstance(job.error, InputError) and not CATALOGUE[request.name].is_required_in_report)


def make_review_field_setter(field_name: str) -> Callable[[Workspace, str], None]:
    """Return a change handler that stores a control's text in the field `field_name` of the audit's review."""
    return lambda workspace, text: update_review(workspace, **{field_name: text})


def render_download_buttons(audit: Audit, is_ready: bool, with_rows: bool) -> None:
    """Render the download buttons. Until `is_ready`, only the saved audit can be downloaded.

    `with_rows` lets the report include rows of the table.
    """

    def build_html_report() -> bytes:
        return render_audit_report(audit, with_rows=with_rows).encode()

    def build_json_document() -> bytes:
        return format_json(serialize_audit(audit)).encode()

    with st.container(horizontal=True):
        downloads.render_download_button("Report", build_html_report, "report.html", "text/html", "primary", is_ready)
        downloads.render_download_button(
            "Saved audit", partial(build_audit_archive, audit), f"audit{SAVED_AUDIT_SUFFIX}", "application/octet-stream"
        )
        if is_ready:
            build_script = partial(build_script_archive, audit)
            downloads.render_download_button(
                "Script and prepared table", build_script, "reproduce.zip", "application/zip"
            )
            widgets.render_csv_download_button("Held-out predictions", audit.predictions, "held-out predictions")
            downloads.render_download_button("JSON", build_json_document, "audit.json", "application/json")
    widgets.render_notes(
        [
            "The report is one file that works offline and prints to PDF.",
            "It includes each “Next question” that you opened with these settings, for the class that is flagged.",
            f"{SAVED_AUDIT_NOTICE} An unfinished audit can be saved too, and goes on when it is reopened.",
        ]
    )


def render_model_export(audit: Audit, is_ready: bool) -> None:
    """Render the model's download button and what the file holds, or the reason why there is no model to export."""
    try:
        validate_exportable_model(audit)
        if is_ready:
            validate_threshold(audit)
    except InputError as error:
        widgets.render_notes([str(error)])
        return
    with render_errors_inline():
        build_archive = partial(build_model_archive, audit)
        downloads.render_download_button(
            "Fitted model", build_archive, "model.zip", "application/zip", is_enabled=is_ready
        )
    summary = "A scikit-learn model, and a script that scores new rows without Forest Audit."
    widgets.render_notes([summary, describe_training_data(audit)])


def render_new_row_scoring(page: ResultsPage) -> None:
    """Render an uploader for new rows and, once a file is attached, its predictions and read options."""
    if reason := page.audit.runner.get_skip_reason("scored_rows"):
        widgets.render_notes([reason])
        return
    label = f"A second file with the same columns, up to {limits.FILE_SIZE.value:,} MB"
    widgets.render_file_uploader(
        label, make_callback(attach_file, NEW_ROWS_FILE_ROLE), max_upload_size=limits.FILE_SIZE.value
    )
    if not (file := page.workspace.files_by_role.get(NEW_ROWS_FILE_ROLE)):
        return
    widgets.render_notes([file.name])
    if result := page.poll_scored_rows(file):
        scored_rows, view = result
        widgets.render_view_summary(view)
        widgets.render_csv_download_button("Scored rows", lambda: scored_rows.table, "scored rows", "primary")
        widgets.render_view_details(view)
    render_second_file_controls(page, NEW_ROWS_FILE_ROLE, page.audit.runner.build_request("scored_rows", new=file))


with render_results_page(Page.REPORT) as page:
    summary_container = st.container()
    for column, field_name in zip(st.columns([2, 3, 2]), COVER_FIELDS, strict=True):
        text = getattr(page.audit.review, field_name)
        widgets.render_control(column.text_input, field_name.capitalize(), text, make_review_field_setter(field_name))
    widgets.render_control(
        st.text_area, "Your notes, for the report", page.audit.review.notes, make_review_field_setter("notes")
    )
    with_rows = widgets.render_selector(
        st.checkbox, "Let the report show rows of the table", False, key="Let the report show rows of the table"
    )
    with summary_container:
        if is_ready := poll_report_results(page, with_rows):
            runner = page.audit.runner
            skip_reason = runner.get_skip_reason("verdict")
            widgets.render_headline(skip_reason or runner.build_view(runner.build_request("verdict")).headline)
        widgets.render_notes(describe_test_set_history(page.audit))
    render_download_buttons(page.audit, is_ready, with_rows)
    st.subheader("Export the model", anchor=False)
    render_model_export(page.audit, is_ready)
    st.subheader("Score new rows", anchor=False)
    render_new_row_scoring(page)
