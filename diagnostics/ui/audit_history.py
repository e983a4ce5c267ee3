"""One browser's list of recent audits, and the test sets that it has evaluated."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from textwrap import shorten

from diagnostics.core.holdout_log import EvaluationConfig, HoldoutEvent
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_state import SettingsSuggestion

# Display lengths, in characters; a judgement. Notes are sliced first, so that long ones are not scanned in full.
_NOTES_PREVIEW_LENGTH = 60
_NOTES_SLICE_LENGTH = 200


def compute_owner_id(browser_secret: str) -> str:
    """Hash `browser_secret` into the ID stored with an audit, so that the audit's link does not reveal the secret."""
    return hashlib.sha256(browser_secret.encode()).hexdigest()


def describe_workspace_estimator(workspace: Workspace) -> str:
    """Return the description of the user's estimator: "" if there is none, "unknown" if it has no valid audit."""
    audit = workspace.last_valid_audit
    if audit and (metadata := audit.dataset.estimator):
        return metadata.description
    return "unknown" if workspace.user_estimator else ""


@dataclass(frozen=True)
class HistoryEntry:
    """The summary of one audit in a browser's history. The field names are a stored format."""

    token: str
    name: str
    upload_sha256: str | None  # None for a loaded saved audit, or a copy of a shared audit
    table_sha256: str
    columns_key: str
    target: str
    copied_from: str | None
    notes_preview: str  # the start of the review's notes
    last_visited_at: str
    evaluation_config: EvaluationConfig | None  # None if the workspace has had no valid audit
    estimator_description: str = ""  # of the user's estimator, if there is one
    resolved_settings: dict[str, str | None] = field(default_factory=dict)  # the task and the positive class
    row_count: int = 0  # 0 if the entry was stored by 0.2.0


@dataclass
class AuditHistory:
    """One browser's audits. The field names are a stored format."""

    entries: tuple[HistoryEntry, ...] = ()  # most recently visited first
    # The events that opened a test set, by the SHA-256 of the table's file.
    test_evaluations: dict[str, tuple[HoldoutEvent, ...]] = field(default_factory=dict)
    token_redirects: dict[str, str] = field(default_factory=dict)  # from a revoked token to the audit's current one

    def record_workspace(self, workspace: Workspace) -> None:
        """Put the workspace's entry first, and synchronize test set open events between its audit and the history."""
        table, audit, state = workspace.table, workspace.last_valid_audit, workspace.ui_state
        if not table:
            return
        notes = audit.review.notes[:_NOTES_SLICE_LENGTH] if audit else ""
        entry = HistoryEntry(
            token=workspace.token,
            name=state.file_name if state.file_name == table.name else f"{table.name}, from {state.file_name}",
            upload_sha256=table.sha256 if workspace.upload and not state.copied_from else None,
            table_sha256=table.sha256,
            columns_key=table.column_names_digest,
            target=state.setting_values["target"],
            copied_from=state.copied_from,
            notes_preview=shorten(notes, _NOTES_PREVIEW_LENGTH, placeholder="…"),
            last_visited_at=datetime.now(UTC).isoformat(timespec="microseconds"),
            evaluation_config=audit.record.evaluation_config if audit else None,
            estimator_description=describe_workspace_estimator(workspace),
            resolved_settings=audit.context.resolved_task_settings if audit else {},
            row_count=table.primary_row_count,
        )
        self.entries = (entry, *(other for other in self.entries if other.token != entry.token))
        if audit:
            # A test set that the user has seen counts as open in every audit of that file, including earlier saves.
            audit.record.holdout_log.merge_open_events(self.test_evaluations.get(table.sha256, ()))
            if open_events := audit.record.holdout_log.open_events:
                self.test_evaluations = self.test_evaluations | {table.sha256: tuple(open_events)}

    def remove_entries(self, *tokens: str) -> None:
        """Remove the entries for `tokens`, the redirects to them, and the open events of tables with no entry left."""
        self.entries = tuple(entry for entry in self.entries if entry.token not in tokens)
        self.token_redirects = {old: new for old, new in self.token_redirects.items() if new not in tokens}
        table_digests = {entry.table_sha256 for entry in self.entries}
        self.test_evaluations = {
            digest: events for digest, events in self.test_evaluations.items() if digest in table_digests
        }

    def merge_entries(self, other: AuditHistory, audit_exists: Callable[[str], bool]) -> None:
        """Merge in `other`, keeping the later entry for each token, and drop tokens that fail `audit_exists`."""
        oldest_first = sorted((*self.entries, *other.entries), key=lambda entry: entry.last_visited_at)
        latest_by_token = {entry.token: entry for entry in oldest_first}
        self.entries = tuple(sorted(latest_by_token.values(), key=lambda entry: entry.last_visited_at, reverse=True))
        self.token_redirects = other.token_redirects | self.token_redirects

        merged_evaluations = {}
        for digest in other.test_evaluations | self.test_evaluations:
            events = (*other.test_evaluations.get(digest, ()), *self.test_evaluations.get(digest, ()))
            merged_evaluations[digest] = tuple(dict.fromkeys(events))
        self.test_evaluations = merged_evaluations

        tokens = [*(entry.token for entry in self.entries), *self.token_redirects.values()]
        self.remove_entries(*(token for token in tokens if not audit_exists(token)))

    def has_same_entries(self, other: AuditHistory) -> bool:
        """Return whether this history equals `other`, ignoring visit times and the order of entries."""
        entries, other_entries = (
            {entry.token: replace(entry, last_visited_at="") for entry in history.entries} for history in (self, other)
        )
        return (
            entries == other_entries
            and self.test_evaluations == other.test_evaluations
            and self.token_redirects == other.token_redirects
        )

    def record_redirect(self, old_token: str, new_token: str) -> None:
        """Redirect `old_token`, and every token that redirected to it, to `new_token`."""
        updated_redirects = {
            source: new_token if target == old_token else target for source, target in self.token_redirects.items()
        }
        self.token_redirects = updated_redirects | {old_token: new_token}

    def find_previous_copy(self, workspace: Workspace) -> HistoryEntry | None:
        """Return the most recent other entry that was copied from the same shared audit as `workspace`."""
        other_entries = (entry for entry in self.entries if entry.token != workspace.token)
        return next((entry for entry in other_entries if entry.copied_from == workspace.ui_state.copied_from), None)

    def find_entry_for_upload(self, file_name: str, sha256: str, estimator_description: str) -> HistoryEntry | None:
        """Return the most recent entry with this file name, file digest and estimator."""
        expected = file_name, sha256, estimator_description
        for entry in self.entries:
            if (entry.name, entry.upload_sha256, entry.estimator_description) == expected:
                return entry
        return None

    def find_settings_suggestion(self, workspace: Workspace) -> SettingsSuggestion | None:
        """Suggest the configuration of the most recent audit with the same columns and another configuration."""
        if not (workspace.table and workspace.upload):
            return None
        current_config = workspace.audit.record.evaluation_config if workspace.audit else None
        for entry in self.entries:
            has_same_columns = entry.columns_key == workspace.table.column_names_digest
            if has_same_columns and entry.evaluation_config and entry.evaluation_config != current_config:
                return SettingsSuggestion(entry.name, entry.evaluation_config, entry.resolved_settings)
        return None
