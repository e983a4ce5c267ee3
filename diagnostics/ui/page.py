"""The layout that all pages share, and non-blocking polling for analysis results."""

import logging
import traceback
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from typing import Any, Literal, NoReturn, overload

import streamlit as st

from diagnostics.analyses.explain import ShapExplanations
from diagnostics.analyses.model_comparison import ModelComparison
from diagnostics.analyses.refit_mismatch import is_known_mismatch
from diagnostics.analyses.reproducibility import ReproducibilityResult
from diagnostics.analyses.scoring import ScoredRows, WorstPredictions
from diagnostics.checks.registry import is_known_to_lack_signal
from diagnostics.checks.verdict import Findings
from diagnostics.config.pages import PAGE_DESCRIPTIONS, PAGE_TITLES, PAGES_WITH_MAIN_METRIC, Page
from diagnostics.config.settings import Remedy
from diagnostics.core.audit import Audit
from diagnostics.core.catalogue import CATALOGUE
from diagnostics.core.record import AnalysisRequest
from diagnostics.data.second_file import NewRows
from diagnostics.errors import InputError, MissingEstimatorError, describe_error
from diagnostics.exports.provenance import describe_inherited_settings, list_general_cautions
from diagnostics.formatting import strip_cli_flags
from diagnostics.models.warm_up import is_compiling
from diagnostics.runtime.jobs import Job, compute_progress
from diagnostics.runtime.progress import MAX_RUNNING_PROGRESS
from diagnostics.ui import downloads, session, storage_notices, widgets
from diagnostics.ui.background import NO_FIT_TIMEOUT_SECONDS, BackgroundRunner
from diagnostics.ui.browser_secret import get_browser_secret
from diagnostics.ui.polling import PagePoller
from diagnostics.ui.provisional import render_provisional_notice, select_page_runner
from diagnostics.ui.registry import get_registry
from diagnostics.ui.session import get_current_workspace, get_query_params, make_callback
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_settings import apply_remedy
from diagnostics.ui.workspace_state import AppliedRemedy
from diagnostics.views.findings import get_reliability_warning
from diagnostics.views.markup import load_stylesheet, render_macro
from diagnostics.views.view import View, describe_metric

PAGE_ICONS = {
    Page.DATA: "table",
    Page.FINDINGS: "fact_check",
    Page.MODELS: "leaderboard",
    Page.OVERFITTING: "show_chart",
    Page.OOB_VS_CV: "compare_arrows",
    Page.IMPORTANCE: "sort",
    Page.THRESHOLD: "content_cut",
    Page.EXPLAIN: "lightbulb",
    Page.TUNING: "tune",
    Page.CHANGES: "difference",
    Page.REPORT: "description",
}
_GROUP_TITLES_BY_FIRST_PAGE = {
    Page.DATA: "Start",
    Page.MODELS: "Diagnostics",
    Page.EXPLAIN: "Go further",
    Page.REPORT: "Send",
}
_PAGES_THAT_REPORT_NO_SIGNAL = (Page.FINDINGS, Page.MODELS, Page.IMPORTANCE)
_COMPILING_MESSAGE = "The code that grows trees is being compiled. That happens once after installing."
_FIT_TIMEOUT_SECONDS = 0.1  # how long a page blocks for a fit before it shows a progress bar; a judgement
_LAYOUT_CSS = """
[data-testid="stMainBlockContainer"] { padding: 1rem 2.4rem 4rem; max-width: 1400px; }
[data-testid="stHeader"] { background: transparent; pointer-events: none; }
[data-testid="stHeader"] button { pointer-events: auto; }
[data-testid="stMain"] h1 { padding-top: 0; }
[data-testid="stSidebarUserContent"] [data-testid="stVerticalBlock"] { gap: 0.4rem; }
[data-testid="stSidebarHeader"] { height: 2rem; margin: 0; }
[data-testid="stFileUploaderDropzoneInstructions"] { display: none; }
@media (max-width: 1000px) {
  .stHorizontalBlock:not(:has(.fa-level)) > .stColumn:has(.stVegaLiteChart) { min-width: min(100%, 340px); }
}
.stElementContainer:has(> .stHtml > script) { display: none; }
/* On the machine that runs the audit, drawing these two animations would take half a core from it. */
.stApp:has(.stProgress) [data-testid="stStatusWidget"] { display: none; }
.stProgress * { transition: none !important; }
"""
# By the second click of a double click, another button may have moved under the pointer.
_IGNORE_DOUBLE_CLICK_SCRIPT = """<script>
if (!window.oneClickAtATime) {
  window.oneClickAtATime = event => {
    if (event.detail > 1 && event.target.closest(".stButton, .stPopover, .stPageLink")) {
      event.stopPropagation();
      event.preventDefault();
    }
  };
  window.addEventListener("click", window.oneClickAtATime, true);
}
</script>"""


