"""Timing, peak memory measurement and Markdown table output for the benchmarks."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from itertools import chain

import psutil

_POLL_INTERVAL_SECONDS = 0.05


def measure_seconds(function, *arguments, **keywords):
    """Call `function` once with the given arguments, and return the wall time in seconds."""
    start_time = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start_time


def measure_min_seconds(function, run_count=3):
    """Return the shortest wall time of `run_count` calls of `function`."""
    return min(measure_seconds(function) for _ in range(run_count))


def measure_python_process(*arguments, env=None):
    """Run Python with `arguments` in a subprocess, and return its wall time in seconds and its peak memory in MB."""
    start_time = time.perf_counter()
    redirections = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen([sys.executable, *map(str, arguments)], env=os.environ | (env or {}), **redirections)
    peak_bytes = 0
    while process.poll() is None:  # sampled, because a child's ru_maxrss starts at the size of its parent
        with suppress(psutil.NoSuchProcess):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(_POLL_INTERVAL_SECONDS)
    assert process.returncode == 0, f"The Python process with arguments={arguments} exited with {process.returncode}."
    return time.perf_counter() - start_time, peak_bytes / 1e6


def measure_cli_command(*arguments, env=None):
    """Run the forest-audit CLI with `arguments`, and return its wall time in seconds and its peak memory in MB."""
    return measure_python_process("-m", "diagnostics.cli", *arguments, env=env)


def _format_value(value):
    """Format a float below 100 with 3 significant digits, and other numbers as integers. Text is unchanged."""
    if isinstance(value, float) and value < 100:
        return f"{value:.3g}"
    return f"{value:,.0f}" if isinstance(value, float | int) else value


def print_table(rows):
    """Print dicts as a Markdown table, and return them as a list. Rows print on arrival, since some take minutes."""
    rows = iter(rows)
    first_row, printed_rows = next(rows), []
    print(f"| {' | '.join(first_row)} |\n|{'---|' * len(first_row)}")
    for row in chain([first_row], rows):
        printed_rows.append(row)
        print(f"| {' | '.join(map(_format_value, row.values()))} |", flush=True)
    print()
    return printed_rows
