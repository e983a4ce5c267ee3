"""A user's estimator bound to one audit's training rows: its input schema, its class labels and its template."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from diagnostics.config.settings import Settings
from diagnostics.data.dataset import Dataset, InputRows
from diagnostics.data.estimator_metadata import EstimatorMetadata
from diagnostics.data.matrix import Matrix
from diagnostics.data.splits import assign_group_ids, extract_label_stems
from diagnostics.metrics import Array
from diagnostics.models.estimator import inputs
from diagnostics.models.estimator.fitting import CallConvention, EstimatorError, FittedEstimator, RefitSetup
from diagnostics.models.estimator.inputs import InputSchema
from diagnostics.models.estimator.introspection import get_feature_names_in
from diagnostics.models.estimator.labels import match_class_labels
from diagnostics.models.estimator.structure import get_chain
from diagnostics.models.estimator.template import build_template
from diagnostics.models.model import UserEstimator

_TRIAL_ROW_COUNT = 20  # rows predicted to test whether the estimator accepts a schema; a judgement
_MAX_MATCHING_ROW_COUNT = 2000  # rows predicted to match integer class labels to the target's; a judgement


@dataclass(frozen=True, eq=False)
class EstimatorBinding:
    """Converts an audit's rows and class labels to the form that the user's estimator and its refits expect."""

    user_estimator: UserEstimator
    metadata: EstimatorMetadata
    settings: Settings
    dataset: Dataset
    matrix: Matrix

    @property
    def estimator(self) -> Any:
        return self.user_estimator.estimator

    @cached_property
    def refit_setup(self) -> RefitSetup:
        """The template, training rows and call convention that all refits share."""
        settings, groups = self.settings, None
        if settings.group:
            groups = assign_group_ids(extract_label_stems(self.dataset.train[settings.group], settings.group_stem))
        return RefitSetup(
            template=build_template(self.estimator, settings.model_seed),
            frame=self.convert_for_refits(self._training_rows),
            input_columns=[
                [self.metadata.input_name_by_column.get(name, name)]
                for name in self.metadata.list_used_columns(settings)
            ],
            convention=self._convention,
            matrix=self.matrix.drop_features(),
            groups=groups,
        )

    @cached_property
    def original(self) -> FittedEstimator:
        """The user's fitted estimator, with its classes matched to the target's."""
        original = FittedEstimator(self.estimator, self._convention, is_original=True)
        labels, may_be_reordered = self._label_match
        if labels is None or not may_be_reordered:
            return original
        try:
            return original.with_labels(labels[self._infer_class_order(original)])
        except EstimatorError:  # it is raised again wherever the predictions are needed
            return original

    @cached_property
    def original_frame(self) -> pd.DataFrame:
        """The training rows, converted for the user's fitted estimator."""
        return self.convert_for_original(self._training_rows)

    def convert_for_original(self, input_rows: InputRows) -> pd.DataFrame:
        """Return `input_rows` with the columns, dtypes and categories that the user's fitted estimator expects."""
        return self._original_schema.convert_frame(*self._select_columns(input_rows))

    def convert_for_refits(self, input_rows: InputRows) -> pd.DataFrame:
        """Return `input_rows` with the columns, dtypes and categories that the refits are trained on."""
        return self._refit_schema.convert_frame(*self._select_columns(input_rows))

    def _infer_class_order(self, original: FittedEstimator) -> Array:
        """Return, for each class code, the index of the estimator's output that is highest on that class's rows."""
        step = 1 + len(self.matrix.y) // _MAX_MATCHING_ROW_COUNT
        targets = self.matrix.task.to_target_outputs(self.matrix.y[::step])
        predictions = original.predict(self.original_frame[::step])
        actual, predicted = (
            np.hstack([-values, values]) if values.shape[1] == 1 else values for values in (targets, predictions)
        )
        covariance = np.nan_to_num((actual - actual.mean(axis=0)).T @ predicted)
        return np.asarray(linear_sum_assignment(covariance, maximize=True)[1])

    @cached_property
    def _training_rows(self) -> InputRows:
        return self.dataset.get_input_rows(self.dataset.train)

    @cached_property
    def _label_match(self) -> tuple[Array | None, bool]:
        """The estimator's label for each class code (None for a regressor), and whether their order is uncertain."""
        if not self.dataset.classes:
            return None, False
        assert self._training_rows.raw is not None
        raw_target = None if self.settings.has_event_definition else self._training_rows.raw[self.settings.target]
        return match_class_labels(self.estimator, self.metadata.is_fitted, raw_target, self.matrix.y)

    @cached_property
    def _convention(self) -> CallConvention:
        return CallConvention(
            self._label_match[0], self.dataset.output_kind, self._fitted_schema.container, self._sklearn_config
        )

    @cached_property
    def _sklearn_config(self) -> dict[str, Any]:
        """The scikit-learn configuration for calling the estimator, with pandas output if it was fitted that way.

        A saved model does not record `transform_output`, but its later steps record whether they got feature names.
        """
        chain = get_chain(self.estimator)
        had_named_outputs = self.metadata.is_fitted and chain.transformers and get_feature_names_in(chain.predictor)
        if had_named_outputs and self.user_estimator.sklearn_config["transform_output"] == "default":
            last_transformer = chain.transformers[-1]
            has_output_config = getattr(last_transformer, "_sklearn_output_config", None)
            if hasattr(last_transformer, "set_output") and not has_output_config:
                return self.user_estimator.sklearn_config | {"transform_output": "pandas"}
        return self.user_estimator.sklearn_config

    @cached_property
    def _primary_frame(self) -> pd.DataFrame:
        """The estimator's raw input columns for all rows of the primary file, without those of a test file."""
        table = self.dataset.table
        raw, _ = self._select_columns(self.dataset.get_input_rows(table.frame[: table.primary_row_count]))
        return raw

    @cached_property
    def _fitted_schema(self) -> InputSchema:
        """The schema that the estimator was fitted with. Among several candidates, the first that it accepts."""
        if not self.metadata.is_fitted:
            return InputSchema(inputs.get_default_container(self.estimator))
        trial_indices = np.arange(len(self.matrix.y))[:_TRIAL_ROW_COUNT]
        raw, typed = self._select_columns(self._training_rows.select_rows(trial_indices))
        date_columns = [name for name in raw if typed[name].dtype.kind == "M" and raw[name].dtype.kind != "M"]
        has_feature_names = bool(get_feature_names_in(self.estimator))
        candidates = inputs.list_candidate_schemas(self.estimator, self._primary_frame, date_columns, has_feature_names)
        accepted = (schema for schema in candidates if len(candidates) == 1 or self._accepts_schema(schema, raw, typed))
        fallback = next(schema for schema in candidates if schema.container != inputs.InputContainer.ARRAY)
        return next(accepted, fallback)

    def _accepts_schema(self, schema: InputSchema, raw: pd.DataFrame, typed: pd.DataFrame) -> bool:
        """Return whether the fitted estimator can predict the rows when they are converted by `schema`."""
        convention = CallConvention(None, self.dataset.output_kind, schema.container, self._sklearn_config)
        try:
            frame = self._add_unrecorded_categories(schema).convert_frame(raw, typed)
            FittedEstimator(self.estimator, convention).predict_labels(frame)
        except EstimatorError:
            return False
        return True

    def _add_unrecorded_categories(self, schema: InputSchema) -> InputSchema:
        """Return `schema` with the table's categories for each categorical column that the estimator has none for."""
        columns = inputs.list_categorical_columns(self.estimator, self._primary_frame)
        unrecorded = [
            name for name in columns if name not in (*schema.categories, *schema.labels, *schema.date_columns)
        ]
        return schema.with_categories_of(self._primary_frame, unrecorded)

    @cached_property
    def _original_schema(self) -> InputSchema:
        """The input schema for the user's fitted estimator."""
        return self._add_unrecorded_categories(self._fitted_schema)

    @cached_property
    def _refit_schema(self) -> InputSchema:
        """The input schema for refits, which use this table's categories instead of the fitted estimator's."""
        schema = self._original_schema
        return schema.with_categories_of(self._primary_frame, list(schema.categories))

    def _select_columns(self, input_rows: InputRows) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the raw and the typed frame of the estimator's input columns, under the estimator's column names.

        Each masked column is filled with its most frequent training value, so that it carries no information.
        """
        assert input_rows.raw is not None and self._training_rows.raw is not None
        columns = self.metadata.list_input_columns(self.settings)
        raw, typed = (frame.reindex(columns=columns) for frame in (input_rows.raw, input_rows.typed))
        for name in self.metadata.list_masked_columns(self.settings):
            mode_index = _find_mode_index(self._training_rows.raw[name])
            for frame, source in ((raw, self._training_rows.raw), (typed, self._training_rows.typed)):
                frame[name] = source[name].iloc[np.full(len(frame), mode_index)].set_axis(frame.index)
        input_names = pd.Index([self.metadata.input_name_by_column.get(name, name) for name in columns])
        return raw.set_axis(input_names, axis=1), typed.set_axis(input_names, axis=1)


def _find_mode_index(values: pd.Series) -> int:
    """Return the index of the first row with the most frequent non-missing value, or 0 if all are missing."""
    return int(values.isin(values.mode()[:1]).to_numpy().argmax())
