"""The mapping from the target's class codes to an estimator's class labels."""

from typing import Any

import numpy as np
import pandas as pd

from diagnostics.data.encoding import format_value
from diagnostics.data.row_selection import get_label_keys
from diagnostics.errors import InputError
from diagnostics.formatting import format_names
from diagnostics.metrics import Array
from diagnostics.models.estimator.structure import get_booster_library, list_chains


def match_class_labels(estimator: Any, is_fitted: bool, raw_target: pd.Series | None, y: Array) -> tuple[Array, bool]:
    """Return the estimator's label for each class code in `y`, and whether the order of those labels is uncertain.

    The order is uncertain if the estimator was fitted on labels, such as 0 to k - 1, that are not the target's.
    `raw_target` is the target column as the user supplied it, or None if the settings define the target as an event.
    """
    if raw_target is None:
        target_labels = np.arange(2)
    else:
        target_labels = np.array([raw_target[y == code].mode().iloc[0] for code in range(y.max() + 1)])
    class_count = len(target_labels)
    # More than two classes are numbered in sorted order, as by LabelEncoder.
    encoded_labels = np.arange(2) if class_count == 2 else np.argsort(np.argsort(target_labels))
    if is_fitted:
        estimator_labels = np.asarray(estimator.classes_)
    elif any(get_booster_library(chain.predictor) == "xgboost" for chain in list_chains(estimator)):
        estimator_labels = np.arange(class_count)  # XGBoost accepts no other labels
    else:
        return target_labels, False
    estimator_keys = get_label_keys(map(format_value, estimator_labels.tolist()))
    target_keys = get_label_keys(map(format_value, target_labels.tolist()))
    has_unique_keys = len(set(estimator_keys)) == len(estimator_keys)
    if raw_target is not None and sorted(estimator_keys) == sorted(target_keys) and has_unique_keys:
        return estimator_labels[[estimator_keys.index(key) for key in target_keys]], False
    is_label_encoded = estimator_keys == list(map(str, range(class_count)))
    if len(estimator_labels) == class_count and (raw_target is None or is_label_encoded):
        return estimator_labels[encoded_labels], is_fitted
    raise InputError(
        f"Your model predicts the classes {format_names(estimator_labels, 8)}, and the target has "
        f"{format_names(target_labels, 8)}. Select the target that it was fitted on (--target)."
    )
