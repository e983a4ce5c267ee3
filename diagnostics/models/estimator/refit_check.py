"""Builds the rows and refits on which models/refit_comparison.py compares a user's fitted estimator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.data.matrix import ALL_ROWS
from diagnostics.metrics import Array, OutputKind
from diagnostics.models.estimator.fitting import (
    EstimatorCvResult,
    EstimatorError,
    FittedEstimator,
    RefitRequest,
    RefitSetup,
    fit_and_predict,
    predict_frame,
)
from diagnostics.models.estimator.inputs import InputContainer
from diagnostics.models.refit_comparison import HalfRefits, RealRows, RefitComparison, compare_with_refits
from diagnostics.runtime.jobs import Job
from diagnostics.tasks import compute_squared_loss

# The sample sizes are judgements that bound the cost of the comparison.
_REAL_ROW_COUNT = 1000
_MIXED_ROW_COUNT = 400
_FOLD_REFIT_COUNT = 2
_HALF_SPLIT_COUNT = 5
_SWAP_ROW_COUNT = 400
_MAX_SWAPPED_COLUMN_COUNT = 30  # the pairs of 30 columns make 174,000 rows to predict
_MIN_SWAP_T_VALUE = 4.5  # chance passes it in under 1 of 500 audits with that many pairs


def mix_rows(frames: list[pd.DataFrame], row_count: int) -> list[pd.DataFrame]:
    """Return, for each frame, `row_count` synthetic rows that take each value from one of two random rows.

    All frames are mixed with the same random choices.
    """
    rng = np.random.default_rng(0)
    pairs = rng.integers(len(frames[0]), size=(2, row_count))
    donors = {name: np.where(rng.random(row_count) < 0.5, *pairs) for name in frames[0]}
    return [
        pd.DataFrame(
            {name: frame[name].iloc[row_indices].reset_index(drop=True) for name, row_indices in donors.items()}
        )
        for frame in frames
    ]


@dataclass(frozen=True, eq=False)
class RefitCheck:
    """Compares the user's fitted estimator, `original`, with its refits."""

    setup: RefitSetup
    original: FittedEstimator
    original_frame: pd.DataFrame  # the training rows, converted for the original
    # Awaited as late as possible, so that the original predicts while the folds are being fitted.
    cross_validation: Job[EstimatorCvResult]
    group_ids: Array  # one ID per training row, shared by the rows of one observation
    # Maps a function over requests in the worker pool.
    map_requests: Callable[[Callable[[RefitSetup, Any], Any], list[Any]], list[Any]]

    def compare_predictions(self) -> RefitComparison:
        """Compare the original with its refits. If they match, also test for a swapped pair of columns."""
        row_indices, matrix = self._sample_indices, self.setup.matrix
        try:
            (fitted_predictions,) = self.map_requests(
                predict_frame, [(self.original, self.original_frame.iloc[row_indices])]
            )
        except EstimatorError as error:
            self.cross_validation.result()  # it is only a mismatch if the refits do not fail too
            return RefitComparison(error_message=str(error))
        real_rows = RealRows(
            matrix.task, matrix.y[row_indices], fitted_predictions, self._out_of_fold_predictions[row_indices]
        )
        result = compare_with_refits(
            real_rows, self._estimate_mean_standard_error(), self._get_mixed_predictions, self._refit_halves
        )
        return result if result.is_mismatch else replace(result, swapped_columns=self._find_swapped_columns(real_rows))

    def _find_swapped_columns(self, real_rows: RealRows) -> tuple[str, ...]:
        """Return the pair of columns whose swap clearly lowers the squared loss of an estimator fitted on an array.

        One wrong pair among many columns moves its predictions no more than other training rows would.
        """
        convention, columns = self.original.convention, list(self.original_frame.columns)
        is_positional = convention.container == InputContainer.ARRAY and convention.output_kind != OutputKind.RANKING
        if not (is_positional and 1 < len(columns) <= _MAX_SWAPPED_COLUMN_COUNT):
            return ()
        frame, pairs = self.original_frame.iloc[self._sample_indices[:_SWAP_ROW_COUNT]], list(combinations(columns, 2))
        swapped = pd.concat(frame.rename(columns={first: second, second: first})[columns] for first, second in pairs)
        try:
            (predictions,) = self.map_requests(predict_frame, [(self.original, swapped)])
        except EstimatorError:  # a step takes only certain values in some position
            return ()
        y, unswapped = real_rows.y[: len(frame)], real_rows.fitted_predictions[: len(frame)]
        unswapped_losses = compute_squared_loss(real_rows.task, y, unswapped)
        swapped_losses = compute_squared_loss(real_rows.task, y, predictions.reshape(-1, *unswapped.shape))
        loss_reductions = unswapped_losses - swapped_losses  # (pairs, rows)
        deviations = loss_reductions.std(axis=1).clip(np.finfo(float).tiny)
        t_values = np.nan_to_num(loss_reductions.mean(axis=1) * np.sqrt(len(y)) / deviations)
        return pairs[t_values.argmax()] if t_values.max() > _MIN_SWAP_T_VALUE else ()

    @property
    def _out_of_fold_predictions(self) -> Array:
        return self.cross_validation.result().predictions

    @property
    def _fold_refits(self) -> list[FittedEstimator]:
        return self.cross_validation.result().fitted_clones

    @cached_property
    def _sample_indices(self) -> Array:
        """The indices of a random sample of rows with an out-of-fold prediction, capped equally for each class."""
        row_indices = np.random.default_rng(0).permutation(
            np.flatnonzero(self.setup.matrix.compute_row_fold_indices() >= 0)
        )
        if not (class_count := self.setup.matrix.task.class_count):
            return row_indices[:_REAL_ROW_COUNT]
        by_class = pd.Series(row_indices).groupby(self.setup.matrix.y[row_indices])
        return np.asarray(by_class.head(_REAL_ROW_COUNT // class_count))

    def _estimate_mean_standard_error(self) -> Array:
        """Estimate, per output, the standard error of the difference between two independent fits' mean predictions.

        A fit's mean prediction follows the mean residual of its training rows. Margins have no residuals, and get 0.
        """
        matrix = self.setup.matrix
        if self.setup.convention.output_kind == OutputKind.RANKING:
            return np.zeros(1)
        residual_variance = np.nanvar(matrix.task.to_target_outputs(matrix.y) - self._out_of_fold_predictions, axis=0)
        return np.asarray(np.sqrt(2 * residual_variance / len(np.unique(self.group_ids))))

    @cached_property
    def _mixed_frame_and_predictions(self) -> tuple[pd.DataFrame, Array]:
        """The mixed rows, converted for the refits, and their predictions by the original and some fold refits."""
        frames = [self.original_frame, self.setup.frame]
        try:
            return self._predict_with_original_and_refits(*mix_rows(frames, _MIXED_ROW_COUNT))
        except EstimatorError:  # a step rejects combinations of values that no real row has
            return self._predict_with_original_and_refits(*(frame.iloc[self._sample_indices] for frame in frames))

    def _predict_with_original_and_refits(
        self, original_frame: pd.DataFrame, refit_frame: pd.DataFrame
    ) -> tuple[pd.DataFrame, Array]:
        """Return `refit_frame` and the predictions (models, rows, outputs) of the original and the last fold refits.

        The two frames hold the same rows, converted for the original and for the refits.
        """
        refits = self._fold_refits[-_FOLD_REFIT_COUNT:]  # under a time split, those with the most rows
        requests = [(self.original, original_frame), *((refit, refit_frame) for refit in refits)]
        return refit_frame, _replace_infinite_with_nan(np.array(self.map_requests(predict_frame, requests)))

    def _get_mixed_predictions(self) -> tuple[Array, Array]:
        """Return the original's predictions for the mixed rows, and the fold refits' as (refits, rows, outputs)."""
        predictions = self._mixed_frame_and_predictions[1]
        return predictions[0], predictions[1:]

    def _refit_halves(self) -> HalfRefits:
        """Refit on both halves of each random split and on all rows, and predict the mixed and the sampled rows."""
        setup, row_indices = self.setup, self._sample_indices
        splits, frames = self._draw_half_splits(), [self._mixed_frame_and_predictions[0], setup.frame.iloc[row_indices]]
        row_sets = [
            np.flatnonzero(is_in_second_half == is_second_half)
            for is_in_second_half in splits
            for is_second_half in (False, True)
        ]
        requests = [
            RefitRequest(setup.template, train_indices, frames, ensure_all_finite=False)
            for train_indices in (*row_sets, setup.matrix.get_train_indices(ALL_ROWS))
        ]
        try:
            *half_refits, full_refit = self.map_requests(fit_and_predict, requests)
        except EstimatorError:  # half of the rows lack a category, say; the folds are then the only refits there are
            return self._substitute_fold_refits()
        mixed_predictions, real_predictions = (
            np.array([refit.predictions[index] for refit in half_refits]) for index in (0, 1)
        )
        held_out_predictions = np.where(splits[:, row_indices, None], real_predictions[0::2], real_predictions[1::2])
        paired_predictions = np.stack([mixed_predictions[0::2], mixed_predictions[1::2]], 1)
        return HalfRefits(
            _replace_infinite_with_nan(paired_predictions), held_out_predictions, full_refit.predictions[0]
        )

    def _draw_half_splits(self) -> Array:
        """Return (splits, rows): whether each row is in the second half. Splits are stratified and grouped."""
        _, first_rows, group_indices = np.unique(self.group_ids, return_index=True, return_inverse=True)
        strata = self.setup.matrix.y[first_rows] * self.setup.matrix.task.is_classification
        rng = np.random.default_rng(0)
        orders = [np.lexsort((rng.random(len(strata)), strata)) for _ in range(_HALF_SPLIT_COUNT)]
        return np.array([np.argsort(order)[group_indices] % 2 == 1 for order in orders])

    def _substitute_fold_refits(self) -> HalfRefits:
        """Approximate the half refits by scaling the differences between fold refits up to those between halves.

        Two of k folds' refits differ in 1/k of the rows each, which gives 1/(2(k - 1)) of the halves' variance.
        """
        refits = self._mixed_frame_and_predictions[1][1:]
        mean = refits.mean(axis=0)
        scaled_predictions = mean + np.sqrt(2 * (len(self._fold_refits) - 1)) * (refits - mean)
        out_of_fold = self._out_of_fold_predictions[self._sample_indices]
        return HalfRefits(
            np.stack([scaled_predictions, np.roll(scaled_predictions, 1, axis=0)], 1), np.array([out_of_fold] * 2), mean
        )


def _replace_infinite_with_nan(predictions: Array) -> Array:
    return np.where(np.isfinite(predictions), predictions, np.nan)
