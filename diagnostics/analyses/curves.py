"""Tables of training and CV scores along a hyperparameter, and selection of its best value."""

import numpy as np
import pandas as pd

from diagnostics.analyses.uncertainty import compute_standard_error
from diagnostics.metrics import Array, Metric


def build_curve_table(step_name: str, steps: Array, train_scores: Array, cv_scores: Array) -> pd.DataFrame:
    """Summarize scores of shape (n_folds, n_steps) as a table with one row per step.

    For training and for CV, it has the mean, minimum and maximum over the folds. `gap` is the training mean minus the
    CV mean, and `cv_folds` lists the fold scores.
    """
    columns = {step_name: steps}
    for name, scores in (("train", train_scores), ("cv", cv_scores)):
        columns |= {name: scores.mean(axis=0), f"{name}_low": scores.min(axis=0), f"{name}_high": scores.max(axis=0)}
    return pd.DataFrame(columns).assign(gap=columns["train"] - columns["cv"], cv_folds=cv_scores.T.tolist())


def find_simplest_step(cv_scores: Array, metric: Metric) -> int:
    """Return the index of the first step within one standard error of the best step.

    `cv_scores` has shape (n_folds, n_steps), with steps ordered from the simplest model to the most complex.
    """
    signed_means = metric.sign * cv_scores.mean(axis=0)
    best_index = int(np.argmax(signed_means))
    standard_error = compute_standard_error(cv_scores[:, best_index])
    return int(np.argmax(signed_means >= signed_means[best_index] - standard_error))
