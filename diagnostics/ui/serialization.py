"""Write workspaces and audit histories to the store, and read them back. Their structure is a stored format."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from diagnostics.config.settings import ReadOptions
from diagnostics.core.audit import Audit
from diagnostics.data.second_file import NewRows
from diagnostics.errors import InputError
from diagnostics.storage.codec import decode_value, encode_value
from diagnostics.storage.migrations.store_1 import migrate_history_1, migrate_workspace_1
from diagnostics.storage.record_format import NEWER_FORMAT_MESSAGE, decode_record, encode_record
from diagnostics.storage.store import STORE_READ_ERRORS, BlobStorage, StaleWriteError, Store
from diagnostics.ui.audit_history import AuditHistory, compute_owner_id
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_loading import reapply_ui_state
from diagnostics.ui.workspace_state import UIState, Upload

_FORMAT_VERSION = 2


@dataclass(frozen=True)
class _StoredFile:
    """An attached file in a manifest. The field names are a stored format."""

    name: str
    part: str  # the key of the blob that holds the compressed content
    options: ReadOptions


@dataclass(frozen=True)
class _WorkspaceManifest:
    """The stored form of a workspace. The field names are a stored format."""

    version: int
    owner: str
    screen: UIState
    upload: str | None  # the blob key of the uploaded file, kept so that it can be parsed with other options
    record: Any
    files: dict[str, _StoredFile] = field(default_factory=dict)


def write_workspace(store: Store, workspace: Workspace, revision: bytes | None) -> bytes:
    """Replace the stored workspace at `revision`, and return the new revision."""

    def build_manifest(blobs: BlobStorage) -> Any:
        """Write the workspace's files and tables to `blobs`, and return the JSON content that refers to them."""
        upload, audit = workspace.upload, workspace.last_valid_audit
        upload_key = blobs.write_blob(upload, lambda: zlib.compress(upload.content, 1)) if upload else None
        files = {role: _write_attached_file(file, blobs) for role, file in workspace.files_by_role.items()}
        manifest = _WorkspaceManifest(_FORMAT_VERSION, workspace.owner_id, workspace.ui_state, upload_key, None, files)
        return encode_value(manifest, blobs) | {"record": encode_record(audit.record, blobs) if audit else None}

    return store.write_manifest(workspace.token, workspace.owner_id, build_manifest, revision)


def _write_attached_file(file: NewRows, blobs: BlobStorage) -> _StoredFile:
    """Write the compressed content of `file` as a blob, and return its manifest entry."""
    content = file.source
    assert isinstance(content, bytes)
    return _StoredFile(file.name, blobs.write_blob(file, lambda: zlib.compress(content, 1)), file.options)


def _read_attached_file(file: _StoredFile, blobs: BlobStorage) -> NewRows:
    """Read and decompress the blob that the manifest entry `file` refers to."""
    restored: NewRows = blobs.read_blob(file.part, lambda blob: NewRows(zlib.decompress(blob), file.name, file.options))
    return restored


def read_workspace(store: Store, token: str) -> tuple[Workspace, bytes] | None:
    """Return the workspace and its revision, or None if it is absent. Raise InputError if it is unreadable."""
    try:
        if not (manifest := store.read_manifest(token)):
            return None
        return _decode_workspace(token, manifest.content, manifest.blobs), manifest.revision
    except InputError:
        raise
    except STORE_READ_ERRORS as error:
        raise InputError(
            "That audit is damaged in the server's store. Upload its table or saved audit again."
        ) from error


def _decode_workspace(token: str, encoded: Any, blobs: BlobStorage) -> Workspace:
    """Rebuild a workspace from the manifest content `encoded`, migrating format 1 and rejecting a newer format."""
    if encoded["version"] > _FORMAT_VERSION:
        raise InputError(NEWER_FORMAT_MESSAGE)
    migrated = migrate_workspace_1(encoded) if encoded["version"] == 1 else encoded
    manifest: _WorkspaceManifest = decode_value(migrated, blobs, _WorkspaceManifest)
    workspace = Workspace(manifest.owner, manifest.screen)
    workspace.token = token
    if manifest.record:
        workspace.attach_audit(Audit.from_record(decode_record(manifest.record, blobs)))
    if manifest.upload:
        workspace.upload = blobs.read_blob(
            manifest.upload, lambda blob: Upload(manifest.screen.file_name, zlib.decompress(blob))
        )
    workspace.files_by_role = {role: _read_attached_file(file, blobs) for role, file in manifest.files.items()}
    reapply_ui_state(workspace)
    return workspace


def sync_history(store: Store, browser_secret: str, history: AuditHistory, audit_exists: Callable[[str], bool]) -> None:
    """Merge the stored history into `history`, and write it back if more than the visit times changed.

    Retry if another server writes in between.
    """
    token = _get_history_token(browser_secret)
    revision, stored_history = store.get_revision(token), read_history(store, browser_secret)
    history.merge_entries(stored_history, audit_exists)
    if history.has_same_entries(stored_history):
        store.record_visit(token)
        return
    try:
        store.write_manifest(
            token,
            compute_owner_id(browser_secret),
            lambda blobs: {"version": _FORMAT_VERSION, "history": encode_value(history, blobs)},
            revision,
        )
    except StaleWriteError:
        sync_history(store, browser_secret, history, audit_exists)


def read_history(store: Store, browser_secret: str) -> AuditHistory:
    """Return the browser's stored history, or an empty one if it is absent or corrupt.

    A corrupt history loses no audit: each is listed again when its URL is next opened.
    """
    try:
        if not (manifest := store.read_manifest(_get_history_token(browser_secret))):
            return AuditHistory()
        content = manifest.content if "version" in manifest.content else migrate_history_1(manifest.content)
        history: AuditHistory = decode_value(content["history"], manifest.blobs, AuditHistory)
    except STORE_READ_ERRORS:
        return AuditHistory()
    return history


def _get_history_token(browser_secret: str) -> str:
    """Return the store token of a browser's history.

    The prefix is a stored format. Its space prevents a collision with any workspace token.
    """
    return f"shelf {browser_secret}"
