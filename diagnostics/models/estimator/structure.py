"""The parts of an estimator: Pipeline steps, wrapped estimators and the predictor inside them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sklearn import ensemble, model_selection, tree
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from diagnostics.data.estimator_metadata import BOOSTER, FOREST

TREE_TYPES = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)
FOREST_TYPES = (
    *(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
    *(ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor),
)
BAGGING_TYPES = (ensemble.BaggingClassifier, ensemble.BaggingRegressor)
HISTOGRAM_BOOSTER_TYPES = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
SEARCH_TYPES = (BaseSearchCV,)
THRESHOLD_WRAPPER_TYPES = (model_selection.FixedThresholdClassifier, model_selection.TunedThresholdClassifierCV)
OUTPUT_WRAPPER_TYPES = (CalibratedClassifierCV, TransformedTargetRegressor)  # they transform the wrapped model's output
_BOOSTER_TYPES = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor, *HISTOGRAM_BOOSTER_TYPES)
_VOTING_AND_STACKING_TYPES = (
    *(ensemble.VotingClassifier, ensemble.VotingRegressor),
    *(ensemble.StackingClassifier, ensemble.StackingRegressor),
)


@dataclass(frozen=True, eq=False)
class EstimatorChain:
    """The path from an estimator's input to one predictor inside it."""

    transformers: tuple[Any, ...]
    predictor: Any
    wrappers: tuple[Any, ...]  # outermost first

    @property
    def first_step(self) -> Any:
        return (*self.transformers, self.predictor)[0]

    def has_wrapper(self, wrapper_types: tuple[type, ...]) -> bool:
        return any(isinstance(wrapper, wrapper_types) for wrapper in self.wrappers)


def list_steps(estimator: Any) -> list[Any]:
    """Return the steps of a Pipeline with nested Pipelines flattened, or else the estimator alone."""
    if not isinstance(estimator, Pipeline):
        return [] if estimator is None or isinstance(estimator, str) else [estimator]
    return [inner for _, step in estimator.steps for inner in list_steps(step)]


def get_wrapped_parameter(wrapper: Any) -> str:
    """Return the name of the parameter that holds the wrapped estimator."""
    return "regressor" if isinstance(wrapper, TransformedTargetRegressor) else "estimator"


def list_wrapped_estimators(estimator: Any) -> list[Any]:
    """Return the estimators that a wrapper delegates to, fitted if it is; empty for anything else.

    A fitted CalibratedClassifierCV has one for each of its inner folds.
    """
    if hasattr(estimator, "calibrated_classifiers_"):
        return [calibrated.estimator for calibrated in estimator.calibrated_classifiers_]
    is_wrapper = isinstance(estimator, SEARCH_TYPES + THRESHOLD_WRAPPER_TYPES + OUTPUT_WRAPPER_TYPES)
    if not is_wrapper or _searches_predictors(estimator):
        return []
    parameter = get_wrapped_parameter(estimator)
    fitted_attribute = "best_estimator_" if isinstance(estimator, SEARCH_TYPES) else f"{parameter}_"
    wrapped = getattr(estimator, fitted_attribute, getattr(estimator, parameter))
    return [] if wrapped is None else [wrapped]


def _searches_predictors(estimator: Any) -> bool:
    """Return whether `estimator` is a search over whole predictors, so that refits can differ in model type."""
    grid = getattr(estimator, "param_grid", getattr(estimator, "param_distributions", None))
    return any(is_classifier(candidate) or is_regressor(candidate) for candidate in _iter_estimators(grid))


def list_base_estimators(estimator: Any) -> list[Any]:
    """Return the members of a voting or stacking ensemble, fitted if it is; empty for anything else."""
    if not isinstance(estimator, _VOTING_AND_STACKING_TYPES):
        return []
    return list(getattr(estimator, "estimators_", [member for _, member in estimator.estimators if member != "drop"]))


def list_chains(estimator: Any, expand_ensembles: bool = False) -> list[EstimatorChain]:
    """Return the chain to each predictor. A voting or stacking ensemble is one predictor unless `expand_ensembles`."""
    *transformers, last_step = list_steps(estimator)
    inner_estimators = list_wrapped_estimators(last_step)
    if not inner_estimators and expand_ensembles:
        inner_estimators = list_base_estimators(last_step)
    if not inner_estimators:
        return [EstimatorChain(tuple(transformers), last_step, ())]
    return [
        EstimatorChain((*transformers, *chain.transformers), chain.predictor, (last_step, *chain.wrappers))
        for inner_estimator in inner_estimators
        for chain in list_chains(inner_estimator, expand_ensembles)
    ]


def get_chain(estimator: Any) -> EstimatorChain:
    """Return the chain to the estimator's first predictor. Any other chains have the same structure."""
    return list_chains(estimator)[0]


def iter_components(estimator: Any) -> Iterator[Any]:
    """Yield the estimator and every estimator among its parameters, including a search's candidates."""
    yield estimator
    for nested in _iter_estimators(estimator.get_params(deep=False)):
        yield from iter_components(nested)


def _iter_estimators(value: Any) -> Iterator[Any]:
    """Yield `value` if it is an estimator, or else the estimators in its nested dicts, lists and tuples."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_estimators(item)


def find_weight_parameter(estimator: Any) -> str | None:
    """Return the argument of `fit` that reaches the predictor as sample_weight, or None if the predictor has none."""
    if isinstance(estimator, Pipeline):
        name, last_step = estimator.steps[-1]
        return (parameter := find_weight_parameter(last_step)) and f"{name}__{parameter}"
    if wrapped := list_wrapped_estimators(estimator):  # wrappers pass their arguments on
        return find_weight_parameter(wrapped[0])
    if members := list_base_estimators(estimator):
        return "sample_weight" if all(has_fit_parameter(member, "sample_weight") for member in members) else None
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def get_booster_library(estimator: Any) -> str:
    """Return "xgboost", "lightgbm" or "". Neither library is imported, since neither has to be installed."""
    packages = {base.__module__.partition(".")[0] for base in type(estimator).__mro__}
    return next(iter(packages & {"xgboost", "lightgbm"}), "")


def get_tree_kind(predictor: Any) -> str:
    """Return FOREST for a tree or an average of trees, BOOSTER for gradient boosting, and "" for anything else."""
    bags_trees = isinstance(predictor, BAGGING_TYPES) and isinstance(predictor.estimator, (*TREE_TYPES, type(None)))
    if bags_trees or isinstance(predictor, TREE_TYPES + FOREST_TYPES):
        return FOREST
    return BOOSTER if get_booster_library(predictor) or isinstance(predictor, _BOOSTER_TYPES) else ""


def is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True
