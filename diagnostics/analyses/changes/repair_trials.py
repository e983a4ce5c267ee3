"""Apply each proposed repair to the current rows, predict again, and keep the repairs that the result confirms."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.ablation import compute_skill_score
from diagnostics.analyses.changes.effects import (
    NOTICEABLE_DRIFT,
    NOTICEABLE_SKILL_DROP,
    choose_sample_size,
    get_output_index,
    predict_variants,
)
from diagnostics.analyses.changes.repairs import Repair, apply_repairs
from diagnostics.analyses.changes.samples import ColumnSample, compute_mean_and_standard_error
from diagnostics.analyses.changes.table_shifts import CurrentRows
from diagnostics.analyses.changes.units import compute_quantiles, is_distribution_restored
from diagnostics.analyses.context import AnalysisContext
from diagnostics.data.matrix import ALL_ROWS
from diagnostics.metrics import Array
from diagnostics.tasks import compute_squared_loss
from diagnostics.weighting import Weights, compute_weighted_mean, select_weights

MIN_LABELED_ROW_COUNT = 20  # fewer new rows are not scored; a judgement
_CRITICAL_Z_SCORE = 2.5  # of the mean difference in squared loss; a judgement


@dataclass(frozen=True)
class RepairTrial:
    """The result of trying one column's proposed repairs."""

    repair: Repair | None = None  # None if no proposal is confirmed
    moves_predictions: bool = False  # whether `repair`, or else the first proposal, changes them noticeably


@dataclass(frozen=True, eq=False)
class _TrialSample:
    """The sampled current rows, on which two sets of predictions of shape (n_rows, n_outputs) are compared."""

    context: AnalysisContext
    y_true: Array  # NaN for unlabeled rows
    weights: Weights
    reference_quantiles: Array  # of the out-of-fold predictions
    output_index: int

    def is_significantly_better(self, predictions: Array, other_predictions: Array) -> bool:
        """Return whether `predictions` have the lower loss, beyond chance. False if too few rows are labeled."""
        is_labeled = ~np.isnan(self.y_true)
        if is_labeled.sum() < MIN_LABELED_ROW_COUNT or not np.ptp(self.y_true[is_labeled]):
            return False
        y, weights = self._select_labeled_rows()
        losses, other_losses = (
            compute_squared_loss(self.context.task, y, outputs[is_labeled])
            for outputs in (predictions, other_predictions)
        )
        gain, standard_error = compute_mean_and_standard_error(other_losses - losses, weights)
        return gain > _CRITICAL_Z_SCORE * standard_error

    def is_repair_confirmed(self, repair: Repair, before: Array, after: Array) -> bool:
        """Return whether `repair` raises the score, or else restores both the column and the predictions."""
        if self.is_significantly_better(before, after):
            return False
        if self.is_significantly_better(after, before):
            gain = self._compute_skill(after) - self._compute_skill(before)
            return repair.restores_column or gain >= NOTICEABLE_SKILL_DROP
        quantiles_before, quantiles_after = (
            compute_quantiles(ColumnSample(pd.Series(outputs[:, self.output_index]), self.weights))
            for outputs in (before, after)
        )
        are_predictions_restored = is_distribution_restored(quantiles_before, quantiles_after, self.reference_quantiles)
        return repair.restores_column and are_predictions_restored

    def have_predictions_moved(self, before: Array, after: Array) -> bool:
        """Return whether a prediction changes on average by a noticeable fraction of the reference's spread."""
        spread = np.abs(self.reference_quantiles - self.reference_quantiles.mean()).mean()
        mean_change = compute_weighted_mean(np.abs(after - before)[:, self.output_index], self.weights)
        return bool(mean_change > NOTICEABLE_DRIFT * spread)

    def _select_labeled_rows(self) -> tuple[Array, Weights]:
        is_labeled = ~np.isnan(self.y_true)
        return self.y_true[is_labeled].astype(self.context.matrix.y.dtype), select_weights(self.weights, is_labeled)

    def _compute_skill(self, predictions: Array) -> float:
        y, weights = self._select_labeled_rows()
        scores = self.context.task.compute_scores(y, predictions[~np.isnan(self.y_true)], weights)
        return float(compute_skill_score(self.context, scores))


