"""scikit-learn's histogram gradient boosting, with its trees grown by `diagnostics.trees.boosting`.

Binning, losses, weights, early stopping and prediction remain scikit-learn's own code.
"""

import inspect
from copy import deepcopy
from types import FunctionType
from typing import Any, Self

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.ensemble._hist_gradient_boosting.common import PREDICTOR_RECORD_DTYPE, X_BITSET_INNER_DTYPE
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor

from diagnostics.metrics import Array
from diagnostics.runtime.jobs import raise_if_cancelled
from diagnostics.trees.boosting.builder import grow_boosted_tree
from diagnostics.trees.boosting.state import BoostingParams, BoostingState, create_state
from diagnostics.trees.jit import SINCE_SKLEARN_1_10

_SKLEARN_FIT = inspect.unwrap(HistGradientBoostingRegressor.fit)  # the classifier inherits the same method
_EMPTY_BITSETS = np.zeros((0, 8), X_BITSET_INNER_DTYPE)  # a tree has one for each categorical split


class _CompiledGrower:
    """Replaces scikit-learn's TreeGrower for all trees of one fit.

    scikit-learn's `fit` calls `grow` and `make_predictor` and reads the three timers, so those keep its names.
    """

    total_apply_split_time = total_find_split_time = total_compute_hist_time = 0.0

    def __init__(self, booster: Any) -> None:
        self._booster = booster
        self._state: BoostingState | None = None
        max_depth = booster.max_depth or booster.max_leaf_nodes
        self._params = BoostingParams(
            booster.max_leaf_nodes, max_depth, booster.min_samples_leaf, booster.learning_rate
        )

    def build_tree(self, gradients: Array, hessians: Array, **arguments: Any) -> Self:
        """Grow the next tree, given the arguments of TreeGrower's constructor."""
        raise_if_cancelled()
        if self._state is None:
            bin_edges = self._booster._bin_mapper.bin_thresholds_
            self._state = create_state(
                arguments["X_binned"], arguments["n_bins"], bin_edges, self._params.max_leaf_count
            )
        if len(hessians) == 1:  # a constant hessian, which is 1
            hessians = np.ones_like(gradients)
        self._nodes, self._row_values = grow_boosted_tree(
            self._state, self._params, gradients, hessians, PREDICTOR_RECORD_DTYPE
        )
        return self

    def grow(self) -> None:
        """Do nothing, since `build_tree` has grown the tree."""

    def make_predictor(self, **_: Any) -> Any:
        return TreePredictor(self._nodes, _EMPTY_BITSETS, _EMPTY_BITSETS)

    def add_tree_values(self, raw_predictions: Array, *_: Any) -> None:
        """Add the last tree's value for each training row to `raw_predictions`."""
        raw_predictions += self._row_values


class _CompiledFitMixin:
    def fit(self, x: Any, y: Any, sample_weight: Array | None = None) -> Self:
        """Run scikit-learn's `fit` with two of its global names rebound. Other boosters are not affected."""
        grower = _CompiledGrower(self)
        replacements = {"TreeGrower": grower.build_tree, "_update_raw_predictions": grower.add_tree_values}
        fit = FunctionType(_SKLEARN_FIT.__code__, _SKLEARN_FIT.__globals__ | replacements)
        fit(self, x, y, sample_weight, **_SKLEARN_FIT.__kwdefaults__)
        return self


class CompiledBoostingClassifier(_CompiledFitMixin, HistGradientBoostingClassifier):  # type: ignore[misc]
    """A HistGradientBoostingClassifier that fits the same model faster."""


class CompiledBoostingRegressor(_CompiledFitMixin, HistGradientBoostingRegressor):  # type: ignore[misc]
    """A HistGradientBoostingRegressor that fits the same model faster."""


_COMPILED_TYPES = {
    HistGradientBoostingClassifier: CompiledBoostingClassifier,
    HistGradientBoostingRegressor: CompiledBoostingRegressor,
}


def convert_to_compiled(estimator: Any) -> Any:
    """Return a copy of `estimator` in which a scikit-learn booster has our subclass.

    Before 1.10, scikit-learn breaks ties differently where values are missing, so it keeps its own grower.
    """
    return _replace_types(estimator, _COMPILED_TYPES if SINCE_SKLEARN_1_10 else {})


def convert_to_sklearn(estimator: Any) -> Any:
    """Return a copy of `estimator`, fitted or not, in which our booster has scikit-learn's class."""
    return _replace_types(estimator, {compiled: plain for plain, compiled in _COMPILED_TYPES.items()})


def _replace_types(estimator: Any, new_types: dict[Any, Any]) -> Any:
    """Return a deep copy of `estimator`, with its class, or that of one that it wraps, mapped by `new_types`."""
    estimator = deepcopy(estimator)
    for component in (estimator, *vars(estimator).values()):
        if new_type := new_types.get(type(component)):
            component.__class__ = new_type
    return estimator
