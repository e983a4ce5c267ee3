"""View of the test set scores beside the cross-validated scores."""

import numpy as np
import pandas as pd

from diagnostics.analyses.holdout_evaluation import HoldoutEvaluation
from diagnostics.analyses.score_estimates import SCORE_BASIS_PHRASES, ScoreBasis
from diagnostics.analyses.uncertainty import Estimate
from diagnostics.formatting import capitalize_first, format_count, format_number
from diagnostics.metrics import METRICS
from diagnostics.views.view import DisplayTable, View, format_interval


def format_estimate(score: Estimate) -> str:
    """Format an estimate as "mean (low to high)", or as the mean alone if it has no interval."""
    mean = format_number(score.mean)
    return mean if np.isnan(score.low) else f"{mean} ({format_interval(score)})"


def format_basis_heading(basis: ScoreBasis) -> str:
    """Return the table heading that says which rows the audit's score was computed on."""
    return "Cross-validation" if basis == ScoreBasis.CROSS_VALIDATION else "Audited rows"


def build_holdout_view(result: HoldoutEvaluation) -> View:
    """Build the view of every metric on the test set and on the audited rows."""
    main_score, rows_text = result.scores[0], format_count(result.row_count, "test row")
    label = METRICS[main_score.metric].label
    basis = "in CV" if result.score_basis == ScoreBasis.CROSS_VALIDATION else SCORE_BASIS_PHRASES[result.score_basis]
    cv_text = f"{format_number(main_score.cv.mean)} {basis}"
    headline = f"On the {rows_text}, {label} is {format_estimate(main_score.test)}, against {cv_text}."
    if np.isnan(main_score.test.mean):
        headline = f"The {rows_text} are all of one class, so they give no {label}."
    scores = pd.DataFrame(
        {
            "Metric": capitalize_first(METRICS[score.metric].label),
            "Test set": format_estimate(score.test),
            format_basis_heading(result.score_basis): format_estimate(score.cv),
        }
        for score in result.scores
    )
    return View(
        title="The test set",
        headline=headline,
        tables=(DisplayTable("Every metric, with its 95% interval", scores),),
        method_notes=(
            "The model has not seen the test rows. Its intervals come from "
            "resampling those rows, each group or set of duplicates as one.",
        ),
    )
