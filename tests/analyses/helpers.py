"""Data generators and accessors shared by the analysis tests."""

import numpy as np
import pandas as pd
from scipy.stats import beta

from diagnostics.analyses.predictions import Predictions
from diagnostics.analyses.uncertainty import Estimate
from tests.helpers import make_signal_frame


def get_headline(audit, name, **arguments):
    return audit.runner.build_view(audit.runner.build_request(name, **arguments)).headline


def make_rare_event_frame():
    """Return a signal table with about 3% positives."""
    frame = make_signal_frame(4000)
    return frame.assign(y=(np.random.default_rng(1).random(4000) < 0.02 * np.exp(frame["a"])).astype(int))


def make_random_label_frame(row_count, positive_rate=0.5):
    return make_signal_frame(row_count).assign(
        y=(np.random.default_rng(5).random(row_count) < positive_rate).astype(int)
    )


def make_predictions(y, scores, split="shuffled"):
    rows = pd.DataFrame({"row": range(len(y)), "actual": y, "source": "oob", "unit": range(len(y))})
    return Predictions(("no", "yes"), 1, rows, pd.DataFrame({"output_0": scores}), split)


def make_calibrated_scores(row_count, seed=0, digits=2):
    """Return binary labels and perfectly calibrated scores, rounded to `digits` decimals."""
    rng = np.random.default_rng(seed)
    scores = rng.beta(1, 3, row_count).round(digits)
    return (rng.random(row_count) < scores).astype(int), scores


def estimate_rate(success_count, trial_count, effective_sample_ratio=1):
    """Return a binomial rate with SciPy's 95% Clopper-Pearson interval, for counts scaled by the ratio."""
    successes, failures = effective_sample_ratio * success_count, effective_sample_ratio * (trial_count - success_count)
    low = beta.ppf(0.025, successes, failures + 1) if successes else 0
    high = beta.ppf(0.975, successes + 1, failures) if failures else 1
    return Estimate(success_count / trial_count, low, high)
