"""MDI and SHAP of the predictor inside an estimator, summed by input column."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, logit, softmax
from sklearn._loss.link import LogLink
lazy from shap import TreeExplainer  # takes a second or two to import

from diagnostics.data.estimator_metadata import FOREST
from diagnostics.errors import UnsupportedDiagnosticError
from diagnostics.metrics import Array, OutputKind
from diagnostics.models.estimator import histogram_boosting, structure
from diagnostics.models.estimator.fitting import CallConvention, FittedEstimator, RefitSetup, summarize_error
from diagnostics.models.estimator.lineage import trace_lineage
from diagnostics.models.estimator.traversal import CHECK_ROW_COUNT, FlatForest, flatten_forest, list_members
from diagnostics.models.model import ShapExplanation
from diagnostics.models.tree_models import average_tree_explanations
from diagnostics.runtime.jobs import JobCancelledError
from diagnostics.trees.tree_shap import sum_tree_explanations

_ADDITIVITY_TOLERANCE = 1e-4  # relative; XGBoost sums in float32
_MAX_PARENT_COUNT = 2  # input columns per design column; if most have more, attribution is meaningless (a judgement)


class AttributionError(UnsupportedDiagnosticError):
    """SHAP values cannot be computed. The argument is a clause that gives the reason."""

    def __str__(self) -> str:
        return f"SHAP cannot be given for this model, because {self.args[0]}."


def compute_attribution_weights(lineage: Array) -> Array:
    """Return weights (input columns, design columns) that split each design column evenly among its input columns.

    `lineage` is the boolean matrix from `trace_lineage`. Raise AttributionError if most design columns mix many inputs.
    """
    parent_counts = lineage.sum(axis=0)
    if np.mean(parent_counts > _MAX_PARENT_COUNT) > 0.5:
        raise AttributionError("its steps mix the columns, so no split can be traced to one of them")
    return np.asarray(lineage / parent_counts.clip(1))


def compute_mdi(predictor: Any) -> Array:
    """Return the library's impurity importance for each design column; for a booster, its total gain."""
    if isinstance(predictor, structure.HISTOGRAM_BOOSTER_TYPES):
        return histogram_boosting.compute_gains(predictor)
    if structure.get_tree_kind(predictor) == FOREST:
        feature_count, members = predictor.n_features_in_, list_members(predictor)
        member_importances = [
            np.bincount(feature_indices, tree.feature_importances_, feature_count) for tree, feature_indices in members
        ]
        return np.sum(member_importances, axis=0)
    if library := structure.get_booster_library(predictor):  # by default they count splits, or average their gains
        predictor.importance_type = "gain" if library == "lightgbm" else "total_gain"
    return np.asarray(predictor.feature_importances_, float)


def explain_design_columns(
    setup: RefitSetup, fitted: FittedEstimator, frame: pd.DataFrame, forest: FlatForest | None = None
) -> ShapExplanation:
    """Return SHAP values by design column that add up to the whole estimator's predictions for `frame`.

    `forest` is the estimator's flattened forest, if the caller already has it.
    """
    if len(structure.list_chains(fitted.estimator)) > 1:
        raise AttributionError("it averages several separately calibrated models, for which SHAP would not add up")
    if setup.is_linear:
        explanation = _explain_linear_model(fitted, frame, setup.frame)
    else:
        explanation = _explain_predictor(fitted, frame, forest)
    predictions = fitted.predict(frame)
    is_rescalable = explanation.shap_values.shape[2] == 1 and not _has_log_link(fitted.chain.predictor)
    if is_rescalable and fitted.chain.has_wrapper(structure.OUTPUT_WRAPPER_TYPES):
        explanation = _rescale_to_wrapper(explanation, fitted, setup.frame[:CHECK_ROW_COUNT])
    if not _sums_to_predictions(explanation, predictions, fitted.convention):
        raise AttributionError("its prediction is not a sum of its trees' outputs, so the values would not add up")
    return explanation


def _explain_predictor(fitted: FittedEstimator, frame: pd.DataFrame, forest: FlatForest | None) -> ShapExplanation:
    """Return SHAP values by design column for the final forest or booster, ignoring any wrapper around it."""
    predictor, design = fitted.chain.predictor, fitted.transform(frame)
    if structure.get_tree_kind(predictor) != FOREST:
        with fitted.guard_call(frame):
            return _explain_booster(fitted, design)
    if (forest := forest or flatten_forest(predictor, fitted.convention, design)) is None:
        has_categories = getattr(predictor, "is_categorical_", None) is not None
        raise AttributionError(
            f"the built-in TreeSHAP cannot take {'categorical splits' if has_categories else 'its features'}"
        )
    x = forest.x[: len(frame)]
    return average_tree_explanations((sum_tree_explanations(trees, x) for trees in forest.batches), forest.tree_count)


def _explain_booster(fitted: FittedEstimator, design: Any) -> ShapExplanation:
    """Return a booster's SHAP values for the design matrix `design`. A classifier's are in log-odds."""
    booster = fitted.chain.predictor
    is_histogram_booster = isinstance(booster, structure.HISTOGRAM_BOOSTER_TYPES)
    compute_shap = histogram_boosting.compute_shap if is_histogram_booster else _compute_shap_with_library
    try:
        shap_values, base_values = compute_shap(booster, design)
    except JobCancelledError, MemoryError:
        raise
    except Exception as error:
        raise AttributionError(f"TreeSHAP is not available for its trees ({summarize_error(error)})") from None
    return _build_raw_explanation(fitted, shap_values, base_values)


