"""Cross-validated scores with other columns or another split. Only the training rows are used."""

from dataclasses import dataclass, replace

import numpy as np

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.importance import compute_feature_importance
from diagnostics.analyses.uncertainty import (
    ComparisonOutcome,
    ScoreDifference,
    compare_paired_scores,
    compute_standard_error,
)
from diagnostics.data.matrix import Matrix
from diagnostics.data.splits import Fold, Splitter
from diagnostics.data.validation import describe_invalid_folds
from diagnostics.errors import InputError
from diagnostics.metrics import Array, Scores
from diagnostics.models.tree_models import build_default_spec
from diagnostics.trees.evaluation import score_predicted_rows
from diagnostics.trees.spec import ModelSpec

# The size of a screening fit, which only decides whether a full refit is worthwhile. Both are judgements.
_SCREENING_TREE_COUNT = 25
_SCREENING_ROW_COUNT = 4000
_MIN_SAMPLED_CLASS_SIZE = 100  # a class with fewer expected rows in the sample is rare; a judgement
_RARE_CLASS_SAMPLE_FACTOR = 5  # how many times larger the sample is if a class is rare; a judgement
_MAX_SMALL_GROUP_SIZE = 20  # groups with a lower mean row count are sampled whole; a judgement


@dataclass(frozen=True)
class FeatureTrimming:
    """The audited model's CV score before and after dropping the columns whose importance does not exceed noise."""

    metric: str
    dropped_columns: tuple[str, ...]
    kept_column_count: int
    score_before: float
    score_after: float
    difference: ScoreDifference

    @property
    def is_safe(self) -> bool:
        """Whether some but not all columns are dropped, and the score is equivalent or better without them."""
        is_at_least_as_good = self.difference.outcome in (ComparisonOutcome.BETTER, ComparisonOutcome.EQUIVALENT)
        return bool(self.dropped_columns and self.kept_column_count) and is_at_least_as_good


@dataclass(frozen=True)
class SkillEstimate:
    """The cross-validated skill score of a screening fit: 0 for the baseline and 1 for a perfect model."""

    pooled_skill: float  # over all held-out rows at once: a fold of few groups has too little variance on its own
    mean_fold_skill: float  # over the folds that can be scored
    standard_error: float

    @property
    def best_skill(self) -> float:
        """The higher estimate. Dissimilar folds lower a pooled ROC AUC, and low-variance folds the mean R²."""
        return max(self.pooled_skill, self.mean_fold_skill)


def cross_validate_built_in_model(context: AnalysisContext, matrix: Matrix) -> Scores:
    """Cross-validate the configured built-in model on `matrix`, and return its fold scores by metric name."""
    return context.get_model(context.settings.model).with_matrix(matrix).start_cv_scoring().result().scores


def build_screening_spec(context: AnalysisContext) -> ModelSpec:
    """Return a small default forest, so that no search depends on which model is audited."""
    default_spec = build_default_spec("forest", context.settings, context.task, context.dataset.default_leaf_size)
    return replace(default_spec, tree_count=_SCREENING_TREE_COUNT)


def build_screening_matrix(
    context: AnalysisContext, matrix: Matrix, splitter: Splitter, row_indices: Array
) -> Matrix | None:
    """Return the rows `row_indices` of `matrix` with the folds of `splitter`, or None if they cannot be split."""
    try:
        sample_matrix = matrix.resplit_rows(splitter, context.settings.folds, row_indices)
    except ValueError:  # too few dates, or too few rows of any class
        return None
    return None if any(min(map(len, fold)) < 2 for fold in sample_matrix.folds) else sample_matrix


