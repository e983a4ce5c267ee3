"""The mean outcome and the mean held-out prediction in each level of one column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.analyses.bias.level_bias import estimate_level_bias
from diagnostics.analyses.bias.partial_dependence import BIN_COUNT, get_partial_dependence
from diagnostics.analyses.bias.search import BiasSearch, search_bias
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.levels import Levels, assign_held_out_levels, compute_critical_t, estimate_outcome_mean
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions
from diagnostics.data.encoding import format_value
from diagnostics.data.target import find_class_index
from diagnostics.errors import InputError
from diagnostics.formatting import format_number, quote_name
from diagnostics.weighting import compute_weighted_mean

_MAX_EXACT_NUMBER_LENGTH = 8  # characters; a longer end of a bin is rounded


@dataclass(frozen=True, eq=False)
class BiasProfile:
    """Where the predictions miss the outcomes, by the levels of `column`."""

    column: str
    label: str | None  # the class whose probability is compared; None for a regression
    # level, rows, actual, actual_low, actual_high, predicted, bias (predicted minus actual), low, high,
    # is_significant (over the whole search) and, if it was computed, partial_dependence.
    table: pd.DataFrame
    biased_columns: tuple[str, ...]  # those with a significant bias, the largest first
    has_overall_bias: bool
    overall_actual: float
    overall_predicted: float
    is_calibrated_score: bool  # the model's scores are no probabilities, so they were converted to outcome rates

    @property
    def worst_level(self) -> pd.Series | None:
        """The row of `table` with the largest significant bias, if there is one."""
        significant = self.table[self.table["is_significant"]]
        return None if significant.empty else significant.loc[significant["bias"].abs().idxmax()]


def analyze_bias(
    context: AnalysisContext, column: str | None = None, class_label: str | None = None, may_fit: bool = True
) -> BiasProfile:
    """Compare predictions with outcomes by the levels of `column`, by default the one with the largest bias.

    With many classes, `class_label` defaults to the class with the largest bias. Partial dependence needs `may_fit`.
    """
    search, held_out = context.get_result(search_bias), context.get_result(compute_held_out_predictions)
    candidates = _select_candidates(search, held_out, class_label)
    column = candidates["column"].iloc[0] if column is None else resolve_bias_column(context, column)
    levels = assign_held_out_levels(context.dataset.train, column, held_out, BIN_COUNT)
    output = _select_output(search, held_out, levels, class_label)
    table = _build_level_table(context, search, levels, output)
    if may_fit and (dependence := get_partial_dependence(context, column)):
        table["partial_dependence"] = dependence.means.iloc[:, output]
    errors = search.errors
    overall_bias = estimate_level_bias(errors, np.zeros(len(errors.weights), int))
    return BiasProfile(
        column,
        label=held_out.classes[-errors.outcomes.shape[1] :][output] if held_out.classes else None,
        table=table,
        biased_columns=tuple(dict.fromkeys(candidates.loc[candidates["bias"] > 0, "column"])),
        has_overall_bias=bool(search.is_nonzero(overall_bias)[0, output]),
        overall_actual=float(compute_weighted_mean(errors.outcomes[:, output], errors.weights)),
        overall_predicted=float(compute_weighted_mean(errors.predictions[:, output], errors.weights)),
        is_calibrated_score=bool(held_out.ranking),
    )


def _select_candidates(search: BiasSearch, held_out: Predictions, class_label: str | None) -> pd.DataFrame:
    """Return the search's candidates, for the class `class_label` only if that is given and there are many classes."""
    if class_label is None or len(held_out.classes) <= 2:
        return search.candidates
    return search.candidates[search.candidates["output"] == find_class_index(held_out.classes, class_label)]


def resolve_bias_column(context: AnalysisContext, column: str) -> str:
    """Return the table's name for `column`. Raise InputError if it has no such column, or if that is the target."""
    if (name := context.dataset.table.get_column(column).name) == context.settings.target:
        raise InputError(f"column={quote_name(name)} is the target, by which every model is off. Choose another.")
    return name


def _select_output(search: BiasSearch, held_out: Predictions, levels: Levels, class_label: str | None) -> int:
    """Return the index of the output for `class_label`, or else of the one with the largest bias in `levels`."""
    if len(held_out.classes) <= 2:
        return 0
    if class_label is not None:
        return find_class_index(held_out.classes, class_label)
    bias = estimate_level_bias(search.errors, levels.codes)
    is_significant = search.find_significant_levels(bias)
    return int((np.abs(bias.means) * (is_significant if is_significant.any() else 1)).max(axis=0).argmax())


def _build_level_table(context: AnalysisContext, search: BiasSearch, levels: Levels, output: int) -> pd.DataFrame:
    errors, held_out = search.errors, context.get_result(compute_held_out_predictions)
    outcomes = errors.outcomes[:, output].astype(bool if held_out.classes else float)
    masks = _build_labeled_masks(levels, context.dataset.get_column_unit(str(levels.values.name)))
    actual = pd.DataFrame(estimate_outcome_mean(held_out, outcomes, mask) for mask in masks.values())
    bias = estimate_level_bias(errors, levels.codes)
    means = bias.means[:, output]
    half_widths = (compute_critical_t(0.025, 1, bias.degrees_of_freedom) * bias.standard_errors)[:, output]
    return pd.DataFrame(
        {
            "level": list(masks),
            "rows": np.bincount(levels.codes),
            "actual": actual["mean"],
            "actual_low": actual["low"].clip(0) if outcomes.min() >= 0 else actual["low"],
            "actual_high": actual["high"],
            "predicted": actual["mean"] + means,
            "bias": means,
            "low": means - half_widths,
            "high": means + half_widths,
            "is_significant": search.find_significant_levels(bias)[:, output],
        }
    )


def _build_labeled_masks(levels: Levels, unit: str | None) -> dict[str, Any]:
    """Return the masks of `levels`, with long numbers in the labels rounded unless two labels would be equal."""

    def format_rounded(value: Any) -> str:
        text = format_value(value, unit)
        is_long_number = (
            isinstance(value, float) and text == format_value(value) and len(text) > _MAX_EXACT_NUMBER_LENGTH
        )
        return format_number(value) if is_long_number else text

    masks = levels.build_masks(format_rounded)
    return masks if len(masks) == levels.count else levels.build_masks()
