"""Controls for the audit's settings. Each shows the effective value, whether inferred or set by the user."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.enums import StringEnum
from diagnostics.config.options import get_field_options, parse_count_or_fraction
from diagnostics.config.settings import (
    BUILT_IN_MODELS,
    CRITERIA,
    EVENT_SETTINGS,
    FEATURE_ENCODINGS,
    HYPERPARAMETERS,
    SCORE_DIRECTIONS,
    SPLITS,
    TASKS,
    ReadOptions,
    Settings,
    list_unsupported_hyperparameters,
)
from diagnostics.core.audit import Audit
from diagnostics.data.column_roles import ExclusionReason
from diagnostics.data.planning import find_excluded_columns
from diagnostics.data.task_proposal import propose_task
from diagnostics.formatting import capitalize_first, format_exact_number
from diagnostics.metrics import METRICS, TargetKind, select_metrics
from diagnostics.reading.table import Table
from diagnostics.ui.session import make_callback
from diagnostics.ui.widgets import render_control, render_optional_number_input, render_optional_selectbox
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_settings import update_settings
from diagnostics.views.view import format_model_name

_SPLIT_LABELS = {
    "auto": "Auto: duplicates stay together",
    "random": "Random: the textbook shuffle",
    "blocks": "Blocks: neighbouring rows stay together",
}
_ANSWER_SETTING_LABELS = {
    "known": "Known at prediction time",
    "same_subjects": "The model will meet only known values of",
}
_STORED_VALUE = sentinel("_STORED_VALUE")
# Not listed as excluded: a column with a role has its own control, and a user's estimator determines its own inputs.
_UNLISTED_EXCLUSION_REASONS = (
    ExclusionReason.PROTECTED,
    ExclusionReason.MODEL_SCORES,
    ExclusionReason.CHALLENGER_SCORES,
    ExclusionReason.TEST_COLUMN,
    ExclusionReason.WEIGHT_COLUMN,
    ExclusionReason.EXPOSURE_COLUMN,
    ExclusionReason.UNUSED_BY_MODEL,
)


class SettingsSection(StringEnum):
    """A collapsible group of controls on the Data page."""

    TEST_SET = "test_set"
    EVENT_AND_FILTER = "event_and_filter"
    WEIGHTS = "weights"
    CHALLENGERS = "challengers"
    MODEL = "model"
    SPLITS = "splits"
    READING = "reading"


SECTION_TITLES = {
    SettingsSection.TEST_SET: "Your own test set",
    SettingsSection.EVENT_AND_FILTER: "The question: merge labels, set a cut-off, leave rows out",
    SettingsSection.WEIGHTS: "Weights and exposure",
    SettingsSection.CHALLENGERS: "Challengers: other models' scores to compare",
    SettingsSection.MODEL: "Model",
    SettingsSection.SPLITS: "Splits",
    SettingsSection.READING: "How the file is read",
}


def get_option_section(option_name: str | None) -> SettingsSection | None:
    """Return the collapsible section of the Data page that holds the control for `option_name`, if any."""
    if option_name in get_field_options(ReadOptions):
        return SettingsSection.READING
    if option_name in (*EVENT_SETTINGS, "drop_rows"):
        return SettingsSection.EVENT_AND_FILTER
    if option_name in ("weight", "exposure"):
        return SettingsSection.WEIGHTS
    if option_name == "challenger_scores":
        return SettingsSection.CHALLENGERS
    if option_name in ("test_column", "test_value"):
        return SettingsSection.TEST_SET
    if option_name in ("split", "folds", "test_size", "sample_rows", "seed", "model_seed", "drop_near_copies"):
        return SettingsSection.SPLITS
    return SettingsSection.MODEL if option_name in ("model", "trees", *HYPERPARAMETERS) else None


def render_setting_control(
    workspace: Workspace,
    widget: Callable[..., Any],
    label: str,
    setting_name: str,
    value: Any = _STORED_VALUE,
    **widget_options: Any,
) -> None:
    """Render `widget` bound to one setting. It shows `value`, by default the stored one, or nothing if disabled."""

    def set_setting(workspace: Workspace, new_value: Any) -> None:
        update_settings(workspace, **{setting_name: new_value})

    displayed_value = workspace.ui_state.setting_values[setting_name] if value is _STORED_VALUE else value
    if widget_options.get("disabled"):
        displayed_value, widget_options["placeholder"] = None, "Does not apply"
    render_control(widget, label, displayed_value, set_setting, **widget_options)


def render_target_controls(workspace: Workspace, table: Table) -> None:
    """Render the selectors for the target, task, metric and positive class.

    Without a valid audit, the last two are replaced by a button that resets them, if either is set.
    """
    audit, setting_values = workspace.audit, workspace.ui_state.setting_values
    target = setting_values["target"]
    if audit:
        task = audit.dataset.task.name
    else:
        task = setting_values["task"] or propose_task(table.frame[target], table.get_column(target))
    first, second, third, fourth = st.columns(4)
    render_setting_control(workspace, first.selectbox, "Target", "target", options=table.column_names)
    render_setting_control(
        workspace, second.selectbox, "Task", "task", task, options=TASKS, format_func=capitalize_first
    )
    if audit:
        metric_names = _list_selectable_metrics(audit)
        labels = {name: capitalize_first(METRICS[name].label) for name in metric_names}
        metric_name = audit.context.metric.name
        render_setting_control(
            workspace, third.selectbox, "Metric", "metric", metric_name, options=metric_names, format_func=labels.get
        )
        if (classes := audit.dataset.classes) and not audit.settings.has_event_definition:
            positive_class = classes[audit.dataset.positive_index]
            render_setting_control(
                workspace, fourth.selectbox, "Positive class", "positive", positive_class, options=sorted(classes)
            )
    elif setting_values["positive"] or setting_values["metric"]:
        third.button("Reset the class and metric", on_click=make_callback(update_settings, positive=None, metric=None))


def _list_selectable_metrics(audit: Audit) -> list[str]:
    """Return the names of the valid main metrics. Choosing a deviance makes a non-negative target be judged by it."""
    dataset = audit.dataset
    if not dataset.classes and dataset.y.min() >= 0:
        return [metric.name for metric in select_metrics(TargetKind.NON_NEGATIVE)]
    return [metric.name for metric in dataset.task.metrics if metric in audit.context.metrics]


def _find_editable_exclusions(workspace: Workspace, table: Table) -> dict[str, ExclusionReason]:
    """Return the excluded columns that the user can include again, each with the reason for its exclusion."""
    audit, setting_values = workspace.audit, workspace.ui_state.setting_values
    if audit:
        exclusions = audit.dataset.excluded_columns
    else:
        roles = {name: setting_values[name] for name in ("exclude", "keep", "group", "time")}
        exclusions = find_excluded_columns(table, Settings(setting_values["target"], **roles))
    editable = {name: reason for name, reason in exclusions.items() if reason not in _UNLISTED_EXCLUSION_REASONS}
    if audit and audit.dataset.estimator:
        return {
            name: reason for name, reason in editable.items() if name not in audit.context.get_model().feature_columns
        }
    return editable


def render_role_controls(workspace: Workspace, table: Table) -> None:
    """Render the controls that assign column roles: excluded, group, time, protected and model scores."""
    setting_values = workspace.ui_state.setting_values
    column_names = [name for name in table.column_names if name != setting_values["target"]]
    exclusions = _find_editable_exclusions(workspace, table)

    def set_excluded_columns(workspace: Workspace, selected_names: list[str]) -> None:
        """Update the `exclude` and `keep` settings, so that the listed exclusions become `selected_names`."""
        added = [name for name in selected_names if name not in exclusions]
        removed = [name for name in exclusions if name not in selected_names]
        removed_automatic = [name for name in removed if exclusions[name] != ExclusionReason.USER_EXCLUDED]
        update_settings(
            workspace,
            exclude=[name for name in (*setting_values["exclude"], *added) if name not in removed],
            keep=[name for name in (*setting_values["keep"], *removed_automatic) if name not in added],
        )

    left, middle, right = st.columns([2, 1, 1])
    render_control(
        left.multiselect,
        "Columns to leave out",
        list(exclusions),
        set_excluded_columns,
        options=column_names,
        placeholder="None",
    )
    time_candidates = [
        name
        for name in column_names
        if table.get_column(name).kind in (ColumnKind.DATE, ColumnKind.NUMBER) or name == setting_values["time"]
    ]
    with middle:
        render_setting_control(
            workspace,
            render_optional_selectbox,
            "Group column",
            "group",
            options=column_names,
            placeholder="None",
            help="Rows of one patient or customer stay on one side of every split.",
        )
    with right:
        render_setting_control(
            workspace,
            render_optional_selectbox,
            "Time column",
            "time",
            options=time_candidates,
            placeholder="None",
            help="Models train on earlier rows and are scored on later ones.",
        )
    _render_protected_and_score_controls(workspace, table, column_names)
    _render_remedy_setting_controls(workspace, column_names)


def _render_protected_and_score_controls(workspace: Workspace, table: Table, columns: list[str]) -> None:
    """Render a selector of protected `columns` and, without a user estimator, selectors for a model's score columns."""
    setting_values, audit = workspace.ui_state.setting_values, workspace.audit
    left, middle, right = st.columns([1.4, 1.8, 0.8])
    help_text = "Never features of the built-in models. Errors are compared across their levels."
    render_setting_control(
        workspace,
        left.multiselect,
        "Protected columns",
        "protected",
        list(setting_values["protected"]),
        options=columns,
        placeholder="None",
        help=help_text,
    )
    if workspace.user_estimator or (workspace.last_valid_audit and workspace.last_valid_audit.dataset.estimator):
        return
    usable_kinds = (ColumnKind.NUMBER, ColumnKind.CATEGORY)
    candidates = [
        name
        for name in columns
        if table.get_column(name).kind in usable_kinds or name in setting_values["model_scores"]
    ]
    help_text = (
        "Predictions from any model: probabilities, a ranking score, predicted labels, or numbers. With more than two "
        "classes, probabilities take one column for each class."
    )
    render_setting_control(
        workspace,
        middle.multiselect,
        "Your model's scores",
        "model_scores",
        list(setting_values["model_scores"]),
        options=candidates,
        placeholder="None: audit a model trained here",
        help=help_text,
    )
    scores = audit.dataset.score_columns if audit and len(audit.dataset.classes) == 2 else None
    if scores and not scores.class_codes and len(setting_values["model_scores"]) == 1:
        direction = SCORE_DIRECTIONS[scores.factor < 0]
        render_setting_control(
            workspace, right.selectbox, "Likelier when", "score_direction", direction, options=SCORE_DIRECTIONS
        )


