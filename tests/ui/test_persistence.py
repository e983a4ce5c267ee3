"""Test persistence through the registry. A new WorkspaceRegistry on the same directory simulates a restart."""

import errno
import os
import shutil
import time
import zlib
from pathlib import Path

import pytest

import diagnostics
from diagnostics import InputError
from diagnostics.storage.store import Store, create_store_from_environment
from diagnostics.ui.registry import WorkspaceRegistry
from diagnostics.ui.workspace_loading import update_read_options
from diagnostics.ui.workspace_review import update_review
from diagnostics.ui.workspace_settings import update_settings
from tests.helpers import forbid_fits, make_csv_inputs, make_signal_frame

FORMAT_1_STORE_DIRECTORY = Path(__file__).with_name("store-1")
# Browser secrets. The format 1 stores were written with the secret "me".
OWNER, OTHER_BROWSER = "me", "them"
SECONDS_PER_DAY = 86_400


@pytest.fixture
def create_registry(tmp_path):
    """Return a function that creates a registry on the test's store directory, as a newly started server does."""
    return lambda: WorkspaceRegistry(Store(tmp_path))


def create_saved_workspace(registry, frame, browser_secret=OWNER, **changes):
    """Create a workspace for `frame` with 5 trees and the setting `changes`, save it, and return it."""
    workspace = registry.create_workspace(make_csv_inputs(frame), browser_secret)
    update_settings(workspace, trees=5, **changes)
    registry.save_workspace(workspace, browser_secret).result()
    return workspace


def save_note(registry, token, note):
    """Set the review's notes in the owner's workspace, and wait for the write."""
    workspace = registry.find_owned_workspace(token, OWNER)
    update_review(workspace, notes=note)
    registry.save_workspace(workspace, OWNER).result()


def read_note(registry, token):
    return registry.open_link(token, OWNER).audit.review.notes


def visit_workspace(registry, token):
    """Open and save the workspace as a page view does, and return it, or None if it does not exist."""
    workspace = registry.open_link(token, OWNER)
    if workspace:
        registry.save_workspace(workspace, OWNER).result()
    return workspace


def list_recent_tokens(registry):
    return [entry.token for entry in registry.list_recent_audits(OWNER)]


