"""The Threshold page: the decision threshold, the confusion matrix or the residuals; and the test set."""

import streamlit as st

from diagnostics.config.pages import Page
from diagnostics.exports.provenance import describe_test_set_history
from diagnostics.ui import widgets
from diagnostics.ui.page import render_results_page
from diagnostics.ui.threshold_controls import (
    render_evaluate_test_button,
    render_interval_control,
    render_routing_controls,
    render_threshold_rule_controls,
    select_decision_analysis,
    set_manual_threshold,
)

FOLLOW_UP_ANALYSES = {
    "gains": "What are the gains and lift?",
    "reliability": "Can the probabilities be quoted?",
    "rates_by": "Does it work equally for everyone?",
    "range": "How does it do at the ends of the range?",
}
ALL_CLASS_FOLLOW_UPS = {"top_class_reliability": "Can the probabilities be quoted?"}

with render_results_page(Page.THRESHOLD) as page:
    audit = page.audit
    primary_name = select_decision_analysis(audit)
    summary_container = st.container()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if primary_name == "threshold":
            render_threshold_rule_controls(audit)
        elif primary_name == "routing":
            render_routing_controls(audit)
        elif primary_name == "residuals":
            render_interval_control(audit)
        render_evaluate_test_button(audit)
    with summary_container:
        widgets.render_threshold_rule_error(page.workspace)
        _, view = page.poll_view(primary_name)
        if view:
            widgets.render_view_summary(view)
    if view:
        widgets.render_view_charts(view, on_select=set_manual_threshold)
        widgets.render_view_details(view)
        if primary_name == "lift":
            st.subheader("Errors and intervals", anchor=False)
            with st.container(horizontal=True):
                render_interval_control(audit)
            page.render_analysis("residuals")
        elif primary_name == "residuals":
            st.subheader("Lift", anchor=False)
            page.render_analysis("lift")
        if audit.is_test_set_open:
            page.render_analysis("test_scores")
        widgets.render_notes(describe_test_set_history(page.full_audit))
        if audit.runner.is_applicable("protected"):
            st.subheader("Protected columns", anchor=False)
            page.render_analysis("protected")
        follow_ups = ALL_CLASS_FOLLOW_UPS if primary_name in ("confusion_matrix", "routing") else FOLLOW_UP_ANALYSES
        if (analysis_name := page.select_follow_up_analysis(follow_ups)) == "rates_by":
            columns = audit.dataset.list_comparable_columns(audit.settings.target)
            column = widgets.render_selector(
                st.selectbox, "Compare the levels of", columns[0], key="Compare the levels of", options=columns
            )
            page.render_analysis(analysis_name, column=column)
        elif analysis_name:
            page.render_analysis(analysis_name)
