"""Test the operations on a workspace, and its ownership and caching in the registry."""

import weakref
from dataclasses import replace

import pytest
from sklearn.linear_model import LogisticRegression

from diagnostics.config.settings import Remedy, ThresholdRule
from diagnostics.core.holdout_log import HoldoutEventKind
from diagnostics.core.record import AnalysisRequest
from diagnostics.data.column_roles import ExclusionReason
from diagnostics.data.row_selection import suggest_test_columns
from diagnostics.data.validation import describe_no_usable_features
from diagnostics.models.model import UserEstimator
from diagnostics.runtime.jobs import JobCancelledError
from diagnostics.storage.audit_archive import build_audit_archive
from diagnostics.storage.store import Store
from diagnostics.ui.registry import WorkspaceRegistry
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_files import attach_test_file, remove_test_file
from diagnostics.ui.workspace_loading import accept_settings_suggestion, load_inputs, update_read_options
from diagnostics.ui.workspace_review import update_review, update_threshold_rule
from diagnostics.ui.workspace_settings import apply_remedy, undo_remedy, update_settings
from diagnostics.ui.workspace_state import AuditInputs, Upload
from tests.helpers import make_csv_inputs, make_signal_frame


def create_loaded_workspace(frame):
    """Return a workspace, outside any registry, with `frame` loaded as a CSV upload."""
    workspace = Workspace()
    load_inputs(workspace, make_csv_inputs(frame))
    return workspace


def test_one_changed_value_in_55000_rows_invalidates_cached_results():
    frame, registry = make_signal_frame(55_000), WorkspaceRegistry(None)
    first = registry.create_workspace(make_csv_inputs(frame), "me")
    update_settings(first, model="tree", max_depth=2)
    registry.save_workspace(first, "me")
    frame.loc[first.audit.dataset.train.index[0], "a"] *= -1
    assert registry.find_workspace_for_upload(make_csv_inputs(frame).upload, "me") is None
    second = registry.create_workspace(make_csv_inputs(frame), "me")
    accept_settings_suggestion(second)
    original_score, modified_score = (
        workspace.audit.context.start_cv().result().scores["brier"].mean() for workspace in (first, second)
    )
    assert second.audit.settings == first.audit.settings
    assert original_score != modified_score


def test_invalid_read_option_or_setting_hides_audit_and_preserves_review():
    workspace = create_loaded_workspace(make_signal_frame())
    workspace.audit.review.notes = "mine"
    workspace.audit.open_test()
    update_read_options(workspace, encoding="utf-32")
    assert (workspace.audit, workspace.read_error.option) == (None, "encoding")
    update_read_options(workspace, encoding=None)
    update_settings(workspace, exclude=list("abcd"))
    assert workspace.audit is None
    excluded_columns = dict.fromkeys("abcd", ExclusionReason.USER_EXCLUDED)
    assert str(workspace.settings_error) == describe_no_usable_features(excluded_columns)
    update_settings(workspace, exclude=[])
    audit = workspace.audit
    assert (audit.review.notes, audit.is_test_set_open, audit.changes_after_test_opened) == ("mine", True, [])


def test_setting_change_cancels_running_jobs():
    workspace = create_loaded_workspace(make_signal_frame(20_000))
    workspace.runner.start_audit()
    job = workspace.runner.get_job(AnalysisRequest("models"))
    update_settings(workspace, trees=7)
    with pytest.raises(JobCancelledError):
        job.result()


def test_shared_copy_affects_original_only_by_logging_test_set_opening():
    registry = WorkspaceRegistry(None)
    original = registry.create_workspace(make_csv_inputs(make_signal_frame()), "presenter")
    update_settings(original, trees=5)
    assert registry.open_link("unknown token", "presenter") is None
    assert registry.find_owned_workspace(original.token, "colleague") is None
    assert registry.open_link(original.token, "presenter") is original
    copy = registry.open_link(original.token, "colleague")
    copy.audit.explain_row(copy.audit.dataset.train.index[0], {"a": 9})
    copy.audit.review.notes = "theirs"
    update_settings(copy, seed=1)
    registry.evaluate_test_set(copy)
    audit = original.audit
    assert (audit.review.notes, audit.settings.seed, audit.record.viewed_requests) == ("", 42, {})
    assert (audit.is_test_set_open, audit.changes_after_test_opened) == (False, [])
    assert [event.kind for event in audit.record.holdout_log.events] == [HoldoutEventKind.OPENED_IN_COPY]


