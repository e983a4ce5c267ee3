"""The time, and the measured and estimated memory, of a full audit with its report, on large and edge-case tables."""

import os
import tempfile
from pathlib import Path

import diagnostics
from benchmarks.measure import measure_cli_command, print_table
from benchmarks.tables import generate_edge_case_tables, generate_many_class_tables
from diagnostics.config.limits import TOTALS_CACHE
from diagnostics.data.samples import churn
from diagnostics.models.resource_estimates import LIBRARY_BYTES, estimate_audit_bytes


def measure_time_and_memory(table_name, frame):
    """Run a full CLI audit of `frame`, and return a table row of its seconds and its peak and forecast MB."""
    os.environ[TOTALS_CACHE.environment_variable] = "0"  # the CLI sets this too, so the estimates match the CLI's
    target = frame.columns[-1]
    with tempfile.TemporaryDirectory() as directory:
        frame.to_csv(path := Path(directory) / "t.csv", index=False)
        seconds, megabytes = measure_cli_command("run", path, "--target", target, "--html", Path(directory) / "r.html")
    audit = diagnostics.audit(frame, target)
    return {
        "table": table_name,
        "seconds": seconds,
        "peak MB": megabytes,
        "forecast MB": (LIBRARY_BYTES + estimate_audit_bytes(audit.dataset.matrix, audit.settings)) / 1e6,
    }


def main():
    tables = [
        *((f"churn, {row_count:,} × 12", churn(row_count)) for row_count in (20_000, 200_000)),
        *generate_edge_case_tables(),
        *generate_many_class_tables(),
    ]
    print_table(measure_time_and_memory(name, frame) for name, frame in tables)
