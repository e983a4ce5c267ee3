"""Validates a user's estimator and derives its EstimatorMetadata: its kind, its outputs and its input columns."""

import re
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from packaging.version import Version
from sklearn import config_context
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import Settings
from diagnostics.data.column_roles import list_identifier_columns
from diagnostics.data.estimator_metadata import EstimatorMetadata
from diagnostics.data.planning import find_excluded_columns
from diagnostics.data.score_proposal import list_output_like_columns
from diagnostics.errors import InputError
from diagnostics.formatting import format_count, format_names
from diagnostics.metrics import OutputKind
from diagnostics.models.estimator import structure
from diagnostics.models.estimator.inputs import has_1d_input
from diagnostics.models.estimator.structure import get_booster_library, get_chain, is_fitted, list_steps
from diagnostics.models.estimator.template import build_template, list_group_consumers, needs_validation_set
from diagnostics.reading.table import Table

_XGBOOST_DEFAULT_DEPTH = 6


def format_estimator(estimator: Any) -> str:
    """Return the estimator's repr on one line, without memory addresses and parameters that are None."""
    with config_context(print_changed_only=True):
        full_repr = (
            BaseEstimator.__repr__(estimator, N_CHAR_MAX=20_000)
            if isinstance(estimator, BaseEstimator)
            else repr(estimator)
        )
    text = re.sub(r" at 0x\w+", "", " ".join(full_repr.split()))
    return re.sub(r"\b\w+=None, |, \w+=None(?=\))", "", text)  # XGBoost lists every parameter that is not set


def matches_estimator_metadata(estimator: Any, metadata: EstimatorMetadata) -> bool:
    """Return whether `estimator` has the repr and the fitted state that `metadata` records."""
    _validate_estimator(estimator)
    return (format_estimator(estimator), is_fitted(estimator)) == (metadata.description, metadata.is_fitted)


def build_estimator_metadata(estimator: Any, table: Table, settings: Settings) -> EstimatorMetadata:
    """Validate `estimator` against the table and the settings, and return the metadata that an audit stores."""
    _validate_estimator(estimator)
    if table.raw_frame is None:
        raise InputError(
            "This saved audit was made without an estimator, so it lacks the raw values that an estimator needs. "
            "Audit the table itself."
        )
    template = build_template(estimator, settings.model_seed)
    _validate_template(template, settings)
    chain, output_kind = get_chain(template), _get_output_kind(estimator)
    depth_parameter = _find_depth_parameter(chain.predictor)
    wrappers = [wrapper for wrapper in chain.wrappers if not isinstance(wrapper, structure.THRESHOLD_WRAPPER_TYPES)]
    has_resampler = any(hasattr(step, "fit_resample") for step in chain.transformers)
    is_bootstrapped = (
        isinstance(chain.predictor, structure.FOREST_TYPES + structure.BAGGING_TYPES) and chain.predictor.bootstrap
    )
    return EstimatorMetadata(
        name=_format_name(estimator),
        description=format_estimator(estimator),
        task="classification" if is_classifier(estimator) else "regression",
        is_fitted=is_fitted(estimator),
        **_resolve_input_columns(estimator, template, table, settings),
        is_ranking_only=output_kind != OutputKind.VALUES,
        is_label_only=output_kind == OutputKind.LABELS,
        ensemble_kind=structure.get_tree_kind(chain.predictor),
        has_bootstrap=bool(is_bootstrapped) and not (has_resampler or wrappers),
        depth_parameter=depth_parameter,
        max_depth=_get_depth_limit(get_chain(estimator).predictor, depth_parameter),
        has_positional_inputs=is_fitted(estimator) and not (get_feature_names_in(estimator) or has_1d_input(estimator)),
        wrapper_name=type(wrappers[0]).__name__ if wrappers else "",
        takes_sample_weight=bool(structure.find_weight_parameter(template)),
    )


def _validate_estimator(estimator: Any) -> None:
    """Raise InputError unless `estimator` is a scikit-learn compatible classifier or regressor that can be refitted."""
    if isinstance(estimator, type):
        raise InputError(f"estimator must be an instance, such as {estimator.__name__}(), and not the class.")
    if not all(hasattr(estimator, name) for name in ("fit", "get_params", "__sklearn_tags__")):
        raise InputError(
            f"A {type(estimator).__name__} is not an estimator with scikit-learn's interface. "
            "Put its predictions in a column, and audit that (--model-scores)."
        )
    if not (is_classifier(estimator) or is_regressor(estimator)):
        raise InputError(f"A {type(list_steps(estimator)[-1]).__name__} is neither a classifier nor a regressor.")
    if any(isinstance(component, FrozenEstimator) for component in structure.iter_components(estimator)):
        raise InputError(
            "A part of your model is frozen (FrozenEstimator), so refits would keep its original training rows. "
            "Audit its predictions on other rows (--model-scores)."
        )
    if isinstance(last_step := list_steps(estimator)[-1], structure.SEARCH_TYPES) and not last_step.refit:
        raise InputError("A search with refit=False cannot predict. Set refit=True, or audit the estimator itself.")


