"""Memory size estimation, and a cache that is bounded by size."""

import threading
from collections.abc import Hashable
from dataclasses import fields, is_dataclass
from typing import Any

import pandas as pd
from cachetools import LRUCache


def estimate_nbytes(value: object) -> int:
    """Return the bytes in the arrays, DataFrames and byte strings in `value`, through containers and dataclasses."""
    if isinstance(byte_count := getattr(value, "nbytes", None), int):
        return byte_count
    if isinstance(value, pd.DataFrame):
        return int(value.memory_usage().sum())
    if isinstance(value, bytes):
        return len(value)
    if isinstance(value, dict):
        return sum(map(estimate_nbytes, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(estimate_nbytes, value))
    if is_dataclass(value):
        return sum(estimate_nbytes(getattr(value, field.name)) for field in fields(value))
    return 0


class BoundedCache:
    """A thread-safe LRU cache that holds at most `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._values: LRUCache[Hashable, Any] = LRUCache(max_bytes, estimate_nbytes)
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        """Return the value for `key`, or None if it is not cached."""
        with self._lock:
            return self._values.get(key)

    def put(self, key: Hashable, value: object) -> None:
        """Store `value`, evicting the least recently used entries. Ignore a value that is larger than the cache."""
        if estimate_nbytes(value) <= self._values.maxsize:
            with self._lock:
                self._values[key] = value

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
