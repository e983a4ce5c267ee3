"""Repairs of the new rows' target: another unit or other class codes, kept if they restore the score."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from diagnostics.analyses.changes.periods import evaluate_new_rows
from diagnostics.analyses.changes.samples import ColumnSample
from diagnostics.analyses.changes.units import propose_unit_changes
from diagnostics.analyses.changes.weighting import convert_to_skill, describe_target_quantity, select_skill_metric
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.holdout_evaluation import HoldoutEvaluation, HoldoutScore
from diagnostics.analyses.predictions import Predictions
from diagnostics.formatting import format_names
from diagnostics.metrics import Array
from diagnostics.weighting import fill_weights

MIN_RESTORED_FRACTION = 0.5  # of a drop in the score, for a repair to be called its cause; a judgement
_SWAP_COST_DIVISOR = 5  # each class swap must remove 1/5 of the initial cost, and together leave at most that


@dataclass(frozen=True)
class TargetRepair:
    description: str  # a sentence without its period
    evaluation: HoldoutEvaluation  # of the new rows with their target repaired


def get_skill_metric_score(context: AnalysisContext, evaluation: HoldoutEvaluation) -> HoldoutScore:
    """Return the audited and new-row values of the metric from which skill is computed."""
    return next(score for score in evaluation.scores if score.metric == select_skill_metric(context))


def is_score_restored(context: AnalysisContext, before: HoldoutEvaluation, after: HoldoutEvaluation) -> bool:
    """Return whether a repair recovers most of the drop in skill.

    Skill below the baseline's counts as 0, since almost any repair recovers most of a hugely negative R².
    """
    score, repaired_score = (get_skill_metric_score(context, evaluation) for evaluation in (before, after))
    means = np.array([score.cv.mean, score.test.mean, repaired_score.test.mean])
    audited_skill, skill, repaired_skill = convert_to_skill(context, means).clip(0)
    return bool(0 < MIN_RESTORED_FRACTION * (audited_skill - skill) <= repaired_skill - skill)


def find_target_repair(
    context: AnalysisContext,
    reference: Predictions,
    current: Predictions,
    current_frame: pd.DataFrame,
    evaluation: HoldoutEvaluation,
) -> TargetRepair | None:
    """Return the first proposed coding of the target of `current` that restores its score, `evaluation`."""
    proposals = (
        _propose_class_codings(reference, current) if current.classes else _propose_target_units(context, current)
    )
    for description, y_true in proposals.items():
        repaired = evaluate_new_rows(context, replace(current, rows=current.rows.assign(actual=y_true)), current_frame)
        if is_score_restored(context, evaluation, repaired):
            return TargetRepair(description, repaired)
    return None


def _propose_target_units(context: AnalysisContext, current: Predictions) -> dict[str, Array]:
    """Return the targets of `current` under each unit conversion that fits their predictions, keyed by description.

    Offsets and small factors are excluded, because they would also fit a real shift in the target's mean.
    """
    samples = (ColumnSample(pd.Series(values), current.weights) for values in (current.y_pred[:, 0], current.y_true))
    quantity = describe_target_quantity(context.settings)
    return {
        f"{quantity} {repair.description}": repair.convert_values(current.y_true)
        for repair in propose_unit_changes(*samples)
        if not (repair.offset or repair.could_be_real_shift)
    }


def _propose_class_codings(reference: Predictions, current: Predictions) -> dict[str, Array]:
    """Return the targets of `current` with swapped classes restored, keyed by description. Empty if none is swapped."""
    class_indices = _match_classes(reference, current)
    swapped = [label for index, label in enumerate(reference.classes) if class_indices[index] != index]
    if not swapped:
        return {}
    if len(reference.classes) == 2:
        description = (
            "The model ranks the rows backwards, as if the outcomes or the scores were coded the other way round"
        )
    else:
        description = f"The model now takes {format_names(swapped)} for each other, as if they had changed places"
    return {description: class_indices[current.y_true]}


def _match_classes(reference: Predictions, current: Predictions) -> Array:
    """Return for each current class the index of the reference class that got its mean prediction.

    Pairs of classes are swapped greedily, and only if the swaps explain most of the difference.
    """
    class_indices = np.arange(len(reference.classes))
    reference_means, current_means = map(_average_outputs_by_class, (reference, current))
    if len(class_indices) == 2:
        is_reversed = np.diff(reference_means, axis=0).sum() * np.diff(current_means, axis=0).sum() < 0
        return class_indices[::-1] if is_reversed else class_indices
    costs = cdist(current_means, reference_means.reindex(current_means.index, fill_value=0), "sqeuclidean")
    costs *= np.unique_counts(current.y_true).counts[:, None]  # a rare class's mean is mostly noise
    identity = np.arange(len(costs))
    assignment, cost_threshold = identity.copy(), costs.trace() / _SWAP_COST_DIVISOR
    while (assigned_costs := costs[identity, assignment]).sum() > cost_threshold:
        pair_gains = assigned_costs[:, None] + assigned_costs - costs[:, assignment] - costs[:, assignment].T
        if pair_gains.max() <= cost_threshold:
            return class_indices
        pair = list(np.unravel_index(pair_gains.argmax(), pair_gains.shape))
        assignment[pair] = assignment[pair[::-1]]
    class_indices[current_means.index] = current_means.index[assignment]
    return class_indices


def _average_outputs_by_class(predictions: Predictions) -> pd.DataFrame:
    """Return the weighted mean of each output, with one row for each class that occurs."""
    weights = pd.Series(fill_weights(predictions.weights, len(predictions.rows)))
    totals = predictions.outputs.mul(weights, axis=0).groupby(predictions.y_true).sum()
    return totals.div(weights.groupby(predictions.y_true).sum(), axis=0)
