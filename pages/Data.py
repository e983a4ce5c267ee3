"""The Data page: load a table, inspect how it was parsed, and configure the audit."""

from functools import partial

import pandas as pd
import streamlit as st

from diagnostics.config import limits
from diagnostics.config.pages import Page
from diagnostics.data.row_selection import suggest_test_columns
from diagnostics.data.samples import SAMPLES, Sample
from diagnostics.errors import MissingEstimatorError
from diagnostics.exports.provenance import describe_inherited_settings
from diagnostics.formatting import quote_name
from diagnostics.reading.table import Table
from diagnostics.storage.audit_archive import get_input_size_limit
from diagnostics.ui import session, settings_controls, widgets
from diagnostics.ui.challenger_controls import render_challenger_controls, render_model_output_prompt
from diagnostics.ui.page import get_landing_page, render_page_layout, switch_to_page
from diagnostics.ui.reading_controls import render_ambiguity_choices, render_reading_controls
from diagnostics.ui.recent_audits import render_carry_over_prompt, render_recent_audits
from diagnostics.ui.selection_controls import render_event_and_filter_controls, render_test_set_controls
from diagnostics.ui.settings_controls import SECTION_TITLES, SettingsSection
from diagnostics.ui.weight_controls import render_weight_controls, render_weighting_prompts
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_files import TEST_FILE_ROLE, remove_file
from diagnostics.ui.workspace_loading import dismiss_settings_suggestion, read_upload
from diagnostics.ui.workspace_settings import update_settings
from diagnostics.ui.workspace_state import AuditInputs, Upload
from diagnostics.views.data import build_dataset_view, build_table_preview, build_table_view


def load_sample(sample: Sample) -> None:
    """Open a built-in sample dataset, with its test file if it has one, as the current workspace."""
    upload = Upload(f"{sample.title} (sample)", sample.make().to_csv(index=False).encode())
    test_upload = None
    if sample.make_test:
        test_upload = Upload("The next quarter (sample)", sample.make_test().to_csv(index=False).encode())
    setting_overrides = {"target": sample.target, "model_scores": sample.model_scores}
    session.open_audit_inputs(AuditInputs(upload, setting_overrides, test_upload))


def render_data_sources(workspace: Workspace) -> None:
    """Render the file uploader, the buttons for sample datasets and the list of recent audits."""
    label = f"A table (CSV, Excel, Parquet or gzip, up to {limits.FILE_SIZE.value:,} MB) or a saved audit"
    widgets.render_file_uploader(label, session.open_file, max_upload_size=get_input_size_limit().value)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.write("Or try a sample:")
        for sample in SAMPLES:
            st.button(sample.title, help=sample.about, on_click=load_sample, args=(sample,))
    render_recent_audits(workspace)


def remove_test_file_and_reload(workspace: Workspace) -> None:
    """Detach the test file, and parse the main upload again without it."""
    remove_file(workspace, TEST_FILE_ROLE)
    read_upload(workspace)


def render_read_error(workspace: Workspace) -> None:
    """Render why the upload cannot be read, with controls to change the read options or load another file."""
    widgets.render_alert(f"{workspace.ui_state.file_name}: {workspace.read_error}", "critical")
    if workspace.upload and workspace.read_error:
        render_ambiguity_choices(workspace.read_error.option)
    if not workspace.table and (previous_token := session.get_previous_token()):
        st.button("Back to the earlier audit", on_click=session.open_audit, args=(previous_token,))
    if TEST_FILE_ROLE in workspace.files_by_role:
        st.button("Remove the test file", on_click=session.make_callback(remove_test_file_and_reload))
    if workspace.upload:
        render_reading_controls(workspace.ui_state.read_options, workspace.table)
    render_data_sources(workspace)


def render_test_column_prompt(column_name: str) -> None:
    """Offer to use `column_name`, currently a feature, as the column that marks the test rows."""
    widgets.render_alert(f"{quote_name(column_name)} looks as if it marks the test rows, and is now a feature.", "info")
    st.button("Take the test set from it", on_click=session.make_callback(update_settings, test_column=column_name))


def render_suggestions(workspace: Workspace, table: Table) -> None:
    """Render the notices about an earlier audit's settings, and prompts for columns that seem to have another role."""
    audit = workspace.audit
    if workspace.ui_state.settings_suggestion:
        render_carry_over_prompt(workspace.ui_state.settings_suggestion)
    widgets.render_threshold_rule_error(workspace)
    if not audit:
        return
    for message in describe_inherited_settings(audit):
        widgets.render_alert(message, "info")
    render_model_output_prompt(audit)
    render_weighting_prompts(workspace, audit)
    if not table.test_file and (test_columns := suggest_test_columns(table, audit.dataset.feature_names)):
        render_test_column_prompt(test_columns[0])


