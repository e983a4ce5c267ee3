"""Start the Streamlit server for the dashboard, and find a port for it."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from streamlit.web import cli

from diagnostics.errors import InputError
from diagnostics.storage import store
from diagnostics.storage.audit_archive import get_input_size_limit
from diagnostics.ui.privacy import apply_privacy_patches
from diagnostics.ui.registry import get_registry
from diagnostics.ui.workspace_state import AuditInputs

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_DEFAULT_PORT = 8501  # Streamlit's default
_PORT_ATTEMPT_COUNT = 100  # consecutive ports to try before the operating system picks one; a judgement
_WILDCARD_ADDRESSES = ("0.0.0.0", "::")


def find_app_path() -> Path:
    """Return the path of app.py: in the source checkout if there is one, and otherwise in the installed package.

    The checkout takes precedence because an editable install leaves a stale copy under the package.
    """
    package_directory = Path(__file__).parents[1]
    root = package_directory.parent
    is_checkout = (root / "pyproject.toml").exists() and (root / "app.py").exists()
    return (root if is_checkout else package_directory / "_dashboard") / "app.py"


def serve_dashboard(
    audit_inputs: AuditInputs | None, host: str, port: int | None, allowed_hosts: list[str], store_directory: str | None
) -> None:
    """Run the Streamlit server in this process until it stops.

    `audit_inputs` is preloaded for visitors without a link. `allowed_hosts` lists the Host header values to accept
    besides loopback names; by default that is `host`, or any value if `host` is a wildcard address.
    """
    find_bindable_port(host, port)
    apply_privacy_patches()  # app.py does this too, but an InputError raised here is printed without a traceback
    if store_directory:
        os.environ[store.STORE_ENV_VARIABLE] = store_directory
    if audit_inputs:
        get_registry().preload_workspace(audit_inputs)
    is_wildcard = host in _WILDCARD_ADDRESSES
    accepted_hosts = [*_LOOPBACK_HOSTS, *(allowed_hosts or ["*" if is_wildcard else host])]
    browser_host = next(iter(allowed_hosts), "localhost" if is_wildcard else host)
    options = [
        ("server.address", host),
        ("browser.serverAddress", browser_host),
        ("server.maxUploadSize", get_input_size_limit().value),
        *(("server.allowedHosts", name) for name in accepted_hosts),
        *([("server.port", port)] if port else []),
    ]
    flags = [f"--{name}={value}" for name, value in options]
    cli.main(["run", str(find_app_path()), *flags], standalone_mode=False)


def find_free_port(host: str) -> int:
    """Return the first free port from the default one up, or else any free port.

    A stable port matters because the browser's secret, and therefore its list of audits, is tied to the origin.
    """
    for port in range(_DEFAULT_PORT, _DEFAULT_PORT + _PORT_ATTEMPT_COUNT):
        with suppress(InputError):
            return find_bindable_port(host, port)
    return find_bindable_port(host, None)


def find_bindable_port(host: str, port: int | None) -> int:
    """Return `port` if it can be bound on `host`, or any free port if it is None. Otherwise raise InputError."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port or 0), family=family) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port or _DEFAULT_PORT}: {error}. Pick another --host or --port."
        ) from error
