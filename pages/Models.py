"""The Models page: the audited model against any challengers, the built-in models and the constant baseline."""

import streamlit as st

from diagnostics.config.pages import Page
from diagnostics.ui.page import render_results_page
from diagnostics.ui.widgets import render_csv_download_button, render_notes

with render_results_page(Page.MODELS) as page:
    if page.audit.runner.is_applicable("challengers"):
        if comparison := page.render_analysis("challengers"):
            render_csv_download_button("Download the swapped rows", lambda: comparison.swapped_rows, "swapped rows")
        st.subheader("Every model", anchor=False)
    if page.render_analysis("models"):
        render_notes(page.audit.dataset.notes)
    if page.audit.runner.is_applicable("periods"):
        st.subheader("The score by period", anchor=False)
        page.render_analysis("periods")
    if analysis_name := page.select_follow_up_analysis({"ensemble": "Why does the ensemble win?"}):
        page.render_analysis(analysis_name)
