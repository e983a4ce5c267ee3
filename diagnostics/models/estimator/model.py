"""A user's estimator as a Model: its refits, and the fitted estimator itself."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from diagnostics.config.settings import Settings
from diagnostics.data.dataset import InputRows
from diagnostics.data.estimator_metadata import FOREST, EstimatorMetadata
from diagnostics.data.matrix import ALL_ROWS
from diagnostics.data.score_columns import RankingScore
from diagnostics.errors import MissingEstimatorError
from diagnostics.metrics import Array, OutputKind
from diagnostics.models.estimator import lineage
from diagnostics.models.estimator.binding import EstimatorBinding
from diagnostics.models.estimator.decision_threshold import (
    has_custom_predict,
    has_threshold_wrapper,
    measure_decision_threshold,
)
from diagnostics.models.estimator.fitting import EstimatorError, RefitSetup, predict_frame
from diagnostics.models.estimator.refit_check import RefitCheck, mix_rows
from diagnostics.models.estimator.refitted import RefittedModel
from diagnostics.models.estimator.structure import SEARCH_TYPES, get_chain
from diagnostics.models.model import Capability, UserEstimator
from diagnostics.models.refit_comparison import RefitComparison
from diagnostics.runtime.pool import map_on_pool

_THRESHOLD_ROW_COUNT = 2000  # mixed rows on which the decision threshold is measured; a judgement


@dataclass(frozen=True, eq=False)
class EstimatorModel(RefittedModel):
    """A user's estimator or Pipeline, fitted or not."""

    metadata: EstimatorMetadata
    settings: Settings
    user_estimator: UserEstimator | None  # None in an audit that was reopened without it

    @property
    def capabilities(self) -> Capability:
        metadata, supported = self.metadata, Capability.HELD_OUT_PREDICTIONS | Capability.PREDICT | Capability.REFIT
        for capability, is_supported in (
            (Capability.PROBABILITIES, not metadata.is_ranking_only),
            (Capability.ORIGINAL, metadata.can_score_new_rows(self.settings)),
            (Capability.DEPTH, metadata.depth_parameter),
            (Capability.TREES | Capability.SHAP, metadata.ensemble_kind),
            (Capability.ENSEMBLE_MEMBERS | Capability.OOB, metadata.has_bootstrap),
        ):
            supported |= capability if is_supported else Capability(0)
        return supported

    def describe_missing_capability(self, capability: Capability) -> str:
        metadata = self.metadata
        output = "predicts labels" if self._predicts_labels else "ranks the rows"
        is_wrapped_forest = metadata.wrapper_name and metadata.ensemble_kind == FOREST
        oob_reason = "has no OOB score of its own" if is_wrapped_forest else "draws no bootstrap"
        reasons = {
            Capability.PROBABILITIES: f"{output}, and gives no probabilities",
            Capability.DEPTH: "has no depth",
            Capability.TREES | Capability.SHAP: "is no tree model",
            Capability.ENSEMBLE_MEMBERS | Capability.OOB: oob_reason,
            Capability.ORIGINAL: "is not used as it was fitted, so every result is a refit's",
            Capability.BUILT_IN | Capability.TREE_SPEC: "is not a built-in model, whose settings can be changed here",
        }
        return f"your model, {metadata.name}, {next(reason for flags, reason in reasons.items() if flags & capability)}"

    @property
    def selects_own_inputs(self) -> bool:
        return True

    @property
    def feature_columns(self) -> list[str]:
        return self.metadata.list_used_columns(self.settings)

    def depends_on_column(self, column: str) -> bool:
        """Return whether perturbing `column` changes a refit's predictions.

        An input column can be unused, because a step drops it or no tree splits on it.
        """
        if column not in self.feature_columns:
            return False
        input_name = self.metadata.input_name_by_column.get(column, column)

        def measure_dependence() -> bool:
            return self._run_on_pool(lineage.depends_on_column, (self.get_clone(0), input_name))

        return self._start_job(("depends", column), measure_dependence).result()

    @property
    def ranking(self) -> RankingScore | None:
        if self._predicts_labels:
            return RankingScore("prediction", 1, is_labels=True)
        return RankingScore("decision function", 1) if self.metadata.is_ranking_only else None

    @property
    def _predicts_labels(self) -> bool:
        return self.dataset.output_kind == OutputKind.LABELS

    def predict(self, input_rows: InputRows, fold_index: int = ALL_ROWS) -> Array:
        """Return predictions (rows, outputs), from the user's fitted estimator if the rows are from another file.

        A clone predicts rows of the primary file, which the fitted estimator may have been trained on, and predicts
        whenever `fold_index` selects a fold.
        """
        binding = self._binding
        if (
            self.metadata.can_score_new_rows(self.settings)
            and input_rows.is_from_second_file
            and fold_index == ALL_ROWS
        ):
            return self._run_on_pool(predict_frame, (binding.original, binding.convert_for_original(input_rows)))
        return super().predict(input_rows, fold_index)

    # The fitted estimator itself

    def compare_with_refits(self) -> RefitComparison:
        return self._start_job("comparison", self._compare_with_refits).result()

    def _compare_with_refits(self) -> RefitComparison:
        binding, cv = self._binding, self.start_cross_validation()
        original, frame, group_ids = binding.original, binding.original_frame, self.dataset.group_ids
        return RefitCheck(self._setup, original, frame, cv, group_ids, self._map_on_pool).compare_predictions()

    def has_decision_threshold(self) -> bool:
        is_wrapped = len(self.dataset.classes) == 2 and has_threshold_wrapper(self._estimator)
        return self._predicts_labels or is_wrapped or self.get_decision_threshold() is not None

    def get_decision_threshold(self) -> float | None:
        """Return a binary classifier's measured decision threshold, or None if it uses its library's default."""
        is_custom = self.metadata.is_fitted and has_custom_predict(self._estimator)
        is_binary = len(self.dataset.classes) == 2 and not self._predicts_labels
        if not (is_binary and (is_custom or has_threshold_wrapper(self._estimator))):
            return None
        base_model = replace(self, depth_override=())
        return base_model._start_job("threshold", base_model._measure_decision_threshold).result()

    def _measure_decision_threshold(self) -> float | None:
        """Measure the threshold of the fitted estimator, or of a refit on all rows if the estimator is unfitted.

        Return None if the threshold is the library's default or if predicting fails.
        """
        binding, setup = self._binding, self._binding.refit_setup  # since self._setup needs the threshold
        if self.metadata.is_fitted:
            fitted, frame = binding.original, binding.original_frame
        else:
            fitted, frame = self.get_clone(ALL_ROWS), setup.frame
        (mixed,) = mix_rows([frame], _THRESHOLD_ROW_COUNT)  # a forest's outputs for its training rows avoid the middle
        try:
            return next(map_on_pool(measure_decision_threshold, setup, [(fitted, mixed)]))
        except EstimatorError:  # the comparison with the refits reports it
            return None

    # Depth

    @property
    def max_depth(self) -> int | None:
        """The depth limit. For an unfitted search, the one that the folds select most often."""
        if self.depth_override or self.metadata.is_fitted or not self._has_search:
            return super().max_depth
        selected_depths = [
            clone.chain.predictor.get_params()[self.metadata.depth_parameter]
            for clone in self.start_cross_validation().result().fitted_clones
        ]
        most_common_depth = Counter(selected_depths).most_common(1)[0][0]
        return int(most_common_depth) if most_common_depth and most_common_depth > 0 else self.metadata.max_depth

    @property
    def depth_curve_limit(self) -> int | None:
        return None if self.metadata.ensemble_kind == FOREST else super().depth_curve_limit

    @property
    def _declared_max_depth(self) -> int | None:
        return self.metadata.max_depth

    @property
    def _depth_parameter(self) -> str:
        return self.metadata.depth_parameter

    @property
    def _has_search(self) -> bool:
        return get_chain(self._estimator).has_wrapper(SEARCH_TYPES)

    # Refits

    @property
    def _base_setup(self) -> RefitSetup:
        return self._binding.refit_setup

    @property
    def _estimator_key(self) -> Hashable:
        settings = self.settings
        columns = tuple(self.metadata.list_input_columns(settings)), tuple(self.feature_columns)
        refit_settings = settings.model_seed, settings.group, settings.group_stem
        return self.user_estimator, refit_settings, columns, self.dataset.train_rows_digest

    def _convert_rows(self, input_rows: InputRows) -> pd.DataFrame:
        return self._binding.convert_for_refits(input_rows)

    @property
    def _estimator(self) -> Any:
        return self._binding.estimator

    @cached_property
    def _binding(self) -> EstimatorBinding:
        """The estimator bound to this audit. Raises MissingEstimatorError if the audit was reopened without it."""
        if not self.user_estimator:
            raise MissingEstimatorError
        return EstimatorBinding(self.user_estimator, self.metadata, self.settings, self.dataset, self.matrix)
