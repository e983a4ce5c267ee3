"""Audits saved by release 0.1.0, with the row indices and JSON that it produced. The fixtures must never change."""

import json
from pathlib import Path

import numpy as np
import pytest

import diagnostics
from diagnostics.core import derivation
from diagnostics.data.splits import Splitter
from diagnostics.exports.report import render_audit_report
from diagnostics.storage.audit_archive import build_audit_archive, load_audit_archive
from tests.helpers import forbid_fits

FIXTURE_DIRECTORY = Path(__file__).with_name("format-1")


@pytest.fixture(params=["group", "time", "copies", "multiclass", "regression"])
def released_audit(request, monkeypatch):
    """Return a loaded format-1 audit and its expected JSON. Any use of the current planning code fails the test."""
    monkeypatch.setattr(derivation, "build_plan", lambda *_: pytest.fail("the current build_plan was called"))
    for method in ("split_train_test", "build_folds"):
        monkeypatch.setattr(Splitter, method, lambda *_: pytest.fail("the current Splitter was called"))
    expected = json.loads((FIXTURE_DIRECTORY / f"{request.param}.json").read_text())
    return diagnostics.load(FIXTURE_DIRECTORY / f"{request.param}.forestaudit"), expected


def restrict_to_expected_keys(expected, actual):
    """Return `actual` with only the keys that `expected` has, at every depth, since later releases may add keys."""
    if isinstance(expected, dict):
        return {key: restrict_to_expected_keys(value, actual[key]) for key, value in expected.items()}
    if isinstance(expected, list):
        return [restrict_to_expected_keys(*pair) for pair in zip(expected, actual, strict=True)]
    return actual


def test_released_audit_loads_with_stored_results_and_round_trips(released_audit, monkeypatch):
    audit, expected = released_audit
    forbid_fits(monkeypatch)
    expected = {key: value for key, value in expected.items() if key not in ("rows", "tree_scores")}
    del expected["verdict"]["message"]  # regenerated from the stored numbers
    expected["audit"]["notes"] = [note.replace("copies", "duplicates") for note in expected["audit"]["notes"]]
    expected.get("residuals", {}).pop("test_coverage", None)  # now that of intervals that follow the prediction
    for loaded in (audit, load_audit_archive(build_audit_archive(audit))):
        assert restrict_to_expected_keys(expected, diagnostics.to_json(loaded)) == expected
        assert "That assumes every column" not in diagnostics.to_json(loaded)["verdict"]["message"]
        report = render_audit_report(loaded)
        assert all(text in report for text in ("Notes on the", "Known since March.", "The test set was opened on"))


def test_released_audit_keeps_original_split_and_folds(released_audit):
    audit, expected = released_audit
    dataset = audit.dataset
    validation_indices = [fold.validation.tolist() for fold in dataset.folds]
    actual = {"train": list(dataset.train.index), "test": list(dataset.test.index), "held": validation_indices}
    assert actual == expected["rows"]


@pytest.mark.filterwarnings("error:The model had to be refitted")
def test_newly_computed_result_matches_original_release(released_audit):
    """With a non-integer regression target, ties between splits may break differently, which must not warn."""
    audit, expected = released_audit
    np.testing.assert_allclose(
        audit.leaf_curve("tree").table["cv"], expected["tree_scores"], atol=1e-9 if audit.dataset.classes else 0.03
    )