def measure_directory_bytes(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


def backdate_files(directory, day_count):
    """Set the access and modification times of every file in `directory` to `day_count` days ago."""
    timestamp = time.time() - day_count * SECONDS_PER_DAY
    for path in directory.iterdir():
        os.utime(path, (timestamp, timestamp))


def truncate_blobs(directory):
    """Corrupt every blob in the store by removing its last bytes."""
    for path in directory.glob("*.sealed"):
        path.write_bytes(path.read_bytes()[:-5])


def raise_disk_full(_file_descriptor):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_results_notes_and_holdout_log_are_restored_without_refitting(create_registry, monkeypatch):
    registry = create_registry()
    workspace = create_saved_workspace(registry, make_signal_frame())
    update_review(workspace, notes="Agreed.")
    registry.evaluate_test_set(workspace)
    before = diagnostics.to_json(workspace.audit)
    registry.save_new_results().result()
    forbid_fits(monkeypatch)
    restored = create_registry().find_owned_workspace(workspace.token, OWNER)
    assert (diagnostics.to_json(restored.audit), restored.audit.review.notes) == (before, "Agreed.")
    update_read_options(restored, footer_rows=100)
    assert len(restored.table.frame) == 500


def test_format_1_audit_is_restored_without_refitting(create_registry, tmp_path, monkeypatch):
    shutil.copytree(FORMAT_1_STORE_DIRECTORY, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    forbid_fits(monkeypatch)
    registry = create_registry()
    (entry,) = registry.list_recent_audits(OWNER)
    audit = registry.find_owned_workspace(entry.token, OWNER).audit
    assert (audit.review.notes, audit.is_test_set_open, audit.threshold().rule.kind) == ("Agreed.", True, "max_fpr")


def test_format_1_store_preserves_remedies_suggestions_files_and_redirects(create_registry, tmp_path):
    shutil.copytree(
        FORMAT_1_STORE_DIRECTORY.with_name("store-1-remedied"),
        tmp_path,
        dirs_exist_ok=True,
        copy_function=shutil.copyfile,
    )
    revoked_token = "6zECp4b1gx_I-QLviVQUYs81"
    for registry in (create_registry(), create_registry()):
        april, march = (
            registry.find_owned_workspace(entry.token, OWNER)
            for entry in sorted(registry.list_recent_audits(OWNER), key=lambda entry: entry.name)
        )
        assert registry.find_owned_workspace(revoked_token, OWNER) is march
        suggestion = april.ui_state.settings_suggestion
        assert (suggestion.audit_name, suggestion.evaluation_config.rule.value) == ("march.csv", 0.7)
        assert march.ui_state.applied_remedies[0].label == "Leave it out (refund)"
        assert march.ui_state.selections == {"Column": "a"}
        assert (march.audit.review.notes, march.audit.review.rule.requires_confidence) == ("Leak removed.", False)
        assert march.audit.is_test_set_open
        assert [file.name for file in march.files_by_role.values()] == ["new.csv"]
        update_review(march, title="Written again in the current format")
        registry.save_workspace(march, OWNER).result()


def test_invalid_settings_are_restored_with_their_error(create_registry):
    workspace = create_saved_workspace(create_registry(), make_signal_frame(), exclude=list("abcd"))
    restored = create_registry().find_owned_workspace(workspace.token, OWNER)
    assert restored.audit is None
    assert isinstance(restored.settings_error, InputError)
    assert str(restored.settings_error) == str(workspace.settings_error)


def test_store_directory_contains_no_plaintext(create_registry, tmp_path):
    workspace = create_saved_workspace(
        create_registry(), make_signal_frame().assign(private_column="private cell").iloc[:, ::-1], target="y"
    )
    store_bytes = b"".join(path.name.encode() + path.read_bytes() for path in tmp_path.iterdir())
    assert not any(plaintext in store_bytes for plaintext in (b"private", b"t.csv", b"PAR1", workspace.token.encode()))
    blob_bytes = b"".join(path.read_bytes() for path in tmp_path.glob("*.sealed"))
    assert len(zlib.compress(blob_bytes)) >= len(blob_bytes)
    assert create_registry().open_link("A" * 24, OWNER) is None


def test_table_is_stored_once_across_setting_changes_copies_and_restarts(create_registry, tmp_path):
    registry = create_registry()
    workspace = create_saved_workspace(registry, make_signal_frame(20_000))
    initial_bytes = measure_directory_bytes(tmp_path)
    for seed in range(3):
        update_settings(workspace, seed=seed)
        registry.save_workspace(workspace, OWNER).result()
    for browser_secret in "abc":
        registry = create_registry()
        registry.save_workspace(registry.open_link(workspace.token, browser_secret), browser_secret).result()
    assert measure_directory_bytes(tmp_path) < 1.05 * initial_bytes


def test_browser_lists_and_deletes_only_audits_that_it_owns(create_registry, tmp_path):
    registry = create_registry()
    owned_workspace = create_saved_workspace(registry, make_signal_frame())
    foreign_workspace = create_saved_workspace(registry, make_signal_frame(seed=1), OTHER_BROWSER)
    copy = registry.open_link(owned_workspace.token, OTHER_BROWSER)
    registry.save_workspace(copy, OTHER_BROWSER).result()
    registry = create_registry()
    assert list_recent_tokens(registry) == [owned_workspace.token]
    registry.delete_workspace(foreign_workspace.token, OWNER)
    registry.delete_workspace(owned_workspace.token, OWNER)
    assert create_registry().list_recent_audits(OWNER) == ()
    assert create_registry().open_link(owned_workspace.token, OWNER) is None
    for workspace in (foreign_workspace, copy):
        assert len(create_registry().find_owned_workspace(workspace.token, OTHER_BROWSER).table.frame) == 600
        registry.delete_workspace(workspace.token, OTHER_BROWSER)
    assert not list(tmp_path.glob("*.sealed"))


def test_revoked_token_redirects_only_the_owner_before_and_after_restart(create_registry):
    registry = create_registry()
    workspace = create_saved_workspace(registry, make_signal_frame())
    revoked_token = workspace.token
    registry.revoke_token(workspace, OWNER)
    for server in (registry, create_registry()):
        assert server.open_link(revoked_token, OTHER_BROWSER) is None
        assert (
            server.find_owned_workspace(revoked_token, OWNER).token
            == server.list_recent_audits(OWNER)[0].token
            != revoked_token
        )


def test_store_enforces_size_and_age_limits(create_registry, tmp_path, monkeypatch):
    monkeypatch.setenv("FOREST_AUDIT_STORE_EVICT", "1")
    monkeypatch.setenv("FOREST_AUDIT_STORE_DAYS", "30")
    monkeypatch.setenv("FOREST_AUDIT_STORE_MB", "2")
    (tmp_path / "notes.head").write_text("somebody else's")
    registry = create_registry()
    workspaces = [create_saved_workspace(registry, make_signal_frame(8000, seed)) for seed in range(4)]
    assert measure_directory_bytes(tmp_path) <= 2_000_000
    assert [registry.store.has_manifest(workspace.token) for workspace in workspaces] == [False, False, True, True]
    oversized_workspace = create_saved_workspace(registry, make_signal_frame(40_000))
    assert "larger than the server's whole store" in registry.get_storage_failure_reason(oversized_workspace)
    assert registry.store.has_manifest(workspaces[2].token)

    backdate_files(tmp_path, day_count=31)
    assert create_registry().open_link(workspaces[3].token, OWNER) is None
    create_registry().run_maintenance()
    assert {path.name for path in tmp_path.iterdir()} - {"lock"} == {"notes.head"}


def test_full_disk_is_reported_and_preserves_last_saved_state(create_registry, monkeypatch):
    registry = create_registry()
    workspace = create_saved_workspace(registry, make_signal_frame())
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", raise_disk_full)
        update_settings(workspace, seed=1)
        registry.save_workspace(workspace, OWNER).result()
    assert "no space left on device" in registry.get_storage_failure_reason(workspace)
    assert create_registry().find_owned_workspace(workspace.token, OWNER).audit.settings.seed == 42
    registry.save_workspace(workspace, OWNER).result()
    assert registry.get_storage_failure_reason(workspace) is None
    assert create_registry().find_owned_workspace(workspace.token, OWNER).audit.settings.seed == 1


def test_corrupt_blob_raises_input_error(create_registry, tmp_path):
    workspace = create_saved_workspace(create_registry(), make_signal_frame())
    next(tmp_path.glob("*.sealed")).write_bytes(bytes(100))
    with pytest.raises(InputError, match="damaged in the server's store"):
        create_registry().open_link(workspace.token, OWNER)


def test_store_defaults_to_user_data_directory_and_can_be_disabled(monkeypatch):
    monkeypatch.delenv("FOREST_AUDIT_STORE")
    assert create_store_from_environment().directory.name == "forest-audit"
    monkeypatch.setenv("FOREST_AUDIT_STORE", "off")
    assert create_store_from_environment() is None


def test_unvisited_audit_never_expires_by_default(create_registry, tmp_path):
    token = create_saved_workspace(create_registry(), make_signal_frame()).token
    backdate_files(tmp_path, day_count=3000)
    create_registry().run_maintenance()
    assert list_recent_tokens(create_registry()) == [token]
    assert create_registry().find_owned_workspace(token, OWNER).audit


def test_history_length_is_not_limited(create_registry):
    registry = create_registry()
    workspace = create_saved_workspace(registry, make_signal_frame(50))
    for _ in range(110):
        copy = registry.open_link(workspace.token, OTHER_BROWSER)
        registry.save_workspace(copy, OTHER_BROWSER).result()
    assert len(create_registry().list_recent_audits(OTHER_BROWSER)) == 110


def test_full_store_evicts_nothing_and_retries_write_after_deletion(create_registry, monkeypatch):
    monkeypatch.setenv("FOREST_AUDIT_STORE_MB", "2")
    registry = create_registry()
    first, second, third = (create_saved_workspace(registry, make_signal_frame(8000, seed)) for seed in range(3))
    assert registry.get_write_failure(third).store_size_bytes is not None
    assert "store is full" in registry.get_storage_failure_reason(third)
    save_note(registry, first.token, "A note still fits.")
    registry.run_maintenance()
    assert read_note(create_registry(), first.token) == "A note still fits."
    assert registry.store.has_manifest(second.token)
    registry.delete_workspace(second.token, OWNER)
    registry.run_maintenance()
    assert registry.get_storage_failure_reason(third) is None
    assert create_registry().find_owned_workspace(third.token, OWNER).audit


@pytest.mark.parametrize("should_restart", [False, True])
def test_corrupt_blob_is_rewritten_on_next_save(create_registry, tmp_path, should_restart):
    registry = create_registry()
    workspace = create_saved_workspace(registry, make_signal_frame())
    truncate_blobs(tmp_path)
    if should_restart:
        registry = create_registry()
        workspace = create_saved_workspace(registry, make_signal_frame())
    save_note(registry, workspace.token, "Typed after the damage.")
    assert read_note(create_registry(), workspace.token) == "Typed after the damage."


def test_saving_unchanged_cached_workspace_repairs_corrupt_blobs(create_registry, tmp_path):
    registry = create_registry()
    workspace = create_saved_workspace(registry, make_signal_frame())
    truncate_blobs(tmp_path)
    registry.save_workspace(workspace, OWNER).result()
    assert create_registry().open_link(workspace.token, OWNER).audit.settings.trees == 5


def test_visit_loads_edit_from_another_server_without_writing(create_registry, tmp_path):
    first_server, second_server = create_registry(), create_registry()
    token = create_saved_workspace(first_server, make_signal_frame()).token
    save_note(first_server, token, "old")
    save_note(second_server, token, "new")
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in tmp_path.glob("*.*")}
    for registry in (first_server, second_server, create_registry()):
        assert visit_workspace(registry, token).audit.review.notes == "new"
        registry.save_all_workspaces().result()
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in tmp_path.glob("*.*")} == before