def _validate_template(template: Any, settings: Settings) -> None:
    """Raise InputError if fitting `template` requires an eval_set, or groups that `settings` does not provide."""
    if needs_validation_set(template):
        raise InputError(
            "Your model has early stopping set, and a refit has no eval_set. Pass the fitted model, which records the "
            "iteration at which it stopped, or set n_estimators in place of early stopping."
        )
    if not settings.group and (consumers := list_group_consumers(template)):
        raise InputError(
            f"Your model splits its rows with {type(consumers[0].cv).__name__}, which needs groups. "
            "Name the group column (--group).",
            "group",
        )


def _format_name(estimator: Any) -> str:
    """Return the estimator's display name, such as "a Pipeline that ends in GridSearchCV around SVC"."""
    *transformers, last_step = list_steps(estimator)
    predictor = get_chain(estimator).predictor
    name = type(last_step).__name__ + ("" if predictor is last_step else f" around {type(predictor).__name__}")
    return f"a Pipeline that ends in {name}" if transformers else name


def _get_output_kind(estimator: Any) -> OutputKind:
    """Return the most informative output of the estimator: values or probabilities, a ranking, or only labels."""
    if not is_classifier(estimator):
        return OutputKind.VALUES
    chain = get_chain(estimator)
    library = "" if chain.has_wrapper(structure.OUTPUT_WRAPPER_TYPES) else get_booster_library(chain.predictor)
    objective = chain.predictor.objective if library else None
    if objective == "binary:hinge":
        return OutputKind.LABELS
    is_raw_xgboost = objective == "binary:logitraw" and Version(sys.modules[library].__version__) < Version("3.5")
    if is_raw_xgboost or (library == "lightgbm" and callable(objective)):  # predict_proba then returns margins
        return OutputKind.RANKING
    if hasattr(estimator, "predict_proba"):
        return OutputKind.VALUES
    return OutputKind.RANKING if hasattr(estimator, "decision_function") else OutputKind.LABELS


def _find_depth_parameter(predictor: Any) -> str:
    """Return the name of the predictor's parameter that limits tree depth, or "" if it has none."""
    if isinstance(predictor, structure.SEARCH_TYPES):  # a search over whole predictors
        return ""
    return next((name for name in ("max_depth", "estimator__max_depth") if name in predictor.get_params()), "")


def _get_depth_limit(predictor: Any, depth_parameter: str) -> int | None:
    """Return the effective value of the predictor's `depth_parameter`, or None if the depth is unlimited."""
    depth = predictor.get_params().get(depth_parameter)
    if depth is None and get_booster_library(predictor) == "xgboost":
        return _XGBOOST_DEFAULT_DEPTH
    return int(depth) if depth and depth > 0 else None


def get_feature_names_in(estimator: Any) -> list[str]:
    """Return the feature names that the estimator was fitted with; empty if it is unfitted or fitted on an array."""
    names = [str(name) for name in getattr(estimator, "feature_names_in_", ())]
    return [] if all(re.fullmatch(r"Column_\d+", name) for name in names) else names  # LightGBM's placeholders


def match_table_columns(feature_names: Iterable[str], table: Table) -> dict[str, str]:
    """Return {table column: feature name} for `feature_names`. Raise InputError if the table lacks one.

    The names can differ, because the reader strips whitespace and LightGBM replaces spaces with underscores.
    """
    column_by_key = {name.replace(" ", "_"): name for name in table.column_names}
    column_by_feature = {
        name: name if name in table.columns_by_name else column_by_key.get(name.strip().replace(" ", "_"))
        for name in feature_names
    }
    if missing_names := [name for name, column in column_by_feature.items() if column is None]:
        raise InputError(
            f"Your model needs {format_names(missing_names, 30)}, which the table lacks. Add that to the table, "
            "or put the step that creates it, such as a one-hot encoder, in a Pipeline with the model."
        )
    return {column: name for name, column in column_by_feature.items() if column}


