"""Notes that tell the user how a Plan treated the table's rows and columns."""

import numpy as np
import pandas as pd

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import Settings
from diagnostics.data.calendar_parts import CalendarPart, get_part_label
from diagnostics.data.plan import Plan
from diagnostics.data.row_selection import build_user_test_mask, match_selectors, resolve_test_values
from diagnostics.data.score_columns import ScoreColumns
from diagnostics.data.sentinels import mask_sentinels
from diagnostics.data.splits import SplitKind
from diagnostics.data.task_proposal import is_task_ambiguous
from diagnostics.data.unscored import is_unscored
from diagnostics.data.validation import format_exclusion_reasons
from diagnostics.data.weights import get_weighting_columns
from diagnostics.formatting import (
    format_count,
    format_exact_number,
    format_list,
    format_names,
    format_percent,
    quote_name,
)
from diagnostics.metrics import METRICS, Array
from diagnostics.reading.table import Table, list_column_notes

_NO_CHALLENGER_SCORE = "that a challenger has not scored"


def list_plan_notes(table: Table, plan: Plan, settings: Settings) -> tuple[str, ...]:
    """Return all notes on parsing, the model, the task, the excluded rows and columns, and the splits."""
    used_columns = [table.get_column(name) for name in (*plan.feature_names, settings.target)]
    return (
        *table.reading.notes,
        *(f"In the test file: {note}" for note in (table.test_file.notes if table.test_file else ())),
        *_list_model_notes(plan, settings),
        *(source.describe_interpretation(plan.classes, is_challenger=True) for source in plan.challengers.values()),
        *list_task_notes(table, plan, settings),
        *_list_weighting_notes(plan, settings),
        *_list_sentinel_notes(table, settings),
        *_list_excluded_row_notes(table, plan, settings),
        *(note for column in used_columns for note in list_column_notes(column)),
        *_list_feature_notes(plan, settings),
        *_list_split_notes(table, plan, settings),
    )


def _list_model_notes(plan: Plan, settings: Settings) -> list[str]:
    """Return notes on how the user's estimator is refitted, or how the score columns are interpreted."""
    metadata = plan.estimator
    if not metadata:
        return [plan.score_columns.describe_interpretation(plan.classes)] if plan.score_columns else []
    used_columns = metadata.list_used_columns(settings)
    notes = [f"Your model, {metadata.name}, is refitted on the folds from {format_count(len(used_columns), 'column')}."]
    if metadata.has_positional_inputs:
        input_names = format_names(metadata.columns, 30)
        notes.append(f"It has no column names, so it is assumed to take {input_names} in that order.")
    if masked_columns := metadata.list_masked_columns(settings):
        masked_names = format_names(masked_columns)
        notes.append(f"It cannot run without {masked_names}, so leaving that out holds it at one value in every refit.")
    if reasons := {name: plan.excluded_columns[name] for name in used_columns if name in plan.excluded_columns}:
        notes.append(f"It gets {format_exclusion_reasons(reasons)}; the built-in models do not.")
    if metadata.can_score_new_rows(settings):
        notes.append(
            "The fitted model itself scores a test file and new rows. Every score on the first table is a refit's."
        )
    return notes


def list_task_notes(table: Table, plan: Plan, settings: Settings) -> list[str]:
    """Return a note if the task was inferred from a target that could be either class codes or a quantity."""
    values = table.frame[settings.target].iloc[plan.train_indices]
    if (
        settings.task
        or settings.exposure
        or settings.has_event_definition
        or plan.estimator
        or not is_task_ambiguous(values, table.get_column(settings.target))
    ):
        return []
    interpretation, alternative = ("classes", "a quantity") if plan.classes else ("a quantity", "codes for classes")
    alternative_task = "regression" if plan.classes else "classification"
    return [
        f"The {values.nunique()} whole numbers in {quote_name(settings.target)} are read as {interpretation}. "
        f"If they are {alternative}, set the task to {alternative_task}."
    ]


def _list_weighting_notes(plan: Plan, settings: Settings) -> list[str]:
    """Return notes on the weights, the exposure and the defaults that a deviance sets."""
    notes = []
    if settings.weight:
        notes.append(f"Every fit and score is weighted by {quote_name(settings.weight)}.")
    if settings.exposure:
        target, exposure = quote_name(settings.target), quote_name(settings.exposure)
        notes.append(f"The models predict {target} per unit of {exposure}, and each row counts by its {exposure}.")
    if plan.deviance_power:
        label = METRICS[plan.task.default_metric].label
        notes.append(
            f"The target is judged by {label}, which is also the loss of boosting and the linear model. By default "
            f"the built-in trees' leaves hold at least {format_count(plan.default_leaf_size, 'row')}, so that few "
            "predict 0 (--metric r2 undoes both)."
        )
    return notes