def get_page_script_path(page_id: Page) -> str:
    """Return the path of a page's script, relative to app.py."""
    return f"pages/{page_id.replace(' ', '_')}.py"


def switch_to_page(page_id: Page) -> NoReturn:
    """Stop this script run and open the page, keeping the audit's token in the URL."""
    st.switch_page(get_page_script_path(page_id), query_params=get_query_params())


def render_page_link(page_id: Page, label: str) -> None:
    """Render a link to the page that keeps the audit's token in the URL."""
    st.page_link(
        get_page_script_path(page_id),
        label=label,
        icon=f":material/{PAGE_ICONS[page_id]}:",
        query_params=get_query_params(),
    )


def open_landing_page() -> None:
    """Switch to the page on which the current workspace opens."""
    switch_to_page(get_landing_page(get_current_workspace()))


def get_landing_page(workspace: Workspace) -> Page:
    """Return the Findings page if the audit has results, or the Data page if it has none or was not found."""
    has_results = workspace.audit and workspace.audit.record.results
    return Page.FINDINGS if has_results and not st.session_state.get(session.AUDIT_NOT_FOUND_KEY) else Page.DATA


@contextmanager
def render_errors_inline() -> Iterator[None]:
    """Catch any exception in the block and render it as an alert. Log it unless it is an InputError."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, InputError):
            # The message may quote the user's data, so only the exception type and the stack are logged.
            stack = "".join(traceback.format_tb(error.__traceback__))
            logging.getLogger(__name__).error("%s\n%s", type(error).__name__, stack)
        widgets.render_alert(describe_error(error), "critical")


@contextmanager
def render_page_layout(page_id: Page, poller: PagePoller | None = None) -> Iterator[Workspace]:
    """Render the sidebar and title, and yield the current workspace for the page's body.

    After the body, trigger downloads, render the audit's progress, save the workspace and report storage problems.
    `poller` is needed only if the body adds progress indicators.
    """
    st.set_page_config(f"{PAGE_TITLES[page_id]} · Forest Audit", layout="wide", initial_sidebar_state=220)
    st.html(f"<style>{load_stylesheet()}{_LAYOUT_CSS}</style>")
    st.html(_IGNORE_DOUBLE_CLICK_SCRIPT, unsafe_allow_javascript=True)
    widgets.allow_csv_downloads(True)
    poller = poller or PagePoller()
    workspace = get_current_workspace()
    get_registry().get_history(get_browser_secret()).record_workspace(workspace)
    if workspace.runner:
        workspace.runner.reset_priorities()
        if poller.is_user_action:
            workspace.runner.pause_background_work()
    with st.sidebar:
        _render_sidebar(workspace)
    _render_title(page_id, workspace.audit)
    storage_notice_container = st.container()
    with render_errors_inline():
        yield workspace
    downloads.trigger_pending_downloads()
    if workspace.audit and workspace.runner and workspace.runner.is_busy:
        with st.sidebar:
            _render_audit_progress(workspace.runner, poller)
    poller.start_timer()
    session.finish_page(workspace)
    with storage_notice_container:
        storage_notices.render_write_conflict(workspace)
        storage_notices.render_storage_failure(workspace)


def _render_title(page_id: Page, audit: Audit | None) -> None:
    """Render the page's title, what the page measures, and what its metric means."""
    sentences = [PAGE_DESCRIPTIONS[page_id]]
    if audit and page_id in PAGES_WITH_MAIN_METRIC:
        sentences.append(describe_metric(audit.context.metric.name))
    with st.container(gap=None):
        st.title(PAGE_TITLES[page_id], anchor=False)
        widgets.render_notes([" ".join(sentences)])


