"""Shifts of every column between the training rows and other rows, ranked by their effect on the model."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.changes.effects import ShiftEffect, measure_shift_effects
from diagnostics.analyses.changes.repair_trials import run_repair_trials
from diagnostics.analyses.changes.repairs import Repair
from diagnostics.analyses.changes.shifts import DATA_ISSUE_KINDS, ColumnShift, ShiftKind, bin_column
from diagnostics.analyses.changes.subpopulation import describe_subpopulation, is_subpopulation_confirmed_by_losses
from diagnostics.analyses.changes.table_shifts import CurrentRows, detect_column_shifts
from diagnostics.analyses.context import AnalysisContext
from diagnostics.data.encoding import format_value
from diagnostics.data.weights import get_weighting_columns
from diagnostics.formatting import quote_name
from diagnostics.metrics import Array
from diagnostics.models.model import Capability
from diagnostics.weighting import Weights, select_weights

# The criteria of a shift that the class balance explains. All are judgements.
_MAX_RESAMPLED_FRACTION = 0.9  # if resampling keeps more reference rows, the class balance has barely changed
_MIN_RESAMPLED_ROW_COUNT = 100
_MIN_PSI_REDUCTION = 4  # the factor by which resampling must reduce the PSI
_PSI_NOISE_FACTOR = 20  # without a shift, PSI / (1/n + 1/m) is about chi-squared; near its 98th percentile for 10 bins


@dataclass(frozen=True, eq=False)
class ColumnChange:
    """One column's shift, and its effect on the model."""

    name: str
    kind: ShiftKind
    description: str  # a phrase that follows the column name
    psi: float
    bin_fractions: pd.DataFrame  # cell, then, now
    effect: ShiftEffect | None = None  # None if it is unchanged or follows the calendar, or the model ignores it
    failure_message: str = ""  # the model's error, if it rejects the current values
    is_explained_by_base_rate: bool = False  # True if the distribution within each class is unchanged
    repair: Repair | None = None  # confirmed by predicting the repaired rows
    # Measured on the current rows. Under a time split `effect` can miss it, as the folds' models saw fewer seasons.
    does_repair_move_predictions: bool = False

    @property
    def has_changed(self) -> bool:
        return self.kind != ShiftKind.UNCHANGED

    @property
    def is_data_issue(self) -> bool:
        """Whether the shift indicates a data quality issue, as opposed to a change in the population."""
        return self.kind in DATA_ISSUE_KINDS

    @property
    def is_harmful(self) -> bool:
        """Whether the shift makes the model fail, or noticeably affects the predictions."""
        if self.failure_message or (self.is_data_issue and self.does_repair_move_predictions):
            return True
        if not self.effect or self.is_explained_by_base_rate:
            return False
        return self.effect.is_noticeable or (self.is_data_issue and self.effect.has_row_level_impact)

    def __str__(self) -> str:
        return f"{quote_name(self.name)} {self.description}"


@dataclass(frozen=True, eq=False)
class ColumnChanges:
    """The change of every compared column, and the effect of all shifts applied together."""

    columns: tuple[ColumnChange, ...]  # the most harmful first
    combined_effect: ShiftEffect | None
    is_measured_by_surrogate: bool

    @property
    def harmful(self) -> list[ColumnChange]:
        return [change for change in self.columns if change.is_harmful]

    @property
    def has_harmful_data_issue(self) -> bool:
        return any(change.is_data_issue for change in self.harmful)

    @property
    def harmful_repairs(self) -> dict[str, Repair]:
        """The confirmed repairs of the harmful changes, by column name."""
        return {change.name: change.repair for change in self.harmful if change.repair}

    @property
    def primary_change(self) -> ColumnChange | None:
        """The change to report first, or None if none is harmful.

        It is the most harmful change, except that a subpopulation takes precedence if that is not a data issue.
        """
        if not (harmful := self.harmful) or harmful[0].is_data_issue:
            return next(iter(harmful), None)
        return next((change for change in self.columns if change.kind == ShiftKind.SUBPOPULATION), harmful[0])

    def filter_data_issues(self) -> ColumnChanges:
        """Return a copy in which every shift that is not a data issue is marked as unchanged.

        This is for rows that were already audited: they can be corrupted, but cannot be another population.
        """
        columns = (
            change if change.is_data_issue else replace(change, kind=ShiftKind.UNCHANGED, effect=None)
            for change in self.columns
        )
        return replace(self, columns=tuple(sorted(columns, key=_get_harm_sort_key)))

    def compute_effect_fraction(self, change: ColumnChange) -> float:
        """Return the mean prediction change due to `change`, as a fraction of the sum over all columns."""
        total = sum(column.effect.mean_prediction_change for column in self.columns if column.effect)
        return change.effect.mean_prediction_change / total if change.effect and total else 0.0


