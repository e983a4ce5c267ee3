"""A model that is available only as precomputed predictions in the table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from diagnostics.config.settings import Settings
from diagnostics.data.dataset import InputRows
from diagnostics.data.matrix import ALL_ROWS
from diagnostics.data.score_columns import RankingScore, ScoreColumns
from diagnostics.data.weights import convert_to_rates
from diagnostics.metrics import Array
from diagnostics.models.model import Capability, Model
from diagnostics.runtime.jobs import Job
from diagnostics.trees.evaluation import CvResult, FitCost


@dataclass(frozen=True, eq=False)
class ScoreColumnModel(Model):
    """A Model whose predictions are read from score columns. It cannot be refitted or inspected."""

    source: ScoreColumns
    settings: Settings

    @property
    def capabilities(self) -> Capability:
        return (
            Capability.HELD_OUT_PREDICTIONS
            | Capability.PREDICT
            | (Capability(0) if self.ranking else Capability.PROBABILITIES)
        )

    def describe_missing_capability(self, capability: Capability) -> str:
        if capability == Capability.PROBABILITIES:
            output = "are predicted labels" if self.source.class_codes else "rank the rows"
            return f"your scores {output}, and are no probabilities"
        return "a column of scores cannot be refitted or looked into. That takes the model itself (--estimator)"

    @property
    def selects_own_inputs(self) -> bool:
        return True

    @property
    def has_precomputed_predictions(self) -> bool:
        return True

    @property
    def feature_columns(self) -> list[str]:
        return []

    @property
    def required_columns(self) -> list[str]:
        return [*self.source.columns, *filter(None, [self.settings.exposure])]

    @property
    def ranking(self) -> RankingScore | None:
        return self.source.ranking

    def start_cross_validation(self) -> Job[CvResult]:
        """Start scoring the score columns on the shared folds, for comparison with the other models.

        Every training row has a prediction in the result, including rows that are in no validation fold.
        """

        def score_folds() -> CvResult:
            predictions = self._extract_predictions(self.dataset.train)
            fold_predictions = [predictions[fold.validation] for fold in self.matrix.folds]
            result = CvResult.from_fold_predictions(self.matrix, fold_predictions, FitCost(np.nan, np.nan, 0))
            return CvResult(predictions, result.scores, result.cost)

        job_key = self.source, self.matrix.digest, self.dataset.train_rows_digest
        return self.fits.jobs.start_job(job_key, score_folds)

    def predict(self, input_rows: InputRows, fold_index: int = ALL_ROWS) -> Array:
        """Return the values of the score columns in `input_rows`, which are the same for every `fold_index`."""
        return self._extract_predictions(input_rows.typed)

    def _extract_predictions(self, frame: pd.DataFrame) -> Array:
        """Return the scores in `frame`. They predict the target itself, so with an exposure they become rates."""
        return convert_to_rates(self.source.extract_predictions(frame), frame, self.settings)
