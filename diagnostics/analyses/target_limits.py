"""The range of values that a regression's target can take."""

from diagnostics.metrics import Array

type TargetLimits = tuple[float | None, float | None]  # the minimum and the maximum; None if unbounded


def infer_target_limits(y: Array, has_exposure: bool, unit: str | None = None) -> TargetLimits:
    """Return the limits that all of `y` respects: 0 or more, and at most 1, or at most 100 if `unit` is "%"."""
    if y.min() < 0:
        return None, None
    maximum = 100.0 if unit == "%" else 1.0
    # An amount grows with its exposure, so it has no maximum.
    return 0.0, (maximum if y.max() <= maximum and not has_exposure else None)
