"""The Explain page: SHAP values for all rows, one feature or one row, and where the model is biased or weak."""

import streamlit as st

from diagnostics.config.pages import Page
from diagnostics.formatting import strip_cli_flags
from diagnostics.ui import widgets
from diagnostics.ui.page import ResultsPage, render_results_page
from diagnostics.ui.row_controls import (
    EXPLAIN_MODE_LABELS,
    ExplainMode,
    render_what_if_editor,
    select_row,
    warn_if_locked_test_row,
)


def render_shap_summary(page: ResultsPage, label: str | None) -> None:
    """Render the SHAP values of all explained rows, for the class `label` or the default class."""
    page.render_analysis("explanations", label=label)


def render_shap_dependence(page: ResultsPage, label: str | None) -> None:
    """Render a feature selector, and the selected feature's SHAP dependence plot for the class `label`."""
    if explanations := page.poll_result("explanations", label=label):
        feature = widgets.render_selector(
            st.selectbox,
            "Column to follow",
            explanations.ranked_features[0],
            key="Column to follow",
            options=explanations.ranked_features,
        )
        page.render_analysis("dependence", label=label, feature=feature)


def render_row_explanation(page: ResultsPage, label: str | None) -> None:
    """Render a row selector, a what-if editor, and the row's SHAP waterfall for `label` or the predicted class."""
    if reason := page.audit.runner.get_skip_reason("waterfall"):
        widgets.render_headline(strip_cli_flags(reason))
    elif (row_index := select_row(page)) is not None and not warn_if_locked_test_row(page.full_audit, row_index):
        edits = render_what_if_editor(page.workspace, page.audit, row_index)
        page.render_analysis("waterfall", row=row_index, label=label, edits=edits, predicted=label is None)


def render_bias(page: ResultsPage, label: str | None) -> None:
    """Render a column selector, and the mean outcome and prediction by its levels, for `label` or the most biased."""
    columns = page.audit.dataset.list_comparable_columns(page.audit.settings.target)
    column = widgets.render_selector(
        widgets.render_optional_selectbox, "Column", None, "bias column", options=columns, placeholder="The most biased"
    )
    page.render_analysis("bias", column=column, class_label=label, may_fit=True)


def render_weak_segments(page: ResultsPage, label: str | None) -> None:
    """Render the segments in which the model performs worst. `label` is unused; all renderers share a signature."""
    page.render_analysis("weak_segments")


# The stored key and the placeholder of the class selector, in the modes that can choose a class themselves.
OPTIONAL_CLASS_SELECTORS = {
    ExplainMode.ONE_ROW: ("class of one row", "The predicted class"),
    ExplainMode.BIAS: ("bias class", "The most biased class"),
}
RENDERERS_BY_MODE = {
    ExplainMode.ALL_ROWS: render_shap_summary,
    ExplainMode.ONE_COLUMN: render_shap_dependence,
    ExplainMode.ONE_ROW: render_row_explanation,
    ExplainMode.BIAS: render_bias,
    ExplainMode.WEAK_SEGMENTS: render_weak_segments,
}

with render_results_page(Page.EXPLAIN) as page:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        mode = widgets.render_selector(
            st.segmented_control,
            "Explain",
            ExplainMode.ALL_ROWS if page.audit.runner.is_applicable("explanations") else ExplainMode.BIAS,
            key="Explain",
            options=list(RENDERERS_BY_MODE),
            format_func=EXPLAIN_MODE_LABELS.get,
            required=True,
            label_visibility="collapsed",
        )
        classes, label = page.audit.dataset.classes, None
        if len(classes) > 2 and mode in OPTIONAL_CLASS_SELECTORS:
            key, placeholder = OPTIONAL_CLASS_SELECTORS[mode]
            widget_options = {"options": classes, "placeholder": placeholder}
            label = widgets.render_selector(
                widgets.render_optional_selectbox, "Class to explain", None, key, **widget_options
            )
        elif len(classes) > 2 and mode != ExplainMode.WEAK_SEGMENTS:
            label = widgets.render_selector(
                st.selectbox,
                "Class to explain",
                classes[page.audit.dataset.positive_index],
                key="Class to explain",
                options=classes,
                help="It starts on the rarest class, unless you chose a class to flag.",
            )
    RENDERERS_BY_MODE[mode](page, label)
