"""Controls of the Explain page: select a row to explain, and edit its values for a what-if analysis."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from diagnostics.analyses.scoring import get_identifier_names
from diagnostics.config.enums import StringEnum
from diagnostics.core.audit import Audit
from diagnostics.data.encoding import format_value
from diagnostics.data.planning import apply_model_clock
from diagnostics.errors import InputError
from diagnostics.ui.page import ResultsPage
from diagnostics.ui.session import make_callback
from diagnostics.ui.threshold_controls import render_evaluate_test_button
from diagnostics.ui.widgets import render_alert, render_control, render_selector
from diagnostics.ui.workspace import Workspace

_MODE_SELECTION_KEY = "Pick a row by"  # stored with the workspace
# Bounds on the length of a selectbox; a judgement.
_MAX_LISTED_MISTAKE_COUNT = 20
_MAX_LISTED_CATEGORY_COUNT = 1000


class ExplainMode(StringEnum):
    """What the Explain page shows. The value is stored with the workspace."""

    ALL_ROWS = "All rows"
    ONE_COLUMN = "One column"
    ONE_ROW = "One row"
    BIAS = "Bias"
    WEAK_SEGMENTS = "Weak segments"


EXPLAIN_MODE_LABELS = {
    ExplainMode.ALL_ROWS: "All rows",
    ExplainMode.ONE_COLUMN: "One column",
    ExplainMode.ONE_ROW: "One row",
    ExplainMode.BIAS: "Where it is off",
    ExplainMode.WEAK_SEGMENTS: "Weak segments",
}


class RowSelectionMode(StringEnum):
    """How the row to explain is selected. The value is stored with the workspace."""

    WORST_MISTAKES = "Worst mistakes"
    ROW_NUMBER = "Row number"
    IDENTIFIER = "Identifier"


_MODE_LABELS = {
    RowSelectionMode.WORST_MISTAKES: "Worst mistakes",
    RowSelectionMode.ROW_NUMBER: "Row number",
    RowSelectionMode.IDENTIFIER: "Identifier",
}


def select_row(page: ResultsPage) -> int | None:
    """Render controls that select a row by prediction error, number or identifier, and return its index in the table.

    Return None while the worst predictions are unavailable.
    """
    audit, frame = page.audit, page.audit.table.frame
    identifier_names = get_identifier_names(audit.context)
    left, right = st.columns([1, 2])
    modes = [RowSelectionMode.WORST_MISTAKES, RowSelectionMode.ROW_NUMBER]
    if identifier_names:
        modes.append(RowSelectionMode.IDENTIFIER)
    mode = render_selector(
        left.selectbox,
        "Pick a row by",
        RowSelectionMode.WORST_MISTAKES,
        _MODE_SELECTION_KEY,
        options=modes,
        format_func=_MODE_LABELS.get,
    )
    first_train_index = int(audit.dataset.train.index.min())
    if mode == RowSelectionMode.ROW_NUMBER:
        row_number = render_selector(
            right.number_input, "Row", first_train_index + 1, key="Row", min_value=1, max_value=len(frame)
        )
        return int(row_number) - 1
    if mode == RowSelectionMode.IDENTIFIER:
        with right.container(horizontal=True):
            column = render_selector(st.selectbox, "In", identifier_names[0], key="In", options=identifier_names)
            default_identifier = format_value(frame[column][first_train_index])
            identifier = render_selector(st.text_input, "Identifier", default_identifier, f"identifier {column}")
        return audit.find_row(column, identifier)
    if (worst_predictions := page.poll_result("mistakes")) is None:
        return None
    if not (row_indices := list(worst_predictions.row_indices[:_MAX_LISTED_MISTAKE_COUNT])):
        raise InputError("The model makes no mistakes on held-out rows. Pick a row by its number.")

    labels = {index: f"Row {index + 1}" for index in row_indices}
    if identifier_names:
        identifiers = frame[identifier_names[0]]
        labels = {index: f"{label}, {format_value(identifiers[index])}" for index, label in labels.items()}
    return int(
        render_selector(
            right.selectbox, "Mistake", row_indices[0], key="Mistake", options=row_indices, format_func=labels.get
        )
    )


def warn_if_locked_test_row(audit: Audit, row_index: int) -> bool:
    """Return whether the row is in the unopened test set. If so, render a notice with the alternatives."""
    if audit.is_test_set_open or row_index not in audit.dataset.test.index:
        return False
    render_alert("That row is in the held-out test set. Explain another row, or evaluate on the test set.", "info")
    with st.container(horizontal=True):
        st.button(
            "Show the worst mistake",
            type="primary",
            on_click=make_callback(Workspace.set_selection, _MODE_SELECTION_KEY, RowSelectionMode.WORST_MISTAKES),
        )
        render_evaluate_test_button(audit)
    return True


def render_what_if_editor(workspace: Workspace, audit: Audit, row_index: int) -> tuple[tuple[str, str], ...]:
    """Render inputs that override one row's feature values, and return the changed (column, text) pairs."""
    features = audit.context.get_model().feature_columns
    columns = [name for name in workspace.ui_state.selections.get("what if", []) if name in features]
    render_control(
        st.multiselect,
        "What if these were different?",
        columns,
        lambda workspace, names: workspace.set_selection("what if", names),
        options=features,
        placeholder="Pick columns to edit",
    )
    edits, original_row = {}, apply_model_clock(audit.table.frame.loc[[row_index]], audit.table, audit.settings)
    for name in columns:
        original = format_value(original_row[name].iloc[0], audit.dataset.get_column_unit(name))
        categories = audit.dataset.get_feature(name).categories
        label_container, input_container = st.columns([1, 2], vertical_alignment="center")
        label_container.text(name)
        widget: Callable[..., Any] = input_container.text_input
        widget_options: dict[str, Any] = {"label_visibility": "collapsed"}
        if categories is not None:
            widget = input_container.selectbox
            choices = [original, *categories[:_MAX_LISTED_CATEGORY_COUNT], format_value(None)]
            widget_options["options"] = list(dict.fromkeys(choices))
        value = render_selector(widget, "New value", original, f"edit {row_index} {name}", **widget_options)
        if value != original:
            edits[name] = value
    return tuple(edits.items())