def _render_sidebar(workspace: Workspace) -> None:
    """Render the page links and, if a table is loaded, its file name and the sharing controls."""
    st.subheader("Forest Audit", anchor=False)
    for page in PAGE_ICONS:
        if page in _GROUP_TITLES_BY_FIRST_PAGE:
            st.html(render_macro("group", _GROUP_TITLES_BY_FIRST_PAGE[page]))
        render_page_link(page, PAGE_TITLES[page])
    if not workspace.table:
        return
    widgets.render_notes([workspace.ui_state.file_name])
    if workspace.ui_state.copied_from:
        widgets.render_notes(["This is your own copy. Your changes do not reach the original."])
        if previous_copy := get_registry().get_history(get_browser_secret()).find_previous_copy(workspace):
            st.button("Open your earlier copy", on_click=session.open_audit, args=(previous_copy.token,))
    with st.popover("Share", icon=":material/link:", type="tertiary"):
        st.write("Anyone with this link and access to this server gets their own copy of this audit and its data.")
        st.code(session.build_share_link(workspace), language=None, wrap_lines=True)
        st.button("Revoke this link", on_click=make_callback(session.revoke_link))
        st.caption("The audit then moves to a new address. Copies already made stay with those who made them.")


def _poll_verdict_state(runner: BackgroundRunner) -> tuple[bool, str | None]:
    """Return whether the verdict is available, and a warning if the findings so far make other pages unreliable."""
    findings, has_verdict = runner.poll_findings()
    return has_verdict, get_reliability_warning(findings) if findings else None


def _poll_verdict_states(runner: BackgroundRunner) -> list[tuple[bool, str | None]]:
    """Return the verdict state of the full audit and of any provisional one."""
    return [_poll_verdict_state(each_runner) for each_runner in (runner, runner.provisional) if each_runner]


def _render_audit_progress(runner: BackgroundRunner, poller: PagePoller) -> None:
    """Render the audit's progress bar and Cancel button. The page reruns when the work ends or the verdict changes."""
    rendered_states = _poll_verdict_states(runner)

    def render_bar() -> None:
        text = ", ".join(filter(None, ["Auditing", runner.describe_remaining_time()]))
        st.progress(runner.compute_progress(), text)

    poller.add_indicator(render_bar, lambda: not runner.is_busy or _poll_verdict_states(runner) != rendered_states)
    # Cancel in a callback, because a rerun would drop a click that coincides with a new finding.
    st.button("Cancel", icon=":material/stop_circle:", on_click=runner.cancel_audit)


def _render_job_progress(job: Job[Any], label: str) -> None:
    """Render a progress bar for `job`, with `label` and the percentage."""
    fraction = max(job.reported_progress, min(MAX_RUNNING_PROGRESS, compute_progress([job])))
    job.reported_progress = fraction
    text = f"{label}: {fraction:.0%}"
    st.progress(fraction, f"{text}. {_COMPILING_MESSAGE}" if is_compiling() else text)


def start_background_audit(workspace: Workspace) -> None:
    if workspace.runner:
        workspace.runner.start_audit()


