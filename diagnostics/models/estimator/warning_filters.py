"""Keeps concurrent fits from erasing the process's warning filters.

For each task of its `Parallel`, scikit-learn clears the global filters and rebuilds them, to pass them to another
process. Two threads doing so can leave them empty for good, and every later task then prints a warning. Our fits run
their tasks on their own thread, which has the filters and the configuration already, so they skip that step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from sklearn.utils import parallel

_is_filter_reset_skipped = ContextVar("is_filter_reset_skipped", default=False)
_call_with_filter_reset = parallel._FuncWrapper.__call__


@contextmanager
def preserve_warning_filters() -> Iterator[None]:
    """Within the context, make scikit-learn's tasks on this thread leave the warning filters alone."""
    with _is_filter_reset_skipped.set(True):
        yield


def _call_task(task: Any, *arguments: Any, **keywords: Any) -> Any:
    if _is_filter_reset_skipped.get():
        return task.function(*arguments, **keywords)
    return _call_with_filter_reset(task, *arguments, **keywords)


parallel._FuncWrapper.__call__ = _call_task
