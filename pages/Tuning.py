"""The Tuning page: a hyperparameter grid search, and controls to adopt one of its candidates."""

from diagnostics.config.pages import Page
from diagnostics.ui.page import render_results_page
from diagnostics.ui.tuning_controls import render_adopt_candidate_controls

with render_results_page(Page.TUNING) as page:
    if result := page.render_analysis("tuning"):
        render_adopt_candidate_controls(page, result)
