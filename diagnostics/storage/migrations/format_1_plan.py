"""Rebuild the Plan of a format-1 audit, which did not store one.

This is the planning algorithm of release 0.1.0 without its validation, and it defines that format. It must not change
when data/ does, so it imports nothing from there. The fixtures in tests/storage/format-1 verify it against the release.
"""

import hashlib
import re
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split

from diagnostics.errors import InputError
from diagnostics.metrics import Array

Json = dict[str, Any]
SplitIndices = tuple[Array, Array]
_POSITIVE_LABELS = {"bad", "fraud", "spam", "churn", "churned", "default", "fail", "failed", "malignant"}
_IDENTIFIER_TOKENS = {"id", "key", "uuid", "guid", "no", "nr", "number", "index", "row", "serial", "ref", "code", "#"}

# The thresholds of release 0.1.0, which must not change. Most have a documented counterpart in data/.
_MAX_CLASS_COUNT = 100  # that release's default limit
_MIN_NON_MEDIAN_PER_FOLD, _MAX_NON_MEDIAN_PER_FOLD, _MAX_NON_MEDIAN_FRACTION = 2, 20, 0.25
_INSPECTED_VALUE_COUNT = 1000
_MAX_SHORT_SCALE_VALUE_COUNT, _MAX_AMBIGUOUS_VALUE_COUNT = 5, 20
_MIN_CLASS_ROW_COUNT = 10
_MAX_IMBALANCE_FEW_VALUES, _MAX_IMBALANCE_MANY_VALUES = 20, 1.25
_MICROSECONDS_PER_DAY = 86_400e6
_MAX_SUMMABLE_MAGNITUDE, _FEATURE_THRESHOLD = 1e30, 1e-7
_MAX_MERGED_ROW_FRACTION, _MAX_MERGED_VALUE_FRACTION = 0.02, 0.1
_MIN_IDENTIFIER_VALUE_COUNT, _MIN_DISTINCT_FRACTION = 15, 0.6
_INT64_BOUND = 2.0**63
_MAX_NAMED_REPEAT_FRACTION, _MAX_REPEAT_FRACTION = 0.1, 0.01
_MIN_ADJACENT_COUNT, _MIN_ADJACENT_FRACTION, _MIN_ADJACENT_PER_REPEAT = 16, 0.6, 25
_MAX_GAP_FACTOR, _MAX_COUNTER_STEP = 3, 100
_MIN_FIXED_WIDTH_VALUE, _MIN_FIXED_WIDTH_RANGE_RATIO = 10**6, 4
_EPOCH_SECONDS_MIN, _EPOCH_SECONDS_MAX, _TICKS_PER_SECOND = 1.0e9, 2.2e9, (1, 1e3, 1e6, 1e9)
_MIN_YYYYMM, _MIN_YYYYMMDD, _MAX_YYYYMMDD = 190001, 19000000, 21001231
_MAX_ROWS_PER_TIMESTAMP = 3
_MIN_RATIO_TO_CHANCE = 3
_LARGE_GROUP_FRACTION = 0.02


def build_format_1_plan(table: pd.DataFrame, columns: list[Json], settings: Json, test_key: str) -> Json:
    """Return the Plan that release 0.1.0 built for `table`, with the keys of format 2.

    Raise InputError if the rebuilt test set does not match the stored digest `test_key`.
    """
    columns_by_name = {column["name"]: column for column in columns}
    frame = _select_usable_rows(table, settings)
    classes, positive_index, y, strata = _encode_target(
        frame[settings["target"]], columns_by_name[settings["target"]]["kind"], settings
    )
    group_ids = None
    if settings["split"] != "random":
        groups = _assign_group_ids(frame[settings["group"]]) if settings["group"] else None
        group_ids = _merge_groupings(_assign_duplicate_ids(frame, columns_by_name, settings), groups)
    times = frame[settings["time"]].to_numpy() if settings["time"] else None
    train_indices, test_indices = _split_train_test(len(frame), strata, group_ids, times, settings)
    test_table_indices = frame.index.to_numpy(np.int64)[test_indices]
    if hashlib.sha256(np.sort(test_table_indices).tobytes()).hexdigest()[:16] != test_key:
        raise InputError("The libraries here split this audit's rows differently, so its results would not match them.")

    train = frame.iloc[train_indices]
    train_strata, train_group_ids, train_times = (
        None if values is None else values[train_indices] for values in (strata, group_ids, times)
    )
    unusable_columns = _find_unusable_columns(train, columns_by_name, settings)
    excluded_columns = _collect_exclusion_reasons(columns_by_name, unusable_columns, settings)
    feature_names = [name for name in columns_by_name if name not in (*excluded_columns, settings["target"])]
    split = next((role for role in ("time", "group") if settings[role]), "shuffled" if group_ids is None else "copies")
    is_grouped_by_duplicates_only = settings["split"] == "auto" and split in ("shuffled", "copies")
    return {
        "classes": classes,
        "positive": positive_index,
        "features": [_fit_feature(train[name], columns_by_name[name]["kind"]) for name in feature_names],
        "unfit": unusable_columns,
        "left_out": excluded_columns,
        "split": split,
        "train_rows": train.index.to_numpy(),
        "y": y[train_indices],
        "folds": _build_folds(len(train), train_strata, train_group_ids, train_times, settings),
        "strata": train_strata,
        "kept_together": train_group_ids,
        "copies": train_group_ids
        if is_grouped_by_duplicates_only
        else _assign_duplicate_ids(train, columns_by_name, settings),
        "test_rows": test_table_indices,
        "test_y": y[test_indices],
        "test_units": test_indices if group_ids is None else group_ids[test_indices],
    }


