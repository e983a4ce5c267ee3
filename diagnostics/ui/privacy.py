"""Patch two behaviours of the web server that no configuration option disables."""

from starlette.formparsers import MultiPartParser
from streamlit import net_util

from diagnostics.errors import InputError


def apply_privacy_patches() -> None:
    """Stop Starlette from spooling uploads to disk, and Streamlit from looking up this machine's IP addresses."""
    # An upload over this size would pass through a temporary file; 0 means never.
    _patch_existing_attribute(MultiPartParser, "spool_max_size", 0)
    # To validate a cross-origin request, Streamlit would ask a public service for this machine's address.
    for function_name in ("get_external_ip", "get_internal_ip"):
        _patch_existing_attribute(net_util, function_name, lambda: None)


def _patch_existing_attribute(owner: object, name: str, value: object) -> None:
    """Set the attribute `name` of `owner` to `value`. Raise InputError if the attribute does not exist.

    Setting an attribute that the library no longer reads would silently have no effect.
    """
    if not hasattr(owner, name):
        raise InputError(
            f"The installed Streamlit or Starlette has no attribute {name}, so the dashboard cannot guarantee that "
            "uploads stay in memory and that no external host is contacted. Upgrade Forest Audit, or install the "
            "previous version of Streamlit and Starlette."
        )
    setattr(owner, name, value)
