"""The Model interface. An analysis declares the capabilities that it requires, and never checks a model's type."""

from dataclasses import dataclass, field, replace
from enum import Flag, auto
from typing import Any, Self

import numpy as np
lazy from sklearn import get_config

from diagnostics.data.dataset import Dataset, InputRows
from diagnostics.data.matrix import ALL_ROWS, Matrix
from diagnostics.data.score_columns import RankingScore
from diagnostics.data.splits import Fold
from diagnostics.data.target_encoding import TargetEncoding
from diagnostics.metrics import Array, Scores
from diagnostics.models.fit_cache import FitCache
from diagnostics.models.refit_comparison import RefitComparison
from diagnostics.runtime.jobs import Job
from diagnostics.trees.evaluation import CvResult, DepthScores, EnsembleCvResult, OobScores
from diagnostics.trees.importance import ImportanceMeasurements, PermutationPlan


class Capability(Flag):
    """An operation or output that a model supports."""

    HELD_OUT_PREDICTIONS = auto()  # provides held-out predictions for the training rows
    PREDICT = auto()  # predicts new rows
    PROBABILITIES = auto()  # as a classifier, outputs probabilities and not only a ranking
    REFIT = auto()  # can be refitted
    DEPTH = auto()  # can be refitted with another max_depth
    TREES = auto()  # is made of trees, and so has MDI and cannot extrapolate
    SHAP = auto()  # has SHAP values
    ENSEMBLE_MEMBERS = auto()  # is an ensemble whose members can predict separately
    OOB = auto()  # has out-of-bag predictions
    BUILT_IN = auto()  # is a built-in model, which can be refitted with any settings
    TREE_SPEC = auto()  # is a built-in tree or forest, whose hyperparameters are a ModelSpec
    ORIGINAL = auto()  # has the user's fitted estimator, which its refits must reproduce


@dataclass(frozen=True, eq=False)
class UserEstimator:
    """A user's estimator. Audits that hold the same instance share their fits."""

    estimator: Any
    # Captured here because it is thread-local, so the pool's threads would not see the caller's configuration.
    sklearn_config: dict[str, Any] = field(default_factory=lambda: get_config())


@dataclass(frozen=True, eq=False)
class ShapExplanation:
    """SHAP values of some rows. The base values plus the sum over the columns equal the predictions."""

    shap_values: Array  # (rows, columns, outputs)
    base_values: Array  # (rows, outputs)
    predictions: Array  # (rows, outputs)
    is_in_log_odds: bool = False  # for a regression: in logs


@dataclass(frozen=True, eq=False)
class TrainValidationScores:
    """A model's scores by fold, on the rows that it was fitted on and on the held-out rows."""

    train: Scores
    validation: Scores
    leaf_count: float = np.nan  # the mean per tree, if it is known


