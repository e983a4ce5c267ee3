"""Controls that override how a file is read."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from diagnostics.config.column_kinds import COLUMN_KIND_LABELS, ColumnKind
from diagnostics.config.settings import DATE_ORDERS, DECIMAL_MARKS, SEPARATORS, ReadOptions
from diagnostics.core.record import AnalysisRequest
from diagnostics.reading.decoding import ENCODINGS
from diagnostics.reading.table import Table
from diagnostics.ui.page import ResultsPage
from diagnostics.ui.session import make_callback
from diagnostics.ui.widgets import (
    render_control,
    render_notes,
    render_optional_number_input,
    render_optional_selectbox,
    render_selector,
)
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_files import update_file_read_options
from diagnostics.ui.workspace_loading import update_read_options
from diagnostics.views.data import describe_read_options

# Bounds that keep the controls manageable; a judgement.
_MAX_ROW_OPTION_VALUE = 1000
_MAX_LISTED_CATEGORY_COUNT = 200
_AMBIGUITY_CHOICES = {
    "date_order": {"Day first: 31/12": "day-first", "Month first: 12/31": "month-first", "Year first": "year-first"},
    "decimal": {"Decimal point: 1,234.5": ".", "Decimal comma: 1.234,5": ","},
}


def render_reading_controls(
    options: ReadOptions, table: Table | None, update_options: Callable[..., None] = update_read_options
) -> None:
    """Render controls for `options`. An empty control means auto-detection, and shows the value inferred for `table`.

    A change calls `update_options(workspace, **changes)`. `table` is None if no parsed table is available.
    """
    inferred_values = describe_read_options(table) if table else {}
    if table:
        inferred_values |= {"units rows": str(table.reading.units_rows), "footer rows": str(table.reading.footer_rows)}

    def render_option(widget: Callable[..., Any], label: str, option_name: str, **widget_options: Any) -> None:
        """Render the control for one read option, with the inferred value as its placeholder."""
        value = getattr(options, option_name)
        is_inferred = value is None and label.lower() in inferred_values
        placeholder = f"Auto: {inferred_values[label.lower()]}" if is_inferred else "Auto"
        on_change = _make_read_option_setter(option_name, update_options)
        render_control(widget, label, value, on_change, placeholder=placeholder, **widget_options)

    left, middle, right = st.columns(3)
    with left:
        if table and table.reading.sheets:
            render_option(render_optional_selectbox, "Sheet", "sheet", options=table.reading.sheets)
        else:
            encodings = list(dict.fromkeys([*ENCODINGS, *filter(None, [options.encoding])]))
            render_option(render_optional_selectbox, "Encoding", "encoding", options=encodings, accept_new_options=True)
            render_notes([table.reading.encoding_note] if table and table.reading.encoding_note else [])
            render_option(render_optional_selectbox, "Separator", "separator", **_build_character_options(SEPARATORS))
    with middle:
        render_option(render_optional_selectbox, "Decimal mark", "decimal", **_build_character_options(DECIMAL_MARKS))
        render_option(render_optional_selectbox, "Date order", "date_order", options=DATE_ORDERS)
    with right:
        bounds = {"min_value": 0, "max_value": _MAX_ROW_OPTION_VALUE}
        for label, option_name, help_text in (
            ("Header row", "header_row", "Counted from 1; 0 for none."),
            ("Units rows", "units_rows", None),
            ("Footer rows", "footer_rows", None),
        ):
            render_option(render_optional_number_input, label, option_name, help=help_text, **bounds)
    set_skip_damaged = _make_read_option_setter("skip_damaged", update_options)
    render_control(st.checkbox, "Leave out damaged rows", options.skip_damaged, set_skip_damaged)
    if table:
        _render_column_controls(options, table)


def render_ambiguity_choices(option_name: str | None) -> None:
    """Render a button for each way to read ambiguous dates or numbers, if `option_name` is the option for that."""
    with st.container(horizontal=True):
        for label, value in _AMBIGUITY_CHOICES.get(option_name or "", {}).items():
            st.button(label, on_click=make_callback(update_read_options, **{str(option_name): value}))


def render_second_file_controls(page: ResultsPage, role: str, request: AnalysisRequest) -> None:
    """Render the read options of the file with `role` in an expander.

    The expander opens automatically if `request` failed with an error that names an option.
    """
    job, key = page.runner.get_job(request), f"section:{role}"
    if job and getattr(job.error, "option", None):
        st.session_state[key] = True
    with st.expander("How the second file is read", key=key, on_change="rerun"):
        options = page.workspace.files_by_role[role].options
        render_reading_controls(
            options, None, lambda workspace, **changes: update_file_read_options(workspace, role, **changes)
        )


def _make_read_option_setter(
    option_name: str, update_options: Callable[..., None] = update_read_options
) -> Callable[[Workspace, Any], None]:
    """Return a change handler that passes a control's new value to `update_options` as the option `option_name`."""
    return lambda workspace, value: update_options(workspace, **{option_name: value})


