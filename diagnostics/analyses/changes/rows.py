"""Comparison of an audit with a file of new rows."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.changes.columns import ColumnChanges, compute_column_changes, subsample_to_class_fractions
from diagnostics.analyses.changes.outcomes import (
    OutcomeChanges,
    compute_outcome_changes,
    describe_outcome_issue,
    has_mostly_known_labels,
    to_scalar_outcomes,
)
from diagnostics.analyses.changes.periods import find_time_column
from diagnostics.analyses.changes.repair_trials import MIN_LABELED_ROW_COUNT
from diagnostics.analyses.changes.repairs import apply_repairs
from diagnostics.analyses.changes.samples import ColumnSample
from diagnostics.analyses.changes.seen_rows import NO_MATCH, SeenRows, find_seen_rows
from diagnostics.analyses.changes.shifts import PROBABILITY_UNIT, bin_column, compute_g_test_p_value
from diagnostics.analyses.changes.table_shifts import CurrentRows, list_compared_columns
from diagnostics.analyses.changes.target import EstimatePair
from diagnostics.analyses.changes.weighting import (
    list_usable_weighting_columns,
    list_weighting_notes,
    validate_required_weighting,
)
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.predictions import Predictions, build_holdout_predictions, compute_held_out_predictions
from diagnostics.analyses.threshold import OperatingPoint, choose_threshold, flag_rows
from diagnostics.analyses.uncertainty import (
    Estimate,
    compute_effective_sample_ratio,
    estimate_mean,
    estimate_weighted_rate,
)
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import ThresholdRule
from diagnostics.data.column_roles import list_identifier_columns
from diagnostics.data.dataset import InputRows
from diagnostics.data.duplicates import factorize_rows, has_duplicate_rows
from diagnostics.data.matrix import ALL_ROWS
from diagnostics.data.new_rows import build_new_input_rows
from diagnostics.data.overlap import is_shared_identifier
from diagnostics.data.row_selection import build_dropped_row_mask
from diagnostics.data.second_file import NewRows, describe_unit_mismatch, read_with_reference
from diagnostics.data.splits import assign_group_ids, extract_label_stems, merge_groupings
from diagnostics.data.target import encode_new_targets, list_unknown_labels
from diagnostics.data.weights import convert_to_rates, get_weighting_columns
from diagnostics.errors import InputError, MissingEstimatorError
from diagnostics.formatting import format_count, format_names, format_percent, quote_name
from diagnostics.metrics import Array
from diagnostics.reading.table import Table
from diagnostics.tasks import compute_squared_loss
from diagnostics.weighting import compute_weighted_mean, compute_weighted_variance

# Both are judgements.
_MIN_SHARED_COLUMN_FRACTION = 0.25  # a file with fewer of the audited columns is an unrelated table
_NEGLIGIBLE_LOSS_FRACTION = 0.01  # of the baseline's loss; even several times this loss is harmless


@dataclass(frozen=True, eq=False)
class PredictionDrift:
    """The distribution of the predictions on the reference rows and on the current rows."""

    shares: pd.DataFrame  # cell, then, now
    psi: float
    p_value: float
    mean: EstimatePair
    flagged: EstimatePair | None  # the flagged rate, with the reference rate that the Threshold page shows
    flagged_by_folds: EstimatePair | None  # the same, with the reference rate from out-of-fold predictions


@dataclass(frozen=True, eq=False)
class RowChanges:
    """The differences between a file of new rows and the audit's reference rows."""

    file_name: str
    row_count: int
    reference_row_count: int
    label: str | None  # the class that is flagged
    is_multiclass: bool
    is_ranking_only: bool
    columns: ColumnChanges
    added_columns: tuple[str, ...]
    seen_row_count: int  # rows that are in the audited table too, and are not scored
    prediction_drift: PredictionDrift | None  # None if there is no row to predict, or the model fails
    failure_message: str
    failure_summary: str  # the cause alone, without a period
    unscored_row_count: int  # rows whose score is missing
    labeled_row_count: int
    outcome_issue: str  # why a score on the new rows may be misleading; empty if there is no issue
    outcomes: OutcomeChanges | None
    notes: tuple[str, ...]
    corrected_row_count: int = 0  # seen rows whose target has changed


