"""Prediction tables for export: the held-out training rows, and new rows from a second file."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from diagnostics.analyses.changes.columns import ColumnChanges, compute_column_changes
from diagnostics.analyses.changes.rows import build_current_rows, read_new_rows, select_reference_rows
from diagnostics.analyses.changes.weighting import list_weighting_notes
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.intervals import fit_held_out_intervals
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions
from diagnostics.analyses.routing import Routing, choose_routing, route_rows, validate_routing_is_met
from diagnostics.analyses.threshold import ThresholdSelection, choose_threshold, compute_errors_at_threshold, flag_rows
from diagnostics.config.settings import ThresholdRule
from diagnostics.data.column_roles import list_identifier_columns
from diagnostics.data.new_rows import count_unfamiliar_values
from diagnostics.data.second_file import NewRows, read_original_rows, read_with_reference, validate_matching_units
from diagnostics.data.sentinels import mask_sentinels
from diagnostics.data.weights import extract_exposures, get_weighting_columns
from diagnostics.errors import InputError
from diagnostics.formatting import format_count, format_names, quote_name
from diagnostics.metrics import Array
from diagnostics.models.model import Capability
from diagnostics.reading.layout import deduplicate_column_names
from diagnostics.reading.table import Table
from diagnostics.tasks import Classification, compute_squared_loss
from diagnostics.weighting import Weights

# An exported CSV is read without the dashboard's cautions, so it has them in a column.
_FLAG_WARNING = "refit-mismatch: the threshold's rates were not measured on this model"
_HELD_OUT_WARNING = "refit-mismatch: predicted by a refit that does not reproduce the fitted model"
_MAX_EXACT_INTEGER = 2**53  # float64 represents every smaller integer exactly


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Predictions for new rows, with diagnostics of their inputs."""

    table: pd.DataFrame  # the user's columns, then the prediction columns
    unfamiliar: pd.DataFrame  # column, and how many values are unseen, outside, unreadable, missing
    notes: tuple[str, ...]
    threshold: ThresholdSelection | None  # None for a regression, as is `flagged`
    flagged: int | None
    interval_level: float
    changes: ColumnChanges  # of the columns, against the training rows
    has_refit_mismatch: bool = False  # if True, the threshold or interval was calibrated on a different model
    routing: Routing | None = None  # None without a routing rule, as is `routed`
    routed: int | None = None


@dataclass(frozen=True)
class WorstPredictions:
    row_indices: tuple[int, ...]  # positions in the table; the most confident mistake, or the largest residual, first


def _build_regression_columns(held_out: Predictions, outputs: Array, exposures: Weights, level: float) -> pd.DataFrame:
    """Return the prediction and its interval. With `exposures`, `outputs` are rates, which get a column too."""
    # A score column's rate is undefined where the exposure is 0.
    values = outputs if exposures is None else np.where(exposures > 0, outputs, 0) * exposures
    intervals = fit_held_out_intervals(held_out, level)
    lows, highs = intervals.compute_bounds(values) if intervals else (np.nan, np.nan)
    table = pd.DataFrame({"prediction": values, "low": lows, "high": highs})
    if exposures is None:
        return table
    table.loc[exposures == 0] = 0.0
    return table.assign(rate=np.where(np.isfinite(outputs), outputs, np.nan))


