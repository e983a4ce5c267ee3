"""Command-line output of views, JSON documents and progress."""

import sys
import time
from concurrent.futures import wait
from typing import Any

from diagnostics.cli.terminal import write_stderr, write_stdout
from diagnostics.exports.json_encoding import JsonDocument, format_json
from diagnostics.runtime.jobs import Job
from diagnostics.runtime.progress import ProgressMeter
from diagnostics.storage.atomic_write import write_atomically
from diagnostics.views.view import DisplayTable, View

_PROGRESS_WIDTH = 44  # characters, so that a progress line overwrites the one before it
_LOG_INTERVAL_SECONDS = 5  # between progress lines when stderr is not a terminal; a judgement


def write_json(document: JsonDocument, path: str) -> None:
    """Write `document` atomically to `path`, or to stdout if `path` is "-"."""
    if path == "-":
        write_stdout(format_json(document), end="")
    else:
        write_atomically(path, format_json(document).encode())


def print_view(view: View, max_row_count: int | None = None) -> None:
    """Print a view's headline, notes and up to `max_row_count` rows of its first table. 0 omits the table."""
    write_stdout(f"{view.title}: {view.headline}")
    for line in filter(None, (view.holdout_summary, *view.warnings, *view.notes)):
        write_stdout(f"  {line}")
    if view.tables and max_row_count != 0:
        _print_table(view.tables[0], max_row_count)
    write_stdout()


def _print_table(table: DisplayTable, max_row_count: int | None) -> None:
    """Print up to `max_row_count` rows of `table` in aligned columns, and the number of rows omitted."""
    rows = [list(table.frame.columns), *table.format_rows(max_row_count)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        write_stdout("  " + "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())
    if hidden_count := len(table.frame) + 1 - len(rows):
        write_stdout(f"  and {hidden_count:,} more")


def wait_with_progress(jobs: list[Job[Any]]) -> None:
    """Block until `jobs` finish, writing progress to stderr: in place on a terminal, and periodically in a log."""
    is_terminal, meter, last_write_time = sys.stderr.isatty(), ProgressMeter(), time.monotonic()
    while wait([job.future for job in jobs], timeout=0.25).not_done:
        if is_terminal or time.monotonic() - last_write_time > _LOG_INTERVAL_SECONDS:
            parts = (f"Auditing: {meter.measure_fraction(jobs):.0%}", meter.describe_remaining_time(jobs))
            line = ", ".join(filter(None, parts))
            write_stderr(line.ljust(_PROGRESS_WIDTH) if is_terminal else line, end="\r" if is_terminal else "\n")
            last_write_time = time.monotonic()
    write_stderr("Auditing: 100%".ljust(_PROGRESS_WIDTH if is_terminal else 0))
