"""The search of every column for a level in which the predictions miss the outcomes by more than chance."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from diagnostics.analyses.bias.level_bias import (
    HeldOutErrors,
    LevelBias,
    build_held_out_errors,
    compute_overall_means,
    estimate_level_bias,
)
from diagnostics.analyses.bias.partial_dependence import BIN_COUNT
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.levels import assign_levels, compute_critical_t
from diagnostics.analyses.predictions import compute_held_out_predictions
from diagnostics.data.column_roles import ExclusionReason
from diagnostics.metrics import Array

_FAMILYWISE_ALPHA = 0.02  # over all levels, columns and classes; a judgement
# A column that the user left out may be a leak, by which every model is off.
_SEARCHED_EXCLUSION_REASONS = (
    ExclusionReason.PROTECTED,
    ExclusionReason.UNUSED_BY_MODEL,
    ExclusionReason.TIME_COLUMN,
    ExclusionReason.EXPOSURE_COLUMN,
)


@dataclass(frozen=True, eq=False)
class BiasSearch:
    errors: HeldOutErrors
    test_count: int
    # For each column and output: column, output, bias (the largest significant one, or 0) and t (the largest).
    candidates: pd.DataFrame

    def find_significant_levels(self, bias: LevelBias) -> Array:
        """Return a mask, of shape (levels, outputs), of the biases that differ from both 0 and the overall bias."""
        return _find_significant_levels(bias, compute_overall_means(self.errors), self.test_count)

    def is_nonzero(self, bias: LevelBias) -> Array:
        return _find_significant_levels(bias, np.zeros(1), self.test_count)


def list_searched_columns(context: AnalysisContext) -> list[str]:
    dataset = context.dataset
    return [
        name
        for name in dataset.list_comparable_columns(context.settings.target)
        if dataset.excluded_columns.get(name) in (None, *_SEARCHED_EXCLUSION_REASONS)
    ]


def search_bias(context: AnalysisContext) -> BiasSearch:
    """Test every level of every searched column, with a Bonferroni correction. The largest bias comes first."""
    held_out = context.get_result(compute_held_out_predictions)
    errors = build_held_out_errors(context, held_out)
    frame = context.dataset.train.loc[held_out.rows["row"], list_searched_columns(context)]
    biases = {
        name: estimate_level_bias(errors, assign_levels(values, BIN_COUNT).codes) for name, values in frame.items()
    }
    test_count = max(1, sum(int(np.isfinite(bias.standard_errors).sum()) for bias in biases.values()))
    overall_means, records = compute_overall_means(errors), []
    for name, bias in biases.items():
        sizes = np.abs(bias.means) * _find_significant_levels(bias, overall_means, test_count)
        t_statistics = np.divide(
            np.abs(bias.means), bias.standard_errors, out=np.zeros_like(sizes), where=bias.standard_errors > 0
        )
        records += [
            (name, *row) for row in zip(range(sizes.shape[1]), sizes.max(axis=0), t_statistics.max(axis=0), strict=True)
        ]
    candidates = pd.DataFrame(records, columns=["column", "output", "bias", "t"])
    return BiasSearch(errors, test_count, candidates.sort_values(["bias", "t"], ascending=False, ignore_index=True))


def _find_significant_levels(bias: LevelBias, overall_means: Array, test_count: int) -> Array:
    """Return a mask of the biases that differ significantly from both 0 and `overall_means`.

    A model that is off everywhere by the same amount is not off by any column.
    """
    critical_t = compute_critical_t(_FAMILYWISE_ALPHA / 2, test_count, bias.degrees_of_freedom)
    distances = np.minimum(np.abs(bias.means), np.abs(bias.means - overall_means))
    return np.asarray(distances > critical_t * bias.standard_errors)