def _resolve_input_columns(estimator: Any, template: Any, table: Table, settings: Settings) -> dict[str, Any]:
    """Return the EstimatorMetadata fields for the columns that the estimator receives, requires and ignores."""
    assert table.raw_frame is not None
    frame, chain = table.raw_frame.drop(columns=settings.target), get_chain(template)
    first_step = chain.first_step
    selectors = (
        [(step, selector) for _, step, selector in first_step.transformers]
        if isinstance(first_step, ColumnTransformer)
        else []
    )
    selector_items = [
        item for _, selector in selectors if not callable(selector) for item in _list_selector_items(selector)
    ]
    fitted_names = get_feature_names_in(estimator)
    input_names = fitted_names or [item for item in selector_items if isinstance(item, str)]
    input_name_by_column = match_table_columns(input_names, table)
    columns, required_columns = list(frame.columns), list(input_name_by_column)
    if fitted_names:
        columns = required_columns
    elif has_1d_input(estimator):
        columns = required_columns = [_find_single_input(table, settings)]
    elif is_fitted(estimator):
        columns = required_columns = _infer_positional_columns(estimator, table, settings)
    elif not all(isinstance(item, str) for item in selector_items):
        required_columns = columns
    elif not chain.transformers:  # a predictor without preprocessing cannot use identifiers or free text
        identifier_columns = list_identifier_columns(find_excluded_columns(table, settings))
        columns = [
            name
            for name in columns
            if name not in identifier_columns or table.get_column(name).kind == ColumnKind.NUMBER
        ]
    ignored_columns = []
    if selectors and settings.target not in columns:
        consumed = _find_consumed_columns(
            selectors, first_step.remainder, frame[columns].rename(columns=input_name_by_column)
        )
        ignored_columns = [name for name in columns if input_name_by_column.get(name, name) not in consumed]
    return {
        "columns": tuple(columns),
        "required_columns": tuple(required_columns),
        "ignored_columns": tuple(ignored_columns),
        "output_like_columns": tuple(list_output_like_columns(table)),
        "input_name_by_column": input_name_by_column,
    }


def _list_unreserved_columns(table: Table, settings: Settings) -> list[str]:
    """Return the columns that are not the target, excluded by the user, or a split, weight or challenger column."""
    reserved_columns = (
        settings.target,
        *settings.exclude,
        settings.group,
        settings.time,
        settings.test_column,
        settings.weight,
        settings.exposure,
        *settings.challenger_scores,
    )
    return [name for name in table.column_names if name not in reserved_columns]


def _find_single_input(table: Table, settings: Settings) -> str:
    """Return the column for an estimator with one-dimensional input: the only one left, or the only free text."""
    candidate_columns = _list_unreserved_columns(table, settings)
    text_columns = [name for name in candidate_columns if table.get_column(name).kind == ColumnKind.TEXT]
    for candidates in (candidate_columns, text_columns):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(
        f"Your model takes a single column, and the table offers {format_names(candidate_columns, 8) or 'none'}. "
        "Exclude the others (--exclude), or select it with a ColumnTransformer.",
        "exclude",
    )


def _list_selector_items(selector: Any) -> list[Any]:
    """Return a ColumnTransformer column selector as a list. A scalar or a slice becomes a list of one item."""
    return list(selector) if isinstance(selector, Iterable) and not isinstance(selector, str) else [selector]


def _infer_positional_columns(estimator: Any, table: Table, settings: Settings) -> list[str]:
    """Return the input columns of an estimator that was fitted on an array, and so records only their number.

    The result is the first candidate list with `n_features_in_` columns. Raise InputError if there is none.
    """
    all_columns = [name for name in table.column_names if name != settings.target]
    excluded_columns = find_excluded_columns(table, settings)
    expected_count = getattr(estimator, "n_features_in_", len(all_columns))
    unreserved_columns = _list_unreserved_columns(table, settings)
    feature_columns = [name for name in all_columns if name not in excluded_columns]
    for candidates in (all_columns, unreserved_columns, feature_columns):
        if len(candidates) == expected_count:
            return candidates
    raise InputError(
        f"Your model was fitted on {format_count(expected_count, 'unnamed column')}, and the table offers "
        f"{len(unreserved_columns):,}. Exclude the columns that it was not fitted on (--exclude), "
        "or fit it on a DataFrame."
    )


def _find_consumed_columns(selectors: list[tuple[Any, Any]], remainder: Any, frame: pd.DataFrame) -> set[str]:
    """Return the columns of `frame` that a ColumnTransformer does not drop.

    `selectors` holds its (transformer, column selector) pairs, and `remainder` is its parameter of that name.
    """
    consumed, matched = set(), set()
    for step, selector in selectors:
        selector = selector(frame) if callable(selector) else selector
        if isinstance(selector, slice):
            is_label_slice = isinstance(selector.start or selector.stop, str)
            selected = list((frame.loc if is_label_slice else frame.iloc)[:0, selector].columns)
        else:
            items = _list_selector_items(selector)
            selected = items if all(isinstance(item, str) for item in items) else list(frame.columns[np.array(items)])
        matched |= set(selected)
        consumed |= set() if isinstance(step, str) and step == "drop" else set(selected)
    return consumed if isinstance(remainder, str) and remainder == "drop" else consumed | (set(frame.columns) - matched)
