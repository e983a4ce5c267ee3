"""Map a Streamlit session to its workspace, using the token in the URL and the browser's secret."""

from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

import streamlit as st
from streamlit.runtime.memory_uploaded_file_manager import MemoryUploadedFileManager
from streamlit.runtime.scriptrunner import get_script_run_ctx

from diagnostics.errors import InputError
from diagnostics.ui.browser_secret import get_browser_secret
from diagnostics.ui.registry import get_registry
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_state import AuditInputs, Upload

TOKEN_KEY = "audit"
NOTICE_KEY = "notice"  # the (text, level) of an alert that the Data page shows until the next file is opened
LANDING_REDIRECT_KEY = "landing"  # set when a file or an audit has just been opened
AUDIT_NOT_FOUND_KEY = "lost"  # set when the requested audit does not exist, until the Data page reports it
_PREVIOUS_TOKEN_KEY, _IS_URL_PENDING_KEY = "earlier audit", "new address"
_SAVE_TIMEOUT_SECONDS = 0.5  # long enough to detect an immediate write failure; a judgement
_AUDIT_NOT_FOUND_MESSAGE = (
    "That audit is no longer on this server: it was deleted, its link was revoked, or the server does not keep audits "
    "for good. Upload the table or its saved audit again."
)


def get_current_workspace() -> Workspace:
    """Return the workspace for the token in the URL or the session, or else the browser's initial workspace.

    Session state holds only the token, so that an evicted workspace can be freed.
    """
    session_token, url_token = st.session_state.get(TOKEN_KEY), st.query_params.get(TOKEN_KEY)
    # The URL takes precedence, so that the Back button works, except while the browser may still send the old URL.
    is_url_pending = st.session_state.get(_IS_URL_PENDING_KEY)
    token = (session_token or url_token) if is_url_pending else (url_token or session_token)
    workspace = _open_workspace_or_set_notice(token) if token else None
    if token and not workspace:
        st.session_state[AUDIT_NOT_FOUND_KEY] = True
    elif workspace and session_token and workspace.token != session_token:
        st.session_state[NOTICE_KEY] = None  # it was about the audit that the user has left, as by the Back button
    return _set_current_workspace(workspace or get_registry().get_initial_workspace(get_browser_secret()))


def _open_workspace_or_set_notice(token: str) -> Workspace | None:
    """Return the workspace for `token`. If it is absent or unreadable, set the Data page's notice and return None."""
    try:
        workspace = get_registry().open_link(token, get_browser_secret())
    except InputError as error:
        st.session_state[NOTICE_KEY] = str(error), "critical"
        return None
    if workspace is None:
        st.session_state[NOTICE_KEY] = _AUDIT_NOT_FOUND_MESSAGE, "warning"
    return workspace


def _set_current_workspace(workspace: Workspace) -> Workspace:
    """Put the workspace's token in the session state and the URL, or clear both if it is empty, and return it."""
    token = None if workspace.is_empty else workspace.token
    if token != st.session_state.get(TOKEN_KEY):
        st.session_state.update({TOKEN_KEY: token, _IS_URL_PENDING_KEY: True})
    if st.query_params.to_dict() != get_query_params():
        st.query_params.from_dict(get_query_params())
    return workspace


def make_callback(action: Callable[..., Any], *arguments: Any, **keywords: Any) -> Callable[..., None]:
    """Return a widget callback that calls `action` on the current workspace, and then saves that workspace.

    The call is `action(workspace, *arguments, *callback_arguments, **keywords)`. The token is captured now and resolved
    at call time, because by then the workspace may have been evicted and reloaded, or another may be on screen.
    """
    token = st.session_state.get(TOKEN_KEY)

    def run_action(*callback_arguments: Any) -> None:
        if token and (workspace := get_registry().find_owned_workspace(token, get_browser_secret())):
            action(workspace, *arguments, *callback_arguments, **keywords)
            get_registry().save_workspace(workspace, get_browser_secret())

    return run_action


