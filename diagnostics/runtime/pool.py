"""The bounded worker pool that runs all CPU-heavy computation as small work items."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from joblib import cpu_count

from diagnostics.config.limits import Limit
from diagnostics.runtime.jobs import (
    CANCELLED_PRIORITY,
    FOREGROUND_PRIORITY,
    Job,
    JobCancelledError,
    JobHandle,
    PoolUsage,
    current_job,
    worker_job,
)

WORKER_COUNT = Limit("WORKERS", cpu_count(), "threads")
_RETRY_INTERVAL_SECONDS = 0.05  # how often an idle thread checks whether a queued item has become eligible


class Backend(Protocol):
    """An executor of work items: local threads or a cluster."""

    @property
    def worker_count(self) -> int: ...

    def run_item[S, U, R](self, function: Callable[[S, U], R], shared: S, item: U) -> R: ...


@dataclass(frozen=True)
class ThreadBackend:
    """A Backend that runs each work item directly on the pool's thread."""

    worker_count: int

    def run_item[S, U, R](self, function: Callable[[S, U], R], shared: S, item: U) -> R:
        return function(shared, item)


@dataclass(eq=False)
class _WorkItem:
    """One queued function call, with the job that it belongs to."""

    job: Job[Any]
    call: Callable[[], Any]
    cost: float  # its share of the estimated seconds
    sort_key: tuple[float, int]  # the estimated seconds and the sequence number of its map() call
    future: Future[Any] = field(default_factory=Future)


class WorkerPool:
    """A thread pool that schedules by least-served user, then by job priority, then by lowest estimated cost."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._queue: list[_WorkItem] = []
        self._condition = threading.Condition()
        self._running_count = 0
        self._virtual_time = 0.0  # the used seconds of the user who was scheduled last
        self._sequence_numbers = itertools.count()
        # The extra thread serves only users with nothing running, who would otherwise wait behind a long work item.
        for _ in range(backend.worker_count + 1):
            threading.Thread(target=self._run_worker_loop, daemon=True).start()

    def map[S, U, R](
        self, function: Callable[[S, U], R], shared: S, items: Sequence[U], estimated_seconds: float
    ) -> Iterator[R]:
        """Yield `function(shared, item)` for each item, in order, and update the progress of the current job.

        `estimated_seconds` is the total for all items. Closing the iterator cancels the items that have not started.
        """
        job = current_job.get() or _create_standalone_job()
        job.planned_cost += estimated_seconds
        sort_key = (estimated_seconds, next(self._sequence_numbers))

        def submit_item(item: U) -> _WorkItem:
            call = partial(self.backend.run_item, function, shared, item)
            return self._enqueue_item(_WorkItem(job, call, estimated_seconds / len(items), sort_key))

        # Results are yielded in order, so sums never depend on timing. The window bounds their memory.
        submissions = map(submit_item, items)
        window = deque(itertools.islice(submissions, 2 * self.backend.worker_count))
        try:
            while window:
                result = window.popleft().future.result()
                window.extend(itertools.islice(submissions, 1))
                yield result
        finally:
            for work_item in window:
                work_item.future.cancel()

    def _enqueue_item(self, work_item: _WorkItem) -> _WorkItem:
        """Append `work_item` to the queue, wake one worker thread, and return the item."""
        with self._condition:
            usage = work_item.job.usage
            usage.used_seconds = max(usage.used_seconds, self._virtual_time)  # an idle user accumulates no credit
            self._queue.append(work_item)
            self._condition.notify()
        return work_item

    def _select_next_item(self) -> _WorkItem | None:
        """Fail and remove the items of cancelled jobs, then return the next item to run without dequeuing it, or None.

        While all workers are busy, only users with nothing running are eligible. The caller must hold the lock.
        """
        priorities = {job: job.priority for job in {work_item.job for work_item in self._queue}}
        cancelled_items = [work_item for work_item in self._queue if priorities[work_item.job] == CANCELLED_PRIORITY]
        for work_item in cancelled_items:
            self._queue.remove(work_item)
            if work_item.future.set_running_or_notify_cancel():
                work_item.future.set_exception(JobCancelledError())
        is_saturated = self._running_count >= self.backend.worker_count
        now = time.monotonic()

        def is_eligible(item: _WorkItem) -> bool:
            usage = item.job.usage
            is_paused = now < usage.background_resume_time and priorities[item.job] > FOREGROUND_PRIORITY
            return not is_paused and not (is_saturated and usage.running_count)

        def get_rank(item: _WorkItem) -> tuple[Any, ...]:
            return item.job.usage.used_seconds, priorities[item.job], item.sort_key

        return min(filter(is_eligible, self._queue), key=get_rank, default=None)

    def _run_worker_loop(self) -> None:
        while True:
            self._run_next_item()

    def _run_next_item(self) -> None:
        """Wait for a work item, run it, resolve its future, and add the elapsed time to its user's usage."""
        with self._condition:
            while (work_item := self._select_next_item()) is None:
                has_paused_items = self._queue and self._running_count < self.backend.worker_count
                self._condition.wait(_RETRY_INTERVAL_SECONDS if has_paused_items else None)
            self._queue.remove(work_item)
            usage = work_item.job.usage
            self._virtual_time = usage.used_seconds
            self._running_count += 1
            usage.running_count += 1
        start_time = time.perf_counter()
        if work_item.future.set_running_or_notify_cancel():
            worker_job.set(work_item.job)
            try:
                work_item.future.set_result(work_item.call())
            except Exception as error:
                work_item.future.set_exception(error)
            worker_job.set(None)
        with self._condition:
            self._running_count -= 1
            usage.running_count -= 1
            elapsed_seconds = time.perf_counter() - start_time
            usage.used_seconds += elapsed_seconds
            work_item.job.used_seconds += elapsed_seconds
            work_item.job.finished_cost += work_item.cost


def _create_standalone_job() -> Job[None]:
    """Return a job that is never cancelled, to own work that is submitted outside any job."""
    job: Job[None] = Job(PoolUsage())
    job.requesters.add(JobHandle())
    return job


_pool: WorkerPool | None = None
_pool_lock = threading.Lock()


def set_backend(backend: Backend) -> None:
    """Replace the shared pool with a new pool that runs on `backend`."""
    global _pool
    _pool = WorkerPool(backend)


def get_shared_pool() -> WorkerPool:
    """Return the process-wide pool, creating a thread-backed one on first use."""
    global _pool
    with _pool_lock:
        _pool = _pool or WorkerPool(ThreadBackend(max(1, WORKER_COUNT.value)))
        return _pool


def map_on_pool[S, U, R](
    function: Callable[[S, U], R], shared: S, items: Sequence[U], estimated_seconds: float = 1
) -> Iterator[R]:
    """Run `function(shared, item)` for each item on the shared pool, and yield the results in order.

    `shared` is the large argument that all items have in common. `estimated_seconds` is the total for all items.
    """
    return get_shared_pool().map(function, shared, items, estimated_seconds)


def map_on_local_threads[U, R](function: Callable[[U], R], items: Sequence[U]) -> list[R]:
    """Return `function(item)` for each item, computed on temporary local threads instead of the shared pool.

    This is for short tasks, such as inferring column types, that must not queue behind model fits.
    """
    with ThreadPoolExecutor(max(1, WORKER_COUNT.value)) as executor:
        return list(executor.map(function, items))
