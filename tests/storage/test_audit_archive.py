"""Saving and loading audits: round trips, refit checks, size limits, and damaged or edited files."""

import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import diagnostics
from diagnostics import InputError
from diagnostics.checks import overfit
from diagnostics.core import derivation, runner
from diagnostics.core.catalogue import CATALOGUE, STEPS
from diagnostics.core.record import AnalysisRequest
from diagnostics.data.splits import Splitter
from diagnostics.exports.report import render_audit_report
from diagnostics.storage.audit_archive import build_audit_archive, load_audit_archive
from tests.helpers import forbid_fits, make_audit, make_signal_frame, make_special_character_frame

FORMAT_1 = Path(__file__).with_name("format-1") / "every-result.forestaudit"
FORMAT_2 = Path(__file__).with_name("format-2") / "every-result.forestaudit"
OPTIONAL_ANALYSES = ("ensemble", "leaf_curve", "learning_curve", "pruning", "small_tree", "stability", "trimming")


def compute_all_outputs(audit):
    """Run the optional analyses, and return the JSON document and the HTML report from the verdict onward."""
    for method_name in (*OPTIONAL_ANALYSES, "weak_segments", "explain", "tuning"):
        getattr(audit, method_name)()
    return diagnostics.to_json(audit, STEPS), render_audit_report(audit).split("<h2>Verdict")[1]


def test_all_persisted_results_load_without_refit(task_table, tmp_path, monkeypatch):
    audit = make_audit(task_table, trees=6, folds=3)
    audit.review.notes = "Agreed with risk."
    audit.accept(audit.findings().findings[0], "Known.")
    audit.open_test()
    audit.ask("dependence", feature=audit.dataset.feature_names[0])
    audit.ask("test_changes")
    before = compute_all_outputs(audit)
    persisted_names = {name for name, entry in CATALOGUE.items() if entry.is_persisted}
    inapplicable_names = {"refit", "refit_comparison", "challenger_scores"}
    assert {request.name for request in audit.record.results} == persisted_names - inapplicable_names
    diagnostics.save(audit, tmp_path / "a")
    forbid_fits(monkeypatch)
    loaded = diagnostics.load(tmp_path / "a")
    assert compute_all_outputs(loaded) == before
    assert (loaded.review, loaded.record.holdout_log) == (audit.review, audit.record.holdout_log)


def test_forbid_fits_raises_on_fit(monkeypatch):
    forbid_fits(monkeypatch)
    with pytest.raises(AssertionError, match="refitted"):
        make_audit(make_signal_frame()).models()


def test_loading_reuses_stored_plan(monkeypatch):
    audit = make_audit(make_signal_frame().assign(g=np.arange(600) % 40), "y", group="g")
    saved = build_audit_archive(audit)
    monkeypatch.setattr(Splitter, "_assign_groups_to_folds", lambda self, group_ids, fold_count: group_ids % fold_count)
    monkeypatch.setattr(derivation, "build_plan", lambda *_: pytest.fail("build_plan was called for a loaded audit"))
    assert load_audit_archive(saved).findings().score == audit.findings().score
    assert load_audit_archive(saved).with_settings(trees=7).dataset.matrix.digest == audit.dataset.matrix.digest


def test_partial_audit_resumes_after_loading():
    audit = make_audit(make_signal_frame())
    audit.models()
    loaded = load_audit_archive(build_audit_archive(audit))
    assert list(loaded.record.results) == [AnalysisRequest("models")]
    assert diagnostics.to_json(loaded)["verdict"] == diagnostics.to_json(audit)["verdict"]


def test_failed_check_is_not_saved_and_is_retried(monkeypatch):
    audit = make_audit(make_signal_frame())
    with monkeypatch.context() as patch:
        patch.setattr(overfit, "run_check", lambda context: 1 / 0)
        assert not audit.findings().is_complete
        saved = build_audit_archive(audit)
    assert load_audit_archive(saved).findings().is_complete
    assert audit.findings().is_complete


