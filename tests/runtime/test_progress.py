import pytest

from diagnostics.runtime import progress
from diagnostics.runtime.jobs import Job, PoolUsage
from diagnostics.runtime.pool import get_shared_pool
from diagnostics.runtime.progress import estimate_remaining_seconds


def make_job(planned_cost, finished_cost, used_seconds):
    job = Job(PoolUsage())
    job.planned_cost, job.finished_cost, job.used_seconds = planned_cost, finished_cost, used_seconds
    return job


def test_remaining_time_uses_each_started_jobs_own_speed_and_the_mean_for_the_rest():
    slow, fast, waiting = make_job(10, 1, 5), make_job(10, 4, 2), make_job(10, 0, 0)
    slow.children = {fast, waiting}
    expected_worker_seconds = 9 * 5 + 6 * 0.5 + 10 * 7 / 5
    assert estimate_remaining_seconds([slow]) * get_shared_pool().backend.worker_count == pytest.approx(
        expected_worker_seconds
    )
    assert estimate_remaining_seconds([waiting]) == 0


def test_no_time_is_estimated_just_after_a_compilation(monkeypatch):
    monkeypatch.setattr(progress, "_MIN_MEASURED_SECONDS", 0)
    meter, jobs = progress.ProgressMeter(), [make_job(10, 1, 5)]
    assert meter.describe_remaining_time(jobs)
    progress.record_compilation()
    assert meter.describe_remaining_time(jobs) is None
    assert progress.ProgressMeter().describe_remaining_time(jobs)
