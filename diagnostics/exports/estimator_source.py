"""Python source code that constructs a scikit-learn estimator."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn._loss import HalfTweedieLoss
from sklearn.base import BaseEstimator

from diagnostics.models.estimator.structure import iter_components


def format_constructor(value: Any) -> str:
    """Return an expression for an unfitted estimator or a parameter value. Unlike `repr`, it never abbreviates."""
    if isinstance(value, BaseEstimator):
        arguments = (f"{name}={format_constructor(argument)}" for name, argument in _iter_changed_parameters(value))
        return f"{type(value).__name__}({', '.join(arguments)})"
    if isinstance(value, HalfTweedieLoss):
        return f"HalfTweedieLoss(power={value.closs.power})"
    if isinstance(value, list | tuple):
        items = ", ".join(map(format_constructor, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    return f"np.{value.__name__}" if isinstance(value, np.ufunc) else repr(value)


def _iter_changed_parameters(estimator: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each constructor parameter that differs from its default."""
    signature = inspect.signature(type(estimator))
    for name, value in estimator.get_params(deep=False).items():
        if repr(value) != repr(signature.parameters[name].default):
            yield name, value


def list_import_statements(estimator: Any) -> list[str]:
    """Return the sorted imports that `format_constructor(estimator)` needs."""
    components = list(iter_components(estimator))
    statements = {f"from {type(item).__module__.split('._')[0]} import {type(item).__name__}" for item in components}
    if any(isinstance(getattr(component, "loss", None), HalfTweedieLoss) for component in components):
        statements.add("from sklearn._loss import HalfTweedieLoss")  # no public module has it
    return sorted(statements)
