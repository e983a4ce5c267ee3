"""Render views, and controls whose values always come from the workspace.

Streamlit renders labels and alerts as Markdown, so user-supplied text may appear only in the escaped HTML here, in
tables, in charts and in the options of select boxes.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from diagnostics.analyses.small_tree import MAX_SMALL_TREE_DEPTH
from diagnostics.config.pages import Page
from diagnostics.core.audit import Audit
from diagnostics.exports.csv_export import to_csv_bytes
from diagnostics.ui import downloads
from diagnostics.ui.session import get_current_workspace, make_callback, release_upload
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_settings import undo_remedy
from diagnostics.ui.workspace_state import AppliedRemedy
from diagnostics.views.markup import render_macro
from diagnostics.views.view import Chart, DisplayTable, View, format_model_name

_UNSET = sentinel("_UNSET")
_CSV_DOWNLOADS_KEY = "allows csv downloads"
# A table within both bounds is rendered in full as HTML, and a larger one as a scrollable grid; a judgement.
_MAX_HTML_ROW_COUNT = 16
_MAX_HTML_COLUMN_COUNT = 12


def render_headline(text: str) -> None:
    st.html(render_macro("headline", text))


def render_alert(text: str, level: str = "warning") -> None:
    """Render `text`, HTML-escaped, as an alert. `level` is "critical", "warning", "info" or "done"."""
    st.html(render_macro("alert", text, level))


def render_notes(texts: Sequence[str]) -> None:
    if texts:
        st.html(render_macro("notes", texts))


def render_view_summary(view: View) -> None:
    """Render a view's headline, warnings, test set summary and key metrics."""
    render_headline(view.headline)
    for warning in view.warnings:
        render_alert(warning)
    if view.holdout_summary:
        render_alert(view.holdout_summary, "info")
    if view.key_metrics:
        st.html(render_macro("figures", view.key_metrics))


def render_view_charts(view: View, on_select: Callable[[Workspace, float], None] | None = None) -> None:
    """Render a view's charts, with its legend above the first row and its captions below that."""
    render_notes([view.legend] if view.legend else [])
    render_charts(view.charts[:1], on_select)
    render_notes(view.captions)
    render_charts(view.charts[1:])


def render_charts(chart_rows: list[list[Chart]], on_select: Callable[[Workspace, float], None] | None = None) -> None:
    """Render each list of charts side by side. A click on a selectable chart calls `on_select` with its value."""
    for row in chart_rows:
        for column, chart in zip(st.columns([chart.relative_width for chart in row], gap="medium"), row, strict=True):
            title = chart.title
            selection_arguments: dict[str, Any] = {}
            if on_select and chart.selection_name:
                title = f"{chart.title}: click to set it"
                selection_arguments = _build_selection_arguments(chart.selection_name, on_select)
            column.html(render_macro("label", title, chart.has_shared_labels))
            column.vega_lite_chart(spec=chart.spec, width="stretch", **selection_arguments)


def _build_selection_arguments(selection_name: str, on_select: Callable[[Workspace, float], None]) -> dict[str, Any]:
    """Return the st.vega_lite_chart keyword arguments that pass a clicked point's value to `on_select`.

    The widget key changes after each click, so that the same point can be clicked again.
    """
    key = f"picker:{st.session_state.get('clicks', 0)}"

    def handle_click() -> None:
        st.session_state["clicks"] = st.session_state.get("clicks", 0) + 1
        for point in st.session_state[key]["selection"].get(selection_name) or []:
            make_callback(on_select)(float(point[selection_name]))

    return {"key": key, "on_select": handle_click}


def render_view_details(view: View) -> None:
    """Render a view's notes, tables and method notes."""
    render_notes(view.notes)
    for table in view.tables:
        is_collapsed = table.is_collapsed or bool(view.charts)  # without a chart, the table is the main result
        if not is_collapsed:
            st.html(render_macro("label", table.title))
        with st.expander(table.title) if is_collapsed else st.container():
            render_table(table, view.title)
    if view.method_notes:
        with st.expander("How to read this"):
            render_notes(view.method_notes)


def render_table(table: DisplayTable, file_name_prefix: str) -> None:
    """Render a small table as HTML, or a large one as a scrollable grid, followed by a CSV download button."""
    frame, formats = table.frame, table.get_column_formats()
    if len(frame) <= _MAX_HTML_ROW_COUNT and frame.shape[1] <= _MAX_HTML_COLUMN_COUNT:
        st.html(render_macro("table", table))
    else:
        # Columns are configured by position, because Streamlit reserves some column names.
        column_config: Any = {
            position: st.column_config.NumberColumn(format=formats[name])
            for position, name in enumerate(frame, 1)
            if name in formats
        }
        st.dataframe(frame, hide_index=True, column_config=column_config, placeholder="")
    title = f"{file_name_prefix} {table.title}"
    render_csv_download_button("Download CSV", lambda: frame, title, button_type="tertiary")


