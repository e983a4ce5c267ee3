"""Detection and classification of a shift in one column between the reference rows and the current rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, xlogy

from diagnostics.analyses.changes.out_of_range import find_out_of_range_values
from diagnostics.analyses.changes.repairs import Repair
from diagnostics.analyses.changes.samples import ColumnSample
from diagnostics.config.enums import StringEnum
from diagnostics.data.encoding import MISSING_LABEL, format_value
from diagnostics.formatting import format_names, format_number, format_percent, quote_name
from diagnostics.metrics import Array
from diagnostics.reading.times import TIME_UNIT
from diagnostics.weighting import Weights, select_weights

PROBABILITY_UNIT = "probability"  # a `unit` value that formats numbers as percentages
_OTHER_LABEL = "(rare or new)"
_THOUSANDS_SEPARATOR_FROM = 10_000  # smaller numbers get no separator, since they may be years
_INTEGER_FORMAT_FROM = 1000  # from here, four significant digits leave no decimals

# The remaining thresholds are judgements.
MAX_DISCRETE_VALUE_COUNT = 12
_MAX_LABEL_COUNT = 20  # less frequent labels share one bin
_MIN_DISTINCT_EDGE_COUNT = 5  # of the nine deciles; with fewer, more bin edges are added
_MIN_SHIFTED_FRACTION = 0.02  # of the rows: the total variation distance below which a shift is ignored
_MIN_MISSING_INCREASE = 0.05  # of the rows, for missing values to take precedence over a shift of the values
_MIN_MEDIAN_SHIFT = 0.05  # of the rows that cross the reference median, for a shift to be described by its medians
_MIN_SHRINK_TO_GROWTH_RATIO = 2  # for a shift to be described by the bin that shrank, not the one that grew
_MIN_DEPARTED_FRACTION = 0.5  # of the rows outside the reference range, for the column as a whole to have left it
# Imputation.
_IMPUTED_GAIN_RATIO_RANGE = (0.6, 1.6)  # the fill value's gain in frequency over the gain expected from imputation
_MIN_GAIN_DOMINANCE = 3  # the fill value's gain over that of any other value
_MIN_MISSING_REDUCTION = 4  # the factor by which the missing fraction must drop
# A constant column.
_MAX_REFERENCE_MODE_FRACTION = 0.93  # above this, a column was already almost constant
_MAX_NON_MODE_FRACTION = 0.02  # of the current rows
_MIN_NON_MODE_REDUCTION = 20  # the factor by which the other values must become rarer
_MIN_MODE_INCREASE = 0.3  # of the rows, over the most frequent reference value, for a continuous column


class ShiftKind(StringEnum):
    """How a column differs between the reference rows and the current rows."""

    MISSING_COLUMN = "gone"
    MISSING_VALUES = "blank"
    IMPUTED_VALUES = "filled"
    CONSTANT_COLUMN = "stuck"
    RESCALED = "rescaled"
    OUT_OF_RANGE = "out of range"
    NEW_LABELS = "new labels"
    SWAPPED_LABELS = "swapped"
    SUBPOPULATION = "narrowed"
    SHIFTED = "shifted"
    UNCHANGED = "unchanged"


DATA_ISSUE_KINDS = (
    ShiftKind.MISSING_COLUMN,
    ShiftKind.MISSING_VALUES,
    ShiftKind.IMPUTED_VALUES,
    ShiftKind.CONSTANT_COLUMN,
    ShiftKind.RESCALED,
    ShiftKind.OUT_OF_RANGE,
    ShiftKind.NEW_LABELS,
    ShiftKind.SWAPPED_LABELS,
)


@dataclass(frozen=True, eq=False)
class BinnedColumn:
    """The bin index of each reference and current row. Bins come from the reference rows; the last is for missing."""

    labels: list[str]
    reference_codes: Array
    current_codes: Array
    reference_weights: Weights = None
    current_weights: Weights = None

    @cached_property
    def counts(self) -> Array:
        """The effective row count of each bin, with shape (2, n_bins): the reference rows, then the current rows."""
        samples = (self.reference_codes, self.reference_weights), (self.current_codes, self.current_weights)
        return np.array([_count_effective_rows(codes, weights, len(self.labels)) for codes, weights in samples])

    @property
    def fractions(self) -> Array:
        """`counts`, normalized so that each of its two rows sums to 1."""
        return np.asarray(self.counts / self.counts.sum(axis=1, keepdims=True).clip(1))

    def select_reference_rows(self, row_mask: Array) -> BinnedColumn:
        """Return the same bins with only the reference rows in `row_mask`."""
        return replace(
            self,
            reference_codes=self.reference_codes[row_mask],
            reference_weights=select_weights(self.reference_weights, row_mask),
        )

    @property
    def psi(self) -> float:
        """The population stability index, with 0.5 added to each count so that an empty bin gives a finite value."""
        counts = self.counts[:, self.counts.any(axis=0)] + 0.5
        reference, current = counts / counts.sum(axis=1, keepdims=True)
        return float(((current - reference) * np.log(current / reference)).sum())

    def to_frame(self) -> pd.DataFrame:
        """Return each non-empty bin's label ("cell"), reference fraction ("then") and current fraction ("now")."""
        reference, current = self.fractions
        table = pd.DataFrame({"cell": self.labels, "then": reference, "now": current})
        return table[self.counts.any(axis=0)].reset_index(drop=True)


