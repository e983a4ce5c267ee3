"""A synthetic loan table with known effects, and helpers for tests that compare two samples of it."""

import numpy as np
import pandas as pd
from scipy.special import expit

from tests.helpers import make_signal_frame


def make_loans_frame(row_count, seed, intercept=0.0, income_effect_sign=1):
    """Return loans whose target y depends on income and grade. term correlates with grade; the rest is noise."""
    rng = np.random.default_rng(seed)
    grade = rng.choice(3, row_count, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame(
        {
            "income": rng.normal(50, 12, row_count).round(2),
            "grade": np.array(["good", "poor", "fair"])[grade],
            "term": rng.normal(30 + 4 * grade, 6).round(),
            "height": rng.normal(170, 9, row_count).round(),
            "desk": rng.choice(["east", "west"], row_count),
        }
    )
    risk = income_effect_sign * (50 - frame["income"]) / 8 + np.array([-2, 1, -0.5])[grade] + intercept
    return frame.assign(y=(rng.random(row_count) < expit(risk)).astype(int))


def list_change_codes(changes, *severities):
    """Return the codes of the findings with one of `severities`, by default critical or warning."""
    return [finding.code for finding in changes.findings if finding.severity in (severities or ("critical", "warning"))]


def get_column_change(changes, column_name):
    return next(change for change in changes.rows.columns.columns if change.name == column_name)


def make_three_class_frame(seed):
    """Return a signal table whose target is binned into the classes low, mid and top."""
    frame = make_signal_frame(900, seed, is_regression=True)
    return frame.assign(y=pd.cut(frame["y"], [-99, -1, 1, 99], labels=["low", "mid", "top"]).astype(str))
