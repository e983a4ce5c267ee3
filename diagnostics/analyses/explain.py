"""SHAP explanations of the audited model. Each row is explained by a fit that was not trained on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
lazy from shap import Explanation  # takes a second or two to import
lazy from shap.utils import approximate_interactions  # takes a second or two to import

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.predictions import compute_held_out_predictions
from diagnostics.analyses.scoring import get_identifier_names
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.data.calendar_parts import CalendarPart
from diagnostics.data.dataset import Dataset, InputRows
from diagnostics.data.encoding import format_value
from diagnostics.data.matrix import ALL_ROWS
from diagnostics.data.new_rows import is_outside_training_range, parse_user_value, to_raw_value
from diagnostics.data.sentinels import mask_sentinels
from diagnostics.data.splits import Fold
from diagnostics.data.weights import extract_weights
from diagnostics.errors import InputError
from diagnostics.formatting import quote_name
from diagnostics.metrics import Array
from diagnostics.models.model import Capability, Model, ShapExplanation
from diagnostics.tasks import Classification
from diagnostics.trees.importance import MAX_BUFFERED_VALUE_COUNT, get_shap_row_count_per_fold
from diagnostics.weighting import Weights, compute_weighted_mean


@dataclass(frozen=True, eq=False)
class ShapExplanations:
    """SHAP values of a sample of held-out rows."""

    label: str | None  # the class whose probability is explained
    rows: pd.DataFrame  # row (position in the table), base, prediction, and weight if the audit has weights
    shap_values: pd.DataFrame  # rows x features
    encoded_features: pd.DataFrame  # the same rows and features, encoded as model input
    held_out_row_count: int
    is_log_odds: bool = False  # True for a boosted model, whose SHAP values are log-odds

    @property
    def weights(self) -> Weights:
        return np.asarray(self.rows["weight"]) if "weight" in self.rows else None

    @property
    def ranked_features(self) -> list[str]:
        """The features by weighted mean |SHAP|, strongest first."""
        magnitudes = compute_weighted_mean(self.shap_values.abs().to_numpy(), self.weights, axis=0)
        return list(self.shap_values.columns[np.argsort(-magnitudes, kind="stable")])


@dataclass(frozen=True, eq=False)
class Waterfall:
    """The SHAP contributions to one row's prediction, after any what-if edits."""

    row_index: int
    label: str | None
    actual: str
    base_value: float
    prediction: float
    original_prediction: float  # the prediction before any what-if
    contributions: pd.DataFrame  # feature, value, shap, outside (the training range), edited
    row_identifier: str = ""  # the value of the first identifier column, if there is one
    predicted_class: str | None = None  # set only in a multiclass task
    held_out_prediction: float | None = None  # the held-out prediction that the threshold and the downloads use
    probabilities: tuple[float, ...] = ()  # after and before any what-if, if the predictions are log-odds
    is_log_odds: bool = False
    edited_class: str | None = None  # the class that a multiclass model predicts after any what-if


@dataclass(frozen=True)
class InteractionFeature:
    """The feature that interacts most with another one, or None if there is none."""

    feature: str | None


@dataclass(frozen=True, eq=False)
class ShapDependence:
    """The data of a SHAP dependence plot of `feature`, colored by `interaction_feature`."""

    explanations: ShapExplanations
    feature: str
    interaction_feature: str | None


def _select_class_outputs(
    context: AnalysisContext, explanation: ShapExplanation, class_index: int | None
) -> list[Array]:
    """Return the SHAP values, base values and predictions of `explanation` for one class, dropping the output axis.

    If `class_index` is None, or in a regression, use the first output.
    """
    task = context.task
    arrays = [explanation.shap_values, explanation.base_values, explanation.predictions]
    if class_index is None or not isinstance(task, Classification):
        return [values[..., 0] for values in arrays]

    def select_without_offset(values: Array) -> Array:
        """Select the class from additive `values`: for class 0 of a binary task, -values and not 1 - values."""
        return np.asarray(
            task.get_class_probability(values, class_index)
            - task.get_class_probability(np.zeros_like(values), class_index)
        )

    if explanation.is_in_log_odds:
        return list(map(select_without_offset, arrays))
    return [
        select_without_offset(arrays[0]),
        *(task.get_class_probability(values, class_index) for values in arrays[1:]),
    ]


def _get_class_name(context: AnalysisContext, class_index: int | None) -> str | None:
    return None if class_index is None else context.dataset.classes[class_index]


