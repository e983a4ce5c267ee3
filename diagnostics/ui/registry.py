"""The server's workspaces: an in-memory cache, bounded in bytes and idle time, backed by the store."""

import gc
import re
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache

from diagnostics.config import limits
from diagnostics.errors import InputError
from diagnostics.models.model import UserEstimator
from diagnostics.storage.store import Store, StoreWriteError, create_store_from_environment
from diagnostics.ui import serialization
from diagnostics.ui.audit_history import AuditHistory, HistoryEntry, compute_owner_id, describe_workspace_estimator
from diagnostics.ui.persistence import WorkspacePersistence, WriteConflictError, WriteFailure
from diagnostics.ui.workspace import Workspace, generate_token
from diagnostics.ui.workspace_files import COMPARISON_FILE_ROLE
from diagnostics.ui.workspace_loading import load_inputs, reattach_estimator
from diagnostics.ui.workspace_state import AuditInputs, Upload

_TOKEN_PATTERN = re.compile(r"[\w-]{24}", re.ASCII)
_MEMORY_FULL_MESSAGE = (
    "The server's memory is full of audits that it cannot store. Delete some audits, and upload this again."
)


class WorkspaceRegistry:
    """Create, find, save and evict the workspaces of all browsers. With no store, they exist only in memory."""

    def __init__(self, store: Store | None) -> None:
        self.store = store
        self._workspaces: dict[str, Workspace] = {}
        self._histories_by_secret: dict[str, AuditHistory] = {}
        self._preloaded_workspace: Workspace | None = None
        # If the command line set settings or a test file, an audit of the same file from an earlier run is not reused.
        self._has_cli_overrides = False
        self._preloaded_copy_tokens: set[str] = set()
        self._persistence = WorkspacePersistence(store) if store else None
        # From an audit's token to the token of the copy that holds this server's conflicting edits.
        self.conflict_copy_tokens: dict[str, str] = {}
        self._needs_garbage_collection = False  # set when a workspace leaves the cache
        self._lock = threading.RLock()
        # One thread serializes the store's file operations, so an earlier save cannot run after a deletion.
        self._writer = ThreadPoolExecutor(1)

    # Creating workspaces

    def preload_workspace(self, audit_inputs: AuditInputs) -> None:
        """Load the workspace of which every visitor without a link gets a copy.

        Raise a read error, or a settings error with a user estimator, unless it names an option that the visitor
        can change in the dashboard.
        """
        workspace = Workspace()
        load_inputs(workspace, audit_inputs)
        if workspace.read_error and not workspace.read_error.option:
            raise workspace.read_error
        if audit_inputs.user_estimator and workspace.settings_error and not workspace.settings_error.option:
            raise workspace.settings_error
        self._has_cli_overrides = bool(audit_inputs.setting_overrides or audit_inputs.test_upload)
        self._preloaded_workspace = workspace

    def get_initial_workspace(self, browser_secret: str) -> Workspace:
        """Return the workspace for a visit without a token.

        That is the browser's existing audit of the preloaded file, or else a new copy of the preloaded workspace.
        If nothing is preloaded, it is an empty workspace.
        """
        if not (preloaded := self._preloaded_workspace):
            return Workspace()
        if preloaded.upload:
            estimator_description = describe_workspace_estimator(preloaded)
            existing = self.find_workspace_for_upload(preloaded.upload, browser_secret, estimator_description)
            if existing and (not self._has_cli_overrides or existing.token in self._preloaded_copy_tokens):
                return existing
        workspace = preloaded.copy_for_owner(compute_owner_id(browser_secret))
        workspace.ui_state.copied_from = None
        self._preloaded_copy_tokens.add(workspace.token)
        return self._register_new_workspace(workspace, browser_secret)

    def find_workspace_for_upload(
        self, upload: Upload, browser_secret: str, estimator_description: str = ""
    ) -> Workspace | None:
        """Return this browser's workspace with the same file name, content and estimator, if one is readable."""
        entry = self.get_history(browser_secret).find_entry_for_upload(
            upload.name, upload.sha256, estimator_description
        )
        try:
            return self.find_owned_workspace(entry.token, browser_secret) if entry else None
        except InputError:
            return None

    def create_workspace(self, audit_inputs: AuditInputs, browser_secret: str) -> Workspace:
        """Load `audit_inputs` into a new workspace owned by the browser.

        If unsaved workspaces already exceed the memory limit, load nothing and set the workspace's `read_error`.
        """
        workspace = Workspace(compute_owner_id(browser_secret))
        if self._measure_unsaved_bytes() > limits.AUDIT_CACHE.value * limits.MEGABYTE:
            workspace.ui_state.file_name = audit_inputs.upload.name
            workspace.read_error = InputError(_MEMORY_FULL_MESSAGE)
            return self._add_to_cache(workspace)
        load_inputs(workspace, audit_inputs)
        reattach_estimator(workspace, self._preloaded_estimator)
        return self._register_new_workspace(workspace, browser_secret)

    @property
    def _preloaded_estimator(self) -> UserEstimator | None:
        return self._preloaded_workspace.user_estimator if self._preloaded_workspace else None

    def _register_new_workspace(self, workspace: Workspace, browser_secret: str) -> Workspace:
        """Attach a settings suggestion to `workspace`, add it to the cache and the browser's history, and return it."""
        has_comparison = COMPARISON_FILE_ROLE in workspace.files_by_role
        suggestion = None if has_comparison else self.get_history(browser_secret).find_settings_suggestion(workspace)
        workspace.ui_state.settings_suggestion = suggestion
        self._add_to_cache(workspace)
        self.get_history(browser_secret).record_workspace(workspace)
        self._writer.submit(self._enforce_cache_limits)
        return workspace

    # Finding workspaces

    def find_owned_workspace(self, token: str, browser_secret: str) -> Workspace | None:
        """Return the workspace with `token` if this browser owns it, following the redirect of a revoked token."""
        workspace = self._find_workspace(self.get_history(browser_secret).token_redirects.get(token, token))
        return workspace if workspace and workspace.owner_id == compute_owner_id(browser_secret) else None

    def open_link(self, token: str, browser_secret: str) -> Workspace | None:
        """Return the workspace with `token` to its owner, or a new copy to any other browser. None if it is absent.

        A cached workspace that another server has changed is first reconciled with the store.
        """
        token = self.get_history(browser_secret).token_redirects.get(token, token)
        if self._persistence and self._persistence.is_outdated(token) and (cached := self.get_cached_workspace(token)):
            self._writer.submit(self._write_workspace, cached).result()
        workspace, owner_id = self._find_workspace(token), compute_owner_id(browser_secret)
        if workspace is None or workspace.owner_id == owner_id:
            return workspace
        return self._add_to_cache(workspace.copy_for_owner(owner_id))

    def get_cached_workspace(self, token: str) -> Workspace | None:
        """Return the workspace with `token` if it is in memory, without reading the store."""
        return self._workspaces.get(token)

    def _find_workspace(self, token: str) -> Workspace | None:
        """Return the workspace with `token` from the cache, updating its access time, or else from the store."""
        with self._lock:
            if workspace := self._workspaces.get(token):
                workspace.last_access_time = time.monotonic()
                return workspace
        if not (self._persistence and _TOKEN_PATTERN.fullmatch(token)):
            return None
        return self._writer.submit(self._load_into_cache, self._persistence, token).result()

    def _load_into_cache(self, persistence: WorkspacePersistence, token: str) -> Workspace | None:
        """Load a workspace from the store unless it is cached, reattach the preloaded estimator, and cache it."""
        workspace = self._workspaces.get(token) or persistence.load_workspace(token)
        if not workspace:
            return None
        reattach_estimator(workspace, self._preloaded_estimator)
        return self._add_to_cache(workspace)

    def _add_to_cache(self, workspace: Workspace) -> Workspace:
        """Cache `workspace` under its token, and return it."""
        with self._lock:
            self._workspaces[workspace.token] = workspace
        return workspace

    def get_history(self, browser_secret: str) -> AuditHistory:
        """Return the browser's audit history, reading it from the store on first use."""
        with self._lock:
            if browser_secret not in self._histories_by_secret:
                self._histories_by_secret[browser_secret] = self._read_stored_history(browser_secret)
            return self._histories_by_secret[browser_secret]

    def _read_stored_history(self, browser_secret: str) -> AuditHistory:
        """Return the browser's history from the store, or an empty history if there is no store."""
        return serialization.read_history(self.store, browser_secret) if self.store else AuditHistory()

    def list_recent_audits(self, browser_secret: str) -> tuple[HistoryEntry, ...]:
        """Return the browser's existing audits, including those from other servers, most recently visited first."""
        history = self.get_history(browser_secret)
        history.merge_entries(self._read_stored_history(browser_secret), self._has_workspace)
        return history.entries

    def _has_workspace(self, token: str) -> bool:
        """Return whether a workspace with `token` is in the cache or the store, and no server has deleted it."""
        if self.store and self.store.is_deleted(token):
            return False
        return token in self._workspaces or bool(self.store and self.store.has_manifest(token))

    # Saving and deleting workspaces

    def save_workspace(self, workspace: Workspace, browser_secret: str) -> Future[None]:
        """Record `workspace` in the browser's history, and queue a write to the store."""
        self.get_history(browser_secret).record_workspace(workspace)
        return self._writer.submit(self._write_workspace, workspace)

    def save_new_results(self) -> Future[None]:
        """Queue a write of each cached workspace with unsaved results, which can arrive while no page is open."""

        def write_workspaces_with_new_results() -> None:
            for workspace in self._list_cached_workspaces():
                if self.get_write_failure(workspace):
                    continue
                if self._persistence and self._persistence.has_new_results(workspace):
                    self._write_workspace(workspace)

        return self._writer.submit(write_workspaces_with_new_results)

    def save_all_workspaces(self) -> Future[None]:
        """Queue a write of every cached workspace that has unsaved changes. Call it before the server stops."""

        def write_cached_workspaces() -> None:
            for workspace in self._list_cached_workspaces():
                self._write_workspace(workspace)

        return self._writer.submit(write_cached_workspaces)

    def get_write_failure(self, workspace: Workspace) -> WriteFailure | None:
        """Return the failure of the workspace's last write, or None if it did not fail."""
        return self._persistence.failures.get(workspace.token) if self._persistence else None

    def get_storage_failure_reason(self, workspace: Workspace) -> str | None:
        """Return why the workspace's last write failed or, if it has no table, why the store is not writable."""
        if workspace.table:
            return failure.reason if (failure := self.get_write_failure(workspace)) else None
        try:
            if self.store:
                self.store.validate_writable()
        except StoreWriteError as error:
            return str(error)
        return None

    def _write_workspace(self, workspace: Workspace) -> None:
        """Write `workspace` and its owner's history to the store, unless it has no table or has left the cache."""
        if not (self._persistence and workspace.table and self.get_cached_workspace(workspace.token) is workspace):
            return
        try:
            self._persistence.save_workspace(workspace)
        except WriteConflictError as conflict:
            self._handle_write_conflict(workspace, conflict.has_unsaved_edits)
        for browser_secret in self._list_owner_secrets(workspace):
            self._write_history(browser_secret)

    def _handle_write_conflict(self, workspace: Workspace, has_unsaved_edits: bool) -> None:
        """Remove `workspace` from the cache, so that the next visit loads the version that another server wrote.

        If it has unsaved edits, save it as a separate audit under a new token.
        """
        original_token = workspace.token
        workspace.pause_audit()
        self._remove_from_cache(original_token)
        if has_unsaved_edits:
            workspace.token = generate_token()
            workspace.ui_state.file_name = f"{workspace.ui_state.file_name} (conflicting copy)"
            self._add_to_cache(workspace)
            self.conflict_copy_tokens[original_token] = workspace.token
            for browser_secret in self._list_owner_secrets(workspace):
                self.get_history(browser_secret).record_workspace(workspace)
            self._write_workspace(workspace)

    def _list_owner_secrets(self, workspace: Workspace) -> list[str]:
        """Return the browser secrets, among those with a cached history, that hash to the workspace's owner ID."""
        with self._lock:
            return [secret for secret in self._histories_by_secret if compute_owner_id(secret) == workspace.owner_id]

    def _write_history(self, browser_secret: str) -> None:
        """Merge the browser's history with the stored one and write it back, ignoring a write failure."""
        if self.store:
            with suppress(StoreWriteError):  # the workspace's write fails too, and that failure is reported
                serialization.sync_history(
                    self.store, browser_secret, self.get_history(browser_secret), self._has_workspace
                )

    def evaluate_test_set(self, workspace: Workspace) -> None:
        """Open the test set of the workspace's audit.

        If the workspace is a copy, log in the original only that a copy opened the test set, not the copy's settings.
        """
        if not workspace.audit:
            return
        workspace.audit.open_test()
        try:
            original = self._find_workspace(workspace.ui_state.copied_from or "")
        except InputError:
            return
        if original and (audit := original.last_valid_audit):
            audit.record.holdout_log.record_open_event_in_copy(
                audit.dataset.test_set_digest, audit.record.evaluation_config
            )
            self._writer.submit(self._write_workspace, original)

    def revoke_token(self, workspace: Workspace, browser_secret: str) -> None:
        """Give `workspace` a new token. The old one stops working, except as a redirect in the owner's browser."""

        def replace_token() -> None:
            old_token, workspace.token = workspace.token, generate_token()
            self._add_to_cache(workspace)
            self.get_history(browser_secret).record_redirect(old_token, workspace.token)
            self.get_history(browser_secret).record_workspace(workspace)
            self._write_workspace(workspace)
            self._delete_from_cache_and_store(old_token, browser_secret)

        self._writer.submit(replace_token).result()

    def delete_workspace(self, token: str, browser_secret: str) -> None:
        """Stop and permanently delete the workspace with `token`, if it is in this browser's history."""
        if any(entry.token == token for entry in self.get_history(browser_secret).entries):
            if workspace := self._workspaces.get(token):
                workspace.pause_audit()
            self._writer.submit(self._delete_from_cache_and_store, token, browser_secret).result()

    def _delete_from_cache_and_store(self, token: str, browser_secret: str) -> None:
        """Remove the workspace with `token` from the cache, the browser's history and the store."""
        self._remove_from_cache(token)
        self.get_history(browser_secret).remove_entries(token)
        if self.store:
            self.store.delete_manifest(token)
        self._write_history(browser_secret)

    # Enforcing memory limits

    def run_maintenance(self) -> None:
        """Retry failed writes, enforce the cache limits, and collect garbage in memory and in the store."""
        self._writer.submit(self._retry_failed_writes).result()
        self._writer.submit(self._enforce_cache_limits).result()
        if self._needs_garbage_collection:
            self._needs_garbage_collection = False
            gc.collect()  # an audit has reference cycles, and Python rarely collects the oldest generation
        if self.store:
            self._writer.submit(self.store.collect_garbage).result()

    def _retry_failed_writes(self) -> None:
        """Write again each cached workspace whose last write failed, if a retry may succeed."""
        for workspace in self._list_cached_workspaces():
            if self._persistence and self._persistence.should_retry_write(workspace.token):
                self._write_workspace(workspace)

    def _measure_unsaved_bytes(self) -> int:
        """Return the memory used by the workspaces whose last write failed, counting shared objects once."""
        bytes_by_object: dict[int, int] = {}
        for workspace in self._list_cached_workspaces():
            if self.get_write_failure(workspace):
                bytes_by_object |= workspace.measure_bytes_by_object()
        return sum(bytes_by_object.values())

    def _enforce_cache_limits(self) -> None:
        """Evict idle workspaces and the least recently used ones over the byte limit, and drop unused histories.

        The most recently used workspace is exempt from the byte limit.
        """
        max_bytes = limits.AUDIT_CACHE.value * limits.MEGABYTE
        retained_sizes: dict[int, int] = {}  # bytes by object ID
        for workspace in sorted(self._list_cached_workspaces(), key=lambda workspace: -workspace.last_access_time):
            combined_sizes = retained_sizes | workspace.measure_bytes_by_object()
            retained_bytes, combined_bytes = sum(retained_sizes.values()), sum(combined_sizes.values())
            is_over_limit = retained_bytes > 0 and combined_bytes > max(retained_bytes, max_bytes)
            is_idle = time.monotonic() - workspace.last_access_time > 60 * limits.IDLE_MINUTES.value
            if is_idle or is_over_limit:
                self._evict_workspace(workspace)
            else:
                retained_sizes = combined_sizes
        owner_ids = {workspace.owner_id for workspace in self._list_cached_workspaces()}
        with self._lock:
            self._histories_by_secret = {
                secret: history
                for secret, history in self._histories_by_secret.items()
                if compute_owner_id(secret) in owner_ids
            }

    def _evict_workspace(self, workspace: Workspace) -> None:
        """Pause and save `workspace`, and remove it from the cache. It stays cached if its write has failed."""
        workspace.pause_audit()
        if not self.get_write_failure(workspace):
            self._write_workspace(workspace)
        if not self.get_write_failure(workspace):
            self._remove_from_cache(workspace.token)

    def _list_cached_workspaces(self) -> list[Workspace]:
        with self._lock:
            return list(self._workspaces.values())

    def _remove_from_cache(self, token: str) -> None:
        """Remove the workspace with `token` from memory without saving it. The store is not changed."""
        with self._lock:
            self._workspaces.pop(token, None)
            if self._persistence:
                self._persistence.untrack_workspace(token)
            self._needs_garbage_collection = True


_registry_lock = threading.Lock()


def get_registry() -> WorkspaceRegistry:
    """Return the process-wide registry, creating it on first use."""
    with _registry_lock:
        return _create_registry_once()


@cache
def _create_registry_once() -> WorkspaceRegistry:
    """Create the registry with the store that the environment configures. The caller must hold `_registry_lock`."""
    return WorkspaceRegistry(create_store_from_environment())
