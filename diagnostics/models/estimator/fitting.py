"""Fitting clones of a user's estimator and predicting with them. All of it can run on a Dask worker."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn import config_context
from sklearn.base import clone

from diagnostics.data.matrix import Matrix
from diagnostics.errors import InputError
from diagnostics.formatting import format_names
from diagnostics.metrics import Array, OutputKind
from diagnostics.models.estimator.inputs import InputContainer
from diagnostics.models.estimator.structure import EstimatorChain, find_weight_parameter, get_chain, list_chains
from diagnostics.models.estimator.template import list_group_consumers
from diagnostics.models.estimator.warning_filters import preserve_warning_filters
from diagnostics.runtime.jobs import JobCancelledError
from diagnostics.runtime.threads import limit_native_threads
from diagnostics.trees.evaluation import CvResult

_BYTES_PER_NODE = 100  # the approximate size of a scikit-learn tree node with its value
_PROBABILITY_TOLERANCE = 1e-6  # float32 rounding
_ENCODER_HINT = ". If you encode labels before fitting, put the encoder in a Pipeline with the model."
_QUOTED_TEXT_PATTERN = r"(['\"])(.*?)\1"


class EstimatorError(InputError):
    """The user's estimator, or a clone of it, raised an exception."""


@dataclass(frozen=True, eq=False)
class CallConvention:
    """How to call an estimator and read its output."""

    labels: Array | None  # the estimator's label for each class code; None for a regressor
    output_kind: OutputKind
    container: InputContainer
    sklearn_config: dict[str, Any]  # passed explicitly, because it is thread-local
    refit_label: str = "A refit of your model"  # the subject of an error message

    @contextmanager
    def guard_call(self, frame: pd.DataFrame, subject: str | None = None) -> Iterator[None]:
        """Return a context that runs estimator code single-threaded, under the user's scikit-learn configuration.

        An exception becomes an EstimatorError that starts with `subject` and names the likely columns of `frame`.
        """
        try:
            with limit_native_threads(), preserve_warning_filters(), config_context(**self.sklearn_config):
                yield
        except JobCancelledError, InputError, MemoryError:
            raise
        except Exception as error:
            columns = _find_failing_columns(str(error), frame)
            location = f" on {format_names(columns, 3)}" if columns else ""
            hint = _ENCODER_HINT if "could not convert string" in str(error) else ""
            details = f"It says: {summarize_error(error)}{hint}"
            raise EstimatorError.from_summary(f"{subject or self.refit_label} failed{location}", details) from None

    def predict(self, estimator: Any, x: Any) -> Array:
        """Return the predictions as (rows, outputs), in the order of the class codes."""
        if self.labels is None:
            return np.asarray(estimator.predict(x), float).reshape(-1, 1)
        if self.output_kind == OutputKind.LABELS:
            indicators = np.asarray(estimator.predict(x)).reshape(-1, 1) == estimator.classes_
            return self.reorder_classes(estimator, indicators.astype(float))
        if self.output_kind == OutputKind.RANKING:
            return self.reorder_classes(estimator, _predict_margins(estimator, x))
        return self.reorder_classes(estimator, _predict_probabilities(estimator, x))

    def reorder_classes(self, estimator: Any, values: Array) -> Array:
        """Reorder the last axis of `values` from `estimator.classes_` to the audit's outputs.

        A class that the estimator never saw gets 0. With two classes, only the positive class is returned.
        """
        if self.labels is None:
            return values
        indices = pd.Index(estimator.classes_).get_indexer(self.labels)
        ordered = np.where(indices >= 0, values[..., indices], 0)
        return ordered[..., 1:] if len(self.labels) == 2 else ordered


def _predict_margins(estimator: Any, x: Any) -> Array:
    """Return a binary classifier's negated margin and margin, of shape (rows, 2).

    With a raw objective, XGBoost and LightGBM return the margin from predict_proba.
    """
    method = getattr(estimator, "predict_proba", None) or estimator.decision_function
    values = np.asarray(method(x), float)
    margin = values if values.ndim == 1 else values[:, -1]
    return np.column_stack([-margin, margin])


