"""Which pages show a large audit's provisional results, and the notice that marks them."""

from functools import partial

from diagnostics.config.pages import Page
from diagnostics.core.provisional import describe_provisional_sample
from diagnostics.ui import widgets
from diagnostics.ui.background import BackgroundRunner
from diagnostics.ui.polling import PagePoller

# A page is provisional until the full audit has the first of these analyses that applies.
# Changes and Report are absent: what they show is downloaded, so it always comes from the full audit.
_ANALYSES_BY_PAGE = {
    Page.FINDINGS: ("findings",),
    Page.MODELS: ("models",),
    Page.OVERFITTING: ("depth",),
    Page.OOB_VS_CV: ("oob",),
    Page.IMPORTANCE: ("importance",),
    Page.THRESHOLD: ("held_out",),
    Page.EXPLAIN: ("explanations", "held_out"),
    Page.TUNING: ("tuning",),
}


def select_page_runner(runner: BackgroundRunner, page_id: Page) -> BackgroundRunner:
    """Return the runner whose results the page shows: `runner`, or else its provisional one."""
    analysis_name = next(filter(runner.audit.runner.is_applicable, _ANALYSES_BY_PAGE.get(page_id, ())), None)
    return runner.select_runner(analysis_name) if analysis_name else runner


def render_provisional_notice(
    provisional: BackgroundRunner, runner: BackgroundRunner, page_id: Page, poller: PagePoller
) -> None:
    """Render the sample's size and the time that is left, and rerun the page once `runner` has its results."""
    render = partial(_render_notice, provisional, runner)
    if runner.is_cancelled:
        render()
    else:
        poller.add_indicator(render, lambda: select_page_runner(runner, page_id) is runner)


def _render_notice(provisional: BackgroundRunner, runner: BackgroundRunner) -> None:
    sentences = [describe_provisional_sample(provisional.audit, runner.audit)]
    advice = "Resume the audit" if runner.is_cancelled else "Wait for the full results"
    sentences.append(f"{advice} before you quote any number")
    if remaining_time := runner.describe_remaining_time():
        sentences.append(f"The whole audit has {remaining_time}")
    widgets.render_alert(". ".join(sentences) + ".")