def estimate_skill_score(
    context: AnalysisContext, matrix: Matrix, splitter: Splitter, row_indices: Array
) -> SkillEstimate | None:
    """Estimate the skill score cheaply, by cross-validating a small forest on `row_indices`.

    Callers use it to decide whether a full refit is worthwhile. Return None if the rows cannot be split, or if fewer
    than two folds can be scored.
    """
    if (sample_matrix := build_screening_matrix(context, matrix, splitter, row_indices)) is None:
        return None
    spec = build_screening_spec(context)
    fit = context.fits.start_cv_scoring(sample_matrix, spec).result()
    fold_skills = compute_skill_score(context, fit.scores)
    valid_skills = fold_skills[~np.isnan(fold_skills)]
    if len(valid_skills) < 2:
        return None
    pooled_skill = float(compute_skill_score(context, score_predicted_rows(sample_matrix, fit.predictions)))
    return SkillEstimate(pooled_skill, float(valid_skills.mean()), float(compute_standard_error(valid_skills)))


def estimate_skill_without_columns(context: AnalysisContext, columns: list[str]) -> float:
    """Estimate the skill score without `columns`, cheaply enough for a search over many column sets.

    Fall back to full cross-validation if the screening sample cannot be scored.
    """
    matrix = context.dataset.build_matrix_without(columns)
    row_indices = context.get_result(sample_default_screening_rows)
    if estimate := estimate_skill_score(context, matrix, context.dataset.splitter, row_indices):
        return estimate.pooled_skill
    fold_scores = cross_validate_built_in_model(context, matrix)
    return float(compute_skill_score(context, fold_scores).mean())


def sample_default_screening_rows(context: AnalysisContext) -> Array:
    """Sample screening rows with the dataset's splitter. Takes a context so that `get_result` can cache the sample."""
    return sample_screening_rows(context.dataset.splitter)


def sample_screening_rows(splitter: Splitter) -> Array:
    """Return the sorted indices of a random sample of a few thousand rows, or more if a class is rare.

    Small groups are sampled whole, since sampling by row would reduce most of them to a single row.
    """
    rng = np.random.default_rng(splitter.seed)
    row_order = rng.permutation(splitter.row_count)
    min_class_size = _MIN_SAMPLED_CLASS_SIZE * splitter.row_count / _SCREENING_ROW_COUNT
    if splitter.strata is not None and np.bincount(splitter.strata).min() < min_class_size:
        return np.sort(row_order[: _RARE_CLASS_SAMPLE_FACTOR * _SCREENING_ROW_COUNT])
    group_ids = splitter.group_ids
    if group_ids is not None and len(np.unique(group_ids)) > splitter.row_count / _MAX_SMALL_GROUP_SIZE:
        group_ranks = rng.permutation(group_ids.max() + 1)
        row_order = np.argsort(group_ranks[group_ids], kind="stable")
    return np.sort(row_order[:_SCREENING_ROW_COUNT])


def build_scorable_folds(context: AnalysisContext, splitter: Splitter) -> tuple[Fold, ...]:
    """Return the folds that `splitter` builds over the training rows. Raise InputError if they cannot be scored."""
    folds = splitter.build_folds(context.settings.folds)
    if error_message := describe_invalid_folds(context.matrix.y, folds):
        raise InputError(error_message)
    return folds


def compute_skill_score(context: AnalysisContext, scores: Scores) -> Array:
    """Convert `scores` to the task's skill score: 0 for the baseline, 1 for a perfect model, for any main metric."""
    return context.task.to_skill_score(scores[context.task.skill_metric])


def evaluate_feature_trimming(context: AnalysisContext) -> FeatureTrimming:
    """Cross-validate the built-in model without the columns whose importance does not exceed noise, and compare."""
    importances = context.get_result(compute_feature_importance, context.settings.model).table_without_probes
    dropped_columns = list(importances.loc[~importances["beats_noise"], "feature"])
    metric = context.metric
    scores_before, scores_after = (
        cross_validate_built_in_model(context, matrix)[metric.name]
        for matrix in (context.matrix, context.dataset.build_matrix_without(dropped_columns))
    )
    difference = compare_paired_scores(scores_after, scores_before, metric, context.matrix.validation_train_ratio)
    return FeatureTrimming(
        metric.name,
        tuple(dropped_columns),
        len(importances) - len(dropped_columns),
        float(scores_before.mean()),
        float(scores_after.mean()),
        difference,
    )
