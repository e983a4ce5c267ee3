"""Render this browser's recent audits, and the suggestion to reuse an earlier audit's settings."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import streamlit as st

from diagnostics.config import limits
from diagnostics.config.settings import ReadOptions, Settings, ThresholdRule, get_setting_display_name
from diagnostics.core.holdout_log import EvaluationConfig
from diagnostics.core.record import Review
from diagnostics.formatting import format_count, format_list, format_percent, format_setting_value, quote_name
from diagnostics.ui import session, widgets
from diagnostics.ui.audit_history import HistoryEntry
from diagnostics.ui.browser_secret import get_browser_secret
from diagnostics.ui.registry import get_registry
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_loading import accept_settings_suggestion, dismiss_settings_suggestion
from diagnostics.ui.workspace_state import SettingsSuggestion
from diagnostics.views.threshold import describe_threshold_rule
from diagnostics.views.view import filter_messages

_CHECKSUM_LENGTH = 6  # hexadecimal digits
_COLLAPSED_ENTRY_COUNT = 20  # entries listed until "Show all" is selected; a judgement


def render_recent_audits(workspace: Workspace) -> None:
    """Render this browser's audits, if it has any, with a note on how long they are stored."""
    entries = get_registry().list_recent_audits(get_browser_secret())
    if not entries:
        return
    st.subheader("Recent audits", anchor=False)
    is_stored = get_registry().store and not get_registry().get_storage_failure_reason(workspace)
    widgets.render_notes(
        [f"Listed in this browser only, and {_describe_retention() if is_stored else 'not being kept on disk'}."]
    )
    render_audit_list(entries, workspace, "recent")


def _describe_retention() -> str:
    """Return a phrase that states how long the server stores audits under its age and eviction limits."""
    days = limits.STORE_DAYS.value
    period = f"for {format_count(days, 'day')} after your last visit" if days else "until you delete them"
    return f"kept on the server {period}" + (", if there is room" if limits.STORE_EVICTION.value else "")


def render_audit_list(entries: Sequence[HistoryEntry], workspace: Workspace, key: str) -> None:
    """Render a row for each entry, with a toggle if the list is long. `key` must be unique on the page."""
    is_truncated = len(entries) > _COLLAPSED_ENTRY_COUNT and not st.session_state.get(f"all:{key}")
    for entry in entries[:_COLLAPSED_ENTRY_COUNT] if is_truncated else entries:
        _render_history_entry(entry, entry.token == workspace.token, f"{key}-{entry.token}")
    if len(entries) > _COLLAPSED_ENTRY_COUNT:
        st.toggle(f"Show all {len(entries):,}", key=f"all:{key}")


def _render_history_entry(entry: HistoryEntry, is_open: bool, key: str) -> None:
    """Render one audit's description with Open and Delete buttons. `is_open` marks the audit on screen."""
    with st.container(horizontal=True, vertical_alignment="center", key=key):
        st.text(describe_history_entry(entry, is_open), width="stretch")
        st.button("Open", f"open:{key}", on_click=session.open_audit, args=(entry.token,), disabled=is_open)
        with st.popover("Delete", key=f"delete:{key}"):
            st.write("This removes the audit, its table and its notes from the server, and its link stops working.")
            st.button(
                "Yes, delete it",
                f"really delete:{key}",
                on_click=session.delete_audit,
                args=(entry.token,),
                type="primary",
            )


def describe_history_entry(entry: HistoryEntry, is_open: bool = False) -> str:
    """Return a line that tells an audit from others of the same name: its file, settings, last visit and notes."""
    config = entry.evaluation_config
    details = filter_messages(
        f"{entry.name} (your copy of a shared audit)" if entry.copied_from else entry.name,
        entry.row_count > 0 and format_count(entry.row_count, "row"),
        f"file checksum {entry.table_sha256[:_CHECKSUM_LENGTH]}",
        f"predicting {quote_name(entry.target)}",
        format_list(_list_non_default_config(config)) if config else "",
        "on screen" if is_open else _format_local_time(entry.last_visited_at),
        entry.notes_preview and quote_name(entry.notes_preview),
    )
    return " · ".join(details)


def _format_local_time(utc_timestamp: str) -> str:
    """Format an ISO 8601 UTC timestamp in the browser's time zone, as in "5 March 2026, 14:30"."""
    local_time = datetime.fromisoformat(utc_timestamp) - timedelta(minutes=st.context.timezone_offset or 0)
    return f"{local_time.day} {local_time:%B %Y, %H:%M}"


def render_carry_over_prompt(suggestion: SettingsSuggestion) -> None:
    """Describe the settings of an earlier audit with the same columns, with buttons to apply or dismiss them."""
    widgets.render_alert(
        f"This table has the same columns as an earlier one, {quote_name(suggestion.audit_name)}. It starts from the "
        f"proposed settings, where that audit had {_describe_non_default_config(suggestion.evaluation_config)}.",
        "info",
    )
    with st.container(horizontal=True):
        st.button("Carry those settings over", on_click=session.make_callback(accept_settings_suggestion))
        st.button("Start afresh", on_click=session.make_callback(dismiss_settings_suggestion), type="tertiary")


def _describe_non_default_config(config: EvaluationConfig) -> str:
    """Return a phrase that lists the target of `config` and each part of `config` that differs from its default."""
    return format_list([f"the target {quote_name(config.settings.target)}", *_list_non_default_config(config)], 30)


def _list_non_default_config(config: EvaluationConfig) -> tuple[str, ...]:
    settings = config.settings
    changed_setting_names = settings.list_scoring_changes(Settings(settings.target))
    return filter_messages(
        *(
            f"{get_setting_display_name(name)} ({format_setting_value(getattr(settings, name))})"
            for name in changed_setting_names
        ),
        config.read_options != ReadOptions() and "its own reading options",
        config.rule != ThresholdRule() and f"the threshold rule ({describe_threshold_rule(config.rule)})",
        config.interval_level != Review.interval_level
        and f"the interval level ({format_percent(config.interval_level)})",
    )
