"""The encoded training data: everything that a worker process needs to fit a model."""

import hashlib
import threading
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from diagnostics.config.limits import MEGABYTE
from diagnostics.data.model_features import ModelFeature
from diagnostics.data.splits import Fold, Splitter
from diagnostics.data.target_encoding import CrossFitting, TargetEncoding, apply_label_means
from diagnostics.data.target_scale import TargetScale
from diagnostics.metrics import Array, Scores
from diagnostics.tasks import Task, compute_scores_in_batches
from diagnostics.weighting import Weights, select_weights

ALL_ROWS = -1  # the fold index of the fit on all training rows
_MAX_CACHED_FOLD_BYTES = 20 * MEGABYTE  # of encoded features per matrix; a judgement
_MIN_CACHED_FOLD_COUNT = 2  # the pool works on the end of one fold and the start of the next at once


@dataclass(frozen=True, eq=False)
class Matrix:
    """The model features `x` of the training rows, their targets `y`, and the CV folds. It has no test rows.

    An input column gives one or more model features. A target-encoded feature differs by fold, so in `x` it holds
    label codes: fit models on the result of `encode_fold`.
    """

    task: Task
    x: Array
    y: Array
    folds: tuple[Fold, ...]
    scale: TargetScale  # of the target, for growing trees
    features: tuple[ModelFeature, ...]  # one for each column of x
    cross_fitting: CrossFitting | None = None  # set while x holds label codes
    weights: Weights = None  # of each row, in every fit and score

    @classmethod
    def from_array(
        cls, task: Task, x: Array, y: Array, folds: tuple[Fold, ...], scale: TargetScale, weights: Weights = None
    ) -> Matrix:
        """Return a matrix in which each column of `x` is an input column of its own."""
        features = tuple(map(ModelFeature, range(x.shape[1])))
        return cls(task, np.ascontiguousarray(x, np.float32), y, folds, scale, features, weights=weights)

    @cached_property
    def digest(self) -> str:
        """A SHA-256 of the contents. It keys the fit cache, so equal matrices share their fits."""
        digest = hashlib.sha256(repr((self.task, self.x.shape, self.scale, self.features)).encode())
        inner_split_ids = vars(self.cross_fitting).values() if self.cross_fitting else ()
        fold_arrays = [indices for fold in self.folds for indices in fold]
        for array in (self.x, self.y, self.weights, *fold_arrays, *inner_split_ids):
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
            digest.update(b"|")
        return digest.hexdigest()

    @property
    def validation_train_ratio(self) -> float:
        """The ratio of validation rows to training rows, which determines how correlated the fold scores are."""
        return sum(len(fold.validation) for fold in self.folds) / sum(len(fold.train) for fold in self.folds)

    def get_train_indices(self, fold_index: int) -> Array:
        """Return the training row indices of a fold, or all row indices if `fold_index` is ALL_ROWS."""
        return np.arange(len(self.y)) if fold_index == ALL_ROWS else self.folds[fold_index].train

    def get_weights(self, row_indices: Array) -> Weights:
        return select_weights(self.weights, row_indices)

    def score_rows(self, row_indices: Array, predictions: Array) -> Scores:
        """Return every metric of `predictions`, of shape (..., rows, outputs), for the rows `row_indices`."""
        return compute_scores_in_batches(self.task, self.y[row_indices], predictions, self.get_weights(row_indices))

    def compute_row_fold_indices(self) -> Array:
        """Return the index of the fold that validates each row, or -1 for a row that no fold validates."""
        fold_indices = np.full(len(self.y), -1)
        for fold_index, fold in enumerate(self.folds):
            fold_indices[fold.validation] = fold_index
        return fold_indices

    # Input columns and model features

    @cached_property
    def column_indices(self) -> Array:
        """The index of each model feature's input column, in ascending order."""
        return np.array([feature.column_index for feature in self.features], int)

    @property
    def column_count(self) -> int:
        """The number of input columns."""
        return self.features[-1].column_index + 1 if self.features else 0

    def sum_by_column(self, values: Array, axis: int) -> Array:
        """Sum `values`, whose `axis` runs over the model features, over the features of each input column."""
        return np.add.reduceat(values, self.column_indices.searchsorted(np.arange(self.column_count)), axis)

    def select_columns(self, is_selected: Array) -> Matrix:
        """Return a matrix with only the input columns in the boolean mask `is_selected`."""
        new_indices = (np.cumsum(is_selected) - 1).tolist()
        features = tuple(
            replace(feature, column_index=new_indices[feature.column_index])
            for feature in self.features
            if is_selected[feature.column_index]
        )
        x = np.ascontiguousarray(self.x[:, is_selected[self.column_indices]])
        has_label_codes = any(feature.is_target_encoded for feature in features)
        return replace(self, x=x, features=features, cross_fitting=self.cross_fitting if has_label_codes else None)

    def append_columns(self, values: Array) -> Matrix:
        """Return a matrix with each column of `values`, of shape (rows,) or (rows, columns), as a new input column."""
        x = np.column_stack([self.x, values.astype(np.float32)])
        new_indices = range(self.column_count, self.column_count + x.shape[1] - self.x.shape[1])
        return replace(self, x=x, features=(*self.features, *map(ModelFeature, new_indices)))

    def drop_features(self) -> Matrix:
        """Return only the task, unscaled targets, weights and folds, for an estimator that has its own frame."""
        return Matrix.from_array(self.task, self.x[:, :0], self.y, self.folds, TargetScale(), self.weights)

    # Rows and folds

    def replace_folds(self, folds: tuple[Fold, ...]) -> Matrix:
        return replace(self, folds=folds)

    def resplit_rows(self, splitter: Splitter, fold_count: int, row_indices: Array) -> Matrix:
        """Return a matrix of the rows `row_indices`, split and cross-fitted by `splitter`, which covers all rows."""
        splitter, y = splitter.select_rows(row_indices), self.y[row_indices]
        return replace(
            self,
            x=self.x[row_indices],
            y=y,
            weights=self.get_weights(row_indices),
            folds=splitter.build_folds(fold_count),
            scale=TargetScale.create_for_trees(self.task, y),
            cross_fitting=self.cross_fitting and splitter.build_cross_fitting(),
        )

    # Target encoding

    @cached_property
    def target_encoding(self) -> TargetEncoding | None:
        """The encoder of the features that hold label codes, or None if there are none."""
        if not self.cross_fitting:
            return None
        return TargetEncoding(self.features, self.cross_fitting, self.task, self.scale, self.weights)

    def fit_label_means(self, fold_index: int) -> dict[int, Array]:
        """Return the values by label code that a fold's training rows give each target-encoded feature."""
        if not self.target_encoding:
            return {}
        train_indices = self.get_train_indices(fold_index)
        return self.target_encoding.fit_label_means(self.x[train_indices], self.y[train_indices], train_indices)

    def encode_rows(self, x: Array, fold_index: int) -> Array:
        """Encode `x`, with label codes as in `self.x`, for prediction by a model that was fitted on a fold."""
        return apply_label_means(x, self.fit_label_means(fold_index))

    def encode_fold(self, fold_index: int) -> Matrix:
        """Return the matrix for one fold: its training rows are cross-fitted, and encode all other rows."""
        if not self.target_encoding:
            return self
        with _fold_cache_lock:
            capacity = max(_MIN_CACHED_FOLD_COUNT, _MAX_CACHED_FOLD_BYTES // self.x.nbytes)
            cache = _fold_caches.setdefault(self, LRUCache(capacity))
            if fold_index not in cache:
                rows, x = self.get_train_indices(fold_index), self.encode_rows(self.x, fold_index)
                x[rows] = self.target_encoding.cross_fit(self.x[rows], self.y[rows], rows)
                cache[fold_index] = replace(self, x=x, cross_fitting=None)
            return cache[fold_index]


# Outside the Matrix, which is pickled for Dask workers.
_fold_caches: WeakKeyDictionary[Matrix, LRUCache[int, Matrix]] = WeakKeyDictionary()
_fold_cache_lock = threading.Lock()
