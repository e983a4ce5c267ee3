"""The Findings page: the verdict, the corrected score, and the findings in order of severity."""

import streamlit as st

from diagnostics.config.pages import Page
from diagnostics.ui import widgets
from diagnostics.ui.background import FINDINGS_REQUEST
from diagnostics.ui.finding_cards import render_finding_cards, render_last_applied_remedy
from diagnostics.ui.page import render_results_page, start_background_audit
from diagnostics.ui.score_conditions import render_score_conditions
from diagnostics.ui.session import make_callback
from diagnostics.views.findings import build_findings_view
from diagnostics.views.models import build_score_chart

with render_results_page(Page.FINDINGS) as page:
    audit = page.audit
    with st.container():
        findings = page.poll_result("findings", allow_partial=True, progress_label="Running the checks")
        is_final = findings is not None and findings is audit.runner.get_cached_result(FINDINGS_REQUEST)
        has_verdict = bool(findings and findings.has_verdict)
        if audit.is_verdict_review_dependent:
            reviewed_findings = (
                page.poll_result("verdict", progress_label="Checking the threshold") if is_final else None
            )
            findings, has_verdict = reviewed_findings or findings, bool(reviewed_findings)
    verdict_view = build_findings_view(findings, audit.context) if findings and has_verdict else None
    with st.container():
        if verdict_view:
            widgets.render_view_summary(verdict_view)
        elif page.runner.is_busy:
            widgets.render_headline("Checking the model. Findings appear as they are made, and then the verdict.")
        if verdict_view and verdict_view.action:
            page.render_remedy_button(verdict_view.action, "all")
        if is_final and findings and not findings.is_complete:
            st.button("Run that check again", on_click=make_callback(start_background_audit))
        render_last_applied_remedy(page.workspace, findings if verdict_view else None)
    with st.container():
        if findings:
            render_finding_cards(page, findings)
        if verdict_view and not is_final:
            widgets.render_notes(["Notes on importance may follow. They do not change the verdict."])
    if verdict_view and audit.is_test_set_open:
        page.render_analysis("test_scores")
    if is_final and findings and not findings.has_refit_mismatch:
        render_score_conditions(page)
    comparison = page.poll_result(
        "models", allow_partial=True, keep_priority=True, progress_label="Comparing the models"
    )
    if comparison and not (findings and findings.has_refit_mismatch):
        st.subheader("How do other models compare?", anchor=False)
        widgets.render_charts([[build_score_chart(comparison)]])
    if verdict_view:
        widgets.render_notes(audit.dataset.notes)
        widgets.render_view_details(verdict_view)
