"""Grid search over max_features and min_samples_leaf, with one fit per candidate where OOB is unbiased."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.overfitting import DepthAdvice, find_pending_depth_advice
from diagnostics.analyses.predictions import find_unbiased_oob_rows
from diagnostics.analyses.uncertainty import (
    ComparisonOutcome,
    RemedyEffect,
    ScoreDifference,
    classify_symmetric_difference,
    compare_paired_scores,
    compute_half_width,
)
from diagnostics.metrics import Array
from diagnostics.models.tree_models import build_default_spec
from diagnostics.runtime.jobs import Job
from diagnostics.trees.evaluation import OobScores, score_predicted_rows
from diagnostics.trees.spec import ModelSpec

_LEAF_SIZES = (1, 3, 10, 25)
_MIN_OOB_TREE_COUNT = 20  # a row is in all n bootstrap samples with probability 0.632**n, about 1e-4 at 20
_MIN_LEAF_COUNT = 40  # a leaf size is tried only if the rows can fill this many leaves; a judgement
_ALWAYS_TRIED_LEAF_SIZE = 3  # sizes up to this one are tried on a table of any size


@dataclass(frozen=True, eq=False)
class TuningResult:
    """The score of every grid candidate, and a cross-validated confirmation of the best one."""

    model: str
    metric: str
    oob_skip_reason: str  # empty when the scores are OOB
    # max_features, min_samples_leaf, score, folds, nodes, best, default, ties, and a ScoreDifference from the best
    cells: pd.DataFrame
    gain: ScoreDifference  # the best candidate's score minus that of the defaults
    current_candidate_index: int | None = None  # the row of `cells` with the audit's own settings
    confirmation: RemedyEffect | None = None  # the best candidate against the current settings, by CV
    pending_depth_advice: DepthAdvice | None = None  # advice that Findings and Overfitting already give

    @property
    def best(self) -> int:
        """The row index of the best candidate in `cells`."""
        return int(self.cells["best"].idxmax())

    def settings_of(self, cell: int) -> dict[str, Any]:
        """Return the settings changes that adopt the candidate in row `cell` of `cells`."""
        return {name: int(self.cells[name][cell]) for name in ("max_features", "min_samples_leaf")} | {"tuned": True}


def tune_hyperparameters(context: AnalysisContext) -> TuningResult:
    """Score a grid of max_features and min_samples_leaf, by OOB where it is unbiased and by CV otherwise."""
    spec, (row_count, feature_count) = context.get_model_spec(), context.matrix.x.shape
    default_spec = build_default_spec(context.settings.model, context.settings, context.task)
    default_max_features = default_spec.resolve_max_features(context.matrix)
    max_features_values = {default_max_features, spec.resolve_max_features(context.matrix)}
    if context.settings.model != "bagging":  # bagging with fewer features would be a random forest
        sqrt_feature_count = math.sqrt(feature_count)
        max_features_values |= {
            1,
            round(sqrt_feature_count / 4),
            round(sqrt_feature_count / 2),
            int(sqrt_feature_count),
            int(2 * sqrt_feature_count),
            feature_count,
        }
    # Large leaves on few rows bias OOB, and leave little to tune.
    default_leaf_size = context.dataset.default_leaf_size
    max_leaf_size = max(_ALWAYS_TRIED_LEAF_SIZE, row_count / _MIN_LEAF_COUNT)
    leaf_sizes = {size for size in _LEAF_SIZES if size <= max_leaf_size} | {spec.min_samples_leaf, default_leaf_size}
    grid = [
        (max_features, leaf_size)
        for max_features in sorted(max_features_values)
        if 1 <= max_features <= feature_count
        for leaf_size in sorted(leaf_sizes)
    ]

    is_oob_unbiased, oob_skip_reason = find_unbiased_oob_rows(context)
    if is_oob_unbiased.all():
        oob_skip_reason = "" if spec.tree_count >= _MIN_OOB_TREE_COUNT else "some have no tree that left them out"
    jobs = [
        _start_candidate_fit(
            context, replace(spec, max_features=max_features, min_samples_leaf=leaf_size), not oob_skip_reason
        )
        for max_features, leaf_size in grid
    ]
    summaries = [_summarize_candidate_fit(context, job.result()) for job in jobs]
    candidates = pd.DataFrame(grid, columns=["max_features", "min_samples_leaf"])
    candidates["score"], candidates["folds"], candidates["nodes"] = zip(*summaries, strict=True)

    def compare_candidates(index: int, reference_index: int) -> ScoreDifference:
        """Return the score of candidate `index` minus that of `reference_index`, with an interval paired by fold."""
        score, fold_scores, _ = summaries[index]
        reference_score, reference_fold_scores, _ = summaries[reference_index]
        return classify_symmetric_difference(
            score - reference_score,
            compute_half_width(fold_scores - reference_fold_scores, context.matrix.validation_train_ratio),
            context.metric,
            reference_score,
        )

    best_index = int((context.metric.sign * candidates["score"]).idxmax())
    default_index = grid.index((default_max_features, default_leaf_size))
    candidates = candidates.join(
        pd.DataFrame([asdict(compare_candidates(index, best_index)) for index in candidates.index])
    )
    candidates = candidates.assign(
        best=candidates.index == best_index,
        default=candidates.index == default_index,
        ties=candidates["outcome"] == ComparisonOutcome.EQUIVALENT,
        folds=candidates["folds"].map(list),
    )
    return TuningResult(
        context.settings.model,
        context.metric.name,
        oob_skip_reason,
        candidates,
        gain=compare_candidates(best_index, default_index),
        current_candidate_index=grid.index((spec.resolve_max_features(context.matrix), spec.min_samples_leaf)),
        confirmation=_cross_validate_candidate(context, *grid[best_index]),
        pending_depth_advice=find_pending_depth_advice(context),
    )


def _cross_validate_candidate(context: AnalysisContext, max_features: int, leaf_size: int) -> RemedyEffect:
    """Cross-validate one candidate, and compare it with the current settings.

    The grid's scores need confirmation: OOB is biased against few trees and large leaves, and the best of many
    candidates has an optimistic selection bias.
    """
    candidate_job = context.fits.start_cross_validation(
        context.matrix, replace(context.get_model_spec(), max_features=max_features, min_samples_leaf=leaf_size)
    )
    current_scores, candidate_scores = (
        job.result().scores[context.metric.name] for job in (context.start_cv(), candidate_job)
    )
    gain = compare_paired_scores(
        candidate_scores, current_scores, context.metric, context.matrix.validation_train_ratio
    )
    return RemedyEffect(float(current_scores.mean()), float(candidate_scores.mean()), gain)


def _start_candidate_fit(context: AnalysisContext, spec: ModelSpec, use_oob: bool) -> Job[Any]:
    """Start scoring `spec`, out of bag if `use_oob` is True and by cross-validation otherwise."""
    if use_oob:
        return context.fits.start_oob_scoring(context.matrix, spec)
    return context.fits.start_cross_validation(context.matrix, spec)


def _summarize_candidate_fit(context: AnalysisContext, fit: Any) -> tuple[float, Array, float]:
    """Return the main-metric score, the scores by fold and the node count of an OOB or CV result.

    OOB predictions are scored on each fold's validation rows, so that candidates can be compared in pairs.
    """
    metric_name = context.metric.name
    if isinstance(fit, OobScores):
        fold_scores = np.array(
            [
                score_predicted_rows(context.matrix, fit.predictions, fold.validation)[metric_name]
                for fold in context.matrix.folds
            ]
        )
        return float(fit.scores_by_tree_count[metric_name][-1]), fold_scores, fit.cost.nodes
    return float(fit.scores[metric_name].mean()), fit.scores[metric_name], fit.cost.nodes
