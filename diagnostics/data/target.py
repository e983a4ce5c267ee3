"""Encode the target column, and determine its task and classes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from diagnostics.config import limits
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import Settings
from diagnostics.data.encoding import format_value
from diagnostics.data.row_selection import RANGE_SEPARATOR, get_label_key, match_selectors
from diagnostics.data.task_proposal import propose_task
from diagnostics.errors import InputError
from diagnostics.formatting import format_exact_number, format_list, format_names, quote_name
from diagnostics.metrics import Array
from diagnostics.reading.columns import Column
from diagnostics.reading.table import Table
from diagnostics.tasks import Classification, Regression, Task

_TARGET_NAMES = ("target", "label", "class", "y", "outcome", "churn", "churned", "survived", "diagnosis")
_POSITIVE_LABELS = {"bad", "fraud", "spam", "churn", "churned", "default", "fail", "failed", "malignant"}
_MAX_TARGET_MAGNITUDE = 1e150  # squared errors must stay finite in float64
_MAX_LISTED_LABEL_COUNT = 3  # in the name of an event's negative class
# A regression target is stratified if few rows differ from its median. These bounds on their number are judgements.
_MIN_NON_MEDIAN_PER_FOLD, _MAX_NON_MEDIAN_PER_FOLD = 2, 20
_MAX_NON_MEDIAN_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class Target:
    """An encoded target. In binary classification, the positive class is last and has code 1."""

    task: Task
    classes: tuple[str, ...]
    y: Array
    strata: Array | None  # as y, but the same whichever class is called positive
    positive_index: int = 1  # the class that a threshold flags: unless chosen, the rarest


def encode_new_targets(
    values: pd.Series, classes: tuple[str, ...], settings: Settings, table: Table
) -> tuple[Array, Array]:
    """Encode the target `values` of test rows or new rows, as the audit of `table` with `classes` does.

    Return a mask of the rows with a valid target, and the class codes or numeric targets of only those rows.
    """
    is_valid = values.notna().to_numpy()
    if not classes:
        is_valid = np.isfinite(values.to_numpy(float, na_value=np.nan))
        return is_valid, values[is_valid].to_numpy(float)
    if settings.has_event_definition:
        is_valid = is_valid & ~_is_unseen_event_label(values, settings, table)
        return is_valid, _match_event(values[is_valid], settings).astype(np.int64)
    label_indices, labels = factorize_labels(values)
    codes = np.append(pd.Index(classes).get_indexer(labels), -1)[label_indices].astype(np.int64)
    return codes >= 0, codes[codes >= 0]


def _is_unseen_event_label(values: pd.Series, settings: Settings, table: Table) -> Array:
    """Return a mask of the `values` that neither occur in the first file nor match `event`, so have no known class.

    The mask is all False for a quantity, since a range or a threshold classifies any number.
    """
    is_quantity = values.dtype != "category" and any(RANGE_SEPARATOR in selector for selector in settings.event)
    if not settings.event or is_quantity or table.get_column(settings.target).distinct > limits.CLASS_COUNT.value:
        return np.zeros(len(values), bool)
    seen_values = table.frame[settings.target][: table.primary_row_count].unique().tolist()
    return np.asarray(~values.astype(object).isin(seen_values) & ~match_selectors(values, settings.event))


def list_unknown_labels(values: pd.Series, is_known: Array) -> tuple[str, ...]:
    """Return the distinct labels of the rows where `is_known` is False, most frequent first."""
    return tuple(map(format_value, values[~is_known].dropna().astype(object).value_counts().index))


def propose_target(columns: tuple[Column, ...]) -> str:
    """Return the likeliest target: the last usable column with a name such as "label", or else the last usable one."""
    usable = [
        column.name
        for column in columns
        if column.distinct > 1 and column.kind in (ColumnKind.NUMBER, ColumnKind.CATEGORY)
    ]
    conventionally_named = [name for name in usable if name.lower() in _TARGET_NAMES]
    return (conventionally_named or usable or [columns[-1].name])[-1]


def factorize_labels(values: pd.Series) -> tuple[Array, list[str]]:
    """Return each row's code (-1 if missing), and the sorted distinct values as strings."""
    codes, levels = pd.factorize(values, sort=True)
    # Adding 0.0 turns -0.0 into 0.0.
    return codes, [format_exact_number(level + 0.0) if isinstance(level, float) else str(level) for level in levels]


