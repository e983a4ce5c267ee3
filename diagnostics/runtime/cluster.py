"""A worker pool backend that runs work items on a Dask cluster."""

import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from diagnostics.config.versions import get_installed_versions
from diagnostics.errors import InputError

_CONNECT_TIMEOUT_SECONDS = 5  # also the interval for polling a result; a judgement
_NO_WORKER_TIMEOUT_SECONDS = 30  # how long to wait for a new worker after all are lost; a judgement


class DaskBackend:
    """A Backend that submits each work item to a Dask scheduler."""

    def __init__(self, address: str) -> None:
        """Connect to the scheduler at `address`. Raise InputError unless it has workers with matching packages."""
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError('--scheduler needs Dask. Install the extra: pip install ".[dask]"') from error
        self._address = address
        try:
            self._client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {address}. Start one with `dask scheduler`, or check the address."
            ) from error
        self._uploaded_futures: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._running_counts: Counter[str | None] = Counter()
        self._lock = threading.Lock()
        self._wait_for_worker(_CONNECT_TIMEOUT_SECONDS)
        self._versions = {name: version for name, version in get_installed_versions().items() if name != "python"}
        self._client.run(_validate_package_versions, self._versions)
        self.worker_count = sum(self._client.nthreads().values())

    def run_item[S, U, R](self, function: Callable[[S, U], R], shared: S, item: U) -> R:
        """Return `function(shared, item)`, computed on a worker. Raise InputError if the scheduler is lost."""
        try:
            return self._run_on_least_loaded_worker(function, shared, item)
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise InputError(
                f"Lost the Dask scheduler at {self._address}. Restart the scheduler, then rerun this command."
            ) from error

    def _run_on_least_loaded_worker[S, U, R](self, function: Callable[[S, U], R], shared: S, item: U) -> R:
        """Run `function(shared, item)` on the worker with the lowest load per thread, and return the result."""
        # By default, Dask would run every work item on the worker that first received the data.
        thread_counts = self._client.nthreads()
        with self._lock:
            worker = min(thread_counts, key=lambda name: self._running_counts[name] / thread_counts[name], default=None)
            self._running_counts[worker] += 1
        try:
            placement = {"workers": [worker], "allow_other_workers": True} if worker else {}
            # Versions are checked on every call, because a worker can join at any time.
            checked_function = partial(_call_with_version_check, self._versions, function)
            shared_future = self._upload_shared_argument(shared)
            future = self._client.submit(checked_function, shared_future, item, pure=False, **placement)
            result: R = self._wait_for_result(future)
            return result
        finally:
            with self._lock:
                self._running_counts[worker] -= 1

    def _wait_for_result(self, future: Any) -> Any:
        """Block until the Dask `future` has a result, and return it. Raise InputError if no worker remains."""
        while True:
            try:
                return future.result(timeout=_CONNECT_TIMEOUT_SECONDS)
            except TimeoutError:
                self._wait_for_worker(_NO_WORKER_TIMEOUT_SECONDS)

    def _upload_shared_argument(self, shared: object) -> Any:
        """Send `shared` to the cluster on first use, and return its Dask future.

        It is submitted as a task, so that the scheduler can send it again when a worker is lost.
        """
        with self._lock, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            if shared not in self._uploaded_futures:
                self._uploaded_futures[shared] = self._client.submit(_OpaqueValue(shared), pure=False)
            return self._uploaded_futures[shared]

    def _wait_for_worker(self, timeout_seconds: float) -> None:
        """Block until the cluster has a worker. Raise InputError after `timeout_seconds`."""
        try:
            self._client.wait_for_workers(1, timeout=timeout_seconds)
        except (TimeoutError, OSError) as error:
            raise InputError(
                f"The Dask scheduler at {self._address} has no workers. Start one with `dask worker {self._address}`."
            ) from error


def _validate_package_versions(expected_versions: dict[str, str]) -> None:
    """Raise InputError if a package on this worker differs from `expected_versions`.

    Another release of a library can fit different trees from the same seed.
    """
    for package, version in expected_versions.items():
        if (worker_version := get_installed_versions()[package]) != version:
            raise InputError(
                f"A Dask worker has {package} {worker_version}, and this machine has {version}, "
                "so their results would differ. Install the same version on every worker."
            )


def _call_with_version_check[S, U, R](
    expected_versions: dict[str, str], function: Callable[[S, U], R], shared: S, item: U
) -> R:
    """Validate this worker's package versions, then return `function(shared, item)`."""
    _validate_package_versions(expected_versions)
    return function(shared, item)


class _OpaqueValue:
    """A callable that returns a wrapped value, which prevents Dask from traversing a dataclass argument."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __call__(self) -> object:
        return self._value
