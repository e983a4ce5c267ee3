"""How alike the rows are that follow each other in the file."""

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.metrics import Array

MIN_NEIGHBOR_SIMILARITY = 0.15  # adjacent rows must be closer than unrelated rows by this fraction; a judgement
_MAX_FEATURE_COUNT = 100  # in a distance; bounds the run time
# In a sorted file, the reference rows are 1/50 of the file apart, and at least 5 rows. Judgements.
_REFERENCE_LAG_DIVISOR = 50
_MIN_REFERENCE_LAG = 5
# A column with more distinct values than this is continuous. A judgement.
_MAX_DISCRETE_VALUE_COUNT = 20
# A column is nearly monotonic if its steps against the trend are under this fraction of the others. A judgement.
_MAX_REVERSAL_RATIO = 0.1
# A sort key has about this many rows per distinct value, or more. A judgement.
_MIN_ROWS_PER_KEY_VALUE = 10


def compute_neighbor_similarity(context: AnalysisContext) -> float:
    """Return 1 - (mean distance between adjacent rows) / (mean distance between reference rows), on feature ranks.

    The reference rows have the same or the nearest target value, so a file sorted by its target gives about 0.
    """
    file_order = np.argsort(context.dataset.train_indices)
    x = pd.DataFrame(context.dataset.column_codes[file_order, :_MAX_FEATURE_COUNT])
    y = context.matrix.y[file_order]
    neighbor_order = np.argsort(y, kind="stable") if context.task.is_classification else np.arange(len(y))
    monotonic_columns = _find_monotonic_columns(x.iloc[neighbor_order])
    ranks = x.drop(columns=[*_find_sort_key_columns(x), *monotonic_columns]).rank(pct=True).fillna(0).to_numpy()

    random_tiebreaker = np.random.default_rng(0).permutation(len(y))
    target_order = np.lexsort((random_tiebreaker, y))
    reference_distance = _compute_mean_lag_distance(ranks[target_order])
    if monotonic_columns:  # every feature that correlates with these columns also changes slowly along the file
        lag = max(_MIN_REFERENCE_LAG, len(y) // _REFERENCE_LAG_DIVISOR)
        reference_distance = min(reference_distance, _compute_mean_lag_distance(ranks[neighbor_order], lag))
    return 1 - _compute_mean_lag_distance(ranks[neighbor_order]) / reference_distance if reference_distance else 0


def _compute_mean_lag_distance(rows: Array, lag: int = 1) -> float:
    """Return the mean L1 distance between rows that are `lag` apart. `rows` has shape (n_rows, n_features)."""
    return float(np.abs(rows[lag:] - rows[:-lag]).sum(axis=1).mean())


def _find_monotonic_columns(x: pd.DataFrame) -> list[int]:
    """Return the labels of the continuous columns of `x` that almost only increase, or almost only decrease."""
    differences = x.loc[:, x.nunique() > _MAX_DISCRETE_VALUE_COUNT].diff()
    increase_counts, decrease_counts = (differences > 0).sum(), (differences < 0).sum()
    reversal_counts = np.minimum(increase_counts, decrease_counts)
    trend_counts = np.maximum(increase_counts, decrease_counts)
    return list(differences.columns[reversal_counts < _MAX_REVERSAL_RATIO * trend_counts])


def _find_sort_key_columns(x: pd.DataFrame) -> list[int]:
    """Return the labels of the discrete columns that the rows of `x` are sorted or grouped by, outermost first.

    Within each block of the earlier keys, a key's equal values are contiguous.
    """
    key_columns: list[int] = []
    block_ids = np.zeros(len(x), np.int64)
    codes_by_column = {column: pd.factorize(x[column], use_na_sentinel=False)[0] for column in x}
    discrete_codes = {
        column: codes for column, codes in codes_by_column.items() if codes.max() < len(x) / _MIN_ROWS_PER_KEY_VALUE
    }
    for column in sorted(discrete_codes, key=lambda column: np.count_nonzero(np.diff(discrete_codes[column]))):
        refined_block_ids = pd.factorize(block_ids * len(x) + discrete_codes[column])[0]
        if (np.diff(refined_block_ids) >= 0).all():
            key_columns.append(column)
            block_ids = refined_block_ids
    return key_columns


def shuffle_file_positions(context: AnalysisContext, rng: np.random.Generator) -> Array:
    """Return a file position for each training row, shuffled within the outermost column that the file is sorted by.

    Blocks of a sorted file differ in that column, which lowers their score whether or not neighbours are alike.
    """
    positions = context.dataset.train_indices
    x = pd.DataFrame(context.dataset.column_codes[np.argsort(positions), :_MAX_FEATURE_COUNT])
    key_columns = _find_sort_key_columns(x)
    blocks = pd.factorize(x[key_columns[0]], use_na_sentinel=False)[0] if key_columns else np.zeros(len(x))
    shuffled_positions = np.lexsort((rng.random(len(x)), blocks)).argsort()
    return np.asarray(shuffled_positions[positions.argsort().argsort()])