class ResultsPage:
    """A page's access to analysis results, which it requests by their names in the catalogue."""

    def __init__(self, page_id: Page, workspace: Workspace, runner: BackgroundRunner, poller: PagePoller) -> None:
        self._poller = poller
        self.page_id = page_id
        self.workspace = workspace
        self.runner = runner
        self.audit = runner.audit
        self.full_audit = workspace.last_valid_audit or runner.audit
        self.is_provisional = self.audit is not self.full_audit

    # Pages may not import result types, so these overloads supply them.
    @overload
    def poll_result(self, analysis_name: Literal["findings", "verdict"], **arguments: Any) -> Findings | None: ...
    @overload
    def poll_result(self, analysis_name: Literal["models"], **arguments: Any) -> ModelComparison | None: ...
    @overload
    def poll_result(self, analysis_name: Literal["explanations"], **arguments: Any) -> ShapExplanations | None: ...
    @overload
    def poll_result(self, analysis_name: Literal["mistakes"], **arguments: Any) -> WorstPredictions | None: ...

    def poll_result(
        self,
        analysis_name: str,
        allow_partial: bool = False,
        keep_priority: bool = False,
        progress_label: str = "Working",
        **arguments: Any,
    ) -> Any:
        """Request an analysis with `arguments`, and return its result, or None if it is unavailable.

        If the analysis does not apply, render the reason. The other parameters are those of `poll_request`.
        """
        if self._warn_if_skipped(analysis_name, arguments):
            return None
        request = self.audit.runner.build_request(analysis_name, **arguments)
        return self.poll_request(request, allow_partial, keep_priority, progress_label)

    def _warn_if_skipped(self, analysis_name: str, arguments: dict[str, Any]) -> bool:
        """Return whether the analysis cannot run on this audit, and if so render the reason."""
        if reason := self.audit.runner.get_skip_reason(analysis_name, arguments.get("model")):
            widgets.render_headline(strip_cli_flags(reason))
        return bool(reason)

    def select_follow_up_analysis(self, labels_by_analysis_name: dict[str, str]) -> str | None:
        """Render a selector of the applicable analyses, and return the selected analysis's name, if any."""
        labels = {
            name: label for name, label in labels_by_analysis_name.items() if self.audit.runner.is_applicable(name)
        }
        return widgets.select_follow_up(self.page_id, labels)

    def poll_request(
        self,
        request: AnalysisRequest,
        allow_partial: bool = False,
        keep_priority: bool = False,
        progress_label: str = "Working",
    ) -> Any:
        """Submit `request` and return its result if it is done. Otherwise render its progress or error.

        An unfinished job yields None, or its partial result if `allow_partial` is set. `keep_priority` leaves an
        already submitted job at its current priority. `progress_label` labels the progress bar.
        """
        job = (keep_priority and self.runner.get_job(request)) or self.runner.prioritize_request(request)
        if job is None:
            return self.runner.get_partial_result(request) if allow_partial else None
        if job.partial_result is None:
            # Block longer for a result that needs no fit, because a progress bar would only flicker.
            needs_no_fit = self.audit.runner.can_resolve_without_fit(request)
            wait([job.future], timeout=NO_FIT_TIMEOUT_SECONDS if needs_no_fit else _FIT_TIMEOUT_SECONDS)
        partial_result = job.partial_result
        if job.has_succeeded:
            return job.result()
        if job.error:
            widgets.render_alert(describe_error(job.error), "critical")
            if CATALOGUE[request.name].is_persisted or not isinstance(job.error, InputError):
                st.button("Try again", key=f"retry:{request.name}", on_click=make_callback(start_background_audit))
            return None
        self._poller.add_indicator(
            lambda: _render_job_progress(job, progress_label),
            lambda: job.is_done or job.partial_result is not partial_result,
            is_blocking=not (keep_priority and partial_result is not None),
        )
        return partial_result if allow_partial else None

    def poll_view(self, analysis_name: str, **arguments: Any) -> tuple[Any, View | None]:
        """Request an analysis, and return its possibly partial result and its view, or (None, None).

        If the analysis does not apply, render the reason.
        """
        if self._warn_if_skipped(analysis_name, arguments):
            return None, None
        return self.poll_request_view(self.audit.runner.build_request(analysis_name, **arguments))

    def poll_scored_rows(self, file: NewRows) -> tuple[ScoredRows, View] | None:
        """Return the predictions for the rows of `file` and their view, or None until they are available."""
        scored_rows, view = self.poll_view("scored_rows", new=file)
        return (scored_rows, view) if view else None

    def poll_request_view(self, request: AnalysisRequest) -> tuple[Any, View | None]:
        """Return the possibly partial result of `request` and its view, or (None, None).

        Mark the request as viewed, for the report. The view is cached, so charts are not rebuilt on every rerun.
        """
        if (result := self.poll_request(request, allow_partial=True)) is None:
            return None, None
        self.audit.runner.mark_viewed(request)
        cache, context = self.workspace.view_cache, self.audit.context
        # A view's wording depends on these two facts, which can become known after its result.
        cache_key = request.name, is_known_mismatch(context), is_known_to_lack_signal(context)
        if cache_key not in cache or cache[cache_key][0] is not result:
            cache[cache_key] = result, CATALOGUE[request.name].build_view(result, context)
        return cache[cache_key]

    def render_analysis(self, analysis_name: str, **arguments: Any) -> Any:
        """Render an analysis's view, progress or error, and return its possibly partial result, or None."""
        result = None
        with render_errors_inline():
            with st.container():
                result, view = self.poll_view(analysis_name, **arguments)
            with st.container():
                if view:
                    widgets.render_view_summary(view)
                    if view.action:
                        button_type = "secondary" if view.is_action_optional else "primary"
                        self.render_remedy_button(view.action, analysis_name, button_type=button_type)
                    widgets.render_view_charts(view)
                    widgets.render_view_details(view)
        return result

    def render_remedy_button(self, remedy: Remedy, key: str, subject: str = "", button_type: Any = "primary") -> None:
        """Render a button that applies `remedy`. `subject` names the affected columns in the confirmation."""
        on_click = make_callback(apply_remedy, remedy, self.audit.settings, subject, self.page_id)
        st.button(remedy.label, key=f"mend:{key}", type=button_type, on_click=on_click)


