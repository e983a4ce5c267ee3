"""Notices, shown on every page, about a failed or conflicting write of the audit to the store."""

import streamlit as st

from diagnostics.ui import session, widgets
from diagnostics.ui.browser_secret import get_browser_secret
from diagnostics.ui.recent_audits import render_audit_list
from diagnostics.ui.registry import get_registry
from diagnostics.ui.workspace import Workspace


def render_storage_failure(workspace: Workspace) -> None:
    """If the workspace cannot be saved, render the reason and a list of other audits to delete for space."""
    if not (reason := get_registry().get_storage_failure_reason(workspace)):
        return
    widgets.render_alert(
        f"Your work is not being kept on disk, because {reason}. Everything else works, but a restart would "
        "lose it: download the saved audit from the Report page."
    )
    if not workspace.table:
        return
    entries = get_registry().list_recent_audits(get_browser_secret())
    if len(entries) > 1:
        with st.expander("Delete audits to make room", key="make room"):
            render_audit_list([entry for entry in entries if entry.token != workspace.token], workspace, "make room")


def render_write_conflict(workspace: Workspace) -> None:
    """If a write conflict moved this server's edits to a copy, render a notice with a button to open that copy."""
    copy_tokens = get_registry().conflict_copy_tokens
    if not (copy_token := copy_tokens.get(workspace.token)):
        return
    widgets.render_alert(
        "This audit was changed in another dashboard while this page was open, and is shown as that left it. "
        "Your last change here is kept in a separate copy."
    )

    def dismiss_conflict(should_open_copy: bool) -> None:
        copy_tokens.pop(workspace.token, None)
        if should_open_copy:
            session.open_audit(copy_token)

    with st.container(horizontal=True):
        st.button("Open that copy", on_click=dismiss_conflict, args=(True,))
        st.button("Stay with this version", on_click=dismiss_conflict, args=(False,), type="tertiary")
