"""Versions of Python and of the packages that affect an audit's results."""

import platform
from functools import cache
from importlib.metadata import PackageNotFoundError, version

_PACKAGES = ("forest-audit", "scikit-learn", "numpy", "pandas", "numba")


@cache
def get_installed_versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: _get_package_version(name) for name in _PACKAGES}}


def _get_package_version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "run from source"
