"""Which columns carry the score: remove the most important one, score again, and repeat.

Leaks that cover for each other then show as a cliff, when the last of them goes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diagnostics.analyses.ablation import (
    build_screening_matrix,
    build_screening_spec,
    compute_skill_score,
    sample_default_screening_rows,
)
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.score_estimates import bootstrap_pooled_scores
from diagnostics.analyses.uncertainty import Estimate, estimate_cv_score
from diagnostics.errors import InputError
from diagnostics.runtime.jobs import Job
from diagnostics.trees.evaluation import CvResult, score_predicted_rows

MAX_STEP_COUNT = 6
# All of these are judgements.
_MIN_STEP_COUNT = 3
_MIN_SINGLE_FOLD_ROW_COUNT = 5000
_MIN_DOMINANT_SKILL_LOSS = 0.05
_MIN_LEAK_SKILL_LOSS = 0.1
_MIN_LEAK_ERROR_RATIO = 4
_MIN_REMAINING_SKILL_FRACTION = 0.5
_MIN_PERFECT_SKILL = 0.995


@dataclass(frozen=True)
class RemovalOrder:
    """The order in which a small forest's most important columns are removed, and its skill along the way."""

    columns: tuple[str, ...]
    skills: tuple[float, ...]  # before any removal, and then after each
    column_count: int  # before any removal

    @property
    def dominant_columns(self) -> tuple[str, ...]:
        """The columns up to the largest single drop, or none if they hardly matter together."""
        count = int(np.argmin(np.diff(self.skills))) + 1 if self.columns else 0
        return self.columns[:count] if count and self._compute_loss(count) >= _MIN_DOMINANT_SKILL_LOSS else ()

    @property
    def suggests_leak(self) -> bool:
        """Whether the dominant columns remove most of the error that a broad base of other columns leaves.

        When legitimate causes are removed, the skill goes on falling, since nothing else knows the target. A table
        with few columns has no broad base, so there the sign is a perfect score that needs only a minority of them.
        """
        if not (count := len(self.dominant_columns)):
            return False
        skill = self.skills[0]
        min_loss = max(_MIN_LEAK_SKILL_LOSS, (_MIN_LEAK_ERROR_RATIO - 1) * (1 - skill))
        has_broad_base = self.skills[-1] >= _MIN_REMAINING_SKILL_FRACTION * skill
        is_perfect_by_minority = skill >= _MIN_PERFECT_SKILL and 2 * count < self.column_count
        return self._compute_loss(count) >= min_loss and (has_broad_base or is_perfect_by_minority)

    def _compute_loss(self, removed_count: int) -> float:
        return self.skills[0] - self.skills[removed_count]


@dataclass(frozen=True)
class AblationStep:
    removed: tuple[str, ...]  # all the columns so far
    score: Estimate
    single_fold_row_count: int | None = None  # set if the score is the first fold's alone


@dataclass(frozen=True)
class FeatureAblation:
    """The audited model's cross-validated score with every column, and then after each removal."""

    metric: str
    steps: tuple[AblationStep, ...]
    dominant_columns: tuple[str, ...]


def find_removal_order(context: AnalysisContext) -> RemovalOrder:
    """Repeatedly remove the column with the largest permutation importance in a small forest, and refit it."""
    dataset, spec = context.dataset, build_screening_spec(context)
    row_indices = context.get_result(sample_default_screening_rows)
    removed_names, skills = list[str](), list[float]()
    for _ in range(min(MAX_STEP_COUNT + 1, len(dataset.features))):
        full_matrix = dataset.build_matrix_without(removed_names)
        matrix = build_screening_matrix(context, full_matrix, dataset.splitter, row_indices) or full_matrix
        predictions, loss_increases = context.fits.start_column_ranking(matrix, spec).result()
        skills.append(float(compute_skill_score(context, score_predicted_rows(matrix, predictions))))
        remaining_names = [name for name in dataset.feature_names if name not in removed_names]
        removed_names.append(remaining_names[int(loss_increases.argmax())])
    return RemovalOrder(tuple(removed_names[:-1]), tuple(skills), len(dataset.features))


def ablate_features(context: AnalysisContext) -> FeatureAblation:
    """Refit the audited model as each column of the removal order is excluded, stopping at invalid settings."""
    order, fits = context.get_result(find_removal_order), list[_AblationFit]()
    # Each step needs refits, so they end one step after the largest drop.
    step_count = min(len(order.columns), max(_MIN_STEP_COUNT, len(order.dominant_columns) + 1))
    quoted_column_sets = ((), order.dominant_columns if order.suggests_leak else ())  # the verdict has their scores
    is_one_fold_enough = _is_one_fold_enough(context)
    for columns in (order.columns[:count] for count in range(step_count + 1)):
        try:
            fits.append(_start_fit_without(context, columns, is_one_fold_enough and columns not in quoted_column_sets))
        except InputError:
            break
    steps = tuple(_build_step(context, fit) for fit in fits)
    return FeatureAblation(context.metric.name, steps, order.dominant_columns)


def score_without_columns(context: AnalysisContext, columns: tuple[str, ...]) -> AblationStep:
    """Return the audited model's cross-validated score when `columns` are left out."""
    return _build_step(context, _start_fit_without(context, columns, is_first_fold_only=False))


def _is_one_fold_enough(context: AnalysisContext) -> bool:
    """Return whether the folds are large, and each gives the audited model's score to within half the margin."""
    if len(context.matrix.folds[0].validation) < _MIN_SINGLE_FOLD_ROW_COUNT:
        return False
    scores = context.get_fold_scores()[context.metric.name]
    return bool(np.abs(scores - scores.mean()).max() <= context.metric.compute_margin(scores.mean()) / 2)


class _AblationFit(NamedTuple):
    removed: tuple[str, ...]
    context: AnalysisContext  # without those columns
    job: Job[CvResult]
    is_first_fold_only: bool


def _start_fit_without(context: AnalysisContext, columns: tuple[str, ...], is_first_fold_only: bool) -> _AblationFit:
    derived = context.derive_context(context.settings.build_exclusion_changes(columns)) if columns else context
    model = derived.get_model().with_folds(derived.matrix.folds[:1]) if is_first_fold_only else derived.get_model()
    return _AblationFit(columns, derived, model.start_cv_scoring(), is_first_fold_only)


def _build_step(context: AnalysisContext, fit: _AblationFit) -> AblationStep:
    """Wait for `fit`, and return its score. The interval is from the folds, or from a bootstrap of a single fold."""
    metric, matrix, result = context.metric, fit.context.matrix, fit.job.result()
    if not fit.is_first_fold_only:
        score = estimate_cv_score(result.scores[metric.name], metric, matrix.validation_train_ratio)
        return AblationStep(fit.removed, score)
    rows = matrix.folds[0].validation
    scores = bootstrap_pooled_scores(
        context, matrix.y[rows], result.predictions[rows], fit.context.dataset.group_ids[rows], matrix.get_weights(rows)
    )
    return AblationStep(fit.removed, scores[metric.name], len(rows))