def test_loaded_audit_reports_package_versions_of_stored_results(monkeypatch):
    audit, installed = make_audit(make_signal_frame()), runner.get_installed_versions()
    with monkeypatch.context() as patch:
        patch.setattr(runner, "get_installed_versions", lambda: installed | {"numpy": "0.9"})
        audit.models()
    loaded = load_audit_archive(build_audit_archive(audit))
    assert diagnostics.to_json(loaded, ["models"])["versions"]["numpy"] == "0.9"
    assert diagnostics.to_json(loaded, ["depth"])["versions"]["numpy"] == f"0.9 and {installed['numpy']}"


def test_archive_saved_within_size_limit_loads_within_same_limit(monkeypatch, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 12))).add_prefix("x")
    audit = make_audit(frame.assign(key=[f"row {number}" for number in range(len(frame))]), "x0")
    monkeypatch.setenv("FOREST_AUDIT_MAX_FILE_MB", "1")
    outcomes = set()
    for megabytes in range(1, 8):
        monkeypatch.setenv("FOREST_AUDIT_MAX_UNPACKED_MB", str(megabytes))
        try:
            diagnostics.save(audit, tmp_path / "a")
        except InputError as error:
            outcomes.add(str(error)[:33])
        else:
            outcomes.add(len(diagnostics.load(tmp_path / "a").table.frame))
    assert outcomes == {"The saved audit is over the limit", 20_000}


def test_all_column_kinds_round_trip():
    frame = make_special_character_frame().assign(
        when=pd.date_range("2024-01-01", periods=300, freq="s"), long=10**17 + np.arange(300), empty=None, far=np.inf
    )
    audit = make_audit(frame, "<i>y</i>")
    loaded = load_audit_archive(build_audit_archive(audit))
    assert loaded.table.columns == audit.table.columns
    assert loaded.dataset.matrix.digest == audit.dataset.matrix.digest
    pd.testing.assert_frame_equal(loaded.table.frame, audit.table.frame, check_categorical=False)


@pytest.mark.parametrize("path", [FORMAT_1, FORMAT_2], ids=lambda path: path.parent.name)
def test_released_archive_with_all_results_loads_without_refit(path, monkeypatch):
    forbid_fits(monkeypatch)
    audit = diagnostics.load(path)
    document, report = compute_all_outputs(audit)
    expected = json.loads(path.with_suffix(".json").read_text())
    assert {key: document["threshold"][key] for key in expected["threshold"]} == expected["threshold"]
    assert document["verdict"]["score"] == expected["score"]
    assert (audit.is_test_set_open, audit.review.rule.kind) == (True, "min_recall")
    assert "Agreed with the retention team." in report


def reload_with_modified_result(audit, name, modify):
    """Replace the stored result `name` of `audit` with `modify(result)`, and then save and load the audit."""
    stored = audit.record.results[AnalysisRequest(name)]
    audit.record.results[AnalysisRequest(name)] = replace(stored, value=modify(stored.value))
    return load_audit_archive(build_audit_archive(audit))


def test_refit_warns_only_if_it_differs_from_stored_results(recwarn):
    audit = make_audit(make_signal_frame())
    audit.findings()
    row = audit.dataset.train.index[0]
    loaded = load_audit_archive(build_audit_archive(audit))
    assert loaded.explain_row(row).prediction == audit.explain_row(row).prediction
    assert not [warning for warning in recwarn if "refitted" in str(warning.message)]

    modified_audit = reload_with_modified_result(
        audit, "models", lambda comparison: replace(comparison, scores=comparison.scores.assign(mean=0.5))
    )
    with pytest.warns(UserWarning, match="where the saved one is 0.500"):
        modified_audit.depth()
    document = diagnostics.to_json(load_audit_archive(build_audit_archive(modified_audit)), ["models"])
    assert "refitted" in document["audit"]["notes"][0]
    with pytest.warns(UserWarning, match="differ from the saved ones"):
        reload_with_modified_result(
            audit, "held_out", lambda predictions: replace(predictions, outputs=predictions.outputs * 0.9)
        ).explain_row(row)


