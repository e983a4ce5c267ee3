"""The model features that each input column gives: its code, calendar parts, or target encodings."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.data.calendar_parts import CalendarPart, extract_part, select_calendar_parts
from diagnostics.data.encoding import Feature
from diagnostics.metrics import Array
from diagnostics.reading.category_order import are_interval_labels
from diagnostics.reading.columns import Column
from diagnostics.tasks import Task

MAX_ORDINAL_LABEL_COUNT = 10  # trees can isolate this many labels by their codes; a judgement
_MAX_ENCODER_OUTPUT_COUNT = 12  # features per target-encoded column, however many classes there are; a judgement


@dataclass(frozen=True)
class ModelFeature:
    """One column of a feature matrix. Unless it is a calendar part or a target encoding, it is the ordinal code."""

    column_index: int  # of its input column
    is_categorical: bool = False  # for a linear model: whether each value has an effect of its own
    calendar_part: CalendarPart | None = None
    output_index: int | None = None  # for a target encoding: the column of the encoder's targets that is averaged
    label_count: int = 0  # for a target encoding: the number of label codes

    @property
    def is_target_encoded(self) -> bool:
        return self.output_index is not None

    @property
    def is_derived(self) -> bool:
        return bool(self.calendar_part) or self.is_target_encoded


def add_derived_features(feature: Feature, column: Column, values: pd.Series) -> Feature:
    """Return `feature` with calendar parts if it is a date, or with target encoding if it has many unordered labels."""
    if feature.kind == ColumnKind.DATE:
        return replace(feature, calendar_parts=select_calendar_parts(values))
    if feature.categories is None or len(feature.categories) <= MAX_ORDINAL_LABEL_COUNT:
        return feature
    is_ordered = column.is_ordered or are_interval_labels(pa.array(list(feature.categories), pa.string()))
    return replace(feature, is_target_encoded=not is_ordered)


def count_encoder_outputs(task: Task) -> int:
    """Return the number of target encodings that one column gives: one for each class, up to a limit."""
    return min(task.output_count, _MAX_ENCODER_OUTPUT_COUNT)


def list_model_features(features: tuple[Feature, ...], task: Task) -> tuple[ModelFeature, ...]:
    """Return the model features of all input columns. Those of one column are adjacent.

    A target-encoded column loses its ordinal code. With both, trees could identify a label and infer an out-of-bag
    row's target from how it moved the encodings of that label's other rows.
    """
    model_features = []
    for column_index, feature in enumerate(features):
        if feature.is_target_encoded:
            model_features += [
                ModelFeature(
                    column_index, is_categorical=True, output_index=index, label_count=feature.label_code_count
                )
                for index in range(count_encoder_outputs(task))
            ]
        else:
            model_features.append(ModelFeature(column_index, is_categorical=feature.categories is not None))
        model_features += [
            ModelFeature(column_index, is_categorical=True, calendar_part=part) for part in feature.calendar_parts
        ]
    return tuple(model_features)


def build_feature_array(features: tuple[Feature, ...], task: Task, frame: pd.DataFrame) -> Array:
    """Encode `frame` as float32 with shape (rows, model features). A target-encoded feature holds label codes."""
    model_features = list_model_features(features, task)
    x = np.empty((len(frame), len(model_features)), np.float32)
    for feature_index, model_feature in enumerate(model_features):
        feature = features[model_feature.column_index]
        values = frame[feature.name]
        if model_feature.calendar_part:
            x[:, feature_index] = extract_part(model_feature.calendar_part, values)
        elif model_feature.is_target_encoded:
            x[:, feature_index] = feature.encode_labels(values)
        else:
            x[:, feature_index] = feature.encode_values(values)
    return x
