"""The control for the challengers, and the question about a column that looks like a model's output."""

import streamlit as st

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.core.audit import Audit
from diagnostics.exports.provenance import list_unassigned_model_outputs
from diagnostics.formatting import quote_name
from diagnostics.reading.table import Table
from diagnostics.ui.session import make_callback
from diagnostics.ui.settings_controls import render_setting_control
from diagnostics.ui.widgets import render_alert
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_settings import update_settings

_HELP = (
    "Each column holds another model's predictions, which the Models page compares with the audited model's. With more "
    "than two classes, give a column of predicted labels, or one column of probabilities for each class in a row."
)


def render_challenger_controls(workspace: Workspace, table: Table) -> None:
    setting_values = workspace.ui_state.setting_values
    selected_names = list(setting_values["challenger_scores"])
    reserved_names = (setting_values["target"], *setting_values["model_scores"])
    options = [
        column.name
        for column in table.columns
        if column.name in selected_names
        or (column.kind in (ColumnKind.NUMBER, ColumnKind.CATEGORY) and column.name not in reserved_names)
    ]
    widget_options = {"options": options, "placeholder": "None", "help": _HELP}
    render_setting_control(
        workspace, st.multiselect, "Challengers", "challenger_scores", selected_names, **widget_options
    )


def render_model_output_prompt(audit: Audit) -> None:
    """Ask for the role of the first column that is left out as a model's output. Run does not wait for an answer."""
    if not (names := list_unassigned_model_outputs(audit)):
        return
    settings, output_count = audit.settings, audit.dataset.task.output_count
    # With many classes, one model's probabilities take a column for each class.
    model_columns = names[:output_count] if len(names) >= output_count else []
    render_alert(f"{quote_name(names[0])} looks like a model's output, so it is not a feature. What is it?", "info")
    with st.container(horizontal=True):
        if model_columns and not audit.dataset.has_user_model:
            on_click = make_callback(update_settings, model_scores=model_columns)
            st.button("The model to audit", type="primary", on_click=on_click)
        if model_columns:
            challengers = [*settings.challenger_scores, *model_columns]
            st.button("A challenger", on_click=make_callback(update_settings, challenger_scores=challengers))
        st.button("A feature", on_click=make_callback(update_settings, keep=[*settings.keep, names[0]]))
        on_click = make_callback(update_settings, exclude=[*settings.exclude, *(model_columns or names[:1])])
        st.button("Leave it out", on_click=on_click)
