"""Loading of a command's secondary inputs: the estimator, the test file and a saved audit."""

from diagnostics.cli.arguments import Flags
from diagnostics.core.audit import Audit
from diagnostics.data.second_file import NewRows
from diagnostics.errors import InputError
from diagnostics.formatting import quote_name
from diagnostics.models.estimator.loading import load_estimator
from diagnostics.models.model import UserEstimator
from diagnostics.reading.table import load_source
from diagnostics.storage.audit_archive import is_saved_audit, load_audit_archive, read_table_or_audit_bytes


def load_estimator_from_flags(flags: Flags) -> UserEstimator | None:
    """Load the file named by --estimator, or return None if the flag is absent."""
    if "estimator" not in flags:
        return None
    return UserEstimator(load_estimator(flags["estimator"], "trust_estimator" in flags))


def read_test_file_from_flags(flags: Flags) -> NewRows | None:
    """Read the file named by --test-file, or return None if the flag is absent."""
    return NewRows(*load_source(flags["test_file"])) if "test_file" in flags else None


def load_saved_audit(path: str) -> Audit:
    """Load the audit archive at `path`. Raise InputError if the file is not one."""
    if not is_saved_audit(content := read_table_or_audit_bytes(path), path):
        raise InputError(
            f"{quote_name(path)} is not a saved audit. Create one with forest-audit run FILE --target COL --save PATH."
        )
    return load_audit_archive(content)
