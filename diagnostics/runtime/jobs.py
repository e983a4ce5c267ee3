"""Jobs: cached background computations that run for as long as they have a requester.

A requester is a JobHandle (held by a page or a command) or a parent job. A job inherits the most urgent priority of its
requesters, so a fit moves ahead when the visible page needs it, and is cancelled when all requesters are released.
"""

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

FOREGROUND_PRIORITY = 0  # of work that someone is waiting for
CANCELLED_PRIORITY = math.inf
_POLL_INTERVAL_SECONDS = 0.05

_lock = threading.RLock()
current_job: ContextVar[Job[Any] | None] = ContextVar("current_job", default=None)
worker_job: ContextVar[Job[Any] | None] = ContextVar("worker_job", default=None)  # set on the pool's threads


class JobCancelledError(Exception):
    """Raised in a job whose requesters have all been released."""


@dataclass(eq=False)
class JobHandle:
    """A caller's request for the result of a job. A lower `priority` value runs first."""

    priority: float = FOREGROUND_PRIORITY

    def release(self) -> None:
        """Withdraw the request. A job that has no other requester is cancelled."""
        self.priority = CANCELLED_PRIORITY


@dataclass(eq=False)
class PoolUsage:
    """One user's consumption of the worker pool, for fair scheduling between users."""

    used_seconds: float = 0
    running_count: int = 0
    background_resume_time: float = 0  # on the monotonic clock; until then, only foreground work starts


class Job[Result]:
    """One background computation, with its future, progress, requesters and child jobs."""

    def __init__(self, usage: PoolUsage) -> None:
        self.usage = usage
        self.partial_result: Any = None  # the latest intermediate result, for display
        self.planned_cost = 0.0
        self.finished_cost = 0.0
        self.used_seconds = 0.0  # by its finished work items
        # The maximum progress reported so far, so that work that is planned later cannot make it decrease.
        self.reported_progress = 0.0
        self.requesters: set[JobHandle | Job[Any]] = set()
        self.children: set[Job[Any]] = set()
        self.future: Future[Any] = Future()

    @property
    def priority(self) -> float:
        """The lowest priority value among the requesters, or CANCELLED_PRIORITY if none is active."""
        with _lock:
            return min((requester.priority for requester in self.requesters), default=CANCELLED_PRIORITY)

    @property
    def is_done(self) -> bool:
        return self.future.done()

    @property
    def error(self) -> BaseException | None:
        """The exception that the job raised, or None if it is still running or has succeeded."""
        return self.future.exception() if self.is_done else None

    @property
    def has_succeeded(self) -> bool:
        return self.is_done and self.error is None

    def result(self) -> Result:
        """Block until the job is done, and return its result or raise its exception."""
        return cast(Result, self.future.result())

    def run(self, compute: Callable[[], object]) -> None:
        """Call `compute` on this thread, and store its result or exception in the future.

        If it is cancelled but has a new requester by then, call it again.
        """
        current_job.set(self)
        while not self.is_done:
            try:
                self._resolve_future(self.future.set_result, compute())
            except JobCancelledError as cancellation:
                with _lock:  # a requester that was added during cancellation restarts the computation
                    self.planned_cost = self.finished_cost = self.used_seconds = 0
                    if self.priority == CANCELLED_PRIORITY:
                        self._resolve_future(self.future.set_exception, cancellation.with_traceback(None))
            except Exception as error:
                self._resolve_future(self.future.set_exception, error)

    def _resolve_future(self, setter: Callable[[Any], None], outcome: object) -> None:
        """Complete the future by calling `setter(outcome)`, and clear the requesters and the partial result."""
        with _lock:
            self.requesters.clear()
            self.partial_result = None
            setter(outcome)


class JobCache:
    """A mapping from keys to jobs, ordered from least to most recently used."""

    def __init__(self, usage: PoolUsage) -> None:
        self.usage = usage
        self._jobs: dict[Hashable, Job[Any]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._jobs

    def start_job[T](self, key: Hashable, compute: Callable[[], T], handle: JobHandle | None = None) -> Job[T]:
        """Return the job for `key`, starting `compute` on a new thread if the job is absent or was cancelled.

        The requester is `handle`, or else the calling job, or else a new handle that is never released.
        """
        parent = current_job.get()
        with _lock:
            job = self._jobs.pop(key, None)
            if job is None or isinstance(job.error, JobCancelledError):
                job = Job(self.usage)
                threading.Thread(target=job.run, args=(compute,), daemon=True).start()
            self._jobs[key] = job
            if not job.is_done:
                job.requesters.add(handle or parent or JobHandle())
            if parent:
                parent.children.add(job)
        return job

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Start or reuse the job for `key`, and block for its result. An interrupt such as Ctrl-C cancels the job."""
        if current_job.get():
            return self.start_job(key, compute).result()
        handle = JobHandle()
        try:
            return self.start_job(key, compute, handle).result()
        finally:
            handle.release()

    def put_result(self, key: Hashable, result: object) -> None:
        """Store `result` under `key` as a completed job."""
        job: Job[object] = Job(self.usage)
        job.future.set_result(result)
        with _lock:
            self._jobs[key] = job

    def get_results(self) -> dict[Any, Any]:
        """Return the result of each successful job, by key."""
        with _lock:
            return {key: job.result() for key, job in self._jobs.items() if job.has_succeeded}

    def evict_jobs(self, keys: Iterable[Hashable]) -> None:
        with _lock:
            for key in keys:
                self._jobs.pop(key, None)

    def evict_failed_jobs(self) -> None:
        with _lock:
            self.evict_jobs([key for key, job in self._jobs.items() if job.error])


def iter_completed_results[T](jobs: Mapping[str, Job[T]]) -> Iterator[dict[str, T]]:
    """Each time more jobs finish, yield all results so far, in the order of `jobs`. The last item has every result."""
    pending = {job.future for job in jobs.values()}
    while pending:
        pending = wait(pending, return_when=FIRST_COMPLETED).not_done
        yield {name: job.result() for name, job in jobs.items() if job.future not in pending}


def publish_partial_result(partial_result: object) -> None:
    """Store an intermediate result on the current job, if there is one, for callers that poll it."""
    if job := current_job.get():
        job.partial_result = partial_result


def wait_for_partial_result[T](job: Job[T], is_sufficient: Callable[[T], bool]) -> T | None:
    """Block until `job` has a partial result that `is_sufficient`, or ends. Return that, its result, or None."""
    while wait([job.future], timeout=_POLL_INTERVAL_SECONDS).not_done:
        if (partial_result := job.partial_result) is not None and is_sufficient(partial_result):
            return cast(T, partial_result)
    return job.result() if job.has_succeeded else None


def raise_if_cancelled() -> None:
    """Raise JobCancelledError if the job that this pool thread works for is cancelled. Long work items poll this."""
    job = worker_job.get()
    if job and job.priority == CANCELLED_PRIORITY:
        raise JobCancelledError


def collect_job_tree(jobs: Iterable[Job[Any]]) -> set[Job[Any]]:
    """Return `jobs` and all their descendants."""
    with _lock:
        visited, pending = set(), list(jobs)
        while pending:
            if (job := pending.pop()) not in visited:
                visited.add(job)
                pending.extend(job.children)
    return visited


def compute_progress(jobs: Iterable[Job[Any]]) -> float:
    """Return the finished fraction of the planned cost of `jobs` and all their descendants."""
    visited = collect_job_tree(jobs)
    planned_cost = sum(job.planned_cost for job in visited)
    return min(1.0, sum(job.finished_cost for job in visited) / planned_cost) if planned_cost else 0.0
