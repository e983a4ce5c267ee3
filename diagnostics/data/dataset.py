"""The Dataset: a Plan applied to its table. All decisions are made in `planning`."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import Settings
from diagnostics.data.calendar_parts import CalendarPart
from diagnostics.data.column_roles import ExclusionReason
from diagnostics.data.encoding import Feature, encode_columns, fit_feature
from diagnostics.data.matrix import Matrix
from diagnostics.data.model_features import build_feature_array, list_model_features
from diagnostics.data.plan import Plan
from diagnostics.data.plan_notes import list_plan_notes
from diagnostics.data.planning import apply_model_clock, build_splitter
from diagnostics.data.sentinels import mask_sentinels
from diagnostics.data.splits import Splitter, merge_groupings
from diagnostics.data.weights import extract_weights
from diagnostics.metrics import Array
from diagnostics.reading.table import Table
from diagnostics.weighting import Weights


@dataclass(frozen=True, eq=False)
class InputRows:
    """Rows to predict: `typed` for the built-in models, and `raw`, as in the input, for a user's estimator."""

    typed: pd.DataFrame
    raw: pd.DataFrame | None
    is_from_second_file: bool = False  # if so, a fitted model has not been trained on them

    def select_rows(self, row_indices: Array) -> InputRows:
        """Return the rows at the positions `row_indices`."""
        raw = None if self.raw is None else self.raw.iloc[row_indices]
        return replace(self, typed=self.typed.iloc[row_indices], raw=raw)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset(Plan):
    """A Plan with its data. `train` and `test` are indexed by position in the table; `matrix` is `train` encoded."""

    table: Table
    train: pd.DataFrame
    test: pd.DataFrame
    matrix: Matrix
    splitter: Splitter  # over the training rows, for the checks that try other splits
    list_notes: Callable[[], tuple[str, ...]]  # deferred, because it scans the whole table and checks never need it

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return self.list_notes()

    @cached_property
    def group_ids(self) -> Array:
        """An id for each training row, shared by rows that are not independent: duplicates and members of a group."""
        merged_ids = merge_groupings(self.split_group_ids, self.duplicate_ids)
        return np.arange(len(self.train)) if merged_ids is None else merged_ids

    @cached_property
    def train_rows_digest(self) -> str:
        """A SHA-256 that identifies the training rows in all columns, including those that are not in the matrix."""
        table_key = repr((self.table.sha256, self.table.options)).encode()
        return hashlib.sha256(table_key + self.train_indices.tobytes()).hexdigest()

    @cached_property
    def column_codes(self) -> Array:
        """The ordinal codes of the training rows, of shape (rows, input columns), for statistics by column."""
        has_derived_features = any(feature.is_derived for feature in self.matrix.features)
        return encode_columns(self.features, self.train) if has_derived_features else self.matrix.x

    def build_model_input(self, input_rows: InputRows) -> Array:
        """Return the model features of `input_rows`, laid out as in `matrix.x`."""
        return build_feature_array(self.features, self.task, input_rows.typed)

    def get_feature(self, name: str) -> Feature:
        """Return the encoder of the column `name`. Fit one if only a user's estimator takes that column."""
        matches = (feature for feature in self.features if feature.name == name)
        return next(matches, None) or fit_feature(name, self.table.get_column(name).kind, self.train[name])

    def get_calendar_parts(self, name: str) -> tuple[CalendarPart, ...]:
        """Return the calendar parts that the built-in models derive from the column `name`."""
        return next((feature.calendar_parts for feature in self.features if feature.name == name), ())

    def get_input_rows(self, frame: pd.DataFrame) -> InputRows:
        """Pair `frame`, a subset of either `train` or `test`, with its raw values."""
        is_from_second_file = bool(len(frame) and frame.index[0] >= self.table.primary_row_count)
        return InputRows(frame, self.table.get_raw_rows(frame.index), is_from_second_file)

    def get_feature_mask(self, kind: ColumnKind) -> Array:
        """Return a boolean mask, of shape (n_features,), of the features whose kind is `kind`."""
        return np.array([feature.kind == kind for feature in self.features], bool)

    def list_comparable_columns(self, target: str) -> list[str]:
        """Return the columns by which rows can be grouped, features or not: protected first, then categorical."""
        unusable = {target, *(name for name in self.unusable_columns if name in self.excluded_columns)}
        columns = [column for column in self.table.columns if column.name not in unusable]
        columns.sort(
            key=lambda column: (
                self.excluded_columns.get(column.name) != ExclusionReason.PROTECTED,
                column.kind != ColumnKind.CATEGORY,
            )
        )
        return [column.name for column in columns]

    def get_encoded_column(self, name: str) -> Array:
        """Return the ordinal codes of the column `name` in the training rows."""
        return self.column_codes[:, self.feature_names.index(name)]

    def get_column_unit(self, name: str) -> str | None:
        """Return the unit of measure of the column `name`, such as "kg" or "%", or None."""
        return self.table.get_column(name).unit

    def build_matrix_without(self, columns: list[str]) -> Matrix:
        """Return the training matrix without `columns`. If no feature remains, it has one constant column."""
        matrix = self.matrix.select_columns(np.array([name not in columns for name in self.feature_names], bool))
        return matrix if matrix.features else matrix.append_columns(np.zeros(len(matrix.y)))


def build_dataset(plan: Plan, table: Table, settings: Settings) -> Dataset:
    """Apply `plan` to `table`: mask sentinels, select the training and test rows, and encode the features."""
    frame = mask_sentinels(table.frame, settings)
    splitter = build_splitter(frame.iloc[plan.train_indices], settings, plan.strata, plan.split_group_ids)
    frame = apply_model_clock(frame, table, settings)
    train = frame.iloc[plan.train_indices]
    return Dataset(
        **{field.name: getattr(plan, field.name) for field in fields(Plan)},
        table=table,
        train=train,
        test=frame.iloc[plan.test_indices],
        matrix=_build_matrix(plan, train, splitter, extract_weights(train, settings)),
        splitter=splitter,
        list_notes=partial(list_plan_notes, table, plan, settings),
    )


def _build_matrix(plan: Plan, train: pd.DataFrame, splitter: Splitter, weights: Weights) -> Matrix:
    """Encode the training rows `train` as the plan's model features."""
    x, features = build_feature_array(plan.features, plan.task, train), list_model_features(plan.features, plan.task)
    has_label_codes = any(feature.is_target_encoded for feature in features)
    cross_fitting = splitter.build_cross_fitting() if has_label_codes else None
    return Matrix(plan.task, x, plan.y, plan.folds, plan.scale, features, cross_fitting, weights)
