"""The effect of a column shift on the model, measured by applying the shift to labeled held-out rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from diagnostics.analyses.ablation import compute_skill_score
from diagnostics.analyses.changes.samples import compute_mean_and_standard_error
from diagnostics.analyses.changes.shifts import BinnedColumn, ColumnShift, ShiftKind, is_discrete
from diagnostics.analyses.changes.weighting import select_comparison_metric
from diagnostics.analyses.context import AnalysisContext
from diagnostics.data.dataset import InputRows
from diagnostics.errors import InputError, MissingEstimatorError
from diagnostics.metrics import Array
from diagnostics.models.model import Capability
from diagnostics.tasks import compute_squared_loss
from diagnostics.weighting import Weights, compute_weighted_mean, fill_weights

_NO_DONOR = -1  # a donor index that means that the row keeps its value
# These bound the run time: the sample shrinks as the number of shifts grows, and uses only the first folds.
_MIN_ROW_COUNT = 400
_MAX_ROW_COUNT = 2500
_MAX_PREDICTION_COUNT = 60_000
_MAX_FOLD_COUNT = 5
# The remaining thresholds are judgements.
NOTICEABLE_SKILL_DROP = 0.02
_MATERIAL_SKILL_DROP = 0.05
NOTICEABLE_DRIFT = 0.15  # as a fraction of `prediction_spread`, as is the next
_MATERIAL_DRIFT = 0.5
_MIN_AFFECTED_FRACTION = 0.25  # if fewer rows are affected, their predictions must change proportionally more
_CRITICAL_Z_SCORE = 2.5  # of the mean increase in squared loss


@dataclass(frozen=True)
class ShiftEffect:
    """The change in held-out predictions and scores when a shift is applied to reference rows."""

    mean_prediction_change: float  # the mean absolute change of a prediction
    prediction_drift: float  # the signed change of the mean prediction
    prediction_spread: float  # the mean absolute deviation of the original predictions
    score_before: float  # the main metric, or D² for a deviance
    score_after: float
    skill_drop: float
    is_significant: bool  # whether the increase in loss exceeds sampling error
    error_ratio: float  # the squared error with the shift over that without it
    affected_fraction: float  # the fraction of the rows whose value was replaced

    @property
    def is_noticeable(self) -> bool:
        return self._exceeds_thresholds(NOTICEABLE_SKILL_DROP, NOTICEABLE_DRIFT)

    @property
    def has_row_level_impact(self) -> bool:
        """Whether the affected rows' predictions change noticeably, even if the score and the mean do not."""
        affected_row_change = self.mean_prediction_change / max(self.affected_fraction, _MIN_AFFECTED_FRACTION)
        return affected_row_change > NOTICEABLE_DRIFT * self.prediction_spread

    @property
    def is_material(self) -> bool:
        return self._exceeds_thresholds(_MATERIAL_SKILL_DROP, _MATERIAL_DRIFT)

    def _exceeds_thresholds(self, min_skill_drop: float, min_relative_drift: float) -> bool:
        """Return whether the skill drop is significant and large enough, or the mean prediction drifts far enough."""
        has_skill_drop = self.is_significant and self.skill_drop >= min_skill_drop
        return has_skill_drop or abs(self.prediction_drift) > min_relative_drift * self.prediction_spread


def measure_shift_effects(
    context: AnalysisContext,
    reference_indices: Array,
    current_inputs: InputRows,
    shifts: dict[str, ColumnShift],
    class_index: int | None,
) -> dict[str | None, ShiftEffect | str]:
    """Apply each of `shifts` to a sample of held-out reference rows, and measure its effect on the model.

    `reference_indices` are the training rows that the shifts were detected against. The result is keyed by column name,
    with None for all shifts together. A value is an error message if the model rejects the shifted rows.
    """
    rng = np.random.default_rng(context.settings.seed)
    reference_inputs = context.dataset.get_input_rows(context.dataset.train.iloc[reference_indices])
    donors = {
        name: _assign_donor_rows(reference_inputs.typed[name], current_inputs.typed[name], shift, rng)
        for name, shift in shifts.items()
    }
    fold_indices = context.matrix.compute_row_fold_indices()[reference_indices]
    sample_indices = rng.permutation(np.flatnonzero((fold_indices >= 0) & (fold_indices < _MAX_FOLD_COUNT)))
    sample_indices = sample_indices[: choose_sample_size(len(shifts) + 2)]
    variants: dict[str | None, list[str]] = {**{name: [name] for name in shifts}, None: list(shifts)}
    sampled_inputs = reference_inputs.select_rows(sample_indices)
    shifted_inputs = [
        _replace_with_donor_values(
            sampled_inputs, current_inputs, {name: donors[name][sample_indices] for name in columns}
        )
        for columns in ([], *variants.values())
    ]
    original_predictions, *shifted_predictions = predict_variants(context, shifted_inputs, fold_indices[sample_indices])
    if isinstance(original_predictions, str):
        raise InputError(original_predictions)
    reference_weights = context.matrix.get_weights(reference_indices)
    effects: dict[str | None, ShiftEffect | str] = {}
    for (key, columns), result in zip(variants.items(), shifted_predictions, strict=True):
        if isinstance(result, str):
            effects[key] = result
            continue
        is_replaced = np.array([donors[name] != _NO_DONOR for name in columns])
        affected_fraction = float(compute_weighted_mean(is_replaced, reference_weights).mean())
        effects[key] = _compute_shift_effect(
            context, reference_indices[sample_indices], original_predictions, result, class_index, affected_fraction
        )
    return effects