def _render_remedy_setting_controls(workspace: Workspace, columns: list[str]) -> None:
    """Render controls for the settings that only remedies and answers set, so that they can be changed or cleared.

    A control appears only while its setting is non-empty.
    """
    setting_values = workspace.ui_state.setting_values
    if setting_values["group_stem"]:
        label = "Parts to drop from the end of a group's label"
        render_setting_control(
            workspace, render_optional_number_input, label, "group_stem", min_value=1, max_value=9, placeholder="None"
        )
    for name, label in _ANSWER_SETTING_LABELS.items():
        if setting_values[name]:
            render_setting_control(workspace, st.multiselect, label, name, list(setting_values[name]), options=columns)
    if sentinels := [tuple(pair) for pair in setting_values["sentinels"]]:
        sentinel_labels = {(column, value): f"{format_exact_number(value)} in {column}" for column, value in sentinels}
        render_setting_control(
            workspace,
            st.multiselect,
            "Codes read as missing",
            "sentinels",
            sentinels,
            options=sentinels,
            format_func=sentinel_labels.get,
        )


def render_model_controls(workspace: Workspace) -> None:
    """Render the controls for the built-in model's type, tree count and hyperparameters."""
    setting_values, audit = workspace.ui_state.setting_values, workspace.audit
    is_classification = not audit or audit.dataset.task.is_classification
    criterion_widget: Any = st.selectbox if is_classification else render_optional_selectbox
    unsupported = list_unsupported_hyperparameters(setting_values["model"])
    first, second, third, fourth = st.columns(4)
    with first:
        render_setting_control(
            workspace,
            st.selectbox,
            "Built-in model to tune" if audit and audit.dataset.has_user_model else "Audited model",
            "model",
            options=BUILT_IN_MODELS,
            format_func=format_model_name,
        )
        render_setting_control(
            workspace,
            st.number_input,
            "Trees",
            "trees",
            min_value=1,
            max_value=10_000,
            step=50,
            help="Of every ensemble.",
        )
    with second:
        render_control(
            st.text_input,
            "max_features",
            str(setting_values["max_features"] or ""),
            _set_max_features,
            placeholder="Default",
            help="How many columns each split may try: a count, a share such as 0.3, sqrt, log2 or all. "
            "Bagging tries them all.",
            disabled="max_features" in unsupported
            or (setting_values["model"] == "bagging" and not setting_values["max_features"]),
        )
        render_setting_control(
            workspace,
            render_optional_number_input,
            "min_samples_leaf",
            "min_samples_leaf",
            min_value=1,
            placeholder=f"{audit.dataset.default_leaf_size if audit else 1}",
            help="The fewest training rows at the end of a branch. More gives smoother predictions.",
            disabled="min_samples_leaf" in unsupported,
        )
    with third:
        render_setting_control(
            workspace,
            render_optional_number_input,
            "max_depth",
            "max_depth",
            help="The most questions that a tree may ask about a row.",
            min_value=1,
            placeholder="No limit",
            disabled="max_depth" in unsupported,
        )
        is_bootstrap_disabled = bool(audit and not audit.context.get_model_spec().bootstrap)
        help_text = "The share of rows drawn for each tree. It needs a bootstrap."
        render_setting_control(
            workspace,
            render_optional_number_input,
            "max_samples",
            "max_samples",
            min_value=0.001,
            max_value=1.0,
            step=0.1,
            placeholder="All",
            help=help_text,
            disabled=is_bootstrap_disabled or "max_samples" in unsupported,
        )
    with fourth:
        render_setting_control(
            workspace,
            render_optional_selectbox,
            "Class weights",
            "class_weight",
            options=["balanced"],
            placeholder="None",
            disabled=not is_classification,
        )
        render_setting_control(
            workspace,
            criterion_widget,
            "Criterion",
            "criterion",
            help="The measure of impurity, or of how mixed the classes are, that each split reduces.",
            options=CRITERIA,
            disabled=not is_classification or "criterion" in unsupported,
        )
    help_text = (
        "auto adds a date's hour, weekday, day of month and time of year, and target-encodes categories of more than "
        "10 labels. ordinal gives each column one number."
    )
    render_setting_control(
        workspace, first.selectbox, "Feature encoding", "feature_encoding", options=FEATURE_ENCODINGS, help=help_text
    )
    render_bootstrap_toggle(workspace)
    if setting_values["tuned"]:
        render_setting_control(
            workspace,
            st.checkbox,
            "These settings were picked on this data: mark the scores as slightly optimistic",
            "tuned",
        )