def _list_sentinel_notes(table: Table, settings: Settings) -> list[str]:
    """Return one note for each sentinel value, naming its columns, and one for the columns that cannot have any."""
    columns_by_code: dict[float, list[str]] = {}
    ignored_names = [name for name, _ in settings.sentinels if table.get_column(name).kind != ColumnKind.NUMBER]
    for name, code in settings.sentinels:
        if name not in ignored_names:
            columns_by_code.setdefault(code, []).append(name)
    notes = [
        f"{format_exact_number(code)} counts as missing in {format_names(columns)}."
        for code, columns in columns_by_code.items()
    ]
    if ignored_names:
        names = format_names(dict.fromkeys(ignored_names))
        notes.append(f"A code for missing applies only to numbers, so it has no effect on {names} (--missing).")
    return notes


def _find_excluded_rows(table: Table, plan: Plan, settings: Settings) -> dict[str, Array]:
    """Return a mask of the table's rows for each reason that excludes rows."""
    frame = mask_sentinels(table.frame, settings)
    masks_by_reason = {
        f"where {quote_name(name)} is {quote_name(selector)}": match_selectors(frame[name], [selector])
        for name, selector in settings.drop_rows
    }
    columns_by_role = {"target": (settings.target,), "time": (settings.time,), "score": settings.score_column_names}
    for role, columns in columns_by_role.items():
        masks_by_reason[f"with no {role}"] = frame[list(filter(None, columns))].isna().any(axis=1).to_numpy()
    for role, name in get_weighting_columns(settings).items():
        masks_by_reason[f"whose {role} is 0"] = (frame[name] == 0).to_numpy()
    if plan.score_columns and plan.score_columns.unscored_values:
        reason = _describe_unscored_values(plan.score_columns)
        masks_by_reason[reason] = is_unscored(frame, settings.model_scores, plan.score_columns.unscored_values)
    if plan.challengers:
        masks_by_reason[_NO_CHALLENGER_SCORE] = _find_rows_without_challenger_score(frame, plan)
    return masks_by_reason


def count_splittable_rows(table: Table, plan: Plan, settings: Settings) -> int:
    """Return the number of usable rows that a sample or a split draws from."""
    is_usable = ~np.any(list(_find_excluded_rows(table, plan, settings).values()), axis=0)
    return _count_usable_rows(table, plan, settings, is_usable)[0]


def _count_usable_rows(table: Table, plan: Plan, settings: Settings, is_usable: Array) -> tuple[int, int]:
    """Return how many rows in the mask `is_usable` can be sampled or split, and how many are the user's test rows."""
    is_test = build_user_test_mask(table, settings)
    user_test_count = 0 if is_test is None else int((is_usable & is_test).sum())
    return int(is_usable.sum()) - plan.near_duplicate_count - user_test_count, user_test_count


def _list_excluded_row_notes(table: Table, plan: Plan, settings: Settings) -> list[str]:
    """Return a note with a row count for each reason that excludes rows. A row counts under its first reason."""
    notes, is_usable = [], pd.Series(True, table.frame.index)
    for reason, is_excluded in _find_excluded_rows(table, plan, settings).items():
        if excluded_count := int((is_usable & is_excluded).sum()):
            notes.append(f"Left out {format_count(excluded_count, 'row')} {reason}.")
            is_usable &= ~is_excluded
    if plan.near_duplicate_count:
        notes.append(f"Left out {format_count(plan.near_duplicate_count, 'near-duplicate')} of other rows.")

    splittable_count, user_test_count = _count_usable_rows(table, plan, settings, is_usable.to_numpy())
    if settings.sample_rows and settings.sample_rows < splittable_count:
        notes.append(f"This audit uses a random sample of {settings.sample_rows:,} of the {splittable_count:,} rows.")
        splittable_count = settings.sample_rows
    if plan.unscorable_test_row_count:
        notes.append(describe_unscorable_rows(plan, settings))
    accounted_count = len(plan.train_indices) + len(plan.test_indices) + plan.unscorable_test_row_count
    if overlap_count := splittable_count + user_test_count - accounted_count:
        notes.append(
            f"Left out {format_count(overlap_count, 'test row')} whose group or duplicate is among the training rows."
        )
    return notes


def _describe_unscored_values(score_columns: ScoreColumns) -> str:
    """Return a relative clause that describes the rows whose score is a "not scored" code."""
    codes = format_list(map(quote_name, score_columns.unscored_values), conjunction="or")
    return f"whose score is {codes}, read as not scored (--not-missing keeps it)"


def list_unscored_warnings(table: Table, plan: Plan, settings: Settings) -> list[str]:
    """Return warnings with the fraction of rows excluded for a "not scored" code, or for a challenger's gaps."""
    masks_by_reason = {_NO_CHALLENGER_SCORE: _find_rows_without_challenger_score(table.frame, plan)}
    if (source := plan.score_columns) and source.unscored_values:
        mask = is_unscored(table.frame, settings.model_scores, source.unscored_values)
        masks_by_reason[_describe_unscored_values(source)] = mask
    return [
        f"These results leave out the {format_percent(mask.mean())} of rows {reason}."
        for reason, mask in masks_by_reason.items()
        if mask.any()
    ]


