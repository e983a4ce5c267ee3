"""Candidate groupings of the training rows, by a column's values or by the stems of its labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.data.column_roles import is_identifier_name, tokenize_name
from diagnostics.data.splits import assign_group_ids, extract_label_stems
from diagnostics.metrics import Array
from diagnostics.reading.columns import Column

# A grouping needs this many groups, or the smaller number if it is a panel or identifies subjects. Judgements.
_MIN_GROUP_COUNT = 12
_MIN_SUBJECT_GROUP_COUNT = 8
# The fraction of variance that a grouping must explain. A judgement.
_MIN_EXPLAINED_VARIANCE = 0.05
_MAX_FEATURE_COUNT = 30  # bounds the run time
# The numbers of trailing parts to strip from a label: "S01_3" without one part is "S01".
_SUFFIX_PART_COUNTS = (1, 2, 3)
# Stems are tried for a text column that has fewer rows per distinct label than this. A judgement.
_MAX_ROWS_PER_LABEL = 3
# In a panel, the upper of these quantiles of group size is at most this multiple of the lower. Judgements.
_PANEL_SIZE_QUANTILES = (0.2, 0.8)
_MAX_PANEL_SIZE_RATIO = 1.5
# A group-level feature has at most this many values per group on average, which tolerates a few errors. A judgement.
_MAX_MEAN_VALUES_PER_GROUP = 1.1
# A group-level feature with this many distinct values per group is an alias of the group label. A judgement.
MIN_ALIAS_DISTINCT_RATIO = 0.9
# Sequential IDs span at most this many integers per group. A judgement.
_MAX_ID_RANGE_PER_GROUP = 2
# Fixed-width IDs have at least four digits. A judgement.
_MIN_FIXED_WIDTH_ID = 1000
# Over this fraction of the labeled rows must share a group with another row. A judgement.
_MIN_GROUPED_ROW_FRACTION = 0.6
# Labels with a higher rank correlation with a regression target are a recoding of the target. A judgement.
_MAX_TARGET_CORRELATION = 0.8
# Groups that explain this fraction of the variance of the classes each lie within one class. A judgement.
_MIN_NESTED_VARIANCE = 0.95
MAX_GROUP_SIZE_RATIO = 10  # a group over this many times the median size is no subject; a judgement
MIN_SUBJECT_COUNT = 20  # fewer groups are a category, unless they are named like subjects; a judgement
_LOCATION_WORDS = {"zip", "zipcode", "postcode", "postal", "city", "town", "county", "region", "district"}
_SUBJECT_WORDS = {"subject", "patient", "participant", "person", "speaker", "user", "customer", "firm", "animal"}


@dataclass(frozen=True, eq=False)
class Grouping:
    """An assignment of the training rows to groups, derived from one column."""

    column_name: str
    suffix_part_count: int | None  # trailing parts stripped from each value; None if the whole value is the label
    labels: pd.Series  # the group label of each training row
    is_key_column: bool = False  # the column identifies rows, so the stems of its labels are identifiers too

    @cached_property
    def group_count(self) -> int:
        return int(self.labels.nunique())

    @property
    def is_subject_identifier(self) -> bool:
        """Whether the column is a key, or is named like an identifier or a subject."""
        return self.is_key_column or is_identifier_name(self.column_name) or is_subject_column_name(self.column_name)

    @property
    def is_location(self) -> bool:
        return bool(_LOCATION_WORDS.intersection(tokenize_name(self.column_name)))

    @property
    def is_ordinary_category(self) -> bool:
        """Whether nothing in the column's name or layout suggests that new rows will bring new labels."""
        is_subject_panel = self.is_panel and self.group_count >= MIN_SUBJECT_COUNT
        return not (self.is_subject_identifier or self.is_location or is_subject_panel)

    @cached_property
    def has_even_sizes(self) -> bool:
        small_size, large_size = np.quantile(np.bincount(assign_group_ids(self.labels)), _PANEL_SIZE_QUANTILES)
        return bool(large_size <= _MAX_PANEL_SIZE_RATIO * small_size)

    @cached_property
    def is_panel(self) -> bool:
        """Whether the groups have similar sizes and each group's rows are contiguous in the file."""
        return self.has_even_sizes and bool((np.diff(assign_group_ids(self.labels.sort_index())) >= 0).all())

    def find_group_level_columns(self, context: AnalysisContext, min_distinct_ratio: float = 0) -> list[str]:
        """Return the grouping column's name, followed by the features that are nearly constant within each group.

        Only features with at least `min_distinct_ratio` distinct values per group are considered. A ratio near 1
        selects aliases of the grouping column.
        """
        features = context.dataset.train[context.dataset.feature_names]
        candidates = features.loc[:, features.nunique() >= min_distinct_ratio * self.group_count]
        values_per_group = candidates.groupby(assign_group_ids(self.labels)).nunique().mean()
        return [self.column_name, *values_per_group.index[values_per_group <= _MAX_MEAN_VALUES_PER_GROUP]]


