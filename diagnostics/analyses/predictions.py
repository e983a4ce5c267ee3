"""Held-out predictions: each row is predicted by a model that was not trained on it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.refit_mismatch import has_refit_mismatch
from diagnostics.analyses.target_limits import TargetLimits, infer_target_limits
from diagnostics.config.settings import ThresholdRule
from diagnostics.data.score_columns import RankingScore
from diagnostics.data.splits import DEPENDENT_SPLITS, SplitKind
from diagnostics.data.target import find_class_index
from diagnostics.data.weights import extract_exposures, extract_weights
from diagnostics.errors import InputError
from diagnostics.metrics import Array
from diagnostics.models.model import Capability
from diagnostics.tasks import Classification, Regression, Task
from diagnostics.weighting import Weights


@dataclass(frozen=True, eq=False)
class Predictions:
    """Targets and model outputs for a set of rows that the model was not trained on."""

    classes: tuple[str, ...]
    positive_class_index: int  # the class to flag by default
    # row (position in the table), actual (class index, value or rate), source and unit (group id). If the audit has
    # them, also weight (the sample weight times the exposure) and exposure.
    rows: pd.DataFrame
    outputs: pd.DataFrame  # one column for each output
    split: SplitKind
    oob_skip_reason: str = ""  # why OOB was not used for the rows whose source is "fold"
    unscored_row_count: int = 0
    ranking: RankingScore | None = None  # set if the single output is a ranking score, not a probability
    decision_threshold: float | None = None  # the model's own threshold, on the scale of its output
    has_refit_mismatch: bool = False  # True if they come from refits that do not reproduce the user's fitted estimator
    deviance_power: float | None = None
    target_limits: TargetLimits | None = None  # of a regression's training rows, including the unscored ones

    @property
    def score_sign(self) -> int:
        """The factor, 1 or -1, that converts a model output to the user's original score and back."""
        return self.ranking.sign if self.ranking else 1

    @property
    def task(self) -> Task:
        return (
            Classification(len(self.classes), self.decision_threshold)
            if self.classes
            else Regression(self.deviance_power)
        )

    @property
    def group_ids(self) -> Array:
        return np.asarray(self.rows["unit"])

    @property
    def weights(self) -> Weights:
        return np.asarray(self.rows["weight"]) if "weight" in self.rows else None

    @property
    def exposures(self) -> Weights:
        return np.asarray(self.rows["exposure"]) if "exposure" in self.rows else None

    @property
    def y_true(self) -> Array:
        return np.asarray(self.rows["actual"])

    @property
    def y_pred(self) -> Array:
        return np.asarray(self.outputs)

    @property
    def is_exchangeable(self) -> bool:
        """Whether new rows can be assumed exchangeable with these rows, which every confidence bound requires."""
        return self.split not in DEPENDENT_SPLITS

    def get_flagged_class_index(self, label: str | None) -> int:
        """Return the index of the class `label`, or of the positive class if `label` is None.

        Raise InputError for another class than the positive one if the output is a ranking score.
        """
        class_index = self.positive_class_index if label is None else find_class_index(self.classes, label)
        if self.ranking and not self.ranking.is_labels and class_index != self.positive_class_index:
            raise InputError(
                f"A ranking score can flag only the positive class, not label={label!r}. "
                "Make that class the positive one (--positive)."
            )
        return class_index

    def get_rule_class_index(self, rule: ThresholdRule) -> int | None:
        """Return the index of the class that `rule` flags, or None for a regression."""
        return self.get_flagged_class_index(rule.label) if self.classes else None

    def to_one_vs_rest(self, class_index: int) -> tuple[Array, Array]:
        """Return a mask of the rows whose true class is `class_index`, and each row's probability of that class."""
        probabilities = Classification(len(self.classes)).get_class_probability(self.y_pred, class_index)
        return self.y_true == class_index, probabilities


def _build_output_frame(y_pred: Array) -> pd.DataFrame:
    """Wrap `y_pred`, of shape (n_rows, n_outputs), in a DataFrame with columns output_0, output_1 and so on."""
    return pd.DataFrame(y_pred).add_prefix("output_")


def _build_weighting_columns(context: AnalysisContext, frame: pd.DataFrame) -> dict[str, Array]:
    """Return the weight and exposure columns of `Predictions.rows` for the rows of `frame`, where they apply."""
    columns = {
        "weight": extract_weights(frame, context.settings),
        "exposure": extract_exposures(frame, context.settings),
    }
    return {name: values for name, values in columns.items() if values is not None}


