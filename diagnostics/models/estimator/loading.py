"""Loads an estimator from a file. A file that could execute arbitrary code is rejected unless it is trusted."""

import io
from importlib import import_module
from pathlib import Path
from typing import Any

import joblib
lazy from skops import io as skops  # slow to load

from diagnostics.config import limits
from diagnostics.errors import InputError
from diagnostics.formatting import format_names, quote_name
from diagnostics.reading.containers import ZIP_SIGNATURE
from diagnostics.reading.table import read_file_bytes

_TRUST_HINT = "If you trust the file's source, allow it to load (--trust-estimator)."
_TRUSTED_PACKAGES = {"sklearn", "numpy", "xgboost", "lightgbm"}
# Submodules of those packages that define no model components, and that access files, processes or the network.
_UNTRUSTED_SUBMODULES = {
    "__main__",
    "conftest",
    "datasets",
    "distutils",
    "externals",
    "f2py",
    "lib",
    "testing",
    "_testing",
    "tests",
    "dask",
    "spark",
    "tracker",
    "collective",
}
_ALLOWED_NAMES = {
    # LightGBM keeps its scores in these.
    *("collections.OrderedDict", "collections.defaultdict"),
    # A model with categorical features validates its input with these. skops lists a partial's function separately.
    *("functools.partial", "sklearn.utils.validation.check_array"),
}


def load_estimator(path: str | Path, trusted: bool = False) -> Any:
    """Load an estimator from a skops, pickle or joblib file.

    Unless `trusted` is set, only a skops file that contains nothing but trusted types is loaded.
    """
    content = read_file_bytes(path, limits.UNPACKED_SIZE)
    if not (trusted or content.startswith(ZIP_SIGNATURE)):
        raise InputError(
            f"{quote_name(path)} is not a skops file. A pickle or joblib file can execute arbitrary code, "
            f"so it is not loaded. {_TRUST_HINT}"
        )
    try:
        return _load_skops(content, trusted) if content.startswith(ZIP_SIGNATURE) else joblib.load(io.BytesIO(content))
    except InputError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(f"{quote_name(path)} needs the package {error.name}. Install it here.") from error
    except Exception as error:
        raise InputError(f"{quote_name(path)} does not load as a model ({type(error).__name__}: {error}).") from error


def _load_skops(content: bytes, trusted: bool) -> Any:
    """Deserialize a skops file. Raise InputError if it contains an untrusted type, unless `trusted` is set."""
    type_names = skops.get_untrusted_types(data=content)
    if not trusted and (untrusted_names := [name for name in type_names if not _is_trusted_type(name)]):
        raise InputError(
            f"This model file contains {format_names(untrusted_names)}, which could execute arbitrary code. "
            f"{_TRUST_HINT}"
        )
    return skops.loads(content, trusted=type_names)


def _is_trusted_type(name: str) -> bool:
    """Return whether the qualified `name` is explicitly allowed, or is a class that a trusted package defines.

    A function, or a name that such a package only imports, could execute arbitrary code.
    """
    module_name, _, attribute_name = name.rpartition(".")
    module_parts = set(module_name.split("."))
    if name in _ALLOWED_NAMES:
        return True
    if module_name.partition(".")[0] not in _TRUSTED_PACKAGES or module_parts & _UNTRUSTED_SUBMODULES:
        return False
    attribute = getattr(import_module(module_name), attribute_name, None)
    return isinstance(attribute, type) and attribute.__module__.partition(".")[0] in _TRUSTED_PACKAGES