def is_subject_column_name(name: str) -> bool:
    """Return whether the column name denotes a subject, as "patient" and "customer_id" do."""
    tokens = tokenize_name(name)
    last_tokens = tokens[-2:] if is_identifier_name(name) else tokens[-1:]
    return bool(_SUBJECT_WORDS.intersection(last_tokens))


def find_likely_groupings(context: AnalysisContext) -> list[Grouping]:
    """Return the groupings within which the target or the other features cluster, the strongest first."""
    dataset = context.dataset
    features = pd.DataFrame(dataset.column_codes, columns=dataset.feature_names).iloc[:, :_MAX_FEATURE_COUNT]
    ranks = features.rank(pct=True).fillna(0)
    scores = {
        grouping: _score_grouping(context, grouping, ranks.drop(columns=column.name, errors="ignore").to_numpy())
        for column in dataset.table.columns
        for grouping in _list_column_groupings(context, column)
    }
    return sorted(filter(scores.__getitem__, scores), key=lambda grouping: -scores[grouping])


def _list_column_groupings(context: AnalysisContext, column: Column) -> list[Grouping]:
    """Return the plausible groupings by `column`'s values or label stems, except the one that the split uses."""
    settings, values = context.settings, context.dataset.train[column.name]
    if column.name == settings.target or column.kind == ColumnKind.DATE:
        return []
    if column.kind == ColumnKind.NUMBER and (values.dropna() % 1 != 0).any():
        return []
    is_row_label = column.kind != ColumnKind.NUMBER and values.nunique() > len(values) / _MAX_ROWS_PER_LABEL
    is_key = column.name in context.dataset.unusable_columns
    suffix_part_counts = (None, *_SUFFIX_PART_COUNTS) if is_row_label else (None,)
    candidates = [
        Grouping(column.name, part_count, extract_label_stems(values, part_count), bool(part_count and is_key))
        for part_count in suffix_part_counts
        if (column.name, part_count) != (settings.group, settings.group_stem)
    ]
    return [
        grouping
        for grouping in candidates
        if _has_plausible_group_sizes(grouping)
        and not _is_numeric_measurement(grouping)
        and not _is_target_recoding(context, grouping)
        and not (column.name in settings.exclude and grouping.is_ordinary_category)
    ]


def _is_numeric_measurement(grouping: Grouping) -> bool:
    """Return whether the labels are numbers that measure something, such as a disk size, and are not IDs.

    Numeric IDs all have the same number of digits, or are sequential with no favourite, such as a term of 240 months.
    """
    if grouping.labels.dtype.kind not in "if" or grouping.is_subject_identifier or grouping.is_panel:
        return False
    min_label, max_label = int(grouping.labels.min()), int(grouping.labels.max())
    is_sequential = max_label - min_label <= _MAX_ID_RANGE_PER_GROUP * grouping.group_count
    is_fixed_width = min_label >= _MIN_FIXED_WIDTH_ID and len(str(min_label)) == len(str(max_label))
    group_sizes = grouping.labels.value_counts()
    has_typical_values = group_sizes.max() > MAX_GROUP_SIZE_RATIO * group_sizes.median()
    return not (is_fixed_width or (is_sequential and not has_typical_values))