def compute_shap_explanations(context: AnalysisContext, label: int | None) -> ShapExplanations:
    """Compute SHAP values for a random sample of each fold's validation rows. `label` is the class index."""
    dataset, matrix, model = context.dataset, context.matrix, context.get_model()
    rng = np.random.default_rng(context.settings.seed)
    sampled_rows_by_fold = [
        dataset.train.iloc[rng.permutation(fold.validation)[: get_shap_row_count_per_fold(matrix)]]
        for fold in matrix.folds
    ]
    batch_size = max(1, MAX_BUFFERED_VALUE_COUNT // (len(model.feature_columns) * matrix.task.output_count))
    batches = []
    for fold, fold_rows in enumerate(sampled_rows_by_fold):
        for start in range(0, len(fold_rows), batch_size):
            explanation = model.explain_rows(dataset.get_input_rows(fold_rows[start : start + batch_size]), fold)
            # Copying releases the arrays of the other classes.
            batches.append([values.copy() for values in _select_class_outputs(context, explanation, label)])
    shap_values, base_values, predictions = map(np.concatenate, zip(*batches, strict=True))
    sampled_rows = pd.concat(sampled_rows_by_fold)
    rows = pd.DataFrame({"row": sampled_rows.index, "base": base_values, "prediction": predictions})
    weights = extract_weights(sampled_rows, context.settings)
    return ShapExplanations(
        label=_get_class_name(context, label),
        rows=rows if weights is None else rows.assign(weight=weights),
        shap_values=pd.DataFrame(shap_values, columns=model.feature_columns),
        encoded_features=pd.DataFrame(
            {name: dataset.get_feature(name).encode_values(sampled_rows[name]) for name in model.feature_columns}
        ),
        held_out_row_count=sum(len(fold.validation) for fold in matrix.folds),
        is_log_odds=explanation.is_in_log_odds,
    )


def to_shap_explanation(result: ShapExplanations, dataset: Dataset) -> Any:
    """Convert `result` to a `shap.Explanation`.

    Its `data` has numbers in the user's units and categories as codes. Its `display_data` has the category labels.
    """
    rows = dataset.train.loc[result.rows["row"], result.shap_values.columns].reset_index(drop=True)
    numeric_columns = [name for name in rows if dataset.table.get_column(name).kind == ColumnKind.NUMBER]
    data = result.encoded_features.astype(float)
    data[numeric_columns] = rows[numeric_columns].astype(float)
    return Explanation(
        values=result.shap_values.to_numpy(copy=True),
        base_values=result.rows["base"].to_numpy(copy=True),
        data=data.to_numpy(copy=True),
        display_data=rows.to_numpy(object),
        feature_names=list(rows.columns),
    )


def find_interaction_feature(context: AnalysisContext, label: int | None, feature: str) -> InteractionFeature:
    """Find the feature that interacts most with `feature`, by `shap.utils.approximate_interactions`."""
    result = context.get_result(compute_shap_explanations, label)
    feature_names = list(result.shap_values.columns)
    if feature not in feature_names:
        raise InputError(f"The model does not use a column {quote_name(feature)}. Set feature to one of its inputs.")
    if not context.has_capability(Capability.TREES):  # the other model with SHAP values is additive
        return InteractionFeature(None)
    codes = result.encoded_features.fillna(result.encoded_features.min().fillna(0) - 1).to_numpy(float)
    # The rows are already in random order, and few enough that shap does not sample them.
    ranked_indices = approximate_interactions(feature_names.index(feature), result.shap_values.to_numpy(), codes)
    # The codes of many labels have no order, so shap would rank such a column by chance.
    omitted_names = [feature, *(other.name for other in context.dataset.features if other.is_target_encoded)]
    ranked_names = (feature_names[index] for index in ranked_indices)
    return InteractionFeature(next((name for name in ranked_names if name not in omitted_names), None))


def compute_shap_dependence(context: AnalysisContext, label: int | None, feature: str) -> ShapDependence:
    """Return the SHAP values for class index `label`, with the feature that interacts most with `feature`."""
    return ShapDependence(
        context.get_result(compute_shap_explanations, label),
        feature,
        context.get_result(find_interaction_feature, label, feature).feature,
    )


def _validate_row_not_locked(dataset: Dataset, row_index: int, is_test_open: bool) -> None:
    """Raise InputError if `row_index` is in the test set and the test set has not been opened."""
    if row_index in dataset.test.index and not is_test_open:
        raise InputError(
            f"The row at index {row_index} is in the held-out test set. Choose another row, or evaluate on the "
            "test set first."
        )


def compute_waterfall(
    context: AnalysisContext,
    row: int,
    label: int | None,
    edits: tuple[tuple[str, str], ...],
    opened: bool,
    predicted: bool = False,
) -> Waterfall:
    """Compute the SHAP contributions to the prediction for table row `row`, from a fit that excludes that row.

    `label` is the index of the class to explain; in a multiclass task, `predicted=True` explains the predicted class
    instead. `edits` has (column, text) pairs, parsed like the file's values. `opened` is whether the test set is open.
    """
    dataset = context.dataset
    _validate_row_not_locked(dataset, row, opened)
    model, fold_index = _find_fit_excluding_row(context, row)
    original_row = (dataset.train if row in dataset.train.index else dataset.test).loc[[row]]
    input_rows = _build_edited_and_original_rows(context, original_row, dict(edits))
    edited_row, explanation = input_rows.typed.iloc[:1], model.explain_rows(input_rows, fold_index)
    is_multiclass = context.task.class_count > 2
    edited_index, predicted_index = explanation.predictions.argmax(axis=1).tolist() if is_multiclass else (None, None)
    label = predicted_index if predicted and predicted_index is not None else label
    shap_values, base_values, predictions = _select_class_outputs(context, explanation, label)
    feature_names = model.feature_columns
    contributions = pd.DataFrame(
        {
            "feature": feature_names,
            "value": [_format_input_value(dataset, name, edited_row[name].iloc[0]) for name in feature_names],
            "shap": shap_values[0],
            "outside": [
                bool(is_outside_training_range(dataset, name, edited_row[name]).any()) for name in feature_names
            ],
            "edited": [name in dict(edits) for name in feature_names],
        }
    )
    return Waterfall(
        row_index=row,
        label=_get_class_name(context, label),
        actual=format_value(
            original_row[context.settings.target].iloc[0], dataset.get_column_unit(context.settings.target)
        ),
        base_value=float(base_values[0]),
        prediction=float(predictions[0]),
        original_prediction=float(predictions[1]),
        contributions=contributions,
        row_identifier=next(
            (format_value(original_row[column].iloc[0]) for column in get_identifier_names(context)), ""
        ),
        predicted_class=_get_class_name(context, predicted_index),
        edited_class=_get_class_name(context, edited_index),
        held_out_prediction=None if explanation.is_in_log_odds else _get_held_out_prediction(context, row, label),
        probabilities=_convert_to_probabilities(explanation, label) if explanation.is_in_log_odds else (),
        is_log_odds=explanation.is_in_log_odds,
    )


def _convert_to_probabilities(explanation: ShapExplanation, class_index: int | None) -> tuple[float, ...]:
    """Convert each explained row's log-odds to the probability of `class_index`. Return () for a regression."""
    if class_index is None:
        return ()
    log_odds = explanation.predictions
    if log_odds.shape[1] == 1:
        log_odds = np.column_stack([np.zeros(len(log_odds)), log_odds])
    return tuple(softmax(log_odds, axis=1)[:, class_index].tolist())


def _format_input_value(dataset: Dataset, name: str, value: Any) -> str:
    """Format a value of the column `name`. A date gets its weekday if the models use that."""
    text = format_value(value, dataset.get_column_unit(name))
    has_weekday = CalendarPart.WEEKDAY in dataset.get_calendar_parts(name) and pd.notna(value)
    return f"{value.day_name()} {text.replace('T', ' ')}" if has_weekday else text


def _get_held_out_prediction(context: AnalysisContext, row_index: int, class_index: int | None) -> float | None:
    """Return the row's held-out prediction, or probability of `class_index`. Return None if the row has none."""
    held_out = context.get_result(compute_held_out_predictions)
    values = held_out.y_pred[:, 0] if class_index is None else held_out.to_one_vs_rest(class_index)[1]
    return next(map(float, values[held_out.rows["row"] == row_index]), None)


def _find_fit_excluding_row(context: AnalysisContext, row_index: int) -> tuple[Model, int]:
    """Return a model and the index of its fold that was not trained on `row_index` (ALL_ROWS for a test row)."""
    matrix, train = context.matrix, context.dataset.train
    if row_index in context.dataset.test.index:
        return context.get_model(), ALL_ROWS
    if row_index not in train.index:
        raise InputError(
            f"The row at index {row_index} is not in this audit: it has no target, or was not sampled. "
            "Choose another row."
        )
    row_fold_indices = matrix.compute_row_fold_indices()
    if (fold_index := int(row_fold_indices[train.index.get_loc(row_index)])) >= 0:
        return context.get_model(), fold_index
    # Under a time split every fold trains on the first block, so its rows need a fit of their own.
    first_block_fold = Fold(np.flatnonzero(row_fold_indices >= 0), np.flatnonzero(row_fold_indices < 0))
    return context.get_model().with_folds((first_block_fold,)), 0


def _build_edited_and_original_rows(
    context: AnalysisContext, original_row: pd.DataFrame, edits: dict[str, str]
) -> InputRows:
    """Return two model input rows: `original_row` with `edits` (text by column name) applied, then unedited."""
    input_rows = context.dataset.get_input_rows(original_row).select_rows(np.zeros(2, int))
    typed = input_rows.typed.reset_index(drop=True)
    raw = None if input_rows.raw is None else input_rows.raw.reset_index(drop=True)
    for name, text in edits.items():
        if name not in context.get_model().feature_columns:
            raise InputError(f"The model does not use a column {quote_name(name)}. Remove it from edits.")
        value = parse_user_value(context.dataset, context.settings, name, text)
        dtype = typed[name].dtype if value.dtype == "category" else value.dtype
        typed[name] = pd.concat([value, typed[name].iloc[1:]], ignore_index=True).astype(dtype)
        if raw is not None:
            raw_value = to_raw_value(context.dataset, name, value, text)
            raw[name] = pd.concat([raw_value, raw[name].iloc[1:]], ignore_index=True)
    return InputRows(mask_sentinels(typed, context.settings), raw)
