"""Builds the template: the unfitted estimator that every refit clones, with settings recovered from the fitted one."""

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import KFold, PredefinedSplit, StratifiedKFold, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder

from diagnostics.errors import InputError
from diagnostics.models.estimator import structure
from diagnostics.models.estimator.structure import (
    get_booster_library,
    is_fitted,
    iter_components,
    list_wrapped_estimators,
)

_ITERATION_PARAMETERS = {
    *("n_estimators", "num_iterations", "num_iteration", "n_iter", "max_iter", "nrounds"),
    *("num_tree", "num_trees", "num_round", "num_rounds", "num_boost_round"),
}
_EARLY_STOPPING_PARAMETERS = {"early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change"}
_THREAD_PARAMETERS = {"n_jobs", "num_threads", "num_thread", "nthread", "nthreads"}
_DEFAULT_FOLD_COUNT = 5  # scikit-learn's


def build_template(estimator: Any, seed: int) -> Any:
    """Return an unfitted clone that is seeded, silent and single-threaded, since the pool owns the cores."""
    if isinstance(estimator, TunedThresholdClassifierCV) and is_fitted(estimator):
        estimator = estimator.estimator_  # tuning changes no probability, and the tuned threshold is known
    template = _clone_or_raise(estimator)
    if is_fitted(estimator):
        input_names = list(getattr(estimator, "feature_names_in_", ()))
        for component, fitted in _pair_components(template, estimator):
            _copy_stopping_iteration(component, fitted)
            _copy_categorical_indices(component, fitted)
            _copy_column_selection(component, fitted, input_names)
    for component in iter_components(template):
        _disable_logging_and_threads(component)
        _replace_fixed_splits(component)
        _seed_component(component, seed, is_classifier(template))
        if isinstance(component, structure.BAGGING_TYPES) and component.estimator is None:
            component.set_params(estimator=structure.TREE_TYPES[is_regressor(component)]())  # exposes its max_depth
    return template


def _clone_or_raise(estimator: Any) -> Any:
    """Return `clone(estimator)`. Raise InputError if the estimator cannot be cloned."""
    try:
        return clone(estimator)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"sklearn.base.clone cannot copy the estimator, so it cannot be refitted ({error}). "
            "Put its predictions in a column, and audit that (--model-scores)."
        ) from error


