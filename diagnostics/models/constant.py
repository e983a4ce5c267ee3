"""The baseline that predicts one constant for every row."""

from dataclasses import dataclass

import numpy as np

from diagnostics.data.matrix import Matrix
from diagnostics.models.model import Capability, Model
from diagnostics.runtime.jobs import Job
from diagnostics.trees.evaluation import CvResult, FitCost
from diagnostics.weighting import compute_weighted_mean


@dataclass(frozen=True, eq=False)
class ConstantModel(Model):
    """Predicts the class frequencies, or the mean target, of its training rows. It can only be cross-validated."""

    @property
    def capabilities(self) -> Capability:
        return Capability.HELD_OUT_PREDICTIONS | Capability.PROBABILITIES

    def start_cross_validation(self) -> Job[CvResult]:
        matrix = self.matrix
        return self.fits.jobs.start_job((ConstantModel, matrix.digest), lambda: _cross_validate_constant(matrix))


def _cross_validate_constant(matrix: Matrix) -> CvResult:
    """Predict each fold's validation rows by the mean outputs of its training rows."""
    outputs = matrix.task.to_target_outputs(matrix.y)
    fold_predictions = [
        np.tile(compute_weighted_mean(outputs[train], matrix.get_weights(train), axis=0), (len(validation), 1))
        for train, validation in matrix.folds
    ]
    return CvResult.from_fold_predictions(matrix, fold_predictions, FitCost(0, np.nan, 0))
