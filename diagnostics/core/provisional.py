"""A provisional audit: the same settings on a sample of the training rows, to show while a large audit runs.

It has its own Record, which is never saved or exported, and no test set.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from diagnostics.analyses.ablation import sample_screening_rows
from diagnostics.core.audit import Audit
from diagnostics.core.record import Record
from diagnostics.core.runner import AnalysisRunner
from diagnostics.data.dataset import Dataset, build_dataset
from diagnostics.data.planning import build_plan_on_train_rows
from diagnostics.errors import InputError
from diagnostics.metrics import Array

# Training rows over sampled rows. Below it, the sample would delay the full results by more than it gains; a judgement.
_MIN_ROW_RATIO = 6
_MIN_CLASS_ROWS_PER_FOLD = 2


def create_provisional_audit(audit: Audit) -> Audit | None:
    """Return the provisional audit of `audit`, or None if it has results, is small, or its sample cannot be split."""
    if audit.record.results or audit.context.is_estimator_missing:
        return None
    dataset, table, settings = audit.dataset, audit.table, audit.settings
    positions = _sample_train_positions(dataset)
    if len(dataset.train) < _MIN_ROW_RATIO * len(positions):
        return None
    try:
        plan = build_plan_on_train_rows(dataset, table, settings, positions)
    except InputError:
        return None
    if plan.classes != dataset.classes:
        return None
    sample = replace(build_dataset(plan, table, settings), list_notes=dataset.list_notes)
    record = Record(table, plan, settings, audit.review)
    return Audit(AnalysisRunner(record, dataset=sample, user_estimator=audit.context.user_estimator))


def _sample_train_positions(dataset: Dataset) -> Array:
    """Return sorted positions among the training rows: a random sample, plus rows of any class that it nearly lacks."""
    positions = sample_screening_rows(dataset.splitter)
    if not dataset.classes:
        return positions
    min_count = _MIN_CLASS_ROWS_PER_FOLD * len(dataset.folds)
    is_scarce = np.bincount(dataset.y[positions], minlength=len(dataset.classes)) < min_count
    scarce_labels = pd.Series(dataset.y)[is_scarce[dataset.y]]
    return np.union1d(positions, scarce_labels.groupby(scarce_labels).head(min_count).index)


def describe_provisional_sample(provisional: Audit, audit: Audit) -> str:
    """Return the label for results of `provisional`, with its sample size and the training row count of `audit`."""
    sample_size, row_count = len(provisional.dataset.train), len(audit.dataset.train)
    return f"Provisional, from a sample of {sample_size:,} of the {row_count:,} training rows"