def _select_usable_rows(table: pd.DataFrame, settings: Json) -> pd.DataFrame:
    """Mask the sentinels, drop the rows without a target or a time, and apply `sample_rows`."""
    frame = table.copy(deep=False)
    for name, code in settings["sentinels"]:
        frame[name] = frame[name].mask(frame[name] == (float(code["float"]) if isinstance(code, dict) else code))
    frame = frame.dropna(subset=[name for name in (settings["target"], settings["time"]) if name])
    if settings["sample_rows"] and settings["sample_rows"] < len(frame):
        return frame.sample(settings["sample_rows"], random_state=settings["seed"]).sort_index()
    return frame


# The target


def _encode_target(values: pd.Series, kind: str, settings: Json) -> tuple[list[str], int, Array, Array | None]:
    """Return the class labels (empty for regression), the positive class index, `y`, and the strata or None."""
    inferred_task = "regression" if kind == "number" and not _is_class_code_column(values) else "classification"
    if (settings["task"] or inferred_task) == "regression":
        y = values.to_numpy(float)
        is_non_median = (y != np.median(y)).astype(np.int64)
        max_count = min(_MAX_NON_MEDIAN_PER_FOLD * settings["folds"], _MAX_NON_MEDIAN_FRACTION * len(y))
        is_stratified = _MIN_NON_MEDIAN_PER_FOLD * settings["folds"] <= is_non_median.sum() < max_count
        return [], 1, y, is_non_median if is_stratified else None
    codes, levels = pd.factorize(values, sort=True)
    labels = [str(level).removesuffix(".0") if isinstance(level, float) else str(level) for level in levels]
    counts = np.bincount(codes)
    requested_index = None if settings["positive"] is None else _find_class_index(labels, settings["positive"])
    if len(labels) > 2:
        return labels, int(counts.argmin()) if requested_index is None else requested_index, codes, codes
    minority_index = min((1, 0), key=lambda code: (counts[code], labels[code].lower() not in _POSITIVE_LABELS))
    positive_index = minority_index if requested_index is None else requested_index
    y, strata = ((codes == code).astype(np.int64) for code in (positive_index, minority_index))
    return [labels[1 - positive_index], labels[positive_index]], 1, y, strata


def _is_class_code_column(values: pd.Series) -> bool:
    """Return whether a numeric target holds class codes: two values, a few integers, or integers of similar counts."""
    counts = values.value_counts()
    is_integer = all(float(value).is_integer() for value in counts.index[:_INSPECTED_VALUE_COUNT])

    def is_balanced(max_value_count: int, max_imbalance: float) -> bool:
        min_row_count = max(_MIN_CLASS_ROW_COUNT, counts.max() / max_imbalance)
        return bool(len(counts) <= max_value_count and counts.min() >= min_row_count)

    has_class_distribution = (
        len(counts) <= _MAX_SHORT_SCALE_VALUE_COUNT
        or is_balanced(_MAX_AMBIGUOUS_VALUE_COUNT, _MAX_IMBALANCE_FEW_VALUES)
        or is_balanced(_MAX_CLASS_COUNT, _MAX_IMBALANCE_MANY_VALUES)
    )
    return len(counts) <= 2 or (is_integer and has_class_distribution)


def _find_class_index(labels: list[str], label: str) -> int:
    """Return the index of `label` in `labels`. Without an exact match, ignore case, padding and a ".0" suffix."""
    if label in labels:
        return labels.index(label)
    normalized_label, *normalized_labels = (text.strip().lower().removesuffix(".0") for text in (label, *labels))
    return normalized_labels.index(normalized_label)


