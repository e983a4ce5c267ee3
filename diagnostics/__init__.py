"""Forest Audit: can a tree model trained on this table be trusted?

>>> import diagnostics
>>> audit = diagnostics.audit("churn.csv", target="churned")
>>> audit.findings().findings
"""

from diagnostics.errors import InputError

# scikit-learn and numba load on first use, so that --help and `inspect` answer at once.
lazy from diagnostics.api import (
    Audit,
    audit,
    compare,
    export_model,
    load,
    read,
    save,
    to_json,
    write_report,
    write_script,
)

__all__ = [
    "Audit",
    "InputError",
    "audit",
    "compare",
    "export_model",
    "load",
    "read",
    "save",
    "to_json",
    "write_report",
    "write_script",
]
