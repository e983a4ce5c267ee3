import pytest
from streamlit.components.v2.component_manager import BidiComponentManager


@pytest.fixture(autouse=True)
def disable_component_discovery(monkeypatch):
    """Stop each AppTest from parsing every installed package's metadata. The dashboard uses no packaged component."""
    monkeypatch.setattr(BidiComponentManager, "discover_and_register_components", lambda *_, **__: None)