# The columns


def _fit_feature(values: pd.Series, kind: str) -> Json:
    """Return a column's encoder as format-2 JSON. "knots" holds the sorted values if float32 would be lossy."""
    if kind in ("category", "text"):
        categories = values.cat.remove_unused_categories().cat.categories if values.count() else []
        return {"name": values.name, "kind": "category", "levels": list(categories)}
    distinct, counts = np.unique(values.dropna().to_numpy(), return_counts=True)
    if kind == "date":
        floats = distinct.astype("datetime64[us]").astype(np.int64) / _MICROSECONDS_PER_DAY
    else:
        floats = distinct.astype(float)
    is_rank_encoded = np.abs(floats).max(initial=0) > _MAX_SUMMABLE_MAGNITUDE
    if not is_rank_encoded:
        is_merged = np.diff(floats.astype(np.float32)) <= _FEATURE_THRESHOLD
        merged_row_count = np.minimum(counts[1:], counts[:-1])[is_merged].sum()
        is_rank_encoded = (
            merged_row_count > _MAX_MERGED_ROW_FRACTION * counts.sum()
            or is_merged.sum() > _MAX_MERGED_VALUE_FRACTION * len(distinct)
        )
    return {"name": values.name, "kind": kind, "knots": distinct if is_rank_encoded else None}


