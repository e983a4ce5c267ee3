"""Synchronize workspaces with the store, which other servers may also write to."""

import copy
import json
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from diagnostics.config.settings import ReadOptions, Settings
from diagnostics.core.holdout_log import DRAW_EVENT_KINDS, HoldoutEvent
from diagnostics.core.record import AnalysisRequest, Review, VersionedResult
from diagnostics.errors import InputError
from diagnostics.storage.store import StaleWriteError, Store, StoreFullError, StoreWriteError
from diagnostics.ui import serialization
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_state import UIState


class _AttachedFile(NamedTuple):
    """The fields of an attached file, which unlike NewRows are compared by value."""

    name: str
    source: bytes | pd.DataFrame
    options: ReadOptions


@dataclass(frozen=True)
class _UserEdits:
    """The user's input to a workspace, which cannot be recomputed. The last three fields need a valid audit."""

    read_options: ReadOptions
    setting_values_json: str  # compared as JSON, because the store turns tuples into lists
    files_by_role: dict[str, _AttachedFile]
    settings: Settings | None = None
    review: Review | None = None
    non_draw_events: tuple[HoldoutEvent, ...] = ()


@dataclass(frozen=True)
class _Snapshot:
    """A workspace's state at one time. Comparing two snapshots detects changes."""

    edits: _UserEdits
    ui_state: UIState
    results: dict[AnalysisRequest, VersionedResult] | None = None  # None without a valid audit
    viewed_requests: dict[str, AnalysisRequest] | None = None
    holdout_events: tuple[HoldoutEvent, ...] = ()

    @classmethod
    def from_workspace(cls, workspace: Workspace) -> _Snapshot:
        """Capture the current state of `workspace`, with the user's edits separate from derived state."""
        ui_state, audit = copy.deepcopy(workspace.ui_state), workspace.last_valid_audit
        files = {
            role: _AttachedFile(file.name, file.source, file.options) for role, file in workspace.files_by_role.items()
        }
        edits = _UserEdits(ui_state.read_options, json.dumps(ui_state.setting_values, sort_keys=True), files)
        if not audit:
            return cls(edits, ui_state)
        record = audit.record
        non_draw_events = tuple(event for event in record.holdout_log.events if event.kind not in DRAW_EVENT_KINDS)
        edits = replace(edits, settings=record.settings, review=replace(record.review), non_draw_events=non_draw_events)
        return cls(edits, ui_state, record.results, record.viewed_requests, record.holdout_log.events)


@dataclass(frozen=True)
class _StoredState:
    """What the store held for a workspace when this server last read or wrote it."""

    revision: bytes
    snapshot: _Snapshot
    blob_signatures: list[tuple[int, int] | None]  # the size and modification time of each blob file


@dataclass(frozen=True)
class WriteFailure:
    """Why a workspace's last write failed."""

    reason: str
    store_size_bytes: int | None = None  # set only if the store was full


class WriteConflictError(Exception):
    """Another server has changed or deleted the audit, so this workspace was not written."""

    def __init__(self, has_unsaved_edits: bool) -> None:
        self.has_unsaved_edits = has_unsaved_edits