@contextmanager
def render_results_page(page_id: Page) -> Iterator[ResultsPage]:
    """Render the layout and banners of a page of results, start the audit, and yield the page for its body.

    Without a valid audit, redirect to the Data page.
    """
    workspace = get_current_workspace()
    if not workspace.audit or not workspace.runner or st.session_state.get(session.AUDIT_NOT_FOUND_KEY):
        switch_to_page(Page.DATA)
    st.session_state[session.LANDING_REDIRECT_KEY] = False  # the user has landed
    runner = workspace.runner
    if not runner.is_started:
        runner.start_audit()
    poller = PagePoller()
    with render_page_layout(page_id, poller):
        page = ResultsPage(page_id, workspace, select_page_runner(runner, page_id), poller)
        widgets.allow_csv_downloads(not page.is_provisional)
        banner_container = st.container()
        with banner_container:
            if page.is_provisional:
                render_provisional_notice(page.runner, runner, page_id, poller)
            _render_banners(page)
            applied_remedies = workspace.ui_state.applied_remedies
            if page_id != Page.FINDINGS and applied_remedies and applied_remedies[-1].page_id == page_id:
                _render_applied_remedy(applied_remedies[-1])
        yield page
        if refit_request := page.audit.runner.build_refit_check_request():
            with banner_container:
                reproducibility: ReproducibilityResult | None = page.poll_request(refit_request)
                if reproducibility and reproducibility.caution:
                    widgets.render_alert(reproducibility.caution, "critical")


def _render_applied_remedy(applied_remedy: AppliedRemedy) -> None:
    """Render a confirmation that the remedy was applied, with an undo button."""
    with st.container(horizontal=True, vertical_alignment="center"):
        widgets.render_alert(f"Applied: {applied_remedy.label}.", "done")
        widgets.render_undo_button(applied_remedy)


def _render_banners(page: ResultsPage) -> None:
    """Render the audit-wide notices at the top of a page, such as cancellation, unreliable results and cautions."""
    runner, page_id = page.runner, page.page_id
    if runner.is_cancelled:
        widgets.render_alert("The audit was cancelled. What had finished is still here.", "info")
        st.button("Resume", type="primary", on_click=make_callback(start_background_audit))
    has_verdict, reliability_warning = _poll_verdict_state(runner)
    if page_id != Page.FINDINGS and reliability_warning:
        widgets.render_alert(reliability_warning, "critical")
    elif page_id != Page.FINDINGS and not has_verdict:
        widgets.render_notes(["The checks have not finished, so these numbers are not vetted yet."])
    elif page_id not in _PAGES_THAT_REPORT_NO_SIGNAL and is_known_to_lack_signal(runner.audit.context):
        widgets.render_alert("No model is shown to beat the baseline, so what this page shows may be noise.")
    if runner.audit.context.is_estimator_missing and page_id == Page.FINDINGS:
        widgets.render_alert(str(MissingEstimatorError()), "info")
    for caution in list_general_cautions(page.full_audit):
        widgets.render_alert(caution)
    widgets.render_notes(describe_inherited_settings(page.full_audit))
