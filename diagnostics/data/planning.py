"""Build a Plan: hold out the test set first, and then decide everything else from the training rows alone."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import Settings
from diagnostics.data import validation
from diagnostics.data.challengers import infer_challengers
from diagnostics.data.column_roles import ExclusionReason, find_unusable_columns, is_timestamp, list_identifier_columns
from diagnostics.data.deviance import select_deviance_power
from diagnostics.data.duplicates import assign_duplicate_ids, factorize_rows, has_duplicate_rows
from diagnostics.data.encoding import Feature, fit_feature
from diagnostics.data.estimator_metadata import EstimatorMetadata
from diagnostics.data.model_features import add_derived_features
from diagnostics.data.near_duplicates import find_near_duplicates
from diagnostics.data.overlap import find_overlapping_rows
from diagnostics.data.plan import Plan
from diagnostics.data.row_selection import build_dropped_row_mask, build_user_test_mask
from diagnostics.data.score_columns import infer_score_columns, validate_test_score_scale
from diagnostics.data.score_proposal import list_output_like_columns
from diagnostics.data.sentinels import mask_sentinels
from diagnostics.data.splits import Fold, SplitKind, Splitter, assign_group_ids, extract_label_stems, merge_groupings
from diagnostics.data.target import Target, encode_new_targets, encode_target, list_unknown_labels
from diagnostics.data.target_scale import TargetScale
from diagnostics.data.unscored import find_unscored_values, is_unscored
from diagnostics.data.weights import (
    convert_to_rates,
    drop_weightless_rows,
    get_weighting_columns,
    validate_weighting_kinds,
)
from diagnostics.errors import InputError
from diagnostics.formatting import format_names, format_setting_value, quote_name
from diagnostics.metrics import Array
from diagnostics.reading.columns import Column
from diagnostics.reading.table import Table


@dataclass(frozen=True, eq=False)
class _TrainTestSplit:
    """The training and test rows, and what was determined while splitting them. Plan documents the fields."""

    train: pd.DataFrame
    unusable_columns: dict[str, ExclusionReason]
    group_ids: Array | None  # one per training row, as is duplicate_ids
    duplicate_ids: Array | None
    test: pd.DataFrame
    test_group_ids: Array
    overlap_row_count: int = 0
    group_overlap_row_count: int = 0


def build_plan(table: Table, settings: Settings, estimator: EstimatorMetadata | None = None) -> Plan:
    """Validate `settings` against `table`, and decide the test set, classes, features and folds."""
    validation.validate_columns(table, settings)
    validate_weighting_kinds(table, settings)
    weighting_columns = get_weighting_columns(settings).values()
    validation.validate_test_file_columns(table, [*_list_required_columns(settings), *weighting_columns])
    if settings.exposure:
        settings = replace(settings, task="regression")
    if estimator and not (settings.task or settings.has_event_definition):
        settings = replace(settings, task=estimator.task)
    frame = _select_complete_rows(table, table.frame, settings)
    is_test = build_user_test_mask(table, settings)
    user_test = None
    if is_test is not None:
        frame, user_test = frame[~is_test[frame.index]], frame[is_test[frame.index]]
        settings = replace(settings, test_size=0)
    deduplicated = _drop_near_duplicates(table, frame, settings)
    split = _split_train_test(table, _sample_rows(deduplicated, settings), settings)
    if user_test is not None:
        split = _attach_user_test_set(table, split, user_test, settings)
    plan = _build_plan_from_split(table, settings, split, estimator)
    test_file_digest = table.test_file.sha256 if table.test_file else ""
    return replace(plan, near_duplicate_count=len(frame) - len(deduplicated), test_file_digest=test_file_digest)


def build_plan_on_train_rows(plan: Plan, table: Table, settings: Settings, positions: Array | None = None) -> Plan:
    """Build a plan for other `settings` from the training rows of `plan` alone, so its test rows stay held out.

    `positions` are indices into `plan.train_indices` that select a subset. None selects all training rows.
    """
    was_ordered = plan.split in (SplitKind.TIME, SplitKind.BLOCKS)
    is_newly_ordered = not was_ordered and (settings.time or settings.split == "blocks")
    is_test_set_drawn = not (table.test_file or settings.test_column)
    # A newly ordered split holds out its own test set, because the last rows can differ greatly from the rest.
    test_size = settings.test_size if is_newly_ordered and is_test_set_drawn else 0
    settings = replace(settings, task=plan.task.name, positive=plan.positive_label, test_size=test_size)
    train_indices = plan.train_indices if positions is None else plan.train_indices[positions]
    # Near-duplicates are sought in the whole table, as they are when the same settings are applied to the audit.
    candidates = table.frame if settings.drop_near_copies else table.frame.iloc[train_indices]
    usable = _drop_near_duplicates(table, _select_complete_rows(table, candidates, settings), settings)
    train = usable.loc[train_indices[np.isin(train_indices, usable.index)]]
    new_plan = _build_plan_from_split(table, settings, _split_train_test(table, train, settings), plan.estimator)
    return replace(new_plan, deviance_power=plan.deviance_power)  # the two plans' scores are compared


def find_excluded_columns(table: Table, settings: Settings) -> dict[str, ExclusionReason]:
    """Return the excluded columns, determined from all rows of the first file. Use this when there is no Plan."""
    unusable_columns = _find_unusable_features(table, table.frame.iloc[: table.primary_row_count], settings)
    return _collect_exclusion_reasons(table, unusable_columns, settings)


def _list_required_columns(settings: Settings) -> list[str]:
    """Return the columns in which every usable row needs a value: the target, the time and any scores."""
    return [name for name in (settings.target, settings.time, *settings.score_column_names) if name]


def _select_complete_rows(table: Table, frame: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """Mask sentinels, and drop the rows that match `drop_rows`, are unscored, lack a required value or weigh 0."""
    frame = mask_sentinels(frame, settings)
    if settings.drop_rows:
        frame = frame[~build_dropped_row_mask(frame, settings)]
        if frame.empty:
            raise InputError(
                f"drop_rows ({format_setting_value(settings.drop_rows)}) matches every row. "
                "Remove or narrow a selector (--drop-rows).",
                "drop_rows",
            )
    for columns in (settings.model_scores, *((name,) for name in settings.challenger_scores)):
        frame = frame[~is_unscored(frame, columns, find_unscored_values(table, settings.target, columns))]
    return drop_weightless_rows(frame.dropna(subset=_list_required_columns(settings)), settings)


def _drop_near_duplicates(table: Table, frame: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """Return `frame` without its near-duplicate rows if `drop_near_copies` is set, and otherwise unchanged."""
    if not settings.drop_near_copies:
        return frame
    is_classification = _encode_target_column(table, frame, settings).task.is_classification
    unusable_columns = _find_unusable_features(table, frame, settings)
    key_columns = list_duplicate_key_columns(table, frame, unusable_columns, settings)
    return frame[~find_near_duplicates(frame[key_columns], is_classification)]


def _sample_rows(frame: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """Return a random sample of `settings.sample_rows` rows in table order, or all rows if no sample is needed."""
    if settings.sample_rows and settings.sample_rows < len(frame):
        return frame.sample(settings.sample_rows, random_state=settings.seed).sort_index()
    return frame


def _encode_target_column(table: Table, frame: pd.DataFrame, settings: Settings) -> Target:
    return encode_target(frame[settings.target], table.get_column(settings.target), settings)


def _split_train_test(table: Table, frame: pd.DataFrame, settings: Settings) -> _TrainTestSplit:
    """Split `frame` into training and test rows.

    Duplicates are detected on the training rows of a first split. If there are any, the split is repeated so that
    each set of duplicates stays on one side, unless split="random".
    """
    target = _encode_target_column(table, frame, settings)
    validation.validate_sample_size(target, settings)
    groups = None
    if settings.group:
        groups = assign_group_ids(extract_label_stems(frame[settings.group], settings.group_stem))
    splitter = build_splitter(frame, settings, target.strata, merge_groupings(groups))
    train_indices, test_indices = splitter.split_train_test(settings.test_size)
    unusable_columns = _find_unusable_features(table, frame.iloc[train_indices], settings)
    key_frame = frame[list_duplicate_key_columns(table, frame.iloc[train_indices], unusable_columns, settings)]
    has_duplicates = has_duplicate_rows(key_frame.iloc[train_indices])
    duplicate_ids = assign_duplicate_ids(key_frame, target.task.is_classification) if has_duplicates else None
    if settings.split != "random" and duplicate_ids is not None:
        splitter = replace(splitter, group_ids=merge_groupings(duplicate_ids, groups))
        train_indices, test_indices = splitter.split_train_test(settings.test_size)
        unusable_columns = _find_unusable_features(table, frame.iloc[train_indices], settings)
    elif settings.split != "random":
        test_indices = _drop_duplicated_test_indices(key_frame, Fold(train_indices, test_indices))
    validation.validate_training_classes(target, train_indices)
    return _TrainTestSplit(
        train=frame.iloc[train_indices],
        unusable_columns=unusable_columns,
        group_ids=splitter.select_rows(train_indices).group_ids,
        duplicate_ids=None if duplicate_ids is None else duplicate_ids[train_indices],
        test=frame.iloc[test_indices],
        test_group_ids=test_indices if splitter.group_ids is None else splitter.group_ids[test_indices],
    )


def _attach_user_test_set(
    table: Table, split: _TrainTestSplit, test: pd.DataFrame, settings: Settings
) -> _TrainTestSplit:
    """Return `split` with the user-supplied `test` rows as its test set.

    Rows whose group occurs in training are dropped, and so are duplicates of training rows unless split="random".
    """
    missing_columns = table.test_file.missing_columns if table.test_file else ()
    key_columns = [
        name
        for name in list_duplicate_key_columns(table, split.train, split.unusable_columns, settings)
        if name not in missing_columns
    ]
    if len(key_columns) == 1:
        key_columns = [*settings.model_scores, settings.target]
    is_overlap = find_overlapping_rows(split.train, test, key_columns, list_identifier_columns(split.unusable_columns))
    test = test if settings.split == "random" else test[~is_overlap]
    group_ids, is_train_group = np.arange(len(test)), np.zeros(len(test), bool)
    if settings.group and len(test):
        train_groups = extract_label_stems(split.train[settings.group], settings.group_stem)
        test_groups = extract_label_stems(test[settings.group], settings.group_stem)
        group_ids = assign_group_ids(test_groups)
        is_train_group = test_groups.isin(train_groups.dropna()).to_numpy()
    return replace(
        split,
        test=test[~is_train_group],
        test_group_ids=group_ids[~is_train_group],
        overlap_row_count=int(is_overlap.sum()),
        group_overlap_row_count=int(is_train_group.sum()),
    )


def _drop_duplicated_test_indices(key_frame: pd.DataFrame, split: Fold) -> Array:
    """Return the test indices of `split`, without rows equal to a training row unless chance explains those matches."""
    row_codes = factorize_rows(key_frame)
    is_in_train = np.isin(row_codes[split.validation], row_codes[split.train])
    return split.validation[~is_in_train] if is_in_train.any() and has_duplicate_rows(key_frame) else split.validation


def build_splitter(frame: pd.DataFrame, settings: Settings, strata: Array | None, group_ids: Array | None) -> Splitter:
    """Create the Splitter for the rows of `frame`, ordered by time or by file position if `settings` specify that."""
    times = frame[settings.time].to_numpy() if settings.time else None
    file_row_indices = frame.index.to_numpy() if settings.split == "blocks" else None
    return Splitter(len(frame), settings.seed, strata, group_ids, times, file_row_indices)


def _build_plan_from_split(
    table: Table, settings: Settings, split: _TrainTestSplit, estimator: EstimatorMetadata | None
) -> Plan:
    """Encode the target, select and fit the features, and build the folds, all from the training rows of `split`."""
    train, target = split.train, _encode_target_column(table, split.train, settings)
    validation.validate_class_sizes(target, settings, " outside the test set" if len(split.test) else "")
    excluded_columns = _collect_exclusion_reasons(table, split.unusable_columns, settings)
    if estimator:
        _validate_estimator_compatibility(estimator, target, settings)
        excluded_columns = _restrict_to_estimator_inputs(table, excluded_columns, estimator, settings)
    feature_columns = [column for column in table.columns if column.name not in (*excluded_columns, settings.target)]
    if not (feature_columns or estimator or settings.model_scores):
        raise validation.build_no_features_error(excluded_columns)
    feature_names = [column.name for column in feature_columns]
    estimator_inputs = estimator.list_used_columns(settings) if estimator else []
    validation.validate_test_file_columns(table, [*feature_names, *estimator_inputs])
    validation.validate_inferred_formats(table, [*feature_names, settings.target, settings.time])

    folds = build_splitter(train, settings, target.strata, split.group_ids).build_folds(settings.folds)
    if message := validation.describe_invalid_folds(target.y, folds):
        if split.group_ids is not None and not settings.group:
            message += " Duplicate rows count as one group; the random split would separate them (--split random)."
        raise InputError(message, "folds")
    is_scorable, test_y = encode_new_targets(split.test[settings.target], target.classes, settings, table)
    score_columns = infer_score_columns(table, train, target, settings) if settings.model_scores else None
    if score_columns:
        validate_test_score_scale(score_columns, split.test)
    y = convert_to_rates(target.y, train, settings)
    return Plan(
        classes=target.classes,
        positive_index=target.positive_index,
        scale=TargetScale.create_for_trees(target.task, y),
        features=_fit_features(feature_columns, apply_model_clock(train, table, settings), settings),
        unusable_columns=split.unusable_columns,
        excluded_columns=excluded_columns,
        split=_get_split_kind(split, settings),
        train_indices=train.index.to_numpy(),
        y=y,
        folds=folds,
        strata=target.strata,
        split_group_ids=split.group_ids,
        duplicate_ids=split.duplicate_ids,
        test_indices=split.test.index.to_numpy()[is_scorable],
        test_y=convert_to_rates(test_y, split.test[is_scorable], settings),
        test_group_ids=split.test_group_ids[is_scorable],
        unscorable_test_row_count=int((~is_scorable).sum()),
        unscorable_labels=list_unknown_labels(split.test[settings.target], is_scorable),
        overlap_row_count=split.overlap_row_count,
        group_overlap_row_count=split.group_overlap_row_count,
        score_columns=score_columns,
        estimator=estimator,
        challengers=infer_challengers(table, train, split.test, target, settings),
        deviance_power=None if target.classes else select_deviance_power(target.y, settings),
    )


def _restrict_to_estimator_inputs(
    table: Table, excluded_columns: dict[str, ExclusionReason], estimator: EstimatorMetadata, settings: Settings
) -> dict[str, ExclusionReason]:
    """Return `excluded_columns` plus the columns that `estimator` does not use, less any scores that it does."""
    used_columns = (*estimator.list_used_columns(settings), settings.target)
    reasons = {name: ExclusionReason.UNUSED_BY_MODEL for name in table.column_names if name not in used_columns}
    reasons |= {
        name: reason
        for name, reason in excluded_columns.items()
        if not (reason == ExclusionReason.MODEL_OUTPUT and name in used_columns)
    }
    if settings.time and settings.time not in used_columns:
        reasons[settings.time] = ExclusionReason.TIME_COLUMN
    return {name: reasons[name] for name in table.column_names if name in reasons}


def apply_model_clock(rows: pd.DataFrame, table: Table, settings: Settings) -> pd.DataFrame:
    """Return `rows` of `table` with dates as the models see them. Calendar features need local time, not UTC."""
    return table.convert_to_local_time(rows) if settings.derives_features else rows


def _fit_features(columns: list[Column], train: pd.DataFrame, settings: Settings) -> tuple[Feature, ...]:
    """Fit the encoder of each of `columns` on the training rows."""

    def fit_column(column: Column) -> Feature:
        feature = fit_feature(column.name, column.kind, train[column.name])
        return add_derived_features(feature, column, train[column.name]) if settings.derives_features else feature

    return tuple(map(fit_column, columns))


def _validate_estimator_compatibility(estimator: EstimatorMetadata, target: Target, settings: Settings) -> None:
    """Raise InputError if score columns are also set, or `estimator` takes the target as input or has another task."""
    if settings.model_scores:
        raise InputError(
            f"An estimator is given, and model_scores is {format_names(settings.model_scores)}. Audit either an "
            "estimator or a column of scores, not both: remove one (--estimator or --model-scores).",
            "model_scores",
        )
    if settings.target in estimator.required_columns:
        raise InputError(
            f"Your model takes {quote_name(settings.target)} as an input, so that cannot be its target. "
            "Select the column that it predicts (--target)."
        )
    if estimator.task != target.task.name:
        raise InputError(
            f"Your model is made for {estimator.task}, but the task is {target.task.name}. "
            "Change the target or the task (--task)."
        )


def _get_split_kind(split: _TrainTestSplit, settings: Settings) -> SplitKind:
    if settings.time:
        return SplitKind.TIME
    if settings.group:
        return SplitKind.GROUP
    if settings.split == "blocks":
        return SplitKind.BLOCKS
    return SplitKind.SHUFFLED if split.group_ids is None else SplitKind.DUPLICATES


def _find_unusable_features(table: Table, frame: pd.DataFrame, settings: Settings) -> dict[str, ExclusionReason]:
    """Return the identifier, free-text and constant columns of `frame`, other than the target, with their reasons."""
    return find_unusable_columns(frame, [column for column in table.columns if column.name != settings.target])


def _collect_exclusion_reasons(
    table: Table, unusable_columns: dict[str, ExclusionReason], settings: Settings
) -> dict[str, ExclusionReason]:
    """Return the reason for each excluded column, in table order. `keep` restores any but a reserved column."""
    is_time_a_feature = (
        settings.time and settings.derives_features and table.get_column(settings.time).kind == ColumnKind.DATE
    )
    excluded_time = None if is_time_a_feature else settings.time
    split_columns = {ExclusionReason.GROUP_COLUMN: settings.group, ExclusionReason.TIME_COLUMN: excluded_time}
    split_reasons = {name: reason for reason, name in split_columns.items() if name}
    reasons = dict.fromkeys(list_output_like_columns(table), ExclusionReason.MODEL_OUTPUT)
    reasons |= dict.fromkeys(settings.exclude, ExclusionReason.USER_EXCLUDED) | unusable_columns | split_reasons
    reasons = {name: reason for name, reason in reasons.items() if name not in (*settings.keep, settings.target)}
    reasons |= {name: reason for reason, columns in _get_reserved_columns(settings).items() for name in columns if name}
    return {name: reasons[name] for name in table.column_names if name in reasons}


def _get_reserved_columns(settings: Settings) -> dict[ExclusionReason, tuple[str | None, ...]]:
    """Return, by reason, the columns that can never be features, even if they are in `keep`."""
    return {
        ExclusionReason.PROTECTED: settings.protected,
        ExclusionReason.MODEL_SCORES: settings.model_scores,
        ExclusionReason.CHALLENGER_SCORES: settings.challenger_scores,
        ExclusionReason.TEST_COLUMN: (settings.test_column,),
        ExclusionReason.WEIGHT_COLUMN: (settings.weight,),
        ExclusionReason.EXPOSURE_COLUMN: (settings.exposure,),
    }


def list_duplicate_key_columns(
    table: Table, frame: pd.DataFrame, unusable_columns: dict[str, ExclusionReason], settings: Settings
) -> list[str]:
    """Return the columns on which rows are compared to detect duplicates, with the target last."""
    timestamp_columns = [column.name for column in table.columns if is_timestamp(frame[column.name], column)]
    excluded_columns = _collect_exclusion_reasons(table, unusable_columns, settings)
    always_compared = {settings.time, settings.weight, settings.exposure}
    ignored = {*unusable_columns, *timestamp_columns, *excluded_columns, settings.target} - always_compared
    return [*(name for name in table.column_names if name not in ignored), settings.target]
