"""Run the dashboard for `audit.show()` in a subprocess, because the server needs a main thread."""

import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import cloudpickle

from diagnostics.core.audit import Audit
from diagnostics.errors import InputError
from diagnostics.storage.audit_archive import SAVED_AUDIT_SUFFIX, build_audit_archive
from diagnostics.ui.launch import find_bindable_port, find_free_port, serve_dashboard
from diagnostics.ui.workspace_state import AuditInputs, Upload

_HOST = "127.0.0.1"
_server_processes: list[subprocess.Popen[bytes]] = []  # keeps each stdin pipe open until this process exits


def start_dashboard_process(audit: Audit, port: int | None, should_block: bool | None) -> str:
    """Serve `audit` from a subprocess on the loopback interface, and return the dashboard's URL.

    If `port` is None, use a free one. `should_block` waits for Ctrl-C; None blocks unless Python is interactive.
    """
    port = find_bindable_port(_HOST, port) if port else find_free_port(_HOST)
    upload = Upload(audit.table.name + SAVED_AUDIT_SUFFIX, build_audit_archive(audit))
    audit_inputs = AuditInputs(upload, user_estimator=audit.context.user_estimator)
    payload = pickle.dumps(sys.path) + cloudpickle.dumps(audit_inputs)
    command = [sys.executable, "-m", __name__, str(port)]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    assert server.stdin
    _server_processes.append(server)
    server.stdin.write(payload)
    server.stdin.flush()
    _wait_until_listening(server, port)
    url = f"http://{_HOST}:{port}"
    print(f"The dashboard is at {url}", flush=True)
    if should_block is None:
        is_interactive = hasattr(sys, "ps1") or "ipykernel" in sys.modules
        should_block = not is_interactive
    if should_block:
        with suppress(KeyboardInterrupt):
            server.wait()
    return url


def _wait_until_listening(server: subprocess.Popen[bytes], port: int) -> None:
    """Block until `port` accepts connections. Raise InputError if the `server` process exits first."""
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex((_HOST, port)) == 0:
                return
        time.sleep(0.1)
    raise InputError(
        f"The dashboard did not start on port {port}: its process exited with code {server.returncode}. "
        "See its error output above."
    )


def _exit_when_stdin_closes() -> None:
    """Block until the parent process closes this process's stdin, and then exit immediately."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    sys.path[:0] = pickle.load(sys.stdin.buffer)  # the parent's path, to import the user's custom transformers
    received_inputs = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    serve_dashboard(received_inputs, _HOST, int(sys.argv[1]), [], None)