def test_cache_evicts_workspaces_over_size_and_idle_limits(monkeypatch):
    monkeypatch.setenv("FOREST_AUDIT_HELD_MB", "12")
    registry = WorkspaceRegistry(None)
    workspaces = [registry.create_workspace(make_csv_inputs(make_signal_frame(5000, seed)), "me") for seed in range(5)]
    registry.run_maintenance()
    is_cached = [registry.get_cached_workspace(workspace.token) is not None for workspace in workspaces]
    assert is_cached == [False, False, False, True, True]
    workspaces[3].last_access_time -= 25 * 3600
    registry.run_maintenance()
    assert [entry.token for entry in registry.list_recent_audits("me")] == [workspaces[4].token]


def test_deleted_workspace_is_garbage_collected_by_maintenance():
    registry = WorkspaceRegistry(None)
    workspace = registry.create_workspace(make_csv_inputs(make_signal_frame()), "me")
    update_settings(workspace, trees=5)
    workspace.audit.findings()
    token, table_reference = workspace.token, weakref.ref(workspace.table)
    del workspace
    registry.delete_workspace(token, "me")
    registry.run_maintenance()
    assert table_reference() is None


def test_read_option_change_preserves_state_and_is_logged_after_test_set_opens():
    workspace = create_loaded_workspace(make_signal_frame())
    update_settings(workspace, target="b", trees=9)
    workspace.audit.review.notes = "mine"
    workspace.audit.open_test()
    settings = workspace.audit.settings
    update_read_options(workspace, header_row=0)
    assert workspace.ui_state.setting_values["trees"] == 9
    update_read_options(workspace, header_row=None, missing=["0.5"])
    audit = workspace.audit
    assert (audit.settings, audit.review.notes, audit.is_test_set_open) == (settings, "mine", True)
    assert audit.changes_after_test_opened == ["how the file is read"]


def test_earlier_save_inherits_open_test_set_only_in_same_browser():
    registry = WorkspaceRegistry(None)
    workspace = registry.create_workspace(make_csv_inputs(make_signal_frame()), "me")
    earlier_save = AuditInputs(Upload("a.forestaudit", build_audit_archive(workspace.audit)))
    registry.evaluate_test_set(workspace)
    registry.save_workspace(workspace, "me")
    assert registry.create_workspace(earlier_save, "me").audit.is_test_set_open
    assert not registry.create_workspace(earlier_save, "stranger").audit.is_test_set_open


def test_table_with_same_columns_starts_with_defaults_and_gets_settings_suggestion():
    registry = WorkspaceRegistry(None)
    first = registry.create_workspace(make_csv_inputs(make_signal_frame()), "me")
    update_settings(first, exclude=["c"], sample_rows=400, positive="0")
    update_threshold_rule(first, kind="max_fpr", value=0.1)
    update_review(first, notes="mine")
    registry.save_workspace(first, "me")
    foreign_workspace = registry.create_workspace(make_csv_inputs(make_signal_frame(seed=1)), "stranger")
    assert foreign_workspace.ui_state.settings_suggestion is None
    second = registry.create_workspace(make_csv_inputs(make_signal_frame(seed=1)), "me")
    assert (second.audit.settings.exclude, second.audit.review.rule) == ((), ThresholdRule())
    accept_settings_suggestion(second)
    assert second.audit.record.evaluation_config == first.audit.record.evaluation_config
    assert (second.audit.review.notes, second.audit.review.settings_from) == ("", "t.csv")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "manual", "value": 7.0}, "between 0 and 1"),
        ({"kind": "max_fpr", "value": 7.0}, "max_fpr"),
        ({"label": "unknown"}, "has no class"),
    ],
)
def test_invalid_threshold_rule_is_rejected_until_a_valid_one_clears_the_error(changes, message):
    workspace = create_loaded_workspace(make_signal_frame())
    update_threshold_rule(workspace, **changes)
    assert workspace.audit.review.rule == ThresholdRule()
    assert message in str(workspace.threshold_rule_error)
    update_threshold_rule(workspace, kind="manual", value=0.3)
    assert (workspace.audit.review.rule, workspace.threshold_rule_error) == (ThresholdRule("manual", 0.3), None)


