"""The OOB vs CV page: out-of-bag scores compared with cross-validation scores."""

from diagnostics.config.pages import Page
from diagnostics.ui.page import render_results_page
from diagnostics.ui.settings_controls import render_bootstrap_toggle

with render_results_page(Page.OOB_VS_CV) as page:
    page.render_analysis("oob")
    if not page.audit.dataset.has_user_model:
        render_bootstrap_toggle(page.workspace)
