"""The loss and the leaf size for counts, and for amounts that are mostly zero."""

import math

import numpy as np

from diagnostics.config.settings import Settings
from diagnostics.errors import InputError
from diagnostics.formatting import format_count, quote_name
from diagnostics.metrics import DEVIANCE_EXPLAINED, DEVIANCE_POWERS, POISSON_POWER, TWEEDIE_POWER, Array

# All of these are judgements.
_MAX_TYPICAL_COUNT = 10  # a mostly zero target whose other values are typically larger holds amounts, not counts
_NONZERO_ROWS_PER_LEAF = 10  # a leaf's mean is then within about a third of the truth, and seldom 0
_MIN_LEAF_COUNT = 20  # the leaf size is capped so that a tree can have this many leaves


def select_deviance_power(amounts: Array, settings: Settings) -> float | None:
    """Return the Tweedie power by which a regression on the training `amounts` is judged, or None for squared error.

    The metric decides if it is set. Otherwise a deviance is used with an exposure, or for a mostly zero target.
    """
    negative_count, is_mostly_zero = int((amounts < 0).sum()), np.mean(amounts == 0) > 0.5
    is_requested = settings.metric in (*DEVIANCE_POWERS, DEVIANCE_EXPLAINED)
    if is_requested and negative_count:
        raise InputError(
            f"metric={settings.metric!r} needs a target of 0 or more, and {quote_name(settings.target)} is negative "
            f"in {format_count(negative_count, 'training row')}. Use another metric (--metric).",
            "metric",
        )
    is_default = not (settings.metric or negative_count) and (settings.exposure or is_mostly_zero)
    if not (is_requested or is_default):
        return None
    has_jump_from_zero = is_mostly_zero and np.median(amounts[amounts > 0]) > _MAX_TYPICAL_COUNT
    is_count = (amounts % 1 == 0).all() and not has_jump_from_zero
    return DEVIANCE_POWERS.get(settings.metric or "", POISSON_POWER if is_count else TWEEDIE_POWER)


def select_leaf_size(y: Array) -> int:
    """Return a min_samples_leaf at which few leaves hold only zeros, whose deviance on a non-zero row is infinite."""
    row_count = _NONZERO_ROWS_PER_LEAF * len(y) / max(1, int(np.count_nonzero(y)))
    return max(1, math.ceil(min(row_count, len(y) / _MIN_LEAF_COUNT)))
