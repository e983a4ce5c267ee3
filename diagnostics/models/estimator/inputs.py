"""The dtypes, categories and container in which an estimator takes its input. A CSV records none of them."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_string_dtype
from sklearn.compose import ColumnTransformer
from sklearn.utils import get_tags

from diagnostics.data.encoding import format_value
from diagnostics.data.estimator_metadata import BOOSTER
from diagnostics.data.row_selection import get_label_keys
from diagnostics.models.estimator import structure
from diagnostics.models.estimator.structure import EstimatorChain, get_booster_library, list_chains, list_steps

_MAX_COMPARED_VALUE_COUNT = 1000  # distinct values of a column that are searched for a known label; a judgement


class InputContainer(Enum):
    """The data structure in which an estimator takes its input."""

    FRAME = auto()
    SERIES = auto()
    ARRAY = auto()
    FLOAT_ARRAY = auto()
    RECORDS = auto()
    POLARS = auto()

    def wrap_frame(self, frame: pd.DataFrame) -> Any:
        """Convert `frame` to this container type."""
        match self:
            case InputContainer.SERIES:
                return frame.iloc[:, 0]
            case InputContainer.ARRAY:
                return frame.to_numpy()
            case InputContainer.FLOAT_ARRAY:
                return frame.to_numpy(float)
            case InputContainer.RECORDS:
                return frame.to_dict("records")
            case InputContainer.POLARS:
                return sys.modules["polars"].from_pandas(frame)
        return frame


@dataclass(frozen=True, eq=False)
class InputSchema:
    """How to convert the table's columns for one estimator. Columns have the estimator's names."""

    container: InputContainer = InputContainer.FRAME
    labels: dict[str, pd.Index] = field(default_factory=dict)  # as the fitted estimator saw them: "007", not 7
    categories: dict[str, pd.Index] = field(default_factory=dict)  # of the columns that get the category dtype
    date_columns: tuple[str, ...] = ()  # the columns that get the datetime dtype

    def convert_frame(self, raw: pd.DataFrame, typed: pd.DataFrame) -> pd.DataFrame:
        """Return `raw` with this schema's labels and dtypes. Dates come from `typed`, the same rows after parsing."""
        converted = {name: typed[name].set_axis(raw.index) for name in self.date_columns}
        for name in self.labels.keys() | self.categories.keys():
            values = _convert_to_labels(raw[name], self.labels.get(name))
            converted[name] = _set_categories(values, self.categories.get(name))
        return raw.assign(**converted)

    def with_categories_of(self, table: pd.DataFrame, column_names: list[str]) -> InputSchema:
        """Return a copy of the schema in which the categories of `column_names` are taken from `table`."""
        converted = {name: _convert_to_labels(table[name], self.labels.get(name)) for name in column_names}
        categories = {name: values.astype("category").dtype.categories for name, values in converted.items()}
        return replace(self, categories=self.categories | categories)


def _set_categories(values: pd.Series, categories: pd.Index | None) -> pd.Series:
    """Cast to a categorical with these categories, in which any other value is missing."""
    if categories is None or (values.dtype == "category" and values.dtype.categories.equals(categories)):
        return values
    return values.astype("category").cat.set_categories(categories)


def _convert_to_labels(values: pd.Series, labels: pd.Index | None) -> pd.Series:
    """Replace each value by the label that stands for the same value, such as 7 by "007" or "true" by True."""
    if labels is None or is_string_dtype(distinct := _list_distinct_values(values)) == is_string_dtype(labels):
        return values
    label_by_key = dict(zip(_get_comparison_keys(labels), labels, strict=True))
    fallbacks = map(format_value, distinct) if is_string_dtype(labels) else distinct
    replacements = map(label_by_key.get, _get_comparison_keys(distinct), fallbacks, strict=True)
    return values.astype(object).map(dict(zip(distinct, replacements, strict=True)))


def _list_distinct_values(values: pd.Series) -> pd.Index:
    """Return the categories of a categorical Series, or the distinct non-missing values of any other."""
    return values.dtype.categories if values.dtype == "category" else pd.Index(values.unique()).dropna()


def _get_comparison_keys(labels: pd.Index) -> list[str]:
    """Return a normalized string for each label, so that equivalent labels such as 7 and "007" compare equal."""
    return get_label_keys(map(format_value, labels.tolist()))


def has_1d_input(estimator: Any) -> bool:
    """Return whether the estimator takes one-dimensional input, as a text vectorizer does."""
    tags = _get_input_tags(estimator)
    return bool(tags and not tags.two_d_array and (tags.string or tags.one_d_array))


def _get_input_tags(estimator: Any) -> Any:
    """Return the scikit-learn input tags of the estimator's first step, or None if that step has no tags."""
    first_step = list_chains(estimator, expand_ensembles=True)[0].first_step
    while members := getattr(first_step, "transformer_list", None):  # a FeatureUnion passes its input on
        first_step = list_steps(members[0][1])[0]
    return get_tags(first_step).input_tags if hasattr(first_step, "__sklearn_tags__") else None


def get_default_container(estimator: Any) -> InputContainer:
    """Return the container that the estimator's input tags call for: a Series, records or a DataFrame."""
    if has_1d_input(estimator):
        return InputContainer.SERIES
    tags = _get_input_tags(estimator)
    return InputContainer.RECORDS if tags and tags.dict and not tags.two_d_array else InputContainer.FRAME