def _count_effective_rows(codes: Array, weights: Weights, bin_count: int) -> Array:
    """Return each bin's total weight, scaled so that the totals vary no more than counts of unweighted rows would.

    The divisor is the largest design effect of any bin, which is Rao and Scott's conservative correction. Kish's
    effective size would overstate the precision of the bins that a sampling design undersamples.
    """
    totals = np.bincount(codes, weights, bin_count)
    if weights is None:
        return totals
    is_filled = totals > 0
    return np.asarray(totals / (np.bincount(codes, np.square(weights), bin_count)[is_filled] / totals[is_filled]).max())


def is_discrete(values: pd.Series) -> bool:
    """Return whether `values` is categorical, or is not a date and has at most MAX_DISCRETE_VALUE_COUNT values."""
    return bool(
        values.dtype == "category" or (values.dtype.kind != "M" and values.nunique() <= MAX_DISCRETE_VALUE_COUNT)
    )


def _is_continuous_number(values: pd.Series) -> bool:
    return values.dtype.kind in "if" and not is_discrete(values)


def bin_column(reference_sample: ColumnSample, current_sample: ColumnSample, unit: str | None = None) -> BinnedColumn:
    """Assign both samples to bins defined by the reference: its most frequent values if discrete, or else its deciles.

    `unit` affects only the formatting of the bin labels.
    """
    reference, current = reference_sample.values, current_sample.values
    if is_discrete(reference):
        frequencies = reference_sample.compute_frequencies()
        frequent_values = pd.Index(frequencies.index[:_MAX_LABEL_COUNT].sort_values().tolist(), dtype=object)
        bin_indices = [
            frequent_values.get_indexer(values.astype(object)) % (len(frequent_values) + 1)
            for values in (reference, current)
        ]
        if unit == PROBABILITY_UNIT:
            labels = _format_probabilities(frequent_values)
        else:
            labels = [format_value(label, unit) for label in frequent_values]
        other_values = current[bin_indices[1] == len(frequent_values)].dropna().unique()
        has_one_other = len(other_values) == 1 and len(frequent_values) < _MAX_LABEL_COUNT and unit != PROBABILITY_UNIT
        labels.append(format_value(other_values[0], unit) if has_one_other else _OTHER_LABEL)
    else:
        edges = _compute_bin_edges(reference_sample.drop_missing())
        edge_labels = _format_bin_edges(edges, unit)
        has_lower_values = any((values < edges[0]).any() for values in (reference, current))
        first_label = f"up to {edge_labels[0]}" if has_lower_values else edge_labels[0]
        labels = [first_label, *(f"{low} to {high}" for low, high in pairwise(edge_labels)), f"over {edge_labels[-1]}"]
        bin_indices = [edges.searchsorted(values.fillna(edges[0])) for values in (reference, current)]
    reference_codes, current_codes = (
        np.where(values.isna(), len(labels), indices)
        for values, indices in zip((reference, current), bin_indices, strict=True)
    )
    return BinnedColumn(
        [*labels, MISSING_LABEL], reference_codes, current_codes, reference_sample.weights, current_sample.weights
    )


def _compute_bin_edges(sample: ColumnSample) -> pd.Index:
    """Return the sorted distinct deciles of `sample`, which has no missing values.

    If one value fills most deciles, as 0 does in a zero-inflated amount, quantiles of the other values are added.
    """
    deciles = np.arange(1, 10) / 10
    edges = sample.compute_quantiles(deciles)
    if edges.nunique() < _MIN_DISTINCT_EDGE_COUNT:
        edges = pd.concat([edges, sample.select_rows(~sample.values.isin(edges)).compute_quantiles(deciles[1::2])])
    return pd.Index(edges.dropna().unique()).sort_values()


