"""Finds the input columns that each design column depends on, by perturbing them, so no feature names are needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy import sparse

from diagnostics.metrics import Array
from diagnostics.models.estimator.fitting import FittedEstimator, RefitSetup

_LINEAGE_ROW_COUNT = 300  # evenly spaced rows that are perturbed to trace the lineage; a judgement
_DEPENDENCE_ROW_COUNT = 2000  # evenly spaced rows that are perturbed to test one column; a judgement


def trace_lineage(setup: RefitSetup, fitted: FittedEstimator, transformers: Sequence[Any], fold_index: int) -> Array:
    """Return a boolean matrix (input columns, design columns): whether perturbing the input changes the design column.

    The design matrix is the output of `transformers` for the training rows of fold `fold_index`.
    """
    if not transformers:
        return np.array([setup.frame.columns.isin(names) for names in setup.input_columns])
    frame = setup.frame.iloc[setup.matrix.get_train_indices(fold_index)]
    design = fitted.transform(frame, transformers)
    if len(setup.input_columns) == 1:
        return np.ones((1, np.shape(design)[1]), bool)
    spaced_indices = np.arange(0, len(frame), 1 + len(frame) // _LINEAGE_ROW_COUNT)
    row_indices = np.union1d(spaced_indices, _find_extreme_rows(design))
    sample = frame.iloc[np.tile(row_indices, 2)].reset_index(drop=True)  # once for each of a row's two donors
    sample_design = fitted.transform(sample, transformers)
    lineage = []
    for names in setup.input_columns:
        perturbed = replace_values(sample, names, _select_donors(sample[names[0]][: len(row_indices)]))
        lineage.append(_find_changed_columns(sample_design, fitted.transform(perturbed, transformers)))
    return np.array(lineage)


def _find_extreme_rows(design: Any) -> Array:
    """Return the rows with each design column's minimum, maximum and first missing value, so that rare flags occur."""
    if sparse.issparse(design):
        return np.unique([np.ravel(design.argmin(axis=0)), np.ravel(design.argmax(axis=0))])
    row_indices = []
    for _, values in pd.DataFrame(design if isinstance(design, pd.DataFrame) else np.asarray(design)).items():
        numbers = values.to_numpy(float, na_value=np.nan) if is_numeric_dtype(values) else pd.factorize(values)[0]
        filled = np.nan_to_num(numbers)
        row_indices += [filled.argmin(), filled.argmax(), np.isnan(numbers).argmax()]
    return np.unique(row_indices)


def _select_donors(values: pd.Series) -> Array:
    """Return two donor rows for each row, concatenated: one with a distant value, and one with the next value."""
    codes = _factorize(values)
    first_row_by_code = np.unique(codes, return_index=True)[1]
    return np.concatenate([_select_distant_donors(values), first_row_by_code[(codes + 1) % len(first_row_by_code)]])


def _factorize(values: pd.Series) -> Array:
    """Return an integer code for each value, in sorted order if the values are numeric. NaN gets a code too."""
    return np.asarray(pd.factorize(values, sort=is_numeric_dtype(values), use_na_sentinel=False)[0])


def _select_distant_donors(values: pd.Series) -> Array:
    """Return, for each row, the index of the row that is half of the rows away in the sort order of `values`."""
    order = np.argsort(_factorize(values), kind="stable")
    donors = np.empty(len(values), int)
    donors[order] = np.roll(order, len(values) // 2)
    return donors


def replace_values(frame: pd.DataFrame, columns: list[str], donor_indices: Array) -> pd.DataFrame:
    """Return `frame` with each row's values in `columns` taken from its donor row."""
    perturbed = frame.copy(deep=False)
    for name in columns:
        perturbed[name] = frame[name].iloc[donor_indices].set_axis(frame.index)
    return perturbed


def _find_changed_columns(before: Any, after: Any) -> Array:
    """Return, for each column, whether two design matrices differ in it. Missing values compare equal."""
    if sparse.issparse(before):
        before, after = (sparse.csc_array(design) for design in (before, after))
        before.data, after.data = (np.nan_to_num(design.data, nan=np.pi) for design in (before, after))
        return np.asarray((before != after).sum(axis=0) > 0)
    before, after = np.asarray(before), np.asarray(after)
    is_missing = pd.isna(before), pd.isna(after)
    differs = np.where(is_missing[0], 0, before) != np.where(is_missing[1], 0, after)
    return np.asarray((differs | (is_missing[0] != is_missing[1])).any(axis=0))


def depends_on_column(setup: RefitSetup, request: tuple[FittedEstimator, str]) -> bool:
    """Return whether changing the column changes the first fold's predictions.

    `request` is (that fold's clone, column name). Training rows are used, because a model treats unseen IDs alike.
    """
    fitted, name = request
    row_indices = setup.matrix.folds[0].train
    frame = setup.frame.iloc[row_indices[:: 1 + len(row_indices) // _DEPENDENCE_ROW_COUNT]]
    perturbed = replace_values(frame, [name], _select_distant_donors(frame[name]))
    return not np.allclose(fitted.predict(frame), fitted.predict(perturbed), rtol=1e-9, atol=0)
