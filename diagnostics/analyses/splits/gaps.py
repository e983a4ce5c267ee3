"""The skill that a small forest loses under another split, against a control split of the same shape.

The forest is the same whichever model is audited, so the conclusions describe the data.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.ablation import estimate_skill_score, sample_screening_rows
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.splits.groupings import (
    MAX_GROUP_SIZE_RATIO,
    MIN_ALIAS_DISTINCT_RATIO,
    Grouping,
    find_likely_groupings,
)
from diagnostics.analyses.splits.neighbors import shuffle_file_positions
from diagnostics.data.matrix import Matrix
from diagnostics.data.splits import Splitter, assign_group_ids, merge_groupings

# All of these are judgements.
_MIN_LOSS_STANDARD_ERRORS = 2.5
_MATERIAL_SKILL_LOSS = 0.1
# A smaller loss is material if it multiplies the error, 1 - skill, by this: twice, less the forest's own noise.
_MIN_ERROR_RATIO, _MIN_SKILL_LOSS = 1.8, 0.02
# These bound the number of fits.
_MAX_GROUPING_COUNT = 3
_TIME_CONTROL_COUNT = 2


@dataclass(frozen=True)
class SplitGap:
    control_skill: float = 0
    skill_loss: float = 0
    standard_error: float = 0  # of the control's mean over its folds

    @property
    def is_material(self) -> bool:
        """Whether the loss beats the folds' noise, and is large either in itself or for the error that was left."""
        multiplies_error = self.skill_loss >= max(_MIN_SKILL_LOSS, (_MIN_ERROR_RATIO - 1) * (1 - self.control_skill))
        is_significant = self.skill_loss > _MIN_LOSS_STANDARD_ERRORS * self.standard_error
        return is_significant and (multiplies_error or self.skill_loss >= _MATERIAL_SKILL_LOSS)


def measure_group_gaps(context: AnalysisContext) -> list[tuple[Grouping, SplitGap]]:
    """Return the likeliest groupings with their gaps, at most one for each column, the material and largest first."""
    pairs = [
        (grouping, _measure_group_gap(context, grouping))
        for grouping in find_likely_groupings(context)[:_MAX_GROUPING_COUNT]
    ]
    pairs_by_column: dict[str, tuple[Grouping, SplitGap]] = {}
    for pair in sorted(pairs, key=lambda pair: (not pair[1].is_material, -pair[1].skill_loss)):
        pairs_by_column.setdefault(pair[0].column_name, pair)
    return list(pairs_by_column.values())


def find_subject_grouping(context: AnalysisContext) -> tuple[Grouping, SplitGap] | None:
    """Return the grouping with the largest material gap, if there is one."""
    return next((pair for pair in context.get_result(measure_group_gaps) if pair[1].is_material), None)


def _measure_group_gap(context: AnalysisContext, grouping: Grouping) -> SplitGap:
    """Compare new groups with seen ones.

    Any category's own effect is lost on a new label. So an ordinary one is left out, and has a gap only if its groups
    can be recognized from the other columns.
    """
    dataset, matrix = context.dataset, context.matrix
    if grouping.is_ordinary_category:
        matrix = dataset.build_matrix_without(grouping.find_group_level_columns(context, MIN_ALIAS_DISTINCT_RATIO))
    group_ids = merge_groupings(dataset.duplicate_ids, assign_group_ids(_mask_oversized_groups(grouping.labels)))
    splitter = replace(dataset.splitter, group_ids=group_ids, times=None, file_row_indices=None)
    return _measure_gap(context, matrix, splitter, [replace(splitter, group_ids=dataset.group_ids)])


def _mask_oversized_groups(labels: pd.Series) -> pd.Series:
    """Return `labels` with those of unusually large groups set to missing.

    One huge group, such as a missing-value code, would lower its own fold's score without being evidence of subjects.
    """
    group_sizes = labels.groupby(labels, observed=True).transform("size")
    return labels.mask(group_sizes > MAX_GROUP_SIZE_RATIO * group_sizes.median())


def measure_time_gap(context: AnalysisContext, time_column: str) -> SplitGap:
    """Compare forward folds with the same folds on permuted times, which train on as few rows."""
    times = context.dataset.train[time_column].rank(method="min").fillna(0).to_numpy()
    splitter, rng = replace(context.dataset.splitter, times=times), np.random.default_rng(context.settings.seed)
    controls = [replace(splitter, times=rng.permutation(times)) for _ in range(_TIME_CONTROL_COUNT)]
    return _measure_gap(context, context.matrix, splitter, controls)


def measure_block_gap(context: AnalysisContext) -> SplitGap:
    """Compare blocks of neighbouring rows with blocks of the shuffled file."""
    splitter = replace(context.dataset.splitter, file_row_indices=context.dataset.train_indices)
    shuffled_positions = shuffle_file_positions(context, np.random.default_rng(context.settings.seed))
    return _measure_gap(context, context.matrix, splitter, [replace(splitter, file_row_indices=shuffled_positions)])


def _measure_gap(context: AnalysisContext, matrix: Matrix, splitter: Splitter, controls: list[Splitter]) -> SplitGap:
    """Return the gap from the mean of `controls` to `splitter`, which is empty if either cannot be scored."""
    row_indices = sample_screening_rows(splitter)
    estimate, *candidates = (estimate_skill_score(context, matrix, side, row_indices) for side in (splitter, *controls))
    control_estimates = list(filter(None, candidates))
    if not (estimate and control_estimates):
        return SplitGap()
    control_skill = float(np.mean([control.best_skill for control in control_estimates]))
    standard_error = float(np.mean([control.standard_error for control in control_estimates]))
    return SplitGap(control_skill, control_skill - max(estimate.best_skill, 0), standard_error)