def allow_csv_downloads(is_allowed: bool) -> None:
    """Set whether this run of the page renders CSV buttons. A file could not say that its numbers are provisional."""
    st.session_state[_CSV_DOWNLOADS_KEY] = is_allowed


def render_csv_download_button(
    label: str, build_frame: Callable[[], pd.DataFrame], title: str, button_type: Any = "secondary"
) -> None:
    """Render a button that downloads `build_frame()` as CSV, in a file named after the distinct words of `title`."""
    if not st.session_state[_CSV_DOWNLOADS_KEY]:
        return
    file_name = "-".join(dict.fromkeys(re.findall(r"[a-z0-9]+", title.lower()))) + ".csv"
    downloads.render_download_button(
        label, lambda: to_csv_bytes(build_frame()), file_name, "text/csv", button_type, key=title
    )


def render_threshold_rule_error(workspace: Workspace) -> None:
    """Show why the last change of the threshold rule was rejected, if it was."""
    if workspace.threshold_rule_error:
        render_alert(f"The threshold rule was not changed: {workspace.threshold_rule_error}", "critical")


def render_control(
    widget: Callable[..., Any],
    label: str,
    value: Any,
    on_change: Callable[[Workspace, Any], None],
    key: str = "",
    **widget_options: Any,
) -> Any:
    """Render `widget` showing `value`, and return `value`. A change calls `on_change(workspace, new_value)`.

    `value` overwrites the widget's session state on every run, so the widget holds no state of its own.
    """
    key = f"control:{key or label}"
    callback = make_callback(on_change)
    if st.session_state.get(key, _UNSET) != value:
        st.session_state[key] = value
    widget(label, key=key, on_change=lambda: callback(st.session_state[key]), **widget_options)
    return value


def render_undo_button(applied_remedy: AppliedRemedy) -> None:
    st.button("Undo the last change", icon=":material/undo:", on_click=make_callback(undo_remedy, applied_remedy))


def render_optional_selectbox(label: str, **widget_options: Any) -> None:
    """Render a selectbox that can be cleared to None."""
    st.selectbox(label, index=None, **widget_options)


def render_optional_number_input(label: str, **widget_options: Any) -> None:
    """Render a number input that can be cleared to None."""
    st.number_input(label, value=None, **widget_options)


def render_selector(widget: Callable[..., Any], label: str, default: Any, key: str, **widget_options: Any) -> Any:
    """Render a control that selects what to display, and return its value, which is stored in the workspace.

    `default` applies if no value is stored under `key`, or if the stored value is not among the widget's options.
    `key` and the options are a stored format, so they must not change when a label is reworded.
    """
    value = get_current_workspace().ui_state.selections.get(key, default)
    if "options" in widget_options and value not in widget_options["options"]:
        value = default
    return render_control(
        widget,
        label,
        value,
        lambda workspace, new_value: workspace.set_selection(key, new_value),
        key,
        **widget_options,
    )


def select_model(page_id: Page, audit: Audit) -> str:
    """Render a model selector if there are several models, and return the selected model's name."""
    audited_name = audit.context.audited_model_name
    if len(audit.runner.model_names) == 1:
        return audited_name
    widget_options = {
        "options": audit.runner.model_names,
        "format_func": format_model_name,
        "required": True,
        "label_visibility": "collapsed",
    }
    key = f"{page_id} model, auditing {audited_name}"
    return str(render_selector(st.segmented_control, "Model", audited_name, key, **widget_options))


def select_depth() -> int | None:
    """Render a selector for the small tree's depth, and return the depth, or None for the recommended one."""
    with st.container(width=240):
        depth: int | None = render_selector(
            render_optional_selectbox,
            "Depth",
            None,
            key="Depth",
            options=range(1, MAX_SMALL_TREE_DEPTH + 1),
            placeholder="Automatic",
        )
    return depth


def select_follow_up(page_id: Page, labels_by_analysis_name: dict[str, str]) -> str | None:
    """Render a selector of follow-up analyses, and return the selected analysis's name, or None if there is none."""
    if not labels_by_analysis_name:
        return None
    st.divider()
    widget_options = {"options": list(labels_by_analysis_name), "format_func": labels_by_analysis_name.get}
    name: str | None = render_selector(st.pills, "Next question", None, f"{page_id} question", **widget_options)
    return name


def render_file_uploader(label: str, on_upload: Callable[[str, bytes], None], **widget_options: Any) -> None:
    """Render an uploader that calls `on_upload(file_name, content)` once for each file.

    The uploader is then reset, so that Streamlit does not hold a second copy of the content.
    """
    counter_key = f"uploads:{label}"
    key = f"{counter_key}:{st.session_state.get(counter_key, 0)}"

    def consume_upload() -> None:
        if isinstance(file := st.session_state[key], UploadedFile):  # once released, it is a DeletedFile
            st.session_state[counter_key] = st.session_state.get(counter_key, 0) + 1
            on_upload(file.name, file.getvalue())
            release_upload(file.file_id)

    st.file_uploader(label, key=key, on_change=consume_upload, **widget_options)
