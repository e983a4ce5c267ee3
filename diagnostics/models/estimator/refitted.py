"""A Model whose scikit-learn estimator is cloned and fitted in the worker pool, on the shared folds."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from diagnostics.data.dataset import InputRows
from diagnostics.data.matrix import ALL_ROWS
from diagnostics.metrics import Array, Scores, stack_scores
from diagnostics.models.estimator import attribution, members, traversal
from diagnostics.models.estimator.fitting import (
    EstimatorCvResult,
    FittedEstimator,
    RefitRequest,
    RefitResult,
    RefitSetup,
    fit_and_predict,
    predict_frame,
)
from diagnostics.models.estimator.importance import compute_fold_importance
from diagnostics.models.estimator.structure import get_chain
from diagnostics.models.estimator.template import resolve_searches
from diagnostics.models.model import Model, ShapExplanation, TrainValidationScores
from diagnostics.runtime.jobs import Job
from diagnostics.runtime.pool import map_on_pool
from diagnostics.tasks import Classification
from diagnostics.trees.evaluation import (
    CvResult,
    DepthScores,
    EnsembleCvResult,
    FitCost,
    OobScores,
    build_depth_scores,
    build_ensemble_cv_result,
    sample_depth_curve_rows,
)
from diagnostics.trees.importance import ImportanceMeasurements, PermutationPlan, aggregate_fold_importances

_REFIT_DEPTHS = (1, 2, 3, 4, 6, 8, 12)  # the points of a depth curve that requires one refit per point
_SECONDS_PER_VALUE = 1e-6  # roughly a booster's fitting time per table value


@dataclass(frozen=True, eq=False)
class RefittedModel(Model):
    """A Model that evaluates a scikit-learn estimator by fitting its clones. A subclass supplies the estimator."""

    # Empty, or the one max_depth that replaces the estimator's.
    depth_override: tuple[int | None, ...] = field(default=(), kw_only=True)

    # To be implemented by a subclass

    @property
    def _base_setup(self) -> RefitSetup:
        """The template, training rows and call convention that all refits share."""
        raise NotImplementedError

    @property
    def _estimator_key(self) -> Hashable:
        """A key that identifies the estimator and its inputs, apart from the matrix."""
        raise NotImplementedError

    def _convert_rows(self, input_rows: InputRows) -> pd.DataFrame:
        """Return `input_rows` in the form that the clones are trained on."""
        raise NotImplementedError

    @property
    def _declared_max_depth(self) -> int | None:
        """The depth limit that the estimator itself sets, or None."""
        raise NotImplementedError

    @property
    def _depth_parameter(self) -> str:
        """The name of the predictor's parameter that limits tree depth."""
        return "max_depth"

    @property
    def _has_search(self) -> bool:
        """Whether the predictor is wrapped in a hyperparameter search."""
        return False

    def _estimate_fit_seconds(self) -> float:
        """Return a rough single-core time for one fit, for ordering and forecasting work."""
        return _SECONDS_PER_VALUE * len(self.matrix.y) * len(self.feature_columns)

    # Predictions and importance

    def start_cross_validation(self) -> Job[EstimatorCvResult]:
        """Start cross-validation, keeping each fold's fitted clone in the result."""
        return self._start_job("clones", lambda: self._cross_validate(keep_clones=True))

    def start_cv_scoring(self) -> Job[EstimatorCvResult]:
        """Start cross-validation without keeping the clones, or reuse the job that keeps them if it exists."""
        if self._get_job_key("clones") in self.fits.jobs:
            return self.start_cross_validation()
        return self._start_job("scores", lambda: self._cross_validate(keep_clones=False))

    def predict(self, input_rows: InputRows, fold_index: int = ALL_ROWS) -> Array:
        return self._run_on_pool(predict_frame, (self.get_clone(fold_index), self._convert_rows(input_rows)))

    def start_importance(self, plan: PermutationPlan) -> Job[ImportanceMeasurements]:
        return self._start_job(
            plan,
            lambda: aggregate_fold_importances(self.matrix, self._map_over_fold_clones(compute_fold_importance, plan)),
        )

    def explain_rows(self, input_rows: InputRows, fold_index: int) -> ShapExplanation:
        request = fold_index, self.get_clone(fold_index), self._convert_rows(input_rows)
        return self._run_on_pool(attribution.explain_input_columns, request)

    def start_ensemble_curve(self) -> Job[EnsembleCvResult]:
        return self._start_job(
            "ensemble curve",
            lambda: build_ensemble_cv_result(self.matrix, self._map_over_fold_clones(members.score_members)),
        )

    def start_oob_scoring(self) -> Job[OobScores]:
        return self._start_job(
            "oob", lambda: self._run_on_pool(members.score_out_of_bag, resolve_searches(self._setup.template))
        )

    # Depth

    @property
    def max_depth(self) -> int | None:
        return self.depth_override[0] if self.depth_override else self._declared_max_depth

    @property
    def depth_curve_limit(self) -> int | None:
        return max(*_REFIT_DEPTHS, self.max_depth or 0)

    @property
    def needs_refit_per_depth(self) -> bool:
        return self._start_truncated_depth_curve().result() is None

    def with_max_depth(self, max_depth: int | None) -> Self:
        # A search selects a depth in each fold, so any fixed depth overrides it.
        is_unchanged = max_depth == self._declared_max_depth and not self._has_search
        return replace(self, depth_override=() if is_unchanged else (max_depth,))

    def start_depth_curve(self) -> Job[DepthScores]:
        return self._start_job(
            "depths", lambda: self._start_truncated_depth_curve().result() or self._refit_at_each_depth()
        )

    def _start_truncated_depth_curve(self) -> Job[DepthScores | None]:
        """Start computing the depth curve by truncating fully grown trees. The result is None if that is invalid."""

        def compute_curve() -> DepthScores | None:
            if not traversal.can_truncate_trees(get_chain(self._setup.template).predictor) or self._has_search:
                return None
            summaries = self.with_max_depth(None)._map_over_fold_clones(traversal.score_truncated_trees)
            return None if None in summaries else build_depth_scores([summary for summary in summaries if summary])

        return self._start_job("truncated", compute_curve)

    def _refit_at_each_depth(self) -> DepthScores:
        """Compute the depth curve by cross-validating the estimator once for each max_depth."""
        limit_by_depth: dict[int, int | None] = {
            depth: depth for depth in sorted({*_REFIT_DEPTHS, self.max_depth or 1})
        }
        if self.depth_curve_limit is None:
            clones = self.with_max_depth(None).start_cross_validation().result().fitted_clones
            full_depth = max(1, *(traversal.get_max_depth(clone) for clone in clones))
            limit_by_depth = {depth: limit for depth, limit in limit_by_depth.items() if depth < full_depth}
            limit_by_depth[full_depth] = None
        models = [self.with_max_depth(limit) for limit in limit_by_depth.values()]
        jobs = [model._start_train_and_validation_scoring() for model in models]
        train_scores = stack_scores([job.result().train for job in jobs])
        cv_scores = stack_scores([job.result().validation for job in jobs])
        curves = ({name: curve.T for name, curve in scores.items()} for scores in (train_scores, cv_scores))
        return DepthScores(np.array(list(limit_by_depth)), *curves)

    def score_train_and_validation(self) -> TrainValidationScores:
        return self._start_train_and_validation_scoring().result()

    def _start_train_and_validation_scoring(self) -> Job[TrainValidationScores]:
        return self._start_job("train and validation scores", self._compute_train_and_validation_scores)

    def _compute_train_and_validation_scores(self) -> TrainValidationScores:
        """Refit each fold, and return the scores by fold on its sampled training rows and on its validation rows."""
        matrix = self._setup.matrix
        row_sets = [sample_depth_curve_rows(matrix, fold_index) for fold_index in range(len(matrix.folds))]
        refits = self._refit_folds(row_sets, keep_clones=False)

        def score_row_set(set_index: int) -> Scores:
            fold_scores = [
                matrix.score_rows(fold_rows[set_index], refit.predictions[set_index])
                for fold_rows, refit in zip(row_sets, refits, strict=True)
            ]
            return stack_scores(fold_scores)

        return TrainValidationScores(score_row_set(0), score_row_set(1))

    # Refits

    def _cross_validate(self, keep_clones: bool) -> EstimatorCvResult:
        """Fit a clone on each fold, and return the out-of-fold predictions and scores."""
        refits = self._refit_folds([[fold.validation] for fold in self.matrix.folds], keep_clones)
        cost = FitCost(float(np.mean([refit.fit_seconds for refit in refits])), np.nan, 0)
        fold_predictions = [refit.predictions[0] for refit in refits]
        result = CvResult.from_fold_predictions(self._setup.matrix, fold_predictions, cost)
        return EstimatorCvResult(**vars(result), fitted_clones=[refit.fitted for refit in refits if refit.fitted])

    def _refit_folds(self, rows_to_predict: list[list[Array]], keep_clones: bool) -> list[RefitResult]:
        """Fit a clone on each fold, and predict each array of row indices in `rows_to_predict[fold_index]`."""
        frame = self._setup.frame
        requests = [
            RefitRequest(
                self._get_template(fold_index),
                self.matrix.get_train_indices(fold_index),
                [frame.iloc[rows] for rows in row_sets],
                keep_clones,
            )
            for fold_index, row_sets in enumerate(rows_to_predict)
        ]
        return self._map_on_pool(fit_and_predict, requests)

    def _get_template(self, fold_index: int) -> Any:
        """Return the unfitted estimator for a fold, with any depth override applied.

        With an override, a search is replaced by the best estimator that it selected in that fold.
        """
        if not self.depth_override:
            return self._base_setup.template
        searched = replace(self, depth_override=()).get_clone(fold_index).estimator if self._has_search else None
        template = resolve_searches(self._setup.template if searched is None else searched)
        get_chain(template).predictor.set_params(**{self._depth_parameter: self.max_depth})
        return template

    def get_clone(self, fold_index: int) -> FittedEstimator:
        """Return the clone fitted on fold `fold_index`, or on all training rows for ALL_ROWS. Fit it if necessary."""
        if fold_index != ALL_ROWS:
            return self.start_cross_validation().result().fitted_clones[fold_index]
        setup = self._base_setup  # since self._setup can need this clone's threshold
        request = RefitRequest(
            self._get_template(fold_index), self.matrix.get_train_indices(fold_index), [], return_estimator=True
        )
        refit = self._start_job("all rows", lambda: next(map_on_pool(fit_and_predict, setup, [request]))).result()
        assert refit.fitted
        return refit.fitted

    # Jobs

    def _get_job_key(self, name: Hashable) -> Hashable:
        """Return the cache key of the job `name`, which covers everything that the refits depend on."""
        return name, self._estimator_key, self.depth_override, self.matrix.digest

    def _start_job[R](self, name: Hashable, compute: Callable[[], R]) -> Job[R]:
        """Start `compute` as the job `name` of this model, or return that job if it is cached."""
        return self.fits.jobs.start_job(self._get_job_key(name), compute)

    def _map_on_pool[R](self, function: Callable[[RefitSetup, Any], R], requests: list[Any]) -> list[R]:
        """Return `function(setup, request)` for each request, computed in the worker pool."""
        estimated_seconds = self._estimate_fit_seconds() * len(requests)
        return list(map_on_pool(function, self._setup, requests, estimated_seconds))

    def _run_on_pool[R](self, function: Callable[[RefitSetup, Any], R], request: Any) -> R:
        """Return `function(setup, request)`, computed in the worker pool."""
        return self._map_on_pool(function, [request])[0]

    def _map_over_fold_clones[R](self, function: Callable[[RefitSetup, Any], R], *arguments: Any) -> list[R]:
        """Return `function(setup, (fold_index, clone, *arguments))` for each fold, computed in the worker pool."""
        clones = self.start_cross_validation().result().fitted_clones
        requests = [(fold_index, clone, *arguments) for fold_index, clone in enumerate(clones)]
        return self._map_on_pool(function, requests)

    @cached_property
    def _setup(self) -> RefitSetup:
        """The refit setup, with the estimator's decision threshold, so that accuracy and F1 match `predict`."""
        setup, threshold = self._base_setup, self.get_decision_threshold()
        if threshold is None:
            return setup
        return replace(setup, matrix=replace(setup.matrix, task=Classification(2, threshold)))