def _build_prediction_columns(
    held_out: Predictions, y_pred: Array, exposures: Weights, rule: ThresholdRule, interval_level: float
) -> pd.DataFrame:
    """Convert `y_pred` to output columns: probability and flag for a classifier, or prediction and interval.

    The threshold and the intervals are estimated from `held_out`. A multiclass task also gets the predicted
    class, each class's probability and, under a routing rule, whether the row is routed.
    """
    task = held_out.task
    if not isinstance(task, Classification):
        return _build_regression_columns(held_out, y_pred[:, 0], exposures, interval_level)
    point = choose_threshold(held_out, rule).cut
    scores = task.get_class_probability(y_pred, held_out.get_flagged_class_index(rule.label))
    is_unscored = np.isnan(scores)
    table = pd.DataFrame({"score" if held_out.ranking else "probability": held_out.score_sign * scores})
    table["flag"] = flag_rows(held_out, rule, point, y_pred) if point else None
    if is_unscored.any():
        table["flag"] = table["flag"].astype("boolean").mask(is_unscored)
    if task.class_count > 2 or (held_out.ranking and held_out.ranking.is_labels):
        predicted_labels = np.array(held_out.classes)[task.to_point_predictions(y_pred)]
        table["prediction"] = pd.Series(predicted_labels).mask(is_unscored)
    if task.class_count > 2 and not held_out.ranking:
        table = table.join(pd.DataFrame(y_pred, columns=[f"probability of {label}" for label in held_out.classes]))
    if rule.min_accuracy is not None:
        routing_point = choose_routing(held_out, rule).cut
        table["is_routed"] = route_rows(routing_point, y_pred) if routing_point else None
    return table


def _concatenate_columns(*tables: pd.DataFrame) -> pd.DataFrame:
    """Join `tables` column-wise by row position, and make duplicate column names unique."""
    joined = pd.concat([table.reset_index(drop=True) for table in tables], axis=1)
    return joined.set_axis(deduplicate_column_names(list(joined.columns)), axis=1)


def get_identifier_names(context: AnalysisContext) -> list[str]:
    return list_identifier_columns(context.dataset.unusable_columns)


def build_held_out_table(context: AnalysisContext, rule: ThresholdRule, interval_level: float) -> pd.DataFrame:
    """Return each training row's identifiers, target, weights, 1-based number and prediction, in table order."""
    held_out = context.get_result(compute_held_out_predictions)
    columns = (
        *get_identifier_names(context),
        context.settings.target,
        *get_weighting_columns(context.settings).values(),
    )
    source_columns = pd.DataFrame(
        {name: _get_source_values(context.dataset.table, name, held_out.rows["row"]) for name in columns}
    )
    row_numbers = pd.DataFrame({"row": held_out.rows["row"] + 1})
    table = _concatenate_columns(
        source_columns,
        row_numbers,
        _build_prediction_columns(held_out, held_out.y_pred, held_out.exposures, rule, interval_level),
        held_out.rows[["source"]],
    )
    table = table.assign(warning=_HELD_OUT_WARNING) if held_out.has_refit_mismatch else table
    return table.iloc[np.argsort(held_out.rows["row"])].reset_index(drop=True)


def _get_source_values(table: Table, column_name: str, row_indices: pd.Series) -> pd.Series:
    """Return a column's values at `row_indices` as the source file has them, so that an export joins back to it."""
    if table.original_strings is not None and column_name in table.original_strings:
        return table.original_strings[column_name].loc[row_indices].astype("str")
    values = table.frame[column_name].loc[row_indices]
    is_integer_valued = (
        values.dtype.kind == "f" and ((values.dropna() % 1 == 0) & (values.dropna().abs() < _MAX_EXACT_INTEGER)).all()
    )
    return values.astype("Int64" if values.hasnans else "int64") if is_integer_valued else values


def find_worst_predictions(context: AnalysisContext, rule: ThresholdRule) -> WorstPredictions:
    """Rank the mispredicted training rows by squared loss, largest first.

    Out-of-fold predictions are used because those are the ones that SHAP explains. OOB predictions can differ.
    """
    predictions, y = context.start_cv().result().predictions, context.matrix.y
    if (exposures := extract_exposures(context.dataset.train, context.settings)) is not None:
        # By rate, the rows with the shortest exposures would always be first.
        predictions, y = predictions * exposures[:, None], y * exposures
    is_wrong = (context.task.compute_errors(y, predictions) != 0) & ~np.isnan(predictions[:, 0])
    is_wrong &= compute_errors_at_threshold(context.get_result(compute_held_out_predictions), rule, y, predictions) != 0
    wrong_indices = np.flatnonzero(is_wrong)
    losses = compute_squared_loss(context.task, y, predictions)[wrong_indices]
    ranked_indices = wrong_indices[np.argsort(-losses, kind="stable")]
    return WorstPredictions(tuple(context.dataset.train_indices[ranked_indices].tolist()))


