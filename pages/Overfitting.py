"""The Overfitting page: scores against tree depth, with follow-up analyses of model complexity."""

from diagnostics.config.pages import Page
from diagnostics.ui.page import render_results_page
from diagnostics.ui.widgets import select_depth, select_model

FOLLOW_UP_ANALYSES = {
    "small_tree": "What does the tree say?",
    "leaf_curve": "Would larger leaves help?",
    "learning_curve": "Would more rows help?",
    "pruning": "Would pruning help?",
    "stability": "How stable is it?",
}

with render_results_page(Page.OVERFITTING) as page:
    page.render_analysis("depth")
    analysis_name = page.select_follow_up_analysis(FOLLOW_UP_ANALYSES)
    if analysis_name == "small_tree":
        page.render_analysis(analysis_name, depth=select_depth())
    elif analysis_name in ("leaf_curve", "learning_curve"):
        page.render_analysis(analysis_name, model=select_model(Page.OVERFITTING, page.audit))
    elif analysis_name:
        page.render_analysis(analysis_name)
