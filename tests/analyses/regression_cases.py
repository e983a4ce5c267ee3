"""Regression predictions and tables with a planted truth."""

import numpy as np
import pandas as pd

from diagnostics.analyses.predictions import Predictions
from diagnostics.data.splits import SplitKind


def make_regression_predictions(actual, predicted, **columns):
    """Return the Predictions of independent rows. `columns` can add `weight` and `exposure`."""
    indices = np.arange(len(actual))
    rows = pd.DataFrame({"row": indices, "actual": actual, "source": "fold", "unit": indices, **columns})
    return Predictions((), 0, rows, pd.DataFrame({"output_0": predicted}), SplitKind.SHUFFLED)


def make_claims_frame(row_count=600, seed=0):
    """Return Poisson claims whose rate per year depends on risk and on region (15 labels), with a sample weight w."""
    rng = np.random.default_rng(seed)
    risk, region = rng.normal(size=row_count).round(3), rng.integers(0, 15, row_count)
    years, weights = rng.uniform(0.1, 2, row_count).round(3), rng.lognormal(3, 0.5, row_count).round(2)
    claims = rng.poisson(years * np.exp(risk + region % 3 / 2 - 1))
    labels = [f"region {code}" for code in region]
    return pd.DataFrame({"risk": risk, "region": labels, "years": years, "w": weights, "claims": claims})