def test_accepted_suggestion_keeps_positive_class_when_minority_class_changes():
    registry, frame = WorkspaceRegistry(None), make_signal_frame()
    first = registry.create_workspace(make_csv_inputs(frame), "me")
    update_settings(first, trees=5)
    registry.get_history("me").record_workspace(first)
    second = registry.create_workspace(make_csv_inputs(frame.assign(y=1 - frame["y"])), "me")
    assert second.audit.dataset.classes == ("1", "0")
    accept_settings_suggestion(second)
    assert second.audit.dataset.classes == first.audit.dataset.classes == ("0", "1")


def test_apply_and_undo_remedy_are_idempotent():
    workspace = create_loaded_workspace(make_signal_frame())
    for tree_count in (3, 4):
        expected_settings = workspace.audit.settings
        for _ in range(2):
            apply_remedy(workspace, Remedy("Fewer", {"trees": tree_count}), expected_settings)
    for tree_count in (3, 200):
        applied_remedy = workspace.ui_state.applied_remedies[-1]
        for _ in range(2):
            undo_remedy(workspace, applied_remedy)
        assert workspace.audit.settings.trees == tree_count


def test_undo_restores_hyperparameters_reset_by_model_change():
    workspace = create_loaded_workspace(make_signal_frame())
    update_settings(workspace, max_features=2, trees=3)
    original_settings = workspace.audit.settings
    apply_remedy(workspace, Remedy("Audit that tree", {"model": "tree"}), original_settings)
    undo_remedy(workspace, workspace.ui_state.applied_remedies[-1])
    assert workspace.audit.settings == original_settings


def test_test_file_survives_read_option_change_and_unreadable_replacement():
    workspace = create_loaded_workspace(make_signal_frame())
    attach_test_file(workspace, "later.csv", make_csv_inputs(make_signal_frame(90, 1)).upload.content)
    attach_test_file(workspace, "empty.csv", b"")
    update_read_options(workspace, missing=("x",))
    assert "empty" in str(workspace.test_file_error)
    assert len(workspace.audit.dataset.test) == 90
    remove_test_file(workspace)
    assert len(workspace.audit.dataset.test) == 120


def test_preloaded_estimator_is_reattached_after_restart(tmp_path):
    audit_inputs = replace(
        make_csv_inputs(make_signal_frame()),
        test_upload=make_csv_inputs(make_signal_frame(90, 1)).upload,
        user_estimator=UserEstimator(LogisticRegression()),
    )
    registry, restarted_registry, registry_without_estimator = (WorkspaceRegistry(Store(tmp_path)) for _ in range(3))
    registry.preload_workspace(audit_inputs)
    workspace = registry.get_initial_workspace("me")
    operating_point = workspace.audit.threshold().cut
    registry.save_workspace(workspace, "me").result()
    restarted_registry.preload_workspace(audit_inputs)
    assert restarted_registry.find_owned_workspace(workspace.token, "me").audit.importance().model == "yours"
    audit_without_estimator = registry_without_estimator.find_owned_workspace(workspace.token, "me").audit
    assert audit_without_estimator.threshold().cut == operating_point
    assert "--estimator" in audit_without_estimator.runner.get_skip_reason("importance")


def test_test_file_supersedes_test_column_and_excludes_it_from_features():
    workspace = WorkspaceRegistry(None).create_workspace(
        make_csv_inputs(make_signal_frame().assign(part=["train", "train", "test"] * 200)), "me"
    )
    update_settings(workspace, target="y")
    assert suggest_test_columns(workspace.table, workspace.audit.dataset.feature_names) == ["part"]
    update_settings(workspace, test_column="part")
    attach_test_file(workspace, "later.csv", make_signal_frame(200, 1).to_csv(index=False).encode())
    assert (workspace.audit.dataset.feature_names, len(workspace.audit.dataset.test)) == (list("abcd"), 200)
