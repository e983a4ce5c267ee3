import numpy as np
import pandas as pd
import pytest

from diagnostics.analyses.changes.samples import ColumnSample
from diagnostics.analyses.changes.shifts import PROBABILITY_UNIT, bin_column


@pytest.mark.parametrize(
    ("values", "unit"),
    [
        (np.logspace(-9, -0.1, 500), PROBABILITY_UNIT),
        (1 - np.logspace(-9, -0.1, 500), PROBABILITY_UNIT),
        (np.linspace(0.01, 1.108, 500).clip(max=0.999), PROBABILITY_UNIT),
        (np.repeat([1e-5, 2e-5, 0.5], 100), PROBABILITY_UNIT),
        (np.linspace(51.501, 51.509, 500), None),
        (pd.date_range("2024-01-01", periods=200, freq="s"), None),
    ],
)
def test_every_bin_has_its_own_label(values, unit):
    sample = ColumnSample(pd.Series(values), None)
    labels = bin_column(sample, sample, unit).labels
    assert len(set(labels)) == len(labels)
    assert not any("under" in label or "100%" in label for label in labels)
