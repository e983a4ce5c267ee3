"""Thread limits for native libraries (BLAS and OpenMP), so that they do not compete with the worker pool."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_blas_lock = threading.Lock()
_blas_limiters: list[Any] = []


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread within the context.

    The worker pool already uses every core, and a multithreaded sum would depend on the thread count. The OpenMP limit
    is per thread. The BLAS limit is process-wide, and is restored when the last concurrent context exits.
    """
    with _blas_lock:
        _blas_limiters.append(_get_threadpool_controller().limit(limits=1, user_api="blas"))
    try:
        with _get_threadpool_controller().select(user_api="openmp").limit(limits=1):
            yield
    finally:
        with _blas_lock:
            _blas_limiters.pop().restore_original_limits()
