"""The built-in linear model and gradient boosting: scikit-learn estimators on the plan's model features."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn._loss import HalfTweedieLoss  # boosting accepts this loss, but has no name for it
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, TweedieRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from diagnostics.config.settings import MODEL_LABELS
from diagnostics.data.dataset import InputRows
from diagnostics.data.matrix import Matrix
from diagnostics.data.target_encoding import TargetEncoding, apply_label_means
from diagnostics.data.target_scale import TargetScale
from diagnostics.metrics import POISSON_POWER, Array, OutputKind
from diagnostics.models.estimator.compiled_boosting import convert_to_compiled
from diagnostics.models.estimator.fitting import CallConvention, RefitSetup
from diagnostics.models.estimator.inputs import InputContainer
from diagnostics.models.estimator.refitted import RefittedModel
from diagnostics.models.model import Capability
from diagnostics.weighting import Weights, compute_weighted_mean, compute_weighted_variance

BOOSTING_ITERATION_COUNT = 100  # scikit-learn's default
_SECONDS_PER_BOOSTED_TREE = 5e-4  # roughly the time that does not depend on the table's size
_MAX_SOLVER_ITERATION_COUNT = 1000  # scikit-learn's 100 often ends before logistic regression has converged
_LOG_COEFFICIENT_PRIOR_STD = 0.3  # a label typically changes a rate by about a third; a judgement
# A linear model's design matrix is dense below both limits, and sparse otherwise. Both are judgements.
_DENSE_VALUE_COUNT_LIMIT = 20_000_000  # 160 MB of float64
_DENSE_COLUMN_COUNT_LIMIT = 500
_COMMON_CAPABILITIES = (
    Capability.HELD_OUT_PREDICTIONS
    | Capability.PREDICT
    | Capability.PROBABILITIES
    | Capability.REFIT
    | Capability.SHAP
    | Capability.BUILT_IN
)


@dataclass(frozen=True)
class EstimatorSpec:
    """The hyperparameters of the built-in linear model or of gradient boosting."""

    seed: int
    max_depth: int | None = None
    class_weight: str | None = None


@dataclass(frozen=True, eq=False)
class BuiltInEstimatorModel(RefittedModel):
    """A built-in scikit-learn estimator. Its input frame is `Matrix.x`, with columns x0, x1 and so on."""

    spec: EstimatorSpec

    def _build_predictor(self) -> Any:
        """Return the unfitted estimator that takes the model features, after any target encoding."""
        raise NotImplementedError

    @property
    def fit_weights(self) -> Weights:
        """The weights with a mean of 1, so that their unit does not change the strength of a penalty."""
        weights = self.matrix.weights
        return None if weights is None else weights / weights.mean()

    @property
    def _estimator_key(self) -> Hashable:
        return type(self).__name__, self.spec

    @property
    def _declared_max_depth(self) -> int | None:
        return self.spec.max_depth

    def _convert_rows(self, input_rows: InputRows) -> pd.DataFrame:
        return _build_feature_frame(self.dataset.build_model_input(input_rows))

    @cached_property
    def _base_setup(self) -> RefitSetup:
        matrix, frame = self.matrix, _build_feature_frame(self.matrix.x)
        template = convert_to_compiled(self.build_sklearn_estimator())
        if self.target_encoding:
            template = make_pipeline(CrossFittedEncoder(self.target_encoding), template)
        labels = np.arange(matrix.task.class_count) if matrix.task.is_classification else None
        container = InputContainer.FRAME if self.target_encoding else InputContainer.FLOAT_ARRAY
        return RefitSetup(
            template=template,
            frame=frame,
            input_columns=[list(frame.columns[matrix.column_indices == index]) for index in range(matrix.column_count)],
            convention=CallConvention(labels, OutputKind.VALUES, container, {}, "A fit of the built-in model"),
            matrix=replace(matrix.drop_features(), weights=self.fit_weights),
            groups=None,
            is_linear=Capability.TREES not in self.capabilities,
        )

    def build_sklearn_estimator(self) -> Any:
        """Return the predictor, with its target standardized if that is too extreme for scikit-learn to fit."""
        predictor = self._build_predictor()
        is_stable = (
            self.matrix.task.deviance_power
            or TargetScale.create_for_stability(self.matrix.task, self.matrix.y) == TargetScale()
        )
        return predictor if is_stable else TransformedTargetRegressor(predictor, transformer=StandardScaler())


def _build_feature_frame(x: Array) -> pd.DataFrame:
    return pd.DataFrame(x, columns=[f"x{index}" for index in range(x.shape[1])], copy=False)


class CrossFittedEncoder(BaseEstimator):  # type: ignore[misc]
    """A Pipeline step that applies a matrix's target encoding. A training frame is indexed by the matrix's rows."""

    def __init__(self, encoding: TargetEncoding) -> None:
        self.encoding = encoding

    def fit(self, frame: pd.DataFrame, y: Any) -> Self:
        self.label_means_ = self.encoding.fit_label_means(frame.to_numpy(), np.asarray(y), frame.index.to_numpy())
        return self

    def fit_transform(self, frame: pd.DataFrame, y: Any) -> Array:
        """Fit the encoder, and return the training rows, each encoded from other rows only."""
        self.fit(frame, y)
        return self.encoding.cross_fit(frame.to_numpy(), np.asarray(y), frame.index.to_numpy())

    def transform(self, frame: pd.DataFrame) -> Array:
        return apply_label_means(frame.to_numpy(), self.label_means_)


class BoostingModel(BuiltInEstimatorModel):
    """scikit-learn's histogram gradient boosting, with its default settings."""

    @property
    def capabilities(self) -> Capability:
        return _COMMON_CAPABILITIES | Capability.DEPTH | Capability.TREES

    def describe_missing_capability(self, capability: Capability) -> str:
        needs_bootstrap = capability & (Capability.OOB | Capability.ENSEMBLE_MEMBERS)
        return f"{MODEL_LABELS['boosting']} {'draws no bootstrap' if needs_bootstrap else 'is not a forest'}"

    def _estimate_fit_seconds(self) -> float:
        output_count = self.matrix.task.output_count
        return output_count * (BOOSTING_ITERATION_COUNT * _SECONDS_PER_BOOSTED_TREE + super()._estimate_fit_seconds())

    def _build_predictor(self) -> Any:
        spec = self.spec
        parameters = {"max_iter": BOOSTING_ITERATION_COUNT, "max_depth": spec.max_depth, "random_state": spec.seed}
        if power := self.matrix.task.deviance_power:
            loss = "poisson" if power == POISSON_POWER else HalfTweedieLoss(power=power)
            leaf_size = max(HistGradientBoostingRegressor().min_samples_leaf, self.dataset.default_leaf_size)
            return HistGradientBoostingRegressor(**parameters, loss=loss, min_samples_leaf=leaf_size)
        if not self.matrix.task.is_classification:
            return HistGradientBoostingRegressor(**parameters)
        # Early stopping holds out a stratified sample, which a class of one row makes impossible.
        early_stopping = False if _has_singleton_class(self.matrix) else "auto"
        return HistGradientBoostingClassifier(
            **parameters, class_weight=spec.class_weight, early_stopping=early_stopping
        )