def _explain_linear_model(fitted: FittedEstimator, frame: pd.DataFrame, background: pd.DataFrame) -> ShapExplanation:
    """Return SHAP values by design column: each coefficient times the value's distance from its `background` mean."""
    predictor, design = fitted.chain.predictor, fitted.transform(frame)
    coefficients, means = np.atleast_2d(predictor.coef_).T, np.ravel(fitted.transform(background).mean(axis=0))
    distances = (design.toarray() if sparse.issparse(design) else design) - means
    base_values = predictor.intercept_ + means @ coefficients
    return _build_raw_explanation(fitted, distances[:, :, None] * coefficients, base_values)


def _build_raw_explanation(fitted: FittedEstimator, shap_values: Array, base_values: Array) -> ShapExplanation:
    """Arrange SHAP values (rows, features, raw outputs) and base values (raw outputs) by the audit's outputs."""
    predictor, convention = fitted.chain.predictor, fitted.convention
    base_values = np.broadcast_to(base_values, (len(shap_values), shap_values.shape[2]))
    if convention.labels is not None:
        by_class = (
            np.concatenate([-values, values], -1) if values.shape[-1] == 1 else values
            for values in (shap_values, base_values)
        )
        shap_values, base_values = (convention.reorder_classes(predictor, values) for values in by_class)
    predictions = base_values + shap_values.sum(axis=1)
    return ShapExplanation(
        shap_values, base_values, predictions, is_in_log_odds=convention.labels is not None or _has_log_link(predictor)
    )


def _has_log_link(predictor: Any) -> bool:
    """Return whether a scikit-learn regressor's raw output is the log of its prediction."""
    loss = getattr(predictor, "_loss", None) or getattr(predictor, "_base_loss", None)
    return isinstance(getattr(loss, "link", None), LogLink)


def _compute_shap_with_library(booster: Any, design: Any) -> tuple[Array, Array]:
    """Return SHAP values (rows, features, raw outputs) and base values (raw outputs) from shap's TreeExplainer."""
    explainer = TreeExplainer(booster)
    values = explainer.shap_values(design, check_additivity=False)
    parts = values if isinstance(values, list) else [values]
    shap_values = np.dstack([part.toarray() if sparse.issparse(part) else part for part in parts]).astype(float)
    return shap_values, np.ravel(explainer.expected_value).astype(float)


def _rescale_to_wrapper(explanation: ShapExplanation, fitted: FittedEstimator, sample: pd.DataFrame) -> ShapExplanation:
    """Rescale `explanation` by the affine map from the predictor's output to its wrapper's, fitted on `sample`.

    The map is exact for a sigmoid calibration, in log-odds, and for a linearly scaled target.
    """
    convention, is_classifier = fitted.convention, fitted.convention.labels is not None
    with fitted.guard_call(sample):
        predictor_output = convention.predict(fitted.chain.predictor, fitted.transform(sample))[:, 0]
    wrapper_output = fitted.predict(sample)[:, 0]
    if explanation.is_in_log_odds:
        predictor_output = logit(predictor_output)
    if is_classifier:
        wrapper_output = logit(wrapper_output)
    is_finite = np.isfinite(predictor_output) & np.isfinite(wrapper_output)
    basis = np.column_stack([predictor_output, np.ones(len(predictor_output))])
    slope, intercept = np.linalg.lstsq(basis[is_finite], wrapper_output[is_finite])[0]
    base_values, predictions = (
        slope * values + intercept for values in (explanation.base_values, explanation.predictions)
    )
    return ShapExplanation(slope * explanation.shap_values, base_values, predictions, is_in_log_odds=is_classifier)


def _sums_to_predictions(explanation: ShapExplanation, predictions: Array, convention: CallConvention) -> bool:
    """Return whether the base values plus the SHAP values equal `predictions`, after converting any log-odds."""
    total = explanation.base_values + explanation.shap_values.sum(axis=1)
    scale = max(np.abs(explanation.base_values).max(), np.abs(explanation.shap_values).max())
    if explanation.is_in_log_odds and convention.labels is None:
        predictions = np.log(predictions.clip(np.finfo(float).tiny))
    elif explanation.is_in_log_odds and convention.output_kind != OutputKind.RANKING:
        total = expit(total) if total.shape[1] == 1 else softmax(total, axis=1)
        scale = 1
    return bool(np.allclose(total, predictions, rtol=0, atol=_ADDITIVITY_TOLERANCE * scale))


def explain_input_columns(setup: RefitSetup, request: tuple[int, FittedEstimator, pd.DataFrame]) -> ShapExplanation:
    """Return SHAP values by input column. `request` is (fold index, that fold's clone, rows to explain)."""
    fold_index, fitted, frame = request
    explanation = explain_design_columns(setup, fitted, frame)
    weights = compute_attribution_weights(trace_lineage(setup, fitted, fitted.chain.transformers, fold_index))
    if np.any(explanation.shap_values[:, ~weights.any(axis=0)]):
        raise AttributionError("a feature that its steps make cannot be traced to any column")
    return replace(explanation, shap_values=np.einsum("id,rdo->rio", weights, explanation.shap_values, optimize=True))