def run_repair_trials(
    context: AnalysisContext,
    reference_indices: Array,
    current_rows: CurrentRows,
    proposals: dict[str, tuple[Repair, ...]],
    class_index: int | None,
) -> dict[str, RepairTrial]:
    """Try each column's `proposals` on a sample of `current_rows`, and return the best that is confirmed.

    Correlated columns compensate for each other, so each is tried with every other column's first proposal applied,
    provided that it restores that column's distribution.
    """
    base_repairs = {name: repairs[0] for name, repairs in proposals.items() if repairs[0].restores_column}
    trials = [(name, repair) for name, repairs in proposals.items() for repair in (None, *repairs)]
    sample_indices = np.random.default_rng(context.settings.seed).permutation(len(current_rows.group_ids))
    sample_indices = sample_indices[: choose_sample_size(len(trials))]
    sampled_inputs = current_rows.inputs.select_rows(sample_indices)
    reference_inputs = context.dataset.get_input_rows(context.dataset.train)
    repair_sets = ({**base_repairs, name: repair} for name, repair in trials)
    variants = [
        apply_repairs(sampled_inputs, reference_inputs, {name: repair for name, repair in repairs.items() if repair})
        for repairs in repair_sets
    ]
    fold_indices = np.full(len(sample_indices), ALL_ROWS)
    predictions = dict(zip(trials, predict_variants(context, variants, fold_indices), strict=True))
    sample = _build_trial_sample(context, reference_indices, current_rows, sample_indices, class_index)
    return {
        name: _choose_repair(sample, predictions[name, None], {repair: predictions[name, repair] for repair in repairs})
        for name, repairs in proposals.items()
    }


def _build_trial_sample(
    context: AnalysisContext,
    reference_indices: Array,
    current_rows: CurrentRows,
    sample_indices: Array,
    class_index: int | None,
) -> _TrialSample:
    output_index = get_output_index(context, class_index)
    out_of_fold = pd.Series(context.start_cv().result().predictions[reference_indices, output_index])
    reference_weights = current_rows.extract_weights(context.dataset.train.iloc[reference_indices])
    y_true = current_rows.y_true
    return _TrialSample(
        context,
        np.full(len(sample_indices), np.nan) if y_true is None else y_true[sample_indices],
        select_weights(current_rows.weights, sample_indices),
        compute_quantiles(ColumnSample(out_of_fold, reference_weights)),
        output_index,
    )


def _choose_repair(sample: _TrialSample, before: Array | str, results: dict[Repair, Array | str]) -> RepairTrial:
    """Choose the first confirmed repair in `results` for which no other has a significantly lower loss.

    `before` and the values of `results` are predictions, or the model's error message if it rejected the rows.
    """
    predictions = {repair: after for repair, after in results.items() if not isinstance(after, str)}
    confirmed = {
        repair: after
        for repair, after in predictions.items()
        if (repair.restores_column if isinstance(before, str) else sample.is_repair_confirmed(repair, before, after))
    }
    unbeaten = [
        repair
        for repair, after in confirmed.items()
        if not any(sample.is_significantly_better(other, after) for other in confirmed.values())
    ]
    choice = next(iter(unbeaten), None)
    after = results[choice or next(iter(results))]
    has_moved = not (isinstance(before, str) or isinstance(after, str)) and sample.have_predictions_moved(before, after)
    if choice and choice.ambiguous_description and len(unbeaten) > 1:
        choice = replace(choice, description=choice.ambiguous_description)
    return RepairTrial(choice, has_moved)
