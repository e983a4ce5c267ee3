"""Classification of every column's shift, using the other columns and the time order as evidence."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from diagnostics.analyses.changes.label_swaps import (
    build_swap_covariates,
    build_swap_repair,
    find_swapped_labels,
    propose_renamings,
)
from diagnostics.analyses.changes.periods import find_time_column
from diagnostics.analyses.changes.samples import ColumnSample
from diagnostics.analyses.changes.shifts import (
    DATA_ISSUE_KINDS,
    ColumnShift,
    ShiftKind,
    bin_column,
    detect_shift,
    is_discrete,
)
from diagnostics.analyses.changes.subpopulation import describe_subpopulation, find_matching_subpopulation
from diagnostics.analyses.changes.units import propose_unit_changes
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.uncertainty import compute_effective_sample_ratio
from diagnostics.data.column_roles import list_identifier_columns
from diagnostics.data.dataset import InputRows
from diagnostics.formatting import format_short_names, quote_name
from diagnostics.metrics import Array
from diagnostics.weighting import Weights

FAMILYWISE_ALPHA = 0.01  # for all the columns together
# The remaining thresholds are judgements.
_YEAR_RANGE = (1900, 2100)  # integers in this range are taken to be years
_MIN_COUNTER_VALUE_COUNT = 4  # distinct reference values
_MAX_CALENDAR_CHANGE_RATIO = 0.1  # value changes between consecutive rows, relative to those in a random order


@dataclass(frozen=True, eq=False)
class CurrentRows:
    """Rows to compare with the training rows: new rows, the test set, or a later audit's training rows."""

    inputs: InputRows  # includes `missing_columns`, filled with missing values
    group_ids: Array
    y_true: Array | None = None  # class indices or regression targets; NaN for unlabeled rows
    missing_columns: tuple[str, ...] = ()
    added_columns: tuple[str, ...] = ()
    relative_losses: Array | None = None  # squared loss over the mean reference loss; NaN for unlabeled rows
    unit_mismatches: dict[str, str] | None = None  # a description for each column whose written unit has changed
    weighting_columns: tuple[str, ...] = ()  # the audit's weight and exposure columns that are valid in these rows

    def extract_weights(self, frame: pd.DataFrame) -> Weights:
        """Return the weights of `frame`, which has reference or current rows, so that both are weighted alike."""
        return frame[list(self.weighting_columns)].to_numpy(float).prod(axis=1) if self.weighting_columns else None

    @cached_property
    def weights(self) -> Weights:
        return self.extract_weights(self.inputs.typed)

    def drop_weightless_rows(self) -> CurrentRows:
        """Return only the rows whose weight is positive."""
        if self.weights is None or self.weights.all():
            return self
        indices = np.flatnonzero(self.weights)
        return replace(
            self,
            inputs=self.inputs.select_rows(indices),
            group_ids=self.group_ids[indices],
            y_true=None if self.y_true is None else self.y_true[indices],
            relative_losses=None if self.relative_losses is None else self.relative_losses[indices],
        )

    def build_samples(self, reference_frame: pd.DataFrame, name: str) -> tuple[ColumnSample, ColumnSample]:
        """Return the weighted values of the column `name` in `reference_frame` and in these rows."""
        reference = ColumnSample(reference_frame[name], self.extract_weights(reference_frame))
        return reference, ColumnSample(self.inputs.typed[name], self.weights)


def list_compared_columns(context: AnalysisContext) -> list[str]:
    """List the audited model's inputs, the built-in models' features and the protected columns.

    Identifiers are omitted, and so is the time column of a built-in model, whose later rows always have new values.
    """
    dataset = context.dataset
    model, settings = context.get_model(), context.settings
    used_columns = {*model.feature_columns, *dataset.feature_names, *settings.protected}
    if not (model.selects_own_inputs and settings.time in model.feature_columns):
        used_columns.discard(settings.time)
    used_columns -= set(list_identifier_columns(dataset.unusable_columns))
    return [name for name in dataset.table.column_names if name in used_columns]