def _predict_probabilities(estimator: Any, x: Any) -> Array:
    """Return `predict_proba(x)`. Raise EstimatorError unless it is a 2-D array of values from 0 to 1."""
    values = np.asarray(estimator.predict_proba(x), float)
    if values.ndim != 2 or (np.abs(values - 0.5) > 0.5 + _PROBABILITY_TOLERANCE).any():
        raise EstimatorError.from_summary(
            "predict_proba does not return a probability from 0 to 1 for each class",
            "Put the model's scores in a column, and audit that as a ranking (--model-scores).",
        )
    return values


@dataclass(frozen=True, eq=False)
class RefitSetup:
    """The data and configuration that all refits of one estimator share."""

    template: Any
    frame: pd.DataFrame  # the training rows, converted for the estimator
    input_columns: list[list[str]]  # the columns of `frame` that belong to each input column that the model uses
    convention: CallConvention
    matrix: Matrix  # for the target, the weights, the folds and the task
    groups: Array | None
    is_linear: bool = False  # whether the predictor is known to be linear in its design matrix


@dataclass(frozen=True, eq=False)
class FittedEstimator:
    """A fitted clone, or the user's own fitted estimator."""

    estimator: Any
    convention: CallConvention
    is_original: bool = False

    @property
    def chain(self) -> EstimatorChain:
        return get_chain(self.estimator)

    @property
    def nbytes(self) -> int:
        """The approximate memory size of the scikit-learn trees in the estimator's ensembles."""
        members = [
            member for chain in list_chains(self.estimator) for member in getattr(chain.predictor, "estimators_", ())
        ]
        return _BYTES_PER_NODE * sum(int(member.tree_.node_count) for member in members if hasattr(member, "tree_"))

    def guard_call(self, frame: pd.DataFrame) -> Any:
        """Return `CallConvention.guard_call`, with errors attributed to the user's fitted model or to a refit."""
        return self.convention.guard_call(frame, "Your fitted model" if self.is_original else None)

    def predict(self, frame: pd.DataFrame) -> Array:
        """Return the predictions as (rows, outputs)."""
        with self.guard_call(frame):
            return self.convention.predict(self.estimator, self.convention.container.wrap_frame(frame))

    def predict_labels(self, frame: pd.DataFrame) -> Array:
        """Return the unconverted output of the estimator's `predict`."""
        with self.guard_call(frame):
            return np.asarray(self.estimator.predict(self.convention.container.wrap_frame(frame)))

    def transform(self, frame: pd.DataFrame, transformers: Sequence[Any] | None = None) -> Any:
        """Return the design matrix that `transformers` make; by default, the one that reaches the predictor."""
        with self.guard_call(frame):
            design = self.convention.container.wrap_frame(frame)
            for step in self.chain.transformers if transformers is None else transformers:
                design = step.transform(design) if hasattr(step, "transform") else design  # a sampler only fits
        return design

    def with_labels(self, labels: Array) -> FittedEstimator:
        """Return a copy that maps class code i to the estimator's label `labels[i]`."""
        return replace(self, convention=replace(self.convention, labels=labels))


@dataclass(frozen=True, eq=False)
class EstimatorCvResult(CvResult):
    """The cross-validation result of a user's estimator."""

    fitted_clones: list[FittedEstimator] = field(default_factory=list)  # each fold's clone, if they were kept


def fit_clone(setup: RefitSetup, template: Any, row_indices: Array) -> FittedEstimator:
    """Fit a clone of `template` on the training rows at `row_indices`."""
    convention, frame, y = setup.convention, setup.frame.iloc[row_indices], setup.matrix.y[row_indices]
    target = pd.Series(y if convention.labels is None else convention.labels[y], frame.index)
    with convention.guard_call(frame):
        estimator = clone(template)
        fit_arguments = {}
        if setup.groups is not None:
            fit_arguments = _route_groups(estimator, target, setup.groups[row_indices], convention)
        if (weights := setup.matrix.get_weights(row_indices)) is not None:
            fit_arguments |= _route_weights(estimator, weights, convention)
        estimator.fit(convention.container.wrap_frame(frame), target, **fit_arguments)
    return FittedEstimator(estimator, convention)


