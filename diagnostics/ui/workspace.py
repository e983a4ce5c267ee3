"""The server-side state of one audit in the dashboard. It survives a page refresh, and holds no Streamlit state.

The functions that change it are in `workspace_loading`, `workspace_settings`, `workspace_files` and `workspace_review`.
"""

import copy
import secrets
import time
from dataclasses import replace
from typing import Any

from diagnostics.config.limits import MEGABYTE
from diagnostics.core.audit import Audit
from diagnostics.core.derivation import copy_audit
from diagnostics.core.record import Record
from diagnostics.data.second_file import NewRows
from diagnostics.errors import InputError
from diagnostics.models.model import UserEstimator
from diagnostics.reading.table import Table
from diagnostics.runtime.memory import estimate_nbytes
from diagnostics.ui.background import BackgroundRunner
from diagnostics.ui.workspace_state import UIState, Upload
from diagnostics.views.view import View

# An allowance for an audit's charts and small tables, which exceed the arrays of a small audit; a judgement.
_OVERHEAD_BYTES = 4 * MEGABYTE


def generate_token() -> str:
    """Return a random 24-character URL-safe token, which identifies a workspace and grants access to it."""
    return secrets.token_urlsafe(18)


class Workspace:
    """One uploaded file with its audit, its owner and the token of its link."""

    def __init__(self, owner_id: str = "", ui_state: UIState | None = None) -> None:
        self.token = generate_token()
        self.owner_id = owner_id
        self.ui_state = ui_state or UIState()
        self.last_access_time = time.monotonic()
        self.upload: Upload | None = None  # None for a saved audit, whose table is already parsed
        self.table: Table | None = None
        self.read_error: InputError | None = None  # why the file cannot be read
        self.settings_error: InputError | None = None  # why the current settings are invalid
        self.runner: BackgroundRunner | None = None  # runs the last valid audit
        # For the latest other settings that have results: their Record, and whether it was loaded from a file.
        self.earlier_records: list[tuple[Record, bool]] = []
        self.user_estimator: UserEstimator | None = None
        self.files_by_role: dict[str, NewRows] = {}
        self.comparison_cache: tuple[NewRows, Audit] | None = None  # the comparison file and its loaded audit
        self.test_file_error: InputError | None = None  # why the last uploaded test file was rejected
        self.threshold_rule_error: InputError | None = None  # why the last rule change was rejected
        self.view_cache: dict[
            tuple[str, bool, bool], tuple[Any, View]
        ] = {}  # the last result of each analysis, and its view

    @property
    def last_valid_audit(self) -> Audit | None:
        """The most recent audit that was created successfully, even if the file or settings are now invalid."""
        return self.runner.audit if self.runner else None

    @property
    def audit(self) -> Audit | None:
        """The current audit, or None while the file cannot be read or the settings are invalid."""
        return None if self.read_error or self.settings_error else self.last_valid_audit

    @property
    def is_empty(self) -> bool:
        """Whether no file has been loaded, successfully or not."""
        return not (self.table or self.read_error)

    def copy_for_owner(self, owner_id: str) -> Workspace:
        """Return a copy with a new token, owned by `owner_id`. It shares this workspace's table and files."""
        ui_state = replace(copy.deepcopy(self.ui_state), settings_suggestion=None, copied_from=self.token)
        clone = Workspace(owner_id, ui_state)
        clone.upload, clone.table = self.upload, self.table
        clone.read_error, clone.settings_error = self.read_error, self.settings_error
        clone.user_estimator, clone.files_by_role = self.user_estimator, self.files_by_role
        clone.runner = BackgroundRunner(copy_audit(self.last_valid_audit)) if self.last_valid_audit else None
        return clone

    def pause_audit(self) -> None:
        if self.runner:
            self.runner.pause_audit()

    def measure_bytes_by_object(self) -> dict[int, int]:
        """Estimate memory use in bytes, keyed by object ID so that objects shared between copies count once."""
        objects: list[Any] = [self.upload, self.table, *self.files_by_role.values()]
        if not self.last_valid_audit:
            return {id(item): estimate_nbytes(item) for item in objects}
        context = self.last_valid_audit.context
        objects += [
            context.dataset.train,
            context.dataset.test,
            context.matrix,
            *context.results.get_results().values(),
            *(result.value for record, _ in self.earlier_records for result in record.results.values()),
        ]
        unshared_sizes = {id(context.fits): estimate_nbytes(context.fits.jobs.get_results()), id(self): _OVERHEAD_BYTES}
        return {id(item): estimate_nbytes(item) for item in objects} | unshared_sizes

    def attach_audit(self, audit: Audit) -> None:
        """Make `audit` and its table the current ones."""
        self.table, self.runner = audit.table, BackgroundRunner(audit)

    def set_selection(self, key: str, value: Any) -> None:
        """Store the value of a control that selects what to display."""
        self.ui_state.selections = self.ui_state.selections | {key: value}