class WorkspacePersistence:
    """Load and save workspaces, detecting conflicting writes by other servers.

    Only the registry's writer thread may call `load_workspace`, `save_workspace` and `untrack_workspace`.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.failures: dict[str, WriteFailure] = {}  # by token
        self._stored_states: dict[str, _StoredState] = {}  # by token

    def load_workspace(self, token: str) -> Workspace | None:
        """Read the workspace with `token` from the store and track its revision. Return None if it is absent."""
        if not (loaded := serialization.read_workspace(self.store, token)):
            return None
        workspace, revision = loaded
        self._record_stored_state(token, revision, _Snapshot.from_workspace(workspace))
        return workspace

    def is_outdated(self, token: str) -> bool:
        """Return whether another server has changed or deleted the workspace since this one read or wrote it."""
        stored = self._stored_states.get(token)
        return bool(stored and self.store.has_changed(token, stored.revision))

    def has_new_results(self, workspace: Workspace) -> bool:
        """Return whether the workspace's audit has results that are not in the store yet."""
        stored, audit = self._stored_states.get(workspace.token), workspace.last_valid_audit
        if not audit:
            return False
        return not (stored and stored.snapshot.results is audit.record.results)

    def should_retry_write(self, token: str) -> bool:
        """Return whether the last write failed and a retry may succeed.

        A full store is retried only after it has shrunk, because encoding a large table is slow.
        """
        if not (failure := self.failures.get(token)):
            return False
        return failure.store_size_bytes is None or self.store.measure_size() < failure.store_size_bytes

    def save_workspace(self, workspace: Workspace) -> None:
        """Write the workspace if it has changed. Raise WriteConflictError, and put any other error in `failures`."""
        token = workspace.token
        try:
            self._write_if_changed(workspace)
            self.failures.pop(token, None)
        except StoreFullError as error:
            self.failures[token] = WriteFailure(str(error), self.store.measure_size())
        except StoreWriteError as error:
            self.failures[token] = WriteFailure(str(error))
        except WriteConflictError:
            raise
        except Exception as error:  # no caller reads this thread's result, so the error would go unnoticed
            self.failures[token] = WriteFailure(f"of an unexpected {type(error).__name__}")

    def _write_if_changed(self, workspace: Workspace) -> None:
        """Write the workspace, unless the store has an intact and identical copy; then only record a visit.

        Raise WriteConflictError if another server's changes would be overwritten.
        """
        token, snapshot = workspace.token, _Snapshot.from_workspace(workspace)
        stored = self._stored_states.get(token)
        revision = stored.revision if stored else None
        if stored and self.is_outdated(token):
            revision = self._resolve_conflict(token, stored.snapshot, snapshot)
        elif stored and snapshot == stored.snapshot and self._are_files_unchanged(token):
            self.store.record_visit(token)
            self._stored_states[token] = replace(stored, snapshot=snapshot)
            return
        try:
            new_revision = serialization.write_workspace(self.store, workspace, revision)
        except StaleWriteError:
            has_unsaved_edits = not stored or snapshot.edits != stored.snapshot.edits
            raise WriteConflictError(has_unsaved_edits) from None
        self._record_stored_state(token, new_revision, snapshot)

    def _record_stored_state(self, token: str, revision: bytes, snapshot: _Snapshot) -> None:
        """Record that the store now holds `snapshot` at `revision`, with the current signatures of its blobs."""
        self._stored_states[token] = _StoredState(revision, snapshot, self.store.get_blob_signatures(token))

    def _are_files_unchanged(self, token: str) -> bool:
        """Return whether the manifest exists, and each blob file still has its recorded size and modification time."""
        return (
            self.store.has_manifest(token)
            and self.store.get_blob_signatures(token) == self._stored_states[token].blob_signatures
        )

    def _resolve_conflict(self, token: str, base: _Snapshot, local: _Snapshot) -> bytes:
        """Return the stored revision to overwrite, if only this server has user edits since `base`.

        Raise WriteConflictError if `local` has no edits, or if the stored workspace is edited, deleted or unreadable.
        """
        if local.edits == base.edits:
            raise WriteConflictError(has_unsaved_edits=False)
        try:
            loaded = serialization.read_workspace(self.store, token)
        except InputError:  # corrupt, or written by a newer release
            loaded = None
        if loaded:
            stored_workspace, revision = loaded
            if _Snapshot.from_workspace(stored_workspace).edits == base.edits:
                return revision
        raise WriteConflictError(has_unsaved_edits=True)

    def untrack_workspace(self, token: str) -> None:
        """Discard the tracked revision and write failure for `token`. The store is not changed."""
        self._stored_states.pop(token, None)
        self.failures.pop(token, None)