def validate_rule_is_met(selection: ThresholdSelection) -> None:
    """Raise InputError if no threshold meets the rule of `selection`."""
    if selection.cut is None:
        raise InputError(
            f"The threshold rule {selection.rule.kind}={selection.rule.value:g} cannot be met, "
            "so no row could be flagged. Choose another rule."
        )


def _read_exposures(context: AnalysisContext, new: NewRows) -> Weights:
    """Return the exposure of each row of `new`, or None if the audit has none. Raise InputError for an invalid one."""
    if not (name := context.settings.exposure):
        return None
    table = read_with_reference(context.dataset.table, new, [name])
    if name not in table.column_names:
        raise InputError(
            f"The new rows lack the exposure column {quote_name(name)}, by which the predicted rate is multiplied. "
            "Add it."
        )
    validate_matching_units(context.dataset.table, table, [name])
    exposures: Array = mask_sentinels(table.frame[[name]], context.settings)[name].to_numpy(float, na_value=np.nan)
    if len(invalid_indices := np.flatnonzero(~np.isfinite(exposures) | (exposures < 0))):
        raise InputError(
            f"The exposure column {quote_name(name)} is missing, negative or infinite in "
            f"{format_count(len(invalid_indices), 'new row')} (first in row {invalid_indices[0] + 1:,}). "
            "Give each row a number of 0 or more."
        )
    return exposures


def score_rows(context: AnalysisContext, new: NewRows, rule: ThresholdRule, level: float) -> ScoredRows:
    """Predict the rows of `new` with the audited model, and check their columns against the training rows.

    A classifier flags rows by `rule`, and a regressor gives intervals with coverage `level`. Raise InputError if `rule`
    cannot be met, or if a required column is missing or has another unit.
    """
    held_out = context.get_result(compute_held_out_predictions)
    selection = choose_threshold(held_out, rule) if held_out.classes else None
    if selection:
        validate_rule_is_met(selection)
    routing = None if rule.min_accuracy is None else choose_routing(held_out, rule)
    if routing:
        validate_routing_is_met(routing)
    reference_table, model = context.dataset.table, context.get_model()
    exposures, table = _read_exposures(context, new), read_new_rows(context, new, include_outcomes=False)
    if missing_columns := [name for name in model.required_columns if name not in table.column_names]:
        raise InputError(
            f"The new rows lack columns that the model needs: {format_names(missing_columns, 30)}. Add them."
        )
    validate_matching_units(reference_table, table, model.required_columns)
    current_rows = build_current_rows(context, table)
    inputs, class_index = current_rows.inputs, held_out.get_rule_class_index(rule)
    with np.errstate(divide="ignore", invalid="ignore"):  # a score column is divided by its exposure, which can be 0
        outputs = model.predict(inputs)
    prediction_columns = _build_prediction_columns(held_out, outputs, exposures, rule, level)
    # Not the stored comparison: a reopened audit may have been given another fit of the same estimator.
    is_mismatch = context.has_capability(Capability.ORIGINAL) and model.compare_with_refits().is_mismatch
    if is_mismatch:
        prediction_columns = (
            prediction_columns.assign(warning=_FLAG_WARNING)
            if held_out.classes
            else prediction_columns.assign(low=np.nan, high=np.nan)
        )
    return ScoredRows(
        table=_concatenate_columns(read_original_rows(reference_table, new, table), prediction_columns),
        unfamiliar=count_unfamiliar_values(
            context.dataset,
            table,
            inputs.typed,
            [name for name in model.required_columns if name not in get_identifier_names(context)],
            None if model.selects_own_inputs else context.settings.time,
        ),
        notes=(*table.reading.notes, *list_weighting_notes(context.settings, inputs.typed)),
        threshold=selection,
        flagged=int(prediction_columns["flag"].sum()) if selection else None,
        interval_level=level,
        changes=compute_column_changes(
            context, current_rows, class_index, select_reference_rows(context, rule, current_rows)
        ),
        has_refit_mismatch=is_mismatch,
        routing=routing,
        routed=int(prediction_columns["is_routed"].sum()) if routing else None,
    )