def _format_bin_edges(edges: pd.Index, unit: str | None) -> list[str]:
    """Return a distinct label for each of `edges`, rounded if possible. A chart would merge bins of one label."""
    if unit == PROBABILITY_UNIT:
        return _format_probabilities(edges)
    labels = [_format_rounded_value(edge, unit) for edge in edges]
    return labels if len(set(labels)) == len(labels) else [format_value(edge, unit) for edge in edges]


def _format_probabilities(values: pd.Index) -> list[str]:
    """Format `values` as percentages, with as few significant digits, from two on, as tell them apart.

    Only a probability of 1 is shown as 100%.
    """
    for digit_count in range(2, np.finfo(float).precision + 3):
        labels = [format_value(float(f"{100 * value:.{digit_count}g}")) + "%" for value in values]
        if len(set(labels)) == len(labels) and ("100%" in labels) == (1 in values):
            break
    return labels


def _format_rounded_value(value: Any, unit: str | None) -> str:
    """Format `value` briefly: a time to the minute, a number to about four digits."""
    if isinstance(value, pd.Timestamp):
        return format_value(value.floor("min"))
    if abs(value) >= _THOUSANDS_SEPARATOR_FROM and unit != TIME_UNIT:
        return format_number(value)
    return format_value(float(f"{value:.4g}" if abs(value) < _INTEGER_FORMAT_FROM else f"{value:.0f}"), unit)


def compute_g_test_p_value(counts: Array, effective_sample_ratios: tuple[float, float]) -> float:
    """Test whether the two rows of `counts`, of shape (2, n_bins), come from one distribution; return the p-value.

    This is the G-test with Williams's correction, on counts scaled by each sample's effective sample ratio.
    """
    counts = counts[:, counts.any(axis=0)] * np.array(effective_sample_ratios)[:, None]
    sample_totals, bin_totals, total = counts.sum(axis=1), counts.sum(axis=0), counts.sum()
    if len(bin_totals) < 2 or not sample_totals.all():
        return 1.0
    g_statistic = 2 * xlogy(counts, counts * total / np.outer(sample_totals, bin_totals)).sum()
    sample_term = total * (1 / sample_totals).sum() - 1
    bin_term = total * (1 / bin_totals.clip(5)).sum() - 1
    williams_correction = 1 + sample_term * bin_term / (6 * total * (len(bin_totals) - 1))
    return float(chdtrc(len(bin_totals) - 1, g_statistic / williams_correction))


def has_distribution_changed(counts: Array, effective_sample_ratios: tuple[float, float], alpha: float) -> bool:
    """Return whether the two rows of `counts` differ both materially and significantly, by a G-test at `alpha`."""
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    total_variation = np.abs(fractions[0] - fractions[1]).sum() / 2
    is_material = total_variation >= _MIN_SHIFTED_FRACTION
    return bool(is_material and compute_g_test_p_value(counts, effective_sample_ratios) < alpha)


@dataclass(frozen=True, eq=False)
class ColumnShift:
    """The kind of shift in one column, with what is needed to describe it and to simulate it."""

    kind: ShiftKind
    description: str  # a phrase that follows the column name
    bins: BinnedColumn
    has_value_shift: bool = False  # False if at most the missing fraction has changed
    swapped_bins: dict[int, int] | None = None  # from a label's reference bin to its current bin
    # A code for each reference row and each current row, if the issue affects only some rows.
    issue_codes: tuple[Array, Array] | None = None
    is_calendar: bool = False  # the column follows the calendar, so new values are expected
    repairs: tuple[Repair, ...] = ()  # proposed, the likeliest first

    def apply_diagnosis(self, repair: Repair) -> ColumnShift:
        """Return this shift with the kind and description of the confirmed `repair`, unless it is RESCALED."""
        label_kind = ShiftKind.SWAPPED_LABELS if self.swapped_bins else ShiftKind.NEW_LABELS
        kind = label_kind if repair.labels else ShiftKind.RESCALED
        return self if self.kind == ShiftKind.RESCALED else replace(self, kind=kind, description=repair.description)


