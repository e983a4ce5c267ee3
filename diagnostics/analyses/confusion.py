"""The confusion matrix of each row's most probable class, and each class's precision and recall."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions, predict_test_set
from diagnostics.analyses.uncertainty import Estimate, estimate_weighted_rate
from diagnostics.metrics import Array
from diagnostics.weighting import fill_weights, select_weights


@dataclass(frozen=True, eq=False)
class ConfusionMatrix:
    """How the rows of each class are predicted. `rows` counts rows, and every other figure is weighted."""

    table: pd.DataFrame  # for each pair of classes: actual, predicted, rows, fraction (of all the weight)
    # label, rows, precision, recall, f1, and the intervals precision_low, precision_high, recall_low, recall_high.
    # The precision of a class that is never predicted is NaN.
    per_class: pd.DataFrame
    accuracy: Estimate
    test: ConfusionMatrix | None = None

    @property
    def confused_pairs(self) -> pd.DataFrame:
        """The rows of `table` that are errors, largest first, with each one's `class_fraction` of its actual class."""
        class_totals = self.table.groupby("actual")["fraction"].transform("sum")
        cells = self.table.assign(class_fraction=self.table["fraction"] / class_totals)
        errors = cells[(cells["actual"] != cells["predicted"]) & (cells["rows"] > 0)]
        return errors.sort_values("fraction", ascending=False, kind="stable").reset_index(drop=True)


def analyze_confusion(context: AnalysisContext, opened: bool) -> ConfusionMatrix:
    """Compute the confusion matrix of the held-out predictions, and that of the test set too if it is `opened`."""
    result = compute_confusion_matrix(context.get_result(compute_held_out_predictions))
    return replace(result, test=compute_confusion_matrix(context.get_result(predict_test_set))) if opened else result


def compute_confusion_matrix(predictions: Predictions) -> ConfusionMatrix:
    classes, actual = predictions.classes, predictions.y_true
    predicted = predictions.task.to_point_predictions(predictions.y_pred)
    weights, pair_indices = fill_weights(predictions.weights, len(actual)), actual * len(classes) + predicted
    table = pd.DataFrame(
        {
            "actual": np.repeat(classes, len(classes)),
            "predicted": np.tile(classes, len(classes)),
            "rows": np.bincount(pair_indices, minlength=len(classes) ** 2),
            "fraction": np.bincount(pair_indices, weights, len(classes) ** 2) / weights.sum(),
        }
    )
    per_class = pd.DataFrame(_score_class(predictions, predicted, index) for index in range(len(classes)))
    accuracy = estimate_weighted_rate(predicted == actual, predictions.group_ids, predictions.weights)
    return ConfusionMatrix(table, per_class, accuracy)


def _score_class(predictions: Predictions, predicted: Array, class_index: int) -> dict[str, object]:
    """Return the row of `ConfusionMatrix.per_class` for one class. `predicted` has each row's class index."""
    is_correct, is_actual = predicted == predictions.y_true, predictions.y_true == class_index
    precision, recall = (
        estimate_weighted_rate(is_correct[mask], predictions.group_ids[mask], select_weights(predictions.weights, mask))
        for mask in (predicted == class_index, is_actual)
    )
    return {
        "label": predictions.classes[class_index],
        "rows": int(is_actual.sum()),
        "precision": precision.mean,
        "recall": recall.mean,
        "f1": 2 / (1 / precision.mean + 1 / recall.mean) if recall.mean > 0 else 0.0,
        "precision_low": precision.low,
        "precision_high": precision.high,
        "recall_low": recall.low,
        "recall_high": recall.high,
    }
