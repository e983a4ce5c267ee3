"""The Importance page: MDI, permutation and SHAP importances side by side, with random probe features."""

from diagnostics.config.pages import Page
from diagnostics.ui.page import render_results_page
from diagnostics.ui.widgets import select_model

with render_results_page(Page.IMPORTANCE) as page:
    page.render_analysis("importance", model=select_model(Page.IMPORTANCE, page.audit))
    if analysis_name := page.select_follow_up_analysis(
        {"trimming": "Can the audited model do without the weak columns?"}
    ):
        page.render_analysis(analysis_name)
