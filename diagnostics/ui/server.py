"""Configure the web server: extra HTTP routes, and background threads for saving and maintenance."""

import gc
import threading
import time
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import streamlit as st

from diagnostics.models.warm_up import warm_up_kernels
from diagnostics.runtime.heap import limit_malloc_arenas
from diagnostics.ui import browser_secret, downloads
from diagnostics.ui.privacy import apply_privacy_patches
from diagnostics.ui.registry import get_registry

_SAVE_INTERVAL_SECONDS = 0.5
_MAINTENANCE_INTERVAL_SECONDS = 10


def configure_server() -> dict[str, Any]:
    """Prepare the process, and return the keyword arguments of st.App. No request is served before this returns."""
    apply_privacy_patches()
    limit_malloc_arenas()
    gc.freeze()  # so that the collection that frees an audit does not traverse the libraries' objects
    return {"lifespan": _manage_lifespan, "routes": [downloads.DOWNLOAD_ROUTE, browser_secret.DELETE_COOKIE_ROUTE]}


@asynccontextmanager
async def _manage_lifespan(_: object) -> AsyncIterator[None]:
    """Start the background threads when the server starts, and save all workspaces when it stops."""
    for task in (warm_up_kernels, _run_maintenance_loop, _open_browser):
        threading.Thread(target=task, daemon=True).start()
    yield
    get_registry().save_all_workspaces().result()


def _run_maintenance_loop() -> None:
    """Loop forever, saving new results at short intervals and evicting expired audits and downloads at longer ones."""
    while True:
        get_registry().run_maintenance()
        downloads.remove_expired_downloads()
        for _ in range(round(_MAINTENANCE_INTERVAL_SECONDS / _SAVE_INTERVAL_SECONDS)):
            time.sleep(_SAVE_INTERVAL_SECONDS)
            get_registry().save_new_results().exception()


def _open_browser() -> None:
    """Open the dashboard in the default browser, unless the server is headless."""
    if not st.get_option("server.headless"):
        webbrowser.open(f"http://{st.get_option('browser.serverAddress')}:{st.get_option('server.port')}")