def _pair_components(template: Any, fitted: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each component of `template` with its counterpart in the fitted estimator."""
    if type(template) is not type(fitted):  # a search has replaced the step
        return
    yield template, fitted
    for pair in zip(_list_children(template), _list_children(fitted), strict=False):
        yield from _pair_components(*pair)


def _list_children(estimator: Any) -> list[Any]:
    """Return the direct children of a Pipeline, a wrapper, or a voting or stacking ensemble."""
    if isinstance(estimator, Pipeline):
        return [step for _, step in estimator.steps]
    return list_wrapped_estimators(estimator) or structure.list_base_estimators(estimator)


def _copy_stopping_iteration(template: Any, fitted: Any) -> None:
    """Make a booster grow the number of trees that `fitted` kept, since a refit has no validation set."""
    if isinstance(fitted, structure.HISTOGRAM_BOOSTER_TYPES):
        template.set_params(early_stopping=fitted.do_early_stopping_)  # "auto" depends on the number of rows
    if not (iteration_count := _get_kept_iteration_count(fitted)):
        return
    parameters = template.get_params()
    template.set_params(**dict.fromkeys(parameters.keys() & _ITERATION_PARAMETERS, iteration_count))
    template.set_params(**dict.fromkeys(parameters.keys() & _EARLY_STOPPING_PARAMETERS))
    if callbacks := parameters.get("callbacks"):
        template.set_params(
            callbacks=[callback for callback in callbacks if type(callback).__name__ != "EarlyStopping"]
        )


def _get_kept_iteration_count(fitted: Any) -> int:
    """Return the iterations that an XGBoost or LightGBM model kept after early stopping, or 0 for any other model."""
    if get_booster_library(fitted) == "xgboost":
        return int(getattr(fitted, "best_iteration", -1)) + 1  # counted from 0
    return int(fitted.best_iteration_ or 0) if get_booster_library(fitted) == "lightgbm" else 0


def needs_validation_set(template: Any) -> bool:
    """Return whether a booster in `template` stops early, which only works with an `eval_set` passed to fit."""
    boosters = [component for component in iter_components(template) if get_booster_library(component)]
    return any(booster.get_params().get(name) for booster in boosters for name in _EARLY_STOPPING_PARAMETERS)


def _copy_categorical_indices(template: Any, fitted: Any) -> None:
    """Keep the columns that LightGBM's `fit(categorical_feature=...)` declared, which no parameter records."""
    if get_booster_library(fitted) != "lightgbm" or fitted.booster_.pandas_categorical:
        return
    if indices := fitted.booster_.params.get("categorical_column"):
        template.set_params(categorical_column=list(indices))


def _copy_column_selection(template: Any, fitted: Any, input_names: list[str]) -> None:
    """Replace selectors of the input columns by the columns that they selected, since a CSV has other dtypes."""
    if not isinstance(fitted, ColumnTransformer) or list(getattr(fitted, "feature_names_in_", [None])) != input_names:
        return
    selected = {name: columns for name, _, columns in fitted.transformers_}
    template.transformers = [
        (name, step, selected[name] if callable(columns) else columns) for name, step, columns in template.transformers
    ]


def _disable_logging_and_threads(component: Any) -> None:
    """Set the parameters of `component` in place so that it logs nothing and uses one thread."""
    parameters, library = component.get_params(deep=False), get_booster_library(component)
    for name, value in parameters.items():
        if name in _THREAD_PARAMETERS and (library or value is not None):
            component.set_params(**{name: 1})
        elif name == "verbose" and value:
            component.set_params(verbose=type(value)(0))
    if library == "lightgbm":
        component.set_params(**{"verbosity" if "verbosity" in parameters else "verbose": -1})


def _replace_fixed_splits(component: Any) -> None:
    """Replace an inner `cv` that lists row indices by plain folds, since a refit has other rows."""
    splits = component.get_params(deep=False).get("cv")
    if isinstance(splits, list | tuple | PredefinedSplit):
        component.set_params(cv=_DEFAULT_FOLD_COUNT)


def _seed_component(component: Any, seed: int, is_classification: bool) -> None:
    """Seed the component, and the splitters and scoring functions among its parameters, where they have no seed."""
    if get_booster_library(component):  # their default seeds are fixed
        return
    if isinstance(component, TargetEncoder):
        _seed_target_encoder(component, seed, is_classification)
    for name, value in component.get_params(deep=False).items():
        if name == "random_state" and value is None:
            component.set_params(random_state=seed)
        elif name == "cv" and getattr(value, "shuffle", True) and getattr(value, "random_state", seed) is None:
            value.random_state = seed
        elif (
            name == "score_func" and inspect.isfunction(value) and "random_state" in inspect.signature(value).parameters
        ):
            component.set_params(score_func=partial(value, random_state=seed))


def _seed_target_encoder(encoder: Any, seed: int, is_classification: bool) -> None:
    """Give an unseeded TargetEncoder a seeded splitter as its `cv`.

    With an integer `cv` the encoder shuffles its folds, and its `random_state` parameter is deprecated.
    """
    has_seed = getattr(encoder, "random_state", None) not in (None, "deprecated")
    if isinstance(encoder.cv, int) and getattr(encoder, "shuffle", True) and not has_seed:
        splitter = StratifiedKFold if is_classification and encoder.target_type != "continuous" else KFold
        encoder.set_params(cv=splitter(encoder.cv, shuffle=True, random_state=seed))


def list_group_consumers(template: Any) -> list[Any]:
    """Return the components whose inner `cv` needs groups, such as a search over GroupKFold."""

    def needs_groups(splitter: Any) -> bool:
        has_routing = hasattr(splitter, "split") and hasattr(splitter, "get_metadata_routing")
        return has_routing and bool(splitter.get_metadata_routing().consumes("split", ["groups"]))

    return [component for component in iter_components(template) if needs_groups(getattr(component, "cv", None))]


def resolve_searches(estimator: Any) -> Any:
    """Return an unfitted clone in which each search is replaced by its best estimator.

    Threshold wrappers are dropped too, since they change no probability.
    """
    if isinstance(estimator, Pipeline):
        resolved = clone(estimator)
        name, last_step = estimator.steps[-1]
        resolved.steps[-1] = name, resolve_searches(last_step)
        return resolved
    if not (wrapped := list_wrapped_estimators(estimator)):
        return clone(estimator)
    inner = resolve_searches(wrapped[0])
    if isinstance(estimator, structure.OUTPUT_WRAPPER_TYPES):
        return clone(estimator).set_params(**{structure.get_wrapped_parameter(estimator): inner})
    return inner


def insert_before_predictor(template: Any, step: Any) -> Any:
    """Return a clone of `template` with `step` as the last transformer. Searches must already be resolved."""
    if isinstance(template, Pipeline):
        extended = clone(template)
        name, last_step = template.steps[-1]
        extended.steps[-1] = name, insert_before_predictor(last_step, step)
        return extended
    if wrapped := list_wrapped_estimators(template):
        inner = insert_before_predictor(wrapped[0], step)
        return clone(template).set_params(**{structure.get_wrapped_parameter(template): inner})
    return Pipeline([("inserted", step), ("predictor", template)])