def _find_rows_without_challenger_score(frame: pd.DataFrame, plan: Plan) -> Array:
    """Return a mask of the rows for which some challenger has a missing value or a "not scored" code."""
    mask = np.zeros(len(frame), bool)
    for source in plan.challengers.values():
        mask |= frame[list(source.columns)].isna().any(axis=1).to_numpy()
        mask |= is_unscored(frame, source.columns, source.unscored_values)
    return mask


def describe_unscorable_rows(plan: Plan, settings: Settings) -> str:
    """Return the note on test rows that were excluded because no training row has their class."""
    row_count_text = format_count(plan.unscorable_test_row_count, "test row")
    labels = f": {format_names(plan.unscorable_labels)}" if plan.unscorable_labels else ""
    advice = " If that is the event, add it (--event)." if settings.event else ""
    return f"Left out {row_count_text} of a class that no training row has{labels}.{advice}"


def _list_feature_notes(plan: Plan, settings: Settings) -> list[str]:
    """Return notes on the excluded columns and on the features that are not encoded by their value or code."""
    estimator_columns = plan.estimator.list_used_columns(settings) if plan.estimator else []
    excluded_columns = {name: reason for name, reason in plan.excluded_columns.items() if name not in estimator_columns}
    notes = [f"Columns left out: {format_exclusion_reasons(excluded_columns)}."] if excluded_columns else []
    if rank_encoded := [feature.name for feature in plan.features if feature.rank_values is not None]:
        notes.append(
            f"The models see {format_names(rank_encoded)} by rank, because 32-bit numbers would lose their values."
        )
    for feature in plan.features:
        if feature.calendar_parts:
            part_labels = format_list(map(get_part_label, feature.calendar_parts), len(CalendarPart))
            notes.append(
                f"The built-in models see {quote_name(feature.name)} as a point in time, and by its {part_labels}."
            )
    if target_encoded := [feature.name for feature in plan.features if feature.is_target_encoded]:
        notes.append(
            f"The built-in tree models see each label of {format_names(target_encoded)} "
            "as the mean target of other training rows with that label (target encoding)."
        )
    return notes


def _list_split_notes(table: Table, plan: Plan, settings: Settings) -> list[str]:
    """Return notes on how the test set and the folds were formed."""
    notes = []
    if table.test_file:
        notes.append(f"The test set is the file {quote_name(table.test_file.name)}, and the whole first table trains.")
    elif settings.test_column:
        test_values = format_list(map(quote_name, resolve_test_values(table, settings)), conjunction="or")
        notes.append(f"The test set is the rows where {quote_name(settings.test_column)} is {test_values}.")
    is_test_set_drawn = not notes
    if plan.split == SplitKind.DUPLICATES:
        notes.append("Some rows are duplicates of each other; each set of duplicates stays on one side of every split.")
    if settings.group:
        stem_clause = ""
        if settings.group_stem:
            stem_clause = f", less the last {format_count(settings.group_stem, 'part')} of its label,"
        notes.append(f"Each group in {quote_name(settings.group)}{stem_clause} stays on one side of every split.")
    if plan.split == SplitKind.BLOCKS:
        class_clause = ", class by class" if plan.classes else ""
        block_clause = ", and the test set is the last block" if is_test_set_drawn else ""
        notes.append(f"Each fold is a block of neighbouring rows{class_clause}{block_clause}.")
    if settings.time:
        time_clause = "the test set is the latest rows, and " if is_test_set_drawn else ""
        notes.append(
            f"Splits run forward along {quote_name(settings.time)}: {time_clause}the first block is never scored."
        )
    if len(plan.folds) < settings.folds:
        notes.append(f"Periods with only one class are joined to the next, which leaves {len(plan.folds)} folds.")
    if missing_test_note := describe_missing_test_set(plan, settings):
        notes.append(missing_test_note)
    return notes


def describe_missing_test_set(plan: Plan, settings: Settings) -> str | None:
    """Return why the test set is empty. Return None if it has rows, or if none was requested."""
    is_user_supplied = plan.test_file_digest or settings.test_column
    if len(plan.test_indices) or not (settings.test_size or is_user_supplied):
        return None
    if not is_user_supplied:
        return (
            f"There is no test set: {format_percent(settings.test_size)} of the rows cannot be set aside without "
            "parting a group or a set of duplicates. Raise the test share, or use smaller groups."
        )
    if plan.unscorable_test_row_count:
        class_names = format_list(map(quote_name, plan.classes), 6, "or")
        return f"There is no test set left: none of its outcomes is {class_names}. Write them that way."
    if plan.overlap_row_count or plan.group_overlap_row_count:
        cause = "all its rows, or their groups, are among the training rows"
    else:
        cause = "none of its rows has an outcome that can be scored"
    return f"There is no test set left: {cause}. Bring other rows."
