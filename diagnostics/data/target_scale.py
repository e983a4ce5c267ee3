"""The transform of a regression target before fitting."""

from dataclasses import dataclass

import numpy as np

from diagnostics.metrics import Array
from diagnostics.tasks import Task

# Bounds on the rounding step, as a fraction of the target's typical distance from its median. They are judgements.
_MIN_RELATIVE_STEP, _MAX_RELATIVE_STEP = 2.0**-20, 2.0**-12
_MAX_STEP_COUNT = 1e140  # steps from the center, so that sums of squares stay finite
_MAX_EXACT_SUM = 2.0**50  # float64 adds integers exactly up to 2**53, and a bootstrap can draw a row several times
# Judgements: the standard deviations, and the ratios of |mean| to them, that scikit-learn fits without rescaling.
_MIN_STABLE_STD, _MAX_STABLE_STD = 1e-4, 1e15
_MAX_STABLE_MEAN_TO_STD = 1e5


@dataclass(frozen=True)
class TargetScale:
    """The transform `(y - offset) / factor`, rounded to integers if `is_rounded`. The default is the identity."""

    offset: float = 0.0
    factor: float = 1.0
    is_rounded: bool = False

    @classmethod
    def create_for_stability(cls, task: Task, y: Array) -> TargetScale:
        """Return a standardizing scale if `y` is too extreme for scikit-learn to fit, or else the identity."""
        mean, std = float(y.mean()), float(y.std())
        is_stable = _MIN_STABLE_STD < std < _MAX_STABLE_STD and abs(mean) < _MAX_STABLE_MEAN_TO_STD * std
        return cls() if task.is_classification or is_stable or not std else cls(mean, std)

    @classmethod
    def create_for_trees(cls, task: Task, y: Array) -> TargetScale:
        """Return a scale that rounds `y` to integers, or the identity if it already holds stable integers.

        Integer sums do not depend on the order of addition, so ties between splits break as in scikit-learn. The step
        is the smallest for which sums of squares are exact too, unless outliers would make that step coarse.
        """
        is_integer = bool((y % 1 == 0).all())
        if is_integer and cls.create_for_stability(task, y) == cls():
            return cls()
        center = float(np.quantile(y, 0.5, method="lower"))
        distances = np.abs(y - center)
        typical_distance = float(np.median(distances[distances > 0])) if distances.any() else 1.0
        exact_squares_step = np.hypot.reduce(distances) / np.sqrt(_MAX_EXACT_SUM)
        step = np.clip(exact_squares_step, _MIN_RELATIVE_STEP * typical_distance, _MAX_RELATIVE_STEP * typical_distance)
        step = max(step, distances.max() / _MAX_STEP_COUNT)
        return cls(center, float(2 ** np.floor(np.log2(step))), is_rounded=True)

    def transform(self, y: Array) -> Array:
        if self == TargetScale():
            return y
        scaled = (y - self.offset) / self.factor
        return scaled.round() if self.is_rounded else scaled

    def inverse_transform(self, scaled: Array) -> Array:
        return scaled if self == TargetScale() else scaled * self.factor + self.offset
