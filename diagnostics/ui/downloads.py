"""Download buttons whose files include every edit made before the click.

st.download_button requests its file concurrently with the rerun that a just-edited field triggers, so the file can be
stale or missing. Here the click is itself a rerun, which builds the file. The browser then fetches it with a
single-use random ticket.
"""

import json
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import streamlit as st
from cachetools import TTLCache
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

_REQUESTED_FILES_KEY, _TICKETS_KEY = "requested downloads", "download tickets"
_FETCH_DOWNLOADS_SCRIPT = """<script>
for (const ticket of %s) {
  if ((window.collected ??= new Set()).has(ticket)) continue;
  window.collected.add(ticket);
  Object.assign(document.createElement("a"), {href: `download/${ticket}`, download: ""}).click();
}
</script>"""


@dataclass(frozen=True)
class _Download:
    name: str
    mime_type: str
    content: bytes


_downloads_by_ticket: TTLCache[str, _Download] = TTLCache(maxsize=100, ttl=120)
_lock = threading.Lock()


def render_download_button(
    label: str,
    build_content: Callable[[], bytes],
    file_name: str,
    mime_type: str,
    button_type: Any = "secondary",
    is_enabled: bool = True,
    key: str = "",
) -> None:
    """Render a button that, once clicked, calls `build_content` and queues the result for download.

    The click is recorded in session state, which survives an interrupted rerun. A button's own value would not.
    `key` is needed only if `file_name` may not be unique on the page.
    """
    key = key or file_name
    requested_files = st.session_state.setdefault(_REQUESTED_FILES_KEY, set())
    st.button(
        label,
        f"download:{key}",
        on_click=requested_files.add,
        args=(key,),
        type=button_type,
        icon=":material/download:",
        disabled=not is_enabled,
    )
    if is_enabled and key in requested_files:
        tickets = st.session_state.setdefault(_TICKETS_KEY, [])
        ticket, download = secrets.token_urlsafe(18), _Download(file_name, mime_type, build_content())
        with _lock:
            _downloads_by_ticket[ticket] = download
        tickets.append(ticket)
        requested_files.discard(key)


def trigger_pending_downloads() -> None:
    """Emit a script that makes the browser fetch this session's queued downloads. Call it at the end of a page."""
    st.session_state.get(_REQUESTED_FILES_KEY, set()).clear()
    with _lock:
        tickets = [ticket for ticket in st.session_state.get(_TICKETS_KEY, []) if ticket in _downloads_by_ticket]
    st.session_state[_TICKETS_KEY] = tickets
    if tickets:
        st.html(_FETCH_DOWNLOADS_SCRIPT % json.dumps(tickets), unsafe_allow_javascript=True)


def remove_expired_downloads() -> None:
    """Free the queued files that were not fetched within their time to live."""
    with _lock:
        _downloads_by_ticket.expire()


def _serve_download(request: Request) -> Response:
    """Respond with the file queued under the URL's ticket and remove it from the queue, or respond with 404."""
    with _lock:
        download = _downloads_by_ticket.pop(request.path_params["ticket"], None)
    if download is None:
        return PlainTextResponse("This download has expired. Press its button again.", 404)
    headers = {"content-disposition": f'attachment; filename="{download.name}"', "cache-control": "no-store"}
    return Response(download.content, headers=headers, media_type=download.mime_type)


DOWNLOAD_ROUTE = Route("/{base:path}download/{ticket}", _serve_download)
