import contextvars
import math
import threading
import time

import pytest

from diagnostics.runtime.jobs import Job, JobCache, JobCancelledError, JobHandle, PoolUsage, compute_progress
from diagnostics.runtime.pool import ThreadBackend, WorkerPool


class BlockedPool:
    """A one-worker pool on which the job "blocker" waits for `unblock_event`, so that a test can fill the queue."""

    def __init__(self):
        self.pool, self.jobs, self.executed_names = WorkerPool(ThreadBackend(1)), JobCache(PoolUsage()), []
        self.has_blocked, self.unblock_event = threading.Event(), threading.Event()

    def run_item(self, name, item):
        """Record that the job `name` ran, and return `item`. The job "blocker" first waits to be unblocked."""
        if name == "blocker":
            self.has_blocked.set()
            assert self.unblock_event.wait(30)
        self.executed_names.append(name)
        return item

    def start_job(self, name, handle, item_count=1, estimated_seconds=1, jobs=None):
        """Start a job of `item_count` items, and return it once it is queued and the worker is blocked."""
        job = (jobs or self.jobs).start_job(
            name, lambda: list(self.pool.map(self.run_item, name, range(item_count), estimated_seconds)), handle
        )
        while name != "blocker" and not job.is_done and all(item.job is not job for item in list(self.pool._queue)):
            threading.Event().wait(0.001)
        assert self.has_blocked.wait(30)
        return job


def test_items_run_by_priority_then_by_estimated_cost():
    blocked, background_handle = BlockedPool(), JobHandle(5)
    jobs = [
        blocked.start_job("blocker", JobHandle()),
        blocked.start_job("expensive", background_handle, estimated_seconds=9),
        blocked.start_job("cheap", background_handle),
    ]
    jobs.append(blocked.start_job("foreground", background_handle, estimated_seconds=99))
    assert blocked.start_job("foreground", JobHandle(0)) is jobs[-1]
    blocked.unblock_event.set()
    assert [job.result() for job in jobs] == [[0]] * 4
    assert blocked.executed_names == ["blocker", "foreground", "cheap", "expensive"]
    assert compute_progress(jobs) == 1


def test_cancelled_job_stops_after_running_item_and_can_restart():
    blocked, handle = BlockedPool(), JobHandle()
    job = blocked.start_job("blocker", handle, item_count=50)
    handle.release()
    blocked.unblock_event.set()
    with pytest.raises(JobCancelledError):
        job.result()
    assert len(blocked.executed_names) == 1
    assert blocked.start_job("blocker", JobHandle(), item_count=50).result() == list(range(50))


def test_job_continues_while_any_handle_is_active():
    blocked, first_handle = BlockedPool(), JobHandle()
    job = blocked.start_job("blocker", first_handle, item_count=5)
    blocked.start_job("blocker", JobHandle(), item_count=5)
    first_handle.release()
    blocked.unblock_event.set()
    assert job.result() == list(range(5))


def test_idle_user_is_served_while_another_user_saturates_the_pool():
    blocked = BlockedPool()
    large_job = blocked.start_job("blocker", JobHandle(), item_count=50)
    assert blocked.start_job("small", JobHandle(), item_count=3, jobs=JobCache(PoolUsage())).result() == [0, 1, 2]
    assert not large_job.is_done
    blocked.unblock_event.set()


def test_exception_fails_only_its_own_job():
    pool, jobs = WorkerPool(ThreadBackend(2)), JobCache(PoolUsage())
    with pytest.raises(ZeroDivisionError):
        jobs.get_or_compute("bad", lambda: list(pool.map(lambda a, b: a / b, 1, [1, 0, 1], 1)))
    assert jobs.get_or_compute("good", lambda: list(pool.map(pow, 2, [1, 2, 3], 1))) == [2, 4, 8]


def test_pause_holds_background_work_but_not_foreground_work():
    blocked = BlockedPool()
    blocked.has_blocked.set()
    blocked.jobs.usage.background_resume_time = math.inf
    background_job = blocked.start_job("background", JobHandle(1))
    assert blocked.start_job("foreground", JobHandle()).result() == [0]
    assert not background_job.is_done
    blocked.jobs.usage.background_resume_time = 0
    assert background_job.future.result(timeout=30) == [0]


def test_cost_of_an_item_counts_as_finished_together_with_its_time():
    pool, job = WorkerPool(ThreadBackend(2)), Job(PoolUsage())
    job.requesters.add(JobHandle())

    def read_first_result_only():
        results = pool.map(pow, 2, range(4), 8)
        next(results)
        while job.finished_cost < 8 and time.monotonic() < deadline:
            time.sleep(0.01)

    deadline = time.monotonic() + 30
    contextvars.Context().run(job.run, read_first_result_only)
    assert job.finished_cost == 8
