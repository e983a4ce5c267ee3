"""The controls for the weight and exposure columns, and the questions that propose them."""

import streamlit as st

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.core.audit import Audit
from diagnostics.exports.provenance import find_weighting_proposals
from diagnostics.formatting import quote_name
from diagnostics.reading.table import Table
from diagnostics.ui.session import make_callback
from diagnostics.ui.settings_controls import render_setting_control
from diagnostics.ui.widgets import render_alert, render_optional_selectbox
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_settings import update_settings

# The label and the help of each setting's control.
_CONTROL_TEXTS = {
    "weight": ("Weight column", "How much each row counts, as in a survey or an undersampled table. Never a feature."),
    "exposure": (
        "Exposure column",
        "The time or size that a count or amount is proportional to, such as years insured. Models fit the rate.",
    ),
}
_QUESTIONS = {
    "weight": "{name} looks like a sample weight. Should every fit and score be weighted by it?",
    "exposure": "{name} looks like an exposure. Is the target proportional to it?",
}


def render_weight_controls(workspace: Workspace, table: Table) -> None:
    """Render the selectors for the weight column and the exposure column."""
    setting_values = workspace.ui_state.setting_values
    for container, (role, (label, help_text)) in zip(st.columns(2), _CONTROL_TEXTS.items(), strict=True):
        options = [
            column.name
            for column in table.columns
            if column.name == setting_values[role]
            or (column.kind == ColumnKind.NUMBER and column.name != setting_values["target"])
        ]
        with container:
            render_setting_control(
                workspace, render_optional_selectbox, label, role, options=options, placeholder="None", help=help_text
            )


def render_weighting_prompts(workspace: Workspace, audit: Audit) -> None:
    """Ask whether a feature that looks like a weight or an exposure has that role. Run does not wait for an answer."""
    for role, column_name in find_weighting_proposals(audit).items():
        render_alert(_QUESTIONS[role].format(name=quote_name(column_name)), "info")
        kept_columns = [*workspace.ui_state.setting_values["keep"], column_name]
        with st.container(horizontal=True):
            st.button(f"Yes, it is the {role}", on_click=make_callback(update_settings, **{role: column_name}))
            st.button("No, it is a feature", f"not {role}", on_click=make_callback(update_settings, keep=kept_columns))
