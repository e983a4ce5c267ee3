"""Recognize features that may be sample weights or an exposure, by their names and values."""

import re

import numpy as np
import pandas as pd

from diagnostics.data.column_roles import tokenize_name
from diagnostics.metrics import Array

# Matched against the name's tokens, joined by spaces. Surveys abbreviate: WTMEC2YR, fnlwgt, PERWT, pweight.
_SURVEY_WEIGHT_NAME = re.compile(
    r"\b(sampl(e|ing)|survey|design|case|row|obs|pop(ulation)?|person|household|hh|final|freq(uency)?|p|a|f|i)"
    r" ?(weights?|wg?t)\b|\bwt(mec|int|fa|dr|s)|wgt\b|\bipw\b"
)
_PLAIN_WEIGHT_NAME = re.compile(r"weights?|wt|w")  # ambiguous: a sample weight or a physical mass
_EXPOSURE_NAME = re.compile(r"\bexpo(sures?)?\b|\b(person|policy|car|patient|member) ?(years?|months?)\b|\bat risk\b")
# A mass is rounded to a few decimals, takes many values, and has no particular mean. Judgements.
_MAX_MEASUREMENT_DECIMAL_COUNT = 3
_MAX_STRATUM_COUNT = 4
_NORMALIZED_MEAN_TOLERANCE = 0.02


def is_weight_like(name: str, values: pd.Series) -> bool:
    """Return whether a column looks like sample weights. Under a plain name such as "weight", its values decide."""
    if not _is_non_negative_quantity(values):
        return False
    joined_tokens = " ".join(tokenize_name(name))
    if _SURVEY_WEIGHT_NAME.search(joined_tokens):
        return True
    return bool(_PLAIN_WEIGHT_NAME.fullmatch(joined_tokens)) and _is_computed_weight(values.dropna().to_numpy(float))


def is_exposure_like(name: str, values: pd.Series, target_values: pd.Series) -> bool:
    """Return whether a column looks like the time or size that a non-negative target is proportional to."""
    has_exposure_name = bool(_EXPOSURE_NAME.search(" ".join(tokenize_name(name))))
    return has_exposure_name and _is_non_negative_quantity(values) and _is_non_negative_quantity(target_values)


def _is_non_negative_quantity(values: pd.Series) -> bool:
    """Return whether `values` are numbers of 0 or more, and not all 0."""
    return bool(values.dtype.kind in "if" and values.min() >= 0 and values.max() > 0)


def _is_computed_weight(values: Array) -> bool:
    """Return whether `values` were computed and not measured: normalized, unrounded, or one for each of few strata."""
    is_normalized = abs(values.mean() - 1) < _NORMALIZED_MEAN_TOLERANCE
    is_unrounded = np.mean(values != values.round(_MAX_MEASUREMENT_DECIMAL_COUNT)) > 0.5
    return bool(is_normalized or is_unrounded or (len(np.unique(values)) <= _MAX_STRATUM_COUNT and values.min() > 0))
