"""Selection of the analyses that the report shows, in catalogue order."""

from collections.abc import Iterable
from dataclasses import replace

from diagnostics.core.audit import Audit
from diagnostics.core.catalogue import CATALOGUE, CORE_STEPS, STEPS, CatalogueEntry, ReportPlacement
from diagnostics.core.record import AnalysisRequest
from diagnostics.errors import InputError
from diagnostics.runtime.jobs import JobHandle
from diagnostics.views.view import View


def build_report_requests(
    audit: Audit, steps: Iterable[str] | None = None, with_rows: bool = False
) -> list[AnalysisRequest]:
    """Return a request for each applicable analysis that belongs in the report.

    Every request is for the class that the threshold flags, whichever class it was viewed for.
    """
    viewed_requests = audit.record.viewed_requests
    steps = set(steps or (*CORE_STEPS, *(CATALOGUE[name].step for name in viewed_requests))) - {""}

    def is_included(entry: CatalogueEntry) -> bool:
        return {
            ReportPlacement.PRIMARY: True,
            ReportPlacement.SECONDARY: True,
            ReportPlacement.FULL_REPORT: entry.name in viewed_requests or steps >= set(CORE_STEPS),
            ReportPlacement.IF_VIEWED: entry.name in viewed_requests,
            ReportPlacement.IF_VIEWED_WITH_ROWS: entry.name in viewed_requests and with_rows,
        }[entry.placement]

    entries = [
        entry for entry in CATALOGUE.values() if entry.step in steps and audit.runner.is_included_in_outputs(entry.name)
    ]
    entries.sort(key=lambda entry: (STEPS.index(entry.step), not entry.lead_condition(audit.context)))
    return [audit.runner.build_reported_request(entry.name) for entry in entries if is_included(entry)]


def list_step_skip_reasons(audit: Audit, steps: Iterable[str] | None) -> list[str]:
    """Return the distinct reasons why any of `steps` (by default the core steps) do not apply to the audit."""
    analysis_names = [audit.runner.get_primary_analysis_name(step) for step in steps or CORE_STEPS]
    reasons = [audit.runner.get_skip_reason(name) for name in analysis_names]
    return list(dict.fromkeys(filter(None, reasons)))


def build_report_views(audit: Audit, requests: list[AnalysisRequest]) -> dict[str, View]:
    """Start all `requests` concurrently, wait for them, and return their views by analysis name."""
    job_handle = JobHandle()
    try:
        for request in requests:
            audit.runner.start_request(request, job_handle)
        return {request.name: _build_view_or_placeholder(audit, request) for request in requests}
    finally:
        job_handle.release()


def _mark_used_test_set(audit: Audit, request: AnalysisRequest, view: View) -> View:
    """Return `view` with a warning if it is about a test set that was seen before the settings were final."""
    if not (CATALOGUE[request.name].requires_open_test_set and audit.changes_after_test_opened):
        return view
    return replace(
        view, warnings=(*view.warnings, "Settings changed after this test set was seen: it is no longer clean.")
    )


def _build_view_or_placeholder(audit: Audit, request: AnalysisRequest) -> View:
    """Build the view of `request`. If an optional analysis raises InputError, return a view of the error message.

    A later choice can invalidate a viewed request, as a threshold rule that cannot be met does to the rates by level.
    """
    try:
        return _mark_used_test_set(audit, request, audit.runner.build_view(request))
    except InputError as error:
        if CATALOGUE[request.name].is_required_in_report:
            raise
        return View(CATALOGUE[request.name].title, str(error))