def get_output_index(context: AnalysisContext, class_index: int | None) -> int:
    """Return the column of the predictions for `class_index`, which is 0 if the task has a single output."""
    return class_index if class_index is not None and context.task.output_count > 1 else 0


def choose_sample_size(variant_count: int) -> int:
    """Return the number of rows to predict in each of `variant_count` variants."""
    return int(np.clip(_MAX_PREDICTION_COUNT // variant_count, _MIN_ROW_COUNT, _MAX_ROW_COUNT))


def predict_variants(context: AnalysisContext, variants: list[InputRows], fold_indices: Array) -> list[Array | str]:
    """Predict each of `variants` of the same rows, or give the error message if the model rejects it."""
    model = context.get_model()
    # Built-in models accept any input, and may have to regrow their trees for each call, so they get a single call.
    if context.has_capability(Capability.BUILT_IN):
        outputs = model.predict_by_fold(_concatenate_input_rows(variants), np.tile(fold_indices, len(variants)))
        return list(np.split(outputs, len(variants)))

    def predict_or_get_error(inputs: InputRows) -> Array | str:
        try:
            return model.predict_by_fold(inputs, fold_indices)
        except MissingEstimatorError:
            raise
        except InputError as error:
            return str(error)

    return list(map(predict_or_get_error, variants))


def _assign_donor_rows(reference: pd.Series, current: pd.Series, shift: ColumnShift, rng: np.random.Generator) -> Array:
    """For each `reference` row, return the index of the `current` row whose value replaces its own, or _NO_DONOR.

    The replacements are the smallest change that gives `reference` the distribution of `current`. Continuous values are
    matched by quantile.
    """
    bins = shift.bins
    if shift.kind == ShiftKind.MISSING_COLUMN:
        return np.zeros(len(reference), int)
    if shift.issue_codes:
        return _sample_donors_by_code(*shift.issue_codes, bins, rng)
    if shift.swapped_bins and shift.kind == ShiftKind.SWAPPED_LABELS:
        donor_by_bin = {
            reference_bin: int(np.argmax(bins.current_codes == current_bin))
            for reference_bin, current_bin in shift.swapped_bins.items()
        }
        bin_donors = np.array([donor_by_bin.get(bin_index, _NO_DONOR) for bin_index in range(len(bins.labels))])
        return bin_donors[bins.reference_codes]
    if is_discrete(reference) and shift.kind != ShiftKind.RESCALED and shift.has_value_shift:
        return _sample_donors_by_code(bins.reference_codes, bins.current_codes, bins, rng)
    donors = _sample_donors_by_code(reference.isna().to_numpy(int), current.isna().to_numpy(int), bins, rng)
    if shift.has_value_shift:
        reference_ranks = reference.iloc[rng.permutation(len(reference))].rank(method="first").reindex(reference.index)
        reference_order, reference_totals = _accumulate_weights(reference_ranks, bins.reference_weights)
        current_order, current_totals = _accumulate_weights(current.rank(method="first"), bins.current_weights)
        if len(reference_order) and len(current_order):
            quantiles = reference_totals / reference_totals[-1]
            matches = current_order[current_totals.searchsorted(quantiles * current_totals[-1])]
            donors[reference_order] = np.where(donors[reference_order] == _NO_DONOR, matches, donors[reference_order])
    return donors


def _accumulate_weights(ranks: pd.Series, weights: Weights) -> tuple[Array, Array]:
    """Return the indices of the rows whose rank is not missing, in rank order, and their cumulative weights."""
    order = np.argsort(ranks.to_numpy(float, na_value=np.nan))[: ranks.count()]
    return order, fill_weights(weights, len(ranks))[order].cumsum()


def _sample_donors_by_code(
    reference_codes: Array, current_codes: Array, bins: BinnedColumn, rng: np.random.Generator
) -> Array:
    """For each reference row, return a donor index into `current_codes`, or _NO_DONOR, to match their frequencies.

    Random rows whose code has become less frequent get a donor whose code has become more frequent. `bins` has the
    rows' weights.
    """
    code_count = max(reference_codes.max(), current_codes.max()) + 1
    reference_totals = np.bincount(reference_codes, bins.reference_weights, code_count)
    current_totals = np.bincount(current_codes, bins.current_weights, code_count)
    reference_fractions, current_fractions = (totals / totals.sum() for totals in (reference_totals, current_totals))
    replace_probabilities = 1 - current_fractions[reference_codes] / reference_fractions[reference_codes]
    is_replaced = rng.random(len(reference_codes)) < replace_probabilities
    donor_weights = (1 - reference_fractions[current_codes] / current_fractions[current_codes]).clip(0)
    donor_weights *= fill_weights(bins.current_weights, len(current_codes))
    donors = np.full(len(reference_codes), _NO_DONOR)
    if donor_weights.any():
        donors[is_replaced] = rng.choice(len(current_codes), is_replaced.sum(), p=donor_weights / donor_weights.sum())
    return donors


def _replace_with_donor_values(reference: InputRows, current: InputRows, donors: dict[str, Array]) -> InputRows:
    """Return a copy of `reference` in which each column of `donors` takes values from its donor rows in `current`.

    `donors` has, by column name, one index into `current` for each reference row, or _NO_DONOR to keep the value.
    """

    def replace_values(reference_frame: pd.DataFrame, current_frame: pd.DataFrame) -> pd.DataFrame:
        frame = reference_frame.reset_index(drop=True)
        for name, donor_indices in donors.items():
            original_values, donor_values = frame[name], current_frame[name].iloc[donor_indices]
            if reference_frame is reference.typed and donor_values.dtype == "category":
                original_values = original_values.astype(donor_values.dtype)
            candidates = pd.concat([original_values, donor_values])
            candidate_indices = np.arange(len(donor_indices)) + len(donor_indices) * (donor_indices != _NO_DONOR)
            frame[name] = candidates.iloc[candidate_indices].set_axis(frame.index)
        return frame

    has_raw = reference.raw is not None and current.raw is not None
    return InputRows(
        replace_values(reference.typed, current.typed), replace_values(reference.raw, current.raw) if has_raw else None
    )


def _concatenate_input_rows(parts: list[InputRows]) -> InputRows:
    """Concatenate `parts` row-wise, keeping categorical columns categorical. The result has no raw frame."""
    categorical_dtypes = {name: "category" for name, values in parts[0].typed.items() if values.dtype == "category"}
    return InputRows(pd.concat([part.typed for part in parts], ignore_index=True).astype(categorical_dtypes), None)


def _compute_shift_effect(
    context: AnalysisContext,
    row_indices: Array,
    original_predictions: Array,
    shifted_predictions: Array,
    class_index: int | None,
    affected_fraction: float,
) -> ShiftEffect:
    """Compare the predictions, of shape (n_rows, n_outputs), for training rows with and without a shift."""
    task, metric_name = context.task, select_comparison_metric(context).name
    y, weights = context.matrix.y[row_indices], context.matrix.get_weights(row_indices)
    scores_before = task.compute_scores(y, original_predictions, weights)
    scores_after = task.compute_scores(y, shifted_predictions, weights)
    original_losses = compute_squared_loss(task, y, original_predictions)
    original_loss = float(compute_weighted_mean(original_losses, weights))
    loss_increase, standard_error = compute_mean_and_standard_error(
        compute_squared_loss(task, y, shifted_predictions) - original_losses, weights
    )
    is_significant = context.dataset.is_ranking_only or loss_increase > _CRITICAL_Z_SCORE * standard_error
    prediction_changes = (shifted_predictions - original_predictions)[:, get_output_index(context, class_index)]
    distance_divisor = 2 if task.output_count > 1 else 1  # the probability that one class loses, the others gain

    def compute_mean_distance(predictions: Array) -> float:
        distances = np.abs(predictions - original_predictions).sum(axis=1)
        return float(compute_weighted_mean(distances, weights) / distance_divisor)

    return ShiftEffect(
        mean_prediction_change=compute_mean_distance(shifted_predictions),
        prediction_drift=float(compute_weighted_mean(prediction_changes, weights)),
        prediction_spread=compute_mean_distance(compute_weighted_mean(original_predictions, weights, axis=0)),
        score_before=float(scores_before[metric_name]),
        score_after=float(scores_after[metric_name]),
        skill_drop=float(compute_skill_score(context, scores_before) - compute_skill_score(context, scores_after)),
        is_significant=bool(is_significant),
        error_ratio=1 + loss_increase / original_loss if original_loss else 1,
        affected_fraction=affected_fraction,
    )