def finish_page(workspace: Workspace) -> None:
    """End a page's script run: mark the URL as current, and save the workspace.

    The wait for the save is just long enough to detect a failure. A large table is written in the background.
    """
    st.session_state[_IS_URL_PENDING_KEY] = False
    _enable_rerun_on_reconnect()
    if workspace.table:
        wait([get_registry().save_workspace(workspace, get_browser_secret())], _SAVE_TIMEOUT_SECONDS)


@st.fragment(run_every=3600)
def _enable_rerun_on_reconnect() -> None:
    """Register an empty timed fragment, because Streamlit reruns on reconnection only if a page has a timer.

    Without that rerun, a restarted server would drop the first click.
    """


def open_file(name: str, content: bytes) -> None:
    """Open an uploaded table or saved audit as the current workspace."""
    open_audit_inputs(AuditInputs(Upload(name, content)))


def open_audit_inputs(audit_inputs: AuditInputs) -> None:
    """Switch to a new workspace for `audit_inputs`, or to this browser's existing audit of the same file.

    Inputs with a `previous_audit` always get a new workspace.
    """
    registry, browser_secret = get_registry(), get_browser_secret()
    existing_workspace = None
    if not audit_inputs.previous_audit:
        existing_workspace = registry.find_workspace_for_upload(audit_inputs.upload, browser_secret)
    _switch_to_workspace(existing_workspace or registry.create_workspace(audit_inputs, browser_secret))
    if existing_workspace:
        message = "You have audited this very file before. This is that audit, as you left it."
        st.session_state[NOTICE_KEY] = message, "info"
        st.session_state[LANDING_REDIRECT_KEY] = False


def open_audit(token: str) -> None:
    """Switch to the workspace for `token`, or set a notice if it cannot be opened."""
    if workspace := _open_workspace_or_set_notice(token):
        _switch_to_workspace(workspace)


def _switch_to_workspace(workspace: Workspace) -> None:
    """Make `workspace` current and request its landing page. Record the previous workspace, and pause its audit."""
    previous_token = st.session_state.get(TOKEN_KEY)
    if previous_token and previous_token != workspace.token:
        previous_workspace = get_registry().get_cached_workspace(previous_token)
        if previous_workspace and previous_workspace.table:
            st.session_state[_PREVIOUS_TOKEN_KEY] = previous_token
            if workspace.table:  # an unreadable upload does not interrupt the previous audit
                previous_workspace.pause_audit()
    st.session_state.update({NOTICE_KEY: None, LANDING_REDIRECT_KEY: True})
    _set_current_workspace(workspace)


def get_previous_token() -> str | None:
    """Return the token of the audit that was on screen before the current one, if any."""
    token: str | None = st.session_state.get(_PREVIOUS_TOKEN_KEY)
    return token


def revoke_link(workspace: Workspace) -> None:
    """Replace the workspace's token, so that its shared link stops working, and update the URL."""
    get_registry().revoke_token(workspace, get_browser_secret())
    _set_current_workspace(workspace)
    st.toast("The old link no longer works. This audit has a new address.")


def delete_audit(token: str) -> None:
    """Delete this browser's audit with `token`. If it is on screen, switch to an empty workspace."""
    get_registry().delete_workspace(token, get_browser_secret())
    if token == st.session_state.get(TOKEN_KEY):
        _set_current_workspace(Workspace())


def get_query_params() -> dict[str, str]:
    """Return the query parameters that keep the current token in the URL across a page switch."""
    token = st.session_state.get(TOKEN_KEY)
    return {TOKEN_KEY: token} if token else {}


def build_share_link(workspace: Workspace) -> str:
    return f"{st.context.url}?{TOKEN_KEY}={workspace.token}"


def release_upload(file_id: str) -> None:
    """Free an uploaded file's bytes, which Streamlit would otherwise keep until the session ends."""
    context = get_script_run_ctx()
    if context and isinstance(context.uploaded_file_mgr, MemoryUploadedFileManager):
        context.uploaded_file_mgr.remove_file(context.session_id, file_id)
