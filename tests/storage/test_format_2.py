"""Audits saved by release 0.2.0, with the JSON that it produced. The fixtures must never change."""

import json
from pathlib import Path

import pytest

import diagnostics
from diagnostics.core.catalogue import STEPS
from diagnostics.exports.report import render_audit_report
from diagnostics.storage.audit_archive import build_audit_archive, load_audit_archive
from tests.helpers import forbid_fits
from tests.storage.test_format_1 import restrict_to_expected_keys

FIXTURE_DIRECTORY = Path(__file__).with_name("format-2")


@pytest.mark.parametrize("name", ["score-column", "estimator", "test-file", "many-classes", "time-split"])
def test_released_audit_loads_with_stored_results_and_round_trips(name, monkeypatch):
    forbid_fits(monkeypatch)
    expected = json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text())
    expected_results = expected.pop("stored_results")
    # These sentences are regenerated from the stored numbers.
    del expected["verdict"]["message"], expected["does_not_apply"], expected["audit"]["notes"]
    expected.get("residuals", {}).pop("test_coverage", None)  # now that of intervals that follow the prediction
    audit = diagnostics.load(FIXTURE_DIRECTORY / f"{name}.forestaudit")
    for loaded in (audit, load_audit_archive(build_audit_archive(audit))):
        assert sorted({request.name for request in loaded.record.results}) == expected_results
        assert restrict_to_expected_keys(expected, diagnostics.to_json(loaded, STEPS)) == expected
        assert "Agreed with risk." in render_audit_report(loaded)
