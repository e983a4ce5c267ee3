"""The time to read a 200 MB CSV and infer its column types, against pandas.read_csv."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import diagnostics
from benchmarks.measure import measure_min_seconds, print_table
from diagnostics.data.samples import churn

MAX_FILE_BYTES = 199_000_000


def generate_tables():
    """Yield (name, frame) for three large tables: mixed types, floats, and many integer columns."""
    rng = np.random.default_rng(0)
    mixed = churn(2_000_000)
    days = pd.date_range("2020-01-01", periods=1500).strftime("%Y-%m-%d")
    yield (
        "mixed",
        mixed.assign(
            joined=rng.choice(days, len(mixed)),
            balance=rng.normal(0, 1e4, len(mixed)).round(2),
            score=rng.random(len(mixed)),
        ),
    )
    yield "20 columns of numbers, 6 decimals", pd.DataFrame(rng.normal(size=(1_100_000, 20)).round(6)).add_prefix("x")
    yield "500 columns of small integers", pd.DataFrame(rng.integers(0, 100, (140_000, 500))).add_prefix("x")


def measure_read_seconds(name, frame, path):
    """Write up to MAX_FILE_BYTES of `frame` to `path`, and return a table row with both readers' times."""
    content = frame.to_csv(index=False).encode()[:MAX_FILE_BYTES]
    path.write_bytes(content[: content.rindex(b"\n") + 1])
    pandas_seconds = measure_min_seconds(lambda: pd.read_csv(path), 2)
    reader_seconds = measure_min_seconds(lambda: diagnostics.read(path), 2)
    return {
        "table": name,
        "MB": path.stat().st_size / 1e6,
        "pandas": pandas_seconds,
        "ours": reader_seconds,
        "× pandas": reader_seconds / pandas_seconds,
    }


def main():
    with tempfile.TemporaryDirectory() as directory:
        print_table(
            measure_read_seconds(name, frame, Path(directory) / "large.csv") for name, frame in generate_tables()
        )