def _find_unusable_columns(frame: pd.DataFrame, columns_by_name: dict[str, Json], settings: Json) -> dict[str, str]:
    """Return the exclusion reason of each unusable column except the target. Equal rows count once."""
    distinct_rows = frame[~pd.util.hash_pandas_object(frame, index=False).duplicated().to_numpy()]
    reasons = {
        name: _infer_exclusion_reason(distinct_rows[name], columns_by_name[name]["kind"])
        for name in columns_by_name
        if name != settings["target"]
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _infer_exclusion_reason(values: pd.Series, kind: str) -> str | None:
    """Return "constant", "free text" or "identifier" for an unusable column, and otherwise None."""
    non_missing = values.dropna()
    distinct_count = non_missing.nunique()
    if distinct_count + (len(non_missing) < len(values)) <= 1:
        return "constant"
    if kind == "text":
        return "free text"
    if len(non_missing) < _MIN_IDENTIFIER_VALUE_COUNT or distinct_count <= len(values) / 2 or kind == "date":
        return None
    if kind == "category":
        is_mostly_distinct = distinct_count > _MIN_DISTINCT_FRACTION * len(non_missing)
        return "identifier" if distinct_count >= _MIN_IDENTIFIER_VALUE_COUNT and is_mostly_distinct else None
    return "identifier" if _is_numeric_identifier(non_missing.sort_index().to_numpy(), str(values.name)) else None


def _is_numeric_identifier(values: Array, name: str) -> bool:
    """Return whether `values`, in file order, are integers that were assigned as keys rather than measured."""
    if not (np.abs(values) < _INT64_BOUND).all() or (values % 1 != 0).any():
        return False
    integers = values.astype(np.int64)
    gaps = np.diff(np.sort(integers))
    repeat_count = int((gaps == 0).sum())
    tokens = [token.lower() for token in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|#", name)]
    has_identifier_name = tokens and (tokens[-1] in _IDENTIFIER_TOKENS or tokens[0] == "id")
    if has_identifier_name and repeat_count <= _MAX_NAMED_REPEAT_FRACTION * len(integers):
        return True
    if _is_epoch_time_column(integers) or _is_numeric_date_column(integers):
        return False
    adjacent_count = int((gaps == np.gcd.reduce(gaps)).sum())
    is_sequence = adjacent_count >= min(_MIN_ADJACENT_COUNT, _MIN_ADJACENT_FRACTION * len(integers))
    if is_sequence and repeat_count <= adjacent_count / _MIN_ADJACENT_PER_REPEAT:
        return True
    if repeat_count > _MAX_REPEAT_FRACTION * len(integers):
        return False
    if gaps.max() > _MAX_GAP_FACTOR * np.log(len(gaps)) * np.median(gaps):
        return False
    is_counter = (np.diff(integers) > 0).all() and np.median(gaps) <= _MAX_COUNTER_STEP
    minimum, maximum = int(integers.min()), int(integers.max())
    is_fixed_width = minimum >= _MIN_FIXED_WIDTH_VALUE and len(str(minimum)) == len(str(maximum))
    return bool(is_counter or (is_fixed_width and maximum > _MIN_FIXED_WIDTH_RANGE_RATIO * minimum))


def _is_epoch_time_column(values: Array) -> bool:
    """Return whether all values are Unix times from 2001 to 2039, in seconds, ms, µs or ns."""
    return any(
        values.min() > _EPOCH_SECONDS_MIN * ticks and values.max() < _EPOCH_SECONDS_MAX * ticks
        for ticks in _TICKS_PER_SECOND
    )


def _is_numeric_date_column(integers: Array) -> bool:
    """Return whether all `integers` are valid dates written as YYYYMMDD, or all are months written as YYYYMM."""
    if integers.min() < _MIN_YYYYMM or integers.max() > _MAX_YYYYMMDD:
        return False
    days = integers if integers.min() > _MIN_YYYYMMDD else 100 * integers + 1
    return bool(pd.to_datetime(pd.unique(days).astype(str), format="%Y%m%d", errors="coerce").notna().all())


def _collect_exclusion_reasons(
    columns_by_name: dict[str, Json], unusable_columns: dict[str, str], settings: Json
) -> dict[str, str]:
    """Return the reason for each column that is not a feature, in table order. `keep` overrides every reason."""
    split_reasons = {settings[role]: f"{role} column" for role in ("group", "time") if settings[role]}
    reasons = dict.fromkeys(settings["exclude"], "your choice") | unusable_columns | split_reasons
    kept = (*settings["keep"], settings["target"])
    return {name: reasons[name] for name in columns_by_name if name in reasons and name not in kept}


# Duplicates and groups


def _is_timestamp(values: pd.Series, column: Json) -> bool:
    """Return whether the column holds dates or Unix times so fine that few rows share one."""
    if (
        column["kind"] not in ("date", "number")
        or column["distinct"] <= len(values) / _MAX_ROWS_PER_TIMESTAMP
        or not values.count()
    ):
        return False
    return column["kind"] == "date" or _is_epoch_time_column(values.dropna().to_numpy())


def _assign_duplicate_ids(frame: pd.DataFrame, columns_by_name: dict[str, Json], settings: Json) -> Array | None:
    """Return an id for each row, shared by rows with equal features, or None if chance explains the repeats."""
    unusable_columns = _find_unusable_columns(frame, columns_by_name, settings)
    timestamp_columns = [name for name, column in columns_by_name.items() if _is_timestamp(frame[name], column)]
    ignored = {
        *unusable_columns,
        *timestamp_columns,
        *_collect_exclusion_reasons(columns_by_name, unusable_columns, settings),
        settings["target"],
    } - {settings["time"]}
    key_frame = frame[[name for name in columns_by_name if name not in ignored]]
    if key_frame.empty:
        return None
    rng = np.random.default_rng(0)
    shuffled = pd.DataFrame(
        {name: values.array.take(rng.permutation(len(frame))) for name, values in key_frame.items()}
    )
    duplicate_ids, shuffled_ids = (
        pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0] for rows in (key_frame, shuffled)
    )
    repeated_count, chance_count = (len(frame) - (row_ids.max() + 1) for row_ids in (duplicate_ids, shuffled_ids))
    max_chance_count = _MIN_RATIO_TO_CHANCE * chance_count + _MIN_RATIO_TO_CHANCE * np.sqrt(chance_count)
    return duplicate_ids if repeated_count > max_chance_count else None


def _assign_group_ids(values: pd.Series) -> Array:
    """Return an integer id for each row, shared by equal `values`. Each missing value gets a unique id."""
    codes: Array = pd.factorize(values)[0]
    is_missing = codes < 0
    codes[is_missing] = codes.max() + 1 + np.arange(is_missing.sum())
    return codes


def _merge_groupings(duplicate_ids: Array | None, group_ids: Array | None) -> Array | None:
    """Merge two arrays of ids into connected components. If either is None, return the other."""
    if duplicate_ids is None or group_ids is None:
        return group_ids if duplicate_ids is None else duplicate_ids
    row_count = len(duplicate_ids)
    edges = coo_array(
        (np.ones(row_count), (duplicate_ids, group_ids + row_count)), shape=(2 * row_count, 2 * row_count)
    )
    return np.unique(connected_components(edges, directed=False)[1][duplicate_ids], return_inverse=True)[1]


# The splits


def _split_train_test(
    row_count: int, strata: Array | None, group_ids: Array | None, times: Array | None, settings: Json
) -> SplitIndices:
    """Return the training and test indices: split forward in time, or else shuffled with each group on one side."""
    all_indices, test_size = np.arange(row_count), settings["test_size"]
    if test_size == 0:
        return all_indices, all_indices[:0]
    if times is not None:
        return _build_forward_fold(_assign_time_blocks(times, [1 - test_size]), 1, group_ids)
    train, test = train_test_split(all_indices, test_size=test_size, stratify=strata, random_state=settings["seed"])
    if group_ids is None:
        return train, test
    first_rows, group_indices, sizes, group_strata = _summarize_groups(group_ids, strata)
    shuffle_ranks = np.argsort(np.concatenate([test, train]))[first_rows]
    is_test_group = np.zeros(len(sizes), bool)
    for stratum in np.unique(group_strata):
        groups = np.flatnonzero(group_strata == stratum)
        quota = test_size * sizes[groups].sum()
        groups = groups[np.lexsort((shuffle_ranks[groups], sizes[groups] > quota / 2))]
        is_test_group[groups] = sizes[groups].cumsum() - sizes[groups] / 2 <= quota
    return all_indices[~is_test_group[group_indices]], all_indices[is_test_group[group_indices]]


def _build_folds(
    row_count: int, strata: Array | None, group_ids: Array | None, times: Array | None, settings: Json
) -> list[SplitIndices]:
    """Return the training and validation indices of each fold: forward in time, shuffled, or balanced by group."""
    fold_count, seed = settings["folds"], settings["seed"]
    if times is not None:
        block_ids = _assign_time_blocks(times, [block_id / (fold_count + 1) for block_id in range(1, fold_count + 1)])
        return [_build_forward_fold(block_ids, block_id, group_ids) for block_id in range(1, fold_count + 1)]
    if group_ids is None:
        k_fold = (KFold if strata is None else StratifiedKFold)(fold_count, shuffle=True, random_state=seed)
        return list(k_fold.split(np.empty(row_count), strata))
    _, group_indices, sizes, group_strata = _summarize_groups(group_ids, strata)
    large_sizes = np.where(sizes > _LARGE_GROUP_FRACTION * row_count, sizes, 0)
    fold_sizes_by_stratum, fold_by_group = (
        np.zeros((group_strata.max() + 1, fold_count), int),
        np.empty(len(sizes), int),
    )
    for group in np.lexsort((np.random.default_rng(seed).permutation(len(sizes)), -large_sizes, group_strata)):
        fold_by_group[group] = np.lexsort(
            (fold_sizes_by_stratum.sum(axis=0), fold_sizes_by_stratum[group_strata[group]])
        )[0]
        fold_sizes_by_stratum[group_strata[group], fold_by_group[group]] += sizes[group]
    fold_by_row = fold_by_group[group_indices]
    return [
        (np.flatnonzero(fold_by_row != fold_index), np.flatnonzero(fold_by_row == fold_index))
        for fold_index in range(fold_count)
    ]


def _summarize_groups(group_ids: Array, strata: Array | None) -> tuple[Array, Array, Array, Array]:
    """Return each group's first row index, each row's group index, each group's size and each group's stratum.

    A group's stratum is the frequency rank of its rarest class, where 0 is the rarest class of all.
    """
    _, first_rows, group_indices, sizes = np.unique(
        group_ids, return_index=True, return_inverse=True, return_counts=True
    )
    classes = np.zeros(len(group_ids), int) if strata is None else strata
    frequency_ranks = np.bincount(classes).argsort(kind="stable").argsort()[classes]
    group_strata = np.full(len(sizes), frequency_ranks.max())
    np.minimum.at(group_strata, group_indices, frequency_ranks)
    return first_rows, group_indices, sizes, group_strata


def _assign_time_blocks(times: Array, quantiles: list[float]) -> Array:
    """Return each row's time block id. Boundaries fall between distinct times, nearest to `quantiles`."""
    distinct, time_indices, counts = np.unique(times, return_inverse=True, return_counts=True)
    cumulative_fractions, boundaries = counts.cumsum() / len(times), [-1]
    for quantile_index, quantile in enumerate(quantiles):
        latest = len(distinct) - 1 - (len(quantiles) - quantile_index)
        nearest = int(np.abs(cumulative_fractions - quantile).argmin())
        boundaries.append(min(max(nearest, boundaries[-1] + 1), latest))
    return np.asarray(np.searchsorted(boundaries[1:], time_indices))


def _build_forward_fold(block_ids: Array, block_id: int, group_ids: Array | None) -> SplitIndices:
    """Return the indices of the rows before block `block_id`, and of that block's rows from unseen groups."""
    is_train = block_ids < block_id
    is_train_group = np.zeros(len(is_train), bool) if group_ids is None else np.isin(group_ids, group_ids[is_train])
    return np.flatnonzero(is_train), np.flatnonzero((block_ids == block_id) & ~is_train_group)
