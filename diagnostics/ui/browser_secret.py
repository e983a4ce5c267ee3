"""The secret that identifies a browser as the owner of its audits.

It is stored in localStorage, which only this origin can read. A cookie would be sent to every port of the host.
Release 0.2.0 used a cookie, so a browser that has one moves its value into localStorage, and the cookie is deleted.
"""

import re
import secrets
from typing import Any

import streamlit as st
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_SECRET_KEY = "forest-audit-browser"  # names the localStorage item, the cookie and the session state entry
_EXCHANGE_SECRET_SCRIPT = """
export default function ({ data, setStateValue }) {
  let secret = data.proposed;
  try {
    secret = localStorage.getItem(data.name) ?? secret;
    localStorage.setItem(data.name, secret);
    if (data.isFromCookie && secret === data.proposed) fetch("delete-cookie", { method: "POST", keepalive: true });
  } catch {
    // Storage is disabled, so the secret lasts for this session, and a cookie stays.
  }
  setStateValue("secret", secret);
}
"""


def get_browser_secret() -> str:
    """Return this browser's secret. A session's first script run stops here, and reruns when the browser responds."""
    if _SECRET_KEY not in st.session_state:
        cookie_secret = _parse_secret(st.context.cookies.get(_SECRET_KEY))
        proposed_secret = st.session_state.setdefault(f"{_SECRET_KEY} proposed", cookie_secret or secrets.token_hex(24))
        has_browser = st.context.url is not None
        st.session_state[_SECRET_KEY] = (
            _exchange_secret_with_browser(proposed_secret, bool(cookie_secret)) if has_browser else proposed_secret
        )
        if has_browser:
            st.rerun()  # drops the component, so that the page's elements keep their positions in later runs
    return str(st.session_state[_SECRET_KEY])


def _exchange_secret_with_browser(proposed_secret: str, is_from_cookie: bool) -> str:
    """Return the secret in the browser's localStorage, storing `proposed_secret` there if it has none.

    The script run is stopped until the browser responds. A malformed response yields `proposed_secret`.
    """
    data = {"name": _SECRET_KEY, "proposed": proposed_secret, "isFromCookie": is_from_cookie}
    component = st.components.v2.component("browser_secret", js=_EXCHANGE_SECRET_SCRIPT)
    browser_value = component(data=data, key="browser secret", on_secret_change=lambda: None).secret
    if browser_value is None:
        st.stop()
    return _parse_secret(browser_value) or proposed_secret


def _parse_secret(value: Any) -> str | None:
    """Return `value` if it is a string of 48 lowercase hexadecimal digits, and otherwise None."""
    return value if isinstance(value, str) and re.fullmatch(r"[0-9a-f]{48}", value) else None


def _delete_cookie(request: Request) -> Response:
    """Respond with status 204, deleting the legacy secret cookie if the request carries it.

    A browser sends this SameSite cookie only with same-site requests, so another site cannot trigger the deletion.
    """
    response = Response(status_code=204)
    if _SECRET_KEY in request.cookies:
        response.delete_cookie(_SECRET_KEY, httponly=True)
    return response


DELETE_COOKIE_ROUTE = Route("/{base:path}delete-cookie", _delete_cookie, methods=["POST"])
