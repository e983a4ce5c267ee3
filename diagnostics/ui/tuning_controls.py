"""Controls to select a candidate of the hyperparameter grid and apply it to the audit."""

import streamlit as st

from diagnostics.analyses.tuning import TuningResult
from diagnostics.config.pages import Page
from diagnostics.config.settings import Remedy
from diagnostics.ui.page import ResultsPage, switch_to_page
from diagnostics.ui.widgets import render_selector
from diagnostics.ui.workspace_settings import apply_remedy
from diagnostics.views.tuning import format_grid_candidate


def render_adopt_candidate_controls(page: ResultsPage, result: TuningResult) -> None:
    """Render a selector of grid candidates, and a button that applies the selected one and opens Findings."""
    labels = {index: format_grid_candidate(candidate) for index, candidate in result.cells.iterrows()}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        key = f"cell {result.best} of {result.model}"
        candidate_index = render_selector(
            st.selectbox, "Or pick a candidate yourself", result.best, key, options=list(labels), format_func=labels.get
        )
        if st.button("Adopt for the whole audit"):
            remedy = Remedy(f"Adopt {labels[candidate_index]}", result.settings_of(candidate_index))
            apply_remedy(page.workspace, remedy, page.audit.settings)
            switch_to_page(Page.FINDINGS)
