"""The audited model's mean prediction when every row is given one level of a column."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.levels import assign_held_out_levels
from diagnostics.analyses.predictions import compute_held_out_predictions
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.data.dataset import InputRows
from diagnostics.metrics import Array
from diagnostics.models.model import Capability
from diagnostics.weighting import compute_weighted_mean, select_weights

BIN_COUNT = 10
MAX_SAMPLE_ROW_COUNT = 500  # trades the precision of the means against run time; a judgement


@dataclass(frozen=True, eq=False)
class PartialDependence:
    means: pd.DataFrame  # (levels, outputs)


def get_partial_dependence(context: AnalysisContext, column: str) -> PartialDependence | None:
    """Return None unless the audited model uses `column`, and predicts edited rows on the scale of the outcome.

    Without its estimator, a reopened audit has only the stored results.
    """
    if context.is_estimator_missing:
        return context.get_finished_result(compute_partial_dependence, column)
    model = context.get_model()
    is_defined = Capability.PROBABILITIES in model.capabilities and column in model.feature_columns
    return context.get_result(compute_partial_dependence, column) if is_defined else None


def compute_partial_dependence(context: AnalysisContext, column: str) -> PartialDependence:
    """Predict a sample of training rows with `column` set to each of its levels, by the fit on all training rows."""
    dataset, held_out = context.dataset, context.get_result(compute_held_out_predictions)
    levels, rng = assign_held_out_levels(dataset.train, column, held_out, BIN_COUNT), np.random.default_rng(0)
    sample_indices = rng.permutation(len(dataset.train))[:MAX_SAMPLE_ROW_COUNT]
    is_number = dataset.table.get_column(column).kind == ColumnKind.NUMBER
    donor_indices = [
        _select_donor_rows(levels.values[levels.codes == code], len(sample_indices), is_number, rng)
        for code in range(levels.count)
    ]
    rows = dataset.get_input_rows(dataset.train.iloc[np.tile(sample_indices, levels.count)])
    donors = dataset.get_input_rows(dataset.train.loc[np.concatenate(donor_indices)])
    outputs = context.get_model().predict(_copy_column(donors, rows, column))
    by_level = outputs.reshape(levels.count, len(sample_indices), -1)
    means = compute_weighted_mean(by_level, select_weights(context.matrix.weights, sample_indices), axis=1)
    return PartialDependence(pd.DataFrame(means).add_prefix("output_"))


def _select_donor_rows(level_values: pd.Series, row_count: int, is_number: bool, rng: np.random.Generator) -> Array:
    """Return the table indices of `row_count` rows whose values stand for one level.

    A bin of numbers is represented by its median. One date would fix an hour and a weekday, so others are sampled.
    """
    if is_number:
        return np.full(row_count, level_values.sort_values().index[len(level_values) // 2])
    return np.asarray(rng.choice(level_values.index, row_count))


def _copy_column(source: InputRows, destination: InputRows, column: str) -> InputRows:
    """Return `destination` with the typed and raw values of `column` in `source`."""

    def copy_values(source_frame: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.reset_index(drop=True)
        frame[column] = source_frame[column].reset_index(drop=True)
        return frame

    raw = None if source.raw is None or destination.raw is None else copy_values(source.raw, destination.raw)
    return InputRows(copy_values(source.typed, destination.typed), raw)
