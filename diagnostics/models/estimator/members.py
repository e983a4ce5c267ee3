"""The members of a forest or a bagging ensemble: their separate predictions, and their out-of-bag rows."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from diagnostics.data.matrix import ALL_ROWS
from diagnostics.errors import UnsupportedDiagnosticError
from diagnostics.metrics import Array
from diagnostics.models.estimator.fitting import FittedEstimator, RefitSetup, fit_clone
from diagnostics.models.estimator.template import insert_before_predictor
from diagnostics.models.estimator.traversal import are_same_predictions
from diagnostics.runtime.jobs import raise_if_cancelled
from diagnostics.trees.evaluation import FitCost, FoldAccumulator, FoldSummary, OobAccumulator, OobScores

_ZERO_COST = FitCost(0, 0, 0)
_MEAN_TOLERANCE = 1e-6  # relative; members may predict in float32


class DesignRecorder(BaseEstimator):  # type: ignore[misc]
    """A Pipeline step that keeps the design matrix which the next step is fitted on."""

    def fit(self, design: Any, y: Any = None) -> Self:
        self.design_ = design
        return self

    def transform(self, design: Any) -> Any:
        return design


def _iter_member_predictions(fitted: FittedEstimator, frame: pd.DataFrame, design: Any) -> Iterator[Array]:
    """Yield each member's predictions as (1, rows, outputs), through the ensemble's own predict method.

    After the last member, raise UnsupportedDiagnosticError unless their mean is the ensemble's prediction.
    """
    ensemble, convention, prediction_sum = fitted.chain.predictor, fitted.convention, np.zeros(1)
    for index in range(len(ensemble.estimators_)):
        raise_if_cancelled()
        with fitted.guard_call(frame):
            predictions = convention.predict(_select_member(ensemble, index), design)
        prediction_sum = prediction_sum + predictions
        yield predictions[None]
    with fitted.guard_call(frame):
        expected = convention.predict(ensemble, design)
    if not are_same_predictions(prediction_sum / len(ensemble.estimators_), expected, tolerance=_MEAN_TOLERANCE):
        raise UnsupportedDiagnosticError(
            "OOB cannot be given for your model, because its prediction is not the mean of its members' predictions."
        )


def _select_member(ensemble: Any, index: int) -> Any:
    """Return a shallow copy of `ensemble` that contains only the member at `index`."""
    single_member = copy.copy(ensemble)
    single_member.n_estimators, single_member.estimators_ = 1, [ensemble.estimators_[index]]
    if hasattr(ensemble, "estimators_features_"):
        single_member.estimators_features_ = [ensemble.estimators_features_[index]]
    return single_member


def score_members(setup: RefitSetup, request: tuple[int, FittedEstimator]) -> FoldSummary:
    """Score one fold's validation rows with an increasing number of members. `request` is (fold index, its clone)."""
    fold_index, fitted = request
    matrix = setup.matrix
    frame = setup.frame.iloc[matrix.folds[fold_index].validation]
    member_count = len(fitted.chain.predictor.estimators_)
    accumulator = FoldAccumulator.create_empty(matrix, fold_index)
    for predictions in _iter_member_predictions(fitted, frame, fitted.transform(frame)):
        accumulator.add_batch((_ZERO_COST, predictions, None), matrix, fold_index, member_count)
    return accumulator.build_summary(matrix, fold_index)


def score_out_of_bag(setup: RefitSetup, template: Any) -> OobScores:
    """Fit `template` on all training rows and score each with the members that did not draw it.

    As `oob_score_` does, this uses the output of `fit_transform`. A target encoder's `transform` would leak.
    """
    matrix = setup.matrix
    fitted = fit_clone(setup, insert_before_predictor(template, DesignRecorder()), matrix.get_train_indices(ALL_ROWS))
    design, bootstrap_samples = fitted.chain.transformers[-1].design_, fitted.chain.predictor.estimators_samples_
    accumulator = OobAccumulator.create_empty(matrix, ALL_ROWS)
    for predictions, drawn_indices in zip(
        _iter_member_predictions(fitted, setup.frame, design), bootstrap_samples, strict=True
    ):
        is_out_of_bag = np.bincount(drawn_indices, minlength=len(matrix.y))[None] == 0
        oob_predictions = predictions * is_out_of_bag[:, :, None]
        accumulator.add_batch((_ZERO_COST, oob_predictions, is_out_of_bag), matrix, ALL_ROWS, len(bootstrap_samples))
    return accumulator.build_summary()
