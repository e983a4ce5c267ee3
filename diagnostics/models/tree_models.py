"""The built-in tree models: a decision tree, bagging, a random forest and Extra-Trees."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np
lazy from sklearn import ensemble, tree

from diagnostics.config.settings import Settings
from diagnostics.data.dataset import InputRows
from diagnostics.data.matrix import ALL_ROWS, Matrix
from diagnostics.metrics import Array
from diagnostics.models.model import Capability, Model, ShapExplanation, TrainValidationScores
from diagnostics.runtime.jobs import Job
from diagnostics.tasks import Task
from diagnostics.trees.batches import map_tree_batches
from diagnostics.trees.evaluation import CvResult, OobScores, TreeCvResult, predict_with_trees
from diagnostics.trees.flat import FlatTrees
from diagnostics.trees.grow import TreeBatch
from diagnostics.trees.importance import ImportanceMeasurements, PermutationPlan, append_probes
from diagnostics.trees.spec import ModelSpec
from diagnostics.trees.tree_shap import sum_tree_explanations


@dataclass(frozen=True, eq=False)
class TreeModel(Model):
    """A built-in tree or tree ensemble, with the hyperparameters in `spec`."""

    spec: ModelSpec
    cache_trees: bool  # set for the audited model, whose trees are reused for SHAP and for predictions

    @property
    def capabilities(self) -> Capability:
        unsupported = Capability.ORIGINAL
        if not self.spec.is_ensemble:
            unsupported |= Capability.ENSEMBLE_MEMBERS
        if not self.spec.bootstrap:
            unsupported |= Capability.OOB
        return ~unsupported

    def with_matrix(self, matrix: Matrix) -> Self:
        return replace(self, matrix=matrix, cache_trees=False)

    def start_cross_validation(self) -> Job[TreeCvResult]:
        return self.fits.start_cross_validation(self.matrix, self.spec, self.cache_trees)

    def start_cv_scoring(self) -> Job[CvResult]:
        return self.fits.start_cv_scoring(self.matrix, self.spec, self.cache_trees)

    def score_train_and_validation(self) -> TrainValidationScores:
        result = self.start_cross_validation().result()
        train_scores = {name: curve[:, -1] for name, curve in result.train_scores.items()}
        leaf_count = (result.cost.nodes / self.spec.tree_count + 1) / 2  # a binary tree has 2n - 1 nodes
        return TrainValidationScores(train_scores, result.scores, leaf_count)

    def predict(self, input_rows: InputRows, fold_index: int = ALL_ROWS) -> Array:
        return predict_with_trees(self.matrix, self.spec, self.dataset.build_model_input(input_rows), fold_index)

    def build_sklearn_estimator(self) -> Any:
        """Return the estimator that grows the same trees, given a target that `matrix.scale` has transformed."""
        spec, is_classification = self.spec, self.matrix.task.is_classification
        if spec.has_random_splits:
            family = "ExtraTrees"
        elif spec.is_ensemble:
            family = "RandomForest"
        else:
            family = "DecisionTree"
        parameters: dict[str, Any] = {
            "max_features": spec.resolve_max_features(self.matrix),
            "min_samples_leaf": spec.min_samples_leaf,
            "max_depth": spec.max_depth,
            "random_state": spec.seed,
        }
        if spec.is_ensemble:
            parameters |= {"n_estimators": spec.tree_count, "bootstrap": spec.bootstrap}
            parameters["max_samples"] = spec.max_samples and float(spec.max_samples)
        if is_classification:
            balanced_mode = "balanced_subsample" if spec.bootstrap else "balanced"
            parameters |= {
                "criterion": spec.criterion,
                "class_weight": balanced_mode if spec.is_class_balanced else None,
            }
        class_name = family + ("Classifier" if is_classification else "Regressor")
        return getattr(ensemble if spec.is_ensemble else tree, class_name)(**parameters)

    def start_importance(self, plan: PermutationPlan) -> Job[ImportanceMeasurements]:
        return self.fits.start_importance(append_probes(self.matrix, plan.seed), self.spec, plan)

    @property
    def max_depth(self) -> int | None:
        return self.spec.max_depth

    def with_max_depth(self, max_depth: int | None) -> Self:
        if max_depth == self.max_depth:
            return self
        return replace(self, spec=replace(self.spec, max_depth=max_depth), cache_trees=False)

    def start_depth_curve(self) -> Job[TreeCvResult]:
        """Start cross-validating fully grown trees. The result includes their scores when truncated at each depth."""
        return self.with_max_depth(None).start_cross_validation()

    def explain_rows(self, input_rows: InputRows, fold_index: int) -> ShapExplanation:
        x = self.matrix.encode_rows(self.dataset.build_model_input(input_rows), fold_index)
        explain_batch = partial(_explain_batch, x)
        batch_sums = next(map_tree_batches(self.matrix, self.spec, [fold_index], explain_batch, cache_trees=True))
        return average_tree_explanations(batch_sums, self.spec.tree_count)

    def start_ensemble_curve(self) -> Job[TreeCvResult]:
        """Start cross-validation, whose result includes the scores by tree count."""
        return self.start_cross_validation()

    def start_oob_scoring(self) -> Job[OobScores]:
        return self.fits.start_oob_scoring(self.matrix, self.spec, self.cache_trees)

    @property
    def is_constrained(self) -> bool:
        return bool(self.spec.min_samples_leaf > 1 or self.spec.max_depth or self.spec.max_samples)


def _explain_batch(x: Array, matrix: Matrix, batch: TreeBatch, trees: FlatTrees) -> tuple[Array, Array, Array]:
    """Return the SHAP values by input column, base value and predictions for `x`, each summed over `trees`."""
    shap_values, base_value, predictions = sum_tree_explanations(trees, x)
    return matrix.sum_by_column(shap_values, 1), base_value, predictions


def average_tree_explanations(batch_sums: Iterable[tuple[Array, ...]], tree_count: int) -> ShapExplanation:
    """Return an ensemble's explanation from each batch's summed SHAP values, base value and predictions."""
    totals = reduce(lambda left, right: tuple(map(np.add, left, right, strict=True)), batch_sums)
    shap_values, base_value, predictions = (np.asarray(total / tree_count) for total in totals)
    return ShapExplanation(shap_values, np.broadcast_to(base_value, predictions.shape), predictions)


def build_default_spec(model_name: str, settings: Settings, task: Task, leaf_size: int = 1) -> ModelSpec:
    """Return the default hyperparameters of the built-in model `model_name`, with leaves of `leaf_size` rows."""
    return ModelSpec(
        is_ensemble=model_name != "tree",
        has_random_splits=model_name == "extra-trees",
        tree_count=1 if model_name == "tree" else settings.trees,
        bootstrap=settings.extra_trees_bootstrap if model_name == "extra-trees" else model_name != "tree",
        max_features=task.default_max_features.get(model_name, "all"),
        seed=settings.model_seed,
        min_samples_leaf=leaf_size,
    )


def build_model_spec(model_name: str, settings: Settings, task: Task, leaf_size: int = 1) -> ModelSpec:
    """Return the hyperparameters of `model_name`: the user's if it is the audited model, otherwise the defaults."""
    spec = build_default_spec(model_name, settings, task, leaf_size)
    if model_name != settings.model:
        return spec
    return replace(
        spec,
        max_features=settings.max_features or spec.max_features,
        min_samples_leaf=settings.min_samples_leaf or leaf_size,
        max_depth=settings.max_depth,
        max_samples=settings.max_samples if spec.bootstrap else None,
        is_class_balanced=task.is_classification and settings.class_weight == "balanced",
        criterion=settings.criterion if task.is_classification else spec.criterion,
    )