def encode_target(values: pd.Series, column: Column, settings: Settings) -> Target:
    """Encode the non-missing target `values` as an event, classes or numbers. Raise InputError if they are unusable."""
    name = quote_name(column.name)
    if values.empty:
        raise InputError(f"The target {name} has no values. Pick another column.")
    if values.nunique() == 1:
        raise InputError(
            f"The target {name} has only one class or value, {quote_name(factorize_labels(values)[1][0])}, "
            "so there is nothing to predict. Pick another column, or add rows with other outcomes."
        )
    if settings.has_event_definition:
        return _encode_event_target(values, column, settings)
    if column.kind == ColumnKind.DATE:
        raise InputError(f"The target {name} holds dates. Predict a number made from it, such as days until the date.")
    if (settings.task or propose_task(values, column)) == "classification":
        return _encode_class_target(values, name, settings.positive)
    if column.kind != ColumnKind.NUMBER:
        raise InputError(
            f"Regression needs numbers, but the target {name} holds labels. Choose classification as the task (--task)."
        )
    y = values.to_numpy(float)
    if not (np.abs(y) < _MAX_TARGET_MAGNITUDE).all():
        raise InputError(
            f"The target {name} holds infinite values. Remove them, or read them as missing (--missing).", "missing"
        )
    # A mostly constant target is stratified. Otherwise some fold could contain only the median value.
    is_non_median = (y != np.median(y)).astype(np.int64)
    max_count = min(_MAX_NON_MEDIAN_PER_FOLD * settings.folds, _MAX_NON_MEDIAN_FRACTION * len(y))
    is_stratified = _MIN_NON_MEDIAN_PER_FOLD * settings.folds <= is_non_median.sum() < max_count
    return Target(Regression(), (), y, is_non_median if is_stratified else None)


def _match_event(values: pd.Series, settings: Settings) -> Array:
    """Return a mask of the `values` that match `event`, or are above `event_above` or below `event_below`."""
    if settings.event:
        return match_selectors(values, settings.event)
    return np.asarray(values > settings.event_above if settings.event_below is None else values < settings.event_below)


def _encode_event_target(values: pd.Series, column: Column, settings: Settings) -> Target:
    """Encode a binary target that is 1 where the event in `settings` occurs, and name both classes."""
    if not settings.event and column.kind != ColumnKind.NUMBER:
        cutoff_name = "event_above" if settings.event_below is None else "event_below"
        raise InputError(
            f"A cut-off needs numbers, but the target {quote_name(column.name)} holds none. "
            f"Remove {cutoff_name}={format_exact_number(getattr(settings, cutoff_name))}, "
            "and select labels instead (--event).",
            "event",
        )
    is_event = _match_event(values, settings)
    if settings.event:
        negative_labels, event_labels = (factorize_labels(values[mask])[1] for mask in (~is_event, is_event))
        positive_labels = event_labels if event_labels and column.kind == ColumnKind.CATEGORY else settings.event
        positive_name = format_list(positive_labels, conjunction="or")
        has_few_labels = len(negative_labels) <= _MAX_LISTED_LABEL_COUNT
        negative_name = format_list(negative_labels, conjunction="or") if has_few_labels else "any other"
        classes = negative_name, positive_name
    elif settings.event_below is None:
        cutoff = format_exact_number(settings.event_above or 0)
        classes = f"{cutoff} or less", f"above {cutoff}"
    else:
        cutoff = format_exact_number(settings.event_below)
        classes = f"{cutoff} or more", f"below {cutoff}"
    if is_event.all() or not is_event.any():
        subset = "every row" if is_event.any() else "no row"
        raise InputError(
            f"{quote_name(column.name)} is {quote_name(classes[1])} in {subset}, so there is nothing to predict. "
            "Define an event that only some rows have (--event, --event-above or --event-below).",
            "event",
        )
    y = is_event.astype(np.int64)
    return Target(Classification(2), classes, y, y if 2 * y.sum() <= len(y) else 1 - y)


def _encode_class_target(values: pd.Series, quoted_name: str, positive_label: str | None) -> Target:
    """Encode each distinct value as a class. The positive class is `positive_label`, by default the rarest."""
    class_count = values.nunique()
    limits.CLASS_COUNT.validate_amount(class_count, f"The target {quoted_name}, with {class_count:,} classes,")
    codes, labels = factorize_labels(values)
    counts = np.bincount(codes)
    if len(labels) > 2:
        positive_index = int(counts.argmin()) if positive_label is None else find_class_index(labels, positive_label)
        return Target(Classification(len(labels)), tuple(labels), codes, codes, positive_index)
    if np.ptp(counts) <= 1:  # a stratified sample of two equal classes can differ by one row
        default_index = min((1, 0), key=lambda code: labels[code].lower() not in _POSITIVE_LABELS)
    else:
        default_index = int(counts.argmin())
    positive_index = default_index if positive_label is None else find_class_index(labels, positive_label)
    y, strata = ((codes == code).astype(np.int64) for code in (positive_index, default_index))
    return Target(Classification(2), (labels[1 - positive_index], labels[positive_index]), y, strata)


def find_class_index(labels: list[str] | tuple[str, ...], label: str) -> int:
    """Return the index of `label` in `labels`, or raise InputError.

    Try an exact match, then one that ignores case, padding and a ".0" suffix, and then boolean synonyms.
    """
    for normalize in (str, lambda text: text.strip().lower().removesuffix(".0")):
        if normalize(label) in (normalized := [normalize(text) for text in labels]):
            return normalized.index(normalize(label))
    keys = [get_label_key(text) for text in labels]
    if sorted(keys) == ["0", "1"] and get_label_key(label) in keys:  # yes for 1, as another program writes it
        return keys.index(get_label_key(label))
    raise InputError(
        f"The target has no class {quote_name(label)}. Its classes are {format_names(labels, 12)}. Use one of those."
    )