def compute_column_changes(
    context: AnalysisContext, current_rows: CurrentRows, class_index: int | None, reference_indices: Array | None = None
) -> ColumnChanges:
    """Detect each column's shift, try its repairs, measure its effect on the model, and sort the columns by harm.

    `reference_indices` selects the training rows to compare with (by default all), and `class_index` the class whose
    mean prediction is tracked. The surrogate model is used if the audited one cannot predict modified rows.
    """
    reference_indices = np.arange(len(context.matrix.y)) if reference_indices is None else reference_indices
    current_rows = current_rows.drop_weightless_rows()
    shifts = detect_column_shifts(context, reference_indices, current_rows)
    can_predict = (
        context.has_capability(Capability.REFIT)
        and not context.is_estimator_missing
        and (current_rows.inputs.raw is not None or not context.user_estimator)
    )
    model_context = context if can_predict else context.surrogate_context
    # Precomputed scores already exist, so a column that is missing from their file has not affected them.
    ignored_columns = current_rows.missing_columns if context.dataset.score_columns else ()
    model_columns = set(model_context.get_model().feature_columns) - set(ignored_columns)
    proposals = {name: shift.repairs for name, shift in shifts.items() if shift.repairs and name in model_columns}
    trials = (
        run_repair_trials(model_context, reference_indices, current_rows, proposals, class_index) if proposals else {}
    )
    repairs = {name: trial.repair for name, trial in trials.items() if trial.repair}
    shifts |= {name: shifts[name].apply_diagnosis(repair) for name, repair in repairs.items()}
    changed_shifts = {
        name: shift for name, shift in shifts.items() if shift.kind != ShiftKind.UNCHANGED and not shift.is_calendar
    }
    model_shifts = {name: shift for name, shift in changed_shifts.items() if name in model_columns}
    effects = (
        measure_shift_effects(model_context, reference_indices, current_rows.inputs, model_shifts, class_index)
        if model_shifts
        else {}
    )
    shifted_columns = [name for name, shift in changed_shifts.items() if shift.kind == ShiftKind.SHIFTED]
    base_rate_columns = _find_shifts_explained_by_base_rate(context, reference_indices, current_rows, shifted_columns)
    changes = []
    for name, shift in shifts.items():
        effect = effects.get(name)
        if shift.kind == ShiftKind.CONSTANT_COLUMN and isinstance(effect, ShiftEffect):
            shift = _reclassify_constant_column(context, name, current_rows, shift, effect)
        change = ColumnChange(
            name,
            shift.kind,
            shift.description,
            shift.bins.psi,
            shift.bins.to_frame(),
            effect=None if isinstance(effect, str) else effect,
            failure_message=effect if isinstance(effect, str) else "",
            is_explained_by_base_rate=name in base_rate_columns,
            repair=repairs.get(name),
            does_repair_move_predictions=name in trials and trials[name].moves_predictions,
        )
        changes.append(change)
    combined_effect = effects.get(None)
    return ColumnChanges(
        tuple(sorted(changes, key=_get_harm_sort_key)),
        combined_effect if isinstance(combined_effect, ShiftEffect) else None,
        model_context is not context and bool(model_shifts),
    )


def _reclassify_constant_column(
    context: AnalysisContext, column_name: str, current_rows: CurrentRows, shift: ColumnShift, effect: ShiftEffect
) -> ColumnShift:
    """Reclassify a CONSTANT_COLUMN shift as SUBPOPULATION if the model's losses support that; otherwise return it.

    If the column had been overwritten with a constant, the losses would rise by `effect.error_ratio`.
    """
    values = current_rows.inputs.typed[column_name].dropna().unique()
    reference, _ = current_rows.build_samples(context.dataset.train, column_name)
    reference_fraction = reference.compute_mean(reference.values.isin(values))
    if len(values) > 1 or not reference_fraction:
        return shift
    if not is_subpopulation_confirmed_by_losses(effect.error_ratio, current_rows.relative_losses, current_rows.weights):
        return shift
    label = format_value(values[0], context.dataset.get_column_unit(column_name))
    description = describe_subpopulation(label, reference_fraction, "the outcomes")
    return replace(shift, kind=ShiftKind.SUBPOPULATION, description=description)