def detect_shift(reference: ColumnSample, current: ColumnSample, unit: str | None, alpha: float) -> ColumnShift:
    """Test one column for a shift at significance level `alpha`, and classify it as the most specific kind that fits.

    The missing fraction and the non-missing values are tested separately, each at `alpha / 2`.
    """
    bins = bin_column(reference, current, unit)
    sample_ratios = (reference.effective_sample_ratio, current.effective_sample_ratio)
    counts = bins.counts
    missingness_counts = np.column_stack([counts[:, :-1].sum(axis=1), counts[:, -1]])
    has_missingness_shift, has_value_shift = (
        has_distribution_changed(tested_counts, sample_ratios, alpha / 2)
        for tested_counts in (missingness_counts, counts[:, :-1])
    )
    reference_missing, current_missing = bins.fractions[:, -1]
    if has_missingness_shift and (current_missing - reference_missing >= _MIN_MISSING_INCREASE or not has_value_shift):
        current_text, reference_text = format_percent(current_missing), format_percent(reference_missing)
        description = f"is missing in {current_text} of rows, against {reference_text} before"
        kind = ShiftKind.MISSING_VALUES if current_missing > reference_missing else ShiftKind.SHIFTED
        return ColumnShift(kind, description, bins, has_value_shift)
    if not has_value_shift:
        no_shift = ColumnShift(ShiftKind.UNCHANGED, "", bins)
        return _detect_out_of_range_shift(reference, current, bins, unit) or no_shift
    if has_missingness_shift and (imputation := _detect_imputation(reference, current, bins, unit)):
        return imputation
    reference_values, current_values = reference.drop_missing(), current.drop_missing()
    for kind, describe in (
        (ShiftKind.CONSTANT_COLUMN, _describe_constant_column),
        (ShiftKind.NEW_LABELS, _describe_new_labels),
        (ShiftKind.OUT_OF_RANGE, _describe_range_departure),
    ):
        if description := describe(reference_values, current_values, unit):
            return ColumnShift(kind, description, bins, has_value_shift)
    description = _describe_distribution_shift(reference_values, current_values, bins, unit)
    generic_shift = ColumnShift(ShiftKind.SHIFTED, description, bins, has_value_shift)
    return _detect_out_of_range_shift(reference, current, bins, unit) or generic_shift


def _detect_imputation(
    reference: ColumnSample, current: ColumnSample, bins: BinnedColumn, unit: str | None
) -> ColumnShift | None:
    """Return an IMPUTED_VALUES shift if the missing values have been replaced by a single value; otherwise None."""
    reference_missing, current_missing = bins.fractions[:, -1]
    reference_frequencies, current_frequencies = (
        sample.convert_to_objects().compute_frequencies() for sample in (reference, current)
    )
    gains = current_frequencies - reference_frequencies.reindex(current_frequencies.index, fill_value=0)
    fill_value = gains.idxmax()
    expected_gain = (reference_missing - current_missing) * (1 - reference_frequencies.get(fill_value, 0))
    min_ratio, max_ratio = _IMPUTED_GAIN_RATIO_RANGE
    has_expected_gain = min_ratio * expected_gain < gains.max() < max_ratio * expected_gain
    is_gain_dominant = (gains > gains.max() / _MIN_GAIN_DOMINANCE).sum() == 1
    if not (current_missing < reference_missing / _MIN_MISSING_REDUCTION and has_expected_gain and is_gain_dominant):
        return None
    issue_codes = [
        np.select([values.isna(), values.isin([fill_value])], [1, 2], 0)
        for values in (reference.values, current.values)
    ]
    fill_label = quote_name(format_value(fill_value, unit))
    description = (
        f"has {fill_label} in place of its missing values, which were {format_percent(reference_missing)} of rows"
    )
    return ColumnShift(
        ShiftKind.IMPUTED_VALUES, description, bins, has_value_shift=True, issue_codes=(issue_codes[0], issue_codes[1])
    )


def _detect_out_of_range_shift(
    reference: ColumnSample, current: ColumnSample, bins: BinnedColumn, unit: str | None
) -> ColumnShift | None:
    """Return an OUT_OF_RANGE shift if a continuous column has anomalous values outside its range; otherwise None."""
    if not _is_continuous_number(reference.values):
        return None
    if not (is_out_of_range := find_out_of_range_values(reference, current)).any():
        return None
    issue_codes = np.zeros(len(reference.values), int), is_out_of_range.astype(int)
    description = describe_out_of_range_values(reference, current, is_out_of_range, unit)
    return ColumnShift(ShiftKind.OUT_OF_RANGE, description, bins, has_value_shift=True, issue_codes=issue_codes)