def _has_singleton_class(matrix: Matrix) -> bool:
    """Return whether a class has exactly one row among all training rows, or among those of a fold."""
    return any(1 in np.bincount(y) for y in (matrix.y, *(matrix.y[fold.train] for fold in matrix.folds)))


class LinearModel(BuiltInEstimatorModel):
    """Logistic, ridge or Tweedie regression on standardized numbers, and on one-hot categories and calendar parts."""

    @property
    def capabilities(self) -> Capability:
        return _COMMON_CAPABILITIES

    def describe_missing_capability(self, capability: Capability) -> str:
        return f"the {MODEL_LABELS['linear']} has no trees"

    @property
    def target_encoding(self) -> None:
        """None: the model fits one coefficient for each label, so it takes the label codes themselves."""
        return None

    def _build_predictor(self) -> Any:
        if power := self.matrix.task.deviance_power:
            alpha = _compute_tweedie_penalty(self.matrix, power)
            regressor = TweedieRegressor(power=power, link="log", alpha=alpha, max_iter=_MAX_SOLVER_ITERATION_COUNT)
            return make_pipeline(_build_linear_design(self.matrix), regressor)
        if not self.matrix.task.is_classification:
            return make_pipeline(_build_linear_design(self.matrix), Ridge())
        classifier = LogisticRegression(max_iter=_MAX_SOLVER_ITERATION_COUNT, class_weight=self.spec.class_weight)
        return make_pipeline(_build_linear_design(self.matrix), classifier)


def _compute_tweedie_penalty(matrix: Matrix, power: float) -> float:
    """Return the alpha that equals a normal prior on each log-scale coefficient, whatever the target's unit."""
    dispersion = (
        compute_weighted_variance(matrix.y, matrix.weights) / compute_weighted_mean(matrix.y, matrix.weights) ** power
    )
    return float(dispersion / (_LOG_COEFFICIENT_PRIOR_STD**2 * len(matrix.y)))


def _build_linear_design(matrix: Matrix) -> ColumnTransformer:
    """Return the transformer from model features to a linear model's design matrix.

    Each column's label codes are taken once. Rounding down turns the time of year into its month.
    """
    numeric_indices = [index for index, feature in enumerate(matrix.features) if not feature.is_categorical]
    one_hot_indices = [
        index for index, feature in enumerate(matrix.features) if feature.is_categorical and not feature.output_index
    ]
    width = len(numeric_indices) + sum(len(np.unique(np.floor(matrix.x[:, index]))) for index in one_hot_indices)
    is_dense = len(matrix.y) * width < _DENSE_VALUE_COUNT_LIMIT and width < _DENSE_COLUMN_COUNT_LIMIT
    imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    one_hot_encoder = OneHotEncoder(handle_unknown="ignore")
    return ColumnTransformer(
        [
            ("numbers", make_pipeline(imputer, StandardScaler()), numeric_indices),
            ("labels", make_pipeline(FunctionTransformer(np.floor), one_hot_encoder), one_hot_indices),
        ],
        sparse_threshold=0 if is_dense else 1,
    )


ESTIMATOR_MODEL_TYPES = {"linear": LinearModel, "boosting": BoostingModel}