def _get_harm_sort_key(change: ColumnChange) -> tuple[bool, bool, bool, bool, float, float]:
    """Return a key that sorts model failures first, then harmful data issues and shifts; then by effect and PSI."""
    return (
        not change.failure_message,
        not change.is_harmful,
        not (change.is_harmful and change.is_data_issue),
        not change.has_changed,
        -change.effect.mean_prediction_change if change.effect else 0,
        -change.psi,
    )


def _find_shifts_explained_by_base_rate(
    context: AnalysisContext, reference_indices: Array, current_rows: CurrentRows, shifted_columns: list[str]
) -> set[str]:
    """Return the `shifted_columns` whose shift disappears when the reference rows get the current class balance."""
    if not (shifted_columns and context.task.is_classification) or current_rows.y_true is None:
        return set()
    is_labeled = ~np.isnan(current_rows.y_true)
    class_totals = np.bincount(
        current_rows.y_true[is_labeled].astype(int),
        select_weights(current_rows.weights, is_labeled),
        context.task.class_count,
    )
    y, weights = context.matrix.y[reference_indices], context.matrix.get_weights(reference_indices)
    kept_indices = subsample_to_class_fractions(y, weights, class_totals / class_totals.sum(), context.settings.seed)
    if not _MIN_RESAMPLED_ROW_COUNT <= len(kept_indices) <= _MAX_RESAMPLED_FRACTION * len(reference_indices):
        return set()
    reference_frame = context.dataset.train.iloc[reference_indices]
    resampled_frame = reference_frame.iloc[kept_indices]

    def is_explained(name: str) -> bool:
        bins = bin_column(*current_rows.build_samples(reference_frame, name))
        resampled_bins = bin_column(*current_rows.build_samples(resampled_frame, name))
        critical_psi = _PSI_NOISE_FACTOR * (1 / resampled_bins.counts.sum(axis=1)).sum()
        return bool(resampled_bins.psi < max(critical_psi, bins.psi / _MIN_PSI_REDUCTION))

    return set(filter(is_explained, shifted_columns))


def subsample_to_class_fractions(y: Array, weights: Weights, class_fractions: Array, seed: int) -> Array:
    """Return the indices of the largest random subsample of `y` whose expected class balance is `class_fractions`."""
    class_totals = np.bincount(y, weights, len(class_fractions))
    # An absent class counts as one row.
    observed_fractions = np.where(class_totals > 0, class_totals / class_totals.sum(), 1 / len(y))
    class_weights = class_fractions / observed_fractions
    keep_probabilities = class_weights / class_weights.max()
    return np.flatnonzero(np.random.default_rng(seed).random(len(y)) < keep_probabilities[y])


def _build_test_set_rows(context: AnalysisContext) -> CurrentRows:
    """Wrap the audit's test set as CurrentRows, for comparison with the training rows."""
    dataset = context.dataset
    missing_columns = dataset.table.test_file.missing_columns if dataset.table.test_file else ()
    return CurrentRows(
        dataset.get_input_rows(dataset.test),
        dataset.test_group_ids,
        dataset.test_y.astype(float),
        missing_columns,
        weighting_columns=tuple(get_weighting_columns(context.settings).values()),
    )


def compute_test_set_changes(context: AnalysisContext) -> ColumnChanges:
    """Compute the column shifts from the training rows to the test set, and their effects on the model."""
    return compute_column_changes(context, _build_test_set_rows(context), context.positive_class_index)


def find_harmful_test_set_changes(context: AnalysisContext) -> list[ColumnChange]:
    """Return the harmful column shifts from the training rows to the test set.

    Effects are measured only if some column has shifted, so that a reopened audit is not refitted needlessly.
    """
    shifts = detect_column_shifts(context, np.arange(len(context.matrix.y)), _build_test_set_rows(context))
    has_shift = any(shift.kind != ShiftKind.UNCHANGED or shift.repairs for shift in shifts.values())
    return context.get_result(compute_test_set_changes).harmful if has_shift else []
