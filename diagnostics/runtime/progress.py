"""The progress of a set of jobs, and the time that they still need at the speed measured so far."""

import math
import time
from collections.abc import Iterable
from typing import Any

from diagnostics.formatting import format_duration
from diagnostics.runtime.jobs import Job, collect_job_tree, compute_progress
from diagnostics.runtime.pool import get_shared_pool

MAX_RUNNING_PROGRESS = 0.99  # so that unfinished work never shows 100%
_MIN_MEASURED_SECONDS = 5  # before that, start-up dominates the measured speed; a judgement
_MIN_SECONDS_AFTER_COMPILATION = 120  # likewise for a compilation, which takes about a quarter of that
_last_compilation_time = -math.inf


def record_compilation() -> None:
    """Note that a kernel has just been compiled, so that the work that waited for it was timed as too slow."""
    global _last_compilation_time
    _last_compilation_time = time.monotonic()


class ProgressMeter:
    """Measures jobs that started when the meter was created."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._max_fraction = 0.0

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def measure_fraction(self, jobs: Iterable[Job[Any]]) -> float:
        """Return the finished fraction of `jobs`. It never decreases, even if a check requests more fits."""
        self._max_fraction = max(self._max_fraction, min(MAX_RUNNING_PROGRESS, compute_progress(jobs)))
        return self._max_fraction

    def describe_remaining_time(self, jobs: Iterable[Job[Any]]) -> str | None:
        """Return a phrase such as "about 3 minutes left", or None if too little of `jobs` is done to measure."""
        now = time.monotonic()
        has_compiled = _last_compilation_time > max(self._start_time, now - _MIN_SECONDS_AFTER_COMPILATION)
        can_measure = self.elapsed_seconds >= _MIN_MEASURED_SECONDS and not has_compiled
        seconds = estimate_remaining_seconds(jobs) if can_measure else 0
        return f"about {format_duration(seconds)} left" if seconds else None


def estimate_remaining_seconds(jobs: Iterable[Job[Any]]) -> float:
    """Return the wall time that the planned work of `jobs` still needs, or 0 if none of it has been timed.

    A job that has begun is extrapolated from its own speed, and the others from the speed of all finished work.
    """
    job_tree = collect_job_tree(jobs)
    timed_jobs = [job for job in job_tree if job.finished_cost]
    if not timed_jobs:
        return 0
    mean_rate = sum(job.used_seconds for job in timed_jobs) / sum(job.finished_cost for job in timed_jobs)
    worker_seconds = sum(
        (job.planned_cost - job.finished_cost)
        * (job.used_seconds / job.finished_cost if job.finished_cost else mean_rate)
        for job in job_tree
        if not job.is_done
    )
    return max(0, worker_seconds / get_shared_pool().backend.worker_count)
