"""Validate a table and its settings. Each error names its cause and its fix."""

import numpy as np

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import Settings
from diagnostics.data.column_roles import EXCLUSION_REASON_LABELS, ExclusionReason
from diagnostics.data.row_selection import validate_selector_labels
from diagnostics.data.splits import Fold
from diagnostics.data.target import Target
from diagnostics.errors import InputError
from diagnostics.formatting import format_count, format_names, quote_name
from diagnostics.metrics import Array
from diagnostics.reading.table import Table

MIN_ROW_COUNT = 20  # a judgement: the smallest table that is audited
_RARE_CLASS_ROWS_PER_FOLD = 1.5  # a judgement: a class needs more than one row per fold, to fill the test set too


def validate_columns(table: Table, settings: Settings) -> None:
    """Raise InputError if `settings` name an unknown column or label, or give a column a role that it cannot have."""
    for name in settings.referenced_columns:
        table.get_column(name)
    validate_selector_labels(table.frame[settings.target], settings.event, "event")
    for name, selector in settings.drop_rows:
        validate_selector_labels(table.frame[name], [selector], "drop_rows")
    if len(table.columns) == 1:
        raise InputError(describe_no_usable_features({}), "separator")
    if conflicting := [name for name in settings.exclude if name in settings.keep]:
        raise InputError(
            f"{format_names(conflicting)} cannot be both excluded and kept. Choose one (--exclude or --keep)."
        )
    if settings.time and table.get_column(settings.time).kind not in (ColumnKind.DATE, ColumnKind.NUMBER):
        raise InputError(
            f"The time column {quote_name(settings.time)} holds neither dates nor numbers, so it cannot order the "
            "rows. Pick another, or set its kind (--kind).",
            "kinds",
        )


def describe_no_usable_features(excluded_columns: dict[str, ExclusionReason]) -> str:
    """Return the error message for a table with no features, with the reasons for its `excluded_columns`."""
    if not excluded_columns:
        return (
            "The table has only the target column, so there is nothing to learn from. "
            "Add columns, or choose the file's separator (--separator)."
        )
    return (
        f"No usable column is left, so there is nothing to learn from: {format_exclusion_reasons(excluded_columns)}. "
        "Put a column back (--keep) or add one."
    )


def build_no_features_error(excluded_columns: dict[str, ExclusionReason]) -> InputError:
    """Return the error for a table with no features. If it has scores, the remedy is to audit those."""
    score_names = [name for name, reason in excluded_columns.items() if reason == ExclusionReason.MODEL_OUTPUT]
    if not score_names:
        return InputError(describe_no_usable_features(excluded_columns))
    return InputError(
        f"The only usable columns, {format_names(score_names)}, look like a model's output. Name the scores to audit "
        "(--model-scores) and any to compare with them (--challenger-scores), or put them back as features (--keep).",
        "model_scores",
        ("Audit these scores", {"model_scores": score_names}),
    )


def format_exclusion_reasons(excluded_columns: dict[str, ExclusionReason]) -> str:
    """Format the column names grouped by reason, as in "“a” and “b” (identifier); “c” (constant)"."""
    names_by_reason: dict[ExclusionReason, list[str]] = {}
    for name, reason in excluded_columns.items():
        names_by_reason.setdefault(reason, []).append(name)
    return "; ".join(
        f"{format_names(names)} ({EXCLUSION_REASON_LABELS[reason]})" for reason, names in names_by_reason.items()
    )


def validate_sample_size(target: Target, settings: Settings) -> None:
    """Raise InputError if there are too few rows, in total or in a class, for the folds and the test set."""
    min_row_count = max(MIN_ROW_COUNT, int(np.ceil(2 * (settings.folds + 1) / (1 - settings.test_size))))
    if len(target.y) < min_row_count:
        raise InputError(
            f"Too few rows: {len(target.y)} have a target, and {settings.folds} folds with a test set need "
            f"at least {min_row_count}. {'Raise the sample of rows' if settings.sample_rows else 'Add rows'}.",
            "folds",
        )
    if not settings.time:  # a time split selects the test set without using the classes
        validate_class_sizes(target, settings)


def validate_training_classes(target: Target, train_indices: Array) -> None:
    """Raise InputError if all training rows have the same class."""
    if target.classes and np.ptp(target.y[train_indices]) == 0:
        label = target.classes[target.y[train_indices[0]]]
        raise InputError(
            f"Every row that is not of the class {quote_name(label)} falls in the test set, so no model could learn "
            "it. Use another group or time column (--group or --time)."
        )


def validate_class_sizes(target: Target, settings: Settings, scope_suffix: str = "") -> None:
    """Raise InputError if a class has fewer rows than there are folds. Suggest dropping rare classes if two remain.

    `scope_suffix` follows the row count in the message, as in " outside the test set".
    """
    if not target.classes or (counts := np.bincount(target.y)).min() >= settings.folds:
        return
    min_row_count = settings.folds * _RARE_CLASS_ROWS_PER_FOLD
    rare_labels = [label for label, count in zip(target.classes, counts, strict=True) if count < min_row_count]
    remedy = None
    if len(target.classes) - len(rare_labels) >= 2:
        drop_rows = [*settings.drop_rows, *((settings.target, label) for label in rare_labels)]
        remedy_label = f"Leave out the {format_count(len(rare_labels), 'rare class', 'rare classes')}"
        remedy = remedy_label, {"drop_rows": drop_rows}
    rarest_label = target.classes[counts.argmin()]
    raise InputError(
        f"The class {quote_name(rarest_label)} has {format_count(int(counts.min()), 'row')}{scope_suffix}, "
        f"fewer than the {settings.folds} folds. Merge labels into one event (--event), leave its rows out "
        "(--drop-rows), or use fewer folds. "
        "If the target is a quantity, set a cut-off (--event-above) or choose regression.",
        "event",
        remedy,
    )


def validate_test_file_columns(table: Table, required_columns: list[str]) -> None:
    """Raise InputError if the table has a test file that lacks any of `required_columns`."""
    if table.test_file and (missing := [name for name in table.test_file.missing_columns if name in required_columns]):
        raise InputError(
            f"The test file {quote_name(table.test_file.name)} lacks {format_names(missing, 30)}. "
            "Add the missing columns, or exclude them from the audit (--exclude).",
            "test_column",
        )


def describe_invalid_folds(y: Array, folds: tuple[Fold, ...]) -> str | None:
    """Return an error message if there are too few folds, or one is too small or has a constant `y`; otherwise None."""
    if len(folds) < 2:
        return (
            "The classes follow each other in time, so too few periods hold two of them to train and to score. "
            "Clear the time column, and split into blocks of rows (--split blocks)."
        )
    for fold in folds:
        if min(map(len, fold)) < 2:
            return (
                "Too few separate groups to fill every fold: a group stays on one side of each split, in time too. "
                "Use fewer folds, or another group or time column."
            )
        if any(np.ptp(y[indices]) == 0 for indices in fold):
            return (
                "A fold holds only one class or value of the target, so it cannot be scored. "
                "Use fewer folds, more rows of the rare outcome, or another group or time column if one is set."
            )
    return None


def validate_inferred_formats(table: Table, used_columns: list[str | None]) -> None:
    """Raise InputError if one of `used_columns` has an ambiguous date order or decimal mark that affects its values."""
    for column in table.columns:
        if column.ambiguity_note and column.is_ambiguity_significant and column.name in used_columns:
            raise InputError(column.ambiguity_note, column.ambiguity_option)