def read_new_rows(context: AnalysisContext, new_rows: NewRows, include_outcomes: bool = True) -> Table:
    """Read `new_rows`, parsing the columns that the comparison uses as the audited table's were parsed.

    If `include_outcomes` is True, those include the target, the time column and the columns of row filters.
    """
    reference_table, settings = context.dataset.table, context.settings
    required_columns = context.get_model().required_columns
    identifier_columns = list_identifier_columns(context.dataset.unusable_columns)
    used_columns = {
        *list_compared_columns(context),
        *required_columns,
        *identifier_columns,
        *get_weighting_columns(settings).values(),
        settings.group,
    }
    if include_outcomes:
        used_columns |= {settings.target, find_time_column(context), *dict(settings.drop_rows)}
    # The format of a numeric identifier may have changed, so it is parsed as a number only if the model needs it.
    unused_identifiers = set(identifier_columns) - set(required_columns)
    used_columns -= {name for name in unused_identifiers if reference_table.get_column(name).kind == ColumnKind.NUMBER}
    parsed_columns = [name for name in reference_table.column_names if name in used_columns]
    return read_with_reference(reference_table, new_rows, parsed_columns)


def build_current_rows(context: AnalysisContext, table: Table, row_indices: Array | None = None) -> CurrentRows:
    """Build the model inputs and group ids of `table`, or of its `row_indices`, and list how its schema differs.

    The result has no targets. Columns that `table` lacks are added with missing values.
    """
    dataset, settings = context.dataset, context.settings
    inputs, compared_columns = build_new_input_rows(table, settings), list_compared_columns(context)
    inputs = inputs if row_indices is None else inputs.select_rows(row_indices)
    missing_columns = tuple(
        name for name in (*compared_columns, *context.get_model().required_columns) if name not in table.column_names
    )
    shared_columns = [name for name in compared_columns if name not in missing_columns]
    unit_descriptions = {
        name: describe_unit_mismatch(dataset.table.get_column(name), table.get_column(name)) for name in shared_columns
    }
    duplicate_ids = label_group_ids = None
    if len(shared_columns) > 1 and has_duplicate_rows(inputs.typed[shared_columns]):
        duplicate_ids = factorize_rows(inputs.typed[shared_columns])
    if settings.group in table.column_names:
        label_group_ids = assign_group_ids(extract_label_stems(inputs.typed[settings.group], settings.group_stem))
    group_ids = merge_groupings(duplicate_ids, label_group_ids)
    return CurrentRows(
        inputs=_add_missing_columns(inputs, dataset.get_input_rows(dataset.train[:0]), missing_columns),
        group_ids=np.arange(len(inputs.typed)) if group_ids is None else group_ids,
        missing_columns=missing_columns,
        added_columns=tuple(name for name in table.column_names if name not in dataset.table.column_names),
        unit_mismatches={name: description for name, description in unit_descriptions.items() if description},
        weighting_columns=list_usable_weighting_columns(settings, inputs.typed),
    )