def _build_character_options(characters_by_name: dict[str, str]) -> dict[str, Any]:
    """Return the keyword arguments of a selectbox whose values are characters, each displayed by its name."""
    names_by_character = {character: name for name, character in characters_by_name.items()}
    return {"options": list(names_by_character), "format_func": names_by_character.get}


def _render_column_controls(options: ReadOptions, table: Table) -> None:
    """Render the controls for missing-value markers, case sensitivity, and the type of a selected column."""

    def render_list_option(label: str, option_name: str, suggestions: list[str], **widget_options: Any) -> None:
        """Render a multiselect for a list-valued read option, offering its current values and `suggestions`."""
        values = list(getattr(options, option_name))
        choices = list(dict.fromkeys([*values, *suggestions]))
        on_change = _make_read_option_setter(option_name)
        render_control(st.multiselect, label, values, on_change, options=choices, **widget_options)

    left, right = st.columns(2)
    with left:
        column_name = render_selector(
            st.selectbox, "Column", table.column_names[0], key="Column", options=table.column_names
        )
        render_list_option(
            "Also read as missing", "missing", [], accept_new_options=True, placeholder="Type a word or a number"
        )
        case_merged_columns = [column.name for column in table.columns if column.merged]
        render_list_option("Keep upper and lower case apart in", "keep_case", case_merged_columns)
    with right:
        _render_column_type_controls(options, table, column_name)
        missing_markers = [marker for column in table.columns for marker in column.read_as_missing]
        render_list_option("Do not read as missing", "not_missing", missing_markers)


def _render_column_type_controls(options: ReadOptions, table: Table, column_name: str) -> None:
    """Render the controls that override one column's type and, for a categorical column, its category order."""

    def make_column_setter(option_name: str) -> Callable[[Workspace, Any], None]:
        """Return a change handler that sets this column's entry in a per-column option, or removes it if empty."""
        other_entries = {name: value for name, value in getattr(options, option_name) if name != column_name}

        def set_entry(workspace: Workspace, value: Any) -> None:
            entries = other_entries | ({column_name: value} if value else {})
            update_read_options(workspace, **{option_name: entries})

        return set_entry

    kind = table.get_column(column_name).kind
    kind_override = dict(options.kinds).get(column_name)
    render_control(
        render_optional_selectbox,
        "Read it as",
        kind_override,
        make_column_setter("kinds"),
        options=tuple(ColumnKind),
        format_func=COLUMN_KIND_LABELS.get,
        placeholder=f"Auto: {COLUMN_KIND_LABELS[kind]}",
    )
    if kind == ColumnKind.CATEGORY:
        order = list(dict(options.orders).get(column_name, ()))
        categories = table.frame[column_name].cat.categories[:_MAX_LISTED_CATEGORY_COUNT]
        labels = list(dict.fromkeys([*order, *categories]))
        set_order = make_column_setter("orders")
        render_control(st.multiselect, "Its labels, from low to high", order, set_order, options=labels)