def render_settings_error(workspace: Workspace) -> None:
    """If the settings are invalid, render the error with any buttons that resolve it."""
    if not (error := workspace.settings_error):
        return
    widgets.render_alert(str(error), "critical")
    if workspace.upload:
        render_ambiguity_choices(error.option)
    if error.suggested_remedy:
        label, changes = error.suggested_remedy
        st.button(label, on_click=session.make_callback(update_settings, **changes))
    if isinstance(error, MissingEstimatorError) and workspace.last_valid_audit:
        stored_settings = vars(workspace.last_valid_audit.settings)
        st.button("Back to the stored settings", on_click=session.make_callback(update_settings, **stored_settings))


def render_settings_sections(workspace: Workspace, table: Table) -> None:
    """Render the collapsible sections of settings, expanding the one whose option caused the settings error."""
    renderers = {
        SettingsSection.TEST_SET: partial(render_test_set_controls, workspace, table),
        SettingsSection.EVENT_AND_FILTER: partial(render_event_and_filter_controls, workspace, table),
        SettingsSection.WEIGHTS: partial(render_weight_controls, workspace, table),
        SettingsSection.CHALLENGERS: partial(render_challenger_controls, workspace, table),
        SettingsSection.MODEL: partial(settings_controls.render_model_controls, workspace),
        SettingsSection.SPLITS: partial(settings_controls.render_split_controls, workspace),
    }
    if workspace.upload:
        renderers[SettingsSection.READING] = partial(render_reading_controls, workspace.ui_state.read_options, table)
    error = workspace.settings_error
    section_with_error = settings_controls.get_option_section(error.option) if error else None
    for section, render_controls in renderers.items():
        if section == section_with_error:
            st.session_state[f"section:{section}"] = True
        with st.expander(SECTION_TITLES[section], key=f"section:{section}", on_change="rerun"):
            render_controls()


def render_audit_setup(workspace: Workspace) -> None:
    """Render the loaded table's summary, the settings, the button that runs the audit, and a preview of the data."""
    table, audit = workspace.table, workspace.audit
    assert table
    table_view = build_table_view(table)
    view = build_dataset_view(audit.dataset, audit.settings) if audit else table_view
    widgets.render_headline(view.headline)
    settings_controls.render_target_controls(workspace, table)
    settings_controls.render_role_controls(workspace, table)
    with st.container():
        render_settings_error(workspace)
    if st.button("Run the audit", type="primary", disabled=not audit) and workspace.runner:
        dismiss_settings_suggestion(workspace)
        workspace.runner.start_audit()
        switch_to_page(Page.FINDINGS)
    with st.container():  # below Run, which must stay on the first screen however many there are
        render_suggestions(workspace, table)
        if damaged_lines := table.reading.damaged_lines:
            widgets.render_csv_download_button(
                "The lines left out", lambda: pd.DataFrame({"line": damaged_lines}), "damaged lines"
            )
        widgets.render_notes(list(dict.fromkeys([table_view.headline, *table_view.notes, *view.notes])))
    render_settings_sections(workspace, table)
    st.subheader("Columns", anchor=False)
    widgets.render_table(view.tables[0], "Data")
    st.subheader("The first rows", anchor=False)
    widgets.render_table(build_table_preview("First rows", table), "Data")


with render_page_layout(Page.DATA) as workspace:
    st.session_state[session.AUDIT_NOT_FOUND_KEY] = False
    # The landing page clears the flag, so that the redirect survives an interrupted run.
    if st.session_state.get(session.LANDING_REDIRECT_KEY) and get_landing_page(workspace) != Page.DATA:
        switch_to_page(get_landing_page(workspace))
    st.session_state[session.LANDING_REDIRECT_KEY] = False
    with st.container():
        if notice := st.session_state.get(session.NOTICE_KEY):
            widgets.render_alert(*notice)
    if workspace.read_error:
        render_read_error(workspace)
    elif workspace.table:
        with st.expander("Use another table, or a recent audit", key=f"sources of {workspace.token}"):
            render_data_sources(workspace)
        render_audit_setup(workspace)
    else:
        widgets.render_headline(
            "Can your model, or a tree model trained on your table, be trusted? Upload the table to find out."
        )
        render_data_sources(workspace)
