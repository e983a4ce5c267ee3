"""Controls that define the target event, the rows to exclude, and the test set (a file or a marker column)."""

from typing import Any

import streamlit as st

from diagnostics.config import limits
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.data.encoding import MISSING_LABEL, format_value
from diagnostics.data.row_selection import RANGE_SEPARATOR, resolve_test_values
from diagnostics.formatting import format_count, quote_name
from diagnostics.reading.table import Table
from diagnostics.ui.session import make_callback
from diagnostics.ui.settings_controls import render_setting_control
from diagnostics.ui.widgets import (
    render_alert,
    render_control,
    render_file_uploader,
    render_notes,
    render_optional_number_input,
    render_optional_selectbox,
    render_selector,
)
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_files import attach_test_file, remove_test_file
from diagnostics.ui.workspace_settings import update_settings

_MAX_LISTED_VALUE_COUNT = 200  # options in a multiselect; a judgement
_MAX_DISCRETE_VALUE_COUNT = 30  # a numeric or date column with more distinct values lists none; a judgement
_RANGE_HELP = (
    f"A value, or a range with its ends: 10{RANGE_SEPARATOR}20, {RANGE_SEPARATOR}17 or 2024-01-01{RANGE_SEPARATOR}"
)


def _build_value_picker_options(table: Table, column_name: str, selected_values: list[str]) -> dict[str, Any]:
    """Return the keyword arguments of a multiselect over one column's values.

    It lists `selected_values`, and the column's values if they are labels or few. A numeric or date column also
    accepts typed values and ranges.
    """
    column = table.get_column(column_name)
    values = table.frame[column_name].iloc[: table.primary_row_count]
    has_labels = column.kind in (ColumnKind.CATEGORY, ColumnKind.TEXT)
    is_discrete = has_labels or column.distinct <= _MAX_DISCRETE_VALUE_COUNT
    distinct_values = values.dropna().drop_duplicates().sort_values() if is_discrete else []
    options = [*selected_values, *map(format_value, distinct_values[:_MAX_LISTED_VALUE_COUNT])]
    if column.missing:
        options.append(MISSING_LABEL)
    example = "2024-01-01" if column.kind == ColumnKind.DATE else "10"
    return {
        "options": list(dict.fromkeys(options)),
        "accept_new_options": not has_labels or column.distinct > _MAX_LISTED_VALUE_COUNT,
        "placeholder": "Pick labels" if has_labels else f"Type a value, or a range such as {example}{RANGE_SEPARATOR}",
        "help": None if has_labels else _RANGE_HELP,
    }


def render_event_and_filter_controls(workspace: Workspace, table: Table) -> None:
    """Render the controls that turn the target into a binary event, and those that exclude rows."""
    _render_event_controls(workspace, table)
    _render_row_filter_controls(workspace, table)


def _render_event_controls(workspace: Workspace, table: Table) -> None:
    """Render the controls that define the positive event: by target values or, for a numeric target, by cut-offs."""
    setting_values = workspace.ui_state.setting_values
    target, event = setting_values["target"], list(setting_values["event"])
    wide, above, below = st.columns([2, 1, 1])
    render_setting_control(
        workspace,
        wide.multiselect,
        "The event is any of",
        "event",
        event,
        **_build_value_picker_options(table, target, event),
    )
    if table.get_column(target).kind == ColumnKind.NUMBER:
        for container, label, name in ((above, "Or: above", "event_above"), (below, "Or: below", "event_below")):
            with container:
                render_setting_control(
                    workspace,
                    render_optional_number_input,
                    label,
                    name,
                    step=1.0,
                    format="%g",
                    placeholder="No cut-off",
                )


def _render_row_filter_controls(workspace: Workspace, table: Table) -> None:
    """Render the controls that exclude rows by one column's values, and list the filters on other columns."""
    setting_values = workspace.ui_state.setting_values
    filters = [tuple(pair) for pair in setting_values["drop_rows"]]  # (column name, value or range)
    left, right = st.columns(2)
    default_column = filters[0][0] if filters and filters[0][0] in table.column_names else setting_values["target"]
    column_name = render_selector(
        left.selectbox, "Leave out rows where", default_column, key="Leave out rows where", options=table.column_names
    )
    excluded_values = [value for name, value in filters if name == column_name]
    other_filters = [(name, value) for name, value in filters if name != column_name]

    def set_excluded_values(workspace: Workspace, values: list[str]) -> None:
        update_settings(workspace, drop_rows=[*other_filters, *((column_name, value) for value in values)])

    picker_options = _build_value_picker_options(table, column_name, excluded_values)
    key = f"rows where {column_name}"
    render_control(right.multiselect, "is any of", excluded_values, set_excluded_values, key, **picker_options)
    render_notes(
        [f"Also left out: rows where {quote_name(name)} is {quote_name(value)}." for name, value in other_filters]
    )


def render_test_set_controls(workspace: Workspace, table: Table) -> None:
    """Render an uploader for a test file and, unless one is attached, controls for a column that marks test rows."""
    label = f"A test file with the same columns, up to {limits.FILE_SIZE.value:,} MB. The whole first table then trains"
    render_file_uploader(label, make_callback(attach_test_file), max_upload_size=limits.FILE_SIZE.value)
    if workspace.test_file_error:
        render_alert(str(workspace.test_file_error), "critical")
    if table.test_file:
        with st.container(horizontal=True, vertical_alignment="center"):
            row_count_text = format_count(table.test_file.row_count, "row")
            render_notes([f"The test set is {quote_name(table.test_file.name)}, with {row_count_text}."])
            st.button("Remove the test file", on_click=make_callback(remove_test_file))
        return
    setting_values = workspace.ui_state.setting_values
    left, right = st.columns(2)
    with left:
        columns = [name for name in table.column_names if name != setting_values["target"]]
        render_setting_control(
            workspace,
            render_optional_selectbox,
            "Or a column that marks the test rows",
            "test_column",
            options=columns,
            placeholder="None",
        )
    if test_column := setting_values["test_column"]:
        audit = workspace.audit
        test_values = list(resolve_test_values(table, audit.settings) if audit else setting_values["test_value"])
        picker_options = _build_value_picker_options(table, test_column, test_values)
        render_setting_control(
            workspace, right.multiselect, "The test rows have", "test_value", test_values, **picker_options
        )