def detect_column_shifts(
    context: AnalysisContext, reference_indices: Array, current_rows: CurrentRows
) -> dict[str, ColumnShift]:
    """Classify the shift of each compared column from the training rows at `reference_indices` to `current_rows`.

    An apparent data issue is reclassified if the calendar or a subpopulation explains it. Each shift has the repairs
    that might undo it.
    """
    columns, reference_frame = list_compared_columns(context), context.dataset.train.iloc[reference_indices]
    if (time_column := context.settings.time) in current_rows.missing_columns and time_column not in columns:
        columns.append(time_column)  # its values are never compared, but the model needs it
    sample_ratios = (
        compute_effective_sample_ratio(context.dataset.group_ids[reference_indices]),
        compute_effective_sample_ratio(current_rows.group_ids),
    )
    # The table reader merges labels that differ in case or spacing. A user's estimator does not.
    model, reference_inputs = context.get_model(), context.dataset.get_input_rows(reference_frame)
    raw_frames = [inputs.raw for inputs in (reference_inputs, current_rows.inputs) if inputs.raw is not None]
    raw_input_columns = model.feature_columns if model.selects_own_inputs and len(raw_frames) == 2 else []
    shifts = {}
    for name in columns:
        reference, current = current_rows.build_samples(reference_frame, name)
        reference = replace(reference, effective_sample_ratio=sample_ratios[0])
        current = replace(current, effective_sample_ratio=sample_ratios[1])
        shift = detect_shift(reference, current, context.dataset.get_column_unit(name), FAMILYWISE_ALPHA / len(columns))
        if name in raw_input_columns and reference_frame[name].dtype == "category":
            raw_reference, raw_current = (
                replace(sample, values=frame[name].astype("category"))
                for frame, sample in zip(raw_frames, (reference, current), strict=True)
            )
            raw_shift = detect_shift(raw_reference, raw_current, None, FAMILYWISE_ALPHA / len(columns))
            shift = raw_shift if raw_shift.kind == ShiftKind.NEW_LABELS else shift
        if _has_followed_calendar(context, name, shift, reference.values, current.values):
            shift = ColumnShift(ShiftKind.SHIFTED, "has moved on with the calendar", shift.bins, is_calendar=True)
        elif shift.has_value_shift:
            repairs = propose_unit_changes(reference, current)
            repairs += propose_renamings(reference, current) if shift.kind == ShiftKind.NEW_LABELS else []
            shift = replace(shift, repairs=tuple(repairs))
        if name in current_rows.missing_columns:
            shift = replace(
                shift, kind=ShiftKind.MISSING_COLUMN, description=_describe_missing_column(current_rows.added_columns)
            )
        elif unit_description := (current_rows.unit_mismatches or {}).get(name):
            shift = replace(
                shift, kind=ShiftKind.RESCALED, description=f"is given {unit_description}", has_value_shift=True
            )
        shifts[name] = shift
    if not shifts:
        return shifts
    subpopulation_shifts = _reclassify_as_subpopulation(reference_frame, current_rows, shifts)
    return subpopulation_shifts or _propose_label_swaps(context, reference_indices, current_rows, shifts, sample_ratios)


def _reclassify_as_subpopulation(
    reference_frame: pd.DataFrame, current_rows: CurrentRows, shifts: dict[str, ColumnShift]
) -> dict[str, ColumnShift] | None:
    """Reclassify `shifts` if the current rows are a subpopulation with one value of a column; otherwise return None.

    That column becomes SUBPOPULATION. A data issue in another column becomes SHIFTED if it is normal for those rows.
    """
    valid_column_bins = [shift.bins for shift in shifts.values() if shift.kind not in DATA_ISSUE_KINDS]
    constant_columns = (
        name
        for name, shift in shifts.items()
        if shift.kind == ShiftKind.CONSTANT_COLUMN and is_discrete(reference_frame[name])
    )
    masks_by_column = {
        name: subpopulation_mask
        for name in constant_columns
        if (subpopulation_mask := find_matching_subpopulation(shifts[name].bins, valid_column_bins)) is not None
    }
    if not masks_by_column:
        return None
    filter_column = min(masks_by_column, key=lambda name: masks_by_column[name].sum())
    subpopulation_mask, bins = masks_by_column[filter_column], shifts[filter_column].bins

    def reclassify_shift(name: str, shift: ColumnShift) -> ColumnShift:
        """Downgrade a data issue to SHIFTED if it disappears when the reference is only the subpopulation."""
        if (
            shift.kind not in DATA_ISSUE_KINDS
            or shift.kind == ShiftKind.MISSING_COLUMN
            or name in (current_rows.unit_mismatches or {})
        ):
            return shift
        reference, current = current_rows.build_samples(reference_frame, name)
        subpopulation = reference.select_rows(subpopulation_mask)
        if detect_shift(subpopulation, current, None, FAMILYWISE_ALPHA / len(shifts)).kind in DATA_ISSUE_KINDS:
            return shift
        return ColumnShift(
            ShiftKind.SHIFTED, f"has shifted along with {quote_name(filter_column)}", shift.bins, shift.has_value_shift
        )

    bin_index = bins.counts[1].argmax()
    description = describe_subpopulation(bins.labels[bin_index], bins.fractions[0, bin_index], "the other columns")
    filter_shift = ColumnShift(ShiftKind.SUBPOPULATION, description, bins, has_value_shift=True)
    return {
        name: filter_shift if name == filter_column else reclassify_shift(name, shift) for name, shift in shifts.items()
    }


