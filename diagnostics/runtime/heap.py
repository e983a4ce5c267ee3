"""The glibc malloc configuration. By default each thread has an arena, whose free memory other threads cannot reuse."""

import ctypes
import platform

_M_ARENA_MAX = -8  # from malloc.h


def limit_malloc_arenas() -> None:
    """Make all threads share one malloc arena. Call it only in this program's own process, before threads start."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
