"""Detection of a regression target that is an exact function of a few numeric columns."""

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.metrics import Array

_MAX_TERM_COUNT = 8  # columns in a formula; a judgement
_SAMPLE_ROW_COUNT = 5000  # larger tables are subsampled with a stride, to bound the run time
# A fit needs this many complete rows per term, and 1/5 of all rows, or it could be exact by chance. Judgements.
_MIN_ROWS_PER_TERM = 4
_COMPLETE_ROW_DIVISOR = 5
_RELATIVE_TOLERANCE = 0.002  # residual std over the target's 20%-80% quantile range; a judgement
_MAX_MISSED_ROW_FRACTION = 0.05  # of the rows, in which a formula may fail; a judgement
_TRIMMING_PASS_COUNT = 3
_MIN_TOLERANCE = 1e-9  # allows for floating-point error where that range is 0
_MIN_COLUMN_NORM = 1e-6  # a smaller residual norm means that a column is collinear with the selected ones


def find_exact_formula(context: AnalysisContext, columns: list[str]) -> tuple[str, list[str]] | None:
    """Find two or more of `columns` whose weighted sum, or product of powers, equals the regression target.

    Return ("sum" or "product", the column names), or None if there is no such formula.
    """
    if context.task.is_classification:
        return None
    dataset = context.dataset
    rows = dataset.train.iloc[:: max(1, len(dataset.train) // _SAMPLE_ROW_COUNT)]
    numeric_features = rows[[feature.name for feature in dataset.features if feature.kind == ColumnKind.NUMBER]]
    numeric_features = numeric_features.loc[:, numeric_features.columns.isin(columns)].astype(float)
    y = rows[context.settings.target].astype(float)
    if terms := _find_exact_linear_terms(numeric_features, y):
        return "sum", terms
    is_positive = y > 0
    terms = _find_exact_linear_terms(
        np.log(numeric_features[is_positive].where(numeric_features > 0)), np.log(y[is_positive])
    )
    return ("product", terms) if terms else None


def _select_complete_cases(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a sub-frame with only finite values: as many columns, most complete first, as leave enough rows."""
    is_finite = np.isfinite(frame)
    columns_by_completeness = is_finite.sum().sort_values(ascending=False, kind="stable").index
    is_complete_so_far = is_finite[columns_by_completeness].cummin(axis=1)
    min_row_count = max(_MIN_ROWS_PER_TERM * _MAX_TERM_COUNT, len(frame) / _COMPLETE_ROW_DIVISOR)
    columns = columns_by_completeness[is_complete_so_far.sum() >= min_row_count]
    return frame.loc[is_finite[columns].all(axis=1), frame.columns.isin(columns)]


def _find_exact_linear_terms(numeric_features: pd.DataFrame, target: pd.Series) -> list[str]:
    """Return a minimal set of two or more columns that fit `target` exactly by linear regression, or an empty list."""
    frame = _select_complete_cases(numeric_features)
    frame = frame / frame.abs().max().replace(0, 1)  # the squares of 1e-200 or 1e200 are not representable
    y = target.loc[frame.index].to_numpy()
    y = y / (np.abs(y).max(initial=0) or 1)
    if frame.shape[1] < 2 or y.std() == 0:
        return []
    x, y = (frame - frame.mean()).to_numpy(), (y - y.mean()) / y.std()
    x = np.divide(x, x.std(axis=0), out=np.zeros_like(x), where=np.ptp(x, axis=0) > 0)
    # Relative to a quantile range: a few huge values inflate the variance, so that any fit to them looks exact.
    tolerance = max(_MIN_TOLERANCE, _RELATIVE_TOLERANCE * np.subtract(*np.quantile(y, [0.8, 0.2])))

    x, y = _drop_worst_fitted_rows(x, y)

    def is_exact_fit(columns: list[int]) -> bool:
        coefficients = np.linalg.lstsq(x[:, columns], y)[0]
        residuals = y - x[:, columns] @ coefficients
        return bool(np.std(residuals) < tolerance)

    selected_indices = _select_terms_greedily(x, y)
    if not is_exact_fit(selected_indices):
        return []
    for column in list(selected_indices):
        if is_exact_fit(remaining_indices := [other for other in selected_indices if other != column]):
            selected_indices = remaining_indices
    return list(frame.columns[sorted(selected_indices)]) if len(selected_indices) > 1 else []


def _drop_worst_fitted_rows(x: Array, y: Array) -> tuple[Array, Array]:
    """Return `x` and `y`, centered, without the few rows that a formula fits worst, such as typing errors."""
    is_kept = np.ones(len(y), bool)
    for _ in range(_TRIMMING_PASS_COUNT):
        centered_x, centered_y = x - x[is_kept].mean(axis=0), y - y[is_kept].mean()
        terms = centered_x[:, _select_terms_greedily(centered_x[is_kept], centered_y[is_kept])]
        errors = np.abs(centered_y - terms @ np.linalg.lstsq(terms[is_kept], centered_y[is_kept])[0])
        is_kept = errors <= np.quantile(errors, 1 - _MAX_MISSED_ROW_FRACTION)
    if np.ptp(y[is_kept]) == 0:  # a target that is constant in nearly all rows is fitted by any formula
        return x, y
    return x[is_kept] - x[is_kept].mean(axis=0), y[is_kept] - y[is_kept].mean()


def _select_terms_greedily(x: Array, y: Array) -> list[int]:
    """Return the indices of up to _MAX_TERM_COUNT columns of `x`, chosen by forward selection.

    Each step selects the column that explains most of the residual of `y`, and projects it out of `x` and `y`.
    """
    selected_indices = []
    for _ in range(min(_MAX_TERM_COUNT, x.shape[1])):
        norms = np.linalg.norm(x, axis=0)
        directions = x / np.where(norms > _MIN_COLUMN_NORM, norms, np.inf)
        selected_indices.append(int(np.abs(y @ directions).argmax()))
        best_direction = directions[:, selected_indices[-1]]
        x, y = x - np.outer(best_direction, best_direction @ x), y - best_direction * (best_direction @ y)
    return list(dict.fromkeys(selected_indices))
