"""Find the rows of a second file that also occur in the first."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from diagnostics.data.duplicates import factorize_rows, has_duplicate_rows
from diagnostics.metrics import Array

_MAX_PAIR_COUNT = 2000  # bounds the cost of testing an identifier
_MIN_EXCESS_MATCH_RATE = 0.25  # a judgement: by how much rows with the same key must match more than random pairs
_SAMPLING_MARGIN_FACTOR = 2  # a judgement: the sampling margin is this many times 1 / sqrt(pair count)
_PAIR_COUNT_OFFSET = 8  # a judgement: it keeps the total threshold below 1 for a single pair


def find_overlapping_rows(
    first: pd.DataFrame, second: pd.DataFrame, compared_columns: list[str], identifier_columns: Iterable[str]
) -> Array:
    """Return a boolean mask of the rows of `second` that duplicate a row of `first`.

    `compared_columns` ends with the target. If chance can explain the matches, an identifier must match as well.
    """
    combined = pd.concat([first, second], ignore_index=True)

    def match_rows(columns: list[str]) -> Array:
        """Return a mask of the rows of `second` that equal a row of `first` in `columns`."""
        row_codes = factorize_rows(combined[columns])
        return np.isin(row_codes[len(first) :], row_codes[: len(first)])

    is_match = match_rows(compared_columns)
    if not is_match.any() or has_duplicate_rows(combined[compared_columns]):
        return is_match
    is_confirmed = np.zeros(len(second), bool)
    for name in identifier_columns:
        if is_shared_identifier(first, second, name, compared_columns):
            is_confirmed |= match_rows([*compared_columns, name])
    return is_confirmed


def is_shared_identifier(first: pd.DataFrame, second: pd.DataFrame, name: str, compared_columns: list[str]) -> bool:
    """Return whether the column `name` identifies the same entities in both frames, unlike a per-file row number.

    Rows with the same key must match in one of `compared_columns` clearly more often than random pairs do.
    """
    keyed_rows = first[first[name].notna()].drop_duplicates(name)
    first_indices = pd.Index(keyed_rows[name].astype(object)).get_indexer(second[name].astype(object))
    second_indices = np.flatnonzero(first_indices >= 0)[:_MAX_PAIR_COUNT]
    pair_count = len(second_indices)
    columns = [column for column in compared_columns if column != name]
    if not (pair_count and columns):
        return False
    first_values = keyed_rows[columns].astype(object)
    second_values = second[columns].iloc[second_indices].astype(object).to_numpy()
    random_indices = np.random.default_rng(0).integers(len(first_values), size=pair_count)
    match_rates, chance_rates = (
        (first_values.iloc[indices].to_numpy() == second_values).mean(axis=0)
        for indices in (first_indices[second_indices], random_indices)
    )
    sampling_margin = _SAMPLING_MARGIN_FACTOR / np.sqrt(pair_count + _PAIR_COUNT_OFFSET)
    return bool((match_rates - chance_rates).max() > _MIN_EXCESS_MATCH_RATE + sampling_margin)