def describe_out_of_range_values(
    reference: ColumnSample, current: ColumnSample, is_out_of_range: Array, unit: str | None
) -> str:
    """Describe the reference range, the fraction of `current` outside it, and the median out-of-range value."""
    example = _format_rounded_value(current.select_rows(is_out_of_range).compute_median(), unit)
    minimum, maximum = (_format_rounded_value(end, unit) for end in (reference.values.min(), reference.values.max()))
    percentage = format_percent(current.compute_mean(is_out_of_range))
    return f"is outside its range of {minimum} to {maximum} in {percentage} of rows, such as {example}"


def _describe_constant_column(reference: ColumnSample, current: ColumnSample, unit: str | None) -> str:
    """Describe a column that has collapsed onto a single value, or return "" if it has not."""
    mode = current.compute_mode()
    reference_fraction, current_fraction = (
        sample.compute_mean(sample.values.isin([mode])) for sample in (reference, current)
    )
    max_other_fraction = min(_MAX_NON_MODE_FRACTION, (1 - reference_fraction) / _MIN_NON_MODE_REDUCTION)
    is_constant = reference_fraction <= _MAX_REFERENCE_MODE_FRACTION and 1 - current_fraction < max_other_fraction
    mode_increase = current_fraction - reference.compute_frequencies().max()
    if not (is_constant or (mode_increase >= _MIN_MODE_INCREASE and not is_discrete(reference.values))):
        return ""
    return (
        f"is constant at {quote_name(format_value(mode, unit))} in {format_percent(current_fraction)} of rows, "
        f"against {format_percent(reference_fraction)} before"
    )


def _describe_range_departure(reference: ColumnSample, current: ColumnSample, unit: str | None) -> str:
    """Describe a numeric column that is mostly outside its reference range, or return "" if it is not."""
    if not _is_continuous_number(reference.values):
        return ""
    outside_fraction = 1 - current.compute_mean(current.values.between(reference.values.min(), reference.values.max()))
    if outside_fraction < _MIN_DEPARTED_FRACTION:
        return ""
    medians = _describe_medians(reference, current, unit)
    return f"has left its range in {format_percent(outside_fraction)} of rows: {medians}"


def _describe_new_labels(reference: ColumnSample, current: ColumnSample, unit: str | None) -> str:
    """Describe the values of a discrete column that `reference` lacks, or return "" if they are as rare as expected.

    The expected fraction is the Good-Turing estimate: the fraction of reference rows whose value occurs only once.
    """
    if not is_discrete(reference.values):
        return ""
    is_unseen = ~current.values.isin(reference.values.unique())
    unseen_fraction = current.compute_mean(is_unseen)
    expected_unseen_fraction = reference.compute_mean(~reference.values.duplicated(keep=False))
    if unseen_fraction < _MIN_SHIFTED_FRACTION + 2 * expected_unseen_fraction:
        return ""
    unseen_labels = current.select_rows(is_unseen).convert_to_objects().compute_frequencies().index
    labels = format_names((format_value(label, unit) for label in unseen_labels), 3)
    percentage = format_percent(unseen_fraction)
    return f"has values that the model has never seen in {percentage} of rows: {labels}"


def _describe_distribution_shift(
    reference: ColumnSample, current: ColumnSample, bins: BinnedColumn, unit: str | None
) -> str:
    """Describe a shift of no specific kind, by its medians or by the bin whose frequency changed most."""
    if not is_discrete(reference.values):
        median = reference.compute_median("linear")
        reference_below, current_below = (
            sample.compute_mean(sample.values <= median) for sample in (reference, current)
        )
        if median != current.compute_median("linear") and abs(current_below - reference_below) > _MIN_MEDIAN_SHIFT:
            return f"has shifted: {_describe_medians(reference, current, unit)}"
    reference_fractions, current_fractions = bins.fractions
    fraction_changes = current_fractions - reference_fractions
    is_decrease_dominant = -fraction_changes.min() > _MIN_SHRINK_TO_GROWTH_RATIO * fraction_changes.max()
    reported_bin = int(fraction_changes.argmin() if is_decrease_dominant else fraction_changes.argmax())
    return (
        f"has shifted: {quote_name(bins.labels[reported_bin])} "
        f"is {format_percent(current_fractions[reported_bin])} of rows, "
        f"against {format_percent(reference_fractions[reported_bin])} before"
    )


def _describe_medians(reference: ColumnSample, current: ColumnSample, unit: str | None) -> str:
    """Return a phrase that states the current median and the reference median."""
    reference_median, current_median = (
        _format_rounded_value(sample.compute_median(), unit) for sample in (reference, current)
    )
    return f"its median is {current_median}, against {reference_median} before"