def test_conflicting_edit_is_saved_as_separate_audit(create_registry):
    first_server, second_server = create_registry(), create_registry()
    token = create_saved_workspace(first_server, make_signal_frame()).token
    save_note(second_server, token, "newer")
    save_note(first_server, token, "stale")
    assert read_note(first_server, token) == "newer"
    copy_token = first_server.conflict_copy_tokens[token]
    assert read_note(create_registry(), copy_token) == "stale"
    assert set(list_recent_tokens(create_registry())) == {token, copy_token}


def test_new_results_from_another_server_do_not_conflict_with_edits(create_registry):
    first_server, second_server = create_registry(), create_registry()
    token = create_saved_workspace(first_server, make_signal_frame()).token
    visit_workspace(second_server, token).audit.predictions()
    second_server.save_new_results().result()
    save_note(first_server, token, "mine")
    assert (read_note(second_server, token), first_server.conflict_copy_tokens) == ("mine", {})


def test_two_servers_share_history_and_do_not_restore_deleted_audit(create_registry):
    first_server, second_server = create_registry(), create_registry()
    assert first_server.list_recent_audits(OWNER) == second_server.list_recent_audits(OWNER) == ()
    first_token = create_saved_workspace(first_server, make_signal_frame()).token
    second_token = create_saved_workspace(second_server, make_signal_frame(seed=1)).token
    assert set(list_recent_tokens(create_registry())) == {first_token, second_token}
    second_server.list_recent_audits(OWNER)
    second_server.delete_workspace(first_token, OWNER)
    assert visit_workspace(first_server, first_token) is None
    assert list_recent_tokens(create_registry()) == [second_token]


def test_workspace_is_not_evicted_until_its_write_succeeds(create_registry, monkeypatch):
    registry = create_registry()
    workspace = create_saved_workspace(registry, make_signal_frame())
    monkeypatch.setenv("FOREST_AUDIT_IDLE_MINUTES", "0")
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", raise_disk_full)
        registry.evaluate_test_set(workspace)
        save_note(registry, workspace.token, "Typed on a full disk.")
        registry.run_maintenance()
        assert registry.get_cached_workspace(workspace.token) is workspace
    registry.run_maintenance()
    audit = create_registry().find_owned_workspace(workspace.token, OWNER).audit
    assert audit.review.notes == "Typed on a full disk."
    assert audit.is_test_set_open
    assert registry.get_cached_workspace(workspace.token) is None