@dataclass(frozen=True, eq=False)
class Model:
    """One model on one audit's training rows. A subclass implements only the methods of its capabilities."""

    dataset: Dataset
    matrix: Matrix
    fits: FitCache

    @property
    def capabilities(self) -> Capability:
        raise NotImplementedError

    def describe_missing_capability(self, capability: Capability) -> str:
        """Return a clause that explains why the model lacks `capability`."""
        if Capability.OOB in capability:
            return "the audited model draws no bootstrap"
        return "the audited model is a single tree"

    @property
    def selects_own_inputs(self) -> bool:
        """Whether the model selects and preprocesses its input columns itself, instead of using the plan's features."""
        return False

    @property
    def has_precomputed_predictions(self) -> bool:
        """Whether the predictions were supplied with the table, instead of coming from one fit per fold."""
        return False

    @property
    def feature_columns(self) -> list[str]:
        """The names of the columns that the model learns from."""
        return self.dataset.feature_names

    @property
    def required_columns(self) -> list[str]:
        """The names of the columns that new rows must have to be predicted."""
        return self.feature_columns

    def depends_on_column(self, column: str) -> bool:
        """Return whether the model's predictions can depend on `column`."""
        return column in self.feature_columns

    @property
    def ranking(self) -> RankingScore | None:
        """The description of the model's output if it lacks the PROBABILITIES capability, otherwise None."""
        return None

    def has_decision_threshold(self) -> bool:
        """Return whether the model defines a decision threshold, which is then the default threshold rule."""
        return bool(self.ranking and self.ranking.is_labels)

    def get_decision_threshold(self) -> float | None:
        """Return the model's decision threshold, or None if it uses its library's default."""
        return None

    def compare_with_refits(self) -> RefitComparison:
        """Compare the user's fitted estimator with its refits. Requires the ORIGINAL capability."""
        raise NotImplementedError

    def with_folds(self, folds: tuple[Fold, ...]) -> Self:
        """Return a copy of the model that is cross-validated on `folds`."""
        return self.with_matrix(self.matrix.replace_folds(folds))

    def with_matrix(self, matrix: Matrix) -> Self:
        """Return a copy of the model that is cross-validated on `matrix`. Only a built-in model uses its features."""
        return replace(self, matrix=matrix)

    def start_cross_validation(self) -> Job[CvResult]:
        """Start the job that computes out-of-fold predictions and scores. Requires HELD_OUT_PREDICTIONS."""
        raise NotImplementedError

    def start_cv_scoring(self) -> Job[CvResult]:
        """Start cross-validation for a caller that needs only predictions and scores, which can be cheaper."""
        return self.start_cross_validation()

    def score_train_and_validation(self) -> TrainValidationScores:
        """Cross-validate the model, scoring each fold's training rows too. Requires the REFIT capability."""
        raise NotImplementedError

    def predict(self, input_rows: InputRows, fold_index: int = ALL_ROWS) -> Array:
        """Return predictions (rows, outputs) from the fit of fold `fold_index`. Requires the PREDICT capability."""
        raise NotImplementedError

    def predict_by_fold(self, input_rows: InputRows, fold_indices: Array) -> Array:
        """Predict each row with the fit of its fold in `fold_indices`. Requires the PREDICT capability."""
        predictions = np.empty((len(fold_indices), self.matrix.task.output_count))
        for fold_index in np.unique(fold_indices).tolist():
            row_indices = np.flatnonzero(fold_indices == fold_index)
            predictions[row_indices] = self.predict(input_rows.select_rows(row_indices), fold_index)
        return predictions

    def build_sklearn_estimator(self) -> Any:
        """Return the unfitted scikit-learn equivalent, which takes the model features. Requires BUILT_IN."""
        raise NotImplementedError

    @property
    def target_encoding(self) -> TargetEncoding | None:
        """The encoding that is applied to `matrix.x` before that estimator, if any. Requires BUILT_IN."""
        return self.matrix.target_encoding

    def start_importance(self, plan: PermutationPlan) -> Job[ImportanceMeasurements]:
        """Start the job that measures feature importances on each fold. Requires the REFIT capability."""
        raise NotImplementedError

    @property
    def max_depth(self) -> int | None:
        """The depth limit of the model's trees, or None if there is none. Requires the DEPTH capability."""
        return None

    @property
    def depth_curve_limit(self) -> int | None:
        """The max_depth at the last point of the depth curve, or None if the trees there are fully grown."""
        return None

    @property
    def needs_refit_per_depth(self) -> bool:
        """Whether each point of the depth curve requires a refit, instead of truncating fully grown trees."""
        return False

    def with_max_depth(self, max_depth: int | None) -> Self:
        """Return the same model with the depth limit `max_depth`. Requires the DEPTH capability."""
        raise NotImplementedError

    def start_depth_curve(self) -> Job[DepthScores]:
        """Start the job that computes training and validation scores by depth. Requires the DEPTH capability."""
        raise NotImplementedError

    def explain_rows(self, input_rows: InputRows, fold_index: int) -> ShapExplanation:
        """Compute SHAP values with the fit of fold `fold_index`. Requires the SHAP capability."""
        raise NotImplementedError

    def start_ensemble_curve(self) -> Job[EnsembleCvResult]:
        """Start the job that computes validation scores by member count. Requires the ENSEMBLE_MEMBERS capability."""
        raise NotImplementedError

    def start_oob_scoring(self) -> Job[OobScores]:
        """Start the job that scores the out-of-bag predictions. Requires the OOB capability."""
        raise NotImplementedError

    @property
    def is_constrained(self) -> bool:
        """Whether a hyperparameter keeps the trees from fitting every row, which biases OOB on small tables."""
        return self.max_depth is not None
