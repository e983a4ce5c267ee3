"""Split rows into a test set and CV folds, respecting duplicates, groups and row order."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split

from diagnostics.config.enums import StringEnum
from diagnostics.data.target_encoding import CrossFitting
from diagnostics.errors import InputError
from diagnostics.metrics import Array

_LAST_TOKEN_PATTERN = r"[\W_]*(?:\d+|[^\W\d_]+)[\W_]*$"
_INNER_FOLD_COUNT = 5  # for cross-fitting, as in scikit-learn's TargetEncoder
_INNER_PERIOD_COUNT = 50  # the first period has no past to be encoded from, so periods are short; a judgement
_LARGE_GROUP_FRACTION = 0.02  # a judgement: a group with a larger fraction of the rows can unbalance the folds


class SplitKind(StringEnum):
    """How the plan assigns rows to the test set and the folds."""

    SHUFFLED = "shuffled"
    DUPLICATES = "copies"
    GROUP = "group"
    TIME = "time"
    BLOCKS = "blocks"


# Splits for dependent rows. Under them the OOB score is optimistic, and confidence bounds for new rows do not hold.
DEPENDENT_SPLITS = (SplitKind.GROUP, SplitKind.TIME, SplitKind.BLOCKS)


class Fold(NamedTuple):
    """The row indices of one split. In a train/test split, `validation` holds the test rows."""

    train: Array
    validation: Array


def _build_fold_from_mask(is_validation: Array) -> Fold:
    """Return the fold that validates on the masked rows and trains on all others."""
    return Fold(np.flatnonzero(~is_validation), np.flatnonzero(is_validation))


def assign_group_ids(values: pd.Series) -> Array:
    """Return an integer id for each row, shared by equal `values`. Each missing value gets a unique id."""
    codes = pd.factorize(values)[0]
    codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
    return np.asarray(codes)


def extract_label_stems(labels: pd.Series, suffix_part_count: int | None) -> pd.Series:
    """Remove up to `suffix_part_count` trailing runs of digits or letters from each label, always keeping the first."""
    if not suffix_part_count:
        return labels
    stems = labels.astype("str")
    for _ in range(suffix_part_count):
        shorter = stems.str.replace(_LAST_TOKEN_PATTERN, "", regex=True)
        stems = shorter.where(shorter != "", stems)
    return stems


def merge_groupings(*groupings: Array | None) -> Array | None:
    """Merge up to two arrays of group ids into connected components: rows linked by either array share an id.

    Arguments that are None are ignored. Return None if all are None.
    """
    dense_ids = [np.unique(grouping, return_inverse=True)[1] for grouping in groupings if grouping is not None]
    if len(dense_ids) < 2:
        return dense_ids[0] if dense_ids else None
    first, second = dense_ids
    node_count = 2 * len(first)
    edges = coo_array((np.ones(len(first)), (first, second + len(first))), shape=(node_count, node_count))
    return np.unique(connected_components(edges, directed=False)[1][first], return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Splitter:
    """Splits the row indices 0..row_count-1. With only `strata` set, it matches scikit-learn's shuffled splits."""

    row_count: int
    seed: int
    strata: Array | None = None
    group_ids: Array | None = None
    times: Array | None = None
    file_row_indices: Array | None = None  # set to split the file into blocks of consecutive rows

    def select_rows(self, row_indices: Array) -> Splitter:
        """Return a splitter over the subset `row_indices`."""
        arrays = (self.strata, self.group_ids, self.times, self.file_row_indices)
        subsets = (None if values is None else values[row_indices] for values in arrays)
        return Splitter(len(row_indices), self.seed, *subsets)

    def split_train_test(self, test_size: float) -> Fold:
        """Hold out the fraction `test_size` of the rows: the last if they are ordered, otherwise a random sample."""
        all_indices = np.arange(self.row_count)
        if test_size == 0:
            return Fold(all_indices, all_indices[:0])
        if self.times is not None:
            return self._build_forward_fold(self._assign_time_blocks(self.times, [1 - test_size]), 1)
        if self.file_row_indices is not None:
            return _build_fold_from_mask(self._compute_relative_positions(self.file_row_indices) > 1 - test_size)
        if self.strata is not None and test_size * self.row_count < self.strata.max() + 1:
            raise InputError(
                f"The test set is too small to hold every class: test_size={test_size:g} of {self.row_count:,} rows "
                f"is fewer than the {self.strata.max() + 1} classes. Raise the test size (--test-size) or add rows.",
                "test_size",
            )
        shuffled = Fold(
            *train_test_split(all_indices, test_size=test_size, stratify=self.strata, random_state=self.seed)
        )
        if self.group_ids is None:
            return shuffled
        return _build_fold_from_mask(self._select_test_groups(self.group_ids, shuffled, test_size))

    def _compute_relative_positions(self, file_row_indices: Array) -> Array:
        """Return each row's position in the file among the rows of its class, scaled to (0, 1).

        All rows of a group get the group's smallest position.
        """
        classes = np.zeros(self.row_count) if self.strata is None else self.strata
        by_class = pd.Series(file_row_indices).groupby(classes)
        positions = (by_class.rank() - 0.5) / by_class.transform("size")
        return np.asarray(positions if self.group_ids is None else positions.groupby(self.group_ids).transform("min"))

    def _select_test_groups(self, group_ids: Array, shuffled: Fold, test_size: float) -> Array:
        """Return a mask of test rows that splits no group and stays close to the test set of `shuffled`.

        Excluding a column changes which rows are duplicates. That must not move many training rows into the test set.
        """
        first_rows, group_indices, sizes, group_strata = self._summarize_groups(group_ids)
        shuffle_ranks = np.argsort(np.concatenate([shuffled.validation, shuffled.train]))[first_rows]
        is_test_group = np.zeros(len(sizes), bool)
        for stratum in np.unique(group_strata):
            groups = np.flatnonzero(group_strata == stratum)
            quota = test_size * sizes[groups].sum()
            is_oversized = sizes[groups] > quota / 2
            groups = groups[np.lexsort((shuffle_ranks[groups], is_oversized))]
            is_test_group[groups] = sizes[groups].cumsum() - sizes[groups] / 2 <= quota
        return is_test_group[group_indices]

    def _summarize_groups(self, group_ids: Array) -> tuple[Array, Array, Array, Array]:
        """Return each group's first row index, each row's group index, each group's size and each group's stratum.

        A group's stratum is the frequency rank of its rarest class, where 0 is the rarest class of all.
        """
        _, first_rows, group_indices, sizes = np.unique(
            group_ids, return_index=True, return_inverse=True, return_counts=True
        )
        strata = np.zeros(self.row_count, int) if self.strata is None else self.strata
        frequency_ranks = np.bincount(strata).argsort(kind="stable").argsort()[strata]
        group_strata = np.full(len(sizes), frequency_ranks.max())
        np.minimum.at(group_strata, group_indices, frequency_ranks)
        return first_rows, group_indices, sizes, group_strata

    def build_folds(self, fold_count: int) -> tuple[Fold, ...]:
        """Build CV folds: forward in time, by blocks of the file, by group, or shuffled, in that order of priority.

        A time split has fewer than `fold_count` folds if single-class periods were merged.
        """
        if self.times is not None:
            quantiles = [block_id / (fold_count + 1) for block_id in range(1, fold_count + 1)]
            block_ids = self._merge_single_class_blocks(self._assign_time_blocks(self.times, quantiles))
            return tuple(self._build_forward_fold(block_ids, block_id) for block_id in range(1, block_ids.max() + 1))
        if self.file_row_indices is not None:
            fold_ids = (fold_count * self._compute_relative_positions(self.file_row_indices)).astype(int)
            return tuple(_build_fold_from_mask(fold_ids == fold_id) for fold_id in range(fold_count))
        if self.group_ids is not None:
            fold_ids = self._assign_groups_to_folds(self.group_ids, fold_count)
            return tuple(_build_fold_from_mask(fold_ids == fold_id) for fold_id in range(fold_count))
        k_fold = (KFold if self.strata is None else StratifiedKFold)(fold_count, shuffle=True, random_state=self.seed)
        return tuple(Fold(*fold) for fold in k_fold.split(np.empty(self.row_count), self.strata))

    def build_cross_fitting(self) -> CrossFitting:
        """Decide which rows may target-encode each other: as in the folds, never later rows or the same group's."""
        if self.times is None:
            return CrossFitting(None, self._assign_inner_folds())
        earlier_row_counts = np.sort(self.times).searchsorted(self.times)
        period_ids = _INNER_PERIOD_COUNT * earlier_row_counts // self.row_count
        return CrossFitting(period_ids, None if self.group_ids is None else self._assign_inner_folds())

    def _assign_inner_folds(self) -> Array:
        """Return each row's inner fold: a block of the file under a block split, and otherwise random by group."""
        if self.file_row_indices is not None:
            return (_INNER_FOLD_COUNT * self._compute_relative_positions(self.file_row_indices)).astype(int)
        group_ids = np.arange(self.row_count) if self.group_ids is None else self.group_ids
        distinct_ids, group_indices = np.unique(group_ids, return_inverse=True)
        group_ranks = np.random.default_rng([self.seed, _INNER_FOLD_COUNT]).permutation(len(distinct_ids))
        return np.asarray(group_ranks[group_indices] % _INNER_FOLD_COUNT)

    def _assign_time_blocks(self, times: Array, quantiles: list[float]) -> Array:
        """Return each row's time block id. Boundaries fall between distinct times, nearest to `quantiles`.

        No block is empty. Raise InputError if there are too few distinct times for that.
        """
        distinct, time_indices, counts = np.unique(times, return_inverse=True, return_counts=True)
        if len(distinct) <= len(quantiles):
            raise InputError(
                f"The time column has too few distinct values to split forward: {len(distinct):,} for "
                f"{len(quantiles) + 1} time blocks. Use fewer folds (--folds) or a finer time column (--time).",
                "folds",
            )
        cumulative_fractions = counts.cumsum() / len(times)
        boundaries: list[int] = []
        for quantile_index, quantile in enumerate(quantiles):
            nearest = int(np.abs(cumulative_fractions - quantile).argmin())
            earliest = boundaries[-1] + 1 if boundaries else 0
            latest = len(distinct) - 1 - (len(quantiles) - quantile_index)
            boundaries.append(min(max(nearest, earliest), latest))
        return np.asarray(np.searchsorted(boundaries, time_indices))

    def _merge_single_class_blocks(self, block_ids: Array) -> Array:
        """Return new block ids, with each single-class block merged into the next, or at the end into the previous.

        A block with one class can be neither fitted nor scored.
        """
        if self.strata is None:
            return block_ids
        merged_ids, merged_count, classes = [], 0, set()
        for block_id in range(block_ids.max() + 1):
            merged_ids.append(merged_count)
            classes |= set(np.unique(self.strata[block_ids == block_id]))
            if len(classes) > 1:
                merged_count, classes = merged_count + 1, set()
        return np.asarray(np.minimum(merged_ids, max(0, merged_count - 1))[block_ids])

    def _build_forward_fold(self, block_ids: Array, validation_block_id: int) -> Fold:
        """Return the fold that trains on all earlier blocks and validates on one, without groups seen in training."""
        is_train, is_validation = block_ids < validation_block_id, block_ids == validation_block_id
        if self.group_ids is not None:
            is_validation &= ~np.isin(self.group_ids, self.group_ids[is_train])
        return Fold(np.flatnonzero(is_train), np.flatnonzero(is_validation))

    def _assign_groups_to_folds(self, group_ids: Array, fold_count: int) -> Array:
        """Return each row's fold index, greedily assigning each group to the fold with the fewest rows of its stratum.

        StratifiedGroupKFold is similar, but takes minutes when nearly every row is its own group.
        """
        _, group_indices, sizes, group_strata = self._summarize_groups(group_ids)
        # Only groups large enough to unbalance the folds go first; the rest follow in random order.
        large_sizes = np.where(sizes > _LARGE_GROUP_FRACTION * self.row_count, sizes, 0)
        random_ranks = np.random.default_rng(self.seed).permutation(len(sizes))
        order = np.lexsort((random_ranks, -large_sizes, group_strata))
        fold_sizes_by_stratum = [[0] * fold_count for _ in range(group_strata.max() + 1)]
        fold_sizes = [0] * fold_count
        fold_by_group = np.empty(len(sizes), int)
        ordered_groups = zip(order.tolist(), group_strata[order].tolist(), sizes[order].tolist(), strict=True)
        for group, stratum, size in ordered_groups:
            _, _, fold_index = min(zip(fold_sizes_by_stratum[stratum], fold_sizes, range(fold_count), strict=True))
            fold_sizes_by_stratum[stratum][fold_index] += size
            fold_sizes[fold_index] += size
            fold_by_group[group] = fold_index
        return fold_by_group[group_indices]