def _describe_missing_column(added_columns: tuple[str, ...]) -> str:
    """Describe a missing column, and mention `added_columns`, since it may have been renamed to one of them."""
    if not added_columns:
        return "is absent"
    return f"is absent, while {format_short_names(added_columns, 2)} {'is' if len(added_columns) == 1 else 'are'} new"


def _has_followed_calendar(
    context: AnalysisContext, name: str, shift: ColumnShift, reference: pd.Series, current: pd.Series
) -> bool:
    """Return whether `shift` is that of a date, a counter or a calendar part, whose later rows have new values."""
    if not shift.has_value_shift or shift.kind == ShiftKind.MISSING_VALUES:
        return False
    if reference.dtype.kind == "M":
        # One day's batch follows the audited dates. A single date among them is a constant column.
        is_constant = shift.kind == ShiftKind.CONSTANT_COLUMN
        return bool(current.median() >= reference.max() if is_constant else current.median() > reference.median())
    could_be_calendar = shift.kind in (ShiftKind.CONSTANT_COLUMN, ShiftKind.NEW_LABELS, ShiftKind.OUT_OF_RANGE)
    return _is_continuing_counter(reference, current) or (could_be_calendar and _is_calendar_column(context, name))


def _is_continuing_counter(reference: pd.Series, current: pd.Series) -> bool:
    """Return whether `current` continues an integer sequence from the end of `reference`, as a year or week does.

    This identifies calendar columns in a table that has no time column.
    """
    if reference.dtype.kind not in "if" or not current.min() >= reference.max():
        return False
    values = np.union1d(reference.dropna(), current.dropna()).astype(float)
    are_years = _YEAR_RANGE[0] < values[0] and values[-1] < _YEAR_RANGE[1]
    are_evenly_spaced = (
        reference.nunique() >= _MIN_COUNTER_VALUE_COUNT
        and current.max() > reference.max()
        and np.ptp(np.diff(values)) == 0
    )
    return bool((values % 1 == 0).all() and (are_years or are_evenly_spaced))


def _is_calendar_column(context: AnalysisContext, column_name: str) -> bool:
    """Return whether the column stays constant over long runs of rows in time order, as a month or a year does."""
    if not (time_column := find_time_column(context)):
        return False
    codes = pd.factorize(context.dataset.train.sort_values(time_column)[column_name])[0]
    random_match_rate = np.square(np.bincount(codes + 1) / len(codes)).sum()
    return bool(np.mean(codes[1:] != codes[:-1]) < _MAX_CALENDAR_CHANGE_RATIO * (1 - random_match_rate))


def _propose_label_swaps(
    context: AnalysisContext,
    reference_indices: Array,
    current_rows: CurrentRows,
    shifts: dict[str, ColumnShift],
    sample_ratios: tuple[float, float],
) -> dict[str, ColumnShift]:
    """Return `shifts`, with a repair for each discrete column whose labels appear swapped.

    The evidence is the other columns that have no data issue, and the target if every current row has one.
    """
    valid_columns = [
        name
        for name, shift in shifts.items()
        if shift.kind in (ShiftKind.UNCHANGED, ShiftKind.SHIFTED) and not (shift.repairs or shift.is_calendar)
    ]
    discrete_flags = [is_discrete(context.dataset.train[name]) for name in valid_columns]
    if not any(discrete_flags):
        return shifts
    covariate_bins = [shifts[name].bins for name in valid_columns]
    if current_rows.y_true is not None and not np.isnan(current_rows.y_true).any():
        reference_y = pd.Series(context.matrix.y[reference_indices], dtype=float)
        target_bins = bin_column(
            ColumnSample(reference_y, context.matrix.get_weights(reference_indices)),
            ColumnSample(pd.Series(current_rows.y_true), current_rows.weights),
        )
        covariate_bins.insert(0, target_bins)
        discrete_flags.insert(0, is_discrete(reference_y))
    reference_covariates, current_covariates, source_indices = build_swap_covariates(covariate_bins, discrete_flags)
    swap_shifts = {}
    for column_index, name in enumerate(valid_columns, len(covariate_bins) - len(valid_columns)):
        if not discrete_flags[column_index]:
            continue
        bins, is_other_column = shifts[name].bins, source_indices != column_index
        other_covariates = reference_covariates[:, is_other_column], current_covariates[:, is_other_column]
        if swapped_bins := find_swapped_labels(bins, *other_covariates, sample_ratios):
            samples = current_rows.build_samples(context.dataset.train.iloc[reference_indices], name)
            repair = build_swap_repair(*samples, bins, swapped_bins)
            swap_shifts[name] = replace(shifts[name], swapped_bins=swapped_bins, repairs=(repair,))
    return shifts | swap_shifts
