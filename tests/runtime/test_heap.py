import platform
import subprocess
import sys

import pytest

PROGRAM_TEMPLATE = """
import ctypes, threading
from diagnostics.runtime.heap import limit_malloc_arenas

{setup}
thread = threading.Thread(target=bytearray, args=(10_000,))
thread.start()
thread.join()
ctypes.CDLL(None).malloc_stats()
"""


def count_malloc_arenas(setup):
    """Return the malloc arena count of a new process that runs the statement `setup` and then one thread."""
    program = PROGRAM_TEMPLATE.format(setup=setup)
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    return process.stderr.count(b"Arena")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has per-thread malloc arenas")
def test_limit_malloc_arenas_prevents_per_thread_arenas():
    assert (count_malloc_arenas("pass"), count_malloc_arenas("limit_malloc_arenas()")) == (2, 1)