def _has_plausible_group_sizes(grouping: Grouping) -> bool:
    """Return whether there are enough groups, most rows share a group with another row, and no group dominates."""
    group_sizes = grouping.labels.value_counts()
    labeled_row_count = group_sizes.sum()
    if labeled_row_count < len(grouping.labels) / 2 or grouping.group_count < _MIN_SUBJECT_GROUP_COUNT:
        return False
    if grouping.group_count < _MIN_GROUP_COUNT and not (grouping.is_subject_identifier or grouping.is_panel):
        return False
    grouped_row_count = group_sizes[group_sizes > 1].sum()
    min_grouped_row_count = _MIN_GROUPED_ROW_FRACTION * labeled_row_count
    return bool(grouped_row_count > min_grouped_row_count and group_sizes.max() < min_grouped_row_count / 2)


def _is_target_recoding(context: AnalysisContext, grouping: Grouping) -> bool:
    """Return whether the labels could be a recoding or a subdivision of the target, which is a leak.

    Subjects can also lie within one class each, but they are named like subjects or have similar numbers of rows.
    """
    if context.task.is_classification:
        is_labeled = grouping.labels.notna().to_numpy()
        indicators = context.task.to_target_outputs(context.matrix.y[is_labeled])
        explained = _compute_explained_variance(indicators, assign_group_ids(grouping.labels[is_labeled]))
        is_subdivision = (
            explained > _MIN_NESTED_VARIANCE and grouping.is_ordinary_category and not grouping.has_even_sizes
        )
        return is_subdivision or grouping.group_count <= context.task.class_count
    codes = pd.Series(pd.factorize(grouping.labels, sort=True)[0])
    correlation = codes.corr(pd.Series(context.matrix.y), "spearman")
    return bool(abs(correlation) > _MAX_TARGET_CORRELATION)


def _score_grouping(context: AnalysisContext, grouping: Grouping, feature_ranks: Array) -> float:
    """Return the variance fraction that the groups explain in the target plus in the features, or 0 if both are low.

    `feature_ranks` has shape (n_rows, n_other_features). In a balanced design, only the features show the groups.
    """
    variable_sets = context.task.to_target_outputs(context.matrix.y), feature_ranks
    group_ids = assign_group_ids(grouping.labels)
    explained = np.array([_compute_explained_variance(values, group_ids) for values in variable_sets])
    is_numeric = context.dataset.table.get_column(grouping.column_name).kind == ColumnKind.NUMBER
    if is_numeric and not grouping.is_subject_identifier:
        # Subtract what the column's deciles explain: a measurement's smooth effect is not a group effect.
        deciles = (10 * grouping.labels.rank(pct=True).fillna(0)).to_numpy().astype(int)
        explained -= [_compute_explained_variance(values, deciles) for values in variable_sets]
    return float(explained.clip(0).sum()) if explained.max() >= _MIN_EXPLAINED_VARIANCE else 0


def _compute_explained_variance(values: Array, group_ids: Array) -> float:
    """Return the adjusted R² of predicting `values`, of shape (n_rows, n_columns), by their group means."""
    group_sizes = np.bincount(group_ids)
    centered = values - values.mean(axis=0)
    total_squares = np.square(centered).sum()
    residual_dof = len(group_ids) - np.count_nonzero(group_sizes)
    if not total_squares or not residual_dof:
        return 0
    between_squares = sum((np.bincount(group_ids, column) ** 2 / group_sizes.clip(1)).sum() for column in centered.T)
    within_variance = (total_squares - between_squares) / residual_dof
    total_variance = total_squares / (len(group_ids) - 1)
    return float(1 - within_variance / total_variance)