def list_categorical_columns(estimator: Any, table: pd.DataFrame) -> list[str]:
    """Return the columns that a refit gets with the category dtype.

    These are the categorical columns of `table`, and its text columns if they directly reach a predictor that supports
    categoricals.
    """

    def takes_categoricals(chain: EstimatorChain) -> bool:
        reads_dtypes = _reads_categories_from_dtype(chain.predictor)
        return not chain.transformers and (reads_dtypes or structure.get_tree_kind(chain.predictor) == BOOSTER)

    casts_text = any(map(takes_categoricals, list_chains(estimator, expand_ensembles=True)))
    return [
        name for name, dtype in table.dtypes.items() if dtype == "category" or (casts_text and is_string_dtype(dtype))
    ]


def _reads_categories_from_dtype(predictor: Any) -> bool:
    """Return whether the predictor has categorical_features="from_dtype"."""
    categorical_features = getattr(predictor, "categorical_features", None)
    return isinstance(categorical_features, str) and categorical_features == "from_dtype"


def list_candidate_schemas(
    fitted: Any, table: pd.DataFrame, date_columns: list[str], has_feature_names: bool
) -> list[InputSchema]:
    """Return the schemas that a fitted estimator may have been fitted with, the likeliest first.

    `date_columns` are the columns of `table` that hold dates as text.
    """
    chains = list_chains(fitted, expand_ensembles=True)
    encoder_pairs = [pair for chain in chains for pair in _iter_encoder_labels(chain.first_step)]
    encoder_labels = _match_features_to_columns(encoder_pairs, table)
    category_pairs = [pair for chain in chains for pair in _iter_categories(chain.predictor, table)]
    categories = _match_features_to_columns(category_pairs, table)
    schemas = [InputSchema(get_default_container(fitted), encoder_labels | categories, categories)]
    if categories and any(chain.transformers for chain in chains):  # a step may make the categoricals itself
        schemas.append(replace(schemas[0], labels=encoder_labels, categories={}))
    if date_columns:
        schemas += [replace(schema, date_columns=tuple(date_columns)) for schema in schemas]
    if schemas[0].container != InputContainer.FRAME:
        return schemas
    if not has_feature_names and hasattr(fitted, "n_features_in_"):
        schemas.insert(0, replace(schemas[0], container=InputContainer.ARRAY))
    if "polars" in sys.modules:
        schemas += [replace(schema, container=InputContainer.POLARS) for schema in schemas]
    return schemas


def _match_features_to_columns(labels_by_feature: list[tuple[str, Any]], table: pd.DataFrame) -> dict[str, pd.Index]:
    """Map column names to labels, for each (feature name, labels) pair that matches a column of `table`.

    A column matches if it has the feature's name and contains at least one of the labels.
    """
    column_by_key = {name.replace(" ", "_"): name for name in table}  # LightGBM writes a space as _
    matched = {}
    for feature, values in labels_by_feature:
        feature_key, labels = str(feature).replace(" ", "_"), pd.Index(list(values)).dropna()
        unprefixed_key = feature_key.partition("__")[2]  # a ColumnTransformer adds a prefix
        name = column_by_key.get(feature_key) or column_by_key.get(unprefixed_key)
        if name and _contains_any_label(table[name], labels):
            matched[name] = labels
    return matched


def _contains_any_label(values: pd.Series, labels: pd.Index) -> bool:
    """Return whether one of the first distinct `values` is equivalent to one of `labels`."""
    return not set(_get_comparison_keys(labels)).isdisjoint(
        _get_comparison_keys(_list_distinct_values(values)[:_MAX_COMPARED_VALUE_COUNT])
    )


def _iter_encoder_labels(step: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and labels of each column that `step`, or a branch of it, encodes."""
    branches = [branch for _, branch, _ in step.transformers_] if isinstance(step, ColumnTransformer) else [step]
    for steps in filter(None, map(list_steps, branches)):
        names = getattr(steps[0], "feature_names_in_", ())
        labels = next((branch_step.categories_ for branch_step in steps if hasattr(branch_step, "categories_")), ())
        if len(labels) == len(names):
            yield from zip(names, labels, strict=True)


def _iter_categories(predictor: Any, table: pd.DataFrame) -> Iterator[tuple[str, Any]]:
    """Yield the name and categories of each feature that the predictor got with the category dtype."""
    names = np.asarray(getattr(predictor, "feature_names_in_", ()))
    if not len(names):
        return
    if get_booster_library(predictor) == "lightgbm":
        yield from _iter_lightgbm_categories(predictor.booster_, names, table)
    elif get_booster_library(predictor) == "xgboost" and "c" in (predictor.get_booster().feature_types or ()):
        exported = predictor.get_booster().get_categories(export_to_arrow=True).to_arrow() or ()
        yield from ((name, labels.to_pylist()) for name, labels in exported if labels is not None)
    elif _reads_categories_from_dtype(predictor) and (encoder := getattr(predictor, "_preprocessor", None)):
        yield from _iter_encoder_labels(encoder)


def _iter_lightgbm_categories(booster: Any, names: Any, table: pd.DataFrame) -> Iterator[tuple[str, Any]]:
    """Yield the name and categories of each feature that a LightGBM booster got with the category dtype.

    LightGBM records the categories of all such features, but the indices of only the unordered ones. If indices are
    missing, each list of categories is assigned to the next feature whose column in `table` fits it.
    """
    categories, indices = booster.pandas_categorical or [], booster.params.get("categorical_column", [])
    if len(indices) == len(categories):
        yield from zip(names[list(indices)], categories, strict=True)
        return
    remaining_names = iter(names)
    for labels in categories:
        for name in remaining_names:
            columns = _match_features_to_columns([(name, labels)], table)
            if any(table[column].nunique() <= len(labels) for column in columns):
                yield name, labels
                break
