import runpy
import socket

import pytest
from streamlit import net_util
from streamlit.web.server.server_util import is_url_from_allowed_origins

from diagnostics import InputError
from diagnostics.ui.privacy import apply_privacy_patches
from diagnostics.ui.server import configure_server
from tests.helpers import REPOSITORY_ROOT


def test_cross_origin_url_is_rejected_without_network_access(monkeypatch):
    apply_privacy_patches()
    for name in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("the origin check attempted network access"))
    assert not is_url_from_allowed_origins("http://elsewhere.example")


@pytest.mark.parametrize(
    "name",
    [
        "starlette.formparsers.MultiPartParser.spool_max_size",
        "streamlit.net_util.get_external_ip",
        "streamlit.net_util.get_internal_ip",
    ],
)
def test_missing_patch_target_prevents_server_start(monkeypatch, name):
    monkeypatch.delattr(name)
    with pytest.raises(InputError, match=name.rpartition(".")[2]):
        configure_server()


def test_importing_app_applies_privacy_patches(monkeypatch):
    """`streamlit run app.py` only imports the module before it serves the first request."""
    monkeypatch.setattr(net_util, "get_external_ip", lambda: "looked up")
    monkeypatch.setattr("streamlit.config._main_script_path", str(REPOSITORY_ROOT / "app.py"))
    assert "app" in runpy.run_path(REPOSITORY_ROOT / "app.py", run_name="app")
    assert net_util.get_external_ip() is None
