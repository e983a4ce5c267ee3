"""Run an audit's analyses in the background, giving priority to those that the visible page needs."""

import threading
import time
from concurrent.futures import wait
from typing import Any

from diagnostics.checks.verdict import Findings
from diagnostics.core.audit import Audit
from diagnostics.core.catalogue import CORE_STEPS
from diagnostics.core.provisional import create_provisional_audit
from diagnostics.core.record import AnalysisRequest
from diagnostics.runtime.jobs import FOREGROUND_PRIORITY, Job, JobHandle
from diagnostics.runtime.progress import ProgressMeter

FINDINGS_REQUEST = AnalysisRequest("findings")
_FOLLOW_UP_PRIORITY = 100  # A lower number runs first. The core steps count from 1.
_REDRAW_SECONDS = 0.8  # roughly what the server and the browser need for a page, on idle cores
NO_FIT_TIMEOUT_SECONDS = 2  # how long a page blocks for a result that needs no fit; a judgement


class BackgroundRunner:
    """Start, prioritize and cancel the jobs of one audit. A job runs until its handle is released."""

    def __init__(self, audit: Audit) -> None:
        self.audit = audit
        self.is_started = False
        self.is_cancelled = False
        # It runs first on a large table. This audit's own jobs wait for it, since their fits are too long to interrupt.
        self.provisional: BackgroundRunner | None = None
        self._is_deferred = False
        self._start_lock = threading.Lock()
        self._core_requests: list[AnalysisRequest] = []
        self._meter = ProgressMeter()
        self._cancelled_partial_results: dict[AnalysisRequest, Any] = {}
        self._submissions: dict[AnalysisRequest, tuple[JobHandle, Job[Any]]] = {}

    @property
    def jobs(self) -> list[Job[Any]]:
        return [job for _, job in list(self._submissions.values())]

    @property
    def is_busy(self) -> bool:
        """Whether any job is unfinished, or is waiting to be submitted."""
        return self._is_deferred or any(not job.is_done for job in self.jobs)

    @property
    def is_auditing(self) -> bool:
        """Whether a job of the core steps is unfinished. Follow-up analyses do not count."""
        return any(not job.is_done for job in map(self.get_job, self._core_requests) if job)

    def compute_progress(self) -> float:
        return self._meter.measure_fraction(self.jobs)

    def describe_remaining_time(self) -> str | None:
        return self._meter.describe_remaining_time(self.jobs)

    def start_audit(self) -> None:
        """Submit the checks and the core steps, retrying any that failed. A provisional audit runs before them."""
        with self._start_lock:
            self.is_started, self.is_cancelled = True, False
            self._cancelled_partial_results = {}
            if not self.provisional and (provisional_audit := create_provisional_audit(self.audit)):
                self.provisional = BackgroundRunner(provisional_audit)
            if not self.provisional:
                self._submit_core_requests()
                return
            self._is_deferred = True
            self.provisional.start_audit()
            threading.Thread(target=self._submit_after_provisional, args=(self.provisional,), daemon=True).start()

    def _submit_after_provisional(self, provisional: BackgroundRunner) -> None:
        """Wait for the jobs of `provisional`, then submit the core steps unless the audit was stopped or restarted."""
        wait([job.future for job in provisional.jobs])
        with self._start_lock:
            if self._is_deferred and not provisional.is_auditing:
                self._submit_core_requests()
                self._is_deferred = False

    def _submit_core_requests(self) -> None:
        self._meter = ProgressMeter()
        self.audit.context.clear_failures()
        self._submissions = {
            request: (handle, job) for request, (handle, job) in list(self._submissions.items()) if not job.is_done
        }
        findings_requests = [FINDINGS_REQUEST] if self.audit.runner.is_applicable("findings") else []
        self._core_requests = [*findings_requests, *self.audit.runner.build_primary_requests(CORE_STEPS)]
        if self.provisional:  # planned from the start, these count in the estimate of the time that is left
            self._core_requests += self.audit.runner.build_verdict_table_requests()
        for request in self._core_requests:
            self._submit_request(request)

    def select_runner(self, analysis_name: str) -> BackgroundRunner:
        """Return the provisional runner until this audit has the result of `analysis_name`, and this one after that."""
        provisional = self.provisional
        if not provisional or self._poll_availability(analysis_name):
            return self
        provisional.audit.record.review = self.audit.review
        job = provisional.get_job(provisional.audit.runner.build_request(analysis_name))
        return self if job and job.error else provisional

    def _poll_availability(self, analysis_name: str) -> bool:
        """Return whether this audit has the result of `analysis_name`, or an error. If not, move it to the front."""
        request = self.audit.runner.build_request(analysis_name)
        if self.audit.runner.get_cached_result(request) or (request == FINDINGS_REQUEST and self.poll_findings()[1]):
            return True
        job = None if self._is_deferred else self.prioritize_request(request)
        return bool(job and job.is_done)

    def cancel_audit(self) -> None:
        """Stop all jobs, and start no further fit until `start_audit` is called. Partial results are kept."""
        for request, (_, job) in list(self._submissions.items()):
            self._cancelled_partial_results[request] = job.partial_result
        self.is_cancelled = True
        self._release_all_handles()
        if self.provisional:
            self.provisional.cancel_audit()

    def pause_audit(self) -> None:
        """Stop all jobs and mark the audit as not started, so that the next visit to a results page restarts it."""
        self.is_started = False
        self._release_all_handles()
        if self.provisional:
            self.provisional.pause_audit()

    def pause_background_work(self) -> None:
        """Briefly start only the work that the page waits for, so that the page has the cores for drawing."""
        self.audit.context.fits.jobs.usage.background_resume_time = time.monotonic() + _REDRAW_SECONDS

    def reset_priorities(self) -> None:
        """Restore the default priority of every job, undoing `prioritize_request`."""
        for request, (handle, _) in list(self._submissions.items()):
            handle.priority = self._get_default_priority(request)
        if self.provisional:
            self.provisional.reset_priorities()

    def prioritize_request(self, request: AnalysisRequest) -> Job[Any] | None:
        """Submit `request` at the highest priority, and return its job.

        Non-core requests for the same analysis with other arguments are released. Return None if the audit is
        cancelled and the result needs a fit.
        """
        runner = self.audit.runner
        if self.is_cancelled:
            return runner.start_request(request) if runner.can_resolve_without_fit(request) else None
        for other in list(self._submissions):
            is_superseded = other.name == request.name and other != request
            if is_superseded and other not in self._core_requests:
                superseded_handle, _ = self._submissions.pop(other)
                superseded_handle.release()
        handle, job = self._submit_request(request)
        handle.priority = FOREGROUND_PRIORITY
        return job

    def get_job(self, request: AnalysisRequest) -> Job[Any] | None:
        """Return the job of `request`, or None if it has not been submitted."""
        return self._submissions[request][1] if request in self._submissions else None

    def get_partial_result(self, request: AnalysisRequest) -> Any:
        """Return the latest partial result of `request`, also if it was cancelled since, or None."""
        job = self.get_job(request)
        return job.partial_result if job else self._cancelled_partial_results.get(request)

    def poll_findings(self) -> tuple[Findings | None, bool]:
        """Return the findings available so far, and whether they include the verdict.

        A verdict that depends on the threshold rule or the test set counts only once the "verdict" analysis is done.
        """
        runner = self.audit.runner
        findings: Findings | None = runner.get_cached_result(FINDINGS_REQUEST)
        findings = findings or self.get_partial_result(FINDINGS_REQUEST)
        if not (self.audit.is_verdict_review_dependent and runner.is_applicable("verdict")):
            return findings, findings is not None and findings.has_verdict
        verdict_request = runner.build_request("verdict")
        verdict_job = self.prioritize_request(verdict_request) if self.is_started and not self._is_deferred else None
        if verdict_job and runner.can_resolve_without_fit(verdict_request):
            wait([verdict_job.future], timeout=NO_FIT_TIMEOUT_SECONDS)
        return (verdict_job.result(), True) if verdict_job and verdict_job.has_succeeded else (findings, False)

    def _release_all_handles(self) -> None:
        """Discard every submission and release its handle, which stops each job that has no other requester."""
        with self._start_lock:
            submissions, self._submissions, self._is_deferred = self._submissions, {}, False
        for handle, _ in submissions.values():
            handle.release()

    def _submit_request(self, request: AnalysisRequest) -> tuple[JobHandle, Job[Any]]:
        """Start `request` at its default priority unless it is already submitted, and return its handle and job."""
        if request not in self._submissions:
            handle = JobHandle(self._get_default_priority(request))
            self._submissions[request] = handle, self.audit.runner.start_request(request, handle)
        return self._submissions[request]

    def _get_default_priority(self, request: AnalysisRequest) -> int:
        """Return the 1-based index of a core request, or the lowest priority for any other. Lower runs first."""
        return 1 + self._core_requests.index(request) if request in self._core_requests else _FOLLOW_UP_PRIORITY