def _set_max_features(workspace: Workspace, text: str) -> None:
    """Set `max_features` from `text`, which holds a count, a fraction or a name. Blank text restores the default."""
    update_settings(workspace, max_features=parse_count_or_fraction(text.strip()) if text.strip() else None)


def render_bootstrap_toggle(workspace: Workspace) -> None:
    """Render the toggle that enables bootstrap sampling for Extra-Trees."""
    render_setting_control(
        workspace, st.toggle, "Bootstrap Extra-Trees, so that it has an OOB score", "extra_trees_bootstrap"
    )


def render_split_controls(workspace: Workspace) -> None:
    """Render the controls for the split method, fold count, test size, sample size, seeds and near-duplicates."""
    first, second, third = st.columns(3)
    render_setting_control(workspace, first.selectbox, "Split", "split", options=SPLITS, format_func=_SPLIT_LABELS.get)
    render_setting_control(workspace, second.number_input, "Folds", "folds", min_value=2, max_value=50)
    setting_values = workspace.ui_state.setting_values
    test_size = float(setting_values["test_size"])
    has_user_test_set = bool(setting_values["test_column"] or (workspace.table and workspace.table.test_file))
    if not has_user_test_set:
        render_setting_control(
            workspace, third.number_input, "Test share", "test_size", test_size, min_value=0.0, max_value=0.5, step=0.05
        )
    with first:
        render_setting_control(
            workspace,
            render_optional_number_input,
            "Sample of rows",
            "sample_rows",
            min_value=1,
            step=1000,
            placeholder="All rows",
        )
    render_setting_control(workspace, second.number_input, "Seed of the splits", "seed", min_value=0)
    render_setting_control(workspace, third.number_input, "Seed of the models", "model_seed", min_value=0)
    render_setting_control(workspace, st.checkbox, "Leave out near-duplicates and oversampled rows", "drop_near_copies")
