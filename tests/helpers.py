"""Synthetic tables and shortcuts that tests in several directories share."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import diagnostics
from diagnostics.config.settings import ReadOptions
from diagnostics.reading.table import parse_table_bytes
from diagnostics.ui.workspace_state import AuditInputs, Upload

REPOSITORY_ROOT = Path(__file__).parents[1]
SPECIAL_CHARACTER_STRINGS = (
    "</script><b>x",
    "![x](http://127.0.0.1:9/x)",
    "=1+1",
    'it\'s: "q"\nr',
    "a.b",
    "x[0]",
    "$a$",
    "random_id",
    "back\\slash\\",
)


def get_public_data_path(name):
    """Return the path of the public dataset `name`, or skip the test if it is not available."""
    path = Path(os.environ.get("FOREST_AUDIT_PUBLIC_DATA", "unset")) / name
    if not path.exists():
        pytest.skip("set FOREST_AUDIT_PUBLIC_DATA to the directory of public datasets")
    return path


def read_test_table(content, **options):
    """Parse `content`, a string or bytes, as the file "t.csv" with the given read options."""
    content_bytes = content if isinstance(content, bytes) else content.encode()
    return parse_table_bytes(content_bytes, "t.csv", ReadOptions(**options))


def make_audit(source, target=None, **settings):
    """Create an audit with 20 trees by default. For a DataFrame, `target` defaults to the last column."""
    return diagnostics.audit(source, target or source.columns[-1], **{"trees": 20} | settings)


def make_signal_frame(row_count=600, seed=0, is_regression=False):
    """Return a frame whose target y, binary unless `is_regression`, depends on a and b. Columns c and d are noise."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=list("abcd"))
    signal = 1.5 * frame["a"] + frame["b"]
    if is_regression:
        return frame.assign(y=signal + rng.normal(size=row_count))
    is_positive = rng.random(row_count) < expit(signal - 0.5)
    return frame.assign(y=is_positive.astype(int))


def make_fares_frame(row_count=300):
    """Return a regression frame of independent rows with few feature combinations, in which route determines km."""
    rng = np.random.default_rng(0)
    route, bags = rng.integers(0, 30, row_count), rng.integers(0, 3, row_count)
    fare = rng.normal(200, 40, 30)[route] + 10 * bags + rng.normal(0, 12, row_count)
    km = 300 + 37 * rng.permutation(30)[route]
    return pd.DataFrame({"route": [f"R{code}" for code in route], "km": km, "bags": bags, "y": fare.round()})


def make_special_character_frame(row_count=300):
    """Return a binary classification frame whose column names, categories and classes all need escaping."""
    rng = np.random.default_rng(0)
    strings = SPECIAL_CHARACTER_STRINGS
    frame = pd.DataFrame(rng.normal(size=(row_count, len(strings))).round(3), columns=strings)
    signal = frame.sum(axis=1) + 2 * frame[strings[3]]
    quartile_indices = pd.qcut(signal + rng.normal(0, 4, row_count), 4, labels=False)
    frame[strings[1]] = np.array(strings[:4])[quartile_indices]
    is_positive = signal + rng.normal(0, 2, row_count) > 1
    return frame.assign(**{"<i>y</i>": np.where(is_positive, strings[1], strings[0])})


def get_model_score(table, model, metric, column="mean"):
    """Return `column` of the row for `model` and `metric` in a table of scores."""
    return table.set_index(["model", "metric"]).loc[(model, metric), column]


def forbid_fits(monkeypatch):
    """Make any fit of a built-in tree model raise AssertionError.

    pytest.fail raises a BaseException, which would end the job's thread without completing the job.
    """

    def raise_on_fit(*_):
        raise AssertionError("a stored result was refitted")

    monkeypatch.setattr("diagnostics.trees.batches.map_on_pool", raise_on_fit)


def make_csv_inputs(frame, file_name="t.csv"):
    """Return the AuditInputs for `frame` uploaded as a CSV file."""
    return AuditInputs(Upload(file_name, frame.to_csv(index=False).encode()))


def get_findings_by_code(audit):
    """Run the audit's checks, and return its findings keyed by code."""
    return {finding.code: finding for finding in audit.findings().findings}


def make_orders_frame(row_count=1200, seed=0, class_count=2):
    """Return orders over two years, whose target y depends on the shop (40 labels), the hour and weekends.

    "agent" (60 labels) and "noise" are unrelated to y. With `class_count` 0, y is a number.
    """
    rng = np.random.default_rng(seed)
    placed = pd.Timestamp("2022-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 730 * 24, row_count)), "h")
    shops = rng.integers(0, 40, row_count)
    shop_effects = np.random.default_rng(0).normal(size=40)
    signal = (
        shop_effects[shops] + 2 * (placed.hour >= 17) + 1.5 * (placed.day_of_week >= 5) + rng.normal(0, 0.7, row_count)
    )
    frame = pd.DataFrame(
        {
            "placed": placed,
            "shop": [f"shop {shop}" for shop in shops],
            "agent": [f"agent {agent}" for agent in rng.integers(0, 60, row_count)],
            "noise": rng.normal(size=row_count).round(3),
        }
    )
    return frame.assign(y=pd.qcut(signal, class_count, labels=False).astype(str) if class_count else signal)


def make_covered_leaks_frame():
    """Return a frame in which p and q remove most of the error that 16 legitimate features leave."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1200, 16))).add_prefix("x")
    y = (rng.random(1200) < expit(frame.sum(axis=1))).astype(int)
    return frame.assign(p=y + rng.normal(0, 0.4, 1200), q=y + rng.normal(0, 0.4, 1200), y=y)