def _infer_training_limits(context: AnalysisContext) -> TargetLimits:
    unit = context.dataset.get_column_unit(context.settings.target)
    return infer_target_limits(context.matrix.y, bool(context.settings.exposure), unit)


def compute_held_out_predictions(context: AnalysisContext) -> Predictions:
    """Predict each training row out of bag where that is unbiased, and out of fold otherwise.

    Rows that have neither prediction, such as the first block of a time split, are omitted.
    """
    dataset = context.dataset
    uses_oob, oob_skip_reason = find_unbiased_oob_rows(context)
    y_pred = np.full((len(uses_oob), context.task.output_count), np.nan)
    if not uses_oob.all():
        context.start_cv()  # started early, to run concurrently with the OOB fit
    if uses_oob.any():
        oob_fit = context.start_oob().result()
        if (uses_oob & (oob_fit.vote_counts == 0)).any():
            uses_oob &= oob_fit.vote_counts > 0
            oob_skip_reason = " or ".join(filter(None, [oob_skip_reason, "no tree left them out"]))
        y_pred[uses_oob] = oob_fit.predictions[uses_oob]
    if not uses_oob.all():
        y_pred[~uses_oob] = context.start_cv().result().predictions[~uses_oob]
    is_scored = ~np.isnan(y_pred[:, 0])
    source = np.where(uses_oob, "oob", "fold" if context.has_capability(Capability.REFIT) else "given")
    rows = pd.DataFrame(
        {"row": dataset.train.index, "actual": context.matrix.y, "source": source, "unit": dataset.group_ids}
        | _build_weighting_columns(context, dataset.train)
    )
    rows = rows[is_scored].reset_index(drop=True)
    return Predictions(
        dataset.classes,
        dataset.positive_index,
        rows,
        _build_output_frame(y_pred[is_scored]),
        dataset.split,
        oob_skip_reason=oob_skip_reason,
        unscored_row_count=int((~is_scored).sum()),
        ranking=context.get_model().ranking,
        decision_threshold=context.get_model().get_decision_threshold(),
        has_refit_mismatch=has_refit_mismatch(context),
        target_limits=None if dataset.classes else _infer_training_limits(context),
        deviance_power=dataset.deviance_power,
    )


def find_unbiased_oob_rows(context: AnalysisContext) -> tuple[Array, str]:
    """Return a mask of the training rows whose OOB prediction is unbiased, and the reason for excluding the others."""
    dataset, no_rows = context.dataset, np.zeros(len(context.matrix.y), bool)
    if not context.has_capability(Capability.BUILT_IN):
        return no_rows, "only a refit keeps every step of your model from seeing them"
    if not context.has_capability(Capability.OOB):
        return no_rows, "the model has no bootstrap"
    if context.matrix.weights is not None:
        return no_rows, "a row with a large weight is seldom out of bag"
    if dataset.split in DEPENDENT_SPLITS:
        return no_rows, "they belong to groups" if dataset.split == SplitKind.GROUP else "their order matters"
    if dataset.split == SplitKind.DUPLICATES:
        return np.bincount(dataset.group_ids)[dataset.group_ids] == 1, "they have duplicates"
    return ~no_rows, ""


def build_holdout_predictions(
    context: AnalysisContext, frame: pd.DataFrame, y_true: Array, group_ids: Array, y_pred: Array
) -> Predictions:
    """Wrap the targets and predictions for `frame`, rows outside the training set, with the source "test"."""
    dataset = context.dataset
    table = pd.DataFrame(
        {"row": frame.index, "actual": y_true, "source": "test", "unit": group_ids}
        | _build_weighting_columns(context, frame)
    )
    return Predictions(
        dataset.classes,
        dataset.positive_index,
        table,
        _build_output_frame(y_pred),
        dataset.split,
        ranking=context.get_model().ranking,
        deviance_power=dataset.deviance_power,
    )


def predict_test_set(context: AnalysisContext) -> Predictions:
    """Predict the test set with the audited model."""
    dataset = context.dataset
    y_pred = context.get_model().predict(dataset.get_input_rows(dataset.test))
    return build_holdout_predictions(context, dataset.test, dataset.test_y, dataset.test_group_ids, y_pred)