def _add_missing_columns(inputs: InputRows, template: InputRows, missing_columns: tuple[str, ...]) -> InputRows:
    """Return `inputs` with `missing_columns` added as all-missing columns, typed as in the empty `template`."""

    def add_columns(frame: pd.DataFrame, template_frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(**{name: template_frame[name].reindex(frame.index) for name in missing_columns})

    has_raw = inputs.raw is not None and template.raw is not None
    return replace(
        inputs,
        typed=add_columns(inputs.typed, template.typed),
        raw=add_columns(inputs.raw, template.raw) if has_raw else None,
    )


def compute_row_changes(
    context: AnalysisContext, new_rows: NewRows, rule: ThresholdRule, interval_level: float, is_test_open: bool
) -> RowChanges:
    """Compare `new_rows` with the audit: column shifts, prediction drift and, if they are labeled, the score.

    Rows that the audited table also has are excluded. If almost all rows are such, only data issues are reported.
    """
    table, held_out = read_new_rows(context, new_rows), context.get_result(compute_held_out_predictions)
    class_index = held_out.get_rule_class_index(rule)
    validate_shared_columns(context, table)
    if not len(kept_indices := np.flatnonzero(~build_dropped_row_mask(table.frame, context.settings))):
        raise InputError(
            f"The audit's settings leave out every row of {quote_name(table.name)}. "
            "Choose another file, or change drop_rows."
        )
    dropped_row_count = len(table.frame) - len(kept_indices)
    kept_frame = build_new_input_rows(table, context.settings).typed.iloc[kept_indices]
    validate_required_weighting(context, table, kept_frame)
    weighting_columns = list_usable_weighting_columns(context.settings, kept_frame)
    has_weight = (kept_frame[list(weighting_columns)] > 0).all(axis=1).to_numpy(bool)
    kept_indices = kept_indices[has_weight]
    if not len(kept_indices):
        raise InputError(
            f"Every row of {quote_name(table.name)} has 0 in one of {format_names(weighting_columns)}. "
            "Give the rows positive values."
        )
    seen_rows = _find_audited_rows(context, kept_frame[has_weight], is_test_open)
    is_mostly_seen = (~seen_rows.is_seen).sum() < MIN_LABELED_ROW_COUNT and seen_rows.is_seen.any()
    compared_indices = kept_indices if is_mostly_seen else kept_indices[~seen_rows.is_seen]
    current_rows = build_current_rows(context, table, compared_indices)
    frame = current_rows.inputs.typed
    y_true = _encode_targets(context, frame)
    current_rows = replace(current_rows, y_true=y_true, weighting_columns=weighting_columns)
    reference_indices = select_reference_rows(context, rule, current_rows)
    matched_indices = seen_rows.matched_indices[~seen_rows.is_seen]
    current, failure = (None, None) if is_mostly_seen else _predict_current_rows(context, current_rows, matched_indices)
    outcome_issue = "" if is_mostly_seen else describe_outcome_issue(context, frame, y_true)
    can_be_scored = not outcome_issue or has_mostly_known_labels(context, frame, y_true)
    labeled = _select_labeled_predictions(current) if can_be_scored else None
    reference = _select_held_out_predictions(context, reference_indices)
    current_rows = replace(
        current_rows,
        y_true=y_true if can_be_scored else None,
        relative_losses=_compute_relative_losses(reference, labeled, current_rows),
    )
    column_changes = compute_column_changes(context, current_rows, class_index, reference_indices)
    outcome_changes = None
    if labeled:
        repaired = _predict_repaired_rows(context, current_rows, matched_indices, column_changes)
        outcome_changes = compute_outcome_changes(
            context, held_out, reference, labeled, frame, rule, interval_level, column_changes, repaired
        )
    drift = _compute_prediction_drift(context, reference_indices, current_rows, current, rule) if current else None
    return RowChanges(
        file_name=new_rows.name,
        row_count=len(kept_indices),
        reference_row_count=len(reference_indices),
        label=None if class_index is None else held_out.classes[class_index],
        is_multiclass=len(held_out.classes) > 2,
        is_ranking_only=context.dataset.is_ranking_only,
        columns=column_changes.filter_data_issues() if is_mostly_seen else column_changes,
        added_columns=current_rows.added_columns,
        seen_row_count=int(seen_rows.is_seen.sum()),
        prediction_drift=drift,
        failure_message=str(failure) if failure else "",
        failure_summary=failure.summary if failure else "",
        unscored_row_count=0 if current is None else len(current_rows.group_ids) - len(current.rows),
        labeled_row_count=0 if y_true is None else int((~np.isnan(y_true)).sum()),
        outcome_issue=outcome_issue,
        outcomes=outcome_changes,
        notes=(
            *table.reading.notes,
            *list_weighting_notes(context.settings, kept_frame),
            *_build_exclusion_notes(dropped_row_count, seen_rows),
            *_build_label_notes(context, frame, y_true if labeled else None, len(reference_indices)),
            *(_build_shared_identifier_notes(context, frame, matched_indices) if current else ()),
        ),
        corrected_row_count=seen_rows.corrected_row_count,
    )


def _predict_repaired_rows(
    context: AnalysisContext, current_rows: CurrentRows, matched_indices: Array, column_changes: ColumnChanges
) -> Predictions | None:
    """Predict the labeled rows with the harmful changes repaired.

    Return None if there is no such repair, or if the repairs were confirmed by the surrogate model.
    """
    if not (repairs := column_changes.harmful_repairs) or column_changes.is_measured_by_surrogate:
        return None
    inputs = apply_repairs(current_rows.inputs, context.dataset.get_input_rows(context.dataset.train), repairs)
    predictions, _ = _predict_current_rows(context, replace(current_rows, inputs=inputs), matched_indices)
    return _select_labeled_predictions(predictions)


def _select_labeled_predictions(predictions: Predictions | None) -> Predictions | None:
    """Return the rows of `predictions` that have a target, or None if they are too few or their target is constant."""
    labeled = predictions and _filter_predictions(predictions, predictions.rows["known"].to_numpy())
    return labeled if labeled and len(labeled.rows) >= MIN_LABELED_ROW_COUNT and np.ptp(labeled.y_true) > 0 else None


def _compute_relative_losses(
    reference: Predictions, labeled: Predictions | None, current_rows: CurrentRows
) -> Array | None:
    """Return each current row's squared loss divided by the mean reference loss, with NaN for unlabeled rows.

    Return None if there are no labels, if the output is a ranking score, or if the reference loss is negligible.
    """
    if not labeled or labeled.ranking:
        return None
    reference_losses, current_losses = (
        compute_squared_loss(predictions.task, predictions.y_true, predictions.y_pred)
        for predictions in (reference, labeled)
    )
    losses = pd.Series(current_losses, labeled.rows["row"]).reindex(current_rows.inputs.typed.index)
    target_outputs = reference.task.to_target_outputs(reference.y_true)
    baseline_loss = sum(compute_weighted_variance(output, reference.weights) for output in target_outputs.T)
    reference_loss = compute_weighted_mean(reference_losses, reference.weights)
    return np.asarray(losses / reference_loss) if reference_loss > _NEGLIGIBLE_LOSS_FRACTION * baseline_loss else None


def _select_held_out_predictions(context: AnalysisContext, row_indices: Array) -> Predictions:
    """Return the held-out predictions of the training rows at positions `row_indices`."""
    held_out = context.get_result(compute_held_out_predictions)
    return _filter_predictions(held_out, held_out.rows["row"].isin(context.dataset.train.index[row_indices]).to_numpy())


def validate_shared_columns(context: AnalysisContext, table: Table) -> None:
    """Raise InputError if `table` has too few of the audited columns to be a later version of the same data.

    Unrelated tables can share a name such as "price". A table with the model's score columns needs no features.
    """
    required_columns = context.get_model().required_columns
    expected_columns = list(dict.fromkeys([*list_compared_columns(context), *required_columns]))
    missing_columns = [name for name in expected_columns if name not in table.column_names]
    shared_count = len(expected_columns) - len(missing_columns)
    has_score_columns = context.dataset.score_columns and set(required_columns).isdisjoint(missing_columns)
    if shared_count < _MIN_SHARED_COLUMN_FRACTION * len(expected_columns) and not has_score_columns:
        shared_text = f"only {shared_count}" if shared_count else "none"
        raise InputError(
            f"{quote_name(table.name)} has {shared_text} of the audited columns, "
            f"and lacks {format_names(missing_columns, 2)}. Choose a later file of the same table."
        )


def _encode_targets(context: AnalysisContext, frame: pd.DataFrame) -> Array | None:
    """Encode the targets of `frame` as floats, or rates, with NaN if missing or unknown. None if no row has one."""
    if context.settings.target not in frame:
        return None
    dataset = context.dataset
    is_known, codes = encode_new_targets(
        frame[context.settings.target], dataset.classes, context.settings, dataset.table
    )
    y_true = np.full(len(frame), np.nan)
    y_true[is_known] = codes
    return convert_to_rates(y_true, frame, context.settings) if is_known.any() else None


def select_reference_rows(context: AnalysisContext, rule: ThresholdRule, current_rows: CurrentRows) -> Array:
    """Return the indices of the training rows to compare new rows with.

    They are subsampled to `rule.positive_share`, the class balance in deployment, unless the balance of the targets
    in `current_rows` is closer to that of the training rows.
    """
    y, positive_fraction = context.matrix.y, rule.positive_share
    if positive_fraction is None or not context.task.is_classification:
        return np.arange(len(y))
    is_positive = y == context.get_result(compute_held_out_predictions).get_flagged_class_index(rule.label)
    reference_weights, current_fraction = current_rows.extract_weights(context.dataset.train), positive_fraction
    if (y_true := current_rows.y_true) is not None:
        current = ColumnSample(pd.Series(y_true), current_rows.weights).drop_missing()
        current_fraction = current.compute_mean(current.values == y[is_positive][0])
    reference_fraction = compute_weighted_mean(is_positive, reference_weights)
    if abs(current_fraction - reference_fraction) < abs(current_fraction - positive_fraction):
        return np.arange(len(y))
    fractions = np.array([1 - positive_fraction, positive_fraction])
    return subsample_to_class_fractions(is_positive.astype(int), reference_weights, fractions, context.settings.seed)


def _find_audited_rows(context: AnalysisContext, current_frame: pd.DataFrame, is_test_open: bool) -> SeenRows:
    """Find the rows of `current_frame` that are in the audited table, or in a test file that is still locked."""
    dataset = context.dataset
    audited_rows = (
        dataset.train if is_test_open and dataset.table.test_file else pd.concat([dataset.train, dataset.test])
    )
    non_empty_columns = set(current_frame.columns[current_frame.notna().any()])
    input_columns = list_compared_columns(context) or context.get_model().required_columns
    features = [name for name in input_columns if name in non_empty_columns]
    target = context.settings.target if context.settings.target in non_empty_columns else None
    identifier_columns = [name for name in list_identifier_columns(dataset.unusable_columns) if name in current_frame]
    return find_seen_rows(audited_rows, current_frame, features, target, identifier_columns)


def _predict_current_rows(
    context: AnalysisContext, current_rows: CurrentRows, matched_indices: Array
) -> tuple[Predictions | None, InputError | None]:
    """Predict `current_rows`. Return (predictions, None), or (None, the error) if no row can be predicted.

    Rows with a missing score are dropped. The "known" column of the predictions' rows marks those that have a target.
    """
    model, y_true = context.get_model(), current_rows.y_true
    missing_columns = [name for name in model.required_columns if name in current_rows.missing_columns]
    if context.dataset.score_columns and missing_columns:
        return None, InputError.from_summary(f"The new rows lack the model's scores, {quote_name(missing_columns[0])}")
    try:
        y_pred = model.predict_by_fold(current_rows.inputs, _assign_prediction_folds(context, matched_indices))
    except MissingEstimatorError:
        raise
    except InputError as error:
        return None, error
    targets = np.full(len(y_pred), np.nan) if y_true is None else y_true
    filled_targets = np.nan_to_num(targets).astype(context.matrix.y.dtype)
    unusable_columns = set(get_weighting_columns(context.settings).values()) - set(current_rows.weighting_columns)
    frame = current_rows.inputs.typed.assign(**dict.fromkeys(unusable_columns, 1.0))
    predictions = build_holdout_predictions(context, frame, filled_targets, current_rows.group_ids, y_pred)
    predictions = replace(predictions, rows=predictions.rows.assign(known=~np.isnan(targets)))
    predictions = _filter_predictions(predictions, ~np.isnan(y_pred.sum(axis=1)))
    if not len(predictions.rows):
        return None, InputError.from_summary("The model's scores are missing in every new row")
    return predictions, None


def _assign_prediction_folds(context: AnalysisContext, matched_indices: Array) -> Array:
    """Return the fold to predict each current row with: the one that held out its matched training row, or ALL_ROWS.

    The model fitted on all rows has memorized a matched row's earlier target.
    """
    row_fold_indices = context.matrix.compute_row_fold_indices()
    was_trained_on = (matched_indices != NO_MATCH) & (matched_indices < len(row_fold_indices))
    return np.where(was_trained_on, row_fold_indices.take(matched_indices, mode="clip"), ALL_ROWS)


def _filter_predictions(predictions: Predictions, row_mask: Array) -> Predictions:
    """Return the rows of `predictions` that `row_mask` selects."""
    return replace(
        predictions,
        rows=predictions.rows[row_mask].reset_index(drop=True),
        outputs=predictions.outputs[row_mask].reset_index(drop=True),
    )


def _compute_prediction_drift(
    context: AnalysisContext,
    reference_indices: Array,
    current_rows: CurrentRows,
    current: Predictions,
    rule: ThresholdRule,
) -> PredictionDrift:
    """Compare the distribution, mean and flagged rate of the `current` predictions with the reference rows'.

    The reference distribution uses out-of-fold predictions. OOB predictions average only a third of the trees, so their
    variance is higher.
    """
    dataset, held_out = context.dataset, context.get_result(compute_held_out_predictions)
    out_of_fold = context.start_cv().result().predictions
    indices = reference_indices[~np.isnan(out_of_fold[reference_indices, 0])]
    reference = build_holdout_predictions(
        context,
        dataset.train.iloc[indices],
        context.matrix.y[indices],
        dataset.group_ids[indices],
        out_of_fold[indices],
    )
    reference = _weight_like_current_rows(context, reference, current_rows)
    class_index = held_out.get_rule_class_index(rule)
    reference_scores = held_out.score_sign * to_scalar_outcomes(reference, class_index)[1]
    current_scores = held_out.score_sign * to_scalar_outcomes(current, class_index)[1]
    bins = bin_column(
        ColumnSample(pd.Series(reference_scores), reference.weights),
        ColumnSample(pd.Series(current_scores), current.weights),
        PROBABILITY_UNIT if held_out.classes and not held_out.ranking else None,
    )
    flagged = flagged_by_folds = None
    if held_out.classes and (point := choose_threshold(held_out, rule).cut):
        held_out_reference = _weight_like_current_rows(
            context, _select_held_out_predictions(context, reference_indices), current_rows
        )
        held_out_rate, out_of_fold_rate, current_rate = (
            _estimate_flagged_rate(predictions, rule, point) for predictions in (held_out_reference, reference, current)
        )
        flagged = EstimatePair(held_out_rate, current_rate)
        flagged_by_folds = EstimatePair(out_of_fold_rate, current_rate)
    means = EstimatePair(
        estimate_mean(reference_scores, reference.group_ids, reference.weights),
        estimate_mean(current_scores, current.group_ids, current.weights),
    )
    ratios = compute_effective_sample_ratio(reference.group_ids), compute_effective_sample_ratio(current.group_ids)
    p_value = compute_g_test_p_value(bins.counts, ratios)
    return PredictionDrift(bins.to_frame(), bins.psi, p_value, means, flagged, flagged_by_folds)


def _weight_like_current_rows(
    context: AnalysisContext, reference: Predictions, current_rows: CurrentRows
) -> Predictions:
    """Return `reference`, predictions of training rows, weighted by only the columns that `current_rows` have."""
    if reference.weights is None:
        return reference
    weights = current_rows.extract_weights(context.dataset.train.loc[reference.rows["row"]])
    return replace(reference, rows=reference.rows.assign(weight=1.0 if weights is None else weights))


def _estimate_flagged_rate(predictions: Predictions, rule: ThresholdRule, point: OperatingPoint) -> Estimate:
    """Return the fraction of `predictions` that is flagged at the operating point `point`, with its 95% interval."""
    is_flagged = flag_rows(predictions, rule, point, predictions.y_pred)
    return estimate_weighted_rate(is_flagged, predictions.group_ids, predictions.weights)


def _build_exclusion_notes(dropped_row_count: int, seen_rows: SeenRows) -> list[str]:
    """Build notes on the rows that the settings drop, the rows already audited, and matched rows with new targets."""
    notes = []
    if dropped_row_count:
        notes.append(f"Left out {format_count(dropped_row_count, 'row')}, as the audit's settings do.")
    if seen_row_count := int(seen_rows.is_seen.sum()):
        note = f"Left out {format_count(seen_row_count, 'row')} that the audited table has too"
        if seen_rows.corrected_row_count:
            note += f", though {format_count(seen_rows.corrected_row_count, 'has', 'have')} another outcome now"
        notes.append(f"{note}.")
    if matched_row_count := int((seen_rows.matched_indices != NO_MATCH).sum()):
        notes.append(
            f"{format_count(matched_row_count, 'row is', 'rows are')} in the audited table too, "
            "but with fresh outcomes. Each is predicted by a refit that has not seen it."
        )
    return notes


def _build_label_notes(
    context: AnalysisContext, frame: pd.DataFrame, y_true: Array | None, reference_row_count: int
) -> list[str]:
    """Build notes on new rows that have no known label, and on reference rows subsampled to another class balance."""
    notes = []
    if y_true is not None and (unlabeled_row_count := int(np.isnan(y_true).sum())):
        labels = list_unknown_labels(frame[context.settings.target], ~np.isnan(y_true))
        examples = f", such as {format_names(labels, 3)}" if labels else ""
        notes.append(
            f"The score leaves out {format_count(unlabeled_row_count, 'row')} "
            f"with no outcome that the audit knows{examples}."
        )
    if reference_row_count < len(context.dataset.train):
        notes.append("The audited rows are thinned to the share of positives in use.")
    return notes


def _build_shared_identifier_notes(
    context: AnalysisContext, current_frame: pd.DataFrame, matched_indices: Array
) -> list[str]:
    """Build a note for each identifier column in which new rows share values with training rows, a source of leakage.

    Matched rows are not counted, since each is predicted by a fold that was not trained on it.
    """
    dataset, notes = context.dataset, []
    for name in list_identifier_columns(dataset.unusable_columns):
        if name not in current_frame or dataset.score_columns:
            continue
        is_in_train = current_frame[name].astype(object).isin(dataset.train[name].astype(object))
        is_shared = is_in_train & (matched_indices == NO_MATCH)
        if is_shared.any() and is_shared_identifier(dataset.train, current_frame, name, dataset.feature_names):
            notes.append(
                f"{format_percent(is_shared.mean())} of the scored rows share their {quote_name(name)} "
                "with a training row, which can inflate their score."
            )
    return notes