def _route_weights(estimator: Any, weights: Array, convention: CallConvention) -> dict[str, Any]:
    """Return the keyword argument for fit that gives `weights` to the predictor, if that takes any."""
    if not (parameter := find_weight_parameter(estimator)):
        return {}
    return {"sample_weight" if convention.sklearn_config.get("enable_metadata_routing") else parameter: weights}


def _route_groups(estimator: Any, target: pd.Series, groups: Array, convention: CallConvention) -> dict[str, Any]:
    """Give `groups` to each inner splitter that needs them, and return the keyword arguments for fit.

    Without metadata routing most wrappers cannot pass groups on, so the splits are computed here.
    """
    consumers = list_group_consumers(estimator)
    if convention.sklearn_config.get("enable_metadata_routing"):
        return {"groups": groups} if consumers else {}
    for consumer in consumers:
        consumer.set_params(cv=list(consumer.cv.split(groups[:, None], target, groups)))
    return {}


class RefitRequest(NamedTuple):
    """The arguments of `fit_and_predict`. `train_indices` are indices into `RefitSetup.frame`."""

    template: Any
    train_indices: Array
    frames: list[pd.DataFrame]  # the rows to predict after fitting
    return_estimator: bool = False
    ensure_all_finite: bool = True


@dataclass(frozen=True, eq=False)
class RefitResult:
    """The result of `fit_and_predict`."""

    fitted: FittedEstimator | None  # None unless the request sets return_estimator
    predictions: list[Array]  # one for each frame of the request
    fit_seconds: float


def fit_and_predict(setup: RefitSetup, request: RefitRequest) -> RefitResult:
    """Fit a clone of the request's template on its training rows, and predict each of its frames."""
    start_time = time.thread_time()
    fitted = fit_clone(setup, request.template, request.train_indices)
    seconds = time.thread_time() - start_time
    predictions = [fitted.predict(frame) for frame in request.frames]
    if request.ensure_all_finite and not all(np.isfinite(values).all() for values in predictions):
        raise EstimatorError.from_summary(f"{setup.convention.refit_label} predicts NaN or infinity for some rows")
    return RefitResult(fitted if request.return_estimator else None, predictions, seconds)


def predict_frame(_: RefitSetup, request: tuple[FittedEstimator, pd.DataFrame]) -> Array:
    """Return the predictions (rows, outputs) for a (fitted estimator, frame) request, as a pool work item."""
    fitted, frame = request
    return fitted.predict(frame)


def summarize_error(error: Exception) -> str:
    """Return the exception's type and message on one line of at most 300 characters."""
    return shorten(f"{type(error).__name__}: {error}", 300, placeholder=" …")


def _find_failing_columns(message: str, frame: pd.DataFrame) -> list[str]:
    """Return the columns of `frame` that probably caused the exception with the text `message`.

    In order of preference: columns that contain a value that the message quotes, columns that it names, and columns
    with the defect that it describes (missing, infinite or non-numeric values).
    """
    quoted_values = {text for _, text in re.findall(_QUOTED_TEXT_PATTERN, message)}
    if unknown_match := re.search(r"unknown categories \[([^'\]]*)\]", message):  # numbers, which it does not quote
        quoted_values |= set(re.findall(r"(?<![\w.])-?[\d.]+|nan", unknown_match[1]))
    text_columns = [name for name, values in frame.items() if not is_numeric_dtype(values)]
    candidates = frame if "categories" in message else text_columns
    columns_with_value = [name for name in candidates if frame[name].map(str).isin(quoted_values).any()]
    named_columns = [name for name in frame if re.search(rf"(?<!\w){re.escape(name)}(:|['\"])", message)]
    if columns_with_value or named_columns:
        return columns_with_value or named_columns
    if re.search(r"contains NaN|missing value", message):
        return list(frame.columns[frame.isna().any()])
    if "infinity" in message:
        return list(frame.columns[frame.isin([np.inf, -np.inf]).any()])
    return text_columns if re.search(r"dtype|to float|numeric", message, re.IGNORECASE) else []