def make_highly_compressible_parquet():
    return pd.DataFrame({"a": ["x" * 1000] * 5000}).to_parquet()


def rewrite_archive(change, saved=FORMAT_2):
    """Return the bytes of the archive `saved` after `change(manifest, members)` has mutated its contents."""
    source, buffer = zipfile.ZipFile(saved), io.BytesIO()
    members = {name: source.read(name) for name in source.namelist()}
    manifest = json.loads(members["forest-audit.json"])
    change(manifest, members)
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (members | {"forest-audit.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest, members: manifest.update(format_version=99), "newer Forest Audit"),
        (lambda manifest, members: manifest["audit"]["results"][0].update(name="later"), "newer Forest Audit"),
        (lambda manifest, members: manifest["audit"]["plan"].update(y="tables/1.parquet"), "damaged"),
        (
            lambda manifest, members: members.update({"tables/0.parquet": make_highly_compressible_parquet()}),
            "over the limit",
        ),
        (lambda manifest, members: members.pop("tables/3.parquet"), "damaged"),
        (lambda manifest, members: members.update({"tables/0.parquet": b"junk"}), "damaged"),
        (lambda manifest, members: manifest["audit"].update(review=7), "damaged"),
        (lambda manifest, members: members.update(padding=bytes(3_000_000)), "over the limit"),
    ],
)
def test_damaged_oversized_or_newer_archive_raises_error(monkeypatch, change, message):
    monkeypatch.setenv("FOREST_AUDIT_MAX_UNPACKED_MB", "2")
    with pytest.raises(InputError, match=message):
        load_audit_archive(rewrite_archive(change))


@pytest.mark.parametrize("is_current_format", [False, True])
@pytest.mark.parametrize("edit", [{"folds": 9}, {"model": "bagging"}, {"trees": 77}, {"seed": 1234}])
def test_archive_with_edited_settings_raises_error(edit, is_current_format):
    saved = io.BytesIO(build_audit_archive(diagnostics.load(FORMAT_2))) if is_current_format else FORMAT_2
    with pytest.raises(InputError, match="was edited"):
        load_audit_archive(rewrite_archive(lambda manifest, _: manifest["audit"]["settings"].update(edit), saved))


def test_plan_with_empty_training_fold_raises_error():
    audit = make_audit(make_signal_frame())
    first, *others = audit.record.plan.folds
    audit.record.plan.__dict__["folds"] = (first._replace(train=first.train[:0]), *others)
    with pytest.raises(InputError, match="damaged"):
        load_audit_archive(build_audit_archive(audit))


def test_truncated_archive_raises_error():
    with pytest.raises(InputError, match="damaged"):
        load_audit_archive(FORMAT_1.read_bytes()[:5000])


def test_archive_contains_only_json_parquet_and_data_notice():
    archive = zipfile.ZipFile(io.BytesIO(build_audit_archive(make_audit(make_signal_frame()))))
    assert {Path(name).suffix for name in archive.namelist()} == {".json", ".parquet", ".txt"}
    assert b"contains every row" in archive.read("README.txt")


def test_failed_write_preserves_existing_file(tmp_path, monkeypatch):
    (tmp_path / "a").write_text("old")

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        diagnostics.save(make_audit(make_signal_frame()), tmp_path / "a")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_regression_refit_warns_if_difference_exceeds_tie_tolerance():
    audit = make_audit(make_signal_frame(is_regression=True))
    audit.residuals()
    with pytest.warns(UserWarning, match="differ from the saved ones"):
        reload_with_modified_result(
            audit, "held_out", lambda predictions: replace(predictions, outputs=predictions.outputs * 0.6)
        ).models()
